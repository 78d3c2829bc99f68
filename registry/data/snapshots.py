"""Reading many datasets for a computation that then runs with no lock held."""

from collections.abc import Mapping, Sequence

from cellbasis.core.errors import NotFoundError
from cellbasis.core.expression import Expression
from cellbasis.core.messages import Verb
from cellbasis.core.progress import Progress
from cellbasis.registry.data import datasets
from cellbasis.registry.store.database import Database
from cellbasis.registry.store.names import unknown

DATASETS_PER_LOCK = 16


def revisions(database: Database, names: Sequence[str] = ()) -> dict[str, int]:
    """Today's revision of these datasets, or of all in use, oldest dataset first."""
    with database.read() as transaction:
        every = datasets.records(transaction)
    for name in names:
        if name not in every:
            raise unknown("dataset", name, every)
    wanted = names or [name for name, dataset in every.items() if not dataset.retired]
    chosen = {name: dataset.revision for name, dataset in every.items() if name in wanted}
    if not chosen:
        raise NotFoundError("The store has no sorted dataset in use. Add one with ", Verb("dataset add"), ".")
    return chosen


def load(database: Database, wanted: Mapping[str, int], progress: Progress) -> dict[str, Expression]:
    """A revision never changes, so the lock can be given up between datasets and the snapshot still holds."""
    names, loaded = list(wanted), {}
    for start in range(0, len(names), DATASETS_PER_LOCK):
        with database.read() as transaction:
            for name in names[start : start + DATASETS_PER_LOCK]:
                loaded[name] = datasets.load(transaction, name, wanted[name])
        progress("Reading datasets", len(loaded), len(names))
    return loaded


def without_repeats(loaded: dict[str, Expression]) -> tuple[dict[str, Expression], list[str]]:
    """Each dataset less the samples that were set aside or that repeat an earlier one, and notes on the repeats."""
    from cellbasis.analysis.qc.repeats import find_repeats

    kept = {}
    for name, data in loaded.items():
        labelled = data.samples["cell_type"].notna()
        if labelled.any():
            kept[name] = data if labelled.all() else data.select(labelled.index[labelled])
    notes = []
    for (name, original), repeats in find_repeats(kept).groupby(["dataset", "same_as_dataset"], sort=False):
        notes.append(f"{len(repeats)} samples of {name} repeat samples of {original}, and count once.")
        kept[name] = kept[name].select(kept[name].samples.index.difference(repeats["sample"], sort=False))
    return {name: data for name, data in kept.items() if len(data.samples)}, notes

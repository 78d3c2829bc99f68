"""What a new version lacks that the one before it had. Such a loss is said before anything else."""

from collections import Counter
from collections.abc import Collection, Iterable

from cellbasis.core.errors import listing
from cellbasis.registry.data import datasets
from cellbasis.registry.store.database import Transaction
from cellbasis.registry.versions import bases
from cellbasis.registry.versions.lineage import Inventory
from cellbasis.registry.versions.versions import BasisVersion, Inputs


def of_columns(before: str, old: Iterable[str], after: str, new: Collection[str]) -> list[str]:
    lost = [column for column in old if column not in new]
    return [f"{after} has no column for {listing(lost, 10)}, which {before} has."] if lost else []


def of_samples(transaction: Transaction, before: BasisVersion, after: str, inputs: Inputs, now: Inventory) -> list[str]:
    """A note if `inputs` hold fewer than half as many sorted samples as a version read."""
    old, new = (sum(_sorted_samples(transaction, read, now).values()) for read in (before.inputs, inputs))
    return [f"{after} draws on only {new:,} sorted samples, where {before.ref} had {old:,}."] if 2 * new < old else []


def of_calibration(before: BasisVersion, after: str, inputs: Inputs) -> list[str]:
    old, new = ({used["name"] for used in read if used["kind"] == "cohort"} for read in (before.inputs, inputs))
    return [f"{after} is not calibrated on {listing(sorted(old - new))}, as {before.ref} is."] if old - new else []


def expected(transaction: Transaction, version: BasisVersion, now: Inventory) -> list[str]:
    """What a rebuild would lose, as far as labels alone can tell."""
    inputs, rebuilt = now.inputs(version.recipe), "A rebuild"
    notes = of_samples(transaction, version, rebuilt, inputs, now) + of_calibration(version, rebuilt, inputs)
    if version.recipe.origin is None:
        old, new = (_sorted_samples(transaction, read, now) for read in (version.inputs, inputs))

        def has_samples(column: str, counts: Counter[str]) -> bool:
            return column in now.tree and any(now.tree.covers(column, name) for name in counts)

        columns = [column for column in bases.columns(transaction, version.basis_id) if has_samples(column, old)]
        notes += of_columns(version.ref, columns, rebuilt, [column for column in columns if has_samples(column, new)])
    return notes


def _sorted_samples(transaction: Transaction, inputs: Inputs, now: Inventory) -> Counter[str]:
    counts: Counter[str] = Counter()
    for name, revision in {used["name"]: used["revision"] for used in inputs if used["kind"] == "dataset"}.items():
        if revision == now.datasets[name].revision:
            counts.update(now.datasets[name].type_counts)
        else:
            counts.update(datasets.sheet(transaction, name, revision)["cell_type"].dropna())
    return Counter({name: count for name, count in counts.items() if now.tree.can_be_column(name)})

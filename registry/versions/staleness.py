"""What a recipe would read today: so whether a version would come out otherwise, why, and what it would lose.

Inputs decide, since floats vary with the machine.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from typing import Any, Self

import pandas as pd
import sqlalchemy as sa

from cellbasis.core.celltypes import CellTypeTree
from cellbasis.core.messages import ConflictError, Note, Weight
from cellbasis.core.options import BUILT_INS
from cellbasis.core.recipe import Recipe, Step
from cellbasis.registry.data import cohorts, datasets, revisions
from cellbasis.registry.data.cohorts import CohortRecord
from cellbasis.registry.data.datasets import DatasetRecord
from cellbasis.registry.store import lab
from cellbasis.registry.store.database import Transaction
from cellbasis.registry.store.lab import unknown
from cellbasis.registry.store.schema import matrices, sample_set_revisions, sample_sets
from cellbasis.registry.versions import versions
from cellbasis.registry.versions.supplied import built_in
from cellbasis.registry.versions.versions import BasisVersion, Input, Inputs, names_read

DATASET_FIELDS = ("name", "revision", "content_hash", "labels_hash", "gene_table_hash")
COHORT_FIELDS = ("name", "revision", "content_hash")
FACTORS_FROM_SORTED_CELLS = ("tmm", "housekeeping")
NEWER_BUILT_IN = "this release ships a newer built-in matrix"
STATUS = ["name", "promoted", "latest", "stale", "reasons", "next_step", "successor", "losses", "datasets"]


@dataclass(frozen=True)
class Inventory:
    """The store's datasets, cohorts and tree at one moment, without their values.

    Attributes:
        histories: By kind and name, the `change` and `platform` of each revision.
    """

    datasets: dict[str, DatasetRecord]
    cohorts: dict[str, CohortRecord]
    tree: CellTypeTree
    histories: dict[tuple[str, str], list[dict[str, Any]]]

    @classmethod
    def read(cls, transaction: Transaction) -> Self:
        histories = defaultdict(list)
        for row in _revision_rows(transaction):
            histories[row["kind"], row["name"]].append(row)
        return cls(datasets.records(transaction), cohorts.summaries(transaction), lab.tree(transaction), histories)

    def inputs(self, recipe: Recipe) -> Inputs:
        """What each step selects, of all that is not retired. A step that names a dataset keeps it from the others."""
        inputs: Inputs = []
        taken = {name for step in recipe.steps if step.action != "calibrate" for name in step.datasets}
        for number, step in enumerate(recipe.steps):
            selected = self._selected(step, set() if step.action == "calibrate" else taken)
            for dataset in [*selected, *self._read_again(step, selected, inputs)]:
                inputs.append({"step": number, "kind": "dataset"} | {part: dataset[part] for part in DATASET_FIELDS})
                taken.add(dataset.name)
            for name in filter(None, (step.cohort, step.matched)):
                if name not in self.cohorts:
                    raise unknown("cohort", name, self.cohorts)
                cohort = self.cohorts[name]
                if not cohort.retired:
                    inputs.append({"step": number, "kind": "cohort"} | {part: cohort[part] for part in COHORT_FIELDS})
        return inputs

    def changes(self, before: Inputs, after: Inputs) -> list[dict[str, str]]:
        """A `kind`, `name` and `change` for each dataset or cohort that differs. The change follows the word "was"."""
        old, new = _by_name(before), _by_name(after)
        found = []
        for kind, name in sorted(old.keys() | new.keys()):
            if change := self._change(kind, name, old.get((kind, name)), new.get((kind, name))):
                found.append({"kind": kind, "name": name, "change": change})
        return found

    def _change(self, kind: str, name: str, old: Input | None, new: Input | None) -> str:
        if old is None:
            return "added"
        record = self.datasets[name] if kind == "dataset" else self.cohorts[name]
        if new is None:
            return "erased" if not record.n_samples else "retired" if record.retired else "left out"
        words = ["partly erased"] if old.get("erased") != new.get("erased") else []
        if self._identity(old) != self._identity(new):
            first, last = sorted((old["revision"], new["revision"]))
            between = [row["change"] for row in self.histories[kind, name][first:last]]
            words += [change for change in between if change != revisions.DESCRIBED]
        return " and ".join(dict.fromkeys(words))

    def _identity(self, used: Input) -> tuple[str | None, ...]:
        if used["kind"] == "cohort":
            return (used["content_hash"],)
        platform = self.histories["dataset", used["name"]][used["revision"] - 1]["platform"]
        return used["content_hash"], used["labels_hash"], platform

    def _selected(self, step: Step, taken: set[str]) -> list[DatasetRecord]:
        for name in (*step.datasets, *step.exclude):
            if name not in self.datasets:
                raise unknown("dataset", name, self.datasets)
        if step.action == "calibrate" and step.parameters.get("factor") not in FACTORS_FROM_SORTED_CELLS:
            return []
        if step.datasets:
            offered = [dataset for name, dataset in self.datasets.items() if name in step.datasets]
        else:
            free = [dataset for name, dataset in self.datasets.items() if name not in taken]
            offered = [dataset for dataset in free if self._has_cells_for(step, dataset)]
        return [
            dataset
            for dataset in offered
            if not dataset.retired
            and (dataset.species == step.species or not (dataset.species and step.species))
            and dataset.name not in step.exclude
            and (not step.platforms or any(_names_platform(wanted, dataset.platform) for wanted in step.platforms))
        ]

    def _read_again(self, step: Step, selected: list[DatasetRecord], earlier: Inputs) -> list[DatasetRecord]:
        """An extension finds a type to add in the datasets of earlier steps, if its own lack it."""

        def holds(dataset: DatasetRecord, wanted: str) -> bool:
            return any(self.tree.covers(wanted, name) for name in dataset.type_counts)

        lacking = [name for name in step.cell_types if not any(holds(dataset, name) for dataset in selected)]
        held = set(names_read(earlier)) - set(step.exclude)
        return [self.datasets[name] for name in sorted(held) if any(holds(self.datasets[name], t) for t in lacking)]

    def _has_cells_for(self, step: Step, dataset: DatasetRecord) -> bool:
        """Cells that are not blood count only for a step that asks for their type."""
        return any(
            self.tree.is_sorted(name) or any(self.tree.covers(wanted, name) for wanted in step.cell_types)
            for name in dataset.type_counts
        )


def missing_inputs(transaction: Transaction, inputs: Inputs) -> list[str]:
    """The datasets and cohorts that the store does not hold as they were read."""
    stored = {(row["kind"], row["name"], row["revision"]): row for row in _revision_rows(transaction)}
    missing = []
    for (kind, name), used in _by_name(inputs).items():
        row = stored.get((kind, name, used["revision"]))
        if row is None or any(used[part] != digest for part, digest in hashes_for(row).items()):
            missing.append(name)
    return missing


def hashes_for(revision: dict[str, Any]) -> dict[str, str]:
    """What an input records of a revision, given its `kind`, `sheet_hash` and the `content_hash` of its values."""
    if revision["kind"] == "cohort":
        return {"content_hash": revision["sheet_hash"]}
    return {"content_hash": revision["content_hash"], "labels_hash": revision["sheet_hash"]}


def require_unchanged(transaction: Transaction, inputs: Inputs) -> None:
    """A build computes with no lock held, so its inputs may have been renamed, removed or erased meanwhile."""
    if missing := missing_inputs(transaction, inputs):
        raise ConflictError(f"Somebody else has just renamed, removed or erased from {missing[0]}. Try again.")


def _revision_rows(transaction: Transaction) -> list[dict[str, Any]]:
    columns = sample_set_revisions.c["revision", "change", "platform", "sheet_hash"]
    query = sa.select(sample_sets.c.kind, sample_sets.c.name, matrices.c.content_hash, *columns)
    return transaction.rows(query.select_from(revisions.EVERY_REVISION).order_by(sample_set_revisions.c.revision))


def _names_platform(wanted: str, platform: str | None) -> bool:
    """`GPL570` names "GPL570 Affymetrix HG-U133 Plus 2", but `GPL57` does not."""
    return bool(re.search(rf"(?<!\w){re.escape(wanted)}(?!\w)", platform or "", re.IGNORECASE))


def _by_name(inputs: Inputs) -> dict[tuple[str, str], Input]:
    """Where several steps read one thing, the oldest reading, since that is the one to go out of date first."""
    data = [used for used in inputs if used["kind"] in ("dataset", "cohort")]
    data.sort(key=lambda used: (bool(used.get("erased")), -used["revision"]))
    return {(used["kind"], used["name"]): used for used in data}


def reasons(transaction: Transaction, version: BasisVersion, now: Inventory) -> list[str]:
    """Why the version is stale. Empty if it is up to date."""
    changes = now.changes(version.inputs, now.inputs(version.recipe))
    found = [f"{change['kind']} {change['name']} was {change['change']}" for change in changes]
    return found + [NEWER_BUILT_IN] * is_from_older_built_in(transaction, version)


def is_from_older_built_in(transaction: Transaction, version: BasisVersion) -> bool:
    """Whether it is another release's built-in matrix, or a child of one under the same name."""
    if version.name not in BUILT_INS:
        return False
    root = versions.resolve(transaction, version.recipe.origin) if version.recipe.origin else version
    is_built_in = root.made_by == "built-in" and root.name == version.name
    return is_built_in and root.content_hash != built_in(version.name).content_hash


def warnings(transaction: Transaction, ref: str) -> tuple[str, ...]:
    """What a run with this version should say of it."""
    version = versions.find(transaction, ref)
    if version is None:
        return ()
    now, notes = Inventory.read(transaction), []
    if version.retired or version.name in versions.retired_bases(transaction):
        name = version.ref if version.retired else version.name
        notes.append(Note("retired", "The matrix {basis} has been retired.", Weight.WARNING, basis=name))
    if why := reasons(transaction, version, now):
        template = "The matrix {basis} is stale: {reasons}."
        notes.append(Note("stale", template, Weight.WARNING, basis=version.ref, reasons=_joined(why)))
    if version.recipe.origin:
        origin = versions.resolve(transaction, version.recipe.origin)
        if retired := [name for name in names_read(origin.inputs) if now.datasets[name].retired]:
            template = "{basis} has the genes of {origin}, built on the retired {datasets}."
            notes.append(Note("retired_origin", template, basis=version.ref, origin=origin.ref, datasets=retired))
    return tuple(notes)


def status(transaction: Transaction) -> pd.DataFrame:
    """A row for each matrix in use. `stale` is about the promoted version, which runs use."""
    now, retired = Inventory.read(transaction), versions.retired_bases(transaction)
    rows = []
    for name in (name for name in versions.names(transaction) if name not in retired):
        promoted = versions.resolve(transaction, name)
        why, rebuilt = reasons(transaction, promoted, now), successor(transaction, promoted, now)
        next_step = "promote" if rebuilt else "rebuild" if why else ""
        latest = versions.resolve(transaction, f"{name}@{versions.LATEST}").number
        losses = expected_losses(transaction, promoted, now) if next_step == "rebuild" else []
        concerned = names_read(now.changes(promoted.inputs, now.inputs(promoted.recipe)))
        state = [name, promoted.number, latest, bool(why), "; ".join(why)]
        rows.append([*state, next_step, rebuilt.ref if rebuilt else "", " ".join(losses), concerned])
    return pd.DataFrame(rows, columns=STATUS).astype({"stale": bool})


def successor(transaction: Transaction, version: BasisVersion, now: Inventory) -> BasisVersion | None:
    """The later version that is what a rebuild of this one would make, if this one is stale."""
    if not reasons(transaction, version, now):
        return None
    history = [each for each in versions.history(transaction, version.name) if not each.retired]
    recipe = version.recipe
    if is_from_older_built_in(transaction, version):
        shipped = next((each for each in history if each.content_hash == built_in(version.name).content_hash), None)
        if shipped is None or not recipe.steps:
            return shipped
        recipe = replace(recipe, origin=shipped.ref)
    alike = [each for each in history if each.number > version.number and each.recipe == recipe]
    return next((each for each in reversed(alike) if not reasons(transaction, each, now)), None)


def _joined(why: list[str], most: int = 4) -> str:
    """What the version holds and should not comes before what it lacks."""
    ordered = sorted(why, key=lambda reason: reason.endswith(" was added"))
    return "; ".join(ordered[:most]) + (f"; and {len(ordered) - most} more" if len(ordered) > most else "")


def lost_columns(before: str, old: Iterable[str], after: str, new: Collection[str]) -> list[str]:
    lost = [column for column in old if column not in new]
    return _loss("{after} has no column for {lost:10}, which {before} has.", before, after, lost=lost) if lost else []


def lost_inputs(
    transaction: Transaction, before: BasisVersion, after: str, inputs: Inputs, now: Inventory
) -> list[str]:
    """Notes if `inputs` hold fewer than half as many sorted samples as a version read, or lack one of its cohorts."""
    old, new = (_sorted_samples(transaction, read, now).total() for read in (before.inputs, inputs))
    template = "{after} draws on only {new:,} sorted samples, where {before} had {old:,}."
    notes = _loss(template, before.ref, after, old=old, new=new) if 2 * new < old else []
    if cohorts := sorted(set(names_read(before.inputs, "cohort")).difference(names_read(inputs, "cohort"))):
        notes += _loss("{after} is not calibrated on {cohorts}, as {before} is.", before.ref, after, cohorts=cohorts)
    return notes


def _loss(template: str, before: str, after: str, **fields: object) -> list[str]:
    return [Note("loss", template, Weight.WARNING, before=before, after=after, **fields)]


def expected_losses(transaction: Transaction, version: BasisVersion, now: Inventory) -> list[str]:
    """What a rebuild would lose, as far as labels alone can tell."""
    inputs, rebuilt = now.inputs(version.recipe), "A rebuild"
    notes = lost_inputs(transaction, version, rebuilt, inputs, now)
    if version.recipe.origin is None:
        old, new = (_sorted_samples(transaction, read, now) for read in (version.inputs, inputs))

        def has_samples(column: str, counts: Counter[str]) -> bool:
            return column in now.tree and any(now.tree.covers(column, name) for name in counts)

        columns = [column for column in versions.columns_of(transaction, version.basis_id) if has_samples(column, old)]
        notes += lost_columns(version.ref, columns, rebuilt, [column for column in columns if has_samples(column, new)])
    return notes


def _sorted_samples(transaction: Transaction, inputs: Inputs, now: Inventory) -> Counter[str]:
    counts: Counter[str] = Counter()
    for name, revision in {used["name"]: used["revision"] for used in inputs if used["kind"] == "dataset"}.items():
        if revision == now.datasets[name].revision:
            counts.update(now.datasets[name].type_counts)
        else:
            counts.update(revisions.read(transaction, "dataset", name, revision).samples["cell_type"].dropna())
    return Counter({name: count for name, count in counts.items() if now.tree.can_be_column(name)})

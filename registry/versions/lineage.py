"""What a recipe would read today, and how that differs from what a version read."""

import re
from collections import defaultdict
from dataclasses import dataclass
from typing import Any, Self

import sqlalchemy as sa

from cellbasis.core.celltypes import CellTypeTree
from cellbasis.core.messages import ConflictError
from cellbasis.core.recipe import Recipe, Step
from cellbasis.registry.data import cohorts, datasets, revisions
from cellbasis.registry.data.cohorts import CohortRecord
from cellbasis.registry.data.datasets import DatasetRecord
from cellbasis.registry.store import lab
from cellbasis.registry.store.database import Transaction
from cellbasis.registry.store.lab import unknown
from cellbasis.registry.store.schema import matrices, sample_set_revisions, sample_sets
from cellbasis.registry.versions.versions import Input, Inputs, names_read

DATASET_FIELDS = ("name", "revision", "content_hash", "labels_hash", "gene_table_hash")
COHORT_FIELDS = ("name", "revision", "content_hash")
FACTORS_FROM_SORTED_CELLS = ("tmm", "housekeeping")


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

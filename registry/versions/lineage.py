"""What a recipe would read today, and how that differs from what a version read."""

import re
from dataclasses import dataclass
from typing import Any, Self

from cellbasis.core.celltypes import CellTypeTree
from cellbasis.core.recipe import Recipe, Step
from cellbasis.registry.data import cohorts, datasets
from cellbasis.registry.data.datasets import DatasetRecord
from cellbasis.registry.store import lab
from cellbasis.registry.store.database import Transaction
from cellbasis.registry.store.names import unknown
from cellbasis.registry.versions.versions import Inputs

DATASET_FIELDS = ("name", "revision", "content_hash", "labels_hash", "gene_table_hash")
FACTORS_FROM_SORTED_CELLS = ("tmm", "housekeeping")


@dataclass(frozen=True)
class Holdings:
    """The store's datasets, cohorts and tree at one moment, without their values."""

    datasets: dict[str, DatasetRecord]
    cohorts: dict[str, dict[str, Any]]
    tree: CellTypeTree

    @classmethod
    def read(cls, transaction: Transaction) -> Self:
        return cls(datasets.records(transaction), cohorts.summaries(transaction), lab.tree(transaction))

    def inputs(self, recipe: Recipe) -> Inputs:
        """What each step selects. No dataset goes in twice: a step that names one keeps it from the others."""
        inputs: Inputs = []
        taken = {name for step in recipe.steps if step.action != "calibrate" for name in step.datasets}
        for number, step in enumerate(recipe.steps):
            for held in self._selected(step, set() if step.action == "calibrate" else taken):
                inputs.append({"step": number, "kind": "dataset"} | {f: getattr(held, f) for f in DATASET_FIELDS})
                taken.add(held.name)
            for name in filter(None, (step.cohort, step.matched)):
                if name not in self.cohorts:
                    raise unknown("cohort", name, self.cohorts)
                identity = {part: self.cohorts[name][part] for part in ("name", "revision", "content_hash")}
                inputs.append({"step": number, "kind": "cohort"} | identity)
        return inputs

    def changes(self, before: Inputs, after: Inputs) -> list[dict[str, str]]:
        """A `kind`, `name` and `change` for each dataset or cohort that differs."""
        old, new = _identities(before), _identities(after)
        found = []
        for kind, name in sorted(key for key in old.keys() | new.keys() if old.get(key) != new.get(key)):
            if (kind, name) not in old:
                change = "added"
            elif (kind, name) not in new:
                change = "retired" if kind == "dataset" and self.datasets[name].retired else "left out"
            else:
                change = "relabelled" if kind == "dataset" else "changed"
            found.append({"kind": kind, "name": name, "change": change})
        return found

    def _selected(self, step: Step, taken: set[str]) -> list[DatasetRecord]:
        for name in (*step.datasets, *step.exclude):
            if name not in self.datasets:
                raise unknown("dataset", name, self.datasets)
        if step.action == "calibrate" and step.parameters.get("factor") not in FACTORS_FROM_SORTED_CELLS:
            return []
        return [
            held
            for name, held in self.datasets.items()
            if (name in step.datasets if step.datasets else name not in taken and self._has_sorted_cells(held))
            and not held.retired
            and name not in step.exclude
            and (not step.platforms or any(_names_platform(wanted, held.platform) for wanted in step.platforms))
        ]

    def _has_sorted_cells(self, held: DatasetRecord) -> bool:
        return any(map(self.tree.is_sorted, held.type_counts))


def _names_platform(wanted: str, platform: str | None) -> bool:
    """`GPL570` names "GPL570 Affymetrix HG-U133 Plus 2", but `GPL57` does not."""
    return bool(re.search(rf"(?<!\w){re.escape(wanted)}(?!\w)", platform or "", re.IGNORECASE))


def _identities(inputs: Inputs) -> dict[tuple[str, str], tuple[str, str | None]]:
    data = [used for used in inputs if used["kind"] in ("dataset", "cohort")]
    return {(used["kind"], used["name"]): (used["content_hash"], used.get("labels_hash")) for used in data}

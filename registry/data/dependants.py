"""What rests on a dataset, a cohort, a matrix or one version."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any, Literal, get_args

import pandas as pd
import sqlalchemy as sa

from cellbasis.core.messages import listing
from cellbasis.core.recipe import Recipe
from cellbasis.registry.data.revisions import SetKind
from cellbasis.registry.store.database import Transaction
from cellbasis.registry.store.schema import aliases, evaluation_records, run_records, version_records
from cellbasis.registry.versions.lineage import Inventory

Kind = Literal["dataset", "cohort", "basis"]
KINDS: tuple[Kind, ...] = get_args(Kind)

SETTING_OF = {"dataset": "datasets", "cohort": "cohorts", "basis": "bases"}
"""Where an evaluation's settings name what it read, as a list or as the keys of a dict."""
MOST_LISTED = 20


@dataclass(frozen=True)
class Dependants:
    """Versions as `name@3`; runs and evaluations by number."""

    versions: list[str]
    runs: list[int]
    evaluations: list[int]

    def __bool__(self) -> bool:
        return bool(self.versions or self.runs or self.evaluations)

    def __str__(self) -> str:
        groups = (
            ("matrix", "matrices", self.versions),
            ("run", "runs", self.runs),
            ("evaluation", "evaluations", self.evaluations),
        )
        return "; ".join(
            f"{one if len(found) == 1 else many} {listing(found, MOST_LISTED)}" for one, many, found in groups if found
        )


def of(transaction: Transaction, kind: Kind, name: str, ignored_runs: Collection[int] = ()) -> Dependants:
    """Everything made from it, at first hand or through another matrix."""
    every = transaction.every(version_records)
    if kind == "basis":
        own = {ref_of(row) for row in every if name in (row["name"], ref_of(row))}
        made_from_it = _with_descendants(every, own)
        return Dependants([ref for ref in made_from_it if ref not in own], _runs(transaction, made_from_it, None), [])
    made_from_it = _with_descendants(every, {ref_of(row) for row in every if _names(row, kind, name)})
    used_by = _runs(transaction, made_from_it, name if kind == "cohort" else None)
    runs = [run for run in used_by if run not in ignored_runs]
    settings = transaction.rows(sa.select(*evaluation_records.c["id", "settings"]).order_by(evaluation_records.c.id))
    evaluations = [
        row["id"]
        for row in settings
        if name in (row["settings"].get(SETTING_OF[kind]) or ()) or set(row["settings"].get("runs") or ()) & set(runs)
    ]
    return Dependants(made_from_it, runs, evaluations)


def matrices_of(transaction: Transaction, kind: SetKind, name: str) -> pd.DataFrame:
    """The promoted and latest versions that read it or would read it today, and what has become of it since."""
    inventory, every = Inventory.read(transaction), transaction.every(version_records)
    promoted = {ref_of(row) for row in transaction.every(aliases, alias="current")}
    latest = {row["name"]: ref_of(row) for row in every if not row["retired"]}
    rows = []
    for version in every:
        ref = ref_of(version)
        if ref in promoted or ref == latest[version["name"]]:
            today = inventory.inputs(Recipe.from_document(version["recipe"]))
            then, now = (_only(inputs, kind, name) for inputs in (version["inputs"], today))
            change = "".join(found["change"] for found in inventory.changes(then, now))
            if then or now:
                rows.append((ref, ref in promoted, bool(change), change))
    return pd.DataFrame(rows, columns=["ref", "promoted", "stale", "change"]).astype({"promoted": bool, "stale": bool})


def ref_of(version: dict[str, Any]) -> str:
    return f"{version['name']}@{version['number']}"


def _only(inputs: Iterable[dict[str, Any]], kind: SetKind, name: str) -> list[dict[str, Any]]:
    return [used for used in inputs if used["kind"] == kind and used["name"] == name]


def _names(version: dict[str, Any], kind: SetKind, name: str) -> bool:
    """Whether the version read it, or its recipe asks for it by name."""
    steps = version["recipe"]["steps"]
    asked_for = (step["datasets"] if kind == "dataset" else (step["cohort"], step["matched"]) for step in steps)
    return bool(_only(version["inputs"], kind, name)) or any(name in names for names in asked_for)


def _with_descendants(every: list[dict[str, Any]], refs: set[str]) -> list[str]:
    """A rebuild's parent only came before it, so a parent counts only across names."""
    found = set(refs)
    for version in sorted(every, key=lambda row: row["created_at"]):
        parent = version["parent"] or ""
        if version["recipe"]["origin"] in found or (parent in found and parent.partition("@")[0] != version["name"]):
            found.add(ref_of(version))
    return [ref for ref in map(ref_of, every) if ref in found]


def _runs(transaction: Transaction, refs: list[str], cohort: str | None) -> list[int]:
    run = run_records.c
    used_them = sa.func.concat(run.basis, "@", run.version).in_(refs)
    wanted = used_them if cohort is None else used_them | (run.stored_cohort == cohort)
    return transaction.scalars(sa.select(run.id).where(wanted).order_by(run.id))


def sources_of(settings: dict[str, Any]) -> set[str | int]:
    """The runs, cohorts and datasets that an evaluation's settings say it read."""
    read = (name for part in ("runs", "cohorts", "datasets") for name in settings.get(part) or ())
    return {name for name in read if isinstance(name, str | int)}

"""Following a new name into every recipe, run and evaluation that holds the old one."""

import re
from collections.abc import Callable
from typing import Any

import sqlalchemy as sa

from cellbasis.registry.data.dependants import SETTING_OF, Kind, version_rows
from cellbasis.registry.store import seals
from cellbasis.registry.store.database import Transaction
from cellbasis.registry.store.schema import evaluation_records, run_records, version_records

Rename = Callable[[Any], Any]


def rename_references(transaction: Transaction, kind: Kind, old: str, new: str) -> None:
    def renamed(value: Any) -> Any:
        """A name, or a version of it. Anything else stays as it is."""
        is_old = isinstance(value, str) and value.partition("@")[0] == old
        return new + value.removeprefix(old) if is_old else value

    for version in version_rows(transaction):
        changes = _in_version(version, kind, renamed)
        if changes != {part: version[part] for part in changes}:
            seals.update(transaction, version_records, seals.key_of(version_records, version), **changes)
    named_after = sa.select(run_records.c.id).filter_by(stored_cohort=old, cohort=old)
    runs = set(transaction.scalars(named_after)) if kind == "cohort" else set()
    for row in transaction.rows(sa.select(*evaluation_records.c["id", "settings"])):
        settings = _in_settings(row["settings"], kind, renamed)
        if settings != row["settings"] or runs.intersection(settings.get("runs") or ()):
            _in_evaluation(transaction, row["id"], settings, kind, old, new)
    if kind == "cohort":
        seals.update(transaction, run_records, {"stored_cohort": old, "cohort": old}, stored_cohort=new, cohort=new)
        seals.update(transaction, run_records, {"stored_cohort": old}, stored_cohort=new)
    elif kind == "basis":
        versions = sa.select(run_records.c.version).filter_by(basis=old).distinct()
        for number in filter(None, transaction.scalars(versions)):  # a run with no version used a file of that name
            seals.update(transaction, run_records, {"basis": old, "version": number}, basis=new)


def _in_version(version: dict[str, Any], kind: Kind, renamed: Rename) -> dict[str, Any]:
    recipe = version["recipe"]
    if kind == "basis":
        return {"parent": renamed(version["parent"]), "recipe": recipe | {"origin": renamed(recipe["origin"])}}
    if kind == "dataset":
        lists = ("datasets", "exclude")
        steps = [step | {part: sorted(map(renamed, step[part])) for part in lists} for step in recipe["steps"]]
    else:
        steps = [step | {part: renamed(step[part]) for part in ("cohort", "matched")} for step in recipe["steps"]]
    inputs = [used | {"name": renamed(used["name"])} if used["kind"] == kind else used for used in version["inputs"]]
    return {"recipe": recipe | {"steps": steps}, "inputs": inputs}


def _in_settings(settings: dict[str, Any], kind: Kind, renamed: Rename) -> dict[str, Any]:
    def each(read: Any) -> Any:
        if isinstance(read, dict):
            return {renamed(name): part for name, part in read.items()}
        return list(map(renamed, read)) if isinstance(read, list) else renamed(read)

    return settings | {part: each(settings[part]) for part in (kind, SETTING_OF[kind]) if part in settings}


def _in_evaluation(
    transaction: Transaction, number: int, settings: dict[str, Any], kind: Kind, old: str, new: str
) -> None:
    """Tables and designs qualify a name, as in `lab@2`, `flu (run 3)` or `flu=day`. Notes stay as they were said."""
    qualified = re.compile(rf"{re.escape(old)}(?=$|@|=| \(run )")

    def renamed(cell: Any) -> Any:
        return new + cell.removeprefix(old) if isinstance(cell, str) and qualified.match(cell) else cell

    findings = transaction.scalars(sa.select(evaluation_records.c.findings).filter_by(id=number))[0]
    for table in (table for table in findings["tables"].values() if kind in table["columns"]):
        place = table["columns"].index(kind)
        for row in table["data"]:
            row[place] = renamed(row[place])
    for texts in (settings.get("design") or {}).values() if kind == "cohort" else ():
        if isinstance(texts, list):
            texts[:] = [renamed(text) if "=" in str(text) else text for text in texts]
    seals.update(transaction, evaluation_records, {"id": number}, settings=settings, findings=findings)

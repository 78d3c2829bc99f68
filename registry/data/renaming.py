"""Following a new name into every recipe, run and evaluation that holds the old one."""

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
    for row in transaction.rows(sa.select(*evaluation_records.c["id", "settings"])):
        _in_evaluation(transaction, row["id"], row["settings"], kind, renamed)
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


def _in_evaluation(
    transaction: Transaction, number: int, settings: dict[str, Any], kind: Kind, renamed: Rename
) -> None:
    read = settings.get(SETTING_OF[kind]) or []
    if all(renamed(name) == name for name in read):
        return
    now = {renamed(name): part for name, part in read.items()} if isinstance(read, dict) else list(map(renamed, read))
    findings = transaction.scalars(sa.select(evaluation_records.c.findings).filter_by(id=number))[0]
    for table in findings["tables"].values():
        if kind in table["columns"]:
            place = table["columns"].index(kind)
            for row in table["data"]:
                row[place] = renamed(row[place])
    changes = {"settings": settings | {SETTING_OF[kind]: now}, "findings": findings}
    seals.update(transaction, evaluation_records, {"id": number}, **changes)

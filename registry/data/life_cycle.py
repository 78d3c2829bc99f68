"""Renaming, retiring and removing, in the same way for datasets, cohorts and matrices."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import sqlalchemy as sa

from cellbasis.core.errors import ConflictError
from cellbasis.core.messages import Verb
from cellbasis.registry.data import cohorts, dependants, expression_values, revisions
from cellbasis.registry.data.dependants import Dependants, Kind
from cellbasis.registry.data.renaming import rename_references
from cellbasis.registry.data.revisions import SetKind
from cellbasis.registry.store import schema, seals
from cellbasis.registry.store.database import Transaction
from cellbasis.registry.store.names import checked_name, unknown
from cellbasis.registry.store.schema import aliases, run_records, sample_set_revisions, sample_sets, version_records


def names(transaction: Transaction, kind: Kind) -> list[str]:
    if kind == "basis":
        return transaction.scalars(sa.select(version_records.c.name).distinct())
    return revisions.names(transaction, kind)


def retired_bases(transaction: Transaction) -> set[str]:
    return set(transaction.scalars(sa.select(schema.retired_bases.c.name)))


def log_change(
    transaction: Transaction, kind: Kind, verb: str, name: str, *details: str, formerly: str | None = None
) -> Dependants:
    """Log a change with what rests on its subject, and give that."""
    affected = dependants.of(transaction, kind, name)
    text = " ".join(filter(None, [*details, f"Affects {affected}." if affected else ""]))
    transaction.log(f"{kind} {verb}", name, text, formerly=formerly)
    return affected


def as_reason(reason: str) -> str:
    return reason and f"Reason: {reason.rstrip('.')}."


def rename(transaction: Transaction, kind: Kind, old: str, new: str) -> Dependants | None:
    """Everything that refers to it follows. None if the two names are the same."""
    checked_name(new, kind)
    _require(transaction, kind, old)
    if new == old:
        return None
    if new in names(transaction, kind):
        raise ConflictError(f"A {kind} named {new!r} exists already. Choose another name.")
    if kind == "basis":
        for table in (version_records, aliases, schema.retired_bases):
            seals.update(transaction, table, {"name": old}, name=new)
    else:
        seals.update(transaction, sample_sets, {"kind": kind, "name": old}, name=new)
    rename_references(transaction, kind, old, new)
    return log_change(transaction, kind, "rename", new, f"Renamed from {old}.", formerly=old)


def set_retired(transaction: Transaction, kind: Kind, name: str, retired: bool, reason: str) -> Dependants | None:
    """What is retired joins no later work, and stays readable for what used it. None if it was so already."""
    _require(transaction, kind, name)
    if retired == _is_retired(transaction, kind, name):
        return None
    if kind != "basis":
        if not retired and revisions.read(transaction, kind, name).sheet.index.empty:
            raise ConflictError(f"Every sample of {name} has been erased, so there is nothing to reinstate.")
        seals.update(transaction, sample_sets, {"kind": kind, "name": name}, retired=retired)
    elif retired:
        transaction.insert(schema.retired_bases, name=name)
    else:
        _delete(transaction, schema.retired_bases, name=name)
    return log_change(transaction, kind, "retire" if retired else "reinstate", name, as_reason(reason))


def edit(
    transaction: Transaction, kind: SetKind, name: str, details: Mapping[str, str], reason: str
) -> Dependants | None:
    """Set the platform, description, citation or licence; empty text clears one. None if nothing is new."""
    latest = revisions.read(transaction, kind, name)
    row = transaction.rows(sa.select(sample_sets).filter_by(kind=kind, name=name))[0] | {"platform": latest.platform}
    wanted = {part: text.strip() or None for part, text in details.items()}
    changes = {part: text for part, text in wanted.items() if text != row[part]}
    if not changes:
        return None
    told = [
        f"The {part} was {row[part] or 'not given'}, and is {text or 'not given'}." for part, text in changes.items()
    ]
    if "platform" in changes:
        revisions.commit(transaction, replace(latest, platform=changes.pop("platform")), "given another platform")
    if changes:
        seals.update(transaction, sample_sets, {"id": row["id"]}, **changes)
    return log_change(transaction, kind, "edit", name, *told, as_reason(reason))


def remove(transaction: Transaction, kind: Kind, name: str, reason: str) -> None:
    """Delete it and free its name, if nothing rests on it."""
    _require(transaction, kind, name)
    blocking = dependants.of(transaction, kind, name, _runs_before(transaction, name) if kind == "cohort" else ())
    if blocking:
        raise ConflictError(
            f"{name} cannot be removed, because these depend on it: {blocking}. Keep it out of later work with ",
            Verb(f"{kind} retire", (name,)),
            ", and free its name with ",
            Verb(f"{kind} rename", (name, f"{name}-old")),
            ".",
        )
    if kind == "basis":
        _remove_basis(transaction, name)
    else:
        _remove_samples(transaction, kind, name)
    transaction.log(f"{kind} remove", name, as_reason(reason))


def _remove_basis(transaction: Transaction, name: str) -> None:
    for table in (version_records, aliases, schema.retired_bases):
        _delete(transaction, table, name=name)
    used = sa.union(sa.select(version_records.c.basis_id), sa.select(run_records.c.basis_id))
    transaction.connection.execute(schema.bases.delete().where(schema.bases.c.id.not_in(used)))


def _remove_samples(transaction: Transaction, kind: SetKind, name: str) -> None:
    set_id = revisions.read(transaction, kind, name).stored["set_id"]
    _delete(transaction, sample_set_revisions, set_id=set_id)
    _delete(transaction, sample_sets, id=set_id)
    expression_values.delete_unused(transaction)
    if kind == "cohort":
        seals.update(transaction, run_records, {"stored_cohort": name}, stored_cohort=None)
        cohorts.link_runs(transaction)
        return
    _delete(transaction, schema.dataset_summaries)
    # A recipe that left it out must not leave out another dataset that takes the name.
    for version in dependants.version_rows(transaction):
        recipe = version["recipe"]
        steps = [step | {"exclude": [other for other in step["exclude"] if other != name]} for step in recipe["steps"]]
        if steps != recipe["steps"]:
            key = seals.key_of(version_records, version)
            seals.update(transaction, version_records, key, recipe=recipe | {"steps": steps})


def _runs_before(transaction: Transaction, cohort: str) -> list[int]:
    """Runs from a file that were linked to the cohort only when it was added. They do not rest on it."""
    added = sa.select(sample_sets.c.created_at).filter_by(kind="cohort", name=cohort).scalar_subquery()
    return transaction.scalars(sa.select(run_records.c.id).where(run_records.c.created_at < added))


def _is_retired(transaction: Transaction, kind: Kind, name: str) -> bool:
    if kind == "basis":
        return name in retired_bases(transaction)
    return bool(transaction.scalars(sa.select(sample_sets.c.retired).filter_by(kind=kind, name=name))[0])


def _require(transaction: Transaction, kind: Kind, name: str) -> None:
    known = names(transaction, kind)
    if name not in known:
        raise unknown(kind, name, known)


def _delete(transaction: Transaction, table: sa.Table, **where: Any) -> None:
    transaction.connection.execute(table.delete().filter_by(**where))

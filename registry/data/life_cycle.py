"""Renaming, retiring and removing, in the same way for datasets, cohorts, matrices and single versions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import sqlalchemy as sa

from cellbasis.core.documents import change_column
from cellbasis.core.messages import ConflictError, Note, Verb
from cellbasis.core.records import Record
from cellbasis.registry.data import cohorts, dependants, expression_values, revisions
from cellbasis.registry.data.dependants import SETTING_OF, Kind
from cellbasis.registry.data.revisions import SetKind
from cellbasis.registry.store import schema
from cellbasis.registry.store.database import Transaction
from cellbasis.registry.store.lab import checked_name, unknown
from cellbasis.registry.store.schema import aliases, evaluation_records, run_records, sample_sets, version_records
from cellbasis.registry.versions import versions
from cellbasis.registry.versions.versions import BasisVersion

DETAILS = ("description", "citation", "licence", "study")
OF_A_MATRIX = (version_records, aliases, schema.retired_bases, schema.removed_versions)


@dataclass(frozen=True, eq=False, repr=False)
class Change(Record):
    """What a verb did to a dataset, a cohort or a matrix.

    Attributes:
        name: Its name now.
        changed: False if the store was so already.
        matrices: The versions that were made from it, as `name@3`.
        runs: The runs that used it, or one of those versions.
        notes: What happened, and what to do next.
    """

    name: str
    changed: bool
    matrices: list[str]
    runs: list[int]
    notes: list[str]


def unchanged(name: str, *notes: str) -> Change:
    return Change(name, False, [], [], [*notes, Note("unchanged", "Nothing changed.")])


def names(transaction: Transaction, kind: Kind) -> list[str]:
    return versions.names(transaction) if kind == "basis" else revisions.names(transaction, kind)


def log_change(
    transaction: Transaction, kind: Kind, verb: str, name: str, told: Sequence[str], *notes: str, old: str | None = None
) -> Change:
    """Log a change in these `notes`, with what rests on its subject. `told` is for whoever made it."""
    affected = dependants.of(transaction, kind, name)
    reach = Note("affects", "Affects {records}.", records=str(affected)) if affected else ""
    transaction.log(f"{kind} {verb}", name, *notes, reach, formerly=old)
    also = [Note("affects", "This affects {records}.", records=str(affected))] if affected else []
    return Change(name, True, affected.versions, affected.runs, [*told, *also])


def as_reason(reason: str) -> str:
    return reason and Note("reason", "Reason: {reason}.", reason=reason.rstrip("."))


def edited(part: str, old: str | None, new: str | None) -> Note:
    return Note(
        "edited", "The {part} was {old}, and is {new}.", part=part, old=old or "not given", new=new or "not given"
    )


def edit(transaction: Transaction, kind: SetKind, name: str, details: Mapping[str, str], reason: str) -> Change:
    """Set the platform or any of the `DETAILS`; empty text clears one."""
    latest = revisions.read(transaction, kind, name)
    row = transaction.every(sample_sets, kind=kind, name=name)[0] | {"platform": latest.platform}
    wanted = {part: text.strip() or None for part, text in details.items()}
    changes = {part: text for part, text in wanted.items() if text != row[part]}
    if not changes:
        return unchanged(name)
    logged = [edited(part, row[part], text) for part, text in changes.items()]
    if "platform" in changes:
        moved = replace(latest, platform=changes.pop("platform"))
        revisions.commit(transaction, moved, "given another platform", latest.stored["matrix_id"])
    if changes:
        transaction.update(sample_sets, {"id": row["id"]}, **changes)
    done = Note("edited", "Edited {name}.", name=name)
    return log_change(transaction, kind, "edit", name, [done], *logged, as_reason(reason))


def set_retired(transaction: Transaction, kind: Kind, name: str, retired: bool, reason: str) -> Change:
    """What is retired joins no later work, and stays readable for what used it."""
    if version := _version(transaction, kind, name):
        if retired == bool(version.retired):
            return unchanged(name)
        _require_unpromoted(transaction, version, "retire")
        transaction.update(version_records, {"name": version.name, "number": version.number}, retired=retired or None)
    elif kind == "basis":
        if retired == (name in versions.retired_bases(transaction)):
            return unchanged(name)
        transaction.delete(schema.retired_bases, name=name)
        if retired:
            transaction.insert(schema.retired_bases, name=name)
    else:
        latest = revisions.read(transaction, kind, name)
        if retired == latest.retired:
            return unchanged(name)
        if not retired and latest.sheet.index.empty:
            raise ConflictError(f"Every sample of {name} has been erased, so there is nothing to reinstate.")
        transaction.update(sample_sets, {"kind": kind, "name": name}, retired=retired)
    verb = "retire" if retired else "reinstate"
    done = Note(f"{verb}d", f"{verb.capitalize()}d {{name}}.", name=name)
    change = log_change(transaction, kind, verb, version.ref if version else name, [done], as_reason(reason))
    return replace(change, name=name)


def removal(transaction: Transaction, kind: Kind, name: str) -> tuple[list[str], Note]:
    """The versions that `remove` would delete, and all that would go, in words. Refuses if anything rests on it."""
    version = _version(transaction, kind, name)
    name = version.ref if version else name
    blocking = dependants.of(transaction, kind, name, _runs_before(transaction, name) if kind == "cohort" else ())
    if version:
        _require_unpromoted(transaction, version, "remove")
        rebuilds = [other.ref for other in versions.history(transaction, version.name) if other.parent == name]
        blocking = replace(blocking, versions=list(dict.fromkeys([*blocking.versions, *rebuilds])))
    if blocking:
        free = () if version else (", and free its name with ", Verb(f"{kind} rename", (name, f"{name}-old")))
        said = f"{name} cannot be removed, because these depend on it: {blocking}. Keep it out of later work with "
        raise ConflictError(said, Verb(f"{kind} retire", (name,)), *free, ".")
    if kind != "basis":
        latest = revisions.read(transaction, kind, name)
        template = "the {kind} {name}, with its {count:,} {count:sample|samples} and every revision"
        return [], Note("removal", template, kind=kind, name=name, count=len(latest.sheet))
    going = [version] if version else versions.history(transaction, name)
    pointers = versions.aliases_of(transaction, going[0].name)
    labels = []
    for each in going:
        called = [
            "promoted" if alias == versions.CURRENT else alias for alias in pointers if pointers[alias] == each.number
        ]
        labels.append(each.ref + (f" ({', '.join(called)})" if called else ""))
    template = "{versions} alone" if version else "every version of {name}: {versions:50}"
    return [each.ref for each in going], Note("removal", template, name=name, versions=labels)


def remove(transaction: Transaction, kind: Kind, name: str, reason: str) -> None:
    """Delete what `removal` has allowed. A name is then free, but a version's number is never used again."""
    if version := _version(transaction, kind, name):
        name, key = version.ref, {"name": version.name, "number": version.number}
        transaction.delete(version_records, **key)
        transaction.delete(aliases, **key)
        transaction.insert(schema.removed_versions, **key)
    elif kind == "basis":
        for table in OF_A_MATRIX:
            transaction.delete(table, name=name)
    else:
        _remove_samples(transaction, kind, name)
    used = sa.union(sa.select(version_records.c.basis_id), sa.select(run_records.c.basis_id))
    transaction.connection.execute(schema.bases.delete().where(schema.bases.c.id.not_in(used)))
    transaction.log(f"{kind} remove", name, as_reason(reason))


def _remove_samples(transaction: Transaction, kind: SetKind, name: str) -> None:
    set_id = revisions.read(transaction, kind, name).stored["set_id"]
    transaction.delete(schema.sample_set_revisions, set_id=set_id)
    transaction.delete(sample_sets, id=set_id)
    expression_values.delete_unused(transaction)
    if kind == "cohort":
        transaction.update(run_records, {"stored_cohort": name}, stored_cohort=None)
        cohorts.link_runs(transaction)
        return
    transaction.delete(schema.dataset_summaries)
    # A recipe that left it out must not leave out another dataset that takes the name.
    for version in transaction.every(version_records):
        recipe = version["recipe"]
        steps = [step | {"exclude": [other for other in step["exclude"] if other != name]} for step in recipe["steps"]]
        if steps != recipe["steps"]:
            key = schema.key_of(version_records, version)
            transaction.update(version_records, key, recipe=recipe | {"steps": steps})


def _runs_before(transaction: Transaction, cohort: str) -> list[int]:
    """Runs from a file that were linked to the cohort only when it was added. They do not rest on it."""
    added = sa.select(sample_sets.c.created_at).filter_by(kind="cohort", name=cohort).scalar_subquery()
    return transaction.scalars(sa.select(run_records.c.id).where(run_records.c.created_at < added))


def _version(transaction: Transaction, kind: Kind, name: str) -> BasisVersion | None:
    """The one version that a name such as `lab@3` means. Any other name must be known."""
    if kind == "basis" and "@" in name:
        return versions.resolve(transaction, name)
    if name not in (known := names(transaction, kind)):
        raise unknown(kind, name, known)
    return None


def _require_unpromoted(transaction: Transaction, version: BasisVersion, verb: str) -> None:
    if versions.aliases_of(transaction, version.name)[versions.CURRENT] == version.number:
        raise ConflictError(
            f"{version.ref} is the promoted version, which runs use. First promote another, or {verb} the whole matrix "
            "with ",
            Verb(f"basis {verb}", (version.name,)),
            ".",
        )


def rename(transaction: Transaction, kind: Kind, old: str, new: str) -> Change:
    checked_name(new, kind)
    if _version(transaction, kind, old):
        raise ConflictError("One version cannot be renamed. Give it an alias with ", Verb("basis promote", (old,)), ".")
    if new == old:
        return unchanged(new)
    if new in names(transaction, kind):
        raise ConflictError(f"A {kind} named {new!r} exists already. Choose another name.")
    move(transaction, kind, old, new)
    done = Note("renamed", "Renamed {old} to {new}.", old=old, new=new)
    logged = Note("renamed", "Renamed from {old}.", old=old)
    return log_change(transaction, kind, "rename", new, [done], logged, old=old)


def move(transaction: Transaction, kind: Kind, old: str, new: str) -> None:
    """Put the new name in every record, recipe, run and evaluation that holds the old one."""

    def renamed(value: Any, qualifiers: tuple[str, ...] = ("@",)) -> Any:
        """The name, alone or qualified as in `lab@2`, or a list or the keys of a dict of names."""
        if isinstance(value, dict):
            return {renamed(name): part for name, part in value.items()}
        if isinstance(value, list):
            return [renamed(name, qualifiers) for name in value]
        is_old = value == old or (isinstance(value, str) and value.startswith(tuple(old + mark for mark in qualifiers)))
        return new + value.removeprefix(old) if is_old else value

    def in_parts(document: dict[str, Any], *parts: str) -> dict[str, Any]:
        return document | {part: renamed(document[part]) for part in parts if part in document}

    for version in transaction.every(version_records):
        recipe = version["recipe"]
        if kind == "basis":
            changes = {"parent": renamed(version["parent"]), "recipe": in_parts(recipe, "origin")}
        else:
            parts = ("datasets", "exclude") if kind == "dataset" else ("cohort", "matched")
            steps = [in_parts(step, *parts) for step in recipe["steps"]]
            steps = [step | {part: sorted(step[part]) for part in parts if kind == "dataset"} for step in steps]
            inputs = [in_parts(used, "name") if used["kind"] == kind else used for used in version["inputs"]]
            changes = {"recipe": recipe | {"steps": steps}, "inputs": inputs}
        if version | changes != version:
            transaction.update(version_records, schema.key_of(version_records, version), **changes)
    named_after = sa.select(run_records.c.id).filter_by(stored_cohort=old, cohort=old)
    runs = set(transaction.scalars(named_after)) if kind == "cohort" else set()
    for row in transaction.rows(sa.select(*evaluation_records.c["id", "settings"])):
        settings = in_parts(row["settings"], kind, SETTING_OF[kind])
        if settings == row["settings"] and not runs.intersection(settings.get("runs") or ()):
            continue
        findings = transaction.scalars(sa.select(evaluation_records.c.findings).filter_by(id=row["id"]))[0]
        change_column(findings["tables"].values(), kind, lambda cell: renamed(cell, ("@", " (run ")))
        for note in findings["notes"]:
            note["fields"] = in_parts(note["fields"], kind, SETTING_OF[kind])
        for texts in (settings.get("design") or {}).values() if kind == "cohort" else ():
            if isinstance(texts, list):  # a choice for one cohort, as in `flu=day`
                texts[:] = [text if text == old else renamed(text, ("=",)) for text in texts]
        transaction.update(evaluation_records, {"id": row["id"]}, settings=settings, findings=findings)
    if kind == "basis":
        for table in OF_A_MATRIX:
            transaction.update(table, {"name": old}, name=new)
        numbers = sa.select(run_records.c.version).filter_by(basis=old).distinct()
        for number in filter(None, transaction.scalars(numbers)):  # a run with no version used a file of that name
            transaction.update(run_records, {"basis": old, "version": number}, basis=new)
        return
    transaction.update(sample_sets, {"kind": kind, "name": old}, name=new)
    if kind == "cohort":
        transaction.update(run_records, {"stored_cohort": old, "cohort": old}, stored_cohort=new, cohort=new)
        transaction.update(run_records, {"stored_cohort": old}, stored_cohort=new)

"""Settling the names in a colleague's store, so that a name which both stores have means one thing."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pandas as pd
import sqlalchemy as sa

from cellbasis.core.errors import ConflictError, listing
from cellbasis.core.messages import Option
from cellbasis.core.options import BUILT_INS, PUBLISHED
from cellbasis.registry.data import life_cycle, revisions
from cellbasis.registry.data.dependants import Kind
from cellbasis.registry.store import lab, log, schema, seals
from cellbasis.registry.store.database import Transaction
from cellbasis.registry.store.schema import matrices, sample_set_revisions, sample_sets, version_records
from cellbasis.registry.versions.supplied import built_in

ERASED_HERE = "samples were erased from it here, which importing would bring back"
OTHER_PARENT = "it has another parent here"
DEFAULT_PREFIX = "imported-"


@dataclass(frozen=True)
class Stage:
    """A revision or a version. `origin` is when it was made and by whom, which no copying or renaming changes."""

    content: tuple[Any, ...]
    origin: tuple[Any, ...]


History = dict[tuple[Kind, str], list[Stage]]


class ImportConflictError(ConflictError):
    """Some names mean different things in the two stores.

    Attributes:
        conflicts: A row for each: `kind`, `name` and `why`.
    """

    conflicts: pd.DataFrame


def histories(transaction: Transaction) -> History:
    found: History = defaultdict(list)
    revised, version = sample_set_revisions.c, version_records.c
    content = [matrices.c.content_hash, *revised["sheet_hash", "platform"]]
    of_sets = sa.select(sample_sets.c.kind, sample_sets.c.name, *revised["created_at", "created_by"], *content)
    of_bases = sa.select(sa.literal("basis"), *version["name", "created_at", "created_by"], schema.bases.c.content_hash)
    for query in (
        of_sets.select_from(revisions.EVERY_REVISION).order_by(sample_sets.c.id, revised.revision),
        of_bases.join_from(version_records, schema.bases, schema.bases.c.id == version.basis_id).order_by(
            version.number
        ),
    ):
        for kind, name, made_at, made_by, *hashes in (row.values() for row in transaction.rows(query)):
            found[kind, name].append(Stage(tuple(hashes), (made_at, made_by)))
    return dict(found)


def settle(ours: Transaction, theirs: Transaction, prefix: str) -> list[str]:
    """Rename things in `theirs`, which is a private copy, or refuse. Gives notes."""
    here, notes = histories(ours), []
    name_by_origin = {(kind, stages[0].origin): name for (kind, name), stages in here.items()}
    for (kind, name), stages in histories(theirs).items():
        known_as = name_by_origin.get((kind, stages[0].origin), name)
        is_same = known_as != name and _difference(kind, name, here[kind, known_as], stages) is None
        if is_same and known_as not in life_cycle.names(theirs, kind):
            _rename(theirs, kind, name, known_as)
    for kind, name, why in list(_conflicts(ours, theirs, here)):
        # Nobody chose the name of a built-in matrix, so nobody is asked about it.
        chosen = prefix or (DEFAULT_PREFIX if kind == "basis" and name in BUILT_INS else "")
        if chosen and why != ERASED_HERE:
            _rename(theirs, kind, name, chosen + name)
            notes.append(f"Their {kind} {name} is {chosen + name} here, because {why}.")
    left = [*_conflicts(ours, theirs, here), *_type_conflicts(ours, theirs)]
    if left:
        raise _refusal(pd.DataFrame(left, columns=["kind", "name", "why"]))
    return notes


def _rename(theirs: Transaction, kind: Kind, old: str, new: str) -> None:
    life_cycle.rename(theirs, kind, old, new)
    if kind == "basis":
        seals.update(theirs, version_records, {"name": new, "made_by": "built-in"}, made_by="import")


def _conflicts(ours: Transaction, theirs: Transaction, here: History) -> Iterator[tuple[Kind, str, str]]:
    name_by_origin = {(kind, stages[0].origin): name for (kind, name), stages in here.items()}
    fetched = theirs.scalars(sa.select(version_records.c.name).filter_by(number=1, made_by="fetch"))
    for (kind, name), stages in histories(theirs).items():
        known_as = name_by_origin.get((kind, stages[0].origin))
        if known_as and _difference(kind, name, here[kind, known_as], stages) and log.has_erasure(ours, kind, known_as):
            yield kind, name, ERASED_HERE
        elif (kind, name) in here:
            if why := _difference(kind, name, here[kind, name], stages):
                yield kind, name, why
        elif kind == "basis" and name in BUILT_INS and stages[0].content != (built_in(name).content_hash,):
            yield kind, name, "this release ships another matrix of that name"
        elif kind == "basis" and name in PUBLISHED and name not in fetched:
            yield kind, name, "that name means a published matrix"


def _difference(kind: Kind, name: str, ours: list[Stage], theirs: list[Stage]) -> str | None:
    """None if one history carries the other on. Their changes are never applied to what we made ourselves."""
    if ours[0].content[0] != theirs[0].content[0]:
        return "that name holds other values"
    if any(one.content != other.content for one, other in zip(ours, theirs, strict=False)):
        return "each store has other versions of it" if kind == "basis" else "each store has another sheet or revision"
    is_shared = ours[0].origin == theirs[0].origin or (kind == "basis" and name in (*BUILT_INS, *PUBLISHED))
    if len(theirs) > len(ours) and not is_shared:
        return "they have changed theirs since they made it"
    return None


def _type_conflicts(ours: Transaction, theirs: Transaction) -> Iterator[tuple[str, str, str]]:
    tree = lab.tree(ours)
    for row in theirs.rows(sa.select(schema.lab_types)):
        if row["name"] in tree and row["parent"] not in tree.path(row["name"]):
            yield "cell type", row["name"], OTHER_PARENT


def _refusal(conflicts: pd.DataFrame) -> ImportConflictError:
    described = listing((f"{row.kind} {row.name} ({row.why})" for row in conflicts.itertuples()), 20)
    cure: tuple[str | Option, ...] = (" Rename one side, or bring theirs in beside yours with ", Option("prefix"), ".")
    if conflicts["why"].eq(ERASED_HERE).any():
        cure = (" Erase the same samples from their store first.",)
    elif conflicts["why"].eq(OTHER_PARENT).any():
        cure = (" Export the datasets that you want from their store, and add them with a label map.",)
    error = ImportConflictError(f"Nothing was imported, because these conflict: {described}.", *cure)
    error.conflicts = conflicts
    return error

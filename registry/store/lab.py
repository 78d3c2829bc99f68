"""What a lab sets for its whole store: its own cell types, its settings, and the names that it gives things."""

import re
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from typing import Any, TypeVar

import sqlalchemy as sa

from cellbasis.core import donors
from cellbasis.core.celltypes import CellType, CellTypeTree
from cellbasis.core.messages import ConflictError, InputError, Note, NotFoundError, listing
from cellbasis.registry.store.database import Database, Transaction
from cellbasis.registry.store.schema import lab_types, store_settings

DONOR_COLUMN = "donor-column"
LONGEST = 100
Value = TypeVar("Value")


def tree(transaction: Transaction) -> CellTypeTree:
    """The built-in tree with the lab's additions."""
    rows = transaction.every(lab_types)
    if not rows:
        return CellTypeTree.builtin()
    return CellTypeTree.builtin().extended(
        CellType(row["name"], row["parent"], levels=("fine",), synonyms=tuple(row["synonyms"])) for row in rows
    )


def add_type(transaction: Transaction, name: str, parent: str, synonyms: Sequence[str]) -> None:
    if name in tree(transaction):
        raise ConflictError(f"The cell type {name!r} exists already.")
    number = transaction.next_number(lab_types.c.id)
    transaction.insert(lab_types, id=number, name=name, parent=parent, synonyms=list(synonyms))
    transaction.log("types add", name, Note("parent", "under {parent}", parent=parent))


def setting(transaction: Transaction, name: str) -> Any:
    return next(iter(transaction.scalars(sa.select(store_settings.c.value).filter_by(name=name))), None)


def set_and_read(database: Database, name: str, value: Value | None, unset: Value) -> Value:
    """A setting, changed first if a new `value` is given."""
    stored: Value = database.look_up(setting, name) or unset
    if value is None or value == stored:
        return stored
    with database.write() as transaction:
        transaction.delete(store_settings, name=name)
        transaction.insert(store_settings, name=name, value=value)
        transaction.log("setting", name, Note("setting", "{value}", value=str(value)))
    return value


def preferred_donor_column(transaction: Transaction) -> str | None:
    """The header that the lab has said names the donor."""
    preferred: str | None = setting(transaction, DONOR_COLUMN)
    return preferred or None


def donor_column(transaction: Transaction, columns: Iterable[str]) -> str | None:
    """Which of a sheet's columns names the donor."""
    return donors.donor_column(columns, preferred_donor_column(transaction))


def checked_name(name: str, kind: str) -> str:
    """`@` starts a version and a slash makes a path, so a name holds neither."""
    if re.search(r"[@/\\]", name) or not name.isprintable() or name != name.strip() or not name.strip("."):
        raise InputError(f"{name!r} cannot name a {kind}. Use printable text without @, slashes or outer spaces.")
    if len(name) > LONGEST:
        raise InputError(f"The name of a {kind} can have at most {LONGEST} characters.")
    return name


def unknown(kind: str, name: str, known: Iterable[str]) -> NotFoundError:
    names = sorted(known)
    close = get_close_matches(name, names)
    hint = f"Did you mean {listing(close)}?" if close else f"The store holds: {listing(names) or 'none'}."
    return NotFoundError(f"There is no {kind} named {name!r}. {hint}")

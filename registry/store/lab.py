"""What a lab sets for its whole store: its own cell types and its settings."""

from collections.abc import Iterable, Sequence
from typing import Any

import sqlalchemy as sa

from cellbasis.core import donors
from cellbasis.core.celltypes import CellType, CellTypeTree
from cellbasis.core.errors import ConflictError
from cellbasis.registry.store.database import Transaction
from cellbasis.registry.store.schema import lab_types, store_settings

DONOR_COLUMN = "donor-column"


def tree(transaction: Transaction) -> CellTypeTree:
    """The built-in tree with the lab's additions."""
    rows = transaction.rows(sa.select(lab_types).order_by(lab_types.c.id))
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
    transaction.log("types add", name, f"under {parent}")


def setting(transaction: Transaction, name: str) -> Any:
    return next(iter(transaction.scalars(sa.select(store_settings.c.value).filter_by(name=name))), None)


def change_setting(transaction: Transaction, name: str, value: Any) -> None:
    transaction.connection.execute(store_settings.delete().filter_by(name=name))
    transaction.insert(store_settings, name=name, value=value)
    transaction.log("setting", name, str(value))


def preferred_donor_column(transaction: Transaction) -> str | None:
    """The header that the lab has said names the donor."""
    preferred: str | None = setting(transaction, DONOR_COLUMN)
    return preferred or None


def donor_column(transaction: Transaction, columns: Iterable[str]) -> str | None:
    """Which of a sheet's columns names the donor."""
    return donors.donor_column(columns, preferred_donor_column(transaction))

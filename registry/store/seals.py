"""Changing and checking records that carry their own hash."""

from collections.abc import Iterator, Mapping
from typing import Any

import sqlalchemy as sa

from cellbasis.core.seals import seal_of
from cellbasis.registry.store.database import Transaction


def update(transaction: Transaction, table: sa.Table, where: Mapping[str, Any], **changes: Any) -> None:
    """Change the rows that match. A row whose seal was broken keeps that seal, so that `verify` still reports it."""
    for row in transaction.rows(sa.select(table).filter_by(**where)):
        seal = seal_of(row | changes) if row["seal"] == seal_of(row) else row["seal"]
        transaction.connection.execute(table.update().filter_by(**key_of(table, row)).values(**changes, seal=seal))


def broken(transaction: Transaction, table: sa.Table) -> Iterator[dict[str, Any]]:
    """The rows that have been edited by other means."""
    return (row for row in transaction.rows(sa.select(table)) if row["seal"] != seal_of(row))


def key_of(table: sa.Table, row: Mapping[str, Any]) -> dict[str, Any]:
    return {column.name: row[column.name] for column in table.primary_key}

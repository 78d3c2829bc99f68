"""Opening a store's file takes most of a small verb's time. Tests that are not about the file can keep it open."""

from contextlib import contextmanager
from unittest.mock import patch

import sqlalchemy as sa

from cellbasis.registry.store import database


@contextmanager
def kept_open(store):
    """Other processes, `sql` and anything that copies the file cannot use the store inside the block."""
    engine_for = database._engine
    engine = engine_for(store.path, store.database.spill_folder)
    shared = patch.object(
        database, "_engine", lambda path, spill: engine if path == store.path else engine_for(path, spill)
    )
    with engine.connect(), shared:
        yield store


def query(store, statement):
    """As `store.sql`, without starting a process."""
    with store.database.read() as transaction:
        return transaction.frame(sa.text(statement))


def execute(store, statement):
    """Change the store behind the registry's back."""
    with store.database.write() as transaction:
        transaction.duckdb.execute(statement)

"""Making, copying and upgrading a store's file. Each works on a draft, and renames it only when it is whole."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from alembic import command
from alembic.config import Config

from cellbasis.core.errors import ConflictError, StoreError
from cellbasis.migrations import FOLDER, REVISIONS
from cellbasis.registry.store.database import Database, Transaction
from cellbasis.registry.store.verification import verify


def migrate(transaction: Transaction, revision: str = "head") -> None:
    config = Config(attributes={"connection": transaction.connection})
    config.set_main_option("script_location", str(FOLDER).replace("%", "%%"))
    command.upgrade(config, revision)


def create(database: Database) -> bool:
    """Make an empty store. False if there already is one."""
    if not database.path.exists():
        with database.locked():
            if not database.path.exists():
                with _draft_of(database) as draft, draft.connect(read_only=False) as transaction:
                    migrate(transaction)
                    transaction.log("init", "store")
                return True
    with database.read():
        return False


def backup(database: Database, path: Path) -> None:
    """Copy through DuckDB, since committed data may sit in the write-ahead log rather than in the main file."""
    if path.exists():
        raise ConflictError(f"{path} exists, and a backup never overwrites a file. Choose another name.")
    database.require_file()
    with _draft_of(replace(database, path=path)) as draft, database.locked():
        with database.connect(read_only=True) as transaction:
            database.revision(transaction)
        with draft.connect(read_only=False) as transaction:
            own = transaction.duckdb.execute("SELECT current_database()").fetchall()[0][0]
            source, target = str(database.path).replace("'", "''"), own.replace('"', '""')
            transaction.duckdb.execute(f"""ATTACH '{source}' AS "source store" (READ_ONLY)""")
            transaction.duckdb.execute(f'COPY FROM DATABASE "source store" TO "{target}"')
        shutil.copymode(database.path, draft.path)  # a private store's backup is private too


def upgrade(database: Database) -> tuple[str, str]:
    """Migrate a copy and swap it in once it verifies. Gives the revisions before and after."""
    database.require_file()
    with database.locked():
        with database.connect(read_only=True) as transaction:
            before = database.revision(transaction)
        if before != REVISIONS[-1]:
            _checkpoint(database)
            with _draft_of(database) as draft:
                shutil.copy2(database.path, draft.path)
                with draft.connect(read_only=False) as transaction:
                    migrate(transaction)
                    transaction.log("upgrade", "store", f"schema {before} to {REVISIONS[-1]}")
                if problems := verify(draft):
                    raise StoreError(f"The upgraded copy failed a check, so the store is unchanged: {problems[0]}")
    return before, REVISIONS[-1]


def _checkpoint(database: Database) -> None:
    """Fold the write-ahead log into the main file, which can then be copied or renamed alone."""
    if database.wal.exists():
        with database.connect(read_only=False):
            pass
    if database.wal.exists() and database.wal.stat().st_size:
        raise StoreError(f"Cannot finish writing {database.path.name}. Is the disk full?")


@contextmanager
def _draft_of(database: Database) -> Iterator[Database]:
    folder = Path(f"{database.path}.draft")
    shutil.rmtree(folder, ignore_errors=True)  # left by a process that was killed
    draft = replace(database, path=folder / database.path.name)
    try:
        folder.mkdir()
        yield draft
        _checkpoint(draft)
        with draft.path.open("rb+") as file:
            os.fsync(file.fileno())
        database.wal.unlink(missing_ok=True)  # a log left by a deleted store would be replayed into this one
        draft.path.replace(database.path)
    except OSError as error:
        raise StoreError(f"Cannot write {database.path}: {error.strerror}.") from error
    finally:
        shutil.rmtree(folder, ignore_errors=True)

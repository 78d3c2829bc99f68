"""Making, copying, upgrading and rewriting a store's file, each on a draft that is renamed only when whole."""

import glob
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from alembic import command
from alembic.config import Config

from cellbasis.core.errors import ConflictError, StoreError
from cellbasis.migrations import FOLDER, REVISIONS
from cellbasis.registry.runs.type_sums import list_new_layouts
from cellbasis.registry.store.database import Database, Transaction
from cellbasis.registry.store.location import in_use
from cellbasis.registry.store.permissions import copy_permissions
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
                _require_no_log(database)
                with _draft_of(database) as draft, draft.connect(read_only=False) as transaction:
                    migrate(transaction)
                    transaction.log("init", "store")
                return True
    with database.read():
        return False


def backup(database: Database, path: Path) -> None:
    """Copy through DuckDB, since committed data may sit in the write-ahead log rather than in the main file."""
    if path.exists() or path.is_symlink():
        raise ConflictError(f"{path} exists, and a backup never overwrites a file. Choose another name.")
    database.require_file()
    target = replace(database, path=path)
    if target.path in {Path(f"{database.path}.{suffix}") for suffix in ("wal", "lock", "queue")}:
        raise ConflictError(f"The store itself uses the name {path.name}. Choose another.")
    _require_no_log(target)
    with _draft_of(target, like=database.path) as draft, database.locked(shared=True):
        with database.connect(read_only=True) as transaction:
            database.revision(transaction)
        _copy_contents(database, draft)


def upgrade(database: Database) -> tuple[str, str]:
    """Migrate a copy and swap it in once it verifies. Gives the revisions before and after."""
    database.require_file()
    with database.locked():
        with database.connect(read_only=True) as transaction:
            before = database.revision(transaction)
        if before != REVISIONS[-1]:
            _checkpoint(database)
            with _draft_of(database, like=database.path) as draft:
                shutil.copyfile(database.path, draft.path)
                with draft.connect(read_only=False) as transaction:
                    migrate(transaction)
                    list_new_layouts(transaction)
                    transaction.log("upgrade", "store", f"schema {before} to {REVISIONS[-1]}")
                _require_whole(draft)
    return before, REVISIONS[-1]


@contextmanager
def rewriting(database: Database) -> Iterator[Transaction]:
    """A transaction whose result replaces the file, so that nothing it deleted lingers in a free block."""
    database.require_file()
    with database.locked():
        with database.connect(read_only=True) as transaction:
            database.require_current(transaction)
        _checkpoint(database)
        shutil.rmtree(database.spill_folder, ignore_errors=True)
        with _draft_of(database, like=database.path) as draft:
            scratch = replace(draft, path=draft.path.with_name(f"changed-{draft.path.name}"))
            shutil.copyfile(database.path, scratch.path)
            with scratch.connect(read_only=False) as transaction:
                yield transaction
            _copy_contents(scratch, draft)
            _require_whole(draft)


def _copy_contents(source: Database, target: Database) -> None:
    with in_use(source.path), target.connect(read_only=False) as transaction:
        name = transaction.duckdb.execute("SELECT current_database()").fetchall()[0][0]
        quoted_path, quoted_name = str(source.path).replace("'", "''"), name.replace('"', '""')
        transaction.duckdb.execute(f"""ATTACH '{quoted_path}' AS "source store" (READ_ONLY)""")
        transaction.duckdb.execute(f'COPY FROM DATABASE "source store" TO "{quoted_name}"')


def _require_whole(draft: Database) -> None:
    if problems := verify(draft):
        raise StoreError(f"The new copy failed a check, so the store is unchanged: {problems[0]}")


def _require_no_log(database: Database) -> None:
    if database.wal.exists():
        raise ConflictError(
            f"{database.wal.name} would be taken for the log of {database.path.name}, and lost. "
            "Move it away, or choose another name."
        )


def _checkpoint(database: Database) -> None:
    """Fold the write-ahead log into the main file, which can then be copied or renamed alone."""
    if database.wal.exists():
        with database.connect(read_only=False):
            pass
    if database.wal.exists() and database.wal.stat().st_size:
        raise StoreError(f"Cannot finish writing {database.path.name}. Is the disk full?")


@contextmanager
def _draft_of(database: Database, like: Path | None = None) -> Iterator[Database]:
    """A store in a private folder. If all goes well it takes the database's place, with `like`'s permissions."""
    prefix = f".{database.path.name}.cellbasis-draft-"
    try:
        for leftover in database.path.parent.glob(f"{glob.escape(prefix)}*"):  # of a process that was killed
            shutil.rmtree(leftover, ignore_errors=True)
        with TemporaryDirectory(prefix=prefix, dir=database.path.parent, ignore_cleanup_errors=True) as folder:
            draft = replace(database, path=Path(folder, database.path.name))
            yield draft
            _checkpoint(draft)
            with draft.path.open("rb+") as file:
                os.fsync(file.fileno())
            if like:
                copy_permissions(like, draft.path)
            draft.path.replace(database.path)
    except OSError as error:
        raise StoreError(f"Cannot write {database.path}: {error.strerror}.") from error

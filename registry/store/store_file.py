"""Making, copying, upgrading and rewriting a store's file, each on a draft that is renamed only when whole."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from cellbasis.core.messages import ConflictError, InputError, Note, StoreError
from cellbasis.core.progress import Progress, silent
from cellbasis.ingest.atomic import put_in_place
from cellbasis.migrations import FOLDER, REVISIONS
from cellbasis.registry.runs.runs import list_new_layouts
from cellbasis.registry.store import schema
from cellbasis.registry.store.database import CATALOG, ROW_GROUP, Database, Transaction
from cellbasis.registry.store.location import in_use, is_duckdb_file
from cellbasis.registry.store.verification import verify

OLDER_TABLES = ("alembic_version", "dataset_records", "dataset_revisions", "dataset_samples", "cohort_records")
STAND_INS = """
    SELECT view_name FROM system.main.duckdb_views() WHERE NOT internal
    AND system.main.list_contains(?, system.main.lower(view_name))
    UNION ALL SELECT function_name FROM system.main.duckdb_functions() WHERE NOT internal"""
TABLES = """SELECT format('"{}"."{}"', schema_name, replace(table_name, '"', '""')) FROM duckdb_tables"""


def migrate(transaction: Transaction) -> None:
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": transaction.connection})
    config.set_main_option("script_location", str(FOLDER).replace("%", "%%"))
    command.upgrade(config, "head")


def create(database: Database) -> None:
    """Make an empty store, or check the one that is there."""
    if not database.path.exists():
        with database.locked():
            if not database.path.exists():
                _require_no_log(database)
                with _draft_of(database) as draft, draft.connect(read_only=False) as transaction:
                    migrate(transaction)
                    transaction.log("init", "store")
    database.look_up(database.require_current)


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
                _copy_files(database, draft)
                _bring_up_to_date(draft, before)
                _require_whole(draft)
    return before, REVISIONS[-1]


@contextmanager
def rewriting(database: Database, progress: Progress = silent) -> Iterator[Transaction]:
    """A transaction that is never committed. What it leaves is copied to a new file, which replaces the old one.

    So nothing that it deleted lingers in a free block, or is at any moment in a draft.
    """
    database.require_file()
    with database.locked():
        with database.connect(read_only=True) as transaction:
            database.require_current(transaction)
        _checkpoint(database)
        with _draft_of(database, like=database.path) as draft:
            _copy_contents(database, draft, "(SCHEMA)")
            with database.connect(read_only=False) as changed, draft.connect(read_only=False) as copy:
                yield changed
                for (table,) in copy.duckdb.execute(TABLES).fetchall():
                    copy.append(table, changed.duckdb.sql(f"FROM {table}").to_arrow_reader(ROW_GROUP))
                changed.connection.rollback()
            _checkpoint(database)
            _require_whole(draft, progress)


@contextmanager
def private_copy(path: Path, progress: Progress) -> Iterator[Database]:
    """Somebody else's store, as a copy that is up to date, whole, and safe to read. The file itself is only read."""
    if not is_duckdb_file(path):
        raise InputError(f"{path.name} is not a cellbasis store." if path.exists() else f"There is no file {path}.")
    original = Database(path)
    with TemporaryDirectory() as folder:
        copy = Database(Path(folder, path.name))
        with original.locked(shared=True):
            with original.connect(read_only=True) as transaction:
                # A view in a table's place, or a macro in a function's, could read this computer's files.
                names = [*schema.metadata.tables, *OLDER_TABLES]
                if found := transaction.duckdb.execute(STAND_INS, [names]).fetchall():
                    raise InputError(f"{path.name} defines its own {found[0][0]}, as no cellbasis store does.")
                revision = original.revision(transaction)
            _copy_files(original, copy)
        _bring_up_to_date(copy, revision)
        if problems := verify(copy, progress):
            raise InputError(f"{path.name} is damaged, so nothing was imported: {problems[0]}")
        yield copy


def _bring_up_to_date(copy: Database, revision: str) -> None:
    if revision != REVISIONS[-1]:
        with copy.connect(read_only=False) as transaction:
            migrate(transaction)
            list_new_layouts(transaction)
            said = Note("upgraded", "schema {old} to {new}", old=revision, new=REVISIONS[-1])
            transaction.log("upgrade", "store", said)


def _copy_files(source: Database, target: Database) -> None:
    try:
        shutil.copyfile(source.path, target.path)
        if source.wal.exists():
            shutil.copyfile(source.wal, target.wal)
    except OSError as error:
        raise StoreError(f"Cannot copy {source.path.name}: {error.strerror}.") from error


def _copy_contents(source: Database, target: Database, part: str = "") -> None:
    with in_use(source.path), target.connect(read_only=False) as transaction:
        quoted = str(source.path).replace("'", "''")
        transaction.duckdb.execute(f"ATTACH '{quoted}' AS source (READ_ONLY)")
        transaction.duckdb.execute(f"COPY FROM DATABASE source TO {CATALOG} {part}")


def _require_whole(draft: Database, progress: Progress = silent) -> None:
    if problems := verify(draft, progress):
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
    try:
        database.remove_leftovers()
        with TemporaryDirectory(
            prefix=database.draft_prefix, dir=database.path.parent, ignore_cleanup_errors=True
        ) as folder:
            draft = replace(database, path=Path(folder, database.path.name))
            yield draft
            _checkpoint(draft)
            put_in_place(draft.path, database.path, like)
    except OSError as error:
        raise StoreError(f"Cannot write {database.path}: {error.strerror}.") from error

"""Somebody else's store, as a private copy that is up to date, whole, and safe to read."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from cellbasis.core.errors import InputError
from cellbasis.core.progress import Progress
from cellbasis.registry.store import schema, store_file
from cellbasis.registry.store.database import Database
from cellbasis.registry.store.location import is_duckdb_file
from cellbasis.registry.store.verification import verify

OLDER_TABLES = ("alembic_version", "dataset_records", "dataset_revisions", "dataset_samples", "cohort_records")
STAND_INS = """
    SELECT view_name FROM system.main.duckdb_views() WHERE NOT internal
    AND system.main.list_contains(?, system.main.lower(view_name))
    UNION ALL SELECT function_name FROM system.main.duckdb_functions() WHERE NOT internal"""


@contextmanager
def private_copy(path: Path, progress: Progress) -> Iterator[Database]:
    """The file itself is only read."""
    if not is_duckdb_file(path):
        raise InputError(f"{path.name} is not a cellbasis store." if path.exists() else f"There is no file {path}.")
    original = Database(path)
    with original.locked(shared=True), original.connect(read_only=True) as transaction:
        # A view in a table's place, or a macro in a function's, could read this computer's files.
        if found := transaction.duckdb.execute(STAND_INS, [[*schema.metadata.tables, *OLDER_TABLES]]).fetchall():
            raise InputError(f"{path.name} defines its own {found[0][0]}, as no cellbasis store does.")
    with TemporaryDirectory() as folder:
        copy = Database(Path(folder, path.name))
        store_file.backup(original, copy.path)
        store_file.upgrade(copy)
        if problems := verify(copy, progress):
            raise InputError(f"{path.name} is damaged, so nothing was imported: {problems[0]}")
        yield copy

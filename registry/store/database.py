"""Opening the store: one short connection per operation, under a lock that processes take in turn."""

import getpass
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path
from typing import Any

import duckdb
import filelock
import pandas as pd
import pyarrow as pa
import sqlalchemy as sa

from cellbasis.core.errors import StoreError
from cellbasis.migrations import REVISIONS
from cellbasis.registry.store import schema
from cellbasis.registry.store.location import is_duckdb_file

LOCK_SECONDS = 300.0
LOCK_POLL_SECONDS = 0.004
# File locks are polled. Threads of one process sleep in line here instead, so that only one of them polls.
_THREAD_LINES: dict[Path, threading.Lock] = {}


@dataclass(frozen=True)
class Transaction:
    """A connection inside a transaction, and who is acting through it."""

    connection: sa.Connection
    actor: str

    @property
    def duckdb(self) -> duckdb.DuckDBPyConnection:
        """The driver's own connection, which shares the transaction and moves bulk data as Arrow."""
        raw: Any = self.connection.connection.driver_connection
        return raw  # type: ignore[no-any-return]

    def rows(self, query: sa.Executable) -> list[dict[str, Any]]:
        return [dict(row) for row in self.connection.execute(query).mappings()]

    def first(self, query: sa.Executable) -> dict[str, Any] | None:
        return next(iter(self.rows(query)), None)

    def scalars(self, query: sa.Executable) -> list[Any]:
        return list(self.connection.execute(query).scalars())

    def frame(self, query: sa.Executable) -> pd.DataFrame:
        result = self.connection.execute(query)
        return pd.DataFrame(result.all(), columns=list(result.keys()))

    def next_number(self, column: sa.Column[int], *where: sa.ColumnElement[bool]) -> int:
        """Counts from 1 without gaps, which a sequence would leave after a failed write."""
        return int(self.scalars(sa.select(sa.func.max(column)).where(*where))[0] or 0) + 1

    def insert(self, table: sa.Table, **row: Any) -> None:
        if "created_at" in table.c:
            row |= {"created_at": datetime.now(UTC).replace(tzinfo=None), "created_by": self.actor}
        self.connection.execute(table.insert().values(row))

    def append(self, table: sa.Table, rows: pa.Table) -> None:
        self.duckdb.register("incoming", rows)
        self.duckdb.execute(f"INSERT INTO {table.name} BY NAME SELECT * FROM incoming")
        self.duckdb.unregister("incoming")

    def log(self, action: str, subject: str, details: str = "") -> None:
        number = self.next_number(schema.events.c.id)
        self.insert(schema.events, id=number, action=action, subject=subject, details=details)


@lru_cache(maxsize=16)
def _engine(path: Path, read_only: bool) -> sa.Engine:
    """Kept for its compiled statements. It has no pool, which would hold the file open."""
    return sa.create_engine(
        sa.URL.create("duckdb", database=str(path)),
        connect_args={"read_only": read_only, "config": {"autoinstall_known_extensions": False}},
        poolclass=sa.NullPool,
    )


def _current_user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user often has no name
        return "unknown"


@dataclass(frozen=True)
class Database:
    """A store's file. DuckDB lets a writer lock out every other process, so nothing slow happens while it is open."""

    path: Path
    actor: str = field(default_factory=_current_user)
    timeout: float = LOCK_SECONDS

    def __post_init__(self) -> None:
        # Locks sit beside the real file, whichever link led to it.
        object.__setattr__(self, "path", self.path.resolve())
        if "?" in str(self.path):
            raise StoreError("DuckDB loses its write-ahead log when a path holds a question mark. Choose another path.")

    @contextmanager
    def read(self) -> Iterator[Transaction]:
        self.require_file()
        with self.locked(), self.connect(read_only=True) as transaction:
            self.require_current(transaction)
            yield transaction

    @contextmanager
    def write(self) -> Iterator[Transaction]:
        """One transaction: all of it lands, or none."""
        self.require_file()
        with self.locked():
            if self.wal.exists():  # opening to write would fold it in, and a file that is not ours must stay untouched
                with self.connect(read_only=True) as transaction:
                    self.require_current(transaction)
            with self.connect(read_only=False) as transaction:
                self.require_current(transaction)
                yield transaction

    @property
    def wal(self) -> Path:
        return Path(f"{self.path}.wal")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Whoever waits next holds the queue's lock, so a busy process cannot take the store again ahead of them."""
        queue, lock = (filelock.FileLock(f"{self.path}.{name}", self.timeout) for name in ("queue", "lock"))
        busy = StoreError(f"The store stayed busy for {self.timeout:g} s. Try again when it is free.")
        line = _THREAD_LINES.setdefault(self.path, threading.Lock())
        with ExitStack() as held:
            if not line.acquire(timeout=self.timeout):
                raise busy
            held.callback(line.release)
            try:
                with queue.acquire(poll_interval=LOCK_POLL_SECONDS):
                    held.enter_context(lock.acquire(poll_interval=LOCK_POLL_SECONDS))
            except filelock.Timeout:
                raise busy from None
            except OSError as error:
                raise StoreError(f"Cannot make a lock file beside the store: {error.strerror}.") from error
            yield

    @contextmanager
    def connect(self, *, read_only: bool) -> Iterator[Transaction]:
        """Open the file as it is, with no lock and no check."""
        engine = _engine(self.path, read_only)
        try:
            with engine.connect().execution_options(duckdb_copy_threshold=0) as connection, connection.begin():
                yield Transaction(connection, self.actor)
        except (sa.exc.DBAPIError, duckdb.Error, OSError) as error:
            cause = str(getattr(error, "orig", error)).partition("\n")[0]
            raise StoreError(
                f"Cannot {'read' if read_only else 'write'} the store {self.path.name}: {cause}"
            ) from error

    def require_file(self) -> None:
        if not self.path.exists():
            raise StoreError(f"There is no store at {self.path}. Make one with `cellbasis init`.")
        if not is_duckdb_file(self.path):
            raise self._not_a_store()

    def revision(self, transaction: Transaction) -> str:
        """The store's schema revision, if this release knows it."""
        try:
            revision = str(transaction.scalars(sa.text("SELECT version_num FROM alembic_version"))[0])
        except (sa.exc.ProgrammingError, IndexError):
            raise self._not_a_store() from None
        if revision not in REVISIONS:
            raise StoreError(f"{self.path.name} was written by a newer release (schema {revision}). Upgrade cellbasis.")
        return revision

    def require_current(self, transaction: Transaction) -> None:
        if self.revision(transaction) != REVISIONS[-1]:
            raise StoreError(f"{self.path.name} was written by an older release. Run `cellbasis upgrade`.")

    def _not_a_store(self) -> StoreError:
        return StoreError(f"{self.path.name} is not a cellbasis store. Name another file with --store.")

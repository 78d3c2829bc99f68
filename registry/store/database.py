"""Opening the store: one short connection per operation, taken in turn."""

import getpass
import glob
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

import duckdb
import pandas as pd
import pyarrow as pa
import sqlalchemy as sa

from cellbasis.core.hashing import hash_document, seal_of
from cellbasis.core.messages import ConflictError, InputError, Option, StoreError, Verb, notes_to_document
from cellbasis.ingest.atomic import copy_permissions, create_like
from cellbasis.migrations import REVISIONS
from cellbasis.registry.store import schema
from cellbasis.registry.store.location import in_use, is_duckdb_file
from cellbasis.registry.store.locks import LockFileError, take_turn

LOCK_SECONDS = 300.0
OUTSIDE_LOCK_SECONDS = 5.0
"""How long to wait for a program that takes no turns, such as DuckDB's shell or a reader of a read-only folder."""
BUSY = ("Conflicting lock", "being used by another process")
"""How DuckDB says so on POSIX and on Windows."""
USER_SQL = Path(__file__).with_name("user_sql.py")
CATALOG = "store"
ROW_GROUP = 2048
"""DuckDB writes a table's last row group again to add to it. At its default size, that is several whole cohorts."""

Given = ParamSpec("Given")
Found = TypeVar("Found")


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

    def every(self, table: sa.Table, **where: Any) -> list[dict[str, Any]]:
        """Whole rows that have these values, in the order of the table's key."""
        return self.rows(sa.select(table).filter_by(**where).order_by(*table.primary_key))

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

    def insert(self, table: sa.Table, **row: Any) -> dict[str, Any]:
        """Add a row, made now by the actor unless it says otherwise, and give it back with its seal."""
        if "created_at" in table.c:
            row = {"created_at": datetime.now(UTC).replace(tzinfo=None), "created_by": self.actor} | row
        if "seal" in table.c:
            row["seal"] = seal_of(row)
        self.connection.execute(table.insert().values(row))
        return row

    def update(self, table: sa.Table, where: Mapping[str, Any], **changes: Any) -> None:
        """A row whose seal was broken keeps that seal, so that `verify` still reports it."""
        if "seal" not in table.c:
            self.connection.execute(table.update().filter_by(**where).values(changes))
            return
        for row in self.rows(sa.select(table).filter_by(**where)):
            seal = seal_of(row | changes) if row["seal"] == seal_of(row) else row["seal"]
            self.connection.execute(table.update().filter_by(**schema.key_of(table, row)).values(**changes, seal=seal))

    def delete(self, table: sa.Table, **where: Any) -> None:
        self.connection.execute(table.delete().filter_by(**where))

    def numbered(self, table: sa.Table, number: int) -> dict[str, Any] | None:
        """The row with this id, which may be any number that a user typed."""
        return self.first(sa.select(table).filter_by(id=number)) if 0 < number < 2**31 else None

    def append(self, table: sa.Table | str, rows: pa.Table | pa.RecordBatchReader) -> None:
        if isinstance(rows, pa.Table):  # DuckDB holds what is registered until the commit, but a spent reader is empty
            rows = pa.RecordBatchReader.from_batches(rows.schema, iter(rows.to_batches()))
        self.duckdb.register("incoming", rows)
        self.duckdb.execute(f"INSERT INTO {table} BY NAME SELECT * FROM incoming")
        self.duckdb.unregister("incoming")

    def log(self, action: str, subject: str, *notes: str, formerly: str | None = None) -> None:
        """Add an entry that is chained to the one before. Empty notes are left out."""
        notes = tuple(filter(None, notes))
        head = self.first(sa.select(schema.log_head)) or {"id": 0, "entry_seal": None}
        about = {"action": action, "subject": subject, "formerly": formerly}
        said = {"details": " ".join(notes), "notes": notes_to_document(notes)}
        entry = self.insert(schema.events, id=head["id"] + 1, previous_seal=head["entry_seal"], **about, **said)
        self.update(schema.log_head, {}, id=entry["id"], entry_seal=entry["seal"])

    def count_erasures(self) -> int:
        return int(self.scalars(sa.select(sa.func.count()).where(schema.events.c.action == "erase"))[0])


@lru_cache(maxsize=16)
def _engine(path: Path, spill_folder: Path | None) -> sa.Engine:
    """Read-only with no spill folder. Kept for its compiled statements; a pool would hold the file open."""
    config = {"autoinstall_known_extensions": False, "temp_directory": str(spill_folder or "")}
    if spill_folder:
        config["write_buffer_row_group_count"] = 1  # so that a large table goes to disk as it comes
    engine = sa.create_engine(
        sa.URL.create("duckdb", database=f":memory:{hash_document(str(path))}" if spill_folder else str(path)),
        connect_args={"read_only": spill_folder is None, "config": config},
        poolclass=sa.NullPool,
    )
    if spill_folder:  # only ATTACH takes a row group's size
        quoted = str(path).replace("'", "''")
        attach = f"ATTACH IF NOT EXISTS '{quoted}' AS {CATALOG} (ROW_GROUP_SIZE {ROW_GROUP}); USE {CATALOG}"
        sa.event.listen(engine, "connect", lambda connection, _: connection.execute(attach), insert=True)
    return engine


def _connect_when_free(engine: sa.Engine) -> sa.Connection:
    give_up = time.monotonic() + OUTSIDE_LOCK_SECONDS
    while True:
        try:
            return engine.connect()
        except (sa.exc.DBAPIError, duckdb.Error) as error:
            if not any(words in str(error) for words in BUSY) or time.monotonic() > give_up:
                raise
            time.sleep(0.05)


def _current_user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user often has no name
        return "unknown"


@dataclass(frozen=True)
class Database:
    """A store's file. DuckDB lets a writer lock out every other process, so nothing slow happens while it is open."""

    path: Path
    actor: str = ""
    timeout: float = LOCK_SECONDS
    erasures: int | None = None
    """How many erasures the store had had when this handle was `guarded`."""

    def __post_init__(self) -> None:
        # Locks sit beside the real file, whichever link led to it.
        object.__setattr__(self, "path", self.path.resolve())
        object.__setattr__(self, "actor", self.actor or _current_user())
        if "?" in str(self.path):
            raise StoreError("DuckDB loses its write-ahead log when a path holds a question mark. Choose another path.")

    @contextmanager
    def read(self) -> Iterator[Transaction]:
        """Readers share the store. Never open it again inside the block: a waiting writer would hold up both."""
        self.require_file()
        with self.locked(shared=True), self.connect(read_only=True) as transaction:
            self.require_current(transaction)
            yield transaction

    def look_up(
        self, find: Callable[Concatenate[Transaction, Given], Found], *given: Given.args, **named: Given.kwargs
    ) -> Found:
        """What one function finds, in a read of its own."""
        with self.read() as transaction:
            return find(transaction, *given, **named)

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
                if self.erasures is not None and self.erasures != transaction.count_erasures():
                    raise ConflictError("Somebody else has just erased samples, which this result may hold. Try again.")
                yield transaction

    def guarded(self) -> Self:
        """A handle that writes nothing once an erasure has happened. Take it before reading the inputs of a result.

        Work holds no lock, so an erasure cannot reach what it has in memory.
        """
        if self.erasures is not None:
            return self
        return replace(self, erasures=self.look_up(Transaction.count_erasures))

    def query(self, sql: str, seconds: float) -> pd.DataFrame:
        """A user's SQL, in a process of its own that can only read the store, and that is stopped at its limits."""
        if seconds <= 0:
            raise InputError("The time limit must be above zero.")
        self.look_up(self.require_current)
        command = [sys.executable, "-P", "-X", "utf8", str(USER_SQL), str(self.path), str(seconds)]
        try:
            with self.locked(shared=True):
                done = subprocess.run(
                    command, input=sql.encode(errors="replace"), capture_output=True, timeout=seconds, check=False
                )
        except subprocess.TimeoutExpired:
            raise InputError(
                f"The query was stopped after {seconds:g} s. Narrow it, or raise ", Option("timeout"), "."
            ) from None
        if done.returncode:
            raise InputError(done.stderr.decode(errors="replace").strip() or "The query was stopped. Narrow it.")
        return pa.ipc.open_stream(done.stdout).read_all().to_pandas(integer_object_nulls=True)

    @property
    def wal(self) -> Path:
        return Path(f"{self.path}.wal")

    @property
    def spill_folder(self) -> Path:
        """Where a write puts what does not fit in memory."""
        return self.path.with_name(f".{self.path.name}.cellbasis-spill")

    @contextmanager
    def locked(self, *, shared: bool = False) -> Iterator[None]:
        with ExitStack() as turn:
            try:
                turn.enter_context(take_turn(self.path, shared=shared, timeout=self.timeout))
            except LockFileError:
                if not shared:  # a reader goes on without, since DuckDB's own lock still keeps writers out
                    raise
            else:
                self.remove_leftovers()
            yield

    @property
    def draft_prefix(self) -> str:
        return f".{self.path.name}.cellbasis-draft-"

    def remove_leftovers(self) -> None:
        """Delete the hidden copies of a process that was killed. Only whoever has the store alone makes any."""
        for leftover in (self.spill_folder, *self.path.parent.glob(f"{glob.escape(self.draft_prefix)}*")):
            shutil.rmtree(leftover, ignore_errors=True)

    @contextmanager
    def connect(self, *, read_only: bool) -> Iterator[Transaction]:
        """Open the file as it is, with no lock and no check."""
        try:
            with ExitStack() as opened:
                opened.enter_context(in_use(self.path))
                connection = opened.enter_context(self._connection(read_only))
                opened.enter_context(connection.execution_options(duckdb_copy_threshold=0).begin())
                yield Transaction(connection, self.actor)
        except (sa.exc.DBAPIError, duckdb.Error, OSError) as error:
            cause = str(getattr(error, "orig", error)).partition("\n")[0]
            raise StoreError(
                f"Cannot {'read' if read_only else 'write'} the store {self.path.name}: {cause}"
            ) from error

    @contextmanager
    def _connection(self, read_only: bool) -> Iterator[sa.Connection]:
        engine = _engine(self.path, None if read_only else self.spill_folder)
        if read_only:
            with _connect_when_free(engine) as connection:
                yield connection
            return
        with ExitStack() as tidy, _connect_when_free(engine) as connection:
            # DuckDB would make these files with the umask's permissions, so they are made for it first.
            with suppress(FileExistsError):
                create_like(self.path, self.wal)
            tidy.callback(self._remove_empty_wal)
            with suppress(FileExistsError):
                self.spill_folder.mkdir(0o700)
                copy_permissions(self.path, self.spill_folder)
            tidy.callback(shutil.rmtree, self.spill_folder, ignore_errors=True)
            yield connection

    def _remove_empty_wal(self) -> None:
        with suppress(OSError):
            if not self.wal.stat().st_size:
                self.wal.unlink()

    def require_file(self) -> None:
        try:
            if not self.path.exists():
                raise StoreError(f"There is no store at {self.path}. Make one with ", Verb("init"), ".")
            if not is_duckdb_file(self.path):
                raise self._not_a_store()
        except OSError as error:
            raise StoreError(f"Cannot read the store {self.path.name}: {error.strerror}.") from error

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
            raise StoreError(
                f"{self.path.name} was written by an older release. Bring it up to date with ", Verb("upgrade"), "."
            )

    def _not_a_store(self) -> StoreError:
        return StoreError(f"{self.path.name} is not a cellbasis store. Name another file with ", Option("store"), ".")

"""The service's jobs on record.

A server holds a lock file for as long as it lives, and the system releases it however the server ends. An unfinished
job is therefore interrupted exactly when its server's lock is free, and nobody has to write that down.
"""

import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import pandas as pd
import portalocker
import sqlalchemy as sa

from cellbasis.core.messages import NotFoundError
from cellbasis.ingest.atomic import create_like
from cellbasis.registry.data.erasure import marks
from cellbasis.registry.data.erasure.mentions import Names
from cellbasis.registry.store.database import Database, Transaction
from cellbasis.registry.store.schema import jobs


@contextmanager
def serving(database: Database) -> Iterator[str]:
    """Name a new server, which counts as alive inside this block."""
    server = secrets.token_hex(8)
    path = _lock_file(database, server)
    with ExitStack() as alive:
        # In a read-only folder there can be no lock, but no job either.
        with suppress(OSError):
            create_like(database.path, path)
            alive.callback(path.unlink, missing_ok=True)
            portalocker.lock(alive.enter_context(path.open("rb")), portalocker.LockFlags.EXCLUSIVE)
        yield server


def add(transaction: Transaction, kind: str, subject: str, server: str) -> dict[str, Any]:
    number = transaction.next_number(jobs.c.id)
    subject = Names(marks.names_in(transaction, subject)).without(subject)
    transaction.insert(jobs, id=number, kind=kind, subject=subject, server=server, state="running")
    return transaction.rows(sa.select(jobs).filter_by(id=number))[0]


def finish(transaction: Transaction, number: int, **ended: Any) -> None:
    """Set a job's `state`, `outcome` and `finished_at`. An outcome that holds an erased name is not kept."""
    if marks.names_in(transaction, ended["outcome"]):
        ended["outcome"] = None
    transaction.update(jobs, {"id": number}, **ended)


def load(transaction: Transaction, number: int) -> dict[str, Any]:
    if (job := transaction.numbered(jobs, number)) is None:
        raise NotFoundError(f"There is no job {number}.")
    return job


def listed(transaction: Transaction) -> pd.DataFrame:
    """Every job without its outcome, oldest first."""
    return transaction.frame(sa.select(*(c for c in jobs.c if c.name != "outcome")).order_by(jobs.c.id))


def states(database: Database, rows: Sequence[Mapping[str, Any]]) -> list[str]:
    """Each job's state as recorded, or `interrupted`. This does not open the store."""
    servers = {row["server"] for row in rows if row["state"] == "running"}
    gone = {server for server in servers if not _is_alive(database, server)}
    return ["interrupted" if row["state"] == "running" and row["server"] in gone else row["state"] for row in rows]


def _is_alive(database: Database, server: str) -> bool:
    path = _lock_file(database, server)
    try:
        with path.open("rb") as file:
            portalocker.lock(file, portalocker.LockFlags.SHARED | portalocker.LockFlags.NON_BLOCKING)
    except FileNotFoundError:
        return False
    except (portalocker.AlreadyLocked, PermissionError):
        return True
    with suppress(OSError):
        path.unlink()  # left by a server that was killed
    return False


def _lock_file(database: Database, server: str) -> Path:
    return Path(f"{database.path}.server-{server}")

"""What the store keeps for the service: its named tokens, and its jobs.

Of a token there is only a hash, so reading the store gives nobody a way in.

A server holds a lock file for as long as it lives, and the system releases it however the server ends. An unfinished
job is therefore interrupted exactly when its server's lock is free, and nobody has to write that down.
"""

import hashlib
import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import pandas as pd
import portalocker
import sqlalchemy as sa

from cellbasis.core.messages import ConflictError, Note, NotFoundError
from cellbasis.ingest.atomic import create_like
from cellbasis.registry.data.erasure import marks
from cellbasis.registry.data.erasure.mentions import Names
from cellbasis.registry.store.database import Database, Transaction
from cellbasis.registry.store.lab import checked_name, unknown
from cellbasis.registry.store.schema import jobs, tokens


def new_secret() -> str:
    return secrets.token_hex(32)


def hash_secret(secret: str) -> str:
    """256 random bits cannot be guessed, so they need neither a salt nor a slow hash."""
    return hashlib.sha256(secret.encode()).hexdigest()


def add_token(transaction: Transaction, name: str, read_only: bool) -> str:
    """Make a token, and give its secret, which cannot be had again."""
    checked_name(name, "token")
    if transaction.first(sa.select(tokens).filter_by(name=name)):
        raise ConflictError(f"There is a token named {name!r}. Revoke it first, or choose another name.")
    secret = new_secret()
    transaction.insert(tokens, name=name, secret_hash=hash_secret(secret), read_only=read_only)
    transaction.log("token add", name, Note("access", "read-only" if read_only else "read and write"))
    return secret


def revoke_token(database: Database, name: str) -> None:
    with database.write() as transaction:
        names = transaction.scalars(sa.select(tokens.c.name))
        if name not in names:
            raise unknown("token", name, names)
        transaction.delete(tokens, name=name)
        transaction.log("token revoke", name)
        # This tells running servers to read the tokens again. It is inside the transaction, so they wait for its end.
        with suppress(FileExistsError):
            create_like(database.path, _signal_file(database))
        _signal_file(database).write_text(secrets.token_hex(8))


def revocation_mark(database: Database) -> bytes:
    """This changes whenever a token is revoked, and reading it does not open the store."""
    try:
        return _signal_file(database).read_bytes()
    except FileNotFoundError:
        return b""


def _signal_file(database: Database) -> Path:
    return Path(f"{database.path}.revoked")


def list_tokens(transaction: Transaction) -> pd.DataFrame:
    return transaction.frame(sa.select(tokens).order_by(tokens.c.name))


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


def add_job(transaction: Transaction, kind: str, subject: str, server: str) -> dict[str, Any]:
    number = transaction.next_number(jobs.c.id)
    subject = Names(marks.names_in(transaction, subject)).without(subject)
    return transaction.insert(jobs, id=number, kind=kind, subject=subject, server=server, state="running", outcome=None)


def finish_job(transaction: Transaction, number: int, **ended: Any) -> None:
    """Set a job's `state`, `outcome` and `finished_at`. An outcome that holds an erased name is not kept."""
    if marks.names_in(transaction, ended["outcome"]):
        ended["outcome"] = None
    transaction.update(jobs, {"id": number}, **ended)


def load_job(transaction: Transaction, number: int) -> dict[str, Any]:
    if (job := transaction.numbered(jobs, number)) is None:
        raise NotFoundError(f"There is no job {number}.")
    return job


def list_jobs(transaction: Transaction) -> pd.DataFrame:
    """Every job without its outcome, oldest first."""
    return transaction.frame(sa.select(*(c for c in jobs.c if c.name != "outcome")).order_by(jobs.c.id))


def job_states(database: Database, rows: Sequence[Mapping[str, Any]]) -> list[str]:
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

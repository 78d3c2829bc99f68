"""Named tokens for the service. The store keeps a hash of each, so reading it gives nobody a way in."""

import hashlib
import secrets
from contextlib import suppress
from pathlib import Path

import pandas as pd
import sqlalchemy as sa

from cellbasis.core.messages import ConflictError, Note
from cellbasis.ingest.atomic import create_like
from cellbasis.registry.store.database import Database, Transaction
from cellbasis.registry.store.lab import checked_name, unknown
from cellbasis.registry.store.schema import tokens


def new_secret() -> str:
    return secrets.token_hex(32)


def hash_secret(secret: str) -> str:
    """256 random bits cannot be guessed, so they need neither a salt nor a slow hash."""
    return hashlib.sha256(secret.encode()).hexdigest()


def add(transaction: Transaction, name: str, read_only: bool) -> str:
    """Make a token, and give its secret, which cannot be had again."""
    checked_name(name, "token")
    if transaction.first(sa.select(tokens).filter_by(name=name)):
        raise ConflictError(f"There is a token named {name!r}. Revoke it first, or choose another name.")
    secret = new_secret()
    transaction.insert(tokens, name=name, secret_hash=hash_secret(secret), read_only=read_only)
    transaction.log("token add", name, Note("access", "read-only" if read_only else "read and write"))
    return secret


def revoke(database: Database, name: str) -> None:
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


def listed(transaction: Transaction) -> pd.DataFrame:
    return transaction.frame(sa.select(tokens).order_by(tokens.c.name))

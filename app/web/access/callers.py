"""Who a token or a browser's cookie stands for."""

import hmac
import secrets
from dataclasses import dataclass

from cellbasis.registry.store import tokens
from cellbasis.registry.store.database import Database
from cellbasis.web.cache import ReadCache


@dataclass(frozen=True)
class Caller:
    """`cookie` signs this caller's browser in until the server stops, and `key` is the path that it is sent to."""

    name: str
    read_only: bool
    key: str
    cookie: str


class Access:
    """The token of the printed link, which lasts as long as the server, and the store's named ones. Only as hashes."""

    def __init__(self, database: Database, secret: str) -> None:
        self._database, self._salt, self._cache = database, secrets.token_bytes(32), ReadCache(database, 1)
        self._owner = self._caller(tokens.hash_secret(secret), database.actor, False)
        self._known = self._read()

    def by_token(self, secret: str) -> Caller | None:
        return self.by_cookie(*self._sign(tokens.hash_secret(secret)))

    def by_cookie(self, key: str, cookie: str) -> Caller | None:
        caller = self._owner if key == self._owner.key else self._named(key)
        return caller if caller and hmac.compare_digest(caller.cookie.encode(), cookie.encode()) else None

    def _named(self, key: str) -> Caller | None:
        """A known token needs no turn at the store, however busy that is, until some token is revoked."""
        mark, callers = self._known
        if key not in callers or mark != tokens.revocation_mark(self._database):
            self._known = mark, callers = self._cache(self._read)
        return callers.get(key)

    def _read(self) -> tuple[bytes, dict[str, Caller]]:
        with self._database.read() as transaction:
            mark, listed = tokens.revocation_mark(self._database), tokens.listed(transaction)
        callers = [self._caller(row.secret_hash, row.name, bool(row.read_only)) for row in listed.itertuples()]
        return mark, {caller.key: caller for caller in callers}

    def _caller(self, digest: str, name: str, read_only: bool) -> Caller:
        return Caller(name, read_only, *self._sign(digest))

    def _sign(self, digest: str) -> tuple[str, str]:
        """A token's key and cookie."""
        signed = hmac.digest(self._salt, digest.encode(), "sha512").hex()
        return signed[:16], signed[64:]

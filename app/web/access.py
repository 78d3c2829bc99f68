"""Who may call: whom a token or a cookie stands for, and what a request must pass before any of its body is read.

A browser sends a host's cookies to all of its ports, so a server that another user runs on this machine would be
handed ours. Pages therefore live below a random path, `/s/KEY/`, and the cookie goes to that path alone.
"""

import hmac
import ipaddress
import re
import secrets
from collections.abc import Iterable
from dataclasses import dataclass
from urllib.parse import urlencode

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from cellbasis.core.messages import StoreError
from cellbasis.registry.store import service
from cellbasis.registry.store.database import Database
from cellbasis.web.cache import ReadCache
from cellbasis.web.pages.rendering import refusal

LARGEST_JSON = 4 * 10**6
SAFE_METHODS = ("GET", "HEAD")
HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9._-]+))(?::[0-9]{1,5})?")
PRIVATE_PATH = re.compile(r"/s/([0-9a-f]{16})(?=/)")
UNKNOWN_TOKEN = "That token is not known here. It may have been revoked, or be from before the service restarted."
SESSION_ENDED = "You are no longer signed in, perhaps because the service has restarted. Your results are safe."
HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
    "connect-src 'self'; form-action 'self'; base-uri 'self'; frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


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
        self._owner = self._caller(service.hash_secret(secret), database.actor, False)
        self._known = self._read()

    def by_token(self, secret: str) -> Caller | None:
        return self.by_cookie(*self._sign(service.hash_secret(secret)))

    def by_cookie(self, key: str, cookie: str) -> Caller | None:
        caller = self._owner if key == self._owner.key else self._named(key)
        return caller if caller and hmac.compare_digest(caller.cookie.encode(), cookie.encode()) else None

    def _named(self, key: str) -> Caller | None:
        """A known token needs no turn at the store, however busy that is, until some token is revoked."""
        mark, callers = self._known
        if key not in callers or mark != service.revocation_mark(self._database):
            self._known = mark, callers = self._cache(self._read)
        return callers.get(key)

    def _read(self) -> tuple[bytes, dict[str, Caller]]:
        with self._database.read() as transaction:
            mark, listed = service.revocation_mark(self._database), service.list_tokens(transaction)
        callers = [self._caller(row.secret_hash, row.name, bool(row.read_only)) for row in listed.itertuples()]
        return mark, {caller.key: caller for caller in callers}

    def _caller(self, digest: str, name: str, read_only: bool) -> Caller:
        return Caller(name, read_only, *self._sign(digest))

    def _sign(self, digest: str) -> tuple[str, str]:
        """A token's key and cookie."""
        signed = hmac.digest(self._salt, digest.encode(), "sha512").hex()
        return signed[:16], signed[64:]


class Guard:
    """`names` are the hosts that requests may be addressed to besides loopback; `any_address` adds all numeric ones."""

    def __init__(self, app: ASGIApp, access: Access, limit: int, names: Iterable[str], *, any_address: bool) -> None:
        self._app, self._access, self._upload_limit, self._any_address = app, access, limit, any_address
        self._names = {"localhost", *(name.lower() for name in names)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        private = PRIVATE_PATH.match(scope["path"])
        if private:
            scope = scope | {part: scope[part][private.end() :] for part in ("path", "raw_path")}  # type: ignore[operator]
        request, added = Request(scope), dict(HEADERS)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in added.items():
                    headers.setdefault(name, value)
            await send(message)

        try:
            self._check_site(request)
            caller = await run_in_threadpool(self._identify, request, private[1] if private else None)
            if (request.method, scope["path"]) == ("POST", "/sign-out"):
                return await _signed_out(caller)(scope, receive, send_with_headers)
            if caller.read_only and request.method not in SAFE_METHODS:
                raise HTTPException(403, "This token is read-only. Ask for one that can write.")
            limit = self._upload_limit if scope["path"] == "/api/uploads" else LARGEST_JSON
            receive = _limited(request, receive, limit)
        except HTTPException as error:
            return await refusal(request, error.status_code, error.detail)(scope, receive, send_with_headers)
        if private and scope["path"].startswith("/static/"):
            added["Cache-Control"] = "private, max-age=86400"  # the path changes with each start
        request.state.caller, answer = caller, self._app
        if "token" in request.query_params and "authorization" not in request.headers:
            added["Set-Cookie"] = _cookie(caller, secure=scope["scheme"] == "https")
            if request.method == "GET" and "text/html" in request.headers.get("accept", ""):
                query = urlencode([pair for pair in request.query_params.multi_items() if pair[0] != "token"])
                answer = RedirectResponse(f"/s/{caller.key}{scope['raw_path'].decode()}{query and '?'}{query}", 303)
        return await answer(scope, receive, send_with_headers)

    def _check_site(self, request: Request) -> None:
        """Another site's page can reach this port by its own name (DNS rebinding), or by ours from its own origin."""
        host = request.headers.get("host", "").lower()
        if not ((parts := HOST.fullmatch(host)) and self._is_ours(parts[1] or parts[2])):
            raise HTTPException(403, "This server does not answer to that name. Ask whoever runs it to allow it.")
        origin, site = request.headers.get("origin"), request.headers.get("sec-fetch-site")
        follows_link = request.method == "GET" and request.headers.get("sec-fetch-dest") == "document"
        is_foreign = site in ("cross-site", "same-site") and not follows_link
        if is_foreign or origin not in (None, f"http://{host}", f"https://{host}"):
            raise HTTPException(403, "Requests from other sites are refused.")

    def _is_ours(self, name: str) -> bool:
        try:
            return name in self._names or ipaddress.ip_address(name).is_loopback or self._any_address
        except ValueError:
            return False

    def _identify(self, request: Request, key: str | None) -> Caller:
        access, caller = self._access, None
        scheme, _, secret = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            # People paste the whole link as often as its token.
            secret = request.query_params.get("token", "").rpartition("token=")[2]
        try:
            if secret:
                caller = access.by_token(secret.strip())
            elif key and (cookie := request.cookies.get(f"cellbasis-{key}")):
                caller = access.by_cookie(key, cookie)
                if request.method not in SAFE_METHODS and "origin" not in request.headers:
                    raise HTTPException(403, "A change needs an Origin header, or a token in place of the cookie.")
        except StoreError as error:
            raise HTTPException(503, "The store cannot be read just now, so the token cannot be checked.") from error
        if caller is None:
            raise HTTPException(
                401, UNKNOWN_TOKEN if secret else SESSION_ENDED if key else "This service needs a token."
            )
        return caller


def _cookie(caller: Caller, secure: bool) -> str:
    """Lax, because a Strict cookie is withheld from the redirect after a link on another site."""
    return f"cellbasis-{caller.key}={caller.cookie}; Path=/s/{caller.key}/; HttpOnly; SameSite=Lax{'; Secure' * secure}"


def _signed_out(caller: Caller) -> Response:
    response = RedirectResponse(f"/s/{caller.key}/?signed-out", 303)
    response.delete_cookie(f"cellbasis-{caller.key}", f"/s/{caller.key}/")
    return response


def _limited(request: Request, receive: Receive, limit: int) -> Receive:
    """Refuse a body that says it is too large now, and one that does not say once it proves to be."""
    too_large = HTTPException(413, f"That is past this server's limit of {limit / 10**6:,g} MB.")
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    size = 0

    async def counted() -> Message:
        nonlocal size
        message = await receive()
        size += len(message.get("body", b""))
        if size > limit:
            raise too_large
        return message

    return counted

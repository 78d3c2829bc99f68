"""The routes put together, and served on a port."""

import ipaddress
import socket
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

import uvicorn
from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.security import HTTPBearer
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from cellbasis.api.store import Store
from cellbasis.core.messages import CellbasisError, InputError, Option
from cellbasis.registry import software
from cellbasis.registry.store.service import new_secret
from cellbasis.web.access import Access, Guard
from cellbasis.web.api import special
from cellbasis.web.api.schemas import ErrorResponse
from cellbasis.web.errors import explain
from cellbasis.web.jobs.workers import Workers
from cellbasis.web.pages import data_pages, matrix_pages, run_pages, store_pages
from cellbasis.web.pages.rendering import refusal
from cellbasis.web.service import Service

PAGES = (run_pages, matrix_pages, data_pages, store_pages)
DESCRIPTION = (
    "Send the token as `Authorization: Bearer TOKEN`. Upload a file, then name it by its id. Every other POST starts "
    "a job, which `GET /api/jobs/{job}` follows. Tables come in pages, by `limit` and `offset`."
)
SHUTDOWN_SECONDS = 2


def application(service: Service) -> FastAPI:
    """Only ever served behind `Guard`, which decides who is calling."""

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        with service.jobs.running():
            async with service.uploads.kept():
                yield

    app = FastAPI(
        title="cellbasis",
        version=software().split()[-1],
        description=DESCRIPTION,
        docs_url=None,  # FastAPI's own pages load scripts from the internet
        redoc_url=None,
        redirect_slashes=False,
        lifespan=lifespan,
    )
    app.state.service = service
    app.include_router(
        special.router,
        prefix="/api",
        dependencies=[Depends(HTTPBearer(auto_error=False))],  # for the description alone
        responses={"4XX": {"model": ErrorResponse, "description": "The cause and the cure."}},
    )
    for routes in PAGES:
        app.include_router(routes.router, include_in_schema=False)
    app.mount("/static", StaticFiles(packages=[("cellbasis.web", "static")], follow_symlink=True))

    async def refuse(request: Request, error: Exception) -> Response:
        response = refusal(request, *explain(error, service.private_folders))
        response.headers.update(getattr(error, "headers", None) or {})
        return response

    for kind in (CellbasisError, HTTPException, RequestValidationError, MemoryError, Exception):
        app.add_exception_handler(kind, refuse)
    return app


class Server:
    """It holds its port from the start, so that its `link` can lead to nobody else's server."""

    def __init__(
        self, store: Store, workers: Workers, host: str, port: int, names: Sequence[str], upload_limit: int
    ) -> None:
        secret = new_secret()
        self.service, access = Service(store, upload_limit, workers), Access(store.database, secret)
        try:
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            self._socket = socket.create_server((host, port), family=family, backlog=512)
        except (OSError, TypeError) as error:
            raise InputError(
                f"Cannot listen on {host}:{port}: {error}. Choose another ", Option("port"), " or ", Option("host"), "."
            ) from error
        # asyncio does this only for sockets that it makes itself; without it, each reply waits 40 ms for an ACK.
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        bound, port = self._socket.getsockname()[:2]
        address = ipaddress.ip_address(bound)
        self.is_loopback = address.is_loopback
        machine = [] if self.is_loopback else [socket.gethostname()]
        shown = machine[0] if address.is_unspecified else f"[{bound}]" if address.version == 6 else bound
        self.link = f"http://{shown}:{port}/?token={secret}"
        hosts = [host, *machine, *names]
        guarded = Guard(application(self.service), access, upload_limit, hosts, any_address=not self.is_loopback)
        # An access log would hold the token of each link.
        self._uvicorn = uvicorn.Server(
            uvicorn.Config(
                guarded,
                access_log=False,
                log_level="warning",
                server_header=False,
                lifespan="on",
                ws="none",
                timeout_graceful_shutdown=SHUTDOWN_SECONDS,
            )
        )

    def run(self) -> None:
        """Serve until a signal or `stop`."""
        with self._socket:
            self._uvicorn.run([self._socket])

    def stop(self) -> None:
        self._uvicorn.should_exit = True

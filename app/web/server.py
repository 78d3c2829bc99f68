"""Listening on a port."""

import ipaddress
import socket
from collections.abc import Sequence

import uvicorn

from cellbasis.api.store import Store
from cellbasis.core.errors import InputError
from cellbasis.core.messages import Option
from cellbasis.registry.store.tokens import new_secret
from cellbasis.web.access.guard import Guard
from cellbasis.web.application import application
from cellbasis.web.jobs.workers import Workers
from cellbasis.web.service import Service

SHUTDOWN_SECONDS = 2


class Server:
    """It holds its port from the start, so that its `link` can lead to nobody else's server."""

    def __init__(
        self, store: Store, workers: Workers, host: str, port: int, names: Sequence[str], upload_limit: int
    ) -> None:
        secret = new_secret()
        service = self.service = Service(store, secret, upload_limit, workers)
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
        guarded = Guard(application(service), service, [host, *machine, *names], any_address=not self.is_loopback)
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

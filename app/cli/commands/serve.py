"""`cellbasis serve`."""

import sys
from contextlib import closing, suppress
from typing import Annotated

import typer

from cellbasis.cli.context import optional_store, store_path
from cellbasis.cli.output import say


def serve(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 8000,
    allow_host: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Another name that browsers reach it by; repeatable.")
    ] = None,
    max_upload: Annotated[int, typer.Option(min=1, metavar="MB", help="The largest file that it takes.")] = 2000,
) -> None:
    """Open the store in a browser, and serve its HTTP API.

    It prints the link to open.
    """
    from cellbasis.api.store import Store
    from cellbasis.web.jobs.workers import Workers
    from cellbasis.web.server import Server

    store = optional_store()
    if store is None:
        store = Store.init(store_path())
        say(f"Made the store {store.path}.")
    workers = Workers()
    server = Server(store, workers, host, port, allow_host or (), max_upload * 10**6)
    if not server.is_loopback:
        say("Other machines can reach this address, and HTTP is not encrypted. Put it behind HTTPS, or use SSH.")
    say(f"Serving {store.path}. Open this link, and keep it to yourself. Ctrl-C stops the service.")
    print(server.link, flush=True)
    # A request that holds the store's lock must not wait 5 ms behind each busy page whenever it leaves DuckDB.
    sys.setswitchinterval(0.0005)
    with closing(workers), suppress(KeyboardInterrupt):  # the usual way to stop it
        server.run()

"""What a running server holds, and how a route gets it."""

import inspect
from pathlib import Path
from typing import Annotated, Any

from fastapi import Depends, Request

from cellbasis.api.store import Store
from cellbasis.api.verbs import Call, find
from cellbasis.web.cache import Drawings, ReadCache
from cellbasis.web.jobs.queue import Jobs
from cellbasis.web.jobs.workers import Workers
from cellbasis.web.uploads import Uploads


class Service:
    """Routes read `store` through `read`. Only jobs write, each through a handle that bears its caller's name."""

    def __init__(self, store: Store, upload_limit: int, workers: Workers) -> None:
        self.store = store
        self.read = ReadCache(store.database, 64)
        self.drawings = Drawings()
        self.uploads = Uploads(upload_limit)
        self.jobs = Jobs(store, workers, lambda: self.private_folders)

    def ask(self, path: str, /, **given: Any) -> Any:
        """What a verb gives, with nothing recorded."""
        return self.read(self._ask, path, **given)

    def _ask(self, path: str, /, **given: Any) -> Any:
        is_recorded = "record" in inspect.signature(find(path).function).parameters
        return Call[Any](path, given | ({"record": False} if is_recorded else {}))(self.store)

    @property
    def private_folders(self) -> list[Path]:
        return [self.store.path.parent, Path.home(), *self.uploads.folders]


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


async def _caller(request: Request) -> str:
    return str(request.state.caller.name)


Lab = Annotated[Service, Depends(_service)]
Who = Annotated[str, Depends(_caller)]

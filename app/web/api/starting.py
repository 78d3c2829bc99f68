"""How a route starts a job."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Response

from cellbasis.api.store import Store
from cellbasis.web.api.bodies import Body
from cellbasis.web.api.responses import JobResponse, Window
from cellbasis.web.jobs.outcomes import Made
from cellbasis.web.service import Lab, Who

Route = Callable[..., JobResponse]


@dataclass
class JobStarter:
    lab: Lab
    caller: Who
    response: Response

    def __call__(self, kind: str, subject: str, work: Callable[..., Made], /, *given: Any, **named: Any) -> JobResponse:
        """A worker will call `work(*given, store=store, **named)`."""
        job = self.lab.jobs.submit(
            self.caller.name, kind, subject, partial(work, *given, **named), is_quiet=kind == "inspect"
        )
        self.response.headers["Location"] = f"/api/jobs/{job.id}"
        return Window().job(job)

    def verb(self, kind: str, subject: str, /, *given: Any, **named: Any) -> JobResponse:
        """For the store's own verb of that name: `dataset add` calls `store.dataset.add`."""
        return self(kind, subject, _call_verb, kind, *given, **named)

    def arguments(self, body: Body) -> dict[str, Any]:
        return body.arguments(self.lab.uploads)


def _call_verb(words: str, /, *given: Any, store: Store, **named: Any) -> Made:
    method = words.replace(" ", ".").replace("-", "_") + "_" * words.endswith("import")
    made: Made = attrgetter(method)(store)(*given, **named)
    return made


Start = Annotated[JobStarter, Depends()]


def job_route(router: APIRouter, path: str, **settings: Any) -> Callable[[Route], Route]:
    return router.post(path, status_code=202, response_description="The job, which has been queued.", **settings)

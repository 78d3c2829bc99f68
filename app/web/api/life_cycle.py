"""Renaming, retiring, reinstating and removing, which are alike for datasets, cohorts and matrices."""

from fastapi import APIRouter

from cellbasis.web.api.bodies import Name, ReasonBody, RenameBody
from cellbasis.web.api.responses import JobResponse
from cellbasis.web.api.starting import Start, job_route

WITH_A_REASON = {
    "retire": "Take it out of use. What was made from it stays as it is.",
    "reinstate": "Bring a retired one back.",
    "remove": "Delete it and free its name. If anything depends on it, the job fails and lists that.",
}


def add_life_cycle(router: APIRouter, path: str, group: str) -> None:
    @job_route(router, f"{path}/{{name}}/rename", name=f"rename_{group}")
    def rename(start: Start, name: Name, body: RenameBody) -> JobResponse:
        """Give it another name. Its history follows it."""
        return start.verb(f"{group} rename", name, name, body.new)

    def add(action: str, description: str) -> None:
        @job_route(router, f"{path}/{{name}}/{action}", name=f"{action}_{group}", description=description)
        def change(start: Start, name: Name, body: ReasonBody) -> JobResponse:
            return start.verb(f"{group} {action}", name, name, body.reason)

    for action, description in WITH_A_REASON.items():
        add(action, description)

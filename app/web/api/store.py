"""The routes for the store as a whole."""

from collections.abc import Mapping
from typing import Annotated, Any

from fastapi import APIRouter
from pydantic import Field

from cellbasis.api.store import Store
from cellbasis.web.api.bodies import Body, File, Name, ReasonBody, Text
from cellbasis.web.api.responses import JobResponse, Paging, TablePage
from cellbasis.web.api.starting import Start, job_route
from cellbasis.web.service import Lab

router = APIRouter(tags=["Maintenance"])


class SettingsBody(Body):
    donor_column: Text | None = None
    auto_rebuild: bool | None = None


class EraseBody(ReasonBody):
    samples: tuple[Text, ...] = ()
    donors: tuple[Text, ...] = ()
    within: Annotated[tuple[Name, ...], Field(description="The datasets and cohorts to erase them from.")] = ()
    yes: bool = False


class ImportStoreBody(Body):
    path: File
    prefix: Annotated[Text, Field(description="Goes before each of their names that clashes.")] = ""


@router.get("/log")
def log(lab: Lab, paging: Paging, subject: Name | None = None, search: Text = "") -> TablePage:
    """Who changed what and when, oldest first."""
    return paging.page(lab.read(lab.store.log, subject, search=search))


@job_route(router, "/settings")
def change_settings(start: Start, body: SettingsBody) -> JobResponse:
    """Name the sheets' donor column, or have stale matrices rebuilt whenever data changes."""
    return start("settings", "the store", _change_settings, body.donor_column, body.auto_rebuild)


def _change_settings(donor_column: str | None, auto_rebuild: bool | None, *, store: Store) -> dict[str, Any]:
    settings = {
        "donor_column": store.donor_column(donor_column),
        "auto_rebuild": store.basis.auto_rebuild(auto_rebuild),
    }
    return settings | {"notes": ["The settings are saved."]}


@job_route(router, "/erasures")
def erase(start: Start, body: EraseBody) -> JobResponse:
    """Erase samples or donors from the whole store. Without `yes`, only say what that would touch."""
    # The job outlives the erasure, so its subject names nobody.
    return start("erase" if body.yes else "erase preview", "samples", _erase, **start.arguments(body))


def _erase(*, store: Store, **given: Any) -> Mapping[str, Any]:
    return store.erase(**given)


@job_route(router, "/imports")
def import_store(start: Start, body: ImportStoreBody) -> JobResponse:
    """Bring in an uploaded store. If names clash, the job fails with the `conflicts`."""
    given = start.arguments(body)
    return start.verb("import", given["path"].name, **given)


@job_route(router, "/verifications")
def verify(start: Start) -> JobResponse:
    """Read every block, and check every reference and hash. The notes name any problem."""
    return start("verify", "the store", _verify)


def _verify(*, store: Store) -> dict[str, Any]:
    problems = store.verify()
    return {"is_whole": not problems, "notes": problems or ["The store is whole: every record and the log check out."]}

"""The routes that are no verb, or differ from theirs: uploads, jobs and whole files. `router` has all routes."""

import asyncio
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from fastapi import APIRouter, HTTPException, Query, Request, Response
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect

from cellbasis.api.inputs import to_list
from cellbasis.api.reports import Report
from cellbasis.api.store import Store
from cellbasis.api.verbs import Call, Declaration, Stored, every_verb, told, verb, verbs_of
from cellbasis.api.versions.export import packed, plain_table, table_file
from cellbasis.core.keywords import Meaning
from cellbasis.core.messages import InputError, Note
from cellbasis.ingest.options import Source
from cellbasis.output.table_formats import table_bytes
from cellbasis.web.api.routes import Adapter, Route, publish_files
from cellbasis.web.api.schemas import (
    A_FILE,
    File,
    JobResponse,
    Name,
    Number,
    Paging,
    TableFormat,
    TablePage,
    UploadResponse,
    Window,
    download,
)
from cellbasis.web.service import Lab

router = APIRouter()
RAW_BODY = {"content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}}
POLL_SECONDS = 0.02


@router.post("/uploads", status_code=201, tags=["Uploads"], openapi_extra={"requestBody": RAW_BODY})
async def upload(request: Request, lab: Lab, name: Annotated[str, Query(max_length=1000)] = "upload") -> UploadResponse:
    """Send a file's bytes as the body. It is kept for an hour after its last use."""
    if request.headers.get("content-type", "").startswith("multipart/"):
        raise HTTPException(415, "Send the file's own bytes as the body, not a form.")
    try:
        received = await lab.uploads.receive(name, request.stream())
    except ClientDisconnect:
        raise HTTPException(400, "The upload was cut off.") from None
    return UploadResponse(id=received.id, name=received.path.name, size=received.size)


@router.delete("/uploads/{upload}", status_code=204, tags=["Uploads"])
def delete_upload(lab: Lab, upload: File) -> None:
    """Remove an upload now."""
    lab.uploads.remove(upload)


@router.get("/jobs", tags=["Jobs"])
def list_jobs(lab: Lab, paging: Paging) -> TablePage:
    """Every job, oldest first."""
    return paging.page(lab.jobs.listed())


@router.get("/jobs/{job}", tags=["Jobs"])
async def follow_job(
    lab: Lab,
    job: Number,
    paging: Paging,
    wait: Annotated[float, Query(ge=0, le=600, description="Seconds to wait for the job to end.")] = 0,
) -> JobResponse:
    """A job's state and progress; and once it has ended, what it gave or why it failed."""
    deadline = time.monotonic() + wait
    while True:
        found = lab.jobs.in_memory(job) or await run_in_threadpool(lab.jobs.get, job)
        if found.has_ended:
            if paging.limit:  # a page asks for no rows, and then for the outcome in its own words
                lab.jobs.mark_seen(found)
            return await run_in_threadpool(paging.job, found)
        if time.monotonic() >= deadline:
            return paging.job(found)
        await asyncio.sleep(POLL_SECONDS)


@router.delete("/jobs/{job}", tags=["Jobs"])
def cancel_job(lab: Lab, job: Number) -> JobResponse:
    """Cancel a job at once. One that has ended stays as it is."""
    found = lab.jobs.cancel(job)
    lab.jobs.mark_seen(found)
    return Window().job(found)


def job(lab: Lab, job: Number) -> Report:
    return lab.jobs.get(job).report


@router.get("/runs/{run}/tables/estimates.{format}", tags=["Runs"], **A_FILE)
def estimates_file(lab: Lab, run: Number, format: TableFormat) -> Response:
    """A run's estimates. This is the commonest download, and needs none of the rest of the run's report."""
    result = lab.read(lab.store.runs.result, run)
    stem = f"Run {run}: {result.provenance['cohort']} estimates"
    return download(table_bytes(result.table(), f".{format}"), stem, format)


@router.get("/runs/{run}/supplement.xlsx", tags=["Runs"], **A_FILE)
def supplement(lab: Lab, run: Number) -> Response:
    """The run's estimates, intervals, sheet, tests, flags, methods and credits, a sheet each."""
    return download(lab.store.runs.supplement(run), f"run {run} supplement", "xlsx")


@router.get("/runs/{run}/bundle.zip", tags=["Runs"], **A_FILE)
def bundle(lab: Lab, run: Number) -> Response:
    """The run with its matrix, input and settings, which replays with no store."""
    return download(lab.store.runs.bundle(run), f"run {run}", "zip")


@router.get("/bases/{ref}/matrix.zip", tags=["Bases"], **A_FILE)
def whole_matrix(lab: Lab, ref: Name) -> Response:
    """The whole matrix with its credits and lineage, to import elsewhere."""
    named = lab.store.basis.load(ref)
    return download(packed(named, lab.store), named.ref, "zip")


@router.get("/bases/{ref}/signature.{format}", tags=["Bases"], **A_FILE)
def signature(lab: Lab, ref: Name, format: Literal[TableFormat, "rds"]) -> Response:
    """The table for other tools, with the genes that suit plain regression."""
    named = lab.store.basis.load(ref)
    return download(table_file(named, plain_table(named)[0], f".{format}"), f"{named.ref} signature", format)


@router.get("/datasets/{name}/export.zip", tags=["Datasets"], **A_FILE)
@router.get("/cohorts/{name}/export.zip", tags=["Cohorts"], **A_FILE)
def export(request: Request, lab: Lab, name: Name) -> Response:
    """Its values, sheet and details, in a form that can be added again."""
    section = lab.store.dataset if request.scope["path"].startswith("/api/datasets/") else lab.store.cohort
    return download(section.archive(name), name, "zip")


@verb("settings", doing="Changing the store's settings", post="/settings", page="maintenance?done={job}")
def settings(store: Store, donor_column: str | None = None, auto_rebuild: bool | None = None) -> dict[str, Any]:
    """Change the store's settings.

    Args:
        donor_column: The column of the sample sheets that names the donor.
        auto_rebuild: Have stale matrices rebuilt whenever data changes.
    """
    now = {"donor_column": store.donor_column(donor_column), "auto_rebuild": store.basis.auto_rebuild(auto_rebuild)}
    return told(Note("saved", "The settings are saved."), **now)


def _file_or_cohort(
    call: Call[Any],
    data: Annotated[Source | None, Meaning("Expression, or a quantifier's files, with or without a sheet.")] = None,
    cohort: Annotated[Stored | None, Meaning("Or a stored cohort.")] = None,
) -> dict[str, Any]:
    if (data is None) == (cohort is None):
        raise InputError("Give either a file or a stored cohort.")
    return {"data": data or cohort}


def _runs_and_cohorts(
    call: Call[Any],
    runs: Annotated[Sequence[int], Meaning("Run ids.")] = (),
    cohorts: Annotated[Sequence[Stored], Meaning("Stored cohorts, which are estimated for this analysis.")] = (),
) -> dict[str, Any]:
    return {"runs": [part for given in (runs, cohorts) for part in to_list(given)]}


def _only_uploads(
    call: Call[Any], files: Annotated[Mapping[str, Path], Meaning("By its path in the manifest, each upload's id.")]
) -> dict[str, Any]:
    """Required here, so that no path in a manifest means a file of the server's."""
    return {"files": files}


ADAPTERS: dict[str, Adapter] = {
    "dataset add-manifest": _only_uploads,
    "cohort add-manifest": _only_uploads,
    "deconvolve": _file_or_cohort,
    "meta": _runs_and_cohorts,
    "report basis": lambda call: {"accuracy": False},  # `/compare` gives that, which takes a moment
}
SERVED: list[Declaration] = [*verbs_of(sys.modules[__name__], __name__), *every_verb()]

publish_files(router, "/jobs/{job}", job)
for declared in SERVED:
    for method, address in declared.routes:
        Route(declared, method, address, ADAPTERS.get(declared.words)).add_to(router)

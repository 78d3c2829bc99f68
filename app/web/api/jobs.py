"""Uploading files, and following or cancelling jobs."""

import asyncio
import time
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Request
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect

from cellbasis.api.reports import Report
from cellbasis.web.api.bodies import File, Number
from cellbasis.web.api.reports import publish_files
from cellbasis.web.api.responses import JobResponse, Paging, TablePage, UploadResponse, Window
from cellbasis.web.service import Lab

router = APIRouter(tags=["Uploads and jobs"])
RAW_BODY = {"content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}}
POLL_SECONDS = 0.02


@router.post("/uploads", status_code=201, openapi_extra={"requestBody": RAW_BODY})
async def upload(request: Request, lab: Lab, name: Annotated[str, Query(max_length=1000)] = "upload") -> UploadResponse:
    """Send a file's bytes as the body. It is kept for an hour after its last use."""
    if request.headers.get("content-type", "").startswith("multipart/"):
        raise HTTPException(415, "Send the file's own bytes as the body, not a form.")
    try:
        received = await lab.uploads.receive(name, request.stream())
    except ClientDisconnect:
        raise HTTPException(400, "The upload was cut off.") from None
    return UploadResponse(id=received.id, name=received.path.name, size=received.size)


@router.delete("/uploads/{upload}", status_code=204)
def delete_upload(lab: Lab, upload: File) -> None:
    """Remove an upload now."""
    lab.uploads.remove(upload)


@router.get("/jobs")
def list_jobs(lab: Lab, paging: Paging) -> TablePage:
    """Every job, oldest first."""
    return paging.page(lab.jobs.listed())


@router.get("/jobs/{job}")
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


@router.delete("/jobs/{job}")
def cancel_job(lab: Lab, job: Number) -> JobResponse:
    """Cancel a job at once. One that has ended stays as it is."""
    found = lab.jobs.cancel(job)
    lab.jobs.mark_seen(found)
    return Window().job(found)


def job(lab: Lab, job: Number) -> Report:
    return lab.jobs.get(job).report


publish_files(router, "/jobs/{job}", job)

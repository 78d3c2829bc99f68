"""The API's uploads, and every route that starts a job."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import APIRouter, Depends, HTTPException, Query, Request, Response
from starlette.requests import ClientDisconnect

from cellbasis.api import files
from cellbasis.api.reports import Report
from cellbasis.api.store import Store
from cellbasis.core.errors import NotFoundError, listing
from cellbasis.core.options import PUBLISHED
from cellbasis.web import bodies
from cellbasis.web.bodies import Name, Number
from cellbasis.web.jobs import Work
from cellbasis.web.responses import Job, Uploaded, Window
from cellbasis.web.service import Lab, Who

router = APIRouter()
RAW_BODY = {"content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}}


@router.post("/uploads", status_code=201, tags=["Uploads"], openapi_extra={"requestBody": RAW_BODY})
async def upload(request: Request, lab: Lab, name: Annotated[str, Query(max_length=1000)] = "upload") -> Uploaded:
    """Send a file's bytes as the body. It is kept for an hour after its last use."""
    if request.headers.get("content-type", "").startswith("multipart/"):
        raise HTTPException(415, "Send the file itself as the body, not a form. With curl: --data-binary @FILE.")
    try:
        held = await lab.uploads.receive(name, request.stream())
    except ClientDisconnect:
        raise HTTPException(400, "The upload was cut off.") from None
    return Uploaded(id=held.id, name=held.path.name, size=held.size)


@router.delete("/uploads/{upload}", status_code=204, tags=["Uploads"])
def delete_upload(lab: Lab, upload: bodies.File) -> None:
    """Remove an upload now."""
    lab.uploads.remove(upload)


@dataclass
class _Starter:
    lab: Lab
    caller: Who
    response: Response

    def __call__(self, kind: str, subject: str, work: Work) -> Job:
        job = self.lab.jobs.submit(self.caller.name, kind, subject, work)
        self.response.headers["Location"] = f"/api/jobs/{job.id}"
        return Window().job(job)

    def arguments(self, body: bodies.Body) -> dict[str, Any]:
        return body.arguments(self.lab.uploads)


Start = Annotated[_Starter, Depends()]


def job_route(path: str, tag: str) -> Callable[[Callable[..., Job]], Callable[..., Job]]:
    return router.post(path, status_code=202, tags=[tag], response_description="The job, which has been queued.")


@job_route("/inspections", "Uploads")
def inspect(start: Start, body: bodies.Inspection) -> Job:
    """Say what an uploaded table holds, and how many of a matrix's markers."""
    given = start.arguments(body)
    return start("inspect", given["data"].name, lambda store: files.inspect(store=store, **given))


@job_route("/runs", "Runs")
def deconvolve(start: Start, body: bodies.NewRun) -> Job:
    """Estimate proportions in an upload or a stored cohort. The job's record gives the `run_id`."""
    given = start.arguments(body)
    data = given.pop("cohort" if body.cohort else "data")

    def work(store: Store) -> dict[str, Any]:
        result = store.estimate(data, **given)
        return result.provenance | {"notes": result.notes}

    return start("deconvolve", body.name or body.cohort or data.name, work)


@job_route("/runs/which", "Runs")
def which(start: Start, body: bodies.Trace) -> Job:
    """Find the runs behind an exported table, even if it was rounded, reordered or cut down."""
    table = start.arguments(body)["table"]
    return start("which", table.name, lambda store: {"runs": store.runs.which(table)})


@job_route("/runs/{run}/replay", "Runs")
def replay(start: Start, run: Number) -> Job:
    """Recompute a run from its stored input and settings, and report any difference."""
    return start("replay", f"run {run}", lambda store: store.runs.replay(run))


@job_route("/runs/{run}/impact", "Runs")
def impact(start: Start, run: Number, body: bodies.Impact) -> Job:
    """Rerun under another version, and report each shift and any conclusion that changes."""
    given = start.arguments(body)
    title = f"Run {run} under {body.basis or 'the promoted version'}"
    return start("impact", f"run {run}", lambda store: Report(title, {"run_id": run}, store.runs.impact(run, **given)))


@job_route("/datasets", "Datasets")
def add_dataset(start: Start, body: bodies.NewDataset) -> Job:
    """Store sorted cells. If labels are not known, the job fails with a `proposal` to send back as `labels`."""
    given = start.arguments(body)
    return start("dataset add", body.name, lambda store: store.dataset.add(**given))


@job_route("/datasets/{name}/relabel", "Datasets")
def relabel(start: Start, name: Name, body: bodies.Relabelling) -> Job:
    """Change cell types by label, by sample, or by a sheet."""
    given = start.arguments(body)
    return start("dataset relabel", name, lambda store: store.dataset.relabel(name, **given))


@job_route("/datasets/{name}/qc", "Datasets")
def qc(start: Start, name: Name) -> Job:
    """Look for samples that resemble another type, impure sorts, and samples held twice."""
    return start("dataset qc", name, lambda store: Report(f"QC of {name}", {"name": name}, store.dataset.qc(name)))


@job_route("/datasets/{name}/retire", "Datasets")
def retire(start: Start, name: Name, body: bodies.Reason) -> Job:
    """Keep a dataset out of later builds."""
    return start("dataset retire", name, lambda store: store.dataset.retire(name, body.reason))


@job_route("/datasets/{name}/reinstate", "Datasets")
def reinstate(start: Start, name: Name, body: bodies.Reason) -> Job:
    """Bring a retired dataset back."""
    return start("dataset reinstate", name, lambda store: store.dataset.reinstate(name, body.reason))


@job_route("/cohorts", "Datasets")
def add_cohort(start: Start, body: bodies.NewCohort) -> Job:
    """Store bulk samples, with any measured proportions."""
    given = start.arguments(body)
    return start("cohort add", body.name, lambda store: store.cohort.add(**given))


@job_route("/bases", "Matrices")
def build(start: Start, body: bodies.Recipe) -> Job:
    """Build the next version of a matrix from stored datasets."""
    given = start.arguments(body)
    return start("basis build", body.name, lambda store: store.basis.build(**given))


@job_route("/bases/import", "Matrices")
def import_basis(start: Start, body: bodies.Import) -> Job:
    """Store an uploaded matrix of genes × cell types."""
    given = start.arguments(body)
    return start("basis import", body.name, lambda store: store.basis.import_(**given))


@job_route("/bases/{name}/fetch", "Matrices")
def fetch(start: Start, name: Name) -> Job:
    """Download `immunostates`, `abis-seq` or `abis-microarray` from its authors."""
    if name not in PUBLISHED:
        raise NotFoundError(f"{name!r} is not a published matrix. Choose from {listing(PUBLISHED)}.")
    return start("basis fetch", name, lambda store: store.basis.fetch(name))


@job_route("/bases/{name}/rebuild", "Matrices")
def rebuild(start: Start, name: Name) -> Job:
    """Run the latest version's recipe again, if its inputs have changed."""
    return start("basis rebuild", name, lambda store: store.basis.rebuild(name))


@job_route("/bases/{ref}/extend", "Matrices")
def extend(start: Start, ref: Name, body: bodies.Extension) -> Job:
    """Make a child version that also draws on these datasets."""
    given = start.arguments(body)
    return start("basis extend", ref, lambda store: store.basis.extend(ref, **given))


@job_route("/bases/{ref}/calibrate", "Matrices")
def calibrate(start: Start, ref: Name, body: bodies.Calibration) -> Job:
    """Make a child version that is scaled for mRNA per cell."""
    given = start.arguments(body)
    return start("basis calibrate", ref, lambda store: store.basis.calibrate(ref, **given))


@job_route("/bases/{ref}/promote", "Matrices")
def promote(start: Start, ref: Name, body: bodies.Promotion) -> Job:
    """Point the bare name at a version. If that is less accurate, the job fails with the `comparison`."""
    given = start.arguments(body)
    return start("basis promote", ref, lambda store: store.basis.promote(ref, **given))

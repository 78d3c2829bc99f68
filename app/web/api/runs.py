"""The routes that make runs and find them again."""

from pathlib import Path
from typing import Annotated, Any, Self

from fastapi import APIRouter, Depends, Response
from pydantic import model_validator
from pydantic_core import PydanticCustomError

from cellbasis.api import files
from cellbasis.api.options.filters import RunFilterKeywords
from cellbasis.api.options.run import RunKeywords
from cellbasis.api.reports import Report
from cellbasis.api.store import Store
from cellbasis.core.options import BUILT_IN
from cellbasis.core.results import Deconvolution
from cellbasis.ingest.options import ReadKeywords
from cellbasis.output.table_formats import table_bytes
from cellbasis.web.api.bodies import Body, File, Files, Name, Number, ReadBody, TableFormat, Text, body_of
from cellbasis.web.api.queries import query_of
from cellbasis.web.api.reports import publish
from cellbasis.web.api.responses import A_FILE, JobResponse, Paging, TablePage, download
from cellbasis.web.api.starting import Start, job_route
from cellbasis.web.service import Lab

router = APIRouter(tags=["Runs"])
Filters = Annotated[dict[str, Any], Depends(query_of(RunFilterKeywords))]
RunOptionsBody: Any = body_of(RunKeywords)
RepeatOptionsBody: Any = body_of(RunKeywords, without=tuple(ReadKeywords.__annotations__))


class InspectBody(ReadBody):  # type: ignore[misc]
    data: Files
    basis: Name = BUILT_IN


class RunBody(RunOptionsBody):  # type: ignore[misc]
    data: Files | None = None
    cohort: Name | None = None
    basis: Name = BUILT_IN

    @model_validator(mode="after")
    def _has_one_input(self) -> Self:
        if (self.data is None) == (self.cohort is None):
            raise PydanticCustomError("input", "Give either a file or a stored cohort")
        return self


class RepeatBody(RepeatOptionsBody):  # type: ignore[misc]
    basis: Name | None = None


class TraceBody(Body):
    table: File


@router.get("/runs")
def list_runs(lab: Lab, filters: Filters, paging: Paging) -> TablePage:
    """Search runs, oldest first."""
    return paging.page(lab.read(lab.store.runs.list, **filters))


def run(lab: Lab, run: Number) -> Report:
    """A run: `estimates`, `cell_types`, `flags`, `marker_coverage` and any `intervals`."""
    return lab.read(lab.store.reports.run, run)


def estimates(lab: Lab, filters: Filters, cell_type: Text = "") -> Report:
    """The `estimates` of one cell type, donor, sample or cohort across runs. Notes name the runs that cannot answer."""
    wanted = filters | ({"cell_type": cell_type.strip()} if cell_type.strip() else {})
    return lab.read(lab.store.reports.estimates, **wanted)


@router.get("/runs/{run}/tables/estimates.{format}", **A_FILE)
def estimates_file(lab: Lab, run: Number, format: TableFormat) -> Response:
    """A run's estimates. This is the commonest download, and needs none of the rest of the run's report."""
    result = lab.read(lab.store.runs.result, run)
    stem = f"Run {run}: {result.provenance['cohort']} estimates"
    return download(table_bytes(result.table(), f".{format}"), stem, format)


publish(router, "/runs/{run}", run)
publish(router, "/estimates", estimates)


@router.get("/runs/{run}/bundle.zip", **A_FILE)
def bundle(lab: Lab, run: Number) -> Response:
    """The run with its matrix, input and settings, which replays with no store."""
    return download(lab.store.runs.bundle(run), f"run {run}", "zip")


@job_route(router, "/inspections")
def inspect(start: Start, body: InspectBody) -> JobResponse:
    """Say what an uploaded table holds, and whether a matrix suits it."""
    given = start.arguments(body)
    return start("inspect", given["data"].name, _inspect, **given)


def _inspect(*, samples: Path | None = None, **given: Any) -> dict[str, Any]:
    return {**files.inspect(**given), "sheet": samples and samples.name}


@job_route(router, "/runs")
def deconvolve(start: Start, body: RunBody) -> JobResponse:
    """Estimate proportions in an upload or a stored cohort. The job's record gives the `run_id`."""
    given = start.arguments(body)
    data = given.pop("cohort" if body.cohort else "data")
    return start("deconvolve", body.name or body.cohort or data.name, _deconvolve, data, **given)


def _deconvolve(data: Path | str, *, store: Store, **given: Any) -> dict[str, Any]:
    return _made(store.estimate(data, **given))


@job_route(router, "/runs/{run}/repeat")
def repeat(start: Start, run: Number, body: RepeatBody) -> JobResponse:
    """Record a new run of this one's input and sheet, with other settings."""
    return start("repeat", f"run {run}", _repeat, run, **start.arguments(body))


def _repeat(run: int, *, store: Store, **given: Any) -> dict[str, Any]:
    return _made(store.runs.repeat(run, **given))


def _made(result: Deconvolution) -> dict[str, Any]:
    return result.provenance | {"notes": result.notes}


@job_route(router, "/runs/which")
def which(start: Start, body: TraceBody) -> JobResponse:
    """Find the runs behind an exported table, even if it was rounded, reordered or cut down."""
    table = start.arguments(body)["table"]
    return start("which", table.name, _which, table)


def _which(table: Path, *, store: Store) -> dict[str, Any]:
    return {"runs": store.runs.which(table)}


@job_route(router, "/runs/{run}/replay")
def replay(start: Start, run: Number) -> JobResponse:
    """Recompute a run from its stored input and settings, and report any difference."""
    return start("replay", f"run {run}", _replay, run)


def _replay(run: int, *, store: Store) -> dict[str, Any]:
    return dict(store.runs.replay(run))

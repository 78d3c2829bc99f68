"""The routes that ask questions of runs and matrices, and that find the answers again."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query
from pydantic import Field

from cellbasis.analysis.studies.result import Analysis
from cellbasis.api import evaluate
from cellbasis.api.options.design import DesignKeywords, ModelKeywords
from cellbasis.api.reports import Report
from cellbasis.api.store import Store
from cellbasis.api.studies import downstream
from cellbasis.api.studies.meta import meta as pool
from cellbasis.core.errors import InputError, listing
from cellbasis.core.messages import Message
from cellbasis.core.options import Level
from cellbasis.core.records import Findings
from cellbasis.report.headings import kind_title
from cellbasis.report.html import findings_report
from cellbasis.report.summaries import with_groups
from cellbasis.web.api import runs
from cellbasis.web.api.bodies import Body, Name, Number, RunId, Text, body_of
from cellbasis.web.api.queries import query_of
from cellbasis.web.api.reports import publish
from cellbasis.web.api.responses import JobResponse, Paging, TablePage
from cellbasis.web.api.starting import Start, job_route
from cellbasis.web.service import Lab

router = APIRouter(tags=["Analyses"])
DesignOptionsBody: Any = body_of(DesignKeywords, without=("labels",))
ModelOptionsBody: Any = body_of(ModelKeywords, without=("labels",))
Names = Annotated[
    Text | tuple[Text, ...], Field(description="One name for all, or several. `2=day` is for run 2 alone.")
]


class GroupsBody(DesignOptionsBody):  # type: ignore[misc]
    group: Annotated[Name, Field(description="A column of the sample sheet.")]
    covariates: tuple[Text, ...] = ()


class DifferentialBody(ModelOptionsBody):  # type: ignore[misc]
    group: Name
    covariates: tuple[Text, ...] = ()
    by_cell_type: bool = False


class ReviewBody(Body):
    basis: Annotated[Name | None, Field(description="By default, what the old matrix's name means today.")] = None


class ImpactBody(ReviewBody, DesignOptionsBody):  # type: ignore[misc]
    group: Annotated[Text | None, Field(description="By default, the run's recorded analyses.")] = None
    covariates: tuple[Text, ...] = ()


class MetaBody(Body):
    runs: Annotated[tuple[RunId, ...], Field(max_length=500)] = ()
    cohorts: Annotated[tuple[Name, ...], Field(max_length=500)] = ()
    group: Names
    reference: Names | None = None
    case: Names = ()
    subject: Names = ()
    covariates: Names = ()
    basis: Name | None = None
    level: Level | None = None
    log_ratio: bool = False
    keep_flagged: bool = False


class EvaluateBody(Body):
    cohorts: Annotated[tuple[Name, ...], Field(description="Stored cohorts with measured proportions.")] = ()
    bases: tuple[Name, ...] = ()
    level: Level | None = None


async def _design(
    options: Annotated[dict[str, Any], Depends(query_of(DesignKeywords))],
    covariates: Annotated[list[Text], Query()] = [],  # noqa: B006 (FastAPI copies it)
) -> dict[str, Any]:
    return options | ({"covariates": tuple(filter(None, covariates))} if any(covariates) else {})


DesignQuery = Annotated[dict[str, Any], Depends(_design)]


@dataclass(frozen=True, eq=False)
class GroupedRunReport(Report):
    """A run whose figures and report are divided by a column of its sheet."""

    comparison: Findings | None = None

    def html(self) -> str:
        sections = [self.findings, *filter(None, [self.comparison])]
        return findings_report(self.title, sections, self.record)


def report_of(analysis: Analysis, **record: Any) -> Report:
    words = {"question": analysis.question, "methods": analysis.methods, "analysis_id": analysis.analysis_id}
    return Report(f"{kind_title(analysis)}: {analysis.question}", record | words, analysis)


def groups(lab: Lab, run: Number, group: Name, design: DesignQuery) -> Report:
    """Each cell type between the groups of a sheet column: `differences`, with the test. Nothing is recorded."""
    found = lab.read(downstream.comparison, run, group, store=lab.store, record=False, **design)
    return report_of(found, run_id=run)


def grouped_run(lab: Lab, run: Number, group: Name, design: DesignQuery) -> Report:
    """A run as in `/runs/{run}`, with its samples in `groups`. Its report also holds the test."""
    plain, sheet = runs.run(lab, run), lab.read(lab.store.runs.samples, run)
    findings = with_groups(plain.findings, sheet[group]) if group in sheet else plain.findings
    try:
        comparison = groups(lab, run, group, design).findings
    except InputError as error:
        untested = Message("The groups cannot be tested. ", error.message)
        return GroupedRunReport(plain.title, plain.record, replace(findings, notes=(*findings.notes, untested)))
    return GroupedRunReport(plain.title, plain.record, findings, comparison)


def comparison(lab: Lab, run: Number, other: Number, group: Text = "", same_samples: bool = False) -> Report:
    """Two runs: `shifts`, `samples`, and with a column of the sample sheet, `conclusions`."""
    found = lab.read(lab.store.runs.compare, run, other, group=group or None, same_samples=same_samples)
    return Report(f"Run {run} against run {other}", {"run_id": run, "other": other, "group": group or None}, found)


def analysis(lab: Lab, analysis: Number) -> Report:
    """A recorded comparison, meta-analysis, test of genes or impact."""
    return report_of(lab.read(lab.store.runs.analysis, analysis))


def evaluation(lab: Lab, evaluation: Number) -> Report:
    """A recorded evaluation."""
    return lab.read(lab.store.reports.evaluation, evaluation)


publish(router, "/runs/{run}/groups", groups)
publish(router, "/runs/{run}/grouped", grouped_run)
publish(router, "/runs/{run}/compare/{other}", comparison)
publish(router, "/analyses/{analysis}", analysis)
publish(router, "/evaluations/{evaluation}", evaluation)


@router.get("/analyses")
def list_analyses(lab: Lab, paging: Paging, run: Annotated[int | None, Query(ge=1, lt=2**31)] = None) -> TablePage:
    """Every recorded analysis with its question and answer, or those of one run."""
    return paging.page(lab.read(lab.store.runs.analyses, run))


@router.get("/evaluations")
def list_evaluations(lab: Lab, paging: Paging) -> TablePage:
    """Every recorded evaluation."""
    return paging.page(lab.read(lab.store.evaluations.list))


@job_route(router, "/runs/{run}/groups")
def record_groups(start: Start, run: Number, body: GroupsBody) -> JobResponse:
    """Test the groups, and record the finding, so that a later matrix can be tried on it."""
    return start("comparison", f"run {run}", _analyse, downstream.comparison, run, **start.arguments(body))


@job_route(router, "/runs/{run}/differential")
def differential(start: Start, run: Number, body: DifferentialBody) -> JobResponse:
    """Test the run's genes between groups, with its cell proportions in the same model."""
    return start("differential", f"run {run}", _analyse, downstream.differential, run, run, **start.arguments(body))


@job_route(router, "/meta")
def meta(start: Start, body: MetaBody) -> JobResponse:
    """Pool one contrast over runs or cohorts."""
    given = start.arguments(body)
    members = [*given.pop("runs"), *given.pop("cohorts")]
    subject = listing(f"run {member}" if isinstance(member, int) else member for member in members)
    return start("meta", subject, _analyse, pool, members, **given)


def _analyse(verb: Callable[..., Analysis], /, *given: Any, **named: Any) -> Report:
    return report_of(verb(*given, **named))


@job_route(router, "/runs/{run}/impact")
def impact(start: Start, run: Number, body: ImpactBody) -> JobResponse:
    """Rerun under another version, and report each shift and any conclusion that changes."""
    return start("impact", f"run {run}", _impact, run, **start.arguments(body))


@job_route(router, "/impact")
def review(start: Start, body: ReviewBody) -> JobResponse:
    """Do every recorded analysis again under another version, and say which findings change."""
    return start("impact", "every finding", _impact, None, **start.arguments(body))


def _impact(run: int | None, *, store: Store, **given: Any) -> Report:
    return report_of(store.runs.impact(run, **given), **({"run_id": run} if run else {}))


@job_route(router, "/evaluations")
def score(start: Start, body: EvaluateBody) -> JobResponse:
    """Score matrices against measured proportions."""
    if not (body.cohorts and body.bases):
        raise InputError("Choose at least one matrix and one cohort.")
    return start("evaluate", listing(body.bases), _evaluate, **start.arguments(body))


def _evaluate(*, store: Store, **given: Any) -> Report:
    found = evaluate.accuracy(**given, store=store, progress=store.progress)
    return Report("", {"evaluation_id": found.table.attrs["evaluation_id"]}, found)

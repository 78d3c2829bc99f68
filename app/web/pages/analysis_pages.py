"""What has the lab found, across cohorts, and which matrix does better?"""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Response

from cellbasis.analysis.evaluation.wording import headline, overview
from cellbasis.core.errors import InputError
from cellbasis.core.records import Findings
from cellbasis.registry.runs.analyses import KINDS as ANALYSIS_KINDS
from cellbasis.web.api import analyses as api
from cellbasis.web.api.bodies import Number, RunId, Text
from cellbasis.web.api.queries import as_query
from cellbasis.web.pages import choices
from cellbasis.web.pages.rendering import Page, rows
from cellbasis.web.pages.run_pages import MOST_GROUPS, likeliest_groups
from cellbasis.web.service import Lab, Service

router = APIRouter()
RunIds = Annotated[tuple[RunId, ...], Query(max_length=500)]


@router.get("/analyses")
def analyses(lab: Lab, show: Page) -> Response:
    found = lab.read(lab.store.runs.analyses, None).iloc[::-1]
    return show("analyses/analyses.html", analyses=found, versions=choices.versions(lab))


@router.get("/analyses/{analysis}")
def analysis(lab: Lab, show: Page, analysis: Number) -> Response:
    report, every = api.analysis(lab, analysis), lab.read(lab.store.runs.analyses, None)
    [record] = rows(every[every["analysis_id"] == analysis])
    return show("analyses/analysis.html", report=report, record=record)


@router.get("/compare")
def compare(lab: Lab, show: Page, run: RunIds = (), group: Text = "", same_samples: bool = False) -> Response:
    if len(set(run)) != 2:
        raise InputError("Choose two different runs to compare.")
    first, second = sorted(set(run))
    columns, report, problem = list(lab.read(lab.store.runs.samples, first)), None, None
    try:
        report = api.comparison(lab, first, second, group, same_samples)
    except InputError as error:
        problem = error.message
    ask = as_query({name: value for name, value in {"group": group, "same_samples": same_samples}.items() if value})
    context = {"report": report, "problem": problem, "first": first, "second": second, "columns": columns, "ask": ask}
    return show("analyses/compare.html", 400 if problem else 200, **context)


@router.get("/meta")
def meta(lab: Lab, show: Page, run: RunIds = ()) -> Response:
    every = rows(lab.read(lab.store.runs.list).iloc[::-1])
    chosen = [row | _groups_of(lab, row["run_id"]) for row in every if row["run_id"] in run]
    return show("analyses/meta.html", runs=every, chosen=chosen[::-1], versions=choices.versions(lab))


def _groups_of(lab: Service, run: int) -> dict[str, Any]:
    sheet = lab.read(lab.store.runs.samples, run)
    columns = {
        name: sorted(sheet[name].dropna().unique()) for name in sheet if 1 < sheet[name].nunique() <= MOST_GROUPS
    }
    return {"columns": columns, "likeliest": likeliest_groups(sheet)}


@router.get("/evaluations")
def evaluations(lab: Lab, show: Page) -> Response:
    every = lab.read(lab.store.evaluations.list)
    found = rows(every[~every["kind"].isin(ANALYSIS_KINDS)].iloc[::-1])
    return show(
        "analyses/evaluations.html",
        evaluations=found,
        latest=headline(api.evaluation(lab, found[0]["id"]).findings) if found else "",
        versions=choices.versions(lab),
        cohorts=choices.cohorts(lab, measured=True),
    )


@router.get("/evaluations/{evaluation}")
def evaluation(lab: Lab, show: Page, evaluation: Number) -> Response:
    report = api.evaluation(lab, evaluation)
    scores = overview(report.findings)
    last = [column for column in ("method", "protocol") if column in scores]
    short = Findings(report.findings.kind, {"scores": scores[[*scores.columns.drop(last), *last]]})
    return show("analyses/evaluation.html", report=report, number=evaluation, overview=short)

"""The history: which runs are there, what has the lab found, and which matrix does better?"""

from typing import Annotated, Any

import pandas as pd
from fastapi import APIRouter, Depends, Query, Response

from cellbasis.analysis.evaluation.wording import headline, overview
from cellbasis.api.reports import Report
from cellbasis.api.verbs import find
from cellbasis.core.errors import InputError, NotFoundError
from cellbasis.core.records import Findings
from cellbasis.registry.runs.analyses import KINDS as ANALYSIS_KINDS
from cellbasis.web.api.bodies import Number, RunId, Text, as_query, query_of
from cellbasis.web.pages import choices
from cellbasis.web.pages.rendering import Page, rows
from cellbasis.web.pages.run_pages import MOST_GROUPS, donor_of, likeliest_groups
from cellbasis.web.service import Lab, Service

router = APIRouter()
RunIds = Annotated[tuple[RunId, ...], Query(max_length=500)]
Filters = Annotated[dict[str, Any], Depends(query_of(find("store.runs.list").parameters.values()))]
MOST_VALUES = 30
"""A sheet's column with more than this many, such as an age, gets no pick list."""


@router.get("/history")
def history(lab: Lab, show: Page, filters: Filters) -> Response:
    try:
        found, problem = lab.read(lab.store.runs.list, **filters), None
    except (InputError, NotFoundError) as error:
        found, problem = pd.DataFrame(), error.message
    context = {"runs": found.iloc[::-1], "notes": found.attrs.get("notes", []), "filters": filters, "problem": problem}
    return show("history/history.html", 400 if problem else 200, **context)


@router.get("/history/choices")
def pick_lists(lab: Lab, show: Page) -> Response:
    """A part of the search forms, which is loaded after the rest since it reads every run's sheet."""
    known = lab.read(lab.store.runs.choices)
    short = {column: values for column, values in known.columns.items() if len(values) <= MOST_VALUES}
    lists = {
        "cohort": known.cohorts,
        "search": [*known.cohorts, *known.bases],
        "basis": known.bases,
        "donor": known.donors,
        "cell_type": known.cell_types,
        "dataset": [row["name"] for row in choices.datasets(lab, retired_too=True)],
        "where": [f"{column}={value}" for column, values in short.items() for value in values],
    }
    return show("history/choices.html", lists=lists)


@router.get("/estimates")
def estimates(lab: Lab, show: Page, filters: Filters, cell_type: Text = "") -> Response:
    report, problem = None, None
    asked: dict[str, Any] = filters | ({"cell_type": cell_type.strip()} if cell_type.strip() else {})
    try:
        report = lab.read(lab.store.reports.estimates, **asked) if asked else None
    except (InputError, NotFoundError) as error:
        problem = error.message
    return show("history/estimates.html", 400 if problem else 200, report=report, problem=problem, ask=as_query(asked))


@router.get("/analyses")
def analyses(lab: Lab, show: Page, search: Text = "", retracted: bool = False) -> Response:
    found = lab.read(lab.store.runs.analyses, None, search=search, retracted=retracted).iloc[::-1]
    return show("analyses/analyses.html", analyses=found, versions=choices.versions(lab))


@router.get("/analyses/{analysis}")
def analysis(lab: Lab, show: Page, analysis: Number) -> Response:
    report = Report.of_result(lab.read(lab.store.runs.analysis, analysis))
    every = lab.read(lab.store.runs.analyses, None, retracted=True)
    [record] = rows(every[every["analysis_id"] == analysis])
    return show("analyses/analysis.html", report=report, record=record)


@router.get("/compare")
def compare(lab: Lab, show: Page, run: RunIds = (), group: Text = "", same_samples: bool = False) -> Response:
    if len(set(run)) != 2:
        raise InputError("Choose two different runs to compare.")
    first, second = sorted(set(run))
    columns, report, problem = list(lab.read(lab.store.runs.samples, first)), None, None
    try:
        report = lab.read(lab.store.reports.compare, first, second, group or None, same_samples=same_samples)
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
    return {"columns": columns, "likeliest": likeliest_groups(sheet, donor_of(sheet))}


@router.get("/evaluations")
def evaluations(lab: Lab, show: Page) -> Response:
    every = lab.read(lab.store.evaluations.list)
    found = rows(every[~every["kind"].isin(ANALYSIS_KINDS)].iloc[::-1])
    return show(
        "analyses/evaluations.html",
        evaluations=found,
        latest=headline(lab.read(lab.store.reports.evaluation, found[0]["id"]).findings) if found else "",
        versions=choices.versions(lab),
        cohorts=choices.cohorts(lab, measured=True),
    )


@router.get("/evaluations/{evaluation}")
def evaluation(lab: Lab, show: Page, evaluation: Number) -> Response:
    report = lab.read(lab.store.reports.evaluation, evaluation)
    scores = overview(report.findings)
    last = [column for column in ("method", "protocol") if column in scores]
    short = Findings(report.findings.kind, {"scores": scores[[*scores.columns.drop(last), *last]]})
    return show("analyses/evaluation.html", report=report, number=evaluation, overview=short)

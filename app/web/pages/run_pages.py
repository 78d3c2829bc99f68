"""Runs and what came of them: one run, the history, the lab's findings, and which matrix does better."""

from typing import Annotated, Any

import pandas as pd
from fastapi import APIRouter, Depends, Query, Request, Response

from cellbasis.analysis.evaluation.wording import headline, overview
from cellbasis.analysis.studies.sheet import in_order
from cellbasis.api.reports import Report
from cellbasis.api.store import Store
from cellbasis.api.studies.study_inputs import load_run
from cellbasis.api.verbs import find
from cellbasis.core.donors import donor_column, likely_donor
from cellbasis.core.messages import InputError, NotFoundError
from cellbasis.core.records import Findings
from cellbasis.deconv.settings import carried_over
from cellbasis.ingest.sheets.labels import match_label
from cellbasis.registry.runs.analyses import KINDS as ANALYSIS_KINDS
from cellbasis.web.api.schemas import Number, RunId, Text, as_query, query_of
from cellbasis.web.pages import choices
from cellbasis.web.pages.rendering import DESIGN, Page, rows
from cellbasis.web.service import Lab, Service

router = APIRouter()
Design = Annotated[dict[str, Any], Depends(query_of(DESIGN.values()))]
RECENT_RUNS = 5
MOST_GROUPS = 12
RunIds = Annotated[tuple[RunId, ...], Query(max_length=500)]
Filters = Annotated[dict[str, Any], Depends(query_of(find("store.runs.list").parameters.values()))]
MOST_VALUES = 30
"""A sheet's column with more than this many, such as an age, gets no pick list."""


@router.get("/")
def deconvolve(lab: Lab, show: Page) -> Response:
    recent = lab.read(lab.store.runs.list).iloc[::-1].head(RECENT_RUNS)
    return show("runs/deconvolve.html", versions=choices.versions(lab), cohorts=choices.cohorts(lab), recent=recent)


@router.get("/runs/{run}")
def run(request: Request, lab: Lab, show: Page, run: Number, design: Design) -> Response:
    """With no `group` in the address, the likeliest column of the sheet. An empty one shows no groups."""
    report, sheet = lab.read(lab.store.reports.run, run), lab.read(lab.store.runs.samples, run)
    has_estimates = bool(report.findings.tables["cell_types"]["median"].notna().any())
    donor = _donor_of(sheet, lab.read(lab.store.donor_column))
    if "group" not in request.query_params and has_estimates:
        design = {"group": _likeliest_groups(sheet, donor), **(design or _first_design(lab, report))}
    design = design if design.get("group") else {}
    if design.get("cell_types") or design.get("ratios"):  # a type that is named has its own level
        design = {name: value for name, value in design.items() if name != "level"}
    return show(
        "runs/run.html",
        report=lab.read(lab.store.reports.run, run, **design) if design else report,
        has_estimates=has_estimates,
        chosen=lab.read(_chosen_options, lab.store, run),
        sheet=sheet,
        values={name: in_order(sheet[name].dropna()) for name in sheet if sheet[name].nunique() <= MOST_GROUPS},
        design=design,
        ask=as_query(design),
        versions=choices.versions(lab),
        analyses=lab.read(lab.store.runs.analyses, run).iloc[::-1],
    )


def _chosen_options(store: Store, run: int) -> dict[str, Any]:
    """What running it again keeps."""
    recorded = load_run(run, store)
    return vars(carried_over(recorded.result.settings, recorded.basis, recorded.basis))


def _first_design(lab: Service, run: Report) -> dict[str, Any]:
    """Broad types make fewer and surer tests than subsets, if the tree knows all of the run's columns."""
    tree = lab.read(lab.store.types.tree)
    are_known = all(match_label(name, tree) for name in run.findings.tables["cell_types"]["cell_type"])
    return {"level": "broad"} if are_known and not run.record["settings"]["level"] else {}


def _donor_of(sheet: pd.DataFrame, preferred: str | None = None) -> str | None:
    return donor_column(sheet.columns, preferred) or likely_donor(sheet)


def _likeliest_groups(sheet: pd.DataFrame, donor: str | None) -> str | None:
    """The first column that divides the samples into groups of several, and is not the donor."""
    for column in sheet.columns.drop([donor, "set_aside"], errors="ignore"):
        sizes = sheet[column].value_counts()
        if len(sizes) > 1 and sizes.median() > 1 and len(sizes) <= MOST_GROUPS:
            return str(column)
    return None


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
    return {"columns": columns, "likeliest": _likeliest_groups(sheet, _donor_of(sheet))}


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

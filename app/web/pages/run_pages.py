"""What is in this file, and what did a run find?"""

from typing import Any

import pandas as pd
from fastapi import APIRouter, Response

from cellbasis.api.inputs import Stored
from cellbasis.api.reports import Report
from cellbasis.core.donors import donor_column
from cellbasis.core.errors import InputError
from cellbasis.ingest.sheets.labels import match_label
from cellbasis.report.summaries import run_settings
from cellbasis.web.api import analyses, runs
from cellbasis.web.api.analyses import DesignQuery
from cellbasis.web.api.bodies import Number, Text
from cellbasis.web.api.queries import as_query
from cellbasis.web.pages import choices
from cellbasis.web.pages.rendering import Page
from cellbasis.web.service import Lab, Service

router = APIRouter()
RECENT_RUNS = 5
MOST_GROUPS = 12


@router.get("/")
def deconvolve(lab: Lab, show: Page) -> Response:
    recent = lab.read(lab.store.runs.list).iloc[::-1].head(RECENT_RUNS)
    return show("runs/deconvolve.html", versions=choices.versions(lab), cohorts=choices.cohorts(lab), recent=recent)


@router.get("/runs/{run}")
def run(lab: Lab, show: Page, run: Number, design: DesignQuery, group: Text | None = None) -> Response:
    """With no `group` in the address, the likeliest column of the sheet. An empty one shows no groups."""
    report, sheet = runs.run(lab, run), lab.read(lab.store.runs.samples, run)
    has_estimates = bool(report.findings.tables["cell_types"]["median"].notna().any())
    if group is None and has_estimates:
        group = likeliest_groups(sheet, lab.read(lab.store.donor_column))
        design = design or _first_design(lab, report)
    asked: dict[str, Any] = {"group": group, **design} if group else {}
    test, problem = None, None
    if group:
        try:
            test = analyses.groups(lab, run, Stored(group), design)
        except InputError as error:
            problem = error.message
    return show(
        "runs/run.html",
        report=report,
        has_estimates=has_estimates,
        settings=run_settings(report.record),
        sheet=sheet,
        group=group,
        asked=asked,
        ask=as_query(asked),
        test=test,
        problem=problem,
        versions=choices.versions(lab),
        analyses=lab.read(lab.store.runs.analyses, run).iloc[::-1],
    )


def _first_design(lab: Service, run: Report) -> dict[str, Any]:
    """Broad types make fewer and surer tests than subsets, if the tree knows all of the run's columns."""
    tree = lab.read(lab.store.types.tree)
    are_known = all(match_label(name, tree) for name in run.findings.tables["cell_types"]["cell_type"])
    return {"level": "broad"} if are_known and not run.record["settings"]["level"] else {}


def likeliest_groups(sheet: pd.DataFrame, preferred_donor: str | None = None) -> str | None:
    """The first column that divides the samples into groups of several, and is not the donor."""
    donor = donor_column(sheet.columns, preferred_donor)
    for column in sheet.columns.drop([donor, "set_aside"], errors="ignore"):
        sizes = sheet[column].value_counts()
        if len(sizes) > 1 and sizes.median() > 1 and len(sizes) <= MOST_GROUPS:
            return str(column)
    return None

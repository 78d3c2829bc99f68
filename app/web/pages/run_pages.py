"""What is in this file, and what did a run find?"""

from typing import Annotated, Any

import pandas as pd
from fastapi import APIRouter, Depends, Request, Response

from cellbasis.analysis.studies.sheet import in_order
from cellbasis.api.reports import Report
from cellbasis.api.store import Store
from cellbasis.api.studies.study_inputs import load_run
from cellbasis.core.donors import donor_column, likely_donor
from cellbasis.deconv.settings import carried_over
from cellbasis.ingest.sheets.labels import match_label
from cellbasis.web.api.bodies import Number, as_query, query_of
from cellbasis.web.pages import choices
from cellbasis.web.pages.rendering import DESIGN, Page
from cellbasis.web.service import Lab, Service

router = APIRouter()
Design = Annotated[dict[str, Any], Depends(query_of(DESIGN.values()))]
RECENT_RUNS = 5
MOST_GROUPS = 12


@router.get("/")
def deconvolve(lab: Lab, show: Page) -> Response:
    recent = lab.read(lab.store.runs.list).iloc[::-1].head(RECENT_RUNS)
    return show("runs/deconvolve.html", versions=choices.versions(lab), cohorts=choices.cohorts(lab), recent=recent)


@router.get("/runs/{run}")
def run(request: Request, lab: Lab, show: Page, run: Number, design: Design) -> Response:
    """With no `group` in the address, the likeliest column of the sheet. An empty one shows no groups."""
    report, sheet = lab.read(lab.store.reports.run, run), lab.read(lab.store.runs.samples, run)
    has_estimates = bool(report.findings.tables["cell_types"]["median"].notna().any())
    donor = donor_of(sheet, lab.read(lab.store.donor_column))
    if "group" not in request.query_params and has_estimates:
        design = {
            "group": likeliest_groups(sheet, donor),
            **(design or _first_design(lab, report)),
        }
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


def donor_of(sheet: pd.DataFrame, preferred: str | None = None) -> str | None:
    return donor_column(sheet.columns, preferred) or likely_donor(sheet)


def likeliest_groups(sheet: pd.DataFrame, donor: str | None) -> str | None:
    """The first column that divides the samples into groups of several, and is not the donor."""
    for column in sheet.columns.drop([donor, "set_aside"], errors="ignore"):
        sizes = sheet[column].value_counts()
        if len(sizes) > 1 and sizes.median() > 1 and len(sizes) <= MOST_GROUPS:
            return str(column)
    return None

"""Which runs are there, and what do they say of one donor or one cell type?"""

import pandas as pd
from fastapi import APIRouter, Response

from cellbasis.core.errors import InputError, NotFoundError
from cellbasis.web.api import runs as api
from cellbasis.web.api.bodies import Text
from cellbasis.web.api.queries import as_query
from cellbasis.web.api.runs import Filters
from cellbasis.web.pages import choices
from cellbasis.web.pages.rendering import Page
from cellbasis.web.service import Lab

router = APIRouter()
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
    asked = filters | ({"cell_type": cell_type} if cell_type else {})
    try:
        report = api.estimates(lab, filters, cell_type) if asked else None
    except (InputError, NotFoundError) as error:
        problem = error.message
    return show("history/estimates.html", 400 if problem else 200, report=report, problem=problem, ask=as_query(asked))

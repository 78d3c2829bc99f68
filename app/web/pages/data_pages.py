"""What data does the lab hold, is it sound, and what rests on it?"""

from typing import Any

import pandas as pd
from fastapi import APIRouter, Response

from cellbasis.api.reports import Report
from cellbasis.core.errors import CellbasisError
from cellbasis.web.api.bodies import Name, Text
from cellbasis.web.errors import explain
from cellbasis.web.pages import choices
from cellbasis.web.pages.rendering import Page, rows
from cellbasis.web.service import Lab, Service

router = APIRouter()


@router.get("/datasets")
def datasets(lab: Lab, show: Page) -> Response:
    every = choices.datasets(lab, retired_too=True)
    return show("data/datasets.html", datasets=every[::-1], report=lab.read(lab.store.reports.coverage))


@router.get("/cohorts")
def cohorts(lab: Lab, show: Page) -> Response:
    return show("data/cohorts.html", cohorts=rows(lab.read(lab.store.cohort.list)))


@router.get("/add-dataset")
def add_dataset(show: Page) -> Response:
    return show("data/add.html", kind="dataset")


@router.get("/add-cohort")
def add_cohort(show: Page) -> Response:
    return show("data/add.html", kind="cohort")


@router.get("/datasets/{name}")
def dataset(lab: Lab, show: Page, name: Name, find: Text = "") -> Response:
    report = lab.read(lab.store.reports.dataset, name)
    samples = report.findings.tables["samples"]
    return show(
        "data/dataset.html",
        report=report,
        labels=_labels(samples),
        revisions=lab.read(lab.store.dataset.revisions, name),
        samples=_found(samples, find),
        stale=_stale_because_of(lab, report.findings.tables["matrices"]),
        cell_types=choices.cell_types(lab),
        versions=choices.versions(lab),
    )


@router.get("/cohorts/{name}")
def cohort(lab: Lab, show: Page, name: Name, find: Text = "") -> Response:
    report, every = Report.of(name, lab.read(lab.store.cohort.show, name)), lab.read(lab.store.runs.list)
    return show(
        "data/cohort.html",
        report=report,
        samples=_found(report.findings.tables["samples"], find),
        stale=_stale_because_of(lab, report.findings.tables["matrices"]),
        revisions=lab.read(lab.store.cohort.revisions, name),
        runs=every[every["stored_cohort"] == name].iloc[::-1],
        versions=choices.versions(lab),
    )


def _labels(samples: pd.DataFrame) -> list[dict[str, Any]]:
    """For each label: its samples, their usual cell type, and how many have another or are set aside."""
    found = []
    for label, labelled in samples.groupby("label", sort=False):
        counts = labelled["cell_type"].value_counts()
        usual = counts.index[0] if len(counts) else "-"
        aside = int(labelled["cell_type"].isna().sum()) if len(counts) else 0
        found.append({"label": label, "size": len(labelled), "usual": usual, "others": counts[1:], "aside": aside})
    return found


def _found(samples: pd.DataFrame, text: str) -> pd.DataFrame:
    """The rows that hold the text, with those that are set aside first."""
    if wanted := text.strip():
        holds = samples.astype("str").apply(lambda column: column.str.contains(wanted, case=False, regex=False))
        samples = samples[holds.any(axis=1)]
    leading = samples.columns.intersection(["sample", "cell_type", "label"], sort=False).tolist()
    samples = samples[[*leading, "set_aside", *samples.columns.drop([*leading, "set_aside"])]]
    return samples.sort_values("set_aside", key=pd.isna, kind="stable")


def _stale_because_of(lab: Service, matrices: pd.DataFrame) -> list[dict[str, Any]]:
    names = {ref.partition("@")[0] for ref in matrices.loc[matrices["stale"], "ref"]}
    return [row for name, row in choices.status(lab).items() if name in names]


@router.get("/genes")
def genes(lab: Lab, show: Page, id: Text = "") -> Response:
    report, status, problem, candidates = None, 200, None, ()
    try:
        report = lab.read(lab.store.reports.gene, id) if id.strip() else None
    except CellbasisError as error:
        candidates = getattr(error, "candidates", ())
        status, problem = (200, None) if candidates else explain(error, lab.private_folders)
    has_data = bool(choices.datasets(lab))
    return show("data/genes.html", status, report=report, problem=problem, candidates=candidates, has_data=has_data)


@router.get("/cell-types")
def cell_types(lab: Lab, show: Page) -> Response:
    return show("data/cell_types.html", types=lab.read(lab.store.types.list), cell_types=choices.cell_types(lab))

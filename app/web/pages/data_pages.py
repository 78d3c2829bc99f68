"""What data does the lab hold, is it sound, and what rests on it?"""

from typing import Any

import pandas as pd
from fastapi import APIRouter, Request, Response

from cellbasis.api.data.sample_sets import SampleSets
from cellbasis.api.reports import Report
from cellbasis.core.messages import CellbasisError
from cellbasis.web.api.schemas import Name, Text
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
@router.get("/add-cohort")
def add(request: Request, show: Page) -> Response:
    return show("data/add.html", kind=request.scope["path"].removeprefix("/add-"))


@router.get("/datasets/{name}")
def dataset(lab: Lab, show: Page, name: Name, find: Text = "") -> Response:
    report = lab.read(lab.store.reports.dataset, name)
    shared, labels = _either_kind(lab, lab.store.dataset, report, find), _labels(report.findings.tables["samples"])
    return show("data/dataset.html", labels=labels, cell_types=choices.cell_types(lab), **shared)


@router.get("/cohorts/{name}")
def cohort(lab: Lab, show: Page, name: Name, find: Text = "") -> Response:
    report, every = Report.of(name, lab.read(lab.store.cohort.show, name)), lab.read(lab.store.runs.list)
    runs = every[every["stored_cohort"] == name].iloc[::-1]
    return show("data/cohort.html", runs=runs, **_either_kind(lab, lab.store.cohort, report, find))


def _either_kind(lab: Service, section: SampleSets[Any], report: Report, find: str) -> dict[str, Any]:
    """What a dataset's page and a cohort's both show."""
    matrices = report.findings.tables["matrices"]
    made_stale = {ref.partition("@")[0] for ref in matrices.loc[matrices["stale"], "ref"]}
    return {
        "report": report,
        "samples": _found(report.findings.tables["samples"], find),
        "stale": [row for name, row in choices.status(lab).items() if name in made_stale],
        "revisions": lab.read(section.revisions, report.record["name"]),
        "versions": choices.versions(lab),
    }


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

"""Which matrices are there, are they up to date, and would a new version be better?"""

from concurrent.futures import ThreadPoolExecutor

import pandas as pd
from fastapi import APIRouter, Response

from cellbasis.core.messages import of_kind
from cellbasis.core.options import BUILT_INS, PUBLISHED
from cellbasis.report.tables import field_text
from cellbasis.report.wording import heading
from cellbasis.web.api.schemas import Name, Text
from cellbasis.web.pages import choices
from cellbasis.web.pages.rendering import Page
from cellbasis.web.service import Lab

router = APIRouter()
PUBLISHED_NAMES = {"immunostates": "immunoStates", "abis-seq": "ABIS for RNA-seq", "abis-microarray": "ABIS for arrays"}


@router.get("/matrices")
def matrices(lab: Lab, show: Page) -> Response:
    # Side by side they wait for one writer; one after another, each could wait for its own.
    with ThreadPoolExecutor(2) as pool:
        status, datasets = pool.submit(choices.status, lab), pool.submit(choices.datasets, lab)
        versions = choices.versions(lab)
    stored = {row["name"] for row in versions}
    return show(
        "matrices/matrices.html",
        versions=versions,
        names=list(dict.fromkeys(row["name"] for row in versions)),
        status=status.result(),
        published={name: PUBLISHED_NAMES.get(name, name) for name in PUBLISHED if name not in stored},
        datasets=datasets.result(),
        made_for=choices.MADE_FOR,
    )


@router.get("/matrices/{ref}")
def matrix(lab: Lab, show: Page, ref: Name, cell_type: Text = "") -> Response:
    report, versions = lab.read(lab.store.reports.basis, ref, accuracy=False), choices.versions(lab)
    name, markers, inputs = report.record["name"], report.findings.tables["markers"], report.findings.tables["inputs"]
    family = [row for row in versions if row["name"] == name]
    used = set(inputs.loc[inputs["kind"] == "dataset", "name"]) if len(inputs) else set()
    return show(
        "matrices/matrix.html",
        report=report,
        markers=markers[markers["cell_type"] == cell_type] if cell_type else markers,
        versions=versions,
        family=family,
        in_use=next((row["ref"] for row in family if row["promoted"]), report.record["ref"]),
        status=choices.status(lab).get(name),
        datasets=[row for row in choices.datasets(lab) if row["name"] not in used],
        measured_cohorts=choices.cohorts(lab, measured=True),
        can_rename=name not in BUILT_INS and bool(family),
    )


@router.get("/matrices/{ref}/accuracy")
def accuracy(lab: Lab, show: Page, ref: Name, alone: bool = False) -> Response:
    """A part of a version's page, which is loaded after the rest."""
    if alone:
        verdict = of_kind(lab.read(lab.store.basis.show, ref).notes, "verdict")
        return show(
            "matrices/accuracy.html",
            scored={"notes": verdict, "is_worse": False, "is_tested": False, "comparison": None},
        )
    return show("matrices/accuracy.html", scored=lab.read(lab.store.basis.compare, ref, None))


@router.get("/diff")
def diff(lab: Lab, show: Page, before: Name, after: Name) -> Response:
    report = lab.read(lab.store.reports.diff, before, after)
    summary = [
        (heading(name.replace(" ", "_")), field_text(name, before), field_text(name, after))
        for name, before, after in report.findings.tables["summary"].itertuples(index=False)
        if name != "version"
    ]
    sides = pd.DataFrame(summary, columns=["property", "before", "after"])
    return show("matrices/diff.html", report=report, summary=sides)

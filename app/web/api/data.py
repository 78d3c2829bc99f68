"""The routes for sorted datasets, bulk cohorts, genes and cell types."""

from typing import Annotated

from fastapi import APIRouter, Query, Response
from pydantic import Field

from cellbasis.api.reports import Report
from cellbasis.api.store import Store
from cellbasis.core.errors import InputError
from cellbasis.web.api.bodies import Body, File, Files, Labels, Name, ReadBody, ReasonBody, Text
from cellbasis.web.api.life_cycle import add_life_cycle
from cellbasis.web.api.reports import publish
from cellbasis.web.api.responses import A_FILE, JobResponse, Paging, TablePage, download
from cellbasis.web.api.starting import Start, job_route
from cellbasis.web.service import Lab

router = APIRouter(tags=["Datasets and cohorts"])


class AddDatasetBody(ReadBody, ReasonBody):  # type: ignore[misc]
    data: Files
    name: Name
    samples: File | None = None
    labels: Labels | None = None
    platform: Text | None = None
    append: Annotated[bool, Field(description="Add these samples to what the name holds.")] = False
    replace: Annotated[bool, Field(description="Put this file in place of what the name holds.")] = False


class AddCohortBody(AddDatasetBody):
    measured: File | None = None


class RelabelBody(ReasonBody):
    labels: Labels | None = None
    cell_types: Annotated[dict[Text, Text], Field(description="A cell type for each sample.")] | None = None
    samples: File | None = None


class AnnotateBody(ReasonBody):
    samples: File | None = None
    measured: File | None = None
    labels: Labels | None = None
    replace: Annotated[bool, Field(description="Discard what is stored, rather than merge.")] = False


class EditBody(ReasonBody):
    platform: Text | None = None
    description: Text | None = None
    citation: Text | None = None
    licence: Text | None = None


class SamplesBody(ReasonBody):
    samples: Annotated[tuple[Text, ...], Field(description="Their names.")] = ()


class CellTypeBody(Body):
    name: Name
    parent: Name
    synonyms: tuple[Text, ...] = ()


@router.get("/datasets")
def list_datasets(lab: Lab, paging: Paging) -> TablePage:
    """Every sorted-cell dataset."""
    return paging.page(lab.read(lab.store.dataset.list))


@router.get("/cohorts")
def list_cohorts(lab: Lab, paging: Paging) -> TablePage:
    """Every bulk cohort."""
    return paging.page(lab.read(lab.store.cohort.list))


@router.get("/cell-types")
def list_cell_types(lab: Lab, paging: Paging) -> TablePage:
    """The cell-type tree."""
    return paging.page(lab.read(lab.store.types.list))


def dataset(lab: Lab, name: Name) -> Report:
    """A dataset: its `labels`, its `samples`, and the `matrices` that draw on it."""
    return lab.read(lab.store.reports.dataset, name)


def cohort(lab: Lab, name: Name) -> Report:
    """A cohort: its `samples`, its `measurements`, and the `matrices` that were calibrated on it."""
    return Report.of(f"Cohort {name}", lab.read(lab.store.cohort.show, name))


def coverage(lab: Lab) -> Report:
    """Where the reference is thin: `cell_types`, and a `grid` of cell type × platform × disease."""
    return lab.read(lab.store.reports.coverage)


def gene(lab: Lab, id: Annotated[Name, Query(description="A symbol, alias, Ensembl or Entrez id.")]) -> Report:
    """A gene across cell types and datasets: `medians` and `samples`."""
    return lab.read(lab.store.reports.gene, id)


publish(router, "/datasets/{name}", dataset)
publish(router, "/cohorts/{name}", cohort)
publish(router, "/coverage", coverage)
publish(router, "/gene", gene)


@job_route(router, "/datasets")
def add_dataset(start: Start, body: AddDatasetBody) -> JobResponse:
    """Store sorted cells. If labels are not known, the job fails with a `proposal` to send back as `labels`."""
    return start.verb("dataset add", body.name, **start.arguments(body))


@job_route(router, "/cohorts")
def add_cohort(start: Start, body: AddCohortBody) -> JobResponse:
    """Store bulk samples, with any measured proportions."""
    return start.verb("cohort add", body.name, **start.arguments(body))


@job_route(router, "/datasets/{name}/relabel")
def relabel(start: Start, name: Name, body: RelabelBody) -> JobResponse:
    """Change cell types by label, by sample, or by a sheet."""
    return start.verb("dataset relabel", name, name, **start.arguments(body))


@job_route(router, "/cohorts/{name}/annotate")
def annotate(start: Start, name: Name, body: AnnotateBody) -> JobResponse:
    """Add to or correct a cohort's sheet and measured proportions."""
    return start.verb("cohort annotate", name, name, **start.arguments(body))


@job_route(router, "/datasets/{name}/qc")
def qc(start: Start, name: Name) -> JobResponse:
    """Look for samples that resemble another type, impure sorts, and samples that are stored twice."""
    return start("dataset qc", name, _check_quality, name)


def _check_quality(name: str, *, store: Store) -> Report:
    return Report(f"Quality check of {name}", {"name": name}, store.dataset.qc(name))


@job_route(router, "/cell-types")
def add_cell_type(start: Start, body: CellTypeBody) -> JobResponse:
    """Add a cell type of the lab's own below an existing one."""
    return start("types add", body.name, _add_cell_type, **start.arguments(body))


def _add_cell_type(name: str, parent: str, synonyms: list[str], *, store: Store) -> dict[str, object]:
    store.types.add(name, parent, synonyms)
    return {"name": name, "notes": [f"Added the cell type {name}."]}


def _add_shared_routes(group: str) -> None:
    """What datasets and cohorts have in common."""
    path = f"/{group}s"

    @router.get(f"{path}/{{name}}/export.zip", name=f"export_{group}", **A_FILE)
    def export(lab: Lab, name: Name) -> Response:
        """Its values, sheet and details, in a form that can be added again."""
        return download(getattr(lab.store, group).archive(name), name, "zip")

    @job_route(router, f"{path}/{{name}}/edit", name=f"edit_{group}")
    def edit(start: Start, name: Name, body: EditBody) -> JobResponse:
        """Correct its details. Empty text clears one."""
        return start.verb(f"{group} edit", name, name, **start.arguments(body))

    def add_for_samples(action: str, description: str) -> None:
        @job_route(router, f"{path}/{{name}}/{action}", name=f"{action}_{group}", description=description)
        def change(start: Start, name: Name, body: SamplesBody) -> JobResponse:
            if not body.samples:
                raise InputError("Choose the samples first.")
            return start.verb(f"{group} {action}", name, name, body.samples, body.reason)

    add_for_samples("set-aside", "Leave samples out of later work, with a reason.")
    add_for_samples("restore", "Bring back samples that were set aside.")
    add_life_cycle(router, path, group)


_add_shared_routes("dataset")
_add_shared_routes("cohort")

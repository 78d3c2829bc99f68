"""The API's single things. Each is a `Report`, so each comes as JSON, as files of tables and figures, and as HTML."""

from collections.abc import Callable
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Response

from cellbasis.api.reports import Report
from cellbasis.core.errors import NotFoundError, listing
from cellbasis.output.table_formats import table_bytes
from cellbasis.web.bodies import FigureFormat, Filters, Name, Number, TableFormat, Text, filled
from cellbasis.web.responses import A_FILE, Paging, Result, download
from cellbasis.web.service import Lab

router = APIRouter()


def run(lab: Lab, run: Number) -> Report:
    """A run: `estimates`, `cell_types`, `flags`, `marker_coverage` and any `intervals`."""
    return lab.read(lab.store.reports.run, run)


def comparison(lab: Lab, run: Number, other: Number, group: Text = "") -> Report:
    """Two runs: `shifts`, `samples`, and with a two-group column of the sample sheet, `conclusions`."""
    return lab.read(lab.store.reports.compare, run, other, group or None)


def estimates(lab: Lab, filters: Filters, cell_type: Text = "", donor: Text = "") -> Report:
    """The `estimates` of one cell type, donor, sample or cohort across runs."""
    return lab.read(lab.store.reports.estimates, **filters, **filled(cell_type=cell_type, donor=donor))


def basis(lab: Lab, ref: Name) -> Report:
    """A version: `markers` with their evidence, `values` and `inputs`."""
    return lab.read(lab.store.reports.basis, ref)


def diff(lab: Lab, before: Name, after: Name) -> Report:
    """Two versions: `summary`, `cell_types`, `genes`, `values` and `inputs`."""
    return lab.read(lab.store.reports.diff, before, after)


def dataset(lab: Lab, name: Name) -> Report:
    """A dataset: its `labels` and `samples`."""
    return lab.read(lab.store.reports.dataset, name)


def coverage(lab: Lab) -> Report:
    """Where the reference is thin: `cell_types`, and a `grid` of cell type × platform × disease."""
    return lab.read(lab.store.reports.coverage)


def gene(lab: Lab, id: Annotated[Name, Query(description="A symbol, Ensembl or Entrez id.")]) -> Report:
    """A gene across cell types and datasets: `medians` and `samples`."""
    return lab.read(lab.store.reports.gene, id)


def evaluation(lab: Lab, evaluation: Number) -> Report:
    """A recorded evaluation."""
    return lab.read(lab.store.reports.evaluation, evaluation)


def job(lab: Lab, job: Number) -> Report:
    return lab.jobs.get(job).report


def _publish(path: str, tag: str, find: Callable[..., Report]) -> None:
    found, name = Depends(find), find.__name__

    def as_json(report: Annotated[Report, found], paging: Paging) -> Result:
        return paging.result(report)

    def table(report: Annotated[Report, found], table: Name, format: TableFormat) -> Response:
        """One whole table as a file."""
        tables = report.findings.tables
        if table not in tables:
            raise NotFoundError(f"There is no table {table!r}. Choose from: {listing(tables, 20) or 'none'}.")
        return download(table_bytes(tables[table], f".{format}"), f"{report.title} {table}", format)

    def figure(lab: Lab, report: Annotated[Report, found], figure: Name, format: FigureFormat) -> Response:
        """One figure."""
        return download(lab.drawings.image(report, figure, format), f"{report.title} {figure}", format)

    def page(lab: Lab, report: Annotated[Report, found]) -> Response:
        """One self-contained HTML file."""
        return download(lab.drawings.html(report), report.title, "html")

    if find is not job:  # whose JSON also says how it is getting on
        router.get(path, tags=[tag], name=f"show_{name}", description=find.__doc__)(as_json)
    files: dict[str, Callable[..., Response]] = {
        "tables/{table}.{format}": table,
        "figures/{figure}.{format}": figure,
        "report.html": page,
    }
    for ending, route in files.items():
        router.get(f"{path}/{ending}", tags=[tag], name=f"{name}_{route.__name__}", **A_FILE)(route)


_publish("/runs/{run}", "Runs", run)
_publish("/runs/{run}/compare/{other}", "Runs", comparison)
_publish("/estimates", "Runs", estimates)
_publish("/bases/{ref}", "Matrices", basis)
_publish("/bases/{before}/diff/{after}", "Matrices", diff)
_publish("/datasets/{name}", "Datasets", dataset)
_publish("/coverage", "Datasets", coverage)
_publish("/gene", "Genes", gene)
_publish("/evaluations/{evaluation}", "History", evaluation)
_publish("/jobs/{job}", "Jobs", job)

"""Publishing a single thing. Each is a `Report`, so each comes as JSON, as files of tables and figures, and as HTML."""

from collections.abc import Callable
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Response

from cellbasis.api.reports import Report
from cellbasis.core.errors import NotFoundError, listing
from cellbasis.output.table_formats import table_bytes
from cellbasis.web.api.bodies import FigureFormat, Name, TableFormat
from cellbasis.web.api.responses import A_FILE, Paging, ReportResponse, download
from cellbasis.web.service import Lab

Narrow = Annotated[bool, Query(description="Draw it for a phone.")]


def publish(router: APIRouter, path: str, find: Callable[..., Report]) -> None:
    def as_json(report: Annotated[Report, Depends(find)], paging: Paging) -> ReportResponse:
        return paging.report(report)

    router.get(path, name=f"show_{find.__name__}", description=find.__doc__)(as_json)
    publish_files(router, path, find)


def publish_files(router: APIRouter, path: str, find: Callable[..., Report]) -> None:
    found = Depends(find)

    def table(report: Annotated[Report, found], table: Name, format: TableFormat) -> Response:
        """One whole table as a file."""
        tables = report.findings.tables
        if table not in tables:
            raise NotFoundError(f"There is no table {table!r}. Choose from: {listing(tables, 20) or 'none'}.")
        return download(table_bytes(tables[table], f".{format}"), f"{report.title} {table}", format)

    def figure(
        lab: Lab, report: Annotated[Report, found], figure: Name, format: FigureFormat, narrow: Narrow = False
    ) -> Response:
        """One figure."""
        image = lab.drawings.image(report.findings, figure, format, narrow)
        return download(image, f"{report.title} {figure}", format)

    def page(lab: Lab, report: Annotated[Report, found]) -> Response:
        """One self-contained HTML file."""
        with lab.drawings.lock:
            return download(report.html(), report.title, "html")

    files: dict[str, Callable[..., Response]] = {
        "tables/{table}.{format}": table,
        "figures/{figure}.{format}": figure,
        "report.html": page,
    }
    for ending, route in files.items():
        router.get(f"{path}/{ending}", name=f"{find.__name__}_{route.__name__}", **A_FILE)(route)

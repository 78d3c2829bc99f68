"""What the API sends back."""

import re
from dataclasses import dataclass
from datetime import datetime
from mimetypes import guess_type
from typing import Annotated, Any, Literal
from urllib.parse import quote

import pandas as pd
from fastapi import Depends, Query, Response
from pydantic import BaseModel

from cellbasis.api.reports import Report
from cellbasis.output.table_formats import plain
from cellbasis.web.jobs.queue import Job
from cellbasis.web.wording import for_api, in_api

LARGEST_PAGE = 10_000
INERT = "default-src 'none'; img-src data:; style-src 'unsafe-inline'; frame-ancestors 'none'; sandbox"


class ErrorResponse(BaseModel):
    error: str


class UploadResponse(BaseModel):
    id: str
    name: str
    size: int


class TablePage(BaseModel):
    """Some rows of a table that has `total`."""

    items: list[dict[str, Any]]
    total: int
    limit: int
    offset: int


class ReportResponse(BaseModel):
    """`limit` and `offset` apply to each of the tables."""

    record: dict[str, Any]
    notes: list[str]
    tables: dict[str, TablePage]


class JobProgress(BaseModel):
    task: str
    done: int
    total: int


class JobResponse(ReportResponse):
    id: int
    kind: str
    subject: str
    state: Literal["queued", "running", "done", "failed", "cancelled", "interrupted"]
    progress: JobProgress | None
    error: str | None
    created_at: datetime
    created_by: str
    finished_at: datetime | None


@dataclass(frozen=True)
class Window:
    limit: int = 100
    offset: int = 0

    def page(self, table: pd.DataFrame) -> TablePage:
        rows = table.iloc[self.offset : self.offset + self.limit]
        return TablePage(items=plain(rows, in_api), total=len(table), limit=self.limit, offset=self.offset)

    def report(self, report: Report) -> ReportResponse:
        tables = {name: self.page(table) for name, table in report.findings.tables.items()}
        notes = [for_api(note) for note in report.findings.notes]
        return ReportResponse(record=plain(report.record, in_api), notes=notes, tables=tables)

    def job(self, job: Job) -> JobResponse:
        status = {name: getattr(job, name) for name in JobResponse.model_fields.keys() - ReportResponse.model_fields}
        status["progress"] = job.progress and dict(zip(JobProgress.model_fields, job.progress, strict=True))
        return JobResponse(**plain(status, in_api), **dict(self.report(job.report)))


async def _window(
    limit: Annotated[int, Query(ge=0, le=LARGEST_PAGE)] = Window.limit,
    offset: Annotated[int, Query(ge=0, lt=2**31)] = 0,
) -> Window:
    return Window(limit, offset)


Paging = Annotated[Window, Depends(_window)]


def download(content: bytes | str, stem: str, suffix: str) -> Response:
    """A file to save. Its name is cut down to letters and digits, and it can run no script if it is opened here."""
    name = re.sub(r"\W+", "-", stem.lower()).strip("-")[:120] + f".{suffix}"
    fallback = name.encode("ascii", "ignore").decode()
    headers = {
        "Content-Disposition": f"""attachment; filename="{fallback}"; filename*=UTF-8''{quote(name)}""",
        "Content-Security-Policy": INERT,
    }
    return Response(content, headers=headers, media_type=guess_type(name)[0] or "application/octet-stream")


A_FILE: dict[str, Any] = {
    "response_class": Response,
    "responses": {200: {"content": {"*/*": {}}}},
}
"""How the description should speak of a route that gives a `download`."""

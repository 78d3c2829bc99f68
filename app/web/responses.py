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
from cellbasis.output.json_values import plain
from cellbasis.web import jobs

LARGEST_PAGE = 10_000
INERT = "default-src 'none'; img-src data:; style-src 'unsafe-inline'; frame-ancestors 'none'; sandbox"


class Error(BaseModel):
    error: str


class Uploaded(BaseModel):
    id: str
    name: str
    size: int


class Page(BaseModel):
    """Some rows of a table that has `total`."""

    items: list[dict[str, Any]]
    total: int
    limit: int
    offset: int


class Result(BaseModel):
    """`limit` and `offset` apply to each of the tables."""

    record: dict[str, Any]
    notes: list[str]
    tables: dict[str, Page]


class Progress(BaseModel):
    task: str
    done: int
    total: int


class Job(Result):
    id: int
    kind: str
    subject: str
    state: Literal["queued", "running", "done", "failed", "interrupted"]
    progress: Progress | None
    error: str | None
    created_at: datetime
    created_by: str
    finished_at: datetime | None


@dataclass(frozen=True)
class Window:
    limit: int = 100
    offset: int = 0

    def page(self, table: pd.DataFrame) -> Page:
        rows = table.iloc[self.offset : self.offset + self.limit]
        return Page(items=plain(rows), total=len(table), limit=self.limit, offset=self.offset)

    def result(self, report: Report) -> Result:
        tables = {name: self.page(table) for name, table in report.findings.tables.items()}
        return Result(record=plain(report.record), notes=list(report.findings.notes), tables=tables)

    def job(self, job: jobs.Job) -> Job:
        own = {name: getattr(job, name) for name in Job.model_fields if name not in Result.model_fields}
        own["progress"] = job.progress and dict(zip(Progress.model_fields, job.progress, strict=True))
        return Job(**plain(own), **dict(self.result(job.report)))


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
    "responses": {200: {"content": {"*/*": {"schema": {"type": "string", "format": "binary"}}}}},
}
"""How the description should speak of a route that gives a `download`."""

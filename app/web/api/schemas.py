"""What requests may say, and what the API sends back.

A file is named only by an upload's id, and any other name only means what the store holds.
"""

import inspect
import re
from collections.abc import Callable, Collection, Coroutine, Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from mimetypes import guess_type
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import quote, urlencode

import pandas as pd
from fastapi import Depends, Query, Response
from fastapi import Path as InPath
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, StringConstraints, create_model

from cellbasis.api.reports import Report
from cellbasis.api.verbs import Parameter, Stored
from cellbasis.output.table_formats import plain
from cellbasis.web.jobs.queue import Job
from cellbasis.web.uploads import Uploads
from cellbasis.web.wording import for_api, in_api

LARGEST_PAGE = 10_000
INERT = "default-src 'none'; img-src data:; style-src 'unsafe-inline'; frame-ancestors 'none'; sandbox"


class _UploadId(str):
    """What `Body.given` turns into a path."""


Text = Annotated[str, StringConstraints(max_length=2000), AfterValidator(Stored)]
Name = Annotated[str, StringConstraints(min_length=1, max_length=300), AfterValidator(Stored)]
Number = Annotated[int, InPath(ge=1, lt=2**31)]
RunId = Annotated[int, Field(ge=1, lt=2**31)]
Count = Annotated[int, Field(ge=0, lt=2**63)]
File = Annotated[str, StringConstraints(pattern="^[0-9a-f]{32}$"), AfterValidator(_UploadId)]
Files = File | Annotated[list[File], Field(min_length=1, max_length=20_000)]
Settings = dict[Text, bool | int | float | Text | dict[Text, float] | None]
TableFormat = Literal["csv", "xlsx", "tsv", "json", "parquet"]
FigureFormat = Literal["svg", "png", "pdf"]
LONGEST_LIST = 20_000


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    def given(self, uploads: Uploads) -> dict[str, Any]:
        """The fields that were sent, with each upload's path in place of its id."""
        given = {name: value for name, value in self if name in self.model_fields_set}
        given |= {name: uploads.path(value) for name, value in given.items() if isinstance(value, _UploadId)}
        if given.get("files") is not None:
            given["files"] = {key: uploads.path(upload) for key, upload in given["files"].items()}
        if isinstance(given.get("data"), list):
            given["data"], sheet = uploads.as_one_input(given["data"])
            given |= {"samples": sheet} if sheet and not given.get("samples") else {}
        return given


def body_of(name: str, parameters: Iterable[Parameter]) -> type[Body]:
    fields: dict[str, Any] = {}
    for part in parameters:
        if (kind := _sent_as(part)) is not None:
            text = part.meaning.text + " Send an upload's id." * (part.is_file and part.entries is None)
            field = Field(description=text) if part.is_required else Field(_blank(part), description=text)
            fields[part.name] = (kind if part.is_required else _optional(kind, part), field)
    return create_model(name, __base__=Body, **fields)


def query_of(parameters: Collection[Parameter]) -> Callable[..., Coroutine[Any, Any, dict[str, Any]]]:
    """A dependency that gives the options that were filled in, as hashable values. A query can name no file."""

    async def filled_in(**sent: Any) -> dict[str, Any]:
        return {name: value for name, typed in sent.items() if (value := _cleaned(typed)) or name in required}

    required, fields = {part.name for part in parameters if part.is_required}, []
    for part in (part for part in parameters if not part.is_file):
        one = _value(part) if part.is_required else _optional(_value(part), part)
        query = Query(description=part.meaning.text, alias=part.meaning.query)
        annotation = Annotated[list[Text] | None if part.is_list else one, query]  # type: ignore[valid-type]
        fields.append(keyword(part.name, annotation, part.default if part.is_required else None))
    filled_in.__signature__ = inspect.Signature(fields)  # type: ignore[attr-defined]
    return filled_in


def keyword(name: str, annotation: Any, default: Any = inspect.Parameter.empty) -> inspect.Parameter:
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def as_query(options: Mapping[str, Any]) -> str:
    """The end of an address that asks for these options again."""
    return f"?{urlencode(options, doseq=True)}" if options else ""


def _sent_as(part: Parameter) -> Any:
    """None for what a request cannot give."""
    if part.entries is not None:
        return Settings if part.entries is object else dict[Text, File] if part.entries is Path else dict[Text, Text]
    if part.is_file:
        return None if part.is_list else Files if part.name == "data" else File
    if part.is_list:
        items = Annotated[list[_value(part)], Field(min_length=int(part.is_required), max_length=LONGEST_LIST)]  # type: ignore[misc,valid-type]
        return items | _value(part)
    return _value(part)


def _value(part: Parameter) -> Any:
    if part.literals:
        return Literal[part.literals]
    if part.choices:  # for the description alone: the verb's own refusal names the choices
        return Annotated[Text, Field(json_schema_extra={"enum": list(part.choices)})]
    if part.scalar is str:
        text = Name if part.is_required and not part.is_list else Text
        return RunId | text if int in part.kinds else text
    return Count if part.scalar is int else part.scalar


def _optional(kind: Any, part: Parameter) -> Any:
    """A form sends a choice or a number that was cleared as empty text."""
    if part.scalar is str and not part.choices:
        return kind | None
    return Annotated[kind | None, BeforeValidator(lambda sent: None if sent == "" else sent)]


def _blank(part: Parameter) -> Any:
    return None if part.default == () else part.default


def _cleaned(sent: Any) -> Any:
    """A form sends its blank fields too."""
    if isinstance(sent, list):
        return tuple(filter(None, map(_cleaned, sent)))
    return Stored(sent.strip()) if isinstance(sent, str) else sent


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
    limit: Annotated[int, Query(ge=0, le=LARGEST_PAGE)] = 100
    offset: Annotated[int, Query(ge=0, lt=2**31)] = 0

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


Paging = Annotated[Window, Depends(Window)]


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

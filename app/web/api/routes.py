"""A verb as routes. One that only reads answers a GET at once, and any other starts a job."""

import inspect
import re
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import pandas as pd
from fastapi import APIRouter, Depends, Query, Response

from cellbasis.api.reports import Report
from cellbasis.api.verbs import Call, Declaration, Parameter, parameters
from cellbasis.core.messages import NotFoundError, listing
from cellbasis.output.table_formats import table_bytes
from cellbasis.web.api.schemas import (
    A_FILE,
    FigureFormat,
    JobResponse,
    Name,
    Number,
    Paging,
    ReportResponse,
    TableFormat,
    TablePage,
    Window,
    body_of,
    download,
    keyword,
    query_of,
)
from cellbasis.web.service import Lab, Who

Adapter = Callable[..., Mapping[str, Any]]
"""For a route that differs from its verb. Its parameters are fields of the request, in place of the verb's of the same
name. It is called with them and with `call`, which holds the others, and gives the keywords to add."""

Narrow = Annotated[bool, Query(description="Draw it for a phone.")]
LOOK = parameters(Report.figures)
Look = Annotated[dict[str, Any], Depends(query_of(LOOK.values()))]
PHONE_MM = 107


class Route:
    """One address of a verb. A field of the address that is no parameter stands for the verb's subject."""

    def __init__(self, declared: Declaration, method: str, address: str, adapter: Adapter | None = None) -> None:
        self.declared, self.method, self.address, self.adapter = declared, method, address, adapter
        self.own = parameters(adapter) if adapter else {}
        every = declared.parameters | self.own
        runs = [name for name, part in every.items() if part.is_required and int in part.kinds]
        self.in_address = {
            field: [field] if field in every else runs or [next(iter(every))]
            for field in re.findall(r"{(\w+)}", address)
        }
        taken = {name for names in self.in_address.values() for name in names}
        self.asked: list[Parameter] = [part for name, part in every.items() if name not in taken]
        self.path_fields = [
            keyword(field, Number if int in every[names[0]].kinds else Name) for field, names in self.in_address.items()
        ]

    def call(self, sent: Mapping[str, Any], address: Mapping[str, Any]) -> Call[Any]:
        defaults = {part.name: part.default for part in self.asked}
        given = {name: address[field] for field, names in self.in_address.items() for name in names}
        given |= {name: value for name, value in sent.items() if value is not None or defaults.get(name) is None}
        own = {name: given.pop(name) for name in self.own if name in given}
        if self.adapter:
            given |= self.adapter(Call(self.declared.path, given), **own)
        return Call(self.declared.path, given)

    def add_to(self, router: APIRouter) -> None:
        name = re.sub(r"\W+", "_", f"{self.declared.words} {self.address}").strip("_")
        add = partial(router.add_api_route, self.address, methods=[self.method], name=name, tags=[tag(self.address)])
        add = partial(add, summary=self.declared.words.capitalize(), description=self.declared.about)
        if self.method == "POST":
            start = self._starter("".join(word.capitalize() for word in name.split("_")))
            add(start, status_code=202, response_description="The job, which has been queued.")
        elif issubclass(self.declared.gives, pd.DataFrame):
            add(_json_route(self._finder(lambda table: table), Window.page), response_model=TablePage)
        else:
            finder = self._finder(Report.of_result)
            add(_json_route(finder, Window.report), response_model=ReportResponse)
            publish_files(router, self.address, finder)

    def _starter(self, model: str) -> Callable[..., JobResponse]:
        def start(*, lab: Lab, caller: Who, response: Response, body: Any = None, **address: Any) -> JobResponse:
            call = self.call(body.given(lab.uploads) if body else {}, address)
            is_unconfirmed = "yes" in self.declared.parameters and not call.given.get("yes")
            is_preview = is_unconfirmed or bool(call.given.get("dry_run"))
            kind = self.declared.words + " preview" * is_preview
            job = lab.jobs.submit(caller, kind, self._subject(call.given), call, is_quiet=kind == "inspect")
            response.headers["Location"] = f"/api/jobs/{job.id}"
            return Window().job(job)

        fields = [keyword("lab", Lab), keyword("caller", Who), keyword("response", Response), *self.path_fields]
        if self.asked:
            body: Any = body_of(model, self.asked)
            is_needed = any(part.is_required for part in self.asked)
            fields.append(keyword("body", body) if is_needed else keyword("body", body | None, None))
        start.__signature__ = inspect.Signature(fields, return_annotation=JobResponse)  # type: ignore[attr-defined]
        return start

    def _finder(self, shaped: Callable[[Any], Any]) -> Callable[..., Any]:
        def find(*, lab: Lab, query: dict[str, Any], **address: Any) -> Any:
            return shaped(lab.ask(self.declared.path, **self.call(query, address).given))

        fields = [keyword("lab", Lab), keyword("query", Annotated[dict[str, Any], Depends(query_of(self.asked))])]
        find.__signature__ = inspect.Signature([*fields, *self.path_fields])  # type: ignore[attr-defined]
        return find

    def _subject(self, given: Mapping[str, Any]) -> str:
        """A job outlives an erasure, so a title that has no place for a subject gets none that could name somebody."""
        if "{}" not in self.declared.doing:
            return "the store"
        first = given.get("name") or given.get(next(iter(self.declared.parameters))) or "every finding"
        noun = "analysis" if self.declared.topic.noun == "analysis" else "run"
        return listing(
            f"{noun} {part}" if isinstance(part, int) else part.name if isinstance(part, Path) else part
            for part in (first if isinstance(first, list) else [first])
        )


def tag(address: str) -> str:
    return address.split("/")[1].replace("-", " ").capitalize()


def _json_route(find: Callable[..., Any], shown: Callable[[Window, Any], object]) -> Callable[..., Any]:
    def as_json(found: Annotated[Any, Depends(find)], paging: Paging) -> Any:
        return shown(paging, found)

    return as_json


def publish_files(router: APIRouter, address: str, find: Callable[..., Report]) -> None:
    """Below a single thing's address are its tables, its figures and its report."""
    found, file = Depends(find), {"tags": [tag(address)], **A_FILE}

    @router.get(address + "/tables/{table}.{format}", **file)
    def table(report: Annotated[Report, found], table: Name, format: TableFormat) -> Response:
        """One whole table as a file."""
        tables = report.findings.tables
        if table not in tables:
            raise NotFoundError(f"There is no table {table!r}. Choose from: {listing(tables, 20) or 'none'}.")
        return download(table_bytes(tables[table], f".{format}"), f"{report.title} {table}", format)

    @router.get(address + "/figures/{figure}.{format}", **file)
    def figure(
        lab: Lab,
        report: Annotated[Report, found],
        figure: Name,
        format: FigureFormat,
        look: Look,
        narrow: Narrow = False,
    ) -> Response:
        """One figure."""
        look = {"width": PHONE_MM} | look if narrow else look
        image = lab.drawings.image(report.findings, figure, format, *look.items())
        return download(image, f"{report.title} {figure}", format)

    @router.get(address + "/report.html", **file)
    def page(lab: Lab, report: Annotated[Report, found]) -> Response:
        """One self-contained HTML file."""
        with lab.drawings.lock:
            return download(report.html(), report.title, "html")

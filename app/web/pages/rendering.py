"""Templates as responses."""

import secrets
from collections.abc import Callable
from functools import cache
from typing import Annotated, Any
from urllib.parse import quote, urlencode

import pandas as pd
from fastapi import Depends, Query, Request, Response
from fastapi.responses import HTMLResponse, JSONResponse
from jinja2 import ChoiceLoader, Environment, PackageLoader

from cellbasis.analysis.studies.wording import and_list
from cellbasis.api.reports import Report
from cellbasis.api.verbs import Parameter, find, parameters
from cellbasis.core.messages import by_weight
from cellbasis.core.options import BUILT_IN
from cellbasis.ingest.options import ReadKeywords
from cellbasis.report import html
from cellbasis.report.wording import CHOICES, choice
from cellbasis.web.service import Lab, Service, Who
from cellbasis.web.wording import as_html, for_api, job_title, offers_a_button, result_page

RUN = find("cellbasis.api.deconvolution.estimate").parameters
DESIGN = {name: part for name, part in find("store.reports.run").parameters.items() if name != "run"}


@cache
def environment() -> Environment:
    made = html.new_environment(ChoiceLoader([PackageLoader("cellbasis.web"), PackageLoader("cellbasis.report")]))
    made.filters |= {"segment": segment, "worded": as_html, "rows": rows, "zip": zip, "and_list": and_list}
    made.filters |= {"choices": worded_choices, "by_weight": by_weight}
    made.tests["offers_a_button"] = offers_a_button
    made.globals |= {
        "job_title": job_title,
        "result_page": result_page,
        "built_in": BUILT_IN,
        "run_fields": {name: part for name, part in RUN.items() if name not in ("data", "basis")},
        "read_fields": {name: RUN[name] for name in ReadKeywords.__annotations__},
        "design_fields": DESIGN,
        "look_fields": parameters(Report.figures),
        "fields_of": lambda path: find(path).parameters,
    }
    return made


def worded_choices(field: Parameter) -> list[tuple[str, str]]:
    """Each value with its words, in the order of the wordings, which puts the usual one first."""
    ordered = [*(value for value in CHOICES.get(field.name, {}) if value in field.choices), *field.choices]
    return [(value, choice(value, field.name)) for value in dict.fromkeys(ordered)]


def segment(name: object) -> str:
    """A name as one part of an address."""
    return quote(str(name), safe="@")


def rows(table: pd.DataFrame) -> list[dict[str, Any]]:
    """With None for what is missing."""
    return list(table.astype(object).where(table.notna(), None).to_dict("records"))


def render(request: Request, template: str, /, **context: Any) -> str:
    def link(**changes: Any) -> str:
        """This page's address, with other values in its query."""
        kept = [pair for pair in request.query_params.multi_items() if pair[0] not in ("token", "done", *changes)]
        return f"{quote(request.scope['path'][1:], safe='/@')}?{urlencode([*kept, *changes.items()])}"

    lab: Service = request.app.state.service
    shared = {"visitor": request.state.caller, "query": request.query_params, "link": link, "page": 1}
    shared |= {"upload_limit": lab.uploads.limit, "figures": lab.drawings.names, "done": None, "tray": []}
    return environment().get_template(template).render(shared | context)


Show = Callable[..., Response]


async def _show(
    request: Request,
    lab: Lab,
    caller: Who,
    page: Annotated[int, Query(ge=1, lt=2**31)] = 1,
    done: Annotated[int | None, Query()] = None,
) -> Show:
    """`done` is the job that led here, whose notes the page then shows."""

    def show(template: str, status: int = 200, /, **context: Any) -> Response:
        led_here = lab.jobs.get(done) if done else None
        if led_here:
            lab.jobs.mark_seen(led_here)
        tray = [job for job in lab.jobs.unseen(caller) if job.id != context.get("watched")]
        return HTMLResponse(render(request, template, page=page, done=led_here, tray=tray, **context), status)

    return show


Page = Annotated[Show, Depends(_show)]


def refusal(request: Request, status: int, message: str) -> Response:
    """JSON for a program or a page's script, and a page for whoever followed a link."""
    headers = {"WWW-Authenticate": "Bearer"} if status == 401 else {}
    if request.headers.get("x-wording") == "page":
        return JSONResponse({"error": for_api(message), "html": as_html(message)}, status, headers)
    is_browser = "text/html" in request.headers.get("accept", "")
    if request.scope["path"].startswith(("/api/", "/openapi.json")) and not is_browser:
        return JSONResponse({"error": for_api(message)}, status, headers)
    if hasattr(request.state, "caller"):
        return HTMLResponse(render(request, "error.html", code=status, message=message), status)
    # A stranger gets no other file from this server, so this page holds its own style and script.
    nonce = secrets.token_urlsafe(16)
    headers["Content-Security-Policy"] = (
        f"default-src 'none'; script-src 'nonce-{nonce}'; style-src 'nonce-{nonce}'; img-src data:; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    )
    template = environment().get_template("signin.html")
    return HTMLResponse(
        template.render(code=status, message=message, nonce=nonce, query=request.query_params), status, headers
    )

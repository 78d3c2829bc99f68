"""Templates as responses."""

import re
import secrets
from functools import cache
from typing import Any, get_args
from urllib.parse import quote, urlencode

from fastapi import Request, Response
from fastapi.responses import HTMLResponse, JSONResponse
from jinja2 import ChoiceLoader, Environment, PackageLoader
from markupsafe import Markup, escape

from cellbasis.core.options import BUILT_IN, Level, Log, Unit
from cellbasis.deconv.protocols import PROTOCOLS
from cellbasis.deconv.solvers import METHODS
from cellbasis.registry.builders import BUILDERS
from cellbasis.report import html

CHOICES = {
    "units": get_args(Unit),
    "logs": get_args(Log),
    "levels": get_args(Level),
    "methods": METHODS,
    "protocols": tuple(PROTOCOLS),
    "builders": tuple(BUILDERS),
}


@cache
def environment() -> Environment:
    made = html.new_environment(ChoiceLoader([PackageLoader("cellbasis.web"), PackageLoader("cellbasis.report")]))
    made.filters |= {"segment": lambda name: quote(str(name), safe="@"), "worded": _worded}
    made.tests["done_by_a_button"] = re.compile("cellbasis basis (rebuild|promote) ").search
    made.globals |= {"choices": CHOICES, "built_in": BUILT_IN}
    return made


def page(request: Request, template: str, status: int = 200, /, **context: Any) -> HTMLResponse:
    def link(**changes: Any) -> str:
        """This page's address, with other values in its query."""
        query = {name: text for name, text in request.query_params.items() if name not in ("token", "done")} | changes
        return f"{quote(request.scope['path'][1:], safe='/@')}?{urlencode(query)}"

    shared = {"visitor": request.state.caller, "query": request.query_params, "link": link}
    shared["upload_limit"] = request.app.state.service.uploads.limit
    return HTMLResponse(environment().get_template(template).render(shared | context), status)


def refusal(request: Request, status: int, message: str) -> Response:
    """JSON for the API, and otherwise a page."""
    headers = {"WWW-Authenticate": "Bearer"} if status == 401 else {}
    if request.scope["path"].startswith(("/api/", "/openapi.json")):
        return JSONResponse({"error": message}, status, headers)
    if hasattr(request.state, "caller"):
        return page(request, "error.html", status, code=status, message=message)
    # A stranger gets no other file from this server, so this page holds its own style and script.
    nonce = secrets.token_urlsafe(16)
    headers["Content-Security-Policy"] = (
        f"default-src 'none'; script-src 'nonce-{nonce}'; style-src 'nonce-{nonce}'; img-src data:; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    )
    text = environment().get_template("signin.html").render(code=status, message=message, nonce=nonce)
    return HTMLResponse(text, status, headers)


def _worded(message: str) -> Markup:
    """A message that was written for the command line: commands are set as code, and options named as in a form."""
    parts = message.split("`")
    for place, part in enumerate(parts):
        spoken = re.sub(r"(?<![\w-])--([a-z][a-z-]*)", r"the “\1” option", part)
        parts[place] = Markup("<code>%s</code>") % part if place % 2 else escape(spoken)
    return Markup().join(parts)

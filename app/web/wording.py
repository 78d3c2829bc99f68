"""Cures in the service's own terms: a form's field or a link for the pages, and a field or a route for the API."""

import json
from urllib.parse import quote

from markupsafe import Markup

from cellbasis.api.options.design import DesignKeywords
from cellbasis.api.options.run import RunKeywords
from cellbasis.core.keywords import declared
from cellbasis.core.messages import Cure, Option, Verb, worded
from cellbasis.report.wording import as_message, in_words, option_label

SECTIONS = {
    "basis": ("matrices", "bases"),
    "cohort": ("cohorts", "cohorts"),
    "dataset": ("datasets", "datasets"),
    "runs": ("runs", "runs"),
}
"""For each group of verbs, the pages and the routes of the things that it acts on."""

PLACES: dict[str, tuple[str | None, str | None]] = {
    "basis build": ("matrices#build", "POST /api/bases"),
    "basis fetch": ("matrices#published", "POST /api/bases/{}/fetch"),
    "basis import": ("matrices#published", "POST /api/bases/import"),
    "basis list": ("matrices", "GET /api/bases"),
    "basis status": ("matrices", "GET /api/status"),
    "cohort add": ("add-cohort", "POST /api/cohorts"),
    "cohort list": ("cohorts", "GET /api/cohorts"),
    "compare": ("history", "POST /api/runs/{}/groups"),
    "dataset add": ("add-dataset", "POST /api/datasets"),
    "dataset list": ("datasets", "GET /api/datasets"),
    "deconvolve": ("./", "POST /api/runs"),
    "differential": ("history", "POST /api/runs/{}/differential"),
    "donor-column": ("maintenance#settings", "POST /api/settings"),
    "erase": ("maintenance#erase", "POST /api/erasures"),
    "evaluate accuracy": ("evaluations#score", "POST /api/evaluations"),
    "evaluate list": ("evaluations", "GET /api/evaluations"),
    "import": ("maintenance#import", "POST /api/imports"),
    "log": ("activity", "GET /api/log"),
    "meta": ("meta", "POST /api/meta"),
    "runs analyses": ("analyses", "GET /api/analyses"),
    "runs list": ("history", "GET /api/runs"),
    "types add": ("cell-types#add", "POST /api/cell-types"),
    "types list": ("cell-types", "GET /api/cell-types"),
    "verify": ("maintenance#verify", "POST /api/verifications"),
}
"""The page and the route of each verb that does not act on one such thing."""


def field_label(name: str) -> str:
    shared = declared(DesignKeywords) | declared(RunKeywords)
    return shared[name][1].label if name in shared else option_label(name)


def as_html(text: str) -> Markup:
    """A message for a page. The page's script turns an option into a link to its field, if the page has that."""
    parts = as_message(text).parts
    return Markup().join(part if isinstance(part, str) else _on_page(part) for part in parts)


def for_api(text: str) -> str:
    return str.__str__(worded(as_message(text), in_api))


def in_api(cure: Cure) -> str:
    if isinstance(cure, Option):
        return json.dumps(cure.name) + ("" if cure.value is None else f": {json.dumps(cure.value)}")
    route = _places(cure)[1]
    return f"`{route}`" if route else in_words(cure)


def _on_page(cure: Cure) -> Markup:
    if isinstance(cure, Option):
        words = in_words(cure, field_label(cure.name))
        return Markup('<span data-field="{}" data-value="{}">{}</span>').format(cure.name, cure.value or "", words)
    page = _places(cure)[0]
    return Markup('<a href="{}">{}</a>').format(page, in_words(cure)) if page else Markup.escape(in_words(cure))


def _places(verb: Verb) -> tuple[str | None, str | None]:
    subject = quote(verb.arguments[0], safe="@") if verb.arguments else ""
    if verb.words in PLACES:
        page, route = PLACES[verb.words]
        return page, route and route.format(subject or "NAME")
    group, _, action = verb.words.partition(" ")
    if group not in SECTIONS:
        return None, None
    pages, routes = SECTIONS[group]
    address = f"/api/{routes}/{subject or 'NAME'}"
    route = f"GET {address}" if action in ("show", "export") else f"POST {address}/{action}"
    route = route.replace("POST", "GET") if action == "compare" else route
    if not subject:
        return "history" if group == "runs" else pages, route
    return f"{pages}/{subject}#{action}", route

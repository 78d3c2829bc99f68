"""Verbs in the service's own terms: a cure as a field, a link or a route, and a job's title and page."""

import json
from functools import cache
from typing import TYPE_CHECKING
from urllib.parse import quote

from markupsafe import Markup

from cellbasis.api.verbs import Declaration, every_verb, find
from cellbasis.core.messages import Cure, Message, Option, Verb, worded
from cellbasis.report.wording import in_words, option_label

if TYPE_CHECKING:
    from cellbasis.web.jobs.queue import Job

SETTINGS = "cellbasis.web.api.special.settings"
HAS_A_BUTTON = ("basis compare", "basis promote", "basis rebuild")


@cache
def _verbs() -> dict[str, Declaration]:
    """By their words. Where two have the same, the one that is served."""
    return {found.words: found for found in sorted((find(SETTINGS), *every_verb()), key=lambda verb: bool(verb.routes))}


@cache
def _labels() -> dict[str, str]:
    parameters = (part for words in ("compare", "deconvolve") for part in _verbs()[words].parameters.values())
    return {part.name: part.meaning.label for part in parameters}


def as_html(text: str) -> Markup:
    """A message for a page. The page's script turns an option into a link to its field, if the page has that."""
    return Markup().join(part if isinstance(part, str) else _on_page(part) for part in Message(text).parts)


def for_api(text: str) -> str:
    return str.__str__(worded(text, in_api))


def in_api(cure: Cure) -> str:
    if isinstance(cure, Option):
        return json.dumps(cure.name) + ("" if cure.value is None else f": {json.dumps(cure.value)}")
    declared = _verbs().get(cure.words)
    if not (declared and declared.routes):
        return in_words(cure, declared.label if declared else None)
    method, address = declared.routes[0]
    start, brace, rest = address.partition("{")
    return f"`{method} /api{start}{(_subject(cure) or 'NAME') * bool(brace)}{rest.partition('}')[2]}`"


def job_title(kind: str, subject: str) -> str:
    declared = _verbs().get(kind.removesuffix(" preview"))
    title = (declared.doing if declared else f"{kind.capitalize()}: {{}}").format(subject)
    return f"{title} (a preview)" if kind.endswith(" preview") else title


def result_page(job: "Job") -> str | None:
    """None for a job whose outcome belongs in the form that started it, as a preview's does."""
    declared = _verbs().get(job.kind)
    if job.state != "done" or declared is None or declared.page == "":
        return None
    values = {name: value for name, value in job.report.record.items() if value is not None}
    values |= {"job": job.id, "subject": job.subject, "result": values.get("ref") or values.get("name") or job.subject}
    address = declared.page or f"{declared.topic.pages}/{{result}}?done={{job}}"
    try:
        return address.format_map({name: quote(str(value), safe="@") for name, value in values.items()})
    except KeyError:  # nothing was recorded
        return f"jobs/{job.id}"


def offers_a_button(note: str) -> bool:
    """Whether a note only asks for what a button on the page does."""
    return any(isinstance(cure, Verb) and cure.words in HAS_A_BUTTON for cure in Message(note).cures)


def _on_page(cure: Cure) -> Markup:
    if isinstance(cure, Option):
        words = in_words(cure, _labels().get(cure.name) or option_label(cure.name))
        return Markup('<span data-field="{}" data-value="{}">{}</span>').format(cure.name, cure.value or "", words)
    declared = _verbs().get(cure.words)
    if declared is None:
        return Markup.escape(in_words(cure))
    words, pages = in_words(cure, declared.label), declared.topic.pages
    page = declared.form or (f"{pages}/{_subject(cure)}#{declared.action}" if pages and cure.arguments else pages)
    return Markup('<a href="{}">{}</a>').format(page, words) if page else Markup.escape(words)


def _subject(verb: Verb) -> str:
    return quote(verb.arguments[0], safe="@") if verb.arguments else ""

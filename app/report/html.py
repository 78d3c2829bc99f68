"""Reports: one HTML file each, with its style and figures inside and no script."""

from base64 import b64encode
from collections.abc import Mapping, Sequence
from typing import Any

from jinja2 import BaseLoader, Environment, PackageLoader, StrictUndefined

from cellbasis.analysis.studies.wording import counted
from cellbasis.core.messages import Weight, as_note
from cellbasis.core.records import Findings
from cellbasis.registry import software
from cellbasis.report import answers, tables, wording

FILTERS = (
    *(wording.figure_title, wording.heading, wording.kind_title, wording.table_title),
    *(tables.cell, counted, tables.fact_texts, tables.sheet_text, tables.shown_tables, tables.table_text),
    *(answers.contrast_title, answers.estimates_caption, wording.choice),
)


def findings_report(title: str, findings: Sequence[Findings], facts: Mapping[str, Any] | None = None) -> str:
    """Any warnings and the answer; then the figures, tables and notes of each; then `facts` about their making."""
    facts, sections = dict(facts or {}), [(part, _images(part)) for part in findings]
    template = new_environment(PackageLoader("cellbasis.report")).get_template("report.html")
    header = facts.pop("header", {})
    return template.render(title=title, sections=sections, header=header, facts=facts, captions=wording.CAPTIONS)


def _images(findings: Findings) -> dict[str, tuple[str, bool]]:
    """Each figure, and whether it bears a title. Not inline SVG, where one drawing's ids clash with the next's."""
    from cellbasis.report.figures import figure_bytes, figures

    drawn = figures(findings).items()
    return {name: (b64encode(figure_bytes(each, "svg")).decode(), bool(each.get_suptitle())) for name, each in drawn}


def new_environment(loader: BaseLoader) -> Environment:
    """What the templates of reports and pages can use. Whatever they print is escaped."""
    made = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, lstrip_blocks=True)
    made.filters |= {function.__name__: function for function in FILTERS}
    made.filters |= {"worded": wording.spoken, "read_notes": answers.SortedNotes}
    made.tests["warning"] = lambda note: as_note(note).weight > Weight.ANSWER
    made.globals["software"] = software()
    return made

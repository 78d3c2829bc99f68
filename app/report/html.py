"""Reports: one HTML file each, with its style and figures inside and no script."""

from base64 import b64encode
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from jinja2 import BaseLoader, Environment, PackageLoader, StrictUndefined

from cellbasis.core.records import Findings
from cellbasis.registry.store.software import software
from cellbasis.report.tables import cell, heading, percent_columns, shown


def findings_report(
    title: str,
    findings: Sequence[Findings],
    facts: Mapping[str, Any] | None = None,
    *,
    captions: Mapping[str, tuple[str, str]] | None = None,
    hidden: Collection[str] = (),
) -> str:
    """The notes, figures and tables of each of these findings, below any `facts` about how they were made.

    `captions` gives a heading and a sentence by kind. Tables named in `hidden` only feed the figures.
    """
    from cellbasis.report.figures import figure_bytes, figures

    def images(part: Findings) -> dict[str, str]:
        """Not inline SVG, where the ids in one drawing would clash with those in the next."""
        drawn = figures(part) if part.tables else {}
        return {name: b64encode(figure_bytes(figure, "svg")).decode() for name, figure in drawn.items()}

    template = new_environment(PackageLoader("cellbasis.report")).get_template("report.html")
    sections = [(part, images(part)) for part in findings]
    return template.render(title=title, sections=sections, facts=facts or {}, captions=captions or {}, hidden=hidden)


def new_environment(loader: BaseLoader) -> Environment:
    """What the templates of reports and pages can use. Whatever they print is escaped."""
    made = Environment(
        loader=loader,
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    made.filters |= {"cell": cell, "heading": heading, "shown": shown, "percent_columns": percent_columns}
    made.globals["software"] = software()
    return made

"""Figures of whatever a verb gave back."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, TypeAlias, Unpack

import pandas as pd

from cellbasis.api.reports import Report
from cellbasis.core.basis import Basis, NamedBasis
from cellbasis.core.errors import InputError
from cellbasis.core.keywords import spelt_out
from cellbasis.core.records import Findings, Record
from cellbasis.core.results import Deconvolution, Settings
from cellbasis.report import summaries
from cellbasis.report.wording import FigureKeywords

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Result: TypeAlias = pd.DataFrame | Deconvolution | Basis | NamedBasis | Findings | Report | Record


@spelt_out
def figures(subject: Result, **look: Unpack[FigureKeywords]) -> "dict[str, Figure]":
    """Draw a result. It needs no store.

    Args:
        subject: The table of `deconvolve`, `compare` or `store.runs.estimates`; or any other result, or a matrix.

    Returns:
        Matplotlib figures by name, the main one first. There are none for a record that has nothing to draw.

    Example:
        >>> main, *others = cellbasis.figures(cellbasis.deconvolve("expression.tsv")).values()
        >>> main.savefig("cells.pdf")
    """
    from cellbasis.report.figures import figures as draw

    return draw(_findings(subject), look)


def _findings(subject: Result) -> Findings:
    match subject:
        case Findings():
            return subject
        case Report():
            return subject.findings
        case Deconvolution():
            return summaries.run_findings(subject)
        case Basis():
            return summaries.basis_findings(subject)
        case NamedBasis():
            return summaries.basis_findings(subject.basis)
        case pd.DataFrame():
            return _table_findings(subject)
        case Mapping():
            parts = (subject.get(name) for name in ("findings", "estimates", "basis"))
            drawn = next((part for part in parts if isinstance(part, Findings | pd.DataFrame | Basis)), None)
            return Findings("record", {}) if drawn is None else _findings(drawn)
    raise InputError(f"A {type(subject).__name__} cannot be drawn. Give a result of cellbasis.")


def _table_findings(table: pd.DataFrame) -> Findings:
    if "fit_flags" in table and "cell_type" not in table:
        fit = table.loc[:, table.columns.str.startswith("fit_")].fillna({"fit_flags": ""})
        proportions = table.drop(columns=fit.columns).select_dtypes("number")
        coverage = pd.DataFrame(columns=["cell_type", "markers", "found"])
        is_absolute = bool(table.attrs.get("absolute"))
        return summaries.run_findings(Deconvolution(proportions, proportions, is_absolute, fit, coverage, Settings()))
    if {"run_id", "cell_type", "proportion"} <= set(table.columns):
        return Findings("estimates", {"estimates": table})
    if {"cell_type", "difference", "q"} <= set(table.columns):
        return Findings("comparison", {"differences": table})
    raise InputError("This table cannot be drawn. Give one from deconvolve, compare or the estimates of past runs.")

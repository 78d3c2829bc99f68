"""The figures of any findings, and saving them."""

import io
import threading
from collections.abc import Sequence
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib import rc_context
from matplotlib.figure import Figure

from cellbasis.core.celltypes import CellTypeTree
from cellbasis.core.keywords import as_texts
from cellbasis.core.messages import InputError, Option, listing
from cellbasis.core.options import FIGURE_FORMATS
from cellbasis.core.records import Findings
from cellbasis.ingest.sheets.labels import match_label
from cellbasis.report.plots.style import INK, PAGE_INCHES, levels, page_width, plain
from cellbasis.report.wording import FigureKeywords

PLOT_MODULES = ("run", "studies", "registry", "evaluation", "atlas")
"""Findings of the kind `disease-bias` are drawn by the function `disease_bias_figures`, in whichever has one."""
MM, LEAST_MM, MOST_MM = 25.4, 70, 500
NAMED_COLUMNS = ["group", "reference", "time", "cell_type", "share_of", "cohort"]
SCREEN_DPI, PRINT_DPI = 150, 300
NO_DATES = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}
"""So that the same figure is the same file."""
_PDF_FONTS = threading.Lock()


def figures(findings: Findings, look: FigureKeywords | None = None) -> dict[str, Figure]:
    """Matplotlib figures by name, the main one first."""
    look = look or {}
    inches = (look.get("width") or PAGE_INCHES * MM) / MM
    if not LEAST_MM <= inches * MM <= MOST_MM:
        raise InputError("A figure's ", Option("width"), f" is from {LEAST_MM} to {MOST_MM} mm.")
    modules = (import_module(f"cellbasis.report.plots.{name}") for name in PLOT_MODULES)
    every = (getattr(module, f"{findings.kind.replace('-', '_')}_figures", None) for module in modules)
    if not findings.tables or (draw := next(filter(None, every), None)) is None:
        return {}
    page_width.set(inches)
    drawn: dict[str, Figure] = draw(_renamed(_chosen(findings, as_texts(look.get("show"))), look))
    for figure in drawn.values():
        _reword(figure, look)
    return drawn


def _chosen(findings: Findings, wanted: Sequence[str]) -> Findings:
    """Only these cell types' rows, in this order. The other types' columns are then not drawn."""
    if not wanted:
        return findings
    typed = {name: table for name, table in findings.tables.items() if "cell_type" in table}
    present = list(dict.fromkeys(name for table in typed.values() for name in table["cell_type"]))
    tree = CellTypeTree.builtin()
    known = {match_label(name, tree): name for name in present[::-1]} | {name.casefold(): name for name in present}
    order = [known.get(text.casefold()) or known.get(match_label(text, tree) or "") for text in wanted]
    if None in order:
        raise InputError(f"There is no {wanted[order.index(None)]!r} to draw. Choose from {listing(present, 30)}.")
    for name, table in typed.items():
        places = table["cell_type"].map({each: at for at, each in enumerate(order)}).dropna()
        typed[name] = table.loc[places.sort_values(kind="stable").index]
        typed[name].attrs["is_ordered"] = True
    return replace(findings, tables=findings.tables | typed)


def _renamed(findings: Findings, look: FigureKeywords) -> Findings:
    names = {old.strip(): new.strip() for old, _, new in (text.partition("=") for text in as_texts(look.get("rename")))}
    if not names:
        return findings
    tables, unused = {}, {*names}
    for name, table in findings.tables.items():
        tables[name] = table = table.rename(columns=names)
        for column in table.select_dtypes(exclude="number").columns.intersection(NAMED_COLUMNS):
            unused -= set(table[column])
            order = dict.fromkeys(names.get(old, old) for old in levels(table[column]))
            is_axis = name in ("samples", "groups", "estimates") and column in ("group", "time")
            is_axis &= (name, column) != ("samples", "group")  # whose order is the rows'
            table[column] = table[column].replace(names).astype(pd.CategoricalDtype(order) if is_axis else "str")
    if wrong := [*unused, *(old for old, new in names.items() if not new)]:
        raise InputError(f"Nothing in the figure can be renamed from {wrong[0]!r}. Write OLD=NEW, with a name in it.")
    return replace(findings, tables=tables)


def _reword(figure: Figure, look: FigureKeywords) -> None:
    main, size = figure.axes[0], dict[str, Any](fontsize=10, color=INK, wrap=True)
    is_shared = bool(figure.get_supxlabel() or figure.get_supylabel())
    if title := look.get("title"):
        figure.suptitle(plain(title), fontweight="bold", **size)
    if (below := look.get("x_label")) is not None:
        room_for_key = figure.get_supxlabel()[len(figure.get_supxlabel().rstrip()) :]
        (figure.supxlabel if is_shared else main.set_xlabel)(plain(below) + room_for_key, **size)
    if (beside := look.get("y_label")) is not None:
        (figure.supylabel if is_shared else main.set_ylabel)(plain(beside), fontsize=10, color=INK)


def figure_bytes(figure: Figure, format: str, dpi: int = SCREEN_DPI) -> bytes:
    if format not in FIGURE_FORMATS:
        raise InputError(f"A figure cannot be saved as {format!r}. Choose {' or '.join(FIGURE_FORMATS)}.")
    image = io.BytesIO()
    if format == "pdf":
        # Journals ask for TrueType fonts. Matplotlib's setting for them is shared by all threads.
        with _PDF_FONTS, rc_context({"pdf.fonttype": 42}):
            figure.savefig(image, format=format, dpi=dpi, metadata=NO_DATES[format])
    else:
        figure.savefig(image, format=format, dpi=dpi, metadata=NO_DATES.get(format))
    return image.getvalue()


def figure_files(findings: Findings, path: Path, look: FigureKeywords | None = None) -> dict[Path, bytes]:
    """The main figure under `path`, and each other one with its name added."""
    format = path.suffix.lower()[1:]
    return {
        path.with_stem(f"{path.stem}-{name}") if place else path: figure_bytes(figure, format, PRINT_DPI)
        for place, (name, figure) in enumerate(figures(findings, look).items())
    }

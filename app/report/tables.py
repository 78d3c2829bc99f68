"""Tables as text for people, the same in pages and reports."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd

from cellbasis.core.records import Findings

HEADINGS = {
    "n_samples": "Samples",
    "n_genes": "Genes",
    "n_cell_types": "Cell types",
    "created_at": "When (UTC)",
    "created_by": "By",
    "run_id": "Run",
    "fit_r": "Fit r",
    "fit_rmse": "Fit RMSE",
    "fit_p": "Fit p",
    "fit_flags": "Flags",
    "hedges_g": "Hedges'\N{NO-BREAK SPACE}g",
}
CAPITALS = {
    "rmse": "RMSE",
    "auroc": "AUROC",
    "mad": "MAD",
    "tpm": "TPM",
    "mrna": "mRNA",
    "tmm": "TMM",
    "sd": "SD",
    "qc": "QC",
}
FRACTIONS = {
    "run": ["median", "lowest", "highest", "low", "high"],
    "estimates": ["proportion"],
    "impact": ["before", "after", "mean_shift", "largest_shift", "difference_before", "difference_after"],
}
SYMBOLS = ("n", "p", "q", "r", "t")


@dataclass(frozen=True)
class Shown:
    """Some rows of a table, as text. `numeric` says which columns to align on the right."""

    columns: list[str]
    headings: list[str]
    numeric: list[bool]
    rows: list[list[str]]


def shown(table: pd.DataFrame, most: int, percent: Collection[str] = (), start: int = 0) -> Shown:
    """The columns named in `percent` hold fractions, and are shown as percentages."""
    head = table.iloc[start : start + most]
    head = head.reset_index(allow_duplicates=True) if any(head.index.names) else head
    numeric = [pd.api.types.is_any_real_numeric_dtype(dtype) for dtype in head.dtypes]
    writers = [_percentage if column in percent else cell for column in head.columns]
    rows = [[write(value) for write, value in zip(writers, row, strict=True)] for row in head.itertuples(index=False)]
    names = [str(column) for column in head.columns]
    # Past its first column, a table with a column for each cell type is headed by the user's own names.
    is_ours = all(map(_is_snake_case, names))
    headings = [heading(name) if is_ours or not at else HEADINGS.get(name, name) for at, name in enumerate(names)]
    return Shown(names, headings, numeric, rows)


def percent_columns(findings: Findings, table: str) -> list[str]:
    """Which columns of one of the tables are fractions of all cells."""
    if (findings.kind, table) == ("run", "estimates"):
        return list(findings.tables["cell_types"]["cell_type"])
    return FRACTIONS.get(findings.kind, [])


def _is_snake_case(name: str) -> bool:
    return name.isidentifier() and name.islower()


def _percentage(value: Any) -> str:
    return "" if pd.isna(value) else f"{value:z.2%}"


def cell(value: Any) -> str:
    """A value as text, with numbers to three significant digits or the nearest whole."""
    if isinstance(value, dict):
        return "; ".join(f"{name}: {text}" for name, part in value.items() if (text := cell(part)))
    if isinstance(value, list | tuple | np.ndarray):
        return ", ".join(map(cell, value))
    if pd.isna(value):
        return ""
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%d %H:%M}"
    if isinstance(value, Integral):
        return f"{int(value):,}"
    if isinstance(value, Real):
        size = abs(float(value))
        return f"{value:,.0f}" if size >= 99.95 or not size else f"{value:#.3g}" if size >= 1e-4 else f"{value:.1e}"
    return str(value)


def heading(name: str) -> str:
    """One of our own snake_case names as a heading. Any other name, such as a cell type's, stays as it is."""
    if name in HEADINGS or not _is_snake_case(name):
        return HEADINGS.get(name, name)
    first, *rest = [CAPITALS.get(word, word) for word in name.split("_")]
    return " ".join([first.capitalize() if first.islower() and first not in SYMBOLS else first, *rest])

"""Tables as text for people, the same in pages and reports. Shares are in percent, and their differences in points."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
from markupsafe import Markup

from cellbasis.core.messages import Message
from cellbasis.core.records import Findings
from cellbasis.report.headings import COLUMNS, MEANINGS, heading, is_snake_case
from cellbasis.report.wording import CHOICES, choice, spoken

ERRORS = re.compile(r"(baseline_)?(rmse|bias)(_low|_high|_before|_after|_method)?")
SHARES = {
    "accuracy": ("estimated", "measured"),
    "comparison": ("mean_group", "mean_reference"),
    "estimates": ("proportion", "low", "high"),
    "impact": ("before", "after"),
    "run": ("proportion", "median", "lowest", "highest", "low", "high"),
}
DIFFERENCES = {
    "comparison": ("difference", "low", "high"),
    "impact": ("mean_shift", "largest_shift", "difference_before", "difference_after"),
}
PROSE = ("answer", "details", "evidence", "note", "reason")
"""Columns of the program's own sentences, which release 0.1.0 sometimes stored with a flag in them."""
FOR_PROGRAMS = re.compile(r"df|seal|variance|\w+_hash")
FOR_DOWNLOAD = {"run": ("groups", "intervals", "flags"), "comparison": ("proportions", "samples")}
COLUMNS_ON_PAPER = 9


@dataclass(frozen=True)
class RowText:
    """`beneath` holds a second line for each cell, such as an interval."""

    cells: list[str]
    beneath: list[str]
    is_flagged: bool


@dataclass(frozen=True)
class TableText:
    """Some rows of a table. `numeric` says which columns to align on the right, and `key` explains some headings."""

    columns: list[str]
    headings: list[str]
    numeric: list[bool]
    rows: list[RowText]
    key: dict[str, str]

    @property
    def paper_blocks(self) -> list[list[int]]:
        """For a table too wide to print: groups of columns that fit, each led by the first."""
        if len(self.columns) <= COLUMNS_ON_PAPER:
            return []
        count = -(-(len(self.columns) - 1) // (COLUMNS_ON_PAPER - 1))
        return [[0, *block.tolist()] for block in np.array_split(np.arange(1, len(self.columns)), count)]


def table_text(source: Findings | pd.DataFrame, name: str, most: int, start: int = 0) -> TableText:
    """`source` is a table, or findings with the `name` of one of theirs. Columns that say nothing are left out."""
    findings = source if isinstance(source, Findings) else Findings("", {name: source})
    table = findings.tables[name]
    table = table.reset_index(allow_duplicates=True) if any(table.index.names) else table
    cell_types = _cell_type_columns(findings, name)
    is_wanted = [column in cell_types or _says_something(str(column), values) for column, values in table.items()]
    head = table.iloc[start : start + most, np.flatnonzero(is_wanted)]
    names = [str(column) for column in head.columns]
    in_points = {*filter(ERRORS.fullmatch, names), *_differences(findings)}
    shares = {*cell_types, *SHARES.get(findings.kind, ())}
    writers = [_writer(column, column in shares, column in in_points) for column in names]
    # Past its first column, a table with a column for each cell type is headed by the user's own names.
    is_ours = all(map(is_snake_case, names)) and not cell_types
    headings = [
        heading(column) if is_ours or not at else COLUMNS.get(column, column) for at, column in enumerate(names)
    ]
    key = {title: MEANINGS[column] for column, title in zip(names, headings, strict=True) if column in MEANINGS}
    headings = [title + " (points)" * (column in in_points) for column, title in zip(names, headings, strict=True)]
    intervals = _intervals(findings, head) if name == "estimates" else {}
    rows = []
    for values in head.itertuples(index=False):
        cells = [write(value) for write, value in zip(writers, values, strict=True)]
        beneath = [intervals.get((values[0], column), "") for column in names]
        rows.append(RowText(cells, beneath, "fit_flags" in names and bool(cells[names.index("fit_flags")])))
    return TableText(names, headings, [pd.api.types.is_any_real_numeric_dtype(kind) for kind in head.dtypes], rows, key)


def is_shown(findings: Findings, name: str) -> bool:
    return name != "sheet" and name not in FOR_DOWNLOAD.get(findings.kind, ())


def _cell_type_columns(findings: Findings, name: str) -> set[str]:
    if (findings.kind, name) == ("run", "estimates"):
        return set(findings.tables["cell_types"]["cell_type"])
    return set(findings.tables[name].columns[1:]) if name == "measurements" else set()


def _differences(findings: Findings) -> tuple[str, ...]:
    is_log_ratio = findings.kind == "comparison" and "p_plain" in findings.table
    return () if is_log_ratio else DIFFERENCES.get(findings.kind, ())


def _says_something(name: str, values: pd.Series) -> bool:
    if FOR_PROGRAMS.fullmatch(name):
        return False
    filled = values.dropna()
    return bool(len(filled)) and not (pd.api.types.is_string_dtype(filled) and filled.eq("").all())


def _intervals(findings: Findings, head: pd.DataFrame) -> dict[tuple[str, str], str]:
    if "intervals" not in findings.tables:
        return {}
    table = findings.tables["intervals"]
    table = table[table["sample"].isin(head["sample"])].dropna(subset=["low", "high"])
    return {(row.sample, row.cell_type): f"{100 * row.low:z.1f}–{100 * row.high:z.1f}" for row in table.itertuples()}


def _writer(column: str, is_share: bool, is_points: bool) -> Callable[[Any], str]:
    if is_points:
        return lambda value: "" if pd.isna(value) else f"{100 * value:z.1f}"
    if is_share:
        return percentage
    if column == "fit_flags":
        return lambda flags: ", ".join(dict.fromkeys(map(flag_words, filter(None, cell(flags).split(";")))))
    if column in CHOICES:
        return partial(_in_words, column)
    if column in PROSE:
        return lambda value: spoken(value) if isinstance(value, str) else cell(value)
    return cell


def _in_words(column: str, value: Any) -> str:
    return choice(cell(value), column)


def flag_words(flag: str) -> str:
    """`few_markers:B cell` as "few markers (B cell)"."""
    kind, _, cell_type = flag.partition(":")
    return kind.replace("_", " ") + f" ({cell_type})" * bool(cell_type)


def percentage(value: Any) -> str:
    return "" if pd.isna(value) else f"{value:z.1%}"


def counted(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def fact_texts(record: Mapping[str, Any]) -> dict[str, str]:
    """A record's values in words, by their headings, without those that are empty."""
    texts = {
        heading(name): value if isinstance(value, Markup) else _writer(name, False, False)(value)
        for name, value in record.items()
    }
    return {name: text for name, text in texts.items() if text}


def cell(value: Any) -> str:
    """A value as text, with numbers to three significant digits or the nearest whole."""
    if isinstance(value, Mapping):
        return "; ".join(f"{name}: {text}" for name, part in value.items() if (text := cell(part)))
    if isinstance(value, list | tuple | np.ndarray):
        return ", ".join(map(cell, value))
    if isinstance(value, str):
        return spoken(value) if isinstance(value, Message) else value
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

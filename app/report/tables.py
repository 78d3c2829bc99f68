"""Values and tables as text, the same in pages and reports. Shares are in percent, and their differences in points."""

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

from cellbasis.analysis.evaluation.wording import ERROR_COLUMN
from cellbasis.analysis.studies.gates import RATIO
from cellbasis.analysis.studies.impact import IN_WORDS
from cellbasis.analysis.studies.result import SIGNIFICANCE
from cellbasis.analysis.studies.wording import IN_LOGS
from cellbasis.core.celltypes import CellTypeTree
from cellbasis.core.flags import UNMEASURED
from cellbasis.core.messages import Message, of_kind
from cellbasis.core.records import Findings
from cellbasis.ingest.sheets.labels import match_label
from cellbasis.report.summaries import run_cautions, stand_out
from cellbasis.report.wording import CHOICES, COLUMNS, MEANINGS, choice, heading, is_snake_case, spoken

TYPES = ("cell_type", "share_of")
SHARES = {
    "accuracy": ("estimated", "measured"),
    "comparison": ("mean_group", "mean_reference"),
    "estimates": ("proportion",),
    "impact": ("before", "after"),
    "meta": ("mean_group", "mean_reference", "i2"),
    "run": ("proportion", "median", "lowest", "highest"),
}
DIFFERENCES = {
    "comparison": ("difference",),
    "impact": ("mean_shift", "largest_shift", "difference_before", "difference_after"),
    "meta": ("difference",),
}
SAID_ONCE = ("group", "reference", "n_group", "n_reference", "n_cohorts", "method", "protocol", "fitted_on", "relative")
"""Columns that go below the table if every row has the same value."""
FOR_PROGRAMS = re.compile(r"caution|df|seal|variance|\w+_hash")
FOR_DOWNLOAD = {
    "run": ("groups", "intervals", "flags"),
    "comparison": ("proportions", "samples"),
    "atlas": ("all_genes", "curves", "merges", "profiles", "top_markers"),
}
"""Tables that only feed the figures, or that other tables already show."""
COLUMNS_ON_PAPER = 9


def cell(value: Any) -> str:
    """A value as text, with numbers to three significant digits or the nearest whole."""
    if isinstance(value, Mapping):
        texts = {name: cell(part) for name, part in value.items()}
        return "; ".join(f"{name}: {text}" for name, text in texts.items() if text)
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


def field_text(name: str, value: Any) -> str:
    """The value of a column or of a record's field, with codes as words."""
    return choice(cell(value), name) if name in CHOICES else plain_type(value) if name in TYPES else cell(value)


def plain_type(name: Any) -> str:
    """A published matrix's `CD14_positive_monocyte` as the tree says it, or else with spaces."""
    if not (isinstance(name, str) and "_" in name):
        return cell(name)
    return match_label(name, CellTypeTree.builtin()) or name.replace("_", " ")


def percentage(fraction: Any) -> str:
    return "" if pd.isna(fraction) else f"{fraction:z.1%}"


def points(fraction: Any) -> str:
    return "" if pd.isna(fraction) else f"{100 * fraction:z.1f}"


def fact_texts(record: Mapping[str, Any]) -> dict[str, str]:
    """A record's values in words, by their headings, without those that are empty."""
    texts = {name: value if isinstance(value, Markup) else field_text(name, value) for name, value in record.items()}
    return {heading(name): text for name, text in texts.items() if text}


@dataclass(frozen=True)
class RowText:
    """`beneath` holds a second line for each cell, such as an interval. `tone` is flagged, significant or empty."""

    cells: list[str]
    beneath: list[str]
    tone: str


@dataclass(frozen=True)
class TableText:
    """Some rows of a table. `numeric` says which columns to align on the right, and `key` explains the rest."""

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
    table = table.rename(columns=str).loc[:, lambda named: ~named.columns.duplicated()]
    bounds, cell_types = _bounds(table), _cell_type_columns(findings, name)
    repeated = table.filter(SAID_ONCE if findings.kind and len(table) > 1 else ()).dropna(axis=1)
    said_once = [column for column in repeated if repeated[column].nunique() == 1]
    hidden = {"fit_flags", UNMEASURED, *said_once, *(bound for pair in bounds.values() for bound in pair)}
    if "conclusion" in table:
        table = table.replace({"conclusion": IN_WORDS})
        hidden.add("changed")  # those rows are in bold
    names = [column for column in table if column not in hidden and _says_something(table[column])]

    in_points = {*filter(ERROR_COLUMN.fullmatch, names), *DIFFERENCES.get(findings.kind, ())}
    if of_kind(findings.notes, IN_LOGS.kind):  # log ratios are not in points
        in_points -= {"difference", "difference_before", "difference_after"}
    shares, head = {*cell_types, *SHARES.get(findings.kind, ())}, table.iloc[start : start + most]
    writers = {c: points if c in in_points else percentage if c in shares else partial(field_text, c) for c in names}
    cells = pd.DataFrame({column: list(map(write, head[column])) for column, write in writers.items()}, dtype=object)
    beneath = pd.DataFrame("", cells.index, cells.columns, dtype=object)
    for column in bounds.keys() & writers.keys():
        beneath[column] = [_interval(writers[column], *pair) for pair in head[list(bounds[column])].to_numpy()]
    for row in (at for at, parent in enumerate(head.get("share_of", ())) if parent == RATIO):  # which is no percentage
        for column in (shares | in_points) & writers.keys():
            cells.loc[row, column] = cell(head[column].iloc[row])
            if column in bounds:
                beneath.loc[row, column] = _interval(cell, *head[list(bounds[column])].iloc[row])
    if cell_types and "intervals" in findings.tables:
        beneath.update(_estimates_intervals(findings.tables["intervals"], head["sample"]))
    for row, types in enumerate(head.get(UNMEASURED, ())):
        beneath.loc[row, beneath.columns.intersection(types.split(";"))] = "not measured"
    if "fit_flags" in head and "sample" in cells:
        beneath["sample"] = list(map(_flag_words, head["fit_flags"].fillna("")))
    if "caution" in head and "cell_type" in cells:
        cells["cell_type"] += np.where(head["caution"].fillna("") != "", "*", "")

    titles = _titles(findings, names, cell_types)
    key = {title: MEANINGS[column] for column, title in titles.items() if column in MEANINGS}
    if bounds:
        key["Small numbers"] = "the 95% confidence interval."
    if RATIO in set(head.get("share_of", ())):
        key["A ratio's difference"] = "the log2 of its fold change."
    key |= {heading(column): f"{field_text(column, table[column].iloc[0])}." for column in said_once}
    tones = _tones(table)[start : start + most]
    return TableText(
        names,
        [title + " (points)" * (column in in_points) for column, title in titles.items()],
        [pd.api.types.is_any_real_numeric_dtype(table[column]) for column in names],
        list(map(RowText, cells.to_numpy().tolist(), beneath.to_numpy().tolist(), tones)),
        key,
    )


def shown_tables(findings: Findings) -> list[str]:
    """The tables that are for people, with what became of the findings first."""
    hidden = ("sheet", *FOR_DOWNLOAD.get(findings.kind.partition("-")[0], ()))
    names = [name for name in findings.tables if name not in hidden]
    return sorted(names, key=lambda name: name not in ("conclusions", "findings"))


def sheet_text(sheet: pd.DataFrame, most: int, start: int) -> TableText:
    """A sample sheet's columns are the user's own, so none of their names means anything here."""
    sheet = sheet.dropna(axis=1, how="all")
    names = [str(column) for column in sheet]
    rows = [RowText(list(map(cell, row)), [""] * len(names), "") for row in sheet.iloc[start : start + most].to_numpy()]
    titles = [heading(name) if name in ("sample", "cell_type", "label", "set_aside") else name for name in names]
    return TableText(names, titles, [False] * len(names), rows, {})


def _cell_type_columns(findings: Findings, name: str) -> set[str]:
    if (findings.kind, name) == ("run", "estimates"):
        return set(findings.tables["cell_types"]["cell_type"])
    return set(findings.tables[name].columns[1:]) if name == "measurements" else set()


def _titles(findings: Findings, names: list[str], cell_types: set[str]) -> dict[str, str]:
    """Past its first column, a table with a column for each cell type is headed by the user's own names."""
    is_ours = all(map(is_snake_case, names)) and not cell_types
    titles = {name: heading(name) if is_ours or name == names[0] else COLUMNS.get(name, name) for name in names}
    marked = run_cautions(findings) if findings.kind == "run" else {}
    return titles | {name: plain_type(name) + "*" * (name in marked) for name in cell_types & titles.keys()}


def _bounds(table: pd.DataFrame) -> dict[str, tuple[str, str]]:
    """The columns that have a confidence interval, and the two that hold it."""
    pairs = {column: (f"{column}_low", f"{column}_high") for column in table}
    if "p" in table and "low" in table:
        pairs[table.columns[table.columns.get_loc("low") - 1]] = ("low", "high")
    return {column: pair for column, pair in pairs.items() if set(pair) <= set(table)}


def _interval(write: Callable[[Any], str], low: float, high: float) -> str:
    return "" if pd.isna(low) or pd.isna(high) else f"{write(low)} to {write(high)}"


def _estimates_intervals(intervals: pd.DataFrame, samples: pd.Series) -> pd.DataFrame:
    rows = intervals[intervals["sample"].isin(samples)].dropna(subset=["low", "high"])
    rows = rows.assign(text=[f"{points(low)}–{points(high)}" for low, high in rows[["low", "high"]].to_numpy()])
    return rows.pivot(index="sample", columns="cell_type", values="text").reindex(samples).reset_index(drop=True)


def _tones(table: pd.DataFrame) -> list[str]:
    if "fit_flags" in table:
        return list(np.where(stand_out(table["fit_flags"].fillna("")), "flagged", ""))
    if "q" in table and pd.api.types.is_float_dtype(table["q"]):
        return list(np.where(table["q"] < SIGNIFICANCE, "significant", ""))
    if "conclusion" in table and "changed" in table:
        return list(np.where(table["changed"], "significant", ""))
    return [""] * len(table)


def _says_something(values: pd.Series) -> bool:
    filled = values.dropna()
    is_blank = filled.empty or (pd.api.types.is_string_dtype(filled) and filled.eq("").all())
    return not is_blank and not FOR_PROGRAMS.fullmatch(str(values.name))


def _flag_words(flags: str) -> str:
    """Each kind once: `few_markers:B cell;few_markers:NK cell` is "few markers"."""
    return ", ".join(dict.fromkeys(flag.partition(":")[0].replace("_", " ") for flag in flags.split(";")))

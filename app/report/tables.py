"""Tables as text for people, the same in pages and reports. Shares are in percent, and their differences in points."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from cellbasis.analysis.evaluation.wording import ERROR_COLUMN
from cellbasis.analysis.studies.gates import RATIO
from cellbasis.analysis.studies.impact import IN_WORDS
from cellbasis.analysis.studies.result import SIGNIFICANCE
from cellbasis.analysis.studies.wording import IN_LOGS
from cellbasis.core.flags import UNMEASURED
from cellbasis.core.notes import of_kind
from cellbasis.core.records import Findings
from cellbasis.report.headings import COLUMNS, MEANINGS, heading, is_snake_case
from cellbasis.report.summaries import stand_out
from cellbasis.report.values import cell, field_text, percentage, plain_type, points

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

Writer = Callable[[Any], str]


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
    if "conclusion" in table:
        table = table.replace({"conclusion": IN_WORDS})
    head, cell_types = table.iloc[start : start + most], _cell_type_columns(findings, name)
    bounds = _bounds(table)
    said_once = [column for column in SAID_ONCE if findings.kind and column in table and _is_constant(table[column])]
    hidden = {"fit_flags", UNMEASURED, *said_once, *(bound for pair in bounds.values() for bound in pair)}
    if "conclusion" in table:
        hidden.add("changed")  # those rows are in bold
    names = [column for column in table if column not in hidden and _says_something(table[column])]

    in_points = {*filter(ERROR_COLUMN.fullmatch, names), *_differences(findings)}
    shares = {*cell_types, *SHARES.get(findings.kind, ())}
    writers = {column: _writer(column, column in shares, column in in_points) for column in names}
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
    titles |= {name: plain_type(name) for name in cell_types & titles.keys()}
    described = findings.tables.get("cell_types", pd.DataFrame())
    if cell_types and "caution" in described:
        untrusted = described.loc[described["caution"] != "", "cell_type"]
        titles |= {name: f"{titles[name]}*" for name in untrusted if name in titles}
    return titles


def _bounds(table: pd.DataFrame) -> dict[str, tuple[str, str]]:
    """The columns that have a confidence interval, and the two that hold it."""
    pairs = {column: (f"{column}_low", f"{column}_high") for column in table}
    if "p" in table and "low" in table:
        pairs[table.columns[table.columns.get_loc("low") - 1]] = ("low", "high")
    return {column: pair for column, pair in pairs.items() if set(pair) <= set(table)}


def _interval(write: Writer, low: float, high: float) -> str:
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


def _differences(findings: Findings) -> tuple[str, ...]:
    """Those of log ratios are not in points."""
    is_log_ratio = bool(of_kind(findings.notes, IN_LOGS.kind))
    hidden = ("difference", "difference_before", "difference_after") if is_log_ratio else ()
    return tuple(column for column in DIFFERENCES.get(findings.kind, ()) if column not in hidden)


def _is_constant(values: pd.Series) -> bool:
    return len(values) > 1 and values.notna().all() and values.nunique() == 1


def _says_something(values: pd.Series) -> bool:
    filled = values.dropna()
    is_blank = filled.empty or (pd.api.types.is_string_dtype(filled) and filled.eq("").all())
    return not is_blank and not FOR_PROGRAMS.fullmatch(str(values.name))


def _writer(column: str, is_share: bool, is_points: bool) -> Writer:
    return points if is_points else percentage if is_share else partial(field_text, column)


def _flag_words(flags: str) -> str:
    """Each kind once: `few_markers:B cell;few_markers:NK cell` is "few markers"."""
    return ", ".join(dict.fromkeys(flag.partition(":")[0].replace("_", " ") for flag in flags.split(";")))

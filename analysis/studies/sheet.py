"""The columns of a sample sheet as groups or numbers."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from cellbasis.core.messages import InputError, Message, Option, listing

MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "-", "?")
CONTROLS = ("healthy", "control", "controls", "healthy control", "healthy controls", "normal", "ctrl", "hc")
"""Names that mark the group to compare against, or a healthy donor."""
BASELINES = ("baseline", "bl", "before", "pre", "untreated", "unstimulated", "placebo")
BEFORE = re.compile(r"pre[ _-]?(treat|vacc|op\b|dose|infect|therapy)")
DAY = re.compile(r"(?:d|day)?[ _.]?(-?\d+(?:\.\d+)?)[ _]?(?:d|days?)?")
SIGNED_NUMBER = re.compile(r"((?:^-|(?<=\bd)-|(?<=day)-|(?<= )-)?\d+(?:\.\d+)?)")


def column_name(samples: pd.DataFrame, name: str) -> str | None:
    """The sheet's own spelling of a column's name, if it has that column."""
    if name in samples:
        return name
    return next((column for column in samples if str(column).casefold() == name.casefold()), None)


def sheet_column(samples: pd.DataFrame, name: str) -> pd.Series:
    """A column of a sample sheet as text. Letter case makes no second group: the commonest spelling stands for all."""
    column = column_name(samples, name)
    if column is None:
        empty = Message("Give a sheet with ", Option("samples"), ".")
        cure = f"It has: {listing(samples.columns, 12)}." if len(samples.columns) else empty
        raise InputError(f"The sample sheet has no column {name!r}. ", cure)
    text = samples[column].astype("str").str.strip()
    folded = text.str.casefold()
    rarest_first = text.value_counts().sort_index().sort_values(kind="stable").index
    spellings = {spelling.casefold(): spelling for spelling in rarest_first}
    return folded.map(spellings).astype("str").mask(folded.isin(MISSING)).rename(column)


def values_by_column(conditions: Iterable[str]) -> dict[str, list[str]]:
    """The values that each column may have. A column that is named twice may have either."""
    columns: dict[str, list[str]] = {}
    for text in conditions:
        column, equals, value = text.partition("=")
        if not (equals and column.strip()):
            raise InputError(f"Write {text!r} as COLUMN=VALUE, such as day=7.")
        columns.setdefault(column.strip().casefold(), []).append(value.strip())
    return columns


def as_numbers(text: pd.Series) -> pd.Series:
    """NaN where a cell is not a number. A comma is a decimal comma."""
    numbers = pd.to_numeric(text.str.replace(",", ".").str.replace("−", "-"), errors="coerce").astype(float)
    return numbers.where(np.isfinite(numbers))


def covariate(samples: pd.DataFrame, name: str, categorical: bool = False) -> pd.Series:
    """A column as floats if it holds numbers, and otherwise as text."""
    text = sheet_column(samples, name)
    numbers = as_numbers(text)
    strays = text[text.notna() & numbers.isna()]
    if categorical or 2 * len(strays) >= text.count():
        return text
    if len(strays):
        raise InputError(
            f"The column {name!r} holds numbers, but also {listing(map(repr, strays.unique()))}. "
            "Empty those cells, or name the column with ",
            Option("categorical"),
            ".",
        )
    return numbers


def encoded(column: pd.Series) -> np.ndarray:
    """A covariate as columns of a design that has an intercept."""
    if column.dtype == float:
        return np.asarray((column - column.mean()) / (column.std() or 1.0))[:, None]
    return np.asarray(pd.get_dummies(column, drop_first=True), dtype=float)


def label_key(label: str) -> str:
    """What stays the same between spellings of a label: `7`, `7.0`, `d7` and `Day 7` are one day."""
    folded = " ".join(str(label).casefold().split())
    day = DAY.fullmatch(folded)
    return f"{float(day[1]):z.12g}" if day else folded.replace("_", " ")


def is_baseline(label: str) -> bool:
    key = label_key(label)
    return key in CONTROLS or key in BASELINES or bool(BEFORE.match(key))


def in_order(labels: Iterable[str]) -> list[str]:
    """Controls and baselines first, then by name, with numbers by their size: d-7, d0, d7, d14."""

    def place(label: str) -> tuple[bool, bool, list[str | float]]:
        parts = SIGNED_NUMBER.split(label.casefold())
        pieces = [float(part) if position % 2 else part for position, part in enumerate(parts)]
        return label_key(label) not in CONTROLS, not is_baseline(label), pieces

    return sorted(set(labels), key=place)


def plain_column(name: str) -> str:
    """A header as words: `bloodDrawDay` is "blood draw day"."""
    words = re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z])|[_.]+", " ", name).split()
    return " ".join(word.lower() if word.istitle() else word for word in words) or name


def find_label(wanted: str, labels: Iterable[str]) -> str | None:
    """The one of `labels` that is `wanted`, as written or else in another spelling."""
    labels = list(labels)
    exact = (label for label in labels if label.casefold() == str(wanted).strip().casefold())
    loose = (label for label in labels if label_key(label) == label_key(wanted))
    return next(exact, None) or next(loose, None)

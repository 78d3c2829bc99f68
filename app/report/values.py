"""Single values as text for people."""

from collections.abc import Mapping
from datetime import datetime
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
from markupsafe import Markup

from cellbasis.core.celltypes import CellTypeTree
from cellbasis.core.messages import Message
from cellbasis.ingest.sheets.labels import match_label
from cellbasis.report.headings import heading
from cellbasis.report.wording import CHOICES, choice, spoken

TYPES = ("cell_type", "share_of")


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
    texts = {
        heading(name): value if isinstance(value, Markup) else field_text(name, value) for name, value in record.items()
    }
    return {name: text for name, text in texts.items() if text}

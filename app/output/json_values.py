"""Tables and records as JSON."""

import json
import math
from collections.abc import Mapping
from datetime import datetime
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from cellbasis.core.messages import Message, Wording, in_python, worded
from cellbasis.core.records import Findings


def plain(value: Any, wording: Wording = in_python) -> Any:
    """Anything that the API gives back, as JSON values: a table is a list of objects, and a missing number is null."""
    if isinstance(value, Findings):
        return plain({**value.tables, "notes": value.notes}, wording)
    if isinstance(value, pd.DataFrame):
        table = flat(value)
        names = [str(name) for name in table.columns]
        return [plain(dict(zip(names, row, strict=True)), wording) for row in table.itertuples(index=False, name=None)]
    if isinstance(value, Mapping | pd.Series):
        return {str(name): plain(part, wording) for name, part in value.items()}
    if isinstance(value, list | tuple | np.ndarray | pd.Index):
        return [plain(part, wording) for part in value]
    if isinstance(value, Message):
        return worded(value, wording)
    if value is None or value is pd.NA or value is pd.NaT:
        return None
    if isinstance(value, datetime):
        return value.isoformat(timespec="seconds") + ("" if value.tzinfo else "Z")
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, Decimal):
        value = int(value) if value == value.to_integral_value() else float(value)
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if isinstance(value, str | int) else str(value)


def to_json(value: Any, wording: Wording = in_python) -> str:
    return json.dumps(plain(value, wording), indent=1, ensure_ascii=False) + "\n"


def flat(table: pd.DataFrame) -> pd.DataFrame:
    """A named index is a column; row numbers are not."""
    return table.reset_index(allow_duplicates=True) if any(table.index.names) else table

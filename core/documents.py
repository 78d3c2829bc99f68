"""Tables as JSON documents, with exact floats."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pandas as pd

Document = dict[str, Any]


def table_to_document(table: pd.DataFrame) -> Document:
    cells = table.astype(object).where(table.notna(), None)
    return {
        "index_name": table.index.name,
        "index": table.index.tolist(),
        "columns": table.columns.tolist(),
        "floats": [pd.api.types.is_float_dtype(dtype) for dtype in table.dtypes],
        "data": cells.to_numpy().tolist(),
    }


def table_from_document(document: Document) -> pd.DataFrame:
    index = pd.Index(document["index"], name=document["index_name"])
    if all(document["floats"]) and len(index):
        return pd.DataFrame(np.array(document["data"], float), index, document["columns"])
    table = pd.DataFrame(document["data"], index=index, columns=document["columns"])
    floats = [column for column, is_float in zip(document["columns"], document["floats"], strict=True) if is_float]
    return table.astype(dict.fromkeys(floats, float))


def change_column(tables: Iterable[Document], column: str, change: Callable[[Any], Any]) -> None:
    """In place, in each table that has the column."""
    for table in (table for table in tables if column in table["columns"]):
        place = table["columns"].index(column)
        for cells in table["data"]:
            cells[place] = change(cells[place])

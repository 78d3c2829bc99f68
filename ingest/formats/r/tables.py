"""R's kinds of table as DataFrames: matrices, dense or sparse, and data frames, base or Bioconductor's."""

from typing import Any

import numpy as np
import pandas as pd

from cellbasis.ingest import limits
from cellbasis.ingest.formats.r.values import RValue


def is_table(value: RValue) -> bool:
    return is_data_frame(value) or all(dimension_names(value))


def as_frame(value: RValue, name: str) -> pd.DataFrame:
    """`name` is the file's, for messages."""
    if is_data_frame(value):
        return data_frame(value)
    rows, columns = dimension_names(value)
    return pd.DataFrame(dense(matrix_values(value), name), index=rows, columns=columns, copy=False)


def is_data_frame(value: RValue) -> bool:
    return "data.frame" in value.classes or bool(value.attribute("nrows") and value.attribute("listData"))


def data_frame(value: RValue) -> pd.DataFrame:
    """Columns that are themselves lists or tables are left out. Anything but a data frame gives an empty one."""
    if not is_data_frame(value):
        return pd.DataFrame()
    source = value if "data.frame" in value.classes else value.attribute("listData")
    names = source.attribute("names").texts()
    named = [(name, _column(item)) for name, item in zip(names, source.items, strict=True)]
    named = [(name, column) for name, column in named if len(column)]
    frame = pd.DataFrame(dict(enumerate(column for _, column in named)))
    frame.columns = pd.Index([name for name, _ in named])
    row_names = _row_names(value.attribute("row.names") or value.attribute("rownames"))
    return frame.reindex(range(len(row_names))).set_axis(row_names) if row_names else frame


def dimension_names(value: RValue) -> tuple[list[str], list[str]]:
    """A matrix's row names and column names, each empty if it has none."""
    names = (value.attribute("dimnames") or value.attribute("Dimnames")).items
    return (names[0].texts(), names[1].texts()) if len(names) == 2 else ([], [])


def matrix_values(value: RValue) -> Any:
    """An array or a SciPy sparse matrix; None if the value is no matrix, or keeps its numbers in another file."""
    sizes = (value.attribute("dim") or value.attribute("Dim")).numbers()
    if sizes is None or len(sizes) != 2:
        return None
    shape = int(sizes[0]), int(sizes[1])
    if value.kind != "S4":
        numbers = value.numbers()
        return (np.array(value.texts(), dtype=object) if numbers is None else numbers).reshape(shape, order="F")
    numbers = value["x"].numbers()
    if numbers is not None and "dgeMatrix" in value.classes:
        return numbers.reshape(shape, order="F")
    return _sparse(value, numbers, shape)


def dense(values: Any, name: str) -> Any:
    limits.require_shape(name, *values.shape)
    return values.toarray() if hasattr(values, "toarray") else values


def _sparse(value: RValue, numbers: Any, shape: tuple[int, int]) -> Any:
    from scipy import sparse

    def positions(slot: str) -> Any:
        return np.asarray(value[slot].numbers()).astype(np.int64)

    limits.require_within("A sparse matrix", max(shape), limits.MAX_ROWS, "rows or columns")
    match value.classes:
        case ["dgCMatrix"]:
            matrix = sparse.csc_matrix((numbers, positions("i"), positions("p")), shape)
        case ["dgRMatrix"]:
            matrix = sparse.csr_matrix((numbers, positions("j"), positions("p")), shape)
        case ["dgTMatrix"]:
            matrix = sparse.csc_matrix((numbers, (positions("i"), positions("j"))), shape)
        case _:
            return None
    matrix.check_format(full_check=True)
    return matrix


def _column(value: RValue) -> Any:
    if value.attribute("dim"):
        return []
    numbers = None if {"Date", "POSIXct"} & set(value.classes) else value.numbers()
    return value.texts() if numbers is None else numbers


def _row_names(value: RValue) -> list[str]:
    """Empty where R only counts the rows, which it saves as NA and their number."""
    numbers = value.numbers()
    return [] if numbers is not None and np.isnan(numbers).any() else value.texts()

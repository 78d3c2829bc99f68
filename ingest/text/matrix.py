"""A table split into its text and its numbers, before anything is known about its genes."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice
from operator import itemgetter
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from cellbasis.core.messages import InputError, Note
from cellbasis.core.options import Unit
from cellbasis.ingest import limits
from cellbasis.ingest.text.numbers import cell_text, classify, decimal_mark, parse_floats, require_finite, to_floats
from cellbasis.ingest.text.rows import HEAD_ROWS, CellGrid, Line, with_index_as_columns

Values = NDArray[np.floating[Any]]
Label = tuple[str, list[str]]
"""A text column's name and cells."""
Keep = Callable[[int, Values], None]
"""Takes each block of rows, and the position of its first, from a table that is too large to hold."""

FLOAT64_VALUES = 50_000_000
"""Larger tables are held as float32."""
BLOCK_CELLS = 250_000
PARSERS = 2


@dataclass(frozen=True, eq=False)
class Matrix:
    """
    Attributes:
        labels: The text columns. One of them names the rows.
        values: Rows × `columns`. Nobody else holds this array, so later steps change it in place.
        samples: What the file says about each sample.
        unit: The unit, where the format settles it.
        genes_in_rows: Whether the format settles that too.
        probes: The table of probes and their genes, where the file carries one. It is read only if it is needed.
        summed_cells: Whether the samples are sums of single cells.
    """

    name: str
    labels: list[Label]
    columns: list[str]
    values: Values
    samples: pd.DataFrame = field(default_factory=pd.DataFrame)
    platform: str | None = None
    unit: Unit | None = None
    genes_in_rows: bool = False
    probes: Iterable[Sequence[str]] = ()
    summed_cells: bool = False
    notes: tuple[Note, ...] = ()


@dataclass(frozen=True, eq=False)
class RawTable:
    """A table whose format does not say which columns are samples, with enough of it to choose them by.

    Attributes:
        first: The first cells of the first column.
        numbers, missing: The first rows × columns: which cells are numbers, and which are empty.
        parse: Reads these columns as numbers, and those as text. It takes a `Keep` as `keep`.
        above, below: Further rows of the header.
    """

    name: str
    names: list[str]
    first: list[str]
    numbers: NDArray[np.bool_]
    missing: NDArray[np.bool_]
    parse: Callable[..., Matrix]
    above: Sequence[list[str]] = ()
    below: Sequence[Line] = ()


def allocate(name: str, rows: int, columns: int) -> Values:
    limits.require_shape(name, rows, columns)
    return np.empty((rows, columns), np.float64 if rows * columns <= FLOAT64_VALUES else np.float32)


def row_blocks(values: Values) -> Iterator[slice]:
    """Slices small enough to copy."""
    step = max(1, BLOCK_CELLS // max(1, values.shape[1]))
    return (slice(start, start + step) for start in range(0, len(values), step))


def keep_rows(values: Values, keep: NDArray[np.bool_]) -> Values:
    """Move the kept rows up, in place, so that a large table is never copied."""
    if keep.all():
        return values
    rows = np.flatnonzero(keep)
    kept = values[: len(rows)]
    for block in row_blocks(kept):
        kept[block] = values[rows[block]]
    return kept


def raw_text(grid: CellGrid) -> RawTable:
    _require_rows(grid)
    cells = grid.head_cells()
    numbers, missing = (mask.reshape(len(grid.head), -1) for mask in classify(cells))
    first = cells[:: len(grid.names)].to_pylist()
    return RawTable(grid.name, grid.names, first, numbers, missing, partial(parse_grid, grid), grid.above, grid.below)


def parse_grid(grid: CellGrid, numeric: list[int], textual: list[int], keep: Keep | None = None) -> Matrix:
    """Read the rows a block at a time, so that only the values are ever in memory whole."""
    _require_rows(grid)
    if not numeric:
        raise InputError(f"{grid.name} has no column of numbers. It needs a row per gene and a column per sample.")

    def locate(rows: list[Line], position: int) -> str:
        row, at = divmod(position, len(numeric))
        return f"{grid.name}, line {rows[row][0]}, column {numeric[at] + 1} ({grid.names[numeric[at]][:40]})"

    width = len(grid.names)
    positions = np.add.outer(np.arange(len(grid.head)) * width, numeric).ravel()
    mark, notes = decimal_mark(grid.head_cells().take(positions), partial(locate, grid.head), grid.records.delimiter)
    split, rows = _splitter(width, numeric, textual), grid.rows
    values = allocate(grid.name, 0 if keep else grid.records.most, len(numeric))
    texts: list[list[str]] = []

    def fill(start: int, block: list[Line], numbers: Sequence[str]) -> None:
        parsed = parse_floats(numbers, mark, partial(locate, block)).reshape(len(block), -1)
        if keep:
            keep(start, parsed)
        else:
            values[start : start + len(block)] = parsed

    # Lines are read while earlier blocks are parsed. Their faults are raised first, as they come first.
    with ThreadPoolExecutor(1 if keep else PARSERS) as parsers:
        filling = deque[Future[None]]()
        try:
            while block := list(islice(rows, max(1, BLOCK_CELLS // width))):
                labels, numbers = zip(*(split(text) for _, text in block), strict=True)
                filling.append(parsers.submit(fill, len(texts), block, numbers))
                if len(filling) > PARSERS:
                    filling[0].result()
                    filling.popleft()
                texts += labels
                limits.require_within(grid.name, len(texts) * len(textual), limits.MAX_TEXT_CELLS, "cells of text")
        finally:
            for pending in filling:
                pending.result()
    columns = [(grid.names[column], [row[at].strip() for row in texts]) for at, column in enumerate(textual)]
    return Matrix(
        grid.name, columns, [grid.names[at] for at in numeric], values[: len(texts)], notes=grid.notes + notes
    )


def _require_rows(grid: CellGrid) -> None:
    if not grid.head:
        raise InputError(f"{grid.name} has a header but no rows. The table is empty or truncated.")


def _splitter(width: int, numeric: list[int], textual: list[int]) -> Callable[[str], tuple[list[str], str]]:
    """Parts a row into its text cells and its numbers. Where those are neighbours, they are never cut apart."""
    before, after, pick = numeric[0], width - numeric[-1] - 1, itemgetter(*numeric)
    places = [at if at < before else at - len(numeric) + 1 for at in textual]

    def at_the_ends(text: str) -> tuple[list[str], str]:
        cells = text.split("\t", before)
        cells[-1:] = cells[-1].rsplit("\t", after)
        return [cells[at] for at in places], cells[before]

    def everywhere(text: str) -> tuple[list[str], str]:
        cells = text.split("\t")
        return [cells[at] for at in textual], "\t".join(pick(cells))

    return at_the_ends if before + len(numeric) + after == width else everywhere


def raw_frame(name: str, frame: pd.DataFrame) -> RawTable:
    if frame.empty:
        raise InputError(f"{name} is empty. It needs a row per gene and a column per sample.")
    table = with_index_as_columns(frame)
    head = table.iloc[:HEAD_ROWS]
    numbers = np.tile([dtype.kind in "iuf" for dtype in table.dtypes], (len(head), 1))
    missing = np.zeros_like(numbers)
    for column in np.flatnonzero(~numbers[0]).tolist():
        numbers[:, column], missing[:, column] = classify(pa.array(_texts(head, column), pa.string()))
    indexed = table.shape[1] - frame.shape[1]
    numbers[:, :indexed] = missing[:, :indexed] = False
    names = [cell_text(column) for column in table.columns]
    return RawTable(name, names, _texts(head, 0), numbers, missing, partial(_parse_frame, name, names, table))


def _parse_frame(
    name: str, names: list[str], table: pd.DataFrame, numeric: list[int], textual: list[int], keep: Keep | None = None
) -> Matrix:
    if not numeric:
        raise InputError(f"{name} has no column of numbers. It needs a row per gene and a column per sample.")
    labels = [(names[column], _texts(table, column)) for column in textual]

    def locate(column: int, row: int) -> str:
        return f"{name}, row {row + 1} ({labels[0][1][row][:40]}), column {names[column][:40]}"

    # Filled a column at a time, so columns are what lie together in memory.
    values, notes = allocate(name, len(table), len(numeric)).reshape(len(numeric), len(table)).T, []
    for at, column in enumerate(numeric):
        cells, where = table.iloc[:, column], partial(locate, column)
        if cells.dtype.kind in "iuf":
            values[:, at] = cells.to_numpy(dtype=float, na_value=np.nan)
            require_finite(values[:, at], where)
        else:
            texts = pa.array(_texts(table, column), pa.string())
            mark, noticed = decimal_mark(texts, where)
            values[:, at] = to_floats(texts, mark, where)
            notes.append(noticed)
    if keep:
        keep(0, values)
    return Matrix(name, labels, [names[at] for at in numeric], values, notes=tuple(dict.fromkeys(chain(*notes))))


def _texts(table: pd.DataFrame, column: int) -> list[str]:
    return [cell_text(cell) for cell in table.iloc[:, column].tolist()]

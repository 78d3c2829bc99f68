"""A table split into its text and its numbers, before anything is known about its genes."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from cellbasis.core.errors import InputError
from cellbasis.core.options import Unit
from cellbasis.ingest import limits
from cellbasis.ingest.text.cells import Cells
from cellbasis.ingest.text.frames import cell_text, with_index_as_columns
from cellbasis.ingest.text.header import HEAD_ROWS, CellGrid, find_grid, names_identifiers, plain_name
from cellbasis.ingest.text.numbers import classify, decimal_mark, require_finite, to_floats
from cellbasis.ingest.text.parsing import Parser
from cellbasis.ingest.text.rows import Records

Values = NDArray[np.floating[Any]]

FLOAT64_VALUES = 50_000_000
"""Larger tables are held as float32."""
BLOCK_CELLS = 250_000

_ANNOTATION = re.compile(
    r"(gene|transcript|exon|exonic|eff|effective|feature|cds|tx|union|merged)*(length|len|width)(bp|kb)?|genesize"
    r"|(gene)?(description|title|biotype|type)|chr|chrom|chromosome(name)?|seqnames?|strand"
    r"|(gene|tx)(start|end)(bp)?|(start|end)position|gccontent|percentagegenegccontent"
    r"|.*detection(pval(ue)?)?\d*|.*pval(ue)?|padj|fdr|logfc|log2foldchange|basemean"
)


@dataclass(frozen=True, eq=False)
class Matrix:
    """
    Attributes:
        labels: The text columns as (name, cells). One of them names the rows.
        values: Rows × `columns`. Nobody else holds this array, so later steps change it in place.
        samples: What the file says about each sample.
        unit: The unit, where the format settles it.
        genes_in_rows: Whether the format settles that too.
        annotation: Probe to gene, where the file carries its own.
        summed_cells: Whether the samples are sums of single cells.
    """

    name: str
    labels: list[tuple[str, list[str]]]
    columns: list[str]
    values: Values
    samples: pd.DataFrame = field(default_factory=pd.DataFrame)
    platform: str | None = None
    unit: Unit | None = None
    genes_in_rows: bool = False
    annotation: pd.Series | None = None
    summed_cells: bool = False
    notes: tuple[str, ...] = ()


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


def matrix_from_records(records: Records) -> Matrix:
    return matrix_from_grid(records, find_grid(records, names_identifiers))


def matrix_from_grid(records: Records, grid: CellGrid, numeric: list[int] | None = None) -> Matrix:
    """Parse the rows a block at a time. `numeric` lists the columns of values, for formats that fix them."""
    names, width = grid.names, len(grid.names)
    if not grid.head:
        raise InputError(f"{records.name} has a header but no rows. The table is empty or truncated.")
    if numeric is None:
        head = Cells.of(grid.head)
        numeric = _value_columns(names, head.text([0]).to_pylist(), *classify(head.text(range(width))))
    textual = sorted(set(range(width)) - set(numeric))
    if not numeric:
        raise InputError(f"{records.name} has no column of numbers. It needs a row per gene and a column per sample.")

    values, done = allocate(records.name, records.most, len(numeric)), 0
    labels: list[tuple[str, list[str]]] = [(names[column], []) for column in textual]
    for texts, numbers in Parser(grid, textual, numeric, records.delimiter).blocks(max(1, BLOCK_CELLS // width)):
        values[done : done + len(numbers)] = numbers
        done += len(numbers)
        limits.require_within(records.name, done * len(textual), limits.MAX_TEXT_CELLS, "cells of text")
        for (_, column), cells in zip(labels, texts, strict=True):
            column += cells
    return Matrix(records.name, labels, [names[column] for column in numeric], values[:done], notes=grid.notes)


def matrix_from_frame(name: str, frame: pd.DataFrame) -> Matrix:
    if frame.empty:
        raise InputError(f"{name} is empty. It needs a row per gene and a column per sample.")
    table = with_index_as_columns(frame)
    indexed = table.shape[1] - frame.shape[1]
    names = [cell_text(column) for column in table.columns]
    is_number = np.array([dtype.kind in "iuf" for dtype in table.dtypes])

    def texts(column: int, rows: int | None = None) -> list[str]:
        return [cell_text(cell) for cell in table.iloc[:rows, column].tolist()]

    numbers = np.tile(is_number, (min(len(table), HEAD_ROWS), 1))
    missing = np.zeros_like(numbers)
    for column in np.flatnonzero(~is_number).tolist():
        numbers[:, column], missing[:, column] = classify(pa.array(texts(column, HEAD_ROWS), pa.string()))
    numbers[:, :indexed] = missing[:, :indexed] = False
    numeric = _value_columns(names, texts(0, HEAD_ROWS), numbers, missing)
    if not numeric:
        raise InputError(f"{name} has no column of numbers. It needs a row per gene and a column per sample.")
    labels = [(names[column], texts(column)) for column in sorted(set(range(len(names))) - set(numeric))]
    # Filled a column at a time, so columns are what lie together in memory.
    values = allocate(name, len(table), len(numeric)).reshape(len(numeric), len(table)).T
    for at, column in enumerate(numeric):

        def locate(row: int, column: int = column) -> str:
            return f"{name}, row {row + 1} ({labels[0][1][row][:40]}), column {names[column][:40]}"

        if is_number[column]:
            values[:, at] = table.iloc[:, column].to_numpy(dtype=float, na_value=np.nan)
            require_finite(values[:, at], locate)
        else:
            cells = pa.array(texts(column), pa.string())
            values[:, at] = to_floats(cells, decimal_mark(cells, locate), locate)
    return Matrix(name, labels, [names[column] for column in numeric], values)


def _value_columns(
    names: list[str], first: list[str], numbers: NDArray[np.bool_], missing: NDArray[np.bool_]
) -> list[int]:
    """The columns that hold expression, judged by their names and their first cells."""
    numbers, missing = numbers.reshape(-1, len(names)), missing.reshape(-1, len(names))
    plain = [plain_name(name) for name in names]
    positions = {"start", "end", "stop"} if {"chr", "chrom", "chromosome", "seqnames", "strand"} & set(plain) else ()
    described = np.array([bool(names_identifiers(n) or _ANNOTATION.fullmatch(n) or n in positions) for n in plain])
    described[1:] &= np.array(plain[1:], dtype=str) != "sample"  # a fine name for a table's only sample
    empty = missing.all(axis=0)
    # A sample with much text in it must be refused, not ignored, so past the first column a few numbers are enough.
    needed = np.r_[0.5, np.full(len(names) - 1, 0.2)] * (~missing).sum(axis=0)
    is_value = (numbers.sum(axis=0) >= needed) & ~described
    is_value &= ~(empty & (np.array(names) == ""))
    # The first column names the rows, unless another can and it looks like a sample.
    numbered = len(set(first)) == len(first) and all(cell.strip().isdigit() for cell in first)
    numbered &= len(first) >= 100 or len(names) > len(first)
    leading = int((~empty).argmax())
    if not (~is_value & ~empty).any() or not names[leading] or numbered:
        is_value[leading] = False
    return list(map(int, np.flatnonzero(is_value)))

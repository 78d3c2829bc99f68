"""Small tables as text: sample sheets, label maps, measured proportions and annotations."""

from collections import Counter
from collections.abc import Collection

import numpy as np
import pandas as pd
import pyarrow as pa

from cellbasis.core.messages import InputError, listing
from cellbasis.ingest import limits
from cellbasis.ingest.formats.detection import load_table
from cellbasis.ingest.options import Source
from cellbasis.ingest.text.files import source_name
from cellbasis.ingest.text.numbers import cell_text, decimal_mark, to_floats
from cellbasis.ingest.text.rows import (
    Records,
    find_grid,
    plain_name,
    with_index_as_columns,
)


def read_text_table(
    source: Source, *, expected: Collection[str] = (), pad: bool = False, repeats: bool = False
) -> pd.DataFrame:
    """Any table, as stripped text that is indexed by line. Missing cells are empty, and so is an unnamed first header.

    Its `attrs["notes"]` has what the user should hear of how the file was read.

    Args:
        expected: Names that the header is likely to hold, in any case, which tell it from title rows.
        pad: Accept rows that stop short of the header.
        repeats: Accept columns that share a name.
    """
    name = source_name(source)
    table = load_table(source)
    notes = table.notes if isinstance(table, Records) else ()
    if isinstance(table, Records):
        wanted = {plain_name(column) for column in expected}
        grid = find_grid(table, lambda cell: plain_name(cell) in wanted, pad=pad)
        limits.require_within(name, table.most * len(grid.names), limits.MAX_TEXT_CELLS, "cells")
        names, rows = grid.names, {number: [cell.strip() for cell in text.split("\t")] for number, text in grid.rows}
    else:
        limits.require_within(name, table.size, limits.MAX_TEXT_CELLS, "cells")
        table = with_index_as_columns(table)
        names = [cell_text(column) for column in table.columns]
        cells = ([cell_text(cell) for cell in row] for row in table.astype(object).to_numpy().tolist())
        rows = {number: row for number, row in enumerate(cells, 2) if any(row)}
    if not rows:
        raise InputError(f"{name} has no rows below its header. The table is empty or truncated.")
    text = pd.DataFrame(list(rows.values()), index=pd.Index(list(rows), name="line"), dtype=str)
    used = [at for at, column in enumerate(names) if column or (text[at] != "").any()]
    names = [names[at] or ("" if at == used[0] else f"column {at + 1}") for at in used]
    if not repeats and (repeated := [column for column, uses in Counter(names).items() if uses > 1]):
        raise InputError(f"{name} has duplicate column names: {listing(repeated)}. Give each column its own name.")
    text = text[used].set_axis(names, axis=1)
    text.attrs["notes"] = notes
    return text


def to_numbers(table: pd.DataFrame, name: str) -> pd.DataFrame:
    """Columns from `read_text_table` as floats, with NaN for missing cells. 12% becomes 0.12."""
    texts = table.to_numpy().ravel().tolist()

    def locate(position: int) -> str:
        row, column = divmod(position, table.shape[1])
        return f"{name}, {table.index.name or 'line'} {table.index[row]}, column {table.columns[column]}"

    cells = pa.array([text.removesuffix("%") for text in texts], pa.string())
    numbers = to_floats(cells, decimal_mark(cells, locate)[0], locate)
    percent = np.array([text.endswith("%") for text in texts], dtype=bool)
    bare = ~percent & (np.abs(numbers) > 0)
    if percent.any() and bare.any():
        raise InputError(f"{locate(int(bare.argmax()))}: this number has no % sign and others do. Write all alike.")
    numbers = np.where(percent, numbers / 100, numbers)
    return pd.DataFrame(numbers.reshape(table.shape), index=table.index, columns=table.columns)

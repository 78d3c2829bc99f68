"""Typed cells, from a DataFrame or a workbook, as the text that a user would see."""

import datetime
import unicodedata

import pandas as pd

from cellbasis.ingest.text.header import names_identifiers
from cellbasis.ingest.text.rows import BREAKS_TO_SPACES


def cell_text(cell: object) -> str:
    if isinstance(cell, str):
        text = cell if cell.isprintable() else cell.translate(BREAKS_TO_SPACES)
        return unicodedata.normalize("NFC", text.strip())
    if cell is None or cell is pd.NA or cell is pd.NaT or (isinstance(cell, float) and cell != cell):
        return ""
    if isinstance(cell, float):
        return str(cell).removesuffix(".0")
    if isinstance(cell, datetime.datetime):
        return str(cell).removesuffix(" 00:00:00")
    if isinstance(cell, tuple):
        return "|".join(map(cell_text, cell))
    return cell.decode(errors="replace") if isinstance(cell, bytes) else str(cell)


def with_index_as_columns(frame: pd.DataFrame) -> pd.DataFrame:
    """The frame with its index as its first columns, unless the index only counts rows."""
    index = frame.index
    counts_rows = index.name is None and index.dtype.kind in "iu" and (index < 20 * len(index) + 1000).all()
    if counts_rows and any(
        kind.kind not in "iuf" or names_identifiers(str(name)) for name, kind in frame.dtypes.items()
    ):
        return frame
    names = ["" if name is None else name for name in index.names]
    labels = pd.DataFrame(index=index).reset_index(names=names, allow_duplicates=True)
    body = frame.set_axis(frame.columns.to_flat_index(), axis=1).reset_index(drop=True)
    return pd.concat([labels, body], axis=1)

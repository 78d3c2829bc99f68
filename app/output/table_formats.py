"""A table as the bytes of each file format."""

import io
import re
from typing import Any

import pandas as pd

from cellbasis.core.errors import InputError
from cellbasis.output.json_values import flat, to_json

XLSX_ROWS, XLSX_COLUMNS = 1_048_575, 16_384
FORMULA_START = re.compile(r"^(?=\s*[-=+@])")


def table_bytes(table: pd.DataFrame, suffix: str = ".tsv") -> bytes:
    """The table as `.csv`, `.xlsx`, `.json` or `.parquet`; any other suffix gives tab-separated text.

    A spreadsheet would run text that starts with = + - or @ as a formula. xlsx marks it as text; CSV cannot, so there
    it gets a leading apostrophe. TSV is for programs, and keeps it as it is.
    """
    table, suffix = flat(table), suffix.lower()
    if suffix == ".json":
        return to_json(table).encode()
    if suffix == ".parquet":
        return bytes(table.to_parquet(index=False))
    if suffix == ".csv":
        return bytes(table.map(_defused).rename(columns=_defused).to_csv(index=False).encode())
    if suffix != ".xlsx":
        return bytes(table.to_csv(sep="\t", index=False).encode())
    if len(table) > XLSX_ROWS or len(table.columns) > XLSX_COLUMNS:
        raise InputError("The table is too large for a spreadsheet. Write it as .tsv or .parquet.")
    book = io.BytesIO()
    with pd.ExcelWriter(book, engine="xlsxwriter") as writer:
        sheet = writer.book.add_worksheet("cellbasis")
        sheet.add_write_handler(str, lambda sheet, *cell: sheet.write_string(*cell) if cell[2] else None)
        table.to_excel(writer, sheet_name="cellbasis", index=False, freeze_panes=(1, 1))
        sheet.autofit()
    return book.getvalue()


def _defused(cell: Any) -> Any:
    return FORMULA_START.sub("'", cell) if isinstance(cell, str) else cell

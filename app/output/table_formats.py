"""Tables and records as JSON, and a table as the bytes of each file format. `cellbasis.ingest` reads them all back."""

import csv
import io
import json
import math
import os
import re
import stat
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from cellbasis.core.messages import InputError, Message, Wording, in_python, listing, worded
from cellbasis.core.records import Findings
from cellbasis.ingest.text.numbers import guarded

XLSX_ROWS, XLSX_COLUMNS, XLSX_CHARACTERS = 1_048_575, 16_384, 32_767
LARGE_CELLS = 200_000
BY_COLUMN_NAME = {".json": "JSON", ".parquet": "Parquet", ".rds": "R"}
"""The formats in which no two columns may share a name."""
HARMLESS = re.compile(r"[-+][0-9]*\.?[0-9]*")


def table_bytes(table: pd.DataFrame, suffix: str = ".tsv") -> bytes:
    """The table in the format of one of the suffixes of `WRITERS`."""
    write = WRITERS.get(suffix.lower())
    if write is None:
        raise InputError(f"A table cannot be written as {suffix}. Choose {listing(filter(None, WRITERS), 9)}.")
    table, format = flat(table), BY_COLUMN_NAME.get(suffix.lower())
    if format and len(repeated := table.columns[table.columns.duplicated()]):
        raise InputError(f"{format} cannot hold two columns named {listing(repeated)}. Write the table as .tsv.")
    return write(table)


def redirected_text(table: pd.DataFrame) -> str:
    """TSV for standard output. A file may be opened in a spreadsheet, but a pipe leads to a program, so names stay."""
    with suppress(OSError):
        if stat.S_ISREG(os.fstat(sys.stdout.fileno()).st_mode):
            return table_bytes(table).decode()
    return _delimited(_with_text(flat(table), lambda text: guarded(text) if text[:1] == "'" else text), "\t").decode()


def _tsv(table: pd.DataFrame) -> bytes:
    """Programs read these too, so what no spreadsheet would run, such as the day `-7`, stays as it is."""
    return _delimited(_with_text(table, lambda text: text if HARMLESS.fullmatch(text) else guarded(text)), "\t")


def _csv(table: pd.DataFrame) -> bytes:
    return _delimited(_with_text(table, guarded), ",")


def _delimited(table: pd.DataFrame, delimiter: str) -> bytes:
    written = partial(table.to_csv, sep=delimiter, index=False, lineterminator="\n")
    text = _unquoted(table, delimiter) or written().encode()
    # A bare CR would end its line, and a tab, or a semicolon in the header, would pass for the delimiter.
    is_ambiguous = delimiter == "," and (b"\t" in text or any(";" in str(name) for name in table.columns))
    return bytes(written(quoting=csv.QUOTE_NONNUMERIC).encode() if is_ambiguous or b"\r" in text else text)


def _unquoted(table: pd.DataFrame, delimiter: str) -> bytes | None:
    """Arrow writes a large table of numbers several times as fast as pandas, but quotes either all text or none."""
    if table.size < LARGE_CELLS or {kind.kind for kind in table.dtypes} - {"f", "i", "O"}:
        return None
    import pyarrow as pa
    import pyarrow.csv

    text, style = io.BytesIO(), {"delimiter": delimiter, "quoting_style": "none", "quoting_header": "none"}
    with suppress(ValueError, TypeError):
        pyarrow.csv.write_csv(pa.Table.from_pandas(table, preserve_index=False), text, pa.csv.WriteOptions(**style))
        return text.getvalue()
    return None


def workbook(sheets: Mapping[str, pd.DataFrame]) -> bytes:
    if any(len(table) > XLSX_ROWS or len(table.columns) > XLSX_COLUMNS for table in sheets.values()):
        raise InputError("The table is too large for a spreadsheet. Write it as .tsv or .parquet.")
    book = io.BytesIO()
    with pd.ExcelWriter(book, engine="xlsxwriter", engine_kwargs={"options": {"in_memory": True}}) as writer:
        for name, table in sheets.items():
            sheet = writer.book.add_worksheet(name)
            sheet.add_write_handler(str, _write_as_text)
            flat(table).to_excel(writer, sheet_name=name, index=False, freeze_panes=(1, 1))
            sheet.autofit()
    return book.getvalue()


def _write_as_text(sheet: Any, row: int, column: int, text: str, *style: Any) -> Any:
    if len(text) > XLSX_CHARACTERS:
        raise InputError("The table has text that is too long for a spreadsheet's cell. Write it as .tsv or .parquet.")
    return sheet.write_string(row, column, text, *style) if text else None


def _parquet(table: pd.DataFrame) -> bytes:
    import pyarrow as pa

    table = table.rename(columns=str)
    try:
        return bytes(table.to_parquet(index=False))
    except pa.ArrowException:  # a column that mixes text and numbers
        mixed = [name for name, kind in table.dtypes.items() if pd.api.types.is_object_dtype(kind)]
        return bytes(table.astype(dict.fromkeys(mixed, "str")).to_parquet(index=False))


def _rds(table: pd.DataFrame) -> bytes:
    """A data frame for R's `readRDS`."""
    from rdata.conversion import convert_python_to_r_data
    from rdata.unparser import unparse_data

    columns = {str(name): _r_column(column) for name, column in table.reset_index(drop=True).items()}
    frame = pd.DataFrame(columns).set_axis(pd.RangeIndex(1, len(table) + 1))
    return bytes(unparse_data(convert_python_to_r_data(frame), file_type="rds"))


def r_matrix(values: pd.DataFrame, comment: Sequence[str]) -> bytes:
    """A numeric matrix with row and column names for R's `readRDS`. R's `comment` gives those lines."""
    from rdata.conversion import ConverterFromPythonToR
    from rdata.unparser import unparse_data

    converter = ConverterFromPythonToR()
    data = converter.convert_to_r_data(values.to_numpy(float).ravel(order="F"))
    attributes = {"dim": np.array(values.shape, np.int32), "dimnames": [np.array(axis, str) for axis in values.axes]}
    data.object.attributes = converter.convert_to_r_attributes(attributes | {"comment": np.array(comment, str)})
    data.object.info.attributes = True
    return bytes(unparse_data(data, file_type="rds"))


def _r_column(column: pd.Series) -> pd.Series:
    column = column.infer_objects()
    if column.dtype.kind == "b":
        return column.astype("boolean")
    if column.dtype.kind in "iuf":
        return column.astype(float)
    return column.astype("str").astype(pd.StringDtype("python"))


def _with_text(table: pd.DataFrame, change: Callable[[str], str]) -> pd.DataFrame:
    """The table with each name and each cell of text changed."""

    def changed(cell: Any) -> Any:
        return change(cell) if isinstance(cell, str) else cell

    table = table.rename(columns=changed)
    for position, kind in enumerate(table.dtypes):
        if kind.kind not in "biufmM":
            cells = [changed(cell) for cell in table.iloc[:, position]]
            table.isetitem(position, pd.Series(cells, index=table.index, dtype=object))
    return table


WRITERS: dict[str, Callable[[pd.DataFrame], bytes]] = {
    **dict.fromkeys(("", ".tsv", ".txt", ".tab"), _tsv),
    ".csv": _csv,
    ".xlsx": lambda table: workbook({"cellbasis": table}),
    ".json": lambda table: to_json(table).encode(),
    ".parquet": _parquet,
    ".rds": _rds,
}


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

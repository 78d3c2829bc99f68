"""Formats that can hold any table, be it expression or a sheet: delimited text, workbooks, Parquet and JSON."""

import io
import json
import re
import zipfile
from dataclasses import replace
from functools import reduce
from typing import Any

import pandas as pd

from cellbasis.core.messages import InputError, Note, Option, listing
from cellbasis.ingest import limits
from cellbasis.ingest.text.files import File, failure_reported
from cellbasis.ingest.text.numbers import cell_text, guarded, unguarded
from cellbasis.ingest.text.rows import Records, read_records

ZIP, XLS = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
LARGEST_BY = 5
"""A sheet with this many times the cells of any other is the data, and the others are notes."""


def read_delimited(file: File) -> Records:
    records = read_records(file)
    return replace(records, rows=((number, unguarded(text)) for number, text in records.rows))


def is_workbook(file: File) -> bool:
    return file.head.startswith((ZIP, XLS))


def sheet_as_text(file: File, wanted: str | None = None) -> File:
    """A workbook's sheet as tab-separated text, with a line for each row. It may be any tool's output, saved again."""
    from python_calamine import CalamineWorkbook

    content = file.content()
    with failure_reported(file.name, "a workbook"):
        if content.startswith(ZIP):
            _require_small_workbook(file.name, content)
        sheet, notes = _chosen_sheet(file.name, CalamineWorkbook.from_filelike(io.BytesIO(content)), wanted)
        rows = sheet.to_python(skip_empty_area=False)
    lines = ("\t".join(_as_field(cell_text(cell)) for cell in row) for row in rows)
    return File(file.path, "\n".join(lines).encode(), notes)


def no_such_table(name: str, wanted: str, tables: list[str]) -> InputError:
    return InputError(
        f"{name} holds no table {wanted!r}. Give ", Option("table_name"), f" one of: {listing(tables, 20) or 'none'}."
    )


def several_tables(name: str, which: str) -> InputError:
    return InputError(
        f"{name} holds {which}. Name the expression with ",
        Option("table_name"),
        ", or save the one that you mean as a file of its own.",
    )


def _chosen_sheet(name: str, book: Any, wanted: str | None) -> tuple[Any, tuple[Note, ...]]:
    from python_calamine import SheetVisibleEnum

    if not wanted and {"estimates", "credits"} <= set(book.sheet_names):  # a run's supplement
        wanted = "estimates"
    if wanted and wanted not in book.sheet_names:
        raise no_such_table(name, wanted, book.sheet_names)
    visible = [sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
    sheets = [book.get_sheet_by_name(sheet, load_merged_cells=False) for sheet in ([wanted] if wanted else visible)]
    sheets = [sheet for sheet in sheets if sheet.height and sheet.width]
    if not sheets:
        raise InputError(f"{name} is empty. Put the table on its first sheet.")
    sheets = [sheet for sheet in sheets if sheet.height > 1 and sheet.width > 1] or sheets[:1]
    sheet, *others = sorted(sheets, key=lambda sheet: -sheet.height * sheet.width)
    if any(LARGEST_BY * other.height * other.width > sheet.height * sheet.width for other in others):
        raise several_tables(name, f"tables on several sheets: {listing((sheet.name for sheet in sheets), 20)}")
    note = Note("sheet_chosen", "Read the sheet '{sheet}', by far the largest.", sheet=sheet.name)
    return sheet, (note,) if others else ()


def _as_field(text: str) -> str:
    text = guarded(text) if text.startswith("'") else text
    return '"' + text.replace('"', '""') + '"' if '"' in text else text


def _require_small_workbook(name: str, content: bytes) -> None:
    if not zipfile.is_zipfile(io.BytesIO(content)):
        raise InputError(f"{name} begins as a workbook or zip archive, but is damaged or truncated. Save it again.")
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        members = archive.infolist()
        if not any(member.filename.startswith("xl/") or member.filename == "content.xml" for member in members):
            raise InputError(f"{name} is a zip archive, not a workbook. Unpack it, and give the file or folder inside.")
        size = sum(member.file_size for member in members)
        limits.require_within(name, size, limits.MAX_WHOLE_BYTES, "bytes once decompressed")
        for member in members:
            with archive.open(member) as stream:
                # The parser holds every cell up to the furthest one, however empty.
                if corner := re.search(rb'<dimension ref="(?:\w+:)?([A-Z]+)(\d+)"', stream.read(4096)):
                    columns = reduce(lambda number, letter: number * 26 + letter - 64, corner[1], 0)
                    limits.require_within(name, columns * int(corner[2]), limits.MAX_TEXT_CELLS, "cells in a sheet")


def is_parquet(file: File) -> bool:
    return file.head.startswith(b"PAR1\x15")


def read_parquet(file: File) -> pd.DataFrame:
    import pyarrow.parquet

    source = io.BytesIO(file.content()) if file.is_compressed else file.path
    with failure_reported(file.name, "Parquet"), pyarrow.parquet.ParquetFile(source) as parquet:
        about = parquet.metadata
        limits.require_shape(file.name, about.num_rows, about.num_columns)
        size = sum(about.row_group(group).total_byte_size for group in range(about.num_row_groups))
        limits.require_within(file.name, size, limits.MAX_BYTES, "bytes once decompressed")
        table = parquet.read()
        table.validate(full=True)
        return table.to_pandas(split_blocks=True)


def is_json(file: File) -> bool:
    return bool(re.match(r'\[\s*[{\]]|\{\s*"', "".join(file.first_lines[:2])))


def read_json(file: File) -> pd.DataFrame:
    """As cellbasis writes it: a list with an object for each row, alone or as a record's first table."""
    with failure_reported(file.name, "JSON"):
        document = json.loads(file.content(limits.MAX_JSON_BYTES))
    parts = document.values() if isinstance(document, dict) else [document]
    rows = next(filter(_are_rows, parts), None)
    if rows is None:
        raise InputError(f"{file.name} holds no table. In JSON, that is a list with an object for each row.")
    names = dict.fromkeys(name for row in rows for name in row)
    limits.require_within(file.name, len(rows) * len(names), limits.MAX_TEXT_CELLS, "cells")
    return pd.DataFrame(rows, columns=list(names))


def _are_rows(part: object) -> bool:
    return isinstance(part, list) and bool(part) and all(isinstance(row, dict) for row in part)

"""Spreadsheets: xlsx, xls and ods."""

import io
import re
import zipfile
from functools import reduce

from cellbasis.core.errors import InputError, listing
from cellbasis.ingest import limits
from cellbasis.ingest.formats.format import TableFormat
from cellbasis.ingest.text.files import File, damage_reported
from cellbasis.ingest.text.frames import cell_text
from cellbasis.ingest.text.rows import Records, join_cells

ZIP, XLS = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
DWARFS = 5
"""A sheet with this many times the cells of any other is the data, and the others are notes."""


def read(file: File) -> Records:
    from python_calamine import CalamineWorkbook, SheetVisibleEnum

    content = file.content()
    with damage_reported(file.name, "a workbook"):
        if content.startswith(ZIP):
            _require_small_workbook(file.name, content)
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        visible = [sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
        sheets = [book.get_sheet_by_name(name, load_merged_cells=False) for name in visible]
        sheets = [sheet for sheet in sheets if sheet.height and sheet.width]
        if not sheets:
            raise InputError(f"{file.name} is empty. Put the table on its first sheet.")
        sheets = [sheet for sheet in sheets if sheet.height > 1 and sheet.width > 1] or sheets[:1]
        sheet, *others = sorted(sheets, key=lambda sheet: -sheet.height * sheet.width)
        if any(DWARFS * other.height * other.width > sheet.height * sheet.width for other in others):
            raise InputError(
                f"{file.name} has tables on several sheets: {listing(sheet.name for sheet in sheets)}. "
                "Save the one that you mean as a file of its own."
            )
        cells = sheet.to_python(skip_empty_area=False)
    texts = (join_cells(map(cell_text, row)) for row in cells)
    notes = (f"Read the sheet {sheet.name!r}, by far the largest.",) if others else ()
    return Records(file.name, (line for line in enumerate(texts, 1) if line[1].strip()), len(cells), notes=notes)


def as_text(file: File, records: Records) -> File:
    """The sheet as a file of tab-separated text, with the same line numbers, for formats that a spreadsheet saved."""
    lines = [""] * records.most
    for number, text in records.rows:
        cells = ('"' + cell.replace('"', '""') + '"' for cell in text.split("\t"))
        lines[number - 1] = "\t".join(cells) if '"' in text else text
    return File(file.path, "\n".join(lines).encode())


def _require_small_workbook(name: str, content: bytes) -> None:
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


FORMAT = TableFormat("workbook", lambda file: file.head.startswith((ZIP, XLS)), read)

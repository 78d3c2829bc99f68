"""htseq-count's output: a gene, any further attributes of it, and a count for each BAM file, mostly with no header."""

import re
from collections import deque
from dataclasses import replace
from itertools import chain

from cellbasis.core.errors import InputError
from cellbasis.ingest.formats.format import ExpressionFormat
from cellbasis.ingest.options import ReadOptions
from cellbasis.ingest.text.files import BYTE_ORDER_MARKS, File
from cellbasis.ingest.text.header import grid_below, names_identifiers
from cellbasis.ingest.text.numeric_table import Matrix, matrix_from_grid
from cellbasis.ingest.text.rows import read_records

DELIMITER = re.compile(r"[\t,;]")
PAIR = re.compile(r'"?[^\t,;"]+"?[\t,;](\d[\d.eE+-]*|"\d[\d.,]*")')
ENDS_IN_COUNT = re.compile(r'"?[^\t,;"]+"?[\t,;](.*[\t,;])?"?\d+(\.\d+)?"?')
CLOSING_ROW = re.compile(r"""["']?_*alignment_not_unique"?([\t,;](?:""|[\t,;])*)""")
"""Its last row, up to the first count. Each further attribute leaves an empty cell there."""


def recognises(file: File) -> bool:
    return _is_bare_list(file) or _attribute_count(file) is not None


def _is_bare_list(file: File) -> bool:
    """Any list of genes and numbers, with or without htseq's closing rows."""
    lines = file.first_lines[:50]
    return len(lines) >= 10 and all(map(PAIR.fullmatch, lines)) and not _has_header(file)


def read(file: File, options: ReadOptions) -> Matrix:
    attributes = _attribute_count(file)
    records = read_records(file)
    first_row = next(records.rows)
    cells = first_row[1].rstrip().split("\t")
    labels = ["gene", *(f"attribute {at + 1}" for at in range(attributes or 0))]
    names = cells[len(labels) :]
    if not _has_header(file):
        names = [""] * len(names)
        records = replace(records, rows=chain([first_row], records.rows))
    if not names:
        raise InputError(f"{file.name} has no count on line {first_row[0]}. Correct the line.")
    grid = grid_below(records, [*labels, *(name or "count" for name in names)])
    matrix = matrix_from_grid(records, grid, list(range(len(labels), len(grid.names))))
    return replace(matrix, columns=names, unit=None if attributes is None else "counts", genes_in_rows=True)


def _has_header(file: File) -> bool:
    corner = DELIMITER.split(file.first_lines[0])[0].strip('"')
    start = file.head.lstrip(BYTE_ORDER_MARKS + b'\0"\r\n')
    return start.startswith((b"\t", b",", b";")) or names_identifiers(corner)


def _attribute_count(file: File) -> int | None:
    """None unless the file starts as htseq's do and ends with its closing rows."""
    lines = file.first_lines[:10]
    if len(lines) < 2 or not all(map(ENDS_IN_COUNT.fullmatch, lines[1:])):
        return None
    if _has_header(file):
        # A header over many samples makes an ordinary table, which needs no look at its end.
        if len(DELIMITER.split(lines[0])) > 1 and not file.head.startswith((b"\t\t", b",,")):
            return None
    elif not ENDS_IN_COUNT.fullmatch(lines[0]) or len({len(DELIMITER.split(line)) for line in lines[:2]}) > 1:
        return None
    last_lines = deque((line for _, line in file.lines() if line.strip("\t,; ")), maxlen=10)
    closing = next(filter(None, map(CLOSING_ROW.match, last_lines)), None)
    return None if closing is None else len(DELIMITER.findall(closing[1])) - 1


FORMAT = ExpressionFormat(
    "htseq-count", recognises, read, ("htseq-counts.txt", "htseq.counts", "htseq.txt", "counts.txt", ".counts")
)

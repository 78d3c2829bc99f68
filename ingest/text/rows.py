"""Rows of text cells, whatever delimiter, quoting or workbook they came from."""

import csv
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice

from cellbasis.core.errors import InputError
from cellbasis.core.notes import Note
from cellbasis.ingest import limits
from cellbasis.ingest.text.files import File
from cellbasis.ingest.text.numbers import BREAKS_TO_SPACES

Line = tuple[int, str]
DELIMITERS = {"\t": "tab", ";": "semicolon", ",": "comma", "|": "bar", " ": "space"}
"""In order of preference: a file with semicolons may have a comma in every number."""
QUOTED_LINES = 50
"""How many lines one quoted cell may span."""


@dataclass(frozen=True)
class Records:
    """
    Attributes:
        rows: Each row's line number, and its cells joined by tabs. No row is blank. They can be read only once.
        most: An upper bound on the number of rows.
    """

    name: str
    rows: Iterator[Line]
    most: int
    delimiter: str = "\t"
    notes: tuple[Note, ...] = ()


def join_cells(cells: Iterable[str]) -> str:
    cells = list(cells)
    joined = "\t".join(cells)
    if joined.count("\t") < len(cells) and "\n" not in joined and "\r" not in joined:
        return joined
    return "\t".join(cell.translate(BREAKS_TO_SPACES) for cell in cells)


def is_comment(text: str) -> bool:
    return text.startswith(("#", '"#'))


def read_records(file: File) -> Records:
    limits.require_within(file.name, file.line_count - 1, limits.MAX_ROWS, "rows")
    lines = file.lines()
    head = list(islice((line for line in lines if line[1].strip()), 30))
    while head and is_comment(head[len(head) // 2][1]):
        more = list(islice(lines, len(head)))
        if not more:
            break
        head += more
    texts = [text for _, text in head if text.strip() and not is_comment(text)]
    delimiter = _delimiter(texts) if file.stand_in is None else "\t"
    rows = split_lines(file.name, chain(head, lines), delimiter)
    return Records(file.name, rows, file.line_count, delimiter, file.notes)


def split_lines(name: str, lines: Iterator[Line], delimiter: str) -> Iterator[Line]:
    for number, line in lines:
        if delimiter == " ":
            line = line.strip()
        elif line.startswith('"'):
            line = _without_first_quotes(line, delimiter)
        if '"' in line and not (line.startswith("#") and delimiter + '"' not in line):
            try:
                record = join_cells(
                    next(csv.reader(_continued(line, lines), delimiter=delimiter, skipinitialspace=True))
                )
            except csv.Error as error:
                raise InputError(f"{name}, line {number}: a quotation mark is never closed. Remove it.") from error
        elif delimiter == " ":
            record = "\t".join(line.split())
        else:
            record = line if delimiter == "\t" else line.replace("\t", " ").replace(delimiter, "\t")
        if record and not record.isspace():
            yield number, record


def _without_first_quotes(line: str, delimiter: str) -> str:
    """R quotes only the first cell of a row of numbers, which needs no parser."""
    first, gap, rest = line.partition(delimiter)
    is_alone = first.endswith('"') and first.count('"') == 2 and '"' not in rest
    return first[1:-1] + gap + rest if is_alone else line


def _continued(line: str, lines: Iterator[Line]) -> Iterator[str]:
    """The parser asks for more than the first line only while it is inside quotes."""
    yield line
    for _, text in islice(lines, QUOTED_LINES):
        yield "\n" + text
    raise csv.Error


def _delimiter(lines: list[str]) -> str:
    """The first delimiter to give most lines the same number of cells, or else the one that splits the most lines."""
    split: dict[str, int] = {}
    for delimiter in DELIMITERS:
        widths = Counter(_width(line.strip(" "), delimiter) for line in lines)
        widths.pop(1, None)
        if delimiter in "| " and max(split["\t"], split[";"], split[","]) >= max(2, len(lines) / 3):
            break
        if max(widths.values(), default=0) > 0.6 * len(lines):
            return "," if delimiter == ";" and _has_comma_header(lines) else delimiter
        split[delimiter] = widths.total()
    return max("\t;,", key=split.__getitem__)


def _has_comma_header(lines: list[str]) -> bool:
    """Whether semicolons are only text in a CSV file's cells: the line above their rows is as wide by commas."""
    semicolons, commas = ([_width(line, mark) for line in lines] for mark in ";,")
    usual_semicolons, usual_commas = (Counter(widths).most_common(1)[0][0] for widths in (semicolons, commas))
    first = semicolons.index(usual_semicolons)
    if first == 0 or usual_commas == 1 or semicolons[first - 1] > 1:
        return False
    return commas[first - 1 :].count(usual_commas) == len(lines) - first + 1


def _width(line: str, delimiter: str) -> int:
    unquoted = "x".join(line.split('"')[::2])
    return len(unquoted.split()) if delimiter == " " else unquoted.count(delimiter) + 1

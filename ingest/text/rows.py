"""A text table's rows, whatever its delimiter and quoting, and its header among the titles and comments."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from cellbasis.core.messages import InputError, Note, Weight
from cellbasis.ingest import limits
from cellbasis.ingest.text.files import File
from cellbasis.ingest.text.numbers import BREAKS_TO_SPACES, classify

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


HEAD_ROWS = 1000
HEAD_CELLS = 30_000
FEWEST_HEAD_ROWS = 30
MOST_HEADER_ROWS = 10

_IDENTIFIER = re.compile(
    r"(gene|feature|probe(set)?|transcript|target|tracking|sample|row|marker|ensembl(gene)?|ensg|hgnc(gene)?|hugo"
    r"|(ncbi|entrez)(gene)?|externalgene)s?(ids?|names?|symbols?|identifier)?(version)?"
    r"|ids?|idref|identifier|names?|symbols?|unnamed0|index"
)


@dataclass(frozen=True)
class CellGrid:
    """
    Attributes:
        records: Its rows are those past the `head`, as they stand in the file.
        names: The header, with a cell for every column.
        head: The first rows below it, to judge columns by. Each is exactly as wide as the header.
        pad: Whether short rows end in empty cells.
        above, below: Rows of text that touch the header, such as groups or units.
    """

    records: Records
    names: list[str]
    head: list[Line]
    notes: tuple[Note, ...]
    pad: bool = False
    above: Sequence[list[str]] = ()
    below: Sequence[Line] = ()

    @property
    def name(self) -> str:
        return self.records.name

    @property
    def rows(self) -> Iterator[Line]:
        """Every row below the header, without comments, and each exactly as wide. Ragged rows are refused."""
        return chain(self.head, _fitted(self.name, self.records.rows, self.names, self.pad))

    def head_cells(self) -> pa.Array:
        """Row after row."""
        return pc.split_pattern(pa.array([text for _, text in self.head], pa.large_string()), "\t").flatten()


def plain_name(name: str) -> str:
    """A column's name, without case, spaces or punctuation."""
    return re.sub(r"[\W_]+", "", name.casefold())


def names_identifiers(name: str) -> bool:
    return bool(_IDENTIFIER.fullmatch(plain_name(name)))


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


def find_grid(
    records: Records, is_expected: Callable[[str], object], *, pad: bool = False, stacked: bool = False
) -> CellGrid:
    """
    Args:
        is_expected: Knows names that a header is likely to hold.
        pad: Accept rows that stop short of the header.
        stacked: Take rows of text between the header and the first numbers for more of the header.
    """
    head = _take_head(records)
    rows = [list(map(str.strip, text.split("\t"))) for _, text in head]
    body = [index for index, (_, text) in enumerate(head) if not is_comment(text)] or list(range(len(head)))
    if not body:
        raise InputError(f"{records.name} is empty. Save or download it again.")
    sample = [rows[index] for index in body[len(body) // 2 :][-FEWEST_HEAD_ROWS:]]
    widths = Counter(len(row) for row in sample)
    width = max(widths, key=lambda cells: (cells > 1, widths[cells]))
    filled, numeric = _profile([row for row in sample if len(row) == width])
    at = _header_position(rows, [number for number, _ in head], body, filled, numeric, is_expected)
    names = _aligned(rows[at], filled, numeric, is_expected, [row[0] for row in rows[at + 1 :]])
    rest = list(_fitted(records.name, head[at + 1 :], names, pad))
    notes = records.notes
    if at:
        template = "Took line {line:,} for the header, and skipped what is above it."
        notes += (Note("header_line", template, Weight.DETAIL, line=head[at][0]),)
    above = [row for row in rows[max(0, at - MOST_HEADER_ROWS) : at] if len(row) == len(names)]
    depth = _rows_of_text(rest, numeric) if stacked else 0
    return CellGrid(records, names, rest[depth:], notes, pad, above, rest[:depth])


def grid_below(records: Records, names: list[str]) -> CellGrid:
    """For formats that fix where the header is: every remaining record is a row under these names."""
    return CellGrid(records, names, list(_fitted(records.name, _take_head(records), names, pad=False)), records.notes)


def _rows_of_text(rows: list[Line], numeric: NDArray[np.bool_]) -> int:
    """How many of the first rows have text, and no number, where the others have numbers."""
    for depth, (_, text) in enumerate(rows[: MOST_HEADER_ROWS + 1]):
        numbers, missing = classify(pa.array(text.split("\t")[: len(numeric)], pa.string()))
        if numbers[numeric].any() or missing[numeric].all():
            return depth
    return 0


def _take_head(records: Records) -> list[Line]:
    head, rows, cells = [], 0, 0
    for line in records.rows:
        head.append(line)
        width = line[1].count("\t") + 1
        limits.require_within(records.name, width, limits.MAX_COLUMNS, "columns")
        if not is_comment(line[1]):
            rows, cells = rows + 1, cells + width
        if rows >= HEAD_ROWS or (rows >= FEWEST_HEAD_ROWS and cells >= HEAD_CELLS):
            break
    return head


def _profile(rows: list[list[str]]) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """The columns in which most of these rows have something, and those past the first in which they have numbers."""
    cells = pa.array(chain.from_iterable(rows), pa.string())
    masks = (pc.binary_length(cells).to_numpy() > 0, classify(cells)[0])
    filled, numeric = (mask.reshape(len(rows), -1).mean(axis=0) > 0.5 for mask in masks)
    numeric[: filled.argmax() + 1] = False
    return filled, numeric


def _header_position(
    rows: list[list[str]],
    lines: list[int],
    body: list[int],
    filled: NDArray[np.bool_],
    numeric: NDArray[np.bool_],
    is_expected: Callable[[str], object],
) -> int:
    """Of the rows above the numbers that are full enough: the one with expected names, or else the last."""
    needed = max(filled.sum() // 2 + (filled.sum() > 2), 1)
    candidates, first_data = [], None
    for index, row in enumerate(rows[: body[min(len(body) - 1, FEWEST_HEAD_ROWS)] + 1]):
        if sum(map(bool, row)) < needed:
            continue
        if numeric.any() and len(row) >= len(numeric) and index in body:
            numbers, missing = classify(pa.array(row[: len(numeric)], pa.string()))
            if (numbers | missing)[numeric].mean() > 0.5 and numbers[numeric].any():
                first_data = index
                break
        candidates.append(index)
    named = candidates + ([] if first_data is None else [first_data])
    matches = {index: sum(bool(is_expected(cell)) for cell in rows[index][:50]) for index in named}
    if any(matches.values()):
        return max(named, key=lambda index: (matches[index], index in body, sum(map(bool, rows[index])) > 1))
    plain = [index for index in candidates if index in body]
    if first_data is None:
        return next((index for index in plain if sum(map(bool, rows[index])) >= min(2, filled.sum())), body[0])
    if not rows[first_data][filled.argmax()]:  # numbered samples beside an empty corner
        return first_data
    cornerless = [index for index in plain if not rows[index][0] and sum(map(bool, rows[index])) >= numeric.sum()]
    distinct = [index for index in cornerless if len(set(rows[index])) > 2]  # unlike a row of units
    at = (distinct or cornerless or plain or [first_data])[-1]
    # A full row right above it is more likely the header, over a first row with text among its numbers.
    full = {index for index in plain if sum(map(bool, rows[index])) >= max(2, filled.sum())}
    while not cornerless and at - 1 in full and lines[at] - lines[at - 1] == 1:
        at -= 1
    return at


def _aligned(
    header: list[str],
    filled: NDArray[np.bool_],
    numeric: NDArray[np.bool_],
    is_expected: Callable[[str], object],
    first: list[str],
) -> list[str]:
    """R gives its row names no header cell, so the header is one short, or shifted left once a spreadsheet saves it.

    `first` is the first column's cells. If they are values, the unnamed column is really the last.
    """
    used = int(np.flatnonzero(filled).max(initial=0)) + 1
    named = max((index + 1 for index, cell in enumerate(header) if cell), default=0)
    if header[0] and named == used - 1:
        starts_with_ids = is_expected(header[0]) and (numeric[1] or len(header) >= used)
        are_counted = all(map(str.isdecimal, first)) and first == sorted(first, key=int)
        are_values = len(header) >= used and not numeric[used - 1] and classify(pa.array(first, pa.string()))[0].all()
        if not starts_with_ids and (are_counted or not are_values):
            header = ["", *header]
    return header + [""] * (len(filled) - len(header))


def _fitted(name: str, rows: Iterable[Line], names: list[str], pad: bool) -> Iterator[Line]:
    width = len(names)
    named = max((index + 1 for index, cell in enumerate(names) if cell), default=1)
    for number, text in rows:
        cells = text.count("\t") + 1
        if is_comment(text) and (cells < named or _is_padded_comment(text)):
            continue
        if cells != width:
            used = text.rstrip("\t ").count("\t") + 1
            if used > width or (cells < named and not pad):
                raise InputError(
                    f"{name}, line {number}: the header has {named:,} cells and this row has "
                    f"{max(used, min(cells, width)):,}. The rows are ragged or the file is truncated; correct the line."
                )
            text = text.rstrip("\t ") + "\t" * (width - used)
        yield number, text


def _is_padded_comment(text: str) -> bool:
    """A spreadsheet pads a comment to the table's width. A lone word, such as #1, is rather a row's name."""
    words = text.rstrip()
    return "\t" not in words and " " in words

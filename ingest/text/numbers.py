"""A cell as text and as a number: decimal commas, digit groups, missing values and the guard against formulas."""

import datetime
import re
import unicodedata
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from cellbasis.core.messages import InputError, Note

BREAKS_TO_SPACES = str.maketrans("\t\r\n", "   ")
_FORMULA = re.compile(r"'*\s*[-=+@]")
_GUARD = re.compile(r"(?<![^\t])'(?='*[^\S\t]*[-=+@])")


MISSING = ("", "NA", "N/A", "NAN", "NULL", "NONE", "#N/A", "<NA>")
NUMBER_LIKE = r"(?i)^[-+−]?(?:[.,]?\d[\d.,' \x{a0}\x{202f}’]*(?:e[-+−]?\d+)?|inf|infinity)$"
_PLAIN = r"(?i)^[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|inf|infinity)$"
_SPACERS = r"' \x{a0}\x{202f}’"

Locate = Callable[[int], str]
"""Says where in the input the cell at a position is."""


def cell_text(cell: object) -> str:
    """A typed cell, from a DataFrame or a workbook, as a user would see it."""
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


def guarded(text: str) -> str:
    """Text that already looks guarded gets another apostrophe, so that reading gives it back as it was."""
    return f"'{text}" if _FORMULA.match(text) else text


def unguarded(row: str) -> str:
    """A row of cells that are joined by tabs, each without its guard."""
    return _GUARD.sub("", row) if "'" in row else row


def classify(cells: pa.Array) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Which cells look like numbers, and which are missing."""
    cells = pc.utf8_trim_whitespace(cells)
    return _mask(pc.match_substring_regex(cells, NUMBER_LIKE)), _mask(_is_missing(cells))


def decimal_mark(cells: pa.Array, locate: Locate, delimiter: str = "\t") -> tuple[str, tuple[Note, ...]]:
    """The mark that these numbers put before their decimals. Refuses where 1,234 could be read either way."""
    cells = pc.utf8_trim_whitespace(cells)

    def matching(pattern: str) -> NDArray[np.bool_]:
        return _mask(pc.match_substring_regex(cells, pattern))

    either = {mark: matching(rf"^[-+−]?[1-9]\d{{0,2}}[{mark}]\d{{3}}$") for mark in ".,"}
    if delimiter != ";" and not matching(",").any() and not either["."].any():
        return ".", ()
    proofs = {
        mark: (matching(rf"^[^{mark}]*[{mark}]\d+([eE].*)?$") & ~either[mark]).sum()
        + matching(rf"\d[{other}]\d{{3}}[{other}]\d{{3}}$").sum()
        for mark, other in (".,", ",.")
    }
    if any(proofs.values()):
        return "," if proofs[","] > proofs["."] else ".", ()
    usual, unusual = ",." if delimiter == ";" else ".,"
    mark = "," if either[","].any() else "."
    if not either[mark].any():
        return usual, ()
    position = int(either[mark].argmax())
    example = cells[position].as_py()
    may_be_counts = matching(r"^[1-9]\d{0,2}$").sum() >= 10 and not matching(r"^\d{4}").any()
    # Counts run on from the hundreds, which have no mark, into the low thousands. Decimals would leave no such seam.
    low_thousands = (either[mark] & matching(r"^\d[.,]")).sum()
    if may_be_counts and 10 <= low_thousands <= 4 * matching(r"^[1-9]\d\d$").sum() >= 40:
        template = "Read {example} and the like as thousands, since smaller numbers are whole."
        return "," if mark == "." else ".", (Note("thousands", template, example=example),)
    if mark != unusual and not may_be_counts:
        return usual, ()
    raise InputError(
        f"{locate(position)}: in {example!r}, {mark!r} could mark decimals or thousands. "
        "Save the numbers without thousands separators, with a decimal point."
    )


def parse_floats(rows: Sequence[str], mark: str, locate: Locate) -> NDArray[np.float64]:
    """As `to_floats`, for rows of cells that are joined by tabs.

    pyarrow gets them as one column. Each column costs it time, and a table may have 60,000.
    """
    # A line feed is a tab plus one.
    column = np.frombuffer("\n".join([*rows, ""]).encode(), np.uint8)
    try:
        table = pyarrow.csv.read_csv(
            pa.py_buffer(column + (column == ord("\t"))),
            pyarrow.csv.ReadOptions(column_names=["value"], use_threads=False),
            pyarrow.csv.ParseOptions(delimiter="\t", quote_char=False, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(column_types={"value": pa.float64()}, null_values=MISSING, decimal_point=mark),
            memory_pool=pa.system_memory_pool(),  # the default one has each block's pages mapped afresh
        )
    except pa.ArrowInvalid:  # digit groups, a rarer spelling, or a fault to be named
        return to_floats(pc.split_pattern(pa.array(rows, pa.large_string()), "\t").flatten(), mark, locate)
    numbers = np.asarray(table["value"].to_numpy())
    require_finite(numbers, locate)
    return numbers


def to_floats(cells: pa.Array, mark: str, locate: Locate) -> NDArray[np.float64]:
    """Cells as finite numbers, with NaN for those that are missing."""
    texts = pc.utf8_trim_whitespace(cells)
    texts = _in_plain_spelling(pc.if_else(_is_missing(texts), pa.scalar(None, texts.type), texts), mark)
    try:
        numbers = np.asarray(pc.cast(texts, pa.float64()).to_numpy(zero_copy_only=False))
    except pa.ArrowInvalid:
        position = int(_mask(pc.invert(pc.match_substring_regex(texts, _PLAIN))).argmax())
        raise InputError(
            f"{locate(position)}: the text {cells[position].as_py()[:40]!r} is not a number. "
            "Correct it, or leave the cell empty."
        ) from None
    require_finite(numbers, locate)
    return numbers


def require_finite(numbers: NDArray[np.floating[Any]], locate: Locate) -> None:
    infinite = np.isinf(numbers)
    if infinite.any():
        raise InputError(f"{locate(int(infinite.argmax()))}: the value is infinite. Correct it, or leave it empty.")


def _in_plain_spelling(texts: pa.Array, mark: str) -> pa.Array:
    other = "," if mark == "." else "."
    texts = pc.replace_substring(texts, "−", "-")
    grouped = pc.match_substring_regex(texts, rf"^[-+]?[1-9]\d{{0,2}}([{other}{_SPACERS}]\d{{3}})+([{mark}]\d*)?$")
    if pc.any(grouped).as_py():
        texts = pc.if_else(grouped, pc.replace_substring_regex(texts, f"[{other}{_SPACERS}]", ""), texts)
    # Among decimal commas, a point that groups no digits is an error, so it must not parse.
    return texts if mark == "." else pc.replace_substring(pc.replace_substring(texts, ".", "?"), ",", ".")


def _is_missing(texts: pa.Array) -> pa.Array:
    return pc.is_in(pc.ascii_upper(texts), pa.array(MISSING, texts.type))


def _mask(flags: pa.Array) -> NDArray[np.bool_]:
    return np.asarray(pc.fill_null(flags, False).to_numpy(zero_copy_only=False), dtype=bool)

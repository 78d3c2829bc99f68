"""A cell as text and as a number: decimal commas, digit groups, missing values and the guard against formulas."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from cellbasis.core.errors import InputError

_FORMULA = re.compile(r"'*\s*[-=+@]")
_GUARD = re.compile(r"(?<![^\t])'(?='*[^\S\t]*[-=+@])")


def guarded(text: str) -> str:
    """Text that already looks guarded gets another apostrophe, so that reading gives it back as it was."""
    return f"'{text}" if _FORMULA.match(text) else text


def unguarded(row: str) -> str:
    """A row of cells that are joined by tabs, each without its guard."""
    return _GUARD.sub("", row) if "'" in row else row


MISSING = ("", "NA", "N/A", "NAN", "NULL", "NONE", "#N/A", "<NA>")
NUMBER_LIKE = r"(?i)^[-+−]?(?:[.,]?\d[\d.,' \x{a0}\x{202f}’]*(?:e[-+−]?\d+)?|inf|infinity)$"
_PLAIN = r"(?i)^[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|inf|infinity)$"
_SPACERS = r"' \x{a0}\x{202f}’"

Locate = Callable[[int], str]
"""Says where in the input the cell at a position is."""


def classify(cells: pa.Array) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Which cells look like numbers, and which are missing."""
    cells = pc.utf8_trim_whitespace(cells)
    return _mask(pc.match_substring_regex(cells, NUMBER_LIKE)), _mask(_is_missing(cells))


def decimal_mark(cells: pa.Array, locate: Locate, delimiter: str = "\t") -> str:
    """The mark that these numbers put before their decimals. Refuses where 1,234 could be read either way."""
    cells = pc.utf8_trim_whitespace(cells)

    def matching(pattern: str) -> NDArray[np.bool_]:
        return _mask(pc.match_substring_regex(cells, pattern))

    either = {mark: matching(rf"^[-+−]?[1-9]\d{{0,2}}[{mark}]\d{{3}}$") for mark in ".,"}
    if delimiter != ";" and not matching(",").any() and not either["."].any():
        return "."
    votes = {
        mark: (matching(rf"^[^{mark}]*[{mark}]\d+([eE].*)?$") & ~either[mark]).sum()
        + matching(rf"\d[{other}]\d{{3}}[{other}]\d{{3}}$").sum()
        for mark, other in (".,", ",.")
    }
    if any(votes.values()):
        return "," if votes[","] > votes["."] else "."
    usual, unusual = ",." if delimiter == ";" else ".,"
    mark = "," if either[","].any() else "."
    if not either[mark].any():
        return usual
    # Were the mark decimal, small values would show it too.
    only_large_have_it = matching(r"^[1-9]\d{0,2}$").sum() >= 10 and not matching(r"^\d{4}").any()
    if only_large_have_it and either[mark].sum() >= 10:
        return "," if mark == "." else "."
    if mark != unusual and not only_large_have_it:
        return usual
    position = int(either[mark].argmax())
    raise InputError(
        f"{locate(position)}: in {cells[position].as_py()!r}, {mark!r} could mark decimals or thousands. "
        "Save the numbers without thousands separators, with a decimal point."
    )


def to_floats(cells: pa.Array, mark: str, locate: Locate) -> NDArray[np.float64]:
    """Cells as finite numbers, with NaN for those that are missing."""
    numbers = _cast(cells) if mark == "." else None
    if numbers is None:
        texts = pc.utf8_trim_whitespace(cells)
        texts = pc.if_else(_is_missing(texts), pa.scalar(None, texts.type), texts)
        numbers = _cast(texts) if mark == "." else None
    if numbers is None:
        texts = _in_plain_spelling(texts, mark)
        numbers = _cast(texts)
    if numbers is None:
        position = int(_mask(pc.invert(pc.match_substring_regex(texts, _PLAIN))).argmax())
        raise InputError(
            f"{locate(position)}: the text {cells[position].as_py()[:40]!r} is not a number. "
            "Correct it, or leave the cell empty."
        )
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


def _cast(texts: pa.Array) -> NDArray[np.float64] | None:
    try:
        return np.asarray(pc.cast(texts, pa.float64()).to_numpy(zero_copy_only=False))
    except pa.ArrowInvalid:
        return None


def _is_missing(texts: pa.Array) -> pa.Array:
    return pc.is_in(pc.ascii_upper(texts), pa.array(MISSING, texts.type))


def _mask(flags: pa.Array) -> NDArray[np.bool_]:
    return np.asarray(pc.fill_null(flags, False).to_numpy(zero_copy_only=False), dtype=bool)

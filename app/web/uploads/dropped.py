"""Several files that were chosen at once: which is the sample sheet?"""

from collections.abc import Sequence
from pathlib import Path

from cellbasis.core.errors import InputError, listing
from cellbasis.ingest.formats.detection import QUANTIFIERS
from cellbasis.ingest.formats.folders import tool_of
from cellbasis.ingest.text.text_table import read_text_table

LARGEST_SHEET_BYTES = 2 * 10**6
BYTES_PER_CELL = 10
TIMES_SMALLER = 4
"""A quantifier's files are all of one size, and a sheet has a few cells for each sample where expression has genes."""


def sheet_among(files: Sequence[Path]) -> Path | None:
    """The one table that is far smaller than every other file, if there is one."""
    if len(set(files)) < 2:
        return None
    smallest = sorted(set(files), key=lambda file: file.stat().st_size)[:3]
    counted = {file: _count_cells(file) for file in smallest}
    sizes = {file: cells or file.stat().st_size / BYTES_PER_CELL for file, cells in counted.items()}
    first, second, *_ = sorted(sizes, key=sizes.__getitem__)
    return first if counted[first] and TIMES_SMALLER * sizes[first] < sizes[second] else None


def require_one_input(files: Sequence[Path]) -> None:
    """Several files are one input only if they are a quantifier's."""
    if len(files) > 1 and not any(tool_of(file, QUANTIFIERS) for file in files):
        raise InputError(
            f"{listing((file.name for file in files), 3)} are neither expression with its sheet nor a quantifier's "
            "files. Give one table at a time, and each other file in its own field."
        )


def _count_cells(file: Path) -> int | None:
    """None for a file that is too large for a sheet, or is no plain table."""
    if file.stat().st_size > LARGEST_SHEET_BYTES:
        return None
    try:
        return int(read_text_table(file, pad=True).size)
    except InputError:
        return None

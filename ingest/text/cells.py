"""A block of rows as cells, and its numbers, without a Python object or a copy for any cell."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from cellbasis.ingest.text.rows import Line

TAB = ord("\t")


@dataclass(frozen=True, eq=False)
class Cells:
    """
    Attributes:
        pieces: Each cell and then the tab that ends it, row after row.
        widths: How many cells each row has. The methods need these to be equal.
    """

    pieces: pa.Array
    widths: NDArray[np.intp]

    @classmethod
    def of(cls, rows: Sequence[Line]) -> Self:
        lines = pa.array([text + "\t" for _, text in rows], pa.large_string())
        _, line_offsets, content = lines.buffers()
        line_starts = np.frombuffer(line_offsets, np.int64, len(rows) + 1)
        tabs = np.flatnonzero(np.frombuffer(content, np.uint8, line_starts[-1]) == TAB)
        offsets = np.empty(2 * len(tabs) + 1, np.int64)
        offsets[0] = 0
        offsets[1::2] = tabs
        np.add(tabs, 1, out=offsets[2::2])
        pieces = pa.Array.from_buffers(pa.large_string(), 2 * len(tabs), [None, pa.py_buffer(offsets), content])
        return cls(pieces, np.diff(np.searchsorted(tabs, line_starts)))

    def text(self, columns: Sequence[int]) -> pa.Array:
        """The cells of these columns, row after row."""
        starts = np.cumsum(self.widths) - self.widths
        return self.pieces.take(2 * (starts[:, None] + np.asarray(columns, dtype=np.intp)).ravel())

    def plain_numbers(self, columns: Sequence[int]) -> NDArray[np.float64] | None:
        """Rows × these columns, or None if a cell is anything but a number with a decimal point."""
        wanted = np.zeros((len(self.widths), self.widths[0], 2), bool)
        span = _as_slice(columns)
        wanted[:, span, 0] = True
        # Every other piece is marked as null, which the cast skips.
        validity = pa.py_buffer(np.packbits(wanted, bitorder="little"))
        cells = pa.Array.from_buffers(self.pieces.type, len(self.pieces), [validity, *self.pieces.buffers()[1:]])
        try:
            numbers = pc.cast(cells, pa.float64()).buffers()[1]
        except pa.ArrowInvalid:
            return None
        return np.frombuffer(numbers, np.float64, wanted.size).reshape(wanted.shape)[:, span, 0]


def _as_slice(columns: Sequence[int]) -> slice | list[int]:
    """Neighbours as a slice, which selects them without copying."""
    first, last = columns[0], columns[-1]
    return slice(first, last + 1) if last - first + 1 == len(columns) else list(columns)

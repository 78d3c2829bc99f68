"""The rows below a header as labels and numbers, parsed a block at a time on several cores."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from cellbasis.deconv.parallel import available_cores
from cellbasis.ingest.text.cells import Cells
from cellbasis.ingest.text.header import CellGrid
from cellbasis.ingest.text.numbers import Locate, decimal_mark, require_finite, to_floats
from cellbasis.ingest.text.rows import Line, is_comment

MOST_THREADS = 4
"""One thread reads the lines, and cannot feed more than these."""

Block = tuple[list[list[str]], NDArray[np.float64]]
"""Each text column's cells, and rows × the numeric columns."""


@dataclass(frozen=True)
class Parser:
    grid: CellGrid
    textual: list[int]
    numeric: list[int]
    delimiter: str

    def blocks(self, size: int) -> Iterator[Block]:
        """In the file's order, so the first fault is the one reported. Only a few blocks are in memory at once."""
        yield self._parse(self.grid.head)
        threads = min(MOST_THREADS, available_cores())
        pending: deque[Future[Block]] = deque()
        with ThreadPoolExecutor(threads) as pool:
            while rows := list(islice(self.grid.rest, size)):
                pending.append(pool.submit(self._parse, rows))
                if len(pending) > threads:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()

    @cached_property
    def _mark(self) -> str:
        head = self.grid.head
        return decimal_mark(Cells.of(head).text(self.numeric), self._locator(head), self.delimiter)

    def _parse(self, rows: list[Line]) -> Block:
        cells = Cells.of(rows)
        if (cells.widths != len(self.grid.names)).any() or any(is_comment(text) for _, text in rows):
            rows = list(self.grid.fitted(rows))
            if not rows:
                return [[] for _ in self.textual], np.empty((0, len(self.numeric)))
            cells = Cells.of(rows)
        numbers = cells.plain_numbers(self.numeric) if self._mark == "." else None
        if numbers is None:
            numbers = to_floats(cells.text(self.numeric), self._mark, self._locator(rows)).reshape(len(rows), -1)
        require_finite(numbers, self._locator(rows))
        return [pc.utf8_trim_whitespace(cells.text([column])).to_pylist() for column in self.textual], numbers

    def _locator(self, rows: list[Line]) -> Locate:
        def locate(position: int) -> str:
            row, at = divmod(position, len(self.numeric))
            column = self.numeric[at]
            return f"{self.grid.name}, line {rows[row][0]}, column {column + 1} ({self.grid.names[column][:40]})"

        return locate

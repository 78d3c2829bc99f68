"""Not doing twice what is slow: opening the store, and drawing."""

import hashlib
import math
import pickle
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar, cast

from cellbasis.api.reports import Report
from cellbasis.core.errors import NotFoundError, listing
from cellbasis.registry.store.database import Database

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Given = ParamSpec("Given")
Found = TypeVar("Found")

SETTLED_SECONDS = 2.5
"""Some file systems keep times in steps of two seconds, so a second write within one step would go unseen."""


@dataclass
class _Reading:
    lock: threading.Lock = field(default_factory=threading.Lock)
    began: float = -math.inf
    stamps: object = None
    value: Any = None


class Readings:
    """Calls to the store, remembered until any process changes its files. Callers must not alter what they get."""

    def __init__(self, database: Database, most: int) -> None:
        self._files = database.path, database.wal
        self._reading = lru_cache(most)(lambda _call: _Reading())

    def __call__(self, read: Callable[Given, Found], *given: Given.args, **named: Given.kwargs) -> Found:
        asked, reading = time.perf_counter(), self._reading((read, given, tuple(named.items())))
        with reading.lock:
            began, stamps = time.perf_counter(), tuple(map(_stamp, self._files))
            # One that began after this request came is fresh enough, so a busy store is read once for all who wait.
            if reading.began <= asked and reading.stamps != stamps:
                reading.value = read(*given, **named)
                reading.began, reading.stamps = began, stamps
            return cast(Found, reading.value)


def _stamp(path: Path) -> tuple[int, ...]:
    try:
        status = path.stat()
    except OSError:
        return ()
    return status.st_ino, status.st_size, status.st_mtime_ns, time.time() - status.st_mtime > SETTLED_SECONDS


@dataclass(frozen=True)
class _Content:
    """Equal for reports that would draw the same figures."""

    digest: bytes
    report: Report = field(compare=False)

    @classmethod
    def of(cls, report: Report) -> "_Content":
        return cls(hashlib.sha256(pickle.dumps(report.findings)).digest(), report)


class Drawings:
    """One drawing at a time: Matplotlib's formula parser is shared by all threads."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._figures: Callable[[_Content], dict[str, Figure]] = lru_cache(8)(lambda content: content.report.figures())
        self._images = lru_cache(32)(self._draw)

    def names(self, report: Report) -> list[str]:
        with self._lock:
            return list(self._figures(_Content.of(report)))

    def image(self, report: Report, name: str, format: str) -> bytes:
        return self._images(_Content.of(report), name, format)

    def html(self, report: Report) -> str:
        with self._lock:
            return report.html()

    def _draw(self, content: _Content, name: str, format: str) -> bytes:
        from cellbasis.report.figures import figure_bytes

        with self._lock:
            figures = self._figures(content)
            if name not in figures:
                raise NotFoundError(f"There is no figure {name!r}. Choose from: {listing(figures, 20) or 'none'}.")
            return figure_bytes(figures[name], format)

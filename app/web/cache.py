"""Not doing twice what is slow: opening the store, and drawing."""

import hashlib
import pickle
import threading
import time
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from cachetools import LRUCache, cached

from cellbasis.core.messages import NotFoundError, listing
from cellbasis.core.records import Findings
from cellbasis.registry.store.database import Database, Found, Given

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SETTLED_SECONDS = 2.5
"""Some file systems keep times in steps of two seconds, so a second write within one step would go unseen."""


class ReadCache:
    """Calls to the store, remembered until any process changes its files. Callers must not alter what they get."""

    def __init__(self, database: Database, size: int) -> None:
        self._files = database.path, database.wal

        # With a condition, requests for the same thing wait for one read instead of each making its own.
        @cached(LRUCache(size), condition=threading.Condition())
        def remembered(stamps: Hashable, read: Callable[..., Any], /, *given: Any, **named: Any) -> Any:
            return read(*given, **named)

        self._remembered = remembered

    def __call__(self, read: Callable[Given, Found], /, *given: Given.args, **named: Given.kwargs) -> Found:
        return cast(Found, self._remembered(tuple(map(_stamp, self._files)), read, *given, **named))


def _stamp(path: Path) -> tuple[int, ...]:
    try:
        status = path.stat()
    except OSError:
        return ()
    return status.st_ino, status.st_size, status.st_mtime_ns, time.time() - status.st_mtime > SETTLED_SECONDS


def _by_content(findings: Findings, *others: Hashable) -> tuple[Hashable, ...]:
    return hashlib.sha256(pickle.dumps(findings)).digest(), *others


class Drawings:
    """One drawing at a time, under `lock`: Matplotlib's formula parser is shared by all threads."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self._figures = cached(LRUCache(8), _by_content)(_draw)
        self.image = cached(LRUCache(64), _by_content, threading.Lock())(self._image)

    def names(self, findings: Findings) -> dict[str, bool]:
        """Each figure's name, and whether it bears a title."""
        with self.lock:
            return {name: bool(figure.get_suptitle()) for name, figure in self._figures(findings).items()}

    def _image(self, findings: Findings, name: str, format: str, *look: tuple[str, Any]) -> bytes:
        from cellbasis.report.figures import figure_bytes

        with self.lock:
            figures = self._figures(findings, *look)
            if name not in figures:
                raise NotFoundError(f"There is no figure {name!r}. Choose from: {listing(figures, 20) or 'none'}.")
            return figure_bytes(figures[name], format)


def _draw(findings: Findings, *look: tuple[str, Any]) -> "dict[str, Figure]":
    from cellbasis.report.figures import figures

    return figures(findings, cast(Any, dict(look)))

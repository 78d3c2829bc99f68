"""Finding the store, without the cost of importing its drivers."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

DEFAULT_STORE = Path("cellbasis.duckdb")

_OPENING = threading.Lock()
_OPEN_STORES: list[tuple[int, int] | None] = []


def named_store(path: str | os.PathLike[str] | None = None) -> Path | None:
    """The store that the caller or `CELLBASIS_STORE` names."""
    named = path or os.environ.get("CELLBASIS_STORE")
    return Path(named).expanduser() if named else None


def is_duckdb_file(path: Path) -> bool:
    """Asked to open another kind of file, DuckDB would try to read it as a table, or to fetch an extension for it."""
    if not path.is_file():
        return False
    with _OPENING:
        if _identity(path) in _OPEN_STORES:
            return True
        try:
            with path.open("rb") as file:
                return file.read(12)[8:] == b"DUCK"
        except PermissionError:
            if os.access(path, os.R_OK):  # Windows opens no store while another process writes to it
                return True
            raise


@contextmanager
def in_use(path: Path) -> Iterator[None]:
    """Keeps `is_duckdb_file` from opening the file: on POSIX, closing it again would drop DuckDB's own lock."""
    with _OPENING:
        identity = _identity(path) if path.exists() else None
        _OPEN_STORES.append(identity)
    try:
        yield
    finally:
        with _OPENING:
            _OPEN_STORES.remove(identity)


def _identity(path: Path) -> tuple[int, int]:
    about = path.stat()
    return about.st_dev, about.st_ino

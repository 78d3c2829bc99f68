"""Finding the store, without the cost of importing its drivers."""

import os
from pathlib import Path

DEFAULT_STORE = Path("cellbasis.duckdb")


def named_store(path: str | os.PathLike[str] | None = None) -> Path | None:
    """The store that the caller or `CELLBASIS_STORE` names."""
    named = path or os.environ.get("CELLBASIS_STORE")
    return Path(named).expanduser() if named else None


def is_duckdb_file(path: Path) -> bool:
    """Asked to open another kind of file, DuckDB would try to read it as a table, or to fetch an extension for it."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(12)[8:] == b"DUCK"

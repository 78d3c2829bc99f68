"""Writing output files."""

import gzip
import os
from pathlib import Path

import pandas as pd

from cellbasis.core.errors import InputError
from cellbasis.output.table_formats import table_bytes
from cellbasis.registry.store.location import is_duckdb_file


def save_table(table: pd.DataFrame, path: Path) -> None:
    """Write a table in the format that the file's suffix names; `.gz` after it compresses."""
    if path.suffix.lower() == ".gz":
        save_bytes(gzip.compress(table_bytes(table, Path(path.stem).suffix), 6), path)
    else:
        save_bytes(table_bytes(table, path.suffix), path)


def save_bytes(content: bytes, path: Path) -> None:
    check_destination(path)
    try:
        path.write_bytes(content)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from error


def check_destination(path: Path, *inputs: object) -> None:
    """Refuse, before the work is done, a file that cannot be written or that must not be lost."""
    if path.is_dir() or not path.parent.is_dir():
        raise InputError(f"Cannot write {path}. Name a file in a folder that exists.")
    if is_duckdb_file(path):
        raise InputError(f"{path} is a database, and would be lost. Choose another name for the output.")
    files = [Path(given) for given in inputs if isinstance(given, str | Path) and os.path.isfile(given)]  # noqa: PTH113
    if path.exists() and any(map(path.samefile, files)):
        raise InputError(f"{path} is also an input, and would be lost. Choose another name for the output.")

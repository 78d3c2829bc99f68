"""Writing output files: each whole or not at all, and never over something that must not be lost."""

import bz2
import gzip
import lzma
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack
from itertools import permutations
from pathlib import Path

import pandas as pd

from cellbasis.core.messages import InputError
from cellbasis.core.options import FIGURE_FORMATS
from cellbasis.ingest.atomic import is_stream, real_path, replacing, require_writable
from cellbasis.ingest.formats.detection import is_in_quantifier_folder
from cellbasis.output.table_formats import WRITERS, table_bytes
from cellbasis.registry.store.location import is_duckdb_file

STORE_SIDE_FILES = (".wal", ".lock", ".queue", ".revoked", ".tmp")
COMPRESSORS: dict[str, Callable[[bytes], bytes]] = {
    "": bytes,
    ".gz": lambda content: gzip.compress(content, 1, mtime=0),
    ".bz2": bz2.compress,
    ".xz": lambda content: lzma.compress(content, preset=2),
}


def save_table(table: pd.DataFrame, path: Path) -> None:
    """Write a table in the format that the file's suffix names; `.gz`, `.bz2` or `.xz` after it compresses."""
    save_bytes(table_file_bytes(table, path), path)


def table_file_bytes(table: pd.DataFrame, path: Path) -> bytes:
    """What `save_table` would write there."""
    format, compression = table_suffixes(path)
    return COMPRESSORS[compression](table_bytes(table, format))


def save_bytes(content: bytes, path: Path) -> None:
    save_files({path: content})


def save_files(contents: Mapping[Path, bytes]) -> None:
    """Write files that belong together. None is replaced until all are written."""
    for path in contents:
        check_destinations([path])
    with ExitStack() as drafts:
        for path, content in contents.items():
            drafts.enter_context(replacing(path)).write_bytes(content)


def check_destinations(outputs: Iterable[Path], inputs: Iterable[object] = ()) -> None:
    """Before the work, refuse files that cannot be written, must not be lost or clash. Any object may be an input."""
    files = [path for path in outputs if not is_stream(path)]
    sources = list(_paths_among(inputs))
    for path in files:
        require_writable(path)
        _require_no_store(path)
        for source in sources:
            _require_no_input(path, source)
    for path, other in permutations(files, 2):
        if _would_replace(path, other):
            raise InputError(f"Two outputs would be written to {other}, and one would be lost. Give each its own name.")


def _paths_among(inputs: Iterable[object]) -> Iterator[Path]:
    for given in inputs:
        if isinstance(given, list | tuple):
            yield from _paths_among(given)
        elif isinstance(given, str | os.PathLike) and os.path.exists(given):  # noqa: PTH110 (a long name would raise)
            yield Path(given)


def _require_no_store(path: Path) -> None:
    target = real_path(path)
    if is_duckdb_file(target):
        raise InputError(f"{path} is a database, and would be lost. Choose another name for the output.")
    if target.suffix in STORE_SIDE_FILES and is_duckdb_file(target.with_suffix("")):
        raise InputError(f"The store {target.stem} uses the name {target.name}. Choose another name for the output.")


def _require_no_input(path: Path, source: Path) -> None:
    if not source.is_dir():
        if _would_replace(path, source):
            raise InputError(f"{source} is also an input, and would be lost. Choose another name for the output.")
    elif path.exists() and is_in_quantifier_folder(path, source):
        raise InputError(f"{path} is in the input folder, and would be lost. Choose another name for the output.")


def _would_replace(output: Path, other: Path) -> bool:
    """Whether `other` is the output, or one of the further figures that go beside it as `stem-name.svg`."""
    if output.exists() and other.exists() and output.samefile(other):
        return True
    first, second = real_path(output), real_path(other)
    if first.parent != second.parent or first.suffix.lower() != second.suffix.lower():
        return False
    is_figure = first.suffix.lower()[1:] in FIGURE_FORMATS
    # Where neither exists yet, they may turn out to be one file: macOS and Windows ignore case.
    same_name = first.stem.lower() == second.stem.lower() and not second.exists()
    return same_name or (is_figure and second.stem.startswith(f"{first.stem}-"))


def table_suffixes(path: Path) -> tuple[str, str]:
    """The suffixes of the format and of any compression. Refuses a name that promises what is not written."""
    name = Path(path.name.lower())
    compression = name.suffix if name.suffix in COMPRESSORS else ""
    format = Path(name.stem).suffix if compression else name.suffix
    if format not in WRITERS:
        raise InputError(
            f"A table cannot be saved as {path.name}. End its name in .tsv, .csv, .xlsx, .json, .parquet or .rds."
        )
    return format, compression

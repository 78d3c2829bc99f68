"""A folder of quantifier output, with a file or a subfolder per sample."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from cellbasis.core.errors import InputError, listing
from cellbasis.ingest import limits
from cellbasis.ingest.formats.format import ExpressionFormat
from cellbasis.ingest.options import ReadOptions
from cellbasis.ingest.text.files import File, source_name
from cellbasis.ingest.text.numeric_table import Matrix, allocate


def sample_name(file_name: str, endings: Sequence[str]) -> str:
    """What a file's name holds besides the tool's own ending. Empty for a name like quant.sf."""
    name = file_name.removesuffix(".gz").removesuffix(".bz2").removesuffix(".xz")
    ending = next((ending for ending in endings if name.endswith(ending)), Path(name).suffix)
    return name.removesuffix(ending).rstrip("._-")


def read_folder(folder: Path, formats: Sequence[ExpressionFormat], options: ReadOptions) -> tuple[str, Matrix]:
    """The tool's name, and its samples side by side."""
    name = source_name(folder)
    tool, files = _find_files(folder, [format for format in formats if format.endings])
    first, values, columns, notes = None, allocate(name, 0, 0), list[str](), list[str]()
    for sample, path in files.items():
        try:
            matrix = tool.read(File(path), options)
        except InputError as error:
            raise InputError(f"Sample {sample}: {error}") from error
        if first is None:
            first, values = matrix, allocate(name, len(matrix.values), len(files) * len(matrix.columns))
        if len(matrix.columns) != len(first.columns):
            raise InputError(f"The files in {name} hold different numbers of samples. Join them into one table.")
        rows = _matching_rows(first.labels[0][1], matrix.labels[0][1])
        if rows is None:
            raise InputError(
                f"In {name}, {sample} lists other genes than {next(iter(files))}. One file is truncated, or they were "
                "quantified against different references."
            )
        values[:, len(columns) : len(columns) + len(matrix.columns)] = matrix.values[rows]
        columns += [column or sample for column in matrix.columns]
        notes += matrix.notes
    assert first is not None
    notes.insert(0, f"Read {len(files):,} {tool.name} files.")
    return tool.name, replace(first, name=name, columns=columns, values=values, notes=tuple(dict.fromkeys(notes)))


def folder_files(folder: Path) -> list[Path]:
    """Every file in a folder and its subfolders, but for hidden ones."""
    entries = list(islice(folder.rglob("*"), limits.MAX_FOLDER_ENTRIES + 1))
    limits.require_within(source_name(folder), len(entries), limits.MAX_FOLDER_ENTRIES, "files")
    # glob does not follow links to folders, which is how pipelines often gather their samples.
    entries += [path for link in entries if link.is_symlink() and link.is_dir() for path in link.glob("*")]
    return sorted(p for p in entries if p.is_file() and not any(s[0] == "." for s in p.relative_to(folder).parts))


def _find_files(folder: Path, formats: Sequence[ExpressionFormat]) -> tuple[ExpressionFormat, dict[str, Path]]:
    name = source_name(folder)
    paths = folder_files(folder)
    found = {path: next((f for f in formats if f.recognises(file)), None) for path in paths for file in [File(path)]}
    tools = {format.name: format for format in found.values() if format}
    if len(tools) != 1:
        held = f"output of several tools ({listing(tools)})" if tools else "no quantifier output"
        known = listing((format.name for format in formats), len(formats))
        raise InputError(f"The folder {name} holds {held}. Give a file, or a folder of output from one of {known}.")
    [tool] = tools.values()

    def rank(path: Path) -> int:
        plain = path.name.removesuffix(".gz")
        return next((at for at, ending in enumerate(tool.endings) if plain.endswith(ending)), len(tool.endings))

    own = {path: sample_name(path.name, tool.endings) for path, format in found.items() if format}
    suffixes = {(tuple(path.suffixes[-2:]), rank(path)) for path in own}
    for path in paths:
        alike = (tuple(path.suffixes[-2:]), rank(path)) in suffixes
        if path not in own and alike and (rank(path) < len(tool.endings) or not path.stat().st_size):
            raise InputError(f"{path.relative_to(folder)} is empty or is not {tool.name} output. Replace or remove it.")
    # Where a tool wrote both genes and transcripts for a sample, its first ending is the one to read.
    best: dict[tuple[Path, str], Path] = {}
    for path in sorted(own, key=rank):
        best.setdefault((path.parent, own[path]), path)
    chosen = sorted(best.values())
    places = [path.parent.relative_to(folder).parts for path in chosen]
    for names in (
        [own[path] for path in chosen],
        [path.parent.resolve().name if path.parent == folder else path.parent.name for path in chosen],
        ["/".join(place[:1]) for place in places],
        ["/".join(filter(None, (*place, own[path]))) or path.name for place, path in zip(places, chosen, strict=True)],
    ):
        if all(names) and len(set(names)) == len(names):
            break
    return tool, dict(zip(names, chosen, strict=True))


def _matching_rows(wanted: list[str], given: list[str]) -> slice | np.ndarray | None:
    if wanted == given:
        return slice(None)
    if sorted(wanted) != sorted(given) or not (index := pd.Index(given)).is_unique:
        return None
    return np.asarray(index.get_indexer(wanted))

"""A folder of quantifier output, with a file or a subfolder per sample, as one table."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from cellbasis.core.errors import InputError, listing
from cellbasis.ingest.formats.format import ExpressionFormat
from cellbasis.ingest.formats.quantifiers.sample_files import SampleFiles, find_samples, opened
from cellbasis.ingest.options import ReadOptions
from cellbasis.ingest.text.files import source_name
from cellbasis.ingest.text.numeric_table import Matrix, Values, allocate

LOST_SHARE = 0.1
"""A file that lacks genes which make up this much of the other samples, and is as much smaller, was cut short."""


def read_folder(folder: Path, formats: Sequence[ExpressionFormat], options: ReadOptions) -> tuple[str, Matrix]:
    """The tool's name, and its samples side by side."""
    files = find_samples(folder, formats)
    join = _with_any_genes if files.tool.omits_genes else _with_same_genes
    matrix = join(source_name(folder), _samples(files, options), len(files.paths))
    if len(set(matrix.columns)) < len(matrix.columns) == len(files.paths):  # such as each sample's aligned.bam
        matrix = replace(matrix, columns=list(files.paths))
    notes = (f"Read {len(files.paths):,} {files.tool.name} files.", *files.notes, *dict.fromkeys(matrix.notes))
    return files.tool.name, replace(matrix, notes=notes)


def with_sample_names(matrix: Matrix, name: str) -> Matrix:
    """Columns that the file does not name are called after it."""
    if any(matrix.columns):
        return matrix
    if len(matrix.columns) == 1:
        return replace(matrix, columns=[name])
    columns = [f"{name}_{at + 1}" for at in range(len(matrix.columns))]
    note = f"{matrix.name} has no header, so its columns were named in order: {listing(columns, 3)}."
    return replace(matrix, columns=columns, notes=(*matrix.notes, note))


def _samples(files: SampleFiles, options: ReadOptions) -> Iterator[Matrix]:
    for sample, path in files.paths.items():
        try:
            yield replace(with_sample_names(files.tool.read(opened(path), options), sample), name=sample)
        except InputError as error:
            raise InputError(f"Sample {sample}: ", error.message) from error


def _with_same_genes(name: str, samples: Iterator[Matrix], count: int) -> Matrix:
    first = next(samples)
    genes, width = first.labels[0][1], len(first.columns)
    values = allocate(name, len(genes), count * width)
    values[:, :width] = first.values
    columns, notes = list(first.columns), list(first.notes)
    for matrix in samples:
        if len(matrix.columns) != width:
            raise InputError(f"The files in {name} hold different numbers of samples. Join them into one table.")
        rows = _matching_rows(genes, matrix.labels[0][1])
        if rows is None:
            raise InputError(
                f"In {name}, {matrix.name} lists other genes than {first.name}. One file is truncated, or they were "
                "quantified against different references."
            )
        values[:, len(columns) : len(columns) + width] = matrix.values[rows]
        columns += matrix.columns
        notes += matrix.notes
    return replace(first, name=name, columns=columns, values=values, notes=tuple(notes))


def _matching_rows(wanted: list[str], given: list[str]) -> slice | np.ndarray | None:
    if wanted == given:
        return slice(None)
    if sorted(wanted) != sorted(given):
        return None
    rows = np.empty(len(wanted), np.intp)
    rows[np.argsort(wanted, kind="stable")] = np.argsort(given, kind="stable")
    return rows


def _with_any_genes(name: str, samples: Iterator[Matrix], count: int) -> Matrix:
    """Every gene of any file, as zero where a file lacks it. A gene's repeated rows are summed."""
    positions: dict[tuple[str, ...], int] = {}
    parts: list[tuple[np.ndarray, Matrix]] = []
    for matrix in samples:
        keys = zip(*(cells for _, cells in matrix.labels), strict=True)
        rows = np.array([positions.setdefault(key, len(positions)) for key in keys])
        parts.append((rows, replace(matrix, labels=[(label, []) for label, _ in matrix.labels])))
    first = parts[0][1]
    values = allocate(name, len(positions), count)
    listed = np.zeros(values.shape, bool)
    for column, (rows, matrix) in enumerate(parts):
        values[:, column] = np.bincount(rows, matrix.values[:, 0], len(positions))
        listed[rows, column] = True
    columns = [matrix.columns[0] for _, matrix in parts]
    _require_whole(name, columns, values, listed)
    notes = [note for _, matrix in parts for note in matrix.notes]
    if lacking := int((~listed.all(axis=1)).sum()):
        notes.append(f"Genes that only some files list ({lacking:,}) were taken as zero in the others.")
    labels = [(label, [key[at] for key in positions]) for at, (label, _) in enumerate(first.labels)]
    return replace(first, name=name, labels=labels, columns=columns, values=values, notes=tuple(notes))


def _require_whole(name: str, samples: list[str], values: Values, listed: np.ndarray) -> None:
    totals = np.nansum(values, axis=0)
    fullest = int(totals.argmax())
    for column in np.flatnonzero(totals < (1 - LOST_SHARE) * totals[fullest]):
        if np.nansum(values[~listed[:, column], fullest]) > LOST_SHARE * totals[fullest]:
            raise InputError(
                f"In {name}, {samples[column]} lacks many of the genes of {samples[fullest]}. Its file is truncated, "
                "or they were quantified against different references."
            )

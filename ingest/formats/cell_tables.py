"""Single cells as text: Cell Ranger's folder, a table with a column or a row for each cell, and CIBERSORTx's layout."""

import re
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from cellbasis.core.genes import GeneTable
from cellbasis.core.messages import InputError, Option, listing
from cellbasis.ingest.formats import cells
from cellbasis.ingest.formats.folders import folder_files
from cellbasis.ingest.options import ReadOptions
from cellbasis.ingest.reading.identifiers import gene_share
from cellbasis.ingest.reading.layout import sample_columns
from cellbasis.ingest.text.files import File, failure_reported, open_file, source_name
from cellbasis.ingest.text.matrix import Matrix, RawTable, Values
from cellbasis.ingest.text.rows import plain_name, read_records

MATRIX_FILE = re.compile(r"(.*)matrix\.mtx(\.gz)?")
MANY_CELLS = 5000
CELLS_A_TYPE = 5
"""A header whose names each stand this many times, on average, names types and not samples."""


def market_files(source: Path) -> list[Path]:
    """The Matrix Market files in a folder, or that one file. Cell Ranger's filtered matrix stands for its raw one."""
    paths = folder_files(source) if source.is_dir() else [source]
    found = [path for path in paths if MATRIX_FILE.fullmatch(path.name)]
    return [path for path in found if not path.parent.name.startswith("raw_")] or found


def read_market(paths: list[Path], options: ReadOptions) -> Matrix:
    """The barcodes and genes lie beside the matrix. GEO puts the sample's name in front of all three."""
    path, name = paths[0], source_name(paths[0])
    if len(paths) > 1:
        raise InputError(
            f"The folder holds {len(paths)} matrices of cells. Add one, and then each of the others with ",
            Option("append"),
            ".",
        )
    barcodes, features = _beside(path, "barcodes"), _beside(path, "features", "genes")
    genes = features.set_index(0).iloc[:, :2].rename(columns={1: "symbol", 2: "feature_type"})
    entries = partial(_market_entries, File(path), len(genes), len(barcodes))
    with failure_reported(name, "Matrix Market"):
        return cells.summed(name, pd.DataFrame(index=barcodes[0]), [cells.Layer(genes, entries)], options)


def _beside(matrix: Path, *parts: str) -> pd.DataFrame:
    names = [MATRIX_FILE.sub(rf"\g<1>{part}.tsv{ending}", matrix.name) for part in parts for ending in ("", ".gz")]
    path = next(filter(Path.exists, map(matrix.with_name, names)), None)
    if path is None:
        raise InputError(f"{matrix.name} names no gene or cell. Put {listing(names[::2])} beside it.")
    return pd.DataFrame(text.split("\t") for _, text in read_records(open_file(path)).rows)


def _market_entries(file: File, genes: int, barcodes: int) -> cells.Entries:
    with file.open() as stream:
        *shape, count = map(int, next(line for line in stream if not line.startswith(b"%")).split())
        if shape != [genes, barcodes]:
            raise InputError(
                f"{file.name} has {shape[0]:,} genes and {shape[1]:,} cells, but the files beside it name {genes:,} "
                f"and {barcodes:,}. Take all three from one run."
            )
        for block in pd.read_csv(stream, sep=r"\s+", header=None, chunksize=cells.BLOCK_VALUES, na_filter=False):
            count -= len(block)
            yield block[1].to_numpy(int) - 1, block[0].to_numpy(int) - 1, block[2].to_numpy(float)
    if count:
        raise InputError(f"{file.name} is truncated. Download or copy it again.")


def read_table(raw: RawTable, genes: GeneTable | None, options: ReadOptions) -> Matrix:
    """The table's samples or, if it holds single cells, their sums."""
    is_turned = len(raw.names) > 8 and gene_share(raw.names, genes) > max(0.5, gene_share(raw.first, genes))
    names = raw.first if is_turned else raw.names
    is_labelled = options.samples is not None and cells.are_barcodes(names)
    if options.sum_by or is_labelled or (len(names) > MANY_CELLS and not raw.below and _are_types(names)):
        return _summed_from_disk(raw, genes, is_turned, options)
    matrix = sample_columns(raw, genes, options.unit)
    if not matrix.labels or np.count_nonzero(matrix.values) > matrix.values.size / 2:
        return matrix
    described, rows = _cells_and_genes(matrix, is_turned)
    layers = [cells.Layer(rows, partial(cells.entries_of, matrix.values, is_turned))]
    known = [*described, *options.read_labels()]
    has_types = set(map(plain_name, known)) & set(cells.TYPE_COLUMNS)
    if has_types and cells.look_like_cells(len(described), layers, are_typed=not described.index.is_unique):
        return cells.summed(matrix.name, described, layers, options, *matrix.notes)
    return matrix


def _summed_from_disk(raw: RawTable, genes: GeneTable | None, is_turned: bool, options: ReadOptions) -> Matrix:
    """A table's genes are known only once all of it has been read, so its values wait in a temporary file."""
    with tempfile.TemporaryFile() as spool:
        starts: list[int] = []

        def keep(row: int, block: Values) -> None:
            for rows, columns, values in cells.entries_of(block, cells_in_rows=True):
                starts.append(spool.tell())
                np.save(spool, np.array([row + rows, columns, values]))

        def entries() -> cells.Entries:
            for start in starts:
                spool.seek(start)
                rows, columns, values = np.load(spool)
                cell, gene = (rows, columns) if is_turned else (columns, rows)
                yield cell.astype(int), gene.astype(int), values

        matrix = sample_columns(replace(raw, parse=partial(raw.parse, keep=keep)), genes, options.unit)
        described, names = _cells_and_genes(matrix, is_turned)
        return cells.summed(matrix.name, described, [cells.Layer(names, entries)], options, *matrix.notes)


def _cells_and_genes(matrix: Matrix, is_turned: bool) -> tuple[pd.DataFrame, pd.DataFrame]:
    if not matrix.labels:
        raise InputError(f"{matrix.name} has no column of gene identifiers. Put them in the first column.")
    rows = pd.DataFrame(dict(matrix.labels[1:]), index=matrix.labels[0][1])
    columns = pd.DataFrame(matrix.samples.to_dict("list"), index=matrix.columns)
    described, genes = (rows, columns) if is_turned else (columns, rows)
    types = described.index.str.replace(r"\.\d+$", "", regex=True)  # R and pandas number the names that repeat
    are_types = _are_types(types.tolist()) and types.isin(described.index).all()
    return described.assign(cell_type=types) if are_types else described, genes


def _are_types(names: list[str]) -> bool:
    given = list(filter(None, names))
    return len(given) >= CELLS_A_TYPE * len(set(given)) > 0

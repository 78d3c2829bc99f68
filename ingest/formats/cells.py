"""Single cells in any format, summed by donor and type. Only the sums are ever in memory whole."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from cellbasis.core.donors import DONOR_HEADERS
from cellbasis.core.messages import InputError, Note, Option, listing
from cellbasis.ingest import limits
from cellbasis.ingest.options import ReadOptions
from cellbasis.ingest.reading.identifiers import share_like
from cellbasis.ingest.text.files import source_name
from cellbasis.ingest.text.matrix import Matrix, Values, allocate
from cellbasis.ingest.text.numbers import cell_text, require_finite
from cellbasis.ingest.text.rows import plain_name

TYPE_COLUMNS = (
    *("celltype", "celltypes", "celltypelabel", "cellontologyclass", "annotation", "label", "celllabel"),
    *("seuratannotations", "ident"),
)
DONOR_COLUMNS = (*DONOR_HEADERS, "individual", "mouse", "animal", "sample", "sampleid", "origident")
BARCODE = re.compile(r".*[ACGT]{12}.*")
HIGHEST_LOG = 20.0
TOTALS_TOLERANCE = 0.01
"""Cells that were normalised to one total and then logged have that total again, to within rounding."""
BLOCK_VALUES = 500_000

Entries: TypeAlias = Iterator[tuple[Any, Any, Values]]
"""The values that are not zero, a block at a time: the position of each one's cell and gene, and the value."""


@dataclass(frozen=True, eq=False)
class Layer:
    """One of a file's tables of values. With a `log_base`, they are log(1 + x)."""

    genes: pd.DataFrame
    entries: Callable[[], Entries]
    log_base: float | None = None

    def first_values(self) -> Values:
        return next((np.nan_to_num(values) for _, _, values in self.entries() if len(values)), np.zeros(1))

    def holds_counts(self) -> bool:
        first = self.first_values()
        return bool(((first >= 0) & (first == np.round(first))).all())

    def linear_entries(self) -> Entries:
        for cells, genes, values in self.entries():
            yield cells, genes, np.expm1(values * np.log(self.log_base)) if self.log_base else values


def blocks(array: Any) -> Iterator[Any]:
    """Of anything that can be sliced, be it in memory or in a file."""
    step = max(1, BLOCK_VALUES // max(1, int(np.prod(array.shape[1:]))))
    return (np.asarray(array[start : start + step]) for start in range(0, array.shape[0], step))


def dense_entries(rows: Iterable[Any], width: int, cells_in_rows: bool) -> Entries:
    """From blocks that hold the values row after row."""
    start = 0
    for block in map(np.ravel, rows):
        found = np.flatnonzero(block)
        row, column = np.divmod(start + found, width)
        yield (*((row, column) if cells_in_rows else (column, row)), block[found].astype(float))
        start += len(block)


def compressed_entries(data: Any, indices: Any, indptr: Any, by_cell: bool) -> Entries:
    """From the three arrays of a sparse matrix, in which each cell's values lie together, or each gene's."""
    bounds, start = np.asarray(indptr[:], np.int64), 0
    for values, inner in zip(blocks(data), blocks(indices), strict=True):
        outer = np.repeat(np.arange(len(bounds) - 1), np.diff(bounds.clip(start, start + len(values))))
        inner = inner.astype(np.int64)
        yield (*((outer, inner) if by_cell else (inner, outer)), values.astype(float))
        start += len(values)


def entries_of(values: Any, cells_in_rows: bool) -> Entries:
    """From an array, or from one of SciPy's sparse matrices."""
    if not hasattr(values, "tocsr"):
        return dense_entries(blocks(values), values.shape[1], cells_in_rows)
    values = values if values.format in ("csr", "csc") else values.tocsr()
    return compressed_entries(values.data, values.indices, values.indptr, (values.format == "csr") == cells_in_rows)


def are_barcodes(names: list[str]) -> bool:
    return share_like(names, BARCODE) > 0.9


def look_like_cells(count: int, layers: Sequence[Layer], are_typed: bool = False) -> bool:
    """Many observations that each detect few genes. Bulk tables are neither so sparse nor, mostly, so shallow."""
    if count < 50 and not are_typed:
        return False
    totals, filled, is_scaled = np.zeros(count), 0, False
    for cells, _, values in layers[0].entries():
        totals += np.bincount(cells, np.nan_to_num(values), count)
        filled, is_scaled = filled + int(np.count_nonzero(values)), is_scaled or bool((values < 0).any())
    zeros, has_counts = 1 - filled / (count * len(layers[0].genes)), len(layers) > 1 or layers[0].holds_counts()
    is_shallow = np.median(totals) < 1e5 and (zeros > 0.6 or (has_counts and is_scaled))
    return bool((zeros > 0.75 and (count >= 1000 or are_typed)) or (is_shallow and (has_counts or count >= 500)))


def summed(name: str, cells: pd.DataFrame, layers: Sequence[Layer], options: ReadOptions, *earlier: Note) -> Matrix:
    """A sample for each donor and type. `cells` has a row for each cell, under its name. `earlier` notes are kept."""
    cells, notes = _with_labels(name, as_text(cells), options)
    plain = {plain_name(column): column for column in reversed(cells.columns) if cells[column].ne("").any()}
    donor_column = next((plain[known] for known in DONOR_COLUMNS if known in plain), None)
    type_column = next((plain[known] for known in TYPE_COLUMNS if known in plain), None)
    by = list(dict.fromkeys(each if each in cells else plain.get(plain_name(each), each) for each in options.sum_by))
    if not by and type_column:
        by = [column for column in (donor_column, type_column) if column]
    if not by or not set(by) <= set(cells.columns):
        raise InputError(
            f"{name} holds single cells. Name the columns to sum them by with ",
            Option("sum_by"),
            f", the donor and then the cell type. It has: {listing(cells.columns, 20) or 'none'}. ",
            "A table of each cell's labels is given with ",
            Option("samples"),
            ".",
        )
    labelled = (cells[by] != "").all(axis=1).to_numpy()
    if not labelled.any():
        raise InputError(
            f"No cell in {name} has a value for {listing(by)}. Name other columns with ", Option("sum_by"), "."
        )
    groups = cells[labelled].groupby(by)
    member = np.full(len(cells), -1)
    member[labelled] = groups.ngroup()
    # What all the cells of each sum share describes that sample.
    shared = [column for column, most in groups.nunique().max().items() if most == 1]
    samples = groups.first()[shared].assign(n_cells=groups.size().astype(str)).reset_index()
    samples.index = pd.Index(samples[by].agg("|".join, axis=1))
    linear = _linear_layer(name, len(cells), layers, options)
    template = "Summed {cells:,} cells by {columns} into {samples:,} samples."
    notes += [Note("cells_summed", template, cells=labelled.sum(), columns=" and ".join(by), samples=len(samples))]
    if linear.log_base:
        template = "The file has no raw counts, so its log-normalised values were made linear again before summing."
        notes.append(Note("cells_unlogged", template))
    if not labelled.all():
        template = "Left out {cells:,} cells that have no {columns}."
        notes.append(Note("cells_left_out", template, cells=(~labelled).sum(), columns=" or no ".join(by)))
    matrix = gathered(name, linear, member, _with_donor_and_type(samples, by, donor_column, type_column))
    return replace(matrix, genes_in_rows=True, summed_cells=True, notes=(*earlier, *notes))


def gathered(name: str, layer: Layer, member: Any, samples: pd.DataFrame) -> Matrix:
    """The sum of each sample's cells. `member` has each cell's sample, or -1."""
    values, genes = allocate(name, len(layer.genes), len(samples)), as_text(layer.genes.select_dtypes(exclude="number"))
    values[:] = 0
    for cell, gene, value in layer.linear_entries():
        kept = slice(None) if member.min() >= 0 else member[cell] >= 0
        places = np.ravel_multi_index((gene[kept], member[cell[kept]]), values.shape)
        np.add.at(values.reshape(-1), places, value[kept].astype(values.dtype, copy=False))
    # CITE-seq names its antibodies after genes.
    kinds = next((genes.pop(column) for column in list(genes) if re.fullmatch("feature_types?", column)), None)
    if kinds is not None and (is_gene := kinds.eq("Gene Expression").to_numpy()).any():
        values, genes = values[is_gene], genes[is_gene]
    names = samples.index.tolist()
    require_finite(values, lambda at: f"{name}, gene {genes.index[at // len(names)]}, {names[at % len(names)]}")
    labels = [("gene", genes.index.tolist()), *((column, cells.tolist()) for column, cells in genes.items())]
    return Matrix(name, labels, names, values, samples)


def as_text(table: pd.DataFrame) -> pd.DataFrame:
    columns = {str(column): list(map(cell_text, cells.tolist())) for column, cells in table.items()}
    return pd.DataFrame(columns, index=list(map(cell_text, table.index.tolist())), dtype=str)


def _with_labels(name: str, cells: pd.DataFrame, options: ReadOptions) -> tuple[pd.DataFrame, list[Note]]:
    """With the sample sheet's columns, if it is cells that its rows name. Otherwise it may yet describe the sums."""
    if options.samples is None:
        return cells, []
    sheet, file = options.read_labels(), source_name(options.samples)
    names = cells.index if sheet.isin(set(cells.index)).any(axis=None) else _barcodes(cells.index)
    spelt = sheet if names is cells.index else sheet.apply(_barcodes)
    found = {column: spelt[column][spelt[column].isin(names)].nunique() for column in sheet}
    key = max(found, key=found.__getitem__)
    if not found[key] and len(cells.columns) and not are_barcodes(sheet.iloc[:, 0].tolist()):
        return cells, []
    if not found[key]:
        raise InputError(
            f"{file} names none of the cells. It has {listing(sheet.iloc[:3, 0])}, and {name} has "
            f"{listing(cells.index[:3])}. Give it a row for each cell, under the same name."
        )
    labels = sheet.assign(**{key: spelt[key]})[spelt[key].isin(names)].drop_duplicates().set_index(key)
    for whose, index in ((file, labels.index), (name, names)):
        if len(repeated := index[index.duplicated()]):
            raise InputError(f"{whose} has several cells called {listing(repeated)}. Give each its own name.")
    if len(labels.columns) == 1 and not options.sum_by and plain_name(labels.columns[0]) not in DONOR_COLUMNS:
        labels.columns = ["cell_type"]  # as Loupe exports a clustering
    labels = labels.reindex(names, fill_value="").set_axis(cells.index)
    template = "{file} labels {found:,} of the {cells:,} cells, and has {spare:,} other {spare:row|rows}."
    note = Note(
        "cells_labelled", template, file=file, found=found[key], cells=len(cells), spare=len(sheet) - found[key]
    )
    return pd.concat([labels, cells.drop(columns=labels.columns, errors="ignore")], axis=1), [note]


def _barcodes(names: Any) -> Any:
    """R turns Cell Ranger's `-1` into `.1`, and some tools drop it."""
    return names.str.upper().str.replace("-", ".").str.removesuffix(".1")


def _with_donor_and_type(
    samples: pd.DataFrame, by: list[str], donor_column: str | None, type_column: str | None
) -> pd.DataFrame:
    """Columns that were summed by come before those that only have a usual name, unless they hold cluster numbers."""
    last_names_types = len(by) > 1 and by[-1] != donor_column and not samples[by[-1]].str.isdecimal().all()
    if type_column not in samples or (type_column not in by and last_names_types):
        type_column = by[-1] if by[-1] != donor_column else None
    if donor_column not in samples or (donor_column not in by and len(by) > 1):
        donor_column = by[0] if by[0] != type_column else None
    if "donor" not in samples and donor_column:
        samples = samples.assign(donor=samples[donor_column])
    if type_column and type_column != "cell_type":
        samples = samples.rename(columns={"cell_type": "file_cell_type"}).assign(cell_type=samples[type_column])
    return samples


def _linear_layer(name: str, count: int, layers: Sequence[Layer], options: ReadOptions) -> Layer:
    """Raw counts, from wherever holds the most genes. Failing those, values whose scale is declared or proven."""
    widest_first = sorted(layers, key=lambda layer: -len(layer.genes))
    limits.require_within(name, len(widest_first[0].genes), limits.MAX_ROWS, "genes")
    if counted := next(filter(Layer.holds_counts, widest_first), None):
        options.refuse(f"{name} holds counts", "log")
        return replace(counted, log_base=None)
    for layer in widest_first:
        first = layer.first_values()
        if first.min() < 0:
            continue
        if first.max() >= HIGHEST_LOG:
            options.refuse(f"The values of {name} are too large to be logarithms", "log")
        if first.max() >= HIGHEST_LOG or options.log:
            return replace(layer, log_base={"2": 2.0, "e": np.e, "10": 10.0}.get(options.log or ""))
        natural = replace(layer, log_base=np.e)
        totals = sum((np.bincount(at, values, count) for at, _, values in natural.linear_entries()), np.zeros(count))
        if np.ptp(totals[totals > 0]) < TOTALS_TOLERANCE * totals.max():
            return natural
        if layer.log_base:
            return layer
    raise InputError(
        f"{name} has no raw counts, and logged or scaled values cannot be summed. Add the counts or, if the values are "
        "linear or log(1 + x), say which with ",
        Option("log"),
        ".",
    )

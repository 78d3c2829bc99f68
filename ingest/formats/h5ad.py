"""AnnData, in memory or as h5ad: bulk samples, or single cells that are summed by donor and type."""

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd

from cellbasis.core.errors import InputError, listing
from cellbasis.core.messages import Option
from cellbasis.core.notes import Note
from cellbasis.ingest import limits
from cellbasis.ingest.formats.tables import no_such_table
from cellbasis.ingest.options import ReadOptions
from cellbasis.ingest.text.files import File, failure_reported
from cellbasis.ingest.text.matrix import Matrix, Values, allocate
from cellbasis.ingest.text.numbers import cell_text, require_finite
from cellbasis.ingest.text.rows import plain_name

TYPE_COLUMNS = ("celltype", "celltypes", "celltypelabel", "cellontologyclass", "annotation", "label", "celllabel")
DONOR_COLUMNS = ("donor", "donorid", "individual", "patient", "patientid", "subject", "subjectid", "sample", "sampleid")
COUNT_LAYERS = ("counts", "count", "rawcounts", "raw", "umi", "umis", "umicounts")
PROBED_CELLS = 50
HIGHEST_LOG = 20.0
TOTALS_TOLERANCE = 0.01
"""Cells that were normalised to one total and then logged have that total again, to within rounding."""
BLOCK_CELLS = 5_000_000


def recognises(file: File) -> bool:
    return file.head.startswith(b"\x89HDF\r\n")


def read(file: File, options: ReadOptions) -> Matrix:
    try:
        import anndata
        import h5py
    except ImportError as error:
        raise InputError("Reading h5ad needs the h5ad extra. Get it with: pip install anndata") from error
    with failure_reported(file.name, "h5ad"), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about old layouts and repeated names, which are judged later
        with h5py.File(file.path) as content:
            links: list[tuple[str, object]] = []
            content.visititems_links(lambda place, link: links.append((place, link)))
            items = [content[place] for place, link in links if isinstance(link, h5py.HardLink)]
            arrays = [item for item in items if isinstance(item, h5py.Dataset)]
            # An uploaded file must not be able to read others on the server.
            if len(items) < len(links) or any(array.external or array.is_virtual for array in arrays):
                raise InputError(f"{file.name} links to data held elsewhere. Save it whole, with write_h5ad().")
            if "obs" not in content:
                raise InputError(f"{file.name} is HDF5, as 10x and loom files are, but not h5ad. Save it as h5ad.")
            size = sum(array.nbytes for array in arrays)
        limits.require_within(file.name, size, limits.MAX_BYTES, "bytes once decompressed")
        data = anndata.read_h5ad(file.path)
    return matrix_from_anndata(file.name, data, options)


def matrix_from_anndata(name: str, data: Any, options: ReadOptions) -> Matrix:
    data = data.to_memory() if data.isbacked else data
    if layer := options.table_name:
        if layer != "X" and layer not in data.layers:
            raise no_such_table(name, layer, ["X", *filter(None, data.layers)])
        data = as_anndata(data.X if layer == "X" else data.layers[layer], data.var, data.obs, data.uns)
    if not data.n_obs or not data.n_vars or data.X is None:
        raise InputError(f"{name} is empty: it has no values in X.")
    limits.require_within(name, data.n_vars, limits.MAX_ROWS, "genes")
    if options.sum_by or _looks_like_cells(data):
        return _summed_cells(name, data, options)
    names = [cell_text(sample) for sample in data.obs_names]
    values = allocate(name, data.n_vars, data.n_obs)
    for rows, block in _blocks(data.X):
        values[:, rows] = _dense(block).T
    return replace(_matrix(name, data.var, names, values), samples=_texts(data.obs).set_axis(names))


def as_anndata(values: Any, genes: pd.DataFrame, cells: pd.DataFrame, uns: Mapping[str, Any]) -> SimpleNamespace:
    """As much of AnnData as reading needs, around one table of cells × genes."""
    parts = {"X": values, "obs": cells, "obs_names": cells.index, "var": genes, "layers": {}, "uns": uns}
    return SimpleNamespace(**parts, n_obs=len(cells), n_vars=len(genes), raw=None, isbacked=False)


def _matrix(name: str, genes: pd.DataFrame, samples: list[str], values: Values) -> Matrix:
    labels = [("gene", [cell_text(gene) for gene in genes.index])]
    labels += [(column, cells.tolist()) for column, cells in _texts(genes.select_dtypes(exclude="number")).items()]
    require_finite(values, lambda at: f"{name}, gene {genes.index[at // len(samples)]}, {samples[at % len(samples)]}")
    return Matrix(name, labels, samples, values)


def _looks_like_cells(data: Any) -> bool:
    """Many observations that each detect few genes. Bulk tables are neither so sparse nor, mostly, so shallow."""
    first = _dense(data.X[: max(1, min(200, BLOCK_CELLS // data.n_vars))])
    zeros = (first == 0).mean()
    if data.n_obs >= 1000 and zeros > 0.75:
        return True
    has_counts = "counts" in data.layers or data.raw is not None or _are_counts(first)
    shallow = np.median(np.nansum(first, axis=1)) < 1e5
    sparse_or_scaled = zeros > 0.6 or (has_counts and (first < 0).any())
    return bool(data.n_obs >= (50 if has_counts else 500) and shallow and sparse_or_scaled)


def _summed_cells(name: str, data: Any, options: ReadOptions) -> Matrix:
    obs = _texts(data.obs)
    plain = {plain_name(column): column for column in obs.columns}
    donor_column = next((plain[known] for known in DONOR_COLUMNS if known in plain), None)
    type_column = next((plain[known] for known in TYPE_COLUMNS if known in plain), None)
    by = list(dict.fromkeys(options.sum_by))
    if not by and type_column:
        by = [column for column in (donor_column, type_column) if column]
    if not by or not set(by) <= set(obs.columns):
        raise InputError(
            f"{name} holds single cells. Name the columns to sum them by with ",
            Option("sum_by"),
            f", the donor and then the cell type. It has: {listing(obs.columns, 20) or 'none'}.",
        )
    linear = _linear_values(name, data, options)
    labelled = (obs[by] != "").all(axis=1).to_numpy()
    if not labelled.any():
        raise InputError(
            f"No cell in {name} has a value for {listing(by)}. Name other columns with ", Option("sum_by"), "."
        )
    groups = obs[labelled].groupby(by)
    member = np.full(len(obs), -1)
    member[labelled] = groups.ngroup()
    values = allocate(name, len(linear.genes), groups.ngroups)
    values[:] = 0
    for rows, block in _blocks(linear.values):
        for group in np.setdiff1d(member[rows], [-1]):
            values[:, group] += linear.sum(block[member[rows] == group])
    # What all the cells of each sum share describes that sample.
    shared = [column for column, most in groups.nunique().max().items() if most == 1]
    samples = groups.first()[shared].assign(n_cells=groups.size().astype(str)).reset_index()
    samples.index = pd.Index(samples[by].agg("|".join, axis=1))
    samples = _with_donor_and_type(samples, by, donor_column, type_column)
    template = "Summed {cells:,} cells by {columns} into {samples:,} samples."
    notes = [Note("cells_summed", template, cells=labelled.sum(), columns=" and ".join(by), samples=len(samples))]
    if linear.log_base:
        template = "The file has no raw counts, so its log-normalised values were made linear again before summing."
        notes.append(Note("cells_unlogged", template))
    if not labelled.all():
        template = "Left out {cells:,} cells that have no {columns}."
        notes.append(Note("cells_left_out", template, cells=(~labelled).sum(), columns=" or no ".join(by)))
    matrix = _matrix(name, linear.genes, samples.index.tolist(), values)
    return replace(matrix, samples=samples, genes_in_rows=True, summed_cells=True, notes=tuple(notes))


def _with_donor_and_type(
    samples: pd.DataFrame, by: list[str], donor_column: str | None, type_column: str | None
) -> pd.DataFrame:
    """Columns that were summed by come before those that only have a usual name, unless they hold cluster numbers."""
    last_names_types = len(by) > 1 and by[-1] != donor_column and not samples[by[-1]].str.isdecimal().all()
    if type_column not in samples or (type_column not in by and last_names_types):
        type_column = by[-1] if by[-1] != donor_column else None
    if donor_column not in samples:
        donor_column = by[0] if by[0] != type_column else None
    if "donor" not in samples and donor_column:
        samples = samples.assign(donor=samples[donor_column])
    if type_column and type_column != "cell_type":
        samples = samples.rename(columns={"cell_type": "file_cell_type"}).assign(cell_type=samples[type_column])
    return samples


@dataclass(frozen=True, eq=False)
class _CellValues:
    """Cells × genes from one place in a file. With a `log_base`, they are log(1 + x)."""

    values: Any
    genes: pd.DataFrame
    log_base: float | None = None

    def first_cells(self) -> Values:
        return _dense(self.values[:PROBED_CELLS])

    def sum(self, block: Any) -> Values:
        block = block.astype(float)
        if self.log_base:
            block = np.expm1(_dense(block) * np.log(self.log_base))
        return np.asarray(block.sum(axis=0)).ravel()


def _linear_values(name: str, data: Any, options: ReadOptions) -> _CellValues:
    """Raw counts, from wherever holds the most genes. Failing those, values whose log the file proves."""
    layers = sorted(layer for layer in data.layers if layer and plain_name(layer) in COUNT_LAYERS)
    places = [_CellValues(values, data.var) for values in (data.X, *(data.layers[layer] for layer in layers))]
    if data.raw is not None:
        places.append(_CellValues(data.raw.X, data.raw.var))
    widest_first = sorted(places, key=lambda place: -len(place.genes))
    counted = [place for place in widest_first if _are_counts(place.first_cells())]
    if counted:
        return counted[0]
    if options.log == "none":
        return places[0]
    recorded = data.uns.get("log1p")  # scanpy's record of its own step
    for place in widest_first:
        first = place.first_cells()
        if not 0 <= first.min() <= first.max() < HIGHEST_LOG:
            continue
        totals = np.expm1(first).sum(axis=1)
        if np.ptp(totals) < TOTALS_TOLERANCE * totals.mean():
            return replace(place, log_base=np.e)
        if isinstance(recorded, Mapping):
            return replace(place, log_base=recorded.get("base") or np.e)
    raise InputError(
        f"{name} has no raw counts in X, layers['counts'] or raw, and logged values cannot be summed. "
        "Add the counts, or give ",
        Option("log", "none"),
        " if X is linear.",
    )


def _blocks(x: Any) -> Iterator[tuple[slice, Any]]:
    x = x.tocsr() if hasattr(x, "tocsr") else x
    step = max(1, BLOCK_CELLS // x.shape[1])
    for start in range(0, x.shape[0], step):
        rows = slice(start, min(start + step, x.shape[0]))
        yield rows, x[rows]


def _dense(block: Any) -> Values:
    return np.asarray(block.toarray() if hasattr(block, "toarray") else block, dtype=float)


def _are_counts(values: Values) -> bool:
    return bool(((values >= 0) & (values == np.round(values))).all())


def _texts(table: pd.DataFrame) -> pd.DataFrame:
    cells = {str(column): [cell_text(cell) for cell in table[column].tolist()] for column in table.columns}
    return pd.DataFrame(cells, index=range(len(table)), dtype=str)

"""AnnData, in memory or as h5ad: bulk samples, or single cells that are summed by donor and type."""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from cellbasis.core.errors import InputError, listing
from cellbasis.core.messages import Option
from cellbasis.ingest import limits
from cellbasis.ingest.formats.format import ExpressionFormat
from cellbasis.ingest.options import ReadOptions
from cellbasis.ingest.text.files import File, damage_reported
from cellbasis.ingest.text.frames import cell_text
from cellbasis.ingest.text.header import plain_name
from cellbasis.ingest.text.numbers import require_finite
from cellbasis.ingest.text.numeric_table import Matrix, Values, allocate

TYPE_COLUMNS = ("celltype", "celltypes", "celltypelabel", "cellontologyclass", "annotation", "label")
DONOR_COLUMNS = ("donor", "donorid", "individual", "patient", "patientid", "subject", "subjectid", "sample", "sampleid")
BLOCK_CELLS = 5_000_000


def read(file: File, options: ReadOptions) -> Matrix:
    try:
        import anndata
        import h5py
    except ImportError as error:
        raise InputError("Reading h5ad needs the h5ad extra. Get it with: pip install anndata") from error
    with damage_reported(file.name, "h5ad"), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about old layouts and repeated names, which are judged later
        with h5py.File(file.path) as content:
            links: list[tuple[str, object]] = []
            content.visititems_links(lambda place, link: links.append((place, link)))
            items = [content[place] for place, link in links if isinstance(link, h5py.HardLink)]
            arrays = [item for item in items if isinstance(item, h5py.Dataset)]
            # An uploaded file must not be able to read others on the server.
            if len(items) < len(links) or any(array.external or array.is_virtual for array in arrays):
                raise InputError(f"{file.name} links to data held elsewhere. Save it whole, with write_h5ad().")
            size = sum(array.nbytes for array in arrays)
        limits.require_within(file.name, size, limits.MAX_BYTES, "bytes once decompressed")
        data = anndata.read_h5ad(file.path)
    return matrix_from_anndata(file.name, data, options)


def matrix_from_anndata(name: str, data: Any, options: ReadOptions) -> Matrix:
    data = data.to_memory() if data.isbacked else data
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
    donor, kind = (next((plain[n] for n in names if n in plain), None) for names in (DONOR_COLUMNS, TYPE_COLUMNS))
    by = list(dict.fromkeys(options.sum_by)) or ([column for column in (donor, kind) if column] if kind else [])
    if not by or not set(by) <= set(obs.columns):
        raise InputError(
            f"{name} holds single cells. Name the columns to sum them by with ",
            Option("sum_by"),
            f", the donor and then the cell type. It has: {listing(obs.columns, 20) or 'none'}.",
        )
    layers = [(data.X, data.var), (data.layers.get("counts"), data.var)]
    layers += [] if data.raw is None else [(data.raw.X, data.raw.var)]
    counted = [(x, genes) for x, genes in layers if x is not None and _are_counts(_dense(x[:50]))]
    if not counted and options.log != "none":
        raise InputError(
            f"{name} has no raw counts in X, layers['counts'] or raw, and logged values cannot be summed. "
            "Add the counts, or give ",
            Option("log", "none"),
            " if X is linear.",
        )
    counts, genes = (counted or layers)[0]
    labelled = (obs[by] != "").all(axis=1).to_numpy()
    if not labelled.any():
        raise InputError(
            f"No cell in {name} has a value for {listing(by)}. Name other columns with ", Option("sum_by"), "."
        )
    groups = obs[labelled].groupby(by)
    member = np.full(len(obs), -1)
    member[labelled] = groups.ngroup()
    values = allocate(name, len(genes), groups.ngroups)
    values[:] = 0
    for rows, block in _blocks(counts):
        for group in np.setdiff1d(member[rows], [-1]):
            values[:, group] += np.asarray(block[member[rows] == group].astype(float).sum(axis=0)).ravel()
    # What all the cells of each sum share describes that sample.
    shared = [column for column, most in groups.nunique().max().items() if most == 1]
    samples = groups.first()[shared].assign(n_cells=groups.size().astype(str)).reset_index()
    samples.index = pd.Index(samples[by].agg("|".join, axis=1))
    for standard, column in (("donor", donor), ("cell_type", kind if kind in samples else by[-1])):
        if standard not in samples and column in samples and (standard, column) != ("cell_type", donor):
            samples[standard] = samples[column]
    notes = [f"Summed {labelled.sum():,} cells by {' and '.join(by)} into {len(samples):,} samples."]
    notes += [] if labelled.all() else [f"Left out {(~labelled).sum():,} cells that have no {' or no '.join(by)}."]
    matrix = _matrix(name, genes, samples.index.tolist(), values)
    return replace(matrix, samples=samples, genes_in_rows=True, summed_cells=True, notes=tuple(notes))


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


FORMAT = ExpressionFormat("h5ad", lambda file: file.head.startswith(b"\x89HDF\r\n"), read)

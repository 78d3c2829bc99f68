"""AnnData, in memory or as h5ad, of bulk samples or single cells; and Cell Ranger's HDF5."""

import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from cellbasis.core.messages import InputError
from cellbasis.ingest import limits
from cellbasis.ingest.formats import cells
from cellbasis.ingest.formats.tables import no_such_table
from cellbasis.ingest.options import ReadOptions
from cellbasis.ingest.text.files import File, failure_reported
from cellbasis.ingest.text.matrix import Matrix
from cellbasis.ingest.text.rows import plain_name

COUNT_LAYERS = ("counts", "count", "rawcounts", "raw", "umi", "umis", "umicounts")
DESCRIPTIONS = re.compile(r"/(obs|var|uns/log1p|features|barcodes|genes|gene_names|indptr)(/|$)")
"""The parts of a file that are read whole. Its values are read a block at a time."""


def recognises(file: File) -> bool:
    return file.head.startswith(b"\x89HDF\r\n")


def read(file: File, options: ReadOptions) -> Matrix:
    with _opened(file) as content:
        if "obs" not in content:
            return _read_cell_ranger(file.name, content, options)
        if not hasattr(content["obs"], "keys"):  # as before anndata 0.7
            from anndata import read_h5ad

            return read_anndata(file.name, read_h5ad(file.path), options)
        genes, tables = _element(content["var"]), {"X": content.get("X"), **content.get("layers", {})}
        raw = (_element(content["raw/var"]), content["raw/X"]) if "raw/X" in content else None
        log = _element(content["uns/log1p"]) if "uns/log1p" in content else None
        return _matrix(file.name, _element(content["obs"]), genes, tables, raw, log, options)


def read_samples(file: File) -> pd.DataFrame:
    """Given as a sheet, an h5ad file stands for its `obs`."""
    with _opened(file) as content:
        return pd.DataFrame(_element(content["obs"]))


def read_anndata(name: str, data: Any, options: ReadOptions) -> Matrix:
    if data.isbacked and not data.is_view:
        return read(File(data.filename), options)
    data = data.to_memory() if data.isbacked else data
    tables, raw = {"X": data.X, **data.layers}, None if data.raw is None else (data.raw.var, data.raw.X)
    return _matrix(name, data.obs, data.var, tables, raw, data.uns.get("log1p"), options)


def _matrix(
    name: str, obs: pd.DataFrame, genes: pd.DataFrame, tables: dict[str, Any], raw: Any, log: Any, options: ReadOptions
) -> Matrix:
    """`tables` are X and the layers, `raw` is its genes and values, and `log` is scanpy's record of its own step."""
    if options.table_name and options.table_name not in tables:
        raise no_such_table(name, options.table_name, list(filter(None, tables)))
    counts = sorted(key for key in tables if key and plain_name(key) in COUNT_LAYERS)
    places = [(genes, tables[key]) for key in ([options.table_name] if options.table_name else ["X", *counts])]
    places += [raw] if raw and not options.table_name else []
    base = log.get("base") or np.e if isinstance(log, Mapping) else None
    layers = [cells.Layer(names, partial(_entries, values), base) for names, values in places if values is not None]
    if not len(obs) or not len(genes) or not layers:
        raise InputError(f"{name} is empty: it has no values in X.")
    if options.sum_by or cells.look_like_cells(len(obs), layers):
        return cells.summed(name, obs, layers, options)
    return cells.gathered(name, cells.Layer(genes, layers[0].entries), np.arange(len(obs)), cells.as_text(obs))


def _entries(values: Any) -> cells.Entries:
    if not isinstance(values, Mapping):
        return cells.entries_of(values, cells_in_rows=True)
    layout = values.attrs.get("encoding-type") or values.attrs["h5sparse_format"]  # type: ignore[attr-defined]
    return cells.compressed_entries(values["data"], values["indices"], values["indptr"], "csr" in str(layout))


def _read_cell_ranger(name: str, content: Any, options: ReadOptions) -> Matrix:
    """Before version 3, the matrix was named after its genome, and had genes for its only features."""
    matrices = [group for group in content.values() if isinstance(group, Mapping) and "barcodes" in group]
    if len(matrices) != 1:
        raise InputError(f"{name} is HDF5, but neither h5ad nor Cell Ranger's matrix of one genome. Save it as h5ad.")
    options.refuse(f"{name} holds only one table", "table_name")
    matrix = matrices[0]
    columns = {"symbol": "features/name", "feature_type": "features/feature_type"}
    ids, columns = ("features/id", columns) if "features" in matrix else ("genes", {"symbol": "gene_names"})
    genes = pd.DataFrame({column: matrix[at][:].tolist() for column, at in columns.items()}, matrix[ids][:].tolist())
    entries = partial(cells.compressed_entries, matrix["data"], matrix["indices"], matrix["indptr"], by_cell=True)
    return cells.summed(
        name, pd.DataFrame(index=matrix["barcodes"][:].tolist()), [cells.Layer(genes, entries)], options
    )


def _element(stored: Any) -> Any:
    from anndata.io import read_elem

    return read_elem(stored)


@contextmanager
def _opened(file: File) -> Iterator[Any]:
    try:
        import anndata  # noqa: F401 (it comes with h5py, and `_element` needs it)
        import h5py
    except ImportError as error:
        raise InputError("Reading HDF5 needs the h5ad extra. Get it with: pip install anndata") from error
    with failure_reported(file.name, "HDF5"), warnings.catch_warnings(), h5py.File(file.path) as content:
        warnings.simplefilter("ignore")  # about old layouts and repeated names, which are judged later
        links: list[tuple[str, object]] = []
        content.visititems_links(lambda place, link: links.append((place, link)))
        items = [content[place] for place, link in links if isinstance(link, h5py.HardLink)]
        arrays = [item for item in items if isinstance(item, h5py.Dataset)]
        # An uploaded file must not be able to read others on the server.
        if len(items) < len(links) or any(array.external or array.is_virtual for array in arrays):
            raise InputError(f"{file.name} links to data held elsewhere. Save it whole, with write_h5ad().")
        size = sum(array.nbytes for array in arrays)
        limit = limits.MAX_STREAMED_BYTES if isinstance(content.get("obs", {}), Mapping) else limits.MAX_BYTES
        limits.require_within(file.name, size, limit, "bytes once decompressed")
        described = sum(array.nbytes for array in arrays if DESCRIPTIONS.search(array.name))
        limits.require_within(file.name, described, limits.MAX_WHOLE_BYTES, "bytes of names and labels")
        yield content

"""From any source to a table, by the format that its content shows."""

import os
from dataclasses import replace
from os import PathLike
from pathlib import Path

import pandas as pd

from cellbasis.core.messages import InputError
from cellbasis.ingest.formats import cell_tables, geo, hdf5, r_files, tables
from cellbasis.ingest.formats.folders import folder_files, read_folder, sample_name, tool_of, with_sample_names
from cellbasis.ingest.formats.quantifiers import QUANTIFIERS, is_gct, read_gct
from cellbasis.ingest.options import ReadOptions, Source
from cellbasis.ingest.text.files import File, open_file, source_name
from cellbasis.ingest.text.matrix import Matrix, RawTable, raw_frame, raw_text
from cellbasis.ingest.text.rows import (
    DELIMITERS,
    Records,
    find_grid,
    names_identifiers,
)

FORMAT_OPTIONS = {"sum_by": "does not describe single cells", "table_name": "holds only one table"}
"""The read options that only some formats act on, and why the others refuse them."""
EXPRESSION_FORMATS = {
    "HDF5": (hdf5.recognises, hdf5.read, ("sum_by", "table_name")),
    "R data": (r_files.recognises, r_files.read_matrix, ("sum_by", "table_name")),
    "GEO": (geo.recognises, geo.read, ()),
    "GCT": (is_gct, read_gct, ()),
}
"""How to know each, how to read it, and which of `FORMAT_OPTIONS` its reader acts on, or else refuses."""
FRAME_FORMATS = {
    "Parquet": (tables.is_parquet, tables.read_parquet),
    "R data": (r_files.recognises, r_files.read_table),
    "h5ad": (hdf5.recognises, hdf5.read_samples),
    "JSON": (tables.is_json, tables.read_json),
}


def load_table(source: Source) -> Records | pd.DataFrame:
    """The table as its format holds it."""
    source = source.obs if hasattr(source, "obs_names") else source  # type: ignore[union-attr]
    if isinstance(source, pd.DataFrame | pd.Series):
        return pd.DataFrame(source)
    if not isinstance(source, str | PathLike):
        raise InputError(f"A table is given as a path or a DataFrame, not as {type(source).__name__}.")
    file = open_file(source)
    return _table_in(tables.sheet_as_text(file) if tables.is_workbook(file) else file)[1]


def load_matrix(source: Source, options: ReadOptions) -> tuple[str, Matrix | RawTable]:
    """The format's name, and the numbers that the source holds."""
    name = source_name(source)
    if hasattr(source, "obs_names"):
        return "AnnData", hdf5.read_anndata(name, source, options)
    if not isinstance(source, str | PathLike):
        _refuse_options(name, options, ("sum_by",))
        return "DataFrame", raw_frame(name, load_table(source))
    if os.path.exists(source) and (matrices := cell_tables.market_files(Path(source))):  # noqa: PTH110 (as below)
        _refuse_options(name, options, ("sum_by",))
        return "10x", cell_tables.read_market(matrices, options)
    if str(source) and os.path.isdir(source):  # noqa: PTH112 (Path.is_dir raises on a name that is too long)
        _refuse_options(name, options)
        return read_folder(Path(source), options)
    file = open_file(source)
    if tables.is_workbook(file):
        file, options = tables.sheet_as_text(file, options.table_name), replace(options, table_name=None)
    for format_name, (recognises, read, taken) in EXPRESSION_FORMATS.items():
        if recognises(file):
            _refuse_options(name, options, taken)
            return format_name, read(file, options)
    _refuse_options(name, options, ("sum_by",))
    if tool := next((tool for tool in QUANTIFIERS if tool.recognises(file)), None):
        _refuse_options(name, options)
        sample = sample_name(name, tool.endings) or name.split(".")[0] or name
        return tool.name, with_sample_names(tool.read(file, options), sample)
    format_name, table = _table_in(file)
    if isinstance(table, Records):
        return format_name, raw_text(find_grid(table, names_identifiers, stacked=True))
    return format_name, raw_frame(name, table)


def is_plain_text(file: File) -> bool:
    return not tables.is_workbook(file) and not any(recognises(file) for recognises, _ in FRAME_FORMATS.values())


def is_in_quantifier_folder(path: Path, folder: Path) -> bool:
    """A folder that only shares its name with a cohort or a basis holds no quantifier output."""
    paths = [found for found in folder_files(folder) if found.exists()]
    return any(map(path.samefile, paths)) and any(map(tool_of, paths))


def _refuse_options(name: str, options: ReadOptions, taken: tuple[str, ...] = ()) -> None:
    for option, reason in FORMAT_OPTIONS.items():
        if option not in taken:
            options.refuse(f"{name} {reason}", option)


def _table_in(file: File) -> tuple[str, Records | pd.DataFrame]:
    for name, (recognises, read) in FRAME_FORMATS.items():
        if file.stand_in is None and recognises(file):
            return name, read(file)
    records = tables.read_delimited(file)
    return f"{DELIMITERS[records.delimiter]}-delimited text" if file.stand_in is None else "workbook", records

"""From any source to a table, by the format that its content shows."""

import os
from dataclasses import replace
from os import PathLike
from pathlib import Path

import pandas as pd

from cellbasis.core.errors import InputError
from cellbasis.ingest.formats import (
    delimited,
    feature_counts,
    gct,
    geo,
    h5ad,
    htseq,
    parquet,
    quantifiers,
    r_data,
    star,
    workbook,
)
from cellbasis.ingest.formats.folder import folder_files, read_folder, sample_name
from cellbasis.ingest.formats.format import ExpressionFormat, TableFormat
from cellbasis.ingest.options import ReadOptions, Source
from cellbasis.ingest.text.files import File, open_file, source_name
from cellbasis.ingest.text.numeric_table import Matrix, matrix_from_frame, matrix_from_records
from cellbasis.ingest.text.rows import DELIMITERS, Records

EXPRESSION_FORMATS: list[ExpressionFormat] = [
    h5ad.FORMAT,
    geo.FORMAT,
    gct.FORMAT,
    quantifiers.KALLISTO,
    quantifiers.SALMON,
    quantifiers.RSEM,
    quantifiers.STRINGTIE,
    quantifiers.GDC,
    star.FORMAT,
    feature_counts.FORMAT,
    htseq.FORMAT,
]
TABLE_FORMATS: list[TableFormat] = [
    workbook.FORMAT,
    parquet.FORMAT,
    r_data.FORMAT,
    delimited.FORMAT,
]


def load_table(source: Source) -> tuple[str, Records | pd.DataFrame]:
    """The format's name, and the table as that format holds it."""
    if isinstance(source, pd.DataFrame | pd.Series):
        return "DataFrame", pd.DataFrame(source)
    if not isinstance(source, str | PathLike):
        raise InputError(f"A table is given as a path or a DataFrame, not as {type(source).__name__}.")
    file = open_file(source)
    format = next(format for format in TABLE_FORMATS if format.recognises(file))
    table = format.read(file)
    if format is delimited.FORMAT and isinstance(table, Records):
        return f"{DELIMITERS[table.delimiter]}-{format.name}", table
    return format.name, table


def is_in_quantifier_folder(path: Path, folder: Path) -> bool:
    """A folder that only shares its name with a cohort or a basis holds no quantifier output."""
    paths = folder_files(folder)
    if not any(map(path.samefile, paths)):
        return False
    tools = [format for format in EXPRESSION_FORMATS if format.endings]
    return any(tool.recognises(file) for file in map(File, paths) for tool in tools)


def load_matrix(source: Source, options: ReadOptions) -> tuple[str, Matrix]:
    """The format's name, and the numbers that the source holds."""
    name = source_name(source)
    if hasattr(source, "obs_names"):
        return "AnnData", h5ad.matrix_from_anndata(name, source, options)
    if isinstance(source, str | PathLike):
        if str(source) and os.path.isdir(source):  # noqa: PTH112 (Path.is_dir raises on a name that is too long)
            return read_folder(Path(source), EXPRESSION_FORMATS, options)
        file = open_file(source)
        for format in EXPRESSION_FORMATS:
            if format.recognises(file):
                matrix = format.read(file, options)
                if format.endings and matrix.columns == [""]:
                    matrix = replace(matrix, columns=[sample_name(name, format.endings) or name.split(".")[0] or name])
                return format.name, matrix
    format_name, table = load_table(source)
    return format_name, matrix_from_records(table) if isinstance(table, Records) else matrix_from_frame(name, table)

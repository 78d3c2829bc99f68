"""From any source to a table, by the format that its content shows."""

import os
from dataclasses import replace
from os import PathLike
from pathlib import Path

import pandas as pd

from cellbasis.core.errors import InputError
from cellbasis.ingest.formats import delimited, gct, h5ad, json_rows, parquet, workbook
from cellbasis.ingest.formats.folders import folder_files, read_folder, sample_name, tool_of, with_sample_names
from cellbasis.ingest.formats.format import ExpressionFormat, TableFormat
from cellbasis.ingest.formats.geo import values as geo_values
from cellbasis.ingest.formats.quantifiers import feature_counts, htseq, measures, star, stringtie
from cellbasis.ingest.formats.r import files as r_files
from cellbasis.ingest.options import ReadOptions, Source
from cellbasis.ingest.text.files import File, open_file, source_name
from cellbasis.ingest.text.numeric_table import Matrix, matrix_from_frame, matrix_from_records
from cellbasis.ingest.text.rows import DELIMITERS, Records

QUANTIFIERS: list[ExpressionFormat] = [
    measures.KALLISTO,
    measures.SALMON,
    measures.RSEM,
    measures.GDC,
    stringtie.FORMAT,
    star.FORMAT,
    feature_counts.FORMAT,
    htseq.FORMAT,
]
EXPRESSION_FORMATS: list[ExpressionFormat] = [
    h5ad.FORMAT,
    r_files.EXPRESSION,
    geo_values.FORMAT,
    gct.FORMAT,
    *QUANTIFIERS,
]
TABLE_FORMATS: list[TableFormat] = [workbook.FORMAT, parquet.FORMAT, r_files.TABLE, json_rows.FORMAT, delimited.FORMAT]


def load_table(source: Source) -> tuple[str, Records | pd.DataFrame]:
    """The format's name, and the table as that format holds it."""
    if isinstance(source, pd.DataFrame | pd.Series):
        return "DataFrame", pd.DataFrame(source)
    if not isinstance(source, str | PathLike):
        raise InputError(f"A table is given as a path or a DataFrame, not as {type(source).__name__}.")
    return _table_in(open_file(source))


def load_matrix(source: Source, options: ReadOptions) -> tuple[str, Matrix]:
    """The format's name, and the numbers that the source holds."""
    name = source_name(source)
    if hasattr(source, "obs_names"):
        return "AnnData", h5ad.matrix_from_anndata(name, source, options)
    if not isinstance(source, str | PathLike):
        format_name, table = load_table(source)
        return format_name, matrix_from_frame(name, table)
    if str(source) and os.path.isdir(source):  # noqa: PTH112 (Path.is_dir raises on a name that is too long)
        return read_folder(Path(source), QUANTIFIERS, options)
    file = open_file(source)
    if workbook.FORMAT.recognises(file):
        return _matrix_in_workbook(file, options)
    if found := _in_expression_format(file, options):
        return found
    format_name, table = _table_in(file)
    return format_name, matrix_from_records(table) if isinstance(table, Records) else matrix_from_frame(name, table)


def is_in_quantifier_folder(path: Path, folder: Path) -> bool:
    """A folder that only shares its name with a cohort or a basis holds no quantifier output."""
    paths = [found for found in folder_files(folder) if found.exists()]
    return any(map(path.samefile, paths)) and any(tool_of(found, QUANTIFIERS) for found in paths)


def _table_in(file: File) -> tuple[str, Records | pd.DataFrame]:
    format = next(format for format in TABLE_FORMATS if format.recognises(file))
    table = format.read(file)
    if format is delimited.FORMAT and isinstance(table, Records):
        return f"{DELIMITERS[table.delimiter]}-{format.name}", table
    return format.name, table


def _in_expression_format(file: File, options: ReadOptions) -> tuple[str, Matrix] | None:
    format = next((format for format in EXPRESSION_FORMATS if format.recognises(file)), None)
    if format is None:
        return None
    matrix = format.read(file, options)
    if format.endings:
        name = sample_name(file.name, format.endings) or file.name.split(".")[0] or file.name
        matrix = with_sample_names(matrix, name)
    return format.name, matrix


def _matrix_in_workbook(file: File, options: ReadOptions) -> tuple[str, Matrix]:
    """Its sheet may be a tool's output, opened and saved again."""
    records = workbook.read(file)
    rows = list(records.rows)
    found = _in_expression_format(workbook.as_text(file, replace(records, rows=iter(rows))), options)
    return found or (workbook.FORMAT.name, matrix_from_records(replace(records, rows=iter(rows))))

"""The expression values in a GEO file."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import numpy as np
import pandas as pd

from cellbasis.core.errors import InputError, listing
from cellbasis.core.messages import Option, Verb
from cellbasis.ingest.formats.format import ExpressionFormat
from cellbasis.ingest.formats.geo.records import TableSpan, parse, recognises
from cellbasis.ingest.options import ReadOptions
from cellbasis.ingest.text.files import File
from cellbasis.ingest.text.header import grid_below
from cellbasis.ingest.text.numeric_table import Matrix, allocate, matrix_from_grid
from cellbasis.ingest.text.rows import Line, Records, split_lines


def read(file: File, options: ReadOptions) -> Matrix:
    geo = parse(file)
    geo.require_expression()
    if not options.exact_genes:
        geo.require_human()
    tables = [table for table in geo.tables if table.kind != "platform" and table.rows > 0]
    if not tables and geo.samples.empty:
        raise InputError(
            f"{file.name} is a platform's annotation, with no expression values. Give it with ",
            Option("annotation"),
            ".",
        )
    if not tables:
        raise InputError(
            f"{file.name} describes {len(geo.samples):,} samples, but its table of values is empty, as is normal for "
            "RNA-seq. Use the series' supplementary file, or fetch its counts with ",
            Verb("geo", tuple(geo.values_of("series_geo_accession")[:1])),
            ".",
        )
    platforms = geo.values_of("sample_platform_id", "dataset_platform")
    if len(platforms) > 1:
        raise InputError(f"{file.name} mixes the platforms {listing(platforms)}. Use the series matrix of one of them.")
    matrix = _sample_tables(file, tables) if tables[0].kind == "sample" else _one_table(file, tables[0])
    sequenced = "SRA" in geo.values_of("sample_type") or geo.values_of("sample_library_strategy")
    return replace(
        matrix,
        samples=geo.samples,
        platform=platforms[0] if platforms else None,
        unit=None if sequenced or not platforms else "intensity",
        genes_in_rows=True,
        notes=file.notes,
        annotation=geo.annotation() if options.annotation is None else None,
    )


def _one_table(file: File, table: TableSpan) -> Matrix:
    return _parsed(file.name, table, islice(file.lines(), table.begin, table.end - 1))


def _sample_tables(file: File, tables: list[TableSpan]) -> Matrix:
    lines, probes, values = file.lines(), pd.Index([]), allocate(file.name, 0, 0)
    for column, table in enumerate(tables):
        next(at for at, _ in lines if at == table.begin)
        matrix = _parsed(file.name, table, islice(lines, table.rows + 1))
        ids = pd.Index(matrix.labels[0][1])
        if not column:
            probes, values = ids, allocate(file.name, len(ids), len(tables))
        rows = np.arange(len(ids)) if ids.equals(probes) else probes.get_indexer(ids) if probes.is_unique else None
        if rows is None or (rows < 0).any():
            raise InputError(f"In {file.name}, {table.owner} has other probes than the rest. Use the series matrix.")
        values[:, column] = np.nan
        values[rows, column] = matrix.values[:, 0]
    return Matrix(file.name, [("ID_REF", probes.tolist())], [table.owner for table in tables], values)


def _parsed(name: str, table: TableSpan, lines: Iterator[Line]) -> Matrix:
    records = Records(name, split_lines(name, lines, "\t"), table.rows + 1)
    names = next(records.rows, (0, ""))[1].rstrip().split("\t")
    wanted = {"sample": "VALUE", "dataset": r"GSM\d+"}.get(table.kind, ".*")
    numeric = [at for at, column in enumerate(names) if at and re.fullmatch(wanted, column, re.IGNORECASE)]
    return matrix_from_grid(records, grid_below(records, names), numeric)


FORMAT = ExpressionFormat("GEO", recognises, read)

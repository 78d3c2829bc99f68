"""Gene sets from GMT files, and gene lists, under today's symbols."""

import re
from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import TypeAlias

import pandas as pd

from cellbasis.core.biology import species_of
from cellbasis.core.messages import InputError
from cellbasis.ingest import limits
from cellbasis.ingest.formats.detection import is_plain_text
from cellbasis.ingest.text.files import File, open_file, source_name
from cellbasis.ingest.text.rows import plain_name
from cellbasis.ingest.text.text_table import read_text_table

GeneSetSource: TypeAlias = str | PathLike[str] | Mapping[str, Iterable[str]]
GeneListSource: TypeAlias = GeneSetSource | pd.DataFrame

GENE_COLUMNS = ("gene", "genes", "symbol", "genesymbol", "genename", "hgncsymbol", "geneid", "ensembl", "entrez")
LIST_COLUMNS = ("list", "set", "module", "cluster", "celltype")
"""A table is split into lists by the first of these that it has."""

SEPARATORS = re.compile(r"[\s,;\"']+")


def read_gmt(source: GeneSetSource) -> dict[str, list[str]]:
    """A line per set: its name, a description and its genes, between tabs. Sets that share a name are numbered."""
    if isinstance(source, Mapping):
        return _resolved(source)
    file = open_file(source)
    sets: dict[str, list[str]] = {}
    total = 0
    for number, line in file.lines():
        if not line.strip() or line.startswith("#"):
            continue
        name, *cells = (cell.strip(' "') for cell in line.split("\t"))
        if not cells:
            raise InputError(
                f"Line {number} of {file.name} has no tab. Each line of a GMT file is a set's name, a description and "
                "its genes, separated by tabs."
            )
        total += len(cells)
        limits.require_within(file.name, total, limits.MAX_TEXT_CELLS, "cells")
        if genes := [gene for gene in cells[1:] if gene]:
            sets[f"{name} (line {number})" if name in sets else name] = genes
    if not sets:
        raise InputError(f"{file.name} holds no gene set. In a GMT file, the genes start in the third column.")
    return _resolved(sets)


def read_gene_lists(source: GeneListSource) -> dict[str, list[str]]:
    """From a bare list of genes, a table with a `gene` column, or a GMT file."""
    if isinstance(source, pd.DataFrame):
        return _from_table(source, "genes")
    if isinstance(source, Mapping) or ".gmt" in Path(source).name.lower():
        return read_gmt(source)
    file, name = open_file(source), Path(source).name.removesuffix(".gz").rsplit(".", 1)[0]
    if not is_plain_text(file):
        return _from_table(source, name)
    rows = _words(file)
    if len(rows) > 1 and any(len(row) > 1 for row in rows):
        return _from_table(source, name)
    genes = [word for row in rows for word in row if plain_name(word) not in GENE_COLUMNS]
    if not genes:
        raise InputError(f"{file.name} lists no genes. Write one on each line.")
    return _resolved({name: genes})


def _words(file: File) -> list[list[str]]:
    limits.require_within(file.name, file.line_count, limits.MAX_ROWS, "lines")
    lines = (line for _, line in file.lines() if not line.startswith("#"))
    rows = (list(filter(None, SEPARATORS.split(line))) for line in lines)
    return list(filter(None, rows))


def _from_table(source: str | PathLike[str] | pd.DataFrame, name: str) -> dict[str, list[str]]:
    table = read_text_table(source, expected=GENE_COLUMNS, pad=True)
    columns = {plain_name(column): column for column in table.columns}
    gene = next((columns[known] for known in GENE_COLUMNS if known in columns), None)
    if gene is None:
        if len(columns) > 1:
            raise InputError(f"{source_name(source)} has several columns. Name the one with the genes `gene`.")
        return _resolved({name: [*table.columns, *table.iloc[:, 0]]})  # with no header, the first gene stood as one
    by = next((columns[known] for known in LIST_COLUMNS if known in columns), None)
    if by is None:
        return _resolved({name: table[gene]})
    return _resolved({f"{name}: {value}": rows for value, rows in table.groupby(by, sort=False)[gene]})


def _resolved(sets: Mapping[str, Iterable[str]]) -> dict[str, list[str]]:
    given = {
        name: [gene for gene in map(str, [genes] if isinstance(genes, str) else genes) if gene]
        for name, genes in sets.items()
    }
    every = sorted({gene for genes in given.values() for gene in genes})
    symbols = dict(zip(every, species_of(every).genes.resolve(every), strict=True))
    return {name: list(dict.fromkeys(symbols[gene] or gene for gene in genes)) for name, genes in given.items()}

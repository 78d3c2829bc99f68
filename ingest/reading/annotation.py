"""An annotation: the gene of each probe or transcript."""

import re
from collections.abc import Iterable, Sequence
from os import PathLike

import pandas as pd

from cellbasis.core.biology import HUMAN, table_for
from cellbasis.core.genes import GeneTable, entrez_ids_of_accessions, spread
from cellbasis.core.messages import InputError, Option, listing
from cellbasis.ingest.formats import geo
from cellbasis.ingest.options import Source
from cellbasis.ingest.reading.identifiers import gene_columns, gene_share
from cellbasis.ingest.text.files import open_file, source_name
from cellbasis.ingest.text.numbers import MISSING
from cellbasis.ingest.text.rows import plain_name
from cellbasis.ingest.text.text_table import read_text_table

ID_COLUMN = re.compile(r"id|idref|(ensembl)?(probe(set)?|transcript(stable)?|tx|target)(id|name)?(version)?")
ACCESSION_COLUMN = re.compile(r"gb(acc|list)|(genbank|refseq)(transcript)?(acc(ession)?|id)?")
SPOT_COLUMN = re.compile(r"spotid\d?|mrnaassignment")
"""Submitters put anything here: a place on the chip, a gene's id or, on Clariom arrays, RefSeq's descriptions."""
DESCRIBED_GENE = re.compile(r"([NX][MR])_[\d.]+ // RefSeq // .*\(([\w.@-]+)\), ")
EXPECTED = ("id", "probe", "probe set id", "transcript_id", "txname")
EXPECTED_GENES = ("gene", "gene symbol", "symbol", "gene_id", "gb_acc")
FEWEST_KNOWN = 0.2
"""A column in which a smaller share of the names are known genes holds something else, such as descriptions."""


def read_annotation(source: Source, genes: GeneTable | None = None) -> pd.Series:
    """The gene of each probe or transcript, whose id is in upper case. It is empty where there is none, or several."""
    name = source_name(source)
    if isinstance(source, str | PathLike) and geo.recognises(file := open_file(source)):
        platform = geo.read_platform(file)
        found = probe_genes(platform.platform_rows(), genes)
        if found is None:
            columns = platform.platform_columns()
            cause = f"its columns are {listing(columns, 12)}" if columns else "it has no table of probes"
            raise InputError(
                f"{name} names no gene, and no known GenBank or RefSeq record, for any probe: {cause}. Get a "
                "table of probes and genes from the array's maker or from Bioconductor, and give it with ",
                Option("annotation"),
                ".",
            )
        return found
    found = probe_genes(_ids_first(read_text_table(source, expected=EXPECTED + EXPECTED_GENES, pad=True)), genes)
    if found is None:
        raise InputError(
            f"{name} gives no gene symbols. An annotation needs a column of probe or transcript ids and a column of "
            "genes, named `gene` or `symbol`."
        )
    return found


def probe_genes(table: Iterable[Sequence[str]], genes: GeneTable | None) -> pd.Series | None:
    """From a header and rows that begin with an id, by the first column that names known genes. None if none does."""
    rows = iter(table)
    header = next(rows, ())
    columns = [0, *(at for at in _useful_columns(header) if at)]
    cells = [[row[at] if at < len(row) else "" for at in columns] for row in rows]
    best: list[list[str]] = []
    for place, column in enumerate(columns[1:], 1):
        heading = plain_name(header[column])
        named = _names(heading, [row[place] for row in cells], genes or HUMAN.genes)
        every = [name for names in named for name in names]
        if every and SPOT_COLUMN.fullmatch(heading) and gene_share(every, genes) < 0.6:
            continue
        if every and len(table_for(every, genes).match(spread(every))) >= FEWEST_KNOWN * len(set(spread(every))):
            best = named
            break
        best = best if any(best) else named
    by_probe: dict[str, set[str]] = {}
    for row, names in zip(cells, best, strict=False):
        by_probe.setdefault(row[0].strip().upper(), set()).update(names)
    single = {probe: names.pop() if len(names) == 1 else "" for probe, names in by_probe.items()}
    return pd.Series(single, dtype=str) if any(single.values()) else None


def _useful_columns(names: Sequence[str]) -> list[int]:
    plain = list(enumerate(map(plain_name, names)))
    indirect = [at for pattern in (ACCESSION_COLUMN, SPOT_COLUMN) for at, name in plain if pattern.fullmatch(name)]
    return gene_columns(names) + indirect


def _ids_first(table: pd.DataFrame) -> list[list[str]]:
    names = list(table.columns)
    if not gene_columns(names) and not any(_useful_columns(names)):  # a transcript-to-gene table often has no header
        start = int(not names[0] and len(names) > 2)
        return [["id", "gene"], names[start : start + 2], *table.iloc[:, start : start + 2].to_numpy().tolist()]
    others = [at for at in range(len(names)) if at not in gene_columns(names)]
    ids = next((at for at in others if ID_COLUMN.fullmatch(plain_name(names[at]))), others[0] if others else 0)
    table = table.iloc[:, [ids, *(at for at in _useful_columns(names) if at != ids)]]
    return [list(table.columns), *table.to_numpy().tolist()]


def _names(heading: str, cells: list[str], genes: GeneTable) -> list[list[str]]:
    """The genes in each cell of a column. Accessions are known for human genes only."""
    if ACCESSION_COLUMN.fullmatch(heading):
        rows = [re.findall(r"[A-Z]{1,2}_?\d{5,}", cell.upper()) for cell in cells]
        entrez = entrez_ids_of_accessions({accession for row in rows for accession in row})
        symbols = dict(zip(entrez, genes.resolve(entrez.values()), strict=True))
        return [list(filter(None, map(symbols.get, row))) for row in rows]
    rows = [cell.split("///") for cell in cells]
    if heading == "geneassignment":  # accession // symbol // title // …
        rows = [[entry.split("//")[1] for entry in row if "//" in entry] for row in rows]
    elif SPOT_COLUMN.fullmatch(heading) and any(" // " in cell for cell in cells):
        rows = list(map(_described_genes, rows))
    rows = [[name.strip(' "') for name in row] for row in rows]
    return [[name for name in row if name.upper() not in (*MISSING, "---")] for row in rows]


def _described_genes(entries: list[str]) -> list[str]:
    """A cluster of probes is for its coding gene, and not for a small RNA that lies inside it."""
    found = list(filter(None, map(DESCRIBED_GENE.search, entries)))
    return [entry[2] for entry in found if entry[1] == "NM"] or [entry[2] for entry in found]

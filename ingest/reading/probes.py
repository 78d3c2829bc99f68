"""Reading a platform's or a transcriptome's annotation columns: one gene for each probe or transcript."""

import re

import pandas as pd

from cellbasis.core.genes import GeneTable, genes_of_accessions
from cellbasis.ingest.reading.identifiers import spread
from cellbasis.ingest.text.header import plain_name
from cellbasis.ingest.text.numbers import MISSING

GENE_COLUMNS = (
    r"(gene|hgnc|hugo)?symbols?|externalgenename",
    r"geneassignment",
    r"genes?|ilmngene",
    r"ensembl(gene)?(id)?(version)?|geneid|genestableid(version)?",
    r"entrez(gene)?(id)?|ncbigeneid",
    r"genenames?|orf",
)
"""Names of the columns that give a gene, the most trusted first."""
ACCESSION_COLUMN = re.compile(r"gb(acc|list)|(genbank|refseq)(transcript)?(acc(ession)?|id)?")
FEWEST_KNOWN = 0.2
"""A column in which a smaller share of the names are known genes holds something else, such as descriptions."""


def annotation_columns(names: list[str]) -> list[int]:
    """The positions of the columns that give a gene, in the order of `GENE_COLUMNS`."""
    plain = [plain_name(name) for name in names]
    return [at for pattern in GENE_COLUMNS for at, name in enumerate(plain) if re.fullmatch(pattern, name)]


def accession_columns(names: list[str]) -> list[int]:
    """The positions of the columns of GenBank or RefSeq accessions, which are all that some platforms list."""
    return [at for at, name in enumerate(names) if ACCESSION_COLUMN.fullmatch(plain_name(name))]


def probe_genes(table: pd.DataFrame) -> pd.Series:
    """The gene of each id of the first column, in upper case, from the next column that names genes.

    A probe of no gene, or of several, gets empty text.
    """
    genes: dict[str, set[str]] = {}
    for probe, names in zip(table.iloc[:, 0].tolist(), _best_names(table.iloc[:, 1:]), strict=True):
        genes.setdefault(probe.strip().upper(), set()).update(names)
    return pd.Series({probe: names.pop() if len(names) == 1 else "" for probe, names in genes.items()}, dtype=str)


def _best_names(columns: pd.DataFrame) -> list[list[str]]:
    """Each row's genes, by the first column of known genes or, failing that, the first that has any names."""
    fallback: list[list[str]] = [[] for _ in range(len(columns))]
    for heading, cells in columns.items():
        rows = _names(plain_name(heading), cells.tolist())
        sample = spread([name for names in rows for name in names])
        if sample and len(GeneTable.builtin().match(sample)) >= FEWEST_KNOWN * len(set(sample)):
            return rows
        fallback = fallback if any(fallback) else rows
    return fallback


def _names(heading: str, cells: list[str]) -> list[list[str]]:
    if ACCESSION_COLUMN.fullmatch(heading):
        rows = [re.findall(r"[A-Z]{1,2}_?\d{5,}", cell.upper()) for cell in cells]
        genes = genes_of_accessions({accession for row in rows for accession in row})
        return [[genes[accession] for accession in row if accession in genes] for row in rows]
    rows = [cell.split("///") for cell in cells]
    if heading == "geneassignment":  # accession // symbol // title // …
        rows = [[entry.split("//")[1] for entry in row if "//" in entry] for row in rows]
    rows = [[name.strip(' "') for name in row] for row in rows]
    return [[name for name in row if name.upper() not in (*MISSING, "---")] for row in rows]

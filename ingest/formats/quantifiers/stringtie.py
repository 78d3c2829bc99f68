"""StringTie's gene abundances: unsorted, with a row for each locus, and only for genes that it came across."""

import re
from dataclasses import replace

from cellbasis.ingest.formats.format import ExpressionFormat
from cellbasis.ingest.formats.quantifiers.measures import Quantifier
from cellbasis.ingest.options import ReadOptions
from cellbasis.ingest.text.files import File
from cellbasis.ingest.text.numeric_table import Matrix

MEASURES = Quantifier(("Gene ID", "Gene Name"), {"tpm": "TPM", "fpkm": "FPKM"})
ASSEMBLED_ID = re.compile(r"M?STRG\.\d+")


def read(file: File, options: ReadOptions) -> Matrix:
    """An id that StringTie made up means another gene in each sample, so the gene's name stands in for it."""
    matrix = MEASURES.read(file, options)
    ids, names = matrix.labels[0][1], matrix.labels[-1][1]
    names = [gene if name in ("", "-", ".") else name for gene, name in zip(ids, names, strict=True)]
    ids = [name if ASSEMBLED_ID.fullmatch(gene) else gene for gene, name in zip(ids, names, strict=True)]
    return replace(matrix, labels=[("Gene ID", ids), ("Gene Name", names)])


ENDINGS = ("gene_abund.tab", "gene.abundance.txt", "gene_abundances.tsv")
FORMAT = ExpressionFormat("StringTie", MEASURES.recognises, read, ENDINGS, omits_genes=True)

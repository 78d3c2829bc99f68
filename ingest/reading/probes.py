"""Reading a platform's or a transcriptome's annotation columns: one gene for each probe or transcript."""

import re

import pandas as pd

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


def annotation_columns(names: list[str]) -> list[int]:
    """The positions of the columns that give a gene, in the order of `GENE_COLUMNS`."""
    plain = [plain_name(name) for name in names]
    return [at for pattern in GENE_COLUMNS for at, name in enumerate(plain) if re.fullmatch(pattern, name)]


def probe_genes(table: pd.DataFrame) -> pd.Series:
    """The gene of each id of the first column, in upper case, from the next column that is not empty.

    A probe of no gene, or of several, gets empty text.
    """
    filled = [at for at in range(1, table.shape[1]) if (table.iloc[:, at] != "").any()] or [1]
    assignments = plain_name(table.columns[filled[0]]) == "geneassignment"
    genes: dict[str, set[str]] = {}
    for probe, cell in zip(table.iloc[:, 0].tolist(), table.iloc[:, filled[0]].tolist(), strict=True):
        names = cell.split("///")
        if assignments:  # accession // symbol // title // …
            names = [parts[1] for name in names if len(parts := name.split("//")) > 1]
        genes.setdefault(probe.strip().upper(), set()).update(
            name for text in names if (name := text.strip(' "')).upper() not in (*MISSING, "---")
        )
    return pd.Series({probe: names.pop() if len(names) == 1 else "" for probe, names in genes.items()}, dtype=str)

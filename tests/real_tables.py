"""A real cohort, cut small enough to be written and read in many forms."""

from functools import cache

import numpy as np
import pandas as pd

from cellbasis.core.biology import HUMAN
from cellbasis.ingest.reading.annotation import read_annotation
from support import DATA

real_annotation = cache(read_annotation)


@cache
def shared_table(folder: str) -> pd.DataFrame:
    path = DATA / folder / "expression.tsv.gz"
    return pd.read_csv(path, sep="\t", index_col=0, keep_default_na=False, na_values=[""])


@cache
def hgnc() -> pd.DataFrame:
    table = pd.read_csv(DATA / "annotation/hgnc_2024.tsv.gz", sep="\t", dtype=str).query("Status == 'Approved'")
    names = {"Ensembl gene ID": "ensembl", "NCBI Gene ID(supplied by NCBI)": "entrez", "Approved name": "name"}
    return table.rename(columns=names | {"Previous symbols": "previous"}).set_index("Approved symbol")


@cache
def til10() -> pd.DataFrame:
    return pd.read_csv(DATA / "signatures/til10.tsv", sep="\t", index_col=0)


@cache
def small_cohort() -> pd.DataFrame:
    """TPM of four of Hoek's PBMC samples: TIL10's markers and 200 other genes, all with every kind of id."""
    table = shared_table("cohorts/hoek_gse64655").iloc[:, ::2]
    complete = hgnc().dropna(subset=["ensembl", "entrez"]).index.intersection(HUMAN.genes.lengths.index)
    table = table[table.index.isin(complete)]
    return table[table.index.isin(til10().index) | (np.arange(len(table)) % 90 == 0)]


def tsv(table: pd.DataFrame, sep: str = "\t", **options) -> str:
    return table.to_csv(sep=sep, lineterminator="\n", **options)

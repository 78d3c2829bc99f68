"""Write ingest/reading/data/typical_levels.tsv: genes that all human cells express alike, and how highly.

python scripts/make_typical_levels.py ../shared/data
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

from cellbasis.core.genes import GeneTable
from cellbasis.ingest.options import ReadOptions
from cellbasis.ingest.reading.expression import read_expression

STUDIES = {
    "sorted/haemopedia_gse115736": "counts",
    "sorted/linsley_gse60424_recount": "counts",
    "sorted/means_blueprint": "fpkm",
    "cohorts/tissue_tcga_stad": "counts",
}
LEVELS_TPM = 7, 250
"""Lower genes are lost to filters and background, and higher ones are mostly ribosomal and vary with the protocol."""
GENES = 3000
TARGET = Path(__file__).resolve().parent.parent / "ingest/reading/data/typical_levels.tsv"


def typical_levels(data: Path) -> pd.Series:
    tables = [
        read_expression(data / folder / "expression.tsv.gz", ReadOptions(unit=unit, log="none")).tpm()
        for folder, unit in STUDIES.items()
    ]
    genes = GeneTable.builtin().lengths.index
    for table in tables:
        genes = genes.intersection(table.index)
    logs = [np.log(table.loc[genes] / table.loc[genes].sum() * 1e6 + 0.1) for table in tables]
    levels = sum(study.median(axis=1) for study in logs) / len(logs)
    levels = levels[np.exp(levels).between(*LEVELS_TPM)]
    departures = [study.loc[levels.index].sub(levels, axis=0) for study in logs]
    variances = sum(((study - study.median()) ** 2).mean(axis=1) for study in departures)
    return np.exp(levels[variances.nsmallest(GENES).index]).round().astype(int).sort_index()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    typical_levels(parser.parse_args().data).to_csv(TARGET, sep="\t", header=False)

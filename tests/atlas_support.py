"""Inputs that the tests of limma, the atlas and the ABIS builder share."""

from functools import cache

import numpy as np
import pandas as pd

from cellbasis.core.celltypes import CellTypeTree
from cellbasis.core.expression import Expression, Reference
from support import ROOT

TREE = CellTypeTree.builtin()
FOUR = ("B cell", "CD4 T cell", "NK cell", "monocyte")
GENES = pd.Index([f"G{number:03d}" for number in range(400)], name="gene")
MARKERS_EACH = 30


def from_r(name, **options):
    return pd.read_csv(ROOT / "tests/r" / f"{name}.tsv.gz", sep="\t", **options)


def reference(**datasets):
    return Reference(datasets, TREE)


@cache
def r_datasets():
    """The simulated datasets that tests/r/limma.R analysed."""
    tpm, samples = from_r("limma/tpm", index_col="gene"), from_r("limma/samples", index_col="sample")
    return {name: Expression(tpm[own.index], "tpm", own[["cell_type"]]) for name, own in samples.groupby("dataset")}


def planted(cell_type, among=FOUR):
    start = among.index(cell_type) * MARKERS_EACH
    return GENES[start : start + MARKERS_EACH]


def simulated(types=FOUR, replicates=4, *, among=None, seed=0, study=0.0, spread=1.5, unit="tpm"):
    """Cells with 30 markers planted for each type of `among`, and log2 SDs for genes' study effects and levels."""
    generator = np.random.default_rng(seed)
    labels = np.repeat(types, replicates)
    base = np.random.default_rng(99).normal(6, spread, len(GENES)) + generator.normal(0, study, len(GENES))
    logs = base[:, None] + generator.normal(0, 0.25, (len(GENES), len(labels)))
    for name in among or types:
        own = [label in TREE and TREE.covers(name, label) for label in labels]
        logs[np.ix_(GENES.isin(planted(name, among or types)), own)] += 5
    names = [f"s{seed}_{place:02d}" for place in range(len(labels))]
    return Expression(pd.DataFrame(2**logs, GENES, names), unit, pd.DataFrame({"cell_type": labels}, names))

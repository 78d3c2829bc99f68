"""Simulated tissues for benchmarks/tissue.py: mixtures of the cells of studies that the matrix was built without."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from cellbasis.core.celltypes import REMAINDER, CellTypeTree
from cellbasis.core.expression import Expression

MIXTURES = 60
NOT_IMMUNE = 0.2, 0.9
NUCLEAR_RNA = ["MALAT1", "NEAT1"]
"""Up to 7% of a total-RNA profile and absent from the others, so they would decide how much of each is mixed in."""


@dataclass(frozen=True)
class Design:
    """Where a mixture's immune cells and its other cells come from, and which of `FOLDS` has seen neither."""

    immune: str
    not_immune: str
    fold: str


FOLDS = {
    # BlueCode holds BLUEPRINT's immune cells, and ImmuCellAI probably holds Monaco's.
    "A": ("means_bluecode", "means_blueprint", "linsley_gse60424", "tissue_tcga_stad"),
    "B": ("means_sc_lung_adams",),
    "C": ("means_hpca", "means_sc_liver", "means_monaco_hpa", "means_immucellai2"),
}
DESIGNS = {
    "BlueCode": Design("means_bluecode", "means_bluecode", "A"),
    "Linsley with BlueCode": Design("linsley_gse60424", "means_bluecode", "A"),
    "lung single cells": Design("means_sc_lung_adams", "means_sc_lung_adams", "B"),
    "HPCA arrays": Design("means_hpca", "means_hpca", "C"),
    "Monaco with liver": Design("means_monaco_hpa", "means_sc_liver", "C"),
    "ImmuCellAI with liver": Design("means_immucellai2", "means_sc_liver", "C"),
}


def profiles_of(
    design: Design, datasets: Mapping[str, Expression], columns: Sequence[str], tree: CellTypeTree
) -> dict[str, pd.DataFrame]:
    """For each column, genes × its samples, each with the same total over the genes that both studies have."""
    tables = {name: datasets[name].tpm().dropna() for name in (design.immune, design.not_immune)}
    genes = tables[design.immune].index.intersection(tables[design.not_immune].index).difference(NUCLEAR_RNA)
    profiles = {}
    for name, immune in ((design.immune, True), (design.not_immune, False)):
        labels = datasets[name].samples["cell_type"]
        homes = labels.map(tree.partition(set(labels), columns) | {REMAINDER: REMAINDER}).dropna()
        table = tables[name].loc[genes]
        for column, samples in homes.groupby(homes).groups.items():
            if tree.is_immune(column) == immune:
                profiles[column] = table[samples] / table[samples].sum() * 1e6
    return profiles


def mix(profiles: Mapping[str, pd.DataFrame], mrna: Mapping[str, float]) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Genes × mixtures, and mixtures × shares of cells. A cell of each type has `mrna`, or 1."""
    generator = np.random.default_rng(0)
    immune = [name for name in profiles if CellTypeTree.builtin().is_immune(name)]
    others = [name for name in profiles if name not in immune]
    not_immune = generator.uniform(*NOT_IMMUNE, (MIXTURES, 1))
    among_immune = generator.dirichlet(np.ones(len(immune)), MIXTURES)
    among_others = generator.dirichlet([3 if name == REMAINDER else 1 for name in others], MIXTURES)
    shares = np.hstack([among_immune * (1 - not_immune), among_others * not_immune])
    truth = pd.DataFrame(shares, [f"mixture{number}" for number in range(MIXTURES)], immune + others)
    values = sum(
        table.to_numpy()[:, generator.integers(table.shape[1], size=MIXTURES)]
        * truth[name].to_numpy()
        * mrna.get(name, 1)
        for name, table in profiles.items()
    )
    mixtures = pd.DataFrame(values, profiles[immune[0]].index, truth.index)
    return mixtures / mixtures.sum() * 1e6, truth

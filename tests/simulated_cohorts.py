"""Simulated matrices and cohorts with known proportions and known mRNA per cell."""

import numpy as np
import pandas as pd

from cellbasis.analysis.evaluation.accuracy import score_types
from cellbasis.analysis.evaluation.matching import main_types, match
from cellbasis.core.basis import Basis
from cellbasis.core.expression import Cohort, Expression, Measured

TYPES = ("B cell", "CD4 T cell", "CD8 T cell", "NK cell", "monocyte", "neutrophil")


def simulated_basis(types=TYPES, markers=20, seed=0, **settings) -> Basis:
    generator = np.random.default_rng(seed)
    values = generator.lognormal(2, 0.5, (markers * len(types), len(types)))
    for place in range(len(types)):
        values[place * markers : (place + 1) * markers, place] *= 30
    genes = [f"G{number:04}" for number in range(len(values))]
    return Basis(pd.DataFrame(values, genes, list(types)), "tpm", {name: name for name in types}, **settings)


def simulated_cohort(basis, samples=20, noise=0.02, mrna=1.0, total=0.9, seed=0, **described) -> Cohort:
    """Mixtures of the matrix's columns, each cell giving `mrna`. The measured types make up `total` of the cells."""
    generator = np.random.default_rng(seed)
    names = [f"s{seed}_{number}" for number in range(samples)]
    truth = pd.DataFrame(generator.dirichlet([4] * basis.values.shape[1], samples), names, basis.values.columns)
    truth *= total
    values = basis.values @ (truth * mrna).T
    values *= generator.lognormal(0, noise, values.shape)
    return Cohort(Expression(values, "tpm", **described), measured_as(truth))


def measured_as(table: pd.DataFrame) -> Measured:
    return Measured(table, {name: name for name in table.columns})


def score(proportions, cell_types, measured, tree, relative=None) -> pd.DataFrame:
    matched = match(proportions, cell_types, measured, tree, relative)
    return score_types(matched, main_types(matched.columns, tree), 0)

"""What the tests of genes add when the groups differ in their cell proportions.

Neither log expression nor a share of the RNA is a straight line in the shares of cells. Between groups of like make-up
the bend is only noise. Between groups that lie on different parts of it, it passes for a change in every gene.
"""

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import softmax

from cellbasis.analysis.stats.mixed import fit_contrasts, is_estimable
from cellbasis.analysis.studies.genes import SPARE_SAMPLES
from cellbasis.analysis.studies.result import SIGNIFICANCE

POWERS = (2, 3)
FITTED_GENES = 2000
RIDGE = 1e-3
"""On the log of mRNA per cell, which keeps it at 1 for a type that the genes say nothing of."""
NOISE_FLOOR = 0.3
"""As a share of a gene's mean: the level below which its noise stops falling."""


def shifts(cells: pd.DataFrame, design: np.ndarray, contrasts: np.ndarray, subjects: np.ndarray | None) -> np.ndarray:
    """The contrasts in which some type differs, after Bonferroni's correction × each type's difference."""
    fit = fit_contrasts(design, cells.to_numpy(float), contrasts[:, is_estimable(design, contrasts)], subjects)
    return np.asarray(fit.estimate[(fit.p * fit.p.size < SIGNIFICANCE).any(axis=1)])


def bends(cells: pd.DataFrame, differences: np.ndarray, terms: int) -> np.ndarray:
    """Covariates: powers of each sample's place along the main difference, as many as fit beside so many `terms`."""
    if not len(differences):
        return np.empty((len(cells), 0))
    places = (cells - cells.mean()).to_numpy(float) @ np.linalg.svd(differences, full_matrices=False)[2][0]
    return np.asarray(np.power.outer(places / places.std(), POWERS[: len(cells) - terms - SPARE_SAMPLES]))


def shares_of_rna(cells: pd.DataFrame, relative: np.ndarray, covariates: list[np.ndarray]) -> pd.DataFrame:
    """The proportions times the mRNA per cell with which they best explain `relative`, which is samples × genes."""
    complete = relative[:, np.isfinite(relative).all(axis=0)]
    complete = complete[:, :: 1 + complete.shape[1] // FITTED_GENES]
    if not complete.size:
        return cells

    def scaled(logs: np.ndarray) -> np.ndarray:
        rna = cells.to_numpy(float) * softmax(logs)
        return np.asarray(rna / rna.sum(axis=1, keepdims=True))

    def misfit(logs: np.ndarray) -> float:
        design = np.hstack([scaled(logs), *covariates])
        residuals = complete - design @ (np.linalg.pinv(design, rcond=1e-9) @ complete)
        return float(np.log((residuals**2).sum(axis=0) + 1e-12).mean() + RIDGE * logs @ logs)

    best = minimize(misfit, np.zeros(cells.shape[1]), method="L-BFGS-B", tol=1e-12)
    return pd.DataFrame(scaled(best.x), cells.index, cells.columns)


def widening(design: np.ndarray, relative: np.ndarray, contrasts: np.ndarray) -> np.ndarray:
    """Contrasts × genes: a factor on each error, for noise that grows with a gene's level in the samples that count."""
    solver = np.linalg.pinv(design, rcond=1e-9)
    fitted = design @ (solver @ np.where(np.isnan(relative), np.nanmean(relative, axis=0), relative))
    noise = fitted.clip(0) ** 2 + (NOISE_FLOOR * fitted.mean(axis=0)) ** 2
    sway, freedom = (contrasts.T @ solver) ** 2, 1 - np.einsum("st,ts->s", design, solver)
    ratio = (sway @ noise / sway.sum(axis=1, keepdims=True)) / (freedom @ noise / freedom.sum())
    return np.asarray(np.sqrt(ratio.clip(1)))

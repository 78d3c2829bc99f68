"""Random-effects meta-analysis: effect = μ + study's own departure + sampling error, with τ² by REML."""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc, ndtr, ndtri

GRID_POINTS = 200
REFINEMENTS = 4


@dataclass(frozen=True)
class Pooled:
    """
    Attributes:
        tau2: The variance of the true effect between studies.
        i2: The share of the effects' variation that is not sampling error, from Cochran's Q as the test is.
        p_heterogeneity: From Cochran's Q.
        weights: Each study's share of the estimate.
    """

    effect_size: float
    error: float
    low: float
    high: float
    p: float
    tau2: float
    i2: float
    p_heterogeneity: float
    weights: tuple[float, ...]


def pool_effects(effects: np.ndarray, variances: np.ndarray) -> Pooled:
    """Weight each study by 1 / (its variance + τ²). One study alone has no heterogeneity."""
    tau2 = i2 = p_heterogeneity = np.nan
    if len(effects) > 1:
        tau2, precision = _between_variance(effects, variances), 1 / variances
        cochran = precision @ (effects - np.average(effects, weights=precision)) ** 2
        p_heterogeneity = chdtrc(len(effects) - 1, cochran)
        i2 = 1 - (len(effects) - 1) / max(cochran, len(effects) - 1)
    weights = 1 / (variances + np.nan_to_num(tau2))
    mean, error = np.average(effects, weights=weights), weights.sum() ** -0.5
    margin, p = ndtri(0.975) * error, 2 * ndtr(-abs(mean) / error)
    shares = tuple(weights / weights.sum())
    return Pooled(mean, error, mean - margin, mean + margin, p, tau2, i2, p_heterogeneity, shares)


def _between_variance(effects: np.ndarray, variances: np.ndarray) -> float:
    """A grid that closes in on its best point, because the likelihood can have two peaks."""
    grid = np.linspace(0, np.ptp(effects), GRID_POINTS)
    for _ in range(REFINEMENTS):
        weights = 1 / (variances + grid[:, None] ** 2)
        residuals = effects - (weights @ effects / weights.sum(axis=1))[:, None]
        deviance = (weights * residuals**2 - np.log(weights)).sum(axis=1) + np.log(weights.sum(axis=1))
        best = int(deviance.argmin())
        tau = grid[best]
        grid = np.linspace(grid[max(best - 1, 0)], grid[min(best + 1, GRID_POINTS - 1)], GRID_POINTS)
    return float(tau**2) if tau > 1e-6 else 0.0

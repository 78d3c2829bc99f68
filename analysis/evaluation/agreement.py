"""How well estimates agree with measurements, with bootstrap intervals."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

RESAMPLES = 2000
FEWEST_FOR_R = 3
FEWEST_FOR_INTERVALS = 5
NO_VARIANCE = 1e-13


def agreement(estimated: Floats, measured: Floats, counts: Floats | None = None) -> dict[str, Floats]:
    """r, concordance, RMSE and bias over the cells of two samples × types arrays that both hold a value.

    Lin's (1989) concordance is 2 cov(x, y) / (var x + var y + (mean x − mean y)²), with n in the denominators.
    Estimates that never vary have r = 0, so that a type which is always missed lowers an average.

    Each row of `counts` says how often each sample is drawn, and gives one value of each statistic.
    """
    both = np.isfinite(estimated) & np.isfinite(measured)
    x, y = np.where(both, estimated, 0.0), np.where(both, measured, 0.0)
    per_sample = np.stack([both, x, y, x * x, y * y, x * y, (x - y) ** 2]).sum(axis=2)
    n, *sums = per_sample.sum(axis=1) if counts is None else per_sample @ counts.T
    with np.errstate(divide="ignore", invalid="ignore"):
        mean_x, mean_y, xx, yy, xy, squared_error = (total / n for total in sums)
        var_x, var_y, covariance = xx - mean_x**2, yy - mean_y**2, xy - mean_x * mean_y
        r = np.where(var_x > NO_VARIANCE, covariance / np.sqrt(var_x * var_y), 0.0)
        concordance = 2 * covariance / (var_x + var_y + (mean_x - mean_y) ** 2)
    defined = (n >= FEWEST_FOR_R) & (var_y > NO_VARIANCE)
    return {
        "r": np.where(defined, np.clip(r, -1, 1), np.nan),
        "concordance": np.where(defined, concordance, np.nan),
        "rmse": np.sqrt(squared_error),
        "bias": mean_x - mean_y,
    }


def with_intervals(estimated: Floats, measured: Floats, seed: int) -> dict[str, float]:
    """Each statistic with its 95% percentile interval. Whole samples are redrawn, with all their types."""
    used = (np.isfinite(estimated) & np.isfinite(measured)).any(axis=1)
    estimated, measured, n = estimated[used], measured[used], int(used.sum())
    draws = agreement(estimated, measured, _resamples(n, seed).astype(float)) if n >= FEWEST_FOR_INTERVALS else {}
    found: dict[str, float] = {}
    for name, value in agreement(estimated, measured).items():
        known = name in draws and np.isfinite(value)
        low, high = np.nanquantile(draws[name], [0.025, 0.975]) if known else (np.nan, np.nan)
        found |= {name: float(value), f"{name}_low": float(low), f"{name}_high": float(high)}
    return found


@lru_cache(maxsize=8)
def _resamples(n: int, seed: int) -> NDArray[np.uint16]:
    """Drawing them takes far longer than scoring them, and each type of a cohort meets the same."""
    return np.random.default_rng(seed).multinomial(n, np.full(n, 1 / n), RESAMPLES).astype(np.uint16)


def mean_of_others(measured: Floats) -> Floats:
    """The baseline that ignores expression: each sample is given the mean of the other samples' measurements."""
    others = np.isfinite(measured).sum(axis=0) - 1.0
    baseline: Floats = (np.nansum(measured, axis=0) - measured) / np.where(others > 0, others, np.nan)
    return baseline

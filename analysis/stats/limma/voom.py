"""Precision weights from the trend of variance with mean (Law et al. 2014, Genome Biol 15:R29)."""

import numpy as np

from cellbasis.analysis.stats.limma.linear import DesignCells, fit_linear
from cellbasis.core.errors import InputError

LIBRARY_SIZE = 1e6
"""Of every sample. TPM has it by definition, and dividing TPM_TMM by its own sum would undo the TMM."""

SPAN = 0.5
LEAST_SD = 1e-6


def log_per_million(tpm: np.ndarray) -> np.ndarray:
    """log2((TPM + 0.5) / (N + 1) × 10⁶)."""
    logs = tpm + 0.5
    logs *= 1e6 / (LIBRARY_SIZE + 1)
    return np.asarray(np.log2(logs, out=logs))


def voom_weights(cells: DesignCells, offsets: np.ndarray | float = 0.0) -> np.ndarray:
    """w = 1 / lo(fitted value)⁴, where lo is the lowess curve of √(residual SD) on each gene's mean.

    Args:
        offsets: What was taken from each cell's mean before the fit. The trend follows the level as measured.
    """
    from statsmodels.nonparametric.smoothers_lowess import lowess

    fit = fit_linear(cells)
    level = np.average(cells.mean + offsets, weights=cells.count, axis=1)
    spread = np.sqrt(fit.variance)
    if np.median(spread) < LEAST_SD:
        raise InputError(
            "The replicates are identical in most genes, so their variance cannot be estimated. "
            "Give independent samples of each cell type, not copies or means."
        )
    curve = lowess(np.sqrt(spread), level, frac=SPAN, it=3, delta=0.01 * np.ptp(level))
    trend = np.interp(fit.fitted(cells) + offsets, curve[:, 0], curve[:, 1])
    return np.asarray(1 / trend.clip(np.sqrt(LEAST_SD)) ** 4)

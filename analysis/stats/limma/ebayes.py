"""Moderated t-tests (Smyth 2004, Stat Appl Genet Mol Biol 3:3)."""

from dataclasses import dataclass

import numpy as np
from scipy.special import digamma, polygamma, stdtr

from cellbasis.analysis.stats.limma.linear import Fit


@dataclass(frozen=True, eq=False)
class Moderated:
    """Genes × contrasts. `q` is Benjamini and Hochberg's, within each contrast."""

    log2_fold_change: np.ndarray
    t: np.ndarray
    p: np.ndarray
    q: np.ndarray


def moderated_tests(fit: Fit, contrasts: np.ndarray) -> Moderated:
    """t = β / (u s̃) on d₀ + d degrees of freedom."""
    variance, df = moderated_variances(fit.variance, fit.df)
    change, error = fit.contrasts(contrasts)
    t = change / error / np.sqrt(variance)[:, None]
    p = 2 * stdtr(df[:, None], -np.abs(t))
    return Moderated(change, t, p, false_discovery_rates(p))


def moderated_variances(variance: np.ndarray, df: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """s̃² = (d₀ s₀² + d s²) / (d₀ + d) for each gene, and its degrees of freedom."""
    prior_df, prior = variance_prior(variance, df) if len(variance) > 1 else (0.0, 0.0)
    return prior + (variance - prior) * df / (prior_df + df), np.minimum(df + prior_df, df.sum())


def variance_prior(variance: np.ndarray, df: np.ndarray) -> tuple[float, float]:
    """d₀ and s₀², from the moments of e = log s² − ψ(d/2) + log(d/2): var e = mean ψ′(d/2) + ψ′(d₀/2)."""
    variance = variance.clip(1e-5 * np.median(variance))  # a variance of zero has no logarithm
    logs = np.log(variance) - digamma(df / 2) + np.log(df / 2)
    excess = logs.var(ddof=1) - polygamma(1, df / 2).mean()
    if excess <= 0:
        return np.inf, float(variance.mean())
    half = _inverse_trigamma(excess)
    return 2 * half, float(np.exp(logs.mean() + digamma(half) - np.log(half)))


def false_discovery_rates(p: np.ndarray) -> np.ndarray:
    """Benjamini and Hochberg's q for each column of p-values. A missing p is no test, and has no q."""
    # scipy.stats has this too, but refuses gaps and takes a second to import.
    order = np.argsort(p, axis=0)
    ranks = np.indices(p.shape)[0] + 1
    rates = np.take_along_axis(p, order, axis=0) * np.isfinite(p).sum(axis=0) / ranks
    q = np.empty_like(rates)
    np.put_along_axis(q, order, np.fmin.accumulate(rates[::-1], axis=0)[::-1], axis=0)
    return np.asarray(q)


def _inverse_trigamma(value: float) -> float:
    """Newton's method on 1 / ψ′, which is nearly straight (the paper's appendix)."""
    root = 0.5 + 1 / value
    for _ in range(50):
        trigamma = polygamma(1, root)
        step = trigamma * (1 - trigamma / value) / polygamma(2, root)
        root += step
        if abs(step) < 1e-12 * root:
            break
    return float(root)

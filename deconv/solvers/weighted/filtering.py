"""Absent genes. A filtered table lacks the genes that were low, which is itself a measurement of them."""

import numpy as np

from cellbasis.deconv.solvers.interface import Floats, Mask

HIGH_GENES = 0.25
"""The share of genes, those with the highest fitted values, that can only be absent for some other reason."""
CEILING_MULTIPLE = 2.0
"""A filter looks at the whole cohort, so in one sample an absent gene may be well above the cut-off."""


def infer_filter(fitted: Floats, present: Mask) -> tuple[Floats, Floats]:
    """For samples × genes: the ceiling of a sample's absent genes, and the chance that each was dropped for being low.

    A gene is absent with probability π + s·q, where q falls from 1 to 0 as its fitted value passes the cut-off. π is
    for genes that the platform or the annotation lacks. s is taken two standard errors below its estimate, so genes
    that are missing at random say nothing.
    """
    absent, genes = ~present, fitted.shape[1]
    ascending = np.sort(fitted)
    high = fitted >= ascending[:, [int((1 - HIGH_GENES) * genes)]]
    absent_share = absent.mean(axis=1, keepdims=True)
    unrelated_share = (absent & high).sum(axis=1, keepdims=True) / high.sum(axis=1, keepdims=True)
    filtered_share = np.maximum(absent_share - unrelated_share, 0) / np.maximum(1 - unrelated_share, 1e-9)
    cutoff = np.take_along_axis(ascending, (filtered_share * (genes - 1)).astype(int), axis=1) + 1e-15

    is_low = cutoff**2 / (cutoff**2 + fitted**2)
    low_share = is_low.mean(axis=1, keepdims=True)
    deviations = is_low - low_share
    squares = (deviations**2).sum(axis=1, keepdims=True) + 1e-9
    slope = (deviations * absent).sum(axis=1, keepdims=True) / squares
    slope = np.maximum(slope - 2 * np.sqrt(absent_share * (1 - absent_share) / squares), 0)
    unrelated = np.maximum(absent_share - slope * low_share, 0.01)
    return CEILING_MULTIPLE * cutoff, slope * is_low / (unrelated + slope * is_low)

"""Samples made ready for the fit, whatever their unit, and what their own values show about how they were measured."""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from cellbasis.deconv.solvers.interface import Floats, Mask
from cellbasis.deconv.solvers.weighted.model import GeneModel

FEW_GENES, MANY_GENES = 0.02, 0.2
"""Shares of a sample's genes, for quantiles at its low end."""
HIGH_GENES = 0.25
"""The share of genes, those with the highest fitted values, that can only be absent for some other reason."""
CEILING_MULTIPLE = 2.0
"""A filter looks at the whole cohort, so in one sample an absent gene may be well above the cut-off."""


@dataclass(frozen=True, eq=False)
class Observations:
    """Each array is samples × genes, after a first correction for length and on the scale of the basis.

    Attributes:
        values: 0 where the gene is absent.
        background: The shape of the background, which is added to the values as they came.
        one_read: The value of a single read, or 0 where the sample shows no sign of one.
        length_exponent: By sample: the power of gene length that the values were divided by.
    """

    values: Floats
    present: Mask
    background: Floats
    one_read: Floats
    length_exponent: Floats

    @classmethod
    def of(cls, samples: Floats, model: GeneModel) -> Self:
        """From samples × genes, in which NaN is absent. Counts and their TPM give the same `values`."""
        present = np.isfinite(samples)
        values = np.fmax(samples, 0.0)
        exponent = _length_exponent(values, model)
        correction = np.exp(-exponent[:, None] * model.log_lengths)
        typical = model.profiles.mean(axis=0) + model.background
        emphasis = 1 / np.sqrt(typical + model.floor)
        roots, typical_roots = np.sqrt(values * correction) * emphasis, present * (np.sqrt(typical) * emphasis)
        level = (roots.sum(axis=1) / typical_roots.sum(axis=1)) ** 2
        rescaling = correction / np.where(level > 0, level, 1.0)[:, None]
        one_read = _one_read(values, present, model)
        return cls(values * rescaling, present, model.background * correction, one_read * rescaling, exponent)

    def rows(self, wanted: Mask) -> Self:
        return type(self)(*(getattr(self, part.name)[wanted] for part in fields(self)))


def _length_exponent(values: Floats, model: GeneModel) -> Floats:
    """The slope of log(value / the basis's mean) on log length, over genes that are high in most cell types."""
    mean = model.profiles.mean(axis=0) + 1e-6 * model.floor
    trust = (mean / (mean + model.floor)) ** 2 / (model.sequencing_variance + model.profiles.var(axis=0) / mean**2)
    weights = trust * (values > 0)
    ratios = np.log(np.where(values > 0, values, 1.0) / mean)
    centre = (weights * model.log_lengths).sum(axis=1) / (weights.sum(axis=1) + 1e-300)
    lengths = model.log_lengths - centre[:, None]
    weights *= lengths
    # The 1 is a standard normal prior, which matters only where few genes have a length.
    slopes: Floats = (weights * ratios).sum(axis=1) / ((weights * lengths).sum(axis=1) + 1)
    return slopes


def _one_read(values: Floats, present: Mask, model: GeneModel) -> Floats:
    """Where many genes are at zero they had no read, and the next values up had one.

    Those are level in counts and CPM, and in TPM once multiplied by length. The more level reading is taken.
    """
    detected = values > 0
    counts = detected.sum(axis=1, keepdims=True)
    has_zeros = (counts > 0) & (counts < (1 - FEW_GENES) * present.sum(axis=1, keepdims=True))
    above = np.where(detected, values, np.finfo(np.float32).max)
    ranks = (counts * [FEW_GENES, MANY_GENES]).astype(int)
    lengths = np.exp(model.log_lengths)
    counted = np.take_along_axis(np.sort(above), ranks, axis=1)
    divided = np.take_along_axis(np.sort(above * lengths), ranks, axis=1)
    was_divided = divided[:, 1:] / divided[:, :1] < counted[:, 1:] / counted[:, :1]
    step = np.where(counted[:, :1] > model.rounding, counted[:, :1], 0.0)
    one_read: Floats = has_zeros * np.where(was_divided, divided[:, :1] / lengths, step)
    return one_read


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

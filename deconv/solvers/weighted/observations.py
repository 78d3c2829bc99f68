"""Samples made ready for the fit, whatever their unit, and what their own values show about how they were measured."""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from cellbasis.deconv.solvers.interface import Floats, Mask
from cellbasis.deconv.solvers.weighted.model import GeneModel

FEW_GENES, MANY_GENES = 0.02, 0.2
"""Shares of a sample's genes, for quantiles at its low end."""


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

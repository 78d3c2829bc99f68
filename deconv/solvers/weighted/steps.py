"""The linear algebra of one Gauss–Newton step, for a batch of samples. No sample's arithmetic depends on another's.

A sample's unknowns are, in order: a coefficient per cell type, the background, and a position on each platform axis.
"""

from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from cellbasis.deconv.solvers.interface import Floats
from cellbasis.deconv.solvers.linalg import RIDGE, row_products

PRIOR_CV = 0.7
USUAL_FREEDOM, UNUSUAL_FREEDOM, UNUSUAL_DEPARTURE = 10.0, 2.0, 0.05
"""A heavy tail lets a rare type be found in sorted cells. In ordinary blood it would give the fit two optima to jump
between, so it sets in only as a departure passes 5% of all cells."""
LEAST_USUAL_SHARE = 1e-4
NEGLIGIBLE_ROOT = 0.1


Arrays = TypeVar("Arrays", bound=Any)


def in_single_precision(arrays: Arrays) -> Arrays:
    """A copy of a dataclass of arrays, on which arithmetic is twice as fast."""
    doubles = {name: part for name, part in vars(arrays).items() if getattr(part, "dtype", None) == np.float64}
    single: Arrays = replace(arrays, **{name: part.astype(np.float32) for name, part in doubles.items()})
    return single


class Jacobian:
    """How each gene's log fitted value moves with each unknown: a fixed row times a factor by sample and gene."""

    def __init__(self, profiles: Floats, axes: Floats) -> None:
        self._blocks = [profiles, np.ones((1, profiles.shape[1])), axes]
        self._ends = np.cumsum([len(block) for block in self._blocks])
        self._single: list[Any] = [block.astype(np.float32) for block in self._blocks]

    def project(self, factors: tuple[Floats, Floats, Floats], values: Floats) -> Floats:
        """Jᵀ values, by sample."""
        pairs = zip(factors, self._single if values.dtype == np.float32 else self._blocks, strict=True)
        return np.hstack([row_products(factor * values, block.T) for factor, block in pairs])

    def gram(self, factors: tuple[Floats, Floats, Floats], weights: Floats, thin: bool = False) -> Floats:
        """Jᵀ diag(weights) J, by sample, in single precision. `thin` skips the genes that add next to nothing."""
        roots = np.sqrt(weights)
        weighted = [np.asarray(factor * roots, np.float32) for factor in factors]
        size, genes = self._ends[-1], weights.shape[1]
        rows, grams = np.empty((size, genes), np.float32), np.empty((len(weights), size, size), np.float32)
        for sample, out in enumerate(grams):
            kept = np.flatnonzero(weighted[-1][sample] > NEGLIGIBLE_ROOT) if thin else slice(None)
            used = rows if isinstance(kept, slice) else rows[:, : len(kept)]
            for block, factor, end in zip(self._single, weighted, self._ends, strict=True):
                np.multiply(block[:, kept], factor[sample, kept], out=used[end - len(block) : end])
            np.matmul(used, used.T, out=out)
        return grams.astype(float)


def priors(unknowns: Floats, usual: Floats) -> tuple[Floats, Floats]:
    """The precision and gradient of a Student prior on each type's departure from its usual share, and of a standard
    normal one on each position."""
    (count, size), types = unknowns.shape, len(usual)
    precision, gradient = np.zeros((count, size, size)), np.zeros((count, size))
    positions = np.arange(types + 1, size)
    precision[:, positions, positions] = 1.0
    gradient[:, positions] = -unknowns[:, positions]

    coefficients, own_share = unknowns[:, :types], np.diag(usual)
    total = coefficients.sum(axis=1, keepdims=True)
    expected = row_products(coefficients, usual.T)
    departures = coefficients - expected
    sd = PRIOR_CV * (1 - own_share) * expected + LEAST_USUAL_SHARE * total
    freedom = UNUSUAL_FREEDOM + USUAL_FREEDOM / (1 + (departures / (UNUSUAL_DEPARTURE * total)) ** 4)
    weights = (own_share > 0) / (sd**2 + departures**2 / freedom)
    contrasts = np.eye(types) - usual
    precision[:, :types, :types] = (contrasts.T * weights[:, None]) @ contrasts
    gradient[:, :types] = -row_products(weights * departures, contrasts)
    return precision, gradient


def inverse(precision: Floats) -> Floats:
    """Each sample's covariance. An unknown that the data do not determine gets a large variance."""
    roots = np.sqrt(np.maximum(np.diagonal(precision, 0, 1, 2), 1e-12))
    outer = roots[:, :, None] * roots[:, None, :]
    covariance: Floats = np.linalg.inv(precision / outer + RIDGE * np.eye(roots.shape[1])) / outer
    return covariance

"""How far to believe a weighted fit: its intervals, the types it cannot tell apart, and samples that are not blood."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from cellbasis.deconv.solvers.interface import Floats, Mask, Problem
from cellbasis.deconv.solvers.linalg import row_products, shares
from cellbasis.deconv.solvers.weighted import layers
from cellbasis.deconv.solvers.weighted.model import Fits

COVERAGE = 0.9
ASSUMED_WIDTH = 0.12
ERROR_MULTIPLE = 3.0
"""Standard errors treat genes as independent, which they are not, so the usual 1.64 is too few."""
LARGEST_INFLATION = 50.0
LARGEST_SCALE, LARGEST_UNTESTED_SCALE = 3.0, 10.0
"""A matrix of one or two studies underrates how far platforms differ, and real blood reaches 5 against it."""


@dataclass(frozen=True, eq=False)
class Judge:
    """
    Attributes:
        groups: Columns of the basis × output columns, whose `names` follow.
        largest_scale: Infinite for a basis that does not say how much variation to expect.
    """

    groups: Floats
    names: list[str]
    width: float
    largest_scale: float
    note: str

    @classmethod
    def of(cls, problem: Problem) -> Self:
        basis = problem.basis
        firsts = basis.values.columns[problem.groups.argmax(axis=0)]
        names = [problem.settings.groups.get(column, column) for column in firsts]
        width, note = ASSUMED_WIDTH, f"Intervals aim to hold {COVERAGE:.0%}, which is untested for this basis."
        largest_scale = LARGEST_UNTESTED_SCALE if layers.TYPE_SD in basis.layers else np.inf
        if layers.INTERVALS in basis.layers:
            width, largest_scale = float(basis.layers[layers.INTERVALS]["width"].iloc[0]), LARGEST_SCALE
            note = f"Intervals are set to hold {COVERAGE:.0%} of values measured by cytometry."
        return cls(problem.groups, names, width, largest_scale, note)

    def not_blood(self, fits: Fits) -> Mask:
        """Whether the sample is much further from every mixture than the reference's own variation allows."""
        return fits.scale > self.largest_scale

    def precision(self, fits: Fits, factors: Floats) -> tuple[Floats, Floats, Mask]:
        """Low and high ends, and whether the type is inseparable, each samples × output columns.

        Each side of an interval joins, in quadrature, a multiple of the standard error and what no fit can see:
        mRNA content, gating and counting, which is constant on the scale of arcsin √p. A type is inseparable when
        the other columns inflate its variance many times over.
        """
        types = len(self.groups)
        own = np.sqrt(np.maximum(np.diagonal(fits.precision, axis1=1, axis2=2), 1e-12))
        outer = own[:, :, None] * own[:, None, :]
        covariance = (np.linalg.inv(fits.precision / outer + 1e-9 * np.eye(own.shape[1])) / outer)[:, :types, :types]
        alone = row_products(own[:, :types] ** -2, self.groups)
        inflation = (covariance @ self.groups * self.groups).sum(axis=1) / alone

        estimates = np.minimum(row_products(shares(fits.coefficients), self.groups), 1)
        slopes = (self.groups - estimates[:, None, :]) / fits.coefficients.sum(axis=1)[:, None, None]
        # Gene factors take the platform's part out of the residuals, but not out of the estimates.
        hidden = (fits.weights * (fits.sensitivity * np.log(factors)) ** 2).sum(axis=1) / (fits.weights > 0).sum(axis=1)
        variances = np.maximum((covariance @ slopes * slopes).sum(axis=1), 0) * (1 + hidden[:, None])
        errors = ERROR_MULTIPLE * np.sqrt(variances)
        angle = np.arcsin(np.sqrt(estimates))
        below = np.hypot(estimates - np.sin(np.maximum(angle - self.width, 0)) ** 2, errors)
        above = np.hypot(np.sin(np.minimum(angle + self.width, np.pi / 2)) ** 2 - estimates, errors)
        return np.maximum(estimates - below, 0), np.minimum(estimates + above, 1), inflation > LARGEST_INFLATION

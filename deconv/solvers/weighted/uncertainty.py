"""How far to believe a weighted fit: its intervals, the types it cannot tell apart, and what thin data cost it."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from cellbasis.core.celltypes import CellTypeTree
from cellbasis.deconv.diagnostics.flags import by_type
from cellbasis.deconv.solvers.interface import Floats, Mask, Problem
from cellbasis.deconv.solvers.linalg import row_products
from cellbasis.deconv.solvers.weighted import layers
from cellbasis.deconv.solvers.weighted.fitting import Fits

COVERAGE = 0.9
ASSUMED_WIDTH = 0.12
ERROR_MULTIPLE = 3.0
"""Standard errors treat genes as independent, which they are not, so the usual 1.64 is too few."""
LARGEST_INFLATION = 50.0
LARGEST_SCALE, LARGEST_UNTESTED_SCALE = 4.0, 15.0
"""A matrix of one or two studies underrates how far platforms differ, and real blood reaches half the second."""
LEAST_SIGNAL = 0.04
"""The mean square of the part of a fitted value that the cells give. Real samples have over 0.07."""
LARGEST_SHIFT, HOPELESS_SHIFT = 0.03, 0.1
"""A sample is flagged where thin data could move a broad type by the first, at `ERROR_MULTIPLE` standard errors."""
WHOLE_TABLE_SHIFT, NEARLY_ALL_GENES = 0.05, 0.9
"""Every annotation lacks some markers, so a table of all genes is allowed more, and one with nearly all of them any."""


@dataclass(frozen=True, eq=False)
class Uncertainty:
    """
    Attributes:
        groups: Columns of the basis × output columns, whose `names` follow.
        broad_groups: Columns of the basis × broad types.
        largest_scale: Infinite for a basis that does not say how much variation to expect.
        largest_gene_shift: Infinite for a whole array, whose absent genes no user can bring back.
    """

    groups: Floats
    names: list[str]
    broad_groups: Floats
    width: float
    largest_scale: float
    largest_gene_shift: float
    note: str

    @classmethod
    def of(cls, problem: Problem) -> Self:
        basis = problem.basis
        columns = basis.values.columns
        names = [problem.settings.groups.get(column, column) for column in columns[problem.groups.argmax(axis=0)]]
        width, note = ASSUMED_WIDTH, f"Intervals aim to hold {COVERAGE:.0%}, which is untested for this basis."
        largest_scale = LARGEST_UNTESTED_SCALE if layers.TYPE_SD in basis.layers else np.inf
        if layers.INTERVALS in basis.layers:
            width, largest_scale = float(basis.layers[layers.INTERVALS]["width"].iloc[0]), LARGEST_SCALE
            note = f"Intervals are set to hold {COVERAGE:.0%} of values measured by cytometry."
        tree = CellTypeTree.builtin()
        known = {column: name for column, name in basis.cell_types.items() if name in tree}
        broad = [tree.at_level(known[column], "broad") if column in known else column for column in columns]
        broad_groups = np.equal.outer(broad, np.unique(broad)).astype(float)
        gene_shift = LARGEST_SHIFT
        if problem.has_all_genes:
            gene_shift = np.inf if problem.unit == "intensity" else WHOLE_TABLE_SHIFT
        return cls(problem.groups, names, broad_groups, width, largest_scale, gene_shift, note)

    def is_far(self, fits: Fits) -> Mask:
        """A fit can hold down the scale of a shapeless sample, though not to 1, by calling it background."""
        signal = np.square(fits.sensitivity).sum(axis=1, where=fits.weights > 0) / (fits.weights > 0).sum(axis=1)
        is_shapeless = (signal < LEAST_SIGNAL) & (fits.scale > 1) & (self.largest_scale == LARGEST_SCALE)
        far: Mask = (fits.scale > self.largest_scale) | is_shapeless
        return far

    def intervals(self, fits: Fits, factors: Floats) -> tuple[Floats, Floats]:
        """Low and high ends, each samples × output columns.

        Each side joins, in quadrature, a multiple of the standard error and what no fit can see: mRNA content, gating
        and counting, which is constant on the scale of arcsin √p.
        """
        estimates, variances = _shares(fits, fits.covariance, self.groups)
        # Gene factors take the platform's part out of the residuals, but not out of the estimates.
        hidden = (fits.weights * (fits.sensitivity * np.log(factors)) ** 2).sum(axis=1) / (fits.weights > 0).sum(axis=1)
        errors = ERROR_MULTIPLE * np.sqrt(variances * (1 + hidden[:, None]))
        angle = np.arcsin(np.sqrt(estimates))
        below = np.hypot(estimates - np.sin(np.maximum(angle - self.width, 0)) ** 2, errors)
        above = np.hypot(np.sin(np.minimum(angle + self.width, np.pi / 2)) ** 2 - estimates, errors)
        return np.maximum(estimates - below, 0), np.minimum(estimates + above, 1)

    def flags(self, fits: Fits) -> dict[str, Mask]:
        """A type is inseparable when the other columns inflate its variance many times over."""
        types = len(self.groups)
        alone = row_products(1 / np.maximum(np.diagonal(fits.precision, 0, 1, 2)[:, :types], 1e-12), self.groups)
        inflation = (fits.covariance[:, :types, :types] @ self.groups * self.groups).sum(axis=1) / alone

        def largest_shift(covariance: Floats) -> Floats:
            shifts: Floats = ERROR_MULTIPLE * np.sqrt(_shares(fits, covariance, self.broad_groups)[1].max(axis=1))
            return shifts

        lacks_genes = (fits.weights > 0).mean(axis=1) < NEARLY_ALL_GENES
        by_counting = largest_shift(fits.counting_covariance)
        return {
            "too_few_reads": by_counting > HOPELESS_SHIFT,
            "few_reads": (by_counting > LARGEST_SHIFT) & (by_counting <= HOPELESS_SHIFT),
            "few_genes": lacks_genes & (largest_shift(fits.absence_covariance) > self.largest_gene_shift),
            **by_type("inseparable", self.names, inflation > LARGEST_INFLATION),
        }


def _shares(fits: Fits, covariance: Floats, groups: Floats) -> tuple[Floats, Floats]:
    """Each group's share of all groups, and its variance by the delta method."""
    types = len(groups)
    amounts = row_products(fits.coefficients, groups)
    totals = amounts.sum(axis=1, keepdims=True) + 1e-12
    estimates = np.minimum(amounts / totals, 1)
    slopes = (groups - groups.sum(axis=1, keepdims=True) * estimates[:, None]) / totals[:, None]
    return estimates, np.maximum((covariance[:, :types, :types] @ slopes * slopes).sum(axis=1), 0)

"""How far to believe a weighted fit: its intervals, the types it cannot tell apart, and what thin data cost it."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from cellbasis.core.celltypes import REMAINDER
from cellbasis.core.messages import Note
from cellbasis.core.reliability import LEAST_PARENT
from cellbasis.deconv.flags import by_type
from cellbasis.deconv.solvers.interface import Floats, Mask, Problem
from cellbasis.deconv.solvers.linalg import row_products, shares
from cellbasis.deconv.solvers.weighted import layers
from cellbasis.deconv.solvers.weighted.fitting import Fits
from cellbasis.deconv.solvers.weighted.levels import UsualShares

COVERAGE = 0.9
ASSUMED_WIDTH = 0.12
ERROR_MULTIPLE = 3.0
"""Standard errors treat genes as independent, which they are not, so the usual 1.64 is too few."""
LARGEST_INFLATION = 50.0
BLIND_SUBSET, LEAST_USUAL_SHARE, BLIND_BROAD_TYPE = 0.65, 0.05, 0.03
"""Standard errors beyond which the genes cannot tell a type: of a subset's share of its parent, as a multiple of
√(u (1 − u)) for its usual share u, and of a broad type's share of all cells. RNA-seq of PBMC has a quarter of these."""
LARGEST_SCALE, LARGEST_UNTESTED_SCALE = 4.0, 15.0
"""A matrix of one or two studies underrates how far platforms differ, and real blood reaches half the second."""
LARGEST_POSITION = 5.0
"""On a platform axis, in SDs. Real samples stay under 3.5, and shuffled ones pass 9."""
LEAST_SIGNAL = 0.04
"""The mean square of the part of a fitted value that the cells give. Real samples have over 0.07."""
LARGEST_SHIFT, HOPELESS_SHIFT = 0.03, 0.1
"""A sample is flagged where thin data could move a broad type by the first, at `ERROR_MULTIPLE` standard errors."""
WHOLE_TABLE_SHIFT, NEARLY_ALL_GENES = 0.05, 0.9
"""Every annotation lacks some markers, so a table of all genes is allowed more, and one with nearly all of them any."""
FEWEST_GENES = 0.5
"""Below this share of the markers, a filter biases the fit, by more than any standard error shows."""


@dataclass(frozen=True, eq=False)
class Uncertainty:
    """
    Attributes:
        groups: Columns of the basis × output columns, whose `names` follow.
        broad_groups: Columns of the basis × broad types.
        parents: Like `groups`: the cells that each output is tested as a share of.
        largest_errors: The standard error of that share at which each output is no longer measured.
        largest_scale: Infinite for a basis that does not say how much variation to expect.
        largest_gene_shift: Infinite for a whole array, whose absent genes no user can bring back.
        is_tissue: Whether the basis has a column for `other cell`.
    """

    groups: Floats
    names: list[str]
    broad_groups: Floats
    parents: Floats
    largest_errors: Floats
    width: float
    largest_scale: float
    largest_gene_shift: float
    is_tissue: bool
    note: Note

    @classmethod
    def of(cls, problem: Problem, usual: UsualShares) -> Self:
        basis = problem.basis
        columns = basis.values.columns
        names = [problem.settings.groups.get(column, column) for column in columns[problem.groups.argmax(axis=0)]]
        is_tissue = REMAINDER in basis.cell_types.values()
        width, text = ASSUMED_WIDTH, "Intervals aim to hold {coverage:.0%}, which is untested for this basis."
        largest_scale = LARGEST_UNTESTED_SCALE if layers.TYPE_SD in basis.layers else np.inf
        if layers.INTERVALS in basis.layers:
            width = float(basis.layers[layers.INTERVALS]["width"].iloc[0])
            largest_scale = largest_scale if is_tissue else LARGEST_SCALE
            text = "Intervals are set to hold {coverage:.0%} of values measured {how}."
        note = Note("intervals", text, coverage=COVERAGE, how="in tumours" if is_tissue else "by cytometry")
        family = np.minimum(usual.siblings @ problem.groups, 1)
        is_subset = (family > problem.groups).any(axis=0)
        share = usual.shares @ problem.groups
        share = np.where(share > 0, share, 0.5).clip(LEAST_USUAL_SHARE, 1 - LEAST_USUAL_SHARE)
        errors = np.where(is_subset, BLIND_SUBSET * np.sqrt(share * (1 - share)), BLIND_BROAD_TYPE)
        parents = np.where(is_subset, family, 1.0)
        gene_shift = LARGEST_SHIFT
        if problem.has_all_genes:
            gene_shift = np.inf if problem.unit == "intensity" else WHOLE_TABLE_SHIFT
        return cls(
            problem.groups,
            names,
            usual.broad_groups,
            parents,
            errors,
            width,
            largest_scale,
            gene_shift,
            is_tissue,
            note,
        )

    def is_far(self, fits: Fits) -> Mask:
        """A fit can hold down a shapeless sample's scale, though not to 1, by calling it background or platform."""
        signal = np.square(fits.sensitivity).sum(axis=1, where=fits.weights > 0) / (fits.weights > 0).sum(axis=1)
        position = np.abs(fits.unknowns[:, len(self.groups) + 1 :]).max(axis=1)
        is_shapeless = (
            ((signal < LEAST_SIGNAL) | (position > LARGEST_POSITION))
            & (fits.scale > 1)
            & (self.largest_scale == LARGEST_SCALE)
        )
        far: Mask = (fits.scale > self.largest_scale) | is_shapeless
        return far

    def intervals(self, fits: Fits) -> tuple[Floats, Floats]:
        """Low and high ends, each samples × output columns."""
        estimates, variances = _shares(fits, fits.covariance, self.groups)
        return bounds(estimates, ERROR_MULTIPLE * np.sqrt(variances), self.width)

    def flags(self, fits: Fits, refined: Fits) -> dict[str, Mask]:
        """A type is inseparable when the other columns inflate its variance many times over.

        It is unmeasured when the share that would be tested has a large error, and is within two of it from 0 or 1.
        In tissue, where most types are rare, so is any whose share of all cells is below half of its error.
        """
        types = len(self.groups)
        alone = row_products(1 / np.maximum(np.diagonal(fits.precision, 0, 1, 2)[:, :types], 1e-12), self.groups)
        inflation = (fits.covariance[:, :types, :types] @ self.groups * self.groups).sum(axis=1) / alone

        def largest_shift(covariance: Floats) -> Floats:
            shifts: Floats = ERROR_MULTIPLE * np.sqrt(_shares(fits, covariance, self.broad_groups)[1].max(axis=1))
            return shifts

        share, variance = _shares(refined, refined.covariance, self.groups, self.parents)
        unmeasured = np.sqrt(variance) > np.maximum(self.largest_errors, np.minimum(share, 1 - share) / 2)
        unmeasured &= row_products(shares(fits.coefficients), self.parents) >= LEAST_PARENT
        if self.is_tissue:
            share, variance = _shares(refined, refined.covariance, self.groups)
            unmeasured |= share < np.sqrt(variance) / 2
        present = (fits.weights > 0).mean(axis=1)
        is_thin = present < NEARLY_ALL_GENES
        by_absence = is_thin * (largest_shift(fits.absence_covariance()) if is_thin.any() else 0)
        by_counting = largest_shift(fits.counting_covariance())
        return {
            "too_few_reads": by_counting > HOPELESS_SHIFT,
            "few_reads": (by_counting > LARGEST_SHIFT) & (by_counting <= HOPELESS_SHIFT),
            "few_genes": (by_absence > self.largest_gene_shift) | (present < FEWEST_GENES),
            **by_type("inseparable", self.names, inflation > LARGEST_INFLATION),
            **by_type("unmeasured", self.names, unmeasured & (inflation <= LARGEST_INFLATION)),
        }


def bounds(estimates: Floats, errors: Floats, width: float) -> tuple[Floats, Floats]:
    """Each side joins the fit's error with what no fit can see: mRNA content, gating and counting.

    That is a constant `width` on the scale of arcsin √p.
    """
    angle = np.arcsin(np.sqrt(estimates))
    below = np.hypot(estimates - np.sin(np.maximum(angle - width, 0)) ** 2, errors)
    above = np.hypot(np.sin(np.minimum(angle + width, np.pi / 2)) ** 2 - estimates, errors)
    return np.maximum(estimates - below, 0), np.minimum(estimates + above, 1)


def _shares(fits: Fits, covariance: Floats, groups: Floats, parents: Floats | None = None) -> tuple[Floats, Floats]:
    """Each group's share of its `parents`, or else of all groups, and its variance by the delta method."""
    types = len(groups)
    parents = groups.sum(axis=1, keepdims=True) if parents is None else parents
    totals = row_products(fits.coefficients, parents) + 1e-12
    estimates = np.minimum(row_products(fits.coefficients, groups) / totals, 1)
    slopes = (groups - parents * estimates[:, None]) / totals[:, None]
    return estimates, np.maximum((covariance[:, :types, :types] @ slopes * slopes).sum(axis=1), 0)

"""From fitted shares to reported ones. This is the one place where usual shares enter, by a fixed curve.

The fit knows no prior, and a platform's gains can put a rare type's share x at or below zero. With u its usual share,
the reported share s is the mode of log s under a gamma prior with mean u, given an error in x of variance c² u (1 − u):

    s = (x′ + √(x′² + 4 c² u (1 − u))) / 2,    x′ = x − c² (1 − u).

The curve is smooth, rises everywhere, passes through (u, u), and has a slope near 1 once x is clear of zero. It is the
same for every real sample, so it sets a level, and cannot make a difference between samples or reverse one.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from cellbasis.core.basis import Basis
from cellbasis.core.celltypes import REMAINDER, CellTypeTree
from cellbasis.deconv.solvers.interface import Floats, Mask
from cellbasis.deconv.solvers.linalg import row_products
from cellbasis.deconv.solvers.weighted import layers
from cellbasis.deconv.solvers.weighted.fitting import CLOSE_FIT_SCALE, Fits

SUBSET_ERROR, RARE_TYPE_CV = 0.15, 0.65
"""c for a share of a broad type, and c / √u for a share of all cells: about the standard errors in RNA-seq of PBMC."""
SCARCE_PERCENT = 2.0
"""A broad type that is usually rarer than this rests on low genes, as a subset does."""
LARGEST_ERROR = 0.03
"""Of all cells: the largest standard error that may lift a type in tissue."""
LARGEST_ODDS = 30.0
"""Of `other cell` against the rest, in RNA. Measured tumours do not go beyond this."""


@dataclass(frozen=True, eq=False)
class UsualShares:
    """
    Attributes:
        shares: u for each column, or 0 where nothing is assumed.
        parents: Columns × columns, 1 where the first is among the cells that the second's u is a share of.
        broad_groups: Columns × broad types, 1 where the first is part of the second.
        is_scarce: Whether each column has a usual share, and is of a broad type that is usually scarce.
    """

    shares: Floats
    parents: Floats
    broad_groups: Floats
    is_scarce: Mask

    @classmethod
    def of(cls, basis: Basis) -> Self:
        columns = basis.values.columns
        table = np.zeros((len(columns), len(columns)))
        if layers.USUAL_SHARES in basis.layers:
            table = basis.layers[layers.USUAL_SHARES].reindex(index=columns, columns=columns).fillna(0.0).to_numpy()
        tree, shares = CellTypeTree.builtin().of(basis.species), np.diag(table)
        broad = list(tree.broad_types(columns, basis.cell_types).values())
        types = [basis.cell_types.get(name, name) for name in broad]
        is_scarce = (shares > 0) & (tree.usual_mixture(types) < SCARCE_PERCENT)
        return cls(
            shares, (table.T > 0).astype(float), np.equal.outer(broad, np.unique(broad)).astype(float), is_scarce
        )

    @property
    def siblings(self) -> Floats:
        """Columns × columns, 1 where both are of one broad type."""
        return self.broad_groups @ self.broad_groups.T

    @property
    def is_subset(self) -> Mask:
        shared: Mask = self.siblings.sum(axis=0) > 1
        return shared

    def reported(self, fits: Fits, refined: Fits) -> Floats:
        """The broad types of one fit, divided into the subsets of the other, at their reported levels."""
        types = len(self.shares)
        coefficients, curved = fits.coefficients, self._curved(fits)
        for rare in np.flatnonzero((self.shares > 0) & ~self.is_subset & ~self.is_scarce):
            # What the curve gives to γδ T cells it takes from the types that they are confused with.
            slopes = fits.covariance[:, :types, rare] / fits.covariance[:, [rare], rare]
            coefficients = np.maximum(coefficients + slopes * (curved - fits.coefficients)[:, [rare]], 0)
        rescaling = fits.coefficients.sum(axis=1) / (refined.coefficients.sum(axis=1) + 1e-300)
        fine = self._curved(refined) * rescaling[:, None]
        return np.where(self.is_scarce, fine, self.divided(coefficients, fine))

    def _curved(self, fits: Fits) -> Floats:
        of_all_cells = (self.parents > self.siblings).any(axis=0)
        variance = np.where(of_all_cells, RARE_TYPE_CV**2 * self.shares, SUBSET_ERROR**2)
        # Only a simulated sample fits so closely that it shows there is no error to allow for.
        shift = variance * (1 - self.shares) * np.minimum(fits.scale / CLOSE_FIT_SCALE, 1)[:, None]
        parent = row_products(fits.coefficients, self.parents)
        shifted = fits.coefficients + fits.shortfall - shift * parent
        curved = (shifted + np.sqrt(shifted**2 + 4 * shift * self.shares * parent**2)) / 2
        amounts = np.where(self.shares > 0, curved, fits.coefficients)
        return np.where(self.is_subset, self.divided(fits.coefficients, amounts), amounts)

    def divided(self, coefficients: Floats, like: Floats) -> Floats:
        """Each broad type's total in `coefficients`, divided among its subsets as it is in `like`, if it is there."""
        totals, theirs = row_products(coefficients, self.siblings), row_products(like, self.siblings)
        return np.where(theirs > 0, like * totals / (theirs + 1e-300), coefficients)


def in_tissue(fits: Fits, basis: Basis, into_columns: Floats) -> Fits:
    """With no type at zero merely for being rare, and with `other cell` at the size that the sample suggests.

    Leukocytes may be a hundredth of a tumour's RNA, so noise alone takes rare types below zero. With a standard error
    σ, an amount x becomes (x + √(x² + σ²)) / 2: half a standard error at zero, and x itself once clear of it.

    Args:
        into_columns: The fit's states × the columns of `basis`, 1 where the first is part of the second.
    """
    states, sizes = len(into_columns), into_columns.sum(axis=0)
    fitted = row_products(fits.coefficients, into_columns)
    amounts = np.where(fitted > 0, fitted, row_products(fits.shortfall, into_columns) / sizes)
    variances = (fits.covariance[:, :states, :states] @ into_columns * into_columns).sum(axis=1)
    # A type that the genes do not determine at all must not take over the sample.
    variances = np.minimum(variances, (LARGEST_ERROR * fitted.sum(axis=1, keepdims=True)) ** 2)
    added = np.maximum((amounts + np.sqrt(amounts**2 + variances)) / 2 - fitted, 0)
    coefficients = fits.coefficients + row_products(added / sizes, into_columns.T)

    exponent = basis.layers[layers.CELL_SIZE]["exponent"].iloc[0] if layers.CELL_SIZE in basis.layers else 0.0
    # Only a simulated sample fits so closely that its cells must be the matrix's own.
    exponents = exponent * np.minimum(fits.scale / CLOSE_FIT_SCALE, 1)
    scales = np.ones(fits.unknowns.shape)
    scales[:, :states] /= row_products(cell_sizes(fitted + added, basis, exponents), into_columns.T)
    covariance = fits.covariance * scales[:, :, None] * scales[:, None, :]
    return replace(fits, coefficients=coefficients * scales[:, :states], covariance=covariance)


def cell_sizes(amounts: Floats, basis: Basis, exponents: Floats | float) -> Floats:
    """Samples × columns: mRNA per cell, as a multiple of the matrix's. For `other cell` it is (its RNA / the rest)^β.

    Cells hold much of a sample's RNA by being many or by being large, so a high share is some evidence of both.
    """
    columns = basis.values.columns
    is_other = np.array([basis.cell_types.get(column) == REMAINDER for column in columns])
    rna = amounts * [basis.mrna_factors.get(column, 1.0) for column in columns]
    odds = (rna * is_other).sum(axis=1) / ((rna * ~is_other).sum(axis=1) + 1e-300)
    return np.where(is_other, (odds.clip(1 / LARGEST_ODDS, LARGEST_ODDS) ** exponents)[:, None], 1.0)

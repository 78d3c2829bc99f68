"""The linear model y = group + block, fitted to every gene by weighted least squares.

Samples of one group in one block share their fitted value, and so their voom weight. The model therefore needs only
each such cell's count, mean and sum of squares, and its cost does not grow with the number of samples.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

GENES_AT_ONCE = 1024


@dataclass(frozen=True, eq=False)
class DesignCells:
    """Genes × cells of the design. `group` and `block` number each cell's place in it, from 0."""

    count: np.ndarray
    mean: np.ndarray
    squares: np.ndarray
    group: np.ndarray
    block: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, group: np.ndarray, block: np.ndarray) -> Self:
        """Summarise genes × samples, where NaN was not measured."""
        places, cell_of = np.unique(np.column_stack([group, block]), axis=0, return_inverse=True)
        count, mean, squares = np.zeros((3, len(values), len(places)))
        for cell in range(len(places)):
            members = np.asarray(values[:, cell_of.ravel() == cell], dtype=float)
            count[:, cell] = np.isfinite(members).sum(axis=1)
            mean[:, cell] = np.nansum(members, axis=1) / count[:, cell].clip(1)
            squares[:, cell] = np.nansum((members - mean[:, [cell]]) ** 2, axis=1)
        return cls(count, mean, squares, places[:, 0], places[:, 1])

    def rows(self, genes: np.ndarray | slice) -> Self:
        return replace(self, count=self.count[genes], mean=self.mean[genes], squares=self.squares[genes])

    def components(self) -> np.ndarray:
        """For each block, a number that it shares with the blocks that common groups link it to."""
        blocks = self.block.max() + 1
        nodes = blocks + self.group.max() + 1
        edges = coo_array((np.ones(len(self.block)), (self.block, blocks + self.group)), shape=(nodes, nodes))
        return np.asarray(connected_components(edges, directed=False)[1][:blocks])

    def linked(self) -> Self:
        """The same cells, assuming no offset between blocks where no group can show one."""
        _, firsts = np.unique(self.components(), return_index=True)
        return replace(self, block=np.where(np.isin(self.block, firsts), 0, self.block))

    def estimable(self) -> np.ndarray:
        """Which genes were measured in enough cells to compare all the groups that they were measured in."""
        usable = np.asarray(self.count.all(axis=1))
        patchy = np.flatnonzero(~usable & self.count.any(axis=1))
        for start in range(0, len(patchy), GENES_AT_ONCE):
            genes = patchy[start : start + GENES_AT_ONCE]
            information = _information(_tabulate(self, self.count[genes]))
            usable[genes] = np.linalg.eigvalsh(information)[:, 0] > 1e-6
        return usable


@dataclass(frozen=True, eq=False)
class Fit:
    """A row per gene. Only differences between groups, or between blocks, have meaning.

    Attributes:
        covariance: Of the group effects, in units of `variance`.
        variance: The weighted residual mean square, on `df` degrees of freedom.
    """

    groups: np.ndarray
    blocks: np.ndarray
    covariance: np.ndarray
    variance: np.ndarray
    df: np.ndarray

    def fitted(self, cells: DesignCells) -> np.ndarray:
        return np.asarray(self.groups[:, cells.group] + self.blocks[:, cells.block])

    def contrasts(self, contrasts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """cᵀβ and its unscaled standard error √(cᵀ(XᵀWX)⁻¹c), for each column c of groups × contrasts."""
        return self.groups @ contrasts, np.sqrt(((self.covariance @ contrasts) * contrasts).sum(axis=1))


def fit_linear(cells: DesignCells, weights: np.ndarray | None = None) -> Fit:
    """Fit linked cells of estimable genes, with a weight for each sample of each cell."""
    weights = np.ones_like(cells.mean) if weights is None else weights
    chunks = (slice(start, start + GENES_AT_ONCE) for start in range(0, max(len(weights), 1), GENES_AT_ONCE))
    parts = [_fit_genes(cells.rows(genes), weights[genes]) for genes in chunks]
    return Fit(*(np.concatenate(part) for part in zip(*parts, strict=True)))


def _fit_genes(cells: DesignCells, weights: np.ndarray) -> tuple[np.ndarray, ...]:
    """Blocks are eliminated first, which leaves one small system per gene however many there are."""
    mass = _tabulate(cells, weights * cells.count)
    totals = _tabulate(cells, weights * cells.count * cells.mean)
    per_block = _reciprocal(mass.sum(axis=1))
    covariance = np.linalg.inv(_information(mass))
    adjusted = totals.sum(axis=2) - np.einsum("gtb,gb->gt", mass, totals.sum(axis=1) * per_block)
    groups = np.einsum("gst,gt->gs", covariance, adjusted)
    blocks = (totals.sum(axis=1) - np.einsum("gtb,gt->gb", mass, groups)) * per_block
    misfit = cells.mean - groups[:, cells.group] - blocks[:, cells.block]
    residual = (weights * (cells.squares + cells.count * misfit**2)).sum(axis=1)
    df = cells.count.sum(axis=1) - mass.any(axis=2).sum(axis=1) - mass.any(axis=1).sum(axis=1) + 1
    return groups, blocks, covariance, residual * _reciprocal(df), df


def _tabulate(cells: DesignCells, amounts: np.ndarray) -> np.ndarray:
    """Genes × groups × blocks."""
    table = np.zeros((len(amounts), cells.group.max() + 1, cells.block.max() + 1))
    for cell, (group, block) in enumerate(zip(cells.group, cells.block, strict=True)):
        table[:, group, block] += amounts[:, cell]
    return table


def _information(mass: np.ndarray) -> np.ndarray:
    """diag(N1) − N diag(1ᵀN)⁻¹ Nᵀ, made invertible by pinning the sum of the group effects, and absent groups."""
    by_group = mass.sum(axis=2)
    share = by_group / np.sqrt(by_group.sum(axis=1, keepdims=True))
    information = share[:, :, None] * share[:, None, :]
    information -= (mass * _reciprocal(mass.sum(axis=1))[:, None, :]) @ mass.transpose(0, 2, 1)
    diagonal = np.arange(mass.shape[1])
    information[:, diagonal, diagonal] += np.where(by_group > 0, by_group, 1.0)
    return np.asarray(information)


def _reciprocal(values: np.ndarray) -> np.ndarray:
    return np.asarray(1 / np.where(values > 0, values, np.inf))

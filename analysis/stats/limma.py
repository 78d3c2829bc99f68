"""Differential expression by limma-voom, and TMM, written from their papers.

Those are Smyth 2004 (Stat Appl Genet Mol Biol 3:3) for moderated t-tests, Law et al. 2014 (Genome Biol 15:R29) for
voom's weights, and Robinson and Oshlack 2010 (Genome Biol 11:R25) for the trimmed mean of M-values.

The linear model is y = group + block, fitted to every gene by weighted least squares.
Samples of one group in one block share their fitted value, and so their voom weight. The model therefore needs only
each such cell's count, mean and sum of squares, and its cost does not grow with the number of samples.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from scipy.special import digamma, polygamma, stdtr, stdtrit

from cellbasis.core.messages import InputError, listing

GENES_AT_ONCE = 1024
RATIO_TRIM = 0.3
ABUNDANCE_TRIM = 0.05
LIBRARY_SIZE = 1e6
"""Of every sample. TPM has it by definition, and dividing TPM_TMM by its own sum would undo the TMM."""
SPAN = 0.5
LEAST_SD = 1e-6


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

    def columns(self, cells: np.ndarray, group: np.ndarray, block: np.ndarray) -> "DesignCells":
        """Some of the cells, in a design of their own."""
        return DesignCells(self.count[:, cells], self.mean[:, cells], self.squares[:, cells], group, block)

    def components(self) -> np.ndarray:
        """For each block, a number that it shares with the blocks that common groups link it to."""
        from scipy.sparse import coo_array
        from scipy.sparse.csgraph import connected_components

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


@dataclass(frozen=True, eq=False)
class TTests:
    """Contrasts × responses, such as genes, and NaN where one could not be tested."""

    estimate: np.ndarray
    error: np.ndarray
    df: np.ndarray

    @property
    def t(self) -> np.ndarray:
        return np.asarray(self.estimate / self.error)

    @cached_property
    def p(self) -> np.ndarray:
        return np.asarray(2 * stdtr(self.df, -np.abs(self.t)))

    @cached_property
    def q(self) -> np.ndarray:
        """Benjamini and Hochberg's, within each contrast."""
        return false_discovery_rates(self.p.T).T

    @cached_property
    def margin(self) -> np.ndarray:
        """Half the width of the 95% interval."""
        return np.asarray(stdtrit(self.df, 0.975) * self.error)


def moderated_tests(cells: DesignCells, weights: np.ndarray | None, contrasts: np.ndarray) -> TTests:
    """t = β / (u s̃) on d₀ + d degrees of freedom."""
    fit = fit_linear(cells, weights)
    variance, df = moderated_variances(fit.variance, fit.df)
    change, unscaled = fit.contrasts(contrasts)
    return TTests(change.T, unscaled.T * np.sqrt(variance), df)


def moderated_variances(variance: np.ndarray, df: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """s̃² = (d₀ s₀² + d s²) / (d₀ + d) for each gene, and its degrees of freedom."""
    prior_df, prior = variance_prior(variance, df) if len(variance) > 1 else (0.0, 0.0)
    return prior + (variance - prior) * df / (prior_df + df), np.minimum(df + prior_df, df.sum())


def variance_prior(variance: np.ndarray, df: np.ndarray) -> tuple[float, float]:
    """d₀ and s₀², from the moments of e = log s² − ψ(d/2) + log(d/2): var e = mean ψ′(d/2) + ψ′(d₀/2)."""
    from scipy.optimize import brentq

    variance = variance.clip(1e-5 * np.median(variance))  # a variance of zero has no logarithm
    logs = np.log(variance) - digamma(df / 2) + np.log(df / 2)
    excess = logs.var(ddof=1) - polygamma(1, df / 2).mean()
    if excess <= 0:
        return np.inf, float(variance.mean())
    half = brentq(lambda x: polygamma(1, x) - excess, 0.5 / excess, 1 + 2 / excess)  # 1/x < ψ′(x) < 1/(x − ½)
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


def tmm_factors(values: pd.DataFrame, library_size: float | None = None) -> pd.Series:
    """Each sample's TMM factor, scaled to a geometric mean of 1. TPM_TMM is TPM divided by it.

    Against a reference sample r, log2 f = Σ w M / Σ w over the genes left after trimming 30% of
    M = log2((y / N) / (y_r / N_r)) and 5% of the mean log abundance from each end, with
    1 / w = (N − y) / (N y) + (N_r − y_r) / (N_r y_r).

    Args:
        values: Genes × samples, linear. NaN was not measured.
        library_size: N for every sample, such as 1e6 for some of the rows of a TPM table. By default, column sums.
    """
    table = values.to_numpy()
    expressed = (table > 0).any(axis=1)
    if (empty := ~(table > 0).any(axis=0)).any():
        raise InputError(f"The samples {listing(values.columns[empty])} express no gene. Leave them out.")

    def sample(place: int) -> np.ndarray:
        return np.asarray(table[expressed, place], dtype=float)

    places = range(table.shape[1])
    sizes = np.array([library_size or np.nansum(sample(place)) for place in places])
    quartiles = np.array([np.nanquantile(sample(place), 0.75) for place in places]) / sizes
    if np.median(quartiles) > 0:
        reference = int(np.abs(quartiles - quartiles.mean()).argmin())
    else:  # too sparse for quartiles to tell samples apart
        reference = int(np.argmax([np.nansum(np.sqrt(sample(place).clip(0))) for place in places]))
    base = sample(reference)
    logs = np.array([_log2_factor(sample(place), sizes[place], base, sizes[reference]) for place in places])
    return pd.Series(2 ** (logs - logs.mean()), index=values.columns, name="tmm")


def _log2_factor(sample: np.ndarray, size: float, base: np.ndarray, base_size: float) -> float:
    both = (sample > 0) & (base > 0)
    if not both.any():
        return 0.0
    sample, base = sample[both], base[both]
    ratio = np.log2((sample / size) / (base / base_size))
    abundance = (np.log2(sample / size) + np.log2(base / base_size)) / 2
    variance = (size - sample) / size / sample + (base_size - base) / base_size / base
    kept = _untrimmed(ratio, RATIO_TRIM) & _untrimmed(abundance, ABUNDANCE_TRIM) & (variance > 0)
    return float(np.average(ratio[kept], weights=1 / variance[kept])) if kept.any() else 0.0


def _untrimmed(values: np.ndarray, trim: float) -> np.ndarray:
    """Values that tie across a cut go or stay together, by their mean rank. Only the two at the cuts need ranking."""
    ordered, cut = np.sort(values), int(len(values) * trim)
    low, high = ends = ordered[[cut, -1 - cut]]
    low_rank, high_rank = (ordered.searchsorted(ends) + 1 + ordered.searchsorted(ends, "right")) / 2
    above = values >= low if low_rank >= cut + 1 else values > low
    return np.asarray(above & (values <= high if high_rank <= len(values) - cut else values < high))


def log_per_million(tpm: np.ndarray) -> np.ndarray:
    """log2((TPM + 0.5) / (N + 1) × 10⁶)."""
    logs = tpm + 0.5
    logs *= 1e6 / (LIBRARY_SIZE + 1)
    return np.asarray(np.log2(logs, out=logs))


def voom_weights(cells: DesignCells, offsets: np.ndarray | float = 0.0) -> np.ndarray:
    """w = 1 / lo(fitted value)⁴, where lo is the lowess curve of √(residual SD) on each gene's mean.

    Args:
        offsets: What was taken from each cell's mean before the fit. The trend follows the level as measured.
    """
    from statsmodels.nonparametric.smoothers_lowess import lowess

    fit = fit_linear(cells)
    level = np.average(cells.mean + offsets, weights=cells.count, axis=1)
    spread = np.sqrt(fit.variance)
    if np.median(spread) < LEAST_SD:
        raise InputError(
            "The replicates are identical in most genes, so their variance cannot be estimated. "
            "Give independent samples of each cell type, not copies or means."
        )
    curve = lowess(np.sqrt(spread), level, frac=SPAN, it=3, delta=0.01 * np.ptp(level))
    trend = np.interp(fit.groups[:, cells.group] + fit.blocks[:, cells.block] + offsets, curve[:, 0], curve[:, 1])
    return np.asarray(1 / trend.clip(np.sqrt(LEAST_SD)) ** 4)

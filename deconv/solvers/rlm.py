"""Huber's robust regression, by iteratively reweighted least squares."""

import numpy as np
from numpy.typing import NDArray

from cellbasis.deconv.solvers.interface import NO_CONVERGENCE, Floats, Mask, Regression, Solution
from cellbasis.deconv.solvers.kernels import (
    GENE_BLOCK,
    aligned_zeros,
    combine,
    factorise,
    gram,
    inner_kernel,
    kernel,
    packed,
    project,
    select,
    substitute,
)
from cellbasis.deconv.solvers.linalg import orthonormal, row_products

HUBER_K = 1.345
NORMAL_MAD = 0.6745
TOLERANCE = 1e-4
MAX_STEPS = 100
NEAR_MEDIAN = 0.1
EXACT_FIT = 1e-14
"""A scale this far below the sample's own size is rounding: most genes are fitted exactly."""
RANK_CUTOFF = 1e-10
LEAST_WEIGHT = 1e-7
"""The kernel subtracts outliers from the whole system, and what is left of a smaller weight is mostly rounding."""


def fit(x: Floats, y: Floats, intercept: bool) -> Solution:
    """Minimise Σ ρ(r / s), where ρ is Huber's (1964) loss with k = 1.345, as Monaco et al. 2019 do.

    From the least-squares fit, each step sets s = median|r| / 0.6745 and refits with weights min(1, ks / |r|),
    until the residuals change by a relative 1e-4.
    """
    columns = np.column_stack([x, np.ones(len(x))]) if intercept else x
    u, to_coefficients = orthonormal(columns)
    design = packed(u)
    weights, converged = np.zeros((len(y), len(design))), np.zeros(len(y), bool)
    samples, collapsed = np.array(y, float, order="C"), np.zeros(len(y), bool)
    size, padded = design.shape
    work = (
        aligned_zeros(4, padded),
        aligned_zeros(size, padded),
        np.zeros((2, padded), np.int64),
        np.zeros((size + 2, size)),
    )
    _fit_samples(design, samples, weights, converged, collapsed, *work)
    coefficients = row_products(weights[:, : u.shape[1]], to_coefficients.T)
    for sample in np.flatnonzero(collapsed):
        coefficients[sample], converged[sample] = _fit_directly(columns, samples[sample])
    return Solution(coefficients[:, : x.shape[1]], {NO_CONVERGENCE: ~converged})


def _fit_directly(x: Floats, y: Floats) -> tuple[np.ndarray, bool]:
    """The same steps with no short cut, for the rare sample whose scale collapses because most genes fit exactly."""
    w = np.linalg.lstsq(x, y, rcond=RANK_CUTOFF)[0]
    for _ in range(MAX_STEPS):
        residuals = y - x @ w
        median = np.median(np.abs(residuals))
        if median <= EXACT_FIT * np.abs(y).mean():
            return w, True
        threshold = HUBER_K * median / NORMAL_MAD
        roots = np.sqrt(threshold / np.maximum(np.abs(residuals), threshold))
        w = np.linalg.lstsq(x * roots[:, None], y * roots, rcond=RANK_CUTOFF)[0]
        if np.linalg.norm(y - x @ w - residuals) <= TOLERANCE * np.linalg.norm(residuals):
            return w, True
    return w, False


@kernel
def _fit_samples(
    design: Floats,
    samples: Floats,
    weights: Floats,
    converged: Mask,
    collapsed: Mask,
    by_gene: Floats,
    outliers: Floats,
    slots: NDArray[np.int64],
    system: Floats,
) -> None:
    """The design is orthonormal, so XᵀWX and XᵀWr need sums over only the genes beyond the threshold."""
    columns, genes = len(design), samples.shape[1]
    residuals, change, pulls, discounts = by_gene[0], by_gene[1], by_gene[2], by_gene[3]
    normal, step, least_squares = system[:columns], system[columns], system[columns + 1]
    for sample in range(len(samples)):
        y, w = samples[sample], weights[sample]
        size = 0.0
        for g in range(genes):
            residuals[g], slots[0, g] = y[g], 0
            size += abs(y[g]) / genes
        project(design, residuals, w)
        combine(design, w, change)
        for i in range(columns):
            least_squares[i] = w[i]
        for g in range(genes):
            residuals[g] -= change[g]
        median, count, before = size, np.int64(0), 0.0
        for _ in range(MAX_STEPS):
            median = _median_size(residuals[:genes], median, discounts, change[:genes])
            if median <= EXACT_FIT * size:
                converged[sample] = True
                break
            if median * median < LEAST_WEIGHT * LEAST_WEIGHT * before:
                collapsed[sample] = True
                break
            threshold = HUBER_K * median / NORMAL_MAD
            count = _track_outliers(design, residuals, threshold, count, slots, outliers, pulls)
            blocks = count + -count % GENE_BLOCK
            for slot in range(blocks):
                discounts[slot] = threshold / abs(pulls[slot]) - 1 if slot < count else 0.0
                pulls[slot] *= discounts[slot]
            gram(outliers, discounts[:blocks], normal)
            project(outliers, pulls[:blocks], step)
            for i in range(columns):
                normal[i, i] += 1.0
                step[i] += least_squares[i] - w[i]
            factorise(normal)
            substitute(normal, step)
            combine(design, step, change)
            for i in range(columns):
                w[i] += step[i]
            moved = before = 0.0
            for g in range(genes):
                moved += change[g] * change[g]
                before += residuals[g] * residuals[g]
                residuals[g] -= change[g]
            if moved <= TOLERANCE * TOLERANCE * before:
                converged[sample] = True
                break


@inner_kernel
def _median_size(residuals: Floats, guess: float, near: Floats, spare: Floats) -> float:
    """median|r|. It moves little from step to step, so the values near `guess` are searched first."""
    genes = len(residuals)
    low, high = (1 - NEAR_MEDIAN) * guess, (1 + NEAR_MEDIAN) * guess
    while True:
        smaller = count = np.uint64(0)
        for g in range(genes):
            size = abs(residuals[g])
            near[count] = size
            smaller += np.uint64(size < low)
            count += np.uint64(not (size < low) | (size > high))
        rank = genes // 2 - np.int64(smaller)
        if 0 < rank < np.int64(count):
            below, middle = select(near[: np.int64(count)], int(rank), spare)
            return middle if genes % 2 else (below + middle) / 2
        low, high = 0.0, np.inf


@inner_kernel
def _track_outliers(
    design: Floats,
    residuals: Floats,
    threshold: float,
    count: np.int64,
    slots: NDArray[np.int64],
    outliers: Floats,
    gathered: Floats,
) -> np.int64:
    """Keep a copy of the genes beyond the threshold, and gather their residuals. Returns their number.

    Few genes cross the threshold in a step, so only those are moved.
    """
    is_held, held = slots[0], slots[1]
    for slot in range(count - 1, -1, -1):
        residual = gathered[slot] = residuals[np.uint64(held[slot])]
        if abs(residual) <= threshold:
            count -= 1
            is_held[held[slot]], held[slot], gathered[slot] = 0, held[count], gathered[count]
            for i in range(len(design)):
                outliers[i, slot] = outliers[i, count]
    beyond = 0
    for g in range(len(residuals)):
        beyond += abs(residuals[g]) > threshold
    for g in range(len(residuals)):
        if count == beyond:
            break
        if (abs(residuals[g]) > threshold) > is_held[g]:
            is_held[g], held[count], gathered[count] = 1, g, residuals[g]
            for i in range(len(design)):
                outliers[i, count] = design[i, g]
            count += 1
    return count


METHOD = Regression(fit)

"""How well basis × proportions matches a sample, and how often a shuffled sample does as well."""

from collections.abc import Callable, Iterator

import numpy as np

from cellbasis.core.results import Settings
from cellbasis.deconv.parallel import chunks
from cellbasis.deconv.solvers.interface import Floats, Mask
from cellbasis.deconv.solvers.linalg import bounded_step, orthonormal, row_products

SHUFFLES_AT_ONCE = 100
BOUND_STEPS = 15
ROUNDING = 1e-9
BOUND_ROUNDING = 1e-4
"""The bound is computed in single precision."""
LOG_FLOOR = 0.01
"""As a share of the mean value."""
GOOD_R = 0.7
POOR_MEAN_R = 0.3


def correlations(x: Floats, y: Floats, proportions: Floats) -> Floats:
    """Pearson's r of each sample with basis × proportions. 0 where that product is flat or missing."""
    return _pearson(y, row_products(proportions, x.T))


def is_poor(x: Floats, y: Floats, proportions: Floats, r: Floats) -> Mask:
    """Whether Pearson's and Spearman's r are low on average. A few bright genes can sink the first even in blood."""
    poor = r < GOOD_R
    spearman = _pearson(_ranks(y[poor]), _ranks(row_products(proportions[poor], x.T)))
    poor[poor] = (r[poor] + spearman) / 2 < POOR_MEAN_R
    return poor


def rmse(x: Floats, y: Floats, proportions: Floats) -> Floats:
    errors: Floats = np.sqrt(np.square(y - row_products(proportions, x.T)).mean(axis=1))
    return errors


def p_values(
    x: Floats, y: Floats, observed: Floats, refit: Callable[[Floats], Floats], absolute: bool, settings: Settings
) -> Floats:
    """p = (b + 1) / (n + 1), where b of n shuffles of a sample's own values reach its r (Phipson and Smyth 2010).

    No proportions can correlate with a shuffle better than its least-squares fit does, so only shuffles whose
    least-squares fit reaches the observed r go to `refit`, whose proportions may be negative if `absolute`. Where the
    fit is good that is hardly any, and p is the same as if all had been fitted.
    """
    columns = x - x.mean(axis=0)
    span, needed = orthonormal(columns)[0], observed - BOUND_ROUNDING
    reached = np.zeros(len(y))
    for homes, projections in _shuffles(_unit_rows(y), span, settings):
        samples, shuffles = np.nonzero(np.linalg.norm(projections, axis=2) >= needed[:, None])
        if len(samples) and not absolute:
            lengths = _non_negative_lengths(span.T @ columns, projections[samples, shuffles].astype(float))
            possible = lengths >= needed[samples]
            samples, shuffles = samples[possible], shuffles[possible]
        for part in chunks(len(samples), 256):
            which = samples[part]
            shuffled = np.empty((len(which), len(x)))
            np.put_along_axis(shuffled, homes[shuffles[part]], y[which], axis=1)
            np.add.at(reached, which, correlations(x, shuffled, refit(shuffled)) >= observed[which] - ROUNDING)
    return (reached + 1) / ((settings.permutations or 0) + 1)


def p_values_of_logs(x: Floats, y: Floats, settings: Settings) -> Floats:
    """The same test of another statistic: the multiple correlation of a sample's logs with those of the columns.

    That is the length of a projection, so it is exact with no solver. It suits a method that fits relative error.
    """
    x, y = (np.log(side + LOG_FLOOR * side.mean(axis=1, keepdims=True) + 1e-300) for side in (x.T.clip(0), y.clip(0)))
    span, directions = orthonormal(x.T - x.mean(axis=1))[0], _unit_rows(y)
    needed = np.linalg.norm(row_products(directions, span), axis=1, keepdims=True) - BOUND_ROUNDING
    reached = [np.linalg.norm(part, axis=2) >= needed for _, part in _shuffles(directions, span, settings)]
    p: Floats = np.hstack([np.ones((len(y), 1)), *reached]).mean(axis=1)
    return p


def _shuffles(directions: Floats, span: Floats, settings: Settings) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """In batches: where each shuffle sends each gene, and samples × shuffles × their projection on the `span`.

    Every sample meets the same shuffles, so its p depends on no other.
    """
    generator, genes = np.random.default_rng(settings.seed), len(span)
    rows, columns = directions.astype(np.float32), span.astype(np.float32)
    for batch in chunks(settings.permutations or 0, SHUFFLES_AT_ONCE):
        homes = generator.permuted(np.tile(np.arange(genes), (batch.stop - batch.start, 1)), axis=1)
        yield homes, (rows @ columns.take(homes.T, axis=0).reshape(genes, -1)).reshape(len(rows), len(homes), -1)


def _non_negative_lengths(x: Floats, y: Floats) -> Floats:
    """The length of each row's non-negative fit, which is a tighter bound. Infinite if the search has not ended."""
    x = x / np.maximum(np.linalg.norm(x, axis=0), 1e-300)
    types, gram = x.shape[1], x.T @ x
    weights, pending = np.zeros((len(y), types)), np.arange(len(y))
    for _ in range(BOUND_STEPS):
        now = weights[pending]
        step = bounded_step(np.broadcast_to(gram, (len(now), types, types)), y[pending] @ x - now @ gram, now, types)
        weights[pending] += step
        pending = pending[np.abs(step).max(axis=1) > BOUND_ROUNDING / 100]
        if not len(pending):
            break
    lengths: Floats = np.linalg.norm(weights @ x.T, axis=1)
    lengths[pending] = np.inf
    return lengths


def _ranks(rows: Floats) -> Floats:
    """Each row's ranks, with ties averaged. Whole-array steps leave the interpreter free for the other threads."""
    order = np.argsort(rows, axis=1)
    starts = np.diff(np.take_along_axis(rows, order, axis=1), axis=1, prepend=-np.inf) != 0
    firsts, sizes = np.flatnonzero(starts), np.diff(np.flatnonzero(starts), append=rows.size)
    ranks = np.empty(rows.shape)
    means = np.repeat(firsts % rows.shape[1] + (sizes - 1) / 2, sizes)
    np.put_along_axis(ranks, order, means.reshape(rows.shape), axis=1)
    return ranks


def _pearson(first: Floats, second: Floats) -> Floats:
    r: Floats = (_unit_rows(first) * _unit_rows(second)).sum(axis=1)
    return np.clip(np.nan_to_num(r), -1, 1)


def _unit_rows(rows: Floats) -> Floats:
    deviations = rows - rows.mean(axis=1, keepdims=True)
    lengths = np.linalg.norm(deviations, axis=1, keepdims=True)
    scaled: Floats = deviations / np.where(lengths > 0, lengths, np.inf)
    return scaled

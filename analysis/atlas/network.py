"""An unsigned co-expression network (Zhang and Horvath 2005, Stat Appl Genet Mol Biol 4:17)."""

import numpy as np
import pandas as pd

from cellbasis.core.progress import Progress, silent

ROWS_AT_ONCE = 512
MOST_IN_DOUBLE = 4000
"""A larger network is held in single precision, which halves its time and memory."""
WEAKEST_LINK = 1e-18
"""Products of weaker ones would be subnormal numbers, on which processors are slow."""


def unit_ranks(values: np.ndarray) -> np.ndarray:
    """Each row's ranks, centred and of length 1, so that the product of two rows is their Spearman correlation."""
    ranks = pd.DataFrame(values).rank(axis=1).to_numpy() - (values.shape[1] + 1) / 2
    lengths = np.linalg.norm(ranks, axis=1, keepdims=True)
    return np.asarray(ranks / np.where(lengths > 0, lengths, 1.0))


def adjacency(ranks: np.ndarray, power: int) -> np.ndarray:
    """a_ij = |ρ_ij| ^ power between rows of `unit_ranks`, and 0 on the diagonal."""
    ranks = ranks.astype(np.float32) if len(ranks) > MOST_IN_DOUBLE else ranks
    links: np.ndarray = ranks @ ranks.T
    for start in range(0, len(ranks), ROWS_AT_ONCE):
        rows = links[start : start + ROWS_AT_ONCE]
        rows[:] = np.abs(rows).clip(WEAKEST_LINK ** (1 / power)) ** power
    np.fill_diagonal(links, 0)
    return links


def overlap_distances(links: np.ndarray, progress: Progress = silent) -> np.ndarray:
    """1 − (Σ_u a_iu a_uj + a_ij) / (min(k_i, k_j) + 1 − a_ij), where k_i = Σ_u a_iu, in SciPy's condensed form.

    Only the upper triangle is multiplied out, a band at a time, which halves both the work and the memory.
    """
    count, degree = len(links), links.sum(axis=1, dtype=float)
    distances, filled = np.empty(count * (count - 1) // 2), 0
    for start in range(0, count, ROWS_AT_ONCE):
        rows = slice(start, start + ROWS_AT_ONCE)
        direct = links[rows, start:]
        shared = links[rows] @ links[start:].T + direct
        band = 1 - shared / (np.minimum.outer(degree[rows], degree[start:]) + 1 - direct)
        for place, row in enumerate(band, 1):
            distances[filled : filled + len(row) - place] = row[place:]
            filled += len(row) - place
        progress("Topological overlap", filled, len(distances))
    return distances

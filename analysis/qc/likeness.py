"""How alike samples are, across many datasets, without comparing every pair on every gene."""

import zlib
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd

PANEL_GENES = 3000
EXPRESSED_GENES = 8000
SKETCH_SIZE = 256
BLOCK_CELLS = 4_000_000
KEPT_SHARE = 0.75
FEWEST_GENES = 100


def choose_panel(tables: Sequence[pd.DataFrame]) -> pd.Index:
    """Genes that are well expressed in the most tables. A hash of the name breaks ties."""
    votes: Counter[str] = Counter()
    for table in tables:
        level = np.nansum(table.to_numpy()[:, :: max(1, table.shape[1] // 8)], axis=1)
        expressed = np.argsort(-level)[: min(EXPRESSED_GENES, np.count_nonzero(level > 0))]
        votes.update(table.index[expressed].tolist())
    return pd.Index(sorted(votes, key=lambda gene: (-votes[gene], zlib.crc32(str(gene).encode())))[:PANEL_GENES])


def log_profiles(table: pd.DataFrame, panel: pd.Index) -> np.ndarray:
    """Samples × panel genes as log2, with NaN for what is absent or not above zero."""
    values = np.ascontiguousarray(table.reindex(panel).to_numpy(np.float32).T)
    return np.asarray(np.log2(np.where(values > 0, values, np.nan)))


def known_mean(values: np.ndarray, axis: int) -> np.ndarray:
    """The mean of what is not NaN, or 0 where nothing is."""
    counts = np.maximum(np.isfinite(values).sum(axis, keepdims=True), 1).astype(values.dtype)
    return np.asarray(np.nansum(values, axis, keepdims=True) / counts)


def known_median(values: np.ndarray) -> np.ndarray:
    """The median of what is not NaN in each row, as a column."""
    ordered, counts, rows = np.sort(values, axis=1), np.isfinite(values).sum(axis=1), np.arange(len(values))
    return np.asarray((ordered[rows, (counts - 1) // 2] + ordered[rows, counts // 2]) / 2)[:, None]


def spread(differences: np.ndarray) -> np.ndarray:
    """For each row of log ratios, the mean of its smallest `KEPT_SHARE` of absolute deviations from the median.

    Trimming ignores the genes that two pipelines count differently. NaN where too few genes are shared.
    """
    ordered = np.sort(np.abs(differences - known_median(differences)), axis=1)
    counts = np.isfinite(ordered).sum(axis=1)
    kept = np.maximum((counts * KEPT_SHARE).astype(int), 1)
    totals = np.where(np.arange(ordered.shape[1]) < kept[:, None], ordered, 0).sum(axis=1)
    return np.where(counts >= FEWEST_GENES, totals / kept, np.nan)


def sketch(deviations: np.ndarray) -> np.ndarray:
    """Short unit vectors whose dot products estimate the rows' correlations (CountSketch, Charikar et al. 2002).

    The panel is in random order, so neighbouring genes serve as the hash buckets and alternate ones as the signs.
    """
    centred = deviations - known_mean(deviations, axis=1)
    centred[np.isnan(centred)] = 0
    layers = np.pad(centred, ((0, 0), (0, -centred.shape[1] % SKETCH_SIZE))).reshape(len(centred), -1, SKETCH_SIZE)
    summed = layers[:, ::2].sum(axis=1) - layers[:, 1::2].sum(axis=1)
    lengths = np.linalg.norm(summed, axis=1, keepdims=True)
    return np.asarray(summed / np.where(lengths > 1e-3, lengths, np.inf))


def closest(queries: np.ndarray, others: np.ndarray, count: int, least: float) -> list[tuple[int, int]]:
    """Each sketch in `queries` with up to `count` of `others` that correlate with it above `least`, best first."""
    if not len(others):
        return []
    found: list[tuple[float, int, int]] = []
    step = max(1, BLOCK_CELLS // len(others))
    for start in range(0, len(queries), step):
        scores = queries[start : start + step] @ others.T
        rows = np.arange(len(scores))
        for _ in range(count):
            best = scores.argmax(axis=1)
            if not (good := scores[rows, best] > least).any():
                break
            found += zip(*(part[good].tolist() for part in (-scores[rows, best], rows + start, best)), strict=True)
            scores[rows, best] = -np.inf
    return [(query, other) for _, query, other in sorted(found)]

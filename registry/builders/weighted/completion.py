"""From the consensus to whole columns: each on the scale of a transcriptome, with a value for every gene."""

from collections.abc import Sequence

import numpy as np

from cellbasis.core.celltypes import CellTypeTree
from cellbasis.registry.builders.weighted.consensus import Consensus, remixed
from cellbasis.registry.builders.weighted.panel import Panel

NARROW_WEIGHT = 0.01
ACROSS_STUDIES = 1e-3
FITTED_GENES, LEAST_FITTED_GENES, ROUNDS = 1000, 20, 5
OFFSET = 3.0


def column_scales(panel: Panel, consensus: Consensus, parent_weight: float) -> np.ndarray:
    """A factor for each column, so that all stand for the same number of transcripts.

    A study's profiles have equal totals, so the amounts of each column that they were found to hold say how the
    columns compare. The studies' figures are joined by least squares.
    """
    weights = panel.weights.max(axis=1) * consensus.trust * ~panel.mixtures
    weights = weights * np.where(panel.of_parent, parent_weight, np.where(panel.narrow, NARROW_WEIGHT, 1)) + 1e-9
    amounts = np.log(consensus.composition.sum(axis=1))
    table = np.column_stack([consensus.shares, amounts])
    study_means = (
        np.add.reduceat(weights[:, None] * table, panel.starts) / np.add.reduceat(weights, panel.starts)[:, None]
    )
    # Comparisons across studies decide only for columns that no study compares with the rest.
    centred = np.vstack([table - study_means[panel.study], table - np.average(table, axis=0, weights=weights)])
    roots = np.sqrt(np.concatenate([weights, ACROSS_STUDIES * np.minimum(weights, 1)]))
    logs = np.linalg.lstsq(centred[:, :-1] * roots[:, None], centred[:, -1] * roots, rcond=1e-7)[0]
    level = np.average(amounts - consensus.shares @ logs, weights=weights)
    scales: np.ndarray = np.exp(logs + level)
    return scales


def with_gaps_filled(
    values: np.ndarray, measured: np.ndarray, columns: Sequence[str], tree: CellTypeTree
) -> np.ndarray:
    """Columns × genes, in which a value that no study measured is predicted from the fuller columns.

    Over the genes that it has, a column is fitted as a mixture of those columns and of what its relatives among them
    all express. So macrophages take as much of a new monocyte marker as they show of the known ones.
    """
    values = values.copy()
    counts = measured.sum(axis=1)
    paths = [tree.path(column) if column in tree else [] for column in columns]
    for column in np.argsort(-counts, kind="stable"):
        gaps = ~measured[column]
        others = np.flatnonzero(measured[:, gaps].sum(axis=1) > gaps.sum() / 2)
        if not len(others) or counts[column] < LEAST_FITTED_GENES:
            continue
        families = {tuple(others)}
        for ancestor in paths[column]:
            families.add(tuple(other for other in others if ancestor in paths[other]))
        common = [values[list(family)].min(axis=0) for family in sorted(families) if len(family) > 1]
        predictors = np.vstack([values[others], *common])
        known = np.flatnonzero(measured[column])
        spread = np.log(predictors[:, known] + OFFSET).std(axis=0)
        known = known[np.argsort(-spread, kind="stable")[:FITTED_GENES]]
        values[column, gaps] = _mixture(values[column, known], predictors[:, known]) @ predictors[:, gaps]
    return values


def _mixture(target: np.ndarray, predictors: np.ndarray) -> np.ndarray:
    """Robust on the log scale, so that the column's own markers, which nothing predicts, have little weight."""
    amounts = np.full((1, len(predictors)), 1 / len(predictors), np.float32)
    for _ in range(ROUNDS):
        signal = amounts @ predictors
        errors = np.log((target + OFFSET) / (signal + OFFSET))
        slope = 1 / (signal + OFFSET)
        weights = slope / (1 + errors * errors)
        found = remixed(
            predictors,
            weights * slope,
            weights * (errors + signal * slope),
            expected=amounts,
            ridge=np.full(amounts.shape, 0.05),
            allowed=np.ones(amounts.shape, bool),
        )
        amounts = np.maximum(found, amounts / 5)
    mixture: np.ndarray = amounts[0]
    return mixture

"""How much each profile counts: the usual variance of a sort about the truth, over the profile's own.

    weight = prior × agreement

The prior comes from a study alone: its platform, and how clearly it tells its own types apart. Then each
profile's variance about the other studies is measured, as a multiple of the usual. A study's multiple is the geometric
mean of its profiles', shrunk towards 1. Agreement falls with both: what spoils one sort may have touched the others.

A matrix for tissue uses only the platform. One type differs from organ to organ, and the matrix must know by how much.
"""

from collections.abc import Iterator
from itertools import combinations

import numpy as np
import pandas as pd

from cellbasis.analysis.qc.likeness import known_median
from cellbasis.registry.builders.weighted.panel import Panel
from cellbasis.registry.builders.weighted.parameters import MODEL


def prior_weights(panel: Panel) -> np.ndarray:
    """For each profile. Arrays compress fold changes, and a study of one type cannot tell it from its platform."""
    weights = np.where(panel.on_arrays, MODEL.array_weight, 1) * np.where(panel.alone, MODEL.lone_weight, 1)
    priors: np.ndarray = weights.astype(np.float32) * _clarity(panel)
    return priors


def _clarity(panel: Panel) -> np.ndarray:
    """For each profile, its study's: 1 for the clearest, and the median if it cannot be told.

    Two types differ greatly in a few genes and hardly at all in most. Batch effects between a study's sorts widen the
    typical difference, and impurity narrows the largest. Unlike disagreement, this says which of two studies is worse.
    """
    pairs = pd.DataFrame(_pairs(panel), columns=["study", "types", "noise", "signal"])
    pairs = pairs[pairs.duplicated("types", keep=False)]
    if pairs.empty:
        return np.ones(len(panel.study), np.float32)
    blur = np.log(pairs["noise"] / pairs["signal"])
    excess = blur - blur.groupby(pairs["types"]).transform("min")
    # Noise costs most between the types that are most alike.
    importance = pairs["signal"].groupby(pairs["types"]).transform("median") ** -2
    by_study = (importance * excess).groupby(pairs["study"]).sum() / importance.groupby(pairs["study"]).sum()
    factors = (by_study.min() - by_study).mul(2 * MODEL.weight_power).map(np.exp).clip(lower=MODEL.least_clarity)
    return np.where(panel.of_parent, 1, factors.reindex(panel.study, fill_value=factors.median())).astype(np.float32)


def _pairs(panel: Panel) -> Iterator[tuple[int, str, float, float]]:
    """For each two sorts of one study: the typical and the largest difference between their logs."""
    compared = ~(panel.of_parent | panel.narrow | panel.mixtures | panel.for_tissue)
    genes = slice(None, None, 1 + panel.values.shape[1] // 15_000)  # more would only cost time
    for study in np.unique(panel.study[compared]).tolist():
        rows = np.flatnonzero(compared & (panel.study == study))
        values = np.where(panel.weights[rows, genes] > 0, panel.values[rows, genes], np.nan)
        logs = np.log(values + panel.floors[rows])
        for first, second in combinations(range(len(rows)), 2):
            differences = (logs[first] - logs[second])[values[first] + values[second] > 2 * MODEL.well_counted]
            if len(differences) >= MODEL.least_compared_genes:
                sizes = np.sort(np.abs(differences - known_median(differences[None])[0])).clip(MODEL.least_difference)
                types = "\t".join(sorted(panel.cell_types[rows[place]] for place in (first, second)))
                yield study, types, sizes[len(sizes) // 2], sizes[int(0.99 * len(sizes))]


def first_weights(panel: Panel, priors: np.ndarray) -> np.ndarray:
    """Those of the fit by which profiles are judged. Studies are equal in it, or a heavier one would win disputes."""
    equal = np.where(_ties(panel, priors)[1], MODEL.lone_weight, 1).astype(np.float32)
    return np.where(panel.alone | panel.for_tissue, priors, equal)


def agreement(
    panel: Panel, errors: np.ndarray, expressed: np.ndarray, weights: np.ndarray, priors: np.ndarray
) -> np.ndarray:
    """For each profile, from 0 to 1. It is learnt once: a second time, those that agreed would gain more.

    `expressed` is, like `errors` and `weights`, profiles × genes: from 0 to 1, how far a value is above the floor.
    """
    variance, checked_genes = _disagreement(panel, errors, expressed, weights)
    judged = checked_genes > MODEL.least_checked_genes
    judged &= ~(panel.mixtures | panel.of_parent | panel.for_tissue | _ties(panel, priors)[0])
    if not judged.any():
        return np.ones_like(priors)
    least, most = MODEL.usual_disagreement
    usual = np.clip(np.median(variance[judged]), MODEL.parent_disagreement if panel.of_parent.any() else least, most)
    excess = np.log(np.maximum(variance / usual, 1)) * judged
    of_study = np.add.reduceat(excess, panel.starts) / (np.add.reduceat(judged, panel.starts, dtype=int) + 1)
    excess = MODEL.weight_power * excess + of_study[panel.study] * judged
    found: np.ndarray = np.exp(-excess).astype(np.float32)
    has_sound_profile = (panel.labelled[found >= MODEL.discordant] == 1).any(axis=0)
    found[(found < MODEL.discordant) & (panel.labelled @ ~has_sound_profile == 0)] = 0
    return found


def _ties(panel: Panel, priors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where just two profiles are of one type, whether each is from the larger study, and from the smaller.

    Two that disagree are equally far from each other, so their errors cannot say which is wrong. A study's size is
    its number of samples times its prior.
    """
    samples = priors * np.array([study.samples for study in panel.studies])[panel.study]
    larger, smaller = np.zeros((2, len(samples)), bool)
    for of_type in (panel.labelled == 1).T & ~(panel.alone | panel.for_tissue):
        if of_type.sum() == 2:
            pair = samples[of_type]
            larger[of_type], smaller[of_type] = pair > pair.min(), pair < pair.max()
    return larger, smaller


def _disagreement(
    panel: Panel, errors: np.ndarray, expressed: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each profile's variance about what the other studies say, and how many genes they could check.

    A profile draws the consensus towards itself, by its share of the evidence, so its errors are scaled up to what
    they would be without it.
    """
    evidence = panel.labelled @ (panel.labelled.T @ weights)
    own = weights * (panel.labelled**2).sum(axis=1, keepdims=True)
    freedom = 1 - own / (evidence + 1e-9)
    checked = (weights > 0) * (freedom > MODEL.least_freedom) * expressed
    left_out = errors / np.maximum(freedom, MODEL.least_freedom)
    # The others' mean has an error of its own, which is no fault of this profile.
    # A parent from arrays has their error, however many studies it counts as.
    from_arrays = panel.of_parent & panel.on_arrays
    inherited = panel.labelled @ (panel.labelled[from_arrays].T @ weights[from_arrays])
    others = evidence - own - np.maximum(inherited - MODEL.array_weight, 0)
    squares = left_out**2 / (1 + 1 / np.maximum(others, 0.1))
    counts = checked.sum(axis=1)
    return (checked * np.minimum(squares, MODEL.largest_gain**2)).sum(axis=1) / (counts + 1), counts

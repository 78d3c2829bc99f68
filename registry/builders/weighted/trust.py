"""How a study that disagrees with the rest loses weight.

None does in a matrix for tissue, where one type differs from organ to organ, and the matrix must know by how much.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from cellbasis.registry.builders.weighted.panel import ARRAY_WEIGHT, Panel

USUAL_DISAGREEMENT = 0.15, 0.3
"""Bounds on the variance of the natural log by which sound sorts of one type differ, so that neither close agreement
nor a majority of bad profiles sets the standard."""
LARGEST_SQUARE = 4.0
LEAST_FREEDOM, LEAST_CHECKED_GENES = 0.15, 20
LEAST_PLATFORM_VARIANCE = 0.1
PROVISIONAL_TRUST = 0.2
"""The trust in the smaller of two studies of a type, until it has been compared with the larger."""
LOW_TRUST = 0.25
"""Below this, a profile is taken to be mislabelled or spoilt, and is not used if its type has a sound one."""


@dataclass(frozen=True, eq=False)
class Trust:
    """Factors on weights. Once learnt, they are from 0 to 1.

    Attributes:
        profiles: For each profile, on all that it says.
        levels: For each study, on its weight in how high each gene is, which platforms disagree on most.
    """

    profiles: np.ndarray
    levels: np.ndarray

    @classmethod
    def at_first(cls, panel: Panel) -> Self:
        """Until they are judged, all studies have equal weight. A heavier one would win any dispute."""
        levels = np.ones(len(panel.studies), np.float32)
        if panel.of_tissue:
            return cls(np.ones(len(panel.study), np.float32), levels)
        worth = panel.clarity[panel.study] * np.where(panel.on_arrays, ARRAY_WEIGHT, 1)
        profiles = np.where(_ties(panel)[1], PROVISIONAL_TRUST, 1) / np.where(panel.of_parent, 1, worth)
        return cls(profiles.astype(np.float32), levels)

    @classmethod
    def learnt(
        cls, panel: Panel, errors: np.ndarray, expressed: np.ndarray, weights: np.ndarray, effects: np.ndarray
    ) -> Self:
        """From a fit under the first trust. It is done once: a second time, the trusted would gain more.

        `expressed` is, like `errors` and `weights`, profiles × genes: from 0 to 1, how far a value is above the floor.
        """
        if panel.of_tissue:
            return cls.at_first(panel)
        variance, checked_genes = _disagreement(panel, errors, expressed, weights)
        judged = (checked_genes > LEAST_CHECKED_GENES) & ~panel.mixtures & ~panel.of_parent & ~_ties(panel)[0]
        return cls(_profile_trust(panel, variance, judged), _level_trust(panel, expressed * (weights > 0), effects))


def _profile_trust(panel: Panel, variance: np.ndarray, judged: np.ndarray) -> np.ndarray:
    trust = np.ones(len(judged), np.float32)
    if not judged.any():
        return trust
    usual = np.clip(np.median(variance[judged]), *USUAL_DISAGREEMENT)
    trust[judged] = (usual / np.maximum(variance[judged], usual)) ** 2
    has_sound_profile = (panel.labelled[trust >= LOW_TRUST] == 1).any(axis=0)
    trust[(trust < LOW_TRUST) & (panel.labelled @ ~has_sound_profile == 0)] = 0
    # What spoils one sort of a study is likely to have touched the others.
    totals = np.add.reduceat(trust * judged, panel.starts) + 1
    records = totals / (np.add.reduceat(judged, panel.starts, dtype=int) + 1)
    trust[judged] *= records[panel.study][judged]
    return trust


def _level_trust(panel: Panel, expressed: np.ndarray, effects: np.ndarray) -> np.ndarray:
    seen = np.maximum.reduceat(expressed, panel.starts)
    oddity = (seen * np.minimum(effects**2, LARGEST_SQUARE)).sum(axis=1) / (seen.sum(axis=1) + 1)
    usual = max(np.median(oddity), LEAST_PLATFORM_VARIANCE)
    return np.where(panel.of_parent[panel.starts], 1, usual / np.maximum(oddity, usual)).astype(np.float32)


def _ties(panel: Panel) -> tuple[np.ndarray, np.ndarray]:
    """Where just two profiles are of one type, whether each is from the larger study, and from the smaller.

    Two that disagree are equally far from each other, so their errors cannot say which is wrong. A study's size is
    its number of samples times its clarity.
    """
    samples = (panel.clarity * [study.samples for study in panel.studies])[panel.study]
    larger, smaller = np.zeros((2, len(samples)), bool)
    for of_type in (panel.labelled == 1).T:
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
    checked = (weights > 0) * (freedom > LEAST_FREEDOM) * expressed
    left_out = errors / np.maximum(freedom, LEAST_FREEDOM)
    # The others' mean has an error of its own, which is no fault of this profile.
    squares = left_out**2 / (1 + 1 / np.maximum(evidence - own, 0.1))
    counts = checked.sum(axis=1)
    return (checked * np.minimum(squares, LARGEST_SQUARE)).sum(axis=1) / (counts + 1), counts

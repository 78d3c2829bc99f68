"""How far the studies depart from their consensus: what the weighted method needs to know whom to trust."""

import numpy as np

from cellbasis.registry.builders.weighted.consensus import Consensus
from cellbasis.registry.builders.weighted.panel import Panel

# Variances of natural logs that hold where there are few data, and how many studies each counts as.
TYPE_VARIANCE, TYPE_STUDIES = 0.15, 2.0
DONOR_VARIANCE = 0.1
SEQUENCING_VARIANCE, ARRAY_VARIANCE, PLATFORM_STUDIES = 0.6, 0.6, 5.0
ERROR_FREEDOM = 0.7
"""About what share of an error's variance is left once the consensus has been fitted to it."""
MIXTURE_SHARE = 0.3
LEAST_STUDIES = 0.3
AXIS_LENGTH = 2.0
"""In SDs between the studies. A new platform may well lie outside the few that were seen."""


def between_studies(panel: Panel, consensus: Consensus) -> np.ndarray:
    """Columns × genes: the variance of a value's natural log between studies, once the platform is accounted for."""
    evidence = _evidence(panel, consensus)
    squares = [evidence @ (panel.weights[:, part] * consensus.errors[:, part] ** 2) for part in panel.blocks]
    studies = ERROR_FREEDOM * (evidence @ panel.weights)
    variance: np.ndarray = (np.hstack(squares) + TYPE_STUDIES * TYPE_VARIANCE) / (studies + TYPE_STUDIES)
    return variance


def between_donors(panel: Panel, consensus: Consensus, genes: np.ndarray) -> np.ndarray:
    """Columns × the genes at these positions: the variance of a value's natural log between replicates."""
    own = np.vstack(
        [study.donor_variance(kept[genes]) for study, kept in zip(panel.studies, panel.positions, strict=True)]
    )
    evidence, replicated = _evidence(panel, consensus), panel.weights[:, genes] * ~np.isnan(own)
    total = evidence @ (replicated * np.nan_to_num(own)) + TYPE_STUDIES * DONOR_VARIANCE
    variance: np.ndarray = total / (evidence @ replicated + TYPE_STUDIES)
    return variance


def between_platforms(panel: Panel, consensus: Consensus, genes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """By gene, the variance of the log factor that a new platform puts on it: for sequencing, and for arrays."""
    # Genes that sorted cells fail to explain in real blood come from red cells, platelets or the sorting itself.
    in_blood = np.ix_(panel.mixtures, genes)
    squares = (panel.weights[in_blood] * consensus.errors[in_blood] ** 2).sum(axis=0)
    unexplained = MIXTURE_SHARE * squares / np.maximum(panel.weights[in_blood].sum(axis=0), 1)
    effects, trust = consensus.effects[:, genes], _study_trust(panel, consensus)
    on_arrays = np.array([study.on_arrays for study in panel.studies])
    sequencing = _moderated(effects, trust * ~on_arrays, SEQUENCING_VARIANCE) + unexplained
    # The consensus is a mean over platforms, so it is off by as much again if there was only one.
    studies = np.maximum.reduceat(panel.weights[:, genes] * consensus.trust[:, None], panel.starts).sum(axis=0)
    sequencing *= 1 + 1 / np.maximum(studies, LEAST_STUDIES)
    return sequencing, sequencing + _moderated(effects, trust * on_arrays, ARRAY_VARIANCE)


def platform_axes(panel: Panel, consensus: Consensus, genes: np.ndarray) -> np.ndarray:
    """Studies × genes: what each study's platform does, scaled so that together they make up the covariance."""
    trust = _study_trust(panel, consensus)
    shares = trust / max(trust.sum(), 1)
    axes: np.ndarray = AXIS_LENGTH * np.sqrt(shares)[:, None] * np.nan_to_num(consensus.effects[:, genes])
    return axes


def leading_axes(axes: np.ndarray, count: int) -> np.ndarray:
    """The first `count` principal components of axes × genes."""
    variances, directions = np.linalg.eigh(axes.astype(float) @ axes.T)
    leading: np.ndarray = directions[:, variances > 1e-6][:, ::-1][:, :count].T @ axes
    leading *= np.where(leading.sum(axis=1, keepdims=True) < 0, -1, 1)
    return leading


def _evidence(panel: Panel, consensus: Consensus) -> np.ndarray:
    """Columns × profiles: what each sorted profile says of each column."""
    evidence: np.ndarray = consensus.shares.T * (consensus.trust * ~panel.mixtures)
    return evidence


def _study_trust(panel: Panel, consensus: Consensus) -> np.ndarray:
    """A parent's effects are what sets it apart from the new data, and not a platform's."""
    trust: np.ndarray = np.maximum.reduceat(consensus.trust * ~panel.of_parent, panel.starts) * panel.clarity
    return trust


def _moderated(effects: np.ndarray, trust: np.ndarray, assumed: float) -> np.ndarray:
    total = trust @ np.nan_to_num(effects) ** 2 + PLATFORM_STUDIES * assumed
    variance: np.ndarray = total / (trust @ ~np.isnan(effects) + PLATFORM_STUDIES)
    return variance

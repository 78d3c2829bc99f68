"""How far the studies depart from their consensus: what the weighted method needs to know how to weigh each gene."""

import numpy as np

from cellbasis.registry.builders.weighted.consensus import Consensus
from cellbasis.registry.builders.weighted.panel import Panel
from cellbasis.registry.builders.weighted.parameters import MODEL


def between_studies(panel: Panel, consensus: Consensus) -> np.ndarray:
    """Columns × genes: the variance of a value's natural log between studies, once the platform is accounted for."""
    evidence = _evidence(panel, consensus)
    squares = [evidence @ (panel.weights[:, part] * consensus.errors[:, part] ** 2) for part in panel.blocks]
    # A study of one type has errors only where a gene is on or off, so it cannot vouch for the rest.
    studies = MODEL.error_freedom * ((evidence * ~panel.alone) @ panel.weights)
    variance: np.ndarray = (np.hstack(squares) + MODEL.type_studies * MODEL.type_variance) / (
        studies + MODEL.type_studies
    )
    return variance


def between_donors(panel: Panel, consensus: Consensus, genes: np.ndarray) -> np.ndarray:
    """Columns × the genes at these positions: the variance of a value's natural log between replicates."""
    own = np.vstack(
        [study.donor_variance(kept[genes]) for study, kept in zip(panel.studies, panel.positions, strict=True)]
    )
    # Replicates share their platform, so a study of one type shows this as well as any.
    evidence = _evidence(panel, consensus) / np.where(panel.alone, MODEL.lone_weight, 1)
    replicated = panel.weights[:, genes] * ~np.isnan(own)
    total = evidence @ (replicated * np.nan_to_num(own)) + MODEL.type_studies * MODEL.donor_variance
    variance: np.ndarray = total / (evidence @ replicated + MODEL.type_studies)
    return variance


def between_platforms(panel: Panel, consensus: Consensus, genes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """By gene, the variance of the log factor that a new platform puts on it: for sequencing, and for arrays."""
    # Genes that sorted cells fail to explain in real blood come from red cells, platelets or the sorting itself.
    in_blood, weights = np.ix_(panel.mixtures, genes), consensus.weights[panel.mixtures]
    squares = weights @ (panel.weights[in_blood] * consensus.errors[in_blood] ** 2)
    unexplained = MODEL.mixture_weight * squares / np.maximum(weights @ panel.weights[in_blood], 1)
    effects, weights = consensus.effects[:, genes], _study_weights(panel, consensus)
    on_arrays = np.array([study.on_arrays for study in panel.studies])
    sequencing = _moderated(effects, weights * ~on_arrays) + unexplained
    # The consensus is a mean over platforms, so it is off by as much again if there was only one.
    studies = np.maximum.reduceat(panel.weights[:, genes] * consensus.weights[:, None], panel.starts).sum(axis=0)
    sequencing *= 1 + 1 / np.maximum(studies, MODEL.least_studies)
    return sequencing, sequencing + _moderated(effects, weights * on_arrays)


def platform_axes(panel: Panel, consensus: Consensus, genes: np.ndarray) -> np.ndarray:
    """Studies × genes: what each study's platform does, scaled so that together they make up the covariance."""
    weights = _study_weights(panel, consensus)
    shares = weights / max(weights.sum(), 1)
    axes: np.ndarray = MODEL.axis_length * np.sqrt(shares)[:, None] * np.nan_to_num(consensus.effects[:, genes])
    return axes


def leading_axes(axes: np.ndarray, count: int) -> np.ndarray:
    """The first `count` principal components of axes × genes."""
    variances, directions = np.linalg.eigh(axes.astype(float) @ axes.T)
    leading: np.ndarray = directions[:, variances > 1e-6][:, ::-1][:, :count].T @ axes
    leading *= np.where(leading.sum(axis=1, keepdims=True) < 0, -1, 1)
    return leading


def _evidence(panel: Panel, consensus: Consensus) -> np.ndarray:
    """Columns × profiles: what each sorted profile says of each column."""
    evidence: np.ndarray = consensus.shares.T * (consensus.weights * ~panel.mixtures)
    return evidence


def _study_weights(panel: Panel, consensus: Consensus) -> np.ndarray:
    """In what platforms do. A parent's effects set it apart from the new data, and a lone type's are partly its own."""
    own = consensus.weights / np.where(panel.on_arrays, MODEL.array_weight, 1) * ~(panel.of_parent | panel.alone)
    weights: np.ndarray = np.maximum.reduceat(own, panel.starts)
    return weights


def _moderated(effects: np.ndarray, weights: np.ndarray) -> np.ndarray:
    total = weights @ np.nan_to_num(effects) ** 2 + MODEL.platform_studies * MODEL.platform_variance
    variance: np.ndarray = total / (weights @ ~np.isnan(effects) + MODEL.platform_studies)
    return variance

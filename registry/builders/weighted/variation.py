"""How far the studies depart from their consensus: what the weighted method needs to know whom to trust."""

import numpy as np

from cellbasis.registry.builders.weighted.consensus import Consensus
from cellbasis.registry.builders.weighted.panel import Panel
from cellbasis.registry.builders.weighted.summaries import FLOOR

# Variances of natural logs that hold where there are few data, and how many studies each counts as.
TYPE_VARIANCE, TYPE_STUDIES = 0.15, 2.0
DONOR_VARIANCE = 0.1
SEQUENCING_VARIANCE, ARRAY_VARIANCE, PLATFORM_STUDIES = 0.6, 0.6, 5.0
ERROR_FREEDOM = 0.7
"""About what share of an error's variance is left once the consensus has been fitted to it."""
MIXTURE_SHARE = 0.3
AXIS_LENGTH = 2.0
"""In SDs between the studies. A new platform may well lie outside the few that were seen."""
STATE_LENGTH = 0.0
RESIDUAL_LENGTH = 1.0
LEVEL_LENGTH = 0.0
BULK_LENGTH = 0.0
SEARCHED_AXES, SEARCH_ROUNDS = 64, 3


def between_studies(panel: Panel, consensus: Consensus) -> np.ndarray:
    """Columns × genes: the variance of a value's natural log between studies, once the platform is accounted for."""
    votes = _votes(panel, consensus)
    squares = np.square(consensus.errors)
    squares *= panel.weights
    variance: np.ndarray = (votes @ squares + TYPE_STUDIES * TYPE_VARIANCE) / (
        ERROR_FREEDOM * (votes @ panel.weights) + TYPE_STUDIES
    )
    return variance


def between_donors(panel: Panel, consensus: Consensus, genes: np.ndarray) -> np.ndarray:
    """Columns × the genes at these positions: the variance of a value's natural log between replicates."""
    own = np.vstack(
        [study.donor_variance(kept[genes]) for study, kept in zip(panel.studies, panel.positions, strict=True)]
    )
    votes, replicated = _votes(panel, consensus), panel.weights[:, genes] * ~np.isnan(own)
    total = votes @ (replicated * np.nan_to_num(own)) + TYPE_STUDIES * DONOR_VARIANCE
    variance: np.ndarray = total / (votes @ replicated + TYPE_STUDIES)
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
    return sequencing, sequencing + _moderated(effects, trust * on_arrays, ARRAY_VARIANCE)


def platform_axes(panel: Panel, consensus: Consensus, genes: np.ndarray) -> np.ndarray:
    """Studies × genes: what each study's platform does, scaled so that together they make up the covariance."""
    trust = _study_trust(panel, consensus)
    shares = trust / max(trust.sum(), 1)
    axes: np.ndarray = AXIS_LENGTH * np.sqrt(shares)[:, None] * np.nan_to_num(consensus.effects[:, genes])
    return axes


def state_axes(panel: Panel, consensus: Consensus, genes: np.ndarray, usual_rna: np.ndarray) -> np.ndarray:
    """Axes × genes: how a usual sample would move if one of its types were as in another study, donor or subset.

    Most genes that part CD8 from CD4 T cells follow the share of effector cells, and so all move together. Taken as
    independent they would outvote the few that mark the type itself.
    """
    values = consensus.values[:, genes]
    sample = usual_rna @ values + FLOOR
    votes = _votes(panel, consensus) * panel.weights[:, genes].mean(axis=1)
    sample_shares = np.sqrt(
        (usual_rna[:, None] ** 2 * votes / np.maximum(votes.sum(axis=1, keepdims=True), 1)).sum(axis=0)
    )
    signal = consensus.shares @ values
    measured = panel.weights[:, genes] > 0
    # What a shift of 1 in the log of a profile does to the log of the sample.
    reach = measured * sample_shares[:, None] * (signal + FLOOR) / sample
    errors = np.clip(consensus.errors[:, genes], -1, 1)
    axes = [RESIDUAL_LENGTH * errors * reach * (signal + 1) / (signal + FLOOR)]
    for study, kept, start in zip(panel.studies, panel.positions, panel.starts, strict=True):
        axes += [shifts * reach[start + place] for place, shifts in study.state_axes(kept[genes])]
    axes = [STATE_LENGTH * np.vstack(axes)]
    if LEVEL_LENGTH:
        axes.append(LEVEL_LENGTH * (np.log(sample) - np.log(sample).mean())[None])
    if BULK_LENGTH:
        axes.append(BULK_LENGTH * (errors * measured)[panel.mixtures])
    return np.vstack(axes)


def leading_axes(axes: np.ndarray, count: int) -> np.ndarray:
    """At most `count` axes × genes with nearly the same covariance as `axes`, by subspace iteration."""
    axes = axes.astype(np.float32)
    longest = np.argsort(-np.square(axes).sum(axis=1), kind="stable")[: max(SEARCHED_AXES, count)]
    span = np.linalg.qr(axes[longest].T)[0]
    for _ in range(SEARCH_ROUNDS if len(longest) < len(axes) else 0):
        span = np.linalg.qr(axes.T @ (axes @ span))[0]
    _, lengths, directions = np.linalg.svd((axes @ span).astype(float), full_matrices=False)
    leading: np.ndarray = (lengths[:, None] * directions)[:count][lengths[:count] > 1e-3] @ span.T
    return leading * np.where(leading.sum(axis=1, keepdims=True) < 0, -1, 1)


def _votes(panel: Panel, consensus: Consensus) -> np.ndarray:
    """Columns × profiles: what each sorted profile says of each column."""
    votes: np.ndarray = consensus.shares.T * (consensus.trust * ~panel.mixtures)
    return votes


def _study_trust(panel: Panel, consensus: Consensus) -> np.ndarray:
    """A parent's effects are what sets it apart from the new data, and not a platform's."""
    trust: np.ndarray = np.maximum.reduceat(consensus.trust * ~panel.of_parent, panel.starts)
    return trust


def _moderated(effects: np.ndarray, trust: np.ndarray, assumed: float) -> np.ndarray:
    total = trust @ np.nan_to_num(effects) ** 2 + PLATFORM_STUDIES * assumed
    variance: np.ndarray = total / (trust @ ~np.isnan(effects) + PLATFORM_STUDIES)
    return variance

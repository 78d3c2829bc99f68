"""The profiles of all studies, side by side and on one scale, and how much each counts.

A profile's weight is the usual variance of a sort about the truth, over its own:

    weight = prior × agreement

The prior comes from a study alone: its platform, and how clearly it tells its own types apart. Then each
profile's variance about the other studies is measured, as a multiple of the usual. A study's multiple is the geometric
mean of its profiles', shrunk towards 1. Agreement falls with both: what spoils one sort may have touched the others.

A matrix for tissue uses only the platform. One type differs from organ to organ, and the matrix must know by how much.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np
import pandas as pd

from cellbasis.analysis.qc.likeness import known_median
from cellbasis.core.expression import WHOLE_TRANSCRIPTOME
from cellbasis.deconv.parallel import chunks
from cellbasis.registry.builders.weighted.columns import BLOOD_MIXTURES, Selection, may_hold
from cellbasis.registry.builders.weighted.parameters import MODEL
from cellbasis.registry.builders.weighted.summaries import Study

BLOCK_CELLS = 100_000
QUANTILES = 1 - np.geomspace(1, 1e-4, 60)


class Panel:
    """Every study's profiles as the rows of one table.

    Attributes:
        study: For each profile, its place in `studies`.
        positions: For each study, where it keeps each gene, or -1.
        values: Profiles × genes, 0 where not measured.
        weights: Like `values`: how much of its type each profile covers, or 0 where not measured.
        floors: Profiles × 1: the level below which values say little.
        on_arrays: Whether each profile is from an array, in a panel that has sequencing too.
        labelled: Profiles × columns: the shares that each profile's label implies.
        for_tissue: Whether the matrix is.
        blocks: The genes, in runs whose values fit a processor's cache.
        starts: The first profile of each study.
        mixtures: Whether each profile is unsorted blood.
        of_parent: Whether each is a column of the matrix that is being extended.
        alone: Whether each is the only one of its study.
        narrow: Whether its study lacks so many genes that its totals mean little.
    """

    def __init__(self, selection: Selection, genes: pd.Index) -> None:
        studies, columns, tree = selection.studies, selection.columns, selection.tree
        self.studies, self.for_tissue = studies, selection.for_tissue
        self.study = study = np.repeat(np.arange(len(studies)), [each.profiles.shape[1] for each in studies])
        self.cell_types = [name for each in studies for name in each.profiles.columns]
        self.blocks = chunks(len(genes), max(1, BLOCK_CELLS // len(study)))
        self.starts = np.flatnonzero(np.diff(study, prepend=-1))
        self.mixtures = np.isin(self.cell_types, BLOOD_MIXTURES)
        self.of_parent = np.array([each.is_parent for each in studies])[study]
        self.alone = np.bincount(study)[study] == 1
        self.narrow = np.array([len(each.profiles) < WHOLE_TRANSCRIPTOME for each in studies])[study]

        indexes = {id(each.profiles.index): each.profiles.index for each in studies}
        found = {key: index.get_indexer(genes) for key, index in indexes.items()}
        self.positions = [found[id(each.profiles.index)] for each in studies]
        self.values, self.weights = np.empty((2, len(study), len(genes)), np.float32)
        for place, (each, kept) in enumerate(zip(studies, self.positions, strict=True)):
            own = each.profiles.to_numpy().T.take(kept, axis=1)
            measured = (kept >= 0) & ~np.isnan(own)
            self.values[study == place] = np.where(measured, own, 0)
            self.weights[study == place] = measured * each.weights.take(kept, axis=1, mode="clip")
        usual = tree.usual_mixture(columns)
        shares = {name: usual * may_hold(name, columns, tree) for name in set(self.cell_types)}
        self.labelled = np.array([shares[name] / shares[name].sum() for name in self.cell_types], np.float32)
        on_arrays = np.array([each.on_arrays for each in studies])[study]
        self.on_arrays = on_arrays & ~on_arrays.all()
        self.floors = np.where(self.on_arrays, MODEL.array_floor, MODEL.sequencing_floor).astype(np.float32)[:, None]
        if self.on_arrays.any():
            self._like_sequencing()

    def _like_sequencing(self) -> None:
        """Give each array study the distribution that sequencing has over the same genes and types.

        That removes the arrays' background, and undoes their compression of high values.
        """
        values, weights, labelled, study = self.values, self.weights, self.labelled, self.study
        shares = labelled.T * ~self.on_arrays
        evidence = shares @ weights
        sequenced = np.expm1(shares @ (weights * np.log1p(values)) / np.where(evidence > 0, evidence, np.nan))
        typical = np.fmax.reduce(np.where(evidence == evidence.max(axis=0), sequenced, np.nan))
        for place in np.unique(study[self.on_arrays]):
            rows = np.flatnonzero(study == place)
            target = sequenced[labelled[rows].argmax(axis=1)]
            if np.isnan(target[weights[rows] > 0]).all():
                target = np.tile(typical, (len(rows), 1))
            shared = (weights[rows] > 0) & ~np.isnan(target)
            if shared.any():
                levels = QUANTILES[(1 - QUANTILES) * shared.sum() >= min(5, shared.sum())]
                own, wanted = np.quantile(values[rows][shared], levels), np.quantile(target[shared], levels)
                beyond = np.maximum(values[rows] - own[-1], 0) * wanted[-1] / max(own[-1], 1e-9)
                values[rows] = (np.interp(values[rows], own, wanted) + beyond) * (weights[rows] > 0)


def common_genes(studies: Sequence[Study], wanted: Sequence[str] = ()) -> pd.Index:
    """Genes that enough of the studies list, and those of `wanted` that any does."""
    studies = [study for study in studies if not study.is_lone] or studies
    indexes = {id(study.profiles.index): study.profiles.index for study in studies}
    times = Counter(id(study.profiles.index) for study in studies)
    codes, genes = pd.factorize(pd.Index([], dtype=str).append(list(indexes.values())))
    counts = np.bincount(codes, np.repeat(list(times.values()), [len(index) for index in indexes.values()]))
    return genes[(counts >= MODEL.least_coverage * len(studies)) | genes.isin(wanted)].sort_values().rename("gene")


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

"""The profiles of all studies, side by side and on one scale, with how cleanly each study tells its types apart."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Self

import numpy as np
import pandas as pd

from cellbasis.core.celltypes import CellTypeTree
from cellbasis.deconv.parallel import chunks
from cellbasis.registry.builders.weighted.columns import BLOOD_MIXTURES, may_hold
from cellbasis.registry.builders.weighted.studies import Study

ARRAY_WEIGHT = 0.3
SEQUENCING_FLOOR, ARRAY_FLOOR = 1.0, 8.0
"""Beside sequencing, arrays count for less and are blind to lower values: they compress fold changes."""
LEAST_COVERAGE = 0.4
BLOCK_CELLS = 100_000
QUANTILES = 1 - np.geomspace(1, 1e-4, 60)
LEAST_LEVEL = 30.0
"""In about transcripts per million. Lower genes differ by how deeply they were sequenced."""
LEAST_GENES, MOST_GENES = 200, 15_000
LARGEST = 0.99
LEAST_DIFFERENCE = 0.05
"""Of natural logs. No real pair of sorts is closer, and a copy of one must not set the standard."""
LEAST_CLARITY = 0.05
"""A study may be the only source of a type, which must still be fitted."""


@dataclass(frozen=True, eq=False)
class Panel:
    """Every study's profiles as the rows of one table.

    Attributes:
        study: For each profile, its place in `studies`.
        positions: For each study, where it keeps each gene, or -1.
        values: Profiles × genes, 0 where not measured.
        weights: Like `values`: how much each counts, 0 where not measured.
        floors: Profiles × 1: the level below which values say little.
        on_arrays: Whether each profile is from an array, in a panel that has sequencing too.
        labelled: Profiles × columns: the shares that each profile's label implies.
        clarity: For each study, a factor that is already in its weights.
        of_tissue: Whether some column is of non-blood cells.
    """

    studies: Sequence[Study]
    cell_types: list[str]
    study: np.ndarray
    positions: list[np.ndarray]
    values: np.ndarray
    weights: np.ndarray
    floors: np.ndarray
    on_arrays: np.ndarray
    labelled: np.ndarray
    clarity: np.ndarray
    of_tissue: bool

    @classmethod
    def of(cls, studies: Sequence[Study], genes: pd.Index, columns: Sequence[str], tree: CellTypeTree) -> Self:
        study = np.repeat(np.arange(len(studies)), [each.profiles.shape[1] for each in studies])
        indexes = {id(each.profiles.index): each.profiles.index for each in studies}
        found = {key: index.get_indexer(genes) for key, index in indexes.items()}
        positions = [found[id(each.profiles.index)] for each in studies]
        values, weights = np.empty((2, len(study), len(genes)), np.float32)
        for place, (each, kept) in enumerate(zip(studies, positions, strict=True)):
            own = each.profiles.to_numpy().T.take(kept, axis=1)
            measured = (kept >= 0) & ~np.isnan(own)
            values[study == place] = np.where(measured, own, 0)
            weights[study == place] = measured * each.weights.take(kept, axis=1, mode="clip")
        cell_types = [name for each in studies for name in each.profiles.columns]
        usual = tree.usual_mixture(columns)
        shares = {name: usual * may_hold(name, columns, tree) for name in set(cell_types)}
        labelled = np.array([shares[name] / shares[name].sum() for name in cell_types], np.float32)
        on_arrays = np.array([each.on_arrays for each in studies])[study]
        lesser = on_arrays & ~on_arrays.all()
        if lesser.any():
            _like_sequencing(values, weights, labelled, lesser, study)
            weights[lesser] *= ARRAY_WEIGHT
        floors = np.where(lesser, ARRAY_FLOOR, SEQUENCING_FLOOR).astype(np.float32)[:, None]
        of_tissue = any(column in tree and tree.is_non_blood(column) for column in columns)
        factors = np.ones(len(studies), np.float32)
        if not of_tissue:
            is_parent = np.array([each.is_parent for each in studies])
            compared = (~is_parent & [each.is_whole for each in studies])[study] & ~np.isin(cell_types, BLOOD_MIXTURES)
            factors = clarity(np.where(weights > 0, values, np.nan), floors, study, cell_types, compared)
            factors[is_parent] = 1
        weights *= factors[study, None]
        return cls(studies, cell_types, study, positions, values, weights, floors, lesser, labelled, factors, of_tissue)

    @cached_property
    def blocks(self) -> list[slice]:
        """The genes, in runs whose values fit a processor's cache."""
        return chunks(self.values.shape[1], max(1, BLOCK_CELLS // len(self.values)))

    @cached_property
    def starts(self) -> np.ndarray:
        """The first profile of each study."""
        return np.flatnonzero(np.diff(self.study, prepend=-1))

    @cached_property
    def mixtures(self) -> np.ndarray:
        """For each profile, whether it is unsorted blood."""
        return np.isin(self.cell_types, BLOOD_MIXTURES)

    @cached_property
    def of_parent(self) -> np.ndarray:
        """For each profile, whether it is a column of the matrix that is being extended."""
        from_parent: np.ndarray = np.array([study.is_parent for study in self.studies])[self.study]
        return from_parent

    @cached_property
    def narrow(self) -> np.ndarray:
        """For each profile, whether its study lacks so many genes that its totals mean little."""
        narrow: np.ndarray = np.array([not study.is_whole for study in self.studies])[self.study]
        return narrow


def common_genes(studies: Sequence[Study], wanted: Sequence[str] = ()) -> pd.Index:
    """Genes that enough of the studies list, and those of `wanted` that any does."""
    indexes = {id(study.profiles.index): study.profiles.index for study in studies}
    counts: Counter[str] = Counter()
    for key, times in Counter(id(study.profiles.index) for study in studies).items():
        counts.update(dict.fromkeys(indexes[key].tolist(), times))
    common = {gene for gene, count in counts.items() if count >= LEAST_COVERAGE * len(studies)}
    return pd.Index(sorted(common | (counts.keys() & wanted)), name="gene")


def _like_sequencing(
    values: np.ndarray, weights: np.ndarray, labelled: np.ndarray, on_arrays: np.ndarray, study: np.ndarray
) -> None:
    """Give each array study the distribution that sequencing has over the same genes and types.

    That removes the arrays' background, and undoes their compression of high values.
    """
    shares = labelled.T * ~on_arrays
    evidence = shares @ weights
    sequenced = np.expm1(shares @ (weights * np.log1p(values)) / np.where(evidence > 0, evidence, np.nan))
    typical = np.fmax.reduce(np.where(evidence == evidence.max(axis=0), sequenced, np.nan))
    for place in np.unique(study[on_arrays]):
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


def clarity(
    values: np.ndarray, floors: np.ndarray, study: np.ndarray, cell_types: Sequence[str], compared: np.ndarray
) -> np.ndarray:
    """A factor from 0 to 1 on each study's weight. It is 1 for the clearest, and the median if it cannot be told.

    Two types differ greatly in a few genes and hardly at all in most. Batch effects between a study's sorts widen the
    typical difference, and impurity narrows the largest. Unlike disagreement, this says which of two studies is worse.

    Args:
        values: Profiles × genes, NaN where not measured.
        floors, study, cell_types: For each profile.
        compared: Whether each profile has a part in this.
    """
    found = []
    for place in np.unique(study[compared]):
        rows = np.flatnonzero(compared & (study == place))
        own = values[rows, :: 1 + values.shape[1] // MOST_GENES]
        found += [(place, *pair) for pair in _pairs(own, floors[rows], [cell_types[row] for row in rows.tolist()])]
    pairs = pd.DataFrame(found, columns=["study", "types", "noise", "signal"])
    pairs = pairs[pairs.duplicated("types", keep=False)]
    if pairs.empty:
        return np.ones(study.max() + 1, np.float32)
    blur = np.log(pairs["noise"] / pairs["signal"])
    excess = blur - blur.groupby(pairs["types"]).transform("min")
    # Noise costs most between the types that are most alike.
    importance = pairs["signal"].groupby(pairs["types"]).transform("median") ** -2
    by_study = (importance * excess).groupby(pairs["study"]).sum() / importance.groupby(pairs["study"]).sum()
    # The ratio of variances, squared as for a profile that disagrees.
    factors = (by_study.min() - by_study).mul(4).map(np.exp).clip(lower=LEAST_CLARITY)
    return np.array(factors.reindex(range(study.max() + 1), fill_value=factors.median()), np.float32)


def _pairs(values: np.ndarray, floors: np.ndarray, cell_types: list[str]) -> Iterator[tuple[str, float, float]]:
    """For each two profiles of one study: the typical and the largest difference between their logs."""
    logs = np.log(values + floors)
    for first, second in combinations(range(len(values)), 2):
        differences = (logs[first] - logs[second])[values[first] + values[second] > 2 * LEAST_LEVEL]
        if len(differences) >= LEAST_GENES:
            sizes = np.sort(np.abs(differences - np.median(differences))).clip(LEAST_DIFFERENCE)
            types = "\t".join(sorted([cell_types[first], cell_types[second]]))
            yield types, sizes[len(sizes) // 2], sizes[int(LARGEST * len(sizes))]

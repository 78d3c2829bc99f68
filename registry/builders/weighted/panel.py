"""The profiles of all studies, side by side and on one scale."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from cellbasis.core.celltypes import CellTypeTree
from cellbasis.deconv.parallel import chunks
from cellbasis.registry.builders.weighted.columns import BLOOD_MIXTURES, may_hold
from cellbasis.registry.builders.weighted.parameters import MODEL
from cellbasis.registry.builders.weighted.summaries import Study

BLOCK_CELLS = 100_000
QUANTILES = 1 - np.geomspace(1, 1e-4, 60)


@dataclass(frozen=True, eq=False)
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
    for_tissue: bool

    @classmethod
    def of(
        cls, studies: Sequence[Study], genes: pd.Index, columns: Sequence[str], tree: CellTypeTree, for_tissue: bool
    ) -> Self:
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
        floors = np.where(lesser, MODEL.array_floor, MODEL.sequencing_floor).astype(np.float32)[:, None]
        return cls(studies, cell_types, study, positions, values, weights, floors, lesser, labelled, for_tissue)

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
    def alone(self) -> np.ndarray:
        """For each profile, whether it is the only one of its study."""
        alone: np.ndarray = np.bincount(self.study)[self.study] == 1
        return alone

    @cached_property
    def narrow(self) -> np.ndarray:
        """For each profile, whether its study lacks so many genes that its totals mean little."""
        narrow: np.ndarray = np.array([not study.is_whole for study in self.studies])[self.study]
        return narrow


def common_genes(studies: Sequence[Study], wanted: Sequence[str] = ()) -> pd.Index:
    """Genes that enough of the studies list, and those of `wanted` that any does."""
    studies = [study for study in studies if not study.is_lone] or studies
    indexes = {id(study.profiles.index): study.profiles.index for study in studies}
    times = Counter(id(study.profiles.index) for study in studies)
    counts = pd.concat([pd.Series(times[key], index) for key, index in indexes.items()]).groupby(level=0).sum()
    return counts.index[(counts >= MODEL.least_coverage * len(studies)) | counts.index.isin(wanted)].rename("gene")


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

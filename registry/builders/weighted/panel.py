"""The profiles of all studies, side by side and on one scale."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd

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

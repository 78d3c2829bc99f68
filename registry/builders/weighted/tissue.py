"""The part of a tissue matrix that stands for cells with no column of their own, such as a tumour's.

It is one more column, `other cell`, and two kinds of gene measure it. Housekeeping genes are about level in every
cell, so what the named types leave of them is the share of the rest. Tissue genes are in nearly all cells but those
of blood, so their absence shows that there is no rest. Such cells may also add to any marker, by its `excess`.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from cellbasis.core.basis import Basis
from cellbasis.core.celltypes import MALIGNANT, REMAINDER, SOLID_TISSUE, CellTypeTree
from cellbasis.deconv.solvers.weighted import layers
from cellbasis.registry.builders.weighted.distrust import (
    ASSUMED_VARIANCE,
    assumed_levels,
    examples_of,
    pooled_levels,
    unknown_levels,
)
from cellbasis.registry.builders.weighted.estimate import Estimate
from cellbasis.registry.builders.weighted.markers import ERRATIC, OFFSET
from cellbasis.registry.builders.weighted.parameters import ExtendParameters, MarkerParameters
from cellbasis.registry.builders.weighted.summaries import Summaries

TISSUE = "solid tissue and tumours"
MRNA_PER_CELL = 1.5
"""Assumed of `other cell`, as a multiple of a resting T cell's: the same as for fibroblasts and endothelium."""
HOUSEKEEPING_GENES, TISSUE_GENES = "housekeeping genes", "tissue genes"
MOST_HOUSEKEEPING_GENES, MOST_TISSUE_GENES = 200, 80
LOWEST_HOUSEKEEPING, HIGHEST_HOUSEKEEPING = 10.0, 1000.0
LEAST_TISSUE_FOLD = 1.5
LEAST_MEASURED = 0.7
"""The share of the examples that must have measured a gene for it to measure `other cell`."""
COMMON_SD = {HOUSEKEEPING_GENES: 0.08, TISSUE_GENES: 0.2}
"""Each kind of gene rises and falls as one between platforms and between kinds of cell, by this SD of natural logs."""
AMBIENT_FOLD = 10.0
"""A gene this much higher in a new column than in the examples reached them as its ambient RNA."""
RARE = ("regulatory T cell", "dendritic cell")
"""A type's markers need not beat these, which add little to any tissue."""
TREG_SHARE = 0.25
"""Of CD4 T cells, usually. Nothing else that is usual in blood holds in tissue."""


def is_for_tissue(summaries: Summaries, wanted: Sequence[str]) -> bool:
    """Whether non-blood types are asked for or, with none named, at least half of the datasets are from tissue."""
    tree = summaries.tree

    def has_tissue(names: Collection[str]) -> bool:
        return any(name in (REMAINDER, SOLID_TISSUE) or (name in tree and tree.is_non_blood(name)) for name in names)

    if wanted:
        return has_tissue(wanted) or MALIGNANT in wanted
    votes = [has_tissue(summary["cell_types"].tolist()) for summary in summaries.datasets.values()]
    return any(votes) and 2 * sum(votes) >= len(votes)


def without_remainder(wanted: Sequence[str]) -> list[str]:
    """Naming `other cell` asks for a tissue matrix, and for no column of sorted cells."""
    return [name for name in wanted if name != REMAINDER]


@dataclass(frozen=True, eq=False)
class UnknownPart:
    """What is known of the cells that no column describes.

    Attributes:
        levels: For every gene, before mRNA scaling, what `unknown_levels` gives.
        mrna_factor: Their mRNA per cell, relative to a resting T cell.
    """

    levels: pd.DataFrame
    mrna_factor: float
    notes: tuple[str, ...] = ()

    @classmethod
    def learn(
        cls, summaries: Summaries, homes: Mapping[str, str], estimate: Estimate, parameters: MarkerParameters
    ) -> Self | None:
        """From the samples that have no column in `homes`. None on arrays alone, where it would pass for background."""
        if all(study.on_arrays for study in estimate.panel.studies):
            return None
        values = estimate.values
        levels = unknown_levels(examples_of(summaries, homes), values, summaries.tree)
        count = int(levels["examples"].max())
        note = f"Tissues and cells that show what {REMAINDER} expresses: {count:,}."
        if not count:
            levels = assumed_levels(values, summaries.tree)
            note = f"No sample shows what {REMAINDER} expresses, so its share is rough and no gene is distrusted."
        return cls(levels, parameters.mrna_factors.get(REMAINDER, MRNA_PER_CELL), (note,))

    @classmethod
    def split(cls, basis: Basis) -> tuple[Basis, Self | None]:
        """A matrix without its `other cell` column, and that part if it has one. `for_tissue` joins them again."""
        if REMAINDER not in basis.values or layers.UNKNOWN not in basis.layers:
            return basis, None
        factor = basis.mrna_factors.get(REMAINDER, 1.0)
        tables = {
            name: layer.drop(index=REMAINDER, columns=[REMAINDER, *COMMON_SD], errors="ignore")
            for name, layer in basis.layers.items()
        }
        levels = tables.pop(layers.UNKNOWN).copy()
        levels.loc[basis.values.index, "typical"] = basis.values[REMAINDER]  # calibration may have moved the column
        rest = replace(
            basis,
            values=basis.values.drop(columns=REMAINDER),
            cell_types={column: name for column, name in basis.cell_types.items() if column != REMAINDER},
            mrna_factors={column: value for column, value in basis.mrna_factors.items() if column != REMAINDER},
            layers=tables,
        )
        return rest, cls(_scaled(levels, 1 / factor), factor)

    def updated(
        self, parent: Basis, summaries: Summaries, homes: Mapping[str, str], parameters: ExtendParameters
    ) -> Self:
        """With a lab's own examples, which together count as one study. `parent` is the rest of its matrix."""
        factor = parameters.mrna_factors.get(REMAINDER, self.mrna_factor)
        in_matrix = parent.values / pd.Series(parent.mrna_factors).reindex(parent.values.columns, fill_value=1.0)
        elsewhere = pd.DataFrame(dict.fromkeys(in_matrix, parent.layers[layers.OTHER_GENES]["typical"]))
        columns = pd.concat([in_matrix, elsewhere])
        found = unknown_levels(examples_of(summaries, homes), columns, summaries.tree, in_matrix.index)
        count = int(found["examples"].max())
        notes = (f"New tissues and cells that show what {REMAINDER} expresses: {count:,}.",) if count else ()
        return type(self)(pooled_levels(self.levels, found, parameters.prior_weight), factor, notes)

    def beside(self, new_columns: pd.DataFrame, tree: CellTypeTree) -> Self:
        """On the genes of a matrix's `new_columns`. What those of non-blood cells express is unknown no longer."""
        assumed = {"typical": 0.0, "excess": 0.0, "variance": ASSUMED_VARIANCE}
        levels = self.levels.reindex(self.levels.index.union(new_columns.index, sort=False)).fillna(assumed)
        described = new_columns[[name for name in new_columns if not tree.is_sorted(name)]].max(axis=1)
        described = described.reindex(levels.index).fillna(0.0)
        typical = levels["typical"].mask(described > AMBIENT_FOLD * levels["typical"], 0.0)
        excess = (levels["excess"] - described).clip(lower=0.0)
        return replace(self, levels=levels.assign(typical=typical, excess=excess))

    @property
    def ceiling(self) -> pd.Series:
        """By gene, the level that a marker must beat."""
        return self.levels["typical"] + self.levels["excess"]

    def markers(self, estimate: Estimate, candidates: pd.DataFrame, count: int) -> pd.DataFrame:
        """Up to `count` markers of each column that beat the `ceiling`, then the genes that measure `other cell`."""
        tree, levels = estimate.tree, self.levels.loc[candidates.index]
        rare = np.array([any(tree.covers(kind, name) for kind in RARE) for name in candidates])
        of_columns = estimate.markers(count, candidates, rare=rare, ceiling=self.ceiling)

        usable = levels["examples"] >= LEAST_MEASURED * levels["examples"].max()
        usable &= ~candidates.index.str.match(ERRATIC) & ~candidates.index.isin(of_columns["gene"])
        blood = candidates[[name for name in candidates if tree.is_sorted(name)]].max(axis=1)
        fold = levels["low"] / (blood + OFFSET)
        tissue_genes = fold[usable & (fold > LEAST_TISSUE_FOLD)].nlargest(MOST_TISSUE_GENES).index

        every = candidates.assign(**{REMAINDER: levels["typical"]})
        usable &= (estimate.evidence > 0).all(axis=1) & ~estimate.evidence.index.isin(tissue_genes)
        usable &= (every.min(axis=1) > LOWEST_HOUSEKEEPING) & (every.max(axis=1) < HIGHEST_HOUSEKEEPING)
        genes = candidates.index[usable]
        platforms = estimate.by_gene(genes, of_columns)[["sequencing_sd", "array_sd"]] ** 2
        variance = np.log(every.loc[genes] + OFFSET).var(axis=1) + levels["variance"].loc[genes]
        variance += platforms.mean(axis=1)
        housekeeping = variance.nsmallest(min(MOST_HOUSEKEEPING_GENES, len(genes) // 4)).index

        kinds = {HOUSEKEEPING_GENES: housekeeping, TISSUE_GENES: tissue_genes}
        of_remainder = [
            pd.DataFrame({"gene": genes, "cell_type": REMAINDER, "marks": kind}) for kind, genes in kinds.items()
        ]
        return pd.concat([of_columns, *of_remainder], ignore_index=True)

    def added_to(self, basis: Basis) -> Basis:
        """A matrix whose genes include these `markers`, with the `other cell` column and what the method needs."""
        genes, factor = basis.values.index, self.mrna_factor
        levels = _scaled(self.levels[["typical", "excess", "variance"]], factor).rename_axis("gene")
        typical = levels["typical"].loc[genes]
        type_sd = (typical + factor) * np.sqrt(levels["variance"].loc[genes])
        markers = pd.DataFrame(basis.markers)
        shifts = {kind: sd * genes.isin(markers["gene"][markers["marks"] == kind]) for kind, sd in COMMON_SD.items()}
        axes = basis.layers.get(layers.AXES, pd.DataFrame(index=genes))
        tables = {
            layers.TYPE_SD: basis.layers[layers.TYPE_SD].assign(**{REMAINDER: type_sd}),
            layers.AXES: axes.assign(**shifts),
            layers.UNKNOWN: levels,
        }
        return replace(
            basis,
            values=basis.values.assign(**{REMAINDER: typical}),
            cell_types=basis.cell_types | {REMAINDER: REMAINDER},
            mrna_factors=basis.mrna_factors | {REMAINDER: factor},
            layers=basis.layers | tables,
            notes=(*basis.notes, *self.notes),
        )


def for_tissue(basis: Basis, unknown: UnknownPart | None) -> Basis:
    """With its unknown part, and without what holds only in blood."""
    if unknown is None:
        note = f"Arrays alone cannot give a column for {REMAINDER}, so results are shares of the named types."
        basis = replace(basis, notes=(*basis.notes, note))
    else:
        basis = unknown.added_to(basis)
    tables = dict(basis.layers)
    if layers.USUAL_SHARES in tables:
        tables[layers.USUAL_SHARES] = usual_shares(basis.values.columns)
    return replace(basis, tissue=TISSUE, layers=tables)


def usual_shares(columns: pd.Index) -> pd.DataFrame:
    usual = pd.DataFrame(0.0, columns.rename("cell_type"), columns)
    family = ["CD4 T cell", "regulatory T cell"]
    if set(family) <= set(columns):
        usual.loc["regulatory T cell", family] = TREG_SHARE
    return usual


def _scaled(levels: pd.DataFrame, factor: float) -> pd.DataFrame:
    return levels.assign(typical=levels["typical"] * factor, excess=levels["excess"] * factor)

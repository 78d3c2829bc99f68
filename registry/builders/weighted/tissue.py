"""The part of a tissue matrix that stands for cells with no column of their own, such as a tumour's.

It is one more column, `other cell`, and two kinds of gene measure it. Housekeeping genes are about level in every
cell, so what the named types leave of them is the share of the rest. Tissue genes are in nearly all cells but those
of blood, so their absence shows that there is no rest. Such cells may also add to any marker, by its `excess`.

What they express is learnt from examples: bulk tissues, tumours, cell lines and other non-blood cells. An organ holds
immune cells and stroma too, so each example is first relieved of as much of each column as that column's markers allow.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from cellbasis.core.basis import Basis
from cellbasis.core.celltypes import MALIGNANT, REMAINDER, SOLID_TISSUE, UNDESCRIBED, CellTypeTree
from cellbasis.core.messages import Note
from cellbasis.deconv.solvers.weighted import layers
from cellbasis.registry.builders.weighted.estimate import Estimate
from cellbasis.registry.builders.weighted.markers import ERRATIC, OFFSET, choose_markers
from cellbasis.registry.builders.weighted.parameters import ExtendParameters, MarkerParameters
from cellbasis.registry.builders.weighted.summaries import Summaries, gene_index

TISSUE = "solid tissue and tumours"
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
STEADY_LEVEL, STEADY_SD = 10.0, 0.5
"""Genes above this level in every column, and within this SD of natural logs, put examples on the columns' scale."""
FEWEST_STEADY_GENES = 20
OWN_GENES, OWN_QUANTILE = 40, 0.35
"""A column's share of an example is this quantile over its most specific genes. Other cells can only raise them."""
MOST_EXPLAINED = 0.7
"""An example that the columns explain beyond this share, such as a lymph node, says little about anything else."""
SLACK = 2.0
"""Only what is beyond this multiple of the expected level counts as an excess: platforms differ by as much."""
LOW_QUANTILE = 0.1
ASSUMED_VARIANCE, LEAST_VARIANCE, MOST_VARIANCE = 1.0, 0.05, 3.0
ASSUMED_EXCESS = 0.1
"""For a gene that no example measured, as a share of its highest column."""


def is_for_tissue(summaries: Summaries, wanted: Sequence[str]) -> bool:
    """Whether non-blood types are asked for or, with none named, at least half of the datasets are from tissue."""
    tree = summaries.tree

    def has_tissue(names: Collection[str]) -> bool:
        return any(name in (REMAINDER, SOLID_TISSUE) or (name in tree and tree.is_non_blood(name)) for name in names)

    if wanted:
        return has_tissue(wanted) or MALIGNANT in wanted
    of_tissue = [has_tissue(summary["cell_types"].tolist()) for summary in summaries.datasets.values()]
    return any(of_tissue) and 2 * sum(of_tissue) >= len(of_tissue)


@dataclass(frozen=True, eq=False)
class UnknownPart:
    """What is known of the cells that no column describes.

    Attributes:
        levels: For every gene, before mRNA scaling, what `unknown_levels` gives.
        mrna_factor: Their mRNA per cell, relative to a resting T cell.
    """

    levels: pd.DataFrame
    mrna_factor: float
    notes: tuple[Note, ...] = ()

    @classmethod
    def learn(
        cls, summaries: Summaries, homes: Mapping[str, str], estimate: Estimate, parameters: MarkerParameters
    ) -> Self | None:
        """From the samples that have no column in `homes`. None on arrays alone, where it would pass for background."""
        if estimate.unit == "intensity":
            return None
        values = estimate.values
        levels = unknown_levels(examples_of(summaries, homes), values, summaries.tree)
        count = int(levels["examples"].max())
        text = "Tissues and cells that show what {column} expresses: {count:,}."
        if not count:
            levels = assumed_levels(values, summaries.tree)
            text = "No sample shows what {column} expresses, so its share is rough and no gene is distrusted."
        note = Note("unknown_part", text, column=REMAINDER, count=count)
        factors = summaries.tree.species.mrna_per_cell | parameters.mrna_factors
        return cls(levels, factors[REMAINDER], (note,))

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
        text = "New tissues and cells that show what {column} expresses: {count:,}."
        notes = (Note("unknown_part", text, column=REMAINDER, count=count),) if count else ()
        share = (found["examples"].reindex(self.levels.index) > 0) / (1 + parameters.prior_weight)
        old, new = self.levels, found.reindex_like(self.levels).fillna(self.levels)
        pooled = old.mul(1 - share, axis=0) + new.mul(share, axis=0)
        pooled["excess"] = np.sqrt((1 - share) * old["excess"] ** 2 + share * new["excess"] ** 2)
        return type(self)(pooled, factor, notes)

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
        of_columns = choose_markers(estimate, candidates, count, rare=rare, ceiling=self.ceiling)

        usable = levels["examples"] >= LEAST_MEASURED * levels["examples"].max()
        usable &= ~tree.species.is_of_kind(candidates.index, *ERRATIC) & ~candidates.index.isin(of_columns["gene"])
        blood = candidates[[name for name in candidates if tree.is_sorted(name)]].max(axis=1)
        fold = levels["low"] / (blood + OFFSET)
        tissue_genes = fold[usable & (fold > LEAST_TISSUE_FOLD)].nlargest(MOST_TISSUE_GENES).index

        every = candidates.assign(**{REMAINDER: levels["typical"]})
        usable &= (estimate.evidence > 0).all(axis=1) & ~estimate.evidence.index.isin(tissue_genes)
        usable &= (every.min(axis=1) > LOWEST_HOUSEKEEPING) & (every.max(axis=1) < HIGHEST_HOUSEKEEPING)
        genes = candidates.index[usable]
        platforms = estimate.between_platforms(genes) ** 2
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
        text = "Arrays alone cannot give a column for {column}, so results are shares of the named types."
        basis = replace(basis, notes=(*basis.notes, Note("no_unknown_part", text, column=REMAINDER)))
    else:
        basis = unknown.added_to(basis)
    shares = {layers.USUAL_SHARES: usual_shares(basis.values.columns)} if layers.USUAL_SHARES in basis.layers else {}
    return replace(basis, tissue=TISSUE, layers=basis.layers | shares)


def usual_shares(columns: pd.Index) -> pd.DataFrame:
    usual = pd.DataFrame(0.0, columns.rename("cell_type"), columns)
    family = ["CD4 T cell", "regulatory T cell"]
    if set(family) <= set(columns):
        usual.loc["regulatory T cell", family] = TREG_SHARE
    return usual


def _scaled(levels: pd.DataFrame, factor: float) -> pd.DataFrame:
    return levels.assign(typical=levels["typical"] * factor, excess=levels["excess"] * factor)


def examples_of(summaries: Summaries, homes: Mapping[str, str]) -> pd.DataFrame:
    """Genes × the profiles that have no column and are not of blood."""
    tree, tables = summaries.tree, []
    labels = [name for name in summaries.cell_types if name not in homes]
    wanted = [name for name in labels if tree.is_non_blood(name) or set(tree.path(name)) & set(UNDESCRIBED)]
    for _, summary in sorted(summaries.datasets.items()):
        rows = np.isin(summary["cell_types"], wanted)
        if not rows.any():
            continue
        table = pd.DataFrame(summary["medians"][rows].T, gene_index(summary["genes"].tobytes()))
        if summary["unit"].item() == "intensity":  # about half of an array's genes show only its background
            table = (table - table.median()).clip(lower=0.0)
        tables.append(table)
    return pd.concat(tables, axis=1, ignore_index=True) if tables else pd.DataFrame()


def unknown_levels(
    examples: pd.DataFrame, columns: pd.DataFrame, tree: CellTypeTree, known: pd.Index | None = None
) -> pd.DataFrame:
    """By gene, what is left of genes × `examples` beside genes × `columns`, on the scale of the columns.

    `typical` is its median, and `low` a level that nearly all examples and non-blood columns reach. `excess` is the
    root mean square of what goes far beyond the typical, so one organ in fifty is enough to distrust a gene. `variance`
    is that of the natural log, and `examples` counts those that measured the gene. If only some genes are `known` in
    each column, they alone set the scale and the shares.
    """
    profiles, observed = columns.to_numpy(), examples.reindex(columns.index).to_numpy(float)
    rows = np.ones(len(columns), bool) if known is None else columns.index.isin(known)
    gains = _gains(observed[rows], columns[rows], tree)
    observed = observed[:, gains > 0] / gains[gains > 0]
    shares = _shares(observed[rows], profiles[rows])
    useful = shares.sum(axis=0) < MOST_EXPLAINED
    observed, shares = observed[:, useful], shares[:, useful]
    explained = profiles @ shares
    rest = pd.DataFrame(np.maximum(observed - explained, 0) / (1 - shares.sum(axis=0)), columns.index)
    typical = rest.median(axis=1).fillna(columns.min(axis=1))
    beyond = pd.DataFrame(np.maximum(observed - SLACK * (explained + typical.to_numpy()[:, None]), 0), columns.index)
    variance = pd.DataFrame(np.log(observed + OFFSET), columns.index).var(axis=1).fillna(ASSUMED_VARIANCE)
    non_blood = np.hstack([observed, columns[_non_blood(columns, tree)]])
    return pd.DataFrame(
        {
            "typical": typical,
            "low": _quantile_by_row(non_blood, LOW_QUANTILE),
            "excess": ((beyond**2).mean(axis=1) ** 0.5).fillna(ASSUMED_EXCESS * columns.max(axis=1)),
            "variance": variance.clip(upper=MOST_VARIANCE) + LEAST_VARIANCE,
            "examples": rest.count(axis=1).astype(float),
        }
    ).astype(float)


def assumed_levels(columns: pd.DataFrame, tree: CellTypeTree) -> pd.DataFrame:
    """With no example: cells that express what all the non-blood columns share or, short of two, what all share."""
    non_blood = _non_blood(columns, tree)
    lowest = columns[non_blood if len(non_blood) > 1 else columns.columns].min(axis=1)
    typical = lowest / _gains(lowest.to_numpy()[:, None], columns, tree)
    variance = np.log(columns + OFFSET).var(axis=1).clip(upper=ASSUMED_VARIANCE) + LEAST_VARIANCE
    excess = ASSUMED_EXCESS * columns.median(axis=1)
    return pd.DataFrame({"typical": typical, "low": typical, "excess": excess, "variance": variance, "examples": 0.0})


def _quantile_by_row(values: np.ndarray, quantile: float) -> np.ndarray:
    """Of what is not NaN, or 0. NumPy's own takes the rows one at a time."""
    ascending = np.sort(np.column_stack([values, np.full(len(values), np.nan)]))
    ranks = (quantile * np.isfinite(values).sum(axis=1, keepdims=True)).astype(int)
    found: np.ndarray = np.nan_to_num(np.take_along_axis(ascending, ranks, axis=1)[:, 0])
    return found


def _non_blood(columns: pd.DataFrame, tree: CellTypeTree) -> list[str]:
    return [name for name in columns.columns if name in tree and tree.is_non_blood(name)]


def _gains(examples: np.ndarray, columns: pd.DataFrame, tree: CellTypeTree) -> np.ndarray:
    """Each example's housekeeping mRNA over that of the non-blood columns. A total would follow albumin instead."""
    lowest = columns.min(axis=1)
    steady = (lowest > STEADY_LEVEL) & (np.log(columns + 1).std(axis=1, ddof=0) < STEADY_SD)
    if steady.sum() < FEWEST_STEADY_GENES:
        steady = lowest >= lowest.median()
    level = columns.loc[steady, _non_blood(columns, tree) or columns.columns].median(axis=1)
    return _quantile_by_row(examples[steady.to_numpy()].T / level.to_numpy(), 0.5)


def _shares(examples: np.ndarray, profiles: np.ndarray) -> np.ndarray:
    """Columns × examples: about the most of each column that the example can hold."""
    shares = []
    for place, profile in enumerate(profiles.T):
        specificity = profile / (np.delete(profiles, place, axis=1).max(axis=1) + OFFSET)
        specific = np.argsort(-specificity, kind="stable")[:OWN_GENES]
        shares.append(_quantile_by_row(examples[specific].T / profile[specific], OWN_QUANTILE))
    return np.array(shares)

"""The immunoStates builder (Vallania et al. 2018): markers within each lineage, then between lineages."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from cellbasis.core.basis import Basis
from cellbasis.core.celltypes import CellTypeTree
from cellbasis.core.errors import InputError
from cellbasis.core.reference import Reference
from cellbasis.registry.builders.builder import Builder
from cellbasis.registry.builders.immunostates.pooling import NormalisedPool, assign_columns
from cellbasis.registry.builders.immunostates.sources import survey
from cellbasis.registry.builders.immunostates.stepwise import Contrast, SearchParameters, choose_markers, rank_genes


@dataclass(frozen=True)
class ImmunoStatesParameters(SearchParameters):
    def __post_init__(self) -> None:
        super().__post_init__()
        if self.min_samples < 2:
            raise InputError("min_samples must be at least 2, because effect sizes need replicates.")


def build(reference: Reference, cell_types: Sequence[str], parameters: ImmunoStatesParameters) -> Basis:
    """Select on log2 values of the quantile-normalised pool, and store each cell type's linear means."""
    tree = reference.tree
    reference.columns(cell_types)  # refuses types that are unknown or absent
    sources, notes = survey(reference, cell_types)
    columns, left_out = assign_columns(
        sources, lambda present: tree.partition(present, cell_types), parameters.min_samples, cell_types
    )
    pool = NormalisedPool(sources, columns, parameters.coverage)
    lineages: dict[str, list[str]] = {}
    for column in pool.names:
        lineages.setdefault(lineage_of(column, tree), []).append(column)

    within = _within_lineages(pool, lineages, parameters.max_markers)
    type_markers = choose_markers(pool, within, "cell type", parameters)
    between = _between_lineages(pool, lineages, ~pool.genes.isin(type_markers["gene"]), parameters.max_markers)
    lineage_markers = choose_markers(pool, between, "lineage", parameters)
    if unmarked := [contrast.group for contrast in within + between if contrast.ranking.empty]:
        raise InputError(
            f"No gene is higher in {', '.join(unmarked)} than in the other types. "
            "Check the labels of those samples, or leave the type out."
        )
    markers = pd.concat([stage for stage in (type_markers, lineage_markers) if len(stage)], ignore_index=True)
    return Basis(
        pool.summary.means.loc[sorted(set(markers["gene"]))],
        unit=pool.unit,
        cell_types={column: column for column in pool.names},
        markers=markers,
        notes=(*pool.notes, *notes, *left_out, *_cautions(pool, within + between, parameters.min_markers)),
    )


def lineage_of(cell_type: str, tree: CellTypeTree) -> str:
    """The tree's lineage, except that the paper keeps plasmacytoid and myeloid dendritic cells apart."""
    if tree.covers("plasmacytoid dendritic cell", cell_type):
        return "plasmacytoid dendritic cell"
    lineage = tree.at_level(cell_type, "lineage")
    return "myeloid dendritic cell" if lineage == "dendritic cell" else lineage


def _within_lineages(pool: NormalisedPool, lineages: Mapping[str, Sequence[str]], most: int) -> list[Contrast]:
    every = np.ones(len(pool.genes), bool)
    return [
        rank_genes(pool, {member: [member] for member in members}, column, f"rest of {lineage}", every, most)
        for lineage, members in sorted(lineages.items())
        if len(members) > 1
        for column in members
    ]


def _between_lineages(
    pool: NormalisedPool, lineages: Mapping[str, Sequence[str]], free: np.ndarray, most: int
) -> list[Contrast]:
    if len(lineages) == 1:
        return []
    return [rank_genes(pool, lineages, lineage, "other lineages", free, most) for lineage in sorted(lineages)]


def _cautions(pool: NormalisedPool, contrasts: Sequence[Contrast], min_markers: int) -> list[str]:
    notes = []
    if scarce := [contrast.group for contrast in contrasts if len(contrast.ranking) < min_markers]:
        notes.append(f"Fewer than {min_markers} genes are higher in {', '.join(scarce)} than in every rival.")
    sampled = [{pool.columns[kind] for kind in source.samples["cell_type"]} for source in pool.sources]
    if alone := [name for name in pool.names if not any(name in columns and len(columns) > 1 for columns in sampled)]:
        notes.append(
            f"No dataset holds {', '.join(alone)} beside another of the cell types, "
            "so those markers may reflect the study or platform."
        )
    return notes


BUILDER = Builder("immunostates", ImmunoStatesParameters, build)

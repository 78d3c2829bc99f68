"""The immunoStates builder (Vallania et al. 2018): markers within each lineage, then between lineages.

Genes are ranked by effect size, and the fewest that classify as well as any number are kept.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from cellbasis.core.basis import Basis
from cellbasis.core.celltypes import CellTypeTree
from cellbasis.core.expression import Reference
from cellbasis.core.messages import InputError
from cellbasis.registry.builders.immunostates.pooling import (
    Moments,
    NormalisedPool,
    PoolParameters,
    assign_columns,
    hedges_g,
    survey,
)

GLOBINS = ("HBA1", "HBA2", "HBB", "Hba-a1", "Hba-a2", "Hbb-bs", "Hbb-bt")
"""Never markers: red cells put them in any blood sample, at levels that would swamp every other gene."""
Groups = Mapping[str, Sequence[str]]


@dataclass(frozen=True)
class ImmunoStatesParameters(PoolParameters):
    """
    Attributes:
        min_markers, max_markers: The sizes of gene set to try, for each cell type and each lineage.
        auroc_tolerance: How far below the best AUROC the chosen set may be.
    """

    min_markers: int = 5
    max_markers: int = 100
    auroc_tolerance: float = 0.005

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 1 <= self.min_markers <= self.max_markers:
            raise InputError("min_markers must be at least 1, and no more than max_markers.")
        if not 0 <= self.auroc_tolerance <= 1:
            raise InputError(f"auroc_tolerance must be from 0 to 1, not {self.auroc_tolerance}.")
        if self.min_samples < 2:
            raise InputError("min_samples must be at least 2, because effect sizes need replicates.")


class Contrast:
    """One group of columns against its rivals.

    Genes rank by ΔE_i = min_j (E_i − E_j), where E_i is Hedges' g of group i against all the others: Equation 1 of the
    paper. Only genes with ΔE > 0 are candidates, and ties go by name.

    Attributes:
        ranking: The best candidates in order: `gene`, the `closest` rival, `hedges_g` and `effect_size`.
    """

    def __init__(
        self, pool: NormalisedPool, groups: Groups, group: str, against: str, eligible: np.ndarray, most: int
    ) -> None:
        moments = {name: Moments.merged(pool.moments[column] for column in own) for name, own in groups.items()}
        effects = {
            name: hedges_g(own, Moments.merged(rest for other, rest in moments.items() if other != name))
            for name, own in moments.items()
        }
        rivals = sorted(set(groups) - {group})
        gaps = effects[group] - np.array([effects[rival] for rival in rivals])
        # Rounded, so that the order of a sum cannot break a tie.
        smallest = gaps.min(axis=0).round(9)
        candidates = np.flatnonzero(eligible & (smallest > 0) & ~pool.genes.isin(GLOBINS))
        best = candidates[np.argsort(-smallest[candidates], kind="stable")[:most]]
        ranking = {
            "gene": pool.genes[best],
            "closest": np.array(rivals)[gaps[:, best].argmin(axis=0)],
            "hedges_g": effects[group][best],
            "effect_size": smallest[best],
        }
        self.group, self.against, self.ranking = group, against, pd.DataFrame(ranking)
        self.cases, self.controls = groups[group], [column for rival in rivals for column in groups[rival]]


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

    every, most = np.ones(len(pool.genes), bool), parameters.max_markers
    within = [
        Contrast(pool, {member: [member] for member in members}, column, f"rest of {lineage}", every, most)
        for lineage, members in sorted(lineages.items())
        if len(members) > 1
        for column in members
    ]
    type_markers = choose_markers(pool, within, "cell type", parameters)
    free, rivalled = ~pool.genes.isin(type_markers["gene"]), sorted(lineages) if len(lineages) > 1 else []
    between = [Contrast(pool, lineages, lineage, "other lineages", free, most) for lineage in rivalled]
    lineage_markers = choose_markers(pool, between, "lineage", parameters)
    if unmarked := [contrast.group for contrast in within + between if contrast.ranking.empty]:
        raise InputError(
            f"No gene is higher in {', '.join(unmarked)} than in the other types. "
            "Check the labels of those samples, or leave the type out."
        )
    markers = pd.concat([stage for stage in (type_markers, lineage_markers) if len(stage)], ignore_index=True)
    return Basis(
        pool.means.loc[sorted(set(markers["gene"]))],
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


def choose_markers(
    pool: NormalisedPool, contrasts: Sequence[Contrast], stage: str, parameters: ImmunoStatesParameters
) -> pd.DataFrame:
    """The shortest start of each ranking whose AUROC is near the best, with a row per gene and column that it marks."""
    genes = pd.Index(sorted({gene for contrast in contrasts for gene in contrast.ranking["gene"]}))
    order = ["gene", "cell_type", "stage", "group", "against", "closest", "rank", "effect_size", "hedges_g", "auroc"]
    if genes.empty:
        return pd.DataFrame(columns=order)
    values, columns = pool.log_values(genes)
    chosen = []
    for contrast in (contrast for contrast in contrasts if len(contrast.ranking)):
        is_case = np.isin(columns, contrast.cases)
        compared = is_case | np.isin(columns, contrast.controls)
        own = values[np.ix_(genes.get_indexer(contrast.ranking["gene"]), compared)]
        areas = prefix_aurocs(own, is_case[compared])
        first = min(parameters.min_markers, len(areas)) - 1
        size = first + 1 + int(np.argmax(areas[first:] >= areas[first:].max() - parameters.auroc_tolerance - 1e-12))
        evidence = contrast.ranking.assign(rank=np.arange(1, len(areas) + 1), auroc=areas)[:size]
        evidence = evidence.assign(stage=stage, group=contrast.group, against=contrast.against)
        chosen += [evidence.assign(cell_type=column) for column in contrast.cases]
    return pd.concat(chosen, ignore_index=True)[order]


def prefix_aurocs(values: np.ndarray, is_case: np.ndarray) -> np.ndarray:
    """The AUROC of the mean of the first 1, 2, … rows of genes × samples.

    Genes are centred first. That leaves the order of complete samples alone, and scores a sample with gaps by the
    genes that it has. One that has none of them is left out.
    """
    centred = values - np.nanmean(values, axis=1, keepdims=True, dtype=float)
    totals, counts = np.nancumsum(centred, axis=0), np.cumsum(~np.isnan(values), axis=0)
    areas = []
    for total, count in zip(totals, counts, strict=True):
        scored = count > 0
        scores, cases = (total[scored] / count[scored]).round(9), is_case[scored]
        controls = np.sort(scores[~cases])
        beaten = np.searchsorted(controls, scores[cases], "left") + np.searchsorted(controls, scores[cases], "right")
        areas.append(beaten.mean() / (2 * len(controls)))
    return np.array(areas)

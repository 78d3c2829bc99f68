"""Matrices as Vallania et al. (2018) made them: immunoStates, and another matrix's genes with new values, as for LM22.

Markers are chosen within each lineage, then between lineages. Genes are ranked by effect size, and the fewest that
classify as well as any number are kept.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType

import numpy as np
import pandas as pd

from cellbasis.core.basis import Basis
from cellbasis.core.celltypes import CellTypeTree
from cellbasis.core.expression import Reference
from cellbasis.core.messages import InputError, listing
from cellbasis.registry.builders import NO_KNOWN_COLUMN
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
MIN_SHARE_OF_GENES = 0.5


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


@dataclass(frozen=True)
class ProfileParameters(PoolParameters):
    """A mean needs no replicates, so tables of one profile per type will do."""

    min_samples: int = 1


def reestimate(
    reference: Reference,
    basis: Basis,
    parameters: ProfileParameters,
    gene_names: Mapping[str, str] = MappingProxyType({}),
) -> Basis:
    """The mean of each of the matrix's genes in each of its cell types, over the quantile-normalised pool.

    No value of the matrix is kept, so its genes and columns that the data lacks are left out.
    `gene_names` gives the datasets' name for genes that the matrix calls otherwise.
    """
    tree = reference.tree
    types = {column: basis.cell_types.get(column, "") for column in basis.values}
    types = {column: kind for column, kind in types.items() if kind in tree and tree.can_be_column(kind)}
    if not types:
        raise InputError(NO_KNOWN_COLUMN)
    sources, notes = survey(reference, types.values())
    columns, left_out = assign_columns(
        sources, lambda present: _partition(present, set(types.values()), tree), parameters.min_samples
    )
    pool = NormalisedPool(sources, columns, parameters.coverage)
    genes = basis.values.index
    values = pool.means.reindex([gene_names.get(gene, gene) for gene in genes]).set_axis(genes).dropna()
    if len(values) < MIN_SHARE_OF_GENES * len(genes):
        raise InputError(
            f"The datasets cover only {len(values):,} of the matrix's {len(genes):,} genes, and half are needed. "
            "Use datasets of all genes, or lower coverage."
        )
    notes = [*pool.notes, *notes, *left_out]
    if len(lost := genes.difference(values.index)):
        notes.append(f"Left out {len(lost):,} of the matrix's genes, which are not in the pool: {listing(lost, 10)}.")

    names, successors = _names(types, pool.names, tree)
    for name in names.values():
        if replaced := [column for column, successor in successors.items() if successor == name != column]:
            notes.append(f"{name} stands for {', '.join(replaced)}, which the datasets do not tell apart.")
    if absent := [column for column in basis.values if column not in successors]:
        notes.append(f"Left out the columns that have no samples: {', '.join(absent)}.")
    if basis.mrna_factors or basis.target or basis.protocol == "abis":
        notes.append("The values are on a new scale, so the matrix's mRNA scaling and target quantiles do not apply.")
    markers = basis.markers
    if markers is not None:
        markers = markers.assign(cell_type=markers["cell_type"].map(successors)).dropna(subset="cell_type")
        markers = markers[markers["gene"].isin(values.index)].drop_duplicates(["gene", "cell_type"], ignore_index=True)
    return Basis(
        values[list(names)].rename(columns=names),
        unit=pool.unit,
        cell_types={name: kind for kind, name in names.items()},
        tissue=basis.tissue,
        markers=markers,
        fitted_on=basis.fitted_on,
        licence=basis.licence,
        citation=basis.citation,
        notes=tuple(notes),
    )


def _partition(present: Collection[str], wanted: set[str], tree: CellTypeTree) -> dict[str, str]:
    """The wanted types that have samples. Where none of a broader label's subsets has any, that label stands in."""
    columns = tree.partition(present, sorted(wanted))
    filled = set(columns.values())
    stand_ins = [
        kind
        for kind in set(present) - columns.keys()
        if any(tree.covers(kind, column) for column in wanted)
        and not any(tree.covers(kind, column) for column in filled)
    ]
    return columns | tree.partition(stand_ins)


def _names(
    types: Mapping[str, str], estimated: Collection[str], tree: CellTypeTree
) -> tuple[dict[str, str], dict[str, str]]:
    """The column name of each estimated type, in the matrix's order, and the name that each old column goes to."""
    names, successors = {}, {}
    for column, kind in types.items():
        if kind in estimated:
            names[kind] = successors[column] = column if list(types.values()).count(kind) == 1 else kind
        elif broader := [other for other in estimated if other not in types.values() and tree.covers(other, kind)]:
            names[broader[0]] = successors[column] = broader[0]
    return names, successors

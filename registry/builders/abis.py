"""The ABIS builder (Monaco et al. 2019, Cell Rep 26:1627): rank each type's markers, then choose how many to keep."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import isfinite

import numpy as np
import pandas as pd

from cellbasis.analysis.atlas.differential import against_the_rest, passing
from cellbasis.analysis.atlas.pool import Pool, pool_samples
from cellbasis.core.basis import Basis
from cellbasis.core.celltypes import LIST_TYPES, CellTypeTree
from cellbasis.core.expression import Reference
from cellbasis.core.messages import InputError, Message, Option, listing

HIGHEST = 5000
LEAST_TOTAL = 50
LEAST_GAP = 0.2
SIMILAR = Message("similar types by naming a broader one with ", Option("cell_types"))
UNCALIBRATED = (
    "Until calibration has scaled the matrix for mRNA per cell, estimates are shares of mRNA that "
    "sum to 1, not absolute cell fractions."
)


@dataclass(frozen=True)
class AbisParameters:
    """
    Attributes:
        proportions: How common each cell type is, on any one scale. They weight the members of a merged type.
        noise_filters: None is off for sequencing and on for arrays.
        markers_per_type: Fixes the size. None takes the one from `min_markers` to `max_markers` per type that has
            the lowest condition number.
    """

    proportions: dict[str, float] = field(default_factory=dict)
    min_log2_fold_change: float = 2.0
    max_q: float = 0.05
    noise_filters: bool | None = None
    markers_per_type: int | None = None
    min_markers: int = 20
    max_markers: int = 200

    def __post_init__(self) -> None:
        if not 1 <= self.min_markers <= self.max_markers:
            raise InputError("min_markers must be at least 1, and no more than max_markers.")
        if self.markers_per_type is not None and self.markers_per_type < 1:
            raise InputError("markers_per_type must be at least 1. Leave it out to choose by condition number.")
        for name, share in self.proportions.items():
            if not (isinstance(share, int | float) and isfinite(share) and share >= 0):
                raise InputError(f"The proportion of {name} must be a number, 0 or more, not {share!r}.")


def build(reference: Reference, cell_types: Sequence[str], parameters: AbisParameters) -> Basis:
    pool = pool_samples(reference, cell_types)
    columns = reference.tree.partition(set(pool.samples["cell_type"]), cell_types)
    basis = assemble(rank_markers(pool, columns, parameters), parameters)
    labels = {name for data in reference.datasets.values() for name in data.samples["cell_type"].dropna()}
    if left_out := sorted(name for name in labels - columns.keys() if reference.tree.is_non_blood(name)):
        return replace(basis, notes=(*basis.notes, f"Left out the non-blood types {', '.join(left_out)}."))
    return basis


def rank_markers(pool: Pool, columns: Mapping[str, str], parameters: AbisParameters) -> Basis:
    """Every expressed gene, and as markers those that limma-voom finds raised in each column, by q and then by t.

    This is the slow part of a build. A marker's `rank` counts from 1, within its type.

    Args:
        columns: The column, under any name, of each sorted cell type to use.
    """
    pool = pool.grouped(columns)
    tests, test_notes = against_the_rest(pool)
    profiles, notes = merged_medians(pool, parameters.proportions)
    profiles = profiles.dropna()
    markers = passing(tests, parameters.min_log2_fold_change, parameters.max_q)
    markers = markers[markers["gene"].isin(profiles.index)]
    filtered = pool.on_arrays if parameters.noise_filters is None else parameters.noise_filters
    if filtered:
        totals = pd.Series(np.nansum(pool.sorted_only().tpm, axis=1), index=pool.genes)
        noisy = markers["gene"].isin(noisy_genes(profiles, totals))
        notes.append(f"The noise filters removed {markers.loc[noisy, 'gene'].nunique():,} candidate markers.")
        markers = markers[~noisy]
    if bare := [name for name in profiles if not (markers["cell_type"] == name).any()]:
        raise InputError(
            f"No gene marks {listing(bare)} at a log2 fold change above {parameters.min_log2_fold_change:g} and q "
            f"below {parameters.max_q:g}{', after the noise filters' if filtered else ''}. Merge ",
            SIMILAR,
            ", add replicates, or lower min_log2_fold_change.",
        )
    markers = markers.assign(rank=markers.groupby("cell_type").cumcount() + 1).reset_index(drop=True)
    return Basis(
        profiles,
        unit="intensity" if pool.on_arrays else "tpm",
        cell_types={name: name for name in profiles if name in pool.tree},
        method="rlm",
        markers=markers[["gene", "cell_type", "rank", "log2_fold_change", "t", "q"]],
        notes=(*pool.notes, *notes, *test_notes),
    )


def noisy_genes(profiles: pd.DataFrame, totals: pd.Series | None = None) -> pd.Index:
    """Genes above 5,000 in any type, below 50 in all, or with their top two types under 0.2 log2 apart.

    The paper prints the last inequality the other way round, which would drop the most specific genes.

    Args:
        totals: Each gene's sum over the sorted samples. Without it, the sum over the types stands in.
    """
    second, first = np.sort(profiles.to_numpy(), axis=1)[:, -2:].T
    total = profiles.sum(axis=1) if totals is None else totals[profiles.index]
    return profiles.index[(first > HIGHEST) | (total < LEAST_TOTAL) | (first < second * 2**LEAST_GAP)]


def merged_medians(pool: Pool, proportions: Mapping[str, float]) -> tuple[pd.DataFrame, list[str]]:
    """Genes × groups, Σ ρ_m median_m / Σ ρ_m over the members that measured the gene, and how each was merged."""
    if unknown := [name for name in proportions if name not in pool.tree]:
        raise InputError(f"`proportions` names {listing(unknown)}, not known cell types. See ", LIST_TYPES, ".")
    medians = pool.medians("cell_type")
    profiles, notes = {}, []
    for group in pool.groups:
        members = sorted(pool.samples.loc[pool.samples["group"] == group, "cell_type"].unique())
        weights, own = _weights(members, proportions, pool.tree), medians[members]
        profiles[group] = own.fillna(0) @ weights / (own.notna().astype(float) @ weights)
        if len(members) > 1:
            notes.append(f"{group} merges {', '.join(f'{name} ({share:.0%})' for name, share in weights.items())}.")
    return pd.DataFrame(profiles, dtype=float), notes


def _weights(members: Sequence[str], proportions: Mapping[str, float], tree: CellTypeTree) -> pd.Series:
    """A proportion given for a broader type is shared equally by its members that have none, less those that do."""
    source = {name: next((step for step in tree.path(name) if step in proportions), None) for name in members}
    sharing = Counter(source.values())
    if len(sharing) == 1:
        return pd.Series(1 / len(members), index=members)
    if None in sharing:
        lacking = [name for name in members if source[name] is None]
        raise InputError(
            f"`proportions` gives no value for {listing(lacking)}, but does for types merged with them. "
            "Give one for every member of a merged type, or for none."
        )
    left: dict[str | None, float] = {}
    for name in sorted(filter(None, sharing), key=lambda name: -len(tree.path(name))):
        inside = sum(share for other, share in left.items() if other and name in tree.path(other))
        left[name] = max(proportions[name] - inside, 0.0)
    weights = pd.Series({name: left[given] / sharing[given] for name, given in source.items()})
    if not weights.any():
        raise InputError(f"`proportions` is 0 for all of {listing(members)}, which are merged. Give one a share.")
    return weights / weights.sum()


def assemble(ranking: Basis, parameters: AbisParameters) -> Basis:
    """The matrix of the fixed or the best-conditioned size; of equals, the smallest.

    The `abis` protocol reads coefficients as fractions of cells, which they are only after calibration. Until then
    the matrix keeps the paper's solver under the `standard` protocol.
    """
    markers = pd.DataFrame(ranking.markers)
    if parameters.markers_per_type is None:
        most = max(min(parameters.max_markers, markers["rank"].max()), parameters.min_markers)
        sizes = range(parameters.min_markers, most + 1)
        reason = f"the lowest condition number from {sizes[0]} to {sizes[-1]}"
    else:
        sizes, reason = range(parameters.markers_per_type, parameters.markers_per_type + 1), "as asked"
    curve = condition_numbers(ranking.values, markers, sizes)
    if not curve["condition_number"].min() < 1 / np.finfo(float).eps:
        raise InputError("These markers cannot tell the cell types apart. Allow more markers, or merge ", SIMILAR, ".")
    size = curve["condition_number"].idxmin()
    markers = markers[markers["rank"] <= size].reset_index(drop=True)
    return replace(
        ranking,
        values=ranking.values.loc[markers["gene"].unique()],
        markers=markers,
        # Rounded, because layers are hashed and the last digits of an SVD vary by machine.
        layers={"condition_numbers": curve[np.isfinite(curve["condition_number"])].round(3)},
        notes=(*ranking.notes, f"Up to {size} markers per type: {reason}.", UNCALIBRATED),
    )


def condition_numbers(profiles: pd.DataFrame, markers: pd.DataFrame, sizes: Iterable[int]) -> pd.DataFrame:
    """By markers per type: the matrix's `genes`, and its `condition_number`, σ_max / σ_min by SVD."""
    joins_at = markers.groupby("gene")["rank"].min().sort_values(kind="stable")
    values = profiles.loc[joins_at.index].to_numpy()
    rows = {}
    for size in sizes:
        genes = int(joins_at.searchsorted(size, side="right"))
        rows[size] = genes, np.linalg.cond(values[:genes]) if genes >= values.shape[1] else np.inf
    table = pd.DataFrame.from_dict(rows, orient="index", columns=["genes", "condition_number"])
    return table.rename_axis("markers_per_type")

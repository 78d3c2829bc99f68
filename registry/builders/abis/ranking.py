"""Each column's expression, and its candidate markers in order. This is the slow part of a build."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from cellbasis.analysis.atlas.differential import against_the_rest, passing
from cellbasis.analysis.atlas.pool import Pool
from cellbasis.core.celltypes import LIST_TYPES, CellTypeTree
from cellbasis.core.errors import InputError, listing
from cellbasis.core.messages import Option
from cellbasis.core.options import Unit
from cellbasis.registry.builders.abis.parameters import AbisParameters

HIGHEST = 5000
LEAST_TOTAL = 50
LEAST_GAP = 0.2


@dataclass(frozen=True, eq=False)
class Ranking:
    """
    Attributes:
        profiles: Every expressed gene × the columns.
        markers: `gene`, `cell_type`, `rank` (from 1, within the type), `log2_fold_change`, `t` and `q`.
        cell_types: The columns that are types of the tree.
    """

    profiles: pd.DataFrame
    markers: pd.DataFrame
    unit: Unit
    cell_types: dict[str, str]
    notes: tuple[str, ...]


def rank_markers(pool: Pool, columns: Mapping[str, str], parameters: AbisParameters) -> Ranking:
    """Genes that limma-voom finds raised in each column, by q and then by t.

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
            f"below {parameters.max_q:g}{', after the noise filters' if filtered else ''}. Merge similar types by "
            "naming a broader one with ",
            Option("cell_types"),
            ", add replicates, or lower min_log2_fold_change.",
        )
    markers = markers.assign(rank=markers.groupby("cell_type").cumcount() + 1).reset_index(drop=True)
    return Ranking(
        profiles,
        markers[["gene", "cell_type", "rank", "log2_fold_change", "t", "q"]],
        "intensity" if pool.on_arrays else "tpm",
        {name: name for name in profiles if name in pool.tree},
        (*pool.notes, *notes, *test_notes),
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

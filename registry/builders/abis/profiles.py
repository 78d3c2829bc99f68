"""Each column's expression: the median of a type, or the weighted mean of a merged type's medians."""

from collections import Counter
from collections.abc import Mapping, Sequence

import pandas as pd

from cellbasis.analysis.atlas.pool import Pool
from cellbasis.core.celltypes import LIST_TYPES, CellTypeTree
from cellbasis.core.errors import InputError, listing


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

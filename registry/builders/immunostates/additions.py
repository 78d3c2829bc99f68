"""Columns and markers for the cell types that extending a matrix adds."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from cellbasis.core.celltypes import CellTypeTree
from cellbasis.core.errors import InputError, listing
from cellbasis.registry.builders.immunostates.bridging import Bridge, columns_of, nearest, weighted_mean
from cellbasis.registry.builders.immunostates.builder import lineage_of
from cellbasis.registry.builders.immunostates.pooling import NormalisedPool
from cellbasis.registry.builders.immunostates.scales import FLOOR
from cellbasis.registry.builders.immunostates.sources import Source, tally
from cellbasis.registry.builders.immunostates.stepwise import SearchParameters, choose_markers, rank_genes

MIN_FOLD_CHANGE = 2.0


def plan_additions(
    sources: Sequence[Source], types: Mapping[str, str], named: Sequence[str], min_samples: int, tree: CellTypeTree
) -> tuple[dict[str, str], list[str]]:
    """The new cell type of each label that goes into one, and notes on what else could be added.

    With none named, the types of any broad class that the matrix lacks are added. A further subset of a class that
    it has is added only by name, because that changes what the class's other columns mean.
    """
    held = Counter(label for source in sources for label in source.samples["cell_type"])
    kinds = set(types.values())
    outside = [label for label in held if not columns_of(label, types, tree)]
    if named:
        homes = tree.partition(held, [*sorted(kinds), *named])
        for name in named:
            if overlapped := [column for column, kind in types.items() if tree.covers(name, kind)]:
                raise InputError(
                    f"The matrix already has {name}, as {listing(overlapped)}. Name only the cell types to add; "
                    "those that it has are updated anyway."
                )
        added = {label: home for label, home in homes.items() if home in named}
    else:
        modelled = {_class_of(kind, tree) for kind in kinds}
        added = tree.partition([label for label in outside if _class_of(label, tree) not in modelled])
    sizes = Counter(added[label] for label in held.elements() if label in added)
    for name in named:
        if sizes[name] < min_samples:
            raise InputError(
                f"Too few replicates of {name}: the datasets hold {sizes[name]}, and a new cell type needs "
                f"{min_samples} (min_samples). Add a dataset that holds it, or leave the type out."
            )
    added = {label: name for label, name in added.items() if sizes[name] >= min_samples}
    rest = {label: count for label, count in sorted(held.items()) if label not in added}
    notes = []
    if unused := [label for label in held.elements() if label in rest and label in outside]:
        notes.append(f"Left out as fitting no column: {tally(unused)}.")
    if thin := sorted(name for name, size in sizes.items() if size < min_samples):
        notes.append(f"Not added, with fewer than {min_samples} samples (min_samples): {', '.join(thin)}.")
    if possible := [
        label
        for label, count in rest.items()
        if count >= min_samples and not any(tree.covers(label, kind) for kind in (*kinds, *sizes))
    ]:
        notes.append(f"Could be added as cell types of their own, by naming them: {', '.join(possible)}.")
    return added, notes


def new_column(
    name: str, child: pd.DataFrame, bridges: Sequence[Bridge], types: Mapping[str, str], tree: CellTypeTree
) -> pd.Series:
    """The new type's values for the genes of `child`, NaN where it was not measured.

    A subset of a column keeps its ratio to that column within the dataset. Otherwise it would differ from the column
    by study as well, and would draw off the column's signal in any cohort that resembles the study.
    """
    floor = FLOOR * child.abs().to_numpy().mean()
    parts = []
    for bridge in bridges:
        if name in bridge.profiles:
            profiles = bridge.profiles.reindex(child.index)
            own = profiles[name]
            homes = [column for column in columns_of(name, types, tree) if bridge.shares.loc[column].any()]
            if homes:
                group = bridge.shares.loc[homes[0]].idxmax()
                ratio = (child.clip(lower=0) @ bridge.shares[group] + floor) / (profiles[group] + floor)
                own = ((own + floor) * ratio.fillna(1) - floor).clip(lower=0)
            parts.append((own.to_frame(name), bridge.weights))
    return weighted_mean(parts, child.index)[name]


def new_rows(
    name: str, bridges: Sequence[Bridge], columns: pd.Index, types: Mapping[str, str], tree: CellTypeTree
) -> tuple[pd.DataFrame, list[str]]:
    """Every column's value for each gene measured in the new type, and the columns that no dataset measured.

    Datasets that hold the new type come first, since differences within a study are the surest.
    """
    holders = [bridge for bridge in bridges if name in bridge.profiles]
    genes = pd.Index(sorted({gene for bridge in holders for gene in bridge.profiles[name].dropna().index}))
    rows = _measured(holders, genes).reindex(columns=columns)
    if others := [bridge for bridge in bridges if bridge not in holders]:
        rows = rows.fillna(_measured(others, genes))
    unmeasured = [column for column in columns if rows[column].isna().all()]
    rivals = {column: kind for column, kind in types.items() if column != name and column not in unmeasured}
    filled = rows.copy()
    for column in columns.drop(name):
        relatives = nearest(types[column], rivals, tree) if column in types else list(rivals)
        filled[column] = rows[column].fillna(rows[relatives].median(axis=1)).fillna(rows[list(rivals)].median(axis=1))
    return filled.dropna(), unmeasured


def stands_out(rows: pd.DataFrame, name: str, floor: float) -> pd.Series:
    return rows[name] + floor >= MIN_FOLD_CHANGE * (rows.drop(columns=name).max(axis=1) + floor)


def search_markers(
    name: str, candidates: pd.Index, bridges: Sequence[Bridge], parameters: SearchParameters
) -> pd.DataFrame:
    """The builder's search, of the new type against the other types of the datasets that hold it."""
    holders = [bridge for bridge in bridges if name in bridge.profiles]
    columns = {label: name if group == name else label for bridge in holders for label, group in bridge.groups.items()}
    pool = NormalisedPool([bridge.source for bridge in holders], columns, parameters.coverage)
    eligible = np.asarray(pool.genes.isin(candidates))
    groups = {column: [column] for column in pool.names}
    contrast = rank_genes(pool, groups, name, "other types in its datasets", eligible, parameters.max_markers)
    return choose_markers(pool, [contrast], "added type", parameters)


def _class_of(cell_type: str, tree: CellTypeTree) -> tuple[str, str]:
    return tree.at_level(cell_type, "broad"), lineage_of(cell_type, tree)


def _measured(bridges: Sequence[Bridge], genes: pd.Index) -> pd.DataFrame:
    """Genes × columns, each column with the profile of the groups that it is part of."""
    parts = []
    for bridge in bridges:
        profiles = bridge.profiles.reindex(genes)
        parts.append((profiles.drop(columns=bridge.shares.columns), bridge.weights))
        for group, shares in bridge.shares.items():
            spread = pd.DataFrame(dict.fromkeys(shares.index[shares > 0], profiles[group]))
            parts.append((spread, bridge.weights[group] * shares))
    return weighted_mean(parts, genes)

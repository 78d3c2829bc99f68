"""The priors of a matrix's columns: their mRNA per cell, and their usual shares."""

from collections.abc import Mapping, Sequence
from numbers import Real
from types import MappingProxyType

import numpy as np
import pandas as pd

from cellbasis.core.celltypes import LIST_TYPES, CellTypeTree
from cellbasis.core.errors import InputError, listing
from cellbasis.core.notes import Note
from cellbasis.registry.builders.weighted.parameters import MODEL

NOT_IN_BLOOD = ("macrophage", "mast cell")


def mrna_factors(
    columns: Sequence[str],
    tree: CellTypeTree,
    given: Mapping[str, float],
    inherited: Mapping[str, float] = MappingProxyType({}),
) -> tuple[pd.Series, list[Note]]:
    """Each type's factor or its nearest ancestor's, and a note on the types that have none.

    Given factors come first, then a parent matrix's, then the built-in ones.
    """
    if unknown := [name for name in given if name not in tree]:
        raise InputError(f"mrna_factors names unknown cell types: {listing(unknown)}. See ", LIST_TYPES, ".")
    if bad := [name for name, factor in given.items() if not (isinstance(factor, Real) and 0 < float(factor) < np.inf)]:
        raise InputError(f"mRNA factors must be positive numbers, and those of {listing(bad)} are not.")

    def factor(column: str) -> float:
        path = tree.path(column) if column in tree else [column]
        found = (
            known[step] for known in (given, inherited, tree.species.mrna_per_cell) for step in path if step in known
        )
        return next(found, np.nan)

    factors = pd.Series({column: factor(column) for column in columns}, dtype=float)
    notes = []
    if len(missing := factors.index[factors.isna()]):
        notes.append(
            Note("mrna_assumed", "No mRNA content is known for {types}, so a T cell's was assumed.", types=missing)
        )
    return factors.fillna(1.0), notes


def is_rare(columns: Sequence[str], tree: CellTypeTree) -> np.ndarray:
    """Whether each type adds little to a sample of blood."""
    absent = [name in tree and any(tree.covers(kind, name) for kind in NOT_IN_BLOOD) for name in columns]
    rare: np.ndarray = np.array([tree.percent_of(name) < MODEL.rare_percent for name in columns]) | absent
    return rare


def usual_shares(columns: Sequence[str], tree: CellTypeTree) -> pd.DataFrame:
    """A subset's usual share of its broad type, and a rare broad type's of all cells: the shares that are tested.

    The common broad types get no row: nothing is assumed of B, CD4 T, CD8 T, NK, monocyte or neutrophil numbers.
    """
    percent = np.array([tree.species.usual_percent.get(column, 0.0) for column in columns])
    broad = np.array([tree.at_level(column, "broad") if column in tree else column for column in columns])
    table = np.zeros((len(columns), len(columns)))
    for row in np.flatnonzero(percent).tolist():
        members = (broad == broad[row]) & (percent > 0)
        if (broad == broad[row]).sum() == 1 and percent[row] < MODEL.rare_percent:
            members = percent > 0
        if members.sum() > 1:
            table[row, members] = percent[row] / percent[members].sum()
    return pd.DataFrame(table, pd.Index(columns, name="cell_type"), list(columns))

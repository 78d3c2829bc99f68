"""What is known of blood cells before any data: their mRNA content and their usual numbers."""

from collections.abc import Mapping, Sequence
from numbers import Real
from types import MappingProxyType

import numpy as np
import pandas as pd

from cellbasis.core.celltypes import LIST_TYPES, CellTypeTree
from cellbasis.core.errors import InputError, listing

MRNA_PER_CELL = {
    "lymphocyte": 1.0,
    "NK cell": 1.3,
    "plasma cell": 4.0,
    "monocyte": 2.4,
    "macrophage": 2.4,
    "dendritic cell": 2.0,
    "granulocyte": 0.4,
    "immature neutrophil": 1.0,
    "mast cell": 1.0,
    "hematopoietic progenitor": 2.0,
    "non-blood cell": 1.5,
}
"""Relative to a resting T cell. Round figures, after Racle 2017, Finotello 2019 and Monaco 2019."""

USUAL_PERCENT = {
    "B cell": 9.0,
    "naive B cell": 6.0,
    "memory B cell": 3.0,
    "switched memory B cell": 1.5,
    "non-switched memory B cell": 1.2,
    "plasma cell": 0.2,
    "plasmablast": 0.2,
    "CD4 T cell": 34.0,
    "naive CD4 T cell": 15.0,
    "memory CD4 T cell": 17.0,
    "resting memory CD4 T cell": 16.0,
    "central memory CD4 T cell": 10.0,
    "effector memory CD4 T cell": 6.0,
    "follicular helper T cell": 3.0,
    "Th1 cell": 4.0,
    "Th1/Th17 cell": 3.0,
    "Th17 cell": 3.0,
    "Th2 cell": 3.0,
    "regulatory T cell": 2.0,
    "CD8 T cell": 19.0,
    "naive CD8 T cell": 7.0,
    "memory CD8 T cell": 11.0,
    "central memory CD8 T cell": 3.0,
    "effector memory CD8 T cell": 4.0,
    "terminal effector CD8 T cell": 4.0,
    "MAIT cell": 1.5,
    "gamma delta T cell": 2.5,
    "Vd2 gamma delta T cell": 1.5,
    "non-Vd2 gamma delta T cell": 1.0,
    "NKT cell": 0.5,
    "double-negative T cell": 0.5,
    "other innate lymphoid cell": 0.1,
    "NK cell": 12.0,
    "resting NK cell": 11.5,
    "CD56bright NK cell": 1.0,
    "CD56dim NK cell": 11.0,
    "monocyte": 19.0,
    "classical monocyte": 16.0,
    "CD16 monocyte": 3.0,
    "intermediate monocyte": 1.2,
    "non-classical monocyte": 1.8,
    "dendritic cell": 1.4,
    "myeloid dendritic cell": 1.0,
    "plasmacytoid dendritic cell": 0.4,
    "neutrophil": 10.0,
    "immature neutrophil": 0.1,
    "eosinophil": 0.5,
    "basophil": 0.5,
    "hematopoietic progenitor": 0.1,
}
"""Round figures for a healthy adult, per 100 mononuclear cells. Only their ratios within a group are used."""

RARE_PERCENT = 2.6
UNLISTED_SHARE = 0.05
"""Of its nearest listed ancestor, for a subset with no figure of its own, such as an activated one."""
NOT_IN_BLOOD = ("macrophage", "mast cell")


def mrna_factors(
    columns: Sequence[str],
    tree: CellTypeTree,
    given: Mapping[str, float],
    inherited: Mapping[str, float] = MappingProxyType({}),
) -> tuple[pd.Series, list[str]]:
    """Each type's factor or its nearest ancestor's, and a note on the types that have none.

    Given factors come first, then a parent matrix's, then the built-in ones.
    """
    if unknown := [name for name in given if name not in tree]:
        raise InputError(f"mrna_factors names unknown cell types: {listing(unknown)}. See ", LIST_TYPES, ".")
    if bad := [name for name, factor in given.items() if not (isinstance(factor, Real) and 0 < float(factor) < np.inf)]:
        raise InputError(f"mRNA factors must be positive numbers, and those of {listing(bad)} are not.")

    def factor(column: str) -> float:
        path = tree.path(column) if column in tree else [column]
        found = (known[step] for known in (given, inherited, MRNA_PER_CELL) for step in path if step in known)
        return next(found, np.nan)

    factors = pd.Series({column: factor(column) for column in columns}, dtype=float)
    notes = []
    if len(missing := factors.index[factors.isna()]):
        notes.append(f"No mRNA content is known for {listing(missing)}, so a T cell's was assumed.")
    return factors.fillna(1.0), notes


def usual_percent(name: str, tree: CellTypeTree) -> float:
    """Per 100 mononuclear cells of blood. NaN for a type that lies below no listed one."""
    if name not in tree:
        return np.nan
    if members := tree.types[name].members:
        return sum(usual_percent(member, tree) for member in members)
    listed = next((step for step in tree.path(name) if step in USUAL_PERCENT), None)
    if listed is None:
        return np.nan
    return USUAL_PERCENT[listed] * (1 if listed == name else UNLISTED_SHARE)


def usual_mixture(names: Sequence[str], tree: CellTypeTree) -> np.ndarray:
    """How common each type is, on one scale. One with no figure is taken to be rare."""
    percent = np.array([usual_percent(name, tree) for name in names])
    return np.where(np.isnan(percent), 1.0, percent)


def is_rare(columns: Sequence[str], tree: CellTypeTree) -> np.ndarray:
    """Whether each type adds little to a sample of blood."""
    absent = [name in tree and any(tree.covers(kind, name) for kind in NOT_IN_BLOOD) for name in columns]
    rare: np.ndarray = np.array([usual_percent(name, tree) < RARE_PERCENT for name in columns]) | absent
    return rare


def usual_shares(columns: Sequence[str], tree: CellTypeTree) -> pd.DataFrame:
    """A subset's usual share of its broad type, and a rare type's of its lineage or of all cells.

    The common broad types get no row: nothing is assumed of B, CD4 T, CD8 T, NK, monocyte or neutrophil numbers.
    """
    percent = np.array([USUAL_PERCENT.get(column, 0.0) for column in columns])
    table = np.zeros((len(columns), len(columns)))
    for row in np.flatnonzero(percent).tolist():
        group = tree.at_level(columns[row], "broad")
        if USUAL_PERCENT.get(group, 0.0) < RARE_PERCENT:
            group = "T cell" if tree.covers("T cell", group) else tree.path(group)[-1]
        members = np.array([column in USUAL_PERCENT and tree.covers(group, column) for column in columns])
        if members.sum() > 1:
            table[row, members] = percent[row] / percent[members].sum()
    return pd.DataFrame(table, pd.Index(columns, name="cell_type"), list(columns))

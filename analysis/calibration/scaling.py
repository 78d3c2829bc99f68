"""Applying mRNA factors to a matrix."""

from collections.abc import Mapping
from dataclasses import replace

import pandas as pd

from cellbasis.analysis.evaluation.matching import column_types
from cellbasis.core.basis import Basis
from cellbasis.core.celltypes import REMAINDER, CellTypeTree
from cellbasis.deconv.solvers.weighted.layers import UNKNOWN


def scaled(basis: Basis, factors: pd.Series) -> Basis:
    """The matrix with each column multiplied by its factor, on top of any that it already carries."""
    factors = factors[basis.values.columns]
    layers = {name: layer * factors if name.startswith("profile") else layer for name, layer in basis.layers.items()}
    if UNKNOWN in layers and REMAINDER in factors:
        layers[UNKNOWN] = layers[UNKNOWN].assign(**layers[UNKNOWN][["typical", "excess"]] * factors[REMAINDER])
    carried = {str(column): basis.mrna_factors.get(column, 1.0) * float(factor) for column, factor in factors.items()}
    return replace(basis, values=basis.values * factors, layers=layers, mrna_factors=carried)


def relatives(basis: Basis, known: Mapping[str, object], tree: CellTypeTree) -> dict[str, list[str]]:
    """For each column with no factor of its own, the columns of its broad class that have one."""
    types = column_types(basis.values.columns, basis.cell_types, tree)
    classes = {column: tree.at_level(name, "broad") for column, name in types.items()}
    return {
        column: [other for other in known if column in classes and classes.get(other) == classes[column]]
        for column in basis.values.columns
        if column not in known
    }

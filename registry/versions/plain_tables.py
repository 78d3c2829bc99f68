"""What a plain table of values is: a copy of a matrix that we know whole, or perhaps no matrix at all."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from cellbasis.core.basis import Basis, NamedBasis
from cellbasis.core.celltypes import CellTypeTree
from cellbasis.core.errors import listing
from cellbasis.core.options import BUILT_INS
from cellbasis.registry.versions.supplied import built_in

ROUNDING = 0.005
MARKER_FOLD = 4.0
"""How far a marker's highest column stands above its median one."""


def loses_in_a_table(basis: Basis) -> bool:
    """Whether the values alone would be fitted in another way."""
    return basis.method is not None or basis.protocol != "standard" or bool(basis.target)


def original_among(matrices: Iterable[NamedBasis], values: pd.DataFrame) -> NamedBasis | None:
    """The first matrix that has these values, and more than a table can hold."""
    return next((named for named in matrices if _is_original(named.basis, values)), None)


def built_in_original(values: pd.DataFrame, tree: CellTypeTree) -> NamedBasis | None:
    if not all(column in tree for column in values.columns):  # spares reading the built-in matrices
        return None
    return original_among((NamedBasis(name, None, built_in(name)) for name in BUILT_INS), values)


def bulk_warning(name: str, basis: Basis) -> list[str]:
    """A note if the columns are not cell types and are much alike, as a cohort's samples are."""
    values = basis.values.to_numpy()
    unknown = [column for column in basis.values.columns if column not in basis.cell_types]
    if 2 * len(unknown) <= values.shape[1]:
        return []
    highest = values.max(axis=1)
    expressed = values[highest >= np.median(highest)]
    typical = np.quantile(expressed, 0.5, axis=1, method="lower")
    if np.mean(expressed.max(axis=1) > MARKER_FOLD * typical) > 0.5:
        return []
    return [
        f"{name} looks like a table of samples, not a matrix: its columns ({listing(unknown, 3)}) are not known cell "
        "types, and most of its genes mark none of them."
    ]


def _is_original(basis: Basis, values: pd.DataFrame) -> bool:
    if not loses_in_a_table(basis) or values.shape != basis.values.shape:
        return False
    return bool(np.allclose(values.reindex_like(basis.values), basis.values, rtol=ROUNDING, atol=ROUNDING))

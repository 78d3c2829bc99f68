"""Matrices that need no import: the built-in ones, and published ones that have been fetched. And plain
tables, which may be copies of a matrix that we know whole.

A store takes one in as version 1 when a run or a child first depends on it. From then on the name means the store's
copy, whatever later releases ship.
"""

import gzip
import json
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from importlib.resources import files

import numpy as np
import pandas as pd

from cellbasis.core.basis import Basis, NamedBasis
from cellbasis.core.celltypes import CellTypeTree
from cellbasis.core.messages import Note, NotFoundError, Verb, Weight
from cellbasis.core.options import BUILT_IN, BUILT_INS, PUBLISHED

ROUNDING = 0.005
MARKER_FOLD = 4.0
"""How far a marker's highest column stands above its median one."""


@cache
def built_in(name: str = BUILT_IN) -> Basis:
    packed = files("cellbasis.registry.versions").joinpath(f"data/{name}.json.gz").read_bytes()
    return Basis.from_document(json.loads(gzip.decompress(packed)))


def supplied(name: str, tree: CellTypeTree) -> Basis | None:
    """None if no supplied matrix has that name. A published one must have been fetched."""
    if name in PUBLISHED:
        from cellbasis.ingest.fetch.published import cached_basis

        if (basis := cached_basis(name, tree)) is None:
            raise NotFoundError(f"{name} is not here yet. Get it with ", Verb("basis fetch", (name,)), ".")
        return basis
    return replace(built_in(name)) if name in BUILT_INS else None


def loses_in_a_table(basis: Basis) -> bool:
    """Whether the values alone would be fitted in another way."""
    return basis.method is not None or basis.protocol != "standard" or bool(basis.target)


def original_among(matrices: Iterable[NamedBasis], values: pd.DataFrame) -> NamedBasis | None:
    """The first matrix that has these values, and more than a table can hold."""
    for named in matrices:
        own = named.basis.values
        is_alike = loses_in_a_table(named.basis) and own.shape == values.shape
        if is_alike and np.allclose(values.reindex_like(own), own, rtol=ROUNDING, atol=ROUNDING):
            return named
    return None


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
    template = (
        "{name} looks like a table of samples, not a matrix: its columns ({columns:3}) are not known cell types, and "
        "most of its genes mark none of them."
    )
    return [Note("bulk_as_matrix", template, Weight.GRAVE, name=name, columns=unknown)]

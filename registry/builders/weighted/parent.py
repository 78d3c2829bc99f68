"""A matrix that is being extended, as one more study."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from cellbasis.core.basis import Basis
from cellbasis.core.celltypes import CellType, CellTypeTree
from cellbasis.deconv.solvers.weighted import layers
from cellbasis.registry.builders.weighted import priors
from cellbasis.registry.builders.weighted.estimate import STUDY_COUNTS
from cellbasis.registry.builders.weighted.influence import PARENT
from cellbasis.registry.builders.weighted.studies import Study

WELL_STUDIED = 4.0
"""A value with this many studies behind it has the parent's whole weight."""


@dataclass(frozen=True, eq=False)
class Parent:
    """
    Attributes:
        names: What each column is called while the child is made: its cell type, if it has one.
        tree: With a subset for each column that shares its cell type with another.
        factors: The mRNA factors that the values carry, by those names.
    """

    basis: Basis
    names: dict[str, str]
    tree: CellTypeTree
    factors: pd.Series

    @classmethod
    def of(cls, basis: Basis, tree: CellTypeTree) -> Self:
        types = {column: basis.cell_types.get(column, column) for column in basis.values}
        repeats = Counter(types.values())
        names = {column: name if repeats[name] == 1 else f"{name}: {column}" for column, name in types.items()}
        subsets = [
            CellType(names[column], name) for column, name in types.items() if repeats[name] > 1 and name in tree
        ]
        tree = tree.extended(subsets)
        factors = pd.Series({name: basis.mrna_factors.get(column, 1.0) for column, name in names.items()}, dtype=float)
        if basis.protocol == "abis" and not basis.mrna_factors:  # it is scaled, though it does not say by how much
            factors = priors.mrna_factors(list(names.values()), tree, {})[0]
        return cls(basis, names, tree, factors)

    @property
    def columns(self) -> list[str]:
        return list(self.names.values())

    @property
    def is_weighted(self) -> bool:
        """Whether the weighted builder made it, so that it is on the studies' scale and has seen other genes."""
        return {layers.TYPE_SD, layers.GENES, layers.OTHER_GENES} <= self.basis.layers.keys()

    @property
    def profiles(self) -> pd.DataFrame:
        """Per transcript, and not per cell."""
        return self.basis.values.rename(columns=self.names).clip(lower=0) / self.factors

    @property
    def study_counts(self) -> pd.DataFrame:
        counts = self.basis.layers.get(STUDY_COUNTS, pd.DataFrame()).reindex_like(self.basis.values)
        return counts.astype(float).fillna(WELL_STUDIED).rename(columns=self.names)

    def child_factors(self, columns: Sequence[str], given: Mapping[str, float]) -> tuple[pd.Series, list[str]]:
        """mRNA per cell: as given, else the parent's or its nearest relative's there, else the built-in figure."""
        inherited = {self.names[column]: factor for column, factor in self.basis.mrna_factors.items()}
        return priors.mrna_factors(columns, self.tree, given, inherited)

    def with_own_names(self, table: pd.DataFrame) -> pd.DataFrame:
        """A table by cell type, with the parent's names for its columns."""
        names = {name: column for column, name in self.names.items()}
        return table.rename(columns=names, index=names if table.index.name == "cell_type" else {})

    def as_study(self, weight: float, studies: Sequence[Study]) -> Study:
        profiles = self.profiles
        if not self.is_weighted:
            profiles *= _gain(profiles, studies)
        weights = weight * np.minimum(self.study_counts.to_numpy(np.float32).T / WELL_STUDIED, 1)
        return Study(PARENT, PARENT, self.basis.unit == "intensity", profiles, weights)


def _gain(profiles: pd.DataFrame, studies: Sequence[Study]) -> float:
    """What puts a matrix in any unit on about the studies' scale."""
    theirs = [np.sqrt(study.profiles.reindex(profiles.index)).mean(axis=None) for study in studies]
    return float(np.median(theirs) / np.sqrt(profiles.to_numpy()).mean()) ** 2

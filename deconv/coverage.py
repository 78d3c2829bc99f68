"""How many of a basis's markers a table holds, overall and for each cell type."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from cellbasis.core.basis import Basis
from cellbasis.core.biology import SPECIES, recognise_species
from cellbasis.core.expression import Expression
from cellbasis.core.messages import InputError, Option, listing
from cellbasis.deconv.solvers.interface import Mask

MIN_SHARE_OVERALL = 1 / 4
MIN_SHARE_OF_TYPE = 1 / 3
FEWEST_OF_TYPE = 2
ENOUGH_OF_TYPE = 10


@dataclass(frozen=True, eq=False)
class Markers:
    """Genes × columns of a basis, true where the gene marks that column.

    In each method, `present` has a value for each gene on its last axis, and may have a row for each sample.
    """

    table: pd.DataFrame

    @classmethod
    def of(cls, basis: Basis) -> Self:
        """A gene marks the types that it was chosen for or, where none is recorded, the type in which it is highest."""
        values = basis.values.sort_index()
        levels = values.to_numpy()
        marks = (levels == levels.max(axis=1, keepdims=True)) & (levels > 0)
        if basis.markers is not None:
            genes = values.index.get_indexer(basis.markers["gene"])
            types = values.columns.get_indexer(basis.markers["cell_type"])
            known = (genes >= 0) & (types >= 0)
            marks[genes[known]] = False
            marks[genes[known], types[known]] = True
        return cls(pd.DataFrame(marks, values.index, values.columns))

    def found(self, present: Mask) -> np.ndarray:
        counts: np.ndarray = present.astype(np.float32) @ self.table.to_numpy(np.float32)
        return counts.astype(int)

    def few(self, present: Mask) -> Mask:
        """For each type, whether it has lost too many of its markers."""
        markers = self.table.sum().to_numpy()
        needed = np.clip(MIN_SHARE_OF_TYPE * markers, np.minimum(FEWEST_OF_TYPE, markers), ENOUGH_OF_TYPE)
        scarce: Mask = self.found(present) < needed
        return scarce

    def too_few(self, present: Mask) -> Mask:
        """Whether a fit on these genes would mislead."""
        genes, types = self.table.shape
        overall = present.sum(axis=-1) < max(MIN_SHARE_OVERALL * genes, min(types + 2, genes))
        hopeless: Mask = overall | (self.few(present).sum(axis=-1) > types / 2)
        return hopeless

    def coverage(self, present: Mask) -> pd.DataFrame:
        markers = self.table.sum().to_numpy()
        return pd.DataFrame({"cell_type": self.table.columns, "markers": markers, "found": self.found(present)})

    def require_in(self, expression: Expression) -> None:
        present = expression.values.index.unique().get_indexer(self.table.index) >= 0  # `isin` is slow on text
        if self.too_few(present):
            own, theirs = recognise_species(self.table.index), recognise_species(expression.values.index)
            if own and theirs and own != theirs:
                raise InputError(
                    f"The table holds {theirs} genes, and the basis {own} ones. Use a basis of that species, such as ",
                    Option("basis", SPECIES[theirs].matrix),
                    ", or read the file through orthologs with ",
                    Option("species", own),
                    ".",
                )
        self.require_enough(present)

    def require_enough(self, present: Mask) -> None:
        if not self.too_few(present):
            return
        scarce = self.table.columns[self.few(present)]
        types = f", with too few for {listing(scarce)}" if len(scarce) and present.any() else ""
        raise InputError(
            f"Too few markers: the table holds {present.sum():,} of the basis's {len(present):,} genes{types}. "
            f"Among those missing are {listing(self.table.index[~present])}. Give the unfiltered table, and check "
            "that its rows are genes (probe ids need ",
            Option("annotation"),
            ").",
        )

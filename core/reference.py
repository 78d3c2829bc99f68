"""Sorted-cell datasets, as builders and the atlas receive them."""

from collections.abc import Sequence
from dataclasses import dataclass

from cellbasis.core.biology import one_species, recognise_species, species_named
from cellbasis.core.celltypes import CellTypeTree
from cellbasis.core.errors import InputError, listing
from cellbasis.core.expression import Expression


@dataclass(frozen=True, eq=False)
class Reference:
    """Datasets of one species by name, each with one row per gene and a `cell_type` for each sample.

    Samples that were set aside or that repeat another are already gone. Mixtures, cell lines and malignant cells
    are still here, because some analyses use them; `columns` leaves them out.
    """

    datasets: dict[str, Expression]
    tree: CellTypeTree

    def __post_init__(self) -> None:
        if species := one_species({name: recognise_species(data.values.index) for name, data in self.datasets.items()}):
            object.__setattr__(self, "tree", self.tree.of(species_named(species)))

    def columns(self, wanted: Sequence[str] = ()) -> dict[str, str]:
        """The matrix column that each sorted cell type here goes into: one of `wanted`, or by the tree's default."""
        present = {name for data in self.datasets.values() for name in data.samples["cell_type"].dropna().unique()}
        columns = self.tree.partition(present, wanted)
        if missing := set(wanted) - set(columns.values()):
            raise InputError(f"No dataset holds samples of {listing(sorted(missing))}. Add one, or leave the type out.")
        if len(found := set(columns.values())) < 2:
            names = listing(found) or "none"
            raise InputError(f"At least two sorted cell types are needed, and these datasets hold: {names}.")
        return columns

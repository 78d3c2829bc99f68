"""Expression of genes in samples, its units, and what it comes as: a bulk cohort, or a reference of sorted cells."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, Self

import numpy as np
import pandas as pd

from cellbasis.core.biology import Species, one_species, recognise_species, species_named, species_of
from cellbasis.core.celltypes import CellTypeTree
from cellbasis.core.messages import InputError, Option, listing
from cellbasis.core.options import Unit

COUNTED_UNITS = ("counts", "cpm")
"""Units that grow with a gene's length."""
WHOLE_TRANSCRIPTOME = 8000
"""From this many genes on, a table stands for the whole transcriptome: its sums and ranks are those of all genes."""


@dataclass(frozen=True, eq=False)
class Expression:
    """Genes × samples on a linear scale, in the unit that they came in.

    Attributes:
        values: NaN is a value that was not measured. On arrays a gene may have several rows, one per probe,
            because protocols combine them differently. Very large tables are float32.
        unit: None where the values are linear but nothing shows their unit.
        samples: Text columns, indexed like the columns of `values`. In sorted data, `label` is the text as given
            and `cell_type` is its name in the tree, or missing where the label was set aside.
        lengths: Bases per gene, for units that need them to become TPM.
        notes: What was inferred, repaired or dropped on the way in.
    """

    values: pd.DataFrame
    unit: Unit | None
    samples: pd.DataFrame = field(default_factory=pd.DataFrame)
    platform: str | None = None
    lengths: pd.Series | None = None
    notes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "samples", self.samples.reindex(self.values.columns.rename("sample")))

    @property
    def species(self) -> Species:
        return species_of(self.values.index)

    def select(self, samples: pd.Index | list[str]) -> Self:
        return replace(self, values=self.values.loc[:, samples])

    def by_gene(self, probes: Literal["mean", "max"] = "mean") -> Self:
        """One row per gene."""
        if self.values.index.is_unique:
            return self
        return replace(self, values=self.values.groupby(level=0).agg(probes))

    def tpm(self, genes: pd.Index | None = None) -> pd.DataFrame:
        """Values per million transcripts, of `genes` alone if given; totals always count every gene.

        TPM and intensities come back as they are. Counts and CPM are divided by length first, and lose the genes
        that have none. FPKM and UMI counts are only rescaled.
        """
        wanted = np.ones(len(self.values), bool) if genes is None else self.values.index.isin(genes)
        if self.unit in ("tpm", "intensity"):
            return self.values if genes is None else self.values.loc[wanted]
        by_gene, by_sample = self.tpm_factors()
        wanted &= np.isfinite(by_gene)
        return self.values.loc[wanted] * by_gene[wanted, None] * by_sample

    def tpm_factors(self) -> tuple[np.ndarray, np.ndarray]:
        """What `tpm` multiplies each row and each column by."""
        if self.unit is None:
            raise InputError(
                "The unit of these values cannot be told from the table. Give it with ", Option("unit"), "."
            )
        values = self.values.to_numpy()
        by_gene = np.ones(len(values))
        if self.unit in ("tpm", "intensity"):
            return by_gene, np.ones(values.shape[1])
        if self.unit in COUNTED_UNITS:
            if self.lengths is None:
                raise InputError("Counts need gene lengths to become TPM. Give them with ", Option("gene_table"), ".")
            by_gene = 1 / self.lengths.reindex(self.values.index).to_numpy(dtype=float)
        totals = np.zeros(values.shape[1])
        for start in range(0, len(values), 256):  # in blocks, so that a large table is never copied whole
            totals += np.nansum(values[start : start + 256] * by_gene[start : start + 256, None], axis=0)
        return by_gene, 1e6 / np.where(totals > 0, totals, 1.0)


@dataclass(frozen=True)
class MeasuredColumn:
    """What a column of a file was taken for. One that was left out has no `cell_type`, and `read_as` says why."""

    column: str
    cell_type: str | None
    read_as: str


@dataclass(frozen=True, eq=False)
class Measured:
    """Cell proportions measured by cytometry.

    Attributes:
        values: Samples × labels, as fractions of 1. Labels may be nested, and NaN was not measured.
        cell_types: Each label's name in the tree. Labels that were set aside are absent.
        notes: What was inferred or left out on the way in.
        columns: What each column of the file was taken for, if it has just been read.
    """

    values: pd.DataFrame
    cell_types: dict[str, str]
    notes: tuple[str, ...] = ()
    columns: tuple[MeasuredColumn, ...] = ()


@dataclass(frozen=True, eq=False)
class Cohort:
    """Bulk samples, with their measured proportions where the lab has them."""

    expression: Expression
    measured: Measured | None = None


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

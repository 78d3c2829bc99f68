"""The features of a table's values that show their scale and unit."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cellbasis.core.genes import GeneTable
from cellbasis.ingest.text.numeric_table import Values

SAMPLES_EXAMINED = 12
MANY_GENES = 2000
"""From this many known genes on, the shape of a sample's values reflects the platform and not the choice of genes."""


@dataclass(frozen=True, eq=False)
class Evidence:
    """
    Attributes:
        values: Genes × a few samples that are not constant.
        genes: A number for each row's gene.
        lengths: The length of each row's gene, or NaN.
        real: Whether the rows are real genes or probes. Simulated values may have any shape.
    """

    values: NDArray[np.float64]
    genes: NDArray[np.intp]
    lengths: NDArray[np.float64]
    real: bool

    @classmethod
    def gather(
        cls, values: Values, columns: list[str], symbols: list[str | None], table: GeneTable, real: bool
    ) -> Self:
        varied = np.flatnonzero(np.fmax.reduce(values, axis=0) > np.fmin.reduce(values, axis=0))
        # Chosen by name, so that the order of the columns cannot change a conclusion.
        by_name = sorted(varied, key=columns.__getitem__)
        chosen = by_name[:: -(-len(by_name) // SAMPLES_EXAMINED) or 1]
        genes = pd.Index(symbols, dtype=str).factorize()[0]
        return cls(values[:, chosen].astype(float), genes, table.lengths_of(symbols), real)

    def unlogged(self, base: float, offset: float) -> Self:
        return replace(self, values=base**self.values - offset)

    @cached_property
    def present(self) -> NDArray[np.float64]:
        return np.sort(self.values[~np.isnan(self.values)])

    @cached_property
    def positive(self) -> NDArray[np.float64]:
        return self.present[self.present > 0]

    @property
    def genome_wide(self) -> bool:
        return self.real and len(self.values) >= MANY_GENES

    @property
    def totals(self) -> NDArray[np.float64]:
        return np.asarray(np.nansum(self.values, axis=0))

    @property
    def top(self) -> float:
        """A typical sample's highest value."""
        return float(np.median(np.nanmax(self.values, axis=0)))

    @property
    def fall(self) -> float:
        """How far a typical sample's values drop from its 10th highest to its 5,000th, or to its last."""
        descending = -np.sort(-np.nan_to_num(self.values), axis=0)
        return float(np.median(descending[9] - descending[:5000][-1]))

    def quantile(self, share: float) -> float:
        """Of the positive values."""
        return float(self.positive[int(share * (len(self.positive) - 1))]) if len(self.positive) else np.nan

    def share_below(self, limit: float) -> float:
        return float(np.searchsorted(self.present, limit) / len(self.present))

    @property
    def tail(self) -> float:
        """The 99th percentile over the 75th: below 3 for whole tables of logs, and above 6 for linear ones."""
        return self.quantile(0.99) / self.quantile(0.75)

    @cached_property
    def whole(self) -> bool:
        """Whether the values are whole numbers, but for a few."""
        return bool(len(self.positive) and (np.abs(self.positive - np.round(self.positive)) < 1e-6).mean() > 0.95)

    @property
    def counted(self) -> bool:
        """Whether the lowest values of each sample are 1, 2, 3 … reads, times a factor that is not a rounding step."""
        return bool(np.mean([_in_steps(np.sort(column[column > 0])) for column in self.values.T]) > 0.5)

    @cached_property
    def length_at_ends(self) -> tuple[float, float]:
        """The mean log2 length of a typical sample's 300 highest genes, and of its 300 lowest above zero.

        Long genes yield more reads, so they lead a table of counts and trail one that was divided by length.
        Genes under 1 kb are left out, because protocols differ most in those. NaN if there are too few genes.
        """
        rows = np.flatnonzero(self.lengths > 1000)
        # A gene with several rows is represented by its highest.
        rows = rows[np.argsort(-np.nansum(self.values[rows], axis=1))]
        rows = rows[np.unique(self.genes[rows], return_index=True)[1]]
        lengths, ends = np.log2(self.lengths[rows]), []
        for column in self.values[rows].T:
            sizes, levels = lengths[column > 0], column[column > 0]
            if len(levels) >= MANY_GENES / 2:
                low, high = np.partition(levels, [299, -300])[[299, -300]]
                ends.append((sizes[levels >= high].mean(), sizes[levels <= low].mean()))
        highest, lowest = np.median(ends, axis=0) if ends else (np.nan, np.nan)
        return float(highest), float(lowest)


def _in_steps(ascending: NDArray[np.float64]) -> bool:
    if len(ascending) < 200 or np.isclose(power := np.log10(ascending[0]), np.round(power)):
        return False
    if ascending.sum() / ascending[0] > 8e7:  # more likely two decimals, rescaled, than so many reads
        return False
    reads = ascending[ascending < 10.5 * ascending[0]] / ascending[0]
    return bool(len(reads) >= 50 and (np.abs(reads - np.round(reads)) < 0.1).mean() > 0.9)

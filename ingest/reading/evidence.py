"""The features of a table's values that show their scale and unit."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from cellbasis.core.expression import WHOLE_TRANSCRIPTOME
from cellbasis.core.genes import GeneTable
from cellbasis.ingest.reading.typical import LEAST_GENES, TypicalFit, fit_typical, typical_levels
from cellbasis.ingest.text.numeric_table import Values

SAMPLES_EXAMINED = 12
SILENT_FAMILIES = re.compile(r"^(?:OR\d+[A-Z]\d+|KRTAP\d+-\d+|IFNA\d+|CRY[BG][A-D]\d?)$", re.MULTILINE)
"""Smell receptors, hair keratins, alpha interferons and crystallins."""
MANY_SILENT_GENES = 40


@dataclass(frozen=True, eq=False)
class Evidence:
    """
    Attributes:
        values: Genes × a few samples that are not constant.
        levels, lengths: The typical TPM and the length of each row's gene, or NaN.
        silent_genes: How many rows are of `SILENT_FAMILIES`.
        real: Whether the rows are real genes or probes. Simulated values may have any shape.
    """

    values: NDArray[np.float64]
    levels: NDArray[np.float64]
    lengths: NDArray[np.float64]
    silent_genes: int
    real: bool

    @classmethod
    def gather(
        cls, values: Values, columns: list[str], symbols: list[str | None], table: GeneTable, real: bool
    ) -> Self:
        varied = np.flatnonzero(np.fmax.reduce(values, axis=0) > np.fmin.reduce(values, axis=0))
        # Chosen by name, so that the order of the columns cannot change a conclusion.
        by_name = sorted(varied, key=columns.__getitem__)
        chosen = by_name[:: -(-len(by_name) // SAMPLES_EXAMINED) or 1]
        silent_genes = len(SILENT_FAMILIES.findall("\n".join(filter(None, symbols))))
        return cls(
            values[:, chosen].astype(float), typical_levels(symbols), table.lengths_of(symbols), silent_genes, real
        )

    def unlogged(self, base: float, offset: float) -> Self:
        exponents = np.minimum(self.values, 100)  # a stray value must not overflow before it is named
        return replace(self, values=np.maximum(base**exponents - offset, 0))

    @cached_property
    def present(self) -> NDArray[np.float64]:
        return np.sort(self.values[~np.isnan(self.values)])

    @cached_property
    def positive(self) -> NDArray[np.float64]:
        return self.present[self.present > 0]

    @property
    def is_broad(self) -> bool:
        """Whether the values' shape reflects the platform, and not a choice of markers."""
        return self.is_whole_transcriptome or (self.real and np.isfinite(self.levels).sum() >= LEAST_GENES)

    @property
    def is_whole_transcriptome(self) -> bool:
        return self.real and len(self.values) >= WHOLE_TRANSCRIPTOME

    @property
    def totals(self) -> NDArray[np.float64]:
        return np.asarray(np.nansum(self.values, axis=0))

    @property
    def top(self) -> float:
        """A typical sample's highest value."""
        return float(np.median(np.nanmax(self.values, axis=0)))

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
        """Whether the values are whole numbers, but for a few. Rounded logs blur the upper half."""
        low = self.positive[: len(self.positive) // 2 + 1]
        return bool(len(low) and (np.abs(low - np.round(low)) < np.minimum(1e-3 * low, 0.05)).mean() > 0.95)

    @property
    def counted(self) -> bool:
        """Whether the lowest values of each sample are 1, 2, 3 … reads, times a factor that is not a rounding step."""
        return bool(np.mean([_in_steps(np.sort(column[column > 0])) for column in self.values.T]) > 0.5)

    @cached_property
    def fit(self) -> TypicalFit:
        return fit_typical(self.values, self.levels, self.lengths)

    @property
    def has_zeros(self) -> bool:
        """Whether some genes have no signal, or a single read. Arrays always report a background."""
        return bool(self.present.size) and self.share_below(1.5 if self.whole else 0.1) > 0.01

    @property
    def has_silent_genes(self) -> bool:
        """Whether the table lists genes that no cell expresses, as one that was filtered by level does not."""
        return self.silent_genes >= MANY_SILENT_GENES

    @property
    def is_per_million(self) -> bool:
        """Whether samples sum to about a million, less what a filter took."""
        totals = self.totals
        return bool((np.median(totals) > 0.75e6 and totals.max() < 1.02e6) or np.allclose(totals, 1e6, rtol=0.1))

    @property
    def faintest_length(self) -> float:
        """The natural log of how much longer than the rest a sample's faintest detected genes are.

        Short genes get the fewest reads, while division by length puts the one read of a long gene lowest.
        """
        known = np.isfinite(self.lengths)
        logs, excesses = np.log(self.lengths[known]), []
        for sample in self.values[known].T:
            levels, sizes = sample[sample > 0], logs[sample > 0]
            if len(levels):
                excesses.append(sizes[levels <= np.quantile(levels, 0.03)].mean() - sizes.mean())
        return float(np.median(excesses)) if excesses else np.nan


def _in_steps(ascending: NDArray[np.float64]) -> bool:
    if len(ascending) < 200 or np.isclose(power := np.log10(ascending[0]), np.round(power)):
        return False
    if ascending.sum() / ascending[0] > 8e7:  # more likely two decimals, rescaled, than so many reads
        return False
    reads = ascending[ascending < 10.5 * ascending[0]] / ascending[0]
    return bool(len(reads) >= 50 and (np.abs(reads - np.round(reads)) < 0.1).mean() > 0.9)

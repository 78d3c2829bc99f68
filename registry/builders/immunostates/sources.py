"""The usable samples of each dataset, read a few at a time and in an order that depends on no file's layout."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from cellbasis.core.errors import InputError, listing
from cellbasis.core.expression import Expression
from cellbasis.core.messages import Option
from cellbasis.core.reference import Reference

BLOCK_SAMPLES = 64
MOST_GENES_EXPECTED = 20_000
"""Tables with more rows than this add mostly silent genes, so they set no higher bar for the others."""


@dataclass(frozen=True, eq=False)
class Source:
    """
    Attributes:
        samples: A row per sorted sample, by name: its `position` in the table and its `cell_type`.
        breadth: How many genes the fullest of them measures.
        narrow: Whether that is under half of what the fullest dataset measures.
    """

    name: str
    data: Expression
    samples: pd.DataFrame
    breadth: int
    narrow: bool = False

    def only(self, cell_types: Collection[str]) -> Self:
        return replace(self, samples=self.samples[self.samples["cell_type"].isin(cell_types)])

    def rows(self, genes: pd.Index) -> np.ndarray:
        """The table's row for each gene, or -1."""
        places = genes.get_indexer(self.data.values.index)
        rows = np.full(len(genes), -1, np.int32)
        rows[places[places >= 0]] = np.flatnonzero(places >= 0)
        return rows

    def blocks(self, rows: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
        """A cell type, and `rows` × some of its samples: TPM or intensities, with NaN where nothing was measured."""
        by_gene, by_sample = self.data.tpm_factors()
        table = self.data.values.to_numpy().T
        precision = np.float32 if table.dtype == np.float32 and (by_sample == 1).all() else np.float64
        factors = np.where(rows >= 0, by_gene[rows], np.nan).astype(precision)
        cell_types, positions = self.samples["cell_type"].to_numpy(), self.samples["position"].to_numpy()
        for cell_type in sorted(set(cell_types)):
            own = positions[cell_types == cell_type]
            for start in range(0, len(own), BLOCK_SAMPLES):
                chosen = own[start : start + BLOCK_SAMPLES]
                block = table[chosen].take(rows, axis=1) * factors
                block *= by_sample[chosen, None].astype(precision)
                yield cell_type, block.T


def survey(reference: Reference, wanted: Collection[str] = ()) -> tuple[list[Source], list[str]]:
    """The datasets that hold sorted cells, by name, and notes on the samples that were passed over.

    Non-blood cells count only if they are of a type in `wanted`.
    """
    tree = reference.tree
    named = tree.partition(tree.types, [name for name in wanted if name in tree]) if wanted else {}
    sources, unsorted, blank = [], [], []
    for name, data in sorted(reference.datasets.items()):
        if data.unit is None:
            raise InputError(f"The unit of the dataset {name} is not known. Add it again with ", Option("unit"), ".")
        samples = data.samples[["cell_type"]].assign(position=np.arange(len(data.samples))).dropna().sort_index()
        is_sorted = np.array([tree.is_sorted(kind) or kind in named for kind in samples["cell_type"]], dtype=bool)
        unsorted += samples["cell_type"][~is_sorted].tolist()
        samples = samples[is_sorted]
        table = data.values.to_numpy()
        positions = samples["position"].to_numpy()
        varies = (np.fmax.reduce(table, axis=0) > np.fmin.reduce(table, axis=0))[positions]
        blank += [f"{sample} of {name}" for sample in samples.index[~varies]]
        if varies.any():
            gaps = min(np.count_nonzero(np.isnan(table[:, position])) for position in positions[varies])
            sources.append(Source(name, data, samples[varies], len(table) - int(gaps)))
    notes = [f"Left out as not sorted blood cells: {tally(unsorted)}."] if unsorted else []
    if blank:
        notes.append(f"Left out as empty or constant: {listing(blank)}.")
    fullest = min(max((source.breadth for source in sources), default=0), MOST_GENES_EXPECTED)
    return [replace(source, narrow=source.breadth < fullest / 2) for source in sources], notes


def all_genes(sources: Collection[Source]) -> pd.Index:
    """Every gene that any of the datasets names, sorted."""
    genes: set[str] = set()
    for source in sources:
        genes.update(source.data.values.index.tolist())
    return pd.Index(sorted(genes), name="gene")


def tally(cell_types: Collection[str]) -> str:
    """Each type with its number of samples, for a note."""
    counts = pd.Series(list(cell_types)).value_counts().sort_index()
    return ", ".join(f"{name} ({count:,} sample{'s' * (count != 1)})" for name, count in counts.items())

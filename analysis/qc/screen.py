"""A quick screen for datasets that may share samples, so that `find_repeats` need read only those.

It looks at a small probe of each dataset, which depends on no other and can be kept. It errs towards suspicion.
"""

import re
import zlib
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import pandas as pd

from cellbasis.analysis.qc.likeness import EXPRESSED_GENES, known_mean
from cellbasis.analysis.qc.repeats import ACCESSION, ACCESSION_COLUMNS
from cellbasis.core.expression import Expression

PROBE_FORMAT = 1
GENE_STRIDE = 16
"""One gene in so many is probed, by a hash of its name, so that every dataset picks the same ones."""
FEWEST_GENES = 50
FARTHEST_COPY, FARTHEST_ALONE = 0.12, 0.5
"""The SD of two samples' log2 ratios, beyond which they are no copy, or not one library if either has no replicates."""
LEAST_CORRELATION = 0.65
"""Of two samples' departures from their replicates, which no change of unit or pipeline alters."""

Probe = dict[str, np.ndarray]
"""Hashes of the `genes` probed, samples × those as `logs`, each sample's cell type as a number, and `accessions`."""


def probe(data: Expression) -> Probe:
    values = data.values.to_numpy()
    level = np.nansum(values[:, :: max(1, values.shape[1] // 8)], axis=1)
    least = np.partition(level, -EXPRESSED_GENES)[-EXPRESSED_GENES] if len(level) > EXPRESSED_GENES else 0
    codes = _codes("\n".join(data.values.index.tolist()))
    rows = np.flatnonzero((codes % GENE_STRIDE == 0) & (level >= least) & (level > 0))
    rows = rows[(values[rows] > 0).sum(axis=1) >= 0.9 * values.shape[1]]
    logs = np.log2(np.where(values[rows] > 0, values[rows], np.nan)).T
    columns = [data.samples[column] for column in data.samples if column.lower() in ACCESSION_COLUMNS]
    texts = [" ".join(map(str, cells)) for cells in zip(data.samples.index, *columns, strict=True)]
    return {
        "genes": codes[rows],
        "logs": np.where(np.isnan(logs), known_mean(logs, axis=0), logs).astype(np.float32),
        "types": pd.factorize(data.samples["cell_type"])[0],
        "accessions": np.array([found for text in texts for found in set(re.findall(ACCESSION, text.upper()))], str),
    }


class Screen:
    """The probes of several datasets, side by side."""

    def __init__(self, probes: Sequence[Probe]) -> None:
        genes = np.unique(np.concatenate([probed["genes"] for probed in probes]))
        sizes = [len(probed["logs"]) for probed in probes]
        self.accessions = [probed["accessions"].tolist() for probed in probes]
        self.owners = np.repeat(np.arange(len(probes)), sizes)
        self.has_gene = np.zeros((len(probes), len(genes)), np.float32)
        self.logs, self.departures = np.zeros((2, sum(sizes), len(genes)), np.float32)
        for place, probed in enumerate(probes):
            columns = np.searchsorted(genes, probed["genes"])
            if len(columns):
                logs = probed["logs"] - probed["logs"].mean(axis=1, keepdims=True)
                same_type = np.equal.outer(probed["types"], probed["types"])
                cells = np.ix_(self.owners == place, columns)
                self.has_gene[place, columns], self.logs[cells] = 1, logs
                self.departures[cells] = logs - same_type @ logs / same_type.sum(axis=1, keepdims=True)
        # Samples × datasets: each sample's sum over the genes that it shares with each.
        self.sums, self.squares, self.departure_squares = (
            table @ self.has_gene.T for table in (self.logs, self.logs**2, self.departures**2)
        )
        self.is_alone = np.count_nonzero(self.departures, axis=1) == 0
        self.shared_genes = self.has_gene @ self.has_gene.T

    def suspects(self, place: int) -> list[int]:
        """The datasets up to this one, itself included, that may hold a repeat of one of its samples."""
        start, end = np.searchsorted(self.owners, [place, place + 1])
        these, owners = slice(start, end), self.owners[:end]
        shared = self.shared_genes[place, owners]

        def sides(sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            """For each pair of samples, each one's sum over the genes that both have."""
            return sums[these, owners], sums[:end, place]

        genes = np.maximum(shared, 1)
        mean = np.subtract(*sides(self.sums)) / genes
        variance = (np.add(*sides(self.squares)) - 2 * self.logs[these] @ self.logs[:end].T) / genes - mean**2
        lengths = np.sqrt(np.multiply(*sides(self.departure_squares)))
        correlation = self.departures[these] @ self.departures[:end].T / (lengths + 1e-6)
        farthest = np.where(self.is_alone[these, None] | self.is_alone[:end], FARTHEST_ALONE, FARTHEST_COPY)
        alike = (variance < farthest**2) | (correlation > LEAST_CORRELATION)
        alike[:, these] = (variance[:, these] < FARTHEST_COPY**2) & ~np.eye(end - start, dtype=bool)
        found = set(owners[alike.any(axis=0) | (shared < FEWEST_GENES)].tolist())
        accessions = set(self.accessions[place])
        found.update(other for other in range(place) if not accessions.isdisjoint(self.accessions[other]))
        return sorted(found | {place} if len(accessions) < len(self.accessions[place]) else found)


@lru_cache(maxsize=4)  # datasets of one platform share their genes
def _codes(genes: str) -> np.ndarray:
    return np.array([zlib.crc32(gene) for gene in genes.encode().split(b"\n")], np.uint32)

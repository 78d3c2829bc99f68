"""The summarised datasets as studies, each with one profile for each column, or mixture of columns, that it holds."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd

from cellbasis.core.celltypes import CellTypeTree
from cellbasis.core.errors import InputError
from cellbasis.core.expression import WHOLE_TRANSCRIPTOME
from cellbasis.core.messages import Option
from cellbasis.registry.builders.weighted.summaries import Summaries, Summary


@dataclass(frozen=True, eq=False)
class Study:
    """
    Attributes:
        name: The dataset's, with the study's if the dataset holds more than one.
        profiles: Genes × the study's own cell types, linear.
        weights: How many studies each profile counts as: profiles × 1, or profiles × genes.
        summary: Where the profiles came from. None for a parent matrix.
        pooling: Profiles × the summary's rows: the share of each row in each profile.
    """

    dataset: str
    name: str
    on_arrays: bool
    profiles: pd.DataFrame
    weights: np.ndarray
    summary: Summary | None = None
    pooling: np.ndarray | None = None

    @property
    def is_parent(self) -> bool:
        return self.summary is None

    @property
    def is_whole(self) -> bool:
        """Whether it has a whole transcriptome, and not just chosen genes."""
        return len(self.profiles) >= WHOLE_TRANSCRIPTOME

    @property
    def samples(self) -> float:
        """How many lie behind the profiles. A parent is taken to have more than any dataset."""
        if self.summary is None or self.pooling is None:
            return np.inf
        return float(self.summary["replicates"][self.pooling.any(axis=0)].sum())

    def donor_variance(self, genes: np.ndarray) -> np.ndarray:
        """Profiles × the genes at these positions: that of the natural log between replicates, or NaN."""
        if self.summary is None or self.pooling is None:
            return np.full((self.profiles.shape[1], len(genes)), np.nan, np.float32)
        return _pooled(self.summary["donor_variance"].take(genes, axis=1).astype(np.float32), self.pooling)


def studies_of(summaries: Summaries, homes: Mapping[str, str]) -> list[Study]:
    """The profiles of the cell types in `homes`. Those with the same home are mixed in their usual shares."""

    @cache  # datasets of one platform share their genes
    def gene_index(text: bytes) -> pd.Index:
        return pd.Index(text.decode().split("\n"))

    studies = []
    for dataset, name, summary, rows in _by_study(summaries):
        labels = summary["cell_types"]
        rows = [row for row in rows if labels[row] in homes and (summary["medians"][row] > 0).any()]
        if not rows:
            continue
        unit = summary["unit"].item()
        if not unit:
            raise InputError(f"The unit of {name} is not known. Add the dataset again with ", Option("unit"), ".")
        cell_types = sorted({homes[labels[row]] for row in rows})
        pooling = np.zeros((len(cell_types), len(labels)), np.float32)
        weights = np.ones((len(cell_types), 1), np.float32)
        for place, home in enumerate(cell_types):
            members = [row for row in rows if homes[labels[row]] == home]
            pooling[place, members], weights[place] = _make_up(home, labels[members].tolist(), summaries.tree)
        genes = gene_index(summary["genes"].tobytes())
        profiles = pd.DataFrame(_pooled(summary["medians"], pooling).T, genes, cell_types, copy=False)
        studies.append(Study(dataset, name, unit == "intensity", profiles, weights, summary, pooling))
    return studies


def _make_up(home: str, labels: list[str], tree: CellTypeTree) -> tuple[np.ndarray, float]:
    """The share of each label in the profile of `home`, and what that profile counts for.

    Naive B cells alone say little of B cells, so a profile counts less the less of its type the labels cover.
    """
    percent = tree.usual_mixture(labels)
    if home in labels:  # it holds its subsets already, in their true shares
        return np.equal(labels, home).astype(float), 1.0
    covered = np.fmin(percent.sum() / tree.percent_of(home), 1.0)
    return percent / percent.sum(), float(covered**2)


def _pooled(rows: np.ndarray, pooling: np.ndarray) -> np.ndarray:
    """Means of `rows`, weighted by each row of `pooling`, that pass over NaN."""
    if (np.count_nonzero(pooling, axis=1) == 1).all():
        chosen = pooling.argmax(axis=1)
        return rows if np.array_equal(chosen, np.arange(len(rows))) else rows[chosen]
    measured = ~np.isnan(rows)
    totals = pooling @ measured.astype(np.float32)
    means: np.ndarray = pooling @ np.where(measured, rows, 0) / np.where(totals > 0, totals, np.nan)
    return means


def _by_study(summaries: Summaries) -> Iterator[tuple[str, str, Summary, list[int]]]:
    for name, summary in sorted(summaries.datasets.items()):
        parts = np.unique(summary["studies"])
        for part in parts:
            rows = np.flatnonzero(summary["studies"] == part).tolist()
            yield name, f"{name} ({part})" if len(parts) > 1 else name, summary, rows

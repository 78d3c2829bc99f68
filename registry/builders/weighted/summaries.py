"""The builder's first stage: each dataset reduced, by itself, to one profile per study and cell type.

A summary depends on nothing but its dataset, so a store can keep it, and a rebuild reads only what is new.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Self

import numpy as np
import pandas as pd

from cellbasis.analysis.qc.likeness import known_median
from cellbasis.core.biology import species_of
from cellbasis.core.celltypes import UNDESCRIBED, CellTypeTree
from cellbasis.core.expression import Expression, Reference
from cellbasis.core.messages import InputError, Option

SUMMARY_FORMAT = 4
"""Goes up whenever `summarise` would give another result, so that kept summaries are made again."""

GENES_IN_A_CELL = 20_000
MEAN_LEVEL = 50.0
"""Profiles are scaled so that the mean gene is at this level, which makes 1 about one transcript per million."""

MOST_UNDESCRIBED = 100
LEAST_CELLS, ENOUGH_CELLS = 20, 100

Summary = dict[str, np.ndarray]
"""Plain arrays. `unit` is empty if it is not known, and `genes` is UTF-8 with a name on each line. `studies`,
`cell_types` and `replicates` describe the rows of `medians` and of `donor_variance`, which is that of the natural log
between replicates. NaN is what was not measured. `clustered` is whether the samples are sums of single cells."""


@dataclass(frozen=True, eq=False)
class Summaries:
    """What the builder's second stage reads in place of a `Reference`."""

    datasets: Mapping[str, Summary]
    tree: CellTypeTree

    @classmethod
    def of(cls, reference: Reference) -> Self:
        return cls({name: summarise(data) for name, data in reference.datasets.items()}, reference.tree)

    @cached_property
    def cell_types(self) -> set[str]:
        """Every label that has samples, mixtures and cell lines included."""
        return {name for summary in self.datasets.values() for name in summary["cell_types"].tolist()}

    def by_study(self) -> Iterator[tuple[str, str, Summary, list[int]]]:
        """Each study's dataset, its own name, the summary that holds it, and its rows there."""
        for name, summary in sorted(self.datasets.items()):
            parts = np.unique(summary["studies"])
            for part in parts:
                rows = np.flatnonzero(summary["studies"] == part).tolist()
                yield name, f"{name} ({part})" if len(parts) > 1 else name, summary, rows


def summarise(data: Expression) -> Summary:
    """The median profile of each cell type. A `study` column in the sample sheet takes the dataset apart."""
    if not len(data.samples):
        return {}
    linear = data.tpm() if data.unit else data.values
    samples = linear.to_numpy().T
    sheet = data.samples.reindex(columns=["study", "cell_type", "label", "n_cells"])
    cells = pd.to_numeric(sheet["n_cells"], errors="coerce").to_numpy(float)
    groups = _groups(sheet, single_cells=bool((cells > 0).all()))
    medians = np.empty((len(groups), len(linear)), np.float32)
    variances = np.empty(medians.shape, np.float16)
    genes = "\n".join(map(str, linear.index.tolist())).encode()
    for row, (_, members) in enumerate(groups):
        replicates = _with_equal_totals(samples[members], _counted(genes))
        if (cells > 0).all():  # a sum of a few cells is mostly zeros, which would draw a median down
            medians[row] = _pooled(replicates, np.minimum(cells[members][None], ENOUGH_CELLS))[0]
            replicates = replicates[cells[members] >= LEAST_CELLS]
        else:
            medians[row] = known_median(replicates.T)[:, 0]
        variances[row] = _variance(replicates)
    return {
        "unit": np.array(data.unit or ""),
        "clustered": np.array((cells > 0).all() or data.unit == "umi"),
        "genes": np.frombuffer(genes, np.uint8),
        "studies": np.array([study for (study, _, _), _ in groups], str),
        "cell_types": np.array([cell_type for (_, cell_type, _), _ in groups], str),
        "replicates": np.array([len(members) for _, members in groups], int),
        "medians": medians,
        "donor_variance": variances,
    }


def _groups(sheet: pd.DataFrame, single_cells: bool) -> list[tuple[tuple[str, str, str], list[int]]]:
    """The samples that are replicates of each other. Tissues, cell lines and tumours are each of their own kind."""
    members = defaultdict(list)
    studies, labels = (sheet[part].astype(object).fillna("").tolist() for part in ("study", "label"))
    kinds = labels if single_cells else sheet.index.tolist()
    for place, (study, name, kind) in enumerate(zip(studies, sheet["cell_type"].tolist(), kinds, strict=True)):
        if pd.notna(name):
            members[study, name, str(kind) if name in UNDESCRIBED else ""].append(place)
    groups = sorted(members.items())
    examples = [group for group in groups if group[0][1] in UNDESCRIBED]
    step = 1 + max(len(examples) - 1, 0) // MOST_UNDESCRIBED
    return [group for group in groups if group[0][1] not in UNDESCRIBED] + examples[::step]


@lru_cache(maxsize=8)
def _counted(genes: bytes) -> np.ndarray:
    """Whether each gene counts towards a sample's total."""
    return ~species_of(gene_index(genes)).is_of_kind(gene_index(genes), "library")


def _with_equal_totals(replicates: np.ndarray, counted: np.ndarray) -> np.ndarray:
    """Replicates × genes, scaled by their totals over the `counted` genes that most have. An empty one is NaN."""
    values: np.ndarray = np.maximum(replicates, 0, dtype=np.float32, order="C")
    counts = (~np.isnan(values)).sum(axis=0)
    common = counted & (counts == counts.max())
    totals = np.nansum(values * common, axis=1, keepdims=True, dtype=float)
    wanted_total = MEAN_LEVEL * min(common.sum(), GENES_IN_A_CELL)
    values *= (wanted_total / np.where(totals > 0, totals, np.nan)).astype(np.float32)
    return values


def _variance(values: np.ndarray) -> np.ndarray:
    measured = ~np.isnan(values)
    counts = measured.sum(axis=0, dtype=np.float32)
    logs = np.log1p(np.where(measured, values, 0))
    deviations = (logs - logs.sum(axis=0) / np.maximum(counts, 1)) * measured
    variance: np.ndarray = (deviations**2).sum(axis=0) / np.where(counts > 1, counts - 1, np.nan)
    return variance


@dataclass(frozen=True, eq=False)
class Study:
    """
    Attributes:
        name: The dataset's, with the study's if the dataset holds more than one.
        profiles: Genes × the study's own cell types, linear.
        weights: How many studies each profile counts as: profiles × 1, or profiles × genes.
        is_parent: Whether it is the matrix that is being extended.
        summary: Where a dataset's profiles came from.
        pooling: Profiles × the summary's rows: the share of each row in each profile.
    """

    dataset: str
    name: str
    on_arrays: bool
    profiles: pd.DataFrame
    weights: np.ndarray
    is_parent: bool = False
    summary: Summary | None = None
    pooling: np.ndarray | None = None

    @property
    def is_lone(self) -> bool:
        """Whether it holds one cell type, which therefore cannot be told from its platform."""
        return len(self.profiles.columns) == 1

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
    studies = []
    for dataset, name, summary, rows in summaries.by_study():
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
        studies.append(Study(dataset, name, unit == "intensity", profiles, weights, False, summary, pooling))
    return studies


@lru_cache(maxsize=64)  # datasets of one platform share their genes, and an index keeps its table for look-ups
def gene_index(genes: bytes) -> pd.Index:
    return pd.Index(genes.decode().split("\n"))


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

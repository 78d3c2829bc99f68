"""Sorted samples from many datasets and platforms, quantile normalised as one pool without ever being one table."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import compress
from operator import add

import numpy as np
import pandas as pd

from cellbasis.core.expression import Expression, Reference
from cellbasis.core.messages import InputError, Option, listing
from cellbasis.core.options import Unit
from cellbasis.core.quantiles import map_to_target, mean_quantiles

BLOCK_SAMPLES = 64
MOST_GENES_EXPECTED = 20_000
"""Tables with more rows than this add mostly silent genes, so they set no higher bar for the others."""
MIN_DEVIATION = 0.1
"""In log2 units. Genes that are silent, or always ranked first, have almost no spread and would win on any gap."""
NEARLY_ALL = 0.9
"""A sample with this share of the fullest sample's genes is taken to have the whole distribution."""


@dataclass(frozen=True, eq=False)
class Source:
    """A dataset's usable samples, read a few at a time and in an order that depends on no file's layout.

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

    @property
    def unit(self) -> Unit:
        """That of its `blocks`."""
        return "intensity" if self.data.unit == "intensity" else "tpm"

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


def tally(cell_types: Collection[str]) -> str:
    """Each type with its number of samples, for a note."""
    counts = pd.Series(list(cell_types)).value_counts().sort_index()
    return ", ".join(f"{name} ({count:,} sample{'s' * (count != 1)})" for name, count in counts.items())


@dataclass(frozen=True, eq=False)
class Moments:
    """For each gene: its number of values, their mean (0 if there are none) and their summed squared deviations."""

    count: np.ndarray
    mean: np.ndarray
    squares: np.ndarray

    @staticmethod
    def of(values: np.ndarray) -> "Moments":
        """From genes × samples, with NaN for what was not measured."""
        measured = ~np.isnan(values)
        count = measured.sum(axis=1)
        mean = np.where(measured, values, 0).sum(axis=1) / np.maximum(count, 1)
        return Moments(count, mean, np.square(np.where(measured, values - mean[:, None], 0)).sum(axis=1))

    @staticmethod
    def merged(parts: Iterable["Moments"]) -> "Moments":
        return reduce(add, parts)

    def __add__(self, other: "Moments") -> "Moments":
        count, gap = self.count + other.count, other.mean - self.mean
        share = other.count / np.maximum(count, 1)
        return Moments(count, self.mean + gap * share, self.squares + other.squares + gap**2 * self.count * share)


def hedges_g(cases: Moments, controls: Moments) -> np.ndarray:
    """g = J (mean₁ − mean₀) / s, with s pooled over d = n₁ + n₀ − 2 degrees of freedom and J = 1 − 3 / (4d − 1).

    Hedges (1981). J is 0 at d = 1, so a gene with three values or fewer has no effect.
    """
    freedom = np.maximum(cases.count + controls.count - 2, 1)
    deviation = np.maximum(np.sqrt((cases.squares + controls.squares) / freedom), MIN_DEVIATION)
    effect: np.ndarray = (1 - 3 / (4 * freedom - 1)) * (cases.mean - controls.mean) / deviation
    return effect


@dataclass(frozen=True)
class PoolParameters:
    """
    Attributes:
        coverage: The share of every cell type's samples in which a gene must be measured.
        min_samples: The replicates that a cell type needs.
    """

    coverage: float = 0.5
    min_samples: int = 3

    def __post_init__(self) -> None:
        if not 0 < self.coverage <= 1:
            raise InputError(f"coverage is a share of samples, above 0 and at most 1, not {self.coverage}.")
        if self.min_samples < 1:
            raise InputError(f"min_samples must be at least 1, not {self.min_samples}.")


def assign_columns(
    sources: Sequence[Source],
    partition: Callable[[Collection[str]], dict[str, str]],
    min_samples: int,
    required: Collection[str] = (),
) -> tuple[dict[str, str], list[str]]:
    """The column for each sorted type, and notes on the types that get none.

    A column with too few samples is dropped, and so is one that only narrow datasets hold, unless half of the columns
    are like it. The rest are then partitioned again, since a broader type may no longer be in the way.
    """
    sampled = Counter(kind for source in sources for kind in source.samples["cell_type"])
    in_full = {kind for source in sources if not source.narrow for kind in source.samples["cell_type"]}
    present, notes = set(sampled), []
    while True:
        columns = partition(present)
        sizes = Counter(columns[kind] for kind in sampled.elements() if kind in columns)
        weak = {column for column, size in sizes.items() if size < min_samples}
        if short := sorted(weak.intersection(required)):
            found = tally([column for column in sizes.elements() if column in short])
            raise InputError(
                f"Too few replicates of {found}; a cell type needs {min_samples}. "
                "Add samples, leave the type out, or lower min_samples."
            )
        reason = f"with fewer than {min_samples} samples (min_samples)"
        if not weak:
            weak = set(sizes) - {columns[kind] for kind in in_full & columns.keys()} - set(required)
            reason = "because only datasets with few genes hold them, which would shrink the gene pool"
            if not weak or 2 * len(weak) >= len(sizes):
                break
        notes.append(f"Left out {reason}: {tally([column for column in sizes.elements() if column in weak])}.")
        present -= {kind for kind, column in columns.items() if column in weak}
    if homeless := [kind for kind in sampled.elements() if kind in present and kind not in columns]:
        notes.append(f"Left out as fitting no single column: {tally(homeless)}.")
    if len(sizes) < 2:
        raise InputError(
            f"At least two cell types are needed, and these datasets give: {listing(sizes) or 'none'}. "
            + " ".join([*notes, "Add datasets of sorted cells, with replicates."])
        )
    for column in sorted(sizes):
        if parts := sorted(kind for kind, home in columns.items() if home == column != kind):
            notes.append(f"Pooled into {column}: {', '.join(parts)}.")
    return columns, notes


class NormalisedPool:
    """Samples on the pool's common distribution, over the genes that enough of every column's samples measure.

    Normalising a dataset keeps each sample's ranks and the dataset's mean quantiles, so normalising the datasets and
    then the pool is done in one step. A sample that lacks many genes may hold only the well-expressed ones. It has no
    say in the distribution, and is mapped to the values that its own genes have in the fuller samples.

    Attributes:
        columns: The column of each sorted type that is pooled.
        means: Genes × columns, linear.
        moments: Of log2(value + 1), by column.
        unit: That of most of the samples that set the distribution.
    """

    def __init__(self, sources: Sequence[Source], columns: Mapping[str, str], coverage: float) -> None:
        self.columns = dict(columns)
        self.names = sorted(set(columns.values()))
        pooled = (replace(each, samples=each.samples[each.samples["cell_type"].isin(self.columns)]) for each in sources)
        self.sources = [source for source in pooled if len(source.samples)]
        self.notes: list[str] = []
        named = {gene for source in self.sources for gene in source.data.values.index.tolist()}
        every = pd.Index(sorted(named), name="gene")
        self._rows = [source.rows(every) for source in self.sources]
        covered = self._covered(len(every), coverage)
        self.genes = every[covered]
        if len(self.genes) < len(self.names):
            raise InputError(
                f"Only {len(self.genes):,} genes are measured in enough samples of every cell type. "
                "Check that the datasets name their genes alike, leave out those with few genes, or lower coverage."
            )
        for index, rows in enumerate(self._rows):
            self._rows[index] = rows[covered]
        sizes = [np.concatenate([_measured(block) for _, block in blocks]) for blocks in self._datasets()]
        all_narrow = all(source.narrow for source in self.sources)
        self._leaders = [all_narrow or not source.narrow for source in self.sources]
        self._enough = NEARLY_ALL * max(own.max() for own in compress(sizes, self._leaders))
        full = (block[:, whole] for _, block, whole in self._blocks())
        self._target = np.maximum(mean_quantiles(full, len(self.genes)), 0)
        votes, partial = Counter[Unit](), []
        for source, own, leads in zip(self.sources, sizes, self._leaders, strict=True):
            votes[source.unit] += int((own >= self._enough).sum()) * leads
            if not leads or own.min() < self._enough:
                partial.append(f"{source.name} ({own.min():,} genes)")
        self.unit: Unit = "intensity" if votes["intensity"] > votes["tpm"] else "tpm"
        self._samples = sum(map(len, sizes))
        self._normalise(bool(partial))
        self._describe(len(every), coverage, partial)

    def log_values(self, genes: pd.Index) -> tuple[np.ndarray, np.ndarray]:
        """Log2(value + 1) as `genes` × samples, and each sample's column."""
        rows = self.genes.get_indexer(genes)
        values = np.empty((len(rows), self._samples), np.float32)
        columns: list[str] = []
        for column, block, whole in self._blocks():
            mapped = np.empty((len(rows), len(whole)))
            mapped[:, whole] = map_to_target(block[:, whole], self._target, rows)
            mapped[:, ~whole] = _map_partial(block[:, ~whole], self._expected[column], rows)
            values[:, len(columns) : len(columns) + len(whole)] = np.log2(mapped + 1)
            columns += [column] * len(whole)
        return values, np.array(columns)

    def _normalise(self, has_partial: bool) -> None:
        """Full samples come first, since they show the value that each gene is expected to have in each column."""
        sums = {name: np.zeros(len(self.genes)) for name in self.names}
        self.moments = moments = dict.fromkeys(self.names, Moments.of(np.empty((len(self.genes), 0))))

        def add(column: str, mapped: np.ndarray) -> None:
            if mapped.size:
                sums[column] += np.nansum(mapped, axis=1)
                moments[column] += Moments.of(np.log2(mapped + 1))

        for column, block, whole in self._blocks():
            add(column, map_to_target(block[:, whole], self._target))
        overall = Moments.merged(moments.values())
        fallback = np.where(overall.count > 0, overall.mean, np.median(overall.mean[overall.count > 0]))
        typical = np.column_stack([np.where(own.count > 0, own.mean, fallback) for own in moments.values()])
        # Means spread less than samples do.
        self._expected = dict(zip(moments, map_to_target(typical, self._target).T, strict=True))
        if has_partial:
            for column, block, whole in self._blocks():
                add(column, _map_partial(block[:, ~whole], self._expected[column]))
        self.means = pd.DataFrame({name: sums[name] / moments[name].count for name in self.names}, index=self.genes)

    def _datasets(self) -> Iterator[Iterator[tuple[str, np.ndarray]]]:
        return (source.blocks(rows) for source, rows in zip(self.sources, self._rows, strict=True))

    def _blocks(self) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
        """A column, some of its samples before normalising, and which of those have the whole distribution."""
        for blocks, leads in zip(self._datasets(), self._leaders, strict=True):
            for kind, block in blocks:
                yield self.columns[kind], block, (_measured(block) >= self._enough) & leads

    def _covered(self, length: int, coverage: float) -> np.ndarray:
        """Narrow datasets are counted only for a column that no other dataset holds."""
        counts: dict[tuple[str, bool], np.ndarray] = {}
        sizes: Counter[tuple[str, bool]] = Counter()
        for source, blocks in zip(self.sources, self._datasets(), strict=True):
            for kind, block in blocks:
                key = self.columns[kind], source.narrow
                counts[key] = counts.get(key, 0) + block.shape[1] - np.isnan(block).sum(axis=1)
                sizes[key] += block.shape[1]
        covered = np.ones(length, bool)
        for name in self.names:
            key = name, (name, False) not in sizes
            covered &= counts[key] / sizes[key] >= coverage
        if limiting := [name for name in self.names if (name, False) not in sizes]:
            self.notes.append(f"The gene pool shrank, because only datasets with few genes hold {', '.join(limiting)}.")
        return covered

    def _describe(self, named: int, coverage: float, partial: list[str]) -> None:
        self.notes.append(
            f"Pooled {self._samples:,} samples. The gene pool holds {len(self.genes):,} of {named:,} genes: those "
            f"measured in at least {coverage:.0%} of every cell type's samples (coverage)."
        )
        if partial:
            self.notes.append(
                f"With few genes, or only part of the pool: {listing(partial, 10)}. Such samples count only for the "
                "genes that they hold, and had no say in the quantiles."
            )
        if len({source.unit for source in self.sources}) > 1:
            self.notes.append(f"Arrays and sequencing were pooled. The unit is recorded as {self.unit}.")


def _measured(block: np.ndarray) -> np.ndarray:
    return np.array([len(sample) - np.count_nonzero(np.isnan(sample)) for sample in block.T])


def _map_partial(block: np.ndarray, expected: np.ndarray, rows: np.ndarray | None = None) -> np.ndarray:
    """Map each sample to the distribution that `expected` has over the genes that the sample measures."""
    mapped = np.full((len(block) if rows is None else len(rows), block.shape[1]), np.nan, order="F")
    for index, sample in enumerate(block.T):
        if len(target := expected[~np.isnan(sample)]):
            mapped[:, [index]] = map_to_target(sample[:, None], target, rows)
    return mapped

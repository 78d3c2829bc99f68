"""Sorted datasets joined into the one table that the atlas and the ABIS builder work on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from cellbasis.analysis.stats.limma import LIBRARY_SIZE, DesignCells, fit_linear, tmm_factors
from cellbasis.core.celltypes import CellTypeTree
from cellbasis.core.expression import Expression, Reference
from cellbasis.core.messages import InputError, Note, Option, Verb, listing
from cellbasis.core.options import Level

MIXTURE = "mixture"
LEAST_COUNT = 4
LEAST_TPM = 1
LEAST_SAMPLES = 3
LEAST_GENES = 20
LARGE_CELLS = 30_000_000
"""A table with more values than this is held in single precision."""


@dataclass(frozen=True, eq=False)
class Pool:
    """Expressed genes × samples, in TPM. Arrays are scaled to the same total, so that thresholds mean the same.

    Attributes:
        tpm: NaN was not measured.
        samples: `dataset`, `sample`, `cell_type`, and `group`: the type that analyses report, missing for mixtures.
    """

    tpm: np.ndarray
    genes: pd.Index
    samples: pd.DataFrame
    tree: CellTypeTree
    on_arrays: bool
    notes: tuple[str, ...] = ()

    @property
    def groups(self) -> list[str]:
        """In the tree's order, which keeps relatives together."""
        place = {name: place for place, name in enumerate(self.tree.types)}
        return sorted(self.samples["group"].dropna().unique(), key=lambda name: (place.get(name, len(place)), name))

    def select(self, samples: pd.Series) -> Self:
        if samples.all():
            return self
        return replace(self, tpm=self.tpm[:, samples.to_numpy()], samples=self.samples[samples].reset_index(drop=True))

    def grouped(self, groups: Mapping[str, str]) -> Self:
        """With each sorted type in the group given for it, and those without one left out. Mixtures stay."""
        pool = replace(self, samples=self.samples.assign(group=self.samples["cell_type"].map(groups)))
        return pool.select(pool.samples["group"].notna() | self.samples["group"].isna())

    def at_level(self, level: Level | None) -> Self:
        if level is None:
            return self
        broader = self.tree.groups(self.groups, {name: name for name in self.groups}, level)
        return replace(self, samples=self.samples.assign(group=self.samples["group"].map(broader)))

    def sorted_only(self) -> Self:
        return self.select(self.samples["group"].notna())

    def complete(self) -> Self:
        """Only the genes that every sample measured."""
        whole = np.isfinite(self.tpm).all(axis=1)
        if whole.all():
            return self
        if whole.sum() < LEAST_GENES:
            raise InputError(
                f"Only {whole.sum()} expressed genes were measured in every sample. "
                "Choose datasets that share more with ",
                Option("datasets"),
                ".",
            )
        text = "Used the {used:,} of {genes:,} expressed genes that every sample measured."
        note = Note("complete_genes", text, used=whole.sum(), genes=len(whole))
        return replace(self, tpm=self.tpm[whole], genes=self.genes[whole], notes=(*self.notes, note))

    def tmm_scaled(self) -> Self:
        """TPM_TMM."""
        factors = tmm_factors(pd.DataFrame(self.tpm, columns=self.samples["sample"], copy=False), LIBRARY_SIZE)
        return replace(self, tpm=self.tpm / factors.to_numpy(dtype=self.tpm.dtype))

    @cached_property
    def logs(self) -> pd.DataFrame:
        """log2(TPM + 1), less each dataset's offset. Columns are the rows of `samples`."""
        logs = np.log2(self.tpm + 1)
        for dataset, offset in dataset_offsets(logs, self.samples, self.tree).items():
            logs[:, (self.samples["dataset"] == dataset).to_numpy()] -= offset.to_numpy()[:, None]
        return pd.DataFrame(logs, index=self.genes, copy=False)

    def mean_logs(self) -> pd.DataFrame:
        """Genes × groups."""
        return pd.DataFrame(
            {name: self.logs.loc[:, self.samples["group"] == name].mean(axis=1) for name in self.groups}
        )

    def medians(self, by: str = "group") -> pd.DataFrame:
        """Median TPM, genes × the values of a column of `samples`. Mixtures are left out."""
        members = self.samples.dropna(subset="group").groupby(by).groups
        medians = {name: pd.DataFrame(self.tpm[:, rows]).median(axis=1) for name, rows in members.items()}
        return pd.DataFrame(medians, dtype=float).set_axis(self.genes)


def pool_samples(reference: Reference, cell_types: Sequence[str] = ()) -> Pool:
    """The sorted samples, and any mixtures beside them. With `cell_types`, each joins the narrowest that covers it.

    A gene is expressed if it has a count of at least 4 (or, without counts, 1 TPM) in three samples. So that a type
    with fewer keeps its markers, all the samples of one type are enough.
    """
    tree = reference.tree
    present = {name for data in reference.datasets.values() for name in data.samples["cell_type"].dropna()}
    groups = reference.columns(cell_types) if cell_types else {name: name for name in present if tree.is_sorted(name)}
    wanted = {*groups, *(name for name in present if MIXTURE in tree.path(name))}
    datasets = {
        name: data for name, data in sorted(reference.datasets.items()) if data.samples["cell_type"].isin(groups).any()
    }
    if not datasets:
        raise InputError("These datasets hold no sorted blood cells. Add some with ", Verb("dataset add"), ".")
    if unknown := [name for name, data in datasets.items() if data.unit is None]:
        raise InputError(
            f"The unit of {listing(unknown)} is not known. Add it again with ", Option("unit"), ", or leave it out."
        )
    on_arrays = _breadth(datasets, groups, arrays=True) > _breadth(datasets, groups, arrays=False)
    notes = []
    if left := [name for name, data in datasets.items() if (data.unit == "intensity") != on_arrays]:
        notes.append(Note("other_scale", "Left out {names}: arrays and sequencing are not on one scale.", names=left))
        datasets = {name: data for name, data in datasets.items() if name not in left}
    taken = {name: data.samples["cell_type"].isin(wanted).to_numpy() for name, data in datasets.items()}
    samples = pd.concat(
        datasets[name].samples.loc[rows, ["cell_type"]].reset_index().assign(dataset=name)
        for name, rows in taken.items()
    ).reset_index(drop=True)[["dataset", "sample", "cell_type"]]
    samples["group"] = samples["cell_type"].map(groups)
    if lost := set(cell_types) - set(samples["group"]):
        raise InputError(
            f"Only arrays hold {listing(sorted(lost))}, and arrays cannot be pooled with sequencing. "
            "Choose datasets of one kind with ",
            Option("datasets"),
            ".",
        )

    genes = _expressed_genes(datasets, taken, samples["cell_type"].value_counts())
    tpm = np.full((len(genes), len(samples)), np.nan, "f4" if len(genes) * len(samples) > LARGE_CELLS else "f8", "F")
    for name, data in datasets.items():
        tpm[:, (samples["dataset"] == name).to_numpy()] = _per_million(data).loc[:, taken[name]].reindex(genes)
    if (empty := ~(tpm > 0).any(axis=0)).any():
        notes.append(Note("empty", "Left out {samples}, which express no gene.", samples=samples["sample"][empty]))
    if len(datasets) > 1:
        text = "Pooled {count} datasets, allowing each an offset per gene where shared types show one."
        notes.append(Note("pooled", text, count=len(datasets)))
    return Pool(tpm, genes, samples, tree, on_arrays, tuple(notes)).select(pd.Series(~empty))


def _breadth(datasets: dict[str, Expression], groups: Mapping[str, str], arrays: bool) -> int:
    """How many types the arrays, or the sequenced datasets, cover. Only the broader of the two is used."""
    chosen = (data for data in datasets.values() if (data.unit == "intensity") == arrays)
    return len({groups.get(name) for data in chosen for name in data.samples["cell_type"]} - {None})


def _expressed_genes(datasets: dict[str, Expression], taken: dict[str, np.ndarray], sizes: pd.Series) -> pd.Index:
    anywhere = pd.Series(dtype=float)
    in_small_types = dict.fromkeys(sizes.index[sizes < LEAST_SAMPLES], anywhere)
    for name, data in datasets.items():
        detected = _per_million(data) >= LEAST_TPM
        if data.unit in ("counts", "umi"):
            detected = data.values.loc[detected.index] >= LEAST_COUNT
        anywhere = anywhere.add(detected.loc[:, taken[name]].sum(axis=1), fill_value=0)
        for small in in_small_types.keys() & set(data.samples["cell_type"]):
            found = detected.loc[:, data.samples["cell_type"] == small].sum(axis=1)
            in_small_types[small] = in_small_types[small].add(found, fill_value=0)
    genes = set(anywhere.index[anywhere >= LEAST_SAMPLES])
    genes = genes.union(*(found.index[found == sizes[name]] for name, found in in_small_types.items()))
    if len(genes) < LEAST_GENES:
        raise InputError(f"Only {len(genes)} genes are expressed in these samples. Give tables of all genes.")
    return pd.Index(sorted(genes), name="gene")


def _per_million(data: Expression) -> pd.DataFrame:
    values = data.tpm()
    values = values.mask(values < 0, 0) if (values.to_numpy() < 0).any() else values
    return values * (1e6 / values.sum().replace(0, 1)) if data.unit == "intensity" else values


def dataset_offsets(logs: np.ndarray, samples: pd.DataFrame, tree: CellTypeTree) -> pd.DataFrame:
    """Genes × datasets, from the model log expression = cell type + dataset. Their mean over the samples is 0.

    Datasets are linked by identical types first. Those still apart are linked by broad class (naive B cells in one,
    B cells in another), unless they hold one class only: its markers would then be taken for the offset.
    """
    block, datasets = pd.factorize(samples["dataset"])
    if len(datasets) == 1:
        return pd.DataFrame()
    group, cell_types = pd.factorize(samples["cell_type"])
    cells = DesignCells.of(logs, group, block)
    offsets = _effects(cells)

    part = cells.components()[cells.block]
    broad = pd.factorize(cell_types.map(lambda name: tree.at_level(name, "broad")))[0][cells.group]
    varied = (pd.Series(broad).groupby(part).transform("nunique") > 1).to_numpy()
    if len(set(part[varied])) > 1:
        classes, parts = pd.factorize(broad[varied])[0], pd.factorize(part[varied])[0]
        offsets[:, varied] += _effects(replace(cells, mean=cells.mean - offsets).columns(varied, classes, parts))

    offsets -= ((offsets * cells.count).sum(axis=1) / cells.count.sum(axis=1).clip(1))[:, None]
    return pd.DataFrame(offsets[:, np.unique(cells.block, return_index=True)[1]], columns=datasets)


def _effects(cells: DesignCells) -> np.ndarray:
    """Each cell's block effect, centred within the blocks that are linked. It is 0 for a gene that cannot show it."""
    effects = np.zeros_like(cells.mean)
    part = cells.components()[cells.block]
    for members in (part == number for number in np.unique(part)):
        group, block = (pd.factorize(codes[members])[0] for codes in (cells.group, cells.block))
        connected = cells.columns(members, group, block)
        if (genes := connected.estimable()).any():
            found = fit_linear(connected.rows(genes)).blocks[:, block]
            effects[np.ix_(genes, members)] = found - np.average(found, weights=connected.count[genes], axis=1)[:, None]
    return effects


def unit_ranks(values: np.ndarray) -> np.ndarray:
    """Each row's ranks, centred and of length 1, so that the product of two rows is their Spearman correlation."""
    ranks = pd.DataFrame(values).rank(axis=1).to_numpy() - (values.shape[1] + 1) / 2
    lengths = np.linalg.norm(ranks, axis=1, keepdims=True)
    return np.asarray(ranks / np.where(lengths > 0, lengths, 1.0))

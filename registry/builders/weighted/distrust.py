"""What cells with no column express, learnt from bulk tissues, tumours, cell lines and other non-blood cells.

An organ holds immune cells and stroma too, and a single-cell cluster holds their ambient RNA. So each example is first
relieved of as much of each column as that column's own markers allow.
"""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from cellbasis.core.celltypes import UNDESCRIBED, CellTypeTree
from cellbasis.registry.builders.weighted.markers import OFFSET
from cellbasis.registry.builders.weighted.summaries import Summaries

STEADY_LEVEL, STEADY_SD = 10.0, 0.5
"""Genes above this level in every column, and within this SD of natural logs, put examples on the columns' scale."""
FEWEST_STEADY_GENES = 20
OWN_GENES, OWN_QUANTILE = 40, 0.35
"""A column's share of an example is this quantile over its most specific genes. Other cells can only raise them."""
MOST_EXPLAINED = 0.7
"""An example that the columns explain beyond this share, such as a lymph node, says little about anything else."""
SLACK = 2.0
"""Only what is beyond this multiple of the expected level counts as an excess: platforms differ by as much."""
LOW_QUANTILE = 0.1
ASSUMED_VARIANCE, LEAST_VARIANCE, MOST_VARIANCE = 1.0, 0.05, 3.0
ASSUMED_EXCESS = 0.1
"""For a gene that no example measured, as a share of its highest column."""


def examples_of(summaries: Summaries, homes: Mapping[str, str]) -> pd.DataFrame:
    """Genes × the profiles that have no column and are not of blood."""
    tree, tables = summaries.tree, []
    labels = [name for name in summaries.cell_types if name not in homes]
    wanted = [name for name in labels if tree.is_non_blood(name) or set(tree.path(name)) & set(UNDESCRIBED)]
    for _, summary in sorted(summaries.datasets.items()):
        rows = np.isin(summary["cell_types"], wanted)
        if not rows.any():
            continue
        table = pd.DataFrame(summary["medians"][rows].T, summary["genes"].tobytes().decode().split("\n"))
        if summary["unit"].item() == "intensity":  # about half of an array's genes show only its background
            table = (table - table.median()).clip(lower=0.0)
        tables.append(table)
    return pd.concat(tables, axis=1, ignore_index=True) if tables else pd.DataFrame()


def unknown_levels(
    examples: pd.DataFrame, columns: pd.DataFrame, tree: CellTypeTree, known: pd.Index | None = None
) -> pd.DataFrame:
    """By gene, what is left of genes × `examples` beside genes × `columns`, on the scale of the columns.

    `typical` is its median, and `low` a level that nearly all examples and non-blood columns reach. `excess` is the
    root mean square of what goes far beyond the typical, so one organ in fifty is enough to distrust a gene. `variance`
    is that of the natural log, and `examples` counts those that measured the gene. If only some genes are `known` in
    each column, they alone set the scale and the shares.
    """
    profiles, observed = columns.to_numpy(), examples.reindex(columns.index).to_numpy(float)
    rows = np.ones(len(columns), bool) if known is None else columns.index.isin(known)
    gains = _gains(observed[rows], columns[rows], tree)
    observed = observed[:, gains > 0] / gains[gains > 0]
    shares = _shares(observed[rows], profiles[rows])
    useful = shares.sum(axis=0) < MOST_EXPLAINED
    observed, shares = observed[:, useful], shares[:, useful]
    explained = profiles @ shares
    rest = pd.DataFrame(np.maximum(observed - explained, 0) / (1 - shares.sum(axis=0)), columns.index)
    typical = rest.median(axis=1).fillna(columns.min(axis=1))
    beyond = pd.DataFrame(np.maximum(observed - SLACK * (explained + typical.to_numpy()[:, None]), 0), columns.index)
    variance = pd.DataFrame(np.log(observed + OFFSET), columns.index).var(axis=1).fillna(ASSUMED_VARIANCE)
    non_blood = np.hstack([observed, columns[_non_blood(columns, tree)]])
    return pd.DataFrame(
        {
            "typical": typical,
            "low": _quantile_by_row(non_blood, LOW_QUANTILE),
            "excess": ((beyond**2).mean(axis=1) ** 0.5).fillna(ASSUMED_EXCESS * columns.max(axis=1)),
            "variance": variance.clip(upper=MOST_VARIANCE) + LEAST_VARIANCE,
            "examples": rest.count(axis=1).astype(float),
        }
    ).astype(float)


def assumed_levels(columns: pd.DataFrame, tree: CellTypeTree) -> pd.DataFrame:
    """With no example: cells that express what all the non-blood columns share or, short of two, what all share."""
    non_blood = _non_blood(columns, tree)
    lowest = columns[non_blood if len(non_blood) > 1 else columns.columns].min(axis=1)
    typical = lowest / _gains(lowest.to_numpy()[:, None], columns, tree)
    variance = np.log(columns + OFFSET).var(axis=1).clip(upper=ASSUMED_VARIANCE) + LEAST_VARIANCE
    excess = ASSUMED_EXCESS * columns.median(axis=1)
    return pd.DataFrame({"typical": typical, "low": typical, "excess": excess, "variance": variance, "examples": 0.0})


def pooled_levels(old: pd.DataFrame, new: pd.DataFrame, weight: float) -> pd.DataFrame:
    """`old`, which counts `weight` times as much, moved towards `new` wherever that has examples."""
    share = (new["examples"].reindex(old.index) > 0) / (1 + weight)
    new = new.reindex_like(old).fillna(old)
    pooled = old.mul(1 - share, axis=0) + new.mul(share, axis=0)
    return pooled.assign(excess=np.sqrt((1 - share) * old["excess"] ** 2 + share * new["excess"] ** 2))


def _quantile_by_row(values: np.ndarray, quantile: float) -> np.ndarray:
    """Of what is not NaN, or 0. NumPy's own takes the rows one at a time."""
    ascending = np.sort(np.column_stack([values, np.full(len(values), np.nan)]))
    ranks = (quantile * np.isfinite(values).sum(axis=1, keepdims=True)).astype(int)
    found: np.ndarray = np.nan_to_num(np.take_along_axis(ascending, ranks, axis=1)[:, 0])
    return found


def _non_blood(columns: pd.DataFrame, tree: CellTypeTree) -> list[str]:
    return [name for name in columns.columns if name in tree and tree.is_non_blood(name)]


def _gains(examples: np.ndarray, columns: pd.DataFrame, tree: CellTypeTree) -> np.ndarray:
    """Each example's housekeeping mRNA over that of the non-blood columns. A total would follow albumin instead."""
    lowest = columns.min(axis=1)
    steady = (lowest > STEADY_LEVEL) & (np.log(columns + 1).std(axis=1, ddof=0) < STEADY_SD)
    if steady.sum() < FEWEST_STEADY_GENES:
        steady = lowest >= lowest.median()
    level = columns.loc[steady, _non_blood(columns, tree) or columns.columns].median(axis=1)
    return _quantile_by_row(examples[steady.to_numpy()].T / level.to_numpy(), 0.5)


def _shares(examples: np.ndarray, profiles: np.ndarray) -> np.ndarray:
    """Columns × examples: about the most of each column that the example can hold."""
    shares = []
    for place, profile in enumerate(profiles.T):
        specificity = profile / (np.delete(profiles, place, axis=1).max(axis=1) + OFFSET)
        specific = np.argsort(-specificity, kind="stable")[:OWN_GENES]
        shares.append(_quantile_by_row(examples[specific].T / profile[specific], OWN_QUANTILE))
    return np.array(shares)

"""Finding stored copies of samples by their values, whatever they are called and however they are scaled."""

import zlib
from collections import defaultdict
from collections.abc import Collection

import numpy as np
import pandas as pd
import sqlalchemy as sa

from cellbasis.registry.store.database import Transaction
from cellbasis.registry.store.schema import double_rows, matrices, single_rows

PANEL_GENES = 80
FEWEST_GENES = 20
FEWEST_SAMPLES = 3
SAME_DEVIATIONS = 0.99
SAME_WITHIN = 0.005
"""Root mean square of the log ratios. Rounding well-expressed genes stays below it, and a second library far above."""
NEAR_WITHIN = 0.04
"""Rounding to two digits, or log2 values to one decimal, gives 0.02."""


def stored_copies(
    transaction: Transaction, values: pd.DataFrame, tables: Collection[int], within: float = SAME_WITHIN
) -> dict[int, list[tuple[str, str, float]]]:
    """For each of these tables that has any: a sample of `values`, the table's copy of it, and their distance."""
    if not tables:
        return {}
    panel = _panel(values)
    rows = defaultdict(list)
    for table in (single_rows, double_rows):
        query = sa.select(*table.c["matrix_id", "gene", "amounts"])
        for row in transaction.rows(query.where(table.c.matrix_id.in_(tables), table.c.gene.in_(panel.index.tolist()))):
            rows[row["matrix_id"]].append(row)
    found = {}
    for table_row in transaction.rows(sa.select(*matrices.c["id", "samples"]).where(matrices.c.id.in_(list(rows)))):
        genes, amounts = ([row[part] for row in rows[table_row["id"]]] for part in ("gene", "amounts"))
        stored = pd.DataFrame(amounts, genes, table_row["samples"], float).groupby(level=0).mean()
        if len(stored) >= FEWEST_GENES and (pairs := _proportional(panel.loc[stored.index], stored, within)):
            found[table_row["id"]] = pairs
    return found


def _panel(values: pd.DataFrame) -> pd.DataFrame:
    """Well-expressed genes, chosen by a hash of the name so that the order of rows plays no part."""
    lowest = values.min(axis=1).groupby(level=0).mean()
    expressed = lowest[lowest > 0]
    candidates = expressed.nlargest(max(PANEL_GENES, len(expressed) // 4)) if len(expressed) >= FEWEST_GENES else lowest
    genes = sorted(candidates.index, key=lambda gene: zlib.crc32(gene.encode()))[:PANEL_GENES]
    return values[values.index.isin(genes)].groupby(level=0).mean()


def _proportional(given: pd.DataFrame, stored: pd.DataFrame, within: float) -> list[tuple[str, str, float]]:
    first, second = _centred_logs(given), _centred_logs(stored)
    spread = (first**2).mean(axis=0)[:, None]
    distances = np.sqrt((spread + (second**2).mean(axis=0) - 2 * first.T @ second / len(first)).clip(0))
    is_copy = (distances < within) & (spread > 100 * SAME_WITHIN**2)  # flat samples are all alike
    return [(given.columns[row], stored.columns[at], distances[row, at]) for row, at in np.argwhere(is_copy)]


def _centred_logs(values: pd.DataFrame) -> np.ndarray:
    amounts = np.nan_to_num(values.to_numpy(float)).clip(0)
    logs = np.log(amounts / (amounts.mean(axis=0) + 1e-300) + 1e-6)
    return np.asarray(logs - logs.mean(axis=0))


def requantified(first: pd.DataFrame, second: pd.DataFrame) -> list[str]:
    """The samples that both tables name and that stand out from the rest alike, as in counts and TPM of one cohort."""
    samples = first.columns.intersection(second.columns)
    if len(samples) < FEWEST_SAMPLES:
        return []
    tables = [table[samples].groupby(level=0).mean() for table in (first, second)]
    both = pd.concat(tables, axis=1, join="inner")
    expressed = both[both.min(axis=1, skipna=False) > 0]
    if len(expressed) < FEWEST_GENES:
        return []
    logs = [_centred_logs(table.loc[expressed.index]) for table in tables]
    one, other = (table - table.mean(axis=1, keepdims=True) for table in logs)
    scale = np.sqrt((one**2).sum(axis=0) * (other**2).sum(axis=0))
    return list(samples[(one * other).sum(axis=0) > SAME_DEVIATIONS * scale])

"""Rows that name the same gene."""

import numpy as np
import pandas as pd

from cellbasis.ingest.text.numeric_table import BLOCK_CELLS, Values, keep_rows


def sum_duplicates(values: Values, genes: pd.Index) -> tuple[Values, pd.Index]:
    """Add each gene's rows into its first, in place. Terms are sorted, so row order changes not even the last bit."""
    codes, distinct = genes.factorize()
    order, sizes = np.argsort(codes, kind="stable"), np.bincount(codes)
    starts = np.cumsum(sizes) - sizes
    for size in np.unique(sizes[sizes > 1]):
        groups = order[starts[sizes == size, None] + np.arange(size)]
        step = max(1, BLOCK_CELLS // (size * values.shape[1]))
        for start in range(0, len(groups), step):
            rows = groups[start : start + step]
            terms = np.sort(values[rows], axis=1)
            values[rows[:, 0]] = np.where(np.isnan(terms[:, 0]), np.nan, np.nancumsum(terms, axis=1)[:, -1])
    return keep_rows(values, ~genes.duplicated()), distinct

"""What joining tables does to them: rows that are copied, and genes that have several rows."""

from itertools import compress

import numpy as np
import pandas as pd

from cellbasis.core.notes import Note
from cellbasis.ingest.text.matrix import BLOCK_CELLS, Values, keep_rows


def without_copies(values: Values, ids: list[str]) -> tuple[Values, list[str], list[Note]]:
    """Drop, in place, each row that repeats both the identifier and the values of an earlier one."""
    keep, first = np.ones(len(ids), bool), dict[tuple[str, int], int]()
    for row in np.flatnonzero(pd.Index(ids).duplicated(keep=False)).tolist():
        twin = first.setdefault((ids[row], hash(values[row].tobytes())), row)
        keep[row] = twin == row
    template = "Counted identical copies of a row once. Dropped {count:,}, such as {genes}."
    notes = [Note("copied_rows", template, count=(~keep).sum(), genes=sorted(set(compress(ids, ~keep)))[:3])]
    return keep_rows(values, keep), list(compress(ids, keep)), [] if keep.all() else notes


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

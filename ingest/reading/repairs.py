"""What joining tables does to them: copied rows, genes with several rows, and absent genes that became zeros."""

from collections.abc import Callable
from itertools import compress

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cellbasis.core.messages import Note, Weight
from cellbasis.ingest.reading.evidence import LEAST_TYPICAL_GENES, Reference
from cellbasis.ingest.reading.scale import LOG_CEILING
from cellbasis.ingest.text.matrix import BLOCK_CELLS, Values, keep_rows, row_blocks

LEAST_FILLED = 0.01
"""The share of typical genes that an annotation's faults may leave at zero. A lone sample is allowed twice as many."""
SAME_TYPICAL_ZEROS, SAME_ZEROS = 0.1, 0.03
"""The share of their zeros in which two samples of a filled batch may differ: among typical genes, and among all."""
GENES_EXAMINED, NEIGHBOURS = 6000, 30
FAINT = 0.1
"""The lowest share of a sample's detected genes. With enough reads, hardly a typical gene is among them."""
RUNNING_OUT = 0.02
"""Of a typical gene's level. Where faint genes are lower than this, no filter that matters has cut them off."""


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


def blank_filled_zeros(values: Values, samples: list[str], symbols: list[str | None]) -> list[Note]:
    """Make missing, in place, the zeros that stand for genes which a batch of samples never had.

    Reads run out gradually and at random. So zeros were filled in where typical genes are either zero or far above the
    faintest genes, and where samples have all but the same zeros.
    """
    names = pd.Index(symbols, dtype=object)
    typical = np.flatnonzero(names.isin(Reference.builtin().levels) & ~names.duplicated(keep=False))
    if len(typical) < LEAST_TYPICAL_GENES:
        return []
    spread = np.arange(0, len(values), 1 + len(values) // GENES_EXAMINED)
    some = values[spread[::10]]
    lowest = np.fmin.reduce(some, axis=None)
    zero = lowest if lowest < 0 and (some == lowest).mean() > max(0.01, (some == 0).mean()) else 0  # log(0 + offset)

    def is_abrupt(column: int) -> bool:
        every, high = values[spread, column], values[typical, column]
        is_enough = (high == zero).mean() > 2 * LEAST_FILLED
        every, high = (part[(part != zero) & ~np.isnan(part)] for part in (every, high))
        is_enough &= min(len(every), len(high)) > 100
        return bool(is_enough and (high <= np.quantile(every, FAINT)).mean() < FAINT / 10)

    def is_cut_off(column: int) -> bool:
        """Samples that were simulated from one library share their zeros too, but have its faint genes."""
        every, usual = values[spread, column], np.nanmedian(values[typical, column])
        faint = np.nanquantile(every[every != zero], FAINT)
        is_logged = np.fmax.reduce(every) < LOG_CEILING
        return bool(2**faint - 2**zero > RUNNING_OUT * 2**usual if is_logged else faint > RUNNING_OUT * usual)

    batches = _batches(values, typical, zero, SAME_TYPICAL_ZEROS, is_abrupt)
    taken = {column for batch in batches for column in batch}
    alike = _batches(values, spread, zero, SAME_ZEROS)
    batches += [batch for batch in alike if taken.isdisjoint(batch) and is_cut_off(batch[0])]
    notes = []
    for batch in batches:
        count = 0
        for block in row_blocks(values):
            part = values[block][:, batch]
            is_filled = ((part == zero) | np.isnan(part)).all(axis=1) & (part == zero).any(axis=1)
            values[block][np.ix_(is_filled, batch)] = np.nan
            count += is_filled.sum()
        template = (
            "In {samples}, genes that were absent seem to have been filled in with zeros. So the {count:,} genes that "
            "are zero throughout {samples:that sample|those samples} count as not measured."
        )
        notes.append(Note("filled_zeros", template, Weight.WARNING, samples=[samples[at] for at in batch], count=count))
    return notes


def _batches(
    values: Values,
    rows: NDArray[np.intp],
    zero: float,
    tolerance: float,
    is_proven: Callable[[int], bool] | None = None,
) -> list[list[int]]:
    """Groups of samples that have the same zeros in these rows. A sample alone, or with its copies, needs a proof."""
    parts = (rows[start : start + 64] for start in range(0, len(rows), 64))
    patterns = np.concatenate([np.packbits(values[part] == zero, axis=0) for part in parts]).T.copy()
    counts = np.bitwise_count(patterns).sum(axis=1)
    allowed = tolerance * np.minimum(counts, len(rows) - counts)
    order = np.argsort(counts, kind="stable")
    order = order[(counts[order] > LEAST_FILLED * len(rows)) & (counts[order] < len(rows) - 100)]
    is_free, batches = np.ones(len(counts), bool), []

    def alike(column: int, others: NDArray[np.intp]) -> list[int]:
        differences = np.bitwise_count(patterns[others] ^ patterns[column]).sum(axis=1)
        return list(others[is_free[others] & (differences <= allowed[column])].tolist())

    for at, column in enumerate(order.tolist()):
        # Samples of one batch have about as many zeros, and so are neighbours in this order.
        twins = alike(column, order[at + 1 : at + NEIGHBOURS])
        has_twin = any((np.abs(values[rows, other] - values[rows, column]) > 0).any() for other in twins)
        if is_free[column] and (has_twin or (is_proven and is_proven(column))):
            batches.append(sorted(alike(column, order)))
            is_free[batches[-1]] = False
    return batches

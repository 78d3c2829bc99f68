"""From a table of all genes to the values that a solver fits. A large table is never copied whole."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from cellbasis.core.expression import COUNTED_UNITS, Expression
from cellbasis.core.progress import Progress
from cellbasis.core.quantiles import map_to_target, mean_quantiles
from cellbasis.deconv.parallel import chunks
from cellbasis.deconv.preparation.conversion import Conversion
from cellbasis.deconv.protocols import Protocol
from cellbasis.deconv.solvers.interface import Floats, Mask

BLOCK_CELLS = 4_000_000


def gene_values(expression: Expression, genes: pd.Index, protocol: Protocol, conversion: Conversion) -> Floats:
    """Samples × `genes`, in the basis's unit, with probes combined and NaN for what the table lacks."""
    table = _converted(expression, genes, protocol, conversion).reindex(genes)
    return np.ascontiguousarray(table.to_numpy().T, dtype=float)


def per_transcript(expression: Expression, genes: pd.Index) -> Floats:
    """Samples × `genes`, divided by relative length if the unit is known to grow with it."""
    rows = expression.values.loc[expression.values.index.isin(genes)]
    values = np.ascontiguousarray(Expression(rows, None).by_gene().values.reindex(genes).to_numpy().T, dtype=float)
    if expression.unit in COUNTED_UNITS and expression.lengths is not None:
        values = values / expression.lengths.reindex(genes).to_numpy(float) * expression.lengths.median()
    return values


def is_flat(expression: Expression, rows: Mask) -> Mask:
    """Whether each sample has one value in all of `rows`. Division by gene length would hide that."""
    return ~varies(expression.values.loc[rows].to_numpy().T)


def varies(samples: Floats) -> Mask:
    """Whether each row holds at least two values that differ by more than rounding."""
    high, low = np.fmax.reduce(samples, axis=1), np.fmin.reduce(samples, axis=1)
    differs: Mask = high - low > 1e-12 * np.abs(high)
    return differs


def cohort_normalised(
    expression: Expression,
    samples: np.ndarray,
    genes: pd.Index,
    protocol: Protocol,
    conversion: Conversion,
    progress: Progress,
) -> Floats:
    """`samples` (positions) × `genes`, after quantile normalising those samples over all their genes."""
    parts = chunks(len(samples), max(1, BLOCK_CELLS // len(expression.values)))

    def converted(part: slice) -> pd.DataFrame:
        block = Expression(expression.values.iloc[:, samples[part]], expression.unit, lengths=expression.lengths)
        return _converted(block, None, protocol, conversion)

    def blocks(done: int) -> Iterator[np.ndarray]:
        for step, part in enumerate(parts, done + 1):
            yield converted(part).to_numpy()
            progress("Normalising quantiles", step, 2 * len(parts))

    every_gene = converted(slice(1)).index
    target = mean_quantiles(blocks(0), len(every_gene))
    rows = every_gene.get_indexer(genes)
    return np.concatenate([map_to_target(block, target, rows).T for block in blocks(len(parts))])


def standardised(x: Floats, y: Floats) -> tuple[Floats, Floats]:
    """The basis as one block, and each sample alone, with mean 0 and standard deviation (n − 1) of 1."""
    y = np.ascontiguousarray(y)
    return (x - x.mean()) / x.std(ddof=1), (y - y.mean(axis=1, keepdims=True)) / y.std(axis=1, ddof=1, keepdims=True)


def _converted(
    expression: Expression, genes: pd.Index | None, protocol: Protocol, conversion: Conversion
) -> pd.DataFrame:
    return Expression(conversion.apply(expression, genes), None).by_gene(protocol.probes).values

"""Fitting a table to the typical levels of genes that every human cell expresses.

    log value = constant + power × log(typical TPM) + length_exponent × log(length)

Linear RNA-seq has a power near 1, whatever its unit, tissue or filter. Arrays compress it. A wrong log base multiplies
it by 0.3, 0.69, 1.44 or more. The length exponent is near 0 for TPM and near 1 for read counts.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

LEAST_GENES = 200


@dataclass(frozen=True)
class TypicalFit:
    """Medians over samples. NaN where the table has too few of the genes.

    Attributes:
        scatter: The SD of the residuals, over the power.
    """

    power: float
    length_exponent: float
    scatter: float


def typical_levels(symbols: Sequence[str | None]) -> Floats:
    """Each gene's typical TPM, or NaN for a gene that has none."""
    levels = _levels()
    return np.array([levels.get(symbol, np.nan) for symbol in symbols])


def fit_typical(values: Floats, levels: Floats, lengths: Floats) -> TypicalFit:
    """Least squares for each column of genes × samples, over its values above zero."""
    rows = np.isfinite(levels * lengths)
    design = np.column_stack([np.ones(rows.sum()), np.log(levels[rows]), np.log(lengths[rows])])
    fits = []
    for sample in values[rows].T:
        detected = sample > 0
        if detected.sum() >= LEAST_GENES:
            logs = np.log(sample[detected])
            slopes = np.linalg.lstsq(design[detected], logs)[0]
            scatter = np.std(logs - design[detected] @ slopes) / (abs(slopes[1]) + 1e-9)
            fits.append((slopes[1], slopes[2], scatter))
    return TypicalFit(*np.median(fits or [(np.nan,) * 3], axis=0).tolist())


@cache
def _levels() -> dict[str | None, float]:
    lines = files("cellbasis.ingest.reading").joinpath("data", "typical_levels.tsv").read_text("ascii").splitlines()
    return {symbol: float(level) for symbol, level in map(str.split, lines)}

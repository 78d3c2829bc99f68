"""How cleanly each study tells its own cell types apart, beside the other studies that sorted the same types.

Two types differ greatly in a few genes and hardly at all in most. Batch effects between a study's sorts widen the
typical difference, and impurity narrows the largest. Unlike disagreement, this can say which of two studies is worse.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np
import pandas as pd

LEAST_LEVEL = 30.0
"""In about transcripts per million. Lower genes differ by how deeply they were sequenced."""
LEAST_GENES, MOST_GENES = 200, 15_000
LARGEST = 0.99
LEAST_DIFFERENCE = 0.05
"""Of natural logs. No real pair of sorts is closer, and a copy of one must not set the standard."""
LEAST_CLARITY = 0.05
"""A study may be the only source of a type, which must still be fitted."""


def clarity(
    values: np.ndarray, floors: np.ndarray, study: np.ndarray, cell_types: Sequence[str], compared: np.ndarray
) -> np.ndarray:
    """A factor from 0 to 1 on each study's weight. It is 1 for the clearest, and the median if it cannot be told.

    Args:
        values: Profiles × genes, NaN where not measured.
        floors, study, cell_types: For each profile.
        compared: Whether each profile has a part in this.
    """
    found = []
    for place in np.unique(study[compared]):
        rows = np.flatnonzero(compared & (study == place))
        own = values[rows, :: 1 + values.shape[1] // MOST_GENES]
        found += [(place, *pair) for pair in _pairs(own, floors[rows], [cell_types[row] for row in rows.tolist()])]
    pairs = pd.DataFrame(found, columns=["study", "types", "noise", "signal"])
    pairs = pairs[pairs.duplicated("types", keep=False)]
    if pairs.empty:
        return np.ones(study.max() + 1, np.float32)
    blur = np.log(pairs["noise"] / pairs["signal"])
    excess = blur - blur.groupby(pairs["types"]).transform("min")
    # Noise costs most between the types that are most alike.
    stakes = pairs["signal"].groupby(pairs["types"]).transform("median") ** -2
    by_study = (stakes * excess).groupby(pairs["study"]).sum() / stakes.groupby(pairs["study"]).sum()
    # The ratio of variances, squared as for a profile that disagrees.
    factors = (by_study.min() - by_study).mul(4).map(np.exp).clip(lower=LEAST_CLARITY)
    return np.array(factors.reindex(range(study.max() + 1), fill_value=factors.median()), np.float32)


def _pairs(values: np.ndarray, floors: np.ndarray, cell_types: list[str]) -> Iterator[tuple[str, float, float]]:
    """For each two profiles of one study: the typical and the largest difference between their logs."""
    logs = np.log(values + floors)
    for first, second in combinations(range(len(values)), 2):
        differences = (logs[first] - logs[second])[values[first] + values[second] > 2 * LEAST_LEVEL]
        if len(differences) >= LEAST_GENES:
            sizes = np.sort(np.abs(differences - np.median(differences))).clip(LEAST_DIFFERENCE)
            types = "\t".join(sorted([cell_types[first], cell_types[second]]))
            yield types, sizes[len(sizes) // 2], sizes[int(LARGEST * len(sizes))]

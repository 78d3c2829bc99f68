"""Which of a matrix's cell types follow cytometry, where that has been measured."""

import pandas as pd

from cellbasis.core.basis import Basis

AGREEMENT = "cytometry_agreement"
"""A layer by cell type, for columns and their roll-ups: `r` with cytometry, averaged over the `cohorts` that measured
the type. Both are 0 for a column that no independent cohort measured."""

LEAST_R = 0.4
"""Below this, estimates explain under a sixth of the measured variance between samples."""


def unreliable_types(basis: Basis) -> dict[str, float]:
    """The cell types that were checked against cytometry and do not follow it, each with its mean r."""
    table = _agreement(basis)
    poor = table[(table["cohorts"] > 0) & (table["r"] < LEAST_R)]
    return {str(name): float(r) for name, r in poor["r"].items()}


def unchecked_types(basis: Basis) -> list[str]:
    """The cell types that no cohort measured, in a matrix whose other types were checked."""
    table = _agreement(basis)
    return [str(name) for name in table.index[table["cohorts"] == 0]]


def _agreement(basis: Basis) -> pd.DataFrame:
    return basis.layers.get(AGREEMENT, pd.DataFrame(columns=["r", "cohorts"], dtype=float))

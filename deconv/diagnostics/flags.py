"""Warnings on single samples: `name`, or `name:cell type`."""

from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd

from cellbasis.core.errors import listing
from cellbasis.deconv.solvers.interface import NO_CONVERGENCE, Floats, Mask
from cellbasis.deconv.solvers.linalg import orthonormal

STRONGLY_NEGATIVE = -0.05
PLAUSIBLE_TOTALS = (0.5, 1.5)

MEANINGS = {
    "constant": "all zero or constant, so not fitted",
    "too_few_markers": "too many markers are missing, so not fitted",
    "missing_values": "fitted on the markers that have values",
    "few_markers": "most markers are missing",
    "inseparable": "the shared genes give no unique estimate",
    "platform": "the basis was made for another platform (arrays against sequencing)",
    "solid_tissue": "stromal genes show solid tissue, whose other cells the basis does not model",
    "whole_blood": "neutrophil genes show whole blood, and the basis was made for PBMC",
    "poor_fit": "the basis explains little of the sample",
    "not_blood": "the sample is far from every mixture of the basis's cell types",
    "negative": f"the fraction is below {STRONGLY_NEGATIVE}",
    "implausible_total": "absolute fractions sum to far from 1, so check the unit and the tissue",
    NO_CONVERGENCE: "the solver stopped at its limit of steps",
}


def by_type(name: str, cell_types: Iterable[str], raised: Mask) -> dict[str, Mask]:
    """A flag for each column of samples × cell types."""
    return {f"{name}:{cell_type}": column for cell_type, column in zip(cell_types, raised.T, strict=True)}


def inseparable(x: Floats, intercept: bool) -> Mask:
    """The columns that can be traded for others with no change in the fit."""
    x = x - x.mean(axis=0) if intercept else x
    u, to_coefficients = orthonormal(x)
    determined = np.diag(to_coefficients @ u.T @ x)
    undetermined: Mask = determined < 1 - 1e-4
    return undetermined


def implausible_fractions(fractions: pd.DataFrame) -> dict[str, Mask]:
    totals = fractions.sum(axis=1).to_numpy()
    return by_type("negative", fractions.columns, fractions.to_numpy() < STRONGLY_NEGATIVE) | {
        "implausible_total": (totals < PLAUSIBLE_TOTALS[0]) | (totals > PLAUSIBLE_TOTALS[1])
    }


def as_table(flags: Mapping[str, Mask], samples: pd.Index) -> pd.DataFrame:
    """Samples × the flags that any of them has."""
    return pd.DataFrame({name: raised for name, raised in flags.items() if raised.any()}, index=samples, dtype=bool)


def joined(table: pd.DataFrame) -> list[str]:
    names = np.array([name.replace(";", ",") for name in table.columns], dtype=object)
    return [";".join(names[row]) for row in table.to_numpy(bool)]


def summary(table: pd.DataFrame) -> tuple[str, ...]:
    """A note for each kind of flag, so that none goes unseen in a wide table."""
    notes = []
    for kind, meaning in MEANINGS.items():
        if names := [name for name in table.columns if name.partition(":")[0] == kind]:
            count = table[names].any(axis=1).sum()
            types = f" for {listing(name.partition(':')[2] for name in names)}" if names != [kind] else ""
            notes.append(f"Flagged {count:,} of {len(table):,} samples as {kind}: {meaning}{types}.")
    return tuple(notes)

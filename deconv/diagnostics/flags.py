"""Warnings on single samples: `name`, or `name:cell type`."""

from collections.abc import Iterable, Mapping

import numpy as np

from cellbasis.core.flags import MEANINGS as MEANINGS
from cellbasis.deconv.solvers.interface import Floats, Mask
from cellbasis.deconv.solvers.linalg import orthonormal

STRONGLY_NEGATIVE = -0.05
PLAUSIBLE_TOTALS = (0.5, 1.5)
LEAST_IMMUNE_SHARE = 0.02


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


def implausible_fractions(fractions: Floats, cell_types: Iterable[str]) -> dict[str, Mask]:
    totals = fractions.sum(axis=1)
    return by_type("negative", cell_types, fractions < STRONGLY_NEGATIVE) | {
        "implausible_total": (totals < PLAUSIBLE_TOTALS[0]) | (totals > PLAUSIBLE_TOTALS[1])
    }


def merged(*groups: Mapping[str, Mask]) -> dict[str, Mask]:
    """A flag that several groups hold is raised where any of them raises it."""
    flags: dict[str, Mask] = {}
    for group in groups:
        for name, raised in group.items():
            flags[name] = raised | flags.get(name, False)
    return flags


def joined(on_all: Mapping[str, Mask], on_fitted: Mapping[str, Mask], fitted_rows: np.ndarray) -> list[str]:
    """Each sample's flags as one text."""
    table = np.zeros((len(next(iter(on_all.values()))), len(on_all) + len(on_fitted)), bool)
    table[:, : len(on_all)] = np.column_stack(list(on_all.values()))
    table[fitted_rows, len(on_all) :] = np.column_stack(list(on_fitted.values()))
    names = np.array([name.replace(";", ",") for name in (*on_all, *on_fitted)], dtype=object)
    return [";".join(names[row]) for row in table]

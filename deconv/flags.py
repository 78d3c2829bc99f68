"""Raising flags on single samples: `name`, or `name:cell type`. `core.flags` says what each means."""

from collections.abc import Iterable, Mapping

import numpy as np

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


def placed(flags: Mapping[str, Mask], rows: np.ndarray, samples: int) -> dict[str, Mask]:
    """Flags of the samples at `rows`, as flags of all samples."""
    return {name: np.isin(np.arange(samples), rows[raised]) for name, raised in flags.items() if raised.any()}


def joined(flags: Mapping[str, Mask], samples: int) -> list[str]:
    """Each sample's flags as one text."""
    names = np.array([name.replace(";", ",") for name in flags], dtype=object)
    table = np.array(list(flags.values()), bool).reshape(len(flags), samples)
    return [";".join(names[raised]) for raised in table.T]

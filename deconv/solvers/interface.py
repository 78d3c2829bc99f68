"""What a solver is given and what it gives back. A solver's module exposes one `METHOD`."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from cellbasis.core.basis import Basis
from cellbasis.core.options import Unit
from cellbasis.core.progress import Progress
from cellbasis.core.results import Settings

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]

NO_CONVERGENCE = "no_convergence"


@dataclass(frozen=True, eq=False)
class Problem:
    """A whole cohort, as a `Model` receives it.

    Attributes:
        basis: Under today's gene names. Its values and its layers by gene hold the shared genes only, sorted.
        samples: Samples × the genes of `basis.values`, linear, NaN where missing. Samples that cannot be fitted
            are already gone, and the rest are sorted by name.
        unit: The unit that the table came in. Sequencing units have since become the basis's.
        groups: Columns of the basis × output columns, 1 where the first rolls up to the second.
    """

    basis: Basis
    samples: Floats
    unit: Unit | None
    settings: Settings
    groups: Floats
    threads: int
    progress: Progress


@dataclass(frozen=True, eq=False)
class Solution:
    """A solver's answer, with a row per sample that it was given.

    Attributes:
        coefficients: Samples × columns of the basis.
        flags: The samples that each flag applies to.
        intervals: Low and high shares of 1, each samples × output columns.
        gene_factors: Platform factors that were learnt from the cohort, by gene.
    """

    coefficients: Floats
    flags: dict[str, Mask] = field(default_factory=dict)
    intervals: tuple[Floats, Floats] | None = None
    gene_factors: dict[str, float] = field(default_factory=dict)
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Regression:
    """A solver that fits each sample alone. The runner standardises, drops missing values and runs the threads.

    Attributes:
        fit: Takes genes × cell types, samples × genes, and whether to fit an intercept.
        at_free_scale: The solver that this one amounts to where a sample's scale is free, if that is another.
    """

    fit: Callable[[Floats, Floats, bool], Solution]
    at_free_scale: "Regression | None" = None


@dataclass(frozen=True)
class Model:
    """A solver that sees the whole cohort, unstandardised, and whose coefficients become shares of 1.

    For p-values it is called again on shuffled samples, on one thread, with `adapt` off and with the gene factors
    that it learnt.

    Attributes:
        adapts: Whether it takes `adapt` and `gene_factors` from the user.
        any_platform: Whether it is meant for arrays and RNA-seq alike, whatever the basis's unit.
    """

    solve: Callable[[Problem], Solution]
    adapts: bool = False
    any_platform: bool = False


Method = Regression | Model

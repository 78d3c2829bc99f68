"""What a solver is given and what it gives back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from cellbasis.core.basis import Basis
from cellbasis.core.messages import Note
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
        basis: Under today's gene names. Its values and its layers by gene are sorted, and hold the shared genes only
            unless the model is for `any_platform`.
        samples: Samples × the genes of `basis.values`, linear, NaN where missing. Samples that cannot be fitted
            are already gone, and the rest are sorted by name.
        unit: The unit that the table came in. Sequencing units have since become the basis's, unless there are
            `lengths`.
        groups: Columns of the basis × output columns, 1 where the first rolls up to the second. A column that
            is left out of the result has none.
        lengths: Bases per gene, or NaN, for a model that fits length bias itself.
        is_foreign: The samples whose genes show that they are not of the basis's tissue.
        has_all_genes: Whether the table is of the whole transcriptome.
    """

    basis: Basis
    samples: Floats
    unit: Unit | None
    settings: Settings
    groups: Floats
    threads: int
    progress: Progress
    lengths: Floats | None
    is_foreign: Mask
    has_all_genes: bool


@dataclass(frozen=True, eq=False)
class Solution:
    """A solver's answer, with a row per sample that it was given.

    Attributes:
        coefficients: Samples × columns of the basis.
        flags: The samples that each flag applies to.
        intervals: Low and high shares of 1, each samples × output columns.
        gene_factors: Platform factors that were learnt from the cohort, by gene.
        misfit: The variance of each sample's residuals, as a multiple of what the basis led one to expect.
        is_far: Where that is more than any mixture of the basis's cells could have.
        length_exponents: The power of gene length that each sample's values were found to hold.
    """

    coefficients: Floats
    flags: dict[str, Mask] = field(default_factory=dict)
    intervals: tuple[Floats, Floats] | None = None
    gene_factors: dict[str, float] = field(default_factory=dict)
    notes: tuple[Note, ...] = ()
    misfit: Floats | None = None
    is_far: Mask | None = None
    length_exponents: Floats | None = None

    @classmethod
    def joined(cls, parts: Sequence[Self], order: NDArray[np.intp] | slice = slice(None)) -> Self:
        """The solutions for several batches as one, with its rows taken in this order."""

        def stacked(arrays: list[Any]) -> Any:
            return None if arrays[0] is None else np.concatenate(arrays)[order]

        by_sample = ("coefficients", "misfit", "is_far", "length_exponents")
        bounds = [part.intervals for part in parts if part.intervals]
        return cls(
            flags={name: stacked([part.flags[name] for part in parts]) for name in parts[0].flags},
            intervals=(stacked([low for low, _ in bounds]), stacked([high for _, high in bounds])) if bounds else None,
            **{name: stacked([getattr(part, name) for part in parts]) for name in by_sample},
        )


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

    Unless it is for `any_platform`, p-values call it again on shuffled samples, with the gene factors that it learnt.

    Attributes:
        adapts: Whether it takes `adapt` and `gene_factors` from the user.
        any_platform: Whether it is meant for arrays and RNA-seq alike, whatever the basis's unit. It is given
            the values in their own unit with gene lengths, and absent genes as NaN.
    """

    solve: Callable[[Problem], Solution]
    adapts: bool = False
    any_platform: bool = False


Method = Regression | Model

"""The choices in a calibration. This module imports nothing heavy, so that the command line can."""

from dataclasses import dataclass, field
from math import inf
from typing import Literal, get_args

from cellbasis.core.messages import InputError, Option, listing

Factor = Literal["fitted", "rna-yield", "tmm", "housekeeping"]

DEFAULT_LIMIT = 20.0
DEFAULT_MIN_R = 0.6


@dataclass(frozen=True)
class CalibrationParameters:
    """
    Attributes:
        yields: RNA per cell by cell type, in any one unit, for `rna-yield`.
        microarray: Whether to carry the matrix over to the cohort's array platform first.
        method, protocol: What to fit with, which becomes the child's default. None keeps the parent's.
        relative: Whether the measurements are shares of the measured types only. None: if they sum to 1.
        limit: A fitted factor stays within this multiple of the typical one, either way.
        levels_only: Whether to fit only a factor for each type, and learn nothing about genes.
    """

    factor: Factor = "fitted"
    yields: dict[str, float] = field(default_factory=dict)
    microarray: bool = False
    method: str | None = None
    protocol: str | None = None
    relative: bool | None = None
    limit: float = DEFAULT_LIMIT
    levels_only: bool = False

    def __post_init__(self) -> None:
        if self.factor not in get_args(Factor):
            raise InputError(f"There is no factor {self.factor!r}. Choose from {listing(get_args(Factor))}.")
        if bool(self.yields) != (self.factor == "rna-yield"):
            raise InputError(
                Option("factor", "rna-yield"),
                " and ",
                Option("yields"),
                " go together: a table of `cell_type` and RNA per cell.",
            )
        if bad := [name for name, value in self.yields.items() if not 0 < value < inf]:
            raise InputError(f"RNA yields must be positive numbers, and those of {listing(bad)} are not.")
        if not 1 < self.limit < inf:
            raise InputError(Option("limit"), f" must be a number above 1, not {self.limit}.")

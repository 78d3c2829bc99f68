"""What a deconvolution was asked to do, and what it gives back."""

from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from cellbasis.core import flags
from cellbasis.core.messages import Note, of_kind
from cellbasis.core.options import Level
from cellbasis.core.records import Summarised


@dataclass(frozen=True)
class Settings:
    """Everything besides the input and the basis that decides a result. Plain data, so that a run can be replayed.

    Attributes:
        method, protocol, permutations: None takes the default. A result's settings have them filled in.
        exact_genes, level, immune_only: What was asked for. The next three say what that meant for this basis.
        gene_names: Today's symbol for each gene of the basis that has been renamed.
        groups: For a roll-up, the output column of each column of the basis.
        left_out: The columns that the result leaves out. The rest become shares of their own sum.
        target: Quantiles to use in place of the basis's own.
        gene_factors: Platform factors that an earlier adapted run learnt, by gene.
    """

    method: str | None = None
    protocol: str | None = None
    permutations: int | None = None
    seed: int = 0
    adapt: bool = False
    exact_genes: bool = False
    level: Level | None = None
    gene_names: dict[str, str] = field(default_factory=dict)
    groups: dict[str, str] = field(default_factory=dict)
    target: list[float] = field(default_factory=list)
    gene_factors: dict[str, float] = field(default_factory=dict)
    immune_only: bool = False
    left_out: list[str] = field(default_factory=list)


@dataclass(frozen=True, eq=False, repr=False)
class Deconvolution(Summarised):
    """Estimates for a cohort. Tables with a row per sample are indexed by `sample`, in the input's order.

    Attributes:
        coefficients: Samples × columns of the basis, as the solver gave them.
        proportions: Samples × cell types, after the protocol and any roll-up. NaN where a sample could not be fitted,
            or is not blood.
        absolute: Whether proportions are fractions of all cells, rather than shares that sum to 1.
        fit: `fit_r`, `fit_rmse`, `fit_p` and `fit_flags` (joined by `;`, empty when there are none); and
            `fit_unmeasured` if some sample's genes say too little of a type.
        coverage: A row per column of the basis: `cell_type`, its `markers`, and how many were `found`.
        intervals: `sample`, `cell_type`, `low` and `high`, from methods that give them.
        gene_factors: Platform factors learnt by adapting to this cohort.
        notes: What was done and noticed. Kinds that say how the numbers were made are `usual_shares`, whose `types`
            had a prior; `adapted` or `not_adapted`; `intervals`; `converted`; and `not_absolute`.
        provenance: Which matrix made these numbers, and the run's id if it was recorded.
        samples: The sheet that came with the input, such as an AnnData's `obs`. Empty once read back from a store.
    """

    coefficients: pd.DataFrame
    proportions: pd.DataFrame
    absolute: bool
    fit: pd.DataFrame
    coverage: pd.DataFrame
    settings: Settings
    intervals: pd.DataFrame | None = None
    gene_factors: dict[str, float] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    provenance: dict[str, Any] = field(default_factory=dict)
    samples: pd.DataFrame = field(default_factory=pd.DataFrame)

    @property
    def basis_ref(self) -> str:
        """The matrix that made these numbers: `name@3`, or its name alone if it has no version."""
        name, version = self.provenance["basis"], self.provenance["version"]
        return f"{name}@{version}" if version else str(name)

    @property
    def warnings(self) -> tuple[Note, ...]:
        """A line for each kind of flag, with its cure, the gravest first."""
        by_sample = self.fit["fit_flags"]
        withheld = by_sample.str.contains("not_blood") & self.proportions.isna().all(axis=1)
        return flags.summaries(by_sample.tolist(), int(withheld.sum()))

    @property
    def routine_notes(self) -> tuple[str, ...]:
        """The notes that `warnings` do not repeat."""
        return tuple(note for note in self.notes if not of_kind([note], flags.SUMMARY))

    @property
    def adapted(self) -> bool:
        """Whether the run adapted to its cohort. It may have been asked to, and declined."""
        return self.settings.adapt and bool(self.gene_factors)

    def _summary(self) -> dict[str, Any]:
        flagged = int(self.fit["fit_flags"].ne("").sum())
        made: dict[str, Any] = {
            name: self.provenance[name] for name in ("basis", "version", "run_id") if name in self.provenance
        }
        return {"proportions": self.proportions, **made, "method": self.settings.method, "flagged": flagged}

    def table(self) -> pd.DataFrame:
        """Proportions, then fit statistics. Its `attrs` hold the provenance and the notes."""
        table = pd.concat([self.proportions, self.fit], axis=1).rename_axis(index="sample")
        table.attrs = {**self.provenance, "absolute": self.absolute, "notes": [*self.warnings, *self.routine_notes]}
        return table

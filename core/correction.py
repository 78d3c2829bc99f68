"""What a matrix has learnt from a lab's cytometry, beyond a factor for each column. It is applied after the fit.

For a measured class k whose columns the fit gave the share q_k, the corrected fraction is

    p_k = a_k q_k + t Σ_g w_gk z_g,

where z_g is how far marker g is from its mean in the calibration cohort, in standard deviations of its log. The trust
t is 1 for a sample like that cohort's, and falls to 0 for one from another platform or tissue.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from cellbasis.core.basis import Basis
from cellbasis.core.expression import Expression
from cellbasis.core.messages import Note, Weight
from cellbasis.core.results import Deconvolution

MEMBERS, CLASSES, GENES, LIMITS = LAYERS = tuple(
    f"cytometry_{part}" for part in ("members", "classes", "genes", "limits")
)
SUBSET_FACTOR, CENTRE, SPREAD = "subset factor", "log mean", "log sd"
UNGATED = "other blood cell"
"""The cells that the lab's gates put in none of the matrix's types."""
LOG_FLOOR = 0.05
"""As a share of a sample's typical marker."""
LEAST_SHARE_OF_GENES = 0.8


def log_markers(expression: Expression, genes: pd.Index) -> pd.DataFrame:
    """Samples × genes, whatever the scale of each sample. NaN where the table lacks a value."""
    table = replace(expression, unit=expression.unit or "tpm").tpm(genes)
    values = table.groupby(level=0).mean().reindex(genes).astype(float).clip(lower=0).T
    level = np.sqrt(values).mean(axis=1) ** 2
    return np.log(values.div(level.where(level > 0), axis=0) + LOG_FLOOR)


def deviations(logs: pd.DataFrame, centre: pd.Series, spread: pd.Series) -> pd.DataFrame:
    """z, with each sample's own mean removed so that its scale plays no part."""
    shifted = logs[centre.index] - centre
    return shifted.sub(shifted.mean(axis=1), axis=0) / spread


@dataclass(frozen=True, eq=False)
class Correction:
    """
    Attributes:
        members: Columns of the matrix × measured classes, 1 where the column is in the class.
        subset_factors: By column. They divide shares within a class, and leave its total alone.
        scales: a, by class.
        genes: By gene: the mean and SD of its log, then w for each class. Empty if nothing was learnt about genes.
        farthest: The mean z² up to which a sample is fully trusted. At twice this, it is not trusted at all.
        has_ungated: Whether the classes leave part of the cells out, which then get a column of their own.
    """

    members: pd.DataFrame
    subset_factors: pd.Series
    scales: pd.Series
    genes: pd.DataFrame
    farthest: float = 1.0
    has_ungated: bool = False

    @classmethod
    def of(cls, basis: Basis) -> Self | None:
        if MEMBERS not in basis.layers:
            return None
        members, limits = basis.layers[MEMBERS], basis.layers[LIMITS].iloc[0]
        return cls(
            members.drop(columns=SUBSET_FACTOR),
            members[SUBSET_FACTOR],
            basis.layers[CLASSES]["scale"],
            basis.layers.get(GENES, pd.DataFrame()),
            float(limits["farthest"]),
            bool(limits["has_ungated"]),
        )

    def layers(self) -> dict[str, pd.DataFrame]:
        limits = {"farthest": self.farthest, "has_ungated": self.has_ungated}
        return {
            MEMBERS: self.members.assign(**{SUBSET_FACTOR: self.subset_factors}).astype(float),
            CLASSES: self.scales.to_frame("scale"),
            LIMITS: pd.DataFrame(limits, ["limits"], dtype=float),
            **({GENES: self.genes.rename_axis("gene")} if len(self.genes) else {}),
        }

    def trust(self, logs: pd.DataFrame) -> pd.Series:
        z = deviations(logs, self.genes[CENTRE], self.genes[SPREAD])
        likeness = (2 - (z**2).mean(axis=1) / self.farthest).clip(0, 1)
        return likeness.where(z.notna().mean(axis=1) >= LEAST_SHARE_OF_GENES, 0.0)

    def apply(self, shares: pd.DataFrame, logs: pd.DataFrame) -> pd.DataFrame:
        """Samples × columns, corrected. Each sample's result depends on no other, and sums to 1."""
        members = self.members.loc[shares.columns]
        totals = shares @ members * self.scales
        if len(self.genes):
            z = deviations(logs, self.genes[CENTRE], self.genes[SPREAD]).fillna(0.0)
            totals = (totals + (z @ self.genes[members.columns]).mul(self.trust(logs), axis=0)).clip(lower=0)
        subsets = (shares + 1e-12) / self.subset_factors  # so that a class which the fit left empty has a make-up
        in_class = subsets * ((totals / (subsets @ members)) @ members.T)
        fractions = (in_class + shares * (1 - members.sum(axis=1)))[shares.columns]
        if self.has_ungated:
            fractions[UNGATED] = (1 - fractions.sum(axis=1, skipna=False)).clip(lower=0)
        return fractions.div(fractions.sum(axis=1, skipna=False), axis=0)


def uncorrected(basis: Basis) -> Basis:
    """The matrix without its correction, which holds only for the values and the method that it was learnt with."""
    return replace(basis, layers={name: layer for name, layer in basis.layers.items() if name not in LAYERS})


def corrected(result: Deconvolution, expression: Expression, basis: Basis) -> Deconvolution:
    """A fit's result with its matrix's correction, if it has one. `basis` names its genes as `expression` does."""
    correction, settings = Correction.of(basis), result.settings
    if correction is None:
        return result
    is_varied = settings.adapt or settings.gene_factors or settings.left_out
    if (settings.method, settings.protocol) != (basis.method, basis.protocol) or is_varied:
        template = (
            "What this matrix learnt from cytometry holds for the {method} method and the {protocol} protocol, with no "
            "adapting and no type left out. Only its factors for each cell type were used."
        )
        note = Note("not_corrected", template, Weight.WARNING, method=str(basis.method), protocol=basis.protocol)
        return replace(result, notes=(*result.notes, note))
    outputs = pd.Series({column: settings.groups.get(column, column) for column in [*basis.values.columns, UNGATED]})
    logs = log_markers(expression, correction.genes.index)
    fractions = correction.apply(_by_column(result, outputs), logs)
    proportions = fractions.T.groupby(outputs, sort=False).sum(min_count=1).T
    notes = _notes(correction, logs.loc[proportions.dropna().index])
    intervals = None if result.intervals is None else _moved(result.intervals, result.proportions, proportions)
    return replace(result, proportions=proportions, intervals=intervals, notes=(*result.notes, *notes))


def _by_column(result: Deconvolution, outputs: pd.Series) -> pd.DataFrame:
    """The proportions as they were before any roll-up."""
    coefficients = result.coefficients.clip(lower=0) + 1e-300
    homes = outputs[coefficients.columns]
    within = coefficients / coefficients.T.groupby(homes).transform("sum").T
    return within * result.proportions[homes].to_numpy()


def _moved(intervals: pd.DataFrame, before: pd.DataFrame, after: pd.DataFrame) -> pd.DataFrame:
    """Intervals keep their widths, around the corrected estimates. The ungated cells have none."""
    shifts = (after - before.reindex_like(after)).rename_axis(index="sample", columns="cell_type").stack()
    bounds = intervals.set_index(["sample", "cell_type"]).reindex(shifts.index)
    return bounds.add(shifts, axis=0).clip(0, 1).reset_index()


def _notes(correction: Correction, logs: pd.DataFrame) -> list[Note]:
    notes = []
    if correction.has_ungated:
        template = "`{column}` is the share that the calibration's cytometry put in none of the other types."
        notes.append(Note("ungated", template, column=UNGATED))
    if len(correction.genes) and (unlike := (correction.trust(logs) < 1).sum()):
        template = (
            "{count:,} of {samples:,} samples are unlike the cohort that this matrix was calibrated on, so what it "
            "learnt about genes was used in part or not at all. Its levels may not suit them either."
        )
        notes.append(Note("unlike_calibration", template, Weight.WARNING, count=unlike, samples=len(logs)))
    return notes

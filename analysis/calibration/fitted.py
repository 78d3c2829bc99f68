"""Fitting a matrix to a cohort's measured proportions, and testing the fit on donors that were left out."""

from dataclasses import dataclass, replace
from typing import Self

import pandas as pd

from cellbasis.analysis.calibration.learning import FEWEST_DONORS, Learner
from cellbasis.analysis.calibration.mrna_fit import SETTINGS, MrnaFit
from cellbasis.analysis.calibration.parameters import CalibrationParameters
from cellbasis.analysis.calibration.scaling import scaled
from cellbasis.analysis.evaluation.agreement import agreement
from cellbasis.analysis.evaluation.matching import measured_samples
from cellbasis.core.basis import Basis
from cellbasis.core.celltypes import CellTypeTree
from cellbasis.core.correction import UNGATED, Correction
from cellbasis.core.donors import donor_column, people
from cellbasis.core.errors import listing
from cellbasis.core.expression import Cohort, Expression
from cellbasis.deconv.settings import completed

WEAK_R = 0.3
MOST_LEFT_OUT_SINGLY = 30
FOLDS = 10


@dataclass(frozen=True, eq=False)
class CytometryFit:
    """
    Attributes:
        factors: What each column of the matrix is multiplied by.
        estimates: Of every measured sample, under the factors and the correction.
    """

    factors: pd.Series
    correction: Correction | None
    estimates: pd.DataFrame


@dataclass(frozen=True, eq=False)
class CytometryModel:
    """
    Attributes:
        donors: Each measured sample's donor. A sample with none is its own.
        learner: None where only the paper's factors are wanted, or the protocol is not `standard`.
        is_scaled: Whether the matrix is weighted and has mRNA factors already, so that its levels need only a nudge.
    """

    mrna: MrnaFit
    donors: pd.Series
    learner: Learner | None
    is_scaled: bool

    @classmethod
    def of(cls, basis: Basis, cohort: Cohort, tree: CellTypeTree, chosen: CalibrationParameters) -> Self:
        assert cohort.measured is not None
        expression = measured_samples(cohort).expression
        mrna = MrnaFit.of(basis, expression, cohort.measured, tree, chosen)
        donors = _donors(expression)[mrna.estimated.index]
        if chosen.levels_only or basis.protocol != "standard":
            return cls(mrna, donors, None, False)
        learner = Learner.of(mrna, donors, tree)
        if len(learner.classes) < 2:
            return cls(mrna, donors, None, False)
        is_scaled = basis.method == "weighted" and bool(basis.mrna_factors)
        return cls(mrna, donors, learner if is_scaled else replace(learner, subsets={}), is_scaled)

    def fit(self, samples: pd.Index, *, is_fold: bool = False) -> CytometryFit:
        """From the measurements of these samples alone. A class's factor all but divides its estimate, so in a fold
        the solver is not run again.
        """
        if self.learner and self.is_scaled:
            factors = self.learner.class_factors(self.mrna.estimated, samples)
            estimates = self.mrna.divided(factors) if is_fold else self.mrna.rerun(factors)
        else:
            factors, estimates = self.mrna.fit(samples)
        if self.learner is None or not (self.learner.subsets or self.donors[samples].nunique() >= FEWEST_DONORS):
            return CytometryFit(factors, None, estimates)
        correction = self.learner.correction(estimates, samples)
        return CytometryFit(factors, correction, correction.apply(estimates, self.learner.logs))

    def child(self, fit: CytometryFit) -> Basis:
        basis = scaled(self.mrna.basis, fit.factors)
        if fit.correction is None:
            return basis
        method = completed(SETTINGS, basis).method
        return replace(basis, method=method, layers=basis.layers | fit.correction.layers())

    def held_out(self) -> dict[str, pd.DataFrame]:
        """Under the scheme's name, each sample's estimates from a fit to other donors. Empty with only one donor."""
        samples, names = self.donors.index, sorted(self.donors.unique())
        if len(names) < 2:
            return {}
        folds = len(names) if len(names) <= MOST_LEFT_OUT_SINGLY else FOLDS
        parts = [self.donors.isin(names[fold::folds]).to_numpy() for fold in range(folds)]
        estimates = pd.concat([self.fit(samples[~part], is_fold=True).estimates.loc[samples[part]] for part in parts])
        scheme = "leave-one-out" if folds == len(names) else f"{folds}-fold"
        return {scheme: estimates.fillna({UNGATED: 0.0}).loc[samples]}

    def notes(self, fit: CytometryFit) -> list[str]:
        donors, correction = self.donors.nunique(), fit.correction
        notes = [f"Fitted to {len(self.donors):,} samples of {donors:,} donor{'s' * (donors > 1)}."]
        if donors == 1:
            notes.append("With one donor, nobody can be left out to test the fit.")
        if correction and len(correction.genes):
            notes.append(f"Learnt how far to trust each of {len(correction.genes):,} markers on this platform.")
        elif self.learner and donors < FEWEST_DONORS:
            notes.append(f"Only levels were fitted: learning which genes to trust takes {FEWEST_DONORS} donors.")
        elif self.learner:
            notes.append("Only levels were fitted: weighing genes anew did not clearly help on left-out donors.")
        if correction and correction.has_ungated:
            ungated = 100 * fit.estimates[UNGATED].mean()
            notes.append(
                f"The gates put {ungated:.0f}% of cells in no type of the matrix. Results call them `{UNGATED}`."
            )
        sums, measured = self.mrna.sums(fit.estimates[self.mrna.estimated.columns]), self.mrna.measured
        r = [agreement(sums[:, [k]], measured.to_numpy()[:, [k]])["r"] for k in range(sums.shape[1])]
        if weak := [name for name, value in zip(measured, r, strict=True) if value < WEAK_R]:
            notes.append(f"The factors of {listing(weak, 8)} are uncertain, since their r is below {WEAK_R}.")
        return notes


def _donors(expression: Expression) -> pd.Series:
    sheet = expression.samples
    alone = pd.Series([f"sample {name}" for name in sheet.index], sheet.index)
    column = donor_column(sheet.columns)
    return alone if column is None else ("donor " + people(sheet[column])).fillna(alone)

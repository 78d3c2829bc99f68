"""Fitting a matrix to a cohort's cytometry, each part only as far as the number of donors supports.

The fit is tested on donors that were left out.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from cellbasis.analysis.calibration.mrna_fit import SETTINGS, MrnaFit
from cellbasis.analysis.calibration.parameters import CalibrationParameters
from cellbasis.analysis.calibration.scaling import scaled
from cellbasis.analysis.evaluation.agreement import Floats, agreement
from cellbasis.analysis.evaluation.matching import broad_types, main_types, measured_samples
from cellbasis.core.basis import Basis
from cellbasis.core.celltypes import CellTypeTree
from cellbasis.core.correction import CENTRE, SPREAD, UNGATED, Correction, deviations, log_markers
from cellbasis.core.donors import donor_column, people
from cellbasis.core.expression import Cohort
from cellbasis.core.messages import listing
from cellbasis.deconv.settings import completed

STANDARD_ERRORS = 4.0
"""A difference in level of this many standard errors is corrected by half. Less caution costs small cohorts r."""
FEWEST_DONORS = 15
"""For learning about genes. With fewer, even choosing how little to learn fits noise."""
PENALTIES = np.geomspace(0.1, 100, 10)
CLEAR_GAIN = 3.0
"""In standard errors. It is above the usual two, since the best of several penalties is tested."""
LEAST_UNGATED = 0.02
TRUSTED_DISTANCE = 1.5
"""Times that of the calibration cohort's own outlying samples."""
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


class CytometryModel:
    """
    Attributes:
        donors: Each measured sample's donor. A sample with none is its own.
        learns: False where only the paper's factors are wanted, or the protocol is not `standard`.
        is_scaled: Whether the matrix is weighted and has mRNA factors already, so that its levels need only a nudge.
        classes: The broad measured types, which do not overlap. Those that over half of the samples lack are left out.
        subsets: For a class, the finer measured types that make it up.
    """

    def __init__(self, basis: Basis, cohort: Cohort, tree: CellTypeTree, chosen: CalibrationParameters) -> None:
        self.mrna = mrna = MrnaFit(basis, measured_samples(cohort), tree, chosen)
        sheet, samples = mrna.expression.samples, mrna.estimated.index
        alone = pd.Series([f"sample {name}" for name in sheet.index], sheet.index)
        column = donor_column(sheet.columns)
        self.donors = (alone if column is None else ("donor " + people(sheet[column])).fillna(alone))[samples]
        known = [name for name in mrna.matched.columns if mrna.matched.measured[name][samples].notna().mean() >= 0.5]
        self.classes = list(mrna.groups) if mrna.in_parts else broad_types(known, tree)
        self.learns = not chosen.levels_only and basis.protocol == "standard" and len(self.classes) > 1
        self.is_scaled = self.learns and basis.method == "weighted" and bool(basis.mrna_factors)
        finest = main_types(known, tree) if self.is_scaled and not mrna.in_parts else []
        subsets = {name: [subset for subset in finest if tree.covers(name, subset)] for name in self.classes}
        self.subsets = {name: parts for name, parts in subsets.items() if len(parts) > 1}

    @cached_property
    def logs(self) -> pd.DataFrame:
        """Samples × the markers that every sample has."""
        return log_markers(self.mrna.expression, self.mrna.basis.values.index).loc[self.donors.index].dropna(axis=1)

    def fit(self, samples: pd.Index, *, is_fold: bool = False) -> CytometryFit:
        """From the measurements of these samples alone. A class's factor all but divides its estimate, so in a fold
        the solver is not run again.
        """
        if self.is_scaled:
            factors = self._factors(self.mrna.estimated, self.classes, samples)
            estimates = self.mrna.divided(factors) if is_fold else self.mrna.rerun(factors)
        else:
            factors, estimates = self.mrna.fit(samples)
        if not self.learns or not (self.subsets or self.donors[samples].nunique() >= FEWEST_DONORS):
            return CytometryFit(factors, None, estimates)
        correction = self._correction(estimates, samples)
        return CytometryFit(factors, correction, correction.apply(estimates, self.logs))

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
        elif self.learns and donors < FEWEST_DONORS:
            notes.append(f"Only levels were fitted: learning which genes to trust takes {FEWEST_DONORS} donors.")
        elif self.learns:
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

    def _correction(self, shares: pd.DataFrame, samples: pd.Index) -> Correction:
        """What is left to learn from these samples, given the `shares` that the scaled matrix estimates."""
        members = pd.DataFrame(self.mrna.members(self.classes), shares.columns, self.classes)
        subset_factors = pd.Series(1.0, shares.columns)
        for parts in self.subsets.values():
            subset_factors *= self._factors(shares, parts, samples)
        plain = Correction(members, subset_factors, pd.Series(1.0, self.classes), pd.DataFrame())
        measured = self.mrna.matched.measured.loc[shares.loc[samples].dropna().index, self.classes].dropna()
        if self.donors[measured.index].nunique() < FEWEST_DONORS:
            return plain
        totals = shares.loc[measured.index] @ members
        if self.mrna.matched.relative:  # shares of the measured types must leave room for the unmeasured columns
            measured = measured.mul((totals.sum(axis=1) / measured.sum(axis=1)).clip(upper=1), axis=0)
        factors = cautious_factors(
            totals.to_numpy(), measured.to_numpy(), self.donors[totals.index].to_numpy(), self.mrna.limit
        )
        scales = pd.Series(measured.sum(axis=None) / totals.sum(axis=None) / factors, self.classes)
        ungated = totals.sum(axis=1).mean() - measured.sum(axis=1).mean()
        scaled = replace(plain, scales=scales, has_ungated=bool(ungated > LEAST_UNGATED))
        errors = measured - totals * scales
        return self._with_genes(scaled, errors - errors.mean())

    def _with_genes(self, correction: Correction, errors: pd.DataFrame) -> Correction:
        logs = self.logs.loc[errors.index]
        sd = logs.sub(logs.mean(axis=1), axis=0).std()
        centre, spread = logs.mean(), np.sqrt(sd**2 + sd.median() ** 2 / 4) + 1e-6  # no gene is quite constant
        z = deviations(logs, centre, spread)
        ridge = _Ridge(z.to_numpy(), errors.to_numpy(), pd.factorize(self.donors[errors.index])[0])
        penalty = ridge.best_penalty()
        if penalty is None:
            return correction
        weights = pd.DataFrame(ridge.weights(penalty), logs.columns, errors.columns)
        genes = pd.concat([pd.DataFrame({CENTRE: centre, SPREAD: spread}), weights], axis=1)
        return replace(correction, genes=genes, farthest=TRUSTED_DISTANCE * float((z**2).mean(axis=1).quantile(0.95)))

    def _factors(self, shares: pd.DataFrame, types: list[str], samples: pd.Index) -> pd.Series:
        """A factor for each column, shared within each of these measured types. Unmeasured columns get 1."""
        members, measured = self.mrna.members(types), self.mrna.matched.measured.loc[samples, types].to_numpy()
        estimated, donors = shares.loc[samples].to_numpy() @ members, self.donors[samples].to_numpy()
        factors = cautious_factors(estimated, measured, donors, self.mrna.limit)
        return pd.Series(np.exp(members @ np.log(factors)), shares.columns)


def cautious_factors(estimated: Floats, measured: Floats, donors: np.ndarray, limit: float) -> Floats:
    """For samples × types, how many times too high each type's share is, drawn towards 1 where donors disagree.

    The log factor is w d, for d = log(mean estimate / mean measurement) and w = Σ m²d² / Σ m²(d² + 16 se²), where m is
    the type's mean share and se the standard error of d between donors. The types together keep their total.
    """
    complete = (estimated.sum(axis=1) > 0) & (measured.sum(axis=1) > 0)
    if complete.sum() < 2:
        return np.ones(estimated.shape[1])
    x, y = (side[complete] / side[complete].sum(axis=1, keepdims=True) + 1e-9 for side in (estimated, measured))
    mean_x, mean_y = x.mean(axis=0), y.mean(axis=0)
    difference = np.log(mean_x / mean_y).clip(-np.log(limit), np.log(limit))
    variance = (x / mean_x - y / mean_y).var(axis=0, ddof=1) / len(set(donors[complete]))
    signal, noise = mean_y**2 @ difference**2, STANDARD_ERRORS**2 * mean_y**2 @ variance
    factors = np.exp(difference * signal / (signal + noise + 1e-300))
    balanced: Floats = factors * (mean_x / factors).sum()
    return balanced


class _Ridge:
    """Ridge regression of samples × classes on samples × genes, both centred, solved in the space of the samples."""

    def __init__(self, z: Floats, errors: Floats, donors: np.ndarray) -> None:
        self.z, self.errors, self.donors = z, errors, donors
        # The samples' inner products are in units of their mean square, so that penalties mean the same everywhere.
        products = z @ z.T
        self.unit = float(np.trace(products)) / len(products) + 1e-300
        values, self.vectors = np.linalg.eigh(products / self.unit)
        self.values = values.clip(min=0)

    def best_penalty(self) -> float | None:
        """The one that best predicts left-out donors, or None unless it clearly beats learning nothing."""
        losses = np.array([self._left_out_losses(penalty) for penalty in PENALTIES])
        best = int(losses.sum(axis=1).argmin())
        gains = self._left_out_losses(np.inf) - losses[best]
        is_clear = gains.mean() > CLEAR_GAIN * gains.std(ddof=1) / np.sqrt(len(gains))
        return float(PENALTIES[best]) if is_clear else None

    def weights(self, penalty: float) -> Floats:
        by_sample = self.vectors / (self.values + penalty) @ (self.vectors.T @ self.errors)
        weights: Floats = self.z.T @ by_sample / self.unit
        return weights

    def _left_out_losses(self, penalty: float) -> Floats:
        """Each donor's squared error under a fit to the others, which the hat matrix gives with no refitting."""
        values, vectors = self.values, self.vectors
        shrunk = vectors * (values / (values + penalty))
        residuals = self.errors - shrunk @ (vectors.T @ self.errors) - self.errors.mean(axis=0)
        sizes, by_donor, losses = np.bincount(self.donors), np.argsort(self.donors, kind="stable"), []
        for size in np.unique(sizes):  # donors with as many samples are solved together
            rows = by_donor[sizes[self.donors[by_donor]] == size].reshape(-1, size)
            hat = shrunk[rows] @ vectors[rows].mT + 1 / len(values)
            losses.append(np.square(np.linalg.solve(np.eye(size) - hat, residuals[rows])).mean(axis=(1, 2)))
        return np.concatenate(losses)

"""Learning from a cohort's cytometry, each part only as far as the number of donors supports."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from cellbasis.analysis.calibration.mrna_fit import MrnaFit
from cellbasis.analysis.evaluation.agreement import Floats
from cellbasis.analysis.evaluation.matching import broad_types, main_types
from cellbasis.core.celltypes import CellTypeTree
from cellbasis.core.correction import CENTRE, SPREAD, Correction, deviations, log_markers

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


@dataclass(frozen=True, eq=False)
class Learner:
    """A cohort's measurements, as the classes and subsets that a matrix can estimate.

    Attributes:
        classes: The broad measured types, which do not overlap.
        subsets: For a class, the finer measured types that make it up.
        logs: Samples × the markers that every sample has.
    """

    mrna: MrnaFit
    classes: list[str]
    subsets: dict[str, list[str]]
    logs: pd.DataFrame
    donors: pd.Series

    @classmethod
    def of(cls, mrna: MrnaFit, donors: pd.Series, tree: CellTypeTree) -> Self:
        """Types that over half of the samples lack are left out."""
        logs = log_markers(mrna.expression, mrna.basis.values.index).loc[donors.index].dropna(axis=1)
        if mrna.in_parts:
            return cls(mrna, list(mrna.groups), {}, logs, donors)
        known = [
            name for name in mrna.matched.columns if mrna.matched.measured[name][donors.index].notna().mean() >= 0.5
        ]
        finest, classes = main_types(known, tree), broad_types(known, tree)
        subsets = {name: [subset for subset in finest if tree.covers(name, subset)] for name in classes}
        return cls(mrna, classes, {name: parts for name, parts in subsets.items() if len(parts) > 1}, logs, donors)

    def class_factors(self, shares: pd.DataFrame, samples: pd.Index) -> pd.Series:
        """A factor for each column, shared within a class. Unmeasured columns get 1."""
        return self._factors(shares, self.classes, samples)

    def correction(self, shares: pd.DataFrame, samples: pd.Index) -> Correction:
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
        members, measured = self.mrna.members(types), self.mrna.matched.measured.loc[samples, types].to_numpy()
        estimated, donors = shares.loc[samples].to_numpy() @ members, self.donors[samples].to_numpy()
        factors = cautious_factors(estimated, measured, donors, self.mrna.limit)
        return pd.Series(np.exp(members @ np.log(factors)), shares.columns)


@dataclass(frozen=True, eq=False)
class _Ridge:
    """Ridge regression of samples × classes on samples × genes, both centred, solved in the space of the samples."""

    z: Floats
    errors: Floats
    donors: np.ndarray

    def best_penalty(self) -> float | None:
        """The one that best predicts left-out donors, or None unless it clearly beats learning nothing."""
        losses = np.array([self._left_out_losses(penalty) for penalty in PENALTIES])
        best = int(losses.sum(axis=1).argmin())
        gains = self._left_out_losses(np.inf) - losses[best]
        is_clear = gains.mean() > CLEAR_GAIN * gains.std(ddof=1) / np.sqrt(len(gains))
        return float(PENALTIES[best]) if is_clear else None

    def weights(self, penalty: float) -> Floats:
        values, vectors, unit = self._spectrum
        weights: Floats = self.z.T @ (vectors / (values + penalty) @ (vectors.T @ self.errors)) / unit
        return weights

    @cached_property
    def _spectrum(self) -> tuple[Floats, Floats, float]:
        """Of the samples' inner products, in units of their mean square so that penalties mean the same everywhere."""
        products = self.z @ self.z.T
        unit = float(np.trace(products)) / len(products) + 1e-300
        values, vectors = np.linalg.eigh(products / unit)
        return values.clip(min=0), vectors, unit

    def _left_out_losses(self, penalty: float) -> Floats:
        """Each donor's squared error under a fit to the others, which the hat matrix gives with no refitting."""
        values, vectors, _ = self._spectrum
        shrunk = vectors * (values / (values + penalty))
        residuals = self.errors - shrunk @ (vectors.T @ self.errors) - self.errors.mean(axis=0)
        sizes, by_donor, losses = np.bincount(self.donors), np.argsort(self.donors, kind="stable"), []
        for size in np.unique(sizes):  # donors with as many samples are solved together
            rows = by_donor[sizes[self.donors[by_donor]] == size].reshape(-1, size)
            hat = shrunk[rows] @ vectors[rows].mT + 1 / len(values)
            losses.append(np.square(np.linalg.solve(np.eye(size) - hat, residuals[rows])).mean(axis=(1, 2)))
        return np.concatenate(losses)

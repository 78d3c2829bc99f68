"""Monaco's mRNA factors, fitted to a cohort's measured proportions under any method."""

from dataclasses import replace
from functools import cached_property
from statistics import geometric_mean

import numpy as np
import pandas as pd

from cellbasis.analysis.calibration.parameters import CalibrationParameters
from cellbasis.analysis.calibration.scaling import relatives, scaled
from cellbasis.analysis.evaluation.agreement import Floats, agreement
from cellbasis.analysis.evaluation.matching import Matched, main_types, match, widest
from cellbasis.core.basis import Basis
from cellbasis.core.celltypes import CellTypeTree
from cellbasis.core.expression import Cohort
from cellbasis.core.messages import InputError, Option
from cellbasis.core.results import Settings
from cellbasis.deconv.origin import is_for_tissue
from cellbasis.deconv.runner import run

SETTINGS = Settings(permutations=0)
FEWEST_SAMPLES = 3
SAME_ESTIMATE = 1e-3
MOST_RERUNS = 8
SMALLEST_GAIN = 0.02
REST = "the rest"
ROUNDS = 500


class MrnaFit:
    """What a cohort says about a matrix's factors.

    Attributes:
        estimated: Measured samples × columns, from the matrix as it stands.
        groups: For measured types that do not overlap, the columns that make up each, and so share a factor.
        borrowers: For each other column, the measured columns of its broad class.
        absolute: Whether the estimates are fractions of all cells, rather than shares.
        in_parts: Whether `matched` divides all of a tissue's cells among the `groups`, and no longer follows the tree.
    """

    def __init__(self, basis: Basis, cohort: Cohort, tree: CellTypeTree, chosen: CalibrationParameters) -> None:
        assert cohort.measured is not None
        self.basis, self.expression, self.limit = basis, cohort.expression, chosen.limit
        result = run(cohort.expression, basis, SETTINGS)
        matched = match(result.proportions.dropna(), basis.cell_types, cohort.measured, tree, chosen.relative)
        enough = [name for name in matched.columns if matched.measured[name].count() >= FEWEST_SAMPLES]
        self.in_parts = is_for_tissue(basis) and not (result.absolute or matched.relative)
        if self.in_parts:
            matched = _in_parts(matched, enough, basis.values.columns, tree)
        groups = {
            name: matched.columns[name] for name in (matched.columns if self.in_parts else main_types(enough, tree))
        }
        if len(groups) < (1 if result.absolute and not matched.relative else 2):
            raise InputError(
                "Fitting factors takes two measured cell types that match the matrix's columns, or one in tissue, in "
                f"{FEWEST_SAMPLES} samples or more. Check the sample names, and name the types in a label map, with ",
                Option("labels"),
                ".",
            )
        self.matched, self.groups, self.absolute = matched, groups, result.absolute
        self.measured = matched.measured[list(groups)].dropna(how="all").sort_index()
        self.estimated = result.proportions.loc[self.measured.index]
        self.borrowers = relatives(basis, {column: name for name in groups for column in groups[name]}, tree)

    def fit(self, samples: pd.Index) -> tuple[pd.Series, pd.DataFrame]:
        """A factor for each column from the measurements of these samples, and every sample's estimates under them."""
        if not self.divides:
            return self._search(samples)
        factors = self._step(self.estimated, samples)
        return factors, self.divided(factors)

    def sources(self) -> dict[str, str]:
        """The measured types behind each column's factor."""
        measured = {column: name for name, columns in self.groups.items() for column in columns}
        lent = {
            column: dict.fromkeys(measured[lender] for lender in lenders) for column, lenders in self.borrowers.items()
        }
        return measured | {column: ", ".join(names) for column, names in lent.items() if names}

    @cached_property
    def divides(self) -> bool:
        """Whether scaling a column just divides its estimate, as the paper assumes. Under svr and qp it does not."""
        probe = pd.Series(np.resize([0.4, 1.0, 2.5], self.estimated.shape[1]), self.estimated.columns)
        return bool((self.rerun(probe) - self.divided(probe)).abs().max(axis=None) < SAME_ESTIMATE)

    @cached_property
    def _robust_estimates(self) -> pd.DataFrame:
        """From a solver that does divide, whose factors make a good start."""
        protocol = "abis" if self.absolute else "standard"
        estimates = run(self.expression, self.basis, replace(SETTINGS, method="rlm", protocol=protocol)).proportions
        return estimates.loc[self.estimated.index].fillna(self.estimated)

    def _search(self, samples: pd.Index) -> tuple[pd.Series, pd.DataFrame]:
        """Repeat the step through the solver itself, keeping only what lowers the RMSE and halving what does not."""
        factors, estimates = pd.Series(1.0, self.estimated.columns), self.estimated
        error, stride = self._error(estimates, samples), 1.0
        for attempt in range(MOST_RERUNS):
            trial = factors * self._step(estimates if attempt else self._robust_estimates, samples) ** stride
            typical = float(trial.median())
            trial = trial.clip(typical / self.limit, typical * self.limit)
            rerun = self.rerun(trial)
            gain = 1 - self._error(rerun, samples) / (error or 1.0)
            if gain > 0 and error > 0:
                factors, estimates, error = trial, rerun, error * (1 - gain)
            if attempt and 0 < gain < SMALLEST_GAIN:
                break
            if attempt and gain <= 0:
                stride /= 2
        return factors, estimates

    def _step(self, estimates: pd.DataFrame, samples: pd.Index) -> pd.Series:
        """The paper's factors for these estimates. An unmeasured column follows its class, or the typical cell."""
        estimates = estimates.loc[samples]
        fit = fit_fractions if self.absolute and not self.matched.relative else fit_shares
        fitted, typical = fit(self.sums(estimates), self.measured.loc[samples].to_numpy(), self.limit)
        factors = dict.fromkeys(estimates.columns, typical)
        for factor, columns in zip(fitted, self.groups.values(), strict=True):
            factors |= dict.fromkeys(columns, factor)
        for column, lenders in self.borrowers.items():
            if lenders:
                factors[column] = geometric_mean([factors[lender] for lender in lenders])
        found = pd.Series(factors)
        total = (estimates / found).sum(axis=1).mean()
        if self.absolute and self.matched.relative and total > 0:
            return found * total  # shares say nothing of the scale, so take the matrix to account for every cell
        return found

    def members(self, types: list[str]) -> Floats:
        """Columns × measured types, 1 where the first is in the second."""
        members = [self.estimated.columns.isin(self.matched.columns[name]) for name in types]
        return np.column_stack(members).astype(float)

    def sums(self, estimates: pd.DataFrame) -> Floats:
        sums: Floats = estimates.to_numpy() @ self.members(list(self.groups))
        return sums

    def _error(self, estimates: pd.DataFrame, samples: pd.Index) -> float:
        sums, measured = self.sums(estimates.loc[samples]), self.measured.loc[samples].to_numpy()
        if self.matched.relative:
            totals = np.where(np.isfinite(measured), sums, 0).sum(axis=1, keepdims=True)
            sums = sums * np.nansum(measured, axis=1, keepdims=True) / np.where(totals > 0, totals, np.inf)
        return float(agreement(sums, measured)["rmse"])

    def divided(self, factors: pd.Series) -> pd.DataFrame:
        cells = self.estimated / factors
        return cells if self.absolute else cells.div(cells.sum(axis=1), axis=0)

    def rerun(self, factors: pd.Series) -> pd.DataFrame:
        return run(self.expression, scaled(self.basis, factors), SETTINGS).proportions.loc[self.estimated.index]


def _in_parts(matched: Matched, types: list[str], columns: pd.Index, tree: CellTypeTree) -> Matched:
    """Each type less those measured within it, and the rest. So a purity alone, or one stain, is enough to fit."""
    types = [name for name in types if matched.measured[name].notna().mean() >= 0.5]
    inside = {
        name: widest([other for other in types if other != name and tree.covers(name, other)], tree) for name in types
    }
    inside[REST] = widest(types, tree)
    whole = matched.columns | {REST: columns.tolist()}
    own = {name: sorted(set(whole[name]).difference(*map(whole.__getitem__, parts))) for name, parts in inside.items()}
    own = {name: members for name, members in own.items() if members}

    def divided(table: pd.DataFrame) -> pd.DataFrame:
        table = table.assign(**{REST: 1.0})
        return pd.DataFrame({name: table[name] - table[inside[name]].sum(axis=1, skipna=False) for name in own}).clip(0)

    return Matched(divided(matched.estimated), divided(matched.measured), own, False)


def fit_fractions(signal: Floats, measured: Floats, limit: float) -> tuple[Floats, float]:
    """Monaco's factor, and the typical one. α = Σβ² / Σβρ minimises Σ(β / α − ρ)² for estimates β and measured ρ."""
    factors = _optimum(signal, measured)
    both = np.isfinite(measured)
    typical = float(signal[both].clip(min=0).sum() / measured[both].sum()) or 1.0
    return np.clip(np.where(np.isnan(factors), typical, factors), typical / limit, typical * limit), typical


def fit_shares(signal: Floats, measured: Floats, limit: float) -> tuple[Floats, float]:
    """The same where only ratios are known: each type's α moves the others' shares, so the step is repeated.

    The factors are scaled so that the measured types together keep their share, and the rest keep theirs.
    """
    signal = np.where(np.isfinite(measured), signal, 0.0)
    totals = np.nansum(measured, axis=1, keepdims=True)
    informative = np.isfinite(_optimum(signal, measured))
    factors = np.ones(signal.shape[1])
    if not informative.any():
        return factors, 1.0
    for _ in range(ROUNDS):
        cells = signal / factors
        sums = cells.sum(axis=1, keepdims=True)
        steps = _optimum(cells * totals / np.where(sums > 0, sums, np.inf), measured)
        moved = factors * np.sqrt(np.nan_to_num(steps, nan=1.0))  # half steps, since whole ones can oscillate
        moved *= (signal / moved).clip(min=0).sum() / signal.clip(min=0).sum()
        factors, previous = np.where(informative, np.clip(moved, 1 / limit, limit), 1.0), factors
        if np.allclose(factors, previous, rtol=1e-9):
            break
    return factors, 1.0


def _optimum(signal: Floats, measured: Floats) -> Floats:
    """Σβ² / Σβρ for each type, or NaN where the estimates hold no sign of it."""
    products = np.nansum(signal * measured, axis=0)
    squares = np.where(np.isfinite(measured), signal**2, 0.0).sum(axis=0)
    optimum: Floats = squares / np.where(products > 1e-12, products, np.nan)
    return optimum

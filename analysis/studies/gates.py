"""The shares that are tested, as a cytometrist gates them: a broad type of all cells, and a subset of its parent.

A subset's share of all cells mostly follows its parent, so a test of it would report one finding many times over.
"""

import numpy as np
import pandas as pd
from scipy.special import expit

from cellbasis.analysis.evaluation.matching import makes_up
from cellbasis.analysis.stats.limma import false_discovery_rates
from cellbasis.analysis.stats.mixed import fit_contrasts
from cellbasis.analysis.studies.design import StudySamples, Testing
from cellbasis.analysis.studies.estimates import Estimates
from cellbasis.analysis.studies.model import StudyModel
from cellbasis.core.celltypes import REMAINDER
from cellbasis.core.messages import InputError, Option, listing
from cellbasis.core.reliability import LEAST_PARENT

ALL_CELLS, RATIO = "all cells", "a ratio"
LEAST_SHARE = 0.001
"""Estimates cannot tell a share of all cells this small from zero. It is also added before taking logs."""
LEAST_FOR_RATIOS = 0.01
"""Below this, much of an estimate is its platform's floor, which would seem to rise when other types fall."""
CLEAR_SHARE = 0.1
"""A broad type that is unmeasured in one group is still tested if another has this much, which no error explains."""
LEAKAGE = 1.6
"""When other cells dilute a parent by d in natural logs, its subsets' log odds move with an SD of this × d / (1 + d).
That is about what sorted cells did when added to real blood, in small amounts and in large."""
TYPE_FLAGS = {
    "few_markers": "most of the markers are missing",
    "inseparable": "these genes give no unique estimate",
    "unmeasured": "these genes say too little to measure the share",
}
NEAR_ZERO, RARE_PARENT = "the estimates are nearly all zero", "the parent is too rare to be divided"
TOO_RARE = f"under {LEAST_FOR_RATIOS:.0%} of the cells in a group, which is too few for a ratio"


class Gates:
    """
    Attributes:
        shares: Samples × types, each broad type before its subsets. NaN where a sample has none of the parent.
        share_of: For each type, its parent, `ALL_CELLS` or `RATIO`.
        untested: Why the cohort cannot tell a type, for each that it cannot.
        broad: The types that divide all cells between them.
        asked: The types to test.
    """

    def __init__(self, estimates: Estimates, study: StudySamples) -> None:
        cells = estimates.proportions.loc[study.samples].dropna(axis=1)
        families = {name: [name] for name in cells} if study.design.all_cells else _families(estimates, cells.columns)
        raised, groups = estimates.raised().loc[study.samples], _groups(study)
        shares, share_of, untested = {}, {}, {}

        def flagged(column: str, also: pd.Series | bool = False) -> str:
            flags = {f"{kind}:{column}": why for kind, why in TYPE_FLAGS.items() if f"{kind}:{column}" in raised}
            is_raised = raised[list(flags)].any(axis=1) | also
            in_most = any(is_raised[group].mean() > 0.5 for group in groups)
            return "" if not in_most else flags[raised[list(flags)].sum().idxmax()] if flags else RARE_PARENT

        def near_zero(amount: pd.Series) -> str:
            return NEAR_ZERO * all(amount[group].abs().quantile(0.75) < LEAST_SHARE for group in groups)

        def add_total(name: str, columns: list[str]) -> pd.Series:
            total = cells[columns].clip(lower=0).sum(axis=1) if len(columns) > 1 else cells[columns[0]]
            medians = [total[group].median() for group in groups]
            shares[name], share_of[name] = total, ALL_CELLS
            why = flagged(columns[0]) if len(columns) == 1 else ""
            # In tissue it is below detection, and is given at about that limit, so a group above it can be compared.
            is_below = raised.get(f"unmeasured:{columns[0]}", pd.Series(False, cells.index))
            is_detected = REMAINDER in cells and any(is_below[group].mean() <= 0.5 for group in groups)
            is_clear = why == TYPE_FLAGS["unmeasured"] and (max(medians) > CLEAR_SHARE or is_detected)
            untested[name] = why * (not is_clear) or near_zero(total)
            if study.design.log_ratio and min(medians) < LEAST_FOR_RATIOS:
                untested[name] = untested[name] or TOO_RARE
            return total

        for parent, columns in families.items():
            total = add_total(parent, columns)
            # A column with its parent's name is the rest of that type, and adds nothing to the rows of the others.
            for column in (column for column in columns if column != parent):
                shares[column] = cells[column].clip(lower=0) / total.where(total >= LEAST_SHARE)
                share_of[column] = parent
                untested[column] = flagged(column, total < LEAST_PARENT) or near_zero(cells[column])
        asked = []
        for name, columns in (_named(text, estimates) for text in study.design.cell_types):
            asked.append(name)
            if name not in shares:
                add_total(name, columns)
        for (top, above), (bottom, below) in (_sides(text, estimates) for text in study.design.ratios):
            asked.append(name := f"{top}/{bottom}")
            over = add_total(name, above).clip(lower=LEAST_SHARE)
            why, under = untested[name], add_total(name, below).clip(lower=LEAST_SHARE)
            shares[name], share_of[name], untested[name] = over / under, RATIO, why or untested[name]
        self.shares, self.share_of = pd.DataFrame(shares), share_of
        self.untested = {name: why for name, why in untested.items() if why}
        self.broad, self.asked = list(families), list(dict.fromkeys(asked or shares))

    def responses(self, design: Testing) -> pd.DataFrame:
        """The shares on the scale that is tested. A ratio is always tested as its log2."""
        low, high = self._limits()
        responses = self.shares if design.scale == "linear" else np.log((self.shares - low) / (high - self.shares))
        responses = self.log_ratios() if design.log_ratio else responses
        ratios = [name for name, parent in self.share_of.items() if parent == RATIO]
        return responses.assign(**{name: np.log2(self.shares[name]) for name in ratios})

    def as_shares(self, responses: np.ndarray, names: pd.Index, design: Testing) -> np.ndarray:
        """The inverse of log odds, but for a constant. Responses on another scale stay as they are."""
        low, high = (limit[names].to_numpy() for limit in self._limits())
        are_odds = (names.map(self.share_of) != RATIO) & (design.scale == "logit" and not design.log_ratio)
        return np.asarray(np.where(are_odds, (high - low) * expit(responses), responses))

    def _limits(self) -> tuple[pd.Series, pd.Series]:
        """Just below 0 and above 1, or beyond the estimates where those lie outside."""
        return self.shares.min().clip(upper=0.0) - LEAST_SHARE, self.shares.max().clip(lower=1.0) + LEAST_SHARE

    def log_ratios(self) -> pd.DataFrame:
        """Each broad type against the sample's typical one, so that one's rise is not read as the fall of all others.

        A centred log ratio would pass on a part of that rise. A subset is set against the rest of its parent.
        """
        shares = self.shares.clip(lower=0)
        broad = [name for name, parent in self.share_of.items() if parent == ALL_CELLS]
        logs = np.log(shares.where(shares > 0)[[name for name in self.broad if name not in self.untested]])
        if logs.shape[1] < 2:
            raise InputError(
                f"Log ratios need two measured types of at least {LEAST_FOR_RATIOS:.0%} of the cells. Leave out ",
                Option("log_ratio"),
                ".",
            )
        yardstick = np.exp((logs - logs.mean()).median(axis=1).fillna(0))
        ratios = np.log2(shares + LEAST_SHARE) - np.log2(1 - shares.clip(upper=1) + LEAST_SHARE)
        ratios[broad] = np.log2(shares[broad].div(yardstick, axis=0) + LEAST_SHARE)
        return ratios

    def leakage(self, model: StudyModel, design: Testing) -> pd.DataFrame:
        """Contrasts × types: the SD of the difference in a share that a change in the other cells makes by itself.

        A little of every other type is read as each subset, and that counts for more as the parent gets rarer. The
        parent's dilution is the change that a subset has in common with its siblings, less what chance gives;
        and at least the typical broad type's, which is known better, if the parent moves that way.
        """
        errors = pd.DataFrame(0.0, [contrast.key for contrast in model.contrasts], self.shares.columns)
        broad = np.log(self.shares[self.broad].clip(lower=0).to_numpy() + LEAST_SHARE)
        changes = model.weights.T @ np.linalg.lstsq(model.matrix, broad)[0]
        typical = np.median(changes, axis=1, keepdims=True)
        least = pd.DataFrame(np.abs(typical) * (changes * typical > 0), columns=self.broad)
        for name, parent in self.share_of.items():
            if parent not in (ALL_CELLS, RATIO):
                share, total = self.shares[name].fillna(0.0), self.shares[parent]
                amounts = np.log(np.column_stack([share * total, (1 - share) * total]) + LEAST_SHARE)
                fit = fit_contrasts(model.matrix, amounts, model.weights, model.subjects)
                own = np.sqrt((fit.estimate**2 - np.nan_to_num(fit.error) ** 2).clip(0)).min(axis=1)
                dilution = own.clip(least[parent].to_numpy())
                slope = share.mean() * (1 - share.mean()) if design.scale == "linear" else 1.0
                slope = 1 / np.log(2) if design.log_ratio else slope
                errors[name] = LEAKAGE * dilution / (1 + dilution) * (1 - total.mean()) * slope
        return errors


def q_values(tests: pd.DataFrame) -> pd.Series:
    """Benjamini and Hochberg's, over these rows. Two halves of a parent mirror each other, and are one test."""
    is_half = (tests.groupby("share_of")["cell_type"].transform("nunique") == 2) & is_subset(tests)
    identity = tests.filter(["share_of", "time", "group"])
    identity["test"] = tests["cell_type"].mask(is_half, tests["p"].map("{:.5e}".format))
    number = identity.groupby(list(identity), dropna=False).ngroup()
    return pd.Series(false_discovery_rates(tests["p"].groupby(number).first().to_numpy())[number], tests.index)


def is_subset(tests: pd.DataFrame) -> pd.Series:
    return ~tests["share_of"].isin([ALL_CELLS, RATIO])


def _named(text: str, estimates: Estimates) -> tuple[str, list[str]]:
    name, columns = estimates.columns_of(text)
    if not columns:
        known = listing(estimates.proportions.columns, 30)
        raise InputError(f"These estimates have no {text!r}, and do not add up to it. They have: {known}.")
    return name, columns


def _sides(ratio: str, estimates: Estimates) -> list[tuple[str, list[str]]]:
    """A type's name may itself hold a slash."""
    splits = [(ratio[:at], ratio[at + 1 :]) for at, letter in enumerate(ratio) if letter == "/"]
    if not splits:
        raise InputError(f"Write the ratio {ratio!r} as two types with a slash between, such as neutrophil/lymphocyte.")
    known = max(splits, key=lambda sides: sum(bool(estimates.columns_of(side)[1]) for side in sides))
    return [_named(side, estimates) for side in known]


def _families(estimates: Estimates, columns: pd.Index) -> dict[str, list[str]]:
    """The columns of each broad type. A column stands alone unless it and its siblings make up that type."""
    tree, types = estimates.tree, estimates.cell_types
    broad, families = tree.broad_types(columns, types), {}
    for column, parent in broad.items():
        members = [other for other in columns if broad[other] == parent]
        is_family = len(members) > 1 and (parent in members or parent not in columns)
        if is_family and makes_up(parent, {types.get(member, member) for member in members}, tree):
            families[parent] = members
        else:
            families[column] = [column]
    return families


def _groups(study: StudySamples) -> list[pd.Series]:
    """The samples of each group and of each time, or of each half of a number. A type must be measured in them all."""
    factors = [factor for factor in (study.group, study.time) if factor is not None]
    factors = [factor > factor.mean() if factor.dtype == float else factor for factor in factors]
    return [factor == level for factor in factors for level in factor.unique()]

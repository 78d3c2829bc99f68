"""Moving an alias, once the new version has been scored against the old on every cohort with measured proportions."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from cellbasis.analysis.evaluation.accuracy import score
from cellbasis.analysis.evaluation.fingerprints import was_fitted_on
from cellbasis.analysis.evaluation.matching import main_types
from cellbasis.core.basis import Basis
from cellbasis.core.celltypes import CellTypeTree
from cellbasis.core.errors import ConflictError, InputError, listing
from cellbasis.core.expression import Cohort
from cellbasis.core.progress import Progress
from cellbasis.core.results import Settings
from cellbasis.deconv.preparation.binding import bind
from cellbasis.deconv.runner import run
from cellbasis.registry.data import cohorts
from cellbasis.registry.store import lab
from cellbasis.registry.store.database import Database
from cellbasis.registry.versions import bases, versions
from cellbasis.registry.versions.versions import BasisVersion

R_TOLERANCE = 0.005
RMSE_TOLERANCE = 0.001
COLUMNS = ["cohort", "r_before", "r_after", "rmse_before", "rmse_after", "lost_types", "counted", "note"]


class RegressionError(ConflictError):
    """The candidate is less accurate than the version that it would replace. `comparison` has a row per cohort."""

    def __init__(self, message: str, comparison: pd.DataFrame) -> None:
        super().__init__(message)
        self.comparison = comparison


@dataclass(frozen=True)
class Promotion:
    version: BasisVersion
    replaced: BasisVersion
    moved: bool
    comparison: pd.DataFrame
    verdict: str


def promote(database: Database, ref: str, alias: str, reason: str, force: bool, progress: Progress) -> Promotion:
    """Only the alias behind the bare name is guarded: any other is a bookmark, which no run follows unasked."""
    versions.checked_alias(alias)
    with database.read() as transaction:
        candidate = versions.resolve(transaction, ref)
        pointers = versions.aliases_of(transaction, candidate.name)
        current = versions.resolve(transaction, candidate.name)
        pair = bases.load(transaction, current.basis_id), bases.load(transaction, candidate.basis_id)
        measured = [name for name, held in cohorts.summaries(transaction).items() if held["measured"]]
        tree = lab.tree(transaction)
    comparison, verdict = pd.DataFrame(columns=COLUMNS), ""
    if pointers.get(alias) == candidate.number:
        return Promotion(candidate, current, False, comparison, verdict)
    if alias == versions.CURRENT:
        rows = []
        for done, name in enumerate(measured):
            progress("Comparing accuracy", done, len(measured))
            with database.read() as transaction:
                cohort = cohorts.load(transaction, name)
            rows.append({"cohort": name} | _compare(pair, cohort, tree))
        comparison = pd.DataFrame(rows, columns=COLUMNS)
        verdict, is_regression = _judge(comparison)
        if is_regression and not force:
            raise RegressionError(
                f"{candidate.ref} is less accurate than {current.ref}: {verdict} Promote it anyway with --force.",
                comparison,
            )
        verdict = f"Regression overridden: {verdict}" if is_regression else verdict[0].upper() + verdict[1:]
    with database.write() as transaction:
        if versions.aliases_of(transaction, candidate.name).get(alias) != pointers.get(alias):
            raise ConflictError(f"Somebody else has just moved {candidate.name}@{alias}. Look at it, then try again.")
        moved = f"{alias} moved from version {pointers[alias]}." if alias in pointers else f"Named {alias}."
        versions.move_alias(
            transaction, candidate, alias, " ".join(filter(None, [moved, verdict, reason and f"Reason: {reason}"]))
        )
    return Promotion(candidate, current, True, comparison, verdict)


def _compare(pair: tuple[Basis, Basis], cohort: Cohort, tree: CellTypeTree) -> dict[str, Any]:
    """Mean r and RMSE over the measured types that both versions estimate."""
    assert cohort.measured is not None
    scores: list[pd.DataFrame] = []
    for basis in pair:
        try:
            result = run(cohort.expression, basis, bind(Settings(permutations=0), basis, cohort.expression, tree))
        except InputError as error:
            if not scores:
                return {"counted": False, "note": f"the current version cannot run on it: {error}"}
            return {"counted": True, "lost_types": "every type", "note": f"the candidate cannot run on it: {error}"}
        scores.append(score(result.proportions, basis.cell_types, cohort.measured, tree).set_index("cell_type"))
    before, after = scores
    shared = main_types(before.index.intersection(after.index), tree)
    row: dict[str, Any] = {"lost_types": listing(before.index.difference(after.index)), "counted": not before.empty}
    for side, table in (("before", before.loc[shared]), ("after", after.loc[shared])):
        row |= {f"r_{side}": table["r"].fillna(0).mean(), f"rmse_{side}": (table["rmse"] ** 2).mean() ** 0.5}
    if before.empty:
        return row | {"note": "none of its measured types is estimated"}
    fitted = [side for side, basis in zip(("current", "candidate"), pair, strict=True) if was_fitted_on(basis, cohort)]
    is_worse = row["lost_types"] or _is_worse(row)
    # A gain on the cohort that the candidate was fitted to is no evidence, and must not hide a loss elsewhere.
    counted = bool(is_worse) or fitted != ["candidate"]
    return row | {"counted": counted, "note": f"fitted on it: {listing(fitted)}" if fitted else ""}


def _is_worse(scores: Mapping[str, Any]) -> bool:
    """A higher RMSE, or a lower r that RMSE does not make up for. Calibration often trades a little r for much RMSE."""
    before, after = ((1 - scores[f"r_{side}"]) * scores[f"rmse_{side}"] for side in ("before", "after"))
    lower_r = scores["r_after"] < scores["r_before"] - R_TOLERANCE and after > before
    return bool(lower_r or scores["rmse_after"] > scores["rmse_before"] + RMSE_TOLERANCE)


def _judge(comparison: pd.DataFrame) -> tuple[str, bool]:
    counted = comparison[comparison["counted"].astype(bool)]
    if counted.empty:
        return "accuracy was not compared, since no stored cohort with measured proportions can test it.", False
    if len(lost := counted[counted["lost_types"] != ""]):
        return f"on {lost['cohort'].iloc[0]} it no longer estimates {lost['lost_types'].iloc[0]}.", True
    mean = counted[["r_before", "r_after", "rmse_before", "rmse_after"]].mean()
    verdict = (
        f"on {listing(counted['cohort'])}, mean r goes from {mean['r_before']:.3f} to {mean['r_after']:.3f} "
        f"and RMSE from {100 * mean['rmse_before']:.2f} to {100 * mean['rmse_after']:.2f} points."
    )
    return verdict, _is_worse(mean)

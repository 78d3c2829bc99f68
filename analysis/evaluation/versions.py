"""Two versions of a matrix, scored side by side on cohorts with measured proportions."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from cellbasis.analysis.evaluation.agreement import agreement
from cellbasis.analysis.evaluation.fingerprints import was_fitted_on
from cellbasis.analysis.evaluation.matching import main_types, match
from cellbasis.core.basis import Basis, NamedBasis
from cellbasis.core.celltypes import CellTypeTree
from cellbasis.core.errors import InputError, listing
from cellbasis.core.expression import Cohort
from cellbasis.core.records import Record
from cellbasis.core.results import Settings
from cellbasis.deconv.preparation.binding import bind
from cellbasis.deconv.runner import run

R_TOLERANCE = 0.005
RMSE_TOLERANCE = 0.001
SCORES = ["r_before", "r_after", "rmse_before", "rmse_after"]
METHOD_SCORES = ["r_method", "rmse_method"]


@dataclass(frozen=True, eq=False, repr=False)
class VersionComparison(Record):
    """How accurate two versions are on the stored cohorts that have measured proportions.

    Attributes:
        before, after: The two versions.
        is_tested: Whether any cohort could test them.
        is_worse: Whether promotion would refuse `after`.
        comparison: A row per `cohort`: `r_before`, `r_after`, `rmse_before` and `rmse_after` (fractions of 1), the
            measured `lost_types`, and whether it `counted` in the verdict. If `after` has another method, `r_method`
            and `rmse_method` score `before` under that method, with no new data.
        notes: The verdict, then how much of the change is the method's and how much the data's.
    """

    before: str
    after: str
    is_tested: bool
    is_worse: bool
    comparison: pd.DataFrame
    notes: list[str]


def compare_versions(
    before: NamedBasis,
    after: NamedBasis,
    cohorts: Iterable[tuple[str, Cohort]],
    tree: CellTypeTree,
    method_only: Basis | None = None,
    taught_by: Collection[str] = (),
) -> VersionComparison:
    """Each version runs with its default method.

    Args:
        method_only: `before`, as the method of `after` would have it with no new data.
        taught_by: The cohorts that `after` was calibrated on, and `before` was not.
    """
    rows = []
    for name, cohort in cohorts:
        row = {"cohort": name} | _on_cohort(before, after, method_only, cohort, tree)
        if "counted" not in row:
            fitted = [named.ref for named in (before, after) if was_fitted_on(named.basis, cohort)]
            fitted = [after.ref] if name in taught_by else fitted
            # A gain on the cohort that the candidate was fitted to is no evidence, and must not hide a loss elsewhere.
            row["counted"] = bool(row["lost_types"]) or is_worse(row) or fitted != [after.ref]
            row["note"] = f"used to fit {listing(fitted)}" if fitted else ""
        rows.append(row)
    scores = SCORES + METHOD_SCORES * (method_only is not None)
    table = pd.DataFrame(rows, columns=["cohort", *scores, "lost_types", "counted", "note"])
    table = table.astype(dict.fromkeys(scores, float) | {"counted": bool})
    counted = table[table["counted"]]
    lost = counted[counted["lost_types"] != ""]
    if counted.empty:
        worse, notes = False, [_untested(before, after, table)]
    elif len(lost):
        cohort, types = lost.iloc[0][["cohort", "lost_types"]]
        worse, notes = (
            True,
            [f"{after.ref} is less accurate than {before.ref}: on {cohort} it no longer estimates {types}."],
        )
    else:
        mean = counted[scores].mean()
        worse, notes = is_worse(mean), [_verdict(before.ref, after.ref, counted)]
        if method_only is not None and mean[METHOD_SCORES].notna().all():
            notes.append(_attribution(mean, str(method_only.method)))
    return VersionComparison(before.ref, after.ref, not counted.empty, worse, table, notes)


def is_worse(scores: Mapping[str, Any]) -> bool:
    """A higher RMSE, or a lower r that RMSE does not make up for. Calibration often trades a little r for much RMSE."""
    before, after = ((1 - scores[f"r_{side}"]) * scores[f"rmse_{side}"] for side in ("before", "after"))
    lower_r = scores["r_after"] < scores["r_before"] - R_TOLERANCE and after > before
    return bool(lower_r or scores["rmse_after"] > scores["rmse_before"] + RMSE_TOLERANCE)


def _on_cohort(
    before: NamedBasis, after: NamedBasis, method_only: Basis | None, cohort: Cohort, tree: CellTypeTree
) -> dict[str, Any]:
    """Mean r and RMSE over the measured types that both versions estimate, or else why there are none."""
    try:
        old = _by_type(before.basis, cohort, tree)
    except InputError as error:
        return {"counted": False, "lost_types": "", "note": f"{before.ref} cannot run on it: {error}"}
    if old.empty:
        return {"counted": False, "lost_types": "", "note": "none of its measured types is estimated"}
    try:
        sides = {"before": old, "after": _by_type(after.basis, cohort, tree)}
        if method_only is not None:
            sides["method"] = _by_type(method_only, cohort, tree)
    except InputError as error:
        return {"counted": True, "lost_types": "any type", "note": f"{after.ref} cannot run on it: {error}"}
    shared = main_types(old.index.intersection(sides["after"].index), tree)
    row: dict[str, Any] = {"lost_types": listing(old.index.difference(sides["after"].index))}
    for side, table in sides.items():
        scores = table.reindex(shared)
        row[f"r_{side}"] = scores["r"].fillna(0).mean()
        row[f"rmse_{side}"] = (scores["rmse"] ** 2).mean() ** 0.5
    return row


def _by_type(basis: Basis, cohort: Cohort, tree: CellTypeTree) -> pd.DataFrame:
    assert cohort.measured is not None
    settings = bind(Settings(permutations=0), basis, cohort.expression, tree)
    matched = match(run(cohort.expression, basis, settings).proportions, basis.cell_types, cohort.measured, tree)
    scores = {
        name: agreement(matched.estimated[[name]].to_numpy(), matched.measured[[name]].to_numpy())
        for name in matched.columns
    }
    return pd.DataFrame.from_dict(scores, orient="index", columns=["r", "rmse"]).astype(float).dropna(subset="rmse")


def _untested(before: NamedBasis, after: NamedBasis, table: pd.DataFrame) -> str:
    cause = "no stored cohort has measured proportions"
    if len(table):
        cause = "no cohort is a fair test (" + "; ".join(table["cohort"] + ", " + table["note"]) + ")"
    return f"The accuracy of {after.ref} was not compared with that of {before.ref}, since {cause}."


def _verdict(before: str, after: str, counted: pd.DataFrame) -> str:
    mean = counted[SCORES].mean()
    swapped = dict(zip(SCORES, mean[["r_after", "r_before", "rmse_after", "rmse_before"]], strict=True))
    standing = (
        "less accurate than" if is_worse(mean) else "more accurate than" if is_worse(swapped) else "as accurate as"
    )
    r = f"mean r goes from {mean['r_before']:.3f} to {mean['r_after']:.3f}"
    rmse = f"RMSE from {100 * mean['rmse_before']:.1f} to {100 * mean['rmse_after']:.1f} points"
    verdict = f"{after} is {standing} {before}: on {listing(counted['cohort'], 6)}, {r} and {rmse}."
    exceptions = [row["cohort"] for row in counted.to_dict("records") if is_worse(row)]
    return f"{verdict} It is worse on {listing(exceptions)}." if exceptions and not is_worse(mean) else verdict


def _attribution(mean: pd.Series, method: str) -> str:
    def change(start: str, end: str) -> str:
        r, rmse = (mean[f"{score}_{end}"] - mean[f"{score}_{start}"] for score in ("r", "rmse"))
        return f"r by {r:+.3f} and RMSE by {100 * rmse:+.1f} points"

    return (
        f"Of that, the {method} method alone changes {change('before', 'method')}, "
        f"and the new data changes {change('method', 'after')}."
    )

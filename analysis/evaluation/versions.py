"""Two versions of a matrix, scored side by side on cohorts with measured proportions."""

from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from cellbasis.analysis.evaluation.agreement import agreement
from cellbasis.analysis.evaluation.fingerprints import was_fitted_on
from cellbasis.analysis.evaluation.matching import main_types, match
from cellbasis.core.basis import Basis, NamedBasis
from cellbasis.core.celltypes import CellTypeTree
from cellbasis.core.errors import InputError, listing
from cellbasis.core.expression import Cohort
from cellbasis.core.notes import Note, Weight
from cellbasis.core.records import Record
from cellbasis.core.reliability import cautions_in
from cellbasis.core.results import Settings
from cellbasis.deconv.resolution import resolution_of
from cellbasis.deconv.runner import run
from cellbasis.deconv.settings import bind

FEWEST_FOR_CAUTION = 10
"""Samples. In a smaller cohort, a type's r says too little."""
R_TOLERANCE = 0.005
RMSE_TOLERANCE = 0.001
SIDES = ("before", "after")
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
        resolution: By `cell_type`, each version's `recovered` and `r`, as in `BasisDescription`.
        notes: The verdict, then how much of the change is the method's and how much the data's.
    """

    before: str
    after: str
    is_tested: bool
    is_worse: bool
    comparison: pd.DataFrame
    resolution: pd.DataFrame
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
    rows, by_type = [], {side: list[pd.DataFrame]() for side in SIDES}
    for name, cohort in cohorts:
        scores, tables = _on_cohort(before, after, method_only, cohort, tree)
        row = {"cohort": name} | scores
        for side, named in zip(SIDES, (before, after), strict=True):
            if side in tables and not was_fitted_on(named.basis, cohort):
                by_type[side].append(tables[side])
        if "counted" not in row:
            fitted = [named.ref for named in (before, after) if was_fitted_on(named.basis, cohort)]
            fitted = [after.ref] if name in taught_by else fitted
            # A gain on the cohort that the candidate was fitted to is no evidence, and must not hide a loss elsewhere.
            row["counted"] = bool(row["lost_types"]) or is_worse(row) or fitted != [after.ref]
            row["note"] = f"used to fit {listing(fitted)}" if fitted else ""
        rows.append(row)
    numbers = SCORES + METHOD_SCORES * (method_only is not None)
    table = pd.DataFrame(rows, columns=["cohort", *numbers, "lost_types", "counted", "note"])
    table = table.astype(dict.fromkeys(numbers, float) | {"counted": bool})
    counted = table[table["counted"]]
    lost = counted[counted["lost_types"] != ""]
    if counted.empty:
        worse, notes = False, [_untested(before, after, table)]
    elif len(lost):
        cohort, types = lost.iloc[0][["cohort", "lost_types"]]
        text = "{after} is less accurate than {before}: on {cohort} it no longer estimates {types}."
        worse = True
        notes = [Note("verdict", text, Weight.ANSWER, after=after.ref, before=before.ref, cohort=cohort, types=types)]
    else:
        mean = counted[numbers].mean()
        worse, notes = is_worse(mean), [_verdict(before.ref, after.ref, counted)]
        if method_only is not None and mean[METHOD_SCORES].notna().all():
            notes.append(_attribution(mean, str(method_only.method)))
    old, new = (resolution_of(n.basis, _mean_r(by_type[side])) for side, n in zip(SIDES, (before, after), strict=True))
    if doubtful := [name for name in cautions_in(new) if name not in cautions_in(old)]:
        text = "{after} calls for care with {types:12}, and {before} does not."
        notes.append(Note("new_cautions", text, after=after.ref, before=before.ref, types=doubtful))
    resolution = pd.merge(
        *(t[["cell_type", "recovered", "r"]] for t in (old, new)), "outer", "cell_type", suffixes=("_before", "_after")
    )
    return VersionComparison(before.ref, after.ref, not counted.empty, worse, table, resolution, list(notes))


def agreement_by_type(basis: Basis, cohorts: Iterable[tuple[str, Cohort]], tree: CellTypeTree) -> pd.DataFrame:
    """Each type's mean `r` with cytometry, and the number of `cohorts`. Those that shaped the matrix do not count."""
    tables = []
    for _, cohort in cohorts:
        if cohort.expression.values.shape[1] >= FEWEST_FOR_CAUTION and not was_fitted_on(basis, cohort):
            with suppress(InputError):  # a cohort that lacks this matrix's genes says nothing of it
                tables.append(_by_type(basis, cohort, tree))
    return _mean_r(tables)


def _mean_r(tables: list[pd.DataFrame]) -> pd.DataFrame:
    found = pd.concat([pd.Series(dtype=float), *(table["r_as_tested"].dropna() for table in tables)]).groupby(level=0)
    return pd.DataFrame({"r": found.mean(), "cohorts": found.size()})


def is_worse(scores: Mapping[str, Any]) -> bool:
    """A higher RMSE, or a lower r that RMSE does not make up for. Calibration often trades a little r for much RMSE."""
    before, after = ((1 - scores[f"r_{side}"]) * scores[f"rmse_{side}"] for side in ("before", "after"))
    lower_r = scores["r_after"] < scores["r_before"] - R_TOLERANCE and after > before
    return bool(lower_r or scores["rmse_after"] > scores["rmse_before"] + RMSE_TOLERANCE)


def _on_cohort(
    before: NamedBasis, after: NamedBasis, method_only: Basis | None, cohort: Cohort, tree: CellTypeTree
) -> tuple[dict[str, Any], dict[str, pd.DataFrame]]:
    """Mean r and RMSE over the measured types that both estimate, or why there are none; and each side by type."""
    try:
        old = _by_type(before.basis, cohort, tree)
    except InputError as error:
        return {"counted": False, "lost_types": "", "note": f"{before.ref} cannot run on it: {error}"}, {}
    if old.empty:
        return {"counted": False, "lost_types": "", "note": "none of its measured types is estimated"}, {}
    try:
        sides = {"before": old, "after": _by_type(after.basis, cohort, tree)}
        if method_only is not None:
            sides["method"] = _by_type(method_only, cohort, tree)
    except InputError as error:
        return {"counted": True, "lost_types": "any type", "note": f"{after.ref} cannot run on it: {error}"}, {}
    shared = main_types(old.index.intersection(sides["after"].index), tree)
    row: dict[str, Any] = {"lost_types": listing(old.index.difference(sides["after"].index))}
    for side, table in sides.items():
        scores = table.reindex(shared)
        row[f"r_{side}"] = scores["r"].fillna(0).mean()
        row[f"rmse_{side}"] = (scores["rmse"] ** 2).mean() ** 0.5
    return row, sides


def _by_type(basis: Basis, cohort: Cohort, tree: CellTypeTree) -> pd.DataFrame:
    assert cohort.measured is not None
    settings = bind(Settings(permutations=0), basis, cohort.expression, tree)
    matched = match(run(cohort.expression, basis, settings).proportions, basis.cell_types, cohort.measured, tree)

    def scores(name: str) -> dict[str, Any]:
        """`r_as_tested` is of a subset's share of its parent, where that was measured too."""
        parent = tree.at_level(name, "broad")
        pair = [side[[name]].to_numpy() for side in (matched.estimated, matched.measured)]
        found = agreement(*pair)
        if parent != name and parent in matched.columns:
            totals = (side[[parent]].where(side > 0).to_numpy() for side in (matched.estimated, matched.measured))
            pair = [part / total for part, total in zip(pair, totals, strict=True)]
        is_enough = np.isfinite(pair[0] + pair[1]).sum() >= FEWEST_FOR_CAUTION
        return found | {"r_as_tested": agreement(*pair)["r"] if is_enough else np.nan}

    table = pd.DataFrame(map(scores, matched.columns), list(matched.columns), ["r", "rmse", "r_as_tested"])
    return table.astype(float).dropna(subset="rmse")


def _untested(before: NamedBasis, after: NamedBasis, table: pd.DataFrame) -> Note:
    cause = "no stored cohort has measured proportions"
    if len(table):
        cause = "no cohort is a fair test (" + "; ".join(table["cohort"] + ", " + table["note"]) + ")"
    text = "The accuracy of {after} was not compared with that of {before}, since {cause}."
    return Note("verdict", text, Weight.ANSWER, after=after.ref, before=before.ref, cause=cause)


def _verdict(before: str, after: str, counted: pd.DataFrame) -> Note:
    mean = counted[SCORES].mean()
    swapped = dict(zip(SCORES, mean[["r_after", "r_before", "rmse_after", "rmse_before"]], strict=True))
    standing = (
        "less accurate than" if is_worse(mean) else "more accurate than" if is_worse(swapped) else "as accurate as"
    )
    r = f"mean r goes from {mean['r_before']:.3f} to {mean['r_after']:.3f}"
    rmse = f"RMSE from {100 * mean['rmse_before']:.1f} to {100 * mean['rmse_after']:.1f} points"
    exceptions = [row["cohort"] for row in counted.to_dict("records") if is_worse(row) and not is_worse(mean)]
    text = f"{{after}} is {standing} {{before}}: on {{cohorts:6}}, {r} and {rmse}."
    text += " It is worse on {worse_on}." * bool(exceptions)
    return Note(
        "verdict", text, Weight.ANSWER, after=after, before=before, cohorts=counted["cohort"], worse_on=exceptions
    )


def _attribution(mean: pd.Series, method: str) -> Note:
    def change(start: str, end: str) -> str:
        r, rmse = (mean[f"{score}_{end}"] - mean[f"{score}_{start}"] for score in ("r", "rmse"))
        return f"r by {r:+.3f} and RMSE by {100 * rmse:+.1f} points"

    text = "Of that, the {method} method alone changes {by_method}, and the new data changes {by_data}."
    return Note(
        "attribution", text, method=method, by_method=change("before", "method"), by_data=change("method", "after")
    )

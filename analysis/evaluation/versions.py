"""Two versions of a matrix, scored side by side on cohorts with measured proportions."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from cellbasis.analysis.evaluation.agreement import agreement
from cellbasis.analysis.evaluation.fingerprints import was_fitted_on
from cellbasis.analysis.evaluation.matching import main_types, match
from cellbasis.core.basis import Basis, NamedBasis
from cellbasis.core.celltypes import CellTypeTree
from cellbasis.core.expression import Cohort
from cellbasis.core.messages import InputError, Note, Weight, listing, of_kind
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
CLOSE_ENOUGH = 0.05
"""Of 1 − r. Above an r of 0.95, only the RMSE decides."""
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


@dataclass(frozen=True, eq=False)
class Benchmark:
    """A measured cohort, and by version what the store's records show that makes it no fair test."""

    name: str
    cohort: Cohort
    unfair: Mapping[str, str]

    def thinned(self, most: int) -> "Benchmark":
        samples = self.cohort.expression.values.columns.sort_values()
        expression = self.cohort.expression.select(samples[:: -(-len(samples) // most) or 1])
        return replace(self, cohort=replace(self.cohort, expression=expression))

    def flatters(self, *versions: NamedBasis) -> dict[str, str]:
        """Why, by version. Samples that shaped the ancestor of two versions flatter both alike, and so neither."""
        if recorded := {named.ref: self.unfair[named.ref] for named in versions if named.ref in self.unfair}:
            return recorded
        fitted = {
            named.ref: f"used to fit {named.ref}" for named in versions if was_fitted_on(named.basis, self.cohort)
        }
        return fitted if len(fitted) == 1 else {}


def compare_versions(
    before: NamedBasis,
    after: NamedBasis,
    benchmarks: Iterable[Benchmark],
    tree: CellTypeTree,
    method_only: Basis | None = None,
) -> tuple[VersionComparison, pd.DataFrame]:
    """The comparison, and the whole resolution of `after`.

    Each version runs with its default method, and `method_only` is `before` under that of `after`.
    """
    rows, sides = [], dict(zip(SIDES, (before, after), strict=True))
    matrices = {"before": before.basis, "after": after.basis} | ({"method": method_only} if method_only else {})
    fair = {side: list[pd.DataFrame]() for side in SIDES}
    learnt = {side: of_kind(named.basis.notes, "calibration_verdict")[-1:] for side, named in sides.items()}
    on_left_out_donors: dict[str, None] = {}
    for benchmark in benchmarks:
        row, tables = _on_cohort(matrices, before.ref, after.ref, benchmark.cohort, tree)
        for side, named in sides.items():
            fair[side] += [tables[side]] if side in tables and not benchmark.flatters(named) else []
        if "note" not in row:
            reasons = benchmark.flatters(before, after)
            flattered = [side for side in SIDES if sides[side].ref in reasons]
            # A gain where one side is flattered is no evidence. A loss there is.
            row["counted"] = not flattered or (len(flattered) == 1 and is_worse(row, flattered[0]))
            row["note"] = "; ".join(reasons.values())
            for side in () if row["counted"] else flattered:
                if learnt[side] and was_fitted_on(sides[side].basis, benchmark.cohort):
                    row[f"r_{side}"] = row[f"rmse_{side}"] = np.nan  # a fit to these very samples says nothing
                    on_left_out_donors[learnt[side][0]] = None
        rows.append({"cohort": benchmark.name, "counted": False, "lost_types": ""} | row)
    numbers = SCORES + METHOD_SCORES * (method_only is not None)
    table = pd.DataFrame(rows, columns=["cohort", *numbers, "lost_types", "counted", "note"])
    table = table.astype(dict.fromkeys(numbers, float) | {"counted": bool})
    counted, lost = table[table["counted"]], table[table["lost_types"] != ""]
    mean = counted[numbers].mean()
    verdict = _verdict(before.ref, after.ref, counted) if len(counted) else _untested(before, after, table)
    if len(lost):
        cohort, types = lost.iloc[0][["cohort", "lost_types"]]
        text = "On {cohort}, {after} no longer estimates {types}. {rest}"
        verdict = Note("verdict", text, Weight.ANSWER, cohort=cohort, after=after.ref, types=types, rest=verdict)
    notes = [verdict, *on_left_out_donors]
    if method_only is not None and mean[METHOD_SCORES].notna().all():
        notes.append(_attribution(mean, str(method_only.method)))
    old, new = (resolution_of(named.basis, mean_r(fair[side])) for side, named in sides.items())
    if doubtful := [name for name in cautions_in(new) if name not in cautions_in(old)]:
        text = "{after} calls for care with {types:12}, and {before} does not."
        notes.append(Note("new_cautions", text, after=after.ref, before=before.ref, types=doubtful))
    resolution = pd.merge(
        *(t[["cell_type", "recovered", "r"]] for t in (old, new)), "outer", "cell_type", suffixes=("_before", "_after")
    )
    worse = len(lost) > 0 or is_worse(mean)
    return VersionComparison(before.ref, after.ref, len(counted) > 0, worse, table, resolution, notes), new


def by_cohort(basis: Basis, benchmarks: Iterable[Benchmark], tree: CellTypeTree) -> dict[str, pd.DataFrame]:
    """Each type's scores on each cohort. One that lacks this matrix's genes or types says nothing of it."""
    tables = {}
    for benchmark in benchmarks:
        with suppress(InputError):
            tables[benchmark.name] = _by_type(basis, benchmark.cohort, tree)
    return {name: table for name, table in tables.items() if len(table)}


def mean_r(tables: Iterable[pd.DataFrame]) -> pd.DataFrame:
    """Each type's mean `r` with cytometry, and the number of `cohorts`."""
    found = pd.concat([pd.Series(dtype=float), *(table["r_as_tested"].dropna() for table in tables)]).groupby(level=0)
    return pd.DataFrame({"r": found.mean(), "cohorts": found.size()})


def pooled(table: pd.DataFrame, types: Sequence[str]) -> dict[str, float]:
    """One cohort's r and RMSE over those types."""
    scores = table.reindex(types)
    return {"r": scores["r"].fillna(0).mean(), "rmse": (scores["rmse"] ** 2).mean() ** 0.5}


def accuracy_note(subject: str, tables: Mapping[str, pd.DataFrame], tree: CellTypeTree) -> Note:
    if not tables:
        text = "The accuracy of {subject} is not known here: no stored cohort with measured proportions is a fair test."
        return Note("verdict", text, Weight.ANSWER, subject=subject)
    r, rmse = pd.DataFrame([pooled(table, main_types(table.index, tree)) for table in tables.values()]).mean()
    text = "On {cohorts:6}, {subject} has a mean r of {r:.3f} and an RMSE of {points:.1f} points."
    return Note("verdict", text, Weight.ANSWER, subject=subject, cohorts=list(tables), r=r, points=100 * rmse)


def is_worse(scores: Mapping[str, Any], side: str = "after") -> bool:
    """Whether that side has a higher RMSE or a lower r. If each side has one, (1 − r) × RMSE decides between them."""
    (r, rmse), (other_r, other_rmse) = (
        (scores[f"r_{each}"], scores[f"rmse_{each}"]) for each in sorted(SIDES, key=lambda each: each != side)
    )
    loses = r < other_r - R_TOLERANCE or rmse > other_rmse + RMSE_TOLERANCE
    gains = r > other_r + R_TOLERANCE or rmse < other_rmse - RMSE_TOLERANCE
    is_behind = max(1 - r, CLOSE_ENOUGH) * rmse > max(1 - other_r, CLOSE_ENOUGH) * other_rmse
    return bool(loses and (is_behind or not gains))


def _on_cohort(
    matrices: Mapping[str, Basis], before: str, after: str, cohort: Cohort, tree: CellTypeTree
) -> tuple[dict[str, Any], dict[str, pd.DataFrame]]:
    """Mean r and RMSE over the measured types that both estimate, or a `note` on why not; and each side by type."""
    tables, errors = {}, {}
    for side, basis in matrices.items():
        try:
            tables[side] = _by_type(basis, cohort, tree)
        except InputError as error:
            errors[side] = str(error)
    if "before" in errors:
        return {"note": f"{before} cannot run on it: {errors['before']}"}, tables
    if tables["before"].empty:
        return {"note": "none of its measured types is estimated"}, tables
    if errors:
        return {"lost_types": "any type", "note": f"{after} cannot run on it: {next(iter(errors.values()))}"}, tables
    old, new = (tables[side].index for side in SIDES)
    shared = main_types(old.intersection(new), tree)
    row: dict[str, Any] = {"lost_types": listing(old.difference(new))}
    for side, table in tables.items():
        row |= {f"{score}_{side}": value for score, value in pooled(table, shared).items()}
    return row, tables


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
    standing = "less" if is_worse(mean) else "more" if is_worse(mean, "before") else ""
    standing = f"{standing} accurate than" if standing else "as accurate as"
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

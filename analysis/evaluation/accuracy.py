"""Accuracy against measured proportions, and how it changes as a matrix is cut down."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import combinations, product
from typing import Any

import numpy as np
import pandas as pd

from cellbasis.analysis.evaluation.agreement import agreement, mean_of_others, with_intervals
from cellbasis.analysis.evaluation.fingerprints import was_fitted_on
from cellbasis.analysis.evaluation.grid import Grid, Trial, report, require_any
from cellbasis.analysis.evaluation.matching import USE_LABELS, Matched, main_types, match, shares
from cellbasis.core.basis import Basis
from cellbasis.core.messages import InputError, Message, Note, Option, Weight, listing, of_kind
from cellbasis.core.options import Level
from cellbasis.core.records import Findings

SIDES = ("estimated", "measured")
STATISTICS = [f"{name}{end}" for name in ("r", "concordance", "rmse", "bias") for end in ("", "_low", "_high")]
NoiseFilter = Callable[[pd.DataFrame], pd.Index]
"""Gives the genes of a matrix to leave out."""


def score_types(matched: Matched, main: list[str], seed: int) -> pd.DataFrame:
    """A row for each type. Rows may be nested (T cells, CD4 T cells); those marked `main` count each cell once."""
    rows = []
    for name, columns in matched.columns.items():
        estimated, measured = matched.estimated[[name]].to_numpy(), matched.measured[[name]].to_numpy()
        if n := int(np.isfinite(estimated + measured).sum()):
            baseline = agreement(mean_of_others(measured), measured)
            rows.append(
                {"cell_type": name, "n": n, **with_intervals(estimated, measured, seed)}
                | {"baseline_rmse": float(baseline["rmse"]), "main": name in main, "columns": " + ".join(columns)}
            )
    return pd.DataFrame(rows, columns=["cell_type", "n", *STATISTICS, "baseline_rmse", "main", "columns"])


def score_pooled(matched: Matched, main: list[str], seed: int) -> dict[str, float]:
    """The mean of the types' own r, then each statistic over all types at once, then the same for the baseline."""
    estimated, measured = matched.estimated[main].to_numpy(), matched.measured[main].to_numpy()
    by_type = pd.DataFrame([agreement(estimated[:, [k]], measured[:, [k]]) for k in range(len(main))], dtype=float)
    baseline = agreement(mean_of_others(measured), measured)
    return {
        "types": len(main),
        "n": int(np.isfinite(estimated + measured).any(axis=1).sum()),
        "mean_r": by_type["r"].mean(),
        "mean_concordance": by_type["concordance"].mean(),
        **with_intervals(estimated, measured, seed),
        **{f"baseline_{name}": float(baseline[name]) for name in ("r", "concordance", "rmse")},
    }


def score(
    key: dict[str, Any], matched: Matched, main: list[str], seed: int
) -> tuple[dict[str, Any], pd.DataFrame, pd.DataFrame]:
    """Each under `key`: the pooled scores, those by type, and the points that are both estimated and measured."""
    points = pd.DataFrame({side: getattr(matched, side)[main].stack() for side in SIDES}).dropna()
    tables = score_types(matched, main, seed), points.rename_axis(["sample", "cell_type"]).reset_index()
    by_type, points = (table.assign(**key)[[*key, *table.columns]] for table in tables)
    return key | score_pooled(matched, main, seed), by_type, points


def evaluate_accuracy(grid: Grid, *, level: Level | None = None, relative: bool | None = None) -> Findings:
    """Score each trial of the grid, as it would be scored alone.

    Where a cohort's matrices do not estimate the same types, `common` scores them again on those that all do.
    """
    unmeasured = [name for name, cohort in grid.cohorts.items() if cohort.measured is None]
    if unmeasured and len(unmeasured) == len(grid.cohorts):
        raise InputError(
            f"Accuracy needs measured proportions, and {listing(unmeasured)} has none. Give them with ",
            Option("measured"),
            ".",
        )
    notes = [Note("skipped", "Skipped {cohorts}: no measured proportions.", cohorts=unmeasured)] * bool(unmeasured)
    grid = replace(grid, cohorts={name: cohort for name, cohort in grid.cohorts.items() if name not in unmeasured})
    trials, skipped = grid.run()
    matches = {}
    for trial in trials:
        measured = grid.cohorts[trial.cohort].measured
        assert measured is not None
        matched = match(trial.result.proportions, grid.bases[trial.basis].cell_types, measured, grid.tree, relative)
        kept = {
            name: columns
            for name, columns in matched.columns.items()
            if (level is None or grid.tree.at_level(name, level) == name)
            and (matched.estimated[name] + matched.measured[name]).notna().any()
        }
        if kept:
            matches[trial] = replace(matched, columns=kept)
        else:
            skipped.append(trial.key | {"reason": Message("No measured cell type matches its columns. ", USE_LABELS)})
    require_any(list(matches), skipped)

    fitted = {
        (basis, cohort): was_fitted_on(grid.bases[basis], grid.cohorts[cohort])
        for basis, cohort in dict.fromkeys((trial.basis, trial.cohort) for trial in matches)
    }
    summary, common, types, points = [], [], [], []
    for trial, matched in matches.items():
        main, flag = main_types(matched.columns, grid.tree), {"fitted_on": fitted[trial.basis, trial.cohort]}
        pooled, by_type, pairs = score(trial.key, matched, main, grid.seed)
        summary.append(pooled | {"relative": matched.relative} | flag)
        types.append(by_type.assign(**flag))
        points.append(pairs)
        text = "{basis} on {cohort}: pooled over {types:99}" + ", as shares of the matched types" * matched.relative
        notes.append(Note("pooled_over", f"{text}.", Weight.DETAIL, **trial.key, types=main))
        rivals = [other.columns for rival, other in matches.items() if rival.cohort == trial.cohort]
        shared = main_types([name for name in matched.columns if all(name in other for other in rivals)], grid.tree)
        if all(set(other) == set(matched.columns) for other in rivals):
            common.append(summary[-1])
        elif shared:
            if matched.relative and len(shared) > 1:  # so that every matrix is held to the same measurements
                matched = replace(matched, **{side: shares(getattr(matched, side), shared) for side in SIDES})
            common.append(summary[-1] | score_pooled(matched, shared, grid.seed))
            text = "On {cohort} the matrices estimate different types, so they are ranked on {types:99} alone."
            notes.append(Note("common_types", text, cohort=trial.cohort, types=shared))
    text = "{basis} was fitted on samples of {cohort}, so this is no independent test of it."
    notes += [Note("fitted_on", text, Weight.WARNING, basis=b, cohort=c) for (b, c), was in fitted.items() if was]
    tables = {"types": pd.concat(types, ignore_index=True), "pooled": pd.DataFrame(summary)}
    if len(common) < len(summary) or of_kind(notes, "common_types"):
        tables["common"] = pd.DataFrame(common, columns=tables["pooled"].columns)
    if len(set(grid.protocols)) > 1:
        tables["protocols"] = _between_protocols(trials)
    tables["points"] = pd.concat(points, ignore_index=True)
    return report("accuracy", tables, skipped, list(dict.fromkeys(notes)))


def _between_protocols(trials: list[Trial]) -> pd.DataFrame:
    """How alike the estimates are with and without rescaling, as in Vallania's Supplementary Figure 2."""
    rows = []
    for one, other in combinations(trials, 2):
        if (one.basis, one.method, one.cohort) == (other.basis, other.method, other.cohort):
            found = agreement(one.result.proportions.to_numpy(), other.result.proportions.to_numpy())
            rows.append([*one.key.values(), other.protocol, float(found["r"]), float(found["rmse"])])
    return pd.DataFrame(rows, columns=[*trials[0].key, "other_protocol", "r", "rmse"])


def evaluate_sizes(
    grid: Grid, sizes: Sequence[int], noise_filter: NoiseFilter | None, scores: Callable[[Grid], Findings]
) -> Findings:
    """The accuracy of every matrix at every size, with and without the filter. The main table is `sizes`."""
    matrices, traits = {}, {}
    notes: list[str] = []
    filters = dict.fromkeys([None, noise_filter])
    for (name, basis), size, noisy in product(grid.bases.items(), sizes or (None,), filters):
        label = name + (f", {size} per type" if size else "") + (", filtered" if noisy else "")
        try:
            matrices[label] = smaller = trimmed(basis, size, noisy)
        except InputError as error:
            text = "Skipped {basis}: {reason}"
            notes.append(Note("skipped", text, Weight.WARNING, basis=label, reason=error.message))
            continue
        traits[label] = {
            "matrix": name,
            "markers_per_type": size,
            "noise_filter": noisy is not None,
            "genes": len(smaller.values),
            "condition_number": smaller.condition_number,
        }
    if not matrices:
        raise InputError(notes[-1], " Give a larger ", Option("sizes"), ".")
    findings = scores(replace(grid, bases=matrices))
    pooled = findings.tables["pooled"]
    table = pd.DataFrame([traits[label] for label in pooled["basis"]]).join(pooled.drop(columns="basis"))
    return replace(findings, tables={"sizes": table} | findings.tables, notes=(*notes, *findings.notes))


def trimmed(basis: Basis, per_type: int | None, noise_filter: NoiseFilter | None) -> Basis:
    """The matrix without its noisy genes, or with only each type's best markers, or both."""
    markers = _ranked_markers(basis)
    if noise_filter:
        markers = markers[~markers["gene"].isin(noise_filter(basis.values))]
    if per_type is not None:
        markers = markers.groupby("cell_type").head(per_type)
    return replace(basis, values=basis.values.loc[markers["gene"].unique()], markers=markers)


def _ranked_markers(basis: Basis) -> pd.DataFrame:
    """In the builder's order if it left one. Else a gene marks its highest type, and ranks by its ratio to the next."""
    values = basis.values
    if basis.markers is not None and set(values.index) <= set(basis.markers["gene"]):
        return basis.markers
    second, first = np.sort(values.to_numpy().clip(min=0) + 1, axis=1)[:, -2:].T
    order = np.argsort(second / first, kind="stable")
    return pd.DataFrame({"gene": values.index, "cell_type": values.idxmax(axis=1).to_numpy()}).iloc[order]

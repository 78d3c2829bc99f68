"""Accuracy against measured proportions."""

from dataclasses import replace
from itertools import combinations

import numpy as np
import pandas as pd

from cellbasis.analysis.evaluation.agreement import agreement, mean_of_others, with_intervals
from cellbasis.analysis.evaluation.fingerprints import was_fitted_on
from cellbasis.analysis.evaluation.grid import Grid, Trial, report, require_any
from cellbasis.analysis.evaluation.matching import Matched, main_types, match, shares
from cellbasis.core.errors import InputError, listing
from cellbasis.core.messages import Message, Option
from cellbasis.core.options import Level
from cellbasis.core.records import Findings

STATISTICS = [f"{name}{end}" for name in ("r", "concordance", "rmse", "bias") for end in ("", "_low", "_high")]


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


def pairs(matched: Matched, names: list[str]) -> pd.DataFrame:
    """`sample`, `cell_type`, `estimated` and `measured`, wherever both are known."""
    sides = {"estimated": matched.estimated[names].stack(), "measured": matched.measured[names].stack()}
    return pd.DataFrame(sides).dropna().rename_axis(["sample", "cell_type"]).reset_index()


def evaluate_accuracy(grid: Grid, *, level: Level | None = None, relative: bool | None = None) -> Findings:
    """Score each trial of the grid. Within a cohort, pooled figures are over the same types for every matrix."""
    unmeasured = [name for name, cohort in grid.cohorts.items() if cohort.measured is None]
    if unmeasured and len(unmeasured) == len(grid.cohorts):
        raise InputError(
            f"Accuracy needs measured proportions, and {listing(unmeasured)} has none. Give them with ",
            Option("measured"),
            ".",
        )
    notes = [f"Skipped {listing(unmeasured)}: no measured proportions."] if unmeasured else []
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
            reason = Message(
                "No measured cell type matches its columns. Name them in a label map, with ", Option("labels"), "."
            )
            skipped.append(trial.key | {"reason": reason})
    require_any(list(matches), skipped)

    fitted = {
        (basis, cohort): was_fitted_on(grid.bases[basis], grid.cohorts[cohort])
        for basis, cohort in dict.fromkeys((trial.basis, trial.cohort) for trial in matches)
    }
    summary, types, points = [], [], []
    for trial, matched in matches.items():
        rivals = [other.columns for rival, other in matches.items() if rival.cohort == trial.cohort]
        shared = [name for name in matched.columns if all(name in columns for columns in rivals)]
        main = main_types(shared or matched.columns, grid.tree)
        if matched.relative and len(main) > 1 and any(set(columns) != set(matched.columns) for columns in rivals):
            sides = {side: shares(getattr(matched, side), main) for side in ("estimated", "measured")}
            matched = replace(matched, **sides)  # so that every matrix is held to the same measurements
        pooled_over = f"{trial.cohort}: pooled over {listing(main, len(main))}"
        notes.append(pooled_over + (", as shares of the matched types." if matched.relative else "."))
        flag = {"fitted_on": fitted[trial.basis, trial.cohort]}
        summary.append(trial.key | score_pooled(matched, main, grid.seed) | {"relative": matched.relative} | flag)
        types.append(keyed(trial.key, score_types(matched, main, grid.seed)).assign(**flag))
        points.append(keyed(trial.key, pairs(matched, main)))
    notes += [
        f"{basis} was fitted on samples of {cohort}, so this is no independent test of it."
        for (basis, cohort), flagged in fitted.items()
        if flagged
    ]
    tables = {"types": pd.concat(types, ignore_index=True), "pooled": pd.DataFrame(summary)}
    if len(set(grid.protocols)) > 1:
        tables["protocols"] = _between_protocols(trials)
    tables["points"] = pd.concat(points, ignore_index=True)
    return report("accuracy", tables, skipped, list(dict.fromkeys(notes)))


def keyed(key: dict[str, str], table: pd.DataFrame) -> pd.DataFrame:
    return table.assign(**key)[[*key, *table.columns]]


def _between_protocols(trials: list[Trial]) -> pd.DataFrame:
    """How alike the estimates are with and without rescaling, as in Vallania's Supplementary Figure 2."""
    rows = []
    for one, other in combinations(trials, 2):
        if (one.basis, one.method, one.cohort) == (other.basis, other.method, other.cohort):
            found = agreement(one.result.proportions.to_numpy(), other.result.proportions.to_numpy())
            rows.append([*one.key.values(), other.protocol, float(found["r"]), float(found["rmse"])])
    return pd.DataFrame(rows, columns=[*trials[0].key, "other_protocol", "r", "rmse"])

"""Findings as people read them: the answer in a sentence, a short table, and errors in percentage points.

Everything here is worked out from the tables, so it serves evaluations that were recorded without it.
"""

import re
from collections.abc import Callable

import pandas as pd

from cellbasis.core.messages import listing
from cellbasis.core.records import Findings

ERROR_COLUMN = re.compile(r"(baseline_)?(rmse|bias)(_low|_high|_before|_after|_method)?")
SAME_RMSE = 0.001
SIGNIFICANT = 0.05
SCORES = ["n", "mean_r", "rmse", "baseline_rmse"]
OVERVIEWS = {
    "accuracy": ("pooled", ["cohort", "basis", "method", "protocol", *SCORES, "fitted_on"]),
    "platform-bias": ("mad", ["basis", "platforms", "mean_fit", "mad", "p"]),
    "disease-bias": ("matrices", ["basis", "state", "auroc"]),
    "concordance": ("summary", ["comparison", "pairs", "r", "mean_r"]),
    "calibration": ("accuracy", ["stage", *SCORES]),
}


def in_points(table: pd.DataFrame) -> pd.DataFrame:
    """Errors are kept as fractions of 1. This gives them in percentage points, under names that end in `_points`."""
    errors = [name for name in table.columns if ERROR_COLUMN.fullmatch(str(name))]
    scaled = table.assign(**{name: 100 * table[name] for name in errors})
    return scaled.rename(columns={name: f"{name}_points" for name in errors})


def overview(findings: Findings) -> pd.DataFrame:
    """The few columns that bear out the headline. Errors are fractions, as in every table."""
    name, columns = OVERVIEWS.get(findings.kind, ("", []))
    return findings.tables[name][columns] if name in findings.tables else findings.table


def headline(findings: Findings) -> str:
    """What was found, in a sentence or two. Empty for findings that are no evaluation."""
    return _HEADLINES[findings.kind](findings.tables) if findings.kind in _HEADLINES else ""


def _accuracy(tables: dict[str, pd.DataFrame]) -> str:
    pooled = tables.get("common", tables["pooled"])
    if pooled.empty:
        return "The matrices estimate no measured type in common, so they cannot be ranked."
    pooled = pooled.assign(setup=_setups(pooled))
    setups = pooled["setup"].nunique()
    shared = pooled[pooled.groupby("cohort")["setup"].transform("nunique") == setups]
    if shared.empty:
        return "No cohort could be run with every matrix and method, so they cannot be ranked."
    independent = shared[~shared.groupby("cohort")["fitted_on"].transform("any").astype(bool)]
    rows = independent if len(independent) else shared
    ranked = rows.groupby("setup", sort=False)[["mean_r", "rmse"]].mean().sort_values("rmse", kind="stable")
    cohorts = listing(rows["cohort"].unique(), 3) + ", over the types that all estimate" * ("common" in tables)
    (name, best), *others = ranked.iterrows()
    if not others:
        guess = f"against {100 * rows['baseline_rmse'].mean():.1f} points for a guess with no expression"
        answer = f"On {cohorts}, {name} has {_scores(best)}, {guess}."
    else:
        rival, second = others[0]
        standing = "was about as accurate as" if second["rmse"] - best["rmse"] < SAME_RMSE else "did better than"
        answer = f"{name} {standing} {rival} on {cohorts}: {_scores(best)}, against {_scores(second)}."
        if len(others) > 1:
            answer += f" They had the lowest errors of {setups}."
        if ranked["mean_r"].max() >= best["mean_r"] + 0.01:
            answer += f" The highest r, {ranked['mean_r'].max():.2f}, is that of {ranked['mean_r'].idxmax()}."
    return answer if len(independent) else f"{answer} That is flattered, since a matrix was fitted on these samples."


def _setups(pooled: pd.DataFrame) -> pd.Series:
    """Each row's matrix, with its method and protocol where a matrix has more than one."""
    names = pooled["basis"]
    for part, word in (("method", "with"), ("protocol", "under")):
        if pooled.groupby(names)[part].nunique().max() > 1:
            names = names + f" {word} " + pooled[part]
    return names


def _scores(row: pd.Series) -> str:
    r = "" if pd.isna(row["mean_r"]) else f"mean r {row['mean_r']:.2f} and "
    return f"{r}RMSE {100 * row['rmse']:.1f} points"


def _platform_bias(tables: dict[str, pd.DataFrame]) -> str:
    best, *others = tables["mad"].sort_values("mad", kind="stable").itertuples()
    chance = "more than chance explains" if best.p < SIGNIFICANT else "no more than chance explains"
    spread = f"its fit varies between platforms by {best.mad:.3f}, {chance} (p = {best.p:.2g})"
    if not others:
        return f"For {best.basis}, {spread}."
    return f"{best.basis} depends least on the platform: {spread}, against {others[0].mad:.3f} for {others[0].basis}."


def _disease_bias(tables: dict[str, pd.DataFrame]) -> str:
    aurocs = tables["matrices"].pivot(index="basis", columns="state", values="auroc")
    best = aurocs.min(axis=1).idxmax()
    scores = " and ".join(f"{value:.2f} in {state} samples" for state, value in aurocs.loc[best].dropna().items())
    return f"{best} tells blood from solid tissue{' best,' * (len(aurocs) > 1)} with an AUROC of {scores}."


def _concordance(tables: dict[str, pd.DataFrame]) -> str:
    r = tables["summary"].set_index("comparison")["r"].dropna()
    changes = {"same matrix": "the method changes", "same method": "the matrix changes", "both differ": "both change"}
    agreement = " and ".join(f"r = {value:.2f} when {changes[kind]}" for kind, value in r.head(2).items())
    if not {"same matrix", "same method"} <= set(r.index):
        return f"Estimates agree at {agreement}." if agreement else "The estimates vary too little to be compared."
    more, less = ("matrix", "method") if r["same method"] < r["same matrix"] else ("method", "matrix")
    return f"The {more} matters more than the {less}: estimates agree at {agreement}."


def _calibration(tables: dict[str, pd.DataFrame]) -> str:
    if "accuracy" not in tables:
        return "The matrix was scaled for mRNA per cell. With no measured cohort, its accuracy was not tested."
    before, after = tables["accuracy"].iloc[0], tables["accuracy"].iloc[-1]
    outcome = "helped" if after["rmse"] < before["rmse"] - SAME_RMSE else "did not help"
    samples = "" if after["stage"] == "after" else f" on left-out donors ({after['stage']})"
    return f"Calibration {outcome}: {_scores(after)}{samples}, against {_scores(before)} before."


def _merges(tables: dict[str, pd.DataFrame]) -> str:
    merges = tables["merges"]
    merged = merges.loc[merges["members"].str.contains(" + ", regex=False), "cell_type"]
    if merged.empty:
        return f"All {len(merges)} cell types are best estimated apart."
    return f"{len(merges)} cell types can be estimated, once these are merged: {'; '.join(merged)}."


_HEADLINES: dict[str, Callable[[dict[str, pd.DataFrame]], str]] = {
    "accuracy": _accuracy,
    "platform-bias": _platform_bias,
    "disease-bias": _disease_bias,
    "concordance": _concordance,
    "calibration": _calibration,
    "merges": _merges,
}

"""Does a matrix fit some platforms better than others? Figure 1 of Vallania et al. (2018)."""

from collections.abc import Iterable
from itertools import combinations
from math import factorial, prod

import numpy as np
import pandas as pd
from scipy import stats

from cellbasis.analysis.evaluation.grid import Grid, fits, report
from cellbasis.analysis.studies.sheet import sheet_column
from cellbasis.core.errors import InputError, listing
from cellbasis.core.expression import Expression
from cellbasis.core.messages import Option
from cellbasis.core.records import Findings

SHUFFLES = 999
FEWEST_ARRANGEMENTS = 20
"""With fewer ways to deal the datasets out to platforms, no result could reach p = 0.05."""


def evaluate_platform_bias(grid: Grid) -> Findings:
    """For each matrix, the MAD of the median `fit_r` over platforms and methods, and whether chance explains it.

    The MAD is scaled by 1.4826, as R's is. Its null comes from shuffling platform labels among whole cohorts where
    there are enough of them, and otherwise among samples; p is one-sided, from z = (MAD − null mean) / null SD.
    """
    platforms = pd.concat({name: _platforms(name, cohort.expression) for name, cohort in grid.cohorts.items()})
    if platforms.nunique() < 2:
        raise InputError(f"Platform bias needs cohorts from two platforms or more, not only {listing(set(platforms))}.")
    trials, skipped = grid.run()
    samples = fits(trials).drop(columns="fit_p").join(platforms.rename("platform"), on=["cohort", "sample"])
    rows, against_rest, notes = [], [], []
    for basis, fitted in samples.groupby("basis", sort=False):
        if fitted["platform"].nunique() < 2:
            notes.append(f"{basis} ran on one platform only, so it has no MAD.")
            continue
        rows.append({"basis": basis} | _heterogeneity(fitted, np.random.default_rng(grid.seed)))
        for platform, inside in fitted.groupby("platform", sort=False):
            outside = fitted[fitted["platform"] != platform]
            against_rest.append({"basis": basis, "platform": platform} | _rank_sums(inside, outside))
    if not rows:
        raise InputError("No matrix ran on two platforms. ", *(row["reason"] for row in skipped[:1]))
    if any(row["shuffled"] == "samples" for row in rows):
        notes.append(
            "Too few cohorts share a platform for whole cohorts to be shuffled, so samples were. "
            "A small p may then come from the cohorts rather than from their platforms."
        )
    medians = samples.groupby(["basis", "method", "protocol", "platform"], sort=False)["fit_r"]
    tables = {
        "mad": pd.DataFrame(rows),
        "medians": medians.agg(n="size", median_fit="median").reset_index(),
        "platforms": pd.DataFrame(against_rest),
        "matrices": _between_matrices(samples),
        "samples": samples.reset_index(drop=True),
    }
    return report("platform-bias", tables, skipped, notes)


def fisher_rule(p_values: Iterable[float]) -> float:
    """Join independent tests: −2 Σ ln p is χ² with two degrees of freedom for each."""
    floored = np.maximum(list(p_values), np.finfo(float).tiny)
    return float(stats.combine_pvalues(floored).pvalue) if len(floored) else np.nan


def _platforms(name: str, expression: Expression) -> pd.Series:
    platforms = pd.Series(expression.platform, expression.samples.index, dtype="str")
    if "platform" in expression.samples.columns.astype(str).str.casefold():
        platforms = sheet_column(expression.samples, "platform").fillna(platforms)
    if platforms.isna().any():
        raise InputError(
            f"The platform of {name} is not known. Give it with ",
            Option("platforms"),
            ", or in a `platform` column of its sheet.",
        )
    return platforms


def _heterogeneity(samples: pd.DataFrame, generator: np.random.Generator) -> dict[str, object]:
    wide = samples.pivot(index=["cohort", "platform", "sample"], columns=["method", "protocol"], values="fit_r")
    labels, names = pd.factorize(wide.index.get_level_values("platform"))
    datasets = pd.factorize(wide.index.droplevel("sample"))[0]
    dataset_labels = labels[np.unique(datasets, return_index=True)[1]]
    by_dataset = _arrangements(np.bincount(dataset_labels).tolist()) >= FEWEST_ARRANGEMENTS

    def mad(platform_of_sample: np.ndarray) -> float:
        medians = wide.groupby(platform_of_sample).median().to_numpy()
        return float(1.4826 * np.nanmedian(np.abs(medians - np.nanmedian(medians))))

    observed = mad(labels)
    shuffles = (
        generator.permutation(dataset_labels)[datasets] if by_dataset else generator.permutation(labels)
        for _ in range(SHUFFLES)
    )
    null = np.array([mad(shuffle) for shuffle in shuffles])
    z = (observed - null.mean()) / null.std(ddof=1) if np.ptp(null) > 0 else np.nan
    return {
        "platforms": len(names),
        "cohorts": samples["cohort"].nunique(),
        "n": len(wide),
        "mean_fit": samples["fit_r"].mean(),
        "mad": observed,
        "null_mad": null.mean(),
        "z": z,
        "p": stats.norm.sf(z),
        "shuffled": "cohorts" if by_dataset else "samples",
    }


def _arrangements(sizes: list[int]) -> int:
    """The ways to split datasets into groups of these sizes. Swapping two whole groups leaves the MAD as it was."""
    alike = [sizes.count(size) for size in set(sizes)]
    return factorial(sum(sizes)) // prod(map(factorial, [*sizes, *alike]))


def _rank_sums(one: pd.DataFrame, other: pd.DataFrame) -> dict[str, float]:
    """Wilcoxon's rank-sum test for each method that both sides ran, joined by Fisher's rule."""
    ones, others = ({method: rows["fit_r"] for method, rows in side.groupby("method")} for side in (one, other))
    sides = [(values, others[method]) for method, values in ones.items() if method in others]
    tests = [stats.mannwhitneyu(*side).pvalue for side in sides or [(one["fit_r"], other["fit_r"])]]
    return {"median_fit": one["fit_r"].median(), "other_median_fit": other["fit_r"].median(), "p": fisher_rule(tests)}


def _between_matrices(samples: pd.DataFrame) -> pd.DataFrame:
    rows = []
    for (first, one), (second, other) in combinations(samples.groupby("basis", sort=False), 2):
        if both := set(one["cohort"]) & set(other["cohort"]):
            tested = _rank_sums(one[one["cohort"].isin(both)], other[other["cohort"].isin(both)])
            rows.append({"basis": first, "other_basis": second} | tested)
    return pd.DataFrame(rows, columns=["basis", "other_basis", "median_fit", "other_median_fit", "p"])

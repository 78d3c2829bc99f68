"""Does a matrix fit alike on every platform, and still tell blood from tissue in disease?

These are Figures 1 and 2 of Vallania et al. (2018).
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations
from math import factorial, prod

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.metrics import roc_auc_score, roc_curve

from cellbasis.analysis.evaluation.grid import SETUP, Grid, fits, report
from cellbasis.analysis.studies.sheet import CONTROLS, sheet_column
from cellbasis.core.expression import Expression
from cellbasis.core.messages import InputError, Note, Option, Weight, listing
from cellbasis.core.records import Findings

SHUFFLES = 999
FEWEST_ARRANGEMENTS = 20
"""With fewer ways to deal the datasets out to platforms, no result could reach p = 0.05."""
BLOOD = re.compile(r"\b(blood(?! vessel)|pbmcs?|leu[kc]ocytes?|buffy coat)\b")
HEALTHY = (*CONTROLS, "none", "no", "false", "0")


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
            notes.append(Note("skipped", "{basis} ran on one platform only, so it has no MAD.", basis=basis))
            continue
        rows.append({"basis": basis} | _heterogeneity(fitted, np.random.default_rng(grid.seed)))
        for platform, inside in fitted.groupby("platform", sort=False):
            outside = fitted[fitted["platform"] != platform]
            against_rest.append({"basis": basis, "platform": platform} | _rank_sums(inside, outside))
    if not rows:
        raise InputError("No matrix ran on two platforms. ", *(row["reason"] for row in skipped[:1]))
    if any(row["shuffled"] == "samples" for row in rows):
        text = (
            "Too few cohorts share a platform for whole cohorts to be shuffled, so samples were. "
            "A small p may then come from the cohorts rather than from their platforms."
        )
        notes.append(Note("samples_shuffled", text, Weight.WARNING))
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


@dataclass(frozen=True)
class SheetMeaning:
    """Where the sample sheets say what each sample is.

    Attributes:
        blood, healthy: The values that mean so. Empty for the usual words; any other value means solid, or diseased.
    """

    tissue_column: str = "tissue"
    disease_column: str = "disease"
    blood: Sequence[str] = ()
    healthy: Sequence[str] = ()


def evaluate_disease_bias(grid: Grid, meaning: SheetMeaning, permutations: int) -> Findings:
    """The AUROC with which the significance of the fit tells blood from solid tissue, healthy and diseased apart.

    `auroc` ranks samples by `fit_p`, as the paper does. Every good fit ties at the smallest p that the permutations
    allow, so `auroc_fit_r` ranks them by `fit_r`, which has no such floor.
    """
    if permutations < 1:
        raise InputError(
            "Disease bias is judged by the p-value of the fit, so ", Option("permutations"), " must be at least 1."
        )
    described, notes = _describe(grid, meaning)
    if not (described.groupby("state")["blood"].nunique() == 2).any():
        raise InputError(
            f"Neither the healthy nor the diseased samples hold both blood and solid tissue. {' '.join(notes)} "
            "Add a cohort, or say which values are meant with ",
            Option("blood"),
            " and ",
            Option("healthy"),
            ".",
        )
    trials, skipped = grid.run(permutations)
    samples = fits(trials).join(described, on=["cohort", "sample"], how="inner").reset_index(drop=True)
    rows, curves = [], []
    for values, fitted in samples.groupby([*SETUP, "state"], sort=False):
        key = dict(zip([*SETUP, "state"], values, strict=True))
        blood = fitted["blood"]
        if blood.nunique() < 2:
            text = "{basis} has no AUROC for {state} samples: only one kind of tissue was fitted."
            notes.append(Note("skipped", text, basis=key["basis"], state=key["state"]))
            continue
        rows.append(
            key
            | {"n_blood": blood.sum(), "n_solid": (~blood).sum()}
            | {"auroc": roc_auc_score(blood, -fitted["fit_p"]), "auroc_fit_r": roc_auc_score(blood, fitted["fit_r"])}
            | {"blood_fit": fitted["fit_r"][blood].median(), "solid_fit": fitted["fit_r"][~blood].median()}
        )
        false, true, _ = roc_curve(blood, -fitted["fit_p"])
        curves.append(pd.DataFrame(key | {"false_positive_rate": false, "true_positive_rate": true}))
    if not rows:
        raise InputError("No matrix ran on both blood and solid tissue. ", *(row["reason"] for row in skipped[:1]))
    table = pd.DataFrame(rows)
    tables = {
        "auroc": table,
        "matrices": table.groupby(["basis", "state"], sort=False)[["auroc", "auroc_fit_r"]].mean().reset_index(),
        "curves": pd.concat(curves, ignore_index=True),
        "samples": samples,
    }
    return report("disease-bias", tables, skipped, list(dict.fromkeys(notes)))


def _describe(grid: Grid, meaning: SheetMeaning) -> tuple[pd.DataFrame, list[Note]]:
    """`blood` and `state` by cohort and sample, with notes that show how the sheets were read."""
    sheets = {}
    for name, cohort in grid.cohorts.items():
        columns = {"tissue": meaning.tissue_column, "disease": meaning.disease_column}
        try:
            sheets[name] = pd.DataFrame({k: sheet_column(cohort.expression.samples, v) for k, v in columns.items()})
        except InputError as error:
            raise InputError(f"Disease bias needs each sample's tissue and disease. {name}: ", error.message) from None
    every = pd.concat(sheets)
    sheet = every.dropna()
    tissue, disease = (sheet[column].str.casefold() for column in ("tissue", "disease"))
    blood = tissue.map(lambda text: bool(BLOOD.search(text.replace("_", " ")))).astype(bool)
    if meaning.blood:
        blood = tissue.isin([value.casefold() for value in meaning.blood])
    healthy = disease.isin([value.casefold() for value in meaning.healthy or HEALTHY])
    readings = {
        "blood": sheet["tissue"][blood],
        "solid tissue": sheet["tissue"][~blood],
        "healthy": sheet["disease"][healthy],
        "diseased": sheet["disease"][~healthy],
    }
    text = "Read as {meaning}: {labels:12}."
    notes = [
        Note("read_as", text, meaning=kind, labels=[*seen.unique()] or ["nothing"]) for kind, seen in readings.items()
    ]
    if len(sheet) < len(every):
        text = "Left out {count:,} samples whose tissue or disease is not given."
        notes.append(Note("undescribed", text, count=len(every) - len(sheet)))
    return pd.DataFrame({"blood": blood, "state": np.where(healthy, "healthy", "diseased")}), notes

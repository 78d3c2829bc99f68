"""Which changes the estimates more, the matrix or the method? Figure 3 of Vallania et al. (2018)."""

from itertools import combinations

import numpy as np
import pandas as pd
from scipy import stats

from cellbasis.analysis.evaluation.agreement import FEWEST_FOR_R, agreement
from cellbasis.analysis.evaluation.grid import Grid, Trial, report, require_any
from cellbasis.analysis.evaluation.matching import USE_LABELS, column_types, main_types, makes_up
from cellbasis.core.celltypes import CellTypeTree
from cellbasis.core.messages import InputError, Message, Note, Option
from cellbasis.core.records import Findings

SAME_MATRIX, SAME_METHOD, NEITHER = COMPARISONS = ("same matrix", "same method", "both differ")


def evaluate_concordance(grid: Grid) -> Findings:
    """Correlate the estimates of every two trials of a cohort, over the cell types that all the matrices model.

    `r` is over all samples and types at once, and `mean_r` is the mean of each type's r across samples. Each kind
    of pair is set against the pairs that share a matrix, by Wilcoxon's rank-sum test.
    """
    trials, skipped = grid.run()
    types = {name: column_types(b.values.columns, b.cell_types, grid.tree) for name, b in grid.bases.items()}
    reason = Message("None of its columns is a known cell type. ", USE_LABELS)
    skipped += [trial.key | {"reason": reason} for trial in trials if not types[trial.basis]]
    trials = [trial for trial in trials if types[trial.basis]]
    require_any(trials, skipped)
    rows, notes = [], []
    for cohort in grid.cohorts:
        on_cohort = [trial for trial in trials if trial.cohort == cohort]
        shared = _shared_types([types[trial.basis] for trial in on_cohort], grid.tree) if on_cohort else []
        if len(shared) < 2:
            text = "{cohort}: skipped, since the matrices that ran share fewer than two cell types."
            notes.append(Note("skipped", text, cohort=cohort))
            continue
        notes.append(Note("common_types", "Compared over {types:99}.", types=shared))
        sums = {trial: _sums(trial, types[trial.basis], shared, grid) for trial in on_cohort}
        rows += [_pair(one, other, sums[one], sums[other]) for one, other in combinations(on_cohort, 2)]
    if not rows:
        raise InputError(
            "Concordance needs two matrices or two methods that run on one cohort and share cell types. "
            "Give more with ",
            Option("bases"),
            " or ",
            Option("methods"),
            ".",
        )
    pairs = pd.DataFrame(rows)
    return report("concordance", {"summary": _summary(pairs), "pairs": pairs}, skipped, list(dict.fromkeys(notes)))


def _shared_types(matrices: list[dict[str, str]], tree: CellTypeTree) -> list[str]:
    named = {each for matrix in matrices for name in matrix.values() for each in (name, tree.at_level(name, "broad"))}
    modelled = {name for name in named if all(makes_up(name, matrix.values(), tree) for matrix in matrices)}
    return main_types([name for name in tree.types if name in modelled], tree)


def _sums(trial: Trial, types: dict[str, str], shared: list[str], grid: Grid) -> np.ndarray:
    inside = [[column for column, cell_type in types.items() if grid.tree.covers(name, cell_type)] for name in shared]
    return np.column_stack([trial.result.proportions[columns].sum(axis=1, skipna=False) for columns in inside])


def _pair(one: Trial, other: Trial, x: np.ndarray, y: np.ndarray) -> dict[str, object]:
    kind = SAME_MATRIX if one.basis == other.basis else SAME_METHOD if one.method == other.method else NEITHER
    # A type that one side never finds does not vary, and agrees with nothing.
    by_type = np.nan_to_num([agreement(x[:, [k]], y[:, [k]])["r"] for k in range(x.shape[1])])
    return {
        "comparison": kind,
        **one.key,
        **{f"other_{part}": name for part, name in other.key.items() if part != "cohort"},
        "r": float(agreement(x, y)["r"]),
        "mean_r": by_type.mean() if len(x) >= FEWEST_FOR_R else np.nan,
    }


def _summary(pairs: pd.DataFrame) -> pd.DataFrame:
    rows = []
    base = pairs[pairs["comparison"] == SAME_MATRIX]
    for kind in COMPARISONS:
        alike = pairs[pairs["comparison"] == kind]
        if len(alike):
            row: dict[str, object] = {"comparison": kind, "pairs": len(alike)}
            for measure in ("r", "mean_r"):
                values, others = alike[measure].dropna(), base[measure].dropna()
                testable = kind != SAME_MATRIX and len(values) and len(others)
                p = stats.mannwhitneyu(values, others).pvalue if testable else np.nan
                row |= {measure: values.mean(), f"{measure}_se": values.sem(), f"{measure}_p": p}
            rows.append(row)
    return pd.DataFrame(rows)

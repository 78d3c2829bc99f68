"""Which changes the estimates more, the matrix or the method? Figure 3 of Vallania et al. (2018)."""

from itertools import combinations

import numpy as np
import pandas as pd
from scipy import stats

from cellbasis.analysis.evaluation.agreement import FEWEST_FOR_R, agreement
from cellbasis.analysis.evaluation.grid import Grid, GridRun, report, require_any
from cellbasis.analysis.evaluation.matching import column_types, main_types, makes_up
from cellbasis.core.errors import InputError, listing
from cellbasis.core.messages import Message, Option
from cellbasis.core.records import Findings

SAME_MATRIX, SAME_METHOD, NEITHER = COMPARISONS = ("same matrix", "same method", "both differ")


def evaluate_concordance(grid: Grid) -> Findings:
    """Correlate the estimates of every two cells of a cohort, over the cell types that all the matrices model.

    `r` is over all samples and types at once, and `mean_r` is the mean of each type's r across samples. Each kind
    of pair is set against the pairs that share a matrix, by Wilcoxon's rank-sum test.
    """
    cells, skipped = grid.run()
    types = {name: column_types(b.values.columns, b.cell_types, grid.tree) for name, b in grid.bases.items()}
    reason = Message("None of its columns is a known cell type. Name them in a label map, with ", Option("labels"), ".")
    skipped += [cell.key | {"reason": reason} for cell in cells if not types[cell.basis]]
    cells = [cell for cell in cells if types[cell.basis]]
    require_any(cells, skipped)
    rows, notes = [], []
    for cohort in grid.cohorts:
        own = [cell for cell in cells if cell.cohort == cohort]
        shared = _shared_types([types[cell.basis] for cell in own], grid) if own else []
        if len(shared) < 2:
            notes.append(f"{cohort}: skipped, since the matrices that ran share fewer than two cell types.")
            continue
        notes.append(f"Compared over {listing(shared, len(shared))}.")
        sums = {cell: _sums(cell, types[cell.basis], shared, grid) for cell in own}
        rows += [_pair(one, other, sums[one], sums[other]) for one, other in combinations(own, 2)]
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


def _shared_types(matrices: list[dict[str, str]], grid: Grid) -> list[str]:
    tree = grid.tree
    named = {tree.at_level(name, "broad") for own in matrices for name in own.values()}
    named |= {name for own in matrices for name in own.values()}
    modelled = [
        name for name in tree.types if name in named and all(makes_up(name, own.values(), tree) for own in matrices)
    ]
    return main_types(modelled, tree)


def _sums(cell: GridRun, types: dict[str, str], shared: list[str], grid: Grid) -> np.ndarray:
    inside = [[column for column, own in types.items() if grid.tree.covers(name, own)] for name in shared]
    return np.column_stack([cell.result.proportions[columns].sum(axis=1, skipna=False) for columns in inside])


def _pair(one: GridRun, other: GridRun, x: np.ndarray, y: np.ndarray) -> dict[str, object]:
    kind = SAME_MATRIX if one.basis == other.basis else SAME_METHOD if one.method == other.method else NEITHER
    # A type that one side never finds does not vary, and agrees with nothing.
    own = np.nan_to_num([agreement(x[:, [k]], y[:, [k]])["r"] for k in range(x.shape[1])])
    return {
        "comparison": kind,
        **one.key,
        **{f"other_{part}": name for part, name in other.key.items() if part != "cohort"},
        "r": float(agreement(x, y)["r"]),
        "mean_r": own.mean() if len(x) >= FEWEST_FOR_R else np.nan,
    }


def _summary(pairs: pd.DataFrame) -> pd.DataFrame:
    rows = []
    base = pairs[pairs["comparison"] == SAME_MATRIX]
    for kind in COMPARISONS:
        if len(own := pairs[pairs["comparison"] == kind]):
            row: dict[str, object] = {"comparison": kind, "pairs": len(own)}
            for measure in ("r", "mean_r"):
                values, others = own[measure].dropna(), base[measure].dropna()
                testable = kind != SAME_MATRIX and len(values) and len(others)
                p = stats.mannwhitneyu(values, others).pvalue if testable else np.nan
                row |= {measure: values.mean(), f"{measure}_se": values.sem(), f"{measure}_p": p}
            rows.append(row)
    return pd.DataFrame(rows)

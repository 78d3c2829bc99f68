"""What the analyses of genes share: expression to test, proportions as covariates, and moderated tests.

Neither log expression nor a share of the RNA is a straight line in the shares of cells. Between groups of like make-up
the bend is only noise. Between groups that lie on different parts of it, it passes for a change in every gene, which
`bends`, `shares_of_rna` and `widening` allow for.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.special import softmax

from cellbasis.analysis.stats.limma import TTests, moderated_variances
from cellbasis.analysis.stats.mixed import fit_contrasts, is_estimable
from cellbasis.analysis.studies.estimates import Estimates
from cellbasis.analysis.studies.result import SIGNIFICANCE
from cellbasis.core.celltypes import CellTypeTree
from cellbasis.core.expression import Expression
from cellbasis.core.messages import InputError, Note, Option
from cellbasis.core.options import Level

SPARE_SAMPLES = 3
"""Residual degrees of freedom below which next to nothing of the data is left."""
SAMPLES_PER_TYPE = 3
MODERATION = "Variances were moderated across genes as in limma (Smyth 2004)."
COARSER: tuple[Level, ...] = ("broad", "lineage")
POWERS = (2, 3)
FITTED_GENES = GENES_AT_ONCE = 2000
RIDGE = 1e-3
"""On the log of mRNA per cell, which keeps it at 1 for a type that the genes say nothing of."""
NOISE_FLOOR = 0.3
"""As a share of a gene's mean: the level below which its noise stops falling."""


def linear_values(expression: Expression, samples: pd.Index) -> pd.DataFrame:
    """A row for each gene; RNA-seq as TPM."""
    expression = expression.select(samples).by_gene()
    linear = expression.values if expression.unit is None else expression.tpm()
    return pd.DataFrame(linear.to_numpy(float).clip(0), linear.index, linear.columns, copy=False)


def log2_values(linear: pd.DataFrame, unit: str | None) -> pd.DataFrame:
    """log2(x + 1), except for intensities that are all above zero."""
    values = linear.to_numpy() + (0.0 if unit == "intensity" and linear.min(axis=None) > 0 else 1.0)
    return pd.DataFrame(np.log2(values, out=values), linear.index, linear.columns, copy=False)


def affordable_level(estimates: Estimates, samples: int, tree: CellTypeTree) -> tuple[Estimates, list[Note]]:
    """The types as they are, or summed up the tree until there are a few samples for each."""
    given, notes = estimates, list[Note]()
    if not given.can_be_summed:
        return given, notes
    for level in COARSER:
        if SAMPLES_PER_TYPE * mixing(estimates.proportions.dropna()).shape[1] <= samples:
            break
        estimates = given.at_level(level, tree)
        text = "{samples:,} samples are few for {types} cell types, so these were summed to the {level} level."
        notes = [Note("summed", text, samples=samples, types=given.proportions.shape[1], level=level)]
    return (estimates, notes) if estimates.proportions.shape[1] < given.proportions.shape[1] else (given, [])


def mixing(proportions: pd.DataFrame) -> np.ndarray:
    """Samples × the independent directions in which their proportions differ."""
    cells = proportions.to_numpy(dtype=float)
    if not len(cells):
        return np.asarray(cells)
    # Shares that sum to 1 hold one direction fewer than they have columns, and rounding must not bring it back.
    directions, sizes, _ = np.linalg.svd(cells - cells.mean(axis=0), full_matrices=False)
    return np.asarray(directions[:, sizes > 1e-4 * np.sqrt(len(cells))])


def require_spare_samples(samples: int, terms: int, cell_types: int) -> None:
    if samples < terms + SPARE_SAMPLES:
        raise InputError(
            f"Correcting for {cell_types} cell types takes more samples than {samples}, or nothing of the data is "
            "left. Use fewer types, as with ",
            Option("level", "lineage"),
            ", or a larger cohort.",
        )


def by_gaps(values: np.ndarray) -> Iterator[tuple[np.ndarray, list[int]]]:
    """Each set of samples that some genes were measured in, and those genes' rows, a block at a time."""
    patterns: dict[bytes, list[int]] = {}
    for row, present in enumerate(np.isfinite(values)):
        patterns.setdefault(present.tobytes(), []).append(row)
    for pattern, rows in patterns.items():
        for start in range(0, len(rows), GENES_AT_ONCE):
            yield np.frombuffer(pattern, dtype=bool), rows[start : start + GENES_AT_ONCE]


def moderated_gene_tests(
    design: np.ndarray, values: np.ndarray, contrasts: np.ndarray, subjects: np.ndarray | None
) -> TTests:
    """limma's moderated t for genes × samples, each gene on the samples that have it.

    With subjects, each gene has its own mixed model, and what is moderated is the variance of each contrast.
    """
    estimate, variance, unscaled, df = np.full((4, contrasts.shape[1], len(values)), np.nan)
    for present, rows in by_gaps(values):
        known, givers = design[present], None if subjects is None else subjects[present]
        if present.sum() < 2 or len(known) <= np.linalg.matrix_rank(known) or not is_estimable(known, contrasts).all():
            continue
        fit = fit_contrasts(known, values[rows][:, present].T, contrasts, givers)
        unscaled[:, rows] = unscaled_variances(known, contrasts)[:, None]
        estimate[:, rows], variance[:, rows], df[:, rows] = fit.estimate, fit.error**2 / unscaled[:, rows], fit.df
    for place, tested in enumerate(np.isfinite(variance)):
        if tested.any():
            variance[place, tested], df[place, tested] = moderated_variances(variance[place, tested], df[place, tested])
    return TTests(estimate, np.sqrt(variance * unscaled), df)


def unscaled_variances(design: np.ndarray, contrasts: np.ndarray) -> np.ndarray:
    """cᵀ(XᵀX)⁻c for each contrast of the design's first terms."""
    return np.asarray(((contrasts.T @ np.linalg.pinv(design, rcond=1e-9)[: len(contrasts)]) ** 2).sum(axis=1))


def by_p(parts: list[pd.DataFrame]) -> pd.DataFrame:
    """The rows that could be tested, the smallest p first."""
    return pd.concat(parts).dropna(subset="p").sort_values("p", kind="stable", ignore_index=True)


def shifts(cells: pd.DataFrame, design: np.ndarray, contrasts: np.ndarray, subjects: np.ndarray | None) -> np.ndarray:
    """The contrasts in which some type differs, after Bonferroni's correction × each type's difference."""
    fit = fit_contrasts(design, cells.to_numpy(float), contrasts[:, is_estimable(design, contrasts)], subjects)
    return np.asarray(fit.estimate[(fit.p * fit.p.size < SIGNIFICANCE).any(axis=1)])


def bends(cells: pd.DataFrame, differences: np.ndarray, terms: int) -> np.ndarray:
    """Covariates: powers of each sample's place along the main difference, as many as fit beside so many `terms`."""
    if not len(differences):
        return np.empty((len(cells), 0))
    places = (cells - cells.mean()).to_numpy(float) @ np.linalg.svd(differences, full_matrices=False)[2][0]
    return np.asarray(np.power.outer(places / places.std(), POWERS[: len(cells) - terms - SPARE_SAMPLES]))


def shares_of_rna(cells: pd.DataFrame, relative: np.ndarray, covariates: list[np.ndarray]) -> pd.DataFrame:
    """The proportions times the mRNA per cell with which they best explain `relative`, which is samples × genes."""
    complete = relative[:, np.isfinite(relative).all(axis=0)]
    complete = complete[:, :: 1 + complete.shape[1] // FITTED_GENES]
    if not complete.size:
        return cells

    def scaled(logs: np.ndarray) -> np.ndarray:
        rna = cells.to_numpy(float) * softmax(logs)
        return np.asarray(rna / rna.sum(axis=1, keepdims=True))

    def misfit(logs: np.ndarray) -> float:
        design = np.hstack([scaled(logs), *covariates])
        residuals = complete - design @ (np.linalg.pinv(design, rcond=1e-9) @ complete)
        return float(np.log((residuals**2).sum(axis=0) + 1e-12).mean() + RIDGE * logs @ logs)

    from scipy.optimize import minimize

    best = minimize(misfit, np.zeros(cells.shape[1]), method="L-BFGS-B", tol=1e-12)
    return pd.DataFrame(scaled(best.x), cells.index, cells.columns)


def widening(design: np.ndarray, relative: np.ndarray, contrasts: np.ndarray) -> np.ndarray:
    """Contrasts × genes: a factor on each error, for noise that grows with a gene's level in the samples that count."""
    solver = np.linalg.pinv(design, rcond=1e-9)
    fitted = design @ (solver @ np.where(np.isnan(relative), np.nanmean(relative, axis=0), relative))
    noise = fitted.clip(0) ** 2 + (NOISE_FLOOR * fitted.mean(axis=0)) ** 2
    leverage, freedom = (contrasts.T @ solver) ** 2, 1 - np.einsum("st,ts->s", design, solver)
    ratio = (leverage @ noise / leverage.sum(axis=1, keepdims=True)) / (freedom @ noise / freedom.sum())
    return np.asarray(np.sqrt(ratio.clip(1)))

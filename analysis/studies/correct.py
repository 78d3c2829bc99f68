"""Taking the effect of cell proportions out of expression."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.special import stdtr, stdtrit

from cellbasis.analysis.studies import genes
from cellbasis.analysis.studies.design import left_out_notes
from cellbasis.analysis.studies.estimates import Estimates
from cellbasis.analysis.studies.sheet import covariate, encoded
from cellbasis.core.expression import Expression
from cellbasis.core.messages import InputError, Note, Weight, listing


def correct_expression(
    expression: Expression, estimates: Estimates, keep: Sequence[str] = (), keep_flagged: bool = False
) -> pd.DataFrame:
    """Genes × samples on a log2 scale, as if every sample had the cohort's mean proportions.

    For each gene, fit log2 y = a + Kc + (P − mean P) b + e by least squares, and return a + Kc + se. K holds the
    sheet's columns in `keep`. Without them s is 1. With them it widens the scatter, so that a later test of c, which
    knows nothing of b, is no surer than this model is. A gene is empty if too few samples have it.
    """
    left_out, notes = estimates.exclusions(keep_flagged)
    terms = [covariate(estimates.sheet, name, name == estimates.donor_column) for name in keep]
    samples = expression.values.columns
    left_out = left_out.combine_first(pd.Series("no estimate", samples.difference(estimates.proportions.index)))
    for term in terms:
        left_out = left_out.combine_first(pd.Series(f"no {term.name}", term.index[term.isna()], dtype="str"))
    left_out = left_out[left_out.index.isin(samples)]
    samples = samples.difference(left_out.index, sort=False)
    if samples.empty:
        raise InputError("No sample of the expression table has proportions and every kept column. Check the names.")

    cells = estimates.proportions.loc[samples].dropna(axis=1)
    kept = np.hstack([np.ones((len(samples), 1)), *(encoded(term[samples]) for term in terms)])
    mixing = genes.mixing(cells)
    design = np.hstack([kept, mixing])
    genes.require_spare_samples(len(samples), design.shape[1], cells.shape[1])
    if np.linalg.matrix_rank(design) < np.linalg.matrix_rank(kept) + mixing.shape[1]:
        raise InputError(f"The proportions follow {listing(keep)} exactly, so their effects cannot be told apart.")
    if keep:
        differences = genes.shifts(cells, kept, np.eye(kept.shape[1])[:, 1:], None)
        design = np.hstack([design, genes.bends(cells, differences, design.shape[1])])

    logs = genes.log2_values(genes.linear_values(expression, samples), expression.unit)
    values = np.full(logs.shape, np.nan)
    for present, rows in genes.by_gaps(logs.to_numpy()):
        place = np.ix_(np.array(rows), present)
        if present.sum() >= design.shape[1] + genes.SPARE_SAMPLES:
            values[place] = _corrected(logs.to_numpy()[place], design[present], kept.shape[1])
    table = pd.DataFrame(values, index=logs.index.rename("gene"), columns=samples.rename(None), copy=False)
    text = "The effect of {types:,} cell {types:type|types} was taken out of {genes:,} {genes:gene|genes}."
    answer = Note("answer", text, Weight.ANSWER, types=cells.shape[1], genes=len(table))
    scale = Note("log2_scale", "Values are on a log2 scale.")
    table.attrs["notes"] = [answer, scale, *left_out_notes(left_out), *notes, *estimates.notes]
    if keep:
        text = (
            "The effect of {columns} stays in. The scatter around it was widened, so that a test of these values is "
            "no surer than one that allows for the correction."
        )
        table.attrs["notes"].append(Note("effects_kept", text, columns=keep))
    return table


def _corrected(values: np.ndarray, design: np.ndarray, kept_terms: int) -> np.ndarray:
    solver = np.linalg.pinv(design, rcond=1e-9)
    coefficients = values @ solver.T
    residuals = values - coefficients @ design.T
    kept = design[:, :kept_terms]
    if kept_terms > 1:
        residuals *= _widening(coefficients[:, 1:kept_terms], residuals, design, kept)[:, None]
    return np.asarray(coefficients[:, :kept_terms] @ kept.T + residuals)


def _widening(effects: np.ndarray, residuals: np.ndarray, design: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """For each gene, the least factor that leaves no kept effect a smaller p in `kept` alone than in `design`."""

    def t_and_df(model: np.ndarray) -> tuple[np.ndarray, int]:
        df = len(model) - np.linalg.matrix_rank(model)
        unscaled = np.linalg.norm(np.linalg.pinv(model, rcond=1e-9)[1 : kept.shape[1]], axis=1)
        return np.abs(effects) / np.outer(np.linalg.norm(residuals, axis=1) / np.sqrt(df), unscaled), df

    with np.errstate(divide="ignore", invalid="ignore"):
        (full_t, full_df), (naive_t, naive_df) = t_and_df(design), t_and_df(kept)
        tail = stdtr(full_df, -full_t)
        # Where p is too small or too near 1 to invert, or the fit is exact, t itself is matched.
        allowed_t = np.where((tail > 1e-30) & (tail < 0.4999), -stdtrit(naive_df, tail), full_t)
        return np.asarray(np.nan_to_num(naive_t / allowed_t, nan=1.0, posinf=1.0).max(axis=1))

"""Batch correction by ComBat, with cell type as a covariate so that differences between types are kept."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.sparse.csgraph import connected_components

from cellbasis.core.expression import Expression, Reference
from cellbasis.core.messages import InputError, Note, listing

FEWEST_GENES = 10
TOLERANCE = 1e-8
MAX_STEPS = 1000


def correct_batches(reference: Reference, column: str) -> Reference:
    """Remove batch effects from log2(TPM + 1) or log2(intensity + 1), and return to the linear scale.

    A column that varies inside datasets is corrected inside each. One that only tells datasets apart, such as
    `dataset` or `platform`, is corrected across them, on the genes that all of them have.
    """
    datasets = reference.datasets
    batches = {name: _batches(name, data, column) for name, data in datasets.items()}
    if all(batch.isna().all() for batch in batches.values()):
        known = dict.fromkeys(key for data in datasets.values() for key in data.samples if key != "cell_type")
        raise InputError(f"No sample sheet has a column {column!r}. Choose from {listing(['dataset', *known], 20)}.")
    groups = [[name] for name, batch in batches.items() if batch.nunique() > 1] or [list(datasets)]
    corrected = dict(datasets)
    for names in groups:
        corrected |= _corrected({name: datasets[name] for name in names}, [batches[name] for name in names], column)
    return replace(reference, datasets=corrected)


def combat(values: np.ndarray, batches: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Parametric empirical-Bayes adjustment of genes × samples on a log scale (Johnson, Li and Rabinovic 2007).

    Y_ijg = α_g + X_j β_g + γ_ig + δ_ig ε_ijg for gene g of sample j in batch i. With Z the standardised data, the
    result is σ_g (Z_ijg − γ*_ig) / δ*_ig + α_g + X_j β_g, where γ* and δ* are shrunk towards their batch's.
    As in sva, genes that are constant in a batch stay as they are, and a batch of one limits it to the means.
    """
    in_batch, in_group = (pd.get_dummies(labels).to_numpy(dtype=float) for labels in (batches, groups))
    _require_separable(batches, groups, in_batch, in_group)
    members, sizes = [np.flatnonzero(column) for column in in_batch.T], in_batch.sum(axis=0)
    varies = np.ptp(values, axis=1) > 0
    for rows in members:
        varies &= len(rows) == 1 or np.ptp(values[:, rows], axis=1) > 0
    if varies.sum() < FEWEST_GENES:
        raise InputError(f"Batch correction needs {FEWEST_GENES} genes that vary in every batch; {varies.sum()} do.")

    design, standard = np.hstack([in_batch, in_group[:, 1:]]), values[varies].astype(float)
    effects = standard @ np.linalg.pinv(design).T
    scale = np.sqrt(np.mean(np.square(standard - effects @ design.T), axis=1, keepdims=True)).clip(min=1e-8)
    kept = effects[:, : len(sizes)] @ (sizes / sizes.sum())[:, None] + effects[:, len(sizes) :] @ in_group[:, 1:].T
    standard -= kept
    standard /= scale
    for rows in members:
        shift, variance = _shrunk(standard[:, rows], means_only=sizes.min() == 1)
        standard[:, rows] = (standard[:, rows] - shift[:, None]) / np.sqrt(variance[:, None])
    adjusted = values.copy()
    adjusted[varies] = standard * scale + kept
    return adjusted


def _shrunk(standard: np.ndarray, means_only: bool) -> tuple[np.ndarray, np.ndarray]:
    """γ* and δ*² of one batch, under normal and inverse-gamma priors whose moments are those across genes."""
    n, means = standard.shape[1], standard.mean(axis=1)
    centre, tau2 = means.mean(), means.var(ddof=1)
    if means_only:
        return (tau2 * means + centre) / (tau2 + 1), np.ones_like(means)
    variances = standard.var(axis=1, ddof=1).clip(min=1e-12)
    shape = 2 + variances.mean() ** 2 / max(variances.var(ddof=1), 1e-30)
    rate = variances.mean() * (shape - 1)
    variance = variances
    for _ in range(MAX_STEPS):
        shift = (n * tau2 * means + variance * centre) / (n * tau2 + variance)
        squares = (n - 1) * variances + n * (means - shift) ** 2
        previous, variance = variance, (rate + squares / 2) / (n / 2 + shape - 1)
        if np.allclose(variance, previous, rtol=TOLERANCE, atol=0):
            break
    return shift, variance


def _require_separable(batches: np.ndarray, groups: np.ndarray, in_batch: np.ndarray, in_group: np.ndarray) -> None:
    """Batch can be told from cell type only if shared types link every batch to the others."""
    shared = in_batch.T @ in_group
    if len(shared) < 2:
        raise InputError(f"All samples are in one batch ({batches[0]}), so there is nothing to correct.")
    count, islands = connected_components(shared @ shared.T)
    if count > 1:
        cut_off = in_batch @ (islands == np.bincount(islands, in_batch.sum(axis=0)).argmin()) > 0
        raise InputError(
            f"Batch is confounded with cell type: the samples of {listing(np.unique(batches[cut_off]))} "
            f"({listing(np.unique(groups[cut_off]))}) share no cell type with the other batches, so correcting would "
            "erase real differences. Leave them out, or build without batch correction."
        )
    if len(batches) < sum(shared.shape):
        raise InputError("There are too few samples to tell batch effects from noise. Build without batch correction.")


def _batches(name: str, data: Expression, column: str) -> pd.Series:
    wanted = column.strip().casefold()
    for key in (column, *data.samples):
        if key in data.samples and key.casefold() == wanted:
            return data.samples[key].replace("", None)
    return pd.Series({"dataset": name, "platform": data.platform}.get(wanted), data.samples.index, dtype=str)


def _corrected(datasets: dict[str, Expression], batches: list[pd.Series], column: str) -> dict[str, Expression]:
    for name, batch in zip(datasets, batches, strict=True):
        if batch.isna().any():
            raise InputError(
                f"In {name}, {listing(batch.index[batch.isna()])} have no {column}. Fill in the sample sheet."
            )
    tables = {name: data.by_gene().tpm() for name, data in datasets.items()}
    pooled = pd.concat(tables, axis=1, join="inner")
    complete = pooled.dropna()
    types = np.concatenate([data.samples["cell_type"].to_numpy(str) for data in datasets.values()])
    logs = combat(np.log2(complete.to_numpy().clip(min=0) + 1), pd.concat(batches).to_numpy(str), types)
    linear = pd.DataFrame((np.exp2(logs) - 1).clip(min=0), complete.index, complete.columns)
    # Arrays and sequencing that have been brought to one scale are no longer TPM.
    arrays = any(data.unit == "intensity" for data in datasets.values())
    text = "Corrected for {column} by ComBat, on the {genes:,} genes that every sample has."
    note = Note("batches_corrected", text, column=column, genes=len(complete))
    return {
        name: replace(
            data, values=linear[name], unit="intensity" if arrays else "tpm", lengths=None, notes=(*data.notes, note)
        )
        for name, data in datasets.items()
    }

"""How accuracy changes as a matrix is cut down, or loses its noisy genes."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd

from cellbasis.analysis.evaluation.accuracy import evaluate_accuracy
from cellbasis.analysis.evaluation.grid import Grid
from cellbasis.core.basis import Basis
from cellbasis.core.errors import InputError
from cellbasis.core.messages import Message, Option
from cellbasis.core.options import Level
from cellbasis.core.records import Findings

NoiseFilter = Callable[[pd.DataFrame], pd.Index]
"""Gives the genes of a matrix to leave out."""


def evaluate_sizes(
    grid: Grid, sizes: Sequence[int], noise_filter: NoiseFilter | None, *, level: Level | None, relative: bool | None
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
            notes.append(Message(f"Skipped {label}: ", error.message))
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
    findings = evaluate_accuracy(replace(grid, bases=matrices), level=level, relative=relative)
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

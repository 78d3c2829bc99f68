"""What a matrix can resolve, with no cytometry: a little of each type is added to a simulated sample, and looked for.

The added cells are never the matrix's own column. They are a study's sort as it differs from what the other studies
say, where the builder gives those, or else the column with noise. Each trial has a platform with gains of its own.
"""

from collections.abc import Mapping
from dataclasses import replace
from types import MappingProxyType

import numpy as np
import pandas as pd

from cellbasis.core.basis import Basis
from cellbasis.core.celltypes import REMAINDER, CellTypeTree
from cellbasis.core.correction import uncorrected
from cellbasis.core.expression import COUNTED_UNITS, Expression
from cellbasis.core.options import Unit
from cellbasis.core.reliability import RESOLUTION, with_cautions
from cellbasis.core.results import Settings
from cellbasis.deconv.runner import run

TRIALS = 4
ADDED_SHARE = 0.03
"""Of the sample's cells."""
PLATFORM_SD, STUDY_SD = 0.5, 0.4
"""Of a gene's natural log: between platforms, and between two studies' sorts of one type."""


def resolution_of(basis: Basis, in_store: pd.DataFrame | None = None) -> pd.DataFrame:
    """The matrix's examination, made now if it carries none, beside its agreement with cytometry and its cautions."""
    return with_cautions(examined(basis).evidence[RESOLUTION], basis, in_store)


def examined(basis: Basis) -> Basis:
    """The matrix with an examination of its columns among its evidence."""
    known = basis.evidence.get(RESOLUTION)
    if known is not None and set(known["cell_type"]) >= set(basis.values.columns.drop(REMAINDER, errors="ignore")):
        return basis
    return replace(basis, evidence=basis.evidence | {RESOLUTION: examine(basis)})


def examine(basis: Basis, left_out: Mapping[str, pd.DataFrame] = MappingProxyType({})) -> pd.DataFrame:
    """A row for each column and broad type. Of the cells that were added, the share `recovered` is in its estimate.

    The type that gains most besides is `leaks_to`, and `leaked` is its gain as a share of them.

    Args:
        left_out: For a column that several studies sorted, genes × those studies: each one's values over the rest's.
    """
    values = basis.values.sort_index().clip(lower=0)
    columns, generator, tree = values.columns, np.random.default_rng(0), CellTypeTree.builtin().of(basis.species)
    usual = tree.usual_mixture([basis.cell_types.get(name, name) for name in columns])
    samples = []
    for trial in range(TRIALS):
        cells = values * generator.lognormal(0, STUDY_SD, values.shape)
        for name, ratios in left_out.items():
            cells[name] = values[name] * ratios.iloc[:, trial % ratios.shape[1]]
        before = cells.to_numpy() @ (usual / usual.sum())
        mixed = np.column_stack([before, (1 - ADDED_SHARE) * before[:, None] + ADDED_SHARE * cells.to_numpy()])
        samples.append(mixed * generator.lognormal(0, PLATFORM_SD, (len(values), 1)))
    table = pd.DataFrame(np.hstack(samples), values.index).rename(columns=str)
    # With no tissue, no sample is withheld for lacking the genes that would show it to be blood.
    plain = replace(uncorrected(basis), tissue=None, target=())
    unit: Unit = "intensity" if basis.unit == "intensity" else "cpm" if basis.unit in COUNTED_UNITS else "tpm"
    found = run(Expression(table, unit), plain, Settings(permutations=0)).proportions.fillna(0.0).clip(lower=0)
    found = found.div(found.sum(axis=1).clip(lower=1e-12), axis=0).to_numpy().reshape(TRIALS, -1, len(columns))
    gains = (found[:, 1:] - (1 - ADDED_SHARE) * found[:, :1]) / ADDED_SHARE
    studies = pd.Series({name: min(sorts.shape[1], TRIALS) for name, sorts in left_out.items()}, columns).fillna(0)
    broad = tree.broad_types(columns, basis.cell_types)
    members = pd.get_dummies(pd.Series(broad), dtype=float)
    mixing = members.mul(usual, axis=0) / (usual @ members)
    of_broad = _recovery(mixing.to_numpy().T @ gains @ members.to_numpy(), members.columns)
    of_broad = of_broad.drop([*columns, *basis.cell_types.values()], errors="ignore")
    rows = pd.concat([_recovery(gains, columns), of_broad]).drop(REMAINDER, errors="ignore").round(2)
    rows["studies_left_out"] = studies.combine_first(studies.groupby(broad).max()).astype(int)
    return rows.rename_axis("cell_type").reset_index()


def _recovery(gains: np.ndarray, types: pd.Index) -> pd.DataFrame:
    """From trials × the added types × the types that gain. One trial's excess must not make up for another's loss."""
    shares = pd.DataFrame(gains.clip(0, 1).mean(axis=0), types, types)
    leaks = shares.mask(np.eye(len(shares), dtype=bool), -1.0)
    return pd.DataFrame(
        {"recovered": np.diag(shares), "leaks_to": leaks.idxmax(axis=1), "leaked": leaks.max(axis=1).clip(lower=0)}
    )

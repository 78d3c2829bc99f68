"""mRNA factors that come from sorted cells alone: RNA yield, TMM and housekeeping genes."""

from collections.abc import Mapping
from statistics import geometric_mean

import numpy as np
import pandas as pd

from cellbasis.analysis.atlas.abundant import housekeeping_genes
from cellbasis.analysis.calibration.parameters import CalibrationParameters, Factor
from cellbasis.analysis.calibration.scaling import relatives
from cellbasis.analysis.evaluation.fingerprints import is_published_abis
from cellbasis.analysis.evaluation.matching import USE_LABELS, column_types
from cellbasis.analysis.stats.limma import tmm_factors
from cellbasis.core.basis import Basis
from cellbasis.core.celltypes import CellTypeTree
from cellbasis.core.expression import Reference
from cellbasis.core.messages import InputError, Option, listing

UNIT_CELL = "PBMC"


def from_sorted_cells(
    basis: Basis, parameters: CalibrationParameters, reference: Reference | None, tree: CellTypeTree, notes: list[str]
) -> tuple[pd.Series, dict[str, str]]:
    """These factors state mRNA per cell outright, so they replace any that the matrix carries."""
    if is_published_abis(basis) and not basis.mrna_factors:
        raise InputError(
            "The published ABIS matrices are already scaled for mRNA per cell, by factors that they do not state, "
            f"so {parameters.factor} factors would scale them twice. Use ",
            Option("factor", "fitted"),
            ".",
        )
    per_cell = parameters.yields
    if parameters.factor != "rna-yield":
        if reference is None or not reference.datasets:
            raise InputError(
                f"{parameters.factor} factors are computed from sorted cells. Name them with ", Option("datasets"), "."
            )
        per_cell = abundance(reference, parameters.factor)
    if UNIT_CELL not in per_cell:
        notes.append("There is no PBMC value to divide by, so the factors are relative to their geometric mean.")
    wanted, sources = by_column(basis, per_cell, tree)
    carried = pd.Series(basis.mrna_factors, dtype=float).reindex(wanted.index, fill_value=1.0)
    return (wanted / carried).fillna(1.0), sources


def _per_sample(tpm: pd.DataFrame, factor: Factor) -> pd.Series:
    inverse_tmm = 1 / tmm_factors(tpm)
    if factor == "tmm":
        return inverse_tmm
    genes = housekeeping_genes(np.log2(tpm * inverse_tmm + 1))
    if not len(genes):
        raise InputError(
            "No gene is high and steady enough in these samples to serve as housekeeping. Use ",
            Option("factor", "tmm"),
            ".",
        )
    return 1 / tpm.loc[genes].median()


def abundance(reference: Reference, factor: Factor) -> dict[str, float]:
    """mRNA per cell by type, up to one constant: the median over each dataset's samples of that type.

    Datasets are joined through the types that they share, by fitting log factor = type + dataset.
    """
    medians = {}
    for name, data in reference.datasets.items():
        types = data.samples["cell_type"].dropna()
        types = types[[cell_type == UNIT_CELL or reference.tree.is_sorted(cell_type) for cell_type in types]]
        if types.nunique() > 1:
            tpm = data.select(types.index).tpm().dropna().clip(lower=0)
            medians[name] = np.log(_per_sample(tpm, factor).groupby(types).median())
    if not medians:
        raise InputError(
            "These factors compare cell types within a dataset, and none here holds two. Add one that does."
        )
    logs = pd.concat(medians, names=["dataset", "cell_type"])
    types, datasets = (pd.get_dummies(logs.index.get_level_values(part)) for part in ("cell_type", "dataset"))
    design = np.column_stack([types, datasets.iloc[:, 1:]]).astype(float)
    effects, _, rank, _ = np.linalg.lstsq(design, logs.to_numpy())
    if rank < design.shape[1]:
        raise InputError(
            f"Some of the datasets {listing(medians)} share no cell type with the rest, so their factors cannot be "
            "joined. Name one, or several that share types, with ",
            Option("datasets"),
            ".",
        )
    return dict(zip(types.columns, np.exp(effects).tolist(), strict=False))


def by_column(basis: Basis, per_cell: Mapping[str, float], tree: CellTypeTree) -> tuple[pd.Series, dict[str, str]]:
    """Each column's mRNA per cell relative to PBMC (or to the geometric mean, without it), and the types it is from.

    A column takes its own type's value, or else that of its subsets, of the nearest type above it, or of its class.
    """
    known = [name for name in per_cell if name in tree and tree.is_sorted(name)]
    sources = {}
    for column, name in column_types(basis.values.columns, basis.cell_types, tree).items():
        above = [step for step in tree.path(name) if step in known][:1]
        subsets = [other for other in known if tree.covers(name, other)]
        found = above if name in known else subsets or above
        if found:
            sources[column] = found
    if len({tuple(found) for found in sources.values()}) < 2:
        raise InputError(
            f"The cell types given ({listing(per_cell)}) match fewer than two of the matrix's. ", USE_LABELS
        )
    sources |= {
        column: list(dict.fromkeys(name for lender in lenders for name in sources[lender]))
        for column, lenders in relatives(basis, sources, tree).items()
        if lenders
    }
    values = pd.Series(
        {column: geometric_mean([per_cell[name] for name in types]) for column, types in sources.items()}
    )
    factors = (values / per_cell.get(UNIT_CELL, geometric_mean(values))).reindex(basis.values.columns)
    return factors, {column: ", ".join(types) for column, types in sources.items()}

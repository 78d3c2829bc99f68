"""From sorted cells to an ABIS-style matrix."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from cellbasis.analysis.atlas.pool import pool_samples
from cellbasis.core.basis import Basis
from cellbasis.core.errors import InputError
from cellbasis.core.messages import Option
from cellbasis.core.reference import Reference
from cellbasis.registry.builders.abis.parameters import AbisParameters
from cellbasis.registry.builders.abis.ranking import Ranking, rank_markers
from cellbasis.registry.builders.builder import Builder

UNCALIBRATED = (
    "Until calibration has scaled the matrix for mRNA per cell, estimates are shares of mRNA that "
    "sum to 1, not absolute cell fractions."
)


def build(reference: Reference, cell_types: Sequence[str], parameters: AbisParameters) -> Basis:
    pool = pool_samples(reference, cell_types)
    columns = reference.tree.partition(set(pool.samples["cell_type"]), cell_types)
    basis = assemble(rank_markers(pool, columns, parameters), parameters)
    labels = {name for data in reference.datasets.values() for name in data.samples["cell_type"].dropna()}
    if left_out := sorted(name for name in labels - columns.keys() if reference.tree.is_non_blood(name)):
        return replace(basis, notes=(*basis.notes, f"Left out the non-blood types {', '.join(left_out)}."))
    return basis


def assemble(ranking: Ranking, parameters: AbisParameters) -> Basis:
    """The matrix of the fixed or the best-conditioned size.

    The `abis` protocol reads coefficients as fractions of cells, which they are only after calibration. Until then
    the matrix keeps the paper's solver under the `standard` protocol.
    """
    if parameters.markers_per_type is None:
        most = max(min(parameters.max_markers, ranking.markers["rank"].max()), parameters.min_markers)
        sizes = range(parameters.min_markers, most + 1)
        reason = f"the lowest condition number from {sizes[0]} to {sizes[-1]}"
    else:
        sizes, reason = range(parameters.markers_per_type, parameters.markers_per_type + 1), "as asked"
    curve = condition_numbers(ranking, sizes)
    size = choose_size(curve)
    markers = top_markers(ranking, size)
    return Basis(
        ranking.profiles.loc[markers["gene"].unique()],
        unit=ranking.unit,
        cell_types=ranking.cell_types,
        method="rlm",
        markers=markers,
        # Rounded, because layers are hashed and the last digits of an SVD vary by machine.
        layers={"condition_numbers": curve[np.isfinite(curve["condition_number"])].round(3)},
        notes=(*ranking.notes, f"Up to {size} markers per type: {reason}.", UNCALIBRATED),
    )


BUILDER = Builder("abis", AbisParameters, build)


def top_markers(ranking: Ranking, per_type: int) -> pd.DataFrame:
    return ranking.markers[ranking.markers["rank"] <= per_type].reset_index(drop=True)


def condition_numbers(ranking: Ranking, sizes: Iterable[int]) -> pd.DataFrame:
    """By markers per type: the matrix's `genes`, and its `condition_number`, σ_max / σ_min by SVD."""
    joins_at = ranking.markers.groupby("gene")["rank"].min().sort_values(kind="stable")
    values = ranking.profiles.loc[joins_at.index].to_numpy()
    rows = {}
    for size in sizes:
        genes = int(joins_at.searchsorted(size, side="right"))
        rows[size] = genes, np.linalg.cond(values[:genes]) if genes >= values.shape[1] else np.inf
    table = pd.DataFrame.from_dict(rows, orient="index", columns=["genes", "condition_number"])
    return table.rename_axis("markers_per_type")


def choose_size(curve: pd.DataFrame) -> int:
    """The size with the lowest condition number; of equals, the smallest."""
    if not curve["condition_number"].min() < 1 / np.finfo(float).eps:
        raise InputError(
            "These markers cannot tell the cell types apart. Allow more markers, or merge similar types by naming a "
            "broader one with ",
            Option("cell_types"),
            ".",
        )
    return int(curve["condition_number"].idxmin())

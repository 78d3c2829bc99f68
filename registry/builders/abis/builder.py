"""From sorted cells to an ABIS-style matrix."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cellbasis.analysis.atlas.pool import pool_samples
from cellbasis.core.basis import Basis
from cellbasis.core.reference import Reference
from cellbasis.registry.builders.abis.parameters import AbisParameters
from cellbasis.registry.builders.abis.ranking import Ranking, rank_markers
from cellbasis.registry.builders.abis.sizing import choose_size, condition_numbers, top_markers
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

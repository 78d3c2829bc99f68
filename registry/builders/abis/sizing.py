"""How many of each type's ranked markers the matrix keeps."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from cellbasis.core.errors import InputError
from cellbasis.core.messages import Option
from cellbasis.registry.builders.abis.ranking import Ranking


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

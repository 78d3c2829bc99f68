"""Stored datasets as the one table that an analysis works on."""

from collections.abc import Sequence

from cellbasis.analysis.atlas.pool import Pool, pool_samples
from cellbasis.api.inputs import as_list
from cellbasis.api.store import Store
from cellbasis.api.vocabulary import known_types
from cellbasis.core.options import Level

Names = str | Sequence[str]


def load_pool(store: Store, datasets: Names, level: Level | None, cell_types: Names) -> Pool:
    reference = store.dataset.reference(datasets)
    return pool_samples(reference, known_types(as_list(cell_types), reference.tree)).at_level(level)

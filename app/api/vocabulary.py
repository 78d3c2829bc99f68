"""The cell-type tree as callers see it."""

from collections.abc import Iterable

import pandas as pd

from cellbasis.core.celltypes import LIST_TYPES, CellTypeTree
from cellbasis.core.messages import InputError, listing
from cellbasis.ingest.sheets.labels import match_label, suggest


def tree_table(tree: CellTypeTree) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "cell_type": name,
            "parent": node.parent,
            "sorted": tree.can_be_column(name),
            "broad": tree.at_level(name, "broad"),
            "lineage": tree.at_level(name, "lineage"),
            "synonyms": "; ".join(node.synonyms),
        }
        for name, node in tree.types.items()
    )


def known_types(texts: Iterable[str], tree: CellTypeTree) -> list[str]:
    """The tree's name for each cell type that a caller typed."""
    names = []
    for text in texts:
        name = match_label(text, tree)
        if name is None:
            close = suggest(text, tree)
            hint = f"Did you mean {listing(close, 3)}? " if close else ""
            raise InputError(f"{text!r} is not a known cell type. {hint}See ", LIST_TYPES, ".")
        names.append(name)
    return names

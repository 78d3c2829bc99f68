"""`store.types`: the cell-type tree and the lab's additions to it."""

from collections.abc import Sequence

import pandas as pd

from cellbasis.api.handle import Section
from cellbasis.api.inputs import as_list
from cellbasis.api.vocabulary import known_types, tree_table
from cellbasis.core.celltypes import CellTypeTree
from cellbasis.core.errors import ConflictError, InputError
from cellbasis.ingest.sheets.labels import match_label
from cellbasis.registry.store import lab


class Types(Section):
    def tree(self) -> CellTypeTree:
        """The built-in tree with the lab's additions."""
        with self.database.read() as transaction:
            return lab.tree(transaction)

    def add(self, name: str, parent: str, synonyms: Sequence[str] = ()) -> None:
        """Add a cell type of the lab's own below an existing one."""
        tree = self.tree()
        (parent,) = known_types([parent], tree)
        name, synonyms = name.strip(), [text.strip() for text in as_list(synonyms)]
        for text in (name, *synonyms):
            if not (text.isprintable() and any(map(str.isalnum, text))) or text == "sample" or text.startswith("fit_"):
                raise InputError(f"{text!r} cannot name a cell type. Choose another name.")
            if (known := match_label(text, tree)) not in (None, parent):
                raise ConflictError(f"{text!r} already means {known}. Choose another name, or make that its parent.")
        with self.database.write() as transaction:
            lab.add_type(transaction, name, parent, synonyms)

    def list(self) -> pd.DataFrame:
        """Every cell type, with its parent and what it rolls up to."""
        return tree_table(self.tree())

"""`store.types`: the cell-type tree and the lab's additions to it."""

from collections.abc import Sequence

import pandas as pd

from cellbasis.api.inputs import as_list
from cellbasis.api.verbs import Section, told, verb
from cellbasis.core.celltypes import CellTypeTree
from cellbasis.core.messages import ConflictError, InputError, Note
from cellbasis.ingest.sheets.labels import known_types, match_label, tree_table
from cellbasis.registry.store import lab


def _tell_added(is_new: bool, name: str, **given: object) -> dict[str, object]:
    text = "Added the cell type {name}." if is_new else "The tree has {name} already; nothing changed."
    return told(Note("added" if is_new else "unchanged", text, name=name), name=name)


class Types(Section):
    def tree(self) -> CellTypeTree:
        """The built-in tree with the lab's additions.

        Returns:
            Every type by name, parents before children.

        Example:
            >>> store.types.tree().path("naive B cell")
        """
        return self.database.look_up(lab.tree)

    @verb(
        "types add",
        arguments="name",
        doing="Adding the cell type {}",
        did="Added {}",
        post="/cell-types",
        page="cell-types?done={job}",
        label="Add a cell type",
        form="cell-types#add",
        tell=_tell_added,
    )
    def add(self, name: str, parent: str, synonyms: Sequence[str] = ()) -> bool:
        """Add a cell type of the lab's own.

        Args:
            name: The new type.
            parent: The type that it is a subset of.
            synonyms: Other labels for it.

        Returns:
            False if the built-in tree has it below that parent already.

        Example:
            >>> store.types.add("Tr1 cell", "CD4 T cell", ["type 1 regulatory"])
        """
        tree = self.tree()
        (parent,) = known_types([parent], tree)
        name, synonyms = name.strip(), [text.strip() for text in as_list(synonyms)]
        meanings = {text: match_label(text, tree) for text in (name, *synonyms)}
        built_in = meanings[name] if meanings[name] in CellTypeTree.builtin() else None
        if built_in and parent in tree.path(built_in)[1:] and set(meanings.values()) == {built_in}:
            return False
        for text, known in meanings.items():
            if not (text.isprintable() and any(map(str.isalnum, text))) or text == "sample" or text.startswith("fit_"):
                raise InputError(f"{text!r} cannot name a cell type. Choose another name.")
            if known not in (None, parent):
                raise ConflictError(f"{text!r} already means {known}. Choose another name, or make that its parent.")
        with self.database.write() as transaction:
            lab.add_type(transaction, name, parent, synonyms)
        return True

    @verb("types list", get="/cell-types", label="Cell types")
    def list(self) -> pd.DataFrame:
        """Every cell type.

        Returns:
            A row for each, with its parent and what it rolls up to.

        Example:
            >>> store.types.list()
        """
        return tree_table(self.tree())

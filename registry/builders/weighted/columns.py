"""Which cell types become columns, and which studies inform them."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from cellbasis.core.celltypes import CellTypeTree
from cellbasis.core.errors import InputError, listing
from cellbasis.core.notes import Note
from cellbasis.registry.builders.weighted.priors import is_rare
from cellbasis.registry.builders.weighted.studies import Study, studies_of
from cellbasis.registry.builders.weighted.summaries import Summaries

BLOOD_MIXTURES = ("whole blood", "PBMC")
COMMON_IN_TISSUE = ("plasma cell", "regulatory T cell")
"""In a tissue matrix these subsets keep a column of their own beside their class."""


@dataclass(frozen=True, eq=False)
class Selection:
    """
    Attributes:
        columns: A parent's, if there is one, then the new ones.
        homes: The column of each label that has one.
        notes: What was left out.
    """

    columns: list[str]
    homes: dict[str, str]
    studies: list[Study]
    notes: list[Note]

    @classmethod
    def of(
        cls, summaries: Summaries, wanted: Sequence[str], inherited: Sequence[str] = (), *, non_blood: bool = False
    ) -> Self:
        """The types in `wanted`, or else by default, beside the columns `inherited` from a parent."""
        tree, present = summaries.tree, summaries.cell_types
        known = [column for column in inherited if column in tree]
        homes = tree.partition(present, [*known, *wanted]) if known or wanted else {}
        if missing := [name for name in wanted if name not in homes.values()]:
            raise InputError(f"No dataset holds samples of {listing(missing)}. Add one, or leave the type out.")
        notes: list[Note] = []
        if not wanted:
            added, notes = _by_default(present - set(homes), known, tree, non_blood)
            homes |= added
        columns = [*inherited, *(name for name in tree.types if name in homes.values() and name not in inherited)]
        studies = studies_of(summaries, _with_mixtures(homes, columns, present, tree))
        if lone := _uninformative(studies, columns, inherited, wanted, tree):
            text = "Left out as holding one cell type, which cannot be told from its platform: {names:50}."
            names = [f"{study.name} ({study.profiles.columns[0]})" for study in lone]
            notes.append(Note("datasets_left_out", text, names=names))
            studies = [study for study in studies if study not in lone]
            gone = {study.profiles.columns[0] for study in lone} - set(inherited)
            gone -= {name for study in studies for name in study.profiles.columns}
            columns = [column for column in columns if column not in gone]
            homes = {label: home for label, home in homes.items() if home not in gone}
        if len(columns) < 2:
            found = listing(columns) or "none"
            raise InputError(f"At least two sorted cell types are needed, and these datasets hold: {found}.")
        return cls(columns, homes, studies, notes)


def may_hold(label: str, columns: Sequence[str], tree: CellTypeTree) -> np.ndarray:
    """For each column, whether samples with this label may hold its cells."""
    if label in columns:
        return np.array([column == label for column in columns])
    of_blood = [column for column in columns if column in tree and tree.is_sorted(column)]
    inside = of_blood if label in BLOOD_MIXTURES else [column for column in of_blood if _covers(label, column, tree)]
    return np.array([column in inside for column in columns], bool)


def _covers(broad: str, column: str, tree: CellTypeTree) -> bool:
    # Sorts of B cells leave out plasma cells, which have lost CD20.
    return tree.covers(broad, column) and (tree.covers("plasma cell", broad) or not tree.covers("plasma cell", column))


def _by_default(
    labels: Collection[str], inherited: Sequence[str], tree: CellTypeTree, non_blood: bool
) -> tuple[dict[str, str], list[Note]]:
    """The columns that these labels make unasked, and notes on those that would have to be named."""
    classes = {tree.at_level(column, "broad") for column in inherited}
    outside = [name for name in labels if not any(tree.covers(name, column) for column in inherited)]
    parts = {name: tree.types[name].members or (name,) for name in outside}
    # A further subset would change what its class's other columns mean.
    subsets = [name for name in outside if any(tree.at_level(part, "broad") in classes for part in parts[name])]
    homes = tree.partition(set(outside) - set(subsets), non_blood=True)
    if non_blood:
        homes |= {name: kind for name in homes for kind in COMMON_IN_TISSUE if tree.covers(kind, name)}
    found = sorted(set(homes.values()))
    reasons = {
        "the subsets {types:50}, whose classes have columns already": sorted(subsets),
        "the non-blood types {types:50}": [name for name in found if tree.is_non_blood(name) and not non_blood],
        # Their RNA is plentiful in whole blood, where it would take a share from the white cells.
        "{types:50}, since shares are of white cells": [
            name for name in found if tree.is_sorted(name) and not tree.is_immune(name)
        ],
    }
    left_out = {name for names in reasons.values() for name in names}
    notes = [
        Note("types_left_out", f"Left out {reason}. A type that is named gets a column.", types=names)
        for reason, names in reasons.items()
        if names
    ]
    return {label: home for label, home in homes.items() if home not in left_out}, notes


def _with_mixtures(
    homes: Mapping[str, str], columns: Sequence[str], present: Collection[str], tree: CellTypeTree
) -> dict[str, str]:
    """`homes`, and as themselves the samples that mix columns: broad sorts, and unsorted blood."""
    others = [name for name in present if name not in homes and (name in BLOOD_MIXTURES or tree.is_sorted(name))]
    return dict(homes) | {name: name for name in others if may_hold(name, columns, tree).any()}


def _uninformative(
    studies: Sequence[Study],
    columns: Sequence[str],
    inherited: Sequence[str],
    wanted: Sequence[str],
    tree: CellTypeTree,
) -> list[Study]:
    """The studies of one type, except where such studies are all that there is of a type that is named or common."""
    lone = [study for study in studies if study.profiles.shape[1] == 1]
    compared = {name for study in studies if study not in lone for name in study.profiles.columns} | set(inherited)
    needed = {
        column
        for column, rare in zip(columns, is_rare(columns, tree), strict=True)
        if column not in compared and (column in wanted or not rare or not compared)
    }
    return [study for study in lone if study.profiles.columns[0] not in needed]

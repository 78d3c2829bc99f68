"""A matrix's columns: which cell types become them, which studies inform them, and what is known of them before."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from numbers import Real
from types import MappingProxyType
from typing import Self

import numpy as np
import pandas as pd

from cellbasis.core.celltypes import LIST_TYPES, CellTypeTree
from cellbasis.core.messages import InputError, Note, Verb, listing
from cellbasis.registry.builders.weighted.parameters import MODEL
from cellbasis.registry.builders.weighted.summaries import Study, Summaries, studies_of

BLOOD_MIXTURES = ("whole blood", "PBMC")
NOT_IN_BLOOD = ("macrophage", "mast cell")
COMMON_IN_TISSUE = ("plasma cell", "regulatory T cell")
"""In a tissue matrix these subsets keep a column of their own beside their class."""


@dataclass(frozen=True, eq=False)
class Selection:
    """
    Attributes:
        columns: A parent's, if there is one, then the new ones.
        homes: The column of each label that has one.
        notes: What was merged or left out.
    """

    columns: list[str]
    homes: dict[str, str]
    studies: list[Study]
    notes: list[Note]
    tree: CellTypeTree
    for_tissue: bool

    @classmethod
    def of(
        cls, summaries: Summaries, wanted: Sequence[str], inherited: Sequence[str] = (), *, for_tissue: bool = False
    ) -> Self:
        """The types in `wanted`, or else by default, beside the columns `inherited` from a parent."""
        tree, present = summaries.tree, summaries.cell_types
        known = [column for column in inherited if column in tree]
        homes = tree.partition(present, [*known, *wanted]) if known or wanted else {}
        if missing := [name for name in wanted if name not in homes.values()]:
            raise InputError(f"No dataset holds samples of {listing(missing)}. Add one, or leave the type out.")
        notes: list[Note] = []
        if not wanted:
            added, notes = _by_default(present - set(homes), known, summaries, for_tissue)
            homes |= added
        columns = [*inherited, *(name for name in tree.types if name in homes.values() and name not in inherited)]
        # Samples that mix columns, which are broad sorts and unsorted blood, stand for themselves.
        mixed = [name for name in present - homes.keys() if name in BLOOD_MIXTURES or tree.is_sorted(name)]
        studies = studies_of(summaries, homes | {name: name for name in mixed if may_hold(name, columns, tree).any()})
        # The markers of a rare type that no study compares with another may be a platform's.
        compared = {name for study in studies if not study.is_lone for name in study.profiles.columns} | set(inherited)
        rare = compress(columns, is_rare(columns, tree))
        if gone := [column for column in rare if compared and column not in {*compared, *wanted}]:
            text = "Left out {types:50}, sorted only by studies of one cell type. A type that is named gets a column."
            notes.append(Note("types_left_out", text, types=gone))
            studies = [study for study in studies if study.profiles.columns[0] not in gone]
            columns = [column for column in columns if column not in gone]
            homes = {label: home for label, home in homes.items() if home not in gone}
        # Unsorted blood by itself says nothing of any one column.
        studies = [study for study in studies if not study.is_lone or study.profiles.columns[0] not in BLOOD_MIXTURES]
        if len(wanted) == len(columns) == 1:
            only = f"A build makes only the cell types named, and needs two. To add {wanted[0]} to a matrix, use "
            raise InputError(only, Verb("basis extend"), ".")
        if len(columns) < 2:
            found = listing(columns) or "none"
            raise InputError(f"At least two sorted cell types are needed, and these datasets hold: {found}.")
        told = {name for note in notes for name in note.fields["types"]}
        return cls(columns, homes, studies, [*notes, *_fates(present - told, homes, columns, tree)], tree, for_tissue)


def mrna_factors(
    columns: Sequence[str],
    tree: CellTypeTree,
    given: Mapping[str, float],
    inherited: Mapping[str, float] = MappingProxyType({}),
) -> tuple[pd.Series, list[Note]]:
    """Each type's factor or its nearest ancestor's, and a note on the types that have none.

    Given factors come first, then a parent matrix's, then the built-in ones.
    """
    if unknown := [name for name in given if name not in tree]:
        raise InputError(f"mrna_factors names unknown cell types: {listing(unknown)}. See ", LIST_TYPES, ".")
    if bad := [name for name, factor in given.items() if not (isinstance(factor, Real) and 0 < float(factor) < np.inf)]:
        raise InputError(f"mRNA factors must be positive numbers, and those of {listing(bad)} are not.")

    def factor(column: str) -> float:
        path = tree.path(column) if column in tree else [column]
        found = (
            known[step] for known in (given, inherited, tree.species.mrna_per_cell) for step in path if step in known
        )
        return next(found, np.nan)

    factors = pd.Series({column: factor(column) for column in columns}, dtype=float)
    notes = []
    if len(missing := factors.index[factors.isna()]):
        notes.append(
            Note("mrna_assumed", "No mRNA content is known for {types}, so a T cell's was assumed.", types=missing)
        )
    return factors.fillna(1.0), notes


def is_rare(columns: Sequence[str], tree: CellTypeTree) -> np.ndarray:
    """Whether each type adds little to a sample of blood."""
    absent = [name in tree and any(tree.covers(kind, name) for kind in NOT_IN_BLOOD) for name in columns]
    rare: np.ndarray = np.array([tree.percent_of(name) < MODEL.rare_percent for name in columns]) | absent
    return rare


def usual_shares(columns: Sequence[str], tree: CellTypeTree) -> pd.DataFrame:
    """A subset's usual share of its broad type, and a rare broad type's of all cells: the shares that are tested.

    The common broad types get no row: nothing is assumed of B, CD4 T, CD8 T, NK, monocyte or neutrophil numbers.
    """
    percent = np.array([tree.species.usual_percent.get(column, 0.0) for column in columns])
    broad = np.array([tree.at_level(column, "broad") if column in tree else column for column in columns])
    table = np.zeros((len(columns), len(columns)))
    for row in np.flatnonzero(percent).tolist():
        members = (broad == broad[row]) & (percent > 0)
        if (broad == broad[row]).sum() == 1 and percent[row] < MODEL.rare_percent:
            members = percent > 0
        if members.sum() > 1:
            table[row, members] = percent[row] / percent[members].sum()
    return pd.DataFrame(table, pd.Index(columns, name="cell_type"), list(columns))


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
    labels: Collection[str], inherited: Sequence[str], summaries: Summaries, non_blood: bool
) -> tuple[dict[str, str], list[Note]]:
    """The columns that these labels make unasked, and notes on those that would have to be named."""
    tree = summaries.tree
    classes = {tree.at_level(column, "broad") for column in inherited}
    outside = [name for name in labels if not any(tree.covers(name, column) for column in inherited)]
    parts = {name: tree.types[name].members or (name,) for name in outside}
    # A further subset would change what its class's other columns mean.
    subsets = [name for name in outside if any(tree.at_level(part, "broad") in classes for part in parts[name])]
    homes = tree.partition(set(outside) - set(subsets), non_blood=True)
    homes |= _kept_apart(set(outside) - set(subsets), homes, summaries)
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


def _kept_apart(labels: set[str], homes: Mapping[str, str], summaries: Summaries) -> dict[str, str]:
    """Columns for subsets and for the rest of their class, where a study holds both and the broad label can mean that.

    In one clustering it does, if no other study uses it more widely. Among sorts it nearly does, for a minor subset.
    """
    tree = summaries.tree
    found: dict[str, str] = {}
    studies = [
        (labels & set(part["cell_types"][rows].tolist()), part["clustered"]) for *_, part, rows in summaries.by_study()
    ]
    for own, clustered in studies:
        for broad in sorted(name for name in own if tree.can_be_column(name) and homes.get(name, name) == name):
            subsets = {
                name
                for name in own
                if tree.at_level(name, "fine") != tree.at_level(broad, "fine") and tree.covers(broad, name)
            }
            shares = {name: np.nan_to_num(tree.percent_of(name) / tree.percent_of(broad)) for name in subsets}
            if sum(shares.values()) > 1 - MODEL.least_rest:
                continue
            if not (clustered and all(subsets <= other for other, _ in studies if broad in other)):
                subsets = {name for name in subsets if shares[name] < MODEL.minor_subset and homes.get(broad) == broad}
            found |= {name: tree.at_level(name, "fine") for name in [*subsets, broad] if subsets}
    return found


def _fates(labels: set[str], homes: Mapping[str, str], columns: Sequence[str], tree: CellTypeTree) -> list[Note]:
    """A note on the labels that were merged into a column, on those read as mixtures, and on those not used."""
    merged = {home: sorted(name for name in labels if homes.get(name) == home != name) for home in columns}
    rest = sorted(name for name in labels if name not in homes and tree.can_be_column(name))
    mixed = [name for name in rest if may_hold(name, columns, tree).any()]
    rests = [
        name
        for name in columns
        if name in tree and any(other in tree and name in tree.path(other)[1:] for other in columns)
    ]
    fates = {
        "labels_merged": (
            "Merged {types:50}.",
            [f"{' + '.join(names)} into {home}" for home, names in merged.items() if names],
        ),
        "rest_of_class": (
            "Beside {types:its subsets|their subsets}, {types:50} {types:stands|stand} for the rest of that class.",
            rests,
        ),
        "labels_mixed": ("Read as mixtures of the columns: {types:50}.", mixed),
        "labels_dropped": ("Not used, as fitting no column: {types:50}.", [name for name in rest if name not in mixed]),
    }
    return [Note(kind, text, types=types) for kind, (text, types) in fates.items() if types]

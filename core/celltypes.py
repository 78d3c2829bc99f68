"""The cell-type tree: one vocabulary that makes every matrix and every measurement comparable."""

import csv
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from importlib.resources import files
from typing import Self, get_args

import numpy as np

from cellbasis.core.biology import HUMAN, Species
from cellbasis.core.messages import InputError, Option, Verb, listing
from cellbasis.core.options import Level

SORTED_ROOT = "blood cell"
"""The root of the sorted blood cells. Non-blood cells, mixtures, cell lines and malignant cells have other roots."""

NON_BLOOD_ROOT = "non-blood cell"
"""The root of a tissue's own cells: stroma, vessels and epithelium."""

MALIGNANT = "malignant cell"
NOT_IMMUNE = ("erythroid cell", "platelet", "megakaryocyte")
"""Blood cells that are not white cells."""

REMAINDER = "other cell"
"""What is left over after the named types of a matrix or a measurement."""

SOLID_TISSUE = "solid tissue"
UNDESCRIBED = (SOLID_TISSUE, "cell line", MALIGNANT, REMAINDER)
"""Labels whose samples are each of their own kind. They show a tissue matrix what cells with no column express."""

UNLISTED_SHARE = 0.05
"""Of its nearest listed ancestor, for a subset with no usual share of its own, such as an activated one."""

LIST_TYPES = Verb("types list")


@dataclass(frozen=True)
class CellType:
    """A node of the tree.

    Attributes:
        levels: The levels at which roll-up stops here.
        members: For a merged type that cuts across branches (naive T cells, say), the types that it joins.
        synonyms: Other names, each enough to identify the type.
        traits: Words that are true of the type and its subsets but do not identify it, such as `CD45RA+`.
    """

    name: str
    parent: str | None
    levels: tuple[str, ...] = ()
    members: tuple[str, ...] = ()
    synonyms: tuple[str, ...] = ()
    traits: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class CellTypeTree:
    """Cell types by name, parents before children. Species share the types, and differ in how common each is."""

    types: dict[str, CellType]
    species: Species = HUMAN

    @staticmethod
    @cache
    def builtin() -> "CellTypeTree":
        lines = files("cellbasis.core").joinpath("data/cell_types.tsv").read_text(encoding="utf-8").splitlines()
        return CellTypeTree({}).extended(
            CellType(
                row["name"],
                row["parent"] or None,
                *(tuple(filter(None, row[part].split(";"))) for part in ("levels", "members", "synonyms", "traits")),
            )
            for row in csv.DictReader(lines, delimiter="\t", restval="")
        )

    def extended(self, additions: Iterable[CellType]) -> Self:
        types = dict(self.types)
        for addition in additions:
            if addition.parent is not None and addition.parent not in types:
                raise InputError(f"The parent {addition.parent!r} is not a known cell type. See ", LIST_TYPES, ".")
            types.pop(addition.name, None)  # a lab's type replaces a built-in namesake, and must follow its parent
            types[addition.name] = addition
        return replace(self, types=types)

    def of(self, species: Species) -> Self:
        return replace(self, species=species)

    def __contains__(self, name: object) -> bool:
        return name in self.types

    def path(self, name: str) -> list[str]:
        """The type, then its ancestors up to the root."""
        parent = self.types[name].parent
        return [name] if parent is None else [name, *self.path(parent)]

    def is_sorted(self, name: str) -> bool:
        """Whether it is a kind of blood cell."""
        return SORTED_ROOT in self.path(name)[1:]

    def is_non_blood(self, name: str) -> bool:
        """Whether it is a kind of a tissue's own cell, such as a fibroblast."""
        return NON_BLOOD_ROOT in self.path(name)[1:]

    def can_be_column(self, name: str) -> bool:
        """Whether it is one kind of normal cell, of blood or not. Mixtures and cell lines are not."""
        return self.is_sorted(name) or self.is_non_blood(name)

    def is_immune(self, name: str) -> bool:
        """Whether it is a white blood cell, or a progenitor of one."""
        return self.is_sorted(name) and not set(NOT_IMMUNE) & set(self.path(name))

    def covers(self, broad: str, narrow: str) -> bool:
        """Whether every `narrow` cell is a `broad` cell."""
        if broad in self.path(narrow):
            return True
        if parts := self.types[narrow].members:
            return all(self.covers(broad, part) for part in parts)
        return any(self.covers(part, narrow) for part in self.types[broad].members)

    def percent_of(self, name: str) -> float:
        """Per 100 mononuclear cells of blood. NaN for a type that lies below no listed one."""
        if name not in self:
            return np.nan
        if members := self.types[name].members:
            return sum(map(self.percent_of, members))
        usual = self.species.usual_percent
        listed = next((step for step in self.path(name) if step in usual), None)
        return np.nan if listed is None else usual[listed] * (1 if listed == name else UNLISTED_SHARE)

    def usual_mixture(self, names: Iterable[str]) -> np.ndarray:
        """How common each type is, on one scale. One with no figure is taken to be rare."""
        return np.nan_to_num([self.percent_of(name) for name in names], nan=1.0)

    def at_level(self, name: str, level: Level) -> str:
        """The type that `name` rolls up to. One that is already broader than the level stays as it is."""
        node = self.types[name]
        found = next((step for step in self.path(name) if level in self.types[step].levels), None)
        if found is None and node.members and node.parent and level == "broad" and self.types[node.parent].levels:
            return node.parent
        return found or name

    def broad_types(self, columns: Iterable[str], cell_types: Mapping[str, str]) -> dict[str, str]:
        """The broad type that each column is part of. A column of no known type stands for itself."""
        known = {column: name for column, name in cell_types.items() if name in self}
        return {column: self.at_level(known[column], "broad") if column in known else column for column in columns}

    def groups(self, columns: Iterable[str], cell_types: Mapping[str, str], level: Level) -> dict[str, str]:
        """The type at `level` that each column of a matrix rolls up to."""
        if level not in get_args(Level):
            raise InputError(f"There is no level {level!r}. Choose from {listing(get_args(Level))}.")
        columns = list(columns)
        if unknown := [column for column in columns if cell_types.get(column) not in self]:
            raise InputError(
                f"The columns {listing(unknown)} are not known cell types, so they cannot be rolled up. "
                "Import the basis with ",
                Option("labels"),
                ", or leave out ",
                Option("level"),
                ".",
            )
        return {column: self.at_level(cell_types[column], level) for column in columns}

    def partition(
        self, present: Collection[str], wanted: Sequence[str] = (), *, non_blood: bool = False
    ) -> dict[str, str]:
        """Assign sorted types to matrix columns that do not overlap. Types that fit no column are absent.

        With `wanted`, each type goes to the narrowest wanted type that covers it. Otherwise subsets are pooled with
        any samples of the broad class above them (naive B cells join B cells), and samples too broad for the others
        (T cells beside CD4 T cells) are left out. Non-blood types get columns when they are wanted, or with
        `non_blood`. Malignant cells differ too much between patients to get one unless they are wanted.
        """
        if wanted:
            return self._into_wanted(present, wanted)
        names = sorted(name for name in present if self.is_sorted(name) or (non_blood and self.is_non_blood(name)))
        fine = {name: self.at_level(name, "fine") for name in names}
        sampled = set(fine.values())
        columns = {}
        for name, subset in fine.items():
            broad = self.at_level(subset, "broad")
            classes = [step for step in self.path(subset) if step in sampled and self.covers(broad, step)]
            columns[name] = classes[-1] if classes else subset
        kept = set(columns.values())
        return {
            name: column
            for name, column in columns.items()
            if not any(other != column and self._gives_way(column, other) for other in kept)
        }

    def _into_wanted(self, present: Collection[str], wanted: Sequence[str]) -> dict[str, str]:
        if unknown := [name for name in wanted if name not in self]:
            raise InputError(f"Not known cell types: {listing(unknown)}. See ", LIST_TYPES, ".")
        columns = {}
        for name in sorted(present):
            covering = [column for column in wanted if self.covers(column, name)]
            if covering and (self.can_be_column(name) or MALIGNANT in self.path(name)):
                columns[name] = max(covering, key=lambda column: len(self.path(column)))
        return columns

    def _gives_way(self, column: str, other: str) -> bool:
        parts = self.types[column].members
        return self.covers(column, other) or any(self.covers(other, part) for part in parts)

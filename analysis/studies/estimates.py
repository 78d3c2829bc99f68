"""The proportions that an analysis starts from, and what their flags mean for it."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Self

import pandas as pd

from cellbasis.analysis.evaluation.matching import column_types, makes_up
from cellbasis.core.celltypes import CellTypeTree
from cellbasis.core.correction import UNGATED
from cellbasis.core.flags import MEANINGS, UNMEASURED, UNRELIABLE
from cellbasis.core.messages import Note
from cellbasis.core.options import Level

FOREIGN_FLAGS = ("solid_tissue", "not_blood")
"""The sample is not what the matrix describes, however many others are like it."""
WIDESPREAD = 0.9
"""A flag that this share of the samples have describes the cohort or its platform, and singles none out."""
FLAGGED = {flag: f"flagged as {flag}" for flag in MEANINGS if flag in UNRELIABLE}
"""The reason that each flag gives for leaving a sample out, the gravest first."""


def flags_of(fit: pd.DataFrame) -> pd.Series:
    """`fit_flags`, with `unmeasured:TYPE` for each type in `fit_unmeasured`."""
    known = fit.reindex(columns=["fit_flags", UNMEASURED]).astype("str").fillna("")
    return known["fit_flags"] + known[UNMEASURED].str.replace(r"([^;]+);?", r";unmeasured:\1", regex=True)


@dataclass(frozen=True, eq=False)
class Estimates:
    """
    Attributes:
        proportions: Samples × cell types.
        sheet: What is known of those samples today.
        flags: Each sample's flags as from `flags_of`, where they are known.
        cell_types: Each column's name in the tree, where it has one.
        cautions: Why a column, or a sum of columns, calls for care under this matrix.
        donor_column: The sheet's column of donors, if it has one.
        notes: What every analysis of these estimates should say.
        has_prior: Whether a table that came with no record says that usual shares set its levels.
        match_label: The tree's name for a cell type as a user types it.
    """

    proportions: pd.DataFrame
    sheet: pd.DataFrame
    flags: pd.Series = field(default_factory=lambda: pd.Series(dtype="str"))
    cell_types: dict[str, str] = field(default_factory=dict)
    cautions: dict[str, str] = field(default_factory=dict)
    donor_column: str | None = None
    notes: tuple[str, ...] = ()
    has_prior: bool = False
    tree: CellTypeTree = field(default_factory=CellTypeTree.builtin)
    match_label: Callable[[str], str | None] | None = None

    def columns_of(self, text: str) -> tuple[str, list[str]]:
        """What to call a column, or a type or class that columns make up; and those columns, if there are any."""
        if own := [column for column in self.proportions if column.casefold() == text.strip().casefold()]:
            text = own[0]
        types = column_types(self.proportions.columns, self.cell_types, self.tree)
        name = types.get(text) or (self.match_label and self.match_label(text)) or text
        parts = [column for column in types if name in self.tree and self.tree.covers(name, types[column])]
        if own and (text != name or not parts):
            return text, own
        is_whole = parts and makes_up(name, {types[part] for part in parts}, self.tree)
        return parts[0] if len(parts) == 1 and types[parts[0]] == name else name, parts if is_whole else []

    @property
    def can_be_summed(self) -> bool:
        return set(self.proportions) <= {*self.cell_types, UNGATED}

    def with_sheet(self, other: pd.DataFrame) -> Self:
        """With its sheet's gaps filled from another."""
        return replace(self, sheet=self.sheet.combine_first(other).astype("str"))

    def at_level(self, level: Level, tree: CellTypeTree) -> Self:
        """Summed up the tree."""
        groups = tree.groups(self.proportions.columns.drop(UNGATED, errors="ignore"), self.cell_types, level)
        summed = self.proportions.T.groupby(groups | {UNGATED: UNGATED}, sort=False).sum(min_count=1).T
        sizes = Counter(groups.values())
        alone = {column: name for column, name in groups.items() if sizes[name] == 1}
        cautions = self.cautions | {alone[column]: why for column, why in self.cautions.items() if column in alone}

        def summed_flags(joined: str) -> str:
            """A flag on one type holds for a sum only if that is all of the sum."""
            parts = [flag.partition(":") for flag in joined.split(";")]
            kept = [(kind, colon, name) for kind, colon, name in parts if name in alone or name not in groups]
            return ";".join(kind + colon + alone.get(name, name) for kind, colon, name in kept)

        flags = self.flags.fillna("").map(summed_flags)
        cell_types = {name: name for name in summed if name in tree}
        return replace(self, proportions=summed, flags=flags, cell_types=cell_types, cautions=cautions)

    def exclusions(self, keep_flagged: bool = False) -> tuple[pd.Series, list[Note]]:
        """The gravest reason for leaving out each sample that must be, and notes on the flags of those that stay.

        A flag on one column says nothing against the sample. Nor does one that nearly all samples share, unless it
        says that they are another tissue than the rest.
        """
        raised = self.raised().filter(regex="^(?:missing_type:|[^:]*$)")
        known = self.proportions.dropna(axis=1, how="all").notna()
        usable = known.all(axis=1) & known.any(axis=1)
        foreign = raised.filter(FOREIGN_FLAGS).any(axis=1)
        if not keep_flagged and (usable & ~foreign).any():
            usable &= ~foreign
        unreliable = [flag for flag in FLAGGED if flag in raised]
        if not keep_flagged:
            singling_out = [flag for flag in unreliable if raised.loc[usable, flag].mean() < WIDESPREAD]
            usable &= ~raised[singling_out].any(axis=1)
        rows = raised.loc[~usable, unreliable].iterrows()
        reasons = {sample: FLAGGED[row.idxmax()] if row.any() else "no estimate" for sample, row in rows}
        text = "Kept, although flagged as {flag}: {samples}."
        notes = [
            Note("kept_flagged", text, flag=flag, samples=["all samples"] if kept.all() else kept.index[kept])
            for flag, kept in raised[usable].items()
            if kept.any()
        ]
        return pd.Series(reasons, dtype="str"), notes

    def raised(self) -> pd.DataFrame:
        """Samples × flags."""
        raised = self.flags.reindex(self.proportions.index).fillna("").astype(str).str.get_dummies(";")
        return raised.drop(columns="", errors="ignore").astype(bool)

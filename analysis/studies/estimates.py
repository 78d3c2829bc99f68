"""The proportions that an analysis starts from, and what their flags mean for it."""

from dataclasses import dataclass, field, replace
from typing import Self

import pandas as pd

from cellbasis.core.celltypes import CellTypeTree
from cellbasis.core.correction import UNGATED
from cellbasis.core.errors import listing
from cellbasis.core.flags import MEANINGS, UNRELIABLE
from cellbasis.core.options import Level

FOREIGN_FLAGS = ("solid_tissue", "not_blood")
"""The sample is not what the matrix describes, however many others are like it."""
WIDESPREAD = 0.9
"""A flag that this share of the samples have describes the cohort or its platform, and singles none out."""
TYPE_FLAGS = {
    "few_markers": "most markers are missing",
    "inseparable": "these genes give no unique estimate",
}


@dataclass(frozen=True, eq=False)
class Estimates:
    """
    Attributes:
        proportions: Samples × cell types.
        sheet: What is known of those samples today.
        flags: Each sample's `fit_flags`, where they are known.
        cell_types: Each column's name in the tree, where it has one.
        cautions: Why a column's estimates should not be trusted, for those where that is known.
        donor_column: The sheet's column of donors, if it has one.
        notes: What every analysis of these estimates should say.
    """

    proportions: pd.DataFrame
    sheet: pd.DataFrame
    flags: pd.Series | None = None
    cell_types: dict[str, str] = field(default_factory=dict)
    cautions: dict[str, str] = field(default_factory=dict)
    donor_column: str | None = None
    notes: tuple[str, ...] = ()

    @property
    def can_be_summed(self) -> bool:
        return set(self.proportions) <= {*self.cell_types, UNGATED}

    def with_sheet(self, other: pd.DataFrame) -> Self:
        """With its sheet's gaps filled from another."""
        return replace(self, sheet=self.sheet.combine_first(other).astype("str"))

    def at_level(self, level: Level, tree: CellTypeTree) -> Self:
        """Summed up the tree. A sum keeps a caution only if most of it comes from types that have one."""
        groups = tree.groups(self.proportions.columns.drop(UNGATED, errors="ignore"), self.cell_types, level)
        groups[UNGATED] = UNGATED
        summed = self.proportions.T.groupby(groups, sort=False).sum(min_count=1).T
        means, doubtful = self.proportions.mean(), self.type_cautions()
        cautions = {name: why for name, why in self.cautions.items() if name not in self.proportions}
        for name in summed:
            parts = [column for column in doubtful if groups.get(column) == name]
            if parts and 2 * means[parts].sum() >= summed[name].mean():
                cautions[name] = doubtful[means[parts].idxmax()]
        return replace(
            self, proportions=summed, cell_types={name: name for name in summed if name in tree}, cautions=cautions
        )

    def type_cautions(self) -> dict[str, str]:
        """`cautions`, and those that follow from a flag that most samples have for one type."""
        raised = self._raised()
        flagged = {}
        for flag in raised.columns[raised.mean() > 0.5]:
            kind, _, cell_type = flag.partition(":")
            if kind in TYPE_FLAGS and cell_type in self.proportions:
                flagged[cell_type] = TYPE_FLAGS[kind]
        return flagged | self.cautions

    def exclusions(self, keep_flagged: bool = False) -> tuple[pd.Series, list[str]]:
        """The gravest reason for leaving out each sample that must be, and notes on the flags of those that stay.

        A flag on one cell type says nothing against the sample. Nor does one that nearly all samples share, unless it
        says that they are another tissue than the rest.
        """
        raised = self._raised().filter(regex="^[^:]*$")
        known = self.proportions.dropna(axis=1, how="all").notna()
        usable = known.all(axis=1) & known.any(axis=1)
        foreign = raised.filter(FOREIGN_FLAGS).any(axis=1)
        if not keep_flagged and (usable & ~foreign).any():
            usable &= ~foreign
        unreliable = [flag for flag in MEANINGS if flag in UNRELIABLE and flag in raised]
        if not keep_flagged:
            singling_out = [flag for flag in unreliable if raised.loc[usable, flag].mean() < WIDESPREAD]
            usable &= ~raised[singling_out].any(axis=1)
        reasons = {}
        for sample, row in raised.loc[~usable, unreliable].iterrows():
            reasons[sample] = f"flagged as {row.idxmax()}" if row.any() else "no estimate"
        notes = [
            f"Kept, although flagged as {flag}: {'all samples' if kept.all() else listing(kept.index[kept])}."
            for flag, kept in raised[usable].items()
            if kept.any()
        ]
        return pd.Series(reasons, dtype="str"), notes

    def _raised(self) -> pd.DataFrame:
        """Samples × flags."""
        if self.flags is None:
            return pd.DataFrame(index=self.proportions.index)
        raised = self.flags.reindex(self.proportions.index).fillna("").astype(str).str.get_dummies(";")
        return raised.drop(columns="", errors="ignore").astype(bool)

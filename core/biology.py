"""What is taken as known about a species' blood before any data: gene panels, usual shares and mRNA per cell."""

import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from typing import Self

import numpy as np

from cellbasis.core.celltypes import CellTypeTree

UNLISTED_SHARE = 0.05
"""Of its nearest listed ancestor, for a subset with no figure of its own, such as an activated one."""


@dataclass(frozen=True)
class GenePanel:
    """Genes, and a round figure for their median TPM in the cells that they stand for."""

    genes: tuple[str, ...]
    tpm: float


@dataclass(frozen=True, eq=False)
class Biology:
    """The tables of a file such as `data/human.toml`, which explains each."""

    genes: dict[str, str]
    panels: dict[str, GenePanel]
    type_panels: dict[str, GenePanel]
    mrna_per_cell: dict[str, float]
    usual_percent: dict[str, float]

    @classmethod
    def of(cls, species: str) -> Self:
        tables = tomllib.loads(files("cellbasis.core").joinpath(f"data/{species}.toml").read_text(encoding="utf-8"))
        for part in ("panels", "type_panels"):
            tables[part] = {name: GenePanel(tuple(p["genes"].split()), p["tpm"]) for name, p in tables[part].items()}
        return cls(**tables)

    def percent_of(self, name: str, tree: CellTypeTree) -> float:
        """Per 100 mononuclear cells of blood. NaN for a type that lies below no listed one."""
        if name not in tree:
            return np.nan
        if members := tree.types[name].members:
            return sum(self.percent_of(member, tree) for member in members)
        listed = next((step for step in tree.path(name) if step in self.usual_percent), None)
        if listed is None:
            return np.nan
        return self.usual_percent[listed] * (1 if listed == name else UNLISTED_SHARE)

    def usual_mixture(self, names: Sequence[str], tree: CellTypeTree) -> np.ndarray:
        """How common each type is, on one scale. One with no figure is taken to be rare."""
        return np.nan_to_num([self.percent_of(name, tree) for name in names], nan=1.0)


HUMAN = Biology.of("human")

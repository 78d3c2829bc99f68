"""A species: its genes, and what is taken as known about its blood before any data.

Tables and matrices tell their species by the names of their genes, so the two can never disagree. To add a species,
put `NAME.toml` and `NAME.arrow` in `data/`, and its name in `SpeciesName`.
"""

import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from importlib.resources import files
from typing import Self, get_args

import numpy as np
import pandas as pd

from cellbasis.core.genes import GeneTable, spread
from cellbasis.core.messages import InputError, Option, listing
from cellbasis.core.options import SpeciesName

LEAST_KNOWN, SURELY_KNOWN = 0.25, 0.97
"""Shares of a list of names that are a species' genes: to be taken for that species at all, and to try no other."""
SPELLING = 0.02
"""What letter case adds to a match. Most symbols differ between species in nothing else, and people change it."""


@dataclass(frozen=True)
class GenePanel:
    """Genes, and a round figure for their median TPM in the cells that they stand for."""

    genes: tuple[str, ...]
    tpm: float


@dataclass(frozen=True, eq=False, repr=False)
class Species:
    """The tables of a file such as `data/human.toml`, which explains each."""

    name: str
    scientific_name: str
    matrix: str
    patterns: dict[str, str]
    panels: dict[str, GenePanel]
    type_panels: dict[str, GenePanel]
    mrna_per_cell: dict[str, float]
    usual_percent: dict[str, float]

    @classmethod
    def read(cls, name: str) -> Self:
        tables = tomllib.loads(files("cellbasis.core").joinpath(f"data/{name}.toml").read_text(encoding="utf-8"))
        for part in ("panels", "type_panels"):
            tables[part] = {kind: GenePanel(tuple(p["genes"].split()), p["tpm"]) for kind, p in tables[part].items()}
        return cls(name, **tables)

    def __reduce__(self) -> tuple[object, tuple[str]]:
        """Species are compared by identity, which a copy or a worker process must keep."""
        return species_named, (self.name,)

    @cached_property
    def genes(self) -> GeneTable:
        return GeneTable.packaged(self.name)

    def is_of_kind(self, symbols: pd.Index, *kinds: str) -> np.ndarray:
        """Whether each gene matches any of these `patterns`."""
        return np.asarray(symbols.astype(str).str.match("|".join(self.patterns[kind] for kind in kinds)), bool)

    def orthologs(self, other: "Species") -> dict[str, str]:
        """The other species' symbol for each gene that has exactly one counterpart there."""
        theirs = {human: symbol for symbol, human in other._human_symbols.items()}
        return {symbol: theirs[human] for symbol, human in self._human_symbols.items() if human in theirs}

    @cached_property
    def _human_symbols(self) -> dict[str, str]:
        pairs = self.genes.table.select(["symbol", "symbol" if self is HUMAN else "human"]).drop_null()
        return dict(zip(pairs[0].to_pylist(), pairs[1].to_pylist(), strict=True))


SPECIES = {name: Species.read(name) for name in get_args(SpeciesName)}
HUMAN = SPECIES["human"]


def species_named(name: str | None) -> Species:
    """Genes of no known species, such as probes or simulated ones, get the human priors."""
    if name is not None and name not in SPECIES:
        raise InputError(f"There is no species {name!r}. Choose from {listing(SPECIES)}.")
    return SPECIES[name] if name else HUMAN


def recognise_species(names: Sequence[str] | pd.Index) -> str | None:
    """The species that has the most of these identifiers, or None if none has many."""
    return _recognise(tuple(filter(None, map(str, spread(names)))))


def species_of(names: Sequence[str] | pd.Index) -> Species:
    return species_named(recognise_species(names))


def table_for(names: Sequence[str], own: GeneTable | None) -> GeneTable:
    """The user's own table if there is one, else that of the species whose genes these are."""
    return own or species_of(names).genes


@lru_cache(256)
def _recognise(names: tuple[str, ...]) -> str | None:
    best, lead = None, LEAST_KNOWN * len(names)
    for species in SPECIES.values():
        found = species.genes.match(names)
        known = [name for name in names if name in found and len(name) > 2]  # the mouse has genes a, b and T
        score = len(known) + SPELLING * sum(found[name][0] == name for name in known)
        if score > lead:
            best, lead = species.name, score
        if sum(found[name][0] == name or found[name][1] == "ensembl" for name in known) > SURELY_KNOWN * len(names):
            break
    return best


def one_species(species: Mapping[str, str | None]) -> str | None:
    """The species that these named things share, leaving aside those of none that is known."""
    members = {kind: [name for name in species if species[name] == kind] for kind in species.values() if kind}
    if len(members) > 1:
        raise InputError(
            "Species cannot be mixed: " + "; ".join(f"{kind}: {listing(names, 3)}" for kind, names in members.items()),
            ". Choose data of one. To use another's through orthologs, read its file with ",
            Option("species", next(iter(members))),
            ".",
        )
    return next(iter(members), None)

"""A basis matrix, with everything needed to use it and to credit it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from cellbasis.core.biology import Species, recognise_species, species_of
from cellbasis.core.documents import Document, table_from_document, table_to_document
from cellbasis.core.hashing import hash_document, hash_matrix
from cellbasis.core.messages import InputError, listing, notes_from_document, notes_to_document
from cellbasis.core.options import Unit
from cellbasis.core.records import Record, Summarised


@dataclass(frozen=True, eq=False, repr=False)
class Basis(Summarised):
    """Marker genes × cell types, on a linear scale.

    Attributes:
        cell_types: Each column's name in the tree, where it has one. A column that is an ancestor of another
            stands for the rest of that type, so columns never overlap.
        method: The default method, if it differs from the protocol's.
        markers: Why each marker was chosen: `gene`, `cell_type`, then the builder's evidence.
        mrna_factors: mRNA per cell, by column. `values` is already multiplied by them.
        target: Quantiles that array samples are mapped to under the `abis` protocol.
        layers: Further numeric tables that a method or builder needs. Those indexed by `gene` follow renaming.
        fitted_on: Fingerprints of the bulk samples whose measured proportions shaped this matrix.
        notes: What the builder left out or had to assume.
        evidence: Tables for people to read, such as each dataset's `influence`. No estimate depends on them.
    """

    values: pd.DataFrame
    unit: Unit | None = None
    cell_types: dict[str, str] = field(default_factory=dict)
    tissue: str | None = None
    protocol: str = "standard"
    method: str | None = None
    markers: pd.DataFrame | None = None
    mrna_factors: dict[str, float] = field(default_factory=dict)
    target: tuple[float, ...] = ()
    layers: dict[str, pd.DataFrame] = field(default_factory=dict)
    fitted_on: tuple[str, ...] = ()
    licence: str | None = None
    citation: str | None = None
    notes: tuple[str, ...] = ()
    evidence: dict[str, pd.DataFrame] = field(default_factory=dict)

    def __post_init__(self) -> None:
        values = self.values.astype(float).rename_axis(index="gene", columns=None)
        object.__setattr__(self, "values", values)
        genes, types = values.shape
        if types < 2:
            raise InputError(f"A basis needs at least two cell types; this one has {types}.")
        if genes < types:
            raise InputError(f"The basis has fewer genes ({genes}) than cell types ({types}), so it has no unique fit.")
        if not values.index.is_unique:
            raise InputError(f"The basis repeats the genes {listing(values.index[values.index.duplicated()])}.")
        gaps = ~np.isfinite(values).all(axis=1)
        if gaps.any():
            raise InputError(f"The basis lacks values for {listing(values.index[gaps])}. Fill or remove those rows.")
        twins = pd.Index([(column + 0.0).tobytes() for column in values.to_numpy().T]).duplicated(keep=False)
        if twins.any():
            raise InputError(f"The basis has identical columns: {listing(values.columns[twins])}. Keep one of them.")
        if reserved := [name for name in values.columns if name == "sample" or name.startswith("fit_")]:
            raise InputError(f"Results use the column names {listing(reserved)}. Rename them in the basis.")

    def _summary(self) -> Document:
        return {"values": self.values, "unit": self.unit, "tissue": self.tissue, "method": self.method}

    @property
    def species(self) -> Species:
        return species_of(self.values.index)

    @property
    def credits(self) -> list[str]:
        return [f"{words}: {text}" for words, text in {"Licence": self.licence, "Cite": self.citation}.items() if text]

    @property
    def condition_number(self) -> float:
        return float(np.linalg.cond(self.values.to_numpy()))

    @cached_property
    def content_hash(self) -> str:
        """Identifies whatever can change an estimate. Evidence, notes and credits are not part of it."""
        layers = {name: hash_matrix(layer) for name, layer in self.layers.items()}
        settings = [self.unit, self.cell_types, self.protocol, self.method, self.mrna_factors, self.target]
        return hash_document([hash_matrix(self.values), layers, *settings])

    def renamed(self, gene_names: Mapping[str, str]) -> Self:
        """The same matrix with some genes under other names."""
        if not gene_names:
            return self
        names = dict(gene_names)

        def relabelled(table: pd.DataFrame) -> pd.DataFrame:
            return table.set_axis(pd.Index([names.get(gene, gene) for gene in table.index.tolist()], name="gene"))

        return replace(
            self,
            values=relabelled(self.values),
            markers=None if self.markers is None else self.markers.replace({"gene": names}),
            layers={
                name: relabelled(each) if each.index.name == "gene" else each for name, each in self.layers.items()
            },
        )

    def to_document(self) -> Document:
        document = {part.name: getattr(self, part.name) for part in fields(self) if part.name != "evidence"}
        if self.evidence:  # left out when empty, since stores hold hashes of documents that lack it
            document["evidence"] = {name: table_to_document(table) for name, table in self.evidence.items()}
        return document | {
            "values": table_to_document(self.values),
            "notes": notes_to_document(self.notes),
            "markers": None if self.markers is None else table_to_document(self.markers),
            "layers": {name: table_to_document(layer) for name, layer in self.layers.items()},
        }

    @classmethod
    def from_document(cls, document: Document) -> Self:
        parts: Document = document | {name: tuple(document[name]) for name in ("target", "fitted_on")}
        parts["notes"] = notes_from_document(document["notes"])
        parts["values"] = table_from_document(document["values"])
        parts["markers"] = document["markers"] and table_from_document(document["markers"])
        for part in ("layers", "evidence"):
            parts[part] = {name: table_from_document(table) for name, table in document.get(part, {}).items()}
        return cls(**parts)


@dataclass(frozen=True, eq=False, repr=False)
class BasisDescription(Record):
    """What a matrix is, wherever it came from.

    Attributes:
        version: None for a file, or with no store.
        ref: `name@version`, or the name alone.
        cell_types: The columns.
        species: Whose genes it has. None if they are of no known species, as probes are.
        method: The default method, if it differs from the protocol's.
        mrna_factors: mRNA per cell, by column.
        content_hash: Identifies whatever can change an estimate.
        markers: Why each marker was chosen.
        influence: How much each dataset counted, if the builder says.
        resolution: By cell type: how much of it is `recovered` in simulation, where the rest `leaks_to`, its
            `r` with cytometry, and any `caution`.
        lineage: The versions that led to it, if it came from another store.
    """

    name: str
    version: int | None
    ref: str
    n_genes: int
    n_cell_types: int
    cell_types: list[str]
    condition_number: float
    unit: Unit | None
    species: str | None
    tissue: str | None
    protocol: str
    method: str | None
    mrna_factors: dict[str, float]
    licence: str | None
    citation: str | None
    content_hash: str
    markers: pd.DataFrame
    influence: pd.DataFrame
    resolution: pd.DataFrame
    lineage: pd.DataFrame
    notes: list[str]


@dataclass(frozen=True, repr=False)
class NamedBasis(Summarised):
    """A basis and what to call it. One that came from a file, or was used with no store, has no version.

    Attributes:
        name: A stored matrix's name, or a file's.
        version: Its number.
        basis: The matrix.
        notes: What was noticed on reading it from a file.
    """

    name: str
    version: int | None
    basis: Basis
    notes: tuple[str, ...] = ()

    @property
    def ref(self) -> str:
        return f"{self.name}@{self.version}" if self.version else self.name

    def describe(self) -> BasisDescription:
        basis = self.basis
        return BasisDescription(
            name=self.name,
            version=self.version,
            ref=self.ref,
            n_genes=len(basis.values),
            n_cell_types=len(basis.values.columns),
            cell_types=basis.values.columns.tolist(),
            condition_number=basis.condition_number,
            unit=basis.unit,
            species=recognise_species(basis.values.index),
            tissue=basis.tissue,
            protocol=basis.protocol,
            method=basis.method,
            mrna_factors=basis.mrna_factors,
            licence=basis.licence,
            citation=basis.citation,
            content_hash=basis.content_hash,
            markers=pd.DataFrame(columns=["gene", "cell_type"]) if basis.markers is None else basis.markers,
            influence=basis.evidence.get("influence", pd.DataFrame()),
            resolution=basis.evidence.get("resolution", pd.DataFrame()),
            lineage=basis.evidence.get("lineage", pd.DataFrame()),
            notes=[*self.notes, *basis.notes],
        )

"""A whole matrix as a zip file: its values, weights, method, credits and lineage."""

import io
import json
import zipfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
from pydantic import BaseModel, ConfigDict, FiniteFloat, PositiveFloat, ValidationError

from cellbasis.core.basis import Basis, NamedBasis
from cellbasis.core.correction import Correction
from cellbasis.core.documents import Document
from cellbasis.core.messages import InputError, listing
from cellbasis.core.options import Unit
from cellbasis.deconv.settings import PROTOCOLS
from cellbasis.deconv.solvers import METHODS
from cellbasis.ingest import limits
from cellbasis.ingest.archive import open_archive, readable_copy

FORMAT = 2
"""In format 1, notes are plain text."""
DOCUMENT, VALUES, README = "matrix.json", "values.tsv", "README.txt"
MAX_VALUES = 20_000_000
"""Of a matrix and its layers together."""


class _Table(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    index_name: str | None
    index: list[str] | list[int]
    columns: list[str]
    floats: list[bool]
    data: list[list[float | None]]


class _Matrix(BaseModel):
    """The types that `Basis.from_document` takes on trust."""

    model_config = ConfigDict(allow_inf_nan=False)

    values: _Table
    layers: dict[str, _Table]
    unit: Unit | None
    cell_types: dict[str, str]
    tissue: str | None
    protocol: Literal[tuple(PROTOCOLS)]  # type: ignore[valid-type]
    method: Literal[METHODS] | None  # type: ignore[valid-type]
    mrna_factors: dict[str, PositiveFloat]
    target: list[FiniteFloat]
    fitted_on: list[str]
    licence: str | None
    citation: str | None
    notes: list[str | Document]


def pack(named: NamedBasis, lineage: pd.DataFrame, records: Sequence[Document]) -> bytes:
    """`lineage` has a row, and `records` a recipe and input hashes, for each version that led to this one."""
    basis = named.basis
    lineage = pd.concat([basis.evidence.get("lineage"), lineage], ignore_index=True)
    if len(lineage):
        basis = replace(basis, evidence=basis.evidence | {"lineage": lineage})
    document = {
        "format": FORMAT,
        "ref": named.ref,
        "content_hash": basis.content_hash,
        "versions": list(records),
        "basis": basis.to_document(),
    }
    parts = {
        README: _readme(named, lineage),
        VALUES: readable_copy(basis.values),
        DOCUMENT: json.dumps(document, ensure_ascii=False),
    }
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, text in parts.items():
            entry = zipfile.ZipInfo(name)  # undated, so that a version always gives the same bytes
            entry.external_attr = 0o644 << 16
            archive.writestr(entry, text, zipfile.ZIP_DEFLATED)
    return packed.getvalue()


def read(path: Path) -> Basis:
    with open_archive(path, "matrix file") as archive:
        if DOCUMENT not in archive:
            raise InputError(f"{path.name} is not an exported matrix. Unpack it, and give the table of values inside.")
        document = archive.json(DOCUMENT)
        if document["format"] not in (1, FORMAT):
            raise InputError(f"{path.name} was written by a newer release. Upgrade cellbasis.")
        _check(document["basis"], path.name)
        basis = Basis.from_document(document["basis"])
        if basis.markers is not None and not {"gene", "cell_type"} <= set(basis.markers.columns):
            raise ValueError("its markers lack their genes or cell types")
        if not all(layer.index.is_unique and layer.columns.is_unique for layer in basis.layers.values()):
            raise ValueError("a layer repeats a row or a column")
        if correction := Correction.of(basis):  # so that a broken one fails here, and not in a run
            correction.apply(basis.values.head(1), pd.DataFrame(0.0, basis.values.index[:1], correction.genes.index))
        if basis.content_hash != document["content_hash"]:
            raise ValueError("its numbers do not match their hash")
        if VALUES in archive and not _has_values(archive.read(VALUES), basis):
            raise InputError(
                f"{VALUES} in {path.name} has been edited, and is only a copy to read. Export the matrix again, or "
                "import that table by itself."
            )
        return basis


def _check(matrix: Document, name: str) -> None:
    tables = [matrix["values"], *matrix["layers"].values(), *matrix.get("evidence", {}).values()]
    tables += filter(None, [matrix["markers"]])
    limits.require_within(name, len(matrix["values"]["columns"]), limits.MAX_CELL_TYPES, "cell types")
    limits.require_within(
        name, sum(len(table["index"]) * len(table["columns"]) for table in tables), MAX_VALUES, "values"
    )
    try:
        _Matrix.model_validate(matrix)
    except ValidationError as error:
        first = error.errors()[0]
        raise ValueError(f"{'.'.join(map(str, first['loc'][:3]))}: {first['msg']}") from None


def _has_values(table: bytes, basis: Basis) -> bool:
    values = pd.read_csv(io.BytesIO(table), sep="\t", index_col=0, keep_default_na=False)
    return values.shape == basis.values.shape and bool(np.allclose(values, basis.values))


def _readme(named: NamedBasis, lineage: pd.DataFrame) -> str:
    basis = named.basis
    lines = [
        f"The cellbasis matrix {named.ref}: {len(basis.values):,} genes × {len(basis.values.columns)} cell types.",
        f"{DOCUMENT} is the whole matrix. {VALUES} is a copy of its values, to read.",
        f"Cell types: {listing(basis.values.columns, len(basis.values.columns))}",
        *basis.credits,
        *basis.notes,
        *([lineage.to_string(index=False)] if len(lineage) else []),
    ]
    return "\n\n".join(lines) + "\n"

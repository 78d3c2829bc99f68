"""Matrices in the store: each distinct one once, the numbered versions that never change, and their aliases."""

import json
import threading
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, Self

import pandas as pd
import pyarrow as pa
import sqlalchemy as sa
from cachetools import LRUCache, cached

from cellbasis.core.basis import Basis, NamedBasis
from cellbasis.core.documents import Document, table_to_document
from cellbasis.core.hashing import hash_document
from cellbasis.core.messages import ConflictError, NotFoundError, Verb, listing
from cellbasis.core.options import BUILT_INS
from cellbasis.core.recipe import Recipe
from cellbasis.registry import software
from cellbasis.registry.store import lab, schema
from cellbasis.registry.store.database import Transaction
from cellbasis.registry.store.lab import checked_name, unknown
from cellbasis.registry.store.schema import aliases, bases, version_records
from cellbasis.registry.versions.supplied import built_in, supplied

REMEMBERED = 16
CURRENT = "current"
"""The alias that a bare name stands for."""
LATEST = "latest"
"""The highest number that is not retired."""

Input = dict[str, Any]
"""A thing that a `step` read: its `kind`, `name` and hashes. `erased` is set once samples that it drew on have been."""
Inputs = list[Input]


@dataclass(frozen=True)
class HashedBasis:
    """A basis with its hashes, which are worked out before the store is locked.

    `document_hash` covers every field, evidence and credits too.
    """

    basis: Basis
    document_hash: str

    @classmethod
    def of(cls, basis: Basis) -> Self:
        document = replace(basis, layers={}).to_document()
        return cls(basis, document_hash(basis.content_hash, document))


def document_hash(content_hash: str, document: Document) -> str:
    return hash_document([content_hash, document | {"layers": {}}])  # layers are large, and the content hash has them


def save_basis(transaction: Transaction, hashed: HashedBasis) -> int:
    if stored := transaction.first(sa.select(bases.c.id).filter_by(document_hash=hashed.document_hash)):
        return int(stored["id"])
    details = hashed.basis.to_document()
    values = details.pop("values")
    row = {
        "id": transaction.next_number(bases.c.id),
        "content_hash": hashed.basis.content_hash,
        "document_hash": hashed.document_hash,
        "genes": values["index"],
        "cell_types": values["columns"],
        "amounts": values["data"],
        "details": json.dumps(details, ensure_ascii=False),
    }
    transaction.append(bases, pa.Table.from_pylist([row]))
    return int(row["id"])


def load_basis(transaction: Transaction, number: int) -> Basis:
    """`read_basis`, remembered by hash, since parsing a large matrix keeps others waiting for the store."""
    digest = transaction.scalars(sa.select(bases.c.document_hash).filter_by(id=number))[0]
    return replace(_remembered(digest, transaction, number))  # a copy, so that no caller can change its values


@cached(LRUCache(REMEMBERED), key=lambda digest, *_: digest, lock=threading.Lock())
def _remembered(digest: str, transaction: Transaction, number: int) -> Basis:
    return read_basis(transaction, number)


def columns_of(transaction: Transaction, number: int) -> list[str]:
    return list(transaction.scalars(sa.select(bases.c.cell_types).filter_by(id=number))[0])


def read_basis(transaction: Transaction, number: int) -> Basis:
    return Basis.from_document(stored_document(transaction, number))


def stored_document(transaction: Transaction, number: int) -> Document:
    row = transaction.every(bases, id=number)[0]
    values = pd.DataFrame(row["amounts"], row["genes"], row["cell_types"])
    return {**row["details"], "values": table_to_document(values.rename_axis("gene"))}


@dataclass(frozen=True)
class BasisVersion:
    """The record of a version. `made_by` is a builder, another step's action, `import`, `fetch` or `built-in`."""

    name: str
    number: int
    parent: str | None
    made_by: str
    recipe: Recipe
    inputs: Inputs
    content_hash: str
    basis_id: int
    software: str
    created_at: datetime
    created_by: str
    retired: bool | None

    @property
    def ref(self) -> str:
        return f"{self.name}@{self.number}"


def names_read(inputs: Inputs, kind: str = "dataset") -> list[str]:
    """Each once, in the order that they were read."""
    return list(dict.fromkeys(used["name"] for used in inputs if used["kind"] == kind))


def history(transaction: Transaction, name: str | None = None) -> list[BasisVersion]:
    """The versions of one name or of all, oldest first."""
    query = (
        sa.select(*(column for column in version_records.c if column.name != "seal"), bases.c.content_hash)
        .join(bases, bases.c.id == version_records.c.basis_id)
        .order_by(version_records.c.name, version_records.c.number)
    )
    rows = transaction.rows(query if name is None else query.where(version_records.c.name == name))
    return [BasisVersion(recipe=Recipe.from_document(row.pop("recipe")), **row) for row in rows]


def names(transaction: Transaction) -> list[str]:
    return transaction.scalars(sa.select(version_records.c.name).distinct().order_by(version_records.c.name))


def retired_bases(transaction: Transaction) -> set[str]:
    return set(transaction.scalars(sa.select(schema.retired_bases.c.name)))


def aliases_of(transaction: Transaction, name: str) -> dict[str, int]:
    rows = transaction.every(aliases, name=name)
    return {row["alias"]: row["number"] for row in rows}


def resolve(transaction: Transaction, ref: str) -> BasisVersion:
    """The version that `name`, `name@3` or `name@alias` means today."""
    name, at, tag = ref.partition("@")
    versions = {version.number: version for version in history(transaction, name)}
    if not versions:
        raise unknown("basis", name, names(transaction))
    latest = max(number for number, version in versions.items() if not version.retired)
    numbers = {str(number): number for number in versions} | aliases_of(transaction, name) | {LATEST: latest}
    if at and tag not in numbers:
        raise NotFoundError(f"{name} has no version or alias {tag!r}. It has: {listing(numbers, 20)}.")
    return versions[numbers[tag if at else CURRENT]]


def find(transaction: Transaction, ref: str) -> BasisVersion | None:
    """Like `resolve`, but None for a supplied matrix that the store has not taken in."""
    return resolve(transaction, ref) if ref.partition("@")[0] in names(transaction) else None


def drawn_on(transaction: Transaction, version: BasisVersion | None) -> set[tuple[str, str]]:
    """The kind and name of all that a version and its origins read."""
    if version is None:
        return set()
    origin = find(transaction, version.recipe.origin) if version.recipe.origin else None
    return {(used["kind"], used["name"]) for used in version.inputs} | drawn_on(transaction, origin)


def load(transaction: Transaction, ref: str) -> NamedBasis:
    """A version's matrix. A supplied matrix that the store has not taken in yet counts as its version 1."""
    name, _, tag = ref.partition("@")
    may_be_supplied = tag in ("", "1", CURRENT, LATEST) and name not in names(transaction)
    if may_be_supplied and (basis := supplied(name, lab.tree(transaction))):
        return NamedBasis(name, 1, basis)
    version = resolve(transaction, ref)
    return NamedBasis(name, version.number, _credited(transaction, version))


def with_record(transaction: Transaction, ref: str) -> tuple[NamedBasis, BasisVersion | None]:
    """A supplied matrix that nothing has used yet has no record."""
    named = load(transaction, ref)
    return named, find(transaction, named.ref)


def _credited(transaction: Transaction, version: BasisVersion) -> Basis:
    """The matrix is stored with its origin's credits. Those of its data are joined here, since they can be edited."""
    basis = load_basis(transaction, version.basis_id)
    read = {(used["kind"], used["name"]) for used in version.inputs}
    query = sa.select(*schema.sample_sets.c["kind", "name", "citation", "licence"]).order_by(schema.sample_sets.c.name)
    sources = [row for row in transaction.rows(query) if (row["kind"], row["name"]) in read] if read else []
    if not sources:
        return basis
    citations = [basis.citation] if basis.citation else []
    for kind, words in {"dataset": "the sorted cells of ", "cohort": "the measured proportions of "}.items():
        cited = [row["citation"] or row["name"] for row in sources if row["kind"] == kind]
        citations += [words + "; ".join(dict.fromkeys(text.rstrip(".") for text in cited))] if cited else []
    terms = {basis.licence: [str(version.recipe.origin)]} if basis.licence else {}
    for row in sources:
        terms.setdefault(row["licence"] or "not stated", []).append(row["name"])
    licence = "; ".join(f"{', '.join(names)}: {text.rstrip('.')}" for text, names in terms.items())
    return replace(basis, citation=", and ".join(text.rstrip(".") for text in citations), licence=licence)


def shaped_like(transaction: Transaction, values: pd.DataFrame) -> list[NamedBasis]:
    """The versions with these columns and as many genes, newest first, but for tables that were stored as given."""
    query = sa.select(*bases.c["id", "cell_types"]).where(sa.func.len(bases.c.genes) == len(values))
    shaped = {row["id"] for row in transaction.rows(query) if set(row["cell_types"]) == set(values.columns)}
    found = []
    for version in sorted(history(transaction), key=lambda version: version.created_at, reverse=True):
        if version.basis_id in shaped:
            basis = _credited(transaction, version)
            if version.recipe.steps or basis.layers:
                found.append(NamedBasis(version.name, version.number, basis))
    return found


def require_in_use(transaction: Transaction, name: str) -> None:
    if name in retired_bases(transaction):
        raise retired("basis", name)


def retired(kind: str, name: str) -> ConflictError:
    subject = f"The matrix {name}" if kind == "basis" else name
    return ConflictError(f"{subject} has been retired. Bring it back with ", Verb(f"{kind} reinstate", (name,)), ".")


def pinned(transaction: Transaction, ref: str, hashed: HashedBasis) -> BasisVersion:
    """The version that `load` gave, taken into the store now if it was a supplied one."""
    name = ref.partition("@")[0]
    if name not in names(transaction):
        return append(transaction, name, hashed, "built-in" if name in BUILT_INS else "fetch", Recipe(), [])
    version = resolve(transaction, ref)
    if version.content_hash != hashed.basis.content_hash:
        raise ConflictError(f"Somebody else has just stored another matrix as {ref}. Try again.")
    return version


def append(
    transaction: Transaction,
    name: str,
    hashed: HashedBasis,
    made_by: str,
    recipe: Recipe,
    inputs: Inputs,
    parent: str | None = None,
) -> BasisVersion:
    """Add the next version. Only the first is promoted."""
    checked_name(name, "basis")
    if name in BUILT_INS and made_by != "built-in" and name not in names(transaction):
        pinned(transaction, name, HashedBasis.of(built_in(name)))  # the default basis changes only by promotion
    if parent and resolve(transaction, parent).retired:
        raise retired("basis", parent)
    numbered = (version_records, schema.removed_versions)
    number = max(transaction.next_number(table.c.number, table.c.name == name) for table in numbered)
    transaction.insert(
        version_records,
        name=name,
        number=number,
        parent=parent,
        basis_id=save_basis(transaction, hashed),
        made_by=made_by,
        recipe=recipe.to_document(),
        inputs=inputs,
        software=software(),
    )
    if number == 1:
        transaction.insert(aliases, name=name, alias=CURRENT, number=1)
    transaction.log("basis add", f"{name}@{number}", made_by + (f", after {parent}" if parent else ""))
    return resolve(transaction, f"{name}@{number}")

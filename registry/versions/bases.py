"""Basis matrices in the store, each distinct one once. Versions and runs point at them."""

import json
import threading
from dataclasses import dataclass, replace
from typing import Self

import pandas as pd
import pyarrow as pa
import sqlalchemy as sa
from cachetools import LRUCache, cached

from cellbasis.core.basis import Basis
from cellbasis.core.documents import Document, table_to_document
from cellbasis.core.hashing import hash_document
from cellbasis.registry.store.database import Transaction
from cellbasis.registry.store.schema import bases

REMEMBERED = 16


@dataclass(frozen=True)
class HashedBasis:
    """A basis with its hashes, which are worked out before the store is locked.

    `document_hash` covers every field, evidence and credits too.
    """

    basis: Basis
    content_hash: str
    document_hash: str

    @classmethod
    def of(cls, basis: Basis) -> Self:
        document = replace(basis, layers={}).to_document()
        return cls(basis, basis.content_hash, document_hash(basis.content_hash, document))


def document_hash(content_hash: str, document: Document) -> str:
    return hash_document([content_hash, document | {"layers": {}}])  # layers are large, and the content hash has them


def save(transaction: Transaction, hashed: HashedBasis) -> int:
    if stored := transaction.first(sa.select(bases.c.id).filter_by(document_hash=hashed.document_hash)):
        return int(stored["id"])
    details = hashed.basis.to_document()
    values = details.pop("values")
    row = {
        "id": transaction.next_number(bases.c.id),
        "content_hash": hashed.content_hash,
        "document_hash": hashed.document_hash,
        "genes": values["index"],
        "cell_types": values["columns"],
        "amounts": values["data"],
        "details": json.dumps(details, ensure_ascii=False),
    }
    transaction.append(bases, pa.Table.from_pylist([row]))
    return int(row["id"])


def load(transaction: Transaction, number: int) -> Basis:
    """`read`, remembered by hash, since parsing a large matrix keeps others waiting for the store."""
    digest = transaction.scalars(sa.select(bases.c.document_hash).filter_by(id=number))[0]
    return replace(_remembered(digest, transaction, number))  # a copy, so that no caller can change its values


@cached(LRUCache(REMEMBERED), key=lambda digest, *_: digest, lock=threading.Lock())
def _remembered(digest: str, transaction: Transaction, number: int) -> Basis:
    return read(transaction, number)


def columns(transaction: Transaction, number: int) -> list[str]:
    return list(transaction.scalars(sa.select(bases.c.cell_types).filter_by(id=number))[0])


def read(transaction: Transaction, number: int) -> Basis:
    return Basis.from_document(stored_document(transaction, number))


def stored_document(transaction: Transaction, number: int) -> Document:
    row = transaction.rows(sa.select(bases).filter_by(id=number))[0]
    values = pd.DataFrame(row["amounts"], row["genes"], row["cell_types"])
    return {**row["details"], "values": table_to_document(values.rename_axis("gene"))}

"""Basis matrices in the store, each distinct one once. Versions and runs point at them."""

import json
from dataclasses import dataclass, replace
from typing import Self

import pandas as pd
import pyarrow as pa
import sqlalchemy as sa

from cellbasis.core.basis import Basis
from cellbasis.core.documents import table_to_document
from cellbasis.core.hashing import hash_document
from cellbasis.registry.store.database import Transaction
from cellbasis.registry.store.schema import bases

REMEMBERED = 16
_PARSED: dict[str, Basis] = {}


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
        rest = replace(basis, layers={}).to_document()  # layers can be large, and the content hash has them
        return cls(basis, basis.content_hash, hash_document([basis.content_hash, rest]))


def save(transaction: Transaction, hashed: HashedBasis) -> int:
    if held := transaction.first(sa.select(bases.c.id).filter_by(document_hash=hashed.document_hash)):
        return int(held["id"])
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
    basis = _PARSED.pop(digest, None) or read(transaction, number)
    _PARSED[digest] = basis
    for oldest in list(_PARSED)[:-REMEMBERED]:
        _PARSED.pop(oldest, None)
    return replace(basis)  # a copy, so that no caller can change the remembered values


def read(transaction: Transaction, number: int) -> Basis:
    row = transaction.rows(sa.select(bases).filter_by(id=number))[0]
    values = pd.DataFrame(row["amounts"], row["genes"], row["cell_types"])
    return Basis.from_document(row["details"] | {"values": table_to_document(values)})

"""Bulk cohorts in the store. Values never change; a new sheet or new measurements make a new revision."""

from typing import Any

import pandas as pd
import sqlalchemy as sa

from cellbasis.core.documents import table_from_document, table_to_document
from cellbasis.core.errors import ConflictError
from cellbasis.core.expression import Cohort, Measured
from cellbasis.core.hashing import hash_document, hash_matrix
from cellbasis.registry.data import expression_values
from cellbasis.registry.store import schema
from cellbasis.registry.store.database import Database, Transaction
from cellbasis.registry.store.names import checked_name, unknown
from cellbasis.registry.store.schema import cohort_records


def listed(transaction: Transaction) -> pd.DataFrame:
    return transaction.frame(sa.text("SELECT * FROM cohorts ORDER BY name"))


def summaries(transaction: Transaction) -> dict[str, dict[str, Any]]:
    """Each cohort's row of the `cohorts` view."""
    return {row["name"]: row for row in listed(transaction).to_dict("records")}


def add(database: Database, name: str, cohort: Cohort, gene_table_hash: str) -> bool:
    """Store a cohort, or give a stored one the sheet or measurements that it comes with. False if nothing is new."""
    checked_name(name, "cohort")
    hashed = expression_values.HashedExpression.of(cohort.expression)
    samples, measured = cohort.expression.samples, cohort.measured
    with database.write() as transaction:
        if held := latest(transaction, name):
            stored = sa.select(schema.matrices.c.content_hash).filter_by(id=held["matrix_id"])
            if transaction.scalars(stored) != [hashed.content_hash]:
                raise ConflictError(f"A cohort named {name!r} holds other values. Choose another name.")
            samples = samples if len(samples.columns) else table_from_document(held["sheet"])
            measured = measured or measurements(held)
        content_hash = hash_cohort(hashed.content_hash, samples, measured)
        if held and held["content_hash"] == content_hash:
            return False
        revision = held["revision"] + 1 if held else 1
        transaction.insert(
            cohort_records,
            name=name,
            revision=revision,
            matrix_id=held["matrix_id"] if held else expression_values.save(transaction, hashed),
            content_hash=content_hash,
            platform=cohort.expression.platform or (held and held["platform"]),
            sheet=table_to_document(samples),
            measured=measured and {"values": table_to_document(measured.values), "cell_types": measured.cell_types},
            gene_table_hash=gene_table_hash,
            notes=list(cohort.expression.notes),
        )
        transaction.log("cohort add", name, f"{len(samples):,} samples, revision {revision}")
        return True


def load(transaction: Transaction, name: str, revision: int | None = None) -> Cohort:
    chosen = sa.select(cohort_records).filter_by(name=name, revision=revision)
    held = transaction.first(chosen) if revision else latest(transaction, name)
    if held is None:
        raise unknown("cohort", name, summaries(transaction))
    samples = table_from_document(held["sheet"])
    expression = expression_values.load(transaction, held["matrix_id"], samples=samples, platform=held["platform"])
    return Cohort(expression, measurements(held))


def hash_cohort(values_hash: str, samples: pd.DataFrame, measured: Measured | None) -> str:
    sheet = table_to_document(samples.sort_index().sort_index(axis=1))
    return hash_document([values_hash, sheet, measured and [hash_matrix(measured.values), measured.cell_types]])


def latest(transaction: Transaction, name: str) -> dict[str, Any] | None:
    newest_first = sa.select(cohort_records).filter_by(name=name).order_by(cohort_records.c.revision.desc())
    return transaction.first(newest_first.limit(1))


def measurements(held: dict[str, Any]) -> Measured | None:
    document = held["measured"]
    return Measured(table_from_document(document["values"]), document["cell_types"]) if document else None

"""Reading sorted-cell datasets from the store."""

from dataclasses import dataclass
from datetime import datetime

import pandas as pd
import sqlalchemy as sa

from cellbasis.core.celltypes import CellTypeTree
from cellbasis.core.expression import Expression
from cellbasis.core.notes import notes_from_document
from cellbasis.core.records import Record
from cellbasis.registry.data import revisions
from cellbasis.registry.store.database import Transaction
from cellbasis.registry.store.names import unknown
from cellbasis.registry.store.schema import matrices, sample_set_revisions, sample_sets

IS_DATASET = sample_sets.c.kind == "dataset"


@dataclass(frozen=True, eq=False, repr=False)
class DatasetRecord(Record):
    """A dataset as it is today.

    Attributes:
        type_counts: Samples of each cell type, without those that are set aside.
        revision: Counts the changes of its values and sheet, from 1.
        content_hash, labels_hash: Identify its values and its sheet.
        notes: What was inferred when it was read.
    """

    name: str
    platform: str | None
    unit: str
    n_samples: int
    n_genes: int
    type_counts: dict[str, int]
    retired: bool
    revision: int
    description: str | None
    citation: str | None
    licence: str | None
    content_hash: str
    labels_hash: str
    gene_table_hash: str
    notes: list[str]
    created_at: datetime
    created_by: str


def count_cell_types(dataset: DatasetRecord, tree: CellTypeTree) -> int:
    """Mixtures such as whole blood, and cell lines, are no cell types."""
    return sum(map(tree.can_be_column, dataset.type_counts))


def records(transaction: Transaction, *where: sa.ColumnElement[bool]) -> dict[str, DatasetRecord]:
    """Every dataset, or those that meet the conditions, oldest first."""
    query = (
        sa.select(
            *(column for column in sample_sets.c if column.name not in ("id", "kind", "seal")),
            *sample_set_revisions.c["platform", "type_counts", "gene_table_hash", "notes"],
            *matrices.c["unit", "n_genes", "content_hash"],
            sample_set_revisions.c.sheet_hash.label("labels_hash"),
            sa.func.len(matrices.c.samples).label("n_samples"),
        )
        .select_from(revisions.EVERY_REVISION)
        .where(IS_DATASET, revisions.IS_LATEST, *where)
        .order_by(sample_sets.c.id)
    )
    rows = transaction.rows(query)
    for row in rows:
        row["notes"] = list(notes_from_document(row["notes"]))
    return {row["name"]: DatasetRecord(**row) for row in rows}


def record(transaction: Transaction, name: str) -> DatasetRecord:
    found = records(transaction, sample_sets.c.name == name)
    if not found:
        raise unknown("dataset", name, revisions.names(transaction, "dataset"))
    return found[name]


def sheet(transaction: Transaction, name: str, revision: int | None = None) -> pd.DataFrame:
    return revisions.read(transaction, "dataset", name, revision).samples


def load(transaction: Transaction, name: str, revision: int | None = None) -> Expression:
    """A dataset as it is today, or as it was at an earlier revision."""
    return revisions.expression_of(transaction, revisions.read(transaction, "dataset", name, revision))


def samples_in_use(transaction: Transaction) -> pd.DataFrame:
    query = """SELECT * EXCLUDE (attributes, retired, set_aside) FROM samples WHERE NOT retired
        ORDER BY dataset, sample"""
    return transaction.frame(sa.text(query))

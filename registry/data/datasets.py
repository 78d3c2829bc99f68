"""Sorted-cell datasets in the store. Values never change; each relabelling is a new revision of the sample sheet."""

import json
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import sqlalchemy as sa

from cellbasis.core.errors import ConflictError
from cellbasis.core.expression import COUNTED_UNITS, Expression
from cellbasis.core.hashing import hash_document
from cellbasis.registry.data import expression_values
from cellbasis.registry.store import schema
from cellbasis.registry.store.database import Database, Transaction
from cellbasis.registry.store.names import checked_name, unknown
from cellbasis.registry.store.schema import dataset_records, dataset_revisions, dataset_samples

LABEL_COLUMNS = ["label", "cell_type"]


@dataclass(frozen=True)
class DatasetRecord:
    """A dataset at its present revision. `type_counts` leaves out the samples that were set aside."""

    name: str
    platform: str | None
    unit: str
    n_samples: int
    n_genes: int
    type_counts: dict[str, int]
    retired: bool
    revision: int
    content_hash: str
    labels_hash: str
    gene_table_hash: str
    notes: list[str]
    created_at: Any
    created_by: str


def records(transaction: Transaction, *where: sa.ColumnElement[bool]) -> dict[str, DatasetRecord]:
    """Every dataset, or those that meet the conditions, oldest first."""
    held, stored, revised = dataset_records.c, schema.matrices.c, dataset_revisions.c
    query = (
        sa.select(
            *(column for column in held if column.name not in ("matrix_id", "tpm_factors")),
            *(stored.unit, stored.n_genes, stored.content_hash, sa.func.len(stored.samples).label("n_samples")),
            *(revised.labels_hash, revised.type_counts),
        )
        .join_from(dataset_records, schema.matrices, stored.id == held.matrix_id)
        .join(dataset_revisions, (revised.dataset == held.name) & (revised.revision == held.revision))
        .where(*where)
        .order_by(held.created_at)
    )
    return {row["name"]: DatasetRecord(**row) for row in transaction.rows(query)}


def record(transaction: Transaction, name: str) -> DatasetRecord:
    found = records(transaction, dataset_records.c.name == name)
    if not found:
        raise unknown("dataset", name, records(transaction))
    return found[name]


def add(database: Database, name: str, expression: Expression, gene_table_hash: str) -> tuple[DatasetRecord, bool]:
    """Store labelled expression. Gives its record, and False if the store held it already, under whatever name."""
    checked_name(name, "dataset")
    expression = expression.by_gene()
    expression = replace(expression, values=expression.values.astype(np.float32))
    hashed, labels_hash = expression_values.HashedExpression.of(expression), hash_labels(expression.samples)
    tpm_factors = expression.tpm_factors()[1].tolist()
    with database.write() as transaction:
        twins = records(transaction, schema.matrices.c.content_hash == hashed.content_hash).values()
        if twin := next((held for held in twins if held.name == name or not held.retired), None):
            past = transaction.scalars(sa.select(dataset_revisions.c.labels_hash).filter_by(dataset=twin.name))
            if labels_hash not in past:
                raise ConflictError(
                    f"These values are held as {twin.name!r} with another sample sheet. "
                    "Change it with `cellbasis dataset relabel`."
                )
            return twin, False
        if records(transaction, dataset_records.c.name == name):
            raise ConflictError(f"A dataset named {name!r} holds other values. Choose another name.")
        transaction.insert(
            dataset_records,
            name=name,
            matrix_id=expression_values.save(transaction, hashed),
            revision=1,
            retired=False,
            platform=expression.platform,
            tpm_factors=tpm_factors,
            gene_table_hash=gene_table_hash,
            notes=list(expression.notes),
        )
        _add_revision(transaction, name, 1, expression.samples)
        transaction.log("dataset add", name, f"{len(expression.samples):,} samples")
        return record(transaction, name), True


def sheet(transaction: Transaction, name: str, revision: int) -> pd.DataFrame:
    query = sa.select(dataset_samples).filter_by(dataset=name, revision=revision).order_by(dataset_samples.c.position)
    rows = transaction.rows(query)
    samples = [{column: row[column] for column in LABEL_COLUMNS} | json.loads(row["attributes"]) for row in rows]
    return pd.DataFrame(samples, pd.Index([row["sample"] for row in rows], name="sample"), dtype=str)


def load(transaction: Transaction, name: str, revision: int | None = None) -> Expression:
    """A dataset with today's labels, or with those of an earlier revision."""
    held = transaction.first(sa.select(dataset_records).filter_by(name=name))
    if held is None:
        raise unknown("dataset", name, records(transaction))
    if revision is not None and not 1 <= revision <= held["revision"]:
        raise unknown(f"revision of {name}", str(revision), map(str, range(1, held["revision"] + 1)))
    samples = sheet(transaction, name, revision or held["revision"])
    return expression_values.load(transaction, held["matrix_id"], samples=samples, platform=held["platform"])


def relabel(transaction: Transaction, before: DatasetRecord, samples: pd.DataFrame, reason: str) -> bool:
    """Make `samples` the next revision of the sheet. False if it says what the present one does."""
    if record(transaction, before.name).revision != before.revision:
        raise ConflictError(f"Somebody else has just relabelled {before.name!r}. Look at it, then try again.")
    if hash_labels(samples) == before.labels_hash:
        return False
    old, new = sheet(transaction, before.name, before.revision)["cell_type"], samples["cell_type"]
    changed = int((old.fillna("") != new.fillna("")).sum())
    _add_revision(transaction, before.name, before.revision + 1, samples)
    transaction.connection.execute(
        dataset_records.update().filter_by(name=before.name), {"revision": before.revision + 1}
    )
    details = f"revision {before.revision + 1}, cell type changed for {changed} of {len(new)} samples. {reason}"
    transaction.log("dataset relabel", before.name, details.strip())
    return True


def set_retired(transaction: Transaction, name: str, retired: bool, reason: str) -> bool:
    """A retired dataset joins no later build, and stays readable for the versions that used it."""
    if record(transaction, name).retired == retired:
        return False
    transaction.connection.execute(dataset_records.update().filter_by(name=name), {"retired": retired})
    transaction.log("dataset retire" if retired else "dataset reinstate", name, reason)
    return True


def gene_everywhere(transaction: Transaction, gene: str) -> pd.DataFrame:
    """One gene in every sample of the datasets in use: TPM for RNA-seq, intensity for arrays."""
    rows, held = schema.single_rows.c, dataset_records.c
    query = (
        sa.select(
            held.name, held.tpm_factors, rows.length, rows.amounts, schema.matrices.c.unit, schema.matrices.c.samples
        )
        .join_from(schema.single_rows, dataset_records, held.matrix_id == rows.matrix_id)
        .join(schema.matrices, schema.matrices.c.id == rows.matrix_id)
        .where(rows.gene == gene, ~held.retired)
    )
    found = []
    for row in transaction.rows(query):
        length = (row["length"] or np.nan) if row["unit"] in COUNTED_UNITS else 1.0
        unit = "intensity" if row["unit"] == "intensity" else "tpm"
        for sample, amount, factor in zip(row["samples"], row["amounts"], row["tpm_factors"], strict=True):
            found.append((row["name"], sample, amount * factor / length, unit))
    values = pd.DataFrame(found, columns=["dataset", "sample", "value", "unit"]).dropna()
    return samples_in_use(transaction).merge(values)


def samples_in_use(transaction: Transaction) -> pd.DataFrame:
    query = "SELECT * EXCLUDE (attributes, retired) FROM samples WHERE NOT retired ORDER BY dataset, sample"
    return transaction.frame(sa.text(query))


def _attributes(samples: pd.DataFrame) -> list[dict[str, str]]:
    rows = samples.to_dict("index").values()
    return [{name: str(cell) for name, cell in row.items() if pd.notna(cell)} for row in rows]


def hash_labels(samples: pd.DataFrame) -> str:
    return hash_document(dict(zip(samples.index, _attributes(samples), strict=True)))


def _add_revision(transaction: Transaction, name: str, revision: int, samples: pd.DataFrame) -> None:
    counts = {cell_type: int(count) for cell_type, count in samples["cell_type"].value_counts().items()}
    transaction.insert(
        dataset_revisions, dataset=name, revision=revision, labels_hash=hash_labels(samples), type_counts=counts
    )
    rows = []
    for position, (sample, cells) in enumerate(zip(samples.index, _attributes(samples), strict=True)):
        labels = {column: cells.pop(column, None) for column in LABEL_COLUMNS}
        place = {"dataset": name, "revision": revision, "position": position, "sample": sample}
        rows.append(place | labels | {"attributes": json.dumps(cells, ensure_ascii=False)})
    transaction.append(dataset_samples, pa.Table.from_pylist(rows))

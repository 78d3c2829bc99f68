"""Expression values in the store: one row per gene, and each distinct table once."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import sqlalchemy as sa

from cellbasis.core.biology import recognise_species
from cellbasis.core.expression import Expression
from cellbasis.core.hashing import hash_document, hash_matrix
from cellbasis.core.messages import StoreError
from cellbasis.registry.store.database import Transaction
from cellbasis.registry.store.schema import double_rows, matrices, run_records, sample_set_revisions, single_rows

BLOCK_CELLS = 500_000
# DuckDB would hold a second copy of a large table until the commit; under a limit it spills that copy to disk.
SPILL_CELLS = 50_000_000
SPILL_MEMORY = "300MB"
READ_FROM = "stored_table"
"""The key, in the `attrs` of values that were read from the store, of the content hash that they had there."""


@dataclass(frozen=True)
class HashedExpression:
    """Expression with its hashes, which are worked out before the store is locked.

    `content_hash` ignores the order of rows and columns. `layout_hash` is that order, which an exact replay needs.
    """

    expression: Expression
    content_hash: str
    layout_hash: str

    @classmethod
    def of(cls, expression: Expression) -> Self:
        values = expression.values
        lengths = pd.DataFrame({"length": _lengths(expression)}, index=values.index).dropna()
        content = hash_document([hash_matrix(values), expression.unit, hash_matrix(lengths)])
        return cls(expression, content, hash_document([values.index.tolist(), values.columns.tolist()]))


def list_column(values: np.ndarray, *, nan_is_null: bool = False) -> pa.Array:
    """Each row of a 2-D array as one list."""
    return pa.FixedSizeListArray.from_arrays(pa.array(values.ravel(), from_pandas=nan_is_null), values.shape[1])


def stacked(lists: pa.Array, width: int) -> np.ndarray:
    """The inverse of `list_column`."""
    return np.asarray(lists.flatten().to_numpy(zero_copy_only=False)).reshape(-1, width)


def save(transaction: Transaction, hashed: HashedExpression) -> int:
    """Store the values in their own precision, unless they are already there, and give their id."""
    expression = hashed.expression
    values = expression.values.to_numpy()
    identity = {
        "content_hash": hashed.content_hash,
        "layout_hash": hashed.layout_hash,
        "is_double": bool(values.dtype != np.float32),
    }
    if stored := transaction.first(sa.select(matrices.c.id).filter_by(**identity)):
        return int(stored["id"])
    number = transaction.next_number(matrices.c.id)
    row = {"id": number, "unit": expression.unit, "n_genes": len(values), "samples": expression.values.columns.tolist()}
    row["species"] = recognise_species(expression.values.index)
    transaction.append(matrices, pa.Table.from_pylist([identity | row]))
    if values.size > SPILL_CELLS:
        transaction.duckdb.execute(f"SET memory_limit = '{SPILL_MEMORY}'")
    genes, lengths = expression.values.index.tolist(), _lengths(expression)
    step = max(1, BLOCK_CELLS // max(1, values.shape[1]))
    for start in range(0, len(values), step):
        block = slice(start, start + step)
        rows = {
            "matrix_id": np.full(len(genes[block]), number),
            "position": np.arange(len(values))[block],
            "gene": genes[block],
            "length": pa.array(lengths[block], from_pandas=True),
            "amounts": list_column(values[block]),
        }
        transaction.append(double_rows if identity["is_double"] else single_rows, pa.table(rows))
    return number


def load(transaction: Transaction, number: int, **annotation: Any) -> Expression:
    """Stored values, with the other fields of `Expression` given as `annotation`."""
    record = transaction.every(matrices, id=number)[0]
    height, width = record["n_genes"], len(record["samples"])
    table, precision = (double_rows, np.float64) if record["is_double"] else (single_rows, np.float32)
    values = np.empty((height, width), precision)
    query = f"SELECT position, gene, length, amounts FROM {table.name} WHERE matrix_id = {number:d}"
    batches, rows = transaction.duckdb.sql(query).to_arrow_reader(max(1, BLOCK_CELLS // max(1, width))), []
    for batch in batches:
        values[batch["position"].to_numpy()] = stacked(batch["amounts"], width)
        rows.append(batch.drop_columns("amounts"))
    about = pa.Table.from_batches(rows, batches.schema.remove(3))
    about = about.take(np.argsort(about["position"].to_numpy(), kind="stable"))
    if not np.array_equal(about["position"].to_numpy(), np.arange(height)):
        raise StoreError(f"Rows of stored table {number} are missing or repeated. Restore the store from a backup.")
    index = pd.Index(about["gene"], name="gene", dtype=str)
    known = pd.Series(about["length"].to_numpy(), index)
    known = known[~index.duplicated() if known.count() else slice(0)].dropna()
    frame = pd.DataFrame(values, index, pd.Index(record["samples"], name="sample", dtype=str), copy=False)
    frame.attrs[READ_FROM] = record["content_hash"]
    return Expression(frame, record["unit"], lengths=known if len(known) else None, **annotation)


def delete_unused(transaction: Transaction) -> None:
    """Delete the tables that no revision and no run refers to."""
    used = sa.union(sa.select(sample_set_revisions.c.matrix_id), sa.select(run_records.c.matrix_id))
    unused = transaction.scalars(sa.select(matrices.c.id).where(matrices.c.id.not_in(used)))
    for column in (single_rows.c.matrix_id, double_rows.c.matrix_id, matrices.c.id) if unused else ():
        transaction.connection.execute(column.table.delete().where(column.in_(unused)))


def _lengths(expression: Expression) -> np.ndarray:
    if expression.lengths is None:
        return np.full(len(expression.values), np.nan)
    return np.asarray(expression.lengths.reindex(expression.values.index), dtype=float)

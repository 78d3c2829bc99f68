"""Stores at an earlier schema revision."""

import gzip
import tempfile
from pathlib import Path

import cellbasis
import simulated
from cellbasis import Store
from cellbasis.migrations import REVISIONS
from cellbasis.registry.store import store_file
from cellbasis.registry.store.database import Database

RELEASED = Path(__file__).parent / "registry" / "released"


def as_of(store, revision, path):
    """A copy of the store with only the tables and columns that `revision` had."""
    with Database(path).connect(read_only=False) as transaction:
        store_file.migrate(transaction, revision)
        query = """SELECT table_name, string_agg('"' || column_name || '"', ', ') FROM duckdb_columns()
            WHERE table_name IN (SELECT table_name FROM duckdb_tables)
            AND table_name != 'alembic_version' GROUP BY ALL"""
        tables = transaction.duckdb.execute(query).fetchall()
        transaction.duckdb.execute(f"ATTACH '{store.path}' AS filled (READ_ONLY)")
        for table, columns in tables:
            transaction.duckdb.execute(f"INSERT INTO {table} ({columns}) SELECT {columns} FROM filled.{table}")
    return Store(path)


def freeze():
    """Keep a simulated store as today's code writes it, for later releases to open."""
    with tempfile.TemporaryDirectory() as folder:
        store = Store.init(Path(folder, "lab.duckdb"), actor="cellbasis")
        store.types.add("gate 7", "NK cell")
        simulated.add_sorted(store, "first", 1)
        simulated.add_cohort(store)
        store.basis.build("lab")
        store.basis.build("weighted", "weighted")
        store.basis.calibrate("lab", "bulk")
        store.basis.promote("lab@2", alias="paper")
        for basis, method in (("lab@2", "svr"), ("weighted", "weighted"), (simulated.profiles(), "rlm")):
            store.deconvolve("bulk", basis, method=method)
        cellbasis.evaluate.accuracy(cohorts=["bulk"], bases=["lab"], store=store)
        store.dataset.relabel("first", cell_types={"d1_0": "-"})
        store.backup(Path(folder, "compact.duckdb"))
        RELEASED.mkdir(exist_ok=True)
        packed = gzip.compress(Path(folder, "compact.duckdb").read_bytes(), mtime=0)
        (RELEASED / f"{REVISIONS[-1]}.duckdb.gz").write_bytes(packed)


if __name__ == "__main__":
    freeze()

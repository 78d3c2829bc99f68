"""Time one cell type across many runs, beside a bare DuckDB query of the same rows.

Usage: history.py [RUNS]

The runs are simulated: 50 samples each, every one with its own sample sheet, under `blood`.
"""

import sys
import tempfile
import time
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd

import cellbasis
from cellbasis.registry.store.schema import run_records

SAMPLES = 50


def fill(store, count):
    """One real run, then copies of its records."""
    basis = store.basis.load("blood").basis.values
    shares = np.random.default_rng(0).dirichlet(np.ones(basis.shape[1]), SAMPLES)
    values = (basis @ pd.DataFrame(shares.T, basis.columns)).add_prefix("s")
    sheet = pd.DataFrame({"sample": values.columns, "donor": np.arange(SAMPLES) // 2, "day": [0, 7] * (SAMPLES // 2)})
    store.deconvolve(values, samples=sheet, unit="tpm", log="none", method="nnls", permutations=0)
    with store.database.write() as transaction:
        transaction.duckdb.execute(
            f"""INSERT INTO {run_records.name} SELECT r.* REPLACE (
                n AS id, 'study ' || n AS cohort, replace(sheet, '"24"', '"d' || n || '"') AS sheet
            ) FROM run_records r, range(2, {count + 1}) copies(n);
            INSERT INTO run_samples SELECT s.* REPLACE (n AS run_id)
            FROM run_samples s, range(2, {count + 1}) copies(n)"""
        )


def fastest(work):
    times = []
    for _ in range(3):
        start = time.perf_counter()
        rows = len(work())
        times.append(time.perf_counter() - start)
    return min(times), rows


def bare(path):
    with duckdb.connect(path, read_only=True) as connection:
        return connection.sql("SELECT * FROM cell_type_totals WHERE cell_type = 'monocyte'").df()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        store = cellbasis.Store.init(Path(folder, "history.duckdb"))
        fill(store, int(sys.argv[1]) if sys.argv[1:] else 1000)
        floor, _ = fastest(lambda: bare(store.path))
        print(f"{'bare DuckDB':24} {floor:.2f} s")
        for title, filters in (("monocyte", {}), ("monocyte on day 7", {"where": {"day": 7}})):
            seconds, rows = fastest(lambda given=filters: store.runs.estimates(cell_type="monocyte", **given))
            print(f"{title:24} {seconds:.2f} s, {rows:,} rows, {seconds / floor:.1f} times the bare query")

"""Stores in the formats of earlier releases. Running this file keeps one in today's format, for later releases."""

import gzip
import tempfile
from pathlib import Path

import duckdb

import cellbasis
import simulated
from cellbasis import Store
from cellbasis.migrations import REVISIONS

RELEASED = Path(__file__).parent / "registry" / "released"
FORMATS = ["0001", *sorted(path.name.partition(".")[0] for path in RELEASED.glob("*.duckdb.gz"))]


def released(revision, path):
    """A filled store as a release wrote it. Format 0001 is 0002 without the service's tables."""
    path.write_bytes(gzip.decompress((RELEASED / f"{max(revision, '0002')}.duckdb.gz").read_bytes()))
    if revision == "0001":
        with duckdb.connect(path) as connection:
            connection.execute("DROP TABLE tokens; DROP TABLE jobs; UPDATE alembic_version SET version_num = '0001'")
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

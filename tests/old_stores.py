"""Stores in the formats of earlier releases. Running this file keeps one in today's format, for later releases."""

import gzip
import tempfile
from pathlib import Path

import duckdb
import pandas as pd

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
        store.basis.build("lab", "immunostates")
        store.basis.build("weighted", "weighted")
        store.basis.calibrate("lab", "bulk")
        store.basis.promote("lab@2", alias="paper")
        for basis, method in (("lab@2", "svr"), ("weighted", "weighted"), (simulated.profiles(), "rlm")):
            store.deconvolve("bulk", basis, method=method)
        cellbasis.evaluate.accuracy(cohorts=["bulk"], bases=["lab"], store=store)
        store.dataset.relabel("first", cell_types={"d1_0": "-"})
        _use_later_features(store)
        store.backup(Path(folder, "compact.duckdb"))
        RELEASED.mkdir(exist_ok=True)
        packed = gzip.compress(Path(folder, "compact.duckdb").read_bytes(), mtime=0)
        (RELEASED / f"{REVISIONS[-1]}.duckdb.gz").write_bytes(packed)


def _use_later_features(store):
    values, shares = simulated.mixtures(60)
    sheet = pd.DataFrame(
        {"sample": values.columns, "volunteer": [f"V{n // 2:04}" for n in range(12)], "arm": list("aabb") * 3}
    )
    values.columns = sheet["sample"] = shares.index = "visit " + values.columns
    read = {"unit": "tpm", "log": "none"}
    store.donor_column("volunteer")
    store.cohort.add(values.iloc[:, :8], "pilot", samples=sheet, **read)
    store.deconvolve("pilot", "lab", method="nnls")
    store.cohort.add(values.iloc[:, 8:], "pilot", samples=sheet, append=True, **read)
    store.cohort.annotate("pilot", measured=shares.rename_axis("sample").reset_index())
    store.cohort.rename("pilot", "trial")
    store.cohort.edit("trial", description="Simulated")
    store.cohort.set_aside("trial", "visit m11", "degraded")
    cellbasis.compare(4, "arm", store=store)
    store.deconvolve(values.iloc[:, :2], "lab", method="nnls", **read)
    store.basis.import_(simulated.profiles(), "given", unit="tpm")
    store.basis.retire("given")
    store.runs.label(1, "Figure 1")
    store.erase(donors="V0000", yes=True)


if __name__ == "__main__":
    freeze()

"""How long a rebuild takes at the size of Vallania et al., from nothing and after one more dataset.

The datasets are those that store_scale.py simulates: 165 of them, with 6,160 samples × 20,000 genes in all. Times are
of the whole command. The peer is reading the same values from the same store, which any full rebuild must do.

    python benchmarks/update_speed.py
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import duckdb
from store_scale import DATASETS, add_dataset

from cellbasis import Store


def command(store: Store, *words: str) -> str:
    start = time.perf_counter()
    program = Path(sys.executable).with_name("cellbasis")
    with subprocess.Popen([program, "--store", store.path, "basis", *words], stderr=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"basis {' '.join(words)} failed.")
    seconds, processor = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
    return f"{seconds:.1f} s ({processor:.1f} s of processor time, {usage.ru_maxrss / 1e6:.1f} GB)"


def forget_summaries(store: Store) -> None:
    with duckdb.connect(store.path) as connection:
        connection.execute("DELETE FROM dataset_summaries")


def measure(store: Store) -> None:
    for number in range(4):
        add_dataset(store, number)
    store.basis.build("simulated")
    for number in range(4, DATASETS):
        add_dataset(store, number)
    forget_summaries(store)
    print(f"Rebuild of {DATASETS} datasets:", command(store, "rebuild", "simulated"))
    store.basis.promote("simulated@2")
    add_dataset(store, DATASETS)
    print("Rebuild after one more:", command(store, "rebuild", "simulated"))
    forget_summaries(store)
    store.basis.build("afresh")
    updated, afresh = (store.basis.load(ref).basis.content_hash for ref in ("simulated@3", "afresh"))
    print("The same as from nothing:", updated == afresh)
    start = time.perf_counter()
    for name in store.dataset.list()["name"]:
        store.dataset.load(name)
    print(f"Reading every dataset: {time.perf_counter() - start:.1f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        measure(Store.init(Path(folder) / "simulated.duckdb"))

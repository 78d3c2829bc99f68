"""How the store scales, on simulated data: adding datasets, rebuilding, and reading one run among many.

Size 1 is that of Vallania et al.: 165 datasets, 6,160 samples × 20,000 genes, 42 platforms, 20 cell types.
Size 10 needs about 6 GB of disk and 8 GB of memory. Seconds are those of the processor.

    python benchmarks/store_scale.py 0.1 1 10
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd

from cellbasis import Store

DATASETS, SAMPLES, GENES, PLATFORMS = 165, 6160, 20_000, 42
TYPES = [
    *("CD4 T cell", "CD8 T cell", "gamma delta T cell", "classical monocyte", "CD16 monocyte", "M0 macrophage"),
    *("M1 macrophage", "M2 macrophage", "CD56bright NK cell", "CD56dim NK cell", "naive B cell", "memory B cell"),
    *("plasma cell", "myeloid dendritic cell", "plasmacytoid dendritic cell", "hematopoietic progenitor"),
    *("mast cell", "neutrophil", "eosinophil", "basophil"),
]
NAMES = pd.Index([f"SIM{number}" for number in range(GENES)])
PROFILES = np.random.default_rng(0).normal(6, 1.5, (GENES, 1)) + np.zeros(len(TYPES))
for place in range(len(TYPES)):
    PROFILES[place * 50 : (place + 1) * 50, place] += 3


def timed(work, *arguments, **options):
    start = time.process_time()
    work(*arguments, **options)
    return time.process_time() - start


def add_dataset(store, number):
    """Seconds that one simulated dataset takes to add."""
    rng, platform = np.random.default_rng([1, number]), number % PLATFORMS
    count = SAMPLES * (number + 1) // DATASETS - SAMPLES * number // DATASETS
    types = (5 * number + np.arange(count) % 5) % len(TYPES)
    logs = PROFILES[:, types] + np.random.default_rng([2, platform]).normal(0, 0.5, (GENES, 1))
    names = [f"d{number}_{sample}" for sample in range(count)]
    values = pd.DataFrame(2 ** (logs + rng.normal(0, 0.5, logs.shape)), NAMES, names)
    sheet = pd.DataFrame({"sample": names, "cell_type": np.array(TYPES)[types]})
    options = {"samples": sheet, "platform": f"platform {platform}", "unit": "intensity", "log": "none"}
    return timed(store.dataset.add, values, f"d{number}", **options)


def rebuild(store):
    """Seconds and peak gigabytes of the whole command."""
    command = [Path(sys.executable).with_name("cellbasis"), "--store", store.path, "basis", "rebuild", "simulated"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    seconds = usage.ru_utime + usage.ru_stime
    if status or store.basis.load("simulated@latest").version != 2:
        sys.exit("The rebuild failed.")
    return seconds, usage.ru_maxrss / 1e6


def measure(size, folder):
    store, count = Store.init(folder / f"{size}.duckdb"), round(DATASETS * size)
    adds = [add_dataset(store, number) for number in range(4)]
    store.basis.build("simulated", "immunostates")
    adds += [add_dataset(store, number) for number in range(4, count)]
    seconds, gigabytes = rebuild(store)
    samples, tenth = store.dataset.list()["n_samples"].sum(), max(4, count // 10)
    store.path.unlink()
    return {
        "size": size,
        "samples": samples,
        "add, first tenth (s)": statistics.mean(adds[1 : tenth + 1]),
        "add, last tenth (s)": statistics.mean(adds[-tenth:]),
        "rebuild (s)": seconds,
        "rebuild (GB)": gigabytes,
        "s per 1,000 samples": 1000 * seconds / samples,
        "GB per 1,000 samples": 1000 * gigabytes / samples,
    }


def read_one_run(folder, runs=250, samples=1000):
    store, rng = Store.init(folder / "runs.duckdb"), np.random.default_rng(3)
    basis = pd.DataFrame(2 ** PROFILES[:1000:20], NAMES[:1000:20], TYPES)
    store.basis.import_(basis, "simulated")
    for _ in range(runs):
        mixtures = basis @ pd.DataFrame(rng.dirichlet(np.ones(len(TYPES)), samples).T, TYPES).add_prefix("s")
        store.deconvolve(mixtures, "simulated", method="lm", permutations=0, unit="intensity", log="none")

    def plain_duckdb(run):
        with duckdb.connect(store.path, read_only=True) as connection:
            connection.execute("SELECT * FROM estimates WHERE run_id = ?", [run]).df()

    chosen = rng.integers(1, runs + 1, 20).tolist()
    ours, peer = (statistics.median(timed(read, run) for run in chosen) for read in (store.runs.export, plain_duckdb))
    total = store.sql("SELECT count(*) FROM estimates").iloc[0, 0]
    print(f"One run among {total:,} estimates: {ours:.3f} s, {ours / peer:.1f}× a bare DuckDB query of the view.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sizes", nargs="*", type=float, default=[0.1, 1])
    sizes = parser.parse_args().sizes
    with tempfile.TemporaryDirectory() as scratch:
        table = pd.DataFrame([measure(size, Path(scratch)) for size in sizes])
        print(table.to_string(index=False, float_format="{:.3g}".format), flush=True)
        read_one_run(Path(scratch))

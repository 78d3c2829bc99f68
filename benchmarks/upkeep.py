"""Erasing and importing, as multiples of deconvolving a stored cohort; and what a run on a file adds to the store.

Usage: upkeep.py [SAMPLES]

The store holds one cohort and runs on two other files, each 19,000 genes of simulated blood. Times are those of the
processor, for the whole command.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from cellbasis.core.biology import HUMAN
from cellbasis.registry.versions.supplied import built_in

GENES = 19_000
READ = ("--unit", "tpm", "--log", "none")


def write_cohort(seed, samples):
    rng, markers = np.random.default_rng(seed), built_in("blood").values
    others = pd.Index(HUMAN.genes.table["symbol"].to_pylist()).difference(markers.index)
    others = others[: GENES - len(markers)]
    mixed = markers.to_numpy() @ rng.dirichlet(np.ones(markers.shape[1]), samples).T
    levels = np.vstack([mixed, rng.lognormal(2, 1.5, (len(others), 1)).repeat(samples, axis=1)])
    names = [f"S{seed}-{number}" for number in range(samples)]
    values = pd.DataFrame(levels * rng.lognormal(0, 0.2, levels.shape), [*markers.index, *others], names)
    (1e6 * values / values.sum()).round(3).rename_axis("gene").to_csv(f"{seed}.tsv", sep="\t")


def measured(store, *arguments):
    path = Path(store)
    size = path.stat().st_size if path.exists() else 0
    command = [Path(sys.executable).with_name("cellbasis"), "--store", store, *arguments]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{' '.join(arguments)} failed.")
    grown = (path.stat().st_size - size) / 1e6
    return {"seconds": usage.ru_utime + usage.ru_stime, "GB": usage.ru_maxrss / 1e6, "MB added": grown}


def main(samples):
    for seed in (1, 2, 3):
        subprocess.run([sys.executable, __file__, str(samples), str(seed)], check=True)  # a child inherits our peak
    for store in ("ours.duckdb", "other.duckdb"):
        measured(store, "init")
    rows = {
        "cohort add": measured("ours.duckdb", "cohort", "add", "1.tsv", "--name", "big", *READ),
        "deconvolve the cohort": measured("ours.duckdb", "deconvolve", "big"),
        "deconvolve a file": measured("ours.duckdb", "deconvolve", "2.tsv", *READ),
        "deconvolve another": measured("ours.duckdb", "deconvolve", "3.tsv", *READ),
        "import": measured("other.duckdb", "import", "ours.duckdb"),
        "erase": measured("ours.duckdb", "erase", "--sample", "S1-7", "--yes"),
    }
    table = pd.DataFrame(rows).T
    print(table.assign(ratio=table["seconds"] / table["seconds"]["deconvolve the cohort"]).round(2).to_string())


if __name__ == "__main__":
    if len(sys.argv) > 2:
        write_cohort(int(sys.argv[2]), int(sys.argv[1]))
    else:
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            main(int(sys.argv[1]) if sys.argv[1:] else 1000)

"""The weighted method against our svr in the same run, and the weighted builder on a simulated compendium.

    python benchmarks/weighted.py ../shared/data

Times are CPU time on one core. Exits 1 if a target is missed.
"""

import argparse
import sys
import time
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
from solvers import seconds

from cellbasis.api.inputs import as_basis
from cellbasis.core.celltypes import CellTypeTree
from cellbasis.core.expression import Expression, Reference
from cellbasis.core.results import Settings
from cellbasis.deconv.runner import run
from cellbasis.ingest.reading.basis import read_basis
from cellbasis.ingest.reading.expression import read_expression
from cellbasis.registry.builders.weighted.builder import WeightedParameters, build_summarised
from cellbasis.registry.builders.weighted.summaries import Summaries

COHORTS = ("newman_gse65133", "newman_gse127813")
SAMPLES = 240
DATASETS, SORTED_SAMPLES, GENES, TYPES_EACH = 165, 6160, 20_000, 5
MOST_SECONDS, MOST_GB = 30, 1.0


def against_svr(data: Path) -> bool:
    bases = {
        "blood": as_basis("blood").basis,
        "immunoStates": read_basis(data / "signatures" / "immunostates.tsv", unit="intensity"),
    }
    met = True
    for cohort in COHORTS:
        real = read_expression(data / "cohorts" / cohort / "expression.tsv.gz")
        for name, basis in bases.items():
            values = real.values[real.values.index.isin(basis.values.index)]
            repeated = np.tile(values, SAMPLES // values.shape[1])
            many = Expression(pd.DataFrame(repeated, values.index).rename(columns=str), real.unit)
            svr, weighted = (
                seconds(lambda: run(many, basis, Settings(method, permutations=0), threads=1), repeats=3)  # noqa: B023
                for method in ("svr", "weighted")
            )
            print(
                f"{name} on {cohort}: {1000 * weighted / SAMPLES:.2f} ms a sample, {weighted / svr:.2f} of svr's time"
            )
            met &= name != "blood" or weighted <= svr  # on a small matrix, the cost of each NumPy call dominates
    return met


def compendium() -> Reference:
    """Half arrays and half RNA-seq. Each study has its own factor for each gene."""
    rng = np.random.default_rng(0)
    types = as_basis("blood").basis.values.columns.to_numpy()
    genes = pd.Index([f"G{number}" for number in range(GENES)])
    logs = rng.normal(2, 2, (GENES, 1)) + 3 * (rng.random((GENES, len(types))) < 0.01)
    datasets = {}
    for number, samples in enumerate(np.array_split(np.arange(SORTED_SAMPLES), DATASETS)):
        held = np.resize(rng.choice(len(types), TYPES_EACH, replace=False), len(samples))
        values = np.exp(logs[:, held] + rng.normal(0, 0.5, (GENES, 1)) + rng.normal(0, 0.3, (GENES, len(held))))
        names, on_arrays = samples.astype(str), number % 2
        table = pd.DataFrame((values + 20 * on_arrays).astype(np.float32), genes.copy(deep=True), names)
        sheet = pd.DataFrame({"cell_type": types[held]}, names)
        datasets[f"study {number}"] = Expression(table, "intensity" if on_arrays else "tpm", sheet)
    return Reference(datasets, CellTypeTree.builtin())


def building() -> bool:
    reference = compendium()
    start = time.process_time()
    build_summarised(Summaries.of(reference), (), WeightedParameters())
    spent = time.process_time() - start
    tracemalloc.start()
    build_summarised(Summaries.of(reference), (), WeightedParameters())
    extra = tracemalloc.get_traced_memory()[1] / 1e9
    print(f"Building from {DATASETS} datasets, {SORTED_SAMPLES:,} × {GENES:,}: {spent:.1f} s, {extra:.2f} GB extra")
    return spent < MOST_SECONDS and extra < MOST_GB


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    sys.exit(not all([against_svr(parser.parse_args().data), building()]))

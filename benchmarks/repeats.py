"""Time and memory of the search for repeated samples, on simulated datasets of 37 samples × 20,000 genes.

Usage: repeats.py [DATASETS]...

Time is also given as a ratio to taking the logarithm of every value, in the same run.
"""

import sys
import time
import tracemalloc

import numpy as np
import pandas as pd

from cellbasis.analysis.qc.repeats import find_repeats
from cellbasis.core.expression import Expression

GENES, SAMPLES, TYPES = 20_000, 37, 20


def simulate(count: int) -> dict[str, Expression]:
    """Three shared factors, such as sex or stimulation, make unrelated samples correlate as real ones do."""
    rng = np.random.default_rng(0)
    genes, names = pd.Index([f"G{at}" for at in range(GENES)]), [f"S{at}" for at in range(SAMPLES)]
    profiles = rng.normal(6, 2, (GENES, 1)) + rng.normal(0, 0.7, (GENES, TYPES))
    factors = rng.normal(0, 0.2, (GENES, 3))
    datasets = {}
    for number in range(count):
        types = rng.choice(rng.choice(TYPES, 3), SAMPLES)
        logs = profiles[:, types] + rng.normal(0, 0.5, (GENES, 1)) + factors @ rng.normal(size=(3, SAMPLES))
        values = np.exp2(logs.astype(np.float32) + 0.3 * rng.standard_normal(logs.shape, np.float32))
        samples = pd.DataFrame({"cell_type": types.astype(str)}, names)
        datasets[f"d{number}"] = Expression(pd.DataFrame(values, genes, names), "intensity", samples)
    return datasets


def measure(count: int) -> None:
    datasets = simulate(count)
    start = time.process_time()
    for data in datasets.values():
        np.log2(data.values)
    middle = time.process_time()
    repeats = find_repeats(datasets)
    seconds = time.process_time() - middle
    tracemalloc.start()
    find_repeats(datasets)
    megabytes = tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()
    ratio = seconds / (middle - start)
    print(
        f"{count * SAMPLES:,} samples: {seconds:.1f} s ({ratio:.0f}×), {megabytes:.0f} MB, {len(repeats)} false alarms"
    )


if __name__ == "__main__":
    for count in map(int, sys.argv[1:] or ["165"]):
        measure(count)

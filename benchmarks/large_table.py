"""Time and peak memory of `cellbasis deconvolve` on large simulated text tables, with no store.

Reading alone is compared with `pyarrow.csv`, which checks nothing, on the smallest table. Each run is a process of
its own, timed in CPU seconds.
Exits 1 if the command takes 2 GB or more, or if its time per sample grows with the number of samples.
"""

import argparse
import os
import subprocess
import sys
import sysconfig
import tempfile
from multiprocessing import Process
from pathlib import Path

GENES = 28_000
MOST_GB = 2.0
MOST_GROWTH = 1.25
COMMAND = Path(sysconfig.get_path("scripts"), "cellbasis")
READERS = (
    "import sys; from cellbasis.ingest.reading.expression import read_expression; read_expression(sys.argv[1])",
    "import sys, pyarrow.csv as csv; "
    "csv.read_csv(sys.argv[1], csv.ReadOptions(block_size=2**24), csv.ParseOptions(delimiter=chr(9)))",
)


def simulate(path: Path, samples: int) -> None:
    """Noisy mixtures of the built-in basis, among other real genes with simulated values, in TPM."""
    import numpy as np
    import pyarrow as pa

    from cellbasis.api.inputs import as_basis
    from cellbasis.core.biology import HUMAN
    from cellbasis.core.options import BUILT_IN

    generator = np.random.default_rng(0)
    markers = as_basis(BUILT_IN).basis.values
    others = HUMAN.genes.lengths.index.difference(markers.index)[: GENES - len(markers)]
    levels = generator.lognormal(2, 1.8, (len(others), 1)).repeat(markers.shape[1], axis=1)
    shares = generator.dirichlet(np.full(markers.shape[1], 2.0), samples).T
    with path.open("w") as table:
        print("gene", *(f"s{sample}" for sample in range(samples)), sep="\t", file=table)
        for gene, profile in zip([*markers.index, *others], np.vstack([markers, levels]), strict=True):
            values = (profile @ shares * generator.lognormal(0, 0.2, samples)).round(3)
            print(gene, "\t".join(pa.array(values).cast(pa.string()).to_pylist()), sep="\t", file=table)


def measure(*command: object) -> tuple[float, float]:
    """CPU seconds and peak GB."""
    environment = {name: value for name, value in os.environ.items() if name != "CELLBASIS_STORE"}
    with tempfile.TemporaryDirectory() as empty:
        child = subprocess.Popen(list(map(str, command)), cwd=empty, env=environment, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(child.pid, 0)
    child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode:
        sys.exit(f"Failed: {' '.join(map(str, command))}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, nargs="+", default=[1000, 10_000])
    sizes = sorted(parser.parse_args().samples)
    results = []
    with tempfile.TemporaryDirectory() as folder:
        table = Path(folder, "table.tsv")
        deconvolve = (COMMAND, "deconvolve", table, "--unit", "tpm", "-o", "estimates.tsv")
        for samples in (10, *sizes):
            # In another process, because a child's peak memory starts at its parent's.
            writer = Process(target=simulate, args=(table, samples))
            writer.start()
            writer.join()
            seconds, peak = measure(*deconvolve)
            if samples not in sizes:  # that run compiled the kernels
                continue
            results.append((seconds / samples, peak))
            print(f"{GENES:,} × {samples:,} ({table.stat().st_size / 1e9:.2f} GB): {seconds:.1f} s, {peak:.2f} GB")
            if samples == sizes[0]:
                ours, peer = (measure(sys.executable, "-c", code, table) for code in READERS)
                print(f"  reading alone: {ours[0]:.1f} s, {ours[1]:.2f} GB")
                print(f"  pyarrow.csv: {peer[0]:.1f} s, {peer[1]:.2f} GB; ratio {ours[0] / peer[0]:.2f}")
    growth = results[-1][0] / results[0][0]
    print(f"Time per sample, largest over smallest: {growth:.2f}")
    sys.exit(int(growth > MOST_GROWTH or max(peak for _, peak in results) >= MOST_GB))


if __name__ == "__main__":
    main()

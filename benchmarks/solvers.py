"""The solvers against their peers in the same run, PERT on 1,000 samples, and how a run grows with its samples.

    python benchmarks/solvers.py ../shared/data

Ours is a whole call of the runner with no permutations, and a peer's is its fit alone, with its default tolerance,
on the same real samples. One-core figures are CPU time. Exits 1 if a target is missed.
"""

import argparse
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from cellbasis.core.basis import Basis
from cellbasis.core.expression import Expression
from cellbasis.core.results import Settings
from cellbasis.deconv.parallel import available_cores
from cellbasis.deconv.preparation import standardised
from cellbasis.deconv.runner import run

COHORTS = {"immunostates": "newman_gse65133", "abis_seq": "monaco_s13_rnaseq"}
PEER_SAMPLES = 6
LEAST_SPEEDUP = {"svr": 150, "rlm": 50}
LEAST_TWO_CORE_GAIN = 1.7
MOST_PERT_SECONDS = 60
MOST_GB = 2.0
MOST_GROWTH = 12


def load(data: Path, name: str) -> tuple[Basis, pd.DataFrame]:
    basis = pd.read_csv(data / "signatures" / f"{name}.tsv", sep="\t", index_col=0)
    cohort = pd.read_csv(data / "cohorts" / COHORTS[name] / "expression.tsv.gz", sep="\t", index_col=0)
    return Basis(basis), cohort.loc[basis.index]


def seconds(work: Callable[[], object], clock: Callable[[], float] = time.process_time, repeats: int = 1) -> float:
    best = np.inf
    for _ in range(repeats):
        start = clock()
        work()
        best = min(best, clock() - start)
    return best


def python_peer(method: str, x: np.ndarray, y: np.ndarray) -> float:
    from sklearn.svm import NuSVR
    from statsmodels.robust.robust_linear_model import RLM

    if method == "rlm":
        return seconds(lambda: [RLM(sample, x).fit() for sample in y], repeats=3) / len(y)
    return seconds(lambda: [NuSVR(kernel="linear", nu=nu).fit(x, s) for s in y for nu in (0.25, 0.5, 0.75)]) / len(y)


def r_peer(method: str, x: np.ndarray, y: np.ndarray) -> float:
    if not shutil.which("Rscript"):
        return np.nan
    with tempfile.TemporaryDirectory() as folder:
        np.savetxt(f"{folder}/x", x)
        np.savetxt(f"{folder}/y", np.tile(y, (5 if method == "rlm" else 1, 1)))
        command = ["Rscript", str(Path(__file__).with_suffix(".R")), method, f"{folder}/x", f"{folder}/y"]
        done = subprocess.run(command, capture_output=True, text=True)
    return float(done.stdout) if done.returncode == 0 else np.nan


def against_peers(method: str, name: str, basis: Basis, cohort: pd.DataFrame) -> bool:
    samples = cohort.to_numpy()[:, :PEER_SAMPLES]
    many = Expression(pd.DataFrame(np.tile(samples, 600_000 // samples.size), cohort.index), "tpm")
    settings, count = Settings(method, permutations=0), many.values.shape[1]
    run(many.select(many.values.columns[:1]), basis, settings)  # compiles, or loads the cache
    ours = seconds(lambda: run(many, basis, settings, threads=1), repeats=2) / count
    one, two = (seconds(lambda n=n: run(many, basis, settings, threads=n), time.perf_counter, 2) for n in (1, 2))
    x, y = standardised(basis.values.to_numpy(), samples.T)
    if method == "rlm":
        x = np.column_stack([x, np.ones(len(x))])
    python, r = python_peer(method, x, y), r_peer(method, x, y)
    peers = ("NuSVR", "e1071") if method == "svr" else ("RLM", "MASS::rlm")
    print(
        f"{method} on {name} ({' × '.join(map(str, basis.values.shape))}): {1e3 * ours:.2f} ms a sample; "
        f"{peers[0]} {1e3 * python:.1f} ms ({python / ours:.0f}×); "
        + (f"{peers[1]} {1e3 * r:.1f} ms ({r / ours:.0f}×); " if np.isfinite(r) else f"{peers[1]} not installed; ")
        + f"{one / two:.2f}× on two cores"
    )
    scales = method != "svr" or available_cores() < 2 or one / two >= LEAST_TWO_CORE_GAIN
    return python / ours >= LEAST_SPEEDUP[method] and scales


def pert(name: str, basis: Basis) -> bool:
    generator = np.random.default_rng(0)
    genes, types = basis.values.shape
    truth = generator.dirichlet(np.ones(types), 1000)
    mixed = Expression((basis.values @ truth.T).mul(generator.lognormal(0, 0.5, genes), axis=0), "tpm")
    run(mixed.select(mixed.values.columns[:8]), basis, Settings("pert"))
    start = time.perf_counter()
    result = run(mixed, basis, Settings("pert"))
    elapsed = time.perf_counter() - start
    ours, nnls = (np.abs(r.proportions.to_numpy() - truth).max() for r in (result, run(mixed, basis, Settings("nnls"))))
    print(f"pert on {name}, 1,000 simulated samples: {elapsed:.1f} s; largest error {ours:.4f} (nnls {nnls:.2f})")
    return elapsed < MOST_PERT_SECONDS and ours < 0.01


def whole_table(data: Path, protocol: str, samples: int) -> tuple[float, float]:
    """Seconds and the process's peak GB for svr on 20,000 genes in float32, with p-values under `standard`."""
    basis, cohort = load(data, "immunostates")
    generator = np.random.default_rng(0)
    values = generator.standard_exponential((20_000, samples), np.float32)
    values *= 100
    values[: len(cohort)] = cohort.to_numpy() @ generator.dirichlet(np.ones(cohort.shape[1]), samples).T
    genes = [*cohort.index, *(f"other {i}" for i in range(len(values) - len(cohort)))]
    expression = Expression(pd.DataFrame(values, genes, copy=False), "intensity")
    run(expression.select(expression.values.columns[:1]), basis)
    settings = Settings(protocol=protocol, permutations=0 if protocol == "vallania" else None)
    elapsed = seconds(lambda: run(expression, basis, settings), time.perf_counter)
    return elapsed, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6)


def growth(data: Path, protocol: str) -> bool:
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        (small, _), (large, peak) = (pool.submit(whole_table, data, protocol, n).result() for n in (1000, 10_000))
    print(f"svr under {protocol}, 20,000 genes: 1,000 samples {small:.1f} s; 10,000 {large:.1f} s and {peak:.2f} GB")
    return peak < MOST_GB and large / small < MOST_GROWTH


def main() -> None:
    parts = ["peers", "pert", "growth"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder that holds signatures/ and cohorts/")
    parser.add_argument("--only", choices=parts)
    arguments = parser.parse_args()
    wanted = [arguments.only] if arguments.only else parts
    inputs, met = {name: load(arguments.data, name) for name in COHORTS}, []
    if "growth" in wanted:  # first, since a child inherits its parent's peak memory
        met += [growth(arguments.data, protocol) for protocol in ("standard", "vallania")]
    if "peers" in wanted:
        with threadpool_limits(1):
            met += [against_peers(method, name, *inputs[name]) for method in LEAST_SPEEDUP for name in inputs]
    if "pert" in wanted:
        met += [pert(name, basis) for name, (basis, _) in inputs.items()]
    sys.exit(0 if all(met) else "A target was missed.")


if __name__ == "__main__":
    main()

"""The service under load on loopback: clients read and submit while the command line ingests. Data are simulated.

Each client has a named token, and never pauses. In each round it uploads a cohort, deconvolves it, downloads the
result and reads six other addresses. Exits 1 on any error, or if anything that was acknowledged is not in the store.
A lone client does the same rounds first, so that its reads too follow a change and cannot come from the cache.
"""

import argparse
import io
import subprocess
import sys
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import requests

from cellbasis import Store

COMMAND = [sys.executable, "-c", "from cellbasis.cli.main import main; main()"]
SAMPLES = 12
LONE_ROUNDS = 5
READ_OPTIONS = {"unit": "tpm", "log": "none"}
READS = ("/api/runs", "/api/datasets", "/api/status", "/api/log", "/history", "/matrices")

Timings = defaultdict[str, list[float]]


def noisy(values: pd.DataFrame, generator: np.random.Generator) -> pd.DataFrame:
    return (values * generator.lognormal(0, 0.2, values.shape)).round(2)


class Client:
    def __init__(self, address: str, token: str, timings: Timings) -> None:
        self.address, self.timings, self.session = address, timings, requests.Session()
        self.session.trust_env = False
        self.session.headers["Authorization"] = f"Bearer {token}"

    def call(self, kind: str, method: str, path: str, **options: Any) -> requests.Response:
        start = time.perf_counter()
        response = self.session.request(method, self.address + path, timeout=300, **options)
        self.timings[kind].append(time.perf_counter() - start)
        response.raise_for_status()
        return response

    def round(self, profiles: pd.DataFrame, name: str, seed: list[int]) -> tuple[int, pd.DataFrame]:
        """The run that the service acknowledged, and the table that it gave."""
        generator = np.random.default_rng(seed)
        mixed = profiles @ generator.dirichlet(np.ones(profiles.shape[1]), SAMPLES).T
        content = noisy(mixed.add_prefix(f"{name}-"), generator).to_csv().encode()
        upload = self.call("upload", "POST", "/api/uploads?name=cohort.csv", data=content).json()["id"]
        start = time.perf_counter()
        job = self.call("submit a job", "POST", "/api/runs", json={"data": upload, **READ_OPTIONS}).json()
        while job["state"] in ("queued", "running"):
            time.sleep(0.25)
            job = self.call("poll a job", "GET", f"/api/jobs/{job['id']}").json()
        self.timings["whole job, with its wait in the queue"].append(time.perf_counter() - start)
        if job["state"] != "done":
            raise RuntimeError(job["error"])
        run = job["record"]["run_id"]
        table = self.call("download", "GET", f"/api/runs/{run}/tables/estimates.parquet").content
        for path in READS:
            self.call("read JSON" if path.startswith("/api") else "read a page", "GET", path)
        return run, pd.read_parquet(io.BytesIO(table)).set_index("sample")


def ingest(store: Store, profiles: pd.DataFrame, stop: threading.Event, timings: Timings) -> list[str]:
    """Add datasets from the command line, one after another, until told to stop."""
    added, values, sheet = [], store.path.with_name("sorted.csv"), store.path.with_name("sheet.csv")
    for number in count():
        types = profiles.columns.repeat(3)
        names = [f"d{number}-{place}" for place in range(len(types))]
        noisy(profiles[types].set_axis(names, axis=1), np.random.default_rng(number)).to_csv(values)
        pd.DataFrame({"sample": names, "cell_type": types}).to_csv(sheet, index=False)
        arguments = ["dataset", "add", values, "--samples", sheet, "--name", f"d{number}", "--unit=tpm", "--log=none"]
        start = time.perf_counter()
        subprocess.run([*COMMAND, "--store", store.path, *arguments], check=True, capture_output=True)
        timings["`dataset add` on the command line"].append(time.perf_counter() - start)
        added.append(f"d{number}")
        if stop.is_set():
            break
    return added


@contextmanager
def served(store: Store) -> Iterator[str]:
    command = [*COMMAND, "--store", str(store.path), "serve", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().partition("/?")[0]
        finally:
            server.terminate()


def benchmark(store: Store, clients: int, rounds: int, seconds: float) -> bool:
    profiles = store.basis.load("blood").basis.values
    tokens = {f"client{number}": store.tokens.add(f"client{number}") for number in range(clients)}
    timings: Timings = defaultdict(list)
    acknowledged: list[tuple[str, int, pd.DataFrame]] = []

    def work(number: int, name: str) -> None:
        client = Client(address, tokens[name], timings)
        for turn in range(rounds):
            if time.perf_counter() - start < seconds:
                acknowledged.append((name, *client.round(profiles, name, [number, turn])))

    with served(store) as address, ThreadPoolExecutor(clients + 1) as pool:
        alone: Timings = defaultdict(list)
        for turn, times in enumerate([defaultdict(list), *[alone] * LONE_ROUNDS]):  # the first loads libraries
            warm = Client(address, tokens["client0"], times).round(profiles, "client0", [clients, turn])
            acknowledged.append(("client0", *warm))
        stop, start = threading.Event(), time.perf_counter()
        ingesting = pool.submit(ingest, store, profiles, stop, timings)
        errors = [task.exception() for task in [pool.submit(work, *client) for client in enumerate(tokens)]]
        elapsed = time.perf_counter() - start
        stop.set()
        added = ingesting.result()

    owners = store.runs.list().set_index("run_id")["created_by"]
    lost = sorted(set(added) - set(store.dataset.list()["name"]))
    for name, run, table in acknowledged:
        if (
            owners.get(run) != name
            or not table.index[0].startswith(f"{name}-")
            or not table.equals(store.runs.export(run))
        ):
            lost.append(f"run {run}")
    faults = [*filter(None, errors), *store.verify()]
    if len(owners) != len({run for _, run, _ in acknowledged}) or len(owners) != len(acknowledged):
        faults.append(f"{len(owners)} runs are stored, and {len(acknowledged)} were acknowledged")
    print("| Request | Count | One client (ms) | Median (ms) | 95th percentile (ms) | Times one client's |")
    print("|---|--:|--:|--:|--:|--:|")
    for kind in dict.fromkeys([*alone, *timings]):
        quiet = f"{1000 * np.median(alone[kind]):,.0f}" if kind in alone else ""
        median, high = 1000 * np.percentile(timings[kind] or np.nan, [50, 95])
        ratio = f"{high / (1000 * np.median(alone[kind])):.1f}" if kind in alone else ""
        print(f"| {kind} | {len(timings[kind]):,} | {quiet} | {median:,.0f} | {high:,.0f} | {ratio} |")
    made = len(acknowledged) - LONE_ROUNDS - 1
    print(f"\n{clients} clients made {made} runs in {elapsed:.0f} s, beside {len(added)} new datasets.")
    print(f"Errors: {faults or 'none'}. Lost: {lost or 'nothing'}.")
    return not faults and not lost


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clients", type=int, default=20)
    parser.add_argument("--rounds", type=int, default=3, help="for each client")
    parser.add_argument("--seconds", type=float, default=120, help="no round starts after this")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(
            not benchmark(Store.init(Path(folder, "lab.duckdb")), options.clients, options.rounds, options.seconds)
        )

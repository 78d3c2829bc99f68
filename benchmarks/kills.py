"""Whether a store survives a writer that is killed or runs out of disk, for every verb that writes. POSIX only.

    python benchmarks/kills.py --kills 1000 --full-disks 100 --writers 8

Each verb runs on a small simulated store up to its first write, and is forked there once for every trial. A timer
ends the child at a random moment of its writing, by a signal that it does not handle. The timer counts processor time,
so a busy machine does not move the kills. A limit on file size stands in for a full disk.

After each trial the store must open for writing, every table must be exactly as before the verb or as after it, and
every seal and the log's chain must hold. Any other outcome ends the script with an error.
"""

import argparse
import json
import os
import resource
import shutil
import signal
import sys
import tempfile
import time
import traceback
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd

import cellbasis
from cellbasis import Store
from cellbasis.core.hashing import seal_of
from cellbasis.core.messages import CellbasisError, StoreError
from cellbasis.migrations import REVISIONS
from cellbasis.registry.store import log, schema
from cellbasis.registry.store.database import Database

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))
import simulated
from old_stores import released

READ = {"unit": "tpm", "log": "none"}
QUICK = {"method": "lm", "permutations": 0}
CELLS, LABELS = simulated.sorted_cells(9)
BULK, SHARES = simulated.mixtures(59)
SHEET = pd.DataFrame({"sample": BULK.columns, "donor": [f"P{n // 2:04}" for n in range(12)], "arm": list("aabb") * 3})


def compare(store):
    """A comparison that cannot be recorded still gives its answer, and says so in a note."""
    found = cellbasis.comparison(1, "arm", store=store)
    if found.analysis_id is None:
        assert "was not recorded" in found.notes[-1]
        raise StoreError(found.notes[-1])


VERBS = {
    "dataset add": lambda store: store.dataset.add(CELLS, "new", samples=LABELS, **READ),
    "dataset append": lambda store: store.dataset.add(CELLS, "first", samples=LABELS, append=True, **READ),
    "dataset replace": lambda store: store.dataset.add(CELLS, "first", samples=LABELS, replace=True, **READ),
    "dataset relabel": lambda store: store.dataset.relabel("first", labels={"B cell": "naive B cell"}),
    "dataset set-aside": lambda store: store.dataset.set_aside("first", "d1_0"),
    "dataset restore": lambda store: store.dataset.restore("spare", "d2_0"),
    "dataset edit": lambda store: store.dataset.edit("first", platform="GPL1", citation="Simulated"),
    "dataset rename": lambda store: store.dataset.rename("first", "one"),
    "dataset retire": lambda store: store.dataset.retire("first"),
    "dataset remove": lambda store: store.dataset.remove("spare"),
    "cohort add": lambda store: store.cohort.add(BULK, "new", **READ),
    "cohort append": lambda store: store.cohort.add(BULK.add_prefix("new "), "bulk", append=True, **READ),
    "cohort replace": lambda store: store.cohort.add(BULK, "bulk", replace=True, **READ),
    "cohort clear": lambda store: store.cohort.clear("bulk", columns="arm"),
    "dataset revert": lambda store: store.dataset.revert("spare"),
    "cohort annotate": lambda store: store.cohort.annotate("bulk", measured=SHARES.reset_index()),
    "cohort rename": lambda store: store.cohort.rename("bulk", "trial"),
    "cohort reinstate": lambda store: store.cohort.reinstate("spare"),
    "cohort remove": lambda store: store.cohort.remove("spare"),
    "basis import": lambda store: store.basis.import_(simulated.profiles(), "new", unit="tpm"),
    "basis build": lambda store: store.basis.build("new"),
    "basis rebuild": lambda store: store.basis.rebuild("lab"),
    "basis extend": lambda store: store.basis.extend("given", "spare"),
    "basis calibrate": lambda store: store.basis.calibrate("given", "bulk"),
    "basis promote": lambda store: store.basis.promote("lab@1", alias="paper"),
    "basis rename": lambda store: store.basis.rename("lab", "ours"),
    "basis retire": lambda store: store.basis.retire("lab"),
    "basis remove": lambda store: store.basis.remove("given"),
    "deconvolve": lambda store: store.deconvolve(BULK, "lab", **QUICK, **READ),
    "evaluate": lambda store: cellbasis.evaluate.accuracy(cohorts=["bulk"], bases=["lab"], methods=["lm"], store=store),
    "compare": compare,
    "types add": lambda store: store.types.add("gate 9", "NK cell"),
    "donor-column": lambda store: store.donor_column("volunteer"),
    "token add": lambda store: store.tokens.add("bench"),
    "import": lambda store: store.import_("theirs.duckdb", prefix="their-"),
    "erase": lambda store: store.erase(donors="P0001", samples="d1_3", yes=True),
    "upgrade": lambda store: store.upgrade(),
}
FORKED_AT_ONCE = ("import",)
"""By its first write it has another store open, whose threads a child would lack."""

# What differs each time that a verb runs. Summaries are a cache, which a build may fill before it ends.
CONTENT = """
    SELECT 'SELECT ''' || table_name || ''', count(*), sum(hash(' || string_agg('"' || column_name || '"', ', ')
        || ')) FROM ' || table_name
    FROM duckdb_columns WHERE table_name IN (SELECT table_name FROM duckdb_tables) AND table_name != 'dataset_summaries'
    AND column_name NOT IN ('created_at', 'seal', 'previous_seal', 'entry_seal', 'secret_hash') GROUP BY table_name"""


def fill(path):
    store = Store.init(path)
    simulated.add_sorted(store, "first", 1)
    simulated.add_cohort(store, samples=SHEET)
    store.basis.build("lab")
    store.deconvolve("bulk", "lab", **QUICK)
    return store


def add_spares(store):
    simulated.add_sorted(store, "spare", 2)
    store.dataset.set_aside("spare", "d2_0")
    simulated.add_cohort(store, "spare", seed=51)
    store.cohort.retire("spare")
    store.basis.import_(simulated.profiles(), "given", unit="tpm")


def content(database):
    """A hash of every table, once the seals have been checked."""
    with database.locked(), database.connect(read_only=False) as transaction:
        if database.revision(transaction) == REVISIONS[-1]:
            assert log.chain_fault(transaction) is None
            sealed = [table for table in schema.metadata.tables.values() if "seal" in table.c]
            assert all(row["seal"] == seal_of(row) for table in sealed for row in transaction.rows(table.select()))
        queries = [query for (query,) in transaction.duckdb.execute(CONTENT).fetchall()]
        return sorted(transaction.duckdb.execute(" UNION ALL ".join(queries)).fetchall())


class Trials:
    """One verb, interrupted again and again. The parent never gets past `fork_all`, and only children write."""

    class Over(BaseException):
        pass

    class InChild(Exception):
        pass

    def __init__(self, name, template, kills, full_disks, rng):
        self.name, self.template, self.rng = name, template, rng
        self.wanted = {"kills": kills, "full disks": full_disks}
        self.outcomes = {trial: Counter() for trial in self.wanted}
        self.folder = Path("trial").resolve()
        self.path = self.folder / "store.duckdb"
        self.has_forked = self.is_child = False
        self.seconds, self.first_write, self.last_write = 0.0, None, None

    def run(self):
        self.restore()
        real_lock = Database.locked

        @contextmanager
        def locked(database, *, shared=False):
            writes = database.path == self.path and not shared
            if not self.has_forked and writes:
                with suppress(self.InChild):
                    self.fork_all()
            if self.is_child and writes and self.first_write is None:
                self.first_write = time.process_time()
                signal.setitimer(signal.ITIMER_PROF, self.seconds)
            with real_lock(database, shared=shared):
                yield
            if writes:
                self.last_write = time.process_time()

        with suppress(self.Over), patch.object(Database, "locked", locked):
            if self.name in FORKED_AT_ONCE:
                with suppress(self.InChild):
                    self.fork_all()
            try:
                VERBS[self.name](Store(self.path))
            except Exception as error:
                if not self.is_child:
                    raise
                if not isinstance(error, CellbasisError):
                    traceback.print_exc()
                os._exit(2 if isinstance(error, CellbasisError) else 1)
            assert self.is_child, f"{self.name} wrote nothing"
            os.write(self.pipe, str(self.last_write - self.first_write).encode())
            os._exit(0)
        return self.outcomes

    def fork_all(self):
        self.has_forked = True
        database = Database(self.path)
        before = content(database)
        code, writing_time = self.fork()
        after = content(database)
        assert code == 0 and after != before and Store(self.path).verify() == [], self.name
        for trial, outcomes in self.outcomes.items():
            while outcomes.total() < self.wanted[trial]:
                if trial == "kills":
                    code, _ = self.fork(seconds=self.rng.uniform(1e-4, writing_time))
                else:
                    code, _ = self.fork(largest_file=int(10 ** self.rng.uniform(2, 6.5)))
                assert code in (0, -signal.SIGPROF if trial == "kills" else 2), f"{self.name} exited with {code}"
                found = content(database)
                assert found == after or (found == before and code), f"{self.name} left a third state, or lost a write"
                if code or trial == "full disks":
                    outcomes["after" if found == after else "before"] += 1
        raise self.Over

    def fork(self, seconds=0.0, largest_file=resource.RLIM_INFINITY):
        """Gives the child's exit code, and how long it wrote for."""
        self.restore()
        ours, self.pipe = os.pipe()
        child = os.fork()
        if not child:
            self.is_child, self.seconds = True, seconds
            resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file, resource.RLIM_INFINITY))
            raise self.InChild
        os.close(self.pipe)
        with os.fdopen(ours) as said:
            return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), float(said.read() or 0)

    def restore(self):
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir()
        shutil.copy(self.template, self.path)


def write_at_once(store, writers):
    """Each writer stores a matrix under one name and records a run, beside two readers."""

    def write(seed):
        store.basis.import_(simulated.profiles() * (1 + seed), "many", unit="tpm")
        store.deconvolve(simulated.mixtures(seed)[0], "lab", **QUICK, **READ)

    def read(_):
        for _ in range(writers):
            assert len(store.runs.export(int(store.runs.list()["run_id"].max()))) == 12

    children = []
    for seed, work in enumerate([write] * writers + [read] * 2):
        children.append(os.fork())
        if not children[-1]:
            try:
                work(seed)
                os._exit(0)
            finally:
                traceback.print_exc()
                os._exit(1)
    assert [os.waitpid(child, 0)[1] for child in children] == [0] * len(children)
    versions, runs = store.basis.list("many")["version"].tolist(), len(store.runs.list()) - 1
    assert versions == list(range(1, writers + 1)) and runs == writers and store.verify() == []
    return {"landed": len(versions) + runs}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("verbs", nargs="*", default=list(VERBS), help="Default: all.")
    for option, default in (("--kills", 100), ("--full-disks", 35), ("--writers", 8)):
        parser.add_argument(option, type=int, default=default)
    asked = parser.parse_args()
    rng, totals = np.random.default_rng(0), {"kills": Counter(), "full disks": Counter()}
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        tempfile.tempdir = folder  # so that what killed children leave goes with it
        store = fill("template.duckdb")
        if set(asked.verbs) - {"dataset append", "erase", "upgrade"}:
            add_spares(store)
        released("0002", Path("theirs.duckdb"))
        for place, name in enumerate(asked.verbs):
            shares = [len(range(place, total, len(asked.verbs))) for total in (asked.kills, asked.full_disks)]
            outcomes = Trials(name, "theirs.duckdb" if name == "upgrade" else store.path, *shares, rng).run()
            print(name, json.dumps(outcomes), file=sys.stderr, flush=True)
            totals = {trial: totals[trial] + outcomes[trial] for trial in totals}
        print(json.dumps(totals | {"simultaneous writes": write_at_once(store, asked.writers)}))


if __name__ == "__main__":
    main()

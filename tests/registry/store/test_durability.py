"""Real processes that are killed, run out of disk, or write all at once.

CELLBASIS_TEST_KILLS sets how many kills. CELLBASIS_TEST_SMALL_DISK names a folder on a small file system of its own,
which the full-disk test then really fills; without it, a limit on file size stands in.
"""

import multiprocessing
import os
import resource
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
import pytest

from cellbasis import Store
from cellbasis.migrations import REVISIONS
from old_stores import released
from writers import build, ingest, keep_reading, keep_writing, run, upgrade, write_each_kind, write_until_full

KILLS = int(os.environ.get("CELLBASIS_TEST_KILLS", "12"))
WRITERS = 8
# The test process holds DuckDB's threads, so children are forked from a clean server instead.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(
    [
        "cellbasis.api.store",
        "cellbasis.registry.store.store_file",
        "cellbasis.registry.builders.immunostates.builder",
        "cellbasis.analysis.qc.repeats",
        "duckdb_sqlalchemy",
    ]
)


def assert_whole(store, acknowledged):
    assert store.verify() == []
    log = store.log()
    assert set(acknowledged) <= set(zip(log["action"], log["subject"], strict=True))
    held = [len(store.dataset.list()), len(store.basis.list()), len(store.runs.list())]
    assert held == [(log["action"] == action).sum() for action in ("dataset add", "basis add", "deconvolve")]


def start(target, *arguments):
    ours, theirs = PROCESSES.Pipe(duplex=False)
    process = PROCESSES.Process(target=target, args=(*arguments, theirs))
    process.start()
    theirs.close()
    return process, ours


def everything_sent(process, pipe):
    sent = []
    with pipe, pytest.raises(EOFError):
        while True:
            sent.append(pipe.recv())
    process.join()
    return [message for message in sent if message]


@pytest.mark.parametrize("write", [ingest, build, run, upgrade])
def test_a_kill_at_any_moment_loses_no_acknowledged_write(lab, write):
    rng, store, acknowledged = np.random.default_rng(0), lab, []
    for kill in range(KILLS // 4):
        if write is upgrade:
            store, acknowledged = released("0001", Path(f"old{kill}.duckdb").resolve()), []
        process, pipe = start(keep_writing, store.path, write, range(1000 * kill + 100, 1000 * kill + 1000))
        pipe.recv()
        time.sleep(rng.uniform(0, 1.2))
        process.kill()
        acknowledged += everything_sent(process, pipe)
        assert process.exitcode == -9
        before, _ = store.upgrade()
        assert before == REVISIONS[-1] or not acknowledged
        assert_whole(store, acknowledged)


@pytest.mark.parametrize("write", [ingest, build, run, upgrade])
def test_a_full_disk_is_a_clear_error_and_loses_no_acknowledged_write(lab, write, tmp_path):
    small_disk = os.environ.get("CELLBASIS_TEST_SMALL_DISK")
    for spare in np.random.default_rng(0).integers(0, 30_000, KILLS // 4 if small_disk else 1):
        folder = Path(tempfile.mkdtemp(dir=small_disk or tmp_path))
        path = folder / "store.duckdb"
        store = released("0001", path) if write is upgrade else Store(shutil.copy(lab.path, path))
        if small_disk:
            (folder / "filler").write_bytes(bytes(shutil.disk_usage(folder).free - spare))
        process, pipe = start(write_until_full, store.path, write, resource.RLIM_INFINITY if small_disk else int(spare))
        acknowledged = everything_sent(process, pipe)
        assert process.exitcode == 0
        (folder / "filler").unlink(missing_ok=True)
        store.upgrade()
        assert_whole(store, acknowledged)
        shutil.rmtree(folder)


def test_eight_writers_beside_readers_all_land(lab):
    stop = PROCESSES.Event()
    readers = [start(keep_reading, lab.path, stop) for _ in range(2)]
    writers = [start(write_each_kind, lab.path, seed) for seed in range(100, 100 + WRITERS)]
    acknowledged = [message for writer in writers for message in everything_sent(*writer)]
    stop.set()
    assert min(len(everything_sent(*reader)) for reader in readers) > 0
    assert [process.exitcode for process, _ in (*writers, *readers)] == [0] * (WRITERS + 2)
    assert len(set(acknowledged)) == 3 * WRITERS
    assert lab.basis.list("many")["version"].tolist() == list(range(1, WRITERS + 1))
    assert_whole(lab, acknowledged)

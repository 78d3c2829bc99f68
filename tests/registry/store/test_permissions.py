"""A store's side files, seen by its owner, by a second user and by an outside program."""

import os
import shutil
import subprocess
import sys
import tempfile
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest

from cellbasis import Store
from cellbasis.core.messages import ConflictError, StoreError
from cellbasis.registry.store import store_file
from cellbasis.registry.store.database import Database
from cellbasis.registry.store.location import is_duckdb_file

FIRST, SECOND, GROUP = 61001, 61002, 61000
as_root = pytest.mark.skipif(not hasattr(os, "geteuid") or os.geteuid() != 0, reason="acts as other users")


@contextmanager
def acting_as(user, umask=0o077):
    groups, old_umask = os.getgroups(), os.umask(umask)
    os.setgroups([GROUP])
    os.setegid(user)
    os.seteuid(user)
    try:
        yield
    finally:
        os.seteuid(0)
        os.setegid(0)
        os.setgroups(groups)
        os.umask(old_umask)


@pytest.fixture
def group_store(lab):
    note(lab.database)  # imports what other users could not read
    with tempfile.TemporaryDirectory() as folder:
        path = Path(shutil.copy(lab.path, folder))
        for place, mode in ((path.parent, 0o770), (path, 0o660)):
            os.chown(place, FIRST, GROUP)
            place.chmod(mode)
        yield Database(path)


def note(database):
    with database.write() as transaction:
        transaction.log("note", "store")
    return notes(database)


def notes(database):
    with database.read() as transaction:
        return transaction.duckdb.sql("SELECT count(*) FROM events WHERE action = 'note'").fetchall()[0][0]


def side_files(database):
    return {path.name: path.stat() for path in database.path.parent.iterdir() if path != database.path}


@contextmanager
def committed_but_open(database):
    """The moment at which a kill would leave every side file behind."""
    with database.write() as transaction:
        transaction.duckdb.execute("CREATE TABLE extra AS SELECT 1; COMMIT; BEGIN")
        assert database.wal.stat().st_size
        yield


def test_a_private_store_has_private_side_files_and_leaves_none(lab):
    lab.path.chmod(0o600)
    with committed_but_open(lab.database):
        seen = side_files(lab.database)
    assert {"cellbasis.duckdb.wal", "cellbasis.duckdb.lock"} <= seen.keys()
    assert not any(about.st_mode & 0o077 for about in seen.values())
    with store_file.rewriting(lab.database):
        assert not any(about.st_mode & 0o077 for about in side_files(lab.database).values())
    assert lab.path.stat().st_mode & 0o777 == 0o600
    assert side_files(lab.database) == {}


@as_root
def test_what_one_user_leaves_behind_does_not_shut_out_another(group_store):
    left = group_store.path.with_name("left")
    with acting_as(FIRST):
        left.mkdir()
        with committed_but_open(group_store):
            for name in ("cellbasis.duckdb.wal", "cellbasis.duckdb.lock"):
                path = group_store.path.with_name(name)
                assert (path.stat().st_gid, path.stat().st_mode & 0o777) == (GROUP, 0o660)
            os.link(group_store.path.with_name("cellbasis.duckdb.lock"), left / "lock")
        (left / "lock").rename(f"{group_store.path}.lock")
    with acting_as(SECOND):
        assert note(group_store) == 2


@as_root
def test_a_store_in_a_read_only_folder_can_be_read_but_not_changed(group_store):
    group_store.path.parent.chmod(0o550)
    with acting_as(SECOND):
        assert notes(group_store) == 1
        with pytest.raises(StoreError, match="write access to its folder"):
            note(group_store)


def test_a_backup_leaves_files_of_similar_names_alone(lab):
    Path("paper.draft").mkdir()
    Path("paper.draft/text.txt").write_text("mine")
    Path("paper.wal").write_text("mine")
    with pytest.raises(ConflictError, match=r"paper\.wal"):
        lab.backup("paper")
    Path("paper.wal").rename("paper.lock")
    lab.backup("paper")
    assert len(Store("paper").dataset.list()) == 1
    assert Path("paper.draft/text.txt").read_text() == Path("paper.lock").read_text() == "mine"


def test_looking_at_the_file_does_not_let_an_outside_program_in(lab):
    outsider = [sys.executable, "-c", "import duckdb; duckdb.connect('cellbasis.duckdb')"]
    with lab.database.write():
        Store(lab.path)
        assert is_duckdb_file(lab.path)
        assert "Conflicting lock" in subprocess.run(outsider, capture_output=True, text=True).stderr


def test_readers_share_the_store_and_a_writer_waits_for_them(lab):
    together = threading.Barrier(3, timeout=60)

    def read():
        with lab.database.read():
            together.wait()
            together.wait()

    readers = [threading.Thread(target=read) for _ in range(2)]
    for reader in readers:
        reader.start()
    together.wait()
    with pytest.raises(StoreError, match="busy"):
        note(Database(lab.path, timeout=0.05))
    together.wait()
    for reader in readers:
        reader.join()
    assert note(lab.database) == 1

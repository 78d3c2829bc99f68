import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pytest
import sqlalchemy as sa

import simulated
from cellbasis import Store
from cellbasis.core.expression import Expression
from cellbasis.core.messages import ConflictError, StoreError
from cellbasis.migrations import REVISIONS
from cellbasis.registry.data import expression_values
from cellbasis.registry.store import schema, store_file
from cellbasis.registry.store.database import Database
from old_stores import FORMATS, released
from open_stores import kept_open


def tamper(store, statement):
    with duckdb.connect(store.path) as connection:
        connection.execute(statement)


def layout(database):
    query = """
        SELECT table_name, column_name, data_type, is_nullable FROM duckdb_columns()
        WHERE table_name IN (SELECT table_name FROM duckdb_tables) AND table_name != 'alembic_version'
        UNION ALL
        SELECT table_name, constraint_column_names::VARCHAR, constraint_type, NULL FROM duckdb_constraints()
        WHERE constraint_type != 'NOT NULL' AND table_name != 'alembic_version'"""
    with duckdb.connect(database.path) as connection:
        return set(connection.sql(query).fetchall())


def test_models_and_migrations_agree(empty_store):
    modelled = Database(Path("modelled.duckdb"))
    with modelled.connect(read_only=False) as transaction:
        schema.metadata.create_all(transaction.connection)
    assert layout(modelled) == layout(empty_store.database)


@pytest.mark.parametrize("revision", FORMATS)
def test_a_store_of_each_released_format_opens_whole(revision):
    old = released(revision, Path("old.duckdb"))
    if revision != REVISIONS[-1]:
        with pytest.raises(StoreError, match="upgrade"):
            old.runs.list()
    assert old.upgrade() == (revision, REVISIONS[-1])
    if revision != FORMATS[0]:  # an upgrade verifies its result, and the first two formats hold the same records
        with kept_open(old):
            assert [old.runs.replay(run)["reproduced"] for run in (1, 3)] == [True] * 2
            assert old.dataset.show("first").matrices["change"].eq("relabelled").all()
            assert old.dataset.restore("first", "d1_0").type_counts["B cell"] == 4
            assert not old.basis.status()["stale"].any()
            assert old.runs.list()["stored_cohort"][:3].eq("bulk").all()
            simulated.add_sorted(old, "second", 2)
            assert old.basis.rebuild("weighted")["changed"]
            if revision >= "0004":
                assert old.runs.list()["n_samples"].tolist() == [12, 12, 12, 6] and old.runs.replay(4)["reproduced"]
                assert old.log("trial")["subject"].iloc[0] == "pilot"
            assert old.verify() == []


def test_a_failed_upgrade_leaves_the_store_as_it_was():
    old = released("0002", Path("old.duckdb"))
    tamper(old, "DELETE FROM bases")
    before = old.path.read_bytes()
    with pytest.raises(StoreError, match="unchanged"):
        old.upgrade()
    assert old.path.read_bytes() == before
    assert not list(Path().glob("*.draft"))


def newer_store(path, lab):
    tamper(lab, "UPDATE alembic_version SET version_num = '9999'")
    shutil.copy(lab.path, path)


def other_duckdb(path, lab):
    with duckdb.connect(path) as connection:
        connection.execute("CREATE TABLE mine AS SELECT 1")


def other_sqlite(path, lab):
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("CREATE TABLE mine (a)")


@pytest.mark.parametrize(
    "make",
    [
        newer_store,
        other_duckdb,
        other_sqlite,
        lambda path, lab: path.write_text("a,b\n1,2\n"),
        lambda path, lab: path.touch(),
    ],
)
def test_what_is_not_ours_is_refused_untouched(lab, cli, make):
    path = Path("foreign.db")
    make(path, lab)
    before = path.read_bytes()
    for command in ("init", "upgrade", "verify", "dataset retire first", "backup copy.duckdb"):
        message = cli("--store", path, *command.split(), code=2).err
        assert ("newer release" if make is newer_store else "not a cellbasis store") in message
    assert path.read_bytes() == before
    assert not Path("copy.duckdb").exists()


def test_verify_reads_every_block(lab, cli):
    with duckdb.connect(lab.path) as connection:
        block = connection.sql("SELECT max(block_id) FROM pragma_storage_info('single_rows')").fetchall()[0][0]
    with lab.path.open("rb+") as file:
        file.seek(3 * 4096 + block * 256 * 1024 + 100)
        file.write(b"damage")
    assert "checksum" in cli("verify", code=1).err


def test_a_backup_holds_what_is_only_in_the_log_and_restores(lab):
    update = "INSERT INTO tokens VALUES (chr(97), chr(98), true, now(), chr(99))"
    crash = f"import duckdb, os; held = duckdb.connect('cellbasis.duckdb'); held.execute('{update}'); os._exit(0)"
    subprocess.run([sys.executable, "-c", crash], check=True)
    assert lab.database.wal.stat().st_size
    lab.path.chmod(0o600)
    lab.backup("it's a backup.duckdb")
    assert Path("it's a backup.duckdb").stat().st_mode & 0o777 == 0o600
    with pytest.raises(ConflictError):
        lab.backup("it's a backup.duckdb")
    lab.path.unlink()
    lab.database.wal.unlink()
    Store("it's a backup.duckdb").backup(lab.path)
    assert len(lab.tokens.list()) == 1
    assert lab.verify() == []
    assert lab.runs.replay(1)["identical"]


def test_a_failed_write_leaves_nothing_and_frees_the_file(lab):
    before = lab.log()
    with pytest.raises(StoreError), lab.database.write() as transaction:
        transaction.log("half", "done")
        transaction.connection.execute(sa.text("INSERT INTO aliases SELECT * FROM aliases"))
    pd.testing.assert_frame_equal(lab.log(), before)
    subprocess.run([sys.executable, "-c", "import duckdb; duckdb.connect('cellbasis.duckdb')"], check=True)


def test_a_busy_store_times_out_with_a_message(lab):
    with lab.database.locked(), pytest.raises(StoreError, match="busy"):
        store_file.create(Database(lab.path, timeout=0.05))


def test_a_second_table_does_not_write_the_first_again(empty_store):
    sizes = [empty_store.path.stat().st_size]
    for seed in (1, 2):
        values = pd.DataFrame(np.random.default_rng(seed).random((20_000, 60))).rename(index=str, columns=str)
        with empty_store.database.write() as transaction:
            expression_values.save(transaction, expression_values.HashedExpression.of(Expression(values, "tpm")))
        sizes.append(empty_store.path.stat().st_size)
    first, second = np.diff(sizes)
    assert second < 1.3 * first

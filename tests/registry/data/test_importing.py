from pathlib import Path

import duckdb
import pytest

import simulated
from cellbasis.core.messages import InputError
from cellbasis.registry.data.importing import ImportConflictError
from old_stores import released
from open_stores import kept_open


def test_an_older_store_comes_in_beside_ours_with_its_lineage(store, cli):
    theirs = released("0002", Path("ann.duckdb"))
    untouched = theirs.path.read_bytes()
    store.dataset.set_aside("first", "d1_5")
    with pytest.raises(ImportConflictError) as refusal:
        store.import_(theirs.path)
    assert refusal.value.conflicts[["kind", "name"]].to_numpy().tolist() == [["dataset", "first"], ["basis", "lab"]]
    cli("import", theirs.path, "--prefix", "ann-")
    shown = store.basis.show("ann-lab@paper", accuracy=False)
    assert (shown["parent"], shown["created_by"]) == ("ann-lab@1", "cellbasis")
    assert shown["inputs"].query("kind != 'vocabulary'")["name"].tolist() == ["ann-first", "bulk"]
    assert "gate 7" in store.types.tree() and store.runs.replay(2).reproduced
    assert store.runs.list()["stored_cohort"].tolist() == ["bulk"] * 4
    assert store.verify() == [] and theirs.path.read_bytes() == untouched


def test_a_second_import_brings_only_what_is_new(lab):
    lab.backup("copy.duckdb")
    theirs = type(lab)("copy.duckdb")
    with kept_open(theirs):
        theirs.dataset.set_aside("first", "d1_0", "impure")
        simulated.add_cohort(theirs, "new", seed=51)
    with kept_open(lab):
        lab.dataset.rename("first", "ours")
        done = lab.import_(theirs.path)
        assert done.imported.to_numpy().tolist() == [
            ["dataset", "ours", "up to revision 2"],
            ["cohort", "new", "up to revision 1"],
        ]
        assert "stale" in done.notes[-1]


def test_a_store_that_could_read_our_files_is_refused(store):
    Path("private.txt").write_text("secret")
    with duckdb.connect("odd.duckdb") as connection:
        connection.execute("CREATE VIEW alembic_version AS SELECT content AS version_num FROM read_text('private.txt')")
    with pytest.raises(InputError, match="defines its own alembic_version"):
        store.import_("odd.duckdb")
    with pytest.raises(InputError, match="not a cellbasis store"):
        store.import_("private.txt")

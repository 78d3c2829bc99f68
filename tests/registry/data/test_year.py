"""A simulated year of a lab's mistakes, put right from the command line, in a store that release 0.1.0 wrote."""

import json
from pathlib import Path

import pandas as pd

import simulated
from old_stores import released
from open_stores import kept_open


def saved(name, table, index=True):
    table.to_csv(name, index=index)
    return name


def test_a_year_ends_whole_with_every_run_replaying(templates, cli):
    store = released("0002", Path("cellbasis.duckdb"))
    read, quick = ("--log", "none", "--unit"), ("--method", "nnls", "--permutations", "0")
    cells, labels = simulated.sorted_cells(2)
    bulk, shares = simulated.mixtures(60)
    bulk, shares = bulk.add_prefix("visit_"), shares.add_prefix("visit_", axis=0)
    sheet = pd.DataFrame(
        {"sample": bulk.columns, "Patient ID": [f"P{n // 2:04}" for n in range(12)], "arm": list("aabb") * 3}
    )
    cli("upgrade")

    with kept_open(store):
        # Winter: a dataset under a slip of a name and in the wrong unit, and a trial with its arms swapped.
        cli(
            "dataset",
            "add",
            saved("cells.csv", cells),
            "--name",
            "tmp",
            "--samples",
            saved("labels.csv", labels, False),
            *read,
            "fpkm",
        )
        cli("dataset", "set-aside", "tmp", "d2_0", "--reason", "impure")
        cli("basis", "rebuild", "weighted")
        swapped = saved("swapped.csv", sheet.replace({"a": "b", "b": "a"}), False)
        cli(
            "cohort", "add", saved("first.csv", bulk.iloc[:, :8]), "--name", "trial", "--samples", swapped, *read, "tpm"
        )
        cli("deconvolve", "trial", "--basis", "weighted@2", *quick)
        # Spring: all of that is put right.
        cli("dataset", "rename", "tmp", "second")
        assert "stale" in cli("dataset", "add", "cells.csv", "--name", "second", "--replace", *read, "tpm").err
        cli("basis", "rebuild", "weighted")
        assert "Changed arm" in cli("cohort", "annotate", "trial", "--samples", saved("right.csv", sheet, False)).err
        # Summer: more samples, and their cytometry in two batches.
        later = ("--samples", "right.csv", "--measured", saved("flow2.csv", shares[8:]))
        cli("cohort", "add", saved("later.csv", bulk.iloc[:, 8:]), "--name", "trial", "--append", *later, *read, "tpm")
        cli("cohort", "annotate", "trial", "--measured", saved("flow1.csv", 100 * shares[:8]))
        cli("deconvolve", "trial", "--basis", "weighted@3", *quick)
        # Autumn: the old cohort's gates were wrong, and a colleague's store arrives.
        assert "lab@2" in cli("cohort", "remove", "bulk", code=2).err
        cli("cohort", "retire", "bulk", "--reason", "wrong gates")
        cli("import", templates / "lab.duckdb", "--prefix", "ann-")
    cli("erase", "--donor", "P0001", "--yes")

    with kept_open(store):
        cli("verify")
        assert store.runs.list()["n_samples"].tolist() == [12, 12, 12, 6, 10, 12]
        assert [store.runs.replay(run).reproduced for run in (1, 3, 4, 5, 6)] == [True] * 5
        weighted = store.runs.replay(2)  # the method has been mended since that release, and the replay must say so
        assert weighted.largest_shift < 0.002 and "fixes have come since" in weighted.notes[-1]
        shown = json.loads(cli("cohort", "show", "trial", "--json").out)
        assert (shown["revision"], len(shown["measurements"]), shown["runs"]) == (4, 10, [4, 5])
        assert store.runs.samples(4)["arm"].tolist() == list("aaaabb")
        assert store.dataset.show("second").samples["set_aside"].dropna().tolist() == ["impure"]
        assert store.log("second")["action"].str.removeprefix("dataset ").tolist() == [
            "add",
            "set-aside",
            "rename",
            "replace",
        ]

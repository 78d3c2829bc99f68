import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import cellbasis
import simulated
from cellbasis.core.messages import ConflictError, InputError
from cellbasis.registry.versions import lineage, versions

READ = {"unit": "tpm", "log": "none"}


def reasons(store):
    return "; ".join(store.basis.status()["reasons"])


def test_a_rename_keeps_recipes_and_history(store, cli):
    store.basis.build("named", datasets="first")
    cli("dataset", "rename", "first", "one")
    assert reasons(store).strip("; ") == ""
    assert store.basis.show("named", accuracy=False)["recipe"]["steps"][0]["datasets"] == ["one"]
    assert store.log("one")["action"].tolist() == ["dataset add", "dataset rename"]
    assert store.log(search="RENAMED first")["subject"].tolist() == ["one"]
    assert json.loads(cli("cohort", "rename", "bulk", "trial", "--json").out)["runs"] == [1]
    assert store.runs.list()["cohort"].tolist() == ["trial"]


def test_remove_lists_the_dependants_and_frees_the_name(store, cli):
    assert "matrix lab@1; run 1" in cli("dataset", "remove", "first", code=2).err
    simulated.add_sorted(store, "wrong", 2)
    store.basis.build("without", exclude="wrong")
    cli("dataset", "remove", "wrong")
    simulated.add_sorted(store, "wrong", 3)
    assert reasons(store) == "dataset wrong was added; dataset wrong was added"


def test_only_a_platform_among_the_details_makes_a_matrix_stale(store, cli):
    cli("dataset", "edit", "first", "--citation", "Simulated")
    assert store.dataset.show("first").citation == "Simulated" and not reasons(store)
    assert store.dataset.edit("first", platform="GPL1").platform == "GPL1"
    assert reasons(store) == "dataset first was given another platform"
    store.dataset.edit("first", platform="")
    assert not reasons(store)


def test_appended_samples_follow_earlier_decisions(store):
    store.dataset.relabel("first", labels={"monocyte": "classical monocyte"}, cell_types={"d1_0": "-", "d1_1": "NK"})
    (old, old_sheet), (new, new_sheet) = simulated.sorted_cells(1), simulated.sorted_cells(2, replicates=1)
    cumulative = {"data": pd.concat([old, new], axis=1)[10:], "samples": pd.concat([old_sheet, new_sheet])}
    appended = store.dataset.add(name="first", append=True, **cumulative, **READ)
    assert (appended.type_counts["B cell"], appended.type_counts["classical monocyte"]) == (3, 5)
    assert "10 genes are in only some batches" in " ".join(appended.notes)
    np.testing.assert_allclose(store.dataset.load("first").values, pd.concat([old, new[10:]], axis=1), rtol=1e-6)
    assert not store.dataset.add(name="first", append=True, **cumulative, **READ).changed
    assert reasons(store) == "dataset first was relabelled and appended to"


def test_samples_that_do_not_belong_are_not_appended(store):
    values = simulated.mixtures(51)[0]
    with pytest.raises(ConflictError, match="other values for m0"):
        store.cohort.add(values, "bulk", append=True, **READ)
    with pytest.raises(InputError, match="unit"):
        store.cohort.add(values.add_prefix("new "), "bulk", append=True, unit="fpkm", log="none")
    with pytest.raises(InputError, match="only 100 are in both"):
        store.cohort.add(values.add_prefix("new ")[:100], "bulk", append=True, **READ)


def test_a_wrong_unit_is_replaced_with_nothing_else_lost(store):
    store.dataset.relabel("first", cell_types={"d1_0": "-", "d1_1": "NK"})
    before = store.dataset.show("first").samples
    assert (
        store.dataset.add(simulated.sorted_cells(1)[0], "first", replace=True, unit="fpkm", log="none").unit == "fpkm"
    )
    pd.testing.assert_frame_equal(store.dataset.show("first").samples, before)
    assert store.dataset.load("first", 1).unit == "tpm"


def test_exports_go_back_in_whole(store, cli):
    genes = ["MS4A1", "CD8A", "ACTB", "no such gene"]
    counts = pd.DataFrame(np.random.default_rng(0).integers(100, 9000, (4, 3)), genes, ["a", "=b", "001"])
    sheet = pd.DataFrame({"sample": counts.columns, "cell_type": ["gate 1", "NK", "junk"], "donor": ["01", None, "-"]})
    labels = {"gate 1": "B cell", "junk": "-"}
    store.dataset.add(counts, "d", samples=sheet, labels=labels, unit="counts", log="none", platform="GPL1")
    store.dataset.set_aside("d", "=b", "impure")
    store.cohort.add(simulated.mixtures(51)[0], "c", measured=simulated.mixtures(51)[1][:5].reset_index(), log="none")
    for kind, name, file in (("dataset", "d", "d.csv"), ("cohort", "c", "c.zip")):
        verbs = getattr(store, kind)
        before = verbs.show(name)
        cli(kind, "export", name, "-o", file)
        verbs.remove(name)
        cli(kind, "add", file, "--name", name)
        after = verbs.show(name)
        assert (after.content_hash, after.platform, after.unit) == (before.content_hash, before.platform, before.unit)
        pd.testing.assert_frame_equal(after.samples, before.samples)


def test_an_export_neither_overwrites_a_sheet_nor_describes_another_file(store):
    Path("mine.samples.tsv").write_text("precious")
    with pytest.raises(InputError, match="would be lost"):
        store.cohort.export("bulk", "mine.tsv")
    store.cohort.export("bulk", "out.tsv")
    simulated.mixtures(51)[0].to_csv("out.tsv", sep="\t")
    assert not store.cohort.add("out.tsv", "other", **READ).measured


def test_work_that_was_overtaken_by_a_rename_stores_nothing(store):
    with store.database.read() as transaction:
        inputs = versions.resolve(transaction, "lab").inputs
    store.dataset.rename("first", "one")
    with pytest.raises(ConflictError, match="Somebody else"), store.database.write() as transaction:
        lineage.require_unchanged(transaction, inputs)


def test_a_recorded_analysis_follows_renames(store):
    sheet = pd.DataFrame({"sample": simulated.mixtures(50)[0].columns, "arm": ["a", "b"] * 6})
    store.cohort.annotate("bulk", samples=sheet)
    simulated.add_cohort(store, "other", seed=51, samples=sheet)
    cellbasis.meta([1, "other"], ["bulk=arm", "other=arm"], store=store)
    store.cohort.rename("bulk", "trial")
    store.basis.rename("lab", "ours")
    settings = store.evaluations.list()["settings"][0]
    assert (settings["basis"], settings["design"]["group"]) == ("ours@1", ["trial=arm", "other=arm"])
    assert set(store.evaluations.get(1).tables["samples"]["cohort"]) == {"trial", "other"}
    with pytest.raises(ConflictError, match="evaluation 1"):
        store.cohort.remove("other")

from dataclasses import replace

import pandas as pd
import pytest

import simulated
from cellbasis.core.messages import ConflictError, InputError, NotFoundError
from cellbasis.registry.versions import building, staleness, steps


def status(store, name="lab"):
    return store.basis.status().set_index("name").loc[name]


def run_notes(store, ref):
    return " ".join(store.deconvolve("bulk", ref, method="nnls", permutations=0).attrs["notes"])


def test_a_version_records_its_recipe_and_inputs(lab):
    shown = lab.basis.show("lab")
    assert shown.recipe["steps"][0]["action"] == "weighted"
    assert shown["recipe"]["steps"][0]["parameters"]["markers_per_type"] > 0
    inputs = shown.inputs.set_index("name")
    assert inputs.loc["first", "content_hash"] == lab.dataset.show("first")["content_hash"]
    assert {"gene table", "cell-type tree"} < set(inputs.index)
    assert set(simulated.TYPES) <= set(shown.markers["cell_type"])
    assert shown.influence["dataset"].tolist() == ["first"]
    values = lab.basis.load("lab").basis.values
    seen = lab.sql("SELECT * FROM basis_values").pivot(index="gene", columns="cell_type", values="value")
    pd.testing.assert_frame_equal(seen.reindex_like(values), values)


def test_staleness_follows_the_version_that_runs_use(lab):
    before = lab.basis.load("lab").basis.values
    assert not lab.basis.rebuild("lab").changed and not lab.basis.build("lab").changed
    lab.dataset.set_aside("first", ["d1_0"], "impure")
    simulated.add_sorted(lab, "second", 2)
    stale = status(lab)
    assert stale["stale"] and stale["next_step"] == "rebuild" and stale["datasets"] == ["first", "second"]
    assert "dataset second was added" in stale["reasons"]

    assert lab.basis.rebuild("lab").ref == "lab@2"
    assert status(lab)[["stale", "next_step", "successor"]].tolist() == [True, "promote", "lab@2"]
    assert "lab@1 is stale: dataset first was" in run_notes(lab, "lab")
    pd.testing.assert_frame_equal(lab.basis.load("lab").basis.values, before)
    assert lab.runs.replay(1)["identical"]

    lab.basis.promote("lab@2", force=True)
    assert not status(lab)["stale"] and "stale" not in run_notes(lab, "lab")
    lab.dataset.retire("first")
    assert lab.basis.show("lab").warnings == ["The matrix lab@2 is stale: dataset first was retired."]


def test_a_recipe_ignores_datasets_that_it_does_not_select(lab):
    lab.basis.build("named", datasets="first")
    simulated.add_sorted(lab, "mixed", 3, types=["PBMC", "whole blood"])
    assert not status(lab)["stale"]
    simulated.add_sorted(lab, "second", 2)
    assert not status(lab, "named")["stale"]


def test_a_rebuild_that_loses_a_column_or_most_samples_says_so_first(lab):
    simulated.add_sorted(lab, "small", 2, types=simulated.TYPES[:3], replicates=2)
    warned = " ".join(lab.dataset.retire("first").notes)
    assert "A rebuild has no column for NK cell, monocyte" in warned and "only 6 sorted samples" in warned
    assert lab.basis.rebuild("lab").notes[:2] == [
        "lab@2 has no column for NK cell, monocyte, which lab@1 has.",
        "lab@2 draws on only 6 sorted samples, where lab@1 had 20.",
    ]
    diff = lab.basis.diff("lab@1", "lab@2")
    assert diff.tables["inputs"].set_index("name")["change"].to_dict() == {"first": "retired", "small": "added"}
    assert "2 cell types removed" in diff.notes[0]


def test_rebuilds_can_follow_additions_and_a_failed_one_loses_nothing(lab):
    lab.basis.auto_rebuild(True)
    assert "rebuild failed" in lab.dataset.retire("first").notes[-1]
    simulated.add_sorted(lab, "second", 2)
    assert lab.basis.list()[["version", "promoted"]].to_numpy().tolist() == [[1, True], [2, False]]


def test_a_build_holds_no_lock_and_records_what_it_read(lab, monkeypatch):
    def interrupted(*arguments):
        simulated.add_sorted(lab, "meanwhile", 2)
        return run_summarised(*arguments)

    run_summarised = steps.run_summarised
    monkeypatch.setattr(steps, "run_summarised", interrupted)
    lab.basis.build("other")
    assert status(lab, "other")["reasons"] == "dataset meanwhile was added"


def test_a_name_is_not_given_to_an_unrelated_recipe(lab):
    simulated.add_sorted(lab, "second", 2)
    for name, recipe in [("lab", {"builder": "abis"}), ("lab", {"datasets": "second"}), ("blood", {})]:
        with pytest.raises(ConflictError, match="another matrix under its name"):
            lab.basis.build(name, **recipe)
    assert lab.basis.build("lab", datasets=["first", "second"]).ref == "lab@2"
    assert lab.basis.build("lab", "immunostates", force=True).ref == "lab@3"
    assert lab.basis.build("lab", exclude="second").made_by == "immunostates"


def test_a_chain_of_steps_is_rebuilt_whole_and_passes_over_a_retired_cohort(lab):
    lab.basis.import_(simulated.profiles(), "given", unit="tpm")
    lab.basis.extend("given")
    lab.basis.calibrate("given@2")
    simulated.add_sorted(lab, "second", 2)
    lab.cohort.retire("bulk")
    assert "given@3 is stale, but not in use" in lab.basis.rebuild("given").notes[-1]
    rebuilt = lab.basis.rebuild("given@3")
    assert rebuilt.notes[0] == "given@4 is not calibrated on bulk, as given@3 is."
    shown = lab.basis.show("given@4")
    assert shown.recipe["origin"] == "given@1"
    assert [step["action"] for step in shown.recipe["steps"]] == ["extend", "calibrate"]
    assert {"first", "second"} < set(shown.inputs["name"])
    assert lab.basis.load("given@3").basis.fitted_on and not lab.basis.load("given@4").basis.fitted_on
    assert lab.verify() == []


def test_extending_takes_each_dataset_once_and_obeys_exclusions_and_bans(lab):
    for named in ("first", ()):
        with pytest.raises(ConflictError, match="already holds"):
            lab.basis.extend("lab", named)
    lab.cohort.retire("bulk")
    for name, seed in {"second": 2, "third": 3}.items():
        simulated.add_sorted(lab, name, seed)
    assert "SIM0" in lab.basis.load("lab").basis.values.index
    child = lab.basis.extend("lab", exclude="third", ban_markers="SIM0").ref
    assert "SIM0" not in lab.basis.load(child).basis.values.index
    assert set(lab.basis.show(child).inputs.query("kind == 'dataset'")["name"]) == {"first", "second"}


def test_a_recipe_can_keep_another_versions_genes(lab):
    lab.basis.build("kept", genes_from="lab")
    tables = lab.basis.diff("lab", "kept").tables
    assert tables["genes"].empty and set(tables["cell_types"]["change"]) == {"changed"}
    medians = tables["values"].groupby("cell_type")["log2_change"].median()
    assert tables["cell_types"].set_index("cell_type")["median_log2_change"].to_dict() == medians.to_dict()


def test_refs_and_refusals(lab):
    lab.basis.promote("lab@1", alias="paper")
    assert lab.basis.load("lab@paper").ref == "lab@1"
    for ref in ("lab@2", "lab@", "lab@x", "lob"):
        with pytest.raises(NotFoundError, match="lab"):
            lab.basis.load(ref)
    with pytest.raises(InputError, match="alias"):
        lab.basis.promote("lab@1", alias="7")
    for parameters in ({"colour": "red"}, {"coverage": "much"}, {"coverage": 7}, {"coverage": "{1"}):
        with pytest.raises(InputError, match=next(iter(parameters))):
            lab.basis.build("other", "immunostates", parameters=parameters)
    assert lab.basis.list()["aliases"].tolist() == ["current, paper"]


def test_a_matrix_is_renamed_retired_and_removed(lab):
    assert lab.basis.rename("lab", "mine").runs == [1]
    with pytest.raises(ConflictError, match="built-in"):
        lab.basis.rename("mine", "blood")
    assert lab.basis.retire("mine").runs == [1]
    assert "mine" not in lab.basis.names() and lab.basis.status().empty
    for use in (lambda: lab.deconvolve("bulk", "mine"), lambda: lab.basis.rebuild("mine")):
        with pytest.raises(ConflictError, match="reinstate"):
            use()
    assert "mine has been retired" in run_notes(lab, "mine@1")
    with pytest.raises(ConflictError, match="depend on it"):
        lab.basis.remove("mine")
    lab.basis.import_(simulated.profiles(), "wrong")
    lab.basis.remove("wrong")
    assert lab.basis.list()["retired"].tolist() == [True]
    assert lab.log("mine")["action"].tolist()[-2:] == ["basis rename", "basis retire"]


def test_a_new_built_in_matrix_is_offered_and_never_changes_what_its_name_means(lab, monkeypatch):
    def ship(basis):
        for module in (building, staleness, building.versions):
            monkeypatch.setattr(module, "built_in", lambda name: basis)

    old = lab.basis.load("lab").basis
    ship(old)
    assert lab.basis.import_(simulated.profiles(), "blood").ref == "blood@2"  # the lab's own is not the default
    lab.basis.calibrate("blood@1", parameters={"factor": "rna-yield", "yields": {"B cell": 1, "monocyte": 3}})
    ship(replace(old, values=old.values * 2))
    assert "this release ships a newer" in run_notes(lab, "blood")
    assert lab.basis.rebuild("blood").ref == "blood@4"
    assert lab.basis.rebuild("blood@3").ref == "blood@5"
    assert lab.basis.show("blood@5").recipe["origin"] == "blood@4"
    assert lab.basis.load("blood").basis.content_hash == old.content_hash
    assert status(lab, "blood")[["stale", "next_step"]].tolist() == [True, "promote"]

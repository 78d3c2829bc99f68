from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import simulated
from cellbasis.analysis.evaluation.versions import is_worse
from cellbasis.core.errors import ConflictError, InputError, NotFoundError
from cellbasis.registry.versions import building, staleness, steps
from cellbasis.registry.versions.promotion import RegressionError


def reasons(store, name="lab"):
    return store.basis.status().set_index("name").loc[name, "latest_reasons"]


def scrambled(seed):
    values = simulated.profiles()
    return values * np.random.default_rng(seed).lognormal(0, 1.0, values.shape)


def test_a_version_records_its_recipe_and_inputs(lab):
    shown = lab.basis.show("lab")
    assert shown["recipe"]["steps"][0]["parameters"]["coverage"] > 0
    inputs = shown["inputs"].set_index("name")
    assert inputs.loc["first", "content_hash"] == lab.dataset.show("first")["content_hash"]
    assert {"gene table", "cell-type tree"} < set(inputs.index)
    assert set(shown["markers"]["cell_type"]) == set(simulated.TYPES)
    seen = lab.sql("SELECT * FROM basis_values").pivot(index="gene", columns="cell_type", values="value")
    pd.testing.assert_frame_equal(seen.reindex_like(lab.basis.export("lab")), lab.basis.export("lab"))


def test_each_change_of_inputs_makes_it_stale(lab):
    assert reasons(lab) == ""
    assert not lab.basis.rebuild("lab")["changed"]
    assert not lab.basis.build("lab")["changed"]
    simulated.add_sorted(lab, "second", 2)
    lab.dataset.relabel("first", cell_types={"d1_0": "-"})
    assert reasons(lab) == "dataset first was relabelled; dataset second was added"
    assert lab.basis.rebuild("lab")["ref"] == "lab@2"
    lab.dataset.retire("first")
    assert reasons(lab) == "dataset first was retired"
    lab.dataset.reinstate("first")
    assert reasons(lab) == ""


def test_a_recipe_ignores_datasets_that_it_does_not_select(lab):
    lab.basis.build("named", datasets="first")
    simulated.add_sorted(lab, "mixed", 3, types=["PBMC", "whole blood"])
    assert reasons(lab) == ""
    simulated.add_sorted(lab, "second", 2)
    assert reasons(lab, "named") == ""


def test_a_rebuild_changes_neither_the_bare_name_nor_the_past(lab):
    before = lab.basis.export("lab")
    simulated.add_sorted(lab, "second", 2)
    lab.dataset.retire("first")
    lab.basis.rebuild("lab")
    pd.testing.assert_frame_equal(lab.basis.export("lab"), before)
    assert lab.basis.load("lab@latest").version == 2
    assert lab.runs.replay(1)["identical"]
    inputs = lab.basis.diff("lab@1", "lab@2").tables["inputs"]
    assert dict(zip(inputs["name"], inputs["change"], strict=True)) == {"first": "retired", "second": "added"}
    assert lab.verify() == []


def test_rebuilds_can_follow_additions_and_a_failed_one_loses_nothing(lab):
    lab.basis.auto_rebuild(True)
    simulated.add_sorted(lab, "second", 2)
    assert lab.basis.list()[["version", "promoted"]].to_numpy().tolist() == [[1, True], [2, False]]
    lab.dataset.retire("first")
    assert "rebuild failed" in lab.dataset.retire("second")["notes"][-1]
    assert lab.dataset.list()["retired"].all()


def test_a_repeated_sample_counts_once(lab):
    values, sheet = simulated.sorted_cells(1)
    copies = values.iloc[:, :6].add_prefix("again_")
    lab.dataset.add(copies, "copy", samples=sheet[:6].assign(sample=copies.columns), unit="tpm", log="none")
    assert "6 samples of copy repeat samples of first, and count once." in lab.basis.rebuild("lab")["notes"]
    pd.testing.assert_frame_equal(lab.basis.export("lab@2"), lab.basis.export("lab@1"))


def test_a_build_holds_no_lock_and_records_what_it_read(lab, monkeypatch):
    def interrupted(*arguments):
        simulated.add_sorted(lab, "meanwhile", 2)
        return run_step(*arguments)

    run_step = steps.run_step
    monkeypatch.setattr(steps, "run_step", interrupted)
    lab.basis.build("other")
    assert reasons(lab, "other") == "dataset meanwhile was added"


def test_a_chain_of_steps_is_rebuilt_whole(lab):
    lab.basis.import_(simulated.profiles(), "given", unit="tpm")
    lab.basis.extend("given")
    lab.basis.calibrate("given@2", "bulk")
    simulated.add_sorted(lab, "second", 2)
    assert lab.basis.rebuild("given")["ref"] == "given@4"
    shown = lab.basis.show("given@4")
    assert shown["recipe"]["origin"] == "given@1"
    assert [step["action"] for step in shown["recipe"]["steps"]] == ["extend", "calibrate"]
    assert {"first", "second", "bulk"} < set(shown["inputs"]["name"])
    assert shown["mrna_factors"]
    assert lab.verify() == []


def test_no_dataset_goes_into_a_matrix_twice(lab):
    with pytest.raises(ConflictError, match="already holds first"):
        lab.basis.extend("lab", "first")
    simulated.add_sorted(lab, "second", 2)
    lab.basis.extend("lab")
    assert reasons(lab) == ""


def test_a_recipe_can_keep_another_versions_genes(lab):
    lab.basis.import_(scrambled(0).iloc[:150], "given", unit="tpm")
    lab.basis.build("kept", genes_from="given")
    tables = lab.basis.diff("given", "kept").tables
    assert tables["genes"].empty
    assert set(tables["cell_types"]["change"]) == {"changed"}
    assert set(tables["cell_types"]["datasets"]) == {"first"}


def test_promotion_refuses_a_regression_unless_forced(lab):
    lab.basis.import_(scrambled(0), "m", unit="tpm")
    lab.basis.import_(simulated.profiles(), "m", unit="tpm")
    assert lab.basis.promote("m@2", "the true profiles")["changed"]
    with pytest.raises(RegressionError, match="less accurate") as refusal:
        lab.basis.promote("m@1")
    assert (refusal.value.comparison["rmse_after"] > refusal.value.comparison["rmse_before"]).all()
    assert lab.basis.load("m").version == 2
    lab.basis.promote("m@1", "as in the paper", force=True)
    assert lab.basis.load("m").version == 1
    assert "Regression overridden" in lab.log("m")["details"].iloc[-1]


@pytest.mark.parametrize(
    ("r", "rmse", "worse"),
    [(0.75, 0.1, False), (0.73, 0.05, False), (0.6, 0.09, True), (0.9, 0.11, True), (0.747, 0.1005, False)],
)
def test_a_little_r_may_be_traded_for_a_much_lower_rmse(r, rmse, worse):
    assert is_worse({"r_before": 0.75, "rmse_before": 0.1, "r_after": r, "rmse_after": rmse}) == worse


def test_losing_a_measured_type_is_a_regression(lab):
    lab.basis.import_(scrambled(0), "m", unit="tpm")
    lab.basis.import_(simulated.profiles().drop(columns="NK cell"), "m", unit="tpm")
    with pytest.raises(RegressionError, match=r"no longer estimates.*NK cell"):
        lab.basis.promote("m@2")


def test_refs(lab):
    lab.basis.promote("lab@1", alias="paper")
    assert lab.basis.load("lab@paper").ref == "lab@1"
    assert lab.basis.list()["aliases"].tolist() == ["current, paper"]
    for ref in ("lab@2", "lab@", "lab@x", "lob"):
        with pytest.raises(NotFoundError, match="lab"):
            lab.basis.load(ref)
    with pytest.raises(InputError, match="alias"):
        lab.basis.promote("lab@1", alias="7")


@pytest.mark.parametrize("parameters", [{"colour": "red"}, {"coverage": "much"}, {"coverage": 7}, {"coverage": "{1"}])
def test_bad_parameters_store_nothing(lab, parameters):
    with pytest.raises(InputError, match=next(iter(parameters))):
        lab.basis.build("other", parameters=parameters)
    assert lab.basis.list()["name"].tolist() == ["lab"]


def test_a_new_release_never_changes_what_blood_means(empty_store, monkeypatch):
    shipped = building.built_in()
    mixture = shipped.values.mean(axis=1).to_frame("even")
    assert empty_store.basis.list().empty
    empty_store.deconvolve(mixture, unit="tpm", log="none", permutations=0)
    for module in (building, staleness):
        monkeypatch.setattr(module, "built_in", lambda name: replace(shipped, values=shipped.values * 2))
    assert "this release ships another" in reasons(empty_store, "blood")
    assert empty_store.basis.rebuild("blood")["ref"] == "blood@2"
    assert empty_store.basis.load("blood").basis.content_hash == shipped.content_hash


def test_a_labs_own_blood_does_not_replace_the_default(empty_store):
    assert empty_store.basis.import_(simulated.profiles(), "blood")["ref"] == "blood@2"
    assert empty_store.basis.show("blood")["made_by"] == "built-in"

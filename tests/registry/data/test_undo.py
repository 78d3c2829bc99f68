"""Every change can be taken back, and none takes more than was asked for."""

import pandas as pd
import pytest

import simulated
from cellbasis import Store
from cellbasis.core.messages import ConflictError, InputError, NotFoundError, of_kind

READ = {"unit": "tpm", "log": "none"}
SHEET = pd.DataFrame({"sample": [f"m{number}" for number in range(12)], "arm": ["a", "b"] * 6, "age": "40"})


def test_a_file_with_other_names_replaces_a_cohort_only_by_force_and_can_be_taken_back(store):
    store.cohort.annotate("bulk", samples=SHEET)
    before, values, wrong = store.cohort.show("bulk"), store.cohort.export("bulk"), simulated.mixtures(51)[0]
    with pytest.raises(ConflictError, match="lose the sheet's arm, age and the measured proportions"):
        store.cohort.add(wrong.rename(columns=str.upper), "bulk", replace=True, **READ)
    assert not store.cohort.add(wrong.rename(columns=str.upper), "bulk", replace=True, force=True, **READ).measured
    assert of_kind(store.runs.samples(1).attrs["notes"], "values_replaced")
    assert store.cohort.revert("bulk", reason="wrong file").revision == 4
    after = store.cohort.show("bulk")
    assert after.content_hash == before.content_hash and not store.runs.samples(1).attrs["notes"]
    pd.testing.assert_frame_equal(after.measurements, before.measurements)
    pd.testing.assert_frame_equal(store.cohort.export("bulk"), values)
    assert store.cohort.revisions("bulk")["change"].tolist() == ["added", "described", "replaced", "reverted"]
    assert not store.cohort.revert("bulk", 2).changed
    with pytest.raises(NotFoundError, match="revision of bulk"):
        store.cohort.revert("bulk", 9)
    assert store.verify() == []


def test_a_matrix_is_up_to_date_again_once_its_dataset_is_reverted(store):
    with pytest.raises(ConflictError, match="nothing to go back to"):
        store.dataset.revert("first")
    cells, labels = simulated.sorted_cells(2)
    store.dataset.add(cells, "first", samples=labels, append=True, **READ)
    assert store.basis.status()["stale"].item()
    assert store.dataset.revert("first").n_samples == 20 and not store.basis.status()["stale"].item()


def test_single_cells_columns_and_measurements_can_be_cleared(store):
    store.cohort.annotate("bulk", samples=SHEET)
    whole = store.cohort.show("bulk")
    assert "Changed arm of m1 from b to nothing." in store.cohort.clear("bulk", columns="arm", samples="m1").notes
    store.cohort.clear("bulk", columns=["age", "NK cell"])
    store.cohort.clear("bulk", measured=True, samples=["m0", "m2"])
    shown = store.cohort.show("bulk")
    assert "age" not in shown.samples and shown.samples["arm"].isna().tolist() == [False, True, *[False] * 10]
    expected = whole.measurements.drop(index=[0, 2], columns="NK cell").reset_index(drop=True)
    pd.testing.assert_frame_equal(shown.measurements, expected)
    assert pd.isna(store.runs.samples(1)["arm"]["m1"])
    assert (
        not store.cohort.clear("bulk", measured=True).measured and not store.cohort.clear("bulk", measured=True).changed
    )
    assert store.cohort.revert("bulk", 2).content_hash == whole.content_hash
    with pytest.raises(InputError, match="It has: arm, age, B cell"):
        store.cohort.clear("bulk", columns="sex")
    with pytest.raises(InputError, match="no column 'cell_type' that can be cleared"):
        store.dataset.clear("first", columns="cell_type")


def add_versions(store, *numbers):
    return [store.basis.import_(simulated.profiles() + number, "given", unit="tpm").version for number in numbers]


def test_one_version_can_be_retired_or_removed_and_a_removal_says_what_will_go(store):
    add_versions(store, 1, 2, 3)
    store.basis.promote("given@3", alias="paper")
    whole = store.basis.remove("given", dry_run=True)
    assert not whole.changed and "given@1 (promoted), given@2, given@3 (paper)" in whole.notes[0]
    for verb in (store.basis.remove, store.basis.retire):
        with pytest.raises(ConflictError, match="promoted version"):
            verb("given@1")
    assert store.basis.remove("given@paper").matrices == ["given@3"]
    assert add_versions(store, 4) == [4] and store.basis.retire("given@4").changed
    listed = store.basis.list("given")
    assert listed[["version", "retired"]].to_numpy().tolist() == [[1, False], [2, False], [4, True]]
    assert store.basis.load("given@latest").version == 2
    for refused in (store.basis.promote, lambda ref: store.basis.extend(ref, "first")):
        with pytest.raises(ConflictError, match="given@4 has been retired"):
            refused("given@4")
    assert "given@4 has been retired" in store.estimate("bulk", "given@4", method="lm").notes[0]
    with pytest.raises(ConflictError, match="depend on it: run 2"):
        store.basis.remove("given@4")
    assert store.basis.reinstate("given@4").changed
    store.basis.rename("given", "ours")
    assert store.verify() == []


def test_a_removed_versions_number_stays_spent_in_a_colleagues_store(lab):
    add_versions(lab, 1, 2, 3, 4)
    lab.backup("earlier.duckdb")
    lab.basis.remove("given@2")
    lab.basis.remove("given@4")
    other = Store.init("other.duckdb")
    other.import_(lab.path)
    assert not other.import_(lab.path).changed and add_versions(other, 5) == [5] and other.verify() == []
    with pytest.raises(ConflictError, match="other versions of it"):
        lab.import_("earlier.duckdb")

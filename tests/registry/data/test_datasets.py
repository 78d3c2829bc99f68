from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import simulated
from cellbasis.core.messages import ConflictError, InputError, NotFoundError
from cellbasis.output.files import save_table
from cellbasis.registry.data.datasets import UnknownGeneError
from open_stores import query

READ = {"unit": "tpm", "log": "none"}


def test_values_and_sheet_come_back(store):
    values, sheet = simulated.sorted_cells(2)
    values.iloc[3, 2] = np.nan
    store.dataset.add(values, "a", samples=sheet.assign(donor="001", Zoë="=A1"), platform="GPL1", **READ)
    held = store.dataset.load("a")
    np.testing.assert_allclose(held.values.loc[values.index, values.columns], values, rtol=1e-6)
    assert held.samples[["donor", "Zoë"]].drop_duplicates().to_numpy().tolist() == [["001", "=A1"]]
    seen = query(store, "SELECT * FROM expression WHERE dataset = 'a'").pivot(
        index="gene", columns="sample", values="value"
    )
    np.testing.assert_allclose(seen.loc[values.index, values.columns], values, rtol=1e-6)
    assert query(store, "SELECT DISTINCT donor, platform FROM samples WHERE dataset = 'a'").to_numpy().tolist() == [
        ["001", "GPL1"]
    ]


def test_the_same_content_in_any_order_changes_nothing(store):
    values, sheet = simulated.sorted_cells(1)
    before = store.log()
    for name in ("first", "another name"):
        again = store.dataset.add(values.iloc[::-1, ::-1], name, samples=sheet.iloc[::-1], platform="GPL1", **READ)
        assert (again["name"], again["added"]) == ("first", False)
    assert "store.dataset.edit('first', platform='GPL1')" in again.notes[-1]
    pd.testing.assert_frame_equal(store.log(), before)


def test_a_name_is_never_overwritten(store):
    with pytest.raises(ConflictError, match="other values"):
        simulated.add_sorted(store, "first", 2)
    values, sheet = simulated.sorted_cells(1)
    with pytest.raises(ConflictError, match="relabel"):
        store.dataset.add(values, "first", samples=sheet.assign(cell_type="B cell"), **READ)


def test_unusable_names_are_refused(store):
    for name in ("", "a@1", "a/b", " a", "a\nb", "..", "x" * 101):
        with pytest.raises(InputError, match="name"):
            simulated.add_sorted(store, name, 2)
        with pytest.raises(InputError, match="name"):
            store.dataset.rename("first", name)


def test_names_are_only_text(store):
    name = "x'; DROP TABLE runs; -- :a ? $1 %s"
    store.dataset.rename("first", name)
    store.basis.build(name, datasets=name)
    assert store.basis.show(name, accuracy=False)["inputs"]["name"].iloc[0] == name


def test_relabelling_keeps_the_label_and_the_old_revision(store):
    store.dataset.relabel("first", cell_types={"d1_0": "NK", "d1_1": "-"}, reason="QC")
    store.dataset.relabel("first", labels={"monocyte": "classical monocyte"})
    store.dataset.relabel("first", samples=pd.DataFrame({"sample": ["d1_2"], "disease": ["SLE"]}))
    now = store.dataset.load("first").samples
    assert now["cell_type"].iloc[[0, 1, 2, -1]].fillna("").tolist() == ["NK cell", "", "B cell", "classical monocyte"]
    assert now.loc["d1_0", "label"] == "B cell"
    assert now["disease"].dropna().to_dict() == {"d1_2": "SLE"}
    assert store.dataset.load("first", revision=1).samples.loc["d1_0", "cell_type"] == "B cell"
    assert not store.dataset.relabel("first", cell_types={"d1_0": "NK cell"})["changed"]


def test_a_lab_can_add_a_type_and_build_with_it(store):
    store.types.add("helper innate cell X", "lymphocyte", ["gate 7"])
    with pytest.raises(ConflictError, match="already means"):
        store.types.add("B cells", "monocyte")
    assert not store.types.add("B cells", "lymphocyte")
    simulated.add_sorted(store, "a", 2, types=["B cell", "monocyte", "gate 7"])
    store.basis.build("m", datasets="a")
    assert sorted(store.basis.export("m").columns) == ["B cell", "helper innate cell X", "monocyte"]


def test_a_gene_is_given_as_tpm(store):
    rng = np.random.default_rng(0)
    genes = ["MS4A1", "FCGR3A", "FCGR3B", "IL2RA", "PDCD1"]
    counts = pd.DataFrame(rng.integers(100, 9000, (5, 2)), genes, ["a", "b"])
    sheet = pd.DataFrame({"sample": ["a", "b"], "cell_type": ["B cell", "NK cell"]})
    store.dataset.add(counts, "d", samples=sheet, unit="counts", log="none")
    found = store.dataset.gene("ENSG00000156738")
    assert found.attrs["gene"] == "MS4A1"
    np.testing.assert_allclose(found["value"], store.dataset.load("d").tpm().loc["MS4A1"], rtol=1e-6)
    with pytest.raises(NotFoundError):
        store.dataset.gene("FOXP3")
    for alias, meant in {"CD16": ("FCGR3A", "FCGR3B"), "cd25": ("IL2RA",), "PD1": ("PDCD1",)}.items():
        with pytest.raises(UnknownGeneError) as refusal:
            store.dataset.gene(alias)
        assert refusal.value.candidates == meant


def test_a_sample_stays_aside_until_it_is_named(store):
    store.dataset.set_aside("first", ["d1_0", "d1_1"], "low purity")
    assert "Set aside d1_0, d1_1 (low purity). Affects matrix lab@1; run 1." in store.log()["details"].iloc[-1]
    by_label = store.dataset.relabel("first", labels={"B cell": "naive B cell"})
    assert by_label.type_counts["naive B cell"] == 2 and "Still set aside: d1_0, d1_1" in by_label.notes[0]
    assert store.dataset.relabel("first", samples=simulated.sorted_cells(1)[1]).type_counts["B cell"] == 2
    assert (
        query(store, "SELECT set_aside FROM samples WHERE cell_type IS NULL")["set_aside"].tolist()
        == ["low purity"] * 2
    )
    assert store.dataset.restore("first", "d1_0").type_counts["B cell"] == 3
    assert store.dataset.relabel("first", cell_types={"d1_1": "B cell"}).type_counts["B cell"] == 4
    assert not store.basis.status()["stale"].any()


def test_labels_that_differ_in_case_change_apart(store):
    store_labels = ["NK", "nk", "whole blood"]
    values, sheet = simulated.sorted_cells(2, types=store_labels, replicates=1)
    store.dataset.add(values, "a", samples=sheet, **READ)
    assert store.dataset.list()["n_cell_types"].tolist() == [5, 1]
    assert store.dataset.relabel("a", labels={"nk": "NKT cell"}).type_counts.keys() == {
        "NK cell",
        "NKT cell",
        "whole blood",
    }
    assert "PBMC" in store.dataset.relabel("a", labels={"Whole Blood": "PBMC"}).type_counts


def test_a_downloaded_sheet_goes_back_in_as_no_change(store):
    odd = pd.DataFrame({"sample": ["d1_1", "d1_2", "d1_3"], "note": ["--", "=A1", "007"]})
    store.dataset.relabel("first", samples=odd, cell_types={"d1_0": "-"}, labels={"monocyte": "-"}, reason="- failed")
    shown = store.dataset.show("first").samples
    for path in map(Path, ("sheet.csv", "sheet.xlsx")):
        save_table(shown, path)
        assert not store.dataset.relabel("first", samples=path).changed
    assert store.dataset.relabel("first", samples=shown.assign(set_aside=None)).type_counts["B cell"] == 4


def test_a_dataset_names_only_the_matrices_that_it_makes_stale(store):
    simulated.add_sorted(store, "second", 2)
    assert store.dataset.show("first").matrices[["ref", "stale"]].to_numpy().tolist() == [["lab@1", False]]
    assert store.dataset.show("second").matrices["change"].tolist() == ["added"]


def test_a_dataset_never_gets_a_guessed_unit_and_a_cohort_needs_none(store):
    values, sheet = simulated.sorted_cells(2)
    with pytest.raises(InputError, match="unit"):
        store.dataset.add(values, "a", samples=sheet, log="none")
    assert store.cohort.add(values, "a", log="none").unit is None

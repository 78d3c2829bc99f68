import numpy as np
import pandas as pd
import pytest

import simulated
from cellbasis.core.errors import ConflictError, InputError, NotFoundError

READ = {"unit": "tpm", "log": "none"}


def test_values_and_sheet_come_back(empty_store):
    values, sheet = simulated.sorted_cells(1)
    values.iloc[3, 2] = np.nan
    empty_store.dataset.add(values, "a", samples=sheet.assign(donor="001", Zoë="=A1"), platform="GPL1", **READ)
    held = empty_store.dataset.load("a")
    np.testing.assert_allclose(held.values.loc[values.index, values.columns], values, rtol=1e-6)
    assert held.samples[["donor", "Zoë"]].drop_duplicates().to_numpy().tolist() == [["001", "=A1"]]
    seen = empty_store.sql("SELECT * FROM expression").pivot(index="gene", columns="sample", values="value")
    np.testing.assert_allclose(seen.loc[values.index, values.columns], values, rtol=1e-6)
    assert empty_store.sql("SELECT DISTINCT donor, platform FROM samples").to_numpy().tolist() == [["001", "GPL1"]]


@pytest.mark.parametrize("name", ["first", "another name"])
def test_the_same_content_in_any_order_changes_nothing(lab, name):
    values, sheet = simulated.sorted_cells(1)
    before = lab.log()
    again = lab.dataset.add(values.iloc[::-1, ::-1], name, samples=sheet.iloc[::-1], **READ)
    assert (again["name"], again["added"]) == ("first", False)
    pd.testing.assert_frame_equal(lab.log(), before)


def test_a_name_is_never_overwritten(lab):
    with pytest.raises(ConflictError, match="other values"):
        simulated.add_sorted(lab, "first", 2)
    values, sheet = simulated.sorted_cells(1)
    with pytest.raises(ConflictError, match="relabel"):
        lab.dataset.add(values, "first", samples=sheet.assign(cell_type="B cell"), **READ)


@pytest.mark.parametrize("name", ["", "a@1", "a/b", " a", "a\nb", "..", "x" * 101])
def test_unusable_names_are_refused(empty_store, name):
    with pytest.raises(InputError, match="name"):
        simulated.add_sorted(empty_store, name, 1)


def test_names_are_only_text(empty_store):
    name = "x'; DROP TABLE runs; -- :a ? $1 %s"
    simulated.add_sorted(empty_store, name, 1)
    empty_store.basis.build(name, datasets=name)
    assert empty_store.basis.show(name)["inputs"]["name"].iloc[0] == name
    assert empty_store.verify() == []


def test_relabelling_keeps_the_label_and_the_old_revision(lab):
    lab.dataset.relabel("first", cell_types={"d1_0": "NK", "d1_1": "-"}, reason="QC")
    lab.dataset.relabel("first", labels={"monocyte": "classical monocyte"})
    lab.dataset.relabel("first", samples=pd.DataFrame({"sample": ["d1_2"], "disease": ["SLE"]}))
    now = lab.dataset.load("first").samples
    assert now["cell_type"].iloc[[0, 1, 2, -1]].fillna("").tolist() == ["NK cell", "", "B cell", "classical monocyte"]
    assert now.loc["d1_0", "label"] == "B cell"
    assert now["disease"].dropna().to_dict() == {"d1_2": "SLE"}
    assert lab.dataset.load("first", revision=1).samples.loc["d1_0", "cell_type"] == "B cell"
    assert not lab.dataset.relabel("first", cell_types={"d1_0": "NK cell"})["changed"]
    assert lab.verify() == []


def test_a_lab_can_add_a_type_and_build_with_it(empty_store):
    empty_store.types.add("helper innate cell X", "lymphocyte", ["gate 7"])
    with pytest.raises(ConflictError, match="already means"):
        empty_store.types.add("B cells", "monocyte")
    assert not empty_store.types.add("B cells", "lymphocyte")
    simulated.add_sorted(empty_store, "a", 1, types=["B cell", "monocyte", "gate 7"])
    empty_store.basis.build("m")
    assert sorted(empty_store.basis.export("m").columns) == ["B cell", "helper innate cell X", "monocyte"]


def test_a_gene_is_given_as_tpm(empty_store):
    rng = np.random.default_rng(0)
    genes = ["MS4A1", "CD8A", "ACTB", "GAPDH", "CD14"]
    counts = pd.DataFrame(rng.integers(100, 9000, (5, 2)), genes, ["a", "b"])
    sheet = pd.DataFrame({"sample": ["a", "b"], "cell_type": ["B cell", "NK cell"]})
    empty_store.dataset.add(counts, "d", samples=sheet, unit="counts", log="none")
    found = empty_store.dataset.gene("ENSG00000156738")
    assert found.attrs["gene"] == "MS4A1"
    np.testing.assert_allclose(found["value"], empty_store.dataset.load("d").tpm().loc["MS4A1"], rtol=1e-6)
    with pytest.raises(NotFoundError):
        empty_store.dataset.gene("FOXP3")


def test_a_cohort_gains_a_sheet_without_losing_its_measurements(lab):
    values, shares = simulated.mixtures(50)
    assert not simulated.add_cohort(lab)["added"]
    sheet = pd.DataFrame({"sample": values.columns, "donor": ["p1", "p2"] * 6})
    assert lab.cohort.add(values, "bulk", samples=sheet, **READ)["revision"] == 2
    np.testing.assert_allclose(lab.cohort.load("bulk").measured.values, shares)
    assert set(lab.runs.estimates(donor="p1", cell_type="B cell")["sample"]) == set(values.columns[::2])
    with pytest.raises(ConflictError):
        simulated.add_cohort(lab, seed=51)

import numpy as np
import pandas as pd
import pytest

import cellbasis
import simulated
from cellbasis.core.donors import donor_column
from cellbasis.core.messages import ConflictError
from cellbasis.registry.runs import sheets
from open_stores import query
from support import DATA, needs_shared

READ = {"unit": "tpm", "log": "none"}
VALUES, SHARES = simulated.mixtures(50)


def sheet(**columns):
    return pd.DataFrame({"sample": VALUES.columns, **columns})


def today(store, run):
    with store.database.read() as transaction:
        return sheets.sheet_today(transaction, run)


def test_a_cohort_gains_a_sheet_without_losing_its_measurements(store):
    assert not simulated.add_cohort(store)["added"]
    assert store.cohort.add(VALUES, "bulk", samples=sheet(donor=["p1", "p2"] * 6), **READ)["revision"] == 2
    np.testing.assert_allclose(store.cohort.load("bulk").measured.values, SHARES)
    assert set(store.runs.estimates(donor="p1", cell_type="B cell")["sample"]) == set(VALUES.columns[::2])
    with pytest.raises(ConflictError, match="append"):
        simulated.add_cohort(store, seed=51)


@needs_shared
def test_an_analysis_follows_a_corrected_sheet(store):
    folder = DATA / "cohorts" / "blood_gse13015"
    right = pd.read_csv(folder / "samples.tsv", sep="\t")
    swapped = right.replace({"Sepsis": "Control", "Control": "Sepsis"})
    store.cohort.add(folder / "expression.tsv.gz", "sepsis", samples=swapped)
    run = store.deconvolve("sepsis", level="broad", permutations=0).attrs["run_id"]
    store.cohort.annotate("sepsis", samples=right)
    tested = cellbasis.compare(run, "Group_test", reference="Control", store=store)
    assert tested.set_index("cell_type").at["neutrophil", "difference"] > 0.15
    assert "differs from the one that the run recorded in Group_test" in " ".join(tested.attrs["notes"])


def test_the_newest_word_on_a_sample_stands(store):
    store.cohort.annotate("bulk", samples=sheet(arm="a", site="x"))
    assert today(store, 1).samples["arm"].eq("a").all() and not today(store, 1).notes
    store.deconvolve("bulk", "lab", method="lm", permutations=0, samples=sheet(arm="b"))
    assert today(store, 2).samples["arm"].eq("b").all() and "given with the run" in today(store, 2).notes[0]
    store.cohort.annotate("bulk", samples=sheet(arm="c"), replace=True)
    assert today(store, 2).samples.drop_duplicates().to_dict("records") == [{"arm": "c"}]


def test_a_run_from_a_file_finds_a_cohort_that_is_added_later(store):
    values = simulated.mixtures(51)[0]
    store.deconvolve(values, "lab", method="lm", permutations=0, samples=sheet(arm="wrong"), **READ)
    store.cohort.add(values, "later", samples=sheet(arm="right"), **READ)
    assert today(store, 2).samples["arm"].eq("right").all()
    store.cohort.remove("later")
    assert today(store, 2).samples["arm"].eq("wrong").all()


def test_batches_of_measurements_merge_by_sample_and_type(store):
    store.cohort.annotate("bulk", measured=SHARES.iloc[:6, :3].reset_index(), replace=True)
    second = (100 * SHARES.iloc[4:]).rename(columns={"B cell": "B cells (%)"}).add_suffix(" (%)").reset_index()
    added = store.cohort.annotate("bulk", measured=second.rename(columns={"B cells (%) (%)": "B cells (%)"}))
    assert not [note for note in added.notes if "Changed" in note or "no measurements" in note]
    expected = SHARES.copy()
    expected.iloc[:4, 3:] = np.nan
    stored = query(store, "SELECT * FROM measured").pivot(index="sample", columns="cell_type", values="proportion")
    np.testing.assert_allclose(stored.reindex_like(SHARES), expected)
    corrected = store.cohort.annotate("bulk", measured=pd.DataFrame({"sample": ["m0"], "B": [0.25]}))
    assert f"Changed measured B cell of m0 from {100 * SHARES.iat[0, 0]:.6g}% to 25%." in corrected.notes
    assert store.cohort.show("bulk").measurements.at[0, "B cell"] == 0.25


def test_samples_that_are_stored_already_are_pointed_out(store):
    values = simulated.mixtures(51)[0].assign(again=(3 * VALUES["m4"]).round(1))
    assert "The values of again are already stored in the cohort bulk" in " ".join(
        store.cohort.add(values, "b", **READ).notes
    )
    assert "already stored" not in " ".join(simulated.add_cohort(store, "c", seed=52).notes)


def test_a_sample_that_is_set_aside_leaves_runs_and_analyses(store):
    store.cohort.annotate("bulk", samples=sheet(arm="a"))
    store.cohort.set_aside("bulk", "m3", "degraded")
    assert "m3" not in store.deconvolve("bulk", "lab", method="lm", permutations=0).index
    assert store.runs.list()["stored_cohort"].tolist() == ["bulk", "bulk"]
    assert today(store, 1).samples["arm"].isna().tolist() == [sample == "m3" for sample in VALUES]


def test_python_and_sql_find_the_same_donor_column(store):
    def donors():
        return set(query(store, "SELECT donor FROM cohort_samples")["donor"].fillna("none"))

    columns = {"Volunteer no.": "v"}
    for header, expected in (("patients", "none"), ("Participant-ID", "Participant-ID"), ("subjectId", "subjectId")):
        columns[header] = header
        store.cohort.annotate("bulk", samples=sheet(**columns))
        assert donors() == {expected} == {donor_column(columns) or "none"}
    assert store.donor_column("volunteer_no") == "volunteer_no"
    assert donors() == {"v"} and donor_column(columns, "volunteer_no") == "Volunteer no."

from datetime import UTC, datetime, timedelta
from io import StringIO

import numpy as np
import pandas as pd
import pytest

import simulated
from cellbasis import Store
from cellbasis.core.messages import InputError, NotFoundError

READ = {"unit": "tpm", "log": "none", "method": "nnls", "permutations": 0}
SPLIT = ["naive_B_cell", "memory_B_cell", "classical monocyte", "CD16 monocyte", "my cluster"]


@pytest.fixture(scope="module")
def history(templates, tmp_path_factory):
    """Run 1 is the lab's. Run 2 has subsets under other spellings, and a sheet. Run 3 has only Tregs of CD4 T cells."""
    path = tmp_path_factory.mktemp("history") / "lab.duckdb"
    Store(templates / "lab.duckdb").backup(path)
    store, values = Store(path), simulated.mixtures(7, count=4)[0].add_prefix("v")
    sheet = pd.DataFrame({"sample": values.columns, "subjectId": ["01", "01", "1", "1"], "Day": ["0", "7.0"] * 2})
    store.deconvolve(values, simulated.profiles().set_axis(SPLIT, axis=1), samples=sheet, name="Vaccine", **READ)
    store.deconvolve(values * 2, simulated.profiles().rename(columns={"CD4 T cell": "Treg"}), name="other", **READ)
    return store


def test_a_type_is_the_sum_of_its_subsets_in_python_and_in_sql(history):
    found = history.runs.estimates(cell_type="Monocytes")
    assert set(found["cell_type"]) == {"monocyte"} and set(found["run_id"]) == {1, 2, 3}
    expected = history.runs.export(2)[["classical monocyte", "CD16 monocyte"]].sum(axis=1)
    np.testing.assert_allclose(found.query("run_id == 2")["proportion"], expected)
    view = history.sql("SELECT * FROM cell_type_totals WHERE cell_type = 'monocyte' ORDER BY run_id, sample")
    np.testing.assert_array_equal(view["proportion"], found["proportion"])


@pytest.mark.parametrize(
    ("cell_type", "answered"), [("T cell", {1}), ("naive B cell", {2}), ("B cell", {1, 2, 3}), ("My Cluster", {2})]
)
def test_every_run_answers_or_is_named(history, cell_type, answered):
    found = history.runs.estimates(cell_type=cell_type)
    assert set(found["run_id"]) == answered
    assert set(found.attrs["unanswered"]) == {1, 2, 3} - answered


def test_the_command_says_which_runs_cannot_answer(history, cli):
    printed = cli("--store", history.path, "runs", "estimates", "--cell-type", "t cell", "--cohort", "OTHER")
    assert "Run 3 cannot answer" in printed.err
    assert pd.read_csv(StringIO(printed.out), sep="\t").empty
    assert "Did you mean" in cli("--store", history.path, "runs", "estimates", "--cell-type", "monocite", code=2).err


def test_with_no_type_each_run_gives_its_columns_under_the_trees_names(history):
    found = history.runs.estimates(cohort="vaccine")
    assert set(found["cell_type"]) == {"naive B cell", "memory B cell", *SPLIT[2:]}
    np.testing.assert_allclose(found.groupby("sample")["proportion"].sum(), 1)


def test_samples_are_chosen_by_their_sheet(history):
    def samples(**filters):
        return history.runs.estimates(cell_type="B cell", **filters)["sample"].tolist()

    assert samples(where={"day": 7}) == samples(where=["DAY = 7"]) == ["vm1", "vm3"]
    # Run 3 has no sheet, but holds the same samples.
    theirs = history.runs.estimates(cell_type="B cell", where=["day=0", "day=7"], donor="01")
    assert theirs[["run_id", "sample"]].to_numpy().tolist() == [[2, "vm0"], [2, "vm1"], [3, "vm0"], [3, "vm1"]]
    assert samples(where={"day": 3}) == []
    found = history.runs.estimates(cell_type="B cell", where={"day": 0}, columns=["donor", "day"])
    assert found[["donor", "day"]].to_numpy().tolist() == [["01", "0"], ["1", "0"]]
    assert set(found.attrs["unanswered"]) == {1, 3}
    assert history.runs.list(where={"day": 7})["run_id"].tolist() == [2]
    with pytest.raises(InputError, match=r"Their columns:.*Day"):
        samples(where={"dya": 7})
    with pytest.raises(InputError, match="COLUMN=VALUE"):
        samples(where=["day"])


def test_runs_are_found_in_any_letter_case(history):
    today = datetime.now(UTC).date()

    def found(**filters):
        return history.runs.list(**filters)["run_id"].tolist()

    assert found(cohort="VACCINE") == found(search="vacc VM2") == [2]
    assert found(sample="M11") == found(basis="Lab") == found(basis="LAB@current") == found(dataset="First") == [1]
    assert found(since=today - timedelta(1), until=str(today)) == found(method="NNLS") == [1, 2, 3]
    assert found(since=today + timedelta(2)) == found(until="2001-01-01T10:00+02:00") == found(search="%") == []
    with pytest.raises(InputError, match="not a date"):
        found(since="01/02/2024")
    with pytest.raises(NotFoundError, match="no dataset"):
        found(dataset="frist")


def test_choices_are_what_can_be_asked(history):
    choices = history.runs.choices()
    assert {"T cell", "naive B cell", "my cluster"} <= set(choices.cell_types)
    assert "neutrophil" not in choices.cell_types
    assert {"01", "1"} <= set(choices.donors) and choices.columns["Day"] == ["0", "7.0"]


def test_a_run_from_a_file_knows_the_cohort_with_its_values(lab):
    lab.cohort.load("bulk").expression.values.to_parquet("expression.parquet")
    lab.deconvolve("expression.parquet", "lab", **READ)
    lab.deconvolve("expression.parquet", "lab", name="again", **READ)
    assert lab.runs.list(cohort="bulk")["cohort"].tolist() == ["bulk", "bulk", "again"]
    assert lab.runs.list(cohort="expression.parquet")["run_id"].tolist() == [2]

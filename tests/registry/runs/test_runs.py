import zipfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pytest

import cellbasis
import simulated
from cellbasis.core.errors import InputError, NotFoundError

READ = {"unit": "tpm", "log": "none"}


def test_a_run_comes_back_as_it_was_given(lab):
    values = simulated.mixtures(7, count=4)[0].set_axis(["001", "NA", "=A1", "Zoë"], axis=1)
    values["001"] = 0.0
    given = lab.deconvolve(values, "lab", **READ)
    assert given.attrs["run_id"] == 2
    assert given.loc["001", simulated.TYPES].isna().all()
    pd.testing.assert_frame_equal(lab.runs.export(2), given, check_exact=True)
    seen = lab.sql("SELECT * FROM estimates WHERE run_id = 2").pivot(
        index="sample", columns="cell_type", values="proportion"
    )
    np.testing.assert_array_equal(seen.loc[given.index, simulated.TYPES], given[simulated.TYPES])
    assert lab.runs.replay(2)["identical"]
    assert lab.verify() == []


def test_runs_are_found_by_cohort_sample_basis_and_date(lab):
    lab.deconvolve(simulated.mixtures(7, count=3)[0], simulated.profiles(), method="lm", name="other", **READ)
    today = datetime.now(UTC).date()

    def found(**filters):
        return lab.runs.list(**filters)["run_id"].tolist()

    assert found(cohort="other") == found(method="lm") == [2]
    assert found(sample="m11") == found(basis="lab") == found(basis="lab@current") == [1]
    assert found(since=today - timedelta(1), until=str(today)) == found(sample="m0") == [1, 2]
    assert found(since=today + timedelta(2)) == found(until="2001-01-01T10:00+02:00") == []
    with pytest.raises(InputError, match="not a date"):
        found(since="01/02/2024")
    with pytest.raises(NotFoundError):
        lab.runs.show(3)


def test_replay_reports_a_difference(lab):
    with duckdb.connect(lab.path) as connection:
        connection.execute("UPDATE run_samples SET fit_r = fit_r - 0.25 WHERE sample = 'm3'")
    report = lab.runs.replay(1)
    assert not report["reproduced"]
    assert report["largest_difference"] == pytest.approx(0.25)
    assert report["differences"][["sample", "column"]].to_numpy().tolist() == [["m3", "fit_r"]]


EDITS = {
    "as exported": lambda table: table.reset_index(),
    "rounded": lambda table: table.round(2).reset_index(),
    "significant digits": lambda table: table[simulated.TYPES].map("{:.2g}".format).reset_index(),
    "reordered and cut": lambda table: table.iloc[::-3, [3, 1]].round(4).reset_index(),
    "percent": lambda table: (100 * table[simulated.TYPES]).map("{:.1f}%".format).reset_index(),
    "decimal commas": lambda table: table[simulated.TYPES].map(lambda x: f"{x:.3f}".replace(".", ",")).reset_index(),
    "transposed": lambda table: table[simulated.TYPES].T.round(3).rename_axis("type").reset_index(),
    "headers from R": lambda table: table.round(3).rename(columns=lambda name: name.replace(" ", ".")).reset_index(),
    "long": lambda table: table[simulated.TYPES].reset_index().melt("sample", None, "cell_type", "proportion"),
    "with a row of means": lambda table: pd.concat(
        [table, table.mean(numeric_only=True).to_frame("Mean").T]
    ).reset_index(),
    "with an error cell": lambda table: table.round(3).assign(monocyte="#DIV/0!").reset_index(),
    "with the user's columns": lambda table: table.round(3).assign(age=40).reset_index(),
}


def test_which_finds_the_run_behind_an_edited_table(lab, subtests):
    second = lab.deconvolve("bulk", "lab", method="svr")
    for name, edit in EDITS.items():
        with subtests.test(name):
            edit(second).to_csv("table.tsv", sep="\t", index=False)
            assert lab.runs.which("table.tsv")["run_id"].tolist() == [2]
    second.iloc[5, 2] += 0.002
    with pytest.raises(NotFoundError, match="No recorded run"):
        lab.runs.which(second.round(3).reset_index())


def test_a_bundle_replays_with_no_store_and_shows_tampering(lab):
    lab.runs.export(1, "run.zip")
    lab.path.unlink()
    assert cellbasis.replay("run.zip")["identical"]
    with zipfile.ZipFile("run.zip") as whole:
        parts = {name: whole.read(name) for name in whole.namelist()}
    assert b"lab (version 1" in parts["methods.txt"]
    for name in ("estimates.tsv", "exact.json"):
        with zipfile.ZipFile("edited.zip", "w") as edited:
            for part, content in (parts | {name: parts[name].replace(b"0.2", b"0.3")}).items():
                edited.writestr(part, content)
        with pytest.raises(InputError, match="altered"):
            cellbasis.replay("edited.zip")
    Path("cut.zip").write_bytes(Path("run.zip").read_bytes()[:2000])
    with pytest.raises(InputError, match="not a whole run bundle"):
        cellbasis.replay("cut.zip")


def test_impact_says_which_conclusions_change(lab):
    shares = pd.DataFrame(np.random.default_rng(0).dirichlet([200] * 5, 20), columns=simulated.TYPES)
    shares.loc[:9, ["B cell", "NK cell"]] += [0.1, -0.1]
    values = (simulated.profiles() @ shares.T).add_prefix("s")
    sheet = pd.DataFrame({"sample": values.columns, "arm": ["treated"] * 10 + ["control"] * 10})
    lab.basis.import_(simulated.profiles(), "m", unit="tpm")
    lab.basis.import_(
        simulated.profiles().rename(columns={"B cell": "monocyte", "monocyte": "B cell"}), "m", unit="tpm"
    )
    run = lab.deconvolve(values, "m", method="nnls", samples=sheet, **READ).attrs["run_id"]

    assert lab.runs.impact(run).table["largest_shift"].max() == 0
    findings = lab.runs.impact(run, "m@2", group="arm")
    verdicts = findings.tables["conclusions"].set_index("cell_type")["conclusion"]
    assert verdicts[["B cell", "monocyte", "NK cell", "CD4 T cell"]].tolist() == [
        "lost",
        "gained",
        "holds",
        "no difference",
    ]
    moved = findings.table.set_index("cell_type")["mean_shift"]
    assert moved["monocyte"] == pytest.approx((shares["B cell"] - shares["monocyte"]).mean())
    assert len(lab.runs.list()) == run


def test_a_type_that_one_matrix_lacks_is_missing_not_zero(lab):
    split = simulated.profiles().rename(columns={"B cell": "naive B cell", "NK cell": "memory B cell"})
    sheet = pd.DataFrame({"sample": lab.runs.samples(1).index, "arm": ["a", "b"] * 6})
    tables = lab.runs.impact(1, split, group="arm", samples=sheet).tables
    assert tables["conclusions"].set_index("cell_type").loc["NK cell", "conclusion"] == "not in both"
    shifts = tables["shifts"].set_index("cell_type")
    assert np.isnan(shifts.loc["NK cell", "after"])
    assert shifts.loc["B cell", "after"] == pytest.approx(shifts.loc[["naive B cell", "memory B cell"], "after"].sum())

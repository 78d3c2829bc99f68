import duckdb
import numpy as np
import pandas as pd
import pytest

import cellbasis
import simulated
from cellbasis.core.messages import InputError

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


def test_replay_reports_a_difference(lab):
    with duckdb.connect(lab.path) as connection:
        connection.execute("UPDATE run_samples SET fit_r = fit_r - 0.25 WHERE sample = 'm3'")
    report = lab.runs.replay(1)
    assert not report["reproduced"]
    assert report["largest_difference"] == pytest.approx(0.25)
    assert report["differences"][["sample", "column"]].to_numpy().tolist() == [["m3", "fit_r"]]


def test_replay_names_the_fixes_since_an_old_release(lab):
    lab.deconvolve("bulk", "lab", method="weighted")
    with duckdb.connect(lab.path) as connection:
        connection.execute("UPDATE run_records SET software = 'cellbasis 0.1.0'")
        connection.execute(
            "UPDATE run_samples SET proportions = list_transform(proportions, lambda p, i: p + (i = 2)::INT * 0.03)"
        )
    report = lab.runs.replay(2)
    assert report.largest_shift == pytest.approx(0.03)
    assert "by up to 3 points" in report.notes[0]
    assert report.fixes and all(fix in report.notes[1] for fix in report.fixes)


def test_a_run_is_repeated_with_other_options(lab):
    again = lab.runs.repeat(1, method="lm", level="lineage")
    direct = lab.estimate("bulk", "lab", method="lm", level="lineage")
    pd.testing.assert_frame_equal(again.proportions, direct.proportions)
    assert lab.runs.list()["cohort"].tolist() == ["bulk"] * 3
    with pytest.raises(InputError, match="read already"):
        lab.runs.repeat(1, unit="counts")


def test_figures_are_drawn_from_any_result(lab):
    table = lab.deconvolve("bulk", "lab", method="nnls")
    assert cellbasis.figures(table).keys() == cellbasis.figures(lab.runs.result(2)).keys() != set()
    assert cellbasis.figures(lab.runs.estimates(cell_type="T cell"))
    sheet = pd.DataFrame({"sample": table.index, "side": ["a", "b"] * 6})
    assert cellbasis.figures(cellbasis.compare(table, "side", samples=sheet))
    assert cellbasis.figures(lab.basis.load("lab")).keys() == cellbasis.figures(lab.reports.basis("lab")).keys()
    assert cellbasis.figures(lab.runs.show(2)) and not cellbasis.figures(lab.runs.replay(2))
    for other in (lab.runs.list(), "run 2"):
        with pytest.raises(InputError, match="cannot be drawn"):
            cellbasis.figures(other)

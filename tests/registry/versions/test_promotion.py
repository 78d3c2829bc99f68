import io

import numpy as np
import pandas as pd
import pytest

import cellbasis
import simulated
from cellbasis.analysis.evaluation import versions as scoring
from cellbasis.analysis.evaluation.versions import is_worse
from cellbasis.registry.versions.promotion import RegressionError


@pytest.fixture
def poor(lab):
    """The matrix `m`, whose values are the true ones with much noise."""
    values = simulated.profiles()
    lab.basis.import_(values * np.random.default_rng(0).lognormal(0, 1.0, values.shape), "m", unit="tpm")
    return lab


def test_versions_are_compared_without_promoting_and_a_regression_is_refused(poor, cli):
    poor.basis.import_(simulated.profiles(), "m", unit="tpm")
    preview = cli("basis", "promote", "m@2", "--dry-run")
    scores = pd.read_csv(io.StringIO(preview.out), sep="\t").iloc[0]
    assert scores["rmse_before_points"] > 2 > scores["rmse_after_points"] and "m@2 is more accurate" in preview.err
    assert poor.basis.promote("m@2", "the true profiles").changed
    with pytest.raises(RegressionError, match="m@1 is less accurate") as refusal:
        poor.basis.promote("m@1")
    assert 100 * refusal.value.comparison["rmse_after"].item() == pytest.approx(scores["rmse_before_points"], 1e-3)
    assert poor.basis.promote("m@1", "as in the paper", force=True).changed
    assert "Regression overridden" in poor.log("m")["details"].iloc[-1]
    poor.cohort.retire("bulk")
    assert not poor.basis.compare("m@2").is_tested


def test_losing_a_measured_type_is_a_regression(poor):
    poor.basis.import_(simulated.profiles().drop(columns="NK cell"), "m", unit="tpm")
    with pytest.raises(RegressionError, match=r"no longer estimates.*NK cell"):
        poor.basis.promote("m@2")


def test_the_gain_of_an_extension_is_split_between_method_and_data(poor):
    assert "the weighted method alone changes r by" in " ".join(poor.basis.extend("m").notes)
    scores = poor.basis.show("m@2").accuracy.iloc[0]
    assert scores["r_after"] > scores["r_method"] != scores["r_before"]


@pytest.mark.parametrize(
    ("r", "rmse", "worse"),
    [(0.75, 0.1, False), (0.73, 0.05, False), (0.6, 0.09, True), (0.76, 0.11, True), (0.747, 0.1005, False)],
)
def test_a_little_r_may_be_traded_for_a_much_lower_rmse(r, rmse, worse):
    assert is_worse({"r_before": 0.75, "rmse_before": 0.1, "r_after": r, "rmse_after": rmse}) == worse


@pytest.mark.parametrize(("r", "rmse"), [(0.9, 0.11), (0.6, 0.09), (0.73, 0.05), (0.8, 0.08)])
def test_of_two_versions_that_differ_just_one_is_worse(r, rmse):
    scores = {"r_before": 0.75, "rmse_before": 0.1, "r_after": r, "rmse_after": rmse}
    assert is_worse(scores, "before") != is_worse(scores, "after")


def test_a_calibration_is_judged_on_left_out_donors_from_both_sides(poor, cli):
    poor.basis.calibrate("m", "bulk")
    forth, back = poor.basis.compare("m@2", "m@1"), poor.basis.compare("m@1", "m@2")
    assert not (forth.is_tested or back.is_tested or back.is_worse)
    shown = poor.basis.show("m@2")
    assert np.isnan(shown.accuracy["r_after"].item()) and "on left-out donors" in " ".join(shown.notes)
    assert "on left-out donors" in " ".join(cli("basis", "show", "m@2").out.splitlines()[:2])


@pytest.mark.parametrize(
    ("of_sorts", "of_cohort", "counted"),
    [
        ({}, {}, True),
        ({"study": "GSE1"}, {"study": "GSE12"}, True),
        ({"study": "Our volunteers"}, {"study": "trial, our volunteers"}, False),
        ({"citation": "Ours, GSE12"}, {"description": "PBMC of gse12"}, False),
    ],
)
def test_a_cohort_from_the_donors_of_the_sorts_is_no_test(poor, of_sorts, of_cohort, counted):
    poor.dataset.edit("first", **{"licence": "CC0"} | of_sorts)
    poor.cohort.edit("bulk", **{"licence": "CC0"} | of_cohort)
    poor.basis.extend("m")
    for pair in (("m@2", "m@1"), ("m@1", "m@2")):
        row = poor.basis.compare(*pair).comparison.iloc[0]
        assert row["counted"] == counted == ("whose sorts are in m@2" not in row["note"])


def test_a_rebuild_follows_the_version_in_use(lab):
    lab.basis.calibrate("lab", "bulk")
    lab.basis.import_(simulated.profiles(), "lab", unit="tpm")
    simulated.add_sorted(lab, "second", 2)
    assert lab.basis.status()["next_step"].item() == "rebuild"
    rebuilt = lab.basis.rebuild("lab")
    assert (rebuilt.ref, rebuilt.parent, rebuilt.made_by) == ("lab@4", "lab@1", "weighted")
    lab.basis.import_(2 * simulated.profiles(), "lab", unit="tpm")
    assert lab.basis.status()["successor"].item() == lab.basis.rebuild("lab").ref == "lab@4"


def test_show_leads_with_the_verdict_and_keeps_the_markers_for_when_they_are_asked(lab, cli):
    lines = cli("basis", "show", "lab").out.splitlines()
    assert lines[0].startswith("On bulk, lab@1 has a mean r of") and len(lines) < 100
    assert len(cli("basis", "show", "lab", "--markers").out.splitlines()) == len(lab.basis.show("lab").markers) + 1


def test_show_runs_each_version_once_on_a_cohort_and_a_calibration_scores_no_other(poor, monkeypatch):
    poor.basis.import_(simulated.profiles(), "m", unit="tpm")
    scored, run = [], scoring.run
    monkeypatch.setattr(scoring, "run", lambda data, basis, *rest: scored.append(basis) or run(data, basis, *rest))
    shown = poor.basis.show("m@2")
    assert len(scored) == len({basis.content_hash for basis in scored}) == 2
    pd.testing.assert_frame_equal(shown.resolution, poor.basis.show("m@2", accuracy=False).resolution)
    scored.clear()
    cellbasis.calibrate("m", store=poor)
    assert not scored and "bulk" in str(poor.evaluations.list()["settings"].item())


def test_a_version_is_checked_on_a_cohort_that_the_other_cannot_run_on(lab):
    lab.basis.import_(simulated.profiles().rename(index=lambda gene: f"OTHER{gene}"), "m", unit="tpm")
    lab.basis.import_(simulated.profiles(), "m", unit="tpm")
    found = lab.basis.compare("m@2")
    assert "m@1 cannot run on it" in found.comparison["note"].item() and not found.is_tested
    assert found.resolution.set_index("cell_type").loc[simulated.TYPES, "r_after"].min() > 0.9

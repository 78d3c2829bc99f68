import io

import numpy as np
import pandas as pd
import pytest

import simulated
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
    [(0.75, 0.1, False), (0.73, 0.05, False), (0.6, 0.09, True), (0.9, 0.11, True), (0.747, 0.1005, False)],
)
def test_a_little_r_may_be_traded_for_a_much_lower_rmse(r, rmse, worse):
    assert is_worse({"r_before": 0.75, "rmse_before": 0.1, "r_after": r, "rmse_after": rmse}) == worse

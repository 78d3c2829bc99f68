import pandas as pd

from cellbasis.analysis.evaluation.grid import facts
from cellbasis.analysis.evaluation.wording import headline, in_points
from cellbasis.core.messages import Message, Option
from cellbasis.core.records import Findings


def accuracy(*rows):
    pooled = pd.DataFrame(rows, columns=["basis", "cohort", "mean_r", "rmse", "fitted_on"])
    return Findings("accuracy", {"pooled": pooled.assign(method="svr", protocol="standard", baseline_rmse=0.07)})


def test_the_headline_ranks_matrices_on_the_cohorts_that_are_a_fair_test_of_all():
    fair = [("old", "a", 0.9, 0.05, False), ("new", "a", 0.8, 0.04, False)]
    unfair = [("old", "b", 1.0, 0.0, True), ("new", "b", 0.5, 0.2, False), ("old", "c", 1.0, 0.0, False)]
    assert headline(accuracy(*fair, *unfair)) == (
        "new did better than old on a: mean r 0.80 and RMSE 4.0 points, against mean r 0.90 and RMSE 5.0 points. "
        "The highest r, 0.90, is that of old."
    )
    assert "flattered" in headline(accuracy(*unfair))
    assert "7.0 points for a guess" in headline(accuracy(fair[0]))


def test_only_errors_become_points():
    table = in_points(pd.DataFrame({"r": [0.5], "rmse_low": [0.25], "fit_rmse": [0.5]}))
    assert table.iloc[0].to_dict() == {"r": 0.5, "rmse_low_points": 25, "fit_rmse": 0.5}


def test_a_stored_note_keeps_its_facts_and_loses_its_cure():
    assert facts(Message("No type matches. Name them with ", Option("labels"), ".")) == "No type matches."

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import root_mean_squared_error

from cellbasis.analysis.evaluation.accuracy import evaluate_accuracy
from cellbasis.analysis.evaluation.agreement import agreement, with_intervals
from cellbasis.analysis.evaluation.fingerprints import fingerprint, was_fitted_on
from cellbasis.analysis.evaluation.grid import Grid
from cellbasis.core.celltypes import CellTypeTree
from cellbasis.core.expression import Cohort, Measured
from cellbasis.core.messages import InputError
from simulated_cohorts import TYPES, measured_as, score, simulated_basis, simulated_cohort

TREE = CellTypeTree.builtin()


def fractions(names, total=0.8, samples=10, seed=0):
    return pd.DataFrame(total * np.random.default_rng(seed).dirichlet([5] * len(names), samples), columns=list(names))


def scored(estimates, measured, **options):
    measured = measured if isinstance(measured, Measured) else measured_as(measured)
    return score(estimates, {}, measured, TREE, **options).set_index("cell_type")


@given(st.integers(0, 10_000))
def test_statistics_match_their_definitions(seed):
    x, y = np.random.default_rng(seed).random((2, 15))
    found = agreement(x[:, None], y[:, None])
    assert found["r"] == pytest.approx(stats.pearsonr(x, y).statistic)
    assert found["rmse"] == pytest.approx(root_mean_squared_error(y, x))
    assert found["bias"] == pytest.approx(np.mean(x - y))
    # Lin's own form: 1 less the squared error over what it would be between unrelated values.
    assert found["concordance"] == pytest.approx(1 - np.mean((x - y) ** 2) / np.mean(np.subtract.outer(x, y) ** 2))


def test_intervals_agree_with_scipys_bootstrap():
    generator = np.random.default_rng(1)
    y = generator.random(60)
    x = y + generator.normal(0.05, 0.2, 60)
    ours = with_intervals(x[:, None], y[:, None], 0)
    peer = stats.pearsonr(x, y).confidence_interval(method=stats.BootstrapMethod(2000, method="percentile", rng=0))
    assert (ours["r_low"], ours["r_high"]) == pytest.approx(tuple(peer), abs=0.015)


def test_finer_measurements_and_finer_columns_are_summed():
    truth = fractions(["naive CD4 T cell", "memory CD4 T cell", "naive B cell", "memory B cell"])
    cd4, b = truth.iloc[:, :2].sum(axis=1), truth.iloc[:, 2:].sum(axis=1)
    table = scored(truth.iloc[:, 2:].assign(**{"CD4 T cell": cd4}), truth.iloc[:, :2].assign(**{"B cell": b}))
    assert list(table.index) == ["CD4 T cell", "B cell"]
    assert table["rmse"].max() < 1e-12


def test_nested_measurements_are_scored_but_pooled_once():
    truth = fractions(TYPES)
    t_cells = truth["CD4 T cell"] + truth["CD8 T cell"]
    table = scored(
        truth, truth.assign(**{"T cell": t_cells, "lymphocyte": t_cells + truth["B cell"] + truth["NK cell"]})
    )
    assert table["rmse"].max() < 1e-12
    assert set(table.index[table["main"]]) == set(TYPES)
    assert set(table.index[~table["main"]]) == {"T cell", "lymphocyte"}


def test_a_type_that_is_not_modelled_is_missing_and_so_is_a_type_of_which_it_is_a_main_part():
    truth = fractions(TYPES)
    measured = truth.assign(lymphocyte=truth.iloc[:, :4].sum(axis=1))
    estimates = truth.drop(columns="NK cell").rename(columns={"CD4 T cell": "regulatory T cell"})
    assert set(scored(estimates, measured).index) == {"B cell", "CD8 T cell", "monocyte", "neutrophil"}


def test_relative_measurements_are_compared_with_shares_of_the_measured_types():
    truth = fractions([*TYPES, "gamma delta T cell"], total=1)
    lymphocytes = truth[["B cell", "CD4 T cell", "CD8 T cell"]]
    measured = lymphocytes.div(lymphocytes.sum(axis=1), axis=0)
    assert scored(truth, measured)["rmse"].max() < 1e-12
    assert scored(truth.drop(columns="CD8 T cell"), measured)["rmse"].max() < 1e-12
    assert scored(truth, measured, relative=False)["bias"].max() < -0.1
    assert scored(truth, lymphocytes / 3, relative=True)["rmse"].max() < 1e-12


def test_a_column_above_another_stands_for_the_rest_on_either_side():
    truth = fractions(["CD4 T cell", "regulatory T cell", "B cell"])
    with_tregs = truth.assign(**{"CD4 T cell": truth["CD4 T cell"] + truth["regulatory T cell"]})
    assert scored(truth, with_tregs)["rmse"].to_dict() == pytest.approx(dict.fromkeys(truth, 0))
    labels = {"T cells CD4 conv": "CD4 T cell", "Tregs": "regulatory T cell", "B": "B cell"}
    conventional = Measured(truth.set_axis(list(labels), axis=1), labels)
    assert scored(with_tregs.drop(columns="regulatory T cell"), conventional)["rmse"].max() < 1e-12


def test_missing_values_lower_n_and_samples_are_joined_by_name():
    truth = fractions(TYPES)
    measured, estimates = truth.copy(), truth.iloc[::-1].copy()
    measured.loc[:2, "B cell"], estimates.loc[9] = np.nan, np.nan
    table = scored(estimates, measured)
    assert table.loc[["B cell", "NK cell"], "n"].tolist() == [6, 9]
    assert table["rmse"].max() < 1e-12


def test_a_type_that_is_never_found_has_r_of_zero_and_the_baseline_sees_only_other_samples():
    truth = fractions(TYPES)
    row = scored(truth.assign(monocyte=0.0), truth).loc["monocyte"]
    errors = [truth["monocyte"].drop(sample).mean() - own for sample, own in truth["monocyte"].items()]
    assert row["r"] == 0
    assert row["baseline_rmse"] == pytest.approx(np.sqrt(np.mean(np.square(errors))))


def test_the_grid_ranks_on_shared_types_and_reports_what_cannot_run():
    basis = simulated_basis()
    cohort = simulated_cohort(basis)
    bases = {
        "full": replace(basis, fitted_on=fingerprint(cohort)),
        "no NK": replace(basis, values=basis.values.drop(columns="NK cell")),
        "foreign": replace(basis, values=basis.values.rename(index=str.lower)),
    }
    findings = evaluate_accuracy(Grid(bases, {"blood": cohort}, ["lm", "nnls"], ["standard", "abis"]))
    pooled = findings.tables["pooled"]
    assert pooled["types"].tolist() == [6] * 4 + [5] * 4
    assert findings.tables["common"]["types"].tolist() == [5] * 8
    assert pooled["fitted_on"].tolist() == (pooled["basis"] == "full").tolist()
    assert set(findings.tables["skipped"]["basis"]) == {"foreign"}
    assert findings.tables["protocols"].query("basis == 'full'")["r"].min() > 0.99
    with pytest.raises(InputError, match=r"Nothing could be evaluated.*markers"):
        evaluate_accuracy(Grid({"foreign": bases["foreign"]}, {"blood": cohort}))
    with pytest.raises(InputError, match="no method 'svm'"):
        evaluate_accuracy(Grid(bases, {"blood": cohort}, ["lm", "svm"]))


def test_fingerprints_survive_renaming_subsets_and_another_platform():
    basis = simulated_basis()
    cohort = simulated_cohort(basis)
    fitted = replace(basis, fitted_on=fingerprint(cohort))
    part = 3 * cohort.expression.values.iloc[::-1, [7]].set_axis(["x"], axis=1)
    assert was_fitted_on(fitted, Cohort(replace(cohort.expression, values=part)))
    assert was_fitted_on(fitted, replace(simulated_cohort(basis, seed=1), measured=cohort.measured))
    assert not was_fitted_on(fitted, simulated_cohort(basis, samples=500, seed=1))
    assert not was_fitted_on(basis, cohort)


@pytest.mark.parametrize("relative", [False, True])
def test_a_score_is_the_same_whatever_is_listed_beside_it(relative):
    basis = simulated_basis()
    cohorts = {"blood": simulated_cohort(basis)}
    rival = replace(basis, values=basis.values.drop(columns="NK cell"))
    alone, beside = (
        evaluate_accuracy(Grid(bases, cohorts, ["lm"]), relative=relative).tables
        for bases in ({"full": basis}, {"full": basis, "no NK": rival})
    )
    for name in ("types", "pooled", "points"):
        pd.testing.assert_frame_equal(alone[name], beside[name].query("basis == 'full'"))
    assert "common" in beside and "common" not in alone

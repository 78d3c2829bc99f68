from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from cellbasis.analysis.evaluation.bias import SheetMeaning, evaluate_disease_bias, evaluate_platform_bias, fisher_rule
from cellbasis.analysis.evaluation.concordance import evaluate_concordance
from cellbasis.analysis.evaluation.grid import Grid
from cellbasis.core.expression import Cohort
from cellbasis.core.messages import InputError
from simulated_cohorts import simulated_basis, simulated_cohort

BASIS = simulated_basis()


def platforms(noises, cohorts_each):
    return {
        f"{platform}.{number}": simulated_cohort(BASIS, 8, noise, seed=10 * platform + number, platform=f"P{platform}")
        for platform, noise in enumerate(noises)
        for number in range(cohorts_each)
    }


def test_platform_bias_is_found_where_it_was_put_and_not_elsewhere():
    biased = evaluate_platform_bias(Grid({"m": BASIS}, platforms([0.1, 0.4, 0.7, 1.0], 4), ["lm", "nnls"]))
    even = evaluate_platform_bias(Grid({"m": BASIS}, platforms([0.4] * 4, 4), ["lm", "nnls"]))
    row = biased.table.iloc[0]
    assert row["shuffled"] == "cohorts"
    assert row["mad"] == pytest.approx(
        stats.median_abs_deviation(biased.tables["medians"]["median_fit"], scale=1 / 1.4826)
    )
    assert row["p"] < 0.05 < even.table["p"].item()
    assert biased.tables["platforms"].set_index("platform").loc["P0", "p"] < 1e-6


def test_samples_are_shuffled_when_each_platform_has_one_cohort():
    findings = evaluate_platform_bias(Grid({"m": BASIS}, platforms([0.1, 0.5, 1.0], 1), ["lm"]))
    assert findings.table["shuffled"].item() == "samples"
    assert "so samples were" in findings.notes[0]


def test_platforms_must_be_known_and_differ():
    with pytest.raises(InputError, match="platform of a is not known"):
        evaluate_platform_bias(Grid({"m": BASIS}, {"a": simulated_cohort(BASIS)}))
    with pytest.raises(InputError, match="two platforms"):
        evaluate_platform_bias(Grid({"m": BASIS}, platforms([0.1], 2)))


def test_fishers_rule_for_two_tests_has_its_closed_form():
    assert fisher_rule([0.1, 0.2]) == pytest.approx(0.02 * (1 - np.log(0.02)))


def described(tissue, disease, seed, scrambled):
    expression = simulated_cohort(BASIS, 15, seed=seed).expression
    values = expression.values
    if scrambled:
        values = pd.DataFrame(np.random.default_rng(seed).permuted(values, axis=0), values.index, values.columns)
    sheet = pd.DataFrame({"Tissue": tissue, "disease": disease}, values.columns)
    return Cohort(replace(expression, values=values, samples=sheet))


def test_disease_bias_shows_where_diseased_blood_no_longer_fits():
    cohorts = {
        "a": described("whole_blood", "Healthy", 1, False),
        "b": described("blood vessel", "control", 2, True),
        "c": described("PBMC", "leukaemia", 3, True),
        "d": described("colon", "cancer", 4, True),
    }
    grid = Grid({"m": BASIS}, cohorts, ["nnls"])
    table = evaluate_disease_bias(grid, SheetMeaning(), 99).table.set_index("state")
    assert table[["n_blood", "n_solid"]].eq(15).all(axis=None)
    assert table.loc["healthy", "auroc"] > 0.95 and 0.25 < table.loc["diseased", "auroc"] < 0.75
    with pytest.raises(InputError, match="`blood`"):
        evaluate_disease_bias(grid, SheetMeaning(blood=["marrow"]), 99)


def test_concordance_tells_the_matrix_from_the_method():
    noise = np.random.default_rng(0).lognormal(0, 1, BASIS.values.shape)
    bases = {"true": BASIS, "distorted": replace(BASIS, values=BASIS.values * noise)}
    findings = evaluate_concordance(Grid(bases, {"a": simulated_cohort(BASIS)}, ["lm", "nnls", "qp"]))
    table = findings.table.set_index("comparison")
    assert table["pairs"].to_dict() == {"same matrix": 6, "same method": 3, "both differ": 6}
    assert table.loc["same matrix", "r"] > 0.99 > table.loc["same method", "r"]
    with pytest.raises(InputError, match="two matrices or two methods"):
        evaluate_concordance(Grid({"true": BASIS}, {"a": simulated_cohort(BASIS)}, ["lm"]))

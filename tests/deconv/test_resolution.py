"""Every matrix knows what it can resolve. The data is simulated."""

from dataclasses import replace

import numpy as np
import pandas as pd

import cellbasis
import simulated
from cellbasis.core.basis import Basis
from cellbasis.core.reliability import cautions_in
from cellbasis.deconv.resolution import resolution_of
from simulated_sorted import PLANTED, TYPES, built, dataset, true_profiles


def with_twin():
    """A matrix whose NK column is its CD8 column but for noise."""
    values = simulated.profiles()
    return values.assign(**{"NK cell": values["CD8 T cell"] * np.random.default_rng(0).lognormal(0, 0.05, len(values))})


def test_near_twins_leak_into_each_other_and_distinct_types_do_not():
    table = resolution_of(Basis(with_twin(), "tpm", method="nnls")).set_index("cell_type")
    assert table.loc[["B cell", "CD4 T cell", "monocyte"], "recovered"].min() > 0.85
    worse = table["recovered"].idxmin()
    assert {worse, table.loc[worse, "leaks_to"]} == {"NK cell", "CD8 T cell"}
    assert table.loc[worse, "caution"] and not table.loc["B cell", "caution"]


def test_a_type_that_its_studies_disagree_on_is_found_out_by_leaving_each_out():
    truth = true_profiles()[TYPES]
    lookalike = truth.copy()
    lookalike.loc[PLANTED["gamma delta T cell"], "gamma delta T cell"] /= 5
    agreeing, disagreeing = (
        resolution_of(built(one=dataset(truth, seed=1), two=dataset(second, seed=2))).set_index("cell_type")
        for second in (truth, lookalike)
    )
    assert set(agreeing["studies_left_out"]) == {2} and not cautions_in(agreeing.reset_index())
    assert disagreeing.loc["gamma delta T cell", "recovered"] < agreeing.loc["gamma delta T cell", "recovered"] - 0.1


def test_cautions_reach_a_comparison_under_a_matrix_given_as_a_table():
    values, _ = simulated.mixtures(0)
    estimates = cellbasis.deconvolve(values, with_twin(), method="nnls", unit="tpm", log="none", permutations=0)
    sheet = pd.DataFrame({"sample": values.columns, "arm": ["a", "b"] * 6})
    table = cellbasis.compare(estimates, "arm", samples=sheet).set_index("cell_type")
    assert table.loc[["NK cell", "CD8 T cell"], "caution"].str.contains("simulation").any()
    assert not table.loc["B cell", "caution"]


def test_a_version_is_examined_when_made_and_shown_beside_the_stored_cohorts(empty_store):
    simulated.add_sorted(empty_store, "one", 1)
    empty_store.basis.build("lab")
    basis = empty_store.basis.load("lab").basis
    assert set(basis.evidence["resolution"]["cell_type"]) == set(simulated.TYPES)
    assert set(resolution_of(replace(basis, evidence={}))["cell_type"]) == set(simulated.TYPES)

    values, shares = simulated.mixtures(50)
    wrong = shares.assign(**{"NK cell": shares["NK cell"].max() - shares["NK cell"]}) * 0.5
    sheet = pd.DataFrame({"sample": values.columns, "arm": ["a", "b"] * 6})
    empty_store.cohort.add(values, "bulk", measured=wrong.reset_index(), samples=sheet, unit="tpm", log="none")
    shown = empty_store.basis.show("lab").resolution
    assert list(cautions_in(shown)) == ["NK cell"] and set(shown["cohorts"]) == {1}
    empty_store.deconvolve("bulk", "lab", permutations=0)
    assert cellbasis.compare(1, "arm", store=empty_store).query("caution != ''")["cell_type"].tolist() == ["NK cell"]

    simulated.add_sorted(empty_store, "two", 2)
    empty_store.basis.rebuild("lab")
    both = empty_store.basis.compare("lab@2", "lab@1").resolution.set_index("cell_type")
    assert both.loc["B cell", ["recovered_before", "recovered_after", "r_before", "r_after"]].min() > 0.8

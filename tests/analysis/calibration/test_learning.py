"""Learning from cytometry, beyond one factor for each cell type."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

import cellbasis
from cellbasis.analysis.calibration.learning import _Ridge
from cellbasis.api.inputs import as_basis, as_cohort
from cellbasis.api.versions import export
from cellbasis.core.basis import NamedBasis
from cellbasis.core.celltypes import CellTypeTree
from cellbasis.core.correction import UNGATED, Correction
from cellbasis.core.expression import Cohort, Expression
from cellbasis.core.results import Settings
from cellbasis.deconv.runner import run
from simulated_cohorts import TYPES, measured_as, score, simulated_basis, simulated_cohort
from support import DATA, needs_shared

BASIS = simulated_basis(method="nnls")
QUICK = Settings(permutations=0)


def with_bad_genes(samples, seed, total=1.0):
    """Half of the NK cell's markers also follow something that is no cell count, such as interferon."""
    cohort = simulated_cohort(BASIS, samples, total=total, seed=seed)
    values = cohort.expression.values.copy()
    values.iloc[60:70] *= np.random.default_rng([seed, 1]).lognormal(0, 0.5, samples)
    return replace(cohort, expression=replace(cohort.expression, values=values))


def error(basis, cohort):
    errors = run(cohort.expression, basis, QUICK).proportions[list(TYPES)] - cohort.measured.values
    return np.sqrt(np.square(errors).mean(axis=None))


@pytest.fixture(scope="module")
def learnt():
    return cellbasis.calibrate(BASIS, with_bad_genes(60, 0, total=0.8))


def test_genes_that_mislead_are_discounted_on_new_samples(learnt):
    new = with_bad_genes(30, 1)
    levels = cellbasis.calibrate(BASIS, with_bad_genes(60, 0), levels_only=True).basis
    assert Correction.of(levels) is None
    assert error(learnt.basis, with_bad_genes(30, 1, total=0.8)) < 0.5 * 0.8 * error(levels, new)
    weights = learnt.findings.tables["genes"].query("cell_type == 'NK cell'").set_index("gene")["weight"]
    assert weights.idxmin() in BASIS.values.index[60:70]


def test_cells_outside_the_gates_get_a_column_and_no_sample_depends_on_another(learnt):
    expression = with_bad_genes(30, 1).expression
    whole = run(expression, learnt.basis, QUICK).proportions
    assert whole[UNGATED].mean() == pytest.approx(0.2, abs=0.01) and np.allclose(whole.sum(axis=1), 1)
    alone = Expression(7 * expression.values.iloc[::-1, [3]], "tpm")
    pd.testing.assert_frame_equal(run(alone, learnt.basis, QUICK).proportions, whole.iloc[[3]])
    groups = {name: "T cell" if "T cell" in name else name for name in TYPES}
    rolled = run(expression, learnt.basis, replace(QUICK, groups=groups)).proportions
    np.testing.assert_allclose(rolled["T cell"], whole["CD4 T cell"] + whole["CD8 T cell"])


def test_a_zip_file_keeps_what_was_learnt(learnt):
    export.export(NamedBasis("m", None, learnt.basis), Path("m.zip"), None)
    assert as_basis("m.zip").basis.content_hash == learnt.basis.content_hash


def test_what_was_learnt_is_not_used_on_another_platform_or_method(learnt):
    expression = with_bad_genes(5, 1).expression
    foreign = replace(expression, values=expression.values * np.random.default_rng(0).lognormal(0, 1, (120, 1)))
    without_genes = replace(learnt.basis, layers=replace(Correction.of(learnt.basis), genes=pd.DataFrame()).layers())
    result = run(foreign, learnt.basis, QUICK)
    pd.testing.assert_frame_equal(result.proportions, run(foreign, without_genes, QUICK).proportions)
    assert "5 of 5 samples are unlike" in result.notes[-1]
    assert UNGATED not in run(expression, learnt.basis, replace(QUICK, method="lm")).proportions


def test_visits_of_one_donor_count_once_and_are_left_out_together():
    cohort = with_bad_genes(24, 0)
    sheet = pd.DataFrame({"Subject ID": np.repeat(list("abcd"), 6)}, cohort.expression.samples.index)
    cohort = replace(cohort, expression=replace(cohort.expression, samples=sheet))
    altered = cohort.measured.values.copy()
    altered.iloc[1] = altered.iloc[1, ::-1].to_numpy()
    first, second = (
        cellbasis.calibrate(BASIS, each) for each in (cohort, replace(cohort, measured=measured_as(altered)))
    )
    assert Correction.of(first.basis) is None and "24 samples of 4 donors" in first.notes[1]
    left_out = [each.findings.tables["points"].query("stage == 'leave-one-out'") for each in (first, second)]
    same = np.isclose(left_out[0]["estimated"], left_out[1]["estimated"])
    assert set(left_out[0].loc[same, "sample"]) == set(sheet.index[:6])


def test_nothing_is_learnt_about_genes_when_the_error_is_in_the_cytometry():
    cohort = simulated_cohort(BASIS, 40, total=1)
    noisy = cohort.measured.values + np.random.default_rng(0).normal(0, 0.02, cohort.measured.values.shape)
    assert Correction.of(cellbasis.calibrate(BASIS, replace(cohort, measured=measured_as(noisy))).basis).genes.empty


def test_the_ridge_and_its_left_out_errors_are_scikit_learns():
    generator = np.random.default_rng(0)
    z, errors = (values - values.mean(axis=0) for values in (generator.normal(size=(12, n)) for n in (30, 2)))
    donors, ridge = np.arange(12) // 2, Ridge(0.5 * np.square(z).sum() / 12)
    ours = _Ridge(z, errors, donors)
    np.testing.assert_allclose(ours.weights(0.5), ridge.fit(z, errors).coef_.T)
    left_out = ridge.fit(z[2:], errors[2:]).predict(z[:2]) - errors[:2]
    assert ours._left_out_losses(0.5)[0] == pytest.approx(np.square(left_out).mean())


@needs_shared
def test_blood_gains_on_donors_of_sdy420_that_it_never_saw():
    home = DATA / "cohorts/sdy420"
    cohort = as_cohort(home / "expression.tsv.gz", measured=home / "measured.tsv", unit="intensity", log="2")
    taught, new = (cohort.expression.select(cohort.expression.samples.index[half::2]) for half in (0, 1))
    child = cellbasis.calibrate("blood", Cohort(taught, cohort.measured)).basis
    before, after = (
        score(
            cellbasis.deconvolve(new.values, basis, unit="intensity", log="none", permutations=0),
            {},
            cohort.measured,
            CellTypeTree.builtin(),
        )
        .set_index("cell_type")
        .loc[["B cell", "CD4 T cell", "CD8 T cell", "NK cell", "monocyte"], ["r", "rmse"]]
        .mean()
        for basis in ("blood", child)
    )
    assert after["r"] > before["r"] and after["rmse"] < min(0.062, 0.75 * before["rmse"])

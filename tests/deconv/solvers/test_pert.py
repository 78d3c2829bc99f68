"""PERT on simulated mixtures, and against its objective written out directly."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.optimize import minimize
from scipy.special import softmax

from cellbasis.core.basis import Basis
from cellbasis.core.expression import Expression
from cellbasis.core.messages import InputError
from cellbasis.core.results import Settings
from cellbasis.deconv.runner import run
from cellbasis.deconv.solvers import pert


def simulate(seed, genes=120, types=5, samples=24):
    """A basis whose columns hold unequal signal, Poisson counts of its perturbed mixtures, and their proportions."""
    generator = np.random.default_rng(seed)
    basis = pd.DataFrame(generator.lognormal(5, 1.5, (genes, types)) * np.arange(1, types + 1))
    basis = basis.rename(index="G{:03}".format, columns="type {}".format)
    truth = generator.dirichlet(np.ones(types), samples)
    expected = (basis @ truth.T).mul(generator.lognormal(0, 0.6, genes), axis=0)
    return basis, pd.DataFrame(generator.poisson(10 * expected), basis.index, dtype=float), truth


def deconvolve(values, basis, method="pert"):
    return run(Expression(values, "tpm"), Basis(basis, "tpm"), Settings(method, permutations=0))


@pytest.mark.parametrize("seed", range(3))
def test_recovers_proportions_where_nnls_does_not(seed):
    basis, values, truth = simulate(seed)
    result = deconvolve(values, basis)
    assert np.abs(result.proportions - truth).max(axis=None) < 0.01
    assert np.abs(deconvolve(values, basis, "nnls").proportions - truth).max(axis=None) > 0.05
    assert not result.fit["fit_flags"].str.contains("no_convergence").any()


def test_agrees_with_a_direct_search_of_the_whole_objective(monkeypatch):
    monkeypatch.setattr(pert, "COUNTS_PER_GENE", 30.0)  # few counts, so that the priors matter
    monkeypatch.setattr(pert, "ALPHA_BOUNDS", (1.5, 3.0))
    basis, values, _ = simulate(0, genes=10, types=2, samples=4)
    counts, b = (values * 300 / values.sum()).to_numpy(), basis.to_numpy()

    def parts(point):
        return 10 * softmax(point[:10]), softmax([point[10:14], np.zeros(4)], axis=0), point[14:16], point[16]

    def loss(point):
        rho, theta, alpha, kappa = parts(point)
        likelihood = np.vdot(counts, np.log(rho[:, None] * b / (rho @ b) @ theta))
        priors = stats.dirichlet.logpdf(theta, alpha).sum() + stats.gamma.logpdf(rho, kappa, scale=1 / kappa).sum()
        return -likelihood - priors

    bounds = [(None, None)] * 14 + [pert.ALPHA_BOUNDS] * 2 + [pert.KAPPA_BOUNDS]
    rho, theta, *_ = parts(minimize(loss, [0] * 14 + [2, 2, 2], bounds=bounds, tol=1e-13).x)
    cells = theta.T / (rho @ b)
    np.testing.assert_allclose(deconvolve(values, basis).proportions, cells / cells.sum(axis=1)[:, None], atol=1e-3)


def test_the_scale_of_each_sample_changes_nothing():
    basis, values, _ = simulate(1)
    scaled = deconvolve(values * np.geomspace(1e-4, 1e4, 24), basis)
    np.testing.assert_allclose(scaled.proportions, deconvolve(values, basis).proportions, atol=1e-6)


def test_copes_with_gaps_zeros_and_negative_values():
    basis, values, truth = simulate(2)
    values = values.mask(np.random.default_rng(0).random(values.shape) < 0.2)
    values.iloc[0], values.iloc[1], basis.iloc[2] = 0.0, -3.0, 0.0
    assert np.abs(deconvolve(values, basis).proportions - truth).max(axis=None) < 0.01


def test_says_when_the_cohort_is_too_small():
    basis, values, _ = simulate(0)
    result = deconvolve(values.iloc[:, :1], basis)
    assert "under 8 samples" in result.notes[0]
    assert result.proportions.sum(axis=1).item() == pytest.approx(1)


def test_refuses_a_basis_with_negative_values():
    basis, values, _ = simulate(0)
    with pytest.raises(InputError, match="no negative value"):
        deconvolve(values, basis - 50)

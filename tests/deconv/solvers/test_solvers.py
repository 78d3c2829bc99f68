"""Each solver against scikit-learn, SciPy or statsmodels, on awkward simulated problems."""

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from scipy.optimize import least_squares, lsq_linear
from sklearn.linear_model import LinearRegression
from sklearn.svm import NuSVR

from cellbasis.deconv.preparation import standardised
from cellbasis.deconv.solvers import rlm, svr
from cellbasis.deconv.solvers.least_squares import fit_lm, fit_nnls, fit_qp

KINDS = ["plain", "ties", "exact", "mostly exact", "outliers", "nearly collinear", "collinear", "sparse"]
every_kind = pytest.mark.parametrize("kind", KINDS)
seeds = st.integers(0, 2**32)


def problem(kind, seed, spare_genes=(20, 80)):
    """A standardised basis, and one sample as a row."""
    generator = np.random.default_rng(seed)
    types = generator.integers(2, 8)
    genes = types + generator.integers(*spare_genes)
    x = generator.lognormal(0, 1, (genes, types))
    if kind == "ties":
        x = np.round(x)
    elif kind == "nearly collinear":
        x[:, 1] = x[:, 0] * (1 + generator.normal(0, 10.0 ** -generator.integers(3, 8), genes))
    elif kind == "collinear":
        x[:, 1] = 2 * x[:, 0]
    elif kind == "sparse":
        x *= generator.random(x.shape) < 0.3
    x[0] += np.arange(types) * (kind in ("ties", "sparse"))
    y = x @ generator.dirichlet(np.ones(types))
    if "exact" not in kind:
        y *= generator.lognormal(0, 0.3, genes)
    if kind == "ties":
        y = np.round(y) + (np.arange(genes) == 0) / 2
    if kind in ("outliers", "mostly exact"):
        y[generator.integers(genes, size=2)] *= 10.0 ** generator.integers(1, 5)
    return standardised(x, y[None])


def svr_objective(x, y, w, nu):
    """The best b and ε for this w put the tube's edges at the ν/2 quantiles of the residuals."""
    residuals = np.sort(y - x @ w)
    outside = np.clip(nu * len(y) / 2 - np.arange(len(y)), 0, 1)
    return w @ w / 2 + outside @ (residuals[::-1] - residuals)


@every_kind
@pytest.mark.parametrize("seed", range(4))
def test_svr_agrees_with_libsvm_and_is_never_worse(kind, seed):
    x, y = problem(kind, seed)
    weights, converged = svr.nu_svr(x, y, svr.NUS)
    assert converged.all()
    for nu, ours in zip(svr.NUS, weights[0], strict=True):
        theirs = NuSVR(kernel="linear", nu=nu, tol=1e-6).fit(x, y[0]).coef_[0]
        np.testing.assert_allclose(ours, theirs, atol=1e-3)
        assert svr_objective(x, y[0], ours, nu) <= svr_objective(x, y[0], theirs, nu) * (1 + 1e-9)


@every_kind
@given(seeds, st.sampled_from([1e-3, 1.0, 1e4]))
def test_no_step_away_from_the_svr_solution_improves_it(kind, seed, scale):
    x, y = (scale * part for part in problem(kind, seed, spare_genes=(1, 30)))
    weights, converged = svr.nu_svr(x, y, (0.5,))
    best = svr_objective(x, y[0], weights[0, 0], 0.5)
    steps = 1e-4 * np.random.default_rng(seed).normal(size=(20, x.shape[1]))
    assert converged.all()
    assert min(svr_objective(x, y[0], weights[0, 0] + step, 0.5) for step in steps) > best * (1 - 1e-8)


def plain_huber(x, y):
    """Reweighted least squares as it is defined, with none of the kernel's short cuts."""
    w = np.linalg.lstsq(x, y, rcond=1e-10)[0]
    for _ in range(100):
        before = y - x @ w
        threshold = 1.345 * np.median(np.abs(before)) / 0.6745
        if np.median(np.abs(before)) <= 1e-14 * np.abs(y).mean():
            break
        roots = np.sqrt(threshold / np.maximum(np.abs(before), threshold))
        w = np.linalg.lstsq(x * roots[:, None], y * roots, rcond=1e-10)[0]
        if np.linalg.norm(y - x @ w - before) <= 1e-4 * np.linalg.norm(before):
            break
    return w


@every_kind
@given(seeds)
@example(seed=464)
@example(seed=1927)
def test_rlm_follows_the_definition(kind, seed):
    x, y = problem(kind, seed)
    ours = rlm.fit(x, y, False).coefficients[0]
    np.testing.assert_allclose(x @ ours, x @ plain_huber(x, y[0]), atol=1e-6)


@pytest.mark.parametrize("kind", ["plain", "ties", "outliers", "nearly collinear", "collinear"])
@pytest.mark.parametrize("seed", range(4))
def test_scipy_cannot_lower_the_huber_loss_of_rlm(kind, seed):
    x, y = problem(kind, seed)
    ours = rlm.fit(x, y, False).coefficients[0]
    sizes = np.abs(y[0] - x @ ours)
    threshold = 1.345 * np.median(sizes) / 0.6745
    loss = np.where(sizes < threshold, sizes**2 / 2, threshold * (sizes - threshold / 2)).sum()
    theirs = least_squares(lambda w: x @ w - y[0], np.zeros_like(ours), lambda _: x, loss="huber", f_scale=threshold)
    assert loss <= theirs.cost * (1 + 1e-5)


def test_rlm_ignores_outliers_in_an_otherwise_exact_fit():
    generator = np.random.default_rng(0)
    x, truth = generator.lognormal(0, 1, (100, 3)), np.array([0.2, 0.3, 0.5])
    y = x @ truth + 7
    y[:5] += 50
    solution = rlm.fit(x, y[None], True)
    np.testing.assert_allclose(solution.coefficients[0], truth, atol=1e-3)
    assert not solution.flags["no_convergence"].any()


@every_kind
@given(seeds, st.booleans())
def test_lm_agrees_with_scikit_learn(kind, seed, intercept):
    x, y = problem(kind, seed)
    theirs = LinearRegression(fit_intercept=intercept, tol=1e-10).fit(x, y[0])
    ours = fit_lm(x, y, intercept).coefficients[0]
    np.testing.assert_allclose(ours, theirs.coef_, rtol=1e-4, atol=1e-7)


@every_kind
@given(seeds)
def test_nnls_fits_as_well_as_bounded_least_squares(kind, seed):
    x, y = problem(kind, seed)
    ours = fit_nnls(x, y, False).coefficients[0]
    assert (ours >= 0).all()
    assert np.square(x @ ours - y[0]).sum() / 2 <= lsq_linear(x, y[0], (0, np.inf), "bvls").cost + 1e-9


@every_kind
@given(seeds, st.sampled_from([1e-3, 1.0, 1e4]))
def test_qp_meets_the_conditions_for_an_optimum(kind, seed, scale):
    x, y = problem(kind, seed)
    ours = fit_qp(scale * x, scale * y, False).coefficients[0]
    gradient = x.T @ (x @ ours - y[0])
    assert (ours >= 0).all()
    assert ours.sum() == pytest.approx(1)
    assert gradient @ ours - gradient.min() < 1e-7


@every_kind
@given(seeds, st.booleans())
def test_kernels_stay_finite_with_hardly_more_genes_than_types(kind, seed, intercept):
    x, y = problem(kind, seed, spare_genes=(1, 4))
    for solver in (rlm, svr):
        assert np.isfinite(solver.fit(x, y, intercept).coefficients).all()

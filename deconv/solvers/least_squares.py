"""Least squares: ordinary, non-negative, and non-negative with a sum of 1."""

import numpy as np
from scipy.optimize import nnls

from cellbasis.deconv.solvers.interface import Floats, Regression, Solution
from cellbasis.deconv.solvers.linalg import centred, orthonormal, row_products, shares

STEPS_PER_COLUMN = 100


def fit_lm(x: Floats, y: Floats, intercept: bool) -> Solution:
    """Minimise ‖y − Xw − b‖², as Abbas et al. 2009 and Vallania et al. 2018 do. Of equal fits, take the shortest w."""
    if intercept:
        x, y = centred(x, y)
    u, to_coefficients = orthonormal(x)
    return Solution(row_products(y, u @ to_coefficients.T))


def _non_negative(a: Floats, b: Floats) -> Floats:
    """The w ≥ 0 that minimises ‖Aw − b‖. SciPy's own limit on steps is too low for nearly collinear columns."""
    solution: Floats = nnls(a, b, maxiter=STEPS_PER_COLUMN * a.shape[1])[0]
    return solution


def fit_nnls(x: Floats, y: Floats, intercept: bool) -> Solution:
    """Minimise ‖y − Xw − b‖² over w ≥ 0 (Lawson and Hanson 1974). With X = QR, that is ‖Qᵀy − Rw‖²."""
    if intercept:
        x, y = centred(x, y)
    q, r = np.linalg.qr(x)
    return Solution(np.array([_non_negative(r, sample) for sample in row_products(y, q)]))


def fit_qp(x: Floats, y: Floats, intercept: bool) -> Solution:
    """Minimise ‖y − Xw‖² over w ≥ 0 with Σw = 1 (Gong et al. 2011).

    Where Σw = 1 the residual is Aw, with A = X − y1ᵀ. The u ≥ 0 that minimises ‖Au‖² + (Σu − 1)² is a multiple
    of the best w, so one non-negative fit solves the problem exactly.
    """
    if intercept:
        x, y = centred(x, y)
    q, r = np.linalg.qr(x)
    return Solution(shares(np.array([_nearest_mixture(r, sample) for sample in row_products(y, q)])))


def _nearest_mixture(x: Floats, sample: Floats) -> Floats:
    offsets = x - sample[:, None]
    system = np.vstack([offsets / np.linalg.norm(offsets), np.ones(x.shape[1])])
    return _non_negative(system, np.append(np.zeros(len(x)), 1.0))


LM, NNLS = Regression(fit_lm), Regression(fit_nnls)
# Where the scale is free, the sum constrains nothing.
QP = Regression(fit_qp, at_free_scale=NNLS)

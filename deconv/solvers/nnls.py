"""Non-negative least squares."""

import numpy as np
from scipy.optimize import nnls

from cellbasis.deconv.solvers.interface import Floats, Regression, Solution
from cellbasis.deconv.solvers.linalg import centred, row_products

STEPS_PER_COLUMN = 100


def non_negative(a: Floats, b: Floats) -> Floats:
    """The w ≥ 0 that minimises ‖Aw − b‖. SciPy's own limit on steps is too low for nearly collinear columns."""
    solution: Floats = nnls(a, b, maxiter=STEPS_PER_COLUMN * a.shape[1])[0]
    return solution


def fit(x: Floats, y: Floats, intercept: bool) -> Solution:
    """Minimise ‖y − Xw − b‖² over w ≥ 0 (Lawson and Hanson 1974). With X = QR, that is ‖Qᵀy − Rw‖²."""
    if intercept:
        x, y = centred(x, y)
    q, r = np.linalg.qr(x)
    return Solution(np.array([non_negative(r, sample) for sample in row_products(y, q)]))


METHOD = Regression(fit)

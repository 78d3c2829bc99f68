"""Least squares over proportions that are non-negative and sum to 1."""

import numpy as np

from cellbasis.deconv.solvers import nnls
from cellbasis.deconv.solvers.interface import Floats, Regression, Solution
from cellbasis.deconv.solvers.linalg import centred, row_products, shares


def fit(x: Floats, y: Floats, intercept: bool) -> Solution:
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
    return nnls.non_negative(system, np.append(np.zeros(len(x)), 1.0))


# Where the scale is free, the sum constrains nothing.
METHOD = Regression(fit, at_free_scale=nnls.METHOD)

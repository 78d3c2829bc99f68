"""Ordinary least squares."""

from cellbasis.deconv.solvers.interface import Floats, Regression, Solution
from cellbasis.deconv.solvers.linalg import centred, orthonormal, row_products


def fit(x: Floats, y: Floats, intercept: bool) -> Solution:
    """Minimise ‖y − Xw − b‖², as Abbas et al. 2009 and Vallania et al. 2018 do. Of equal fits, take the shortest w."""
    if intercept:
        x, y = centred(x, y)
    u, to_coefficients = orthonormal(x)
    return Solution(row_products(y, u @ to_coefficients.T))


METHOD = Regression(fit)

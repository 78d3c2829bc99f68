"""Linear algebra that the solvers share."""

import numpy as np

from cellbasis.deconv.solvers.interface import Floats

RANK_TOLERANCE = 1e-10
RIDGE = 1e-6
"""Above the rounding of a single-precision Hessian. It changes the steps, and not where they end."""


def row_products(rows: Floats, matrix: Floats) -> Floats:
    """rows @ matrix. BLAS rounds a row differently according to its neighbours, and this does not."""
    products: Floats = np.matmul(np.ascontiguousarray(rows)[:, None, :], matrix)[:, 0]
    return products


def centred(x: Floats, y: Floats) -> tuple[Floats, Floats]:
    """Least squares on these has the slopes of a fit with a free intercept."""
    return x - x.mean(axis=0), y - y.mean(axis=1, keepdims=True)


def orthonormal(x: Floats) -> tuple[Floats, Floats]:
    """U, with orthonormal columns that span those of x, and T with xT = U. Collinear directions are left out."""
    u, singular, vt = np.linalg.svd(x, full_matrices=False)
    kept = singular > RANK_TOLERANCE * singular[0]
    return u[:, kept], vt[kept].T / singular[kept]


def shares(coefficients: Floats) -> Floats:
    """Each row with its negatives clipped, rescaled to sum to 1. NaN where nothing is positive."""
    clipped = np.maximum(coefficients, 0.0)
    totals = clipped.sum(axis=-1, keepdims=True)
    rescaled: Floats = clipped / np.where(totals > 0, totals, np.nan)
    return rescaled


def centred_logs(values: Floats) -> Floats:
    """Natural logs less their mean, with 0 for a value that is missing."""
    logs = np.log(values)
    deviations: Floats = np.nan_to_num(logs - np.nanmean(logs))
    return deviations


def bounded_step(hessian: Floats, gradient: Floats, now: Floats, bounded: int) -> Floats:
    """Newton's step, with each of the first `bounded` unknowns stopped at zero if it would pass it.

    It is zero only at the constrained optimum, since an unknown at zero is freed whenever its gradient is positive.
    """
    size = now.shape[1]
    identity, is_bounded = np.eye(size), np.arange(size) < bounded
    hessian = hessian * (1 + RIDGE * identity) + 1e-30 * identity
    stopped = is_bounded & (now <= 0) & (gradient <= 0)
    step, pending = np.zeros_like(now), np.arange(len(now))
    while len(pending):
        fixed, to_zero = stopped[pending], -now[pending]
        system = np.where(fixed[:, :, None], identity, hessian[pending])
        solved = np.linalg.solve(system, np.where(fixed, to_zero, gradient[pending])[:, :, None])[:, :, 0]
        step[pending] = np.where(fixed, to_zero, solved)
        passed = is_bounded & (step[pending] < to_zero)
        stopped[pending] |= passed
        pending = pending[passed.any(axis=1)]
    return step

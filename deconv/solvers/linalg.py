"""Linear algebra that the solvers share."""

import numpy as np

from cellbasis.deconv.solvers.interface import Floats

RANK_TOLERANCE = 1e-10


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

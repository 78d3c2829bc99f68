"""Profiles as non-negative mixtures of a matrix's columns, many at once."""

import numpy as np

EXCHANGES = 8
LARGEST_PENALTY = 10.0
"""Or one type of T cell, whose curvature comes from the genes that all share, could never be found in another."""


def remixed(
    values: np.ndarray,
    curvatures: np.ndarray,
    pulls: np.ndarray,
    *,
    expected: np.ndarray,
    ridge: np.ndarray,
    allowed: np.ndarray,
) -> np.ndarray:
    """For each profile, the c ≥ 0 that minimises Σ_g ½ curvature_g (c·m_g)² − pull_g c·m_g, drawn towards `expected`.

    `values` is m, columns × genes. `curvatures` and `pulls` are profiles × genes, and the rest profiles × columns.
    `ridge` is relative to each column's own curvature. Solved by block principal pivoting (Júdice and Pires 1994).
    """
    size = len(values)
    first, second = np.triu_indices(size)
    hessians = np.empty((len(pulls), size, size))
    hessians[:, first, second] = hessians[:, second, first] = curvatures @ (values[first] * values[second]).T
    diagonal = np.arange(size)
    penalty = np.minimum(ridge * hessians[:, diagonal, diagonal], LARGEST_PENALTY) + 1e-6
    hessians[:, diagonal, diagonal] += penalty
    gradients = pulls @ values.T + penalty * expected
    solution, free = np.zeros(gradients.shape), expected > 0
    open_rows = np.arange(len(pulls))
    for _ in range(EXCHANGES):
        hessian, gradient, used = hessians[open_rows], gradients[open_rows], free[open_rows]
        system = np.where(used[:, :, None] & used[:, None, :], hessian, np.eye(size))
        found = np.linalg.solve(system, (gradient * used)[:, :, None])
        slack = gradient - (hessian @ found)[:, :, 0]
        solution[open_rows] = found[:, :, 0]
        free[open_rows] = allowed[open_rows] & np.where(used, found[:, :, 0] > 0, slack > 0)
        open_rows = open_rows[(free[open_rows] != used).any(axis=1)]
        if not len(open_rows):
            break
    solution = np.maximum(solution, 0)
    return np.where(solution.any(axis=1, keepdims=True), solution, expected).astype(np.float32)

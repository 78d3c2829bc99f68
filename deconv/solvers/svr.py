"""Linear ν-support-vector regression, solved in the primal by an interior-point method.

The dual that libsvm solves has two unknowns per gene. The primal has only θ: the weights, the intercept and ε.
Each gene gives two hinges, above and below the tube, written ±r − ε = p − q with p, q ≥ 0. A hinge's multiplier a
lies in [0, 1], with s = 1 − a, and at the optimum aq = sp = 0. Mehrotra's (1992) predictor-corrector method drives
both products to zero. With A as the hinges' gradient in θ, and H and g as the rest of the objective, a step solves

    (H + AᵀDA) dθ = Aᵀ(a + De) − Hθ − g,    da = D(e − A dθ),    D = 1 / (p/s + q/a),

where the excess e is p − q for the predictor, and also holds the corrector's aim.
"""

import numpy as np

from cellbasis.deconv.solvers.interface import NO_CONVERGENCE, Floats, Mask, Regression, Solution
from cellbasis.deconv.solvers.kernels import (
    aligned_zeros,
    combine,
    factorise,
    gram,
    inner_kernel,
    kernel,
    packed,
    project,
    select,
    substitute,
)
from cellbasis.deconv.solvers.linalg import orthonormal, row_products, shares

NUS = (0.75, 0.5, 0.25)
TOLERANCE = 1e-9
MAX_STEPS = 100
TO_BOUNDARY = 0.9995
START_SLACK = 0.3
UNEQUAL_STEPS_BELOW = 0.01

P, Q, A, S, DP, DQ, DA, D, E = range(9)
"""Rows of the table of hinges, which has the upper hinge of every gene and then the lower."""


def fit(x: Floats, y: Floats, intercept: bool) -> Solution:
    """Of the fits at each ν, keep the one whose clipped and rescaled coefficients have the lowest RMSE.

    That is the rule of Newman et al. 2015. The intercept is part of ν-SVR, so it is fitted under every protocol.
    """
    candidates, converged = nu_svr(x, y, NUS)
    mixtures = row_products(shares(candidates).reshape(-1, x.shape[1]), x.T).reshape(len(y), len(NUS), -1)
    errors = np.square(mixtures - y[:, None]).sum(axis=2)
    best = np.nan_to_num(errors, nan=np.inf).argmin(axis=1)
    return Solution(candidates[np.arange(len(y)), best], {NO_CONVERGENCE: np.logical_not(converged.all(axis=1))})


def nu_svr(x: Floats, y: Floats, nus: tuple[float, ...]) -> tuple[Floats, Mask]:
    """Minimise ½‖w‖² + νnε + Σ max(0, |y − Xw − b| − ε) over w, b and ε (Schölkopf et al. 2000, with C = 1).

    Returns w as samples × ν × columns, and whether each fit converged.
    """
    u, to_coefficients = orthonormal(x - x.mean(axis=0))
    design = packed(np.column_stack([u, np.full(len(x), len(x) ** -0.5)]))
    rank = u.shape[1]
    # In these coordinates ‖w‖² is still a sum of squares. The intercept is free, and the padding is held at 0.
    ridge = np.concatenate([np.square(to_coefficients).sum(axis=0), [0.0], np.ones(len(design) - rank - 1)])
    weights, converged = np.zeros((len(y), len(nus), len(design) + 1)), np.zeros((len(y), len(nus)), bool)
    samples = np.ascontiguousarray(y - y.mean(axis=1, keepdims=True))
    weights[:, 0, :rank] = row_products(samples, u) / (1 + ridge[:rank])
    size = len(design) + 1
    work = np.zeros((E + 1, 2 * len(x))), aligned_zeros(2, len(x)), np.zeros((size + 2, size))
    _fit_samples(design, ridge, samples, np.array(nus), weights, converged, *work)
    coefficients = row_products(weights.reshape(-1, len(design) + 1)[:, :rank], to_coefficients.T)
    return coefficients.reshape(len(y), len(nus), -1), converged


@kernel
def _fit_samples(
    design: Floats,
    ridge: Floats,
    samples: Floats,
    nus: Floats,
    thetas: Floats,
    converged: Mask,
    hinges: Floats,
    by_gene: Floats,
    system: Floats,
) -> None:
    """Each sample's first θ comes in as its ridge fit, and each later ν starts from the one before.

    The duality gap has two parts: the hinges' products, and a term from the imbalance H⁻¹(Hθ + g − Aᵀa). Primal and
    dual steps of unequal length shrink the first sooner but feed the second, so they are taken only while it is small.
    """
    columns, genes = len(design), samples.shape[1]
    folded, fitted = by_gene[0], by_gene[1]
    normal, step, imbalance = system[: columns + 1], system[columns + 1], system[columns + 2]
    for sample in range(len(samples)):
        for trial in range(len(nus)):
            theta, nu = thetas[sample, trial], nus[trial]
            for i in range(columns):
                theta[i] = thetas[sample, max(trial - 1, 0), i]
                imbalance[i] = theta[i]
            combine(design, theta, fitted)
            theta[columns] = _start(samples[sample], fitted, nu, hinges)
            for _ in range(MAX_STEPS):
                gap, objective = _assess(hinges)
                objective += nu * genes * abs(theta[columns])
                unmet = 0.0
                for i in range(columns):
                    objective += ridge[i] * theta[i] * theta[i] / 2
                    unmet += ridge[i] * imbalance[i] * imbalance[i] / 2
                if gap + unmet <= TOLERANCE * objective:
                    converged[sample, trial] = True
                    break

                normal[columns, columns] = _fold(hinges[D], 1.0, folded)
                gram(design, folded, normal)
                _fold(hinges[D], -1.0, folded)
                project(design, folded, normal[columns])
                for i in range(columns):
                    normal[i, i] += ridge[i]
                factorise(normal)

                for stage in range(2):
                    step[columns] = _pull(hinges, folded) - nu * genes
                    project(design, folded, step)
                    for i in range(columns):
                        step[i] -= ridge[i] * theta[i]
                    substitute(normal, step)
                    combine(design, step, fitted)
                    primal, dual = _directions(hinges, fitted, step[columns])
                    if unmet > UNEQUAL_STEPS_BELOW * gap:
                        primal = dual = min(primal, dual)
                    if stage == 0:
                        _aim(hinges, gap, primal, dual)
                _advance(hinges, TO_BOUNDARY * primal, TO_BOUNDARY * dual)
                for i in range(columns + 1):
                    theta[i] += TO_BOUNDARY * primal * step[i]
                    imbalance[i] += TO_BOUNDARY * ((primal - dual) * step[i] - dual * imbalance[i])


@inner_kernel
def _start(y: Floats, fitted: Floats, nu: float, hinges: Floats) -> float:
    """Place every hinge well inside its bounds. Returns the ε that leaves a share ν of the genes outside the tube."""
    genes = len(y)
    sizes, excess = hinges[D][:genes], hinges[E]
    spread = 0.0
    for g in range(genes):
        sizes[g] = abs(y[g] - fitted[g])
        spread += sizes[g] + 1e-9 * abs(y[g])
    slack = START_SLACK * spread / genes
    epsilon = select(sizes, int((1 - nu) * genes), excess)[1]
    for h in range(2 * genes):
        over = (y[h] - fitted[h] if h < genes else fitted[h - genes] - y[h - genes]) - epsilon
        hinges[P, h], hinges[Q, h] = max(over, 0.0) + slack, max(-over, 0.0) + slack
        hinges[A, h], hinges[S, h] = nu / 2, 1 - nu / 2
    return epsilon


@inner_kernel
def _assess(hinges: Floats) -> tuple[float, float]:
    """Set D and the predictor's aim. Returns the duality gap and the hinges' loss."""
    p, q, a, s, dp, dq, d = hinges[P], hinges[Q], hinges[A], hinges[S], hinges[DP], hinges[DQ], hinges[D]
    gap = loss = 0.0
    for h in range(len(p)):
        gap += a[h] * q[h] + s[h] * p[h]
        loss += p[h]
        d[h] = a[h] * s[h] / (a[h] * p[h] + s[h] * q[h])
        dp[h], dq[h] = -p[h], -q[h]
    return gap, loss


@inner_kernel
def _fold(by_hinge: Floats, sign: float, out: Floats) -> float:
    """out = each gene's upper hinge + sign × its lower one. Returns the sum over all hinges."""
    genes = len(by_hinge) // 2
    lower = by_hinge[genes:]
    total = 0.0
    for g in range(genes):
        out[g] = by_hinge[g] + sign * lower[g]
        total += by_hinge[g] + lower[g]
    return total


@inner_kernel
def _pull(hinges: Floats, out: Floats) -> float:
    """Fold a + De."""
    a, dp, dq, da, d, e = hinges[A], hinges[DP], hinges[DQ], hinges[DA], hinges[D], hinges[E]
    for h in range(len(a)):
        e[h] = dq[h] - dp[h]
        da[h] = a[h] + d[h] * e[h]
    return _fold(da, -1.0, out)


@inner_kernel
def _directions(hinges: Floats, moved: Floats, widened: float) -> tuple[float, float]:
    """Turn the aim into dp, dq and da, given Xdw and dε. Returns the longest primal and dual steps, at most 1."""
    p, q, a, s, dp, dq, da = hinges[P], hinges[Q], hinges[A], hinges[S], hinges[DP], hinges[DQ], hinges[DA]
    genes = len(p) // 2
    for side in range(2):
        start, sign = side * genes, 1.0 - 2 * side
        out, d, e = da[start:], hinges[D][start:], hinges[E][start:]
        for g in range(genes):
            out[g] = d[g] * (e[g] - sign * moved[g] - widened)
    # Positive floats order as their bits do, and only a maximum of integers is vectorised.
    primal = dual = np.float64(1).view(np.int64)
    for h in range(len(p)):
        ratio = da[h] / (a[h] * s[h])
        over_a, over_s = ratio * s[h], ratio * a[h]
        new_dp, new_dq = dp[h] + p[h] * over_s, dq[h] - q[h] * over_a
        dp[h], dq[h] = new_dp, new_dq
        primal = max(primal, np.float64(max(-new_dp * q[h], -new_dq * p[h]) / (p[h] * q[h])).view(np.int64))
        dual = max(dual, np.float64(max(-over_a, over_s)).view(np.int64))
    return 1 / np.int64(primal).view(np.float64), 1 / np.int64(dual).view(np.float64)


@inner_kernel
def _aim(hinges: Floats, gap: float, primal: float, dual: float) -> None:
    """Set the corrector's aim: the further the predictor could go, the smaller the products that it aims for."""
    p, q, a, s, dp, dq, da = hinges[P], hinges[Q], hinges[A], hinges[S], hinges[DP], hinges[DQ], hinges[DA]
    left = 0.0
    for h in range(len(p)):
        left += (a[h] + dual * da[h]) * (q[h] + primal * dq[h]) + (s[h] - dual * da[h]) * (p[h] + primal * dp[h])
    product = (left / gap) ** 3 * gap / (2 * len(p))
    for h in range(len(p)):
        inverse = 1 / (a[h] * s[h])
        dq[h] = (product - da[h] * dq[h]) * s[h] * inverse - q[h]
        dp[h] = (product + da[h] * dp[h]) * a[h] * inverse - p[h]


@inner_kernel
def _advance(hinges: Floats, primal: float, dual: float) -> None:
    p, q, a, s, dp, dq, da = hinges[P], hinges[Q], hinges[A], hinges[S], hinges[DP], hinges[DQ], hinges[DA]
    for h in range(len(p)):
        p[h] += primal * dp[h]
        q[h] += primal * dq[h]
        a[h] += dual * da[h]
        s[h] -= dual * da[h]


METHOD = Regression(fit)

"""PERT (Qiao et al. 2012): mixtures of reference profiles that share one multiplicative perturbation per gene.

With the basis's columns scaled to sum to 1 and γ_gk = ρ_g B_gk / Σ_h ρ_h B_hk, it maximises

    Σ Y_gd log(Σ_k γ_gk θ_kd) + Σ_d log Dirichlet(θ_d | α) + Σ_g log Gamma(ρ_g | κ, κ).

Given ρ and α, each sample's θ is a small concave problem, which Newton's method solves. L-BFGS then searches over
ρ, α and κ alone, so its steps do not multiply with the samples.
"""

import numpy as np
from scipy.optimize import minimize
from scipy.special import digamma, gammaln

from cellbasis.core.messages import InputError, Note, Weight
from cellbasis.deconv.parallel import chunks, in_threads
from cellbasis.deconv.solvers.interface import NO_CONVERGENCE, Floats, Mask, Model, Problem, Solution
from cellbasis.deconv.solvers.kernels import (
    aligned_zeros,
    combine,
    factorise,
    gram,
    kernel,
    packed,
    project,
    substitute,
)
from cellbasis.deconv.solvers.linalg import shares

COUNTS_PER_GENE = 3000.0
"""Samples are scaled to this mean, so that the weight of the priors does not depend on the unit."""
ALPHA_BOUNDS = (1.001, 100.0)
KAPPA_BOUNDS = (1.1, 1000.0)
MAX_LOG_FACTOR = 25.0
MAX_SEARCH_STEPS = 2000
MAX_NEWTON_STEPS = 200
BATCH_SAMPLES = 128
FEW_SAMPLES = 8


def solve(problem: Problem) -> Solution:
    values = problem.basis.values
    if (values < 0).any(axis=None) or not values.any().all():
        raise InputError("PERT needs a basis with no negative value and no column of zeros. Choose another method.")
    expressed = values.any(axis=1).to_numpy()
    genes = values.index[expressed]
    cohort = _Cohort(values.to_numpy()[expressed], problem.samples[:, expressed], problem.threads)
    if given := problem.settings.gene_factors:  # shuffled samples, for p-values
        rho, found = np.array([given[gene] for gene in genes]), True
        cohort.fit(rho, np.full(values.shape[1], ALPHA_BOUNDS[0]))
    else:
        rho, found = _search(cohort, problem)
    text = "PERT learns its gene factors from the cohort, and with under {least} samples they are unreliable."
    few = Note("few_samples", text, Weight.WARNING, least=FEW_SAMPLES)
    return Solution(
        shares(cohort.theta / (rho @ cohort.basis)),  # θ is a share of signal, and a cell's is its column's sum
        {NO_CONVERGENCE: ~(cohort.converged & found)},
        gene_factors=dict(zip(genes, rho.tolist(), strict=True)),
        notes=(few,) if len(problem.samples) < FEW_SAMPLES else (),
    )


class _Cohort:
    """The samples, and each one's best θ for the last ρ and α, from which the next fit starts."""

    def __init__(self, basis: Floats, samples: Floats, threads: int) -> None:
        self.basis, self.threads = basis, threads
        self.present = np.isfinite(samples)
        counts = np.fmax(samples, 0.0, order="C")
        totals = counts.sum(axis=1, keepdims=True)
        self.depth = COUNTS_PER_GENE * len(basis)
        counts *= self.depth / np.where(totals > 0, totals, 1.0)
        self.counts = counts
        self.theta = np.full((len(samples), basis.shape[1]), 1 / basis.shape[1])
        self.duals = np.full(self.theta.shape, self.depth)
        self.converged = np.zeros(len(samples), bool)

    def fit(self, rho: Floats, alpha: Floats) -> tuple[float, Floats]:
        """Refit θ. Returns the log-likelihood, less that of a perfect fit, and its gradient in log ρ.

        The likelihood is taken in its Poisson form, whose optimum is the same and needs no constraint on Σθ.
        """
        gamma = rho[:, None] * self.basis / (rho @ self.basis)
        design = packed(gamma)

        def fit_batch(part: slice) -> tuple[float, Floats]:
            counts, present, theta = self.counts[part], self.present[part], self.theta[part]
            costs = self.depth * (present @ gamma) + (alpha - 1).sum()
            work = aligned_zeros(2, len(gamma)), np.zeros((len(design) + 2, len(design)))
            _fit_shares(design, counts, costs, alpha - 1, theta, self.duals[part], self.converged[part], *work)
            expected = self.depth * theta @ gamma.T
            surplus = counts / expected - present
            logs = np.log1p(surplus, out=np.zeros_like(surplus), where=surplus > -1)
            return float(np.vdot(surplus, expected) - np.vdot(counts, logs)), self.depth * surplus.T @ theta

        parts = in_threads(fit_batch, chunks(len(self.counts), BATCH_SAMPLES), self.threads)
        by_gamma = gamma * np.sum([gradient for _, gradient in parts], axis=0)
        return sum(value for value, _ in parts), by_gamma.sum(axis=1) - gamma @ by_gamma.sum(axis=0)


def _search(cohort: _Cohort, problem: Problem) -> tuple[Floats, bool]:
    """The best ρ, with the cohort left fitted to it, and whether the search converged."""
    genes, types = cohort.basis.shape
    samples = len(cohort.counts)
    observed = cohort.counts.sum(axis=0)
    # log ρ, log α and log κ are each scaled by about the root of their curvature, without which L-BFGS crawls.
    scales = np.sqrt(np.concatenate([observed + 1, np.full(types, 10 * samples), [genes]]))
    steps = 0

    def unpack(point: Floats) -> tuple[Floats, Floats, float]:
        unscaled = np.exp(point / scales)
        rho, kappa = unscaled[:genes], float(unscaled[-1])
        return rho / rho.mean(), unscaled[genes:-1], kappa  # a free mean would sink to 0 and switch the prior off

    def loss(point: Floats) -> tuple[float, Floats]:
        nonlocal steps
        steps += 1
        problem.progress("Fitting PERT", 100 * steps // (steps + 50), 100)  # the number of steps is not known ahead
        rho, alpha, kappa = unpack(point)
        value, by_rho = cohort.fit(rho, alpha)
        evidence = np.log(cohort.theta).sum(axis=0) - cohort.theta.sum() + samples
        value += (alpha - 1) @ evidence + samples * (gammaln(alpha.sum()) - gammaln(alpha).sum())
        value += (kappa - 1) * np.log(rho).sum() - kappa * rho.sum() + genes * (kappa * np.log(kappa) - gammaln(kappa))
        by_alpha = evidence + samples * (digamma(alpha.sum()) - digamma(alpha))
        by_kappa = (np.log(rho) - rho).sum() + genes * (np.log(kappa) + 1 - digamma(kappa))
        gradient = np.concatenate([by_rho + (kappa - 1) * (1 - rho), alpha * by_alpha, [kappa * by_kappa]])
        return -value, -gradient / scales

    limits = [(-MAX_LOG_FACTOR, MAX_LOG_FACTOR)] * genes + [np.log(ALPHA_BOUNDS)] * types + [np.log(KAPPA_BOUNDS)]
    cohort.fit(np.ones(genes), np.full(types, ALPHA_BOUNDS[0]))
    expected = cohort.depth * (cohort.present.T @ cohort.theta * cohort.basis / cohort.basis.sum(axis=0)).sum(axis=1)
    start = np.log(np.concatenate([(observed + 1) / (expected + 1), np.full(types, ALPHA_BOUNDS[0]), [2.0]]))
    result = minimize(
        loss,
        start * scales,
        jac=True,
        method="L-BFGS-B",
        bounds=np.array(limits) * scales[:, None],
        options={"maxfun": MAX_SEARCH_STEPS, "maxcor": 80, "ftol": 1e-13, "gtol": 1e-5},
    )
    problem.progress("Fitting PERT", 100, 100)
    rho, alpha, _ = unpack(result.x)
    cohort.fit(rho, alpha)
    return rho, result.status != 1


@kernel
def _fit_shares(
    design: Floats,
    samples: Floats,
    costs: Floats,
    prior: Floats,
    thetas: Floats,
    duals: Floats,
    converged: Mask,
    by_gene: Floats,
    system: Floats,
) -> None:
    """For each sample, maximise Σ y log(γθ) + Σ prior log θ − costᵀθ, starting from the θ and duals z given.

    The prior is a weak barrier at 0, so these are primal-dual Newton steps, which aim for θz = prior.
    """
    size, types, genes = len(design), len(prior), samples.shape[1]
    ratios, weights = by_gene[0], by_gene[1]
    normal, step, pull = system[:size], system[size], system[size + 1]
    for sample in range(len(samples)):
        y, cost, theta, z = samples[sample], costs[sample], thetas[sample], duals[sample]
        converged[sample] = False
        for _ in range(MAX_NEWTON_STEPS):
            surplus = 0.0
            for k in range(types):
                step[k] = theta[k]
                surplus += (theta[k] * z[k] - prior[k]) / types
            combine(design, step, weights)
            for g in range(genes):
                inverse = 1 / weights[g]
                ratios[g], weights[g] = y[g] * inverse, y[g] * inverse * inverse
            project(design, ratios, step)
            gram(design, weights, normal)
            for k in range(types):
                pull[k] = (prior[k] + 0.01 * max(surplus, 0.0)) / theta[k]
                step[k] += pull[k] - cost[k]
                normal[k, k] += z[k] / theta[k]
            factorise(normal)
            substitute(normal, step)
            primal = dual = 1.0
            change = 0.0
            for k in range(types):
                pull[k] = pull[k] / z[k] - 1 - step[k] / theta[k]  # dz / z
                primal, dual = max(primal, -step[k] / theta[k] / 0.9), max(dual, -pull[k] / 0.99)
                change = max(change, max(abs(step[k]) / theta[k], abs(pull[k])))
            for k in range(types):
                theta[k] += step[k] / primal
                z[k] *= 1 + pull[k] / dual
            if change < 1e-4:
                converged[sample] = True
                break


METHOD = Model(solve)

"""Learning the factor a_g that a cohort's platform puts on each gene.

A cohort cannot show whether its mean composition is wrong, since gene factors would explain any. So the usual shares
decide: each subset's mean moves towards its usual share of its parent, as far as the error of the fit allows. Every
sample gets the same factors, so this too sets only a level. Common types gain nothing by them, and keep their totals.
"""

import numpy as np

from cellbasis.core.messages import Note, Weight
from cellbasis.deconv.parallel import chunks, in_threads
from cellbasis.deconv.solvers.interface import Floats, Problem
from cellbasis.deconv.solvers.linalg import shares
from cellbasis.deconv.solvers.weighted.fitting import BATCH_SAMPLES, Fits, fit_samples
from cellbasis.deconv.solvers.weighted.levels import UsualShares
from cellbasis.deconv.solvers.weighted.model import GeneModel
from cellbasis.deconv.solvers.weighted.observations import Observations
from cellbasis.deconv.solvers.weighted.uncertainty import ERROR_MULTIPLE, Uncertainty

LEAST_SAMPLES, MOST_SAMPLES = 8, 256
FACTOR_VARIANCE = 0.5
LARGEST_LOG_STEP = 1.5
LEAST_SCALE = 0.05
ANCHORING_ROUNDS = 3
COHORT_CV = 0.5
"""How far a cohort's mean share of a type may truly lie from the usual one."""
NO_SUBSETS = Note(
    "not_adapted", "Did not adapt: that sets the level of blood's subsets, and this matrix has none.", Weight.WARNING
)


def adapt(
    problem: Problem, model: GeneModel, factors: Floats, usual: UsualShares, uncertainty: Uncertainty
) -> tuple[Floats | None, Note]:
    """Factors to use in place of `factors`, or None if the cohort cannot give them, and a note."""

    cohort = problem.samples[~problem.is_foreign]
    cohort = cohort[:: -(-len(cohort) // MOST_SAMPLES) or 1]

    def fit(model: GeneModel, samples: Floats) -> list[Fits]:
        def of_batch(part: slice) -> Fits:
            return fit_samples(model, Observations.of(samples[part], model))

        return in_threads(of_batch, chunks(len(samples), BATCH_SAMPLES), problem.threads, problem.progress, "Adapting")

    is_blood = np.array([not far for fits in fit(model, cohort) for far in uncertainty.is_far(fits)], bool)
    if is_blood.sum() < LEAST_SAMPLES:
        text = "Did not adapt: that needs at least {least} samples of blood, and there are {samples}."
        return None, Note("not_adapted", text, Weight.WARNING, least=LEAST_SAMPLES, samples=is_blood.sum())
    cohort, model = cohort[is_blood], model.for_subsets()
    plain = fit(model.on_platform(factors), cohort)
    learnt = factors * _mean_departures(plain)
    wanted = _mean_composition(plain, usual) @ model.profiles + 0.01 * model.floor
    for _ in range(ANCHORING_ROUNDS):
        found = shares(np.concatenate([fits.coefficients for fits in fit(model.on_platform(learnt), cohort)])).mean(
            axis=0
        )
        learnt *= (found @ model.profiles + 0.01 * model.floor) / wanted
    text = "Adapted to {samples:,} samples, so each subset's share of its parent depends on the rest of the cohort."
    return learnt, Note("adapted", text, samples=is_blood.sum())


def _mean_departures(batches: list[Fits]) -> Floats:
    """One Newton step in log a_g, which has a normal prior."""
    pull = stiffness = np.zeros(batches[0].weights.shape[1])
    for fits in batches:
        # A sample that happens to fit very well must not outweigh the rest.
        weights = fits.weights * fits.sensitivity * np.minimum(fits.scale / LEAST_SCALE, 1)[:, None]
        pull = pull + (weights * fits.residuals).sum(axis=0)
        stiffness = stiffness + (weights * fits.sensitivity).sum(axis=0)
    departures: Floats = np.exp(np.clip(pull / (stiffness + 1 / FACTOR_VARIANCE), -LARGEST_LOG_STEP, LARGEST_LOG_STEP))
    return departures


def _mean_composition(batches: list[Fits], usual: UsualShares) -> Floats:
    """The cohort's mean, shrunk towards the usual shares. A platform's error does not average out."""
    coefficients = np.concatenate([fits.coefficients for fits in batches])
    variances = np.concatenate([np.diagonal(fits.covariance, 0, 1, 2)[:, : len(usual.shares)] for fits in batches])
    error = ERROR_MULTIPLE**2 * np.median(variances / coefficients.sum(axis=1, keepdims=True) ** 2, axis=0)
    mean = shares(coefficients).mean(axis=0)
    expected = usual.shares * (mean @ usual.parents)
    shrinkage = (usual.shares > 0) * error / (error + (COHORT_CV * np.maximum(expected, mean)) ** 2 + 1e-300)
    divided: Floats = usual.divided(mean[None], (mean + shrinkage * (expected - mean))[None])[0]
    return divided

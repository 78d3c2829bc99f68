"""Learning the factor a_g that a cohort's platform puts on each gene.

A cohort cannot show whether its mean composition is wrong, since gene factors would explain any. So the factors are
held to the mean of the plain estimates, and only sharpen the differences between samples. They are kept only if they
do: two halves of the genes must agree better about those differences with them than without.
"""

from dataclasses import dataclass

import numpy as np

from cellbasis.deconv.parallel import chunks, in_threads
from cellbasis.deconv.solvers.interface import Floats, Problem
from cellbasis.deconv.solvers.linalg import shares
from cellbasis.deconv.solvers.weighted.fitting import BATCH_SAMPLES, Fits, fit_samples
from cellbasis.deconv.solvers.weighted.model import GeneModel
from cellbasis.deconv.solvers.weighted.uncertainty import Uncertainty

LEAST_SAMPLES, MOST_SAMPLES = 8, 256
FACTOR_VARIANCE = 0.5
LARGEST_LOG_STEP = 1.5
LEAST_SCALE = 0.05
ANCHORING_ROUNDS = 3


def adapt(problem: Problem, model: GeneModel, factors: Floats, uncertainty: Uncertainty) -> tuple[Floats | None, str]:
    """Factors to use in place of `factors`, or None if the cohort gains nothing by them, and a note."""
    candidates = problem.samples[~problem.is_foreign]
    candidates = candidates[:: -(-len(candidates) // MOST_SAMPLES) or 1]
    plain = _Batches(problem, candidates).fit(model, factors)
    is_blood = np.array([not far for fits in plain for far in uncertainty.is_far(fits)], bool)
    if is_blood.sum() < LEAST_SAMPLES:
        reason = f"that needs at least {LEAST_SAMPLES} samples of blood, and there are {is_blood.sum()}"
        return None, f"Did not adapt: {reason}. Each sample was fitted alone."
    cohort = _Batches(problem, candidates[is_blood])
    if not is_blood.all():
        plain = cohort.fit(model, factors)

    learnt = factors * _mean_departures(plain)
    mean_profile = _shares(plain).mean(axis=0) @ model.profiles + 0.01 * model.floor
    for _ in range(ANCHORING_ROUNDS):
        drifted = _shares(cohort.fit(model, learnt)).mean(axis=0) @ model.profiles + 0.01 * model.floor
        learnt *= drifted / mean_profile

    before, after = (cohort.disagreement(model, each, uncertainty.broad_groups) for each in (factors, learnt))
    if after >= before:
        reason = "gene factors did not make this cohort's estimates more consistent"
        return None, f"Did not adapt: {reason}. Each sample was fitted alone."
    return learnt, f"Adapted to {is_blood.sum():,} samples, so each estimate depends on the rest of the cohort."


@dataclass(frozen=True, eq=False)
class _Batches:
    problem: Problem
    samples: Floats

    def fit(self, model: GeneModel, factors: Floats, kept: Floats | float = 1.0) -> list[Fits]:
        """`kept` is 1 for the genes to use, and NaN for the rest."""
        on_platform, parts = model.on_platform(factors), chunks(len(self.samples), BATCH_SAMPLES)

        def fit_part(part: slice) -> Fits:
            return fit_samples(on_platform, self.samples[part] * kept)

        return in_threads(fit_part, parts, self.problem.threads, self.problem.progress, "Adapting")

    def disagreement(self, model: GeneModel, factors: Floats, groups: Floats) -> float:
        """The variance between samples of the gap between two estimates, each from every other gene."""
        is_odd = np.arange(len(factors)) % 2 == 1
        first, second = (_shares(self.fit(model, factors, np.where(half, 1, np.nan))) for half in (is_odd, ~is_odd))
        return float(((first - second) @ groups).var(axis=0).sum())


def _mean_departures(batches: list[Fits]) -> Floats:
    """One Newton step in log a_g, which has a normal prior."""
    pull = stiffness = np.zeros(batches[0].weights.shape[1])
    for fits in batches:
        # A sample that happens to fit very well must not outvote the rest.
        weights = fits.weights * fits.sensitivity * np.minimum(fits.scale / LEAST_SCALE, 1)[:, None]
        pull = pull + (weights * fits.residuals).sum(axis=0)
        stiffness = stiffness + (weights * fits.sensitivity).sum(axis=0)
    departures: Floats = np.exp(np.clip(pull / (stiffness + 1 / FACTOR_VARIANCE), -LARGEST_LOG_STEP, LARGEST_LOG_STEP))
    return departures


def _shares(batches: list[Fits]) -> Floats:
    return shares(np.concatenate([fits.coefficients for fits in batches]))

"""Learning the factor that a cohort's platform puts on each gene."""

import numpy as np

from cellbasis.deconv.parallel import chunks, in_threads
from cellbasis.deconv.solvers.interface import Floats, Problem
from cellbasis.deconv.solvers.weighted.fitting import BATCH_SAMPLES, fit_samples
from cellbasis.deconv.solvers.weighted.model import GeneModel
from cellbasis.deconv.solvers.weighted.uncertainty import Uncertainty

SAMPLES_TO_ADAPT = 8
ADAPTING_ROUNDS = 3
FACTOR_VARIANCE = 0.5
LARGEST_LOG_STEP = 1.5
LEAST_SCALE = 0.05


def adapt(problem: Problem, model: GeneModel, factors: Floats, uncertainty: Uncertainty) -> tuple[Floats | None, str]:
    logs = np.log(factors)
    parts = chunks(len(problem.samples), BATCH_SAMPLES)
    is_blood = ~problem.is_foreign

    def evidence(part: slice) -> Floats:
        fits = fit_samples(model.on_platform(np.exp(logs)), problem.samples[part])
        is_blood[part] &= fits.scale <= uncertainty.largest_scale
        say = is_blood[part] * np.minimum(fits.scale / LEAST_SCALE, 1)
        weights = fits.weights * fits.sensitivity * say[:, None]
        return np.array([(weights * fits.residuals).sum(axis=0), (weights * fits.sensitivity).sum(axis=0)])

    for _ in range(ADAPTING_ROUNDS):
        pull, stiffness = np.sum(in_threads(evidence, parts, problem.threads, problem.progress, "Adapting"), axis=0)
        if is_blood.sum() < SAMPLES_TO_ADAPT:
            return None, f"Did not adapt: that needs at least {SAMPLES_TO_ADAPT} samples of blood."
        step = (pull - logs / FACTOR_VARIANCE) / (stiffness + 1 / FACTOR_VARIANCE)
        logs += np.clip(step, -LARGEST_LOG_STEP, LARGEST_LOG_STEP)
    return np.exp(logs), f"Adapted to {is_blood.sum():,} samples, so each estimate depends on the rest of the cohort."

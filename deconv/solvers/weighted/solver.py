"""A robust fit on relative error that trusts each gene as far as the reference's own variation allows.

For gene g of a sample y, with basis X and coefficients θ ≥ 0,

    log(y_g + f_g) = log(exp(U_g z) a_g X_g θ + b + f_g) + error_g.

f is a floor below which values are noise, and b ≥ 0 is the sample's background. U holds the patterns in which
platforms are known to shift many genes together, and z ~ N(0, 1) is the sample's position on them. a_g is 1, unless
it was learnt from a cohort. Errors follow Student's t (Lange, Little and Taylor 1989). Their variance is that of
X_g θ between the reference's studies and donors, relative to the fitted value, times a scale that each sample sets.
"""

import numpy as np
import pandas as pd

from cellbasis.deconv.diagnostics.flags import by_type
from cellbasis.deconv.parallel import chunks, in_threads
from cellbasis.deconv.solvers.interface import NO_CONVERGENCE, Floats, Model, Problem, Solution
from cellbasis.deconv.solvers.weighted.model import GeneModel
from cellbasis.deconv.solvers.weighted.uncertainty import Judge

SAMPLES_TO_ADAPT = 8
ADAPTING_ROUNDS = 3
FACTOR_VARIANCE = 0.5
LARGEST_LOG_STEP = 1.5
LEAST_SCALE = 0.05


def solve(problem: Problem) -> Solution:
    genes = problem.basis.values.index
    model = GeneModel.of(problem.basis, on_arrays=problem.unit == "intensity")
    factors = pd.Series(problem.settings.gene_factors, dtype=float).reindex(genes).fillna(1.0).to_numpy()
    judge = Judge.of(problem)
    learnt, notes = {}, [judge.note]
    if problem.settings.adapt:
        adapted, teachers = adapt(problem, model, factors, judge)
        if teachers >= SAMPLES_TO_ADAPT:
            factors, learnt = adapted, dict(zip(genes, adapted.tolist(), strict=True))
            notes.append(f"Adapted to {teachers:,} samples, so each estimate depends on the rest of the cohort.")
        else:
            notes.append(
                f"Did not adapt: that needs at least {SAMPLES_TO_ADAPT} samples of blood, and there are {teachers}. "
                "Each sample was fitted alone."
            )
    model = model.on_platform(factors)

    def fit(part: slice) -> tuple[np.ndarray, ...]:
        fits = model.fit(problem.samples[part])
        return fits.coefficients, fits.converged, judge.not_blood(fits), *judge.precision(fits, factors)

    parts = in_threads(fit, chunks(len(problem.samples)), problem.threads, problem.progress, "Fitting samples")
    coefficients, converged, not_blood, low, high, inseparable = map(np.concatenate, zip(*parts, strict=True))
    flags = {NO_CONVERGENCE: ~converged, "not_blood": not_blood}
    flags |= by_type("inseparable", judge.names, inseparable)
    return Solution(coefficients, flags, (low, high), learnt, tuple(notes))


def adapt(problem: Problem, model: GeneModel, factors: Floats, judge: Judge) -> tuple[Floats, int]:
    """The factor a_g that the cohort's platform puts on each gene, and how many samples it was learnt from.

    Each round fits every sample, then takes a Newton step in log a_g, which has a normal prior. Samples that are not
    blood have no say.
    """
    logs = np.log(factors)
    parts = chunks(len(problem.samples))
    is_blood = np.ones(len(problem.samples), bool)

    def evidence(part: slice) -> Floats:
        fits = model.on_platform(np.exp(logs)).fit(problem.samples[part])
        is_blood[part] &= ~judge.not_blood(fits)
        # A sample that happens to fit very well must not outvote the rest.
        say = is_blood[part] * np.minimum(fits.scale / LEAST_SCALE, 1)
        weights = fits.weights * fits.sensitivity * say[:, None]
        return np.array([(weights * fits.residuals).sum(axis=0), (weights * fits.sensitivity).sum(axis=0)])

    for _ in range(ADAPTING_ROUNDS):
        if is_blood.sum() < SAMPLES_TO_ADAPT:
            break
        pull, stiffness = np.sum(in_threads(evidence, parts, problem.threads, problem.progress, "Adapting"), axis=0)
        step = (pull - logs / FACTOR_VARIANCE) / (stiffness + 1 / FACTOR_VARIANCE)
        logs += np.clip(step, -LARGEST_LOG_STEP, LARGEST_LOG_STEP)
    return np.exp(logs), int(is_blood.sum())


METHOD = Model(solve, adapts=True, any_platform=True)

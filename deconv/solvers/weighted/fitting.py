"""The fit of a batch of samples, by reweighted Gauss–Newton steps. `solver` states the model."""

from dataclasses import dataclass

import numpy as np

from cellbasis.deconv.solvers.interface import Floats, Mask
from cellbasis.deconv.solvers.linalg import bounded_step, row_products
from cellbasis.deconv.solvers.weighted.filtering import infer_filter
from cellbasis.deconv.solvers.weighted.model import GeneModel
from cellbasis.deconv.solvers.weighted.observations import Observations
from cellbasis.deconv.solvers.weighted.steps import Jacobian, in_single_precision, inverse, priors

BATCH_SAMPLES = 50
"""Fewer, and threads wait on the interpreter; more, and a batch outgrows the cache."""
DEGREES_OF_FREEDOM = 8.0
LEAST_VARIANCE = 0.02
STARTING_SCALE, LEAST_SCALE = 1.0, 1e-12
BACKGROUND_CV = 0.25
FLOOR_CV = 0.5
TOLERANCE, CLOSE_FIT_SCALE = 2e-4, 0.01
"""A sample that fits more closely than any real one does is followed further."""
MAX_STEPS, MAX_STEPS_FOR_SHUFFLES = 200, 8
"""The second is what a real sample takes. Noise creeps on for long after its r has settled."""
STEPS_BEFORE_FILTER = 1
STEPS_PER_HESSIAN = 3
ROUGH_STEPS = 5
"""In single precision. Their number is fixed, so that its rounding cannot decide where a fit stops."""
STARTING_ROUNDS, STARTING_BACKGROUND = 3, 0.5
LONGEST_AXIS_STEP = 1.0
LEAST_TOTAL = 1e-4
"""Coefficients start with a sum near 1. A sample whose sum falls to this holds none of the cells."""


@dataclass(frozen=True, eq=False)
class Fits:
    """Each array has a row per sample.

    Attributes:
        length_exponent: The power of gene length in the values: about 1 for read counts, and 0 for TPM.
        precision: The inverse covariance of all unknowns, coefficients first, by the data alone.
        covariance: Their covariance, with no help from the usual shares.
        counting_covariance: How they would vary if the same library were counted again.
        absence_covariance: How they would change if the absent genes were there (Hausman 1978).
        scale: The variance of the residuals, as a multiple of what the basis led one to expect.
        residuals: Natural log of observed over fitted, by gene. 0 where the gene is absent.
        sensitivity: The part of each fitted value that is signal, and not background or floor.
        weights: The inverse variance that each residual was given. 0 where the gene is absent.
    """

    coefficients: Floats
    length_exponent: Floats
    precision: Floats
    covariance: Floats
    counting_covariance: Floats
    absence_covariance: Floats
    scale: Floats
    converged: Mask
    residuals: Floats
    sensitivity: Floats
    weights: Floats


class _Prediction:
    """What the model expects of each gene, given the unknowns, and how far the samples are from it."""

    def __init__(self, model: GeneModel, observed: Observations, unknowns: Floats, scale: Floats) -> None:
        types = len(model.profiles)
        unknowns, scale = unknowns.astype(model.profiles.dtype), scale.astype(model.profiles.dtype)
        coefficients = unknowns[:, :types]
        self.total = coefficients.sum(axis=1, keepdims=True)
        gain = np.exp(row_products(unknowns[:, types + 1 :], model.axes))
        signal = gain * row_products(coefficients, model.profiles)
        background = observed.background * unknowns[:, [types]]
        floor = model.floor * self.total
        self.fitted = signal + background
        self._offset = floor + observed.one_read
        self._inverse = 1 / (self.fitted + self._offset)
        slope = gain * self._inverse
        self.sensitivity = signal * self._inverse
        self.jacobian_factors = slope, observed.background * self._inverse, self.sensitivity
        self.residuals = np.log((observed.values + self._offset) * self._inverse)

        # A high background is what marks an array, so the platform's variance follows it.
        platform = background / (background + floor) * (model.array_variance - model.sequencing_variance)
        platform += model.sequencing_variance
        variance = platform * signal**2 + (FLOOR_CV * floor) ** 2 + (BACKGROUND_CV * background) ** 2
        between_studies = row_products(coefficients**2, model.type_variance)
        if model.excess is not None:
            between_studies += (self.residuals > 0) * row_products(coefficients**2, model.excess)
        variance += between_studies * gain**2
        squared_inverse = self._inverse**2
        self.ideal_variance = scale * (variance * squared_inverse + LEAST_VARIANCE)
        self.variance = self.ideal_variance + observed.one_read * self.fitted * squared_inverse

    def weigh(self, present: Mask, ceiling: Floats, was_low: Floats) -> tuple[Floats, Floats]:
        """Each residual's weight in the gradient and in the Hessian.

        An absent gene counts as far as it is likely to have been low, with a value that stays under the ceiling.
        """
        absent = np.nonzero(~present)
        fitted, limit = self.fitted[absent], (ceiling * self.total)[absent[0], 0]
        over_ceiling = fitted / (fitted + limit + 1e-30)
        self.residuals[absent] = np.log1p(-fitted * over_ceiling * self._inverse[absent])
        weights = (DEGREES_OF_FREEDOM + 1) / (DEGREES_OF_FREEDOM * self.variance + self.residuals**2)
        weights[absent] *= was_low[absent]
        curvature = weights.copy()
        curvature[absent] *= over_ceiling
        return weights, curvature

    def scale_change(self, present: Mask, weights: Floats) -> Floats:
        """The factor by which the scale is off. Well-expressed genes set it, so no filter or depth can move it."""
        votes = present * self.sensitivity**2 * self.ideal_variance / self.variance
        misfit = (votes * weights * self.residuals**2).sum(axis=1, keepdims=True)
        change: Floats = misfit / (votes.sum(axis=1, keepdims=True) + 1e-30)
        return change


class _Search:
    """The samples that are still being fitted, and where each has got to."""

    def __init__(self, observed: Observations, unknowns: Floats, types: int) -> None:
        count, size = unknowns.shape
        self.rows, self.observed, self.unknowns = np.arange(count), observed, unknowns
        self.scale = np.full((count, 1), STARTING_SCALE)
        self.ceiling, self.was_low = np.zeros((count, 1)), np.zeros(observed.values.shape)
        self._gram = np.zeros((count, size, size))
        self._last_step, self._damping = np.zeros((count, types)), np.ones(count)

    def step(self, model: GeneModel, observed: Observations, jacobian: Jacobian, number: int) -> Mask:
        """Take one step, in the precision of `model` and `observed`, and say which samples are still moving."""
        types = len(model.profiles)
        expected = _Prediction(model, observed, self.unknowns, self.scale)
        if number == STEPS_BEFORE_FILTER:
            self.ceiling, self.was_low = infer_filter(expected.fitted / expected.total, observed.present)
        weights, curvature = expected.weigh(observed.present, self.ceiling, self.was_low)
        if number <= STEPS_BEFORE_FILTER or number % STEPS_PER_HESSIAN == 0:
            self._gram = jacobian.gram(expected.jacobian_factors, curvature)
        change = np.maximum(expected.scale_change(observed.present, weights), LEAST_SCALE / self.scale)
        self.scale = self.scale * change
        self._gram /= change[:, :, None]
        hessian, gradient = priors(self.unknowns, model.usual)
        gradient += jacobian.project(expected.jacobian_factors, weights * expected.residuals) / change
        step = bounded_step(hessian + self._gram, gradient, self.unknowns, types + 1)
        self._damping = _damped(self._damping, step[:, :types], self._last_step)
        self._last_step = step[:, :types]
        length = np.minimum(self._damping, _longest(step, self.unknowns, types))
        self.unknowns = self.unknowns + length[:, None] * step
        tolerance = TOLERANCE * np.minimum(np.sqrt(self.scale / CLOSE_FIT_SCALE), 1)
        moving: Mask = (np.abs(step[:, :types]) >= tolerance * expected.total).any(axis=1)
        moving |= np.abs(change[:, 0] - 1) > 0.1
        moving &= expected.total[:, 0] > LEAST_TOTAL
        return moving

    def keep(self, wanted: Mask) -> None:
        for name, part in vars(self).items():
            setattr(self, name, part.rows(wanted) if isinstance(part, Observations) else part[wanted])


def fit_samples(model: GeneModel, samples: Floats, most_steps: int = MAX_STEPS) -> Fits:
    """Fit samples × genes, in which NaN is absent."""
    types, observed = len(model.profiles), Observations.of(samples, model)
    jacobian = Jacobian(model.profiles, model.axes)
    rough_model, roughly_observed = in_single_precision(model), in_single_precision(observed)
    search = _Search(observed, _start(rough_model, roughly_observed), types)
    for number in range(ROUGH_STEPS):
        search.step(rough_model, roughly_observed, jacobian, number)

    unknowns, scale, ceiling, was_low = search.unknowns, search.scale, search.ceiling, search.was_low
    for number in range(ROUGH_STEPS, most_steps):
        moving = search.step(model, search.observed, jacobian, number)
        unknowns[search.rows], scale[search.rows] = search.unknowns, search.scale
        if not moving.all():
            search.keep(moving)
        if not moving.any():
            break

    expected = _Prediction(model, observed, unknowns, scale)
    weights, curvature = expected.weigh(observed.present, ceiling, was_low)
    factors, prior = expected.jacobian_factors, priors(unknowns, model.usual)[0]
    precision = jacobian.gram(factors, curvature)
    posterior = inverse(precision + prior)
    absent = jacobian.gram(factors, ~observed.present * np.maximum(1 / expected.variance - curvature, 0), thin=True)
    counting_variance = observed.present * (expected.variance - expected.ideal_variance)
    counting = jacobian.gram(factors, weights**2 * counting_variance, thin=True)
    return Fits(
        coefficients=np.maximum(unknowns[:, :types], 0.0),
        length_exponent=observed.length_exponent + unknowns[:, -1],
        precision=precision,
        covariance=inverse(precision + prior * (np.arange(unknowns.shape[1]) > types)),
        counting_covariance=posterior @ counting @ posterior,
        absence_covariance=posterior - inverse(precision + absent + prior),
        scale=scale[:, 0],
        converged=~np.isin(np.arange(len(samples)), search.rows) & (expected.total[:, 0] > LEAST_TOTAL),
        residuals=expected.residuals * observed.present,
        sensitivity=expected.sensitivity,
        weights=weights * observed.present,
    )


def _start(model: GeneModel, observed: Observations) -> Floats:
    """Each type in proportion to the level of its own genes, on a total that suits the sample."""
    types, values = len(model.profiles), observed.values
    specificity = (model.profiles / (model.profiles.sum(axis=0) + model.floor)).T
    offset = 0.1 * (model.profiles.mean(axis=0) + model.floor)
    totals = row_products(observed.present.astype(values.dtype), specificity) + 1e-9
    coefficients = np.full((len(values), types), 1 / types, values.dtype)
    for _ in range(STARTING_ROUNDS):
        fitted = row_products(coefficients, model.profiles) + STARTING_BACKGROUND * observed.background
        roots = observed.present * np.sqrt((values + offset) / (fitted + offset))
        coefficients *= ((row_products(roots, specificity) + 1e-9) / totals) ** 2
    unknowns = np.zeros((len(values), types + 1 + len(model.axes)))
    unknowns[:, :types], unknowns[:, types] = coefficients, STARTING_BACKGROUND
    return unknowns


def _damped(damping: Floats, step: Floats, last_step: Floats) -> Floats:
    """A step that turns back on the last one shows that it went too far."""
    overlap = (step * last_step).sum(axis=1) / ((last_step**2).sum(axis=1) + 1e-300)
    return np.where(overlap < 0, damping / (1 + np.abs(overlap)), np.minimum(1.5 * damping, 1.0))


def _longest(step: Floats, now: Floats, types: int) -> Floats:
    """The longest part of a step that keeps a fifth of the total, and stays near enough on the axes to be linear."""
    shrinkage = -step[:, :types].sum(axis=1) / (0.8 * now[:, :types].sum(axis=1))
    reach = np.abs(step[:, types + 1 :]).max(axis=1) / LONGEST_AXIS_STEP
    longest: Floats = 1 / np.maximum(np.maximum(shrinkage, reach), 1.0)
    return longest

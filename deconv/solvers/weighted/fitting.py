"""The fit of a batch of samples, by reweighted Gauss–Newton steps. `solver` states the model.

A sample's unknowns are, in order: a coefficient per cell type, the background, and a position on each platform axis.
No sample's arithmetic depends on another's.
"""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from cellbasis.deconv.solvers.interface import Floats, Mask
from cellbasis.deconv.solvers.linalg import RIDGE, bounded_step, row_products
from cellbasis.deconv.solvers.weighted.model import GeneModel
from cellbasis.deconv.solvers.weighted.observations import Observations, infer_filter

BATCH_SAMPLES = 50
"""Fewer, and threads wait on the interpreter; more, and a batch outgrows the cache."""
DEGREES_OF_FREEDOM = 16.0
LEAST_VARIANCE = 0.02
STARTING_SCALE, LEAST_SCALE = 1.0, 1e-12
BACKGROUND_CV = 0.25
FLOOR_CV = 0.5
LARGEST_GAIN_VARIANCE, LARGEST_LOG_GAIN = 4.0, 2.5
TOLERANCE, CLOSE_FIT_SCALE = 4e-4, 0.01
"""A sample that fits more closely than any real one does is followed further."""
MAX_STEPS = 200
STEPS_BEFORE_FILTER = 1
STEPS_PER_HESSIAN = 3
ROUGH_STEPS, ROUGH_STEPS_FROM_A_FIT = 8, 4
"""In single precision. Their number is fixed, so that its rounding cannot decide where a fit stops."""
STARTING_ROUNDS, STARTING_BACKGROUND = 3, 0.5
LONGEST_AXIS_STEP = 1.0
LEAST_TOTAL = 1e-4
"""Coefficients start with a sum near 1. A sample whose sum falls to this holds none of the cells."""
NEGLIGIBLE_ROOT = 0.1
Arrays = TypeVar("Arrays", bound=Any)


@dataclass(frozen=True, eq=False)
class Fits:
    """Each array has a row per sample.

    Attributes:
        unknowns: The coefficients, the background and the positions.
        shortfall: For a coefficient at zero, how far below it the genes would put it. Otherwise 0.
        length_exponent: The power of gene length in the values: about 1 for read counts, and 0 for TPM.
        precision: The inverse covariance of all unknowns, coefficients first, by the data alone.
        covariance: Their covariance.
        counting_covariance: Gives how they would vary if the same library were counted again.
        absence_covariance: Gives how they would change if the absent genes were there (Hausman 1978).
        scale: The variance of the residuals, as a multiple of what the basis led one to expect.
        residuals: Natural log of observed over fitted, by gene. 0 where the gene is absent.
        sensitivity: The part of each fitted value that is signal, and not background or floor.
        weights: The inverse variance that each residual was given. 0 where the gene is absent.
    """

    coefficients: Floats
    unknowns: Floats
    shortfall: Floats
    length_exponent: Floats
    precision: Floats
    covariance: Floats
    counting_covariance: Callable[[], Floats]
    absence_covariance: Callable[[], Floats]
    scale: Floats
    converged: Mask
    residuals: Floats
    sensitivity: Floats
    weights: Floats


class Jacobian:
    """How each gene's log fitted value moves with each unknown: a fixed row times a factor by sample and gene."""

    def __init__(self, profiles: Floats, axes: Floats) -> None:
        self._blocks = [profiles, np.ones((1, profiles.shape[1])), axes]
        self._ends = np.cumsum([len(block) for block in self._blocks])
        self._single: list[Any] = [block.astype(np.float32) for block in self._blocks]

    def project(self, factors: tuple[Floats, Floats, Floats], values: Floats) -> Floats:
        """Jᵀ values, by sample."""
        pairs = zip(factors, self._single if values.dtype == np.float32 else self._blocks, strict=True)
        return np.hstack([row_products(factor * values, block.T) for factor, block in pairs])

    def gram(self, factors: tuple[Floats, Floats, Floats], weights: Floats, thin: bool = False) -> Floats:
        """Jᵀ diag(weights) J, by sample, in single precision. `thin` skips the genes that add next to nothing."""
        roots = np.sqrt(weights)
        weighted = [np.asarray(factor * roots, np.float32) for factor in factors]
        size, genes = self._ends[-1], weights.shape[1]
        rows, grams = np.empty((size, genes), np.float32), np.empty((len(weights), size, size), np.float32)
        for sample, out in enumerate(grams):
            kept = np.flatnonzero(weighted[-1][sample] > NEGLIGIBLE_ROOT) if thin else slice(None)
            used = rows if isinstance(kept, slice) else rows[:, : len(kept)]
            for block, factor, end in zip(self._single, weighted, self._ends, strict=True):
                np.multiply(block[:, kept], factor[sample, kept], out=used[end - len(block) : end])
            np.matmul(used, used.T, out=out)
        return grams.astype(float)


class _Prediction:
    """What the model expects of each gene, given the unknowns, and how far the samples are from it.

    A platform's gain on a gene multiplies its signal and not its background. So the model is linearised at
    `log_gains`, half-way to each gene's likeliest gain: a dead probe then counts for little, and a bright one for more.
    """

    def __init__(
        self, model: GeneModel, observed: Observations, unknowns: Floats, scale: Floats, log_gains: Floats
    ) -> None:
        types = len(model.profiles)
        unknowns, scale = unknowns.astype(model.profiles.dtype), scale.astype(model.profiles.dtype)
        coefficients = unknowns[:, :types]
        self.total = coefficients.sum(axis=1, keepdims=True)
        gain = np.exp(row_products(unknowns[:, types + 1 :], model.axes) + log_gains)
        mixture = row_products(coefficients, model.profiles)
        signal = gain * mixture
        background = observed.background * unknowns[:, [types]]
        floor = model.floor * self.total
        self.fitted = signal + background
        self._offset = floor + observed.one_read
        self._inverse = 1 / (self.fitted + self._offset)
        slope = gain * self._inverse
        self.sensitivity = signal * self._inverse
        self.jacobian_factors = slope, observed.background * self._inverse, self.sensitivity
        self.residuals = np.log((observed.values + self._offset) * self._inverse) + self.sensitivity * log_gains

        # A high background is what marks an array, so the platform's variance follows it.
        of_gain = background / (background + floor) * (model.array_variance - model.sequencing_variance)
        of_gain += model.sequencing_variance
        between_studies = row_products(coefficients**2, model.type_variance)
        additive = (FLOOR_CV * floor) ** 2 + (BACKGROUND_CV * background) ** 2
        if model.excess is not None:
            additive += (self.residuals > 0) * row_products(coefficients**2, model.excess) * gain**2
        self._gain_variance = scale * np.minimum(
            of_gain + between_studies / (mixture**2 + 1e-12), LARGEST_GAIN_VARIANCE
        )
        squared_inverse = self._inverse**2
        self.ideal_variance = self._gain_variance * self.sensitivity**2
        self.ideal_variance += scale * (additive * squared_inverse + LEAST_VARIANCE)
        self.variance = self.ideal_variance + observed.one_read * self.fitted * squared_inverse

    def half_gains(self, present: Mask) -> Floats:
        likeliest = present * self._gain_variance * self.sensitivity * self.residuals / self.variance
        halves: Floats = likeliest.clip(-LARGEST_LOG_GAIN, LARGEST_LOG_GAIN) / 2
        return halves

    def weigh(self, present: Mask, ceiling: Floats, was_low: Floats) -> tuple[Floats, Floats]:
        """Each residual's weight in the gradient and in the Hessian.

        An absent gene counts as far as it is likely to have been low, with a value that stays under the ceiling.
        """
        absent = np.flatnonzero(~present)
        fitted, limit = self.fitted.take(absent), (ceiling * self.total).take(absent // present.shape[1])
        over_ceiling = fitted / (fitted + limit + 1e-30)
        self.residuals.put(absent, np.log1p(-fitted * over_ceiling * self._inverse.take(absent)))
        weights = (DEGREES_OF_FREEDOM + 1) / (DEGREES_OF_FREEDOM * self.variance + self.residuals**2)
        of_absent = weights.take(absent) * was_low.take(absent)
        curvature = weights.copy()
        weights.put(absent, of_absent)
        curvature.put(absent, of_absent * over_ceiling)
        return weights, curvature

    def scale_change(self, present: Mask, weights: Floats) -> Floats:
        """The factor by which the scale is off. Well-expressed genes set it, so no filter or depth can move it."""
        shares = present * self.sensitivity**2 * self.ideal_variance / self.variance
        misfit = (shares * weights * self.residuals**2).sum(axis=1, keepdims=True)
        change: Floats = misfit / (shares.sum(axis=1, keepdims=True) + 1e-30)
        return change


class _Search:
    """The samples that are still being fitted, and where each has got to."""

    def __init__(self, observed: Observations, unknowns: Floats, types: int) -> None:
        count, size = unknowns.shape
        self.rows, self.observed, self.unknowns = np.arange(count), observed, unknowns
        self.scale = np.full((count, 1), STARTING_SCALE)
        self.ceiling, self.was_low = np.zeros((count, 1)), np.zeros(observed.values.shape)
        self.log_gains: Floats = np.zeros_like(observed.values, np.float32)
        self._gram = np.zeros((count, size, size))
        self._last_step, self._damping = np.zeros((count, types)), np.ones(count)

    def step(self, model: GeneModel, observed: Observations, jacobian: Jacobian, number: int) -> Mask:
        """Take one step, in the precision of `model` and `observed`, and say which samples are still moving."""
        types = len(model.profiles)
        expected = _Prediction(model, observed, self.unknowns, self.scale, self.log_gains)
        if number == STEPS_BEFORE_FILTER:
            self.ceiling, self.was_low = infer_filter(expected.fitted / expected.total, observed.present)
        weights, curvature = expected.weigh(observed.present, self.ceiling, self.was_low)
        if number <= STEPS_BEFORE_FILTER or number % STEPS_PER_HESSIAN == 0:
            self._gram = jacobian.gram(expected.jacobian_factors, curvature)
        change = np.maximum(expected.scale_change(observed.present, weights), LEAST_SCALE / self.scale)
        self.scale = self.scale * change
        self._gram /= change[:, :, None]
        # Where cells with no column may add to any gene, a high value does not show a gain.
        if number >= STEPS_BEFORE_FILTER and model.excess is None:
            gains = expected.half_gains(observed.present)
            # A low gene that got through a filter was picked for being high, which shows no gain either.
            self.log_gains = gains - np.maximum(gains, 0) * self.was_low.astype(gains.dtype)
        prior = _prior(self.unknowns.shape[1], types)
        gradient = jacobian.project(expected.jacobian_factors, weights * expected.residuals) / change
        step = bounded_step(np.diag(prior) + self._gram, gradient - prior * self.unknowns, self.unknowns, types + 1)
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


def fit_samples(model: GeneModel, observed: Observations, start: Fits | None = None) -> Fits:
    """Fit a batch until each sample has converged, from the start or from where a fit under other weights ended."""
    types, jacobian = len(model.profiles), Jacobian(model.profiles, model.axes)
    rough_model, roughly_observed = in_single_precision(model), in_single_precision(observed)
    search = _Search(observed, _start(rough_model, roughly_observed) if start is None else start.unknowns, types)
    rough_steps = range(ROUGH_STEPS) if start is None else range(1, ROUGH_STEPS_FROM_A_FIT + 1)
    for number in rough_steps:
        search.step(rough_model, roughly_observed, jacobian, number)

    end = copy(search)
    end.log_gains = search.log_gains.astype(float)
    for number in range(rough_steps.stop, MAX_STEPS):
        moving = search.step(model, search.observed, jacobian, number)
        for part in ("unknowns", "scale", "log_gains"):
            getattr(end, part)[search.rows] = getattr(search, part)
        if not moving.all():
            search.keep(moving)
        if not moving.any():
            break

    expected = _Prediction(rough_model, roughly_observed, end.unknowns, end.scale, end.log_gains.astype(np.float32))
    weights, curvature = expected.weigh(observed.present, end.ceiling, end.was_low)
    factors, prior = expected.jacobian_factors, np.diag(_prior(end.unknowns.shape[1], types))
    precision = jacobian.gram(factors, curvature)
    gradient = jacobian.project(factors, weights * expected.residuals)
    posterior = inverse(precision + prior)

    def without_absent_genes() -> Floats:
        lost = ~observed.present * np.maximum(1 / expected.variance - curvature, 0)
        return posterior - inverse(precision + jacobian.gram(factors, lost, thin=True) + prior)

    def counted_again() -> Floats:
        variance = observed.present * (expected.variance - expected.ideal_variance)
        return posterior @ jacobian.gram(factors, weights**2 * variance, thin=True) @ posterior

    return Fits(
        coefficients=np.maximum(end.unknowns[:, :types], 0.0),
        unknowns=end.unknowns,
        shortfall=_below_zero(precision + prior, gradient, end.unknowns, types),
        length_exponent=observed.length_exponent + end.unknowns[:, -1],
        precision=precision,
        covariance=posterior,
        counting_covariance=counted_again,
        absence_covariance=without_absent_genes,
        scale=end.scale[:, 0],
        converged=~np.isin(end.rows, search.rows) & (expected.total[:, 0] > LEAST_TOTAL),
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


def in_single_precision(arrays: Arrays) -> Arrays:
    """A copy of a dataclass of arrays, on which arithmetic is twice as fast."""
    doubles = {name: part for name, part in vars(arrays).items() if getattr(part, "dtype", None) == np.float64}
    single: Arrays = replace(arrays, **{name: part.astype(np.float32) for name, part in doubles.items()})
    return single


def _prior(size: int, types: int) -> Floats:
    """Each unknown's prior precision: 1 for a position on an axis. Nothing is assumed of any coefficient."""
    return (np.arange(size) > types).astype(float)


def _below_zero(hessian: Floats, gradient: Floats, unknowns: Floats, types: int) -> Floats:
    """Where each coefficient that stopped at zero would go if it alone were let past, by one Newton step."""
    free = (unknowns > 0) | (np.arange(unknowns.shape[1]) > types)
    coupling = hessian[:, :, :types] * free[:, :, None]
    covariance = inverse(np.where(free[:, :, None] & free[:, None, :], hessian, np.eye(free.shape[1])))
    curvature = np.diagonal(hessian, 0, 1, 2)[:, :types] - (covariance @ coupling * coupling).sum(axis=1)
    steps: Floats = ~free[:, :types] * np.minimum(gradient[:, :types], 0) / np.maximum(curvature, 1e-9)
    return steps


def inverse(precision: Floats) -> Floats:
    """Each sample's covariance. An unknown that the data do not determine gets a large variance."""
    roots = np.sqrt(np.maximum(np.diagonal(precision, 0, 1, 2), 1e-12))
    outer = roots[:, :, None] * roots[:, None, :]
    covariance: Floats = np.linalg.inv(precision / outer + RIDGE * np.eye(roots.shape[1])) / outer
    return covariance

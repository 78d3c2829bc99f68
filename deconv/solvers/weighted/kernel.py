"""The compiled fit of the weighted method, one sample at a time.

A sample's unknowns are, in order: a coefficient per cell type, the background, and a position on each platform axis.
"""

import numpy as np

from cellbasis.deconv.solvers.interface import Floats, Mask
from cellbasis.deconv.solvers.kernels import combine, factorise, gram, inner_kernel, kernel, project, substitute

DEGREES_OF_FREEDOM = 8.0
LEAST_VARIANCE = 0.02
LEAST_SCALE = 1e-10
BACKGROUND_CV = 0.25
FLOOR_CV = 0.5
PRIOR_CV = 0.7
LEAST_USUAL_SHARE = 1e-4
TOLERANCE = 1e-5
MAX_STEPS = 200
LONGEST_AXIS_STEP = 1.0


@inner_kernel
def bounded_step(hessian: Floats, gradient: Floats, now: Floats, bounded: int, free: Mask, work: Floats) -> None:
    """Leave in `work[-1]` the d that minimises ½dᵀHd − gᵀd while the first `bounded` of now + d stay non-negative.

    An active-set method (Nocedal and Wright 2006, section 16.5). `free` carries the set from one call to the next.
    """
    size = len(now)
    factor, move, slope, step = work[:size], work[size], work[size + 1], work[size + 2]
    for i in range(size):
        step[i] = 0.0
        free[i] = free[i] or now[i] > 0
    for _ in range(4 * size):
        for i in range(size):
            slope[i] = gradient[i]
            for j in range(size):
                slope[i] -= hessian[i, j] * step[j]
                factor[i, j] = hessian[i, j] if free[i] and free[j] else 0.0
            move[i] = slope[i]
        factorise(factor)
        substitute(factor, move)
        length, blocking = 1.0, -1
        for i in range(bounded):
            if move[i] < 0 and now[i] + step[i] < -length * move[i]:
                length, blocking = (now[i] + step[i]) / -move[i], i
        for i in range(size):
            step[i] += length * move[i]
        if blocking >= 0:
            step[blocking], free[blocking] = -now[blocking], False
            continue
        best, entering = 1e-9, -1
        for i in range(bounded):
            if not free[i]:
                for j in range(size):
                    slope[i] -= hessian[i, j] * move[j]
                if slope[i] > best * np.sqrt(hessian[i, i]):
                    best, entering = slope[i] / np.sqrt(hessian[i, i]), i
        if entering < 0:
            return
        free[entering] = True


@inner_kernel
def add_usual_shares(usual: Floats, now: Floats, total: float, hessian: Floats, gradient: Floats) -> None:
    """Add a Student prior on each type's departure from its usual share."""
    types = len(usual)
    for k in range(types):
        expected = 0.0
        for j in range(types):
            expected += usual[k, j] * now[j]
        if usual[k, k] > 0:
            departure = now[k] - expected
            sd = PRIOR_CV * (1 - usual[k, k]) * expected + LEAST_USUAL_SHARE * total
            weight = 1 / (sd * sd + departure * departure / (2 * DEGREES_OF_FREEDOM))
            for i in range(types):
                pull = weight * ((i == k) - usual[k, i])
                gradient[i] -= pull * departure
                for j in range(types):
                    hessian[i, j] += pull * ((j == k) - usual[k, j])


@kernel
def fit_samples(
    profiles: Floats,
    variances: Floats,
    axes: Floats,
    by_gene: Floats,
    usual: Floats,
    samples: Floats,
    unknowns: Floats,
    hessians: Floats,
    details: Floats,
    scales: Floats,
    converged: Mask,
    jacobian: Floats,
    vectors: Floats,
    small: Floats,
    posterior: Floats,
    work: Floats,
    free: Mask,
) -> None:
    """Fit each sample by reweighted Gauss–Newton steps, from the start given in `unknowns`.

    `profiles`, `variances` and `axes` are packed. `by_gene` holds the platform variance, floor and background shape.
    For each sample, `details` receives each gene's residual, sensitivity to its signal, and weight.
    The arguments after `converged` are scratch space.
    """
    types, size, genes = len(usual), unknowns.shape[1], samples.shape[1]
    bounded = types + 1
    platform_variance, floors, backgrounds = by_gene[0], by_gene[1], by_gene[2]
    signal, spread, shift, slope, shift_slope = vectors[0], vectors[1], vectors[2], vectors[3], vectors[4]
    shares, squares, position, gradient, previous = small[0], small[1], small[2], small[3], small[4]
    for row in range(len(samples)):
        sample, now, hessian = samples[row], unknowns[row], hessians[row]
        residual, sensitivity, weight = details[row, 0], details[row, 1], details[row, 2]
        for i in range(size):
            free[i], previous[i] = True, 0.0
        scale, damping = 4.0, 1.0
        for _ in range(MAX_STEPS):
            total = 0.0
            for k in range(types):
                shares[k], squares[k] = now[k], now[k] * now[k]
                total += now[k]
            for i in range(bounded, size):
                position[i - bounded] = now[i]
            combine(profiles, shares, signal)
            combine(variances, squares, spread)
            combine(axes, position, shift)
            for g in range(genes):
                # (x + √(1 + x²))² with x = shift / 2 is close to exp(shift), and vectorises.
                half = 0.5 * shift[g]
                root = np.sqrt(1 + half * half)
                gain, shift_slope[g] = (half + root) ** 2, 1 / root
                floor, background = floors[g] * total, backgrounds[g] * now[types]
                inverse = 1 / (gain * signal[g] + background + floor)
                slope[g] = gain * inverse
                sensitivity[g] = signal[g] * slope[g]
                residual[g] = (sample[g] + floor) * inverse
                noise = ((FLOOR_CV * floor) ** 2 + (BACKGROUND_CV * background) ** 2) * inverse**2
                spread[g] = platform_variance[g] * sensitivity[g] ** 2 + spread[g] * slope[g] ** 2 + noise
                jacobian[types, g] = backgrounds[g] * inverse
            for g in range(genes):
                residual[g] = np.log(residual[g])
            misfit, count = 0.0, 0.0
            for g in range(genes):
                present = sample[g] >= 0
                error = residual[g] if present else 0.0
                trust = (DEGREES_OF_FREEDOM + 1) / (
                    DEGREES_OF_FREEDOM * scale * (spread[g] + LEAST_VARIANCE) + error * error
                )
                residual[g], weight[g] = error, trust if present else 0.0
                shift[g] = trust * error
                misfit += shift[g] * error
                count += present
            change = max(misfit / count, LEAST_SCALE / scale)
            scale *= change
            for g in range(genes):
                weight[g] /= change
                shift[g] /= change
            for k in range(types):
                for g in range(genes):
                    jacobian[k, g] = profiles[k, g] * slope[g]
            for i in range(bounded, size):
                for g in range(genes):
                    jacobian[i, g] = axes[i - bounded, g] * sensitivity[g] * shift_slope[g]
            project(jacobian, shift, gradient)
            gram(jacobian, weight, hessian)
            for i in range(bounded, size):  # each position has a standard normal prior
                hessian[i, i] += 1.0
                gradient[i] -= now[i]
            for i in range(size):
                for j in range(i + 1):
                    hessian[j, i] = posterior[i, j] = posterior[j, i] = hessian[i, j]
            add_usual_shares(usual, now, total, posterior, gradient)
            bounded_step(posterior, gradient, now, bounded, free, work)
            step = work[size + 2]
            largest = overlap = last = growth = 0.0
            for k in range(types):
                largest = max(largest, abs(step[k]))
                overlap += step[k] * previous[k]
                last += previous[k] * previous[k]
                growth += step[k]
                previous[k] = step[k]
            # A step that turns back on the last one shows that it went too far.
            damping = damping / (1 - overlap / last) if overlap < 0 else min(1.0, 1.5 * damping)
            length = min(damping, -0.8 * total / growth) if growth < 0 else damping
            for i in range(bounded, size):
                length = min(length, LONGEST_AXIS_STEP / abs(step[i]))
            for i in range(size):
                now[i] += length * step[i]
            if largest < TOLERANCE * total and change > 0.9:
                converged[row] = True
                break
        scales[row] = scale

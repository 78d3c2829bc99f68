"""Running a solver over prepared samples, in threads, with the fit statistics of each."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from cellbasis.core.expression import COUNTED_UNITS
from cellbasis.core.progress import silent
from cellbasis.deconv import fit_statistics as fit
from cellbasis.deconv.parallel import chunks, in_threads
from cellbasis.deconv.preparation import standardised
from cellbasis.deconv.settings import Protocol
from cellbasis.deconv.solvers.interface import Floats, Mask, Method, Model, Problem, Regression, Solution
from cellbasis.deconv.solvers.linalg import centred_logs, shares

BATCH_SAMPLES = (8, 128)
"""Large batches share their set-up, and small ones keep every thread busy. No result depends on the size."""


@dataclass(frozen=True, eq=False)
class Batch:
    """Samples that lack the same genes."""

    rows: np.ndarray
    genes: Mask

    def of(self, problem: Problem) -> tuple[Floats, Floats]:
        x = np.ascontiguousarray(problem.basis.values.to_numpy()[self.genes])
        return x, problem.samples[np.ix_(self.rows, self.genes)]


Solver = Callable[[Batch, Floats], Solution]
"""Fits samples that hold the genes of a batch."""


def estimate(problem: Problem, method: Method, protocol: Protocol, absolute: bool) -> tuple[Solution, Floats]:
    """The solution, and samples × (r, RMSE, p)."""
    if not len(problem.samples):
        return Solution(np.empty((0, len(problem.groups)))), np.empty((0, 3))
    batches = _batches(problem.samples, problem.threads)
    if isinstance(method, Model):
        solution = method.solve(problem)
        problem = _without_length_bias(problem, solution)
        solver = _model_solver(problem, method, solution)
    else:
        scale_is_free = protocol.intercept or (protocol.absolute and not absolute)
        solver = _regression_solver(problem, (scale_is_free and method.at_free_scale) or method, protocol)
        solution = _solve_in_batches(problem, solver, batches)

    def finish(coefficients: Floats) -> Floats:
        return coefficients if absolute else shares(coefficients)

    def statistics(batch: Batch) -> tuple[Floats, Mask]:
        x, y = batch.of(problem)
        proportions = finish(solution.coefficients[batch.rows])
        r = fit.correlations(x, y, proportions)
        p = np.full(len(y), np.nan)
        if problem.settings.permutations and isinstance(method, Model) and method.any_platform:
            p = fit.p_values_of_logs(x, y, problem.settings)
        elif problem.settings.permutations:
            p = fit.p_values(x, y, r, lambda y: finish(solver(batch, y).coefficients), absolute, problem.settings)
        error = fit.rmse(*((x, y) if absolute else standardised(x, y)), proportions)
        return np.column_stack([r, error, p]), fit.is_poor(x, y, proportions, r)

    parts = in_threads(statistics, batches, problem.threads, problem.progress, "Testing fits")
    table, poor = (np.concatenate(side)[_sample_order(batches)] for side in zip(*parts, strict=True))
    return replace(solution, flags=solution.flags | {"poor_fit": poor}), table


def _batches(samples: Floats, threads: int) -> list[Batch]:
    size = int(np.clip(np.ceil(len(samples) / (2 * threads)), *BATCH_SAMPLES))
    patterns: dict[bytes, list[int]] = {}
    for row, sample in enumerate(samples):
        patterns.setdefault(np.isfinite(sample).tobytes(), []).append(row)
    return [
        Batch(np.array(rows[part]), np.frombuffer(pattern, bool))
        for pattern, rows in patterns.items()
        for part in chunks(len(rows), size)
    ]


def _sample_order(batches: list[Batch]) -> np.ndarray:
    return np.argsort(np.concatenate([batch.rows for batch in batches]))


def _without_length_bias(problem: Problem, solution: Solution) -> Problem:
    """The samples in the basis's unit, for the fit statistics. An unknown unit is taken to be what fitted best."""
    if problem.lengths is None or solution.length_exponents is None:
        return problem
    exponents = np.round(solution.length_exponents).clip(0, 1)[:, None]
    if problem.unit is not None:
        exponents = np.full((1, 1), float(problem.unit in COUNTED_UNITS) - (problem.basis.unit in COUNTED_UNITS))
    if not exponents.any():
        return problem
    correction = np.exp(-exponents * centred_logs(problem.lengths))
    return replace(problem, samples=problem.samples * correction)


def _regression_solver(problem: Problem, method: Regression, protocol: Protocol) -> Solver:
    values = problem.basis.values.to_numpy()

    def solve(batch: Batch, y: Floats) -> Solution:
        x = np.ascontiguousarray(values[batch.genes])
        if protocol.standardise:
            x, y = standardised(x, y)
        return method.fit(x, y, protocol.intercept)

    return solve


def _model_solver(problem: Problem, method: Model, learnt: Solution) -> Solver:
    settings = replace(problem.settings, gene_factors=learnt.gene_factors)
    shuffled = replace(problem, settings=settings, threads=1, progress=silent)

    def solve(batch: Batch, y: Floats) -> Solution:
        samples = np.full((len(y), len(batch.genes)), np.nan)
        samples[:, batch.genes] = y
        return method.solve(replace(shuffled, samples=samples))

    return solve


def _solve_in_batches(problem: Problem, solver: Solver, batches: list[Batch]) -> Solution:
    parts = in_threads(
        lambda batch: solver(batch, batch.of(problem)[1]), batches, problem.threads, problem.progress, "Fitting samples"
    )
    return Solution.joined(parts, _sample_order(batches))

"""Building `blood`, and fitting parts of it to measured proportions."""

import gzip
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.optimize import least_squares
from sources import RECIPE, TREE, Benchmark

from cellbasis.analysis.calibration.scaling import scaled
from cellbasis.analysis.evaluation.fingerprints import fingerprint
from cellbasis.core.basis import Basis
from cellbasis.core.reliability import AGREEMENT
from cellbasis.core.results import Deconvolution, Settings
from cellbasis.deconv.preparation.binding import bind
from cellbasis.deconv.runner import run
from cellbasis.deconv.solvers.weighted import layers
from cellbasis.deconv.solvers.weighted.uncertainty import COVERAGE
from cellbasis.registry.builders.weighted.builder import WeightedParameters, build_summarised
from cellbasis.registry.builders.weighted.summaries import Summaries, Summary

FACTOR_SD = 0.25
"""How far the natural log of an mRNA factor is expected to be from the published figure."""
COHORT_ERROR = 0.05
"""The error of a cohort's mean share of a class, in arcsin √p. Its samples share it, so a cohort counts once."""
TRIED_WIDTHS = (0.03, 0.045, 0.06, 0.08, 0.11)
LEAST_COVERAGE = 0.85


def build_matrix(
    datasets: Mapping[str, Summary], cell_types: Sequence[str] = RECIPE["cell_types"], **parameters: object
) -> Basis:
    """The matrix of those of `cell_types` that the datasets hold."""
    summaries = Summaries(datasets, TREE)
    sampled = set(TREE.partition(summaries.cell_types, cell_types).values())
    return build_summarised(
        summaries,
        [name for name in cell_types if name in sampled],
        WeightedParameters(**RECIPE["parameters"] | parameters),
    )


def estimate(benchmark: Benchmark, basis: Basis, *, broad: bool = False, **settings: object) -> Deconvolution:
    """With `broad`, the result has the classes that score.py uses."""
    expression = benchmark.cohort.expression
    bound = bind(Settings(permutations=0, **settings), basis, expression, TREE)
    if broad:
        classes = benchmark.classes_of(basis.values.columns)
        bound = replace(bound, groups=classes.assign(rest=0.5).idxmax(axis=1).to_dict())
    return run(expression, basis, bound)


def with_fitted_mrna(basis: Basis, benchmarks: Sequence[Benchmark]) -> Basis:
    """One factor for each of the recipe's groups, by least squares over the cohorts, drawn towards no change."""
    columns = basis.values.columns
    groups = np.array([[TREE.covers(group, column) for group in RECIPE["fitted_mrna"]] for column in columns])
    cohorts = [
        (
            estimate(each, basis).proportions.loc[each.classes.index].to_numpy(),
            each.classes_of(columns).to_numpy(),
            np.arcsin(np.sqrt(each.classes.to_numpy())),
        )
        for each in benchmarks
    ]

    def errors(logs: np.ndarray) -> np.ndarray:
        parts = [logs / FACTOR_SD]
        for estimated, classes, measured in cohorts:
            cells = estimated / np.exp(groups @ logs)
            angles = np.arcsin(np.sqrt(cells / cells.sum(axis=1, keepdims=True) @ classes))
            parts.append(np.nanmean(angles - measured, axis=0) / COHORT_ERROR)
        return np.concatenate(parts)

    logs = least_squares(errors, np.zeros(groups.shape[1])).x
    return scaled(basis, pd.Series(np.exp(groups @ logs).round(2), columns))


def coverage(benchmark: Benchmark, basis: Basis, **settings: object) -> float:
    """The share of measured broad classes that fall within their intervals."""
    intervals = estimate(benchmark, basis, broad=True, **settings).intervals.set_index(["sample", "cell_type"])
    measured = benchmark.classes.stack().dropna()
    return float(measured.between(*(intervals[end].reindex(measured.index) for end in ("low", "high"))).mean())


def with_fitted_intervals(basis: Basis, benchmarks: Sequence[Benchmark]) -> Basis:
    """The width at which the cohorts have the stated coverage on average, and none has much less."""

    def widened(width: float) -> Basis:
        return replace(basis, layers=basis.layers | {layers.INTERVALS: pd.DataFrame({"width": [round(width, 3)]})})

    covered = np.array([[coverage(each, widened(width)) for each in benchmarks] for width in TRIED_WIDTHS])
    on_average = np.interp(COVERAGE, covered.mean(axis=1), TRIED_WIDTHS)
    return widened(float(max(on_average, np.interp(LEAST_COVERAGE, covered.min(axis=1), TRIED_WIDTHS))))


def for_shipping(basis: Basis, benchmarks: Sequence[Benchmark], by_type: pd.DataFrame) -> Basis:
    """With intervals set on every cohort, credited, and cut to the digits that matter, to keep the file small.

    `by_type` is each type's agreement with cytometry, from matrices that lack the cohorts' donors.
    """
    basis = with_fitted_intervals(basis, benchmarks)
    agreement = by_type[["r", "cohorts"]].astype(float).fillna(0.0).rename_axis("cell_type")
    basis = replace(basis, layers=basis.layers | {AGREEMENT: agreement})
    return replace(
        basis,
        values=basis.values.map(_to_digits(3)),
        markers=basis.markers.round(2),
        layers={name: layer.map(_to_digits(2)) for name, layer in basis.layers.items()},
        tissue="PBMC and whole blood",
        fitted_on=tuple(sorted({mark for each in benchmarks for mark in fingerprint(each.cohort)})),
        licence=RECIPE["licence"],
        citation=RECIPE["citation"],
    )


def write(basis: Basis, path: Path) -> None:
    path.write_bytes(gzip.compress(json.dumps(basis.to_document(), separators=(",", ":")).encode(), mtime=0))


def _to_digits(digits: int) -> Callable[[float], float]:
    return lambda value: round(float(f"{value:.{digits}g}"), 3)

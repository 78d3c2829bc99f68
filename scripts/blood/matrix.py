"""Building `blood`, and fitting parts of it to measured proportions."""

import gzip
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from sources import RECIPE, TREE, Benchmark

from cellbasis.analysis.evaluation.fingerprints import fingerprint
from cellbasis.core.basis import Basis
from cellbasis.core.expression import Expression
from cellbasis.core.reliability import AGREEMENT
from cellbasis.core.results import Deconvolution, Settings
from cellbasis.deconv.runner import run
from cellbasis.deconv.settings import bind
from cellbasis.deconv.solvers.weighted import layers
from cellbasis.deconv.solvers.weighted.uncertainty import COVERAGE
from cellbasis.registry.builders.weighted.builder import WeightedParameters, build_summarised
from cellbasis.registry.builders.weighted.summaries import Summaries, Summary

TRIED_WIDTHS = (0.04, 0.06, 0.08, 0.11)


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


def proportions(expression: Expression, basis: Basis, **settings: object) -> pd.DataFrame:
    return run(expression, basis, bind(Settings(permutations=0, **settings), basis, expression, TREE)).proportions


def coverage(benchmark: Benchmark, basis: Basis, **settings: object) -> float:
    """The share of measured broad classes that fall within their intervals."""
    intervals = estimate(benchmark, basis, broad=True, **settings).intervals.set_index(["sample", "cell_type"])
    measured = benchmark.classes.stack().dropna()
    return float(measured.between(*(intervals[end].reindex(measured.index) for end in ("low", "high"))).mean())


def with_width(basis: Basis, width: float) -> Basis:
    return replace(basis, layers=basis.layers | {layers.INTERVALS: pd.DataFrame({"width": [round(width, 3)]})})


def coverage_by_width(bases: Mapping[str, Basis], benchmarks: Mapping[str, Benchmark]) -> pd.DataFrame:
    """Cohorts × the widths of interval that are tried."""
    return pd.DataFrame(
        {
            width: {name: coverage(each, with_width(bases[name], width)) for name, each in benchmarks.items()}
            for width in TRIED_WIDTHS
        }
    )


def with_fitted_intervals(basis: Basis, covered: pd.DataFrame) -> Basis:
    """The width at which every cohort has the stated coverage."""
    return with_width(basis, float(np.interp(COVERAGE, covered.min(), TRIED_WIDTHS)))


def for_shipping(basis: Basis, benchmarks: Sequence[Benchmark], by_type: pd.DataFrame, subsets: pd.DataFrame) -> Basis:
    """Credited, and cut to the digits that matter, to keep the file small.

    `by_type` is each type's agreement with cytometry, from matrices that lack the cohorts' donors. `subsets` is the
    same for shares of a parent, which are what is tested, and so comes first.
    """
    agreement = by_type[["r", "cohorts"]].astype(float).fillna(0.0).rename_axis("cell_type")
    for gate, columns in RECIPE["subset_gates"].items():
        agreement.loc[columns] = subsets.loc[gate, ["r", "cohorts"]].to_numpy(float)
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

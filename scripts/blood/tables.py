"""The tables that show how accurate `blood` is. No cohort has any part in the matrix that is scored on it."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from matrix import build_matrix, coverage, estimate, with_fitted_intervals
from sources import RECIPE, TREE, Benchmark, gates, read_published, tool

from cellbasis.analysis.calibration.scaling import scaled
from cellbasis.analysis.evaluation.matching import match
from cellbasis.core.basis import Basis
from cellbasis.deconv.solvers.weighted import layers
from cellbasis.registry.builders.weighted.summaries import Summary

FINE_TYPES = [name for name in RECIPE["cell_types"] if name not in RECIPE["broad_types"]]

Benchmarks = Mapping[str, Benchmark]
Datasets = Mapping[str, Summary]
Bases = Mapping[str, Basis]
"""The matrix to use on each cohort."""


def without_own_donors(
    datasets: Datasets, benchmarks: Iterable[str], make: Callable[[Datasets], Basis] = build_matrix
) -> Bases:
    """For each cohort, a matrix made without any sorted cells from its donors."""
    whole = make(datasets)
    bases = {}
    for cohort in benchmarks:
        others = {name: data for name, data in datasets.items() if shares_donors_with(name) != cohort}
        bases[cohort] = whole if len(others) == len(datasets) else make(others)
    return bases


def shares_donors_with(dataset: str) -> str | None:
    return RECIPE["datasets"][dataset].get("same_donors_as")


def scores(bases: Bases, benchmarks: Benchmarks, **settings: object) -> pd.DataFrame:
    """score.py's r and RMSE for each cohort, and their means. Absolute fractions are first clipped and rescaled."""
    with TemporaryDirectory() as folder:
        for name, each in benchmarks.items():
            table = estimate(each, bases[name], **settings).proportions.clip(lower=0)
            table.div(table.sum(axis=1), axis=0).to_csv(Path(folder, f"{name}.tsv"), sep="\t")
        return each.scorer["score"](Path(folder), each.folder)


def subset_scores(data: Path, estimates: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """subsets.py's r for each type and cohort, then its mean, the mean RMSE in points, and the number of cohorts."""
    subsets, errors = tool(data, "subsets"), {}
    wanted = {folder: by_type for folder, by_type in gates(data).items() if Path(folder).name in estimates}
    with TemporaryDirectory() as name:
        for folder, by_type in wanted.items():
            table, truth = estimates[Path(folder).name], subsets.score.read(data / folder / "measured.tsv")
            table.to_csv(Path(name, f"{Path(folder).name}.tsv"), sep="\t")
            gaps = {
                each: subsets.estimated(table, each) - subsets.measured(truth, gate) for each, gate in by_type.items()
            }
            errors[folder] = 100 * (pd.DataFrame(gaps) ** 2).mean() ** 0.5
        r = subsets.correlations(Path(name), wanted, data)
    return r.assign(r=r.mean(axis=1), rmse=pd.DataFrame(errors).mean(axis=1), cohorts=r.count(axis=1))


def by_cohort(bases: Bases, benchmarks: Benchmarks, by_width: pd.DataFrame) -> pd.DataFrame:
    """Each cohort's intervals have the width that the other cohorts give."""
    bases = {name: with_fitted_intervals(basis, by_width.drop(name)) for name, basis in bases.items()}
    table = scores(bases, benchmarks)
    table["coverage"] = pd.Series({name: coverage(each, bases[name]) for name, each in benchmarks.items()})
    table["unrolled"] = pd.Series({name: _fine_coverage(each, bases[name]) for name, each in benchmarks.items()})
    return table.fillna(table.mean().to_frame("mean").T)


def _fine_coverage(benchmark: Benchmark, basis: Basis) -> float:
    """Coverage for the matrix's own columns, where the cohort measured them."""
    result = estimate(benchmark, basis)
    matched = match(result.proportions, basis.cell_types, benchmark.cohort.measured, TREE, False)
    measured = (
        matched.measured[[name for name, columns in matched.columns.items() if columns == [name]]].stack().dropna()
    )
    intervals = result.intervals.set_index(["sample", "cell_type"]).reindex(measured.index)
    return float(measured.between(intervals["low"], intervals["high"]).mean())


def published(data: Path, benchmarks: Benchmarks) -> pd.DataFrame:
    """Each published matrix with each method that the recipe lists for it."""
    rows = {}
    for name, entry in RECIPE["published"].items():
        basis = read_published(data, name)
        for method in entry["methods"]:
            rows[f"{name}, {method}"] = scores(dict.fromkeys(benchmarks, basis), benchmarks, method=method).loc["mean"]
    return pd.DataFrame(rows).T


def ablations(datasets: Datasets, bases: Bases, benchmarks: Benchmarks) -> pd.DataFrame:
    """One idea changed at a time."""

    def changed(change: Callable[[Basis], Basis]) -> Bases:
        return {name: change(basis) for name, basis in bases.items()}

    def lacking(layer: str) -> Bases:
        return changed(lambda basis: replace(basis, layers={k: v for k, v in basis.layers.items() if k != layer}))

    def rebuilt(used: Datasets = datasets, **options: object) -> Bases:
        return without_own_donors(used, benchmarks, partial(build_matrix, **options))

    variants = {
        "everything": bases,
        "no mRNA scaling": changed(lambda basis: scaled(basis, 1 / pd.Series(basis.mrna_factors))),
        "no study effects": rebuilt(study_effects=False),
        "no arrays in the reference": rebuilt({k: data for k, data in datasets.items() if data["unit"] != "intensity"}),
        "no platform axes": lacking(layers.AXES),
        "no usual shares": lacking(layers.USUAL_SHARES),
    }
    rows = {}
    for title, variant in variants.items():
        fine = by_type(variant, benchmarks).loc[FINE_TYPES, ["r", "rmse"]].mean().add_prefix("fine ")
        rows[title] = pd.concat([scores(variant, benchmarks).loc["mean"], fine])
    rows["the same matrix under svr"] = scores(bases, benchmarks, method="svr").loc["mean"]
    return pd.DataFrame(rows).T[["r", "rmse", "fine r", "fine rmse"]]


def agreement(benchmark: Benchmark, basis: Basis) -> pd.DataFrame:
    """r, RMSE in points and the measured mean, for each type that was both estimated and measured."""
    proportions = estimate(benchmark, basis).proportions
    matched = match(proportions, basis.cell_types, benchmark.cohort.measured, TREE, False)
    return _compared(matched.estimated, matched.measured)


def by_type(bases: Bases, benchmarks: Benchmarks) -> pd.DataFrame:
    """Means over the cohorts that measured each type, and the range of r."""
    found = pd.concat([agreement(each, bases[name]) for name, each in benchmarks.items()]).groupby(level=0)
    table = found.mean().assign(lowest_r=found["r"].min(), highest_r=found["r"].max(), cohorts=found.size())
    columns = RECIPE["cell_types"]
    return table.reindex([name for name in TREE.types if name in columns or name in RECIPE["broad_types"]])


def fine_types(datasets: Datasets, benchmarks: Benchmarks, data: Path) -> pd.DataFrame:
    """The recipe with ABIS-seq's 17 columns, beside ABIS-seq, on the cohort that ABIS-seq was fitted to."""
    entry = RECIPE["fine_comparison"]
    name, types = entry["cohort"], entry["cell_types"]
    benchmark = benchmarks[name]
    measured = pd.read_csv(data / "cohorts" / name / entry["measured"], sep="\t", index_col=0).rename(columns=types)
    make = partial(build_matrix, cell_types=list(types.values()))
    abis = read_published(data, "ABIS-seq")
    bases = {
        "ABIS-seq": abis,
        "ours, with Monaco's means": make(datasets),
        "ours, without them": without_own_donors(datasets, {name: benchmark}, make)[name],
    }
    parts = {}
    for title, basis in bases.items():
        parts[title] = _compared(estimate(benchmark, basis).proportions.rename(columns=types), measured)[["r", "rmse"]]
    table = pd.concat(parts, axis=1).reindex(types.values())
    return pd.concat([table, table.mean().to_frame("mean").T])


def _compared(estimated: pd.DataFrame, measured: pd.DataFrame) -> pd.DataFrame:
    names = estimated.columns.intersection(measured.columns)
    errors = (estimated - measured)[names]
    r = estimated[names].corrwith(measured[names]).fillna(0)
    return pd.DataFrame({"r": r, "rmse": 100 * np.sqrt((errors**2).mean()), "measured": 100 * measured[names].mean()})


def show(title: str, table: pd.DataFrame) -> None:
    print(f"\n{title}\n{table.round(3).to_string(na_rep='-')}", flush=True)

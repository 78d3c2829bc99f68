"""Add the sorted datasets in random orders, and score broad types and subsets as they grow: building, and extending.

python scripts/blood/learning_curve.py DATA [-o FILE] [--orders N]
"""

import argparse
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
from matrix import build_matrix, proportions
from sources import RECIPE, TREE, gated_cohorts, read_benchmarks, read_published, sorted_datasets
from tables import Datasets, scores, shares_donors_with, show, subset_scores
from updating import LINSLEY, extended

from cellbasis.core.basis import Basis

COMMITTED = Path(__file__).resolve().parents[2] / "docs" / "validation" / "learning_curve.tsv"
STEP = 3


def with_subsets(datasets: Datasets) -> Basis:
    """Those of blood's columns that the datasets hold, and a class's own column until it has two of its subsets."""
    held = {name for summary in datasets.values() for name in summary["cell_types"].tolist()}
    columns = set(TREE.partition(held, RECIPE["cell_types"]).values())
    for broad in RECIPE["broad_types"]:
        inside = {name for name in columns if TREE.covers(broad, name)}
        if len(inside) < 2 and any(TREE.covers(broad, name) for name in held):
            columns = columns - inside | {broad}
    return build_matrix(datasets, [name for name in TREE.types if name in columns])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="the folder that holds sorted/, cohorts/ and signatures/")
    parser.add_argument("-o", "--output", type=Path, default=COMMITTED, help="where to write every step")
    parser.add_argument("--orders", type=int, default=2, help="how many random orders to try")
    arguments = parser.parse_args()
    datasets = {name: data for name, data in sorted_datasets(arguments.data).items() if not shares_donors_with(name)}
    benchmarks, gated = read_benchmarks(arguments.data), gated_cohorts(arguments.data)
    parent = read_published(arguments.data, "immunoStates")
    makers = {"building": with_subsets, "extending": partial(extended, parent)}

    @cache
    def score(job: str, names: frozenset[str]) -> dict[str, float]:
        basis = makers[job]({name: datasets[name] for name in names})
        subsets = subset_scores(arguments.data, {name: proportions(cohort, basis) for name, cohort in gated.items()})
        broad = scores(dict.fromkeys(benchmarks, basis), benchmarks).loc["mean"].to_dict()
        return broad | {"subsets": subsets["r"].mean(), "types": basis.values.shape[1]}

    rows = []
    for seed in range(arguments.orders):
        shuffled = np.random.default_rng(seed).permutation(sorted(datasets)).tolist()
        # A matrix that lacks a scored class has no fair score, so building starts from the one study that has all six.
        orders = {"building": sorted(shuffled, key=lambda name: name != LINSLEY), "extending": shuffled}
        for job, order in orders.items():
            for count in range(1, len(order) + 1, STEP):
                step = {
                    "job": job,
                    "order": seed + 1,
                    "datasets": count,
                    "added": " ".join(order[max(count - STEP, 0) : count]),
                }
                rows.append(step | score(job, frozenset(order[:count])))
    curves = pd.DataFrame(rows)
    curves.round({"r": 3, "rmse": 2, "subsets": 3}).to_csv(arguments.output, sep="\t", index=False)
    show("Means over the orders", curves.groupby(["job", "datasets"])[["r", "rmse", "subsets", "types"]].mean())


if __name__ == "__main__":
    main()

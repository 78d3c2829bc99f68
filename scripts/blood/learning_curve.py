"""Add the sorted datasets one at a time, in random orders, and score the matrix after each: building, and extending.

python scripts/blood/learning_curve.py DATA [-o FILE] [--orders N]
"""

import argparse
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
from sources import read_benchmarks, read_published, sorted_datasets
from tables import scores, shares_donors_with, show
from updating import LINSLEY, built, extended

COMMITTED = Path(__file__).resolve().parents[2] / "docs" / "validation" / "learning_curve.tsv"
MOST_R_LOST, MOST_POINTS_LOST = 0.01, 0.5


def summary(curve: pd.DataFrame) -> pd.Series:
    r_lost, points_lost = -curve["r"].diff(), curve["rmse"].diff()
    ends = {
        f"{end} {part}": curve[part].iloc[row] for end, row in (("first", 0), ("last", -1)) for part in ("r", "rmse")
    }
    losses = {"most r lost": r_lost.max(), "most points lost": points_lost.max(), "steps": len(curve) - 1}
    return pd.Series(
        ends | losses | {"over the limits": ((r_lost > MOST_R_LOST) | (points_lost > MOST_POINTS_LOST)).sum()}
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="the folder that holds sorted/, cohorts/ and signatures/")
    parser.add_argument("-o", "--output", type=Path, default=COMMITTED, help="where to write every step")
    parser.add_argument("--orders", type=int, default=5, help="how many random orders to try")
    arguments = parser.parse_args()
    datasets = {name: data for name, data in sorted_datasets(arguments.data).items() if not shares_donors_with(name)}
    benchmarks = read_benchmarks(arguments.data)
    parent = read_published(arguments.data, "immunoStates")
    makers = {"building": built, "extending": partial(extended, parent)}

    @cache
    def score(job: str, names: frozenset[str]) -> dict[str, float]:
        basis = makers[job]({name: datasets[name] for name in names}) if names else parent
        return scores(dict.fromkeys(benchmarks, basis), benchmarks).loc["mean"].to_dict()

    rows = []
    for seed in range(arguments.orders):
        shuffled = np.random.default_rng(seed).permutation(sorted(datasets)).tolist()
        # A matrix that lacks a scored class has no fair score, so building starts from the one study that has all six.
        orders = {"building": sorted(shuffled, key=lambda name: name != LINSLEY), "extending": shuffled}
        for job, order in orders.items():
            for count in range(job == "building", len(order) + 1):
                step = {"job": job, "order": seed + 1, "datasets": count, "added": order[count - 1] if count else ""}
                rows.append(step | score(job, frozenset(order[:count])))
    curves = pd.DataFrame(rows)
    curves.round({"r": 3, "rmse": 2}).to_csv(arguments.output, sep="\t", index=False)
    show("Each order", curves.groupby(["job", "order"])[["r", "rmse"]].apply(summary))
    show("Means over the orders", curves.pivot_table(["r", "rmse"], "datasets", "job").swaplevel(axis=1))


if __name__ == "__main__":
    main()

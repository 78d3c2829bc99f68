"""Rebuild the built-in matrix `blood` from recipe.toml, and print how accurate it is.

python scripts/blood/rebuild.py DATA [-o FILE] [--quick]
"""

import argparse
from pathlib import Path

import tables
from matrix import build_matrix, coverage_by_width, for_shipping, proportions, with_fitted_intervals, write
from sources import gated_cohorts, read_benchmarks, sorted_datasets
from tables import show

SHIPPED = Path(__file__).resolve().parents[2] / "registry" / "versions" / "data" / "blood.json.gz"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="the folder that holds sorted/, cohorts/ and signatures/")
    parser.add_argument("-o", "--output", type=Path, default=SHIPPED, help="where to write the matrix")
    parser.add_argument("--quick", action="store_true", help="leave out the comparisons")
    arguments = parser.parse_args()
    datasets, benchmarks = sorted_datasets(arguments.data), read_benchmarks(arguments.data)

    bases = tables.without_own_donors(datasets, benchmarks)
    by_type = tables.by_type(bases, benchmarks)
    by_width = coverage_by_width(bases, benchmarks)
    cohorts = gated_cohorts(arguments.data)
    left_out = tables.without_own_donors(datasets, cohorts)
    subsets = tables.subset_scores(
        arguments.data, {name: proportions(cohorts[name], left_out[name]) for name in cohorts}
    )
    blood = with_fitted_intervals(build_matrix(datasets), by_width)
    blood = for_shipping(blood, list(benchmarks.values()), by_type, subsets)
    write(blood, arguments.output)
    print(f"Wrote {arguments.output}: {len(blood.values):,} genes, {blood.values.shape[1]} cell types.")

    show("blood, with each cohort and its donors left out", tables.by_cohort(bases, benchmarks, by_width))
    show("Each cell type", by_type)
    print(f"Mean r of the finer types: {by_type.loc[tables.FINE_TYPES, 'r'].mean():.3f}")
    held_out = read_benchmarks(arguments.data, "more/cohorts")
    show(
        "Cohorts with no part in the design of the broad types", tables.scores(dict.fromkeys(held_out, blood), held_out)
    )
    if arguments.quick:
        return
    show("Published matrices", tables.published(arguments.data, benchmarks))
    show("Ablations", tables.ablations(datasets, bases, benchmarks))
    show("The 17 types of ABIS-seq on S13", tables.fine_types(datasets, benchmarks, arguments.data))


if __name__ == "__main__":
    main()

"""Rebuild the built-in matrix `blood` from recipe.toml, and print how accurate it is.

python scripts/blood/rebuild.py DATA [-o FILE] [--quick]
"""

import argparse
from pathlib import Path

import pandas as pd
import tables
from matrix import build_matrix, for_shipping, write
from sources import read_benchmarks, sorted_datasets

SHIPPED = Path(__file__).resolve().parents[2] / "registry" / "versions" / "data" / "blood.json.gz"


def show(title: str, table: pd.DataFrame) -> None:
    print(f"\n{title}\n{table.round(3).to_string(na_rep='-')}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="the folder that holds sorted/, cohorts/ and signatures/")
    parser.add_argument("-o", "--output", type=Path, default=SHIPPED, help="where to write the matrix")
    parser.add_argument("--quick", action="store_true", help="print only the first table")
    arguments = parser.parse_args()
    datasets, benchmarks = sorted_datasets(arguments.data), read_benchmarks(arguments.data)

    blood = for_shipping(build_matrix(datasets), list(benchmarks.values()))
    write(blood, arguments.output)
    print(f"Wrote {arguments.output}: {len(blood.values):,} genes, {blood.values.shape[1]} cell types.")

    bases = tables.without_own_donors(datasets, benchmarks)
    show("blood, with each cohort and its donors left out", tables.by_cohort(bases, benchmarks))
    if arguments.quick:
        return
    show("Published matrices", tables.published(arguments.data / "signatures", benchmarks))
    show("Ablations", tables.ablations(datasets, bases, benchmarks))
    show("Each cell type", tables.by_type(bases, benchmarks))
    show("The 17 types of ABIS-seq on S13", tables.fine_types(datasets, benchmarks, arguments.data))


if __name__ == "__main__":
    main()

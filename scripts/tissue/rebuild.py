"""Rebuild the built-in matrix `tissue` from recipe.toml. benchmarks/tissue.py measures its accuracy.

python scripts/tissue/rebuild.py DATA [-o FILE]
"""

import argparse
import gzip
import json
import tomllib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
from measured import TAUGHT_BY, read_measured, taught

from cellbasis.analysis.evaluation.fingerprints import fingerprint
from cellbasis.core.basis import Basis
from cellbasis.core.celltypes import REMAINDER, CellType, CellTypeTree
from cellbasis.core.expression import Cohort, Expression, Reference
from cellbasis.deconv.resolution import examined
from cellbasis.deconv.solvers.weighted import layers
from cellbasis.ingest.options import ReadOptions
from cellbasis.ingest.reading.expression import read_expression
from cellbasis.ingest.sheets.labels import label_samples
from cellbasis.ingest.sheets.samples import attach_samples
from cellbasis.registry.builders.weighted.builder import WeightedParameters, build_summarised
from cellbasis.registry.builders.weighted.estimate import STUDY_COUNTS
from cellbasis.registry.builders.weighted.summaries import Summaries
from cellbasis.registry.builders.weighted.tissue import usual_shares

RECIPE = tomllib.loads(Path(__file__).with_name("recipe.toml").read_text(encoding="utf-8"))
SHIPPED = Path(__file__).resolve().parents[2] / "registry" / "versions" / "data" / "tissue.json.gz"
TREE = CellTypeTree.builtin().extended(CellType(state, parent) for state, parent in RECIPE["own_types"].items())


def read_dataset(data: Path, entry: Mapping[str, Any]) -> Expression:
    folder = data / entry["folder"]
    expression = read_expression(folder / "expression.tsv.gz", ReadOptions(**entry["read"])).by_gene()
    if entry.get("pareto_scaled"):  # x / √sd has the SD √sd, so multiplying by that gives x back
        expression = replace(expression, values=expression.values.mul(expression.values.std(axis=1), axis=0))
    if "every_sample" in entry:
        used = expression.values.columns.drop(entry.get("without", []))
        return replace(expression.select(used), samples=pd.DataFrame({"cell_type": entry["every_sample"]}, used))
    label_map = {label: cell_type for cell_type, labels in entry["labels"].items() for label in labels}
    expression = attach_samples(expression, folder / "samples.tsv")
    if "umis_per_cell" in entry:
        cells = expression.values.sum() // entry["umis_per_cell"] + 1
        expression = replace(expression, samples=expression.samples.assign(n_cells=cells))
    labels = expression.samples["cell_type"]
    if absent := label_map.keys() - set(labels):
        raise SystemExit(f"{folder} has no samples labelled {sorted(absent)}.")
    return label_samples(expression.select(labels.index[labels.isin(label_map)]), TREE, label_map)


def read_datasets(data: Path) -> dict[str, Expression]:
    return {name: read_dataset(data, entry) for name, entry in RECIPE["datasets"].items()}


def build_matrix(summaries: Summaries) -> Basis:
    """With those of the recipe's states that the datasets hold, and no mRNA factor learnt yet."""
    homes = {state: name for name in RECIPE["cell_types"] for state in RECIPE["states"].get(name, [name])}
    sampled = TREE.partition(summaries.cell_types, list(homes)).values()
    wanted = [state for state in homes if state in sampled]
    basis = build_summarised(summaries, wanted, WeightedParameters(**RECIPE["parameters"]))
    return with_states_summed(basis, homes)


def with_states_summed(basis: Basis, homes: Mapping[str, str]) -> Basis:
    """Each type's column is the mean of its states', which are kept in a layer as multiples of it."""

    def mean(table: pd.DataFrame) -> pd.DataFrame:
        return table.T.groupby(lambda state: homes.get(state, state), sort=False).mean().T

    values = mean(basis.values).filter([name for name in TREE.types if name in {*homes.values(), REMAINDER}])
    states = {
        f"{owner}: {state}": basis.values[state] / values[owner]
        for state, owner in homes.items()
        if state != owner and state in basis.values
    }
    tables = {
        layers.GENES: basis.layers[layers.GENES].assign(floor=RECIPE["floor"]),
        layers.STATES: pd.DataFrame(states),
        layers.TYPE_SD: mean(basis.layers[layers.TYPE_SD])[values.columns],
        layers.USUAL_SHARES: usual_shares(values.columns),
        STUDY_COUNTS: mean(basis.layers[STUDY_COUNTS]),
    }
    markers = basis.markers.replace({"cell_type": homes, "closest_rival": homes})
    return replace(
        basis,
        values=values,
        cell_types={column: column for column in values},
        markers=markers.drop_duplicates(["gene", "cell_type"], ignore_index=True),
        mrna_factors={homes.get(column, column): factor for column, factor in basis.mrna_factors.items()},
        layers=basis.layers | tables,
        evidence={"influence": basis.evidence["influence"]},
    )


def for_shipping(basis: Basis) -> Basis:
    """Credited, and cut to the digits that matter, to keep the file small."""

    def rounded(table: pd.DataFrame, digits: int) -> pd.DataFrame:
        return table.map(lambda value: round(float(f"{value:.{digits}g}"), digits))

    return replace(
        basis,
        values=rounded(basis.values, 3),
        markers=basis.markers.round(2),
        mrna_factors={column: round(factor, 2) for column, factor in basis.mrna_factors.items()},
        layers={name: rounded(layer, 2) for name, layer in basis.layers.items()},
        licence=RECIPE["licence"],
        citation=RECIPE["citation"],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="the folder that holds sorted/, more/, cohorts/ and tumours/")
    parser.add_argument("-o", "--output", type=Path, default=SHIPPED, help="where to write the matrix")
    arguments = parser.parse_args()
    untaught = build_matrix(Summaries.of(Reference(read_datasets(arguments.data), TREE)))
    cohorts = {name: each for name, each in read_measured(arguments.data).items() if name in TAUGHT_BY}
    marks = {mark for each in cohorts.values() for mark in fingerprint(Cohort(each.expression))}
    tissue = for_shipping(examined(replace(taught(untaught, cohorts), fitted_on=tuple(sorted(marks)))))
    text = json.dumps(tissue.to_document(), separators=(",", ":"))
    arguments.output.write_bytes(gzip.compress(text.encode(), mtime=0))
    print(f"Wrote {arguments.output}: {len(tissue.values):,} genes, {tissue.values.shape[1]} columns.")
    print(f"mRNA per cell: {tissue.mrna_factors}")
    print(*(tissue.layers[name].iloc[0].to_dict() for name in (layers.CELL_SIZE, layers.INTERVALS)))


if __name__ == "__main__":
    main()

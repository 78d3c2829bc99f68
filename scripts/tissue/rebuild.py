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

from cellbasis.core.basis import Basis
from cellbasis.core.celltypes import CellTypeTree
from cellbasis.core.expression import Expression
from cellbasis.core.reference import Reference
from cellbasis.ingest.options import ReadOptions
from cellbasis.ingest.reading.expression import read_expression
from cellbasis.ingest.sheets.labels import label_samples
from cellbasis.ingest.sheets.samples import attach_samples
from cellbasis.registry.builders import load_builder

RECIPE = tomllib.loads(Path(__file__).with_name("recipe.toml").read_text(encoding="utf-8"))
SHIPPED = Path(__file__).resolve().parents[2] / "registry" / "versions" / "data" / "tissue.json.gz"
TREE = CellTypeTree.builtin()


def read_dataset(data: Path, entry: Mapping[str, Any]) -> Expression:
    folder = data / entry["folder"]
    expression = read_expression(folder / "expression.tsv.gz", ReadOptions(**entry["read"])).by_gene()
    if "every_sample" in entry:
        used = expression.values.columns.drop(entry.get("without", []))
        return replace(expression.select(used), samples=pd.DataFrame({"cell_type": entry["every_sample"]}, used))
    label_map = {label: cell_type for cell_type, labels in entry["labels"].items() for label in labels}
    expression = attach_samples(expression, folder / "samples.tsv")
    labels = expression.samples["cell_type"]
    if absent := label_map.keys() - set(labels):
        raise SystemExit(f"{folder} has no samples labelled {sorted(absent)}.")
    return label_samples(expression.select(labels.index[labels.isin(label_map)]), TREE, label_map)


def read_datasets(data: Path) -> dict[str, Expression]:
    return {name: read_dataset(data, entry) for name, entry in RECIPE["datasets"].items()}


def build_matrix(datasets: Mapping[str, Expression]) -> Basis:
    builder = load_builder("weighted")
    parameters = builder.parameters(**RECIPE["parameters"])
    return builder.build(Reference(dict(datasets), TREE), RECIPE["cell_types"], parameters)


def for_shipping(basis: Basis) -> Basis:
    """Credited, and cut to the digits that matter, to keep the file small."""

    def rounded(table: pd.DataFrame, digits: int) -> pd.DataFrame:
        return table.map(lambda value: round(float(f"{value:.{digits}g}"), digits))

    return replace(
        basis,
        values=rounded(basis.values, 3),
        markers=basis.markers.round(2),
        layers={name: rounded(layer, 2) for name, layer in basis.layers.items()},
        licence=RECIPE["licence"],
        citation=RECIPE["citation"],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="the folder that holds sorted/, more/ and cohorts/")
    parser.add_argument("-o", "--output", type=Path, default=SHIPPED, help="where to write the matrix")
    arguments = parser.parse_args()
    tissue = for_shipping(build_matrix(read_datasets(arguments.data)))
    text = json.dumps(tissue.to_document(), separators=(",", ":"))
    arguments.output.write_bytes(gzip.compress(text.encode(), mtime=0))
    print(f"Wrote {arguments.output}: {len(tissue.values):,} genes, {tissue.values.shape[1]} columns.")


if __name__ == "__main__":
    main()

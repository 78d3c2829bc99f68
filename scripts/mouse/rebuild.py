"""Rebuild the built-in matrix `mouse` from recipe.toml. validate.py measures its accuracy.

python scripts/mouse/rebuild.py DATA [-o FILE]
"""

import argparse
import gzip
import json
import runpy
import sys
import tomllib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from cellbasis.core.basis import Basis
from cellbasis.core.biology import SPECIES
from cellbasis.core.celltypes import CellType, CellTypeTree
from cellbasis.core.expression import Expression, Reference
from cellbasis.deconv.resolution import examined
from cellbasis.ingest.options import ReadOptions
from cellbasis.ingest.reading.expression import as_species, read_expression
from cellbasis.registry.builders.weighted.builder import WeightedParameters, build_summarised
from cellbasis.registry.builders.weighted.summaries import Summaries

HERE = Path(__file__).resolve().parent
RECIPE = tomllib.loads((HERE / "recipe.toml").read_text(encoding="utf-8"))
SHIPPED = HERE.parents[1] / "registry" / "versions" / "data" / "mouse.json.gz"
OWN_TYPES = [CellType(state, parent) for state, parent in RECIPE["own_types"].items()]
TREE = CellTypeTree.builtin().extended(OWN_TYPES).of(SPECIES["mouse"])
sys.path.append(str(HERE.parent / "tissue"))
TISSUE = runpy.run_path(str(HERE.parent / "tissue" / "rebuild.py"))


def read_dataset(data: Path, entry: Mapping[str, Any]) -> Expression:
    """Here `labels` list the names of samples."""
    expression = read_expression(data / entry["folder"] / "expression.tsv.gz", ReadOptions(**entry["read"])).by_gene()
    values = expression.values
    if zero := entry.get("stabilised_zero"):  # the inverse of DESeq2's transformation
        counts = (values - zero).clip(lower=0) ** 2 / values
        lengths = TREE.species.genes.lengths.reindex(values.index).dropna()
        expression = replace(expression, values=counts, unit="counts", lengths=lengths)
    types = pd.Series({sample: cell_type for cell_type, samples in entry["labels"].items() for sample in samples})
    return replace(expression.select(types.index), samples=types.to_frame("cell_type"))


def read_datasets(data: Path) -> dict[str, Expression]:
    datasets = {name: read_dataset(data, entry) for name, entry in RECIPE["datasets"].items()}
    for name in RECIPE["human_datasets"]:
        human = TISSUE["read_dataset"](data, TISSUE["RECIPE"]["datasets"][name])
        samples = human.samples.replace({"cell_type": {"neutrophil": "mature neutrophil"}})  # they are from blood
        datasets[name] = as_species(replace(human, samples=samples), TREE.species)
    return datasets


def build_matrix(datasets: dict[str, Expression]) -> Basis:
    """With those of the recipe's states that the datasets hold."""
    used = {name: data for name, data in datasets.items() if name not in RECIPE["test_only"]}
    summaries = Summaries.of(Reference(used, TREE))
    homes = {state: name for name in RECIPE["cell_types"] for state in RECIPE["states"].get(name, [name])}
    sampled = TREE.partition(summaries.cell_types, list(homes)).values()
    wanted = [state for state in homes if state in sampled]
    basis = build_summarised(summaries, wanted, WeightedParameters(**RECIPE["parameters"]))
    return TISSUE["with_states_summed"](basis, homes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="the folder that holds mouse/, sorted/ and cohorts/")
    parser.add_argument("-o", "--output", type=Path, default=SHIPPED, help="where to write the matrix")
    arguments = parser.parse_args()
    mouse = TISSUE["for_shipping"](examined(build_matrix(read_datasets(arguments.data))))
    mouse = replace(mouse, **{part: RECIPE[part] for part in ("licence", "citation")})
    text = json.dumps(mouse.to_document(), separators=(",", ":"))
    arguments.output.write_bytes(gzip.compress(text.encode(), mtime=0))
    print(f"Wrote {arguments.output}: {len(mouse.values):,} genes, {mouse.values.shape[1]} columns.")


if __name__ == "__main__":
    main()

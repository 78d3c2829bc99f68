"""The recipe's sorted datasets and the benchmark cohorts, read as cellbasis reads any file."""

import json
import runpy
import sys
import tomllib
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd

from cellbasis.core.basis import Basis
from cellbasis.core.celltypes import CellTypeTree
from cellbasis.core.expression import Cohort, Expression
from cellbasis.ingest.options import ReadOptions
from cellbasis.ingest.reading.basis import read_basis
from cellbasis.ingest.reading.expression import read_expression
from cellbasis.ingest.sheets.labels import label_samples, match_columns
from cellbasis.ingest.sheets.measured import read_measured
from cellbasis.ingest.sheets.samples import attach_samples
from cellbasis.registry.builders.weighted.summaries import Summary, summarise

RECIPE = tomllib.loads(Path(__file__).with_name("recipe.toml").read_text(encoding="utf-8"))
TREE = CellTypeTree.builtin()


@dataclass(frozen=True, eq=False)
class Benchmark:
    """A cohort and how it is scored.

    Attributes:
        classes: Samples × the broad classes that were measured.
        folder: The folder of all cohorts.
        scorer: The names that score.py defines. It is no part of cellbasis, so it checks cellbasis from outside.
    """

    cohort: Cohort
    classes: pd.DataFrame
    folder: Path
    scorer: dict[str, Any]

    def classes_of(self, columns: pd.Index) -> pd.DataFrame:
        """Columns × measured classes, 1 where score.py counts the first in the second."""
        return self.scorer["roll_up"](pd.DataFrame(np.eye(len(columns)), columns, columns))[self.classes.columns]


def read_sorted(folder: Path, entry: dict[str, Any]) -> Expression:
    expression = read_expression(folder / "expression.tsv.gz", ReadOptions(**entry["read"]))
    expression = attach_samples(expression, folder / "samples.tsv")
    if entry.get("pareto_scaled"):  # x / √sd has the SD √sd, so multiplying by that gives x back
        expression = replace(expression, values=expression.values.mul(expression.values.std(axis=1), axis=0))
    sheet = expression.samples
    used = sheet["cell_type"].isin(entry["labels"]) & ~sheet.index.isin(entry.get("without", []))
    if absent := set(entry["labels"]) - set(sheet["cell_type"][used]):
        raise SystemExit(f"{folder} has no samples labelled {sorted(absent)}.")
    return label_samples(expression.select(sheet.index[used]), TREE, entry["labels"]).by_gene()


def sorted_folder(data: Path, name: str) -> Path:
    return data / "sorted" / name if (data / "sorted" / name).exists() else data / "more" / "sorted" / name


def sorted_datasets(data: Path) -> dict[str, Summary]:
    """The summary of each of the recipe's datasets."""
    return {
        name: summarise(read_sorted(sorted_folder(data, name), entry)) for name, entry in RECIPE["datasets"].items()
    }


def read_published(data: Path, name: str) -> Basis:
    entry = RECIPE["published"][name]
    basis = read_basis(
        data / "signatures" / entry["file"], unit=entry["unit"], protocol=entry.get("protocol", "standard")
    )
    return replace(basis, cell_types=match_columns(basis.values.columns, TREE))


def tool(data: Path, name: str) -> ModuleType:
    """One of the checks beside the data folder, which share no code with cellbasis."""
    sys.dont_write_bytecode = True
    sys.path.append(str(data.resolve().parent / "tools"))
    return import_module(name)


def gates(data: Path) -> dict[str, Any]:
    return json.loads((data / "subsets" / "gates.json").read_text(encoding="utf-8"))


def gated_cohorts(data: Path) -> dict[str, Expression]:
    """The cohorts whose cytometry has subsets, read with no options."""
    return {Path(folder).name: read_expression(data / folder / "expression.tsv.gz") for folder in gates(data)}


def read_benchmarks(data: Path, folder: str = "cohorts") -> dict[str, Benchmark]:
    """The cohorts whose about.json says how to score them. Those of `more/cohorts` had no part in the broad types."""
    found, scorer = {}, runpy.run_path(str(data.resolve().parent / "tools" / "score.py"))
    for about in sorted(data.glob(f"{folder}/*/about.json")):
        if scoring := json.loads(about.read_text(encoding="utf-8")).get("scoring"):
            flags = scoring["options"]
            options = {flag.removeprefix("--"): value for flag, value in zip(flags[::2], flags[1::2], strict=True)}
            expression = read_expression(about.with_name("expression.tsv.gz"), ReadOptions(**options))
            sheet = about.with_name("measured.tsv")
            measured = read_measured(sheet, expression.samples.index, TREE) if folder == "cohorts" else None
            counts = scorer["read"](sheet)
            classes = {name: counts[own].sum(axis=1, skipna=False) for name, own in scoring["classes"].items()}
            found[about.parent.name] = Benchmark(
                Cohort(expression, measured), pd.DataFrame(classes), about.parents[1], scorer
            )
    return found

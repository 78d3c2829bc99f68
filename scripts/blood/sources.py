"""The recipe's sorted datasets and the benchmark cohorts, read as cellbasis reads any file."""

import json
import runpy
import tomllib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cellbasis.core.celltypes import CellTypeTree
from cellbasis.core.expression import Cohort, Expression
from cellbasis.ingest.options import ReadOptions
from cellbasis.ingest.reading.expression import read_expression
from cellbasis.ingest.sheets.labels import label_samples
from cellbasis.ingest.sheets.measured import read_measured
from cellbasis.ingest.sheets.samples import attach_samples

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
    expression = replace(expression, values=expression.values.drop(entry.get("without_genes", []), errors="ignore"))
    sheet = expression.samples
    used = sheet["cell_type"].isin(entry["labels"]) & ~sheet.index.isin(entry.get("without", []))
    for column, value in entry.get("only", {}).items():
        used &= sheet[column] == value
    if absent := set(entry["labels"]) - set(sheet["cell_type"][used]):
        raise SystemExit(f"{folder} has no samples labelled {sorted(absent)}.")
    return label_samples(expression.select(sheet.index[used]), TREE, entry["labels"]).by_gene()


def sorted_datasets(data: Path) -> dict[str, Expression]:
    return {name: read_sorted(data / "sorted" / name, entry) for name, entry in RECIPE["datasets"].items()}


def read_benchmarks(data: Path) -> dict[str, Benchmark]:
    """The cohorts whose about.json says how to score them."""
    found, scorer = {}, runpy.run_path(str(data.resolve().parent / "tools" / "score.py"))
    for about in sorted(data.glob("cohorts/*/about.json")):
        if scoring := json.loads(about.read_text(encoding="utf-8")).get("scoring"):
            flags = scoring["options"]
            options = {flag.removeprefix("--"): value for flag, value in zip(flags[::2], flags[1::2], strict=True)}
            expression = read_expression(about.with_name("expression.tsv.gz"), ReadOptions(**options))
            measured = read_measured(about.with_name("measured.tsv"), expression.samples.index, TREE)
            classes = {name: measured.values[own].sum(axis=1, skipna=False) for name, own in scoring["classes"].items()}
            found[about.parent.name] = Benchmark(
                Cohort(expression, measured), pd.DataFrame(classes), about.parents[1], scorer
            )
    return found

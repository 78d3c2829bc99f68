"""Extend immunoStates with the sorted datasets of blood's recipe, and print how accurate its children are.

python scripts/blood/updating.py DATA
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sources import TREE, read_benchmarks, read_published, sorted_datasets
from tables import Bases, Datasets, scores, show, without_own_donors

from cellbasis.core.basis import Basis
from cellbasis.core.expression import Expression
from cellbasis.core.recipe import Step
from cellbasis.core.results import Settings
from cellbasis.deconv.runner import run
from cellbasis.deconv.settings import bind
from cellbasis.ingest.options import ReadOptions
from cellbasis.ingest.reading.expression import read_expression
from cellbasis.registry.builders.weighted.markers import signature
from cellbasis.registry.versions.steps import run_summarised

LINSLEY = "linsley_gse60424"
FOUR = [LINSLEY, "corces_gse74246", "ranzani_emtab2319", "haemopedia_gse115736"]
SPIKES = {"basophil": "basophils", "mast cell": "mast_cell", "macrophage": "M1"}
"""Columns of ImmuCellAI's profiles, which no matrix here is made from."""
SPIKE_SHARE = 0.3


def extended(parent: Basis, datasets: Datasets) -> Basis:
    return run_summarised(Step("extend"), parent, datasets, TREE)


def built(datasets: Datasets) -> Basis:
    return run_summarised(Step("weighted"), None, datasets, TREE)


def as_plain_tables(bases: Bases) -> Bases:
    """What an export to another tool keeps."""
    tables = {name: signature(basis) if basis.method == "weighted" else basis.values for name, basis in bases.items()}
    return {name: Basis(values, bases[name].unit) for name, values in tables.items()}


def spiked_samples(data: Path) -> Expression:
    """Simulated: PBMC in which a type that Linsley lacks gives some of the RNA. Then Monaco's sorted NK cells."""
    options = ReadOptions(unit="tpm", log="none")
    monaco, spikes = (
        read_expression(data / folder / "expression.tsv.gz", options).by_gene().values
        for folder in ("sorted/means_monaco_hpa", "more/sorted/means_immucellai2")
    )
    monaco, spikes = (table / table.sum() * 1e6 for table in monaco.align(spikes, join="inner", axis=0))
    pbmc = (1 - SPIKE_SHARE) * monaco["total PBMC"]
    mixed = {name: pbmc + SPIKE_SHARE * spikes[column] for name, column in SPIKES.items()}
    return Expression(pd.DataFrame(mixed | {"CD56dim NK cell": monaco["NK-cell"]}), "tpm")


def recovered(basis: Basis, samples: Expression) -> pd.Series:
    """For each sample, the estimated share of RNA from the type that it is named for."""
    cells = run(samples, basis, bind(Settings(permutations=0), basis, samples, TREE)).proportions
    rna = cells * pd.Series(basis.mrna_factors).reindex(cells.columns, fill_value=1.0)
    inside = np.array([[TREE.covers(name, basis.cell_types[column]) for column in rna] for name in rna.index])
    return (rna * inside).sum(axis=1) / rna.sum(axis=1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="the folder that holds sorted/, cohorts/ and signatures/")
    data = parser.parse_args().data
    datasets, benchmarks = sorted_datasets(data), read_benchmarks(data)
    held_out = read_benchmarks(data, "more/cohorts")
    parent = read_published(data, "immunoStates")
    extend = partial(extended, parent)
    recipes = {
        "as published": ([], lambda _: parent),
        "no new data": ([], extend),
        "with Linsley": ([LINSLEY], extend),
        "with four datasets": (FOUR, extend),
        "with every dataset": (list(datasets), extend),
        "built from Linsley": ([LINSLEY], built),
        "built from every dataset": (list(datasets), built),
    }
    samples, rows, spikes = spiked_samples(data), {}, {}
    for title, (names, make) in recipes.items():
        bases = without_own_donors({name: datasets[name] for name in names}, benchmarks | held_out, make)
        parts = {
            "six cohorts": scores(bases, benchmarks),
            "as a table, svr": scores(as_plain_tables(bases), benchmarks, method="svr"),
            "held out": scores(bases, held_out),
        }
        rows[title] = pd.concat({name: table.loc["mean"] for name, table in parts.items()})
        if make is not built:
            spikes[title] = recovered(bases["monaco_s13_rnaseq"], samples)
    show("immunoStates and its children", pd.DataFrame(rows).T)
    show(f"Types that give {SPIKE_SHARE:.0%} of the RNA, and sorted NK cells", pd.DataFrame(spikes).T)


if __name__ == "__main__":
    main()

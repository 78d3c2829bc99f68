"""How accurate `mouse` is: on simulated mixtures of each study's cells with that study left out, and on real samples.

python scripts/mouse/validate.py DATA [--real]

The six real samples are the only independent test, so leave them out while you change the recipe.
"""

import argparse
import json
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
from rebuild import RECIPE, TREE, build_matrix, read_datasets

import cellbasis
from cellbasis.core.basis import Basis
from cellbasis.core.celltypes import REMAINDER
from cellbasis.core.expression import Expression
from cellbasis.core.results import Settings
from cellbasis.deconv.runner import run

MIXTURES = 100
MRNA_SD = 0.5
"""Of the natural log of each type's mRNA per cell, around the figure that the matrix assumes."""
VARYING = ["B", "NK", "monocyte", "neutrophil"]
"""T cells hardly differ between the real samples, so their r means nothing."""


def mix(study: Expression, basis: Basis) -> tuple[Expression, pd.DataFrame]:
    """Mixtures, and their shares of cells. Each takes one of the study's profiles for each type."""
    generator, labels = np.random.default_rng(0), study.samples["cell_type"]
    homes = labels.map(TREE.partition(set(labels), list(basis.values)) | {REMAINDER: REMAINDER, "T cell": "T cell"})
    groups = homes.dropna().groupby(homes).groups
    profiles = study.tpm().dropna()
    profiles = profiles[~TREE.species.is_of_kind(profiles.index, "library")]
    truth = pd.DataFrame(generator.dirichlet(np.ones(len(groups)), MIXTURES), columns=list(groups)).rename(index=str)
    values = sum(
        (profiles / profiles.sum())[generator.choice(samples, MIXTURES)].to_numpy()
        * truth[name].to_numpy()
        * basis.mrna_factors.get(name, 1.0)
        * generator.lognormal(0, MRNA_SD)
        for name, samples in groups.items()
    )
    table = pd.DataFrame(1e6 * values / values.sum(axis=0), profiles.index, truth.index)
    return Expression(table, "intensity" if study.unit == "intensity" else "tpm"), truth


def on_mixtures(datasets: dict[str, Expression]) -> pd.DataFrame:
    """Studies × the r of each type, then their mean and the RMSE in points."""
    rows = {}
    for name in RECIPE["datasets"]:
        basis = build_matrix({other: data for other, data in datasets.items() if other != name})
        mixtures, truth = mix(datasets[name], basis)
        found = run(mixtures, basis, Settings(permutations=0)).proportions
        found["T cell"] = found[[column for column in found if TREE.covers("T cell", column)]].sum(axis=1)
        r = found[truth.columns].corrwith(truth)
        rows[name] = {**r, "mean r": r.mean(), "RMSE": rmse(found, truth)}
    return pd.DataFrame(rows)


def on_real_samples(data: Path, **options: object) -> dict[str, float]:
    folder, scorer = data / "mouse" / "petitprez", runpy.run_path(str(data.resolve().parent / "tools" / "score.py"))
    classes = json.loads((folder / "about.json").read_text(encoding="utf-8"))["scoring"]["classes"]
    counts = scorer["read"](folder / "measured.tsv")
    truth = pd.DataFrame({name: counts[own].sum(axis=1) for name, own in classes.items()})
    found = scorer["roll_up"](cellbasis.deconvolve(folder / "expression.tsv.gz", **options))
    r = found[truth.columns].corrwith(truth)
    return {**r, "mean r": r.mean(), "mean r without T cells": r[VARYING].mean(), "RMSE": rmse(found, truth)}


def rmse(found: pd.DataFrame, truth: pd.DataFrame) -> float:
    return float(100 * np.sqrt(((found[truth.columns] - truth) ** 2).mean(axis=None)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="the folder that holds mouse/, sorted/ and cohorts/")
    parser.add_argument("--real", action="store_true", help="also score the shipped matrix on the real samples")
    data, wants_real = vars(parser.parse_args()).values()
    print(on_mixtures(read_datasets(data)).round(2).to_string(na_rep=""), end="\n\n")
    if wants_real:
        real = {"mouse": on_real_samples(data), "blood through orthologs": on_real_samples(data, species="human")}
        print(pd.DataFrame(real).round(2).to_string())


if __name__ == "__main__":
    main()

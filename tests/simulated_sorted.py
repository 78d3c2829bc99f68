"""Simulated sorted cells with planted markers, for the builders and for extending a matrix."""

from dataclasses import replace

import numpy as np
import pandas as pd

from cellbasis.core.celltypes import CellTypeTree
from cellbasis.core.expression import Expression, Reference
from cellbasis.core.results import Settings
from cellbasis.deconv.runner import run
from cellbasis.registry.builders.weighted.builder import WeightedParameters, build_summarised
from cellbasis.registry.builders.weighted.summaries import Summaries

GENES = pd.Index([f"G{number:03}" for number in range(600)])
LINEAGES = {
    "T cell": ["CD4 T cell", "CD8 T cell", "gamma delta T cell"],
    "B cell": ["memory B cell", "naive B cell"],
    "monocyte": ["monocyte"],
    "granulocyte": ["neutrophil"],
}
TYPES = sorted(kind for members in LINEAGES.values() for kind in members)
PLANTED = {
    name: GENES[20 * place : 20 * place + 20]
    for place, name in enumerate([*LINEAGES, *LINEAGES["T cell"], *LINEAGES["B cell"], "regulatory T cell"])
}
EQUAL_MRNA = {"blood cell": 1.0}


def true_profiles(effect=3.0):
    """Genes × types, linear. Each planted gene is `effect` log2 higher in its type, or in its whole lineage."""
    baseline = np.random.default_rng(0).normal(6, 1.5, len(GENES))
    logs = pd.DataFrame(dict.fromkeys([*TYPES, "regulatory T cell"], baseline), GENES)
    for name, genes in PLANTED.items():
        within = ["regulatory T cell"] if name in ("T cell", "CD4 T cell") else []
        logs.loc[genes, LINEAGES.get(name, [name]) + within] += effect
    return 2**logs


def dataset(profiles, replicates=4, *, seed=0, platform=0.0, noise=0.3, background=0.0, unit="tpm"):
    """Replicates of each column, with a gain per gene (`platform` is its log2 spread) and a depth per sample."""
    rng = np.random.default_rng(seed)
    kinds = np.repeat(profiles.columns, replicates)
    gains = rng.normal(0, platform, (len(profiles), 1))
    scatter = rng.normal(0, noise, (len(profiles), len(kinds))) + rng.normal(0, 0.3, len(kinds))
    names = [f"s{number}" for number in range(len(kinds))]
    values = pd.DataFrame((profiles[kinds].to_numpy() * 2**gains + background) * 2**scatter, profiles.index, names)
    return Expression(values, unit, pd.DataFrame({"cell_type": kinds}, names))


def reference(**datasets):
    return Reference(datasets, CellTypeTree.builtin())


def shuffled(original):
    """The same data with datasets, samples and genes in another order."""
    datasets = {
        name: replace(data, values=data.values.sample(frac=1, random_state=1).sample(frac=1, axis=1, random_state=2))
        for name, data in reversed(original.datasets.items())
    }
    return reference(**datasets)


def build(reference, cell_types, parameters):
    return build_summarised(Summaries.of(reference), cell_types, parameters)


def built(cell_types=(), *, parameters=None, **datasets):
    """A weighted matrix whose shares are of transcripts."""
    return build(
        reference(**datasets), cell_types, WeightedParameters(**{"mrna_factors": EQUAL_MRNA} | (parameters or {}))
    )


def mixing_error(basis, profiles=None, unit="tpm"):
    """The largest error over mixtures of the true profiles, as shares of transcripts."""
    profiles = (true_profiles() if profiles is None else profiles)[[basis.cell_types[name] for name in basis.values]]
    shares = np.random.default_rng(0).dirichlet(np.ones(profiles.shape[1]), 8)
    mixed = Expression(((profiles / profiles.sum() * 1e6) @ shares.T).rename(columns=str), unit)
    return np.abs(run(mixed, basis, Settings(permutations=0)).proportions.to_numpy() - shares).max()

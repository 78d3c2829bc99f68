"""Tissue matrices, built from simulated cells whose mixtures have a known make-up."""

from dataclasses import replace

import anndata
import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_matrix

import cellbasis
from cellbasis.core.celltypes import CellTypeTree
from cellbasis.core.expression import Expression, Reference
from cellbasis.deconv.solvers.weighted import layers
from cellbasis.registry.builders.weighted.builder import WeightedParameters, extend
from cellbasis.registry.builders.weighted.parameters import ExtendParameters
from cellbasis.registry.builders.weighted.summaries import Summaries
from cellbasis.registry.versions.supplied import built_in
from simulated_sorted import build

TREE = CellTypeTree.builtin()
NAMED = ["CD8 T cell", "B cell", "macrophage", "fibroblast", "endothelial cell"]
KINDS = [*NAMED, "hepatocyte", "tumour"]
GENES = built_in().layers[layers.OTHER_GENES].index[::8][:1500]
MARKERS = {kind: GENES[40 * place : 40 * (place + 1)] for place, kind in enumerate(KINDS)}
TISSUE_GENES = GENES[300:340]
ABERRANT = MARKERS["B cell"][:15]
"""B-cell markers that some tumours express too."""


def simulated_profiles():
    generator = np.random.default_rng(0)
    shared = generator.lognormal(3.5, 1.0, (len(GENES), 1))
    profiles = pd.DataFrame(shared * generator.lognormal(0, 0.2, (len(GENES), len(KINDS))), GENES, KINDS)
    for kind, genes in MARKERS.items():
        profiles.loc[genes] = 0.2
        profiles.loc[genes, kind] = generator.uniform(100, 500, len(genes))
    profiles.loc[TISSUE_GENES, NAMED[:3]] = 0.2
    return profiles / profiles.sum() * 1e6


PROFILES = simulated_profiles()
ODD_TUMOUR = PROFILES["tumour"].mask(GENES.isin(ABERRANT), PROFILES["B cell"] / 2)


def dataset(profiles, labels, unit="tpm"):
    noise = np.random.default_rng(1).lognormal(0, 0.15, (len(profiles), len(labels)))
    names = [f"s{number}" for number in range(len(labels))]
    values = pd.DataFrame(profiles.to_numpy() * noise, profiles.index, names)
    return Expression(values, unit, pd.DataFrame({"cell_type": labels}, names))


def sorted_cells(kinds, unit="tpm"):
    return dataset(PROFILES[kinds * 3], kinds * 3, unit)


TUMOURS = dataset(pd.concat([PROFILES["tumour"]] * 4 + [ODD_TUMOUR] * 2, axis=1), ["solid tissue"] * 6)


def built(datasets, cell_types=(), **parameters):
    return build(Reference(datasets, TREE), cell_types, WeightedParameters(**parameters))


def extended(parent, datasets, cell_types=(), **parameters):
    return extend(parent, Summaries.of(Reference(datasets, TREE)), cell_types, ExtendParameters(**parameters))


def error(basis, shares, tumour=PROFILES["tumour"]):
    """The largest error in a mixture of cells that hold the mRNA which the matrix assumes."""
    profiles = PROFILES.assign(**{"other cell": tumour})
    mixture = sum(profiles[name] * share * basis.mrna_factors[name] for name, share in shares.items())
    estimated = cellbasis.deconvolve(
        (mixture / mixture.sum() * 1e6).to_frame("mixture"), basis, unit="tpm", permutations=0
    )
    return estimated[basis.values.columns].iloc[0].sub(pd.Series(shares), fill_value=0).abs().max()


SHARES = {"CD8 T cell": 0.15, "B cell": 0.02, "macrophage": 0.1, "fibroblast": 0.13, "other cell": 0.6}


@pytest.fixture(scope="module")
def taught():
    return built({"cells": sorted_cells(NAMED), "tumours": TUMOURS})


@pytest.fixture(scope="module")
def untaught():
    return built({"cells": sorted_cells(NAMED)})


def test_cells_with_no_column_become_other_cell(taught, untaught):
    assert list(taught.values) == [*NAMED, "other cell"]
    assert error(taught, SHARES) < 0.03
    assert error(untaught, SHARES) < 0.05
    assert "No sample shows" in untaught.notes[-1]


def test_a_sample_of_named_types_has_no_other_cells(taught):
    assert error(taught, {"CD8 T cell": 0.5, "B cell": 0.3, "macrophage": 0.2}) < 0.02
    assert error(taught, {"fibroblast": 0.5, "endothelial cell": 0.5}) < 0.1


def test_tissues_teach_which_genes_to_distrust(taught, untaught):
    excess = taught.layers[layers.UNKNOWN]["excess"]
    assert excess[ABERRANT].min() > 100 * excess[MARKERS["B cell"].difference(ABERRANT)].max()
    assert error(taught, SHARES, ODD_TUMOUR) < 0.03


def test_an_excess_costs_less_than_a_lack(taught):
    unknown = taught.layers[layers.UNKNOWN]
    symmetric = replace(taught, layers=taught.layers | {layers.UNKNOWN: unknown.assign(excess=0.0)})
    mixture = (0.98 * ODD_TUMOUR + 0.02 * PROFILES["CD8 T cell"]).drop(MARKERS["B cell"][22:]).to_frame("no B cells")
    b_cells = [
        cellbasis.deconvolve(mixture, basis, unit="tpm", permutations=0)["B cell"].item()
        for basis in (taught, symmetric)
    ]
    assert b_cells[0] < 0.01 < 0.1 < b_cells[1]


def test_non_blood_types_are_columns_when_named_or_when_most_datasets_hold_them():
    datasets = {"one": sorted_cells(NAMED[:3]), "two": sorted_cells(NAMED[:3]), "three": sorted_cells(NAMED)}
    blood = built(datasets)
    assert list(blood.values) == NAMED[:3]
    assert any("non-blood types endothelial cell, fibroblast" in note for note in blood.notes)
    assert list(built(datasets, ["B cell", "fibroblast"]).values) == ["B cell", "fibroblast", "other cell"]
    assert list(built(datasets, ["other cell"]).values) == [*NAMED, "other cell"]


def test_arrays_alone_give_no_other_cell():
    basis = built({"cells": sorted_cells(NAMED, "intensity")})
    assert list(basis.values) == NAMED
    assert "Arrays alone" in basis.notes[-1]


def test_a_new_column_takes_its_cells_from_other_cell(taught):
    child = extended(taught, {"liver": sorted_cells(["hepatocyte", "macrophage", "endothelial cell"])})
    assert list(child.values) == [*NAMED, "hepatocyte", "other cell"]
    assert error(child, SHARES | {"other cell": 0.3, "hepatocyte": 0.3}) < 0.05


def test_tissues_alone_update_what_is_distrusted(untaught):
    child = extended(untaught, {"tumours": TUMOURS}, mrna_factors={"other cell": 3.0})
    pd.testing.assert_frame_equal(child.values[NAMED], untaught.values[NAMED])
    before, after = (basis.layers[layers.UNKNOWN]["excess"][ABERRANT] for basis in (untaught, child))
    assert (after > 100 * before).all()
    assert error(child, SHARES, ODD_TUMOUR) < 0.05


def test_extending_with_nothing_changes_nothing(taught):
    child = extended(taught, {})
    pd.testing.assert_frame_equal(child.values, taught.values)
    for name, layer in taught.layers.items():
        pd.testing.assert_frame_equal(child.layers[name], layer, check_like=True)


def test_a_lab_builds_from_its_own_single_cells(tmp_path):
    names = {"Tcyt": "CD8 T cell", "Bc": "B cell", "Mph": "macrophage", "Fb": "fibroblast", "Ca": "tumour"}
    generator = np.random.default_rng(2)
    obs = pd.DataFrame({"patient": generator.choice(list("abcd"), 600), "mine": generator.choice(list(names), 600)})
    counts = generator.poisson(PROFILES[obs["mine"].map(names)].T.to_numpy() / 1e6 * 600)
    cells = anndata.AnnData(csr_matrix(counts), obs.set_axis(obs.index.astype(str)), pd.DataFrame(index=GENES))
    store = cellbasis.Store.init(tmp_path / "lab.duckdb")
    labels = names | {"Ca": "malignant cell"}
    store.dataset.add(cells, name="atlas", sum_by=["patient", "mine"], labels=labels)
    store.basis.build("mine")
    basis = store.basis.load("mine").basis
    assert list(basis.values) == [*NAMED[:4], "other cell"]
    assert error(basis, SHARES) < 0.05

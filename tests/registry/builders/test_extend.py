"""Extending weighted and plain matrices, on simulated sorted cells with planted markers."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from cellbasis.core.basis import Basis
from cellbasis.core.celltypes import CellTypeTree
from cellbasis.core.messages import InputError
from cellbasis.core.reliability import AGREEMENT, cautions_in
from cellbasis.deconv.resolution import resolution_of
from cellbasis.deconv.solvers.weighted import layers
from cellbasis.registry.builders.weighted.builder import extend
from cellbasis.registry.builders.weighted.parameters import ExtendParameters
from cellbasis.registry.builders.weighted.summaries import Summaries
from cellbasis.registry.versions import steps
from simulated_sorted import EQUAL_MRNA, GENES, PLANTED, TYPES, built, dataset, mixing_error, reference, true_profiles

TREE = CellTypeTree.builtin()
TRUTH = true_profiles()
T_AND_B = ["CD4 T cell", "CD8 T cell", "naive B cell"]
COMMON = [name for name in TYPES if name != "gamma delta T cell"]
FEW_GENES = GENES[:180:4]


def extended(parent, cell_types=(), *, gene_names=None, parameters=None, **datasets):
    parameters = ExtendParameters(**{"mrna_factors": EQUAL_MRNA} | (parameters or {}))
    return extend(parent, Summaries.of(reference(**datasets)), cell_types, parameters, gene_names=gene_names or {})


@pytest.fixture(scope="module")
def parent():
    return built(**{f"study {seed}": dataset(TRUTH[TYPES], seed=seed, platform=0.3) for seed in range(4)})


@pytest.fixture(scope="module")
def published():
    """Few genes from arrays, with their gains and background, under the authors' own column names."""
    gains = 2 ** np.random.default_rng(5).normal(0, 0.7, (len(FEW_GENES), 1))
    values = (TRUTH.loc[FEW_GENES, TYPES] * gains + 30).rename(columns=str.upper)
    return Basis(values, "intensity", {name.upper(): name for name in TYPES}, licence="CC0")


def test_a_plain_matrix_keeps_its_columns_and_genes_and_gains_the_rest(published):
    child = extend(published, Summaries.of(reference(lab=dataset(TRUTH[COMMON]))), (), ExtendParameters())
    assert list(child.values) == list(published.values)
    assert child.values.index[: len(FEW_GENES)].equals(published.values.index)
    assert PLANTED["monocyte"].isin(child.values.index).sum() >= 17
    assert set(child.markers["cell_type"]) <= set(published.values)
    assert (child.method, child.unit, child.licence) == ("weighted", "tpm", "CC0")
    assert child.mrna_factors["MONOCYTE"] > child.mrna_factors["CD4 T CELL"] > child.mrna_factors["NEUTROPHIL"]
    assert list(child.layers[layers.TYPE_SD]) == list(child.layers[layers.USUAL_SHARES].index) == list(child.values)
    assert Basis.from_document(child.to_document()).content_hash == child.content_hash


def test_new_data_beats_the_method_alone_and_a_type_that_it_lacks_is_still_found(published):
    child = extended(published, lab=dataset(TRUTH[COMMON]))
    assert mixing_error(child) < min(0.12, mixing_error(extended(published)))
    gained = PLANTED["T cell"].difference(FEW_GENES).intersection(child.values.index)
    predicted = child.values.loc[gained]
    assert (predicted["GAMMA DELTA T CELL"] / predicted["CD4 T CELL"]).median() == pytest.approx(1, abs=0.3)


def test_with_no_data_only_the_method_and_mrna_factors_change(published, parent):
    child = steps.without_new_data(published, TREE)
    pd.testing.assert_frame_equal(child.values / pd.Series(child.mrna_factors), published.values)
    assert (child.method, child.mrna_factors["NEUTROPHIL"]) == ("weighted", 0.4)
    assert steps.without_new_data(parent, TREE).content_hash == parent.content_hash


def test_an_abis_matrix_is_not_scaled_for_mrna_twice(published):
    child = steps.without_new_data(replace(published, protocol="abis", target=(1.0, 2.0)), TREE)
    pd.testing.assert_frame_equal(child.values, published.values)
    assert (child.protocol, child.target) == ("standard", ())


def test_columns_of_one_type_or_of_none_are_kept(published):
    types = published.cell_types | {"MEMORY B CELL": "naive B cell"}
    del types["GAMMA DELTA T CELL"]
    child = extended(replace(published, cell_types=types), lab=dataset(TRUTH[[*T_AND_B, "monocyte", "neutrophil"]]))
    assert (list(child.values), child.cell_types) == (list(published.values), types)
    assert mixing_error(replace(child, cell_types=published.cell_types)) < 0.2


def test_a_missing_class_is_added_with_markers_of_its_own():
    without = [name for name in TYPES if name != "monocyte"]
    small = built(one=dataset(TRUTH[without], seed=1), two=dataset(TRUTH[without], seed=2))
    child = extended(small, lab=dataset(TRUTH[[*T_AND_B, "monocyte"]], seed=3, platform=1))
    assert list(child.values.columns) == [*small.values.columns, "monocyte"]
    assert PLANTED["monocyte"].isin(child.markers["gene"][child.markers["cell_type"] == "monocyte"]).sum() >= 16
    assert mixing_error(child) < 0.06


def test_a_subset_is_added_only_by_name(parent):
    lab = dataset(TRUTH[["regulatory T cell", *T_AND_B]], seed=7)
    assert "regulatory T cell" not in extended(parent, lab=lab).values
    assert mixing_error(extended(parent, ["regulatory T cell"], lab=lab)) < 0.1


def test_prior_weight_sets_how_far_the_profiles_move(parent):
    genes = PLANTED["monocyte"][:5]
    profiles = TRUTH[TYPES].copy()
    profiles.loc[genes, "monocyte"] *= 2

    def moved(weight):
        child = extended(parent, lab=dataset(profiles, noise=0.01), parameters={"prior_weight": weight})
        contrast = (child.values / parent.values).loc[genes]
        return (contrast["monocyte"] / contrast["CD4 T cell"]).median()

    assert moved(1000) == pytest.approx(1, abs=0.02)
    assert 1.05 < moved(4) < moved(1) < moved(0.1) < 2.3


def test_a_mislabelled_dataset_does_no_harm(parent):
    swapped = TRUTH[TYPES].rename(columns={"monocyte": "CD8 T cell", "CD8 T cell": "monocyte"})
    child = extended(parent, wrong=dataset(swapped, seed=7))
    assert mixing_error(child) < mixing_error(parent) + 0.01
    assert any("CD8 T cell of wrong, monocyte of wrong" in note for note in child.notes)


@pytest.mark.parametrize(
    ("profiles", "note"),
    [
        (TRUTH[["monocyte"]].set_axis(["mast cell"], axis=1), "studies of one cell type"),
        (TRUTH[TYPES].iloc[:3], "too few to be put on its scale"),
    ],
)
def test_a_dataset_that_cannot_help_is_left_out_with_a_note(parent, profiles, note):
    child = extended(parent, lab=dataset(profiles))
    assert child.content_hash == parent.content_hash
    assert any(note in each for each in child.notes)


def test_a_ban_holds_in_later_children_until_the_gene_is_added_again(published):
    gene, lab = PLANTED["monocyte"][0], dataset(TRUTH[TYPES])
    child = extended(published, parameters={"ban_markers": [gene]})
    assert published.values.index.difference(child.values.index).tolist() == [gene]
    assert gene not in extended(child, lab=lab).values.index
    assert gene in extended(child, lab=lab, parameters={"add_markers": [gene]}).values.index


def test_the_child_keeps_the_parents_gene_names(parent):
    today = {gene: f"{gene}X" for gene in GENES[::2]}
    data = dataset(TRUTH[TYPES], seed=7)
    child = extended(parent, gene_names=today, lab=replace(data, values=data.values.rename(index=today)))
    pd.testing.assert_frame_equal(child.values, extended(parent, lab=data).values, rtol=1e-3)


def test_the_child_knows_which_types_do_not_follow_cytometry(parent):
    table = pd.DataFrame({"r": [0.9, 0.2, 0.0], "cohorts": [3.0, 3.0, 0.0]}, pd.Index(TYPES[:3], name="cell_type"))
    child = extended(replace(parent, layers=parent.layers | {AGREEMENT: table}), lab=dataset(TRUTH[TYPES], seed=7))
    assert list(cautions_in(resolution_of(child))) == [TYPES[1]]
    assert resolution_of(child).set_index("cell_type").loc[TYPES[:3], "cohorts"].tolist() == [3, 3, 0]
    assert not cautions_in(resolution_of(parent))


@pytest.mark.parametrize(
    ("named", "parameters", "cause"),
    [
        (["T cell"], {}, "already has"),
        (["NK cell"], {}, "No dataset holds"),
        (["unicorn"], {}, "Not known cell types"),
        ([], {"add_markers": ["TYPO"]}, "No dataset has values for TYPO"),
        ([], {"prior_weight": np.nan}, "prior_weight"),
    ],
)
def test_refusals_name_the_cause(parent, named, parameters, cause):
    with pytest.raises(InputError, match=cause):
        extended(parent, named, parameters=parameters, lab=dataset(TRUTH[TYPES]))


def test_a_matrix_of_unknown_types_cannot_meet_a_dataset(published):
    with pytest.raises(InputError, match="None of the matrix's columns"):
        extended(replace(published, cell_types={}), lab=dataset(TRUTH[TYPES]))

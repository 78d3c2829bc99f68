"""The weighted builder, on simulated sorted cells with planted markers."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import nnls

from cellbasis.core.basis import Basis
from cellbasis.core.messages import InputError, of_kind
from cellbasis.core.recipe import Step
from cellbasis.deconv.solvers.weighted import layers
from cellbasis.registry.builders.weighted.builder import WeightedParameters
from cellbasis.registry.builders.weighted.consensus import remixed
from cellbasis.registry.builders.weighted.summaries import summarise
from cellbasis.registry.versions import steps
from simulated_sorted import (
    EQUAL_MRNA,
    GENES,
    PLANTED,
    TYPES,
    build,
    built,
    dataset,
    mixing_error,
    reference,
    shuffled,
    true_profiles,
)

TRUTH = true_profiles()
T_AND_B = ["CD4 T cell", "CD8 T cell", "naive B cell"]
T_AND_MYELOID = ["CD4 T cell", "CD8 T cell", "monocyte", "neutrophil"]
TREG_GENES = {"add_markers": PLANTED["regulatory T cell"].tolist()}


def contrast_error(basis, first, second):
    """The RMS error of log2(first / second) over the matrix's genes."""
    errors = np.log2(basis.values[first] / basis.values[second] / (TRUTH[first] / TRUTH[second])).dropna()
    return errors.std()


@pytest.fixture(scope="module")
def parent():
    return built(one=dataset(TRUTH[TYPES], seed=1, platform=0.3), two=dataset(TRUTH[TYPES], seed=2, platform=0.3))


def test_planted_markers_are_found_with_their_evidence(parent):
    strong = parent.markers[parent.markers["log2_fold_change"] > 1.5]
    for name in ("CD8 T cell", "monocyte", "T cell", "B cell"):
        assert len(set(strong["gene"][strong["marks"] == name]) & set(PLANTED[name])) >= 16
    assert strong["gene"].isin(np.concatenate(list(PLANTED.values()))).all()
    assert (parent.method, parent.unit) == ("weighted", "tpm")
    assert mixing_error(parent) < 0.05


def test_a_platform_is_not_mistaken_for_a_cell_type():
    datasets = {
        "one": dataset(TRUTH[T_AND_B], seed=1, platform=1.5, noise=0.1),
        "two": dataset(TRUTH[T_AND_MYELOID], seed=2, platform=1.5, noise=0.1),
    }
    assert contrast_error(built(**datasets), "naive B cell", "monocyte") < 0.5
    assert contrast_error(built(parameters={"study_effects": False}, **datasets), "naive B cell", "monocyte") > 1


def test_types_that_share_no_study_are_named():
    basis = built(one=dataset(TRUTH[T_AND_B]), two=dataset(TRUTH[["monocyte"]], platform=1))
    assert any("No study compares monocyte" in note for note in basis.notes)


@pytest.mark.parametrize(("unit", "background"), [("tpm", 0), ("umi", 0), ("intensity", 40)])
@pytest.mark.parametrize("replicates", [1, 4])
def test_one_study_is_enough_even_of_means(unit, background, replicates):
    basis = built(lab=dataset(TRUTH[TYPES], replicates, noise=0.05, background=background, unit=unit))
    assert basis.unit == ("intensity" if unit == "intensity" else "tpm")
    assert mixing_error(basis, TRUTH + background, basis.unit) < 0.04


def test_arrays_join_sequencing_without_their_background():
    arrays = dataset(TRUTH[T_AND_MYELOID], platform=0.3, background=300, unit="intensity")
    basis = built(one=dataset(TRUTH[[*T_AND_B, "monocyte"]], seed=1), two=arrays)
    assert basis.unit == "tpm"
    assert mixing_error(basis) < 0.12


def test_a_missing_gene_is_not_a_zero():
    partial = dataset(TRUTH[TYPES], seed=2)
    partial = replace(partial, values=partial.values.drop(PLANTED["monocyte"][:10]))
    partial.values.loc[PLANTED["monocyte"][10:]] = np.nan
    basis = built(one=dataset(TRUTH[TYPES], seed=1), two=partial)
    ratio = (basis.values["monocyte"] / TRUTH["monocyte"]).dropna()
    assert ratio[PLANTED["monocyte"]].median() == pytest.approx(ratio.median(), rel=0.15)


def test_a_gene_on_which_studies_disagree_is_trusted_less():
    fickle, steady = PLANTED["monocyte"][:10], PLANTED["monocyte"][10:]
    datasets = {}
    for seed, factor in enumerate([1 / 3, 1, 3]):
        profiles = TRUTH[TYPES].copy()
        profiles.loc[fickle, "monocyte"] *= factor
        datasets[f"study {seed}"] = dataset(profiles, seed=seed, noise=0.1)
    basis = built(**datasets)
    cv = (basis.layers[layers.TYPE_SD] / basis.values)["monocyte"]
    assert cv.reindex(fickle).min() > cv.reindex(steady).max()


def test_a_broad_sort_is_read_as_a_mixture_of_its_subsets():
    broad = TRUTH[["monocyte"]].assign(**{"T cell": 0.7 * TRUTH["CD4 T cell"] + 0.3 * TRUTH["CD8 T cell"]})
    basis = built(one=dataset(TRUTH[T_AND_B], noise=0.1), two=dataset(broad, seed=1, platform=1, noise=0.1))
    assert "T cell" not in basis.values
    assert contrast_error(basis, "monocyte", "CD4 T cell") < 0.5


def test_columns_are_scaled_for_mrna():
    profiles = TRUTH[T_AND_MYELOID].rename(columns={"CD8 T cell": "NKT cell"})
    basis = build(reference(lab=dataset(profiles)), (), WeightedParameters(mrna_factors={"neutrophil": 0.25}))
    assert basis.mrna_factors == {"CD4 T cell": 1, "monocyte": 2.4, "neutrophil": 0.25, "NKT cell": 1}
    assert np.allclose(
        basis.values / pd.Series(basis.mrna_factors)[basis.values.columns], built(lab=dataset(profiles)).values
    )


def test_order_changes_nothing(parent):
    original = reference(
        one=dataset(TRUTH[TYPES], seed=1, platform=0.3), two=dataset(TRUTH[TYPES], seed=2, platform=0.3)
    )
    again = build(shuffled(original), (), WeightedParameters(mrna_factors=EQUAL_MRNA))
    pd.testing.assert_frame_equal(again.values, parent.values, rtol=1e-3)
    assert Basis.from_document(parent.to_document()).content_hash == parent.content_hash


def test_an_empty_sample_is_ignored():
    data = dataset(TRUTH[TYPES], noise=0.05)
    data.values.iloc[:, 0], data.values.iloc[:, 4] = 0.0, np.nan
    assert mixing_error(built(lab=data)) < 0.04


@pytest.mark.parametrize(
    ("data", "parameters", "cause"),
    [
        (dataset(TRUTH[TYPES], unit=None), {}, "unit of lab"),
        (dataset(TRUTH[TYPES].iloc[:4]), {}, "only 4 genes"),
        (dataset(true_profiles(0)[TYPES], noise=0), {}, "Check the labels"),
        (dataset(TRUTH[TYPES].assign(monocyte=0.0)), {}, "monocyte have no values"),
        (dataset(TRUTH[TYPES]), {"mrna_factors": {"monocyte": 0}}, "positive"),
        (dataset(TRUTH[TYPES]), {"mrna_factors": {"mono": 2}}, "unknown cell types"),
        (dataset(TRUTH[TYPES]), {"add_markers": ["TYPO"]}, "No dataset has values for TYPO"),
        (dataset(TRUTH[TYPES]), {"add_markers": ["G1"], "ban_markers": ["G1"]}, "both added and banned"),
        (dataset(TRUTH[["monocyte"]]), {}, "At least two"),
        (dataset(TRUTH[TYPES]), {"markers_per_type": 0}, "at least 1"),
    ],
)
def test_refusals_name_the_cause(data, parameters, cause):
    with pytest.raises(InputError, match=cause):
        built(parameters=parameters, lab=data)


def test_the_usual_shares_of_subsets_make_up_their_column():
    subsets = TRUTH[["CD8 T cell", "monocyte", "regulatory T cell"]].assign(**{"naive CD4 T cell": TRUTH["CD4 T cell"]})
    basis = built(["CD4 T cell", "CD8 T cell", "monocyte"], lab=dataset(subsets, noise=0.01), parameters=TREG_GENES)
    fold = (basis.values["CD4 T cell"] / basis.values["CD8 T cell"])[PLANTED["regulatory T cell"]].median()
    assert fold == pytest.approx((15 + 2 * 8) / 17, rel=0.1)


def test_small_rnas_do_not_set_a_profiles_scale():
    plain = dataset(TRUTH[TYPES])
    swamped = plain.values.copy()
    swamped.loc["RN7SL1"] = swamped.sum() * np.where(plain.samples["cell_type"] == "monocyte", 20, 0)
    assert mixing_error(built(lab=replace(plain, values=swamped))) == pytest.approx(
        mixing_error(built(lab=plain)), abs=0.003
    )


@pytest.mark.parametrize("others", [1, 3])
def test_a_study_with_swapped_labels_loses_its_weight(others):
    swapped = TRUTH[TYPES].rename(columns={"monocyte": "naive B cell", "naive B cell": "monocyte"})
    sound = {f"sound {seed}": dataset(TRUTH[TYPES], 5, seed=seed, platform=0.3) for seed in range(others)}
    basis = built(wrong=dataset(swapped, seed=9, platform=0.3), **sound)
    influence = basis.evidence["influence"].set_index("dataset")
    assert influence.loc["wrong", "agreement"] < 0.6 < 0.95 < influence["agreement"].drop("wrong").min()
    assert influence["share"].sum() == pytest.approx(1, abs=0.01)
    assert any("monocyte of wrong, naive B cell of wrong" in note for note in basis.notes)
    assert mixing_error(basis) < mixing_error(built(**sound)) + 0.015


def test_a_dataset_of_one_type_counts_for_little_and_makes_no_rare_column_unasked():
    lone = {"more B": ["naive B cell"], "rare": ["gamma delta T cell"], "common": ["monocyte"]}
    datasets = {name: dataset(TRUTH[types], seed=1) for name, types in lone.items()} | {"lab": dataset(TRUTH[T_AND_B])}
    basis = built(**datasets)
    assert set(basis.values) == {*T_AND_B, "monocyte"}
    assert of_kind(basis.notes, "types_left_out")[0].fields["types"] == ["gamma delta T cell"]
    shares = basis.evidence["influence"].set_index("dataset")["share"]
    assert shares["rare"] == 0 < shares["more B"] < shares["lab"] / 10
    assert "gamma delta T cell" in built([*T_AND_B, "gamma delta T cell"], **datasets).values


def test_a_dataset_of_one_type_shows_donors_and_genes_that_are_on_but_not_its_platform():
    varied, on, steady = PLANTED["B cell"][:5], PLANTED["monocyte"][:5], PLANTED["B cell"][5:]
    lone = dataset(TRUTH[["naive B cell"]], 12, seed=3, platform=1, noise=0.1)
    lone.values.loc[varied] *= 4.0 ** np.resize([-1, 1], 12)
    lone.values.loc[on] *= 100
    lab = dataset(TRUTH[TYPES], noise=0.1)
    before, after = built(lab=lab), built(lab=lab, patients=lone)
    change = (after.values / before.values)["naive B cell"]
    wider = (after.layers[layers.TYPE_SD] / before.layers[layers.TYPE_SD])["naive B cell"] / change
    assert wider[varied].min() > 1.2 > wider[steady].max()
    assert wider.reindex(on).median() > 1.2
    assert contrast_error(after, "naive B cell", "memory B cell") < 0.25


def _clusters(labels, unit):
    return dataset(TRUTH[list(labels)].rename(columns=labels), unit=unit)


@pytest.mark.parametrize("unit", ["umi", "tpm"])
def test_a_minor_subset_beside_its_class_keeps_its_column(unit):
    labels = {name: name for name in ("CD4 T cell", "regulatory T cell")}
    labels |= {"naive B cell": "B cell", "memory B cell": "plasma cell"}
    basis = built(lab=_clusters(labels, unit))
    assert set(basis.values) == set(labels.values())
    assert set(of_kind(basis.notes, "rest_of_class")[0].fields["types"]) == {"B cell", "CD4 T cell"}


def test_a_large_subset_is_merged_unless_the_labels_are_of_one_clustering():
    labels = {"naive B cell": "naive B cell", "memory B cell": "B cell", "monocyte": "monocyte"}
    assert set(built(lab=_clusters(labels, "umi")).values) == set(labels.values())
    sorts = built(lab=_clusters(labels, "tpm"))
    assert set(sorts.values) == {"B cell", "monocyte"}
    assert "Merged naive B cell into B cell." in sorts.notes


@pytest.mark.parametrize("name", ["erythroid cell", "platelet"])
def test_red_cells_and_platelets_get_a_column_only_by_name(name):
    data = dataset(TRUTH[T_AND_MYELOID].rename(columns={"neutrophil": name}))
    basis = built(lab=data)
    assert name not in basis.values
    assert f"Left out {name}" in basis.notes[0]
    named = build(reference(lab=data), [name, "monocyte"], WeightedParameters())
    assert f"No mRNA content is known for {name}" in named.notes[0]


def test_markers_can_be_added_and_banned():
    banned, added = PLANTED["monocyte"][0], GENES[-1]
    basis = built(lab=dataset(TRUTH[TYPES]), parameters={"add_markers": [added], "ban_markers": [banned, "TYPO"]})
    assert banned not in basis.values.index
    assert basis.markers.set_index("gene").loc[added, "marks"] == "added by name"
    assert basis.values.loc[added].min() > 0
    assert basis.notes[-1].endswith("at hand: TYPO.")


def test_kept_summaries_give_the_matrix_that_the_samples_do(tmp_path):
    data = reference(one=dataset(TRUTH[TYPES], seed=1), two=dataset(TRUTH[T_AND_B], seed=2, unit="intensity"))
    kept = {}
    for name, expression in data.datasets.items():
        np.savez(tmp_path / "summary.npz", **summarise(expression))
        with np.load(tmp_path / "summary.npz") as stored:
            kept[name] = dict(stored)
    direct, _ = steps.run_step(Step("weighted"), None, data.datasets, {}, data.tree)
    assert steps.run_summarised(Step("weighted"), None, kept, data.tree).content_hash == direct.content_hash


def test_mixing_agrees_with_scipys_non_negative_least_squares():
    rng = np.random.default_rng(0)
    values, targets, weights = rng.random((6, 40)), rng.random((25, 40)), rng.random((25, 40))
    found = remixed(
        values,
        weights,
        weights * targets,
        expected=np.eye(6)[rng.integers(6, size=25)],
        ridge=np.zeros((25, 6)),
        allowed=np.ones((25, 6), bool),
    )
    expected = [nnls((values * root).T, target * root)[0] for target, root in zip(targets, weights**0.5, strict=True)]
    assert (np.array(expected) == 0).any()
    assert found == pytest.approx(np.array(expected), abs=1e-4)

"""The weighted builder and its extension, on simulated sorted cells with planted markers."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from cellbasis.core.basis import Basis
from cellbasis.core.errors import InputError
from cellbasis.core.expression import Expression
from cellbasis.deconv.runner import run
from cellbasis.deconv.solvers.weighted import layers
from cellbasis.registry.builders.weighted.builder import WeightedParameters, build
from cellbasis.registry.builders.weighted.extend import extend as extend_summarised
from cellbasis.registry.builders.weighted.parameters import ExtendParameters
from cellbasis.registry.builders.weighted.summaries import Summaries
from simulated_sorted import GENES, PLANTED, TYPES, dataset, reference, shuffled, true_profiles

TRUTH = true_profiles()
T_AND_B = ["CD4 T cell", "CD8 T cell", "naive B cell"]
T_AND_MYELOID = ["CD4 T cell", "CD8 T cell", "monocyte", "neutrophil"]
EQUAL_MRNA = {"blood cell": 1.0}


def built(cell_types=(), *, parameters=None, **datasets):
    return build(
        reference(**datasets), cell_types, WeightedParameters(**{"mrna_factors": EQUAL_MRNA} | (parameters or {}))
    )


def extend(parent, lab, *arguments, **options):
    return extend_summarised(parent, Summaries.of(lab), *arguments, **options)


def mixing_error(basis, profiles=TRUTH, unit="tpm"):
    """The largest error over mixtures of the true profiles, as shares of transcripts."""
    profiles = profiles[basis.values.columns]
    shares = np.random.default_rng(0).dirichlet(np.ones(profiles.shape[1]), 12)
    mixed = (profiles / profiles.sum() * 1e6) @ shares.T
    return np.abs(run(Expression(mixed.rename(columns=str), unit), basis).proportions.to_numpy() - shares).max()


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
    assert basis.mrna_factors == {"CD4 T cell": 1, "monocyte": 2, "neutrophil": 0.25, "NKT cell": 1}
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
        (dataset(TRUTH[TYPES]), {"markers_per_type": 0}, "at least 1"),
    ],
)
def test_refusals_name_the_cause(data, parameters, cause):
    with pytest.raises(InputError, match=cause):
        built(parameters=parameters, lab=data)


def test_extending_adds_a_type_with_markers_of_its_own():
    without = [name for name in TYPES if name != "monocyte"]
    small = built(one=dataset(TRUTH[without], seed=1), two=dataset(TRUTH[without], seed=2))
    lab = reference(lab=dataset(TRUTH[T_AND_MYELOID], seed=3, platform=1))
    child = extend(small, lab, (), ExtendParameters(mrna_factors=EQUAL_MRNA))
    assert list(child.values.columns) == [*small.values.columns, "monocyte"]
    assert small.values.index.isin(child.values.index).all()
    assert PLANTED["monocyte"].isin(child.markers["gene"][child.markers["cell_type"] == "monocyte"]).sum() >= 18
    assert mixing_error(child) < 0.06


def test_a_subset_is_added_only_by_name(parent):
    lab = reference(lab=dataset(TRUTH[["regulatory T cell", *T_AND_B]], seed=3))
    assert "regulatory T cell" not in extend(parent, lab, (), ExtendParameters()).values
    child = extend(parent, lab, ["regulatory T cell"], ExtendParameters())
    assert child.mrna_factors["regulatory T cell"] == parent.mrna_factors["CD4 T cell"]
    assert mixing_error(child) < 0.1


def test_prior_weight_sets_how_far_the_profiles_move(parent):
    genes = PLANTED["monocyte"][:5]
    profiles = TRUTH[TYPES].copy()
    profiles.loc[genes, "monocyte"] *= 2
    lab = reference(lab=dataset(profiles, noise=0.01))

    def moved(weight):
        child = extend(parent, lab, (), ExtendParameters(prior_weight=weight))
        contrast = (child.values / parent.values).loc[genes]
        return (contrast["monocyte"] / contrast["CD4 T cell"]).median()

    assert moved(1000) == pytest.approx(1, abs=0.02)
    assert 1.05 < moved(4) < moved(1) < moved(0.1) < 2.3


def test_the_child_keeps_the_parents_gene_names(parent):
    today = {gene: f"NEW{gene}" for gene in GENES[::2]}
    data = dataset(TRUTH[TYPES], seed=3)
    renamed = reference(lab=replace(data, values=data.values.rename(index=today)))
    child = extend(parent, renamed, (), ExtendParameters(), gene_names=today)
    plain = extend(parent, reference(lab=data), (), ExtendParameters())
    pd.testing.assert_frame_equal(child.values.sort_index(), plain.values, rtol=1e-3)
    assert set(child.layers[layers.OTHER_GENES].index) == set(plain.layers[layers.OTHER_GENES].index)


@pytest.mark.parametrize(
    ("rows", "named", "cause"),
    [(600, ["T cell"], "already has"), (600, ["NK cell"], "No dataset holds")],
)
def test_extending_refusals_name_the_cause(parent, rows, named, cause):
    with pytest.raises(InputError, match=cause):
        extend(parent, reference(lab=dataset(TRUTH[TYPES].iloc[:rows])), named, ExtendParameters())

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal, assert_series_equal
from scipy.optimize import nnls

from cellbasis.core.basis import Basis
from cellbasis.core.errors import InputError
from cellbasis.registry.builders.immunostates.extend import ExtendParameters, extend
from simulated_sorted import GENES, PLANTED, TYPES, dataset, reference, shuffled, true_profiles

EVERY = true_profiles()
TRUTH = EVERY[TYPES]
MARKERS = GENES[:180].difference(PLANTED["granulocyte"])
KNOWN = [kind for kind in TYPES if kind != "neutrophil"]
DEFAULTS = ExtendParameters()


def matrix(values, **details):
    return Basis(values, cell_types={kind: kind for kind in values}, **{"unit": "tpm", **details})


PARENT = matrix(TRUTH.loc[MARKERS, KNOWN])


def error(values, truth):
    """Root mean square, in log2."""
    return float(np.sqrt(np.mean(np.log2((values + 1) / (truth + 1)).to_numpy() ** 2)))


def notes_of(basis):
    return "\n".join(basis.notes)


@pytest.mark.parametrize(("in_parent", "in_data", "limit"), [(0, 0, 0.1), (60, 0, 0.1), (0, 60, 0.25)])
def test_gains_and_backgrounds_of_either_platform_do_not_leak_into_the_child(in_parent, in_data, limit):
    """Taking a background away leaves its noise, so that case has the widest limit."""
    parent = matrix(PARENT.values + in_parent)
    data = dataset(TRUTH[KNOWN] * 7, 8, platform=1.0, noise=0.1, background=7 * in_data)
    child = extend(parent, reference(a=data), [], ExtendParameters(prior_weight=0))
    assert error(child.values, parent.values) < limit


def test_new_samples_correct_a_noisy_parent_as_far_as_the_prior_weight_lets_them():
    noisy = matrix(PARENT.values * 2 ** np.random.default_rng(1).normal(0, 0.5, PARENT.values.shape))
    data = reference(a=dataset(TRUTH[KNOWN], 10, platform=1.0))
    alone, pooled = (extend(noisy, data, [], ExtendParameters(prior_weight=w)).values for w in (0, 30))
    assert_frame_equal(pooled, (30 * noisy.values + 10 * alone) / 40)
    assert error(alone, PARENT.values) < 0.65 * error(noisy.values, PARENT.values)


def test_a_broad_label_is_a_mixture_and_leaves_its_subsets_apart():
    held = TRUTH[["CD4 T cell", "CD8 T cell", "monocyte"]].copy()
    held["B cell"] = 0.8 * TRUTH["naive B cell"] + 0.2 * TRUTH["memory B cell"]
    child = extend(PARENT, reference(a=dataset(held, 20, platform=0.5)), [], DEFAULTS)
    assert error(child.values, PARENT.values) < 0.06
    share = int(notes_of(child).split("% naive B cell")[0][-2:])
    assert share == pytest.approx(80, abs=6)
    assert_series_equal(child.values["gamma delta T cell"], PARENT.values["gamma delta T cell"], check_exact=True)
    assert "Unchanged, for want of samples: gamma delta T cell" in notes_of(child)


def test_a_subset_cannot_take_over_its_column_and_is_offered_as_a_type():
    data = reference(a=dataset(EVERY[["regulatory T cell", "CD8 T cell", "monocyte"]], 50))
    child = extend(PARENT, data, [], DEFAULTS)
    assert child.values.shape == PARENT.values.shape
    assert "CD4 T cell (1.0), CD8 T cell (50.0)" in notes_of(child)
    assert "by naming them: regulatory T cell" in notes_of(child)


def test_a_missing_class_is_added_with_markers_that_let_it_be_counted():
    child = extend(PARENT, reference(a=dataset(TRUTH * 9, 12)), [], DEFAULTS)
    added = child.values.index.difference(MARKERS)
    assert len(added) == 10
    assert set(added) == set(child.markers["gene"]) <= set(PLANTED["granulocyte"])
    assert child.cell_types["neutrophil"] == "neutrophil"
    assert error(child.values.loc[MARKERS, "neutrophil"], TRUTH.loc[MARKERS, "neutrophil"]) < 0.15
    shares = pd.Series([0.1, 0.1, 0.05, 0.05, 0.1, 0.1, 0.5], child.values.columns)
    fitted = nnls(child.values, TRUTH.loc[child.values.index] @ shares)[0]
    assert fitted / fitted.sum() == pytest.approx(shares.to_numpy(), abs=0.05)
    assert "The parent lacks the markers of neutrophil" in notes_of(child)


def test_unmeasured_columns_borrow_new_markers_from_their_nearest_relatives():
    data = dataset(EVERY[["regulatory T cell", "CD4 T cell", "naive B cell", "monocyte"]])
    child = extend(PARENT, reference(a=data), ["regulatory T cell"], DEFAULTS)
    rows = child.values.drop(index=MARKERS)
    assert set(rows.index) <= set(PLANTED["regulatory T cell"])
    assert rows["memory B cell"].tolist() == rows["naive B cell"].tolist()
    assert rows["CD8 T cell"].tolist() == rows["CD4 T cell"].tolist()
    assert "in CD8 T cell, gamma delta T cell, memory B cell. Each is assumed" in notes_of(child)
    assert "CD4 T cell now stands for the rest" in notes_of(child)


def test_only_the_named_types_are_added():
    child = extend(PARENT, reference(a=dataset(EVERY)), ["regulatory T cell"], DEFAULTS)
    assert list(child.values) == [*KNOWN, "regulatory T cell"]
    assert "by naming them: neutrophil" in notes_of(child)


def test_a_further_subset_of_a_modelled_class_is_not_added_unasked():
    parent = matrix(PARENT.values.drop(columns="memory B cell"))
    child = extend(parent, reference(a=dataset(TRUTH[KNOWN])), [], DEFAULTS)
    assert list(child.values) == list(parent.values)
    assert "by naming them: memory B cell" in notes_of(child)


def test_keeps_the_parents_names_credits_and_mrna_scaling():
    factors = dict.fromkeys(KNOWN, 1.0) | {"monocyte": 3.0}
    details = {"protocol": "abis", "target": (1.0, 2.0), "licence": "CC0", "citation": "A paper", "fitted_on": ("x",)}
    parent = matrix(PARENT.values * pd.Series(factors), mrna_factors=factors, **details).renamed({"G000": "OLD"})
    data = reference(a=dataset(TRUTH, 20, unit="intensity"))
    child = extend(parent, data, [], DEFAULTS, gene_names={"OLD": "G000"})
    assert child.values.index[: len(MARKERS)].equals(parent.values.index)
    assert "keep the parent's values" not in notes_of(child)
    assert {name: getattr(child, name) for name in details} == details
    assert child.unit == "tpm"
    assert child.mrna_factors == pytest.approx(factors | {"neutrophil": 3.0})
    expected = TRUTH.rename(index={"G000": "OLD"}) * pd.Series(child.mrna_factors)
    assert (child.values / expected).median().to_numpy() == pytest.approx(1, abs=0.08)


def test_genes_that_the_dataset_lacks_keep_the_parents_values():
    lacking = MARKERS[::4]
    child = extend(PARENT, reference(a=dataset(TRUTH.drop(index=lacking))), [], ExtendParameters(prior_weight=0))
    assert_frame_equal(child.values.loc[lacking, KNOWN], PARENT.values.loc[lacking], check_exact=True)
    assert child.values.loc[lacking, "neutrophil"].tolist() == PARENT.values.loc[lacking, "monocyte"].tolist()
    assert "40 of the parent's genes were not measured in neutrophil" in notes_of(child)


def test_order_of_datasets_samples_and_genes_changes_nothing():
    data = reference(a=dataset(TRUTH[TYPES[3:]], platform=1.0), b=dataset(TRUTH[KNOWN], seed=1, platform=1.0))
    one, other = (extend(PARENT, each, [], DEFAULTS) for each in (data, shuffled(data)))
    assert one.to_document() == other.to_document()


def test_a_type_with_no_marker_or_no_replicate_is_left_out_or_refused():
    twin = reference(a=dataset(TRUTH[KNOWN].assign(platelet=TRUTH["monocyte"]), noise=0.1))
    assert "no gene is twice as high in platelet" in notes_of(extend(PARENT, twin, [], DEFAULTS))
    with pytest.raises(InputError, match="no gene is twice as high in platelet"):
        extend(PARENT, twin, ["platelet"], DEFAULTS)
    means = reference(a=dataset(TRUTH, 1))
    assert "fewer than 2 samples (min_samples): neutrophil" in notes_of(extend(PARENT, means, [], DEFAULTS))
    assert "neutrophil" in extend(PARENT, means, [], replace(DEFAULTS, min_samples=1)).values


@pytest.mark.parametrize(
    ("profiles", "named", "message"),
    [
        (TRUTH[["monocyte", "neutrophil"]], [], r"too few cell types with the matrix \(monocyte\)"),
        (TRUTH[150:], [], "too few genes with the matrix: it measures 30 of 160"),
        (TRUTH.rename(columns={"monocyte": "CD8 T cell", "CD8 T cell": "monocyte"}), [], "do not resemble"),
        (TRUTH[["monocyte"]].set_axis(["PBMC"], axis=1), [], "no sorted cells"),
        (TRUTH, ["B cell"], "already has B cell, as memory B cell, naive B cell"),
        (TRUTH, ["basophil"], "Too few replicates of basophil: the datasets hold 0"),
        (TRUTH, ["unicorn"], "Not known cell types: unicorn"),
    ],
)
def test_refusals_name_the_cause(profiles, named, message):
    with pytest.raises(InputError, match=message):
        extend(PARENT, reference(a=dataset(profiles)), named, DEFAULTS)


@pytest.mark.parametrize("weight", [-1, np.nan, np.inf])
def test_refuses_an_impossible_prior_weight(weight):
    with pytest.raises(InputError, match="prior_weight"):
        ExtendParameters(prior_weight=weight)

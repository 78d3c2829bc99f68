"""The ABIS builder, on simulated sorted cells."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from atlas_support import FOUR, from_r, planted, r_datasets, reference, simulated
from cellbasis.analysis.atlas.pool import pool_samples
from cellbasis.core.basis import Basis
from cellbasis.core.expression import Expression
from cellbasis.core.messages import InputError
from cellbasis.deconv.runner import run
from cellbasis.registry.builders import abis
from cellbasis.registry.builders.abis import AbisParameters, assemble, noisy_genes, rank_markers

SUBSETS = ("naive B cell", "switched memory B cell", "non-switched memory B cell", "monocyte", "NK cell")
MERGED = ("B cell", "monocyte", "NK cell")


def build(*datasets, cell_types=(), **parameters):
    named = {f"d{place}": data for place, data in enumerate(datasets)}
    return abis.build(reference(**named), cell_types, AbisParameters(**parameters))


def medians(data):
    return data.values.T.groupby(data.samples["cell_type"]).median().T


def test_markers_are_limmas_in_its_order():
    tests = from_r("limma/tpm_tests").query("log2_fold_change > 2 and q < 0.05")
    expected = tests.sort_values(["q", "t"], ascending=[True, False]).groupby("cell_type").head(6)
    found = build(r_datasets()["first"], markers_per_type=6).markers
    for name in FOUR:
        own = found[found["cell_type"] == name]
        assert own["gene"].tolist() == expected.loc[expected["cell_type"] == name, "gene"].tolist()
        assert own["rank"].tolist() == [1, 2, 3, 4, 5, 6]


def test_values_are_medians_and_mixtures_are_no_column():
    data = r_datasets()["first"]
    basis = build(data)
    assert set(basis.values) == set(FOUR)
    assert_allclose(basis.values, medians(data).loc[basis.values.index, basis.values.columns])
    assert Basis.from_document(json.loads(json.dumps(basis.to_document()))).content_hash == basis.content_hash


@pytest.mark.parametrize(
    ("proportions", "weights"),
    [
        ({}, [1, 1, 1]),
        ({"B cell": 0.1, "monocyte": 0.2}, [1, 1, 1]),
        (dict(zip(SUBSETS, [6, 3, 1], strict=False)), [6, 3, 1]),
        ({"naive B cell": 0.06, "memory B cell": 0.04}, [6, 2, 2]),
        ({"B cell": 10, "naive B cell": 6, "switched memory B cell": 3}, [6, 3, 1]),
    ],
)
def test_a_merged_type_is_the_weighted_mean_of_its_members_medians(proportions, weights):
    data = simulated(SUBSETS, among=(*MERGED, *SUBSETS[:3]))
    basis = build(data, cell_types=MERGED, proportions=proportions)
    members = medians(data).loc[basis.values.index, list(SUBSETS[:3])]
    assert_allclose(basis.values["B cell"], np.average(members, weights=weights, axis=1))


def test_the_size_has_the_lowest_condition_number():
    data = r_datasets()["first"]
    ranking = rank_markers(pool_samples(reference(data=data)), {name: name for name in FOUR}, AbisParameters())
    fixed = {size: assemble(ranking, AbisParameters(markers_per_type=size)) for size in range(2, 21)}
    best = min(fixed, key=lambda size: fixed[size].condition_number)
    assert 2 < best < 20
    pd.testing.assert_frame_equal(build(data, min_markers=2, max_markers=20).values, fixed[best].values)


def test_each_noise_filter():
    rows = {"high": [5001, 1, 1], "low": [40, 5, 4], "vague": [100, 88, 1], "edge": [5000, 4300, 0], "fine": [50, 0, 0]}
    profiles = pd.DataFrame(rows).T
    assert noisy_genes(profiles).tolist() == ["high", "low", "vague"]
    assert noisy_genes(profiles, profiles.sum(axis=1) * 4).tolist() == ["high", "vague"]


@pytest.mark.parametrize(
    ("unit", "asked", "filtered"),
    [("tpm", None, False), ("tpm", True, True), ("intensity", None, True), ("intensity", False, False)],
)
def test_noise_filters_are_on_for_arrays_unless_told(unit, asked, filtered):
    basis = build(simulated(unit=unit), noise_filters=asked, markers_per_type=30)
    assert (basis.values.to_numpy().max() <= 5000) == filtered
    assert basis.unit == unit


def test_it_recovers_mixtures_of_new_samples_and_does_not_call_them_absolute():
    basis = build(simulated())
    truth = np.random.default_rng(1).dirichlet(np.full(4, 2.0), 10)
    mixed = medians(simulated(seed=1))[basis.values.columns] @ truth.T
    result = run(Expression(mixed.rename(columns=str), "tpm"), basis)
    assert np.abs(result.proportions.to_numpy() - truth).max() < 0.04
    assert (result.settings.method, result.absolute) == ("rlm", False)
    assert any("not absolute" in note for note in basis.notes)


def test_study_effects_do_not_become_markers():
    first = simulated(FOUR[:3], among=FOUR, study=2)
    second = simulated(FOUR[2:], among=FOUR, study=2, seed=1)
    markers = build(first, second, markers_per_type=200).markers
    for name, own in markers.groupby("cell_type"):
        assert set(own["gene"]) == set(planted(name))


def test_a_gene_missing_from_one_dataset_stays_if_every_type_has_it():
    second = simulated(seed=1)
    basis = build(simulated(), replace(second, values=second.values.iloc[10:]), markers_per_type=30)
    assert set(planted("B cell")) <= set(basis.values.index)


def test_a_gene_missing_from_one_type_is_never_taken_for_zero():
    second = simulated(FOUR[2:], among=FOUR, seed=1)
    basis = build(simulated(FOUR[:3], among=FOUR), replace(second, values=second.values.iloc[10:]), markers_per_type=30)
    assert set(planted("B cell")) - set(basis.values.index) == set(planted("B cell")[:10])


def test_order_of_genes_and_samples_changes_nothing():
    data = simulated()
    assert build(replace(data, values=data.values.iloc[::-1, ::-1])).content_hash == build(data).content_hash


def test_arrays_are_not_pooled_with_sequencing():
    basis = build(simulated(), simulated(FOUR[:2], unit="intensity", seed=1))
    assert basis.content_hash == build(simulated()).content_hash
    assert "Left out d1" in basis.notes[0]


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (simulated(replicates=[3, 3, 1, 3]), {}, "Too few replicates.*only one of NK cell"),
        (simulated(FOUR[:1]), {}, "two sorted cell types"),
        (simulated(among=FOUR[:3]), {}, "No gene marks monocyte"),
        (simulated(SUBSETS), {"cell_types": MERGED, "proportions": {"naive B cell": 1}}, "no value for non-switched"),
        (simulated(), {"proportions": {"B cells!": 1}}, "not known cell types"),
        (simulated(), {"proportions": {"B cell": -1}}, "0 or more"),
        (simulated(), {"markers_per_type": 0}, "at least 1"),
        (simulated(), {"max_q": 5}, "at most 1"),
    ],
)
def test_refusals_name_the_cause(data, options, message):
    with pytest.raises(InputError, match=message):
        build(data, **options)


def test_copies_are_not_replicates():
    data = simulated()
    copies = medians(data)[data.samples["cell_type"]].set_axis(data.values.columns, axis=1)
    with pytest.raises(InputError, match="identical"):
        build(replace(data, values=copies))

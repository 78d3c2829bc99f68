from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from cellbasis.analysis.stats.combat import combat, correct_batches
from cellbasis.core.messages import InputError
from simulated_sorted import dataset, reference, true_profiles
from support import ROOT

PROFILES = true_profiles()[["CD4 T cell", "monocyte", "neutrophil"]] * 20


def from_r(name):
    return pd.read_csv(ROOT / f"tests/r/combat/{name}.tsv", sep="\t", index_col=0)


def mean_logs(data, cell_type):
    return np.log2(data.values.loc[:, data.samples["cell_type"] == cell_type]).mean(axis=1)


@pytest.mark.parametrize("name", ["expected", "batch_of_one"])
def test_matches_sva(name):
    expected = from_r(name)
    batches, types, _ = np.array([sample.split(".") for sample in expected]).T
    np.testing.assert_allclose(
        combat(from_r("input")[expected.columns].to_numpy(), batches, types), expected, atol=1e-5
    )


def test_across_datasets_platform_effects_go_and_cell_types_stay():
    first = dataset(PROFILES.iloc[:, :2], 10, seed=1, platform=1)
    second = dataset(PROFILES.iloc[50:, 1:], 10, seed=2, platform=1)
    one, other = correct_batches(reference(one=first, other=second), "dataset").datasets.values()
    assert list(one.values.index) == list(PROFILES.index[50:])
    assert (mean_logs(first, "monocyte") - mean_logs(second, "monocyte")).std() > 1
    assert (mean_logs(one, "monocyte") - mean_logs(other, "monocyte")).std() < 0.1
    truth = np.log2(PROFILES["neutrophil"] / PROFILES["CD4 T cell"])
    assert (mean_logs(other, "neutrophil") - mean_logs(one, "CD4 T cell") - truth).std() < 0.25


def test_a_column_that_varies_in_a_dataset_is_corrected_there_alone():
    data, untouched = dataset(PROFILES, 8), dataset(PROFILES, seed=3)
    late = np.arange(24) % 2 == 1
    gains = 2 ** np.random.default_rng(5).normal(0, 1, (len(PROFILES), 1))
    data = replace(data, values=data.values * gains**late, samples=data.samples.assign(Run=np.where(late, "2", "1")))
    corrected = correct_batches(reference(runs=data, plain=untouched), "run").datasets
    logs = np.log2(corrected["runs"].values)
    assert (logs.loc[:, late].mean(axis=1) - logs.loc[:, ~late].mean(axis=1)).std() < 0.1
    assert corrected["plain"] is untouched


def test_refusals():
    whole, apart = dataset(PROFILES.iloc[:, :2]), dataset(PROFILES.iloc[:, 2:])
    partly = replace(whole, samples=whole.samples.assign(run=["1", "2"] * 3 + ["1", None]))
    for datasets, column, cause in (
        (
            {"a": whole, "b": whole, "c": apart},
            "dataset",
            r"confounded with cell type: the samples of c \(neutrophil\)",
        ),
        ({"a": whole}, "cell_type", "confounded"),
        ({"a": whole}, "dataset", "one batch"),
        ({"a": partly}, "lane", "no.*column 'lane'.*dataset, run"),
        ({"a": partly}, "run", "s7 have no run"),
        ({"a": whole.select(["s0"]), "b": whole.select(["s1", "s7"])}, "dataset", "too few samples"),
    ):
        with pytest.raises(InputError, match=f"(?i){cause}"):
            correct_batches(reference(**datasets), column)

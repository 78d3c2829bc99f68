from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cellbasis.analysis.qc.checks import check
from cellbasis.analysis.qc.repeats import find_repeats
from cellbasis.core.celltypes import CellTypeTree
from cellbasis.core.expression import Expression
from cellbasis.ingest.options import ReadOptions
from cellbasis.ingest.reading.expression import read_expression
from cellbasis.ingest.sheets.labels import label_samples
from cellbasis.ingest.sheets.samples import attach_samples
from simulated_sorted import dataset, true_profiles
from support import DATA, needs_shared

PROFILES = true_profiles(effect=5)[["CD4 T cell", "naive B cell", "monocyte"]]


@cache
def real(name, unit="counts", log="none"):
    folder = DATA / "sorted" / name
    data = read_expression(folder / "expression.tsv.gz", ReadOptions(unit=unit, log=log))
    return label_samples(attach_samples(data, folder / "samples.tsv"), CellTypeTree.builtin()).by_gene()


def renamed(data, names):
    return Expression(data.values.set_axis(names, axis=1), data.unit, data.samples.set_axis(names))


def with_sample(data, sample, values):
    return replace(data, values=data.values.assign(**{sample: values}))


def pairs(**datasets):
    return find_repeats(datasets).iloc[:, :4].to_numpy().tolist()


def findings(data):
    table = check({"only": data}, CellTypeTree.builtin(), ["only"]).table
    return {row.sample: (row.finding, row.resembles) for row in table.itertuples()}


@settings(max_examples=20)
@given(st.integers(0, 999), st.sampled_from([0, 0.002, 0.03, 0.3, 1]), st.sampled_from([0, 1]), st.integers(2, 5))
def test_true_replicates_are_never_repeats(seed, noise, platform, replicates):
    sets = {f"d{at}": dataset(PROFILES, replicates, seed=seed + at, noise=noise, platform=platform) for at in range(3)}
    assert not pairs(**sets)


def test_one_sample_of_each_type_in_two_datasets_is_no_repeat():
    assert not pairs(**{f"d{seed}": dataset(PROFILES, 1, seed=seed, noise=0.02, platform=1) for seed in range(3)})


def test_a_copy_is_found_despite_scale_rounding_and_missing_genes():
    first, second = dataset(PROFILES), dataset(PROFILES.iloc[::2], seed=1)
    second = with_sample(second, "s5", (first.values["s6"] * 3).round(2).mask(lambda values: values > 3000))
    assert find_repeats({"a": first, "b": second}).to_numpy().tolist() == [["b", "s5", "a", "s6", "same values"]]


def test_a_copy_inside_a_dataset_is_found_under_any_label():
    data = dataset(PROFILES)
    data = with_sample(with_sample(data, "s1", data.values["s0"]), "s9", data.values["s0"])
    assert pairs(a=data) == [["a", "s1", "a", "s0"], ["a", "s9", "a", "s0"]]


def test_a_copy_of_the_only_sample_is_found():
    data = dataset(PROFILES).select(["s0"])
    assert pairs(a=data, b=data) == [["b", "s0", "a", "s0"]]


def test_a_third_copy_points_at_the_first():
    data = dataset(PROFILES)
    repeats = find_repeats({"a": data, "b": data, "c": data})
    assert (len(repeats), set(repeats["same_as_dataset"])) == (24, {"a"})


def test_libraries_quantified_again_are_found():
    data, rng = dataset(PROFILES), np.random.default_rng(9)
    again = data.values * 2 ** (rng.normal(0, 1, (len(PROFILES), 1)) + rng.normal(0, 0.04, data.values.shape))
    assert pairs(a=data, b=replace(data, values=again)) == [["b", name, "a", name] for name in data.values]


def test_accessions():
    first = renamed(dataset(PROFILES, 1), ["GSM1001.CEL", "GSM1002", "SRR1000003"])
    second = dataset(PROFILES, 1, seed=1)
    second = replace(second, samples=second.samples.assign(GSM=["gsm1001", "GSM10020", None]))
    assert pairs(a=first, b=second) == [["b", "s0", "a", "GSM1001.CEL"]]
    assert not pairs(single_cell=replace(second, samples=second.samples.assign(GSM="GSM1001")))


def test_a_sample_that_is_set_aside_is_no_original():
    data = dataset(PROFILES)
    aside = replace(
        data, samples=data.samples.assign(cell_type=data.samples["cell_type"].mask(lambda t: t.index == "s0"))
    )
    assert "s0" not in {sample for _, sample, *_ in pairs(a=aside, b=data)}


def test_wrong_labels_impure_sorts_and_empty_samples():
    data = dataset(PROFILES, 6)
    assert not findings(data)
    fresh = dataset(PROFILES, 1, seed=4).values
    data = with_sample(with_sample(data, "s0", fresh["s1"]), "s6", 0.7 * data.values["s6"] + 0.3 * fresh["s2"])
    assert findings(with_sample(data, "s17", 0.0)) == {
        "s0": ("other_type", "naive B cell"),
        "s6": ("impure", "monocyte"),
        "s17": ("empty", ""),
    }


@pytest.mark.parametrize("value", [0.0, 1.0, np.nan])
def test_a_dataset_with_no_signal(value):
    data = dataset(PROFILES, 1)
    assert set(findings(replace(data, values=data.values * 0 + value)).values()) == {("empty", "")}


@needs_shared
def test_fantom5s_doubtful_cd8_sample():
    assert findings(real("fantom5_cage", "umi"))["CNhs11956"] == ("other_type", "NK cell")


@needs_shared
def test_dices_memory_cells_look_like_tregs():
    found = findings(real("dice_subset", "tpm", "2"))
    assert set(found.values()) == {("other_type", "regulatory T cell")}
    assert len(found) == 10 and all("memory" in sample for sample in found)


@needs_shared
def test_the_linsley_recount_is_found_in_either_order_and_from_either_side():
    original, recount = real("linsley_gse60424"), real("linsley_gse60424_recount")
    forward = find_repeats({"original": original, "recount": recount})
    backward = find_repeats({"recount": recount, "original": original})
    assert list(forward["sample"]) == list(recount.values.columns)
    assert sorted(forward["same_as_sample"]) == sorted(backward["sample"])
    # Runs and libraries were numbered in one order, and the donors agree across the cell types.
    matched = original.samples.loc[forward.sort_values("sample")["same_as_sample"]]
    assert matched.index.is_monotonic_increasing and matched["donor"].nunique() == 4
    assert list(original.samples.loc[forward["same_as_sample"], "label"]) == list(recount.samples["label"])
    summary = check({"original": original, "recount": recount}, CellTypeTree.builtin(), ["original"]).tables["summary"]
    assert summary[["other_type", "repeat"]].to_numpy().tolist() == [[0, 28]]


@needs_shared
def test_real_replicates_raise_no_alarm_even_when_split_into_two_datasets():
    data = real("hoek_gse64655")
    assert not findings(data)
    assert not pairs(a=data.select(data.samples.index[::2]), b=data.select(data.samples.index[1::2]))


@needs_shared
def test_a_dataset_of_one_type_is_checked_by_markers():
    data = real("hoek_gse64655")
    types = data.samples["cell_type"]
    b_cells, monocytes = (data.select(types.index[types == name]) for name in ("B cell", "monocyte"))
    assert not findings(b_cells)
    mislabelled = replace(b_cells, samples=pd.DataFrame({"cell_type": "NK cell"}, b_cells.samples.index))
    assert list(findings(mislabelled).values()) == [("other_type", "B cell")] * 8
    mixed = replace(b_cells, values=b_cells.values + monocytes.values.to_numpy())
    assert list(findings(mixed).values()) == [("impure", "monocyte")] * 8

"""Scale and unit, inferred from real data and checked against what its source says."""

import json
from functools import cache

import numpy as np
import pandas as pd
import pytest

from cellbasis.core.biology import HUMAN
from cellbasis.core.messages import InputError
from cellbasis.ingest.options import ReadOptions
from cellbasis.ingest.reading.annotation import read_annotation
from cellbasis.ingest.reading.expression import examine, read_expression
from cellbasis.ingest.reading.scale import SCALE_NAMES
from real_tables import shared_table, small_cohort, til10
from support import DATA, needs_shared

pytestmark = needs_shared
# One or two of each platform, unit and scale.
COHORTS = "blood_gse13015 blood_gse28623 blood_gse30550 finotello_gse107572 linsley_gse60424 pbmc_gse59635"
COHORTS += " newman_gse127813 newman_gse65135_lymphoma tissue_gastric_gse62254 tissue_hpa"
SORTED = "allantaz_gse28490_subset dice_subset dillmcfarland_eosinophils dillmcfarland_pdc_asthma fantom5_cage"
SORTED += " kang_gse96583_single_cell linsley_gse60424 means_jeffrey_gse3982 torang_t_helper"
FOLDERS = [f"cohorts/{name}" for name in COHORTS.split()] + [f"sorted/{name}" for name in SORTED.split()]

UNITS = {
    "UMI counts": None,  # whole numbers that do not grow with length could be several things
    "renormalised": None,
    "log2(TPM": None,  # a selection of genes
    "voom": "cpm",
    "CAGE": None,  # multiples of one read, which hardly grow with length
    "length-normalised": "fpkm",
    "count-like": "fpkm",  # its values do not grow with gene length
    "TPM": "tpm",
    "CPM": "cpm",
    "counts": "counts",
    "intensity": "intensity",
    "signal": "intensity",
}


@cache
def gpl570():
    return (
        read_annotation(DATA / "annotation/GPL570_probe_to_gene.tsv.gz")
        .reset_index()
        .set_axis(["probe", "gene"], axis=1)
    )


@pytest.mark.parametrize("folder", FOLDERS)
def test_real_tables_load_as_their_sources_describe(folder):
    about = json.loads((DATA / folder / "about.json").read_text())
    options = ReadOptions(annotation=gpl570() if "probe" in about.get("feature_id", "") else None)
    expression, found = examine(DATA / folder / "expression.tsv.gz", options)
    assert expression.values.shape[1] == about["n_samples"]
    assert found["scale"] == next((scale for scale in ("log2", "log10") if scale in about["unit"]), "linear")
    assert found["offset"] == ("+1" in about["unit"])
    assert expression.unit == next(unit for words, unit in UNITS.items() if words in about["unit"])


def tpm():
    return shared_table("cohorts/hoek_gse64655").iloc[:, :2]


def whole_blood():
    return shared_table("cohorts/newman_gse127813").iloc[:, :4]


def counts():
    return shared_table("sorted/hoek_gse64655").iloc[:, ::24]


def array():
    return shared_table("cohorts/blood_gse13015").iloc[:, :2]


def estimated_counts():
    return tpm().mul(HUMAN.genes.lengths.reindex(tpm().index) / 100, axis=0).dropna()


def per_million(table):
    return table / table.sum() * 1e6


INFERRED = {
    "CPM": (lambda: per_million(counts()), "cpm", "none"),
    "CPM of estimated counts": (lambda: per_million(estimated_counts()), "cpm", "none"),
    "estimated counts": (estimated_counts, "counts", "none"),
    "filtered, normalised counts": (lambda: counts()[counts().min(axis=1) > 10] * [0.83, 1.21], "counts", "none"),
    "FPKM": (lambda: tpm() * [0.4, 0.5], "fpkm", "none"),
    "intensities that sum to a million": (
        lambda: per_million(shared_table("cohorts/newman_gse65133").iloc[:, :2]),
        "intensity",
        "none",
    ),
    "the same, filtered like TPM": (lambda: per_million(array()), None, "none"),
    "log2 TPM": (lambda: np.log2(tpm() + 1), "tpm", "2"),
    "ln TPM": (lambda: np.log1p(tpm()), "tpm", "e"),
    "log10 TPM": (lambda: np.log10(tpm() + 1), "tpm", "10"),
    "log2 counts": (lambda: np.log2(counts() + 1).round(4), "counts", "2"),
    "ln counts": (lambda: np.log1p(counts()), "counts", "e"),
    "ln of deep, normalised counts": (lambda: np.log1p(counts() * 3.1416), "counts", "e"),
    "TPM that grows with length, rounded": (lambda: whole_blood().round(2), "tpm", "none"),
    "the same, filtered": (lambda: whole_blood()[whole_blood().min(axis=1) > 1], None, "none"),
    "a real filtered table": (lambda: shared_table("more/cohorts/cmipb_2023_filtered").iloc[:, :4], None, "none"),
    "3′ tags": (lambda: (5 * tpm()).round(), None, "none"),
    "log10 of markers": (lambda: np.log10(small_cohort() + 1), None, "10"),
    "markers alone": (small_cohort, None, "none"),
    "counts of markers alone": (lambda: counts()[counts().index.isin(til10().index)], "counts", "none"),
}


@pytest.mark.parametrize("case", INFERRED)
def test_inferred_and_said(case):
    make, unit, log = INFERRED[case]
    expression, found = examine(make(), ReadOptions())
    assert (expression.unit, found["scale"]) == (unit, SCALE_NAMES[log])
    assert (f"Inferred the unit {unit}" if unit else "unit is not known") in " ".join(expression.notes)


@pytest.mark.parametrize("folder", FOLDERS[:6])
def test_a_table_is_read_back_from_any_logarithm_or_asked_about(folder):
    table = read_expression(DATA / folder / "expression.tsv.gz").values.iloc[:, :3]
    table = table[~table.index.duplicated()]
    normalised = table / table.sum() * 1e4
    np.testing.assert_allclose(read_expression(np.log1p(normalised)).values, normalised, rtol=1e-6, atol=1e-9)
    for base in (2, np.e, 10):
        try:
            values = read_expression(np.log1p(table) / np.log(base)).values
        except InputError as question:
            assert base != 2 and "Give it with `log`" in str(question)
        else:
            np.testing.assert_allclose(values, table, atol=1.001)  # arrays keep the offset


def with_stray(table, value):
    table = table.copy()
    table.iloc[5, 1] = value
    return table


def standardised(table, axis):
    return table.sub(table.mean(axis=axis), axis=1 - axis).div(table.std(axis=axis), axis=1 - axis).dropna()


def log_array():
    return shared_table("cohorts/pbmc_gse59635").iloc[:, :4]


REFUSED = {
    "ln of an array": (lambda: np.log(array()), {}, "Give it with `log`"),
    "square roots": (lambda: np.sqrt(tpm()), {}, "square roots"),
    "a stray value": (lambda: with_stray(log_array(), 5000), {}, "is 5000 in SUB.*Correct that value"),
    "a small stray value": (lambda: with_stray(log_array(), 60), {"log": "2"}, "is 60 in SUB.*Correct that value"),
    "a stray value among markers": (lambda: with_stray(np.log2(small_cohort() + 1), 900), {"log": "2"}, "is 900"),
    "logs declared linear": (log_array, {"log": "none"}, "look like logarithms"),
    "logs of markers declared linear": (lambda: np.log2(small_cohort() + 1), {"log": "none"}, "look like logarithms"),
    "linear declared log2": (array, {"log": "2"}, "too large for log2.*log='none'"),
    "log2 declared log10": (log_array, {"log": "10"}, "too large for log10.*log='none'"),
    "log10 declared log2": (lambda: np.log10(array()), {"log": "2"}, "Check `log`"),
    "ln declared log2": (lambda: np.log1p(tpm()), {"log": "2"}, "log='e'"),
    "one logged sample": (lambda: array().assign(odd=np.log2(array().iloc[:, 0])), {}, "odd look like logarithms"),
    "counts declared TPM": (counts, {"unit": "tpm"}, "not tpm.*unit='counts'"),
    "estimated counts declared TPM": (estimated_counts, {"unit": "tpm"}, "not tpm.*unit='counts'"),
    "counts declared intensities": (counts, {"unit": "intensity"}, "not intensity"),
    "an array declared TPM": (array, {"unit": "tpm"}, "not tpm.*unit='intensity'"),
    "negative TPM": (lambda: with_stray(small_cohort(), -3), {"unit": "tpm"}, "is -3 in HD30.*cannot be negative"),
    "z-scores of genes": (lambda: standardised(log_array(), 1), {"log": "none"}, "z-scores"),
    "z-scores of samples": (lambda: standardised(log_array(), 0), {"log": "10"}, "z-scores"),
    "centred linear values": (lambda: small_cohort().sub(small_cohort().mean(axis=1), axis=0), {}, "z-scores"),
    "ratios": (lambda: log_array().iloc[:, 1:].sub(log_array().iloc[:, 0], axis=0), {"log": "2"}, "ratios"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_contradicted_or_in_doubt(case):
    make, options, message = REFUSED[case]
    with pytest.raises(InputError, match=message):
        read_expression(make(), ReadOptions(**options))


@pytest.mark.parametrize("unit", ["tpm", "cpm", "counts", "intensity"])
def test_a_sum_of_a_million_contradicts_no_unit(unit):
    expression = read_expression(tpm(), ReadOptions(unit=unit))
    assert expression.unit == unit
    assert any("look like tpm" in note for note in expression.notes) == (unit in ("cpm", "counts"))


@pytest.mark.parametrize("scale", [1e-6, 1e-3, 0.02, 1, 1e4])
def test_markers_alone_may_have_any_scale(scale):
    table = small_cohort() * scale
    pd.testing.assert_frame_equal(read_expression(table, ReadOptions(unit="tpm", log="none")).values, table)


def test_simulated_values_may_have_any_shape():
    table = pd.DataFrame(np.random.default_rng(0).uniform(2, 14, (3000, 3)), columns=list("abc")).rename("sim{}".format)
    assert np.array_equal(read_expression(table, ReadOptions(unit="tpm", log="none")).values, table)
    with pytest.raises(InputError, match="Give it with `log`"):
        read_expression(table)

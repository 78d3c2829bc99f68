"""Real cohorts in the forms that people pass around, by a check that shares no code with cellbasis."""

import importlib
from functools import cache

import numpy as np
import pandas as pd
import pytest

import cellbasis
from support import DATA, SHARED, needs_shared

pytestmark = needs_shared


@pytest.fixture(scope="module")
def forms():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(SHARED / "tools")
        patch.setattr("sys.dont_write_bytecode", True)
        return importlib.import_module("forms")


@cache
def tpm_of(cohort):
    table = pd.read_csv(DATA / "cohorts" / cohort / "expression.tsv.gz", sep="\t", index_col=0, converters={0: str})
    return table.groupby(level=0).sum()


@pytest.mark.parametrize("cohort", ["finotello_gse107572", "hoek_gse64655", "monaco_s13_rnaseq", "newman_gse127813"])
def test_every_form_keeps_its_result_or_says_why_not(forms, cohort):
    tpm = tpm_of(cohort)
    assert forms.failures(tpm, forms.ordinary(tpm), forms.damaged(tpm)) == []


def test_a_filter_on_the_mean_is_allowed_for_or_flagged(forms):
    tpm = tpm_of("linsley_gse60424")
    tpm = tpm / tpm.sum() * 1e6
    cut = {f"mean TPM above {level}": tpm[tpm.mean(axis=1) > level] for level in (1, 5, 15, 20)}
    assert forms.failures(tpm, dict(list(cut.items())[:2]), dict(list(cut.items())[2:])) == []
    assert cellbasis.deconvolve(cut["mean TPM above 15"], permutations=0)["fit_flags"].str.contains("few_genes").all()


def test_further_forms(forms):
    tpm = tpm_of("monaco_s13_rnaseq").iloc[:, :3]
    counts = forms.reads(tpm, 2e7)
    cpm = counts / counts.sum() * 1e6
    # The closed form of a variance-stabilising transformation, for a dispersion of 0.05 + 3 / mean.
    stabilised = np.log2((4 + 0.1 * counts + 2 * np.sqrt(0.05 * counts * (4 + 0.05 * counts))) / 0.2)
    with_globin = tpm.copy()
    with_globin.loc[["HBA1", "HBA2", "HBB"]] = 1e6
    further = {
        "variance-stabilised counts": stabilised,
        "log2 of filtered, TMM-scaled CPM": np.log2((cpm * [0.85, 1, 1.2])[cpm.mean(axis=1) > 1] + 0.5),
        "natural logs of normalised counts": np.log1p(counts * [0.8, 1.1, 1.3]),
        "log2(FPKM + 5)": np.log2(0.6 * tpm + 5),
        "three quarters globin": with_globin / with_globin.sum() * 1e6,
    }
    assert forms.failures(tpm, further, {}) == []

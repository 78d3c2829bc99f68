"""Absent genes that were filled in with zeros count as absent, and true zeros stay."""

import numpy as np
import pandas as pd
import pytest

from cellbasis.core.biology import HUMAN
from cellbasis.core.messages import of_kind
from cellbasis.ingest.options import ReadOptions
from cellbasis.ingest.reading.expression import read_expression
from real_tables import shared_table
from support import DATA, needs_shared

pytestmark = needs_shared


def tpm():
    table = shared_table("cohorts/hoek_gse64655").iloc[:, :6]
    return table[table.index.isin(HUMAN.genes.lengths.index)]


ABSENT = {
    "at random": lambda table: np.random.default_rng(0).random(len(table)) < 0.05,
    "from another platform": lambda table: ~table.index.isin(shared_table("cohorts/pbmc_gse59635").index),
    "by a filter": lambda table: (table.mean(axis=1) < 1).to_numpy(),
}


@pytest.mark.parametrize(
    ("how", "filled"), [(how, count) for how in ABSENT for count in (6, 3, 1) if (how, count) != ("by a filter", 1)]
)
@pytest.mark.parametrize("log", ["none", "2"])
def test_the_filled_batch_lacks_those_genes_and_the_other_is_untouched(how, filled, log):
    table = tpm().copy()
    absent = ABSENT[how](table)
    table.iloc[absent, :filled] = 0
    expression = read_expression(np.log2(table + 0.01) if log == "2" else table, ReadOptions(log=log))
    assert expression.values.iloc[absent, :filled].isna().all(axis=None)
    assert not (expression.values.isna() & (table > 0)).any(axis=None)
    assert expression.values.iloc[:, filled:].notna().all(axis=None)
    assert of_kind(expression.notes, "filled_zeros")[0].fields["samples"] == list(table)[:filled]


@pytest.mark.parametrize("reads", [3e3, 1e5, 3e6])
@pytest.mark.parametrize("samples", [[0], [0, 0], [0, 1, 2]], ids=["one", "copies", "several"])
def test_the_zeros_of_shallow_samples_are_measurements(reads, samples):
    lengths = HUMAN.genes.lengths[tpm().index]
    rates = tpm().mul(lengths, axis=0)
    counts = pd.DataFrame(np.random.default_rng(0).poisson(rates / rates.sum() * reads), rates.index)
    counts = counts.iloc[:, samples].set_axis(list("abc")[: len(samples)], axis=1)
    for table in (counts, counts.div(lengths, axis=0) * 1e6):
        assert read_expression(table).values.notna().all(axis=None)


@pytest.mark.parametrize("cohort", ["hoek_gse64655", "newman_gse127813"])
@pytest.mark.parametrize("log", ["none", "2"])
def test_samples_that_were_simulated_from_one_library_keep_its_zeros(cohort, log):
    table = shared_table(f"cohorts/{cohort}").iloc[:, [0, 0, 0, 1, 1]].set_axis(list("abcde"), axis=1)
    table = table * np.random.default_rng(0).lognormal(0, 0.2, table.shape)
    expression = read_expression(np.log2(table + 1) if log == "2" else table, ReadOptions(log=log))
    assert expression.values.notna().all(axis=None)


def test_a_merged_table():
    expression = read_expression(DATA / "cases/zero-filled-genes/merged.tsv.gz")
    assert expression.values.loc["A1BG"].isna().tolist() == [False] * 3 + [True] * 3

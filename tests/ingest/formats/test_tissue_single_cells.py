"""Single cells as labs save them: each form must sum to the same samples as the raw counts."""

import anndata
import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_matrix

from cellbasis.core.errors import InputError
from cellbasis.ingest.options import ReadOptions
from cellbasis.ingest.reading.expression import read_expression

GENES = pd.DataFrame(index=["CD3E", "CD19", "CD14", "COL1A2", "EPCAM", "ACTB"])
COUNTS = np.random.default_rng(0).poisson(2.0, (60, len(GENES))).astype(float)
NORMALISED = COUNTS / COUNTS.sum(axis=1, keepdims=True) * 1e4
BY = ReadOptions(sum_by=("who", "mine"))


def cells(values, **parts):
    obs = {"who": ["a"] * 30 + ["b"] * 30, "mine": ["Mac", "Fib"] * 30, "leiden": ["0", "1"] * 30}
    table = pd.DataFrame(obs, index=[f"cell{number}" for number in range(60)])
    return anndata.AnnData(values, table, GENES, **parts)


def first_sum(data, options=BY):
    return read_expression(data, options).values.loc[GENES.index, "a|Mac"].to_numpy()


def test_counts_are_taken_from_wherever_holds_the_most_genes():
    in_a_layer = cells(np.log1p(NORMALISED), layers={"raw_counts": csr_matrix(COUNTS)})
    cut_to_variable_genes = cells(COUNTS)
    cut_to_variable_genes.raw = cut_to_variable_genes
    for data in (in_a_layer, cut_to_variable_genes[:, :3].copy()):
        np.testing.assert_array_equal(first_sum(data), COUNTS[:30:2].sum(axis=0))


def test_log_normalised_cells_are_summed_on_a_linear_scale():
    scaled = cells(csr_matrix(np.log1p(NORMALISED)))
    scaled.raw = scaled.copy()
    scaled.X = COUNTS - 2.5
    np.testing.assert_allclose(first_sum(scaled), NORMALISED[:30:2].sum(axis=0))
    recorded = cells(np.log2(1.5 * COUNTS + 1), uns={"log1p": {"base": 2}})
    np.testing.assert_allclose(first_sum(recorded), 1.5 * COUNTS[:30:2].sum(axis=0))


def test_a_log_that_nothing_proves_is_refused():
    with pytest.raises(InputError, match="no raw counts"):
        first_sum(cells(np.log2(1.5 * COUNTS + 1)))


def test_the_named_columns_give_donor_and_type_unless_they_only_number_clusters():
    data = cells(COUNTS)
    data.obs["cell_type"] = ["myeloid", "stroma"] * 30
    named = read_expression(data, BY).samples
    assert named[["donor", "cell_type"]].to_numpy().tolist() == [["a", "Fib"], ["a", "Mac"], ["b", "Fib"], ["b", "Mac"]]
    numbered = read_expression(data, ReadOptions(sum_by=("who", "leiden"))).samples
    assert set(numbered["cell_type"]) == {"myeloid", "stroma"}

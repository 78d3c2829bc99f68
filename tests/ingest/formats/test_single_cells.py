"""Single cells as labs save them: each form must sum to the same samples as the raw counts."""

import shutil
from pathlib import Path

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
from anndata.io import write_elem
from scipy.io import mmread
from scipy.sparse import csc_matrix, csr_matrix

import cellbasis
from cellbasis.core.biology import HUMAN
from cellbasis.core.messages import InputError
from cellbasis.ingest.formats import r_parser
from cellbasis.ingest.options import ReadOptions
from cellbasis.ingest.reading.expression import read_expression
from support import DATA, needs_shared

SAVED, REAL = Path(__file__).with_name("r"), DATA / "single_cell"
GENES = pd.DataFrame(index=["CD3E", "CD19", "CD14", "COL1A2", "EPCAM", "ACTB"])
COUNTS = np.random.default_rng(0).poisson(2.0, (60, len(GENES))).astype(float)
NORMALISED = COUNTS / COUNTS.sum(axis=1, keepdims=True) * 1e4
BY = ReadOptions(sum_by=("who", "mine"))


def cells(values, **parts):
    obs = {"who": ["a"] * 30 + ["b"] * 30, "mine": ["Mac", "Fib"] * 30, "leiden": ["0", "1"] * 30}
    table = pd.DataFrame(obs, index=[f"cell{number}" for number in range(60)])
    return anndata.AnnData(values, table, GENES, **parts)


def write(data, path):
    """anndata cannot yet write the text of pandas 3."""
    with h5py.File(path, "w") as content:
        write_elem(content, "X", data.X)
        for part, table in (("obs", data.obs), ("var", data.var)):
            write_elem(content, part, table.astype(object).set_axis(table.index.astype(object)))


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


def test_a_missing_value_leaves_its_sum_missing():
    values = COUNTS.copy()
    values[0, 0] = np.nan
    np.testing.assert_array_equal(first_sum(cells(values)), values[:30:2].sum(axis=0))


def test_a_sheet_may_describe_the_sums():
    sheet = pd.DataFrame({"sample": ["b", "a"], "arm": ["ill", "well"]})
    summed = read_expression(cells(COUNTS), ReadOptions(sum_by=("who",), samples=sheet))
    assert summed.samples["arm"].to_dict() == {"a": "well", "b": "ill"}


@pytest.fixture
def small_blocks(monkeypatch):
    """So that a few cells take the ways of an atlas."""
    monkeypatch.setattr("cellbasis.ingest.formats.cells.BLOCK_VALUES", 7)
    monkeypatch.setattr("cellbasis.ingest.text.matrix.BLOCK_CELLS", 100)
    monkeypatch.setattr(r_parser, "LONG_VECTOR", 5)


@pytest.mark.parametrize("layout", [np.asarray, csr_matrix, csc_matrix])
def test_h5ad_is_read_a_block_at_a_time(layout, small_blocks):
    write(cells(layout(COUNTS)), "cells.h5ad")
    np.testing.assert_array_equal(first_sum("cells.h5ad"), COUNTS[:30:2].sum(axis=0))
    np.testing.assert_array_equal(first_sum(anndata.read_h5ad("cells.h5ad", backed="r")), COUNTS[:30:2].sum(axis=0))


@pytest.mark.parametrize("is_turned", [False, True])
@pytest.mark.parametrize(("log", "scale"), [(None, np.asarray), ("2", lambda counts: np.log2(counts + 1))])
def test_a_text_table_with_labels(is_turned, log, scale, small_blocks):
    data, more = cells(COUNTS), dict.fromkeys(["CD4", "CD8A", "LYZ", "NKG7"], 0)
    table = data.to_df().assign(**more).apply(scale)
    (table if is_turned else table.T).to_csv("cells.csv")
    data.obs[::-1].to_csv("labels.csv")
    options = ReadOptions(sum_by=BY.sum_by, samples="labels.csv", log=log)
    np.testing.assert_allclose(first_sum("cells.csv", options), COUNTS[:30:2].sum(axis=0))


@pytest.mark.parametrize("name", ["Seurat_3", "Seurat_5", "Seurat_5_split"])
def test_seurat_gives_the_counts_of_its_rna_by_identity(name, small_blocks):
    summed = read_expression(SAVED / f"{name}.rds")
    assert summed.values.loc["CD19"].to_dict() == {"a|B": 8, "a|T": 24, "b|B": 12, "b|T": 28}
    assert summed.samples.loc["b|T", ["donor", "cell_type", "n_cells"]].tolist() == ["b", "T", "2"]


def test_seurat_without_counts():
    assert read_expression(SAVED / "Seurat_normalised.rds").values.loc["CD19", "a|B"] == pytest.approx(2 * 2e4 / 21)


UMIS = pd.DataFrame(np.outer(range(1, 7), range(1, 9)) % 9, ["CD3E", "CD19", "CD14", "NKG7", "LYZ", "MS4A1"])
"""The cells of each SingleCellExperiment, which `r/make.R` saved."""


def by_donor_and_type(values):
    return values.T.groupby(np.array(["a|B", "b|B"] * 2 + ["a|T", "b|T"] * 2)).sum().T.to_dict()


@pytest.mark.parametrize("name", ["SingleCellExperiment", "SingleCellExperiment_antibodies"])
def test_a_single_cell_experiment_gives_the_counts_of_its_rna(name, small_blocks):
    summed = read_expression(SAVED / f"{name}.rds")
    assert summed.values.to_dict() == by_donor_and_type(UMIS)
    assert summed.samples.loc["b|T"].to_dict() == {"donor": "b", "cell_type": "T", "n_cells": "2"}


@pytest.mark.parametrize(
    ("name", "table"), [("SingleCellExperiment_normalised", None), ("SingleCellExperiment", "logcounts")]
)
def test_logcounts_are_base_two(name, table):
    summed = read_expression(SAVED / f"{name}.rds", ReadOptions(table_name=table))
    expected = pd.DataFrame(by_donor_and_type(UMIS / UMIS.sum() * UMIS.sum().mean()))
    np.testing.assert_allclose(summed.values, expected)


def test_droplets_have_barcodes_in_a_column_and_antibodies_among_the_genes():
    path = SAVED / "SingleCellExperiment_droplets.rds"
    assert read_expression(path).values.to_dict() == by_donor_and_type(UMIS[:5])
    labels = pd.DataFrame({"barcode": ["ACGTACGTACGTCA-1"], "cell_type": ["NK"]})
    summed = read_expression(path, ReadOptions(samples=labels))
    assert summed.values.to_dict() == {"b|NK": UMIS[1][:5].to_dict()}


@pytest.mark.parametrize("name", ["matrix", "dgCMatrix", "dgTMatrix", "dgRMatrix", "dgeMatrix", "data_frame"])
def test_an_r_matrix_with_labels(name, small_blocks):
    labels = pd.DataFrame({"cell": ["001", "Zoë", "c"], "kind": ["B", "T", "T"]})
    summed = read_expression(SAVED / f"{name}.rds", ReadOptions(sum_by=("kind",), samples=labels))
    assert summed.values.loc["CD19"].to_dict() == {"B": 100, "T": 500}


def test_bulk_samples_that_share_names_are_not_taken_for_cells():
    depths = np.random.default_rng(0).poisson(500, (2000, 60)) * (np.arange(2000) % 5 < 2)[:, None]
    with pytest.raises(InputError, match="duplicate sample names"):
        read_expression(pd.DataFrame(depths, HUMAN.genes.lengths.index[:2000], ["ill", "well"] * 30))


@needs_shared
def test_the_obs_of_bulk_samples_is_their_sheet():
    table = pd.read_csv(DATA / "cohorts/monaco_s13_rnaseq/expression.tsv.gz", sep="\t", index_col=0).T
    obs = pd.DataFrame({"arm": np.resize(["x", "y"], len(table))}, table.index)
    data = anndata.AnnData(table.to_numpy(), obs, pd.DataFrame(index=table.columns))
    write(data, "bulk.h5ad")
    store = cellbasis.Store.init("lab.duckdb")
    estimates = cellbasis.deconvolve(data, store=store)
    recorded = cellbasis.compare(estimates.attrs["run_id"], "arm", store=store)
    for sheet in (data, "bulk.h5ad"):
        np.testing.assert_allclose(cellbasis.compare(estimates, "arm", samples=sheet)["p"], recorded["p"])
    np.testing.assert_allclose(cellbasis.compare(cellbasis.estimate(data), "arm")["p"], recorded["p"])


@needs_shared
def test_a_real_seurat_object_and_the_10x_folder_of_its_cells():
    seurat = read_expression(REAL / "pbmc_small.rda", ReadOptions(sum_by=("groups", "ident"), exact_genes=True))
    assert seurat.samples["n_cells"].astype(int).groupby(seurat.samples["cell_type"]).sum().tolist() == [36, 25, 19]
    assert seurat.values.sum(axis=None) == 19_633  # sum(pbmc_small$nCount_RNA)
    barcodes = (REAL / "cellranger2/barcodes.tsv").read_text().split()
    labels = pd.DataFrame({"Barcode": [name.removesuffix("-1") for name in barcodes], "Graph-based": ["B", "T"] * 40})
    summed = read_expression(REAL / "cellranger2", ReadOptions(samples=labels[:60]))
    counts = mmread(REAL / "cellranger2/matrix.mtx", spmatrix=False).toarray()
    assert summed.values.loc["MS4A1"].to_dict() == {"B": counts[0, :60:2].sum(), "T": counts[0, 1:60:2].sum()}
    assert "Left out 20 cells that have no cell_type." in summed.notes


@needs_shared
def test_antibodies_are_no_genes_and_geo_may_prefix_the_files():
    for path in (REAL / "cellranger3").iterdir():
        shutil.copyfile(path, f"GSM1_{path.name}")
    labels = pd.read_csv("GSM1_barcodes.tsv.gz", names=["barcode"]).assign(cell_type="B")
    for source in (REAL / "cellranger3", "GSM1_matrix.mtx.gz"):
        assert sorted(read_expression(source, ReadOptions(samples=labels)).values["B"]) == [500, 1000, 4110]


@needs_shared
def test_cell_rangers_hdf5():
    with h5py.File(REAL / "filtered_feature_bc_matrix.h5") as content:
        barcodes, bounds = content["matrix/barcodes"].asstr()[:], content["matrix/indptr"][:]
        total = content["matrix/data"][: bounds[100]].sum()
    labels = pd.DataFrame({"barcode": barcodes[:100], "cell_type": "B"})
    assert (
        read_expression(REAL / "filtered_feature_bc_matrix.h5", ReadOptions(samples=labels)).values["B"].sum() == total
    )


@needs_shared
@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        (None, "each cell's labels is given with `samples`"),
        ({"cell": ["s1_ATGCCAGAACGACT-1"], "cell_type": ["B"]}, "names none of the cells. It has s1_ATGCC"),
        ({"cell": ["ATGCCAGAACGACT-1"] * 2, "cell_type": ["B", "T"]}, "several cells called ATGCC"),
    ],
)
def test_labels_that_do_not_fit(labels, cause):
    with pytest.raises(InputError, match=cause):
        read_expression(REAL / "cellranger2", ReadOptions(samples=labels and pd.DataFrame(labels)))


@needs_shared
@pytest.mark.parametrize(("cut", "cause"), [("matrix.mtx", "truncated"), ("genes.tsv", "the files beside it name 239")])
def test_a_10x_file_that_is_cut_short(cut, cause):
    Path("run").mkdir()
    for path in (REAL / "cellranger2").iterdir():
        Path("run", path.name).write_text(
            "".join(path.read_text().splitlines(True)[: -1 if path.name == cut else None])
        )
    with pytest.raises(InputError, match=cause):
        read_expression("run", ReadOptions(samples=pd.DataFrame({"cell": ["ATGCCAGAACGACT-1"], "label": ["B"]})))


@needs_shared
def test_cells_in_text_become_a_dataset():
    store, folder = cellbasis.Store.init("lab.duckdb"), DATA / "cases/sum-by-ignored"
    given = store.dataset.add(folder / "cells.csv", "a", samples=folder / "meta.csv", sum_by=["donor", "cell_type"])
    table, sheet = pd.read_csv(folder / "cells.csv", index_col=0), pd.read_csv(folder / "meta.csv", index_col=0)
    expected = table.loc["RXFP2"].groupby(sheet["donor"] + "|" + sheet["cell_type"]).sum()
    assert (given.n_samples, store.dataset.load("a").values.loc["RXFP2"].to_dict()) == (12, expected.to_dict())
    assert not store.dataset.add(folder / "cells.csv", "b", samples=folder / "meta.csv").added

    headed = DATA / "cases/cibersortx-refsample/refsample.txt"
    store.dataset.add(headed, "c")
    assert store.dataset.show("c").samples["cell_type"].tolist() == ["B cell", "monocyte", "NK cell"]
    numbered = read_expression(pd.read_csv(headed, sep="\t", index_col=0))
    assert numbered.values.loc["RXFP2"].to_dict() == store.dataset.load("c").values.loc["RXFP2"].to_dict()

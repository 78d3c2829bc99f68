"""What R users save. `r/make.R` made the simulated files, with R and Bioconductor."""

import gzip
from pathlib import Path

import pyarrow as pa
import pytest

from cellbasis.core.messages import InputError
from cellbasis.ingest.options import ReadOptions
from cellbasis.ingest.reading.expression import read_expression
from cellbasis.ingest.text.text_table import read_text_table
from support import DATA, needs_shared

SAVED = Path(__file__).with_name("r")
GENES = ["CD3E", "CD19", "CD14", "NKG7", "LYZ", "MS4A1"]
COUNTS = {
    sample: {gene: 100 * row * column for row, gene in enumerate(GENES)}
    for column, sample in enumerate(["001", "Zoë", "c"], 1)
}
SHEET = {
    "group": ["ill", "well", ""],
    "age": ["30", "", "41"],
    "seen": ["2024-02-01", "2024-02-02", "2024-02-03"],
    "fasted": ["TRUE", "FALSE", ""],
}
TABLES = [
    *("matrix", "matrix_ascii", "matrix_version_2", "data_frame", "data_frame_with_gene_column", "DFrame"),
    *("dgCMatrix", "dgTMatrix", "dgRMatrix", "dgeMatrix"),
]
EXPERIMENTS = [
    *("SummarizedExperiment", "RangedSummarizedExperiment", "SummarizedExperiment_with_symbols"),
    *("DGEList", "EList", "ExpressionSet"),
]


@pytest.mark.parametrize("name", [*(f"{name}.rds" for name in TABLES), "workspace.RData"])
def test_a_table(name):
    assert read_expression(SAVED / name).values.to_dict() == COUNTS


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_an_experiment_brings_its_sample_sheet(name):
    expression = read_expression(SAVED / f"{name}.rds")
    assert expression.values.to_dict() == COUNTS
    assert expression.samples[list(SHEET)].to_dict("list") == SHEET
    assert expression.platform == ("GPL1" if name == "ExpressionSet" else None)


@pytest.mark.parametrize("name", ["sheet", "SummarizedExperiment"])
def test_given_as_a_sheet(name):
    assert read_text_table(SAVED / f"{name}.rds").to_dict("list") == {"": list(COUNTS), **SHEET}


@pytest.mark.parametrize(("declared", "unit", "value"), [(None, "tpm", 100 / 7), ("counts", "counts", 100)])
def test_the_assay_follows_the_unit(declared, unit, value):
    expression = read_expression(SAVED / "tximport.rds", ReadOptions(unit=declared))
    assert (expression.unit, expression.values.loc["CD19", "001"]) == (unit, value)


def test_cells_are_summed():
    summed = read_expression(SAVED / "cells.rds", ReadOptions(sum_by=("cell_type",)))
    assert summed.values.loc["CD19"].to_dict() == {"B": 100, "T": 500}


def test_zstandard_as_newer_releases_write():
    Path("z.rds").write_bytes(pa.compress(gzip.decompress((SAVED / "matrix.rds").read_bytes()), "zstd", asbytes=True))
    assert read_expression("z.rds").values.to_dict() == COUNTS


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("two_tables.RData", r"several tables \(counts, sheet\)"),
        ("no_table.rds", "holds no data frame"),
        ("no_names.rds", "no matrix with row and column names"),
    ],
)
def test_an_intact_file_is_not_called_damaged(name, cause):
    with pytest.raises(InputError, match=cause):
        read_expression(SAVED / name)


def test_a_file_that_is_cut_short_is_called_truncated():
    packed = (SAVED / "DGEList.rds").read_bytes()
    for content in (packed[:-20], gzip.decompress(packed)[:-20]):
        Path("cut.rds").write_bytes(content)
        with pytest.raises(InputError, match="truncated"):
            read_expression("cut.rds")


@needs_shared
def test_real_objects():
    folder = DATA / "more/formats"
    nf_core = read_expression(folder / "salmon.merged.gene_counts.rds")
    assert (nf_core.unit, list(nf_core.samples)) == ("tpm", ["files", "names"])
    assert nf_core.values.sum().tolist() == pytest.approx([1e6] * 6, rel=1e-3)
    assert read_expression(folder / "lymphomaRNAseq.rda").species.name == "mouse"
    with pytest.raises(InputError, match=r"probe ids.*hgu95av2"):
        read_expression(folder / "sample.ExpressionSet.rda")
    arrays = read_expression(folder / "sample.ExpressionSet.rda", ReadOptions(exact_genes=True))
    assert (arrays.values.shape, arrays.values.loc["AFFX-MurIL2_at", "A"]) == ((500, 26), 192.742)
    assert arrays.samples.loc["A"].tolist() == ["Female", "Control", "0.75"]

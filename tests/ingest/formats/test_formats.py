"""Real files from GEO, quantifiers, R and single-cell studies."""

import gzip
import json
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from cellbasis.core.biology import HUMAN
from cellbasis.core.messages import InputError
from cellbasis.ingest.formats.geo import read_geo
from cellbasis.ingest.options import ReadOptions
from cellbasis.ingest.reading.annotation import read_annotation
from cellbasis.ingest.reading.basis import read_basis, read_target
from cellbasis.ingest.reading.expression import read_expression
from cellbasis.ingest.reading.inspection import inspect
from cellbasis.output.table_formats import to_json
from real_tables import real_annotation, shared_table, til10
from support import DATA, needs_shared

pytestmark = needs_shared
FORMATS = DATA / "formats"

REFUSED = {
    "GPL96.txt.gz": "platform's annotation",
    "GPL97.annot.gz": "platform's annotation",
    "GSE107011_family.soft.gz": "127 samples, but its table of values is empty",
    "GSE127813_series_matrix.txt.gz": "12 samples, but its table of values is empty",
    "GSE173787_series_matrix.txt.gz": "methylation",
    "GSE42872_series_matrix.txt.gz": "probe ids or another species.*GPL6244",
    "all_aml_train.gct": "probe ids",
    "salmon_gencode_quant.sf.gz": "transcript-to-gene",
    "tx2gene_refseq.csv": "no column of numbers",
}
# The annotation, the unit, the number of samples, and a gene with its value in the first, as the file shows it.
LOADED = {
    "GDS507.soft.gz": ("GPL97.annot.gz", "intensity", 17, "PRPF8", 4254.0),
    "GSE55235_series_matrix.txt.gz": ("GPL96.txt.gz", "intensity", 30, "HSPA6", 224.6),
    "GSM11805.txt.gz": ("GPL96.txt.gz", "intensity", 1, "HSPA6", 134),
    "ReadsPerGene.out.tab": (None, "counts", 1, "DPM1", 0),
    "SRR2753073.htseq-counts.txt": (None, "counts", 1, "DPM1", 105),
    "featureCounts.txt": (None, "counts", 6, "XBP1", 61),
    "kallisto_abundance.tsv": ("tx2gene_refseq.csv", "tpm", 1, "A1BG", 2.76496),
    "salmon_quant.sf": ("tx2gene_refseq.csv", "tpm", 1, "A1BG", 2.78513),
    "rsem.genes.results": (None, "tpm", 1, "A1BG", 2.58),
}


def test_every_file_is_accounted_for():
    assert {path.name for path in FORMATS.iterdir()} == {*REFUSED, *LOADED, "about.json"}


@pytest.mark.parametrize("name", REFUSED)
def test_refused_for_the_right_reason(name):
    path = FORMATS / name
    if "quant" in name:  # its first rows show the same, in a fraction of the time
        with gzip.open(path) as whole:
            path = Path(name)
            path.write_bytes(b"".join(islice(whole, 2000)))
    with pytest.raises(InputError, match=REFUSED[name]):
        read_expression(path)


@pytest.mark.parametrize("name", LOADED)
def test_loaded(name, monkeypatch):
    monkeypatch.setattr("cellbasis.ingest.reading.expression.read_annotation", real_annotation)
    annotation, unit, samples, gene, value = LOADED[name]
    expression = read_expression(FORMATS / name, ReadOptions(annotation=annotation and FORMATS / annotation))
    assert (expression.unit, expression.values.shape[1]) == (unit, samples)
    assert expression.values.loc[[gene]].iloc[0, 0] == value
    if unit == "tpm":
        assert expression.values.sum().item() == pytest.approx(1e6, rel=1e-3)


def test_a_gct_padded_with_tabs():
    expression = read_expression(FORMATS / "all_aml_train.gct", ReadOptions(exact_genes=True))
    assert (expression.values.shape, expression.unit, expression.values.iloc[0, 0]) == ((7129, 38), "intensity", -214)


def test_gct_13_describes_its_samples():
    Path("t.gct").write_text("#1.3\n2\t2\t1\t1\nid\tkind\ta\tb\nsex\tna\tF\tM\nCD3E\t7\t100\t200\nCD19\t8\t300\t40\n")
    expression = read_expression("t.gct")
    assert expression.values.to_dict("list") == {"a": [100, 300], "b": [200, 40]}
    assert expression.samples["sex"].tolist() == ["F", "M"]


def test_the_platform_record_agrees_with_the_table_cut_from_it():
    genes = real_annotation(FORMATS / "GPL96.txt.gz")
    table = pd.read_csv(DATA / "annotation/GPL96_probe_to_gene.tsv.gz", sep="\t", index_col=0)["gene"].fillna("")
    assert genes[table.index.str.upper()].tolist() == table.mask(table.str.contains("///"), "").tolist()


def test_accessions_alone_give_the_genes_that_affymetrix_gives():
    table = pd.read_csv(FORMATS / "GPL96.txt.gz", sep="\t", skiprows=22248, nrows=3000, quoting=3)
    ours = read_annotation(table[["ID", "GB_ACC"]])
    theirs = HUMAN.genes.resolve(real_annotation(FORMATS / "GPL96.txt.gz")[ours.index])
    pairs = [(mine, other) for mine, other in zip(ours, theirs, strict=True) if mine and other]
    assert len(pairs) > 0.6 * len(table)
    assert np.mean([mine == other for mine, other in pairs]) > 0.97


@pytest.mark.parametrize(
    "text",
    [
        "ID\tgene_assignment\np1\tNM_1 // CD3E // x /// ENST1 // CD3E // y\nNA\tNM_2 // CD19 // z\np3\t---\n",
        "Symbol,probe_id\nCD3E,p1\nCD19,NA\nA///B,p3\n",
        "p1\tCD3E\nNA\tCD19\np3\tA\np3\tB\n",
    ],
)
def test_annotation_tables(text):
    Path("a.txt").write_text(text)
    assert read_annotation("a.txt").to_dict() == {"P1": "CD3E", "NA": "CD19", "P3": ""}


def test_sample_records_without_values():
    geo = read_geo(FORMATS / "GSE107011_family.soft.gz")
    assert not geo.value_tables
    assert geo.samples.loc["GSM2859411", ["title", "cell type"]].tolist() == [
        "DZQV_CD8_naive_rep4",
        "Naive CD8 T cells",
    ]


SERIES = """!Series_type\t"Expression profiling by array"
!Sample_geo_accession\t"GSM1"\t"GSM2"
!Sample_platform_id\t"GPL1"\t"GPL1"
!Sample_organism_ch1\t"Homo sapiens"\t"Homo sapiens"
!Sample_channel_count\t"1"\t"1"
!Sample_characteristics_ch1\t"sex: F"\t"time: 10:30"
!Sample_characteristics_ch1\t"time: null"\t""
!series_matrix_table_begin
"ID_REF"\t"GSM1"\t"GSM2"
"CD3E"\t100\tnull
"CD19"\t300\t400
!series_matrix_table_end
"""


def test_ragged_characteristics():
    Path("s.txt").write_text(SERIES)
    expression = read_expression("s.txt")
    assert expression.samples[["sex", "time"]].to_dict("list") == {"sex": ["F", ""], "time": ["", "10:30"]}
    assert expression.platform == "GPL1"
    assert np.isnan(expression.values.loc["CD3E", "GSM2"])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("Homo sapiens", "Danio rerio", "Danio"),
        ('"1"', '"2"', "two-channel"),
        ("!series_matrix_table_end", "", "truncated"),
    ],
)
def test_a_series_that_cannot_be_used(old, new, message):
    Path("s.txt").write_text(SERIES.replace(old, new))
    with pytest.raises(InputError, match=message):
        read_expression("s.txt")


def test_a_family_file_brings_its_own_annotation():
    platform = "^PLATFORM = GPL1\n!platform_table_begin\nID\tGene Symbol\n1\tCD3E\n2\tCD19\n!platform_table_end\n"
    sample = "^SAMPLE = {}\n!Sample_platform_id = GPL1\n!sample_table_begin\nID_REF\tVALUE\n{}!sample_table_end\n"
    Path("f.soft").write_text(
        platform + sample.format("GSM1", "1\t100\n2\t200\n") + sample.format("GSM2", "2\t40\n1\t30\n")
    )
    assert read_expression("f.soft").values.to_dict() == {
        "GSM1": {"CD3E": 100, "CD19": 200},
        "GSM2": {"CD3E": 30, "CD19": 40},
    }


@pytest.mark.parametrize("name", ["kang_gse96583_single_cell", "zheng_10x_sorted_single_cell"])
def test_single_cells_sum_to_the_published_table(name):
    cells = read_expression(DATA / "sorted" / name / "cells.h5ad", ReadOptions(exact_genes=True))
    pd.testing.assert_frame_equal(
        cells.values, shared_table(f"sorted/{name}"), check_like=True, check_dtype=False, rtol=1e-4
    )
    sheet = pd.read_csv(DATA / "sorted" / name / "samples.tsv", sep="\t", dtype=str, index_col=0)
    assert cells.samples["cell_type"].to_dict() == sheet["cell_type"].to_dict()
    assert cells.unit == "umi"


@pytest.mark.parametrize("how", ["link", "storage"])
def test_an_h5ad_may_not_refer_to_other_files(how):
    import h5py

    with h5py.File("cells.h5ad", "w") as content:
        if how == "link":
            content["X"] = h5py.ExternalLink("other.h5", "/X")
        else:
            content.create_dataset("X", (2, 2), "f8", external=[("other.bin", 0, 32)])
    with pytest.raises(InputError, match="held elsewhere"):
        read_expression("cells.h5ad")


def test_single_cells_are_summed_from_counts_and_by_named_columns():
    import anndata

    counts = np.random.default_rng(0).poisson(0.3, (60, 3)).astype(float)
    obs = pd.DataFrame({"cluster": ["x", "y", None] * 20}, index=[f"c{n}" for n in range(60)])
    cells = anndata.AnnData(np.log1p(counts), obs, pd.DataFrame(index=["CD3E", "CD19", "CD14"]))
    with pytest.raises(InputError, match="no raw counts"):
        read_expression(cells, ReadOptions(sum_by=("cluster",)))
    cells.layers["counts"] = counts
    with pytest.raises(InputError, match=r"sum_by.*cluster"):
        read_expression(cells)
    summed = read_expression(cells, ReadOptions(sum_by=("cluster",)))
    assert summed.values["y"].tolist() == counts[1::3].sum(axis=0).tolist()
    assert summed.samples["cell_type"].tolist() == ["x", "y"]


@pytest.mark.parametrize(
    ("upstream", "table"),
    [
        ("immunoStatesMatrix.RData", "immunostates"),
        ("sigmatrixRNAseq.txt", "abis_seq"),
        ("sigmatrixMicro.txt", "abis_microarray"),
    ],
)
def test_the_authors_own_files(upstream, table):
    expected = pd.read_csv(DATA / f"signatures/{table}.tsv", sep="\t", index_col=0)
    pd.testing.assert_frame_equal(read_basis(DATA / "signatures/upstream" / upstream).values, expected, check_like=True)


def test_the_authors_target():
    expected = np.loadtxt(DATA / "signatures/upstream/target.txt")
    assert read_target(DATA / "signatures/upstream/target.txt") == tuple(np.sort(expected))


@pytest.mark.parametrize("name", ["immunostates", "abis_seq", "abis_microarray", "til10", "iris_abbas"])
def test_a_logged_basis_is_refused_and_a_rescaled_one_is_not(name):
    table = pd.read_csv(DATA / f"signatures/{name}.tsv", sep="\t", index_col=0)
    for base in (2, 10):
        with pytest.raises(InputError, match="must be linear"):
            read_basis(np.log1p(table) / np.log(base))
    assert read_basis(table / table.max().max() * 15).values.shape == table.shape


def test_inspect():
    table = shared_table("cohorts/hoek_gse64655").iloc[:, :3]
    table = table.assign(zero=0.0, twin=table.iloc[:, 0], holed=table.iloc[:, 1].mask(table.index == "CD3E"))
    b_markers = til10().index[til10().idxmax(axis=1) == "B.cells"]
    report = inspect(
        np.log2(table.drop(b_markers, errors="ignore") + 1).T, ReadOptions(), lambda _: read_basis(til10())
    )
    assert [report[key] for key in ("layout", "unit", "scale", "offset")] == ["samples in rows", "tpm", "log2", 1]
    assert {row["sample"]: row["problem"] for row in report["bad_samples"]} == {
        "zero": "all zero",
        "twin": "identical to HD30_PBMC_0",
        "holed": "missing values: 1",
    }
    assert [row["cell_type"] for row in report["coverage"] if row["too_few"]] == ["B.cells"]
    assert json.loads(to_json(report))["rows"] == report.rows

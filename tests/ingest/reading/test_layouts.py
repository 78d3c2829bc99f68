"""What analysis tools export beside their samples. The tables are simulated, after each tool's own column names."""

import gzip
import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from cellbasis.core.biology import HUMAN
from cellbasis.core.messages import InputError, Note, of_kind
from cellbasis.ingest.options import ReadOptions
from cellbasis.ingest.reading.annotation import read_annotation
from cellbasis.ingest.reading.expression import read_expression
from support import DATA, needs_shared

CASES = DATA / "cases"
R_FILES = Path(__file__).parent.parent / "formats/r"
GENES = pd.Index(["CD3E", "CD19", "CD14", "NKG7", "LYZ", "MS4A1", "CD8A", "IL7R", "GNLY", "FCGR3B"], name="gene")
RANDOM = np.random.default_rng(0)
VALUES = pd.DataFrame(RANDOM.integers(30, 9000, (len(GENES), 3)).astype(float), GENES, ["s1", "s2", "s3"])


def saved(content):
    Path("table.txt").write_bytes(content.encode() if isinstance(content, str) else content)
    return "table.txt"


def table_of(header, samples=VALUES):
    """A `*` in a name stands for each sample in turn, `=` marks its values, and `'` a column of text."""
    columns = {}
    for group in header.split(";"):
        for sample in samples if "*" in group else [""]:
            for name in group.split(","):
                cells = "OK" if "'" in name else samples[sample] if "=" in name else RANDOM.normal(size=len(GENES))
                columns[name.strip("='").replace("*", sample)] = cells
    return pd.DataFrame(columns, GENES)


BESIDE_SAMPLES = {
    "DESeq2": "baseMean,log2FoldChange,lfcSE,stat,pvalue,padj;=*",
    "DESeq2, shrunken": "=*;baseMean,log2FoldChange,lfcSE,svalue,weight",
    "DESeq": "baseMean,baseMeanA,baseMeanB,foldChange,log2FoldChange,pval,padj;=*",
    "DESeq2, two contrasts": "=*;ill_vs_well.log2FoldChange,ill_vs_well.stat,ill_vs_well.padj,stat_b,pvalue_b",
    "edgeR, exact": "logFC,logCPM,PValue,FDR;=*",
    "edgeR, likelihood ratio": "logFC,logCPM,LR,PValue,FDR;=*",
    "edgeR, quasi-likelihood": "logFC.b,logFC.c,logCPM,F,PValue,FDR;=*",
    "edgeR, treat": "=*;logFC,unshrunk.logFC,logCPM,PValue,FWER",
    "limma": "logFC,AveExpr,t,P.Value,adj.P.Val,B;=*",
    "limma, with intervals": "=*;logFC,CI.L,CI.R,AveExpr,t,P.Value,adj.P.Val,B",
    "limma, as GEO2R orders it": "adj.P.Val,P.Value,t,B,logFC;=*",
    "limma, by contrast": "=*;ill.logFC,ill.t,ill.P.Value,ill.adj.P.Val,ill.B",
    "limma's write.fit": "AveExpr,Coef.ill,t.ill,P.value.ill,F,F.p.value;=*",
    "group means": "=*;mean_ill,well_mean,log2FC,qvalue",
    "a spreadsheet's summaries": "=*;Mean,SD,CV",
    "Cuffdiff, FPKM": "'locus,length,'coverage;=*_FPKM,*_conf_lo,*_conf_hi,'*_status",
    "Cuffdiff, counts": "=*_count,*_count_variance,*_count_uncertainty_var,*_count_dispersion_var,'*_status",
    "GenomeStudio": "=*.AVG_Signal,*.Detection Pval,*.NARRAYS,*.ARRAY_STDEV,*.BEAD_STDERR,*.Avg_NBEADS;GI,PROBE_START",
    "BeadStudio": "MIN_Signal-*,=AVG_Signal-*,MAX_Signal-*,NARRAYS-*,BEAD_STDEV-*,Avg_NBEADS-*,Detection-*",
    "Affymetrix": "=*_Signal,'*_Detection,*_Detection p-value",
    "counts beside TPM": "*_count;=*_TPM;*_fpkm",
    "bare counts beside FPKM": "*;=FPKM.*",
    "HOMER": "'chr,start,end,'strand,Length,Copies;=*",
}


@pytest.mark.parametrize("tool", BESIDE_SAMPLES)
@pytest.mark.parametrize("is_text", [True, False])
def test_only_the_samples_are_read(tool, is_text):
    table = table_of(BESIDE_SAMPLES[tool])
    expression = read_expression(saved(table.to_csv()) if is_text else table)
    pd.testing.assert_frame_equal(expression.values, VALUES)
    assert all(isinstance(note, Note) for note in expression.notes)


@pytest.mark.parametrize(
    "names", [["B", "T", "F"], ["FDR_01", "SD", "Max"], ["a_count", "b_count", "c_TPM"], ["stat1", "z", "Min"]]
)
def test_samples_may_be_called_like_statistics(names):
    assert list(read_expression(VALUES.set_axis(names, axis=1)).values) == names


def test_cell_types_called_b_and_t_survive_beside_a_test():
    samples = VALUES.set_axis(["B", "T", "NK"], axis=1)
    assert list(read_expression(table_of("logFC,logCPM,PValue,FDR;=*", samples)).values) == list(samples)


def test_the_unit_chooses_among_a_samples_measures():
    values = read_expression(table_of("=*_count,*_TPM"), ReadOptions(unit="counts")).values
    pd.testing.assert_frame_equal(values, VALUES)


def test_statistics_alone_are_refused_as_such():
    with pytest.raises(InputError, match=r"holds statistics \(logFC"):
        read_expression(table_of("logFC,AveExpr,t,P.Value,adj.P.Val,B"))


def test_a_cufflinks_sample():
    text = "tracking_id\tgene_short_name\tlocus\tlength\tFPKM\tFPKM_conf_lo\tFPKM_status\n"
    text += "XLOC_1\tCD3E\tx\t-\t41.5\t3\tOK\n"
    expression = read_expression(saved(text))
    assert (expression.values.to_dict(), expression.unit) == ({"table": {"CD3E": 41.5}}, "fpkm")


@pytest.mark.parametrize(
    ("header", "groups"),
    [
        ("Hybridization REF,s1,s2,s3\ngene_id,normalized_count,normalized_count,normalized_count", None),
        ("gene,s1,s2,s3\ngroup,ill,ill,well", ["ill", "ill", "well"]),
        (",ill,ill,well\ngene,s1,s2,s3", None),
        ("group,ill,ill,well\nsample,s1,s2,s3\ngene,,,", None),
        ("gene,ill,ill,well\n,s1,s2,s3", ["ill", "ill", "well"]),
    ],
)
def test_a_header_of_several_rows(header, groups):
    expression = read_expression(saved(header + "\n" + VALUES.to_csv(header=False)))
    pd.testing.assert_frame_equal(expression.values, VALUES)
    assert groups is None or expression.samples["group"].tolist() == groups


@pytest.mark.parametrize("names", ["s1,s1,s1,s2,s2,s2,s3,s3,s3", "s1,,,s2,,,s3,,"])
def test_a_second_row_that_names_each_samples_measures(names):
    body = table_of("raw*,=*,'id*")
    text = f"Hybridization REF,{names}\ngene_id" + ",raw_count,scaled_estimate,transcript_id" * 3 + "\n"
    pd.testing.assert_frame_equal(read_expression(saved(text + body.to_csv(header=False))).values, VALUES)


def test_a_gene_with_text_is_no_second_header():
    with pytest.raises(InputError, match="line 2: CD4 has text"):
        read_expression(saved("gene,s1,s2,s3\nCD4,low,low,low\n" + VALUES.to_csv(header=False)))


def test_genes_in_the_header_may_be_called_like_other_columns():
    table = VALUES.rename({"CD3E": "IDS", "CD19": "MAX", "CD14": "CPM"})
    pd.testing.assert_frame_equal(read_expression(saved(table.T.to_csv())).values, table)


def test_copies_of_a_row_count_once_and_other_rows_of_a_gene_are_summed():
    table = pd.concat([VALUES, VALUES[:3], VALUES[:1], VALUES[1:2] * 2])
    expression = read_expression(table, ReadOptions(unit="counts"))
    pd.testing.assert_frame_equal(expression.values, VALUES.mul([1, 3, *[1] * 8], axis=0))
    assert of_kind(expression.notes, "copied_rows")[0].fields["count"] == 4


@pytest.mark.parametrize(
    "cell",
    [
        "{gene}",
        "NM_1 // RefSeq // Homo sapiens a (b) thing ({gene}), transcript variant 2, mRNA. // chr1 /// "
        "NR_2 // RefSeq // Homo sapiens microRNA 21 (MIR21), microRNA. // chr1",
    ],
)
def test_genes_in_a_spot_id_column(cell):
    rows = "".join(f"p{at}\tCoding\t{cell.format(gene=gene)}\n" for at, gene in enumerate(GENES))
    platform = f"^PLATFORM = GPL1\n!platform_table_begin\nID\tSPOT_ID\tSPOT_ID\n{rows}!platform_table_end\n"
    assert read_annotation(saved(platform)).tolist() == GENES.tolist()


def test_spot_numbers_are_no_entrez_ids():
    with pytest.raises(InputError, match="no gene symbols"):
        read_annotation(saved("ID\tSPOT_ID\n" + "".join(f"p{at}\t{at}\n" for at in range(900, 990))))


def workbook(**sheets):
    with pd.ExcelWriter(buffer := io.BytesIO(), engine="openpyxl") as writer:
        for name, table in sheets.items():
            table.to_excel(writer, sheet_name=name)
    return buffer.getvalue()


def test_a_table_is_chosen_by_name():
    book = saved(workbook(first=VALUES * 2, second=VALUES))
    pd.testing.assert_frame_equal(read_expression(book, ReadOptions(table_name="second")).values, VALUES)
    for name, table, value in (("two_tables.RData", "counts", 100), ("tximport.rds", "counts", 100)):
        assert read_expression(R_FILES / name, ReadOptions(table_name=table)).values.loc["CD19", "001"] == value
    with pytest.raises(InputError, match=r"no table 'tpm'.*one of: counts, sheet"):
        read_expression(R_FILES / "two_tables.RData", ReadOptions(table_name="tpm"))


def test_a_layer_is_chosen_by_name():
    import anndata

    data = anndata.AnnData(VALUES.T * 2, layers={"tpm": VALUES.T.to_numpy()})
    assert read_expression(data, ReadOptions(table_name="tpm")).values.equals(VALUES)


SOURCES = {
    "text": lambda: saved(VALUES.to_csv()),
    "frame": lambda: VALUES,
    "workbook": lambda: saved(workbook(only=VALUES)),
    "Parquet": lambda: saved(VALUES.to_parquet()),
    "JSON": lambda: saved(VALUES.reset_index().to_json(orient="records")),
    "GCT": lambda: saved("#1.2\n10\t3\n" + VALUES.assign(about="x")[["about", *VALUES]].to_csv(sep="\t")),
    "R matrix": lambda: R_FILES / "matrix.rds",
    "R container": lambda: R_FILES / "DGEList.rds",
    "salmon": lambda: saved("Name\tTPM\tNumReads\n" + VALUES.iloc[:, :2].to_csv(sep="\t", header=False)),
    "folder": lambda: Path(SOURCES["salmon"]()).parent,
}
NOT_APPLICABLE = {
    "sum_by": ["donor"],
    "table_name": "other",
    "annotation": pd.DataFrame({"probe": ["1_at", "2_at"], "gene": ["CD3E", "CD19"]}),
    "log": "2",
}


@pytest.mark.parametrize("option", NOT_APPLICABLE)
@pytest.mark.parametrize("source", SOURCES)
def test_an_option_that_does_not_apply_is_refused(source, option):
    read_expression(SOURCES[source]())
    with pytest.raises(InputError) as refusal:
        read_expression(SOURCES[source](), ReadOptions(**{option: NOT_APPLICABLE[option]}))
    assert option in [cure.name for cure in refusal.value.cures]


def test_lengths_do_not_apply_to_tpm():
    lengths = HUMAN.genes.lengths[GENES].reset_index()
    with pytest.raises(InputError, match="`gene_table` does not apply"):
        read_expression(VALUES, ReadOptions(unit="tpm", gene_table=lengths))


@pytest.mark.parametrize(
    ("content", "named"),
    [
        ("<Header>\nFileVersion,1.7\n</Header>\n", "NanoString"),
        ('<?xml version="1.0"?>\n<Workspace>', "is XML"),
        ('<?xml version="1.0"?>\n<html>', "web page"),
        (b"FCS3.1         256", "cytometer's events"),
        (b"@\0\0\0\4\0\0\0", "raw scan"),
        ("%%MatrixMarket matrix coordinate\n", "Matrix Market"),
        (gzip.compress(b"a.tsv".ljust(257, b"\0") + b"ustar"), "tar archive"),
        (b"\xd0\xcf\x11\xe0" + bytes(600), "another kind, locked"),
    ],
)
def test_a_whole_file_of_another_kind_is_named(content, named):
    with pytest.raises(InputError, match=named) as refusal:
        read_expression(saved(content))
    assert "damaged" not in str(refusal.value)


@pytest.mark.parametrize("corner", ["<gene>", "BZh", "<headers>"])
def test_a_table_may_begin_like_another_format(corner):
    assert read_expression(saved(VALUES.rename_axis(corner).to_csv())).values.equals(VALUES)


@needs_shared
@pytest.mark.parametrize(
    ("path", "samples"),
    [
        ("deseq2-results-with-counts/results.csv.gz", [f"pbmc_{at}" for at in (1, 10, 12, 2, 4, 5, 6, 7, 9)]),
        ("genomestudio/report.txt.gz", ["17-002", "17-006", "17-019"]),
        ("firehose-two-headers/table.txt.gz", [f"TCGA-AB-280{at}-03A-01T-0734-13" for at in range(9)]),
        ("samples-in-rows-IDS/counts.csv.gz", ["s1", "s2", "s3"]),
    ],
)
def test_whole_exports(path, samples):
    assert list(read_expression(CASES / path).values) == samples


@needs_shared
def test_a_join_gives_the_original():
    joined, original = (read_expression(CASES / f"repeated-rows/{name}.tsv.gz") for name in ("joined", "original"))
    pd.testing.assert_frame_equal(joined.values, original.values)


@needs_shared
def test_lengths_are_no_entrez_ids():
    with pytest.raises(InputError, match=r"lists transcripts.*`annotation`"):
        read_expression(CASES / "length-as-entrez/table.txt.gz")


@needs_shared
def test_a_clariom_series():
    options = ReadOptions(annotation=CASES / "clariom-s/GPL90003_family.soft.gz")
    expression = read_expression(CASES / "clariom-s/GSE900003_series_matrix.txt.gz", options)
    assert expression.values.index[:3].tolist() == ["A1BG", "A1CF", "A2M"]

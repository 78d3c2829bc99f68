"""Quantifiers' files and folders. Those not cut from real files are simulated, after the tools' manuals."""

import gzip
import io
from pathlib import Path

import pandas as pd
import pytest

from cellbasis.core.messages import InputError
from cellbasis.ingest.options import ReadOptions
from cellbasis.ingest.reading.expression import read_expression
from support import DATA, needs_shared

FORMATS = DATA / "formats"
RSEM = "gene_id\tlength\texpected_count\tTPM\tFPKM\nCD3E\t9\t10\t{0}\t1\nCD19\t9\t20\t500.5\t2\n"
KALLISTO = "target_id\tlength\teff_length\test_counts\ttpm\nCD3E\t9\t8\t10\t{0}\nCD19\t9\t8\t20\t500.5\n"
CLOSING_ROWS = ("no_feature", "ambiguous", "too_low_aQual", "not_aligned", "alignment_not_unique")


def first_lines(name, count=300):
    return "".join((FORMATS / name).read_text().splitlines(keepends=True)[:count])


def folder_of(files):
    for name, text in files.items():
        path = Path("run", name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(gzip.compress(text.encode()) if name.endswith(".gz") else text.encode())
    return "run"


@needs_shared
@pytest.mark.parametrize(
    ("real", "paths"),
    [
        ("kallisto_abundance.tsv", ["a.1/abundance.tsv", "b/abundance.tsv.gz"]),
        ("salmon_quant.sf", ["a.1/salmon/quant.sf", "b/salmon/quant.sf"]),
        ("rsem.genes.results", ["a.1.genes.results", "b.genes.results"]),
        ("ReadsPerGene.out.tab", ["a.1_ReadsPerGene.out.tab", "b_ReadsPerGene.out.tab"]),
        ("SRR2753073.htseq-counts.txt", ["a.1.txt", "b.txt"]),
    ],
)
def test_a_folder_has_a_sample_per_file(real, paths):
    text, options = first_lines(real), ReadOptions(exact_genes=True)
    folder = folder_of(dict.fromkeys(paths, text) | {"run_info.json": "{}", "logs/log.txt": "Done\n"})
    values = read_expression(folder, options).values
    assert values.columns.tolist() == ["a.1", "b"]
    Path("alone").write_text(text)
    assert values["b"].tolist() == read_expression("alone", options).values.iloc[:, 0].tolist()


@needs_shared
@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"b.genes.results": ""}, "b.genes.results is empty"),
        ({"b.genes.results": "gene_id\tTPM\texpected_count\tFPKM\nA1BG\t1\t1\t1\n"}, "other genes"),
        ({"quant.sf": "Name\tTPM\tNumReads\nx\t1\t1\n"}, "several tools"),
    ],
)
def test_a_folder_that_does_not_add_up(other, message):
    with pytest.raises(InputError, match=message):
        read_expression(folder_of({"a.genes.results": first_lines("rsem.genes.results")} | other))


@pytest.mark.parametrize(("counts", "expected"), [("50\t24\t26", 50), ("50\t47\t3", 47), ("50\t2\t48", 48)])
def test_star_is_read_on_the_strand_of_the_library(counts, expected):
    Path("s.tab").write_text(f"N_unmapped\t900\t900\t900\nN_noFeature\t1\t900\t1\nCD3E\t{counts}\n")
    assert read_expression("s.tab").values.to_dict("list") == {"s": [expected]}


@pytest.mark.parametrize(
    "text",
    [
        "Gene ID\tGene Name\tReference\tStart\tCoverage\tFPKM\tTPM\nSTRG.1\tCD3E\t11\t916\t3.5\t20.5\t41.5\n",
        "# gene-model\ngene_id\tgene_name\tunstranded\ttpm_unstranded\tfpkm_unstranded\n"
        "N_unmapped\t\t900\t\t\nENSG00000198851.10\tCD3E\t70\t41.5\t20.5\n",
        "Run 7\nTARGET_ID, Length, Est_Counts, TPM\nCD3E, 916, 70, 41.5\n",
    ],
)
def test_other_tables_of_measures(text):
    Path("s.txt").write_text(text)
    assert read_expression("s.txt").values.to_dict() == {"s": {"CD3E": 41.5}}


@needs_shared
def test_a_quantifier_gives_the_declared_measure():
    Path("r").write_text(first_lines("rsem.genes.results"))
    assert read_expression("r", ReadOptions(unit="counts")).values.loc["A1BG"].item() == 55


def resaved(text, path):
    table = pd.read_csv(io.StringIO(text), sep="\t")
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    (table.to_csv if path.endswith(".csv") else table.to_excel)(path, index=False)


@pytest.mark.parametrize(
    ("text", "first", "second"),
    [
        (RSEM, "a.genes.results", "b.genes.results.xlsx"),
        (RSEM, "a.genes.results", "b.genes.xlsx"),
        (RSEM, "a.genes.results", "b.xlsx"),
        (RSEM, "a.genes.results", "b.genes.csv"),
        (KALLISTO, "a/abundance.tsv", "b/abundance.xlsx"),
    ],
    ids=lambda value: value[:22],
)
def test_a_file_that_a_spreadsheet_saved_again_is_still_a_sample(text, first, second):
    resaved(text.format(200.5), f"run/{second}")
    values = read_expression(folder_of({first: text.format(100.5)})).values
    assert values.loc["CD3E"].to_dict() == {"a": 100.5, "b": 200.5}
    assert read_expression(f"run/{second}").values.loc["CD3E"].tolist() == [200.5]


def test_no_file_that_could_be_a_sample_is_left_out_in_silence():
    files = {"a.genes.results": RSEM.format(100), "a.isoforms.results": RSEM.format(1), "a.stat/a.cnt": "1 2"}
    files |= {"a.log": "", "a.csv": RSEM.format(7), "c.numbers": "?", "d.tsv": "gene\tx\nCD3E\t1\n"}
    expression = read_expression(folder_of(files))
    assert expression.values.loc["CD3E"].to_dict() == {"a": 100}
    assert "Left out files that are not RSEM output: c.numbers, d.tsv." in expression.notes
    assert "Left out second files of the same samples: a.csv." in expression.notes


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"b/abundance.xlsx": "PK\x03\x04 cut short"}, "abundance.xlsx is empty or is not kallisto"),
        ({"b/abundance.tsv": "target\tvalue\nCD3E\t1\n"}, "abundance.tsv is empty or is not kallisto"),
        ({"b/run_info.json": "{}"}, "b looks like a sample's folder"),
    ],
)
def test_a_sample_that_cannot_be_read_stops_the_folder(other, message):
    with pytest.raises(InputError, match=message):
        read_expression(folder_of({"a/abundance.tsv": KALLISTO.format(100), "a/run_info.json": "{}"} | other))


def test_a_link_that_leads_nowhere_stops_the_folder():
    Path(folder_of({"a.genes.results": RSEM.format(100)}), "b.genes.results").symlink_to("unmounted")
    with pytest.raises(InputError, match=r"b\.genes\.results"):
        read_expression("run")


def stringtie(*rows):
    header = "Gene ID\tGene Name\tReference\tStrand\tStart\tEnd\tCoverage\tFPKM\tTPM\n"
    return header + "".join(f"{gene}\t{name}\tchr1\t+\t1\t9\t2.5\t1\t{tpm}\n" for gene, name, tpm in rows)


def test_stringtie_files_are_unsorted_repeat_ids_and_differ_in_length():
    cd3e, cd19, lyz = ("ENSG00000198851.10", "CD3E"), ("ENSG00000177455.13", "CD19"), ("ENSG00000090382.7", "LYZ")
    files = {
        "a.gene_abund.tab": stringtie((*cd3e, 100), (*cd19, 300), (*cd3e, 50), ("STRG.1", "NKG7", 550)),
        "b.gene_abund.tab": stringtie(("STRG.1", "CD14", 40), (*cd19, 200), (*lyz, 700), (*cd3e, 60)),
    }
    assert read_expression(folder_of(files)).values.to_dict() == {
        "a": {"CD3E": 150, "CD19": 300, "NKG7": 550, "CD14": 0, "LYZ": 0},
        "b": {"CD3E": 60, "CD19": 200, "NKG7": 0, "CD14": 40, "LYZ": 700},
    }
    with pytest.raises(InputError, match=r"c lacks many.*truncated"):
        read_expression(folder_of({"c.gene_abund.tab": stringtie((*cd3e, 100))}))


@pytest.mark.parametrize("attributes", [0, 1, 2])
@pytest.mark.parametrize(("bams", "header"), [(1, False), (3, False), (1, True), (3, True)])
def test_htseq_with_several_bams_or_further_attributes(bams, attributes, header):
    rows = [["", *[""] * attributes, *(f"{at}.bam" for at in range(bams))]] * header
    for count, (gene, *about) in enumerate([("ENSG00000198851", "CD3E", "916"), ("ENSG00000177455", "CD19", "930")], 1):
        rows.append([gene, *about[:attributes], *(str(100 * count + at) for at in range(bams))])
    rows += [[f"__{name}", *[""] * attributes, *["9"] * bams] for name in CLOSING_ROWS]
    text = "".join("\t".join(row) + "\n" for row in rows)
    expression = read_expression(Path(folder_of({"s.txt": text}), "s.txt"))
    assert expression.values.T.to_dict("list") == {"CD3E": [100, 101, 102][:bams], "CD19": [200, 201, 202][:bams]}
    names = ["0.bam", "1.bam", "2.bam"][:bams] if header else ["s"] if bams == 1 else ["s_1", "s_2", "s_3"]
    assert list(expression.values) == names
    if bams == 1 or not header:
        assert expression.unit == "counts"
        assert read_expression(folder_of({"t.txt": text})).values.shape == (2, 2 * bams)

import gzip
import json
import re
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from cellbasis.core.celltypes import CellTypeTree
from cellbasis.core.messages import DownloadError, InputError
from cellbasis.ingest.fetch.geo_series import fetch_series, propose_sheet
from cellbasis.ingest.formats.geo import read_geo
from cellbasis.ingest.options import ReadOptions
from cellbasis.ingest.reading.expression import read_expression
from cellbasis.ingest.sheets.labels import label_samples, match_label
from cellbasis.ingest.sheets.samples import attach_samples
from loopback import CAPTCHA, Answer, serving
from support import DATA, needs_shared

TREE = CellTypeTree.builtin()
FORMATS = DATA / "formats"
FOLDER = Path("series")
MATRIX = "/series/GSEnnn/GSE1/matrix/"
ANNOTATION = "/platforms/GPLnnn/GPL{0}/annot/GPL{0}.annot.gz"
PLATFORM = "/query/acc.cgi?targ=self&acc=GPL{}&form=text&view=full"
FAMILY = "/platforms/GPLnnn/GPL{0}/soft/GPL{0}_family.soft.gz"
COUNTS = "/download/?type=rnaseq_counts&acc=GSE127813&format=file&file=GSE127813_raw_counts_GRCh38.p13_NCBI.tsv.gz"
SUPPLEMENT = "/series/GSE127nnn/GSE127813/suppl/GSE127813_Whole_blood_gene_expression_matrix.txt.gz"
GENES = ["CD3D", "CD19", "MS4A1", "CD14", "NKG7"]


@pytest.fixture
def site(monkeypatch):
    with serving(monkeypatch) as site:
        yield site


def listing(*names):
    return ("<html><body>" + "".join(f'<a href="{name}">{name}</a>' for name in names)).encode()


def serve_real(site, accession):
    name, folder = f"{accession}_series_matrix.txt.gz", f"/series/{accession[:-3]}nnn/{accession}/matrix/"
    site.serve(folder, listing(name))
    site.serve(folder + name, (FORMATS / name).read_bytes())


def simulated_matrix(platform="GPL7", organism="Homo sapiens", kind="Expression profiling by array"):
    rows = [
        f"!Series_type\t{kind}",
        "!Series_geo_accession\tGSE1",
        "!Sample_geo_accession\tGSM101\tGSM102",
        "!Sample_title\t=1+1\tsecond",
        f"!Sample_platform_id\t{platform}\t{platform}",
        f"!Sample_organism_ch1\t{organism}\t{organism}",
        "!Sample_characteristics_ch1\tcell type: CD19+ B cells\tdonor id: 007",
        "!Sample_characteristics_ch1\t\tcell type: CD4- fraction",
        "!series_matrix_table_begin",
        "ID_REF\tGSM101\tGSM102",
        *(f"{at}_at\t{at * 1000.5}\t{at * 700.5}" for at in range(1, 6)),
        "!series_matrix_table_end\n",
    ]
    return gzip.compress("\n".join(rows).encode())


SIMULATED_PLATFORM = "\n".join(
    [
        "^PLATFORM = GPL7\n!platform_table_begin\nID\tGene symbol",
        *(f"{at}_at\t{gene}" for at, gene in enumerate(GENES, 1)),
        "!platform_table_end\n",
    ]
).encode()


@pytest.fixture
def small(site):
    site.serve(MATRIX, listing("GSE1_series_matrix.txt.gz"))
    site.serve(MATRIX + "GSE1_series_matrix.txt.gz", simulated_matrix())
    site.serve(ANNOTATION.format(7), gzip.compress(SIMULATED_PLATFORM))
    return site


@needs_shared
def test_an_array_series_comes_annotated(site):
    serve_real(site, "GSE55235")
    with gzip.open(FORMATS / "GPL96.txt.gz") as record:
        start = b"".join(islice(record, 25248))
    site.serve(FAMILY.format(96), gzip.compress(start + b"!platform_table_end\n", 1))
    series = fetch_series(" gse55235 ", FOLDER, TREE)
    fetched = attach_samples(read_expression(series.expression), series.samples)
    assert fetched.values.shape[1] == 30
    assert fetched.values.loc[["HSPA6"]].iloc[0, 0] == 224.6  # the probe 117_at, as the series matrix shows it
    assert (fetched.platform, fetched.unit) == ("GPL96", "intensity")
    assert set(fetched.samples["proposed"]) == {"no"}  # synovial tissue
    assert "healthy control" in set(fetched.samples["disease"])


def test_the_sheet_proposes_only_what_is_certain_and_is_never_overwritten(small):
    series = fetch_series("GSE1", FOLDER, TREE)
    expression = attach_samples(read_expression(series.expression, ReadOptions(log="none")), series.samples)
    assert list(expression.values.index) == GENES
    assert expression.samples[["cell_type", "proposed"]].to_numpy().tolist() == [
        ["B cell", "yes"],
        ["CD4- fraction", "no"],
    ]
    assert (expression.samples.at["GSM102", "donor"], expression.samples.at["GSM101", "title"]) == ("007", "=1+1")
    assert "\t'=1+1\t" in Path(series.samples).read_text()
    Path(series.samples).write_text("edited")
    requests = len(small.requests)
    fetch_series("GSE1", FOLDER, TREE)
    fetch_series("GSE1", Path("elsewhere"), TREE)
    assert (Path(series.samples).read_text(), len(small.requests)) == ("edited", requests)


def test_one_of_several_platforms_must_be_chosen(small):
    small.serve(MATRIX, listing("GSE1-GPL7_series_matrix.txt.gz", "GSE1-GPL8_series_matrix.txt.gz"))
    small.serve(MATRIX + "GSE1-GPL7_series_matrix.txt.gz", simulated_matrix())
    for platform in (None, "GPL9"):
        with pytest.raises(InputError, match=r"GPL7, GPL8.*`platform`"):
            fetch_series("GSE1", FOLDER, TREE, platform)
    assert fetch_series("GSE1", FOLDER, TREE, "gpl7").samples == str(FOLDER / "GSE1-GPL7_samples.tsv")


def test_a_wrong_platform_is_refused(small):
    with pytest.raises(InputError, match="GPL7, not GPL8"):
        fetch_series("GSE1", FOLDER, TREE, "GPL8")


def test_a_folder_that_cannot_be_listed_is_no_obstacle(small):
    small.serve(MATRIX, CAPTCHA)
    assert fetch_series("GSE1", FOLDER, TREE).platform == "GPL7"


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (CAPTCHA, "CAPTCHA"),
        (simulated_matrix()[:-9], "truncated"),
        (gzip.decompress(simulated_matrix())[:-30], "end marker"),
        (gzip.decompress(simulated_matrix()).replace(b"GSE1", b"GSE2"), "samples of GSE1"),
        (Answer(status=404), "404"),
    ],
)
def test_a_bad_matrix_is_not_kept_and_the_users_own_copy_is_taken(small, tmp_path, answer, cause):
    small.serve(MATRIX + "GSE1_series_matrix.txt.gz", answer)
    with pytest.raises(DownloadError, match=f"{cause}.*save it in series as GSE1_series_matrix"):
        fetch_series("GSE1", FOLDER, TREE)
    assert not list(tmp_path.rglob("GSE1_series*"))
    FOLDER.mkdir()
    (FOLDER / "GSE1_series_matrix.txt").write_bytes(gzip.decompress(simulated_matrix()))
    (FOLDER / "GPL7.txt").write_bytes(SIMULATED_PLATFORM)
    small.requests.clear()
    assert fetch_series("GSE1", FOLDER, TREE).expression
    assert not small.requests


def genes_fetched():
    return list(read_expression(fetch_series("GSE1", FOLDER, TREE).expression).values.index)


def platform_listing(column, cells):
    text = SIMULATED_PLATFORM.decode().replace("Gene symbol", column)
    for gene, cell in zip(GENES, cells, strict=True):
        text = text.replace(gene, cell)
    return text.encode()


def test_a_family_file_is_read_only_to_the_end_of_the_platforms_table(small):
    """It claims 70 GB and breaks off after one MB, so reading on would fail."""
    samples = b"^SAMPLE = GSM101\n" + np.random.default_rng(0).bytes(10**6)
    family = gzip.compress(b"^DATABASE = GeoMiame\n" + SIMULATED_PLATFORM + samples, 1)[:-99]
    small.serve(ANNOTATION.format(7), Answer(status=404))
    small.serve(FAMILY.format(7), Answer(family, headers={"Content-Length": str(70 * 10**9)}))
    assert genes_fetched() == GENES
    assert (FOLDER / "GPL7.soft").read_bytes().endswith(b"!platform_table_end\n")
    assert PLATFORM.format(7) not in small.paths
    (FOLDER / "GPL7.soft").unlink()
    (FOLDER / "GPL7_family.soft.gz").write_bytes(family)
    assert genes_fetched() == GENES
    assert not (FOLDER / "GPL7.soft").exists()


@pytest.mark.parametrize(
    "family", [Answer(status=404), CAPTCHA, gzip.compress(SIMULATED_PLATFORM)[:-20]], ids=["404", "page", "cut"]
)
def test_the_query_host_is_the_last_resort(small, family):
    small.serve(ANNOTATION.format(7), Answer(status=404))
    small.serve(FAMILY.format(7), family)
    small.serve(PLATFORM.format(7), CAPTCHA, SIMULATED_PLATFORM)
    with pytest.raises(DownloadError, match=r"CAPTCHA.*save it in series as"):
        genes_fetched()
    assert genes_fetched() == GENES


def test_a_platform_that_lists_only_accessions(small):
    accessions = ["NM_000732.4", "nm_001770", "X12530", "NM_000591,NM_001040021", "NM_005601"]
    small.serve(ANNOTATION.format(7), platform_listing("GB_ACC", accessions))
    assert genes_fetched() == GENES


@pytest.mark.parametrize("column", ["SEQUENCE", "GB_ACC"])
def test_a_platform_with_no_genes_is_not_called_a_failed_download(small, column):
    small.serve(ANNOTATION.format(7), platform_listing(column, ["ACGT"] * 5))
    with pytest.raises(InputError, match=f"names no gene.*its columns are ID, {column}.*`annotation`"):
        genes_fetched()


@pytest.mark.parametrize("kind", ["time-course", "other", "Third-party reanalysis"])
def test_old_kinds_of_series_are_expression(small, kind):
    small.serve(MATRIX + "GSE1_series_matrix.txt.gz", simulated_matrix(kind=kind))
    assert genes_fetched() == GENES


def test_the_command(small, cli):
    printed = cli("geo", "gse1", "-o", "my series", "--json")
    record = json.loads(printed.out)
    assert list(record) == ["accession", "platform", "expression", "samples", "originals", "notes"]
    assert (record["accession"], record["platform"]) == ("GSE1", "GPL7")
    assert sorted(map(str, Path("my series").iterdir())) == sorted(
        [record["expression"], record["samples"], *record["originals"]]
    )
    assert "`cellbasis deconvolve 'my series/GSE1_expression.txt.gz'`" in printed.err
    assert "Leave out --platform." in cli("geo", "GSE1", "--platform", "GPL8", code=2).err
    assert "404" in cli("geo", "GSE2", code=2).err
    assert not Path("GSE2").exists()


def test_an_unknown_species_is_refused(small):
    small.serve(MATRIX + "GSE1_series_matrix.txt.gz", simulated_matrix(organism="Danio rerio"))
    with pytest.raises(InputError, match="Danio"):
        fetch_series("GSE1", FOLDER, TREE)


@pytest.mark.parametrize("accession", ["", "GSE", "GSM11805", "65133", "GSE1/../x", "GSE1?a=b", "GSE١٢"])
def test_a_bad_accession_asks_for_nothing(site, accession):
    with pytest.raises(InputError, match="not the accession"):
        fetch_series(accession, FOLDER, TREE)
    assert not site.requests


def test_a_file_in_place_of_the_folder_is_reported(small):
    FOLDER.write_text("")
    with pytest.raises(InputError, match="cannot be written"):
        fetch_series("GSE1", FOLDER, TREE)
    assert not small.requests


@needs_shared
def test_methylation_is_refused(site):
    serve_real(site, "GSE173787")
    with pytest.raises(InputError, match="methylation"):
        fetch_series("GSE173787", FOLDER, TREE)
    assert not FOLDER.exists()


@needs_shared
def test_numeric_probes_without_annotation_are_not_taken_for_genes(site):
    serve_real(site, "GSE42872")
    with pytest.raises(DownloadError, match="annotation of GPL6244"):
        fetch_series("GSE42872", FOLDER, TREE)


@needs_shared
def test_rna_seq_comes_as_ncbi_counts(site):
    serve_real(site, "GSE127813")
    samples = read_geo(FORMATS / "GSE127813_series_matrix.txt.gz").samples.index
    real = pd.read_csv(DATA / "sorted/linsley_gse60424_recount/expression.tsv.gz", sep="\t", index_col=0)
    counts = real.iloc[:, :12].set_axis([*samples[1:], "GSM1"], axis=1).rename_axis("GeneID")
    site.serve(COUNTS, gzip.compress(counts.to_csv(sep="\t").encode(), 1))
    series = fetch_series("GSE127813", FOLDER, TREE)
    expression = label_samples(attach_samples(read_expression(series.expression), series.samples), TREE)
    assert (expression.unit, list(expression.values.columns)) == ("counts", list(samples[1:]))
    np.testing.assert_array_equal(expression.values.loc["CD19"], counts.loc[930].iloc[:11])
    assert set(expression.samples["cell_type"]) == {"whole blood"}
    assert any(samples[0] in note for note in series.notes)


@needs_shared
def test_without_counts_the_submitters_table_is_taken(site):
    serve_real(site, "GSE127813")
    site.serve(COUNTS, CAPTCHA)
    with pytest.raises(DownloadError, match=r"CAPTCHA.*Whole_blood"):
        fetch_series("GSE127813", FOLDER, TREE)
    site.serve(SUPPLEMENT, (DATA / "cohorts/newman_gse127813/expression.tsv.gz").read_bytes())
    series = fetch_series("GSE127813", FOLDER, TREE)
    samples = attach_samples(read_expression(series.expression), series.samples).samples
    assert re.fullmatch(r"GSM\d+", samples.at["W070517001156", "gsm"])
    assert "CAPTCHA" in series.notes[0]


@needs_shared
def test_monacos_samples_all_get_their_type():
    samples = read_geo(FORMATS / "GSE107011_family.soft.gz").samples
    sheet = propose_sheet(samples, "GSE107011", TREE)
    assert set(sheet["proposed"]) == {"yes"}
    assert sheet["cell_type"].nunique() == 30


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        ({"cell type": "T cell", "cell subset": "naive CD4", "tissue": "whole blood"}, "naive CD4 T cell"),
        ({"cell type": "PBMC", "source_name": "monocytes"}, "monocyte"),
        ({"cell type": "PBMC", "tissue": "whole blood"}, "PBMC"),
        ({"source_name": "B cells", "title": "naive B cells, rep 2"}, "naive B cell"),
        ({"source_name": "monocyte-derived macrophages"}, "macrophage"),
        ({"source_name": "whole blood", "title": "M1"}, None),
        ({"cell type": "B cell", "cell line": "SU-DHL-4"}, "cell line"),
        ({"cell type": "B cell", "cell line": "none"}, "B cell"),
        ({"source_name": "PBMC", "title": "patient 4, visit 2"}, "PBMC"),
        ({"source_name": "PBMC", "title": "patient 4, NK cells, visit 2"}, None),
        ({"source_name": "monocytes", "title": "day 6 dendritic cells with LPS and zymosan"}, None),
        ({"source_name": "monocytes", "cell type": "foam cell"}, None),
        ({"source_name": "B cells", "cell type": "T cells"}, None),
    ],
)
def test_proposals(record, expected):
    row = propose_sheet(pd.DataFrame([record], ["GSM1"]), "GSE1", TREE).iloc[0]
    assert (match_label(row["cell_type"], TREE), row["proposed"]) == (expected, "yes" if expected else "no")

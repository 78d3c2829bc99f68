import gzip

import pandas as pd
import pytest

from cellbasis.core.messages import InputError
from cellbasis.ingest.reading.gene_sets import read_gene_lists, read_gmt
from support import DATA, needs_shared

GENES = ["MS4A1", "CD8A", "FOXP3"]
GMT = "Zoë's set\thttp://example.org\tMS4A1\tCD8A\tFOXP3\nother\t\tCD14\tCD14\t\t\n\n"


@pytest.mark.parametrize(
    "content",
    [
        GMT.encode(),
        GMT.encode("utf-16"),
        GMT.replace("\n", "\r\n").encode("utf-8-sig"),
        GMT.replace("MS4A1", " cd20").replace("CD8A", "925").replace("FOXP3", "ENSG00000049768.14").encode(),
        gzip.compress(GMT.encode(), mtime=0),
    ],
)
def test_a_gmt_file_however_saved(tmp_path, content):
    (path := tmp_path / "sets.gmt").write_bytes(content)
    assert read_gmt(path) == read_gene_lists(path) == {"Zoë's set": GENES, "other": ["CD14"]}


def test_sets_of_one_name_are_both_kept(tmp_path):
    (path := tmp_path / "sets.gmt").write_text("a\t\tCD14\na\t\tCD19\n")
    assert read_gmt(path) == {"a": ["CD14"], "a (line 2)": ["CD19"]}


@pytest.mark.parametrize(
    "text",
    [
        "MS4A1\nCD8A\nFOXP3",
        "Gene symbol\nms4a1\n\n CD8A\nFOXP3\nFOXP3\n",
        '"gene"\n"MS4A1"\n"CD8A"\n"FOXP3"\n',
        "MS4A1, CD8A, FOXP3\n",
        "rank,Gene,score\n1,MS4A1,925\n2,CD8A,3\n3,FOXP3,1\n",
    ],
)
def test_a_gene_list_however_typed(tmp_path, text):
    (path := tmp_path / "mine.txt").write_text(text)
    assert read_gene_lists(path) == {"mine": GENES}


@pytest.mark.parametrize("header", [True, False])
def test_a_gene_list_in_a_spreadsheet(tmp_path, header):
    pd.DataFrame({"gene": GENES}).to_excel(path := tmp_path / "mine.xlsx", header=header, index=False)
    assert read_gene_lists(path) == {"mine": GENES}


def test_a_table_of_markers_gives_a_list_per_type():
    table = pd.DataFrame({"gene": GENES, "cell_type": ["B", "T", "T"]})
    assert read_gene_lists(table) == {"genes: B": GENES[:1], "genes: T": GENES[1:]}


@pytest.mark.parametrize(
    ("read", "text", "message"),
    [
        (read_gmt, "a\t\tCD14\nb,,CD19\n", "Line 2 of bad.txt has no tab"),
        (read_gmt, "a\tCD14\n", "no gene set"),
        (read_gmt, "<html></html>", "web page"),
        (read_gene_lists, "MS4A1\t925\nCD8A\t3\nCD4\t7\n", "Name the one with the genes"),
        (read_gene_lists, "gene\n", "no genes"),
    ],
)
def test_refusals(tmp_path, read, text, message):
    (path := tmp_path / "bad.txt").write_text(text)
    with pytest.raises(InputError, match=message):
        read(path)


@needs_shared
def test_every_line_of_reactome_is_a_set():
    path = DATA / "annotation/ReactomePathways.gmt"
    assert len(read_gmt(path)) == len(path.read_text().splitlines())

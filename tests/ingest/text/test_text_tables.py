"""Small tables, and a user's own gene table."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from cellbasis.core.biology import HUMAN
from cellbasis.core.messages import InputError
from cellbasis.ingest.options import ReadOptions
from cellbasis.ingest.reading.expression import read_expression
from cellbasis.ingest.reading.gene_tables import load_gene_table
from cellbasis.ingest.text.numbers import parse_floats, to_floats
from cellbasis.ingest.text.text_table import read_text_table, to_numbers
from support import DATA, needs_shared

SHEET = {"sample": ["001", "NA", "Zoë"], "cell_type": ["B cell", "NK cell", "T cell"]}


def saved(text, encoding="utf-8"):
    Path("table").write_bytes(text.encode(encoding))
    return "table"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "text",
    [
        "sample\tcell_type\n001\tB cell\nNA\tNK cell\nZoë\tT cell\n",
        "Sorted cells, batch 2\n\nsample,cell_type,\r\n001, B cell,\r\n,,\r\nNA,NK cell ,\r\nZoë,T cell,",
        '# by hand\n"sample";"cell_type"\n"001";"B cell"\n"NA";"NK cell"\n"Zoë";"T cell"\n',
        '"sample" "cell_type"\n"001" "B cell"\n"NA" "NK cell"\n"Zoë" "T cell"\n',
    ],
)
def test_a_sheet_as_people_save_it(text, encoding):
    assert read_text_table(saved(text, encoding), expected=SHEET).to_dict("list") == SHEET


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.text("aëÉµ°×’γЖ細😀", min_size=1, max_size=9), st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]))
def test_any_text_is_decoded_and_only_a_guess_is_noted(name, encoding):
    name = name.encode(encoding, "ignore").decode(encoding) + "ë"
    table = read_text_table(saved(f'"sample";"note"\n"{name}";"x"\n', encoding))
    assert table["sample"].tolist() == [name]
    assert any("Windows-1252" in note for note in table.attrs["notes"]) == (encoding == "cp1252")


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
def test_the_whole_file_decides_its_encoding(encoding):
    filler = "".join(f"s{at}\t{'x' * 1000}\n" for at in range(300))
    table = read_text_table(saved(f"sample\tnote\n{filler}patiënt\tx\n{filler}", encoding))
    assert table["sample"].iloc[300] == "patiënt"


@given(
    st.lists(st.sampled_from(["", "NA", "nan", " 7", "1.5", "-2e3", "+.5"]), min_size=1), st.sampled_from([1, 40_000])
)
@settings(max_examples=20)
def test_both_parsers_of_numbers_agree(cells, repeats):
    slow = to_floats(pa.array(cells), ".", str)
    np.testing.assert_array_equal(parse_floats(["\t".join(cells)] * repeats, ".", str), np.tile(slow, repeats))


def test_typed_cells_become_the_text_that_was_seen():
    frame = pd.DataFrame({"sample": [1, 2], "age": [30.0, None]})
    frame.to_excel("sheet.xlsx", index=False)
    frame.to_parquet("sheet.parquet")
    for source in (frame, frame.set_index("sample"), "sheet.xlsx", "sheet.parquet"):
        assert read_text_table(source).to_dict("list") == {"sample": ["1", "2"], "age": ["30", ""]}


def test_row_names_from_r_get_an_unnamed_column():
    assert read_text_table(saved("B\tT\ns1\t0.1\t0.9\ns2\t0.2\t0.8\n")).columns.tolist() == ["", "B", "T"]


def test_short_rows_are_padded_only_on_request():
    path = saved("label\tcell_type\nNveB\tB cell\nother\n")
    assert read_text_table(path, pad=True)["cell_type"].to_dict() == {2: "B cell", 3: ""}
    with pytest.raises(InputError, match="line 3"):
        read_text_table(path)


@pytest.mark.parametrize("cells", [("0.125", "0.5"), ("0,125", "0,5"), ("12.5%", "50 %"), ("1.25E-1", "+.5")])
def test_numbers(cells):
    numbers = to_numbers(pd.DataFrame({"B": [*cells, "NA"]}), "m.tsv")["B"]
    assert numbers.fillna(-1).tolist() == [0.125, 0.5, -1]


@pytest.mark.parametrize("cells", [("0.1", "0.2", "0,3"), ("10%", "20%", "0.3"), ("1", "2", "three")])
def test_numbers_that_disagree(cells):
    with pytest.raises(InputError, match=r"m\.tsv, line 4, column B"):
        to_numbers(pd.DataFrame({"B": cells}, index=[2, 3, 4]), "m.tsv")


def test_own_lengths_keep_the_built_in_names():
    lengths = pd.DataFrame({"gene": ["ENSG00000169429", "CD3E", "mine"], "length": [100, 400, 200]})
    counts = pd.DataFrame({"s": [100, 400, 400]}, index=["IL8", "916", "mine"])
    tpm = read_expression(counts, ReadOptions(unit="counts", gene_table=lengths)).tpm()["s"]
    assert tpm.to_dict() == pytest.approx({"CXCL8": 250_000, "CD3E": 250_000, "mine": 500_000})


def test_own_names_replace_the_built_in_ones():
    genes = load_gene_table(saved("symbol\taliases\nIL8\tCXCL8, NAP-1\nCD3E\n"))
    assert genes.resolve(["nap-1", "CXCL8", "CD19"]) == ["IL8", "IL8", None]
    assert genes.lengths["IL8"] == HUMAN.genes.lengths["CXCL8"]


@pytest.mark.parametrize(
    ("text", "message"), [("a\tb\nx\ty\n", "not a gene table"), ("gene\tlength\nx\t0\n", "line 2")]
)
def test_a_bad_gene_table(text, message):
    with pytest.raises(InputError, match=message):
        load_gene_table(saved(text))


@needs_shared
def test_a_download_from_hgnc_serves_as_a_gene_table():
    table = pd.read_csv(DATA / "annotation/hgnc_2024.tsv.gz", sep="\t", dtype=str, nrows=9000)
    assert load_gene_table(table).resolve(["IL8", "3576", "ENSG00000169429"]) == ["CXCL8"] * 3

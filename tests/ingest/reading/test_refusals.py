"""Input that cannot be used is refused with its cause."""

import gzip
import io
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from cellbasis.core.messages import InputError, of_kind
from cellbasis.ingest import limits
from cellbasis.ingest.options import ReadOptions
from cellbasis.ingest.reading.basis import read_basis, read_target
from cellbasis.ingest.reading.expression import read_expression
from cellbasis.ingest.text import matrix

ROWS = "CD3E\t100\t200\nCD19\t300\t40\nCD14\t5\t600\nNKG7\t70\t80\nLYZ\t900\t10\n"
TABLE = "gene\ta\tb\n" + ROWS


def saved(content):
    path = Path.cwd() / "upload.txt"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def with_genes(genes):
    return "id\ta\tb\n" + "".join(f"{gene}\t{100 + at}\t{500 - at}\n" for at, gene in enumerate(genes))


def zipped(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


REFUSED = {
    "empty": ("", "is empty"),
    "blank": ("\ufeff\r\n \n", "is empty"),
    "only a header": ("gene\ta\tb\n", "no rows"),
    "no header": (ROWS, "no header"),
    "duplicate samples": ("gene\ta\ta\n" + ROWS, "duplicate sample names: a"),
    "an unnamed sample": ("gene\ta\t\n" + ROWS, "no sample name"),
    "a short row": (TABLE.replace("\t40", ""), "line 3: the header has 3 cells and this row has 2"),
    "a long row": (TABLE.replace("\t40", "\t40\t1"), "line 3: .* this row has 4"),
    "cut mid-row": (TABLE[:-4], "line 6.*truncated"),
    "cut gzip": (gzip.compress(TABLE.encode())[:-9], "truncated"),
    "text": (TABLE.replace("600", "high"), r"line 4, column 3 \(b\): the text 'high'"),
    "text in the first row": (TABLE.replace("100", "<5"), r"line 2, column 2 \(a\)"),
    "mostly text": (TABLE.replace("600", "low").replace("80", "low").replace("40", "low"), "line 3, column 3"),
    "infinity": (TABLE.replace("600", "-Inf"), "line 4, column 3.*infinite"),
    "overflow": (TABLE.replace("600", "1e999"), "infinite"),
    "decimals or thousands": (TABLE.replace("600", "1,600"), "line 4.*decimals or thousands"),
    "decimal or thousands points": (with_genes(range(20)).replace("500", "1.500"), "line 2.*decimals or thousands"),
    "no genes": ("a\tb\n1.5\t2.5\n3.25\t4\n0.5\t1\n", "no column of gene identifiers"),
    "an open quote": (TABLE.replace("CD19", '"CD19'), "line 3: a quotation mark"),
    "a web page": ("\n<!DOCTYPE html>\n<html><body>Are you a robot?</body></html>", "web page"),
    "binary": (bytes(range(256)) * 4, "neither readable text"),
    "an archive": (zipped({"table.tsv": TABLE}), "zip archive"),
    "a cut workbook": (zipped({"xl/workbook.xml": "<"})[:-30], "damaged or truncated"),
    "no numbers": ("gene\tname\nCD3E\tepsilon\nCD19\tB4\n", "no column of numbers"),
    "a short GCT": ("#1.2\n9\t1\nName\tDescription\ta\n" + ROWS, "declares 9 rows"),
    "long form": (
        "gene\tdonor\ttpm\n" + "".join(f"g{gene}\t{donor}\t{gene + 30}\n" for gene in range(40) for donor in "ab"),
        "long form",
    ),
    "probes": (with_genes(f"{200000 + n}_s_at" for n in range(30)), "probe ids.*`annotation`"),
    "numbered features": (with_genes(range(1, 60)), "probe ids or another species' Entrez"),
    "transcripts": (with_genes(f"ENST{n:011}.1" for n in range(30)), "transcripts.*`annotation`"),
    "methylation": (with_genes(f"cg{n:08}" for n in range(30)), "methylation"),
    "rat ids": (with_genes(f"ENSRNOG{n:011}" for n in range(30)), "no known species.*`exact_genes`"),
    "rat symbols": (with_genes(["Cd3e", "Cd19", "RT1-Ba", "RT1-Da", "Nkg7"]), "rat genes"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_refused_with_the_cause_and_only_the_base_name(case, tmp_path):
    content, message = REFUSED[case]
    with pytest.raises(InputError, match=message) as refusal:
        read_expression(saved(content))
    assert "upload.txt" in str(refusal.value)
    assert str(tmp_path) not in str(refusal.value)


@pytest.mark.parametrize("mark", ".,")
def test_a_mark_is_taken_for_thousands_only_where_the_hundreds_run_into_it(mark):
    def table(small):
        return saved("gene\ta\tb\n" + "".join(f"g{at}\t{small + at}\t1{mark}{111 + at}\n" for at in range(12)))

    expression = read_expression(table(850))
    assert expression.values.loc["g0"].tolist() == [850, 1111]
    assert of_kind(expression.notes, "thousands")
    with pytest.raises(InputError, match=r"line 2.*decimals or thousands"):
        read_expression(table(1))


@pytest.mark.parametrize("line", [1500, 2999])
def test_a_fault_far_down_is_found_at_its_line(line, monkeypatch):
    monkeypatch.setattr(matrix, "BLOCK_CELLS", 600)
    lines = with_genes(f"g{at}" for at in range(3000)).replace("-", "").splitlines()
    for text, cause in (("g\t1", "the header has 3 cells"), ("g\t1\tx", "'x' is not"), ("g\tinf\t1", "infinite")):
        with pytest.raises(InputError, match=f"line {line}.*{cause}"):
            read_expression(saved("\n".join([*lines[: line - 1], text, *lines[line:], "cut"])))
    untidy = [*lines[: line - 1], "# a remark\t\t", "x\tNA\t 7\t", *lines[line - 1 :]]
    values = read_expression(saved("\n".join(untidy))).values
    assert (len(values), values.loc["x", "b"], values.loc["g2999", "a"]) == (3001, 7, 3099)


def test_human_symbols_in_title_case_are_not_mouse():
    assert read_expression(saved(with_genes(["Cd3e", "Hla-dra"]))).values.index.tolist() == ["CD3E", "HLA-DRA"]


def test_bad_sources_and_options(tmp_path):
    for source, message in (("absent.tsv", "does not exist"), (tmp_path, "no quantifier output"), ([1], "not as list")):
        with pytest.raises(InputError, match=message):
            read_expression(source)
    with pytest.raises(InputError, match="no unit 'rpm'"):
        ReadOptions(unit="rpm")
    assert ReadOptions(unit="TPM", log=2) == ReadOptions(unit="tpm", log="2")


@pytest.mark.parametrize(("value", "message"), [(np.inf, "infinite"), ("high", "the text 'high'")])
def test_a_frame_names_the_bad_cell(value, message):
    frame = pd.DataFrame({"a": [100, value, 300]}, index=["CD3E", "CD19", "CD14"])
    with pytest.raises(InputError, match=rf"row 2 \(CD19\), column a: .*{message}"):
        read_expression(frame)


def test_two_sheets_of_data_are_not_chosen_between():
    with pd.ExcelWriter("book.xlsx", engine="openpyxl") as writer:
        for sheet in ("TPM", "counts"):
            pd.read_csv(io.StringIO(TABLE), sep="\t").to_excel(writer, sheet_name=sheet, index=False)
    with pytest.raises(InputError, match="several sheets: TPM, counts"):
        read_expression("book.xlsx")


@pytest.mark.parametrize(
    ("limit", "value", "content", "what"),
    [
        ("MAX_ROWS", 4, TABLE, "rows"),
        ("MAX_COLUMNS", 2, TABLE, "columns"),
        ("MAX_VALUES", 9, TABLE, "values"),
        ("MAX_BYTES", 50, TABLE, "bytes"),
        ("MAX_BYTES", 2000, gzip.compress((TABLE + ROWS * 100).encode()), "bytes once decompressed"),
        ("MAX_LINE_BYTES", 10**5, "x" * 10**6, "bytes in a line"),
        ("EXPANSION_FREE_BYTES", 10**5, gzip.compress(b"0\t0\n" * 10**6), "times its size"),
        ("MAX_WHOLE_BYTES", 10**5, zipped({"xl/sheet.xml": "0" * 10**6}), "bytes"),
        ("MAX_TEXT_CELLS", 10**6, zipped({"xl/sheet.xml": '<dimension ref="A1:XFD1048576"/>'}), "cells in a sheet"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_limits(monkeypatch, limit, value, content, what):
    monkeypatch.setattr(limits, limit, value)
    with pytest.raises(InputError, match=f"past the limit of [0-9,]+ {what}"):
        read_expression(saved(content))


def test_a_large_table_is_float32_and_read_in_blocks(monkeypatch):
    path = saved(TABLE + "IL8\t1\t2\n\t3\t4\nCXCL8\t5\t6\n")
    usual = read_expression(path).values
    monkeypatch.setattr(matrix, "FLOAT64_VALUES", 5)
    monkeypatch.setattr(matrix, "BLOCK_CELLS", 4)
    pd.testing.assert_frame_equal(read_expression(path).values, usual.astype(np.float32))
    assert usual.loc["CXCL8"].tolist() == [6, 8]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("gene\tA\tB\nCD3E\t1\t1\nCD19\t50\t50\n", "identical columns"),
        ("gene\tA\tB\tC\nCD3E\t1\t2\t3\nCD19\t50\t5\t1\n", "fewer genes"),
        (TABLE.replace("600", "NA"), "lacks values for CD14"),
        (TABLE.replace("gene\ta\tb", "gene\ta\ta"), "duplicate cell type names"),
        (TABLE + "CD3E\t1\t2\n", "duplicate genes: CD3E.*`unit`"),
        (TABLE.replace("\t4", "\t-4").replace("\t8", "\t-8"), "negative.*must be linear"),
    ],
)
def test_a_bad_basis(content, message):
    with pytest.raises(InputError, match=message):
        read_basis(saved(content))


@pytest.mark.parametrize(
    ("unit", "protocol", "expected"),
    [("tpm", "standard", 400), ("intensity", "standard", 200), ("intensity", "abis", 300)],
)
def test_a_repeated_gene_of_a_basis_is_combined_as_its_unit_requires(unit, protocol, expected):
    assert read_basis(saved(TABLE + "CD3E\t300\t2\n"), unit=unit, protocol=protocol).values.loc["CD3E", "a"] == expected


def test_a_basis_stays_as_typed():
    basis = read_basis(saved("gene\t=A1\t-b\t@c\n il8 \t1\t2\t3\n3-Mar\t40\t5\t6\n-x\t7\t8\t90\n"))
    assert basis.values.index.tolist() == ["il8", "MARCH3", "-x"]
    assert basis.values.columns.tolist() == ["=A1", "-b", "@c"]


@pytest.mark.parametrize("content", ["3.5\n1\n2\n", "target\n1\n2\n3.5\n", '"x"\n"1"\t1\n"2"\t2\n"3"\t3.5\n'])
def test_target_quantiles(content):
    assert read_target(saved(content)) == (1, 2, 3.5)

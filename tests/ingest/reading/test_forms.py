"""However a real cohort or basis was saved, the proportions are those of the clean file."""

import bz2
import csv
import datetime
import gzip
import io
import warnings
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from cellbasis.core.basis import Basis
from cellbasis.core.biology import HUMAN
from cellbasis.core.expression import Expression
from cellbasis.core.results import Settings
from cellbasis.deconv.runner import run
from cellbasis.ingest.options import ReadOptions
from cellbasis.ingest.reading.basis import read_basis
from cellbasis.ingest.reading.expression import read_expression
from real_tables import hgnc, small_cohort, til10, tsv
from support import needs_shared

pytestmark = needs_shared
GENES = HUMAN.genes


def proportions(expression):
    basis = Basis(til10(), "tpm")
    settings = Settings(method="nnls", permutations=0, gene_names=GENES.current_names(basis.values.index))
    return run(expression, basis, settings, threads=1).proportions.sort_index().sort_index(axis=1)


@cache
def clean():
    return proportions(Expression(small_cohort(), "tpm"))


def saved(content):
    """Under a name that says nothing of the format."""
    if not isinstance(content, str | bytes):
        return content
    Path("upload").write_bytes(content.encode() if isinstance(content, str) else content)
    return "upload"


def read(content, **options):
    return read_expression(saved(content), ReadOptions(**{"unit": "tpm"} | options))


def assert_clean(found):
    pd.testing.assert_frame_equal(found, clean(), atol=1e-6, rtol=0)


def workbook(table, **options):
    buffer = io.BytesIO()
    with pd.ExcelWriter(buffer, engine="openpyxl") as writer:
        pd.DataFrame({"About": ["Exported for review"]}).to_excel(writer, sheet_name="Notes", index=False)
        table.to_excel(writer, **options)
    return buffer.getvalue()


def anndata_of(table):
    import anndata

    names = [pd.DataFrame(index=pd.Index(axis.tolist(), dtype=object)) for axis in (table.columns, table.index)]
    return anndata.AnnData(table.to_numpy().T, *names)


def h5ad(table):
    anndata_of(table).write_h5ad("made.h5ad")
    return Path("made.h5ad").read_bytes()


def rds(table):
    import rdata

    with warnings.catch_warnings(action="ignore"):
        rdata.write_rds("made.rds", table.set_axis(table.index.astype(object)))
    return Path("made.rds").read_bytes()


def beside(table, **columns):
    return pd.concat([pd.DataFrame(columns, index=table.index), table], axis=1)


def r_style(table, sep="\t"):
    return tsv(table, sep, index_label=False, quoting=csv.QUOTE_NONNUMERIC)


def padded_lines(text, before="", after=""):
    return "".join(before + line + after + "\n" for line in text.splitlines())


LAYOUTS = {
    "tab": tsv,
    "comma": lambda t: tsv(t, ","),
    "decimal commas": lambda t: tsv(t, ";", decimal=","),
    "tabs and decimal commas": lambda t: tsv(t, decimal=","),
    "quoted decimal commas": lambda t: tsv(t, ",", decimal=","),
    "thousands separators": lambda t: tsv(t.map("{:,.10f}".format), ","),
    "all quoted": lambda t: tsv(t, ",", quoting=csv.QUOTE_ALL),
    "spaces after commas": lambda t: tsv(t, ",").replace(",", ", "),
    "gzip": lambda t: gzip.compress(tsv(t).encode()),
    "bzip2": lambda t: bz2.compress(tsv(t).encode()),
    "xlsx": workbook,
    "xlsx away from the corner": lambda t: workbook(t, startrow=3, startcol=2),
    "Parquet": lambda t: t.to_parquet(),
    "Parquet with no index": lambda t: t.reset_index().to_parquet(index=False),
    "h5ad": h5ad,
    "rds": rds,
    "GCT 1.2": lambda t: f"#1.2\n{t.shape[0]}\t{t.shape[1]}\n" + tsv(beside(t, Description="na").rename_axis("Name")),
    "DataFrame": lambda t: t,
    "DataFrame of text": lambda t: t.astype(str).reset_index(),
    "AnnData": anndata_of,
    "BOM and CRLF": lambda t: "\ufeff" + tsv(t).replace("\n", "\r\n"),
    "bare CR": lambda t: tsv(t).replace("\n", "\r"),
    "no last newline": lambda t: tsv(t).rstrip(),
    "UTF-16": lambda t: tsv(t).encode("utf-16"),
    "Windows text": lambda t: tsv(beside(t, note="protéine µ")).encode("cp1252"),
    "R's short header": r_style,
    "R's default, with spaces": lambda t: r_style(t, " "),
    "R's header after a spreadsheet": lambda t: tsv(t, index_label=False).replace("\n", "\t\n", 1),
    "R's row numbers": lambda t: r_style(t.reset_index().rename(lambda row: str(row + 1))),
    "pandas' row numbers": lambda t: tsv(t.reset_index(), ","),
    "empty corner": lambda t: tsv(t.rename_axis(None)),
    "commented header": lambda t: "#" + tsv(t),
    "title rows": lambda t: "Study 12, second batch\nExported on Monday\n\n" + tsv(t, ","),
    "padded title rows": lambda t: "Study 12" + "\t" * t.shape[1] + "\n" + tsv(t.rename_axis(None)),
    "comment rows": lambda t: '# a "comment\n' * 70 + tsv(t) + "# the end\n",
    "Excel's sep line": lambda t: "sep=;\n" + tsv(t, ";"),
    "empty rows": lambda t: tsv(t).replace("\n", "\n\n\t\t\n", 40),
    "empty columns": lambda t: padded_lines(tsv(t), "\t", "\t\t"),
    "delimiters that end only the rows": lambda t: tsv(t).replace("\n", "\t\n").replace("\t\n", "\n", 1),
    "descriptions": lambda t: tsv(beside(t, about='a "long", long\nstory'), ","),
    "genes in the last column": lambda t: tsv(t.assign(gene=t.index), index=False),
    "Entrez and length columns": lambda t: tsv(beside(t, EntrezID=range(7, 7 + 3 * len(t), 3), Length=1234)),
    "samples in rows": lambda t: tsv(t.T),
    "samples in rows, with a group": lambda t: tsv(beside(t.T, group="healthy"), ","),
    "shuffled": lambda t: tsv(t.sample(frac=1, random_state=1).iloc[:, ::-1]),
    "lower case and padding": lambda t: tsv(t.rename(lambda gene: f" {gene.lower()} ")),
    "a column of totals": lambda t: tsv(t.assign(Total=t.sum(axis=1))),
    "a row of totals": lambda t: tsv(pd.concat([t, t.sum().to_frame("Total").T])),
}


@pytest.mark.parametrize("form", LAYOUTS)
def test_a_cohort_in_any_layout(form):
    assert_clean(proportions(read(LAYOUTS[form](small_cohort()))))


@pytest.mark.parametrize("form", LAYOUTS)
def test_a_basis_in_any_layout(form):
    basis = read_basis(saved(LAYOUTS[form](til10())))
    pd.testing.assert_frame_equal(basis.values.rename(str.upper), til10().rename(str.upper), check_like=True, atol=1e-9)


def named_by(table, pattern):
    about = hgnc().loc[table.index]
    return table.set_axis([pattern.format(symbol=symbol, **row) for symbol, row in about.iterrows()])


def by_previous_symbols(table):
    previous = hgnc().loc[table.index, "previous"].dropna().str.split(", ").str[0]
    uses = hgnc()["previous"].dropna().str.upper().str.split(", ").explode().value_counts()
    previous = previous[(uses[previous.str.upper()] == 1).to_numpy() & ~previous.str.upper().isin(hgnc().index)]
    assert len(previous) > 50
    return table.rename(previous.to_dict())


IDENTIFIERS = {
    "previous symbols": by_previous_symbols,
    "Ensembl": lambda t: named_by(t, "{ensembl}.7"),
    "Ensembl with _PAR_Y": lambda t: pd.concat([named_by(t, "{ensembl}.7"), named_by(t[:9] * 0, "{ensembl}.7_PAR_Y")]),
    "Entrez": lambda t: named_by(t, "{entrez}"),
    "Entrez in the columns": lambda t: named_by(t, "{entrez}").T,
    "Ensembl and symbol": lambda t: named_by(t, "{ensembl}|{symbol}"),
    "description first": lambda t: named_by(beside(t, symbol=t.index), "{name}"),
    "oddly named Entrez column": lambda t: beside(t, EG=hgnc().loc[t.index, "entrez"]),
    "oddly named length column": lambda t: t.assign(bases=GENES.lengths[t.index]),
    "split rows": lambda t: pd.concat([t[::2] * 0.25, t[1::2], by_previous_symbols(t)[::2] * 0.75]),
}


@pytest.mark.parametrize("form", IDENTIFIERS)
def test_any_identifiers(form):
    assert_clean(proportions(read(tsv(IDENTIFIERS[form](small_cohort())))))


@pytest.mark.parametrize(("log", "base"), [("2", 2), ("e", np.e), ("10", 10)])
def test_declared_logarithms(log, base):
    expression = read(tsv(np.log1p(small_cohort()) / np.log(base)), log=log)
    pd.testing.assert_frame_equal(expression.values, small_cohort(), atol=1e-9)
    assert "(x + 1)" in " ".join(expression.notes)


def test_the_offset_inside_negative_logarithms_is_taken_off():
    expression = read(tsv(np.log2(small_cohort() + 0.01)), log="2")
    pd.testing.assert_frame_equal(expression.values, small_cohort())


@pytest.mark.parametrize(("unit", "by_length"), [("counts", True), ("cpm", True), ("fpkm", False), ("umi", False)])
@pytest.mark.parametrize("ids", ["{symbol}", "{ensembl}", "{entrez}"])
def test_other_units(unit, by_length, ids):
    table = small_cohort().mul(GENES.lengths[small_cohort().index] / 1000 if by_length else 1, axis=0) * [1, 2, 3, 0.7]
    assert_clean(proportions(read(tsv(named_by(table, ids)), unit=unit)))


@pytest.mark.parametrize("form", ["tab", "R's short header", "title rows", "samples in rows", "xlsx", "empty corner"])
def test_one_sample(form):
    found = proportions(read(LAYOUTS[form](small_cohort().iloc[:, :1])))
    pd.testing.assert_frame_equal(found, clean().iloc[:1], atol=1e-6)


@pytest.mark.parametrize("names", [["001", "NA", "1e5", "=A1"], ["Zoë", "<b>", "a,b", "#4"], ["1", "2", "3", "4"]])
@pytest.mark.parametrize(
    "form", ["tab", "comma", "xlsx", "Windows text", "UTF-16", "empty corner", "R's short header", "samples in rows"]
)
def test_sample_names_are_kept_exactly(names, form):
    table = small_cohort().set_axis(names, axis=1)
    if form == "xlsx":  # openpyxl would write a formula
        table = table.rename(columns={"=A1": "+A1"})
    pd.testing.assert_frame_equal(read(LAYOUTS[form](table)).values, table)


@pytest.mark.parametrize(
    "dates",
    [
        ["3-Mar", "9-Sep", "2-Mar"],
        ["Mar-03", "Sep-09", "Mar-02"],
        ["03. Mrz", "09. Sep", "02. Mrz"],
        ["3/3/2021", "9/9/2021", "3/2/2021"],
        ["44258", "44448", "44257"],
        [datetime.datetime(2021, 3, 3), datetime.datetime(2021, 9, 9), datetime.datetime(2021, 3, 2)],
    ],
)
def test_dates_are_repaired_or_dropped(dates):
    table = pd.concat([small_cohort(), small_cohort()[:3].set_axis(dates)])
    expression = read(tsv(table) if isinstance(dates[0], str) else workbook(table))
    assert expression.values.index[len(small_cohort()) :].tolist() == ["MARCHF3", "SEPTIN9"]
    assert any(note.startswith("Dropped") and "date" in note for note in expression.notes)


def test_summing_duplicates_ignores_row_order_to_the_last_bit():
    table = pd.concat([small_cohort() * share for share in (0.1, 0.2, 0.3, 0.4)])
    one, other = (read(table.sample(frac=1, random_state=seed)).values.sort_index() for seed in (1, 2))
    assert one.equals(other)
    pd.testing.assert_frame_equal(one, small_cohort().sort_index())


def test_probes_of_a_gene_stay_apart():
    table = pd.concat([small_cohort() * 0.5, small_cohort() * 1.5])
    expression = read(tsv(table), unit="intensity")
    assert len(expression.values) == len(table) - (small_cohort() == 0).all(axis=1).sum()  # zeros are copies
    assert_clean(proportions(replace(expression.by_gene(), unit="tpm")))


def test_exact_genes_are_left_as_typed_but_still_get_lengths():
    expression = read("gene\ts\nIL8\t50\ncd3e\t70\n3-Mar\t90\n", unit="counts", exact_genes=True)
    assert expression.values.index.tolist() == ["IL8", "cd3e", "3-Mar"]
    assert expression.lengths["IL8"] == GENES.lengths["CXCL8"]


def test_missing_values_stay_missing_and_a_frame_is_left_untouched():
    table = small_cohort().copy()
    table.iloc[::7, 1] = np.nan
    for spelling in ("", "NA", "NaN", "null", "#N/A"):
        pd.testing.assert_frame_equal(read(tsv(table, na_rep=spelling)).values, table)
    logged = np.log2(table + 1)
    read(logged, log="2")
    assert logged.equals(np.log2(table + 1))

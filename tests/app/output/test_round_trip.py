"""Whatever we write, in every format, we read back."""

import subprocess
from pathlib import Path
from shutil import which

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, assume, example, given, settings
from hypothesis import strategies as st

from cellbasis.ingest.options import ReadOptions
from cellbasis.ingest.reading.basis import read_basis, read_target
from cellbasis.ingest.reading.expression import read_expression
from cellbasis.ingest.sheets.proportions import read_proportions
from cellbasis.ingest.sheets.samples import read_sheet
from cellbasis.output.files import COMPRESSORS, save_table
from cellbasis.output.table_formats import WRITERS

FORMATS = [".tsv", ".csv", ".xlsx", ".json", ".parquet", ".rds"]
AWKWARD = [
    *("--", "-", "'--", "'", "=A1", "+1", "@x", "001", "1", "2.5", "1e5", "1,5", "NA", "None", "TRUE", "Zoë", "γδ T"),
    *("#1", "a; b", "a;b;c", "a, b", "a b", "a|b", '"', 'a "b"', '"a"', "[", "{", "3-Mar", "CD4", "2024-01-02", "50%"),
]
TEXT = st.sampled_from(AWKWARD) | st.text("a1 ,;'\"#=-|é.", min_size=1, max_size=4).map(str.strip).filter(bool)
NAMES = st.lists(TEXT, min_size=1, max_size=4, unique=True)
GENES = ["CD3E", "CD19", "CD14", "NKG7", "LYZ"]

quickly = settings(max_examples=6, suppress_health_check=[HealthCheck.function_scoped_fixture])
in_every_format = pytest.mark.parametrize("suffix", FORMATS)


def saved(table, suffix):
    save_table(table, path := Path(f"table{suffix}"))
    return path


def numbers(rows, columns, scale=1.0):
    return pd.DataFrame(np.random.default_rng(0).random((len(rows), len(columns))) * scale, rows, columns)


def assert_same(read, written, suffix):
    """To the last bit, but for xlsx, which holds 16 digits."""
    assert (list(read.index), list(read.columns)) == (list(written.index), list(written.columns))
    np.testing.assert_allclose(read, written, rtol=1e-15 if suffix == ".xlsx" else 0)


@in_every_format
@quickly
@given(samples=NAMES, types=NAMES, flags=st.sampled_from(["", "poor fit; few markers", "a; b, c; d"]))
@example(samples=["a", "b"], types=["B cell"], flags="poor fit; few markers")
def test_results(suffix, samples, types, flags):
    estimates = numbers(samples, types).rename_axis("sample")
    estimates.iloc[1:2] = np.nan
    read = read_proportions(saved(estimates.assign(fit_r=0.5, fit_flags=flags), suffix))
    assert_same(read.proportions, estimates, suffix)
    assert set(read.fit["fit_flags"]) == {flags}


@in_every_format
@quickly
@given(samples=NAMES, columns=NAMES, cells=st.lists(TEXT | st.just(""), min_size=16, max_size=16))
@example(samples=["a", "b", "#1"], columns=["note"], cells=["--"] * 8 + [""] * 8)
def test_sample_sheets(suffix, samples, columns, cells):
    assume(not any(name.startswith("#") and " " in name for name in samples))  # alone in its row, it is a comment
    grid = np.reshape(cells, (4, 4))[: len(samples), : len(columns)]
    sheet = pd.DataFrame(grid, pd.Index(samples, name="sample"), columns)
    assert read_sheet(saved(sheet, suffix)).to_dict("list") == sheet.reset_index().to_dict("list")


@in_every_format
@quickly
@given(columns=NAMES)
def test_expression_and_matrices(suffix, columns):
    table = numbers(GENES, columns, 1000).rename_axis("gene")
    path = saved(table, suffix)
    assert_same(read_expression(path, ReadOptions(unit="intensity", log="none")).values, table, suffix)
    if len(columns) > 1:
        assert_same(read_basis(path).values, table, suffix)


@pytest.mark.parametrize("compression", COMPRESSORS)
def test_every_name_that_can_be_written(compression):
    for suffix in WRITERS:
        assert read_target(saved(pd.DataFrame({"target": [0.5, 2, 30]}), suffix + compression)) == (0.5, 2, 30)


@in_every_format
def test_tabs_and_line_breaks_come_back_as_spaces(suffix):
    sheet = pd.DataFrame({"sample": ["a", "b"], "note": ["x\ty", "x\ty"], "more": ["1\n2", "1\r2"]})
    read = read_sheet(saved(sheet, suffix))
    assert read.to_dict("list") == {"sample": ["a", "b"], "note": ["x y"] * 2, "more": ["1 2"] * 2}


@pytest.mark.skipif(not which("Rscript"), reason="needs R")
def test_r_reads_our_rds():
    saved(pd.DataFrame({"sample": ["001", None], "B cell": [0.25, np.nan], "ok": [True, False]}), ".rds")
    check = """x <- readRDS("table.rds"); stopifnot(identical(x$sample, c("001", NA)), x[1, "B cell"] == 0.25,
        is.na(x[2, "B cell"]), identical(x$ok, c(TRUE, FALSE)), identical(dim(x), 2:3))"""
    assert subprocess.run(["Rscript", "-e", check], check=False).returncode == 0


@pytest.mark.parametrize("suffix", [".tsv", ".csv.gz"])
@pytest.mark.parametrize("odd", ["plain", "a,b", 'a "b"', "=A1"])
def test_a_large_table_is_written_as_exactly_as_a_small_one(suffix, odd):
    table = numbers([odd, *map("g{}".format, range(2100))], [*map("s{}".format, range(100))], 1e-3).rename_axis("gene")
    table.iloc[1, :2] = np.nan, 1.0
    path, options = saved(table, suffix), {"sep": "," if "csv" in suffix else "\t"}
    expected = table.rename(index={"=A1": "'=A1"})
    pd.testing.assert_frame_equal(pd.read_csv(path, index_col=0, **options), expected, check_exact=True)

from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cellbasis.core.celltypes import CellTypeTree
from cellbasis.core.expression import Expression
from cellbasis.core.messages import InputError
from cellbasis.ingest.sheets.labels import UnknownLabelsError
from cellbasis.ingest.sheets.measured import read_measured
from cellbasis.ingest.sheets.proportions import read_proportions
from cellbasis.ingest.sheets.samples import attach_samples
from support import DATA, needs_shared

TREE = CellTypeTree.builtin()
NAMES = ["001", "NA", "1e5", "=A1", "Zoë"]
PAIR = pd.Index(["001", "NA"])


def expression(names=NAMES, **own):
    return Expression(pd.DataFrame(1.0, ["CD4"], names), "tpm", pd.DataFrame(own, names))


def saved(text):
    Path("table.txt").write_text(text, encoding="utf-8")
    return "table.txt"


@given(st.permutations(NAMES), st.sampled_from([str, str.upper, str.lower]), st.sampled_from(["Cell Type", "celltype"]))
def test_a_sheet_joins_by_name(order, case, header):
    sheet = pd.DataFrame({header: [f"t{NAMES.index(name)}" for name in order], "SAMPLE": [*map(case, order)]})
    samples = attach_samples(expression(), sheet).samples
    assert samples["cell_type"].to_dict() == {name: f"t{at}" for at, name in enumerate(NAMES)}


def test_text_is_kept_as_typed():
    samples = attach_samples(expression(PAIR), saved("My study\n\nsample;Donor;BMI\nNA;NA;21,5\n001;007\n")).samples
    assert samples.fillna("").to_dict("list") == {"donor": ["007", "NA"], "BMI": ["", "21,5"]}


def test_names_that_r_or_a_spreadsheet_changed_are_matched_with_a_note():
    data = attach_samples(expression(["X17.002", "001"]), saved("Sample ID,cell_type\n1,B\n17-002,T\nspare,B\n"))
    assert list(data.samples["cell_type"]) == ["T", "B"]
    assert all(words in " ".join(data.notes) for words in ("'Sample ID'", "1 as 001", "spare"))


def test_names_that_differ_only_in_case_are_never_confused():
    data = expression(["ab", "AB"])
    assert list(attach_samples(data, saved("sample,x\nAB,1\nab,2\n")).samples["x"]) == ["2", "1"]
    with pytest.raises(InputError, match="none of the samples"):
        attach_samples(data, saved("sample,x\nAb,1\n"))


def test_the_files_own_columns_are_kept():
    data = expression(PAIR, title=["a", "b"], disease=["SLE", "SLE"])
    samples = attach_samples(data, saved("sample,disease\n001,healthy\nNA,\n")).samples
    assert samples.to_dict("list") == {"disease": ["healthy", "SLE"], "title": ["a", "b"]}


def test_a_cohorts_sheet_may_lack_samples_and_repeat_rows():
    data = attach_samples(expression(PAIR), saved("sample,age\n001,40\n001,40\n"))
    assert data.samples["age"].isna().tolist() == [False, True]
    assert "no row for the samples NA" in data.notes[0]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("sample,cell_type\n001,B\nNB,T\n", "no row for the samples NA.*NB match no sample"),
        ("sample,cell_type\n001,B\n001,T\nNA,T\n", "duplicate rows.*001"),
        ("sample,cell_type\na,B\nb,T\n", "none of the samples.*a, b.*001, NA"),
        ("sample,Cell Type,celltype\n001,B,B\nNA,T,T\n", "two columns"),
    ],
)
def test_bad_sheets(text, cause):
    with pytest.raises(InputError, match=cause):
        attach_samples(expression(PAIR), saved(text))


@pytest.mark.parametrize(
    "text",
    [
        "sample,B cells,T cells\n001,0.125,0.6\nNA,0.005,\n",
        "Sample;B cells;T cells\nna;0,5;NA\n001;12,5;60\nspare;1;2\n",
        "sample,B cells,T cells\n001,12.5%,60 %\nNA,0.5%,\n",
        "ID,donor,note,B cells,T cells\n001,7,ok,12.5,60\nNA,8,clot,0.5,\n",
        "B cells\tT cells\n001\t0.125\t0.6\nNA\t0.005\tNA\n",
        "population,NA,001\nB cells,0.5,12.5\nT cells,,60\n",
        "sample,cell type,percent\nNA,B cells,0.5\n001,B cells,12.5\n001,T cells,60\n",
    ],
)
def test_forms_of_one_measurement(text):
    measured = read_measured(saved(text), PAIR, TREE)
    np.testing.assert_allclose(measured.values, [[0.125, 0.6], [0.005, np.nan]])
    assert list(measured.values.index) == list(PAIR)
    assert measured.cell_types == {"B cells": "B cell", "T cells": "T cell"}


def test_what_was_inferred_or_left_out_is_noted():
    assert read_measured(saved("sample,B cells\n001,12\nNB,9\n"), PAIR, TREE).notes == (
        "table.txt names samples that the expression table lacks: NB.",
        "table.txt has no measurements for NA.",
        "From table.txt, took B cells as B cell (a percentage).",
    )


def test_a_header_can_say_that_small_values_are_percent():
    measured = read_measured(saved("sample,pDC (%)\n001,0.4\nNA,0.2\n"), PAIR, TREE)
    np.testing.assert_allclose(measured.values, [[0.004], [0.002]])


def test_a_column_that_is_set_aside_has_no_say_in_the_scale():
    path = saved("sample,age,B cells,Other\n001,40,0.1,0.9\n")
    with pytest.raises(UnknownLabelsError, match="age"):
        read_measured(path, PAIR, TREE)
    measured = read_measured(path, PAIR, TREE, {"age": None})
    assert measured.values.to_dict("index") == {"001": {"B cells": 0.1, "Other": 0.9}}
    assert measured.cell_types == {"B cells": "B cell"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("sample,B,T\na,0.1,0.5\nb,0.1,45\nc,0.1,0.4\n", "mixes fractions with percentages.*b has 45"),
        ("sample,B,T\na,210,1400\n", "cell counts"),
        ("sample,B,T\na,-0.1,0.5\n", "below 0"),
        ("sample,B,T\na,0.1,0.5\nb,low,0.4\n", "line 3, column B"),
        ("sample,B,T\na,0.1,0.5\na,0.2,0.4\n", "duplicate rows"),
        ("sample,B,CD4 (% of T cells)\na,10,60\n", "parent gate"),
        ("sample,NK,T\nx,0.1,0.5\n", "none of the samples"),
        ("sample,note\na,fine\n", "no measured proportions"),
    ],
)
def test_bad_measurements(text, cause):
    with pytest.raises(InputError, match=cause):
        read_measured(saved(text), pd.Index(["a", "b", "c"]), TREE)


@needs_shared
def test_real_measurements_as_fractions_and_as_transposed_percentages():
    for path in DATA.glob("cohorts/*/measured*.tsv"):
        table = pd.read_csv(path, sep="\t", index_col=0, converters={0: str})
        sources = (path, table.T * 100)
        if "T cells CD4 conv" in table:
            table["T cells CD4 conv"] += table["Tregs"]
            table = table.rename(columns={"T cells CD4 conv": "CD4 T cell"})
        for source in sources:
            pd.testing.assert_frame_equal(read_measured(source, table.index, TREE).values, table, check_dtype=False)


CELLS = ["sample", "Cell Type", "001", "NA", "B", "T cells %", "Other", "", "0.5", "12,5", "7%", "-", "x", "1e999"]


@given(st.integers(1, 4).flatmap(lambda n: st.lists(st.lists(st.sampled_from(CELLS), min_size=n, max_size=n))))
def test_any_table_gives_a_result_or_our_own_error(rows):
    path = saved(
        "sample\t" + "\n".join("\t".join(["001", "NA"][at % 2 :][: bool(at)] + row) for at, row in enumerate(rows))
    )
    with suppress(InputError):
        values = read_measured(path, PAIR, TREE).values
        assert not ((values < 0) | (values > 1.01)).any(axis=None)
    with suppress(InputError):
        assert list(attach_samples(expression(PAIR), path).samples.index) == list(PAIR)


def test_estimates_from_a_spreadsheet_lose_its_total_row_and_keep_their_fit_columns():
    table = pd.DataFrame({"sample": ["a", "b", "Total"], "B cell": [0.1, 0.2, 0.3], "Fit R": 0.9, "FIT_FLAGS": "x"})
    read = read_proportions(table)
    assert read.proportions.to_dict() == {"B cell": {"a": 0.1, "b": 0.2}}
    assert read.fit["fit_flags"].tolist() == ["x", "x"]

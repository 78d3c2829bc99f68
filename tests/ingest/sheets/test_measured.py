"""Blood counts and cytometry as instruments export them. The tables are simulated, after the instruments' headers."""

from pathlib import Path

import pandas as pd
import pytest

from cellbasis.core.celltypes import CellTypeTree
from cellbasis.core.donors import donor_column
from cellbasis.core.messages import InputError, of_kind
from cellbasis.ingest.sheets.measured import read_measured
from cellbasis.ingest.sheets.merging import by_cell_type
from cellbasis.ingest.sheets.samples import sheet_for
from support import DATA, needs_shared

TREE, SAMPLES, CASES = CellTypeTree.builtin(), pd.Index(["s1", "s2", "s3", "s4"]), DATA / "cases"
BLOOD = {"neutrophil": 0.6, "lymphocyte": 0.3, "monocyte": 0.07}
FIVE = BLOOD | {"eosinophil": 0.02, "basophil": 0.01}
FLOW = {"lymphocyte": 0.5, "T cell": 0.4, "CD4 T cell": 0.24}


def read(text, label_map=None):
    """Cells are parted by `;`. A header and one row, of the sample s1, unless the text has more lines."""
    header, _, rows = text.partition(" = ")
    Path("flow.txt").write_text((f"sample;{header}\ns1;{rows}" if rows else text).replace(";", "\t") + "\n")
    return read_measured("flow.txt", SAMPLES, TREE, label_map)


def shares(measured):
    return by_cell_type(measured)["s1"].to_dict()


GATES = "Cells/Single Cells/Live"
READ = {
    "Sysmex": (
        "Rack;Date;WBC(10^3/uL);RBC(10^6/uL);HGB(g/dL);HCT(%);PLT(10^3/uL);RDW-CV(%);NRBC%(/100WBC);NEUT#(10^3/uL);"
        "LYMPH#(10^3/uL);MONO#(10^3/uL);NEUT%(%);LYMPH%(%);MONO%(%);EO%(%);BASO%(%);RET%(%);PCT(%) = "
        "4;12.03.2024;8;4.5;14;42;250;13;0;4.8;2.4;0.56;60;30;7;2;1;----;0.2",
        FIVE,
    ),
    "Sysmex, three-part": ("WBC;LYM%;MXD%;NEUT% = 8;30;10;60", {"lymphocyte": 0.3, "neutrophil": 0.6}),
    "Coulter": ("WBC;UWBC;NE%;LY%;MO%;EO%;BA%;NE#;LY#;MDW = 8;8.1;60 H;30;7*;2;1;4.8;2.4;19", FIVE),
    "Coulter, with bare shares": ("NE;LY;MO;NE#;LY#;MO# = 60;30;7;4.8;2.4;0.56", BLOOD),
    "ADVIA": ("WBCB;WBCP;%NEUT;%LYMPH;%MONO;%EOS;%BASO;%LUC;#NEUT;#LUC = 8;7.9;60;30;7;2;1;1.5;4.8;0.1", FIVE),
    "counts and their total": ("WBC;Neutrophils;Lymphocytes;Monocytes = 8;4.8;2.4;0.56", BLOOD),
    "percentages beside the total": ("WBC;Neutrophils;Lymphocytes;Monocytes = 8;60;30;7", BLOOD),
    "counts per microlitre": ("Leukocytes;Neutrophils;Lymphocytes;Monocytes = 8000;4800;2400;560", BLOOD),
    "counts in two units": ("WBC (10^9/L);CD4 T cells (cells/µL) = 8;800", {"CD4 T cell": 0.1}),
    "a whole differential": ("NEUT#;LYMPH#;MONO#;EO#;BASO# = 4.8;2.4;0.56;0.16;0.08", FIVE),
    "a hospital's names": (
        "White blood cell count;ANC;Absolute lymphocyte count;Monocytes, abs = 8;4.8;2.4;.56",
        BLOOD,
    ),
    "one share among counts": ("Neutrophils;Neutrophils %;Lymphocytes;Monocytes = 4.8;60;2.4;0.56", BLOOD),
    "a row of units": ("Sample ID;WBC;Neut;Neut;Lymph;Mono\n;10^9/L;10^9/L;%;%;10^9/L\ns1;8;4.8;60;30;0.56", BLOOD),
    "a row for each test": (
        "sample;Test;Result;Unit\ns1;WBC;8;10*9/L\ns1;HGB;140;g/L\ns1;Neutrophils;4.8;10*9/L\ns1;Neutrophils;60;%\n"
        "s1;Lymphocytes;2.4;10*9/L\ns1;Monocytes;7;%",
        BLOOD,
    ),
    "samples in columns": ("Test;s1\nWBC;8\nNEUT#;4.8\nLYMPH#;2.4\nMONO#;0.56", BLOOD),
    "fractions under a percent sign": ("NEUT.pct;LYM.pct;MONO.pct = 0.6;0.3;0.07", BLOOD),
    "shares of parents": ("Lymphocytes;T cells (% lymphocytes);CD4 (% of T cells) = 50;80;60", FLOW),
    "shares of parents, worded otherwise": ("% Lymphs;CD3+ %Lymphs;CD4_pct_of_CD3 = 50;80;60", FLOW),
    "a subset named by its parent": (
        "CD4 T cells;Naive (% of CD4) = 40;50",
        {"CD4 T cell": 0.4, "naive CD4 T cell": 0.2},
    ),
    "shares of live cells": ("T cells (% of live);B cells (% CD45+) = 40;10", {"T cell": 0.4, "B cell": 0.1}),
    "FlowJo, of parents": (
        f"Cells | Freq. of Parent;{GATES}/Lymphocytes | Freq. of Parent (%);{GATES}/Lymphocytes/CD3+ | Freq. of Parent;"
        f"{GATES}/Lymphocytes/CD3+/Q3: CD4+ , CD8- | Freq. of Parent;{GATES}/Lymphocytes/CD3+ | Median (FITC-A)"
        " = 70;50;80;60;-1234",
        FLOW,
    ),
    "FlowJo, of a grandparent and a named gate": (
        "Live/Lymphs | Freq. of Live;Live/Lymphs/CD3+ | Freq. of Lymphs;Live/Lymphs/CD3+/CD4+ | Freq. of Grandparent"
        " = 50 %;80 %;48 %",
        FLOW,
    ),
    "FlowJo, through a gate that is no type": (
        "Live/CD3- | Freq. of Parent;Live/CD3-/CD56+ | Freq. of Parent = 40;25",
        {"NK cell": 0.1},
    ),
    "FlowJo, counts": (f"Cells | Count;{GATES} | Count;{GATES}/CD3+ | Count = 9000;5000;2000", {"T cell": 0.4}),
    "FlowJo, of all events": (f"{GATES} | Freq. of Total;{GATES}/CD3+ | Freq. of Total = 50;20", {"T cell": 0.4}),
    "FlowJo, with its files last": (
        "Live/CD19+ | Freq. of Live;Live/CD3+ | Freq. of Live;\n9.5;40;s1.fcs",
        {"B cell": 0.095, "T cell": 0.4},
    ),
    "FlowJo 9": ("Sample;Live/CD19+,Freq. of Parent\n1: s1.fcs;10\nMean;10\nStdDev;0", {"B cell": 0.1}),
    "FlowJo, of FACSDiva's files": (";Live/CD19+ | Freq. of Live\nSpecimen_001_s1_003.fcs;10", {"B cell": 0.1}),
    "FlowJo, of dated files": (";Live/CD19+ | Freq. of Live\n2024-03-12_s1_panel2.fcs;10", {"B cell": 0.1}),
    "FACSDiva": (
        "Experiment Name;Tube Name;All Events #Events;Live #Events;Live %Parent;Lymphocytes #Events;"
        "Lymphocytes %Parent;T cells #Events;T cells %Parent;CD4 #Events;CD4 %Grand Parent;CD4 FITC-A Mean\n"
        "x;s1;12,000;10,000;83.3;5,000;50.0;4,000;80.0;2,400;48.0;####",
        FLOW,
    ),
    "FACSDiva, a row for each gate": (
        "Tube Name;Population;Parent Name;%Parent\n"
        "s1;Lymphocytes;Live;50\ns1;T cells;Lymphocytes;80\ns1;CD4;T cells;60",
        FLOW,
    ),
    "conventional CD4 T cells": ("T cells CD4 conv;Tregs = 0.38;0.02", {"CD4 T cell": 0.4, "regulatory T cell": 0.02}),
    "a tumour's leukocytes": ("leukocytes = 0.3", {"blood cell": 0.3}),
    "a pathologist's estimates": (
        "Tumour purity;Leukocytes;CD8;CD68 = 60;20;4;7",
        {"malignant cell": 0.6, "blood cell": 0.2, "CD8 T cell": 0.04, "macrophage": 0.07},
    ),
    "a purity": ("purity = 0.6", {"malignant cell": 0.6}),
    "stained leukocytes": ("CD45 (%) = 12", {"blood cell": 0.12}),
    "two stains": ("CD45 %;CD8 % = 12;3", {"blood cell": 0.12, "CD8 T cell": 0.03}),
    "the fractions of TCGA": ("Leukocyte Fraction;purity = 0.2;0.6", {"blood cell": 0.2, "malignant cell": 0.6}),
    "classes that share no cell": (
        "B cells;Plasma cells;T cells = 9;30;60",
        {"B cell": 0.09, "plasma cell": 0.3, "T cell": 0.6},
    ),
    "one type from two tubes": ("B cells;CD19+ = 0.1;0.102", {"B cell": 0.1}),
    "different cells of one type": ("cDC1;cDC2 = 0.01;0.01", {"myeloid dendritic cell": 0.02}),
    "a type and its parts": ("cDC1;cDC2;mDC = 0.01;0.01;0.025", {"myeloid dendritic cell": 0.025}),
}


@pytest.mark.parametrize("layout", READ)
def test_read_as_shares_of_all_cells(layout):
    text, expected = READ[layout]
    measured = read(text)
    assert shares(measured) == pytest.approx(expected)
    # An export holds the stored labels in a long table, and must come back unchanged.
    exported = measured.values.rename_axis(columns="cell_type").stack().to_frame("proportion")
    pd.testing.assert_frame_equal(read_measured(exported, SAMPLES, TREE, measured.cell_types).values, measured.values)


REFUSED = {
    "Neutrophils;Lymphocytes;Monocytes = 4.8;2.4;0.56": "cell counts",
    "NEUT#;LYMPH# = 4.8;2.4": "cell counts.*WBC",
    "T cells;B cells;NK cells = 1.3;0.2;0.25": "cell counts",
    "CD4;CD8;B cells = 0.9;0.5;0.2": "more than all cells",
    "WBC;NEUT#;LYMPH# = 8000;4.8;2.4": "far below their total",
    "T cells %;B cells % = 0.6;0.1": "say percent, but no value is above 1",
    "CD4 (% lymphocytes);B cells = 40;10": r"parent gate \(lymphocytes\)",
    "CD4 in T cells;B cells = 40;10": "parent gate",
    "Live/CD3+/CD4+ | Freq. of Parent = 60": "parent gate",
    "Lymphocytes/Live/CD3+ | Freq. of Live = 60": "parent gate",
    "Lymphocytes %Parent;T cells %Parent = 50;80": "parent gate",
    "CD4 T cells;CD8 T cells;T cells = 62;30;63": "more than T cell",
    "T cells CD4 conv;B cells = 0.38;0.1": "leaves out the Tregs",
    "CD3+ %Lymphs;CD3+ Abs Cnt;CD45+ Abs Cnt = 70;1400;2000": "parent gate",
    "WBC;B cells;NK cells = 8;0.2;0.25": "could be cell counts or shares",
    "WBC;HGB = 8;14": "no measured proportions",
    "T cells (10^6/mL);B cells (10^6/mL) = 0.6;0.1": "cell counts",
    "B cells;CD19+ = 0.1;0.2": "both stand for B cell",
    "T cells %;P4 % = 40;10": "not known cell types: 'P4 %'",
}


@pytest.mark.parametrize("text", REFUSED)
def test_refused_with_the_cause(text):
    with pytest.raises(InputError, match=REFUSED[text]):
        read(text)


def test_the_cures_work():
    assert shares(read("T cells %;B cells % = 1.3;0.2")) == pytest.approx({"T cell": 0.013, "B cell": 0.002})
    assert shares(read("Tconv = 0.38", {"Tconv": "CD4 T cell"})) == {"CD4 T cell": 0.38}
    assert shares(read("B cells;CD19+ = 0.1;0.2", {"CD19+": None})) == {"B cell": 0.1}
    assert shares(read("P1 #Events;P2 #Events = 500;50", {"P1": "PBMC", "P2": "B cell"})) == {"B cell": 0.1}
    assert shares(read("x;y = 0.1;0.2", {"x": "monocyte", "y": "monocyte"})) == pytest.approx({"monocyte": 0.3})


def test_a_slip_in_a_few_samples_is_named():
    measured = read("sample;T cells;CD4\ns1;60;40\ns2;30;45\ns3;50;30")
    assert of_kind(measured.notes, "subsets_exceed")[0].fields["samples"] == ["s2"]


def test_each_column_is_accounted_for():
    measured = read("WBC;HGB;NEUT#;NEUT%;LYMPH# = 8;14;4.8;60;2.4")
    assert [(column.column, column.cell_type, column.read_as) for column in measured.columns] == [
        ("WBC", None, "the total"),
        ("HGB", None, "no cell type"),
        ("NEUT#", None, "the same cells as NEUT%"),
        ("NEUT%", "neutrophil", "a percentage"),
        ("LYMPH#", "lymphocyte", "a count, divided by the total"),
    ]
    assert "NEUT% as neutrophil (a percentage)" in of_kind(measured.notes, "measured_columns")[0]


@needs_shared
@pytest.mark.parametrize(
    ("path", "outcome"),
    [
        ("cbc-counts-plus-percent/cbc.csv", {"neutrophil": 0.796, "lymphocyte": 0.105, "monocyte": 0.099}),
        ("flowjo-export/flow.csv", {"CD4 T cell": 0.041, "CD8 T cell": 0.015, "B cell": 0.01}),
        ("cbc-absolute-counts/cbc.csv", "cell counts"),
        ("parent-gate-shares/flow.csv", "parent gate"),
        ("parent-gate-shares/flow_plain.csv", "more than T cell"),
    ],
)
def test_whole_exports(path, outcome):
    if isinstance(outcome, str):
        with pytest.raises(InputError, match=outcome):
            read_measured(CASES / path, SAMPLES, TREE)
    else:
        measured = read_measured(CASES / path, SAMPLES, TREE)
        assert shares(measured) == pytest.approx(outcome)
        assert not of_kind(measured.notes, "samples_unmatched")


@needs_shared
@pytest.mark.parametrize("path", ["sdrf/study.sdrf.txt", "sra-run-table/SraRunTable.csv"])
def test_an_archives_sheet_has_a_row_for_each_sample(path):
    sheet, notes = sheet_for(SAMPLES, CASES / path)
    assert sheet.index.equals(SAMPLES)
    assert sheet[donor_column(sheet)].tolist() in (["D0", "D0", "D1", "D1"], ["P0", "P1", "P2", "P3"])
    assert sheet.filter(like="disease").iloc[1].tolist() == ["sepsis"]
    assert of_kind(notes, "run_columns")


def test_runs_of_a_sample_may_not_disagree_on_what_it_is():
    sheet = pd.DataFrame({"sample": "s1", "fastq_1": ["a", "b"], "donor": ["x", "y"]})
    with pytest.raises(InputError, match="rows that disagree"):
        sheet_for(SAMPLES, sheet)
    assert sheet_for(SAMPLES, sheet.assign(donor="x"))[0].to_dict("list") == {"donor": ["x"]}

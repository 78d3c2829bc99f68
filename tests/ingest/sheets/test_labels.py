import pickle

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cellbasis.core.celltypes import SORTED_ROOT, CellType, CellTypeTree
from cellbasis.core.expression import Expression
from cellbasis.core.messages import InputError
from cellbasis.ingest.sheets.labels import (
    UnknownLabelsError,
    label_samples,
    match_columns,
    match_label,
    read_label_map,
    suggest,
)
from support import DATA, needs_shared

TREE = CellTypeTree.builtin()
LM22 = [
    *("B cells naive", "B cells memory", "Plasma cells", "T cells CD8", "T cells CD4 naive"),
    *("T cells CD4 memory resting", "T cells CD4 memory activated", "T cells follicular helper"),
    *("T cells regulatory (Tregs)", "T cells gamma delta", "NK cells resting", "NK cells activated", "Monocytes"),
    *("Macrophages M0", "Macrophages M1", "Macrophages M2", "Dendritic cells resting", "Dendritic cells activated"),
    *("Mast cells resting", "Mast cells activated", "Eosinophils", "Neutrophils"),
]


def labelled(*labels, **columns):
    names = [f"s{at}" for at in range(len(labels))]
    return Expression(pd.DataFrame(1.0, ["CD4"], names), "tpm", pd.DataFrame({"cell_type": labels, **columns}, names))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("CD4Tcell", "CD4 T cell"),
        ("NveB", "naive B cell"),
        ("T_cells_(CD8+)", "CD8 T cell"),
        ("Naïve B-cells", "naive B cell"),
        ("CD4.positive..alpha.beta.T.cell", "CD4 T cell"),
        ("CD4⁺ T lymphocytes, donor 3", "CD4 T cell"),
        ("CD3+CD4negCD8+", "CD8 T cell"),
        ("CD4+CD25hi", "regulatory T cell"),
        ("CD14++CD16−", "classical monocyte"),
        ("CD16- monocytes", "classical monocyte"),
        ("CD16+ monocytes", "CD16 monocyte"),
        ("γδ T cells", "gamma delta T cell"),
        ("NK-T", "NKT cell"),
        ("natural killer T cells", "NKT cell"),
        ("monocyte-derived DC", "monocyte-derived dendritic cell"),
        ("Non-switched memory B-cell", "non-switched memory B cell"),
        ("B cells sorted from PBMC", "B cell"),
        ("Whole Blood", "whole blood"),
        ("Jurkat T cells", "cell line"),
        ("AML blasts", "malignant cell"),
        ("Fibroblasts_2", "fibroblast"),
        ("endothelial.cell.type.1", "endothelial cell"),
        ("endothelial cell of lymphatic vessel", "endothelial cell"),
        ("Macrophage.Alveolar", "macrophage"),
        ("Tumour tissue", "solid tissue"),
    ],
)
def test_free_text(text, expected):
    assert match_label(text, TREE) == expected


@pytest.mark.parametrize(
    "text",
    [
        *("CD4-", "CD4- T cells", "CD4-negative", "CD4neg", "CD4+CD8+", "CD4/CD8", "CD14 - CD16", "CD16..monocytes"),
        *("B-ALL", "T-ALL", "B-CLL", "B cell lymphoma", "T cell blasts", "plasma cell leukemia"),
        *("non-T cells", "T cell-depleted PBMC", "T/NK", "NK, T cells", "B and T cells", "monocyte/macrophage"),
        *("CD4+ dendritic cells", "CD4+CD25+", "effector CD4 T cells", "monocytes, day 7", "B cells?", "NK-"),
        *("blood plasma", "blood", "mouse B cells", "naive", "cells", "D", "donor B", "NA", ""),
        *("T 1", "cluster 3", "7", "monocytes day_7", "Macrophages.DC.1"),
    ],
)
def test_what_is_ambiguous_is_not_matched(text):
    assert match_label(text, TREE) is None


def test_every_name_and_synonym_means_its_own_type_however_it_is_written():
    for node in TREE.types.values():
        for text in (node.name, *node.synonyms):
            assert match_label(text.upper(), TREE) == node.name
            if node.name != SORTED_ROOT and not text.startswith("effector CD"):
                assert match_label(f"human_{text.replace(' ', '_')}_cells", TREE) == node.name


@given(st.sampled_from(list(TREE.types)), st.sampled_from(["not {}", "{}-depleted", "{} like", "PBMC minus {}"]))
def test_a_word_that_is_not_understood_prevents_a_match(name, form):
    assert match_label(form.format(name), TREE) is None


@given(st.text(max_size=400))
def test_any_text_gives_a_type_or_nothing(text):
    assert {match_label(text, TREE), *suggest(text, TREE)} <= {None, *TREE.types}


def test_a_labs_own_type_is_matched():
    tree = TREE.extended([CellType("Tr1 cell", "CD4 T cell", synonyms=("type 1 regulatory",))])
    assert match_label("CD4+ Tr1 cells", tree) == match_label("Type-1 regulatory", tree) == "Tr1 cell"


def test_th_is_narrower_beside_all_cd4_cells():
    assert match_columns(["Th", "Tc"], TREE)["Th"] == "CD4 T cell"
    assert match_columns(["Th", "T CD4"], TREE)["Th"] == "polarised helper T cell"


def test_unknown_labels_come_with_a_map_to_edit():
    data = labelled("Mono", "nuetrophils", "debris", "-")
    with pytest.raises(UnknownLabelsError, match=r"'nuetrophils' \(perhaps neutrophil\), 'debris'") as refusal:
        label_samples(data, TREE)
    proposal = pickle.loads(pickle.dumps(refusal.value)).proposal
    assert list(proposal["cell_type"]) == ["", "", "monocyte", "-"]
    with pytest.raises(UnknownLabelsError):
        label_samples(data, TREE, read_label_map(proposal, TREE))
    proposal["cell_type"] = ["Neutrophils", "-", "classical monocyte", "-"]
    samples = label_samples(data, TREE, read_label_map(proposal, TREE)).samples
    assert list(samples["label"]) == ["Mono", "nuetrophils", "debris", "-"]
    assert list(samples["cell_type"].fillna("")) == ["classical monocyte", "neutrophil", "", ""]


def test_a_map_ignores_case_unless_it_tells_labels_apart():
    label_map = read_label_map({"mdc": "mDC", "MDC": "moDC", "Junk": None}, TREE)
    assert match_columns(["mdc", "MDC", "JUNK"], TREE, label_map) == {
        "mdc": "myeloid dendritic cell",
        "MDC": "monocyte-derived dendritic cell",
    }


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ({"label": ["x"], "cell_type": ["monocite"]}, "'monocite'.*Perhaps monocyte"),
        ({"label": ["x", "x"], "cell_type": ["B", "T"]}, "two different"),
        ({"name": ["x"], "cell_type": ["B"]}, "columns label and cell_type"),
    ],
)
def test_bad_maps(table, cause):
    with pytest.raises(InputError, match=cause):
        read_label_map(pd.DataFrame(table), TREE)


def test_a_sample_without_a_label_is_refused_and_a_sheets_own_label_column_is_kept():
    with pytest.raises(InputError, match="no cell type: s1"):
        label_samples(labelled("B", None), TREE)
    assert label_samples(labelled("B", label=["tube 4"]), TREE).samples.at["s0", "sheet_label"] == "tube 4"


@needs_shared
def test_every_matrix_column_has_a_type_of_its_own():
    names = ("immunostates", "abis_seq", "abis_microarray", "iris_abbas", "til10")
    files = [*(DATA / f"signatures/{name}.tsv" for name in names), *DATA.glob("cohorts/*/measured*.tsv")]
    for columns in (LM22, *(pd.read_csv(file, sep="\t", index_col=0, nrows=1).columns for file in files)):
        types = match_columns(columns, TREE)
        assert list(types) == list(columns)
        assert len(set(types.values())) == len(set(columns) - {"B aIgM"})


@needs_shared
def test_real_sample_sheets_need_a_map_for_five_labels_only():
    labels = {label for file in DATA.glob("sorted/*/samples.tsv") for label in pd.read_csv(file, sep="\t")["cell_type"]}
    unknown = labels - set(match_columns(labels, TREE))
    assert len(unknown) == 5
    assert all(label in ("D", "M(IFNa)") or label.startswith("Mature") for label in unknown)


@needs_shared
def test_real_geo_labels():
    table = pd.read_csv(DATA / "annotation/geo_immune_sample_labels.tsv.gz", sep="\t", keep_default_na=False)
    types = table["geo_text"].map(match_columns(table["geo_text"].unique(), TREE))
    assert types.notna().mean() > 0.5
    doubtful = table["geo_text"].str.contains(r"(?i)lymphoma|leuka?emia|deplet|cell line|\bALL\b|tumou?r|\bnon-[BT]\b")
    assert doubtful.sum() > 1000
    assert not any(TREE.is_sorted(name) for name in types[doubtful].dropna().unique())

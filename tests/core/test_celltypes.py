import runpy

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cellbasis.core.celltypes import CellType, CellTypeTree
from cellbasis.core.messages import InputError
from cellbasis.ingest.sheets.labels import match_columns
from support import DATA, SHARED, needs_shared

TREE = CellTypeTree.builtin()
SORTED = [name for name in TREE.types if TREE.is_sorted(name)]


def real_table(path):
    return pd.read_csv(DATA / path, sep="\t", index_col=0)


def test_merged_types_join_known_types_below_their_parent():
    for node in TREE.types.values():
        assert all(node.parent in TREE.path(member)[1:] for member in node.members)
        assert set(node.levels) <= {"lineage", "broad", "fine"}


@pytest.mark.parametrize("name", ["whole blood", "PBMC", "cell line", "malignant cell", "fibroblast", "other cell"])
def test_what_is_not_a_sorted_type_gets_no_column(name):
    assert TREE.partition([name, "B cell"]) == {"B cell": "B cell"}


@given(st.sampled_from(SORTED))
def test_each_level_covers_the_next(name):
    lineage, broad, fine = (TREE.at_level(name, level) for level in ("lineage", "broad", "fine"))
    assert TREE.covers(lineage, broad) and TREE.covers(broad, fine) and TREE.covers(fine, name)


@given(st.sets(st.sampled_from(SORTED), max_size=12))
def test_a_partition_has_no_nested_columns(present):
    homes = TREE.partition(present)
    assert all(TREE.covers(column, name) for name, column in homes.items())
    assert not any(one != other and TREE.covers(one, other) for one in homes.values() for other in homes.values())


def test_subsets_join_their_class_and_broader_samples_give_way():
    present = ["B cell", "naive B cell", "T cell", "CD4 T cell", "CD8 T cell"]
    assert TREE.partition(present) == {
        "B cell": "B cell",
        "naive B cell": "B cell",
        "CD4 T cell": "CD4 T cell",
        "CD8 T cell": "CD8 T cell",
    }
    assert set(TREE.partition(present, ["T cell", "naive B cell"]).values()) == {"T cell", "naive B cell"}


def test_non_blood_types_get_columns_when_asked_for():
    present = ["B cell", "fibroblast", "hepatocyte", "malignant cell", "cell line"]
    assert set(TREE.partition(present, non_blood=True)) == {"B cell", "fibroblast", "hepatocyte"}
    assert TREE.partition(present, ["epithelial cell", "malignant cell", "cell line"]) == {
        "hepatocyte": "epithelial cell",
        "malignant cell": "malignant cell",
    }


@pytest.mark.parametrize("level", ["lineage", "broad", "fine"])
def test_no_level_mixes_immune_cells_with_others(level):
    for name in ("fibroblast", "endothelial cell", "other cell"):
        assert TREE.at_level(name, level) == name
    for name in TREE.types.keys() - {"megakaryocyte"}:
        assert TREE.is_immune(TREE.at_level(name, level)) == TREE.is_immune(name)


def test_only_white_cells_are_immune():
    names = ["mast cell", "plasma cell", "platelet", "erythroid cell", "fibroblast", "other cell", "PBMC"]
    assert [name for name in names if TREE.is_immune(name)] == ["mast cell", "plasma cell"]


def test_immature_granulocytes_count_as_neutrophils():
    (name,) = match_columns(["Immature granulocytes"], TREE).values()
    assert (TREE.at_level(name, "fine"), TREE.at_level(name, "broad")) == ("immature neutrophil", "neutrophil")


def test_a_labs_type_replaces_a_built_in_namesake():
    tree = TREE.extended([CellType("liver cell", "non-blood cell"), CellType("hepatocyte", "liver cell")])
    assert match_columns(["Hepatocytes"], tree) == {"Hepatocytes": "hepatocyte"}
    assert tree.covers("liver cell", "hepatocyte")


def test_a_lab_can_add_a_type():
    assert TREE.extended([CellType("Tr1 cell", "CD4 T cell")]).at_level("Tr1 cell", "lineage") == "T cell"
    with pytest.raises(InputError, match="parent 'CD4'"):
        TREE.extended([CellType("Tr1 cell", "CD4")])


@needs_shared
def test_immunostates_has_eight_lineages():
    columns = real_table("signatures/immunostates.tsv").columns
    lineages = TREE.groups(columns, match_columns(columns, TREE), "lineage")
    assert len(set(lineages.values())) == 8
    assert (lineages["MAST_cell"], lineages["plasma_cell"]) == ("granulocyte", "B cell")


@needs_shared
def test_merged_types_sum_to_monacos_own_figures():
    leaves, merged = (real_table(f"cohorts/monaco_s13_rnaseq/measured{part}.tsv") for part in ("", "_merged"))
    types = match_columns([*leaves, *merged], TREE)
    # The source's Th holds Th2 alone, it counts MAIT apart from CD8 T cells, and it takes pDCs for lymphoid.
    for label in merged.columns.drop(["Th", "T CD8", "Lymphoid", "Myeloid"]):
        inside = [leaf for leaf in leaves if TREE.covers(types[label], types[leaf])]
        assert (leaves[inside].sum(axis=1) - merged[label]).abs().max() < 0.001, label


@needs_shared
def test_the_independent_scorer_classes_output_names_as_the_tree_does():
    class_of = runpy.run_path(str(SHARED / "tools/score.py"))["class_of"]
    classes = {
        "CD4 T cell": "CD4 T",
        "CD8 T cell": "CD8 T",
        "gamma delta T cell": "other T",
        "NKT cell": "other T",
        "T cell": "unspecified T",
        "B cell": "B",
        "NK cell": "NK",
        "monocyte": "monocyte",
        "macrophage": "monocyte",
        "dendritic cell": "dendritic",
        "neutrophil": "neutrophil",
    }
    for name in (name for name in SORTED if "fine" in TREE.types[name].levels):
        assert class_of(name) == next((label for top, label in classes.items() if TREE.covers(top, name)), "other")

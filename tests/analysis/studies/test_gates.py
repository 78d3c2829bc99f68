"""Tests along the tree: on simulated shares, and on real blood whose genes or added cells say what is right."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import cellbasis
from cellbasis.analysis.studies.compare import compare_proportions
from cellbasis.analysis.studies.design import Design
from cellbasis.analysis.studies.estimates import Estimates
from cellbasis.analysis.studies.meta import MetaDesign, meta_analysis
from cellbasis.core.messages import of_kind
from cellbasis.ingest.reading.expression import read_expression
from real_tables import shared_table
from support import DATA, needs_shared

USUAL = {"naive B cell": 6, "memory B cell": 3, "NK cell": 10, "classical monocyte": 16, "CD16 monocyte": 3, "T": 50}
SEPSIS = DATA / "cohorts/blood_gse13015"


def simulated(seed=0, **folds):
    """Twenty cases and their twins as controls. A keyword multiplies, in the cases, each type whose name holds it."""
    noise = np.tile(np.random.default_rng(seed).lognormal(0, 0.15, (20, 6)), (2, 1))
    counts = pd.DataFrame(noise, columns=list(USUAL)) * pd.Series(USUAL)
    for word, fold in folds.items():
        counts.loc[:19, counts.columns.str.contains(word)] *= fold
    counts.index = [f"s{number}" for number in counts.index]
    sheet = pd.DataFrame({"group": ["case"] * 20 + ["control"] * 20}, counts.index)
    types = {name: name for name in USUAL if name != "T"}
    return Estimates(counts.div(counts.sum(axis=1), axis=0), sheet, cell_types=types)


def rows(estimates, **design):
    return compare_proportions(estimates, Design("group", **design)).table.set_index("cell_type")


def test_a_parent_that_rises_is_one_finding_and_a_subset_that_rises_is_its_own():
    table = rows(simulated(B=1.5, CD16=2))
    assert table.loc[["B cell", "naive B cell", "T"], "share_of"].tolist() == ["all cells", "B cell", "all cells"]
    assert set(table.index[(table["q"] < 0.05) & (table["difference"] > 0)]) == {"B cell", "CD16 monocyte"}
    assert table.loc["CD16 monocyte", "mean_reference"] == pytest.approx(3 / 19, abs=0.02)
    flat = rows(simulated(B=1.5, CD16=2), all_cells=True)
    assert set(flat["share_of"]) == {"all cells"} and flat.loc["naive B cell", "q"] < 0.05


def test_a_subsets_test_is_students_until_its_parent_changes():
    for folds, is_wider in (({"naive": 1.3}, False), ({"B": 0.2, "naive": 1.3}, True)):
        estimates = simulated(**folds)
        share = estimates.proportions.eval("`naive B cell` / (`naive B cell` + `memory B cell`)")
        plain, ours = stats.ttest_ind(share[:20], share[20:]), rows(estimates, scale="linear").loc["naive B cell"]
        assert ours["difference"] == pytest.approx(share[:20].mean() - share[20:].mean())
        widening = (ours["high"] - ours["low"]) / np.ptp(plain.confidence_interval())
        assert widening > 3 if is_wider else 0.999 < widening < 1.2


def test_the_halves_of_a_parent_count_as_one_test():
    table = rows(simulated(naive=1.3))
    once = table.drop(["memory B cell", "CD16 monocyte"])
    assert once["q"].to_numpy() == pytest.approx(stats.false_discovery_control(once["p"]))
    assert table.loc["memory B cell", "q"] == pytest.approx(table.loc["naive B cell", "q"])


@pytest.mark.parametrize("flag", ["unmeasured", "inseparable", "few_markers"])
def test_a_type_that_one_group_cannot_tell_gets_no_p_and_one_line(flag):
    estimates = simulated(CD16=2)
    flags = pd.Series([f"{flag}:CD16 monocyte"] * 15 + [""] * 25, estimates.sheet.index)
    found = compare_proportions(replace(estimates, flags=flags), Design("group"))
    row = found.table.set_index("cell_type").loc["CD16 monocyte"]
    assert row[["difference", "p", "q"]].isna().all() and row["caution"]
    assert [note.fields["types"] for note in of_kind(found.notes, "untested")] == [["CD16 monocyte"]]
    assert "1 type was not tested" in found.methods and "across the 7 cell types" in found.methods


def test_types_near_zero_and_subsets_of_a_rare_parent_are_not_tested():
    estimates = simulated(B=0.02)
    cells = estimates.proportions.assign(**{"NK cell": [0.02, 0.03] + [0.0] * 38})
    table = rows(replace(estimates, proportions=cells))
    assert set(table.index[table["p"].isna()]) == {"NK cell", "naive B cell", "memory B cell"}
    ratios = rows(estimates, log_ratio=True)
    assert np.isnan(ratios.loc["B cell", "p"]) and ratios.loc["B cell", "q_plain"] < 0.05


def test_a_sample_with_none_of_the_parent_is_left_out_of_its_subsets_alone():
    estimates = simulated(naive=1.5)
    cells = estimates.proportions.copy()
    cells.iloc[0, :2] = 0.0
    table = rows(replace(estimates, proportions=cells))
    assert table.loc[["B cell", "naive B cell", "CD16 monocyte"], "n_group"].tolist() == [20, 19, 20]
    assert table.loc["naive B cell", "p"] < 0.05


def test_meta_pools_along_the_tree_and_only_the_cohorts_that_can_tell():
    cohorts = {str(seed): simulated(seed, CD16=2) for seed in range(3)}
    cohorts["0"] = replace(cohorts["0"], flags=pd.Series("unmeasured:CD16 monocyte", cohorts["0"].sheet.index))
    pooled = meta_analysis(cohorts, MetaDesign(("group",)), {}).table.set_index("cell_type")
    assert pooled.loc["CD16 monocyte", ["share_of", "n_cohorts"]].tolist() == ["monocyte", 2]
    assert pooled.loc["CD16 monocyte", "q"] < 0.05 and pooled.loc["monocyte", "n_cohorts"] == 3


@cache
def sepsis():
    return cellbasis.deconvolve(SEPSIS / "expression.tsv.gz", permutations=0)


def in_sepsis(estimates=None, **options):
    estimates = sepsis() if estimates is None else estimates
    return cellbasis.compare(estimates, "Group_test", samples=SEPSIS / "samples.tsv", **options).set_index("cell_type")


@needs_shared
def test_estimates_in_sepsis_follow_their_own_genes():
    cells, genes = sepsis(), shared_table("cohorts/blood_gse13015").T
    assert cells["plasmablast"].corr(genes["TNFRSF17"]) > 0.9 > 0.5 > cells["plasmablast"].corr(genes["CD79A"])
    first, second = cells["plasmablast"].nlargest(2)
    assert first / second < 2 * genes["TNFRSF17"].max() / genes["TNFRSF17"].nlargest(2).min()
    assert cells["basophil"].corr(genes["HDC"]) > 0.7 and cells["eosinophil"].corr(genes["CLC"]) > 0.5
    assert cells["MAIT cell"].corr(cells["memory CD8 T cell"]) < 0.9
    assert cells["naive B cell"].corr(cells["memory B cell"]) < 0.9


@needs_shared
@pytest.mark.parametrize("log_ratio", [False, True])
def test_findings_in_sepsis_are_those_that_the_genes_support(log_ratio, tmp_path):
    table = in_sepsis(log_ratio=log_ratio)
    found = table.loc[table["q"] < 0.05, "difference"]
    assert (found[["neutrophil", "immature neutrophil"]] > 0).all() and found["CD8 T cell"] < 0
    assert not {"basophil", "eosinophil", "plasmacytoid dendritic cell"} & set(found.index[found > 0])
    # The table lacks SLC4A10, FOXP3 and TRDC.
    assert table.loc[["MAIT cell", "regulatory T cell", "gamma delta T cell"], "p"].isna().all()
    assert "usual shares" in table.attrs["methods"]
    sepsis().to_csv(tmp_path / "saved.tsv", sep="\t")
    pd.testing.assert_frame_equal(in_sepsis(tmp_path / "saved.tsv", log_ratio=log_ratio), table)


@needs_shared
def test_genes_in_sepsis_cannot_be_told_from_the_cells_and_the_answer_says_so_first():
    sheet = pd.read_csv(SEPSIS / "samples.tsv", sep="\t")
    shuffled = sheet.assign(Group_test=np.random.default_rng(0).permutation(sheet["Group_test"]))
    genes = read_expression(SEPSIS / "expression.tsv.gz").values.iloc[::10]
    real, null = (cellbasis.differential(genes, sepsis(), "Group_test", samples=each) for each in (sheet, shuffled))
    assert real.answer.kind == "confounded" and null.answer.kind == "answer"
    assert ((null.table["low"] > 0) | (null.table["high"] < 0)).equals(null.table["p"] < 0.05)


@needs_shared
@pytest.mark.parametrize("cohort", ["cohorts/newman_gse127813", "cohorts/newman_gse65133"])
def test_an_estimate_rises_smoothly_with_the_dose_of_its_cells(cohort):
    blood = read_expression(DATA / cohort / "expression.tsv.gz").by_gene().values.iloc[:, 0]
    sorts = read_expression(DATA / "sorted/means_monaco_hpa/expression.tsv.gz").by_gene().values
    blood, sorts = (table / table.sum() for table in blood.align(sorts, join="inner", axis=0))
    names = {"T-reg": "regulatory T cell", "MAIT T-cell": "MAIT cell", "Plasmablast": "plasmablast"}
    names |= {"Switched memory B-cell": "memory B cell", "Vd2 gdTCR": "gamma delta T cell", "basophil": "basophil"}
    doses = np.linspace(0, 0.03, 7)
    table = pd.DataFrame({f"{sort} {dose}": 1e6 * (blood + dose * sorts[sort]) for sort in names for dose in doses})
    cells = cellbasis.deconvolve(table, unit="tpm", log="none", permutations=0)
    for sort, name in names.items():
        steps = np.diff(cells.loc[cells.index.str.startswith(sort), name])
        assert (steps > 0).all() and (steps[1:] / steps[:-1]).max() < 4, (name, steps)

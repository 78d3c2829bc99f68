"""`correct` and `differential`, on simulated mixtures unless a test says otherwise."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import cellbasis
from cellbasis.analysis.stats.mixed import fit_contrasts
from cellbasis.analysis.studies.correct import correct_expression
from cellbasis.analysis.studies.design import Design
from cellbasis.analysis.studies.differential import differential_expression
from cellbasis.analysis.studies.estimates import Estimates
from cellbasis.analysis.studies.overlap import namesakes_agree, repeated_samples
from cellbasis.api.inputs import as_cohort
from cellbasis.core.celltypes import CellTypeTree
from cellbasis.core.expression import Expression
from cellbasis.core.messages import InputError
from support import DATA, needs_shared

TYPES = ["naive B cell", "memory B cell", "CD4 T cell", "NK cell", "monocyte", "basophil"]
TREE = CellTypeTree.builtin()


def mixtures(samples=80, seed=0, more_nk=1.0, planted=1.0, nk_rna=1.0):
    """Cases have `more_nk` times the NK cells, and their monocytes `planted` times the first twenty genes."""
    generator = np.random.default_rng(seed)
    names, case = [f"s{number}" for number in range(samples)], np.arange(samples) % 2 == 1
    cells = generator.gamma([4, 4, 6, 5, 6, 0.1], size=(samples, 6))
    cells[case, 3] *= more_nk
    cells /= cells.sum(axis=1, keepdims=True)
    profiles = np.random.default_rng(99).lognormal(5, 1, (300, 6))
    profiles[:, 1] = profiles[:, 0]
    profiles[:20, 4] = 3 * profiles[:20].max(axis=1)
    rna = cells * [1, 1, 1, nk_rna, 1, 1]
    rna /= rna.sum(axis=1, keepdims=True)
    values = profiles @ rna.T
    values[:20] += (planted - 1) * np.outer(profiles[:20, 4], rna[:, 4] * case)
    values *= generator.lognormal(0, 0.08, values.shape)
    sheet = pd.DataFrame({"group": np.where(case, "case", "control")}, names)
    estimates = Estimates(pd.DataFrame(cells, names, TYPES), sheet, cell_types={name: name for name in TYPES})
    return Expression(pd.DataFrame(values, columns=names).rename(index="G{}".format), "intensity"), estimates


def test_genes_that_only_follow_the_cells_are_not_found():
    found = differential_expression(*mixtures(more_nk=1.6, planted=2), Design("group"), TREE)
    table, planted = found.table.set_index("gene"), [f"G{number}" for number in range(20)]
    assert (table.loc[planted, "q"] < 0.05).all() and (table.loc[planted, "log2_fold_change"] > 0.5).all()
    assert (table["q"].drop(planted) < 0.05).sum() < 8 and (table["unadjusted_q"].drop(planted) < 0.05).sum() > 60
    assert f"{(table['q'] < 0.05).sum()} of 300 genes" in found.answer


def test_a_change_planted_in_one_type_is_found_in_that_type():
    found = differential_expression(*mixtures(planted=2), Design("group"), TREE, by_cell_type=True)
    hits = found.table.query("q < 0.05")
    planted = hits[hits["gene"].str[1:].astype(int) < 20]
    assert planted["cell_type"].tolist() == ["monocyte"] * 20 and len(hits) < 25
    assert (planted["expression_group"] / planted["expression_reference"]).median() == pytest.approx(2, rel=0.1)
    cautions = found.tables["cell_types"].set_index("cell_type")["caution"]
    assert cautions[cautions != ""].index.tolist() == ["basophil"]
    assert "within monocyte" in found.answer and "too small to tell for basophil" in found.answer


@pytest.mark.parametrize("by_cell_type", [False, True])
def test_groups_that_differ_greatly_in_a_type_poor_in_rna_differ_in_no_gene(by_cell_type):
    def p_values(seed, planted=1.0):
        given = mixtures(120, seed, more_nk=6, planted=planted, nk_rna=0.3)
        return differential_expression(*given, Design("group"), TREE, by_cell_type=by_cell_type).table

    null = pd.concat(map(p_values, range(5)))
    assert 0.02 < (null["p"] < 0.05).mean() < 0.07 and (null["q"] < 0.05).sum() <= 2
    found = p_values(0, planted=2).query("q < 0.05" + " and cell_type == 'monocyte'" * by_cell_type)
    assert found["gene"].isin([f"G{number}" for number in range(20)]).sum() == 20


def test_correction_leaves_no_difference_between_groups_that_differ_greatly_in_cells():
    corrected = correct_expression(*mixtures(120, more_nk=6, nk_rna=0.3), ["group"]).to_numpy().T
    assert (stats.ttest_ind(corrected[1::2], corrected[::2]).pvalue < 0.05).mean() < 0.08


def test_a_small_cohort_gets_fewer_types_or_is_told_so():
    found = differential_expression(*mixtures(12), Design("group"), TREE)
    assert any("summed to the broad level" in note for note in found.notes)
    assert (
        "too small to tell for any type"
        in differential_expression(*mixtures(8), Design("group"), TREE, by_cell_type=True).answer
    )
    with pytest.raises(InputError, match="too small to tell"):
        differential_expression(*mixtures(4), Design("group"), TREE, by_cell_type=True)
    with pytest.raises(InputError, match="takes more samples than 6"):
        differential_expression(*mixtures(6), Design("group"), TREE)


@pytest.mark.parametrize("by_cell_type", [False, True])
def test_measuring_each_donor_twice_finds_no_more(by_cell_type):
    expression, estimates = mixtures(30)
    twice = np.repeat(range(30), 2)
    names = [f"t{number}" for number in range(60)]
    values = expression.values.iloc[:, twice].set_axis(names, axis=1)
    values *= np.random.default_rng(0).lognormal(0, 0.01, values.shape)
    sheet = estimates.sheet.iloc[twice].set_axis(names).assign(donor=twice.astype(str))
    cells = estimates.proportions.iloc[twice].set_axis(names)
    doubled = Expression(values, "intensity"), replace(estimates, proportions=cells, sheet=sheet, donor_column="donor")
    once, by_donor, by_sample = (
        (differential_expression(*given, design, TREE, "broad", by_cell_type).table["p"] < 0.05).mean()
        for given, design in (
            ((expression, estimates), Design("group")),
            (doubled, Design("group")),
            (doubled, Design("group", subject="sample")),
        )
    )
    assert by_donor == pytest.approx(once, abs=0.015) and by_sample > once + 0.08


def test_correction_removes_what_the_cells_explain_and_keeps_what_is_asked():
    _, estimates = mixtures(40)
    cells, case = estimates.proportions, (estimates.sheet["group"] == "case") * 1.0
    logs = pd.DataFrame({"marker": 5 + 8 * cells["NK cell"], "induced": 5 + 2 * case + 3 * cells["monocyte"]}).T
    logs.loc["gappy"], logs.loc["sparse"] = logs.loc["marker"].mask(cells.index == "s3"), np.nan
    expression = Expression(2**logs, "intensity")
    corrected = correct_expression(expression, replace(estimates, proportions=cells.round(6)), ["group"])
    assert_allclose(corrected.loc["marker"], logs.loc["marker"].mean(), atol=1e-4)
    assert_allclose(corrected.loc["induced"], 5 + 2 * case + 3 * cells["monocyte"].mean(), atol=1e-4)
    assert corrected.loc["gappy"].std() < 1e-4 and corrected.isna().sum(axis=1).tolist() == [0, 0, 1, 40]
    residuals = logs.loc["induced"] - cells @ np.linalg.lstsq(cells, logs.loc["induced"])[0]
    assert_allclose(correct_expression(expression, estimates).loc["induced"], residuals + logs.loc["induced"].mean())
    with pytest.raises(InputError, match="takes more samples than 4"):
        correct_expression(expression, replace(estimates, proportions=cells.head(4)))


def test_a_t_test_after_correction_gives_the_p_of_the_whole_model():
    expression, estimates = mixtures(12, more_nk=1.5, planted=2)
    corrected = correct_expression(expression, estimates, ["group"]).to_numpy().T
    design = np.column_stack([np.arange(12) % 2, estimates.proportions])
    whole = fit_contrasts(design, np.log2(expression.values.to_numpy().T), np.eye(7)[:, :1])
    assert_allclose(stats.ttest_ind(corrected[1::2], corrected[::2]).pvalue, whole.p[0], atol=1e-5)
    assert_allclose(corrected[1::2].mean(axis=0) - corrected[::2].mean(axis=0), whole.estimate[0], atol=1e-9)


def test_samples_are_known_by_their_values_not_their_names():
    one, other = mixtures(12, 1, more_nk=3)[0], mixtures(12, 2, more_nk=3)[0]
    generator = np.random.default_rng(0)
    platform = generator.lognormal(0, 1, (300, 1)) * generator.lognormal(0, 0.05, (300, 12))
    remeasured = replace(one, values=one.values * platform)
    assert namesakes_agree(one, remeasured) and namesakes_agree(one.select(["s0"]), one)
    assert not namesakes_agree(one, other) and not namesakes_agree(one.select(["s0", "s1"]), other)
    renamed = Expression(one.values.iloc[:250, :4].add_prefix("x").round(2) * 2, "intensity")
    repeats = repeated_samples({"one": one, "other": other, "again": remeasured, "renamed": renamed})
    assert {name for name, _ in repeats} == {"again", "renamed"} and len(repeats) == 16
    assert all(original == ("one", sample.removeprefix("x")) for (_, sample), original in repeats.items())


@needs_shared
def test_random_labels_on_a_real_cohort_find_one_gene_in_twenty():
    file = DATA / "cohorts" / "pbmc_gse59654" / "expression.tsv.gz"
    cells, expression = cellbasis.estimate(file, permutations=0).proportions, as_cohort(file).expression.by_gene()
    expression, generator = replace(expression, values=expression.values.iloc[::20]), np.random.default_rng(0)
    rates = []
    for _ in range(15):
        case = generator.permutation(np.arange(22) % 2) == 1
        sheet = pd.DataFrame({"group": case.astype(str)}, cells.index)
        estimates = Estimates(cells, sheet, cell_types={name: name for name in cells})
        corrected = correct_expression(expression, estimates.at_level("broad", TREE), ["group"]).T
        p = differential_expression(expression, estimates, Design("group"), TREE).table["p"]
        rates.append([(stats.ttest_ind(corrected[case], corrected[~case]).pvalue < 0.05).mean(), (p < 0.05).mean()])
    assert np.mean(rates, axis=0) == pytest.approx([0.05, 0.05], abs=0.02)

"""All data here is simulated."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

from cellbasis.analysis.stats.limma import false_discovery_rates
from cellbasis.analysis.stats.mixed import fit_contrasts
from cellbasis.analysis.studies.compare import compare_proportions
from cellbasis.analysis.studies.design import Design
from cellbasis.analysis.studies.estimates import Estimates
from cellbasis.analysis.studies.sheet import in_order, label_key
from cellbasis.core.celltypes import CellTypeTree
from cellbasis.core.messages import InputError


@pytest.fixture
def study():
    generator = np.random.default_rng(0)
    names = [f"s{number}" for number in range(40)]
    sheet = pd.DataFrame({"age": generator.integers(20, 80, 40), "site": generator.choice(list("abc"), 40)}, names)
    sheet["group"] = ["case", "control"] * 20
    cells = generator.dirichlet([9, 9, 9], 40) + np.outer(sheet["group"] == "case", [0.15, -0.15, 0])
    return Estimates(pd.DataFrame(cells, names, ["B", "T", "NK"]), sheet.astype(str))


@pytest.fixture
def visits():
    """Twelve donors seen twice. B cells rise by day 7, in responders only."""
    generator = np.random.default_rng(1)
    sheet = pd.DataFrame(
        {"Donor": np.repeat(range(12), 2), "day": [0, 7] * 12, "responder": np.repeat(["no", "yes"], 12)}
    )
    cells = generator.normal(0.3, 0.03, (12, 3))[sheet["Donor"]] + generator.normal(0, 0.005, (24, 3))
    cells[:, 0] += 0.03 * ((sheet["day"] == 7) & (sheet["responder"] == "yes"))
    sheet.index = [f"s{number}" for number in range(24)]
    return Estimates(pd.DataFrame(cells, sheet.index, ["B", "T", "NK"]), sheet.astype(str), donor_column="Donor")


def with_sheet(estimates, **columns):
    return replace(estimates, sheet=estimates.sheet.assign(**columns).astype(str))


def logit(shares):
    return np.log((shares + 0.001) / (1.001 - shares))


@pytest.mark.parametrize("scale", ["logit", "linear"])
def test_two_groups_give_students_t_and_hedges_g(study, scale):
    found = compare_proportions(study, Design("group", scale=scale))
    values = logit(study.proportions) if scale == "logit" else study.proportions
    test = stats.ttest_ind(values[::2], values[1::2])
    assert set(found.table["reference"]) == {"control"}
    assert_allclose(found.table["p"], test.pvalue)
    assert_allclose(found.table["q"], stats.false_discovery_control(test.pvalue))
    assert_allclose(found.table["effect_size"], test.statistic * np.sqrt(1 / 10) * (1 - 3 / 151))
    assert_allclose(found.table["difference"], found.table.eval("mean_group - mean_reference"), atol=0.012)
    assert (found.table.eval("low * high > 0") == (found.table["p"] < 0.05)).all()
    assert found.answer.startswith("Compared: case (n = 20) against control (n = 20), unpaired. At q < 0.05, ")
    size, low, high = (100 * found.table.loc[0, ["difference", "low", "high"]]).map("{:.1f}".format)
    assert (
        f"B [+{size} points, 95% CI {low} to {high}, q = {found.table['q'][0]:.2g}] is higher in case" in found.answer
    )


def test_covariates_are_read_from_text_whatever_their_names(study):
    typed = study.sheet.assign(age=study.sheet["age"] + ",0").iloc[::-1]
    typed.loc["s0", "group"], typed.loc["s1", "age"] = " Case", "NA"
    odd = "age) + print('x'"
    found = compare_proportions(
        replace(study, sheet=typed.rename(columns={"age": odd})), Design("Group", (odd, "site"), scale="linear")
    )
    sheet = study.sheet.drop("s1")
    design = np.column_stack([sheet["group"] == "case", sheet["age"].astype(int), pd.get_dummies(sheet["site"])])
    expected = np.linalg.lstsq(design.astype(float), study.proportions.drop("s1"))[0][0]
    assert_allclose(found.table["difference"], expected)
    assert found.tables["left_out"].to_numpy().tolist() == [["s1", f"no {odd}"]]


def test_several_groups_and_a_constant_type(study):
    study = replace(study, proportions=study.proportions.assign(mast=0.0))
    table = compare_proportions(study, Design("site", reference="B")).table
    assert table["group"].tolist() == ["a", "c"] * 4
    assert table["q"].isna().tolist() == [False] * 6 + [True] * 2


def test_a_column_of_numbers_is_a_continuous_outcome(study):
    row = compare_proportions(study, Design("age", scale="linear")).table.iloc[0]
    line = stats.linregress(study.sheet["age"].astype(int), study.proportions["B"])
    assert_allclose(row[["difference", "r", "p"]].astype(float), [line.slope, line.rvalue, line.pvalue])
    doses = with_sheet(study, dose=[0, 1, "1.0", 5] * 10)
    assert compare_proportions(doses, Design("dose")).table["n_group"].tolist() == [20, 10] * 3
    assert compare_proportions(doses, Design("dose", continuous=True)).table["group"].tolist() == ["dose"] * 3


@pytest.mark.parametrize(
    "design", [Design("responder"), Design("responder", ("day", "donor")), Design("responder", ("day",), "DONOR")]
)
def test_donors_count_once_however_they_are_named(visits, design):
    table = compare_proportions(visits, design).table
    means = logit(visits.proportions).groupby(np.repeat(range(12), 2)).mean()
    assert_allclose(table["p"], stats.ttest_ind(means[6:], means[:6]).pvalue, rtol=1e-6)
    assert table[["n_group", "n_reference", "df"]].iloc[0].tolist() == [6, 6, 10]


def test_visits_give_the_paired_test_unless_samples_are_called_independent(visits):
    days = logit(visits.proportions[1::2]), logit(visits.proportions[::2])
    assert_allclose(compare_proportions(visits, Design("day")).table["p"], stats.ttest_rel(*days).pvalue, rtol=1e-6)
    assert_allclose(
        compare_proportions(visits, Design("day", subject="sample")).table["p"], stats.ttest_ind(*days).pvalue
    )


def test_group_by_time_finds_the_planted_change(visits):
    found = compare_proportions(visits, Design("responder", time="day"))
    hit = found.table.query("q < 0.05 and term == 'group × time'")
    assert hit["cell_type"].tolist() == ["B"]
    assert hit[["difference", "mean_group", "mean_reference"]].iloc[0].tolist() == pytest.approx(
        [0.03, 0.03, 0], abs=0.01
    )
    assert "is rising more (or falling less) in responder yes than in responder no (day 0 to 7)" in found.answer
    assert found.table.query("q < 0.05 and term == 'time'")["cell_type"].tolist() == ["B"]
    changes = found.tables["by_time"].query("term == 'time in one group' and q < 0.05")
    assert changes[["cell_type", "group"]].to_numpy().tolist() == [["B", "yes"]]


def test_a_visit_that_one_group_never_made_is_named_and_not_tested(visits):
    days = visits.sheet["day"].mask(visits.sheet.index.isin(["s1", "s3"]), "28")
    found = compare_proportions(with_sheet(visits, day=days), Design("responder", time="day"))
    assert set(found.table.query("term == 'group × time'")["time"]) == {"0 to 7"}
    assert any("yes (0 to 28)" in note for note in found.notes)


def test_log_ratios_single_out_the_type_that_changed():
    generator = np.random.default_rng(0)
    counts = pd.DataFrame(generator.lognormal(0, 0.2, (40, 12)) * [20, *[1] * 11]).add_prefix("type ")
    counts.iloc[:20, 0] *= 3
    sheet = pd.DataFrame({"group": ["case"] * 20 + ["control"] * 20})
    shares = counts.div(counts.sum(axis=1), axis=0).assign(absent=0.0)
    table = compare_proportions(Estimates(shares, sheet), Design("group", log_ratio=True)).table
    assert table.loc[table["q"] < 0.01, "cell_type"].tolist() == ["type 0"]
    assert table["difference"][0] == pytest.approx(np.log2(3), abs=0.2)
    assert (table["q_plain"] < 0.01).sum() == 12


@pytest.mark.parametrize(
    ("flags", "left_out"),
    [
        (["solid_tissue", "poor_fit;platform", "missing_values", "negative:B", *[""] * 36], 2),
        (["few_genes;platform"] * 40, 0),
        (["poor_fit"] * 39 + [""], 0),
        (["solid_tissue"] * 40, 0),
        (["solid_tissue;poor_fit"] * 35 + ["poor_fit"] + [""] * 4, 36),
    ],
)
def test_flags_leave_out_the_odd_samples_but_never_a_cohort(study, flags, left_out):
    study = replace(study, flags=pd.Series(flags, study.sheet.index))
    found = compare_proportions(study, Design("group"))
    assert found.tables["left_out"]["sample"].tolist() == list(study.sheet.index[:left_out])
    assert found.table["df"][0] == 38 - left_out
    assert ("s0" in " ".join(found.notes)) >= bool(left_out)
    assert compare_proportions(study, Design("group", keep_flagged=True)).table["df"][0] == 38


def test_a_refusal_names_the_flags_behind_it(study):
    study = replace(study, flags=pd.Series(["not_blood", ""] * 20, study.sheet.index))
    with pytest.raises(InputError, match=r"two groups.*not_blood: s0, s2.*keep_flagged"):
        compare_proportions(study, Design("group"))


def test_doubtful_types_are_marked_and_come_last(study):
    found = compare_proportions(replace(study, cautions={"T": "why"}), Design("group"))
    assert found.table["caution"].tolist() == ["", "why", ""]
    assert found.answer.index("B [") < found.answer.index("T* [")
    types = {"B": "classical monocyte", "T": "CD16 monocyte", "NK": "CD56dim NK cell"}
    doubtful = replace(study, cell_types=types, cautions={"T": "why", "NK": "why"})
    summed = compare_proportions(doubtful.at_level("broad", CellTypeTree.builtin()), Design("group")).table
    assert summed.set_index("cell_type")["caution"].to_dict() == {"monocyte": "", "NK cell": "why"}


@pytest.mark.parametrize(
    ("design", "message"),
    [
        (Design("sex"), "no column 'sex'"),
        (Design("one"), "two groups"),
        (Design("age", categorical=("age",)), "at least two samples"),
        (Design("group", ("twin",)), "cannot be told apart"),
        (Design("group", ("stray",)), "holds numbers, but also '>89'"),
        (Design("stray"), "should hold numbers, but has '>89'"),
        (Design("group", subject="twin"), "at least two subjects"),
        (Design("group", time="group"), "different columns"),
        (Design("group", time="twin"), "cannot be told apart"),
        (Design("group", reference="nobody"), "no group 'nobody'"),
        (Design("age", reference="20", continuous=True), "no reference"),
        (Design("group", categorical=("stray",)), "too few"),
    ],
)
def test_designs_that_cannot_be_fitted_are_refused(study, design, message):
    study = with_sheet(study, one="x", twin=study.sheet["group"], stray=[">89", *range(39)])
    with pytest.raises(InputError, match=message):
        compare_proportions(study, design)


def test_labels_are_ordered_and_matched_as_people_mean_them():
    for labels in (
        ["d-7", "d0", "d7", "d14"],
        ["-30", "-14", "0"],
        ["pre", "post"],
        ["Pre-vaccine", "Day 7"],
        ["HC", "AD"],
    ):
        assert in_order(reversed(labels)) == labels
    assert len({label_key(label) for label in ("7", "7.0", "d7", "D07", "Day 7", "day_7", "7 days")}) == 1
    assert len({label_key(label) for label in ("7", "-7", "7h", "week 7")}) == 4


@given(st.lists(st.floats(0, 1) | st.just(np.nan), min_size=1, max_size=20))
def test_q_is_scipys_over_the_tests_that_were_made(p):
    p = np.array(p)
    q, made = false_discovery_rates(p), np.isfinite(p)
    assert np.isnan(q[~made]).all()
    assert_allclose(q[made], stats.false_discovery_control(p[made]), atol=1e-300)


@given(st.lists(st.integers(1, 5), min_size=5, max_size=12), st.integers(0, 1000))
def test_a_mixed_model_ignores_the_order_of_samples_and_the_scale(visits, seed):
    generator = np.random.default_rng(seed)
    subjects = np.repeat(range(len(visits)), visits)
    design = np.column_stack([np.ones(len(subjects)), subjects % 2, generator.normal(size=len(subjects))])
    values = generator.normal(size=(len(subjects), 3)) + generator.normal(size=(len(visits), 3))[subjects]
    order, contrasts = generator.permutation(len(subjects)), np.eye(3)[:, 1:]
    fit = fit_contrasts(design, values, contrasts, subjects)
    again = fit_contrasts(design[order], 5 + values[order] / 1000, contrasts, subjects[order])
    assert_allclose(again.p, fit.p, atol=1e-4)
    assert (fit.df <= len(subjects) - 3 + 1e-9).all()


def test_one_contrast_of_a_time_course_is_the_test_of_the_cut_sheet(visits):
    later = replace(visits, proportions=visits.proportions.add_prefix("x", axis=0)[::-1], sheet=visits.sheet)
    sheet = pd.concat([visits.sheet, visits.sheet.add_prefix("x", axis=0).replace({"day": {"0": "1", "7": "28"}})])
    course = replace(visits, proportions=pd.concat([visits.proportions, later.proportions]), sheet=sheet)
    found = compare_proportions(course, Design("day", case="Day 7", where=("responder=yes",), cell_types=("B", "T")))
    test = stats.ttest_rel(logit(visits.proportions[13::2]), logit(visits.proportions[12::2]))
    assert found.table["cell_type"].tolist() == ["B", "T"]
    assert_allclose(found.table["q"], stats.false_discovery_control(test.pvalue[:2]), rtol=1e-4)
    assert found.answer.startswith("Compared: day 7 (n = 6) against day 0 (n = 6), paired, 12 samples of 6 subjects")
    assert "in which responder is yes" in found.methods and "across the 2 cell types" in found.methods


def test_a_ratio_is_one_row_and_may_be_of_classes(study):
    study = replace(study, cell_types={"B": "B cell", "T": "T cell", "NK": "NK cell"})
    found = compare_proportions(study, Design("group", ratios=("B/lymphocyte",)))
    ratio = np.log2(study.proportions["B"] / study.proportions.sum(axis=1))
    [row] = found.table.to_dict("records")
    assert row["p"] == pytest.approx(stats.ttest_ind(ratio[::2], ratio[1::2]).pvalue)
    assert f"[{2 ** (ratio[::2].mean() - ratio[1::2].mean()):.2f}-fold" in found.answer


def test_the_answer_hides_no_finding():
    shares = pd.DataFrame(np.random.default_rng(0).lognormal(-3, 0.1, (20, 15))).add_prefix("type ")
    shares[:10] *= 1.5
    answer = compare_proportions(Estimates(shares, pd.DataFrame({"arm": [*"b" * 10, *"a" * 10]})), Design("arm")).answer
    assert all(f"{name} [+" in answer for name in shares) and "more" not in answer


def test_donors_called_unknown_are_not_one_person(visits):
    unknown = with_sheet(visits, Donor=visits.sheet["Donor"].mask(np.arange(24) < 4, "unknown"))
    assert compare_proportions(unknown, Design("responder")).table["n_reference"][0] == 4 + 4


@pytest.mark.parametrize(
    ("design", "message"),
    [
        (Design("group", case="nobody"), "no group 'nobody'"),
        (Design("group", case="case", reference="CASE"), "another group as its reference"),
        (Design("group", where=("site=z",)), "no group 'z' in 'site'"),
        (Design("group", cell_types=("mast cell",)), "mast cell"),
        (Design("group", ratios=("B",)), "/"),
    ],
)
def test_a_question_about_what_is_not_there_is_refused(study, design, message):
    with pytest.raises(InputError, match=message):
        compare_proportions(study, design)

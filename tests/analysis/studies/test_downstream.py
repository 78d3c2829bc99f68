import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as formula
from scipy import stats

from cellbasis.analysis.studies.downstream import compare_groups, correct_expression
from cellbasis.core.errors import InputError
from cellbasis.core.expression import Expression


@pytest.fixture
def study():
    generator = np.random.default_rng(0)
    names = [f"s{number}" for number in range(40)]
    numbers = pd.DataFrame({"age": generator.integers(20, 80, 40), "site": generator.choice(list("abc"), 40)}, names)
    numbers["group"] = ["case", "control"] * 20
    cells = generator.dirichlet([9, 9, 9], 40) + np.outer(numbers["group"] == "case", [0.15, -0.15, 0])
    return pd.DataFrame(cells, names, ["B", "T", "NK"]), numbers


def test_two_groups_give_students_t_and_hedges_g(study):
    cells, sheet = study
    table = compare_groups(cells, sheet.astype(str), "group").set_index("cell_type")
    case, control = cells[sheet["group"] == "case"], cells[sheet["group"] == "control"]
    test = stats.ttest_ind(case, control)
    assert set(table["reference"]) == {"control"}
    np.testing.assert_allclose(table["p"], test.pvalue)
    np.testing.assert_allclose(table["q"], stats.false_discovery_control(test.pvalue))
    np.testing.assert_allclose(table["effect_size"], test.statistic * np.sqrt(1 / 10) * (1 - 3 / 151))


def test_covariates_are_read_from_text_whatever_their_names(study):
    cells, sheet = study
    typed = sheet.astype(str).assign(age=[f"{age},0" for age in sheet["age"]]).iloc[::-1]
    typed.loc["s0", "group"], typed.loc["s1", "age"] = " Case", "NA"
    odd = "age) + print('x'"
    row = compare_groups(cells, typed.rename(columns={"age": odd}), "Group", [odd, "site"]).iloc[0]
    peer = formula.ols("B ~ group + age + site", sheet.join(cells).drop("s1")).fit()
    assert row["difference"] == pytest.approx(-peer.params["group[T.control]"])
    assert row["p"] == pytest.approx(peer.pvalues["group[T.control]"])


def test_several_groups_and_a_constant_type(study):
    cells, sheet = study
    table = compare_groups(cells.assign(mast=0.0), sheet.astype(str), "site", reference="b")
    assert table["group"].tolist() == ["a", "c"] * 4
    assert table["q"].isna().tolist() == [False] * 6 + [True] * 2


@pytest.mark.parametrize(
    ("group", "covariates", "message"),
    [
        ("sex", [], "no column 'sex'"),
        ("one", [], "two groups"),
        ("age", [], "at least two samples"),
        ("group", ["twin"], "cannot be told apart"),
        ("group", ["stray"], "holds numbers, but also '>89'"),
    ],
)
def test_designs_that_cannot_be_fitted_are_refused(study, group, covariates, message):
    cells, sheet = study
    sheet = sheet.assign(one="x", twin=sheet["group"], stray=[">89", *range(39)]).astype(str)
    with pytest.raises(InputError, match=message):
        compare_groups(cells, sheet, group, covariates)


def test_correction_removes_what_the_cells_explain_and_keeps_what_is_asked(study):
    cells, sheet = study
    case = (sheet["group"] == "case") * 1.0
    logs = pd.DataFrame({"marker": 5 + 8 * cells["B"], "induced": 5 + 2 * case + 3 * cells["T"]}).T
    logs.loc["gappy"], logs.loc["sparse"] = logs.loc["marker"].mask(cells.index == "s3"), np.nan
    expression = Expression(2**logs, "intensity", sheet.astype(str))
    corrected = correct_expression(expression, cells.round(6), keep=["group"])
    np.testing.assert_allclose(corrected.loc["marker"], logs.loc["marker"].mean(), atol=1e-4)
    np.testing.assert_allclose(corrected.loc["induced"], 5 + 2 * case + 3 * cells["T"].mean(), atol=1e-4)
    assert corrected.loc["gappy"].std() < 1e-4 and corrected.isna().sum(axis=1).tolist() == [0, 0, 1, 40]
    peer = formula.ols("induced ~ B + NK", cells.join(logs.T)).fit().resid + logs.loc["induced"].mean()
    np.testing.assert_allclose(correct_expression(expression, cells).loc["induced"], peer)
    with pytest.raises(InputError, match="takes more samples than 4"):
        correct_expression(expression, cells.head(4))

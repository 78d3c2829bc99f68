"""The expected values are from tests/r/studies.R."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from cellbasis.analysis.stats.pooling import pool_effects
from cellbasis.analysis.studies.compare import compare_proportions
from cellbasis.analysis.studies.design import Design
from cellbasis.analysis.studies.differential import differential_expression
from cellbasis.analysis.studies.estimates import Estimates
from cellbasis.analysis.studies.meta import MetaDesign, meta_analysis
from cellbasis.core.celltypes import CellTypeTree
from cellbasis.core.expression import Expression
from support import ROOT

TYPES = ["B cell", "T cell", "NK cell", "monocyte"]


def from_r(name, index=None):
    return pd.read_csv(ROOT / "tests" / "r" / "studies" / f"{name}.tsv", sep="\t", index_col=index)


def estimates(table):
    return Estimates(table[TYPES], table.drop(columns=TYPES).astype(str))


def beside_lme4(name, **options):
    visits = from_r("visits", "sample").query("attended")
    table = compare_proportions(estimates(visits), Design("arm", ("age",), "donor", "day", **options)).table
    expected = from_r(name, ["cell_type", "contrast"])
    contrasts = np.where(table["term"] == "time", "time ", "") + table["time"].fillna("average")
    return table.set_index(["cell_type", contrasts]).loc[expected.index], expected


def test_the_default_scale_matches_lme4_on_log_odds():
    table, expected = beside_lme4("lme4_logit")
    assert_allclose(table[["df", "p"]], expected[["df", "p"]], rtol=1e-4)
    assert ((table["low"] * table["high"] > 0) == (table["p"] < 0.05)).all()


def test_group_by_time_with_missed_visits_matches_lme4():
    table, expected = beside_lme4("lme4", scale="linear")
    assert_allclose(table["difference"], expected["difference"], rtol=1e-5)
    assert_allclose(
        (table["high"] - table["difference"]) / stats.t.ppf(0.975, table["df"]), expected["error"], rtol=1e-5
    )
    assert_allclose(table[["df", "p"]], expected[["df", "p"]], rtol=1e-4)
    assert_allclose(table["effect_size"], expected["difference"] / expected["sd"], rtol=0.08)


@pytest.mark.parametrize(
    ("design", "term"),
    [
        (Design("arm", ("day", "age"), "donor", scale="linear"), "armvaccine"),
        (Design("day", ("arm", "age"), "donor", scale="linear"), "dayd7"),
        (Design("age", ("arm", "day"), "donor", scale="linear"), "age"),
    ],
)
def test_balanced_designs_match_nlme(design, term):
    table = compare_proportions(estimates(from_r("visits", "sample")), design).table.drop_duplicates("cell_type")
    expected = from_r("nlme", "term").loc[term]
    for column in ("difference", "df", "p"):
        assert_allclose(table[column], expected[column], rtol=1e-4)


def test_pooling_matches_metafor():
    expected = from_r("metafor", "cell_type")
    for name, effects in from_r("metafor_cohorts").groupby("cell_type"):
        pooled = pool_effects(effects["g"].to_numpy(), effects["variance"].to_numpy())
        assert_allclose([getattr(pooled, part) for part in expected], expected.loc[name], rtol=1e-6, atol=1e-10)
        assert_allclose(pooled.weights, effects["weight"], rtol=1e-6)


def test_a_whole_meta_analysis_matches_metafor():
    """metafor takes Hedges' correction from the gamma function, where we use his approximation."""
    cohorts = {name: estimates(table) for name, table in from_r("cohorts").groupby("cohort")}
    tables = meta_analysis(cohorts, MetaDesign(("group",), scale="linear"), {}).tables
    expected = from_r("metafor", "cell_type")
    assert_allclose(tables["pooled"].set_index("cell_type")[expected.columns], expected, atol=5e-4)
    expected = from_r("metafor_cohorts", ["cell_type", "cohort"])
    each, without = (
        tables[name].set_index(expected.index.names).loc[expected.index] for name in ("cohorts", "leave_one_out")
    )
    assert_allclose(each[["effect_size", "variance", "weight"]], expected[["g", "variance", "weight"]], atol=5e-4)
    assert_allclose(without[["effect_size", "p"]], expected[["effect_without", "p_without"]], atol=5e-4)


@pytest.mark.parametrize(("column", "searched"), [("site", 0), ("group", 1e-5)])
def test_genes_match_limma(column, searched):
    """The groups differ in their cells, so for them both sides first search for each type's mRNA content."""
    mixtures, values = estimates(from_r("mixtures", "sample")), from_r("mixture_genes", "gene")
    given = Expression(values, "intensity"), mixtures
    table = differential_expression(*given, Design(column, ("age",)), CellTypeTree.builtin()).table
    expected = from_r(f"limma_{column}", "gene")
    assert_allclose(table.set_index("gene").loc[expected.index, ["log2_fold_change", "p", "q"]], expected, rtol=1e-8)

    table = differential_expression(*given, Design(column), CellTypeTree.builtin(), by_cell_type=True).table
    expected = from_r(f"limma_within_{column}", ["cell_type", "gene"])
    table["effect"] = table["difference"] / np.asarray(values.mean(axis=1)[table["gene"]])
    assert_allclose(
        table.set_index(["cell_type", "gene"]).loc[expected.index, expected.columns], expected, rtol=1e-8, atol=searched
    )

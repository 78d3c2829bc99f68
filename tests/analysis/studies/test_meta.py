"""The cohorts are simulated unless a test says otherwise."""

import numpy as np
import pandas as pd
import pytest

import cellbasis
from cellbasis.analysis.studies.estimates import Estimates
from cellbasis.analysis.studies.meta import MetaDesign, contrast_labels, meta_analysis
from cellbasis.core.messages import InputError
from support import DATA, needs_shared


def cohort(seed, column, labels, donors=8):
    """Each donor is seen under every label, and has more B cells under the last."""
    generator = np.random.default_rng(seed)
    sheet = pd.DataFrame({"donor": np.repeat(range(donors), len(labels)), column: labels * donors}).astype(str)
    cells = generator.normal(0.3, 0.03, (donors, 2)).repeat(len(labels), 0) + generator.normal(0, 0.01, (len(sheet), 2))
    cells[:, 0] += 0.04 * (sheet[column] == labels[-1])
    sheet.index = [f"s{number}" for number in range(len(sheet))]
    return Estimates(pd.DataFrame(cells, sheet.index, ["B", "T"]).assign(mast=0.0), sheet, donor_column="donor")


@pytest.mark.parametrize(
    ("groups", "reference", "case", "expected"),
    [
        ((["0", "1", "7"], ["d7", "d0"]), (), (), [("0", "7"), ("d0", "d7")]),
        ((["SLE", "Healthy"], ["case", "control"]), (), (), [("Healthy", "SLE"), ("control", "case")]),
        ((["pre", "post"], ["Day 0", "Day 7"]), ["pre"], (), [("pre", "post"), ("Day 0", "Day 7")]),
        ((["1", "2"], ["1", "2"]), ["1", "b=2"], ["2", "b=1"], [("1", "2"), ("2", "1")]),
        ((["NID", "TB"], ["ok", "ill", "other"]), ["nid", "ok"], ["tb", "ill"], [("NID", "TB"), ("ok", "ill")]),
        ((["d0", "d7"], ["d0", "d28"]), (), (), "not clear: a has d7; b has d28"),
        ((["0", "1", "7"], ["0", "1", "7"]), (), (), "not clear: a has 1, 7"),
        ((["x", "y"], ["u", "v"]), (), (), "reference group is not clear"),
        ((["x", "y"], ["u", "v"]), ["x"], (), "b has no group 'x'"),
    ],
)
def test_each_cohorts_labels_are_mapped_or_asked_for(groups, reference, case, expected):
    sheets = {name: pd.DataFrame({"group": labels}) for name, labels in zip("ab", groups, strict=True)}
    given = sheets, dict.fromkeys(sheets, "group"), reference, case
    if isinstance(expected, str):
        with pytest.raises(InputError, match=expected):
            contrast_labels(*given)
    else:
        assert list(contrast_labels(*given).values()) == [([first], [second]) for first, second in expected]


def test_a_planted_change_is_pooled_over_paired_cohorts():
    cohorts = {"a": cohort(1, "day", ["0", "1", "7"]), "b": cohort(2, "visit", ["d0", "d7"])}
    found = meta_analysis(cohorts | {"tiny": cohort(3, "visit", ["D0", "D7"], 2)}, MetaDesign(("day", "visit")), {})
    assert found.answer.startswith("Pooled: day 7 against day 0 over 3 cohorts (n = 18 and 18; paired in 3 of them).")
    each = found.tables["cohorts"].dropna(subset="p")
    assert (each.eval("low * high > 0") == (each["p"] < 0.05)).all()
    assert found.table.query("p_heterogeneity < 0.05 and i2 == 0").empty
    pooled = found.table.set_index("cell_type")
    assert pooled.loc["B", "low"] < 0.04 / np.hypot(0.03, 0.01) < pooled.loc["B", "high"]
    assert pooled["n_cohorts"].tolist() == [3, 3, 0]
    assert found.tables["cohorts"].query("cohort == 'tiny'")["weight"].max() < 0.2


def test_two_donors_who_are_alike_by_luck_do_not_make_the_cohorts_disagree():
    tiny = cohort(3, "day", ["0", "7"], 2)
    tiny.proportions["B"] = [0.300, 0.340, 0.301, 0.3405]
    cohorts = {"a": cohort(1, "day", ["0", "7"]), "b": cohort(2, "day", ["0", "7"]), "tiny": tiny}
    found = meta_analysis(cohorts, MetaDesign(("day",)), {})
    [own] = found.tables["cohorts"].query("cohort == 'tiny' and cell_type == 'B'").itertuples()
    assert own.effect_size > 20 and own.low < 0
    assert found.table.set_index("cell_type").loc["B", "p_heterogeneity"] > 0.05


def test_a_sample_counts_once():
    cohorts = {
        "a": cohort(1, "day", ["0", "7"]),
        "b": cohort(2, "day", ["0", "7"]),
        "copy": cohort(1, "day", ["0", "7"]),
    }
    design = MetaDesign(("day",))
    repeats = {("copy", f"s{number}"): ("a", f"s{number}") for number in range(16)}
    alone = meta_analysis({name: cohorts[name] for name in "ab"}, design, {})
    found = meta_analysis(cohorts, design, repeats)
    pd.testing.assert_frame_equal(found.table, alone.table)
    assert "copy: left out, as already counted in a: all its samples." in found.notes
    partly = meta_analysis(cohorts, design, dict(list(repeats.items())[:6]))
    assert partly.tables["samples"]["cohort"].value_counts().to_dict() == {"a": 16, "b": 16, "copy": 10}
    with pytest.raises(InputError, match="two cohorts with samples of their own"):
        meta_analysis({name: cohorts[name] for name in ("a", "copy")}, design, repeats)


@needs_shared
def test_plasmablasts_lead_a_week_after_vaccination():
    """These three cohorts are real."""
    cohorts = {}
    for name in ("hoek_gse64655", "pbmc_gse59635", "pbmc_gse59654"):
        sheet = pd.read_csv(DATA / "cohorts" / name / "samples.tsv", sep="\t", index_col="sample", dtype=str)
        cells = cellbasis.estimate(DATA / "cohorts" / name / "expression.tsv.gz", permutations=0).proportions
        cohorts[name] = Estimates(cells, sheet, donor_column=sheet.columns[0])
    found = meta_analysis(cohorts, MetaDesign(("day", "bloodDrawDay")), {})
    assert found.table.nsmallest(1, "p").query("p < 0.05 and effect_size > 0")["cell_type"].tolist() == ["plasmablast"]
    assert "plasmablast" in found.answer


@pytest.mark.parametrize(
    ("column", "labels", "asked"),
    [
        ("responder", ["no", "yes"], {"reference": ("0", "no"), "case": ("7", "yes")}),
        ("day", ["0", "7"], {"reference": ("0", "b=7"), "case": ("7", "b=0")}),
        ("day", ["0", "28"], {"case": ("7", "28")}),
    ],
)
def test_unlike_contrasts_are_pooled_only_under_a_name(column, labels, asked):
    cohorts = {"a": cohort(1, "day", ["0", "7"]), "b": cohort(2, column, labels)}
    with pytest.raises(InputError, match="not the same contrast: a has day 7 against 0; b has"):
        meta_analysis(cohorts, MetaDesign(("day", column), **asked), {})
    named = meta_analysis(cohorts, MetaDesign(("day", column), contrast="late vs early", **asked), {})
    assert named.question == "late against early over 2 cohorts"

"""Analyses of simulated runs, from Python and the command line."""

import json
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text

import cellbasis
import simulated
from cellbasis import InputError, Store
from cellbasis.core.messages import NotFoundError
from cellbasis.report.figures import figure_bytes
from cellbasis.report.plots.style import cell_type_colours

READ = {"unit": "tpm", "log": "none"}


def trial(seed):
    """Ten donors before and after a treatment that trades NK cells for B cells."""
    generator = np.random.default_rng(seed)
    shares = pd.DataFrame(generator.dirichlet([60] * 5, 20), columns=simulated.TYPES)
    shares.loc[:9, ["B cell", "NK cell"]] += [0.1, -0.1]
    values = (simulated.profiles() @ shares.T).add_prefix("s") * generator.lognormal(0, 0.05, (300, 20))
    sheet = pd.DataFrame({"sample": values.columns, "arm": ["treated"] * 10 + ["control"] * 10})
    return values, sheet.assign(patient=[f"p{number}" for number in range(10)] * 2, sex=["F", "M"] * 10)


@pytest.fixture(scope="module")
def template(templates, tmp_path_factory):
    """Runs 1 and 2 of two trials under `m@1`. In `m@2`, B cells and monocytes have changed places."""
    store = Store(shutil.copy(templates / "empty.duckdb", tmp_path_factory.mktemp("studies") / "lab.duckdb"))
    swapped = simulated.profiles().rename(columns={"B cell": "monocyte", "monocyte": "B cell"})
    for matrix in (simulated.profiles(), swapped):
        store.basis.import_(matrix, "m", unit="tpm")
    for seed, name in enumerate(("first", "second")):
        values, sheet = trial(seed)
        store.cohort.add(values, name, samples=sheet, **READ)
        store.deconvolve(name, "m", method="nnls", permutations=0)
    return store.path


@pytest.fixture
def store(template):
    return Store(shutil.copy(template, "cellbasis.duckdb"))


def test_a_comparison_is_recorded_once_and_joins_the_methods(store, cli):
    table = cellbasis.compare(1, "arm", store=store)
    assert (
        table.attrs["notes"][0].startswith("Compared: treated (n = 10) against control (n = 10), paired")
        and table["n_group"][0] == 10
    )
    printed = cli("compare", 1, "--group", "arm", "--json", "--methods", "methods.txt")
    assert json.loads(printed.out)["analysis_id"] == table.attrs["analysis_id"] == 1
    pd.testing.assert_frame_equal(store.runs.analysis(1).table, table, check_dtype=False)
    assert store.runs.analyses(1)["question"].tolist() == ["arm, repeated by patient"] and store.runs.analyses(2).empty
    methods = Path("methods.txt").read_text().strip()
    assert "basis matrix m (version 1" in methods and "random intercept for each subject" in methods
    assert store.runs.show(1)["methods"] == methods
    assert "no table 'by_time'" in cli("compare", 1, "--group", "sex", "--table", "by_time", code=2).err
    assert len(cli("runs", "analyses").out.splitlines()) == 2
    with pytest.raises(NotFoundError, match="no analysis 2"):
        store.runs.analysis(2)


def test_a_table_brings_its_flags_and_any_columns_of_text(store):
    table = store.runs.export(1).assign(arm=trial(0)[1]["arm"].to_numpy())
    table.loc["s3", "fit_flags"] = "solid_tissue"
    found = cellbasis.compare(table, "arm", level="lineage")
    assert "Left out, flagged as solid_tissue: s3." in found.attrs["notes"]
    assert found["cell_type"].tolist() == ["B cell", "T cell", "NK cell", "monocyte"]


def test_impact_says_which_findings_stand_and_in_which_direction(store, cli):
    found = store.runs.impact(1, "m@2", group="arm", subject="patient")
    verdicts = found.tables["conclusions"].set_index("cell_type")["conclusion"]
    expected = ["lost", "gained", "holds", "no difference"]
    assert verdicts[["B cell", "monocyte", "NK cell", "CD4 T cell"]].tolist() == expected
    assert found.answer == (
        "Of 2 findings at q < 0.05, 1 stands: NK cell is still lower in treated than in control; B cell is no longer "
        "significantly higher in treated than in control; monocyte is now significantly higher in treated than in "
        "control."
    )
    assert any("repeated measures of 10 subjects" in note for note in found.notes)
    assert store.runs.analysis(found.analysis_id).answer == found.answer and len(store.runs.list()) == 2
    assert cli("runs", "impact", 1).err.startswith("No estimate moves.")
    assert "Name its groups with --group" in cli("runs", "impact", 1, "--time", "arm", code=2).err


def test_a_type_that_one_matrix_lacks_is_missing_not_zero(store):
    split = simulated.profiles().rename(columns={"B cell": "naive B cell", "NK cell": "memory B cell"})
    tables = store.runs.impact(1, split, group="arm", record=False).tables
    both, shifts = tables["conclusions"].set_index("cell_type"), tables["shifts"].set_index("cell_type")
    assert both.loc["NK cell", "finding"] == "was lower in treated than in control, and is not tested now"
    assert np.isnan(shifts.loc["NK cell", "after"])
    assert shifts.loc["B cell", "after"] == pytest.approx(shifts.loc[["naive B cell", "memory B cell"], "after"].sum())


def test_runs_that_only_share_sample_names_are_not_paired(store, cli):
    assert "--same-samples" in cli("runs", "compare", 1, 2, code=2).err
    assert len(store.runs.compare(1, 2, same_samples=True).tables["samples"]) == 100
    store.deconvolve(trial(0)[0].iloc[:, 4:].round(), "m", method="lm", permutations=0, **READ)
    assert "\tholds\t" in cli("runs", "compare", 1, 3, "--group", "arm").out
    with pytest.raises(InputError, match="made from other samples"):
        cellbasis.differential("second", 1, "arm", store=store)


def test_meta_uses_one_matrix_and_each_sample_once(store, cli):
    values, sheet = trial(1)
    sheet = sheet.rename(columns={"arm": "status"}).replace({"treated": "case", "control": "healthy"})
    store.deconvolve(
        values.add_prefix("x"), "m@2", method="nnls", samples=sheet.assign(sample="x" + sheet["sample"]), **READ
    )
    expected = cellbasis.meta([1, "second"], "arm", store=store, record=False).table
    printed = cli("meta", 1, 3, 2, "--group", "arm", "--group", "3=status", "-o", "meta.tsv")
    assert "second: left out, as already counted in table: all its samples." in printed.err
    assert "from m@1; estimated for this analysis: table." in printed.err
    pooled = pd.read_csv("meta.tsv", sep="\t")
    np.testing.assert_allclose(pooled[["effect_size", "p", "q"]], expected[["effect_size", "p", "q"]], rtol=1e-6)
    assert "two or more different" in cli("meta", 1, 1, "--group", "arm", code=2).err


def test_one_verb_checks_every_recorded_finding(store, cli):
    assert store.runs.impact().answer.startswith("No analysis is on record")
    given = trial(0)[1].rename(columns={"arm": "given"})[["sample", "given"]]
    cellbasis.compare(1, "given", samples=given, store=store)
    cellbasis.compare(2, "age", samples=given.assign(age=[*range(0, 20, 2), *range(1, 20, 2)]), store=store)
    cellbasis.meta([1, 2], "arm", store=store)
    cli("differential", "first", "--estimates", 1, "--group", "arm", "-o", "genes.tsv")
    cellbasis.differential(trial(0)[0].head(200), 1, "arm", store=store, **READ)
    found = store.runs.impact(basis="m@2")
    assert found.answer.startswith("Under m@2, conclusions change in 2 of 4 recorded analyses (number 1 and 3)")
    assert found.tables["analyses"]["answer"][4].endswith("a file that the store does not hold.")
    changed = found.table[found.table["changed"]].groupby("analysis_id")["cell_type"].agg(set)
    assert changed.tolist() == [{"B cell", "monocyte"}] * 2
    assert list(cellbasis.figures(found)) == ["findings"]
    assert "change in none of 2 recorded" in store.runs.impact(2, record=False).answer


def test_a_corrected_sheet_is_used_and_reverses_the_recorded_finding(store):
    before = cellbasis.compare(1, "arm", store=store)
    sheet = trial(0)[1]
    store.cohort.annotate("first", samples=sheet.assign(arm=sheet["arm"].to_numpy()[::-1]))
    found = store.runs.impact(1)
    assert set(found.tables["findings"]["conclusion"]) == {"reversed"} and "Today's sheet" in found.notes[1]
    after = cellbasis.compare(1, "arm", store=store)
    np.testing.assert_allclose(after["difference"], -before["difference"])
    assert any("Today's sheet" in note for note in after.attrs["notes"])


def test_correct_takes_its_groups_from_the_run(store, cli):
    trial(0)[0].to_csv("bulk.tsv", sep="\t")
    cli("correct", "bulk.tsv", "--estimates", 1, "--keep", "arm", "--unit", "tpm", "--log", "none", "-o", "out.tsv")
    assert pd.read_csv("out.tsv", sep="\t", index_col="gene").shape == (300, 20)


def test_figures_show_the_samples_and_tell_the_groups_apart(store):
    estimates, sheet = store.runs.export(1)[["B cell", "NK cell"]], trial(0)[1].assign(age=range(20))
    sheet["arm"] = sheet["arm"].replace("treated", r"$\bad$")

    def drawn(group, **design):
        return cellbasis.figures(cellbasis.comparison(estimates, group, samples=sheet, **design))

    paired = drawn("arm")["groups"]
    lines, *points = paired.axes[0].collections
    assert len(lines.get_segments()) == 10
    assert sorted(y for dots in points for _, y in dots.get_offsets()) == pytest.approx(sorted(estimates["B cell"]))
    control, treated = (dots.get_facecolor()[0, :3].mean() for dots in points)
    assert control - treated > 0.5, "groups must differ in grey too"
    assert len(set(cell_type_colours(["B cell", "B_cells", "CD19+"]).values())) == 1
    pdf = figure_bytes(paired, "pdf")
    assert pdf.startswith(b"%PDF") and b"/Type3" not in pdf
    assert ElementTree.fromstring(figure_bytes(drawn("sex", time="arm")["groups"], "svg")).tag.endswith("svg")
    assert len(drawn("age", subject="sample")["groups"].axes[0].lines) == 1

    others = [
        cellbasis.meta([1, 2], "arm", store=store, record=False),
        cellbasis.differential(1, 1, "arm", by_cell_type=True, store=store, record=False),
        store.runs.compare(1, 1, group="sex", time="arm"),
    ]
    assert [list(cellbasis.figures(found)) for found in others] == [
        ["forest", "pooled"],
        ["volcano"],
        ["shifts", "conclusions"],
    ]


def test_the_built_in_matrix_has_distinct_colours_and_cites_its_studies(empty_store):
    basis = empty_store.basis.load("blood").basis
    assert (
        len(set(cell_type_colours([*basis.values, "fibroblast", "other cell"]).values())) == basis.values.shape[1] + 2
    )
    empty_store.deconvolve(basis.values.iloc[:, :2], method="nnls", permutations=0, **READ)
    methods = empty_store.runs.show(1)["methods"]
    assert "Monaco et al. 2019" in methods and "NOTICE" not in methods


def test_a_column_of_people_is_the_donor_and_never_the_question(store):
    sheet = trial(0)[1].rename(columns={"patient": "PID"})
    found = cellbasis.comparison(store.runs.export(1), "arm", samples=sheet)
    assert "paired, 20 samples of 10 subjects" in found.answer
    found = cellbasis.comparison(store.runs.export(1), "arm", samples=sheet.rename(columns={"PID": "code"}))
    assert "unpaired" in found.answer and any("If code names people" in note for note in found.notes)


def test_a_figure_takes_its_types_order_and_words(store, cli):
    look = {
        "show": ["NK cell", "B cell"],
        "title": "Trial",
        "y_label": "Share",
        "rename": ["treated=Drug"],
        "width": 85,
    }
    figure = cellbasis.figures(cellbasis.comparison(1, "arm", store=store), **look)["groups"]
    assert [axes.get_title().split("\n")[0] for axes in figure.axes] == ["NK cell", "B cell"]
    assert figure.get_figwidth() * 25.4 == pytest.approx(85)
    words = {text.get_text() for text in figure.findobj(Text)}
    assert {"Trial", "Share"} <= words and any("Drug" in word for word in words)
    assert not any("treated" in word for word in words)
    cli("meta", 1, 2, "--group", "arm", "--plot", "forest.svg", "--show", "B cell")
    assert "NK cell" not in Path("forest.svg").read_text()
    assert "mast" in cli("compare", 1, "--group", "arm", "--plot", "x.png", "--show", "mast cell", code=2).err


def test_a_reopened_finding_has_every_gene(store):
    found = cellbasis.differential("first", 1, "arm", store=store)
    assert len(store.runs.analysis(found.analysis_id).table) == len(found.table) == 300


def test_labels_find_a_finding_and_put_it_first(store, cli):
    for run in (1, 2):
        cellbasis.compare(run, "arm", store=store)
    cli("analysis", "label", 2, "Figure 2, submitted")
    store.runs.label(1, "pilot --old")
    assert store.runs.list(search="PILOT")["label"].tolist() == ["pilot --old"]
    assert store.runs.analyses(search="figure 2")[["analysis_id", "cohorts"]].to_numpy().tolist() == [[2, "second"]]
    assert store.runs.list(search="m@1")["run_id"].tolist() == [1, 2] and store.runs.list(search="m@2").empty
    store.runs.label(1, "")
    assert store.runs.impact(basis="m@2", record=False).tables["analyses"]["analysis_id"].tolist() == [2, 1]
    assert "no run 9" in cli("runs", "label", 9, "x", code=2).err


def test_a_retracted_run_stays_on_record_and_leaves_queries(store, cli):
    cellbasis.compare(1, "arm", store=store)
    cli("runs", "retract", 1, "--reason", "samples swapped")
    assert store.runs.list()["run_id"].tolist() == [2] and set(store.runs.estimates()["run_id"]) == {2}
    assert store.sql("SELECT DISTINCT run_id FROM estimates")["run_id"].tolist() == [2] and store.runs.analyses().empty
    assert store.runs.list(retracted=True)["retracted"][0] == "samples swapped"
    assert "samples swapped" in cli("runs", "export", 1).err
    cli("verify")
    cli("runs", "reinstate", 1)
    assert store.runs.list()["run_id"].tolist() == [1, 2] and len(store.runs.analyses()) == 1


def test_a_retry_counts_once(store):
    store.deconvolve("first", "m", method="nnls", permutations=0)
    assert set(store.runs.estimates(cohort="first")["run_id"]) == {1}


def test_the_supplement_has_everything_and_leads_back_to_its_run(store, cli):
    tested = cellbasis.compare(2, "arm", store=store)
    cli("runs", "export", 2, "-o", "supplement.xlsx")
    sheets = pd.read_excel("supplement.xlsx", None, engine="openpyxl")
    assert list(sheets) == ["estimates", "intervals", "samples", "tests", "flags", "methods", "credits"]
    np.testing.assert_allclose(sheets["tests"]["q"], tested["q"])
    assert sheets["methods"]["text"][0] == store.runs.show(2).methods
    assert cli("runs", "which", "supplement.xlsx").err.startswith("This table is from run 2 ")


def test_a_table_is_traced_as_it_was_printed(store):
    printed = (100 * store.runs.export(2)[["monocyte", "B cell", "CD4 T cell"]]).round(1)
    printed.columns = ["Monocytes (%)", "B lymphocytes (%)", "CD4+ T cells (%)"]
    printed.rename_axis("").to_csv("from R.csv")
    assert store.runs.which("from R.csv")["run_id"].tolist() == [2]

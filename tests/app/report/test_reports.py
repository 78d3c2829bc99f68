import base64
import re
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cellbasis
import simulated
from cellbasis.core.celltypes import CellTypeTree
from cellbasis.core.records import Findings
from cellbasis.core.results import Deconvolution, Settings
from cellbasis.report.figures import figure_bytes
from cellbasis.report.html import findings_report
from cellbasis.report.plots.parts import distinct_labels
from cellbasis.report.summaries import coverage_findings
from cellbasis.report.tables import cell, table_text


def result_of(shares):
    fit = pd.DataFrame({"fit_r": shares.iloc[:, 0], "fit_rmse": 1.0, "fit_p": 0.01, "fit_flags": ""})
    return Deconvolution(shares, shares, False, fit, pd.DataFrame(), Settings())


def random_shares(samples, types):
    values = np.random.default_rng(0).dirichlet(np.ones(types), samples)
    return pd.DataFrame(values, [f"s{n}" for n in range(samples)], [f"type {n}" for n in range(types)])


def test_each_report_is_one_file_that_holds_its_figures_and_numbers(lab, cli, tmp_path):
    simulated.add_sorted(lab, "second", 2)
    lab.basis.rebuild("lab")
    expected = {
        ("run", 1): (3, f"{lab.runs.export(1).iat[0, 0]:.1%}"),
        ("basis", "lab@2"): (1, lab.basis.show("lab@2")["content_hash"]),
        ("diff", "lab@1", "lab@2"): (1, "second"),
    }
    for arguments, (count, words) in expected.items():
        cli("report", *arguments, "-o", "report.html")
        page = (tmp_path / "report.html").read_text(encoding="utf-8")
        images = re.findall(r'src="data:image/svg\+xml;base64,([^"]+)"', page)
        assert [ElementTree.fromstring(base64.b64decode(image)).tag[-3:] for image in images] == ["svg"] * count
        assert words in page and page.count("src=") == count
        assert not re.search(r"<script|<link|href=|url\(", page)


def test_an_evaluations_report_gives_its_settings_and_tables(lab, cli):
    number = lab.evaluations.record(Findings("trial", {"scores": pd.DataFrame({"r": [0.9125]})}), {"cohort": "bulk"})
    page = cli("report", "evaluation", number).out
    assert "cohort: bulk" in page and ">0.912<" in page
    assert "no evaluation 9" in cli("report", "evaluation", 9, code=2).err


def test_figures_alone(lab, cli, tmp_path):
    cli("report", "run", 1, "-o", "run.png")
    assert {path.name for path in tmp_path.glob("run*")} == {"run.png", "run-types.png", "run-fit.png"}
    assert (tmp_path / "run.png").read_bytes().startswith(b"\x89PNG")
    assert "End its name in .html" in cli("report", "run", 1, "-o", "run.doc", code=2).err
    assert "nothing to draw" in cli("report", "diff", "lab", "lab", "-o", "same.svg", code=2).err


def test_long_tables_are_cut_with_a_note_and_text_is_escaped():
    page = findings_report("<b>", [Findings("long", {"rows": pd.DataFrame({"<i>": ["<u>"] * 1500})}, ("<s>",))])
    assert "The first 1,000 of 1,500 rows" in page and page.count("&lt;u&gt;") == 1000
    assert not re.search("<[bius]>", page)


@pytest.mark.parametrize(("samples", "types"), [(1, 2), (12, 29)])
def test_the_stack_holds_every_share(samples, types):
    shares = random_shares(samples, types)
    [axes] = cellbasis.figures(result_of(shares))["composition"].axes
    heights = [[np.ptp(bar.vertices[:, 1]) for bar in layer.get_paths()] for layer in axes.collections]
    np.testing.assert_allclose(heights, shares.T, atol=1e-12)


def test_a_cell_type_keeps_its_colour_and_its_place_whatever_its_share():
    shares = random_shares(3, 3).set_axis(["neutrophil", "B cell", "NK cell"], axis=1)

    def layers(table):
        figure = cellbasis.figures(result_of(table))["composition"]
        return [tuple(layer.get_facecolor()[0]) for layer in figure.axes[0].collections]

    swapped = shares.set_axis(["NK cell", "neutrophil", "B cell"], axis=1)
    assert layers(shares) == layers(swapped) and len(set(layers(shares))) == 3


@given(st.lists(st.text("ab_-. 1", max_size=40).map("Project_2025_batch_{}_L001.bam".format), max_size=8, unique=True))
def test_long_names_stay_distinct(names):
    labels = distinct_labels(names, 18)
    assert len(set(labels)) == len(names) and all(len(text) <= 18 for text in labels)


def test_a_plot_across_runs_drops_no_run_and_averages_no_visit():
    rows = [(run, f"visit {visit}", name) for run in range(1, 41) for visit in (1, 2) for name in ("B cell", "NK cell")]
    table = pd.DataFrame(rows, columns=["run_id", "sample", "cell_type"]).assign(basis="lab", version=1, proportion=0.5)
    [bars, _] = cellbasis.figures(table)["runs"].axes[0].collections
    points = cellbasis.figures(table[table["cell_type"] == "B cell"])["runs"].axes[0].collections[0]
    assert len(bars.get_paths()) == len(points.get_offsets()) == 80


def test_ten_thousand_samples_make_small_drawings():
    for figure in cellbasis.figures(result_of(random_shares(10_000, 12))).values():
        assert len(figure_bytes(figure, "svg")) < 1.5e6


def test_unfitted_samples_and_odd_names_can_be_drawn():
    shares = random_shares(2, 3).set_axis(["$\\x$ \x01 --> ]]>", "_" + "long" * 100]) * np.nan
    for figure in cellbasis.figures(result_of(shares)).values():
        assert ElementTree.fromstring(figure_bytes(figure, "svg")).tag.endswith("svg")


def test_coverage_says_where_the_reference_is_thin():
    rows = [("a", "B cell", "array", "healthy")] * 3 + [("b", "B cell", "seq", "lupus"), ("b", "NK cell", "seq", None)]
    samples = pd.DataFrame(
        [*rows, ("b", "whole blood", "seq", None)], columns=["dataset", "cell_type", "platform", "disease"]
    )
    findings = coverage_findings(samples.rename_axis("sample").reset_index(), CellTypeTree.builtin())
    thin = findings.table.set_index("cell_type")["thin"]
    assert thin[["B cell", "NK cell", "monocyte"]].tolist() == ["", "under 3 samples, one dataset", "no samples"]
    assert findings.tables["grid"].to_numpy().tolist() == [
        ["B cell", "array", "healthy", 3],
        ["B cell", "seq", "lupus", 1],
        ["NK cell", "seq", "not stated", 1],
    ]
    assert sorted(text.get_text() for text in cellbasis.figures(findings)["grid"].axes[0].texts) == ["1", "1", "3"]


def test_a_genes_plot_has_a_point_for_each_sample(lab):
    [points, _] = lab.reports.gene("SIM0").figures()["expression"].axes[0].collections
    expected = simulated.sorted_cells(1)[0].loc["SIM0"]
    np.testing.assert_allclose(sorted(points.get_offsets()[:, 0]), sorted(expected), rtol=1e-6)


def test_numbers_and_headings_for_people():
    values = [0.0, 0.5, 99.99, 12345.6, 3e-7, np.nan, np.int64(2000), np.True_, ["a", 1]]
    assert list(map(cell, values)) == ["0", "0.500", "100", "12,346", "3.0e-07", "", "2,000", "yes", "a, 1"]
    table = pd.DataFrame({"sample": ["a"], "monocyte": [-1e-9], "B cell": [0.25], "fit_r": [0.9]})
    run = Findings("run", {"estimates": table, "cell_types": pd.DataFrame({"cell_type": ["monocyte", "B cell"]})})
    view = table_text(run, "estimates", 5)
    assert view.headings == ["Sample", "monocyte", "B cell", "Fit r"]
    assert view.rows[0].cells == ["a", "0.0%", "25.0%", "0.900"]
    scores = table_text(pd.DataFrame({"rmse": [0.052], "fit_rmse": [0.7], "basis_hash": ["ab12"]}), "", 5)
    assert (scores.headings, scores.rows[0].cells) == (["RMSE (points)", "Fit RMSE"], ["5.2", "0.700"])

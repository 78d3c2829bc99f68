import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import cellbasis
import simulated
from cellbasis.analysis.evaluation.accuracy import trimmed
from cellbasis.api.inputs import read_named_matrix
from cellbasis.registry.builders.abis import noisy_genes

TPM = ("--unit", "tpm", "--log", "none")


def table(printed):
    return pd.read_csv(io.StringIO(printed.out), sep="\t")


@pytest.fixture
def files():
    """A matrix whose first column is twice too high, and a cohort with its measurements and sheet."""
    values, shares = simulated.mixtures(7)
    (simulated.profiles() * [2, *[1] * (len(simulated.TYPES) - 1)]).rename_axis("gene").to_csv("matrix.tsv", sep="\t")
    values.rename_axis("gene").to_csv("bulk.tsv", sep="\t")
    (100 * shares).to_csv("flow.tsv", sep="\t")
    high = shares.iloc[:, 0] > shares.iloc[:, 0].median()
    pd.DataFrame({"arm": np.where(high, "treated", "control"), "age": range(12)}, shares.index).to_csv("sheet.csv")
    return shares


def test_an_evaluation_is_recorded_and_can_be_shown_again(lab, cli):
    first = cli("evaluate", "accuracy", "--cohort", "bulk", "--basis", "lab", "--method", "lm", "--method", "nnls")
    assert "Recorded as evaluation 1." in first.err and first.err.startswith("lab@1 with ")
    assert table(first).query("main")["r"].min() > 0.95 and set(table(first)["basis"]) == {"lab@1"}
    assert cli("evaluate", "show", 1, "--plot", "a.svg").out == first.out
    assert {path.name for path in Path().glob("a*.svg")} == {"a.svg", "a-types.svg", "a-points.svg"}
    assert len(table(cli("evaluate", "show", 1, "--table", "pooled"))) == 2
    assert [row["kind"] for row in json.loads(cli("evaluate", "list", "--json").out)] == ["accuracy"]
    assert "Choose from types" in cli("evaluate", "show", 1, "--table", "x", code=2).err


def test_sizes_and_noise_filters_vary_the_matrix(lab, cli):
    options = ("--method", "nnls", "--size", 2, "--size", 4, "--noise-filter", "--plot", "sizes.svg")
    matrix = simulated.profiles() / simulated.profiles().max(axis=None) * 5001
    matrix.rename_axis("gene").to_csv("matrix.tsv", sep="\t")
    sizes = table(
        cli("evaluate", "accuracy", "--cohort", "bulk", "--basis", "matrix.tsv", "--builder", "abis", *options)
    )
    built = sizes.query("matrix != 'matrix.tsv' and not noise_filter")
    assert built["genes"].tolist() == [2 * len(simulated.TYPES), 4 * len(simulated.TYPES)]
    assert sizes.query("matrix == 'matrix.tsv'")["noise_filter"].tolist() == [False, True] * 2
    basis = read_named_matrix("matrix.tsv", lab, protocol="standard").basis
    assert (
        trimmed(basis, None, None).values.max(axis=None)
        > 5000
        >= trimmed(basis, None, noisy_genes).values.max(axis=None)
    )


def test_one_platform_is_set_against_all(empty_store):
    for seed, platform in enumerate("AB"):
        values, sheet = simulated.sorted_cells(seed)
        empty_store.dataset.add(values, platform, samples=sheet, platform=platform, unit="tpm", log="none")
    simulated.add_cohort(empty_store)
    findings = cellbasis.evaluate.accuracy("bulk", by_platform=True, methods="nnls", store=empty_store)
    pooled = findings.tables["pooled"]
    assert pooled["basis"].tolist() == ["weighted, all platforms", "weighted, A", "weighted, B"]
    assert pooled["rmse"].nunique() == 3 and findings.table.attrs["evaluation_id"] == 1


def test_the_other_evaluations_run_on_files_and_draw(files, cli):
    tissue = pd.read_csv("bulk.tsv", sep="\t", index_col=0)
    tissue.iloc[:] = np.random.default_rng(0).permuted(tissue, axis=0)
    tissue.add_prefix("t").to_csv("tissue.tsv", sep="\t")
    names = [*files.index, *tissue.add_prefix("t").columns]
    pd.DataFrame({"sample": names, "tissue": np.repeat(["PBMC", "skin"], 12), "disease": "none"}).to_csv("all.csv")
    grid = ("--basis", "matrix.tsv", "--cohort", "bulk.tsv", "--cohort", "tissue.tsv", "--method", "nnls", *TPM)
    mad = cli("evaluate", "platform-bias", *grid, "--platform", "A", "--platform", "B", "--plot", "p.svg")
    assert table(mad)["mad"].item() > 0.4 and "not recorded" in mad.err
    assert (
        table(cli("evaluate", "disease-bias", *grid, "--samples", "all.csv", "--plot", "d.svg"))["auroc"].item() > 0.9
    )
    assert table(cli("evaluate", "concordance", *grid, "--method", "lm", "--plot", "c.svg"))["pairs"].item() == 2
    assert len(list(Path().glob("*.svg"))) == 3
    assert "3 times for 2 cohorts" in cli("evaluate", "platform-bias", *grid, *["--platform", "A"] * 3, code=2).err
    assert "also an input" in cli("evaluate", "concordance", *grid, "-o", "bulk.tsv", code=2).err


def test_calibration_makes_the_next_version_and_leaves_the_name_alone(lab, files, cli):
    lab.basis.import_("matrix.tsv", "skewed", unit="tpm")
    made = cli("basis", "calibrate", "skewed", "--cohort", "bulk", "--method", "nnls", "--plot", "f.svg")
    factors = table(made)["factor"]
    assert factors[0] / factors[1] == pytest.approx(0.5, rel=0.05)
    assert "left-out donors" in made.err and "cellbasis basis promote skewed@2" in made.err
    assert lab.basis.load("skewed").version == 1
    again = json.loads(cli("basis", "calibrate", "skewed", "--cohort", "bulk", "--method", "nnls", "--json").out)
    assert (again["version"], again["changed"]) == (2, False)
    scores = cellbasis.evaluate.accuracy("bulk", ["skewed@1", "skewed@2"], store=lab).tables["pooled"]
    assert scores["fitted_on"].tolist() == [False, True] and scores["rmse"][1] < scores["rmse"][0] / 3


def test_factors_that_need_no_cohort(lab, cli):
    rows = [f"{simulated.TYPES[0]},30,10", f"{simulated.TYPES[1]},10,20", "PBMC,5,5"]
    Path("yields.csv").write_text("\n".join(["Cell type,RNA,Cells", *rows]))
    factors = table(cli("basis", "calibrate", "lab", "--factor", "rna-yield", "--yields", "yields.csv"))
    assert factors.set_index("cell_type")["factor"][list(simulated.TYPES[:2])].tolist() == pytest.approx([3, 0.5])
    assert "Made lab@3" in cli("basis", "calibrate", "lab", "--factor", "tmm").err


def test_calibration_and_the_merge_search_work_on_files(files, cli):
    inputs = ("matrix.tsv", "--cohort", "bulk.tsv", "--measured", "flow.tsv", *TPM)
    assert "-o" in cli("basis", "calibrate", *inputs, code=2).err
    cli("basis", "calibrate", *inputs, "--method", "nnls", "-o", "child.tsv")
    estimates = cellbasis.deconvolve("bulk.tsv", "child.tsv", method="nnls", unit="tpm", log="none")
    assert (estimates[files.columns] - files).abs().max(axis=None) < 0.03
    merges = cli("basis", "merges", *inputs, "--plot", "m.svg")
    assert set(table(merges)["cell_type"]) == set(simulated.TYPES) and "best estimated apart" in merges.err


def test_groups_are_compared_and_expression_corrected_from_a_run_or_its_table(lab, files, cli):
    cli("deconvolve", "bulk.tsv", "--basis", "lab", *TPM, "-o", "cells.xlsx")
    options = ("--group", "arm", "--covariate", "age", "--samples", "sheet.csv")
    from_run = table(cli("compare", 2, *options, "--plot", "groups.svg"))
    pd.testing.assert_frame_equal(from_run, table(cli("compare", "cells.xlsx", *options)))
    assert from_run.set_index("cell_type")["q"].idxmin() == simulated.TYPES[0]
    assert "T cell" in set(table(cli("compare", 2, *options, "--level", "lineage"))["cell_type"])
    assert "--samples" in cli("compare", 2, "--group", "arm", code=2).err
    corrected = table(cli("correct", "bulk.tsv", "--estimates", 2, *TPM)).set_index("gene")
    raw = np.log2(pd.read_csv("bulk.tsv", sep="\t", index_col=0) + 1)
    marker = simulated.GENES[0]
    assert corrected.loc[marker].std() < raw.loc[marker].std() / 3

import contextlib
import io
import json
import os
import pty
import subprocess
import sys
import threading
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

import cellbasis
import simulated
from cellbasis.api.verbs import every_verb
from cellbasis.cli import commands, terminal
from cellbasis.cli.presenters import outcome, record
from support import DATA, needs_shared

READ = ["--unit", "tpm", "--log", "none"]
AWKWARD = ["001", "NA", "1e5", "=A1", "Zoë", "{=1+1}"]
COMMAND = str(Path(sys.executable).with_name("cellbasis"))


@pytest.fixture
def files():
    values, shares = simulated.mixtures(3, count=len(AWKWARD), noise=0)
    values.set_axis(AWKWARD, axis=1).to_csv("bulk.tsv", sep="\t")
    simulated.profiles().to_csv("basis.tsv", sep="\t")
    return shares.set_axis(AWKWARD)


def table(text):
    return pd.read_csv(io.StringIO(text), sep="\t", dtype={"sample": str}, keep_default_na=False)


def test_plain_files_need_no_store(cli, files):
    printed = cli("deconvolve", "bulk.tsv", "--basis", "basis.tsv", *READ)
    estimates = table(printed.out).set_index("sample")
    assert estimates.columns.tolist() == [*simulated.TYPES, "fit_r", "fit_rmse", "fit_p", "fit_flags"]
    np.testing.assert_allclose(estimates.loc[AWKWARD, simulated.TYPES], files, atol=1e-3)
    assert "not recorded" in printed.err
    assert sorted(path.name for path in Path().iterdir()) == ["basis.tsv", "bulk.tsv"]
    from_python = cellbasis.deconvolve("bulk.tsv", basis=simulated.profiles(), unit="tpm", log="none")
    np.testing.assert_allclose(from_python[simulated.TYPES], estimates[simulated.TYPES], atol=1e-9)


def test_a_named_store_must_exist(cli, files, monkeypatch):
    assert (
        "cellbasis init" in cli("--store", "none.duckdb", "deconvolve", "bulk.tsv", "--basis", "basis.tsv", code=2).err
    )
    monkeypatch.setenv("CELLBASIS_STORE", "none.duckdb")
    assert "none.duckdb" in cli("deconvolve", "bulk.tsv", "--basis", "basis.tsv", code=2).err


def test_names_are_never_formulas_in_a_spreadsheet(cli, files, lab):
    cli("deconvolve", "bulk.tsv", "--basis", "lab", *READ, "-o", "out.xlsx")
    cells = [row[0] for row in openpyxl.load_workbook("out.xlsx").active.iter_rows(min_row=2)]
    assert [(cell.value, cell.data_type) for cell in cells] == [(name, "s") for name in AWKWARD]
    cli("runs", "export", 2, "-o", "out.csv")
    assert "\n'=A1," in Path("out.csv").read_text()
    for exported in ("out.xlsx", "out.csv"):
        assert [run["run_id"] for run in json.loads(cli("runs", "which", exported, "--json").out)] == [2]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("deconvolve missing.tsv --basis lab", "missing.tsv"),
        ("deconvolve bulc --basis lab", "Did you mean bulk"),
        ("deconvolve bulk --basis lab@9", "no version"),
        ("deconvolve bulk --basis immunostates", "basis fetch immunostates"),
        ("deconvolve bulk --basis lab --method magic", "no method"),
        ("deconvolve bulk --basis lab --unit counts", "stored in tpm"),
        ("deconvolve bulk --basis lab --factors-from 1", "--adapt"),
        ("deconvolve bulk --basis lab -o nowhere/out.tsv", "folder"),
        ("deconvolve bulk --basis lab -o cellbasis.duckdb", "would be lost"),
        ("deconvolve bulk.tsv --basis lab -o bulk.tsv", "would be lost"),
        ("deconvolve bulk", "markers"),
        ("dataset add bulk.tsv --name new --unit tpm --log none", "--samples"),
        ("basis build new --dataset none", "no dataset named"),
        ("basis build new --builder magic", "no builder"),
        ("basis build new --cell-type unicorn", "not a known cell type"),
        ("basis build new --set coverage", "NAME=VALUE"),
        ("basis build new --platform GPL0", "selects no sorted samples"),
        ("runs show 99999999999999", "no run"),
        ("runs replay missing.zip", "missing.zip"),
        ("runs impact 1 --group arm", "arm"),
        ("evaluate accuracy --cohort bulk --basis lab --plot accuracy.gif", ".svg, .png or .pdf"),
        ("sql nonsense", "nonsense"),
    ],
)
def test_bad_input_exits_2_with_the_cause_and_stores_nothing(cli, files, lab, arguments, cause):
    before = lab.path.read_bytes()
    printed = cli(*arguments.split(), code=2)
    assert cause in printed.err
    assert printed.out == ""
    assert lab.path.read_bytes() == before


def test_unknown_labels_leave_a_map_to_edit(cli, empty_store):
    values, sheet = simulated.sorted_cells(1)
    values.to_csv("sorted.tsv", sep="\t")
    sheet.replace("NK cell", "gate 7").to_csv("sheet.csv", index=False)
    add = ["dataset", "add", "sorted.tsv", "--samples", "sheet.csv", "--name", "new", *READ]
    assert "--labels new.labels.tsv" in cli(*add, code=2).err
    edited = Path("new.labels.tsv").read_text().replace("gate 7\t", "gate 7\tNK cell")
    Path("new.labels.tsv").write_text(edited)
    cli(*add, code=2)
    assert Path("new.labels.tsv").read_text() == edited
    cli(*add, "--labels", "new.labels.tsv")
    assert empty_store.dataset.show("new")["type_counts"]["NK cell"] == 4


RECORDS = [
    *("dataset list", "dataset show first", "dataset qc", "dataset gene SIM1", "cohort list", "types list", "log"),
    *(
        "basis list",
        "basis show lab",
        "basis status",
        "basis diff lab blood",
        "basis rebuild lab",
        "basis promote lab@1",
    ),
    *("runs list", "runs show 1", "runs replay 1", "runs impact 1", "runs compare 1 1", "verify"),
]


@pytest.mark.parametrize("command", RECORDS)
def test_records_print_as_text_and_as_strict_json(cli, lab, command):
    printed = cli(*command.split())
    assert printed.out or printed.err
    assert json.loads(cli(*command.split(), "--json").out, parse_constant=pytest.fail)


def test_a_run_is_repeated_with_the_options_that_were_left_out(cli, lab):
    first = lab.estimate("bulk", "lab", method="nnls").provenance["run_id"]
    printed = cli("runs", "repeat", first, "--permutations", 0)
    assert "method nnls" in printed.err and f"Recorded as run {first + 1}." in printed.err
    np.testing.assert_allclose(table(printed.out)["fit_r"], lab.runs.result(first).fit["fit_r"])


def test_every_command_has_a_presenter_for_what_its_verb_gives():
    as_records = [verb for verb in every_verb() if verb.is_command and commands.presenter_of(verb) in (outcome, record)]
    unfit = {verb.words for verb in as_records if not verb.tell and not issubclass(verb.gives, Mapping)}
    assert unfit == {"basis fetch", "geo"}  # records whose classes load only when they run


@pytest.mark.parametrize("words", [[], ["basis"], ["basis", "extend"], ["deconvolve"]])
def test_help_imports_nothing_slow(words):
    code = "import atexit, sys; from cellbasis.cli.main import main; atexit.register(lambda: print(*sys.modules))"
    code += f"; main({[*words, '--help']})"
    loaded = set(
        subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    )
    assert loaded.isdisjoint({"numpy", "pandas", "sqlalchemy", "duckdb", "matplotlib", "fastapi", "cellbasis.api"})


def test_a_terminal_gets_a_progress_bar_and_a_pipe_the_table(files):
    ours, theirs = pty.openpty()
    command = [COMMAND, "deconvolve", "bulk.tsv", "--basis", "basis.tsv", "--method", "lm", *READ]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=theirs, env=os.environ | {"TERM": "xterm"}
    ) as process:
        os.close(theirs)
        shown = b""
        with os.fdopen(ours, "rb", buffering=0) as terminal, contextlib.suppress(OSError):
            while chunk := terminal.read(4096):
                shown += chunk
        assert table(process.stdout.read().decode())["sample"].tolist() == AWKWARD
    assert b"Reading" in shown


def test_the_demo_leaves_nothing_behind(cli):
    printed = cli("demo")
    assert "pbmc_12" in printed.out
    assert "reproduced exactly" in printed.err
    assert list(Path().iterdir()) == []


@needs_shared
def test_sorted_cells_to_a_recorded_estimate_on_real_data(cli, empty_store):
    folder = DATA / "sorted" / "linsley_gse60424_recount"
    cli("dataset", "add", folder / "expression.tsv.gz", "--samples", folder / "samples.tsv", "--name", "linsley")
    cli("basis", "build", "lab", "--builder", "immunostates")
    cohort = DATA / "cohorts" / "newman_gse127813"
    cli("deconvolve", cohort / "expression.tsv.gz", "--basis", "lab")
    rows = pd.DataFrame(json.loads(cli("sql", "SELECT * FROM estimates", "--json").out))
    estimates = rows.pivot(index="sample", columns="cell_type", values="proportion")
    assert "whole blood" not in estimates
    measured = pd.read_csv(cohort / "measured.tsv", sep="\t", index_col=0)
    assert estimates["neutrophil"].corr(measured["Neutrophils"]) > 0.7


def test_work_that_reports_nothing_gets_a_bar_which_then_goes(monkeypatch):
    shown, bars = threading.Event(), terminal.Bars()
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    monkeypatch.setattr(terminal, "PATIENCE_SECONDS", 0.01)
    monkeypatch.setattr("rich.progress.Progress.start", lambda _: shown.set())
    monkeypatch.setattr("rich.progress.Progress.stop", lambda _: shown.clear())
    with bars.during("Working"):
        assert shown.wait(60)
    assert not shown.is_set()

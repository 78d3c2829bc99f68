"""What a Python user and a reader of `--help` are promised of every verb."""

import inspect
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import cellbasis
import simulated
from cellbasis.cli import help as cli_help
from cellbasis.core.records import Record
from support import ROOT

REFERENCE = runpy.run_path(str(ROOT / "scripts/make_reference.py"))
VERBS = {name: verb for verbs in REFERENCE["verbs"]().values() for name, verb in verbs.items()}
COMMANDS = {words: entry for words, entry in cli_help.index().items() if "path" in entry}

USER_SCRIPT = """
import cellbasis

store = cellbasis.Store.init("lab.duckdb")
try:
    result: cellbasis.Deconvolution = store.estimate("bulk.tsv", unit="tpm", level="broad", method="lm")
except cellbasis.InputError as error:
    print(error.cures)
made = store.basis.extend("immunostates", ["linsley"])
ref: str = made.ref
same: bool = store.runs.replay(1).reproduced
found: cellbasis.Findings = store.runs.impact(1, ref, group="arm")
cellbasis.figures(cellbasis.deconvolve("bulk.tsv", seed=1))
"""


def faults_of(verb):
    signature, text = inspect.signature(verb), inspect.getdoc(verb) or ""
    for name, parameter in signature.parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD or re.fullmatch(r"(typing\.)?Any", str(parameter.annotation)):
            yield f"{name} is not typed"
        if name != "self" and not re.search(rf"^    (\w+, )*{name}(, \w+)*:", text, re.M):
            yield f"{name} is not described"
    result = signature.return_annotation
    if "Any]" in str(result):
        yield "its result is not typed"
    if inspect.isclass(result) and issubclass(result, Record) and result.__name__ not in cellbasis.__all__:
        yield f"{result.__name__} is not exported"
    if result is not None and "Returns:" not in text:
        yield "its result is not described"
    if "Example:" not in text:
        yield "it has no example"


def test_every_verb_is_typed_and_described():
    assert {name: faults for name, verb in VERBS.items() if (faults := list(faults_of(verb)))} == {}


def test_a_misspelt_option_is_named_before_any_work():
    with pytest.raises(TypeError, match=r"deconvolve.*'metod'.*'method'"):
        cellbasis.deconvolve("missing.tsv", metod="lm")


def test_strict_mypy_passes_a_users_script_and_finds_a_misspelt_option():
    Path("right.py").write_text(USER_SCRIPT)
    Path("wrong.py").write_text(USER_SCRIPT.replace("method=", "metod="))
    # The project's own settings and cache, so that the libraries are not analysed again.
    settings = ["--config-file", ROOT / "pyproject.toml", "--cache-dir", ROOT / ".mypy_cache"]
    command = [sys.executable, "-m", "mypy", "--strict", *settings, "right.py", "wrong.py"]
    printed = subprocess.run(command, capture_output=True, text=True).stdout
    (error,) = [line for line in printed.splitlines() if ": error:" in line]
    assert error.startswith("wrong.py") and "metod" in error


def test_results_are_short_at_a_prompt_and_safe_in_a_notebook(lab):
    result = lab.estimate(simulated.mixtures(7, count=3)[0].add_prefix("<script>"), "lab", method="nnls", unit="tpm")
    shown = [result, lab.basis.load("blood"), lab.basis.load("blood").basis, lab.runs.show(2), lab.runs.replay(2)]
    for part in [*shown, lab.basis.show("lab"), lab.dataset.show("first"), lab.basis.diff("lab", "lab")]:
        assert len(repr(part)) < 1500
        assert "<table" in part._repr_html_() and "<script>" not in part._repr_html_()


def test_help_is_whole_and_free_of_python(cli):
    assert "Other commands" not in cli_help.jobs()
    assert [name for name in COMMANDS if not cli_help.summary(name).endswith(".")] == []
    for name in COMMANDS:
        text = cli(*name.split(), "--help").out
        assert not re.search(r"<\w|\bNone\b|list\[", text), name
    first_screen = cli("--help").out
    assert first_screen.index("deconvolve") < first_screen.index("dataset") < first_screen.index("atlas")
    assert "--sum-by COLUMN" in cli("dataset", "add", "--help").out

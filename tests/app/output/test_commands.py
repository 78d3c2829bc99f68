"""What every command does about its outputs."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pytest
import typer

from cellbasis.cli.main import app
from cellbasis.cli.record_text import record_text
from cellbasis.core.errors import CellbasisError
from cellbasis.core.messages import Message, Option
from cellbasis.core.records import Record

OUTPUTS = ("--output", "--intervals", "--plot", "--methods", "--newick")
ANY_NAME = {"geo --output", "runs export --output"}
"""A folder, and a bundle, which --bundle writes under any name."""


def output_options(command, words=()):
    for name, child in getattr(command, "commands", {}).items():
        yield from output_options(child, (*words, name))
    for option in command.params:
        if set(option.opts) & set(OUTPUTS) and not option.is_flag:
            yield words, max(option.opts, key=len), command


def placeholders(command):
    for part in command.params:
        if part.required:
            yield from [part.opts[0]] * part.opts[0].startswith("-")
            yield "1"


def test_every_command_refuses_a_format_that_it_cannot_write_before_it_opens_anything():
    options = list(output_options(typer.main.get_command(app)))
    assert len(options) > 30
    late = []
    for words, flag, command in options:
        name = " ".join([*words, flag])
        if name not in ANY_NAME:
            with pytest.raises(CellbasisError) as refusal:
                command.main([*placeholders(command), flag, "x.xls"], standalone_mode=False)
            if "x.xls" not in str(refusal.value):
                late.append(name)
    assert not late, ", ".join(late)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["-o", "r.tsv", "--intervals", "r.tsv"], "Two outputs"),
        (["-o", "r.zip"], "cannot be saved as r.zip"),
        (["-o", "run/a/abundance.tsv"], "in the input folder"),
    ],
)
def test_deconvolve_checks_its_outputs_first(options, cause, cli):
    sample = Path("run/a/abundance.tsv")
    sample.parent.mkdir(parents=True)
    sample.write_text("target_id\test_counts\ttpm\nCD19\t1\t2\n")
    assert cause in cli("deconvolve", "run", *options, code=2).err
    assert [path.name for path in Path().iterdir()] == ["run"]


@dataclass(frozen=True, eq=False, repr=False)
class Part(Record):
    name: str
    size: int


def test_a_record_is_printed_with_all_its_parts():
    record = {
        "ref": "lab@2",
        "parent": None,
        "types": ("B", "T"),
        "largest": Part("a", 3),
        "parts": [Part("a", 3), Part("bb", 1)],
        "warnings": (Message("Give ", Option("gene_table"), "."),),
        "fit": pd.DataFrame({"r": [0.123456]}),
        "notes": ["Done."],
    }
    assert record_text(record).splitlines() == [
        *("ref: lab@2", "types: B, T", "largest:", "  name: a", "  size: 3"),
        *("parts:", "  name  size", "     a     3", "    bb     1", "warnings:", "  Give --gene-table.", ""),
        *("fit:", "     r", "0.1235", "", "Done."),
    ]

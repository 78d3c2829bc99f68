"""What every command does about its outputs."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pytest

from cellbasis.cli.help import index
from cellbasis.cli.output import record_text
from cellbasis.core.messages import Message, Option
from cellbasis.core.records import Record

OUTPUTS = ("--output", "--intervals", "--plot", "--methods", "--newick")
ANY_NAME = {"geo --output", "runs export --output"}
"""A folder, and a bundle, which --bundle writes under any name."""


def test_every_command_refuses_a_format_that_it_cannot_write_before_it_opens_anything(cli):
    errors = {}
    for words, entry in index().items():
        options = {
            label.removeprefix("-o, ").split()[0]: text for label, text in entry.get("sections", {}).get("Options", ())
        }
        needed = ["1" for label in entry.get("usage", ()) if label[0] != "["]
        needed += [part for flag, text in options.items() if "Required." in text for part in (flag, "1")]
        for flag in options.keys() & set(OUTPUTS):
            if f"{words} {flag}" not in (*ANY_NAME, "runs export --intervals"):
                errors[f"{words} {flag}"] = cli(*words.split(), *needed, flag, "x.xls", code=2).err
    assert len(errors) > 30
    assert [name for name, error in errors.items() if "x.xls" not in error] == []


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

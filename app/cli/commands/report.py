"""`cellbasis report`."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cellbasis.cli import options
from cellbasis.cli.context import the_store
from cellbasis.cli.output import check_outputs, file_ending_in, say

if TYPE_CHECKING:
    from cellbasis.api.reports import Report, Reports

app = options.group("Write one self-contained HTML file, or its figures.")

Output = Annotated[
    Path | None,
    typer.Option(
        "--output",
        "-o",
        callback=file_ending_in(".html", ".htm", ".svg", ".png", ".pdf"),
        help="A .html file; or .svg or .png, for the figures alone.",
    ),
]


@app.command()
def run(run: Annotated[int, typer.Argument(help="A run's id.")], output: Output = None) -> None:
    """A run: composition, fit, flags and methods."""
    _write(lambda reports: reports.run(run), output)


@app.command()
def basis(ref: options.Ref, output: Output = None) -> None:
    """A version: heatmap, markers, recipe and inputs."""
    _write(lambda reports: reports.basis(ref), output)


@app.command()
def diff(before: options.Ref, after: options.Ref, output: Output = None) -> None:
    """What differs between two versions."""
    _write(lambda reports: reports.diff(before, after), output)


@app.command()
def evaluation(evaluation: Annotated[int, typer.Argument(help="An evaluation's id.")], output: Output = None) -> None:
    """A recorded evaluation."""
    _write(lambda reports: reports.evaluation(evaluation), output)


def _write(make: "Callable[[Reports], Report]", output: Path | None) -> None:
    check_outputs(output)
    if output is None and sys.stdout.isatty():
        raise typer.BadParameter("Name the file to write, such as report.html.", param_hint="-o")
    report = make(the_store().reports)
    if output is None:
        sys.stdout.buffer.write(report.html().encode())
    else:
        report.save(output)
        say(f"Wrote {output}.")

"""`cellbasis runs impact`, `compare`, `analyses` and `analysis`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from cellbasis.api.options.design import DesignKeywords
from cellbasis.cli import options
from cellbasis.cli.commands.downstream import Covariates, Methods, Table, show_analysis
from cellbasis.cli.context import the_store
from cellbasis.cli.output import check_outputs, show_table

if TYPE_CHECKING:
    from cellbasis.analysis.studies.result import Analysis

Run = Annotated[int, typer.Argument(metavar="ID", help="A run's id.")]
Group = Annotated[str | None, typer.Option(metavar="COLUMN", help="A column of the sheet to test on both sides.")]


@options.shared(DesignKeywords)
def impact(
    run: Annotated[
        int | None, typer.Argument(metavar="[ID]", help="A run's id. Default: every recorded analysis.")
    ] = None,
    basis: Annotated[
        str | None, typer.Option(help="The matrix to try. Default: what the name of the one used means today.")
    ] = None,
    group: Group = None,
    covariates: Covariates = None,
    output: options.Output = None,
    plot: options.Plot = None,
    as_json: options.Json = False,
    **design: Any,
) -> None:
    """Say which findings another matrix version would change."""
    check_outputs(output, plot, inputs=(basis, *design.values()))
    found = the_store().runs.impact(run, basis, group=group, covariates=covariates or (), **design)
    _show_impact(found, as_json, output, plot)


@options.shared(DesignKeywords)
def compare(
    run: Run,
    other: Run,
    group: Group = None,
    covariates: Covariates = None,
    same_samples: Annotated[
        bool, typer.Option("--same-samples", help="Pair samples by name, even if their expression is unalike.")
    ] = False,
    output: options.Output = None,
    plot: options.Plot = None,
    as_json: options.Json = False,
    **design: Any,
) -> None:
    """Compare two runs of the same samples."""
    check_outputs(output, plot, inputs=design.values())
    runs = the_store().runs
    found = runs.compare(run, other, group=group, covariates=covariates or (), same_samples=same_samples, **design)
    _show_impact(found, as_json, output, plot)


def analyses(
    run: Annotated[int | None, typer.Argument(metavar="[ID]", help="Only those of this run.")] = None,
    as_json: options.Json = False,
) -> None:
    """List the recorded analyses and their answers."""
    show_table(the_store().runs.analyses(run), as_json)


def analysis(
    analysis: Annotated[int, typer.Argument(metavar="ID", help="An analysis's id.")],
    table: Table = None,
    output: options.Output = None,
    plot: options.Plot = None,
    methods: Methods = None,
    as_json: options.Json = False,
) -> None:
    """Give a recorded analysis's tables and figures again."""
    check_outputs(output, plot, methods)
    show_analysis(the_store().runs.analysis(analysis), table, as_json, output, plot, methods)


def _show_impact(found: "Analysis", as_json: bool, output: Path | None, plot: Path | None) -> None:
    """As one table, each type's shift stands beside its conclusions."""
    if "conclusions" not in found.tables or (as_json and not output):
        show_analysis(found, None, as_json, output, plot, None)
        return
    joined = found.table.merge(found.tables["conclusions"], "left")
    show_analysis(replace(found, tables=found.tables | {"joined": joined}), "joined", False, output, plot, None)


COMMANDS = (impact, compare, analyses, analysis)

"""`cellbasis deconvolve`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from cellbasis.api.options.run import RunKeywords
from cellbasis.cli import options
from cellbasis.cli.context import optional_store
from cellbasis.cli.output import check_outputs, say, show_table, table_file
from cellbasis.cli.progress import bars
from cellbasis.core.options import BUILT_IN


@options.shared(RunKeywords)
def deconvolve(
    data: Annotated[
        str, typer.Argument(help="A table of expression, a folder of quantifier output, or a stored cohort.")
    ],
    basis: Annotated[str, typer.Option(help="A version (name, name@3, name@alias) or a file.")] = BUILT_IN,
    output: options.Output = None,
    intervals: Annotated[
        Path | None, typer.Option(callback=table_file, help="Write each estimate's interval to this file.")
    ] = None,
    strict: Annotated[bool, typer.Option("--strict", help="Exit with 1 if any sample is flagged.")] = False,
    as_json: options.Json = False,
    **run_options: Any,
) -> None:
    """Estimate the cell proportions of bulk samples.

    With a store, the run is recorded.
    """
    from cellbasis.api.deconvolution import estimate

    check_outputs(output, intervals, inputs=(data, basis, *(run_options | {"name": None}).values()))
    store = optional_store()
    result = estimate(data, basis, store=store, progress=bars, **run_options)
    made, settings = result.provenance, result.settings
    kept = f"Recorded as run {made['run_id']}." if store else "The run was not recorded: there is no store."
    say(*result.warnings, *result.routine_notes)
    say(f"Basis {result.basis_ref}, method {settings.method}, protocol {settings.protocol}. {kept}")
    table = result.table()
    if as_json:
        table = table.assign(run_id=made.get("run_id"), basis=made["basis"], version=made["version"])
    show_table(table, as_json, output)
    if intervals and result.intervals is None:
        say(f"The method {settings.method} gives no intervals, so {intervals} was not written.")
    elif intervals:
        show_table(result.intervals, output=intervals)
    if strict and result.warnings:
        raise typer.Exit(1)

"""`cellbasis deconvolve`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from cellbasis.api.options import RunKeywords
from cellbasis.cli import options
from cellbasis.cli.context import optional_store
from cellbasis.cli.output import check_outputs, say, show_table
from cellbasis.cli.progress import bars
from cellbasis.core.options import BUILT_IN


@options.shared(RunKeywords)
def deconvolve(
    data: Annotated[
        str, typer.Argument(help="A table of expression, a folder of quantifier output, or a stored cohort.")
    ],
    basis: Annotated[str, typer.Option(help="A version (name, name@3, name@alias) or a file.")] = BUILT_IN,
    output: options.Output = None,
    intervals: Annotated[Path | None, typer.Option(help="Write each estimate's interval to this file.")] = None,
    as_json: options.Json = False,
    **run_options: Any,
) -> None:
    """Estimate cell proportions. With a store, the run is recorded."""
    from cellbasis.api.deconvolution import estimate

    check_outputs(output, intervals, inputs=(data, basis, *(run_options | {"name": None}).values()))
    store = optional_store()
    result = estimate(data, basis, store=store, progress=bars, **run_options)
    made, settings = result.provenance, result.settings
    kept = f"Recorded as run {made['run_id']}." if store else "The run was not recorded: there is no store."
    say(*result.notes, f"Basis {result.basis_ref}, method {settings.method}, protocol {settings.protocol}. {kept}")
    show_table(result.table(), as_json, output)
    if intervals and result.intervals is None:
        say(f"The method {settings.method} gives no intervals, so {intervals} was not written.")
    elif intervals:
        show_table(result.intervals, output=intervals)

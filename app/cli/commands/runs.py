"""`cellbasis runs`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from cellbasis.api.options.filters import RunFilterKeywords
from cellbasis.cli import options
from cellbasis.cli.commands import impact
from cellbasis.cli.context import the_store
from cellbasis.cli.output import check_outputs, say, show_record, show_table, table_file
from cellbasis.cli.progress import bars
from cellbasis.core.errors import InputError

app = options.group("Find, trace and replay past results.")

Run = Annotated[int, typer.Argument(metavar="ID", help="A run's id.")]


@app.command("list")
@options.shared(RunFilterKeywords)
def list_runs(output: options.Output = None, as_json: options.Json = False, **filters: Any) -> None:
    """Find runs by cohort, sample, matrix, dataset or date."""
    check_outputs(output)
    found = the_store().runs.list(**filters)
    say(*found.attrs["notes"])
    show_table(found, as_json, output)


@app.command()
@options.shared(RunFilterKeywords)
def estimates(
    cell_type: Annotated[str | None, typer.Option(help="One cell type, with its subsets counted in.")] = None,
    columns: Annotated[
        list[str] | None, typer.Option("--column", help="Add this column of the sample sheets; repeatable.")
    ] = None,
    output: options.Output = None,
    as_json: options.Json = False,
    **filters: Any,
) -> None:
    """Gather estimates across runs, one per row."""
    check_outputs(output)
    found = the_store().runs.estimates(cell_type=cell_type, columns=columns or (), **filters)
    say(*found.attrs["notes"])
    show_table(found, as_json, output)


@app.command()
def show(run: Run, as_json: options.Json = False) -> None:
    """Show a run: its matrix, settings, hashes and estimates."""
    show_record(the_store().runs.show(run), as_json)


@app.command()
def export(
    run: Run,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="A table's file, or a .zip for the bundle.")
    ] = None,
    bundle: Annotated[bool, typer.Option("--bundle", help="Write the bundle, whatever the file is called.")] = False,
    intervals: Annotated[bool, typer.Option("--intervals", help="Write the intervals instead.")] = False,
    as_json: options.Json = False,
) -> None:
    """Write a run's table, or a bundle that replays anywhere."""
    from cellbasis.output.files import save_bytes

    check_outputs(output)
    runs = the_store().runs
    if bundle or (output and output.suffix.lower() == ".zip"):
        if output is None:
            raise InputError("Name the bundle's file with -o.")
        save_bytes(runs.bundle(run), output)
        return
    table_file(output)
    result = runs.result(run)
    if intervals and result.intervals is None:
        raise InputError(f"Run {run} has no intervals: the method {result.settings.method} gives none.")
    show_table(result.intervals if intervals else result.table(), as_json, output)


@app.command()
def replay(
    run: Annotated[str, typer.Argument(metavar="ID-OR-BUNDLE", help="A run's id, or a bundle from `runs export`.")],
    as_json: options.Json = False,
) -> None:
    """Compute a run again, and report any difference.

    Exits 1 if there is one.
    """
    from cellbasis.api.history import replay

    report = the_store().runs.replay(int(run)) if run.isdecimal() else replay.replay(run, progress=bars)
    show_record(report, as_json)
    if not report.reproduced:
        raise typer.Exit(1)


@app.command()
def which(table: Annotated[Path, typer.Argument(help="A table of estimates.")], as_json: options.Json = False) -> None:
    """Find the run behind an exported table."""
    show_table(the_store().runs.which(table), as_json)


for command in impact.COMMANDS:
    app.command()(command)

"""The `cellbasis` command."""

import gc
import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from cellbasis.cli.commands import (
    atlas,
    basis,
    cohort,
    dataset,
    deconvolve,
    demo,
    downstream,
    evaluate,
    files,
    report,
    runs,
    serve,
    store,
    tokens,
    types,
)
from cellbasis.cli.context import name_store
from cellbasis.cli.options import group
from cellbasis.cli.output import say
from cellbasis.cli.progress import bars
from cellbasis.core.errors import CellbasisError
from cellbasis.core.messages import Message

app = group("Estimate immune-cell proportions from bulk expression, with versioned matrices and every run on record.")

COMMANDS = (
    demo.demo,
    deconvolve.deconvolve,
    files.inspect,
    files.geo,
    *downstream.COMMANDS,
    serve.serve,
    *store.COMMANDS,
)
GROUPS = {
    "dataset": dataset,
    "cohort": cohort,
    "basis": basis,
    "runs": runs,
    "types": types,
    "evaluate": evaluate,
    "atlas": atlas,
    "report": report,
    "token": tokens,
}
for command in COMMANDS:
    app.command()(command)
for name, commands in GROUPS.items():
    app.add_typer(commands.app, name=name)


def _print_version(wanted: bool) -> None:
    if wanted:
        from cellbasis.registry.store.software import software

        print(software())
        raise typer.Exit


@app.callback()
def _before_any_command(
    store: Annotated[
        Path | None, typer.Option(help="The store's file. Default: $CELLBASIS_STORE, then ./cellbasis.duckdb.")
    ] = None,
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the release.")] = False,
) -> None:
    name_store(store)


def main(arguments: list[str] | None = None) -> None:
    try:
        app(arguments, prog_name="cellbasis")
    except (CellbasisError, OSError) as error:
        say(Message("Error: ", error.message if isinstance(error, CellbasisError) else str(error)))
        sys.exit(2)
    finally:
        bars.clear()


def tune_process() -> None:
    """Settings for a process of our own, which a library must not impose on its caller's."""
    # Imports make many long-lived objects, which the collector would scan again and again.
    gc.set_threshold(200_000)
    # OpenBLAS's idle threads would otherwise spin on the cores that ours need.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
    # Once glibc has freed a block this large it reuses memory, rather than asking the system for each array.
    bytes(31 * 2**20)


def run_program() -> None:
    """The console script."""
    tune_process()
    try:
        main()
    finally:
        gc.freeze()  # spares the last collection, at exit

"""The commands that datasets, cohorts and matrices share."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from cellbasis.cli import options
from cellbasis.cli.context import the_store
from cellbasis.cli.output import say, show_outcome, table_or_zip_file

Name = Annotated[str, typer.Argument(help="Its name in the store.")]
SampleNames = Annotated[list[str], typer.Argument(help="The samples' names.")]
Append = Annotated[bool, typer.Option("--append", help="Add these samples to the stored ones.")]
Replace = Annotated[bool, typer.Option("--replace", help="Put this file in place of a wrong file or unit.")]


def add_commands(app: typer.Typer, kind: Literal["dataset", "cohort", "basis"]) -> None:
    """`rename`, `retire`, `reinstate` and `remove`."""
    noun = "matrix" if kind == "basis" else kind

    @app.command(help=f"Rename a {noun}, keeping its history.")
    def rename(
        old: Name, new: Annotated[str, typer.Argument(help="A free name.")], as_json: options.Json = False
    ) -> None:
        show_outcome(_verbs(kind).rename(old, new), as_json)

    @app.command(help=f"Keep a {noun} out of later work, deleting nothing.")
    def retire(name: Name, reason: options.Reason = "", as_json: options.Json = False) -> None:
        show_outcome(_verbs(kind).retire(name, reason), as_json)

    @app.command(help=f"Bring a retired {noun} back.")
    def reinstate(name: Name, reason: options.Reason = "", as_json: options.Json = False) -> None:
        show_outcome(_verbs(kind).reinstate(name, reason), as_json)

    @app.command(help=f"Delete a {noun} that nothing depends on.")
    def remove(name: Name, reason: options.Reason = "", as_json: options.Json = False) -> None:
        show_outcome(_verbs(kind).remove(name, reason), as_json)


def add_sample_commands(app: typer.Typer, kind: Literal["dataset", "cohort"]) -> None:
    """`set-aside`, `restore`, `edit` and `export`, then those of `add_commands`."""

    @app.command("set-aside", help=f"Leave samples out of later {'builds' if kind == 'dataset' else 'runs'}.")
    def set_aside(name: Name, samples: SampleNames, reason: options.Reason = "", as_json: options.Json = False) -> None:
        show_outcome(_verbs(kind).set_aside(name, samples, reason), as_json)

    @app.command(help="Bring back samples that were set aside.")
    def restore(name: Name, samples: SampleNames, reason: options.Reason = "", as_json: options.Json = False) -> None:
        show_outcome(_verbs(kind).restore(name, samples, reason), as_json)

    @app.command(help=f"Correct a {kind}'s platform or other details.")
    def edit(
        name: Name,
        platform: Annotated[str | None, typer.Option(help="The array or sequencer.")] = None,
        description: Annotated[str | None, typer.Option(help="What it is, in your own words.")] = None,
        citation: Annotated[str | None, typer.Option(help="Whom to credit.")] = None,
        licence: Annotated[str | None, typer.Option(help="How it may be used.")] = None,
        reason: options.Reason = "",
        as_json: options.Json = False,
    ) -> None:
        details = {"platform": platform, "description": description, "citation": citation, "licence": licence}
        show_outcome(_verbs(kind).edit(name, reason=reason, **details), as_json)

    @app.command(help=f"Write a {kind} in a form that add takes back.")
    def export(
        name: Name,
        output: Annotated[
            Path,
            typer.Option(
                "--output",
                "-o",
                callback=table_or_zip_file,
                help="A .zip; or a .tsv, .csv, .xlsx or .parquet, with sheets beside it.",
            ),
        ],
    ) -> None:
        _verbs(kind).export(name, output)
        beside = "" if output.suffix.lower() == ".zip" else " Its sheets and unit are in the files beside it."
        say(f"Exported {name} to {output}.{beside}")

    add_commands(app, kind)


def _verbs(kind: str) -> Any:
    return getattr(the_store(), kind)

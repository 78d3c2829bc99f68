"""`cellbasis cohort`."""

from pathlib import Path
from typing import Annotated, Unpack

import typer

from cellbasis.cli import options
from cellbasis.cli.commands import maintenance
from cellbasis.cli.context import the_store
from cellbasis.cli.output import label_map_on_refusal, show_outcome, show_record, show_table
from cellbasis.ingest.options import ReadKeywords

app = options.group("Bulk cohorts.")

Measured = Annotated[Path | None, typer.Option(help="Cell proportions measured by cytometry.")]


@app.command()
@options.read_options
def add(
    file: Annotated[Path, typer.Argument(help="Expression of bulk samples, or an export.")],
    name: options.Name,
    samples: options.Samples = None,
    measured: Measured = None,
    labels: options.Labels = None,
    platform: options.Platform = None,
    append: maintenance.Append = False,
    replace: maintenance.Replace = False,
    reason: options.Reason = "",
    as_json: options.Json = False,
    **read: Unpack[ReadKeywords],
) -> None:
    """Store a cohort of bulk samples."""
    with label_map_on_refusal(name):
        added = the_store().cohort.add(
            file,
            name,
            samples=samples,
            measured=measured,
            labels=labels,
            platform=platform,
            append=append,
            replace=replace,
            reason=reason,
            **read,
        )
    show_outcome(added, as_json)


@app.command("list")
def list_cohorts(as_json: options.Json = False) -> None:
    """List the cohorts."""
    show_table(the_store().cohort.list().drop(columns="content_hash"), as_json)


@app.command()
def show(name: maintenance.Name, as_json: options.Json = False) -> None:
    """Show a cohort with its sheet and measurements."""
    show_record(the_store().cohort.show(name), as_json)


@app.command()
def annotate(
    name: maintenance.Name,
    samples: options.Samples = None,
    measured: Measured = None,
    labels: options.Labels = None,
    replace: Annotated[bool, typer.Option("--replace", help="Discard the stored ones rather than merge.")] = False,
    reason: options.Reason = "",
    as_json: options.Json = False,
) -> None:
    """Add to or correct a cohort's sheet or measurements."""
    with label_map_on_refusal(name):
        done = the_store().cohort.annotate(
            name, samples=samples, measured=measured, labels=labels, replace=replace, reason=reason
        )
    show_outcome(done, as_json)


maintenance.add_sample_commands(app, "cohort")

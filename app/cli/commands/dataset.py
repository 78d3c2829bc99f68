"""`cellbasis dataset`."""

from pathlib import Path
from typing import Annotated, Unpack

import typer

from cellbasis.cli import options
from cellbasis.cli.commands import maintenance
from cellbasis.cli.context import the_store
from cellbasis.cli.output import (
    check_outputs,
    label_map_on_refusal,
    show_findings,
    show_outcome,
    show_record,
    show_table,
)
from cellbasis.ingest.options import ReadKeywords

app = options.group("Sorted-cell datasets.")

Dataset = Annotated[str, typer.Argument(help="A stored dataset.")]


@app.command()
@options.read_options
def add(
    file: Annotated[Path, typer.Argument(help="Expression of sorted cells, or an export.")],
    name: options.Name,
    samples: Annotated[Path | None, typer.Option(help="A sheet with the columns sample and cell_type.")] = None,
    labels: options.Labels = None,
    platform: options.Platform = None,
    append: maintenance.Append = False,
    replace: maintenance.Replace = False,
    reason: options.Reason = "",
    as_json: options.Json = False,
    **read: Unpack[ReadKeywords],
) -> None:
    """Store a dataset of sorted cells.

    Adding the same content again changes nothing.
    """
    with label_map_on_refusal(name):
        added = the_store().dataset.add(
            file,
            name,
            samples=samples,
            labels=labels,
            platform=platform,
            append=append,
            replace=replace,
            reason=reason,
            **read,
        )
    show_outcome(added, as_json)


@app.command("list")
def list_datasets(as_json: options.Json = False) -> None:
    """List the datasets."""
    show_table(the_store().dataset.list(), as_json)


@app.command()
def show(name: Dataset, as_json: options.Json = False) -> None:
    """Show a dataset and its samples."""
    show_record(the_store().dataset.show(name), as_json)


@app.command()
def relabel(
    name: Dataset,
    labels: options.Labels = None,
    samples: Annotated[Path | None, typer.Option(help="A sheet of some or all of its samples.")] = None,
    cell_types: Annotated[
        list[str] | None, typer.Option("--set", metavar="SAMPLE=TYPE", help="One sample's type, or -; repeatable.")
    ] = None,
    reason: options.Reason = "",
    as_json: options.Json = False,
) -> None:
    """Change the cell types or the sheet of a dataset."""
    by_sample = options.assignments(cell_types)
    with label_map_on_refusal(name):
        done = the_store().dataset.relabel(name, labels=labels, samples=samples, cell_types=by_sample, reason=reason)
    show_outcome(done, as_json)


@app.command()
def qc(
    names: Annotated[list[str] | None, typer.Argument(help="Datasets to check. Default: all.")] = None,
    output: options.Output = None,
    as_json: options.Json = False,
) -> None:
    """Find mislabelled samples, impure sorts and repeats."""
    check_outputs(output)
    show_findings(the_store().dataset.qc(names or ()), as_json, output)


@app.command()
def gene(
    identifier: Annotated[str, typer.Argument(help="A symbol, an alias, or an Ensembl or Entrez id.")],
    output: options.Output = None,
    as_json: options.Json = False,
) -> None:
    """Give one gene's expression in every sorted sample."""
    check_outputs(output)
    show_table(the_store().dataset.gene(identifier), as_json, output)


maintenance.add_sample_commands(app, "dataset")

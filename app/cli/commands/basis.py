"""`cellbasis basis`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from cellbasis.cli import options
from cellbasis.cli.commands import maintenance
from cellbasis.cli.commands.calibrate import MatrixFile, calibrate, merges
from cellbasis.cli.context import optional_store, the_store
from cellbasis.cli.output import check_outputs, say, show_outcome, show_record, show_table
from cellbasis.core.options import PUBLISHED, Unit
from cellbasis.deconv.protocols import PROTOCOLS
from cellbasis.registry.builders import BUILDERS

if TYPE_CHECKING:
    import pandas as pd

app = options.group("Build, update and choose basis matrices.")

Matrix = Annotated[str, typer.Argument(help="The matrix's name.")]
Exclude = Annotated[list[str] | None, typer.Option(help="A dataset to leave out. Repeatable.")]
AddMarkers = Annotated[list[str] | None, typer.Option("--add-marker", help="A gene to use as a marker. Repeatable.")]
BanMarkers = Annotated[list[str] | None, typer.Option("--ban-marker", help="A gene never to use. Repeatable.")]
SHOWN_ROWS = 20


@app.command("import")
def import_matrix(
    file: Annotated[Path, typer.Argument(help="A table of genes × cell types, or a zip file from `basis export`.")],
    name: options.Name,
    unit: Annotated[Unit | None, typer.Option(help="What its values are.", case_sensitive=False)] = None,
    protocol: Annotated[str | None, typer.Option(metavar="|".join(PROTOCOLS), help="Its default protocol.")] = None,
    target: Annotated[Path | None, typer.Option(help="Target quantiles for arrays under the abis protocol.")] = None,
    labels: options.Labels = None,
    as_json: options.Json = False,
) -> None:
    """Store a matrix from a file."""
    made = the_store().basis.import_(file, name, unit=unit, protocol=protocol, target=target, labels=labels)
    show_outcome(made, as_json)


@app.command()
def fetch(name: Annotated[str, typer.Argument(metavar="|".join(PUBLISHED))], as_json: options.Json = False) -> None:
    """Download a published matrix.

    It then works as --basis, with or without a store.
    """
    from cellbasis.api import files

    show_outcome(files.fetch(name, store=optional_store()), as_json)


@app.command()
def build(
    name: Matrix,
    builder: Annotated[
        str | None, typer.Option(metavar="|".join(BUILDERS), help="Default: the one that built NAME, or else weighted.")
    ] = None,
    datasets: options.Datasets = None,
    exclude: Exclude = None,
    platforms: Annotated[list[str] | None, typer.Option("--platform", help="Only this platform. Repeatable.")] = None,
    cell_types: Annotated[list[str] | None, typer.Option("--cell-type", help="A column to make. Repeatable.")] = None,
    add_markers: AddMarkers = None,
    ban_markers: BanMarkers = None,
    parameters: options.Parameters = None,
    batch: Annotated[
        str | None, typer.Option(help="Correct with ComBat by this sheet column, or by `dataset`.")
    ] = None,
    genes_from: Annotated[str | None, typer.Option(metavar="REF", help="Keep that version's genes.")] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Use NAME even if it stands for another builder or other datasets.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Build a matrix from sorted datasets."""
    made = the_store().basis.build(
        name,
        builder,
        datasets=datasets or (),
        exclude=exclude or (),
        platforms=platforms or (),
        cell_types=cell_types or (),
        add_markers=add_markers or (),
        ban_markers=ban_markers or (),
        parameters=options.assignments(parameters),
        batch=batch,
        genes_from=genes_from,
        force=force,
    )
    show_outcome(made, as_json)


@app.command()
def extend(
    ref: options.Ref,
    datasets: options.Datasets = None,
    exclude: Exclude = None,
    cell_types: Annotated[list[str] | None, typer.Option("--cell-type", help="A column to add. Repeatable.")] = None,
    add_markers: AddMarkers = None,
    ban_markers: BanMarkers = None,
    prior_weight: Annotated[float | None, typer.Option(help="How many studies the parent counts as.")] = None,
    parameters: options.Parameters = None,
    as_json: options.Json = False,
) -> None:
    """Update a matrix with new sorted datasets."""
    weight = {} if prior_weight is None else {"prior_weight": str(prior_weight)}
    made = the_store().basis.extend(
        ref,
        datasets or (),
        exclude=exclude or (),
        cell_types=cell_types or (),
        add_markers=add_markers or (),
        ban_markers=ban_markers or (),
        parameters=options.assignments(parameters) | weight,
    )
    show_outcome(made, as_json)


app.command()(calibrate)


@app.command()
def status(as_json: options.Json = False) -> None:
    """Say which matrices are stale, and why."""
    from cellbasis.api.versions.basis import next_steps

    table = the_store().basis.status()
    show_table(table if as_json else table[["name", "promoted", "latest", "stale", "reasons", "next_step"]], as_json)
    say(*next_steps(table))


@app.command()
def rebuild(
    name: Annotated[str, typer.Argument(help="A name, for its latest recipe, or name@3 for that version's.")],
    as_json: options.Json = False,
) -> None:
    """Make a stale matrix again from today's data."""
    show_outcome(the_store().basis.rebuild(name), as_json)


@app.command()
def auto_rebuild(switch: Annotated[Literal["on", "off"] | None, typer.Argument()] = None) -> None:
    """Have rebuilds follow every change to the data."""
    is_on = the_store().basis.auto_rebuild(None if switch is None else switch == "on")
    say(f"Automatic rebuilds are {'on' if is_on else 'off'}.")


@app.command()
def compare(
    ref: options.Ref,
    against: Annotated[str | None, typer.Option(metavar="REF", help="Default: the promoted version.")] = None,
    as_json: options.Json = False,
) -> None:
    """Score two versions on your measured cohorts."""
    found = the_store().basis.compare(ref, against)
    show_outcome(found, as_json)
    if not as_json:
        _show_accuracy(found.comparison)


@app.command()
def promote(
    ref: options.Ref,
    reason: options.Reason = "",
    alias: Annotated[str, typer.Option(help="The alias to move; `current` is the bare name.")] = "current",
    force: Annotated[bool, typer.Option("--force", help="Promote even if it is less accurate.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only compare the two versions.")] = False,
    as_json: options.Json = False,
) -> None:
    """Make runs use this version, unless it is less accurate."""
    from cellbasis.registry.versions.promotion import RegressionError

    try:
        done = the_store().basis.promote(ref, reason, alias=alias, force=force, dry_run=dry_run)
    except RegressionError as error:
        if as_json:
            show_record({"comparison": error.comparison}, as_json)
        else:
            _show_accuracy(error.comparison)
        raise
    if not as_json:
        _show_accuracy(done.comparison)
    show_outcome(done, as_json)


@app.command()
def diff(before: options.Ref, after: options.Ref, as_json: options.Json = False) -> None:
    """Say how the genes and values of two versions differ."""
    findings = the_store().basis.diff(before, after)
    show_record(findings.tables | {"notes": findings.notes} if as_json else _cut(findings.tables), as_json)
    if not as_json:
        say(*findings.notes)


@app.command("list")
def list_versions(
    name: Annotated[str | None, typer.Argument(help="Only this matrix.")] = None, as_json: options.Json = False
) -> None:
    """List the stored versions."""
    show_table(the_store().basis.list(name), as_json)


@app.command()
def show(
    ref: Annotated[str, typer.Argument(help="A version (name, name@3, name@alias) or a file.")],
    as_json: options.Json = False,
) -> None:
    """Show what a version was made from, and its markers."""
    from cellbasis.analysis.evaluation.wording import in_points
    from cellbasis.api.inputs import as_basis

    store = optional_store()
    if store is None or Path(ref).is_file():
        show_record(as_basis(ref, store).describe(), as_json)
    else:
        shown = store.basis.show(ref)
        show_record(shown if as_json else shown | {"accuracy": in_points(shown.accuracy)}, as_json)


@app.command()
def export(ref: options.Ref, output: MatrixFile = None) -> None:
    """Write a matrix to a zip file, or its values to a table."""
    from cellbasis.api.inputs import as_basis
    from cellbasis.api.versions import export

    check_outputs(output, inputs=[ref])
    store = optional_store()
    values = export.export(as_basis(ref, store), output, store)
    if output is None:
        show_table(values)
    say(*values.attrs["notes"])


maintenance.add_commands(app, "basis")
app.command()(merges)


def _show_accuracy(comparison: "pd.DataFrame") -> None:
    from cellbasis.analysis.evaluation.wording import in_points

    if len(comparison):
        show_table(in_points(comparison).round(3))


def _cut(tables: "dict[str, pd.DataFrame]") -> dict[str, object]:
    """A diff's long tables cut to their first rows, with a note that says so."""
    long = [name for name in ("genes", "values") if len(tables[name]) > SHOWN_ROWS]
    notes = [f"These are {SHOWN_ROWS} of {len(tables[name]):,} {name}; --json gives them all." for name in long]
    return {**tables, **{name: tables[name].head(SHOWN_ROWS) for name in long}, "notes": notes}

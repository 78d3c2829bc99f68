"""`cellbasis basis`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from cellbasis.cli import options
from cellbasis.cli.calibrate import calibrate, merges
from cellbasis.cli.context import optional_store, the_store
from cellbasis.cli.output import say, show_outcome, show_record, show_table
from cellbasis.core.options import PUBLISHED, Unit
from cellbasis.deconv.protocols import PROTOCOLS
from cellbasis.registry.builders import BUILDERS

app = options.group("Basis matrices and their versions.")

Matrix = Annotated[str, typer.Argument(help="The matrix's name.")]
SHOWN_VALUES = 20


@app.command("import")
def import_matrix(
    file: Annotated[Path, typer.Argument(help="A table of genes × cell types.")],
    name: options.Name,
    unit: Annotated[Unit | None, typer.Option(help="What its values are.", case_sensitive=False)] = None,
    protocol: Annotated[str | None, typer.Option(metavar="|".join(PROTOCOLS), help="Its default protocol.")] = None,
    target: Annotated[Path | None, typer.Option(help="Target quantiles for arrays under the abis protocol.")] = None,
    labels: options.Labels = None,
    as_json: options.Json = False,
) -> None:
    """Store a matrix from a file."""
    show_outcome(
        the_store().basis.import_(file, name, unit=unit, protocol=protocol, target=target, labels=labels), as_json
    )


@app.command()
def fetch(name: Annotated[str, typer.Argument(metavar="|".join(PUBLISHED))], as_json: options.Json = False) -> None:
    """Download a published matrix. It then works as --basis, with or without a store."""
    from cellbasis.api import files

    show_outcome(files.fetch(name, store=optional_store()), as_json)


@app.command()
def build(
    name: Matrix,
    builder: Annotated[str, typer.Option(metavar="|".join(BUILDERS), help="How to choose markers.")] = "immunostates",
    datasets: options.Datasets = None,
    exclude: Annotated[list[str] | None, typer.Option(help="A dataset to leave out; repeatable.")] = None,
    platforms: Annotated[list[str] | None, typer.Option("--platform", help="Only this platform; repeatable.")] = None,
    cell_types: Annotated[list[str] | None, typer.Option("--cell-type", help="A column to make; repeatable.")] = None,
    parameters: options.Parameters = None,
    batch: Annotated[
        str | None, typer.Option(help="Correct with ComBat by this sheet column, or by `dataset`.")
    ] = None,
    genes_from: Annotated[str | None, typer.Option(metavar="REF", help="Keep that version's genes.")] = None,
    as_json: options.Json = False,
) -> None:
    """Build a version from sorted datasets."""
    built = the_store().basis.build(
        name,
        builder,
        datasets=datasets or (),
        exclude=exclude or (),
        platforms=platforms or (),
        cell_types=cell_types or (),
        parameters=options.assignments(parameters),
        batch=batch,
        genes_from=genes_from,
    )
    show_outcome(built, as_json)


@app.command()
def extend(
    ref: options.Ref,
    datasets: options.Datasets = None,
    cell_types: Annotated[
        list[str] | None, typer.Option("--cell-type", help="A new column to add; repeatable.")
    ] = None,
    prior_weight: Annotated[float | None, typer.Option(help="How much the parent counts against the new data.")] = None,
    parameters: options.Parameters = None,
    as_json: options.Json = False,
) -> None:
    """Make a child version that also draws on new datasets."""
    given = options.assignments(parameters) | ({} if prior_weight is None else {"prior_weight": str(prior_weight)})
    show_outcome(the_store().basis.extend(ref, datasets or (), cell_types=cell_types or (), parameters=given), as_json)


app.command()(calibrate)
app.command()(merges)


@app.command("list")
def list_versions(
    name: Annotated[str | None, typer.Argument(help="Only this matrix.")] = None, as_json: options.Json = False
) -> None:
    """List the stored versions."""
    show_table(the_store().basis.list(name), as_json)


@app.command()
def show(ref: options.Ref, as_json: options.Json = False) -> None:
    """Show a version: its recipe, inputs, and why each marker was chosen."""
    from cellbasis.api.inputs import as_basis

    store = optional_store()
    show_record(store.basis.show(ref) if store else as_basis(ref).describe(), as_json)


@app.command()
def export(ref: options.Ref, output: options.Output = None) -> None:
    """Write a version's values."""
    from cellbasis.api.inputs import as_basis

    show_table(as_basis(ref, optional_store()).basis.values, output=output)


@app.command()
def status(as_json: options.Json = False) -> None:
    """Say which matrices are stale, and why."""
    show_table(the_store().basis.status(), as_json)


@app.command()
def rebuild(name: Matrix, as_json: options.Json = False) -> None:
    """Make the next version, if the inputs have changed."""
    show_outcome(the_store().basis.rebuild(name), as_json)


@app.command()
def auto_rebuild(switch: Annotated[Literal["on", "off"] | None, typer.Argument()] = None) -> None:
    """Have rebuilds follow every change to the datasets."""
    is_on = the_store().basis.auto_rebuild(None if switch is None else switch == "on")
    say(f"Automatic rebuilds are {'on' if is_on else 'off'}.")


@app.command()
def diff(before: options.Ref, after: options.Ref, as_json: options.Json = False) -> None:
    """Compare two versions."""
    findings = the_store().basis.diff(before, after)
    tables, notes = dict(findings.tables), list(findings.notes)
    if not as_json and (changed := len(tables["values"])) > SHOWN_VALUES:
        tables["values"] = tables["values"].head(SHOWN_VALUES)
        notes.append(f"These are the {SHOWN_VALUES} largest of {changed:,} changed values; --json gives them all.")
    show_record({**tables, "notes": notes}, as_json)


@app.command()
def promote(
    ref: options.Ref,
    reason: options.Reason = "",
    alias: Annotated[str, typer.Option(help="The alias to move; `current` is the bare name.")] = "current",
    force: Annotated[bool, typer.Option("--force", help="Promote even if it is less accurate.")] = False,
    as_json: options.Json = False,
) -> None:
    """Make the bare name mean this version, unless it is less accurate."""
    from cellbasis.registry.versions.promotion import RegressionError

    try:
        done = the_store().basis.promote(ref, reason, alias=alias, force=force)
    except RegressionError as error:
        show_record({"comparison": error.comparison}, as_json)
        raise
    show_record(done if as_json else {"comparison": done["comparison"]}, as_json)
    say(*done["notes"])

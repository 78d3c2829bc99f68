"""`cellbasis basis calibrate` and `cellbasis basis merges`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from cellbasis.analysis.calibration.parameters import DEFAULT_LIMIT, DEFAULT_MIN_R, Factor
from cellbasis.cli import options
from cellbasis.cli.context import optional_store
from cellbasis.cli.evaluate import Relative, SortedCells, SortedSheets, Table, headlines, present
from cellbasis.cli.output import check_outputs, save_figures, show_outcome, show_table
from cellbasis.cli.progress import bars
from cellbasis.core.errors import InputError
from cellbasis.deconv.protocols import PROTOCOLS
from cellbasis.deconv.solvers import METHODS

if TYPE_CHECKING:
    from cellbasis.core.basis import Basis

Measured = Annotated[Path | None, typer.Option(help="Measured proportions, if the cohort is a file.")]


@options.read_options
def calibrate(
    basis: Annotated[str, typer.Argument(metavar="REF", help="A version (name, name@3, name@alias) or a file.")],
    cohort: Annotated[str | None, typer.Option(help="A stored cohort with measured proportions, or a file.")] = None,
    factor: Annotated[Factor, typer.Option(help="Where mRNA per cell comes from.")] = "fitted",
    measured: Measured = None,
    yields: Annotated[Path | None, typer.Option(help="For rna-yield: cell_type and RNA per cell.")] = None,
    datasets: SortedCells = None,
    dataset_samples: SortedSheets = None,
    microarray: Annotated[
        bool, typer.Option("--microarray", help="Carry the matrix over to the cohort's array, with target quantiles.")
    ] = False,
    matched: Annotated[str | None, typer.Option(help="RNA-seq of the same samples; implies --microarray.")] = None,
    method: Annotated[str | None, typer.Option(metavar="|".join(METHODS), help="Default: the parent's.")] = None,
    protocol: Annotated[str | None, typer.Option(metavar="|".join(PROTOCOLS), help="Default: the parent's.")] = None,
    relative: Relative = None,
    limit: Annotated[float, typer.Option(help="How far a fitted factor may be from the typical one.")] = DEFAULT_LIMIT,
    labels: options.Labels = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Write the calibrated matrix here.")] = None,
    plot: options.Plot = None,
    as_json: options.Json = False,
    **read: Any,
) -> None:
    """Scale a matrix for mRNA per cell. With stored inputs, this makes its next version."""
    from cellbasis.api import calibrate as api

    files = (basis, cohort, measured, yields, matched, labels, *(datasets or ()), *(dataset_samples or ()))
    check_outputs(output, plot, inputs=(*files, *read.values()))
    store = optional_store()
    if output is None and not (store and api.makes_version(basis, cohort, matched, measured, dataset_samples, store)):
        raise InputError(
            "A version can only be made from a stored matrix and a stored cohort. Add them with `cellbasis basis "
            "import` and `cellbasis cohort add --measured`, or write the calibrated matrix to a file with -o."
        )
    record = api.calibrate(
        basis,
        cohort,
        factor=factor,
        measured=measured,
        yields=yields,
        datasets=datasets,
        dataset_samples=dataset_samples,
        microarray=microarray,
        matched=matched,
        method=method,
        protocol=protocol,
        relative=relative,
        limit=limit,
        labels=labels,
        store=store,
        **read,
    )
    child, findings = record.pop("basis"), record.pop("findings")
    tables, notes = (findings.tables, [*headlines(findings), *findings.notes]) if findings else ({}, [])
    notes += [*record["notes"], *(_write(child, output, inputs=files) if output else ())]
    if findings and not as_json:
        show_table(findings.table)
    show_outcome(record | tables | {"notes": list(dict.fromkeys(notes))}, as_json)
    if findings and plot:
        save_figures(findings, plot)


@options.read_options
def merges(
    cohort: Annotated[str, typer.Option(help="A stored cohort with measured proportions, or a file.")],
    basis: Annotated[
        str | None, typer.Argument(metavar="[REF]", help="A version or a file. Default: built from --dataset.")
    ] = None,
    measured: Measured = None,
    datasets: SortedCells = None,
    dataset_samples: SortedSheets = None,
    parameters: options.Parameters = None,
    min_r: Annotated[float, typer.Option(help="The r that a type must add to stay apart.")] = DEFAULT_MIN_R,
    named_only: Annotated[
        bool, typer.Option("--named-only", help="Try only merges that the tree has a name for.")
    ] = False,
    labels: options.Labels = None,
    table: Table = None,
    output: options.Output = None,
    plot: options.Plot = None,
    as_json: options.Json = False,
    **read: Any,
) -> None:
    """Search for the cell types to merge, by their r with measured proportions."""
    from cellbasis.api import calibrate as api

    files = (basis, cohort, measured, labels, *(datasets or ()), *(dataset_samples or ()))
    check_outputs(output, plot, inputs=(*files, *read.values()))
    findings = api.merges(
        cohort,
        basis,
        measured=measured,
        datasets=datasets,
        dataset_samples=dataset_samples,
        parameters=options.assignments(parameters),
        min_r=min_r,
        named_only=named_only,
        labels=labels,
        store=optional_store(),
        progress=bars,
        **read,
    )
    present(findings, table, as_json, output, plot)


def _write(basis: "Basis", path: Path, inputs: tuple[object, ...]) -> list[str]:
    """Write the matrix and any target quantiles, and say what a table of values cannot hold."""
    import pandas as pd

    from cellbasis.output.files import save_table

    save_table(basis.values, path)
    needed = f"--protocol {basis.protocol}" + (f" --method {basis.method}" if basis.method else "")
    if basis.target:
        target = path.with_name(f"{path.name.partition('.')[0]}-target.tsv")
        check_outputs(target, inputs=inputs)
        save_table(pd.DataFrame({"target": basis.target}), target)
        needed += f" --target {target}"
    notes = [f"Wrote {path}. Deconvolve with it using {needed}."]
    if basis.method == "weighted":
        notes.append(
            "A file holds the values but not their weights, so it will be less accurate than a stored version."
        )
    return notes

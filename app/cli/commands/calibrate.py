"""`cellbasis basis calibrate` and `cellbasis basis merges`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from cellbasis.analysis.calibration.parameters import DEFAULT_LIMIT, DEFAULT_MIN_R, Factor
from cellbasis.api.options.evaluation import SortedKeywords
from cellbasis.cli import options
from cellbasis.cli.commands.evaluate import Relative, Table, present
from cellbasis.cli.context import optional_store
from cellbasis.cli.output import check_outputs, save_figures, show_outcome, show_table, table_or_zip_file
from cellbasis.cli.progress import bars
from cellbasis.core.errors import InputError
from cellbasis.deconv.protocols import PROTOCOLS
from cellbasis.deconv.solvers import METHODS

if TYPE_CHECKING:
    from cellbasis.core.basis import Basis

MatrixFile = Annotated[
    Path | None,
    typer.Option(
        "--output",
        "-o",
        callback=table_or_zip_file,
        help="A .zip file for the whole matrix, or a table for its values.",
    ),
]
Measured = Annotated[Path | None, typer.Option(help="Measured proportions, if the cohort is a file.")]


@options.shared(SortedKeywords)
def calibrate(
    basis: Annotated[str, typer.Argument(metavar="REF", help="A version (name, name@3, name@alias) or a file.")],
    cohort: Annotated[str | None, typer.Option(help="A stored cohort with measured proportions, or a file.")] = None,
    factor: Annotated[Factor, typer.Option(help="Where mRNA per cell comes from.")] = "fitted",
    measured: Measured = None,
    samples: Annotated[
        Path | None, typer.Option(help="A sheet that names the donors, if the cohort is a file.")
    ] = None,
    yields: Annotated[Path | None, typer.Option(help="For rna-yield: cell_type and RNA per cell.")] = None,
    microarray: Annotated[
        bool, typer.Option("--microarray", help="Carry the matrix over to the cohort's array, with target quantiles.")
    ] = False,
    matched: Annotated[str | None, typer.Option(help="RNA-seq of the same samples; implies --microarray.")] = None,
    method: Annotated[str | None, typer.Option(metavar="|".join(METHODS), help="Default: the parent's.")] = None,
    protocol: Annotated[str | None, typer.Option(metavar="|".join(PROTOCOLS), help="Default: the parent's.")] = None,
    relative: Relative = None,
    limit: Annotated[float, typer.Option(help="How far a fitted factor may be from the typical one.")] = DEFAULT_LIMIT,
    levels_only: Annotated[
        bool, typer.Option("--levels-only", help="Fit one factor for each cell type, and learn nothing about genes.")
    ] = False,
    output: MatrixFile = None,
    plot: options.Plot = None,
    as_json: options.Json = False,
    **shared: Any,
) -> None:
    """Fit a matrix to your own cytometry.

    With stored inputs, this makes the matrix's next version. It is scored on donors that were left out of the fit.
    """
    from cellbasis.api.versions import calibrate as api

    inputs = (basis, cohort, measured, samples, yields, matched, *shared.values())
    may_write_target = output is not None and output.suffix.lower() != ".zip"
    check_outputs(output, plot, _target_file(output) if output and may_write_target else None, inputs=inputs)
    store, sheets = optional_store(), [measured, samples, shared.get("dataset_samples")]
    if output is None and not (store and api.makes_version(basis, [cohort, matched], sheets, store)):
        raise InputError(
            "A version can only be made from a stored matrix and a stored cohort. Add them with `cellbasis basis "
            "import` and `cellbasis cohort add --measured`, or write the calibrated matrix to a file with -o FILE.zip."
        )
    made = api.calibrate(
        basis,
        cohort,
        factor=factor,
        measured=measured,
        samples=samples,
        yields=yields,
        microarray=microarray,
        matched=matched,
        method=method,
        protocol=protocol,
        relative=relative,
        limit=limit,
        levels_only=levels_only,
        store=store,
        **shared,
    )
    notes = made.notes + (_write(made.basis, made.ref, output) if output else [])
    record = {name: value for name, value in made.items() if name not in ("basis", "findings")}
    show_outcome(record | (made.findings.tables if made.findings else {}) | {"notes": notes}, as_json)
    if made.findings and not as_json:
        show_table(made.findings.table)
    if made.findings and plot:
        save_figures(made.findings, plot)


@options.shared(SortedKeywords)
def merges(
    cohort: Annotated[str, typer.Option(help="A stored cohort with measured proportions, or a file.")],
    basis: Annotated[
        str | None, typer.Argument(metavar="[REF]", help="A version or a file. Default: built from --dataset.")
    ] = None,
    measured: Measured = None,
    parameters: options.Parameters = None,
    min_r: Annotated[float, typer.Option(help="The r that a type must add to stay apart.")] = DEFAULT_MIN_R,
    named_only: Annotated[
        bool, typer.Option("--named-only", help="Try only merges that the tree has a name for.")
    ] = False,
    table: Table = None,
    output: options.Output = None,
    plot: options.Plot = None,
    as_json: options.Json = False,
    **shared: Any,
) -> None:
    """Find the cell types that cannot be estimated apart."""
    from cellbasis.api.versions import calibrate as api

    check_outputs(output, plot, inputs=(basis, cohort, measured, *shared.values()))
    findings = api.merges(
        cohort,
        basis,
        measured=measured,
        parameters=options.assignments(parameters),
        min_r=min_r,
        named_only=named_only,
        store=optional_store(),
        progress=bars,
        **shared,
    )
    present(findings, table, as_json, output, plot)


def _target_file(table: Path) -> Path:
    return table.with_name(f"{table.name.partition('.')[0]}-target.tsv")


def _write(basis: "Basis", ref: str | None, path: Path) -> list[str]:
    """Write the matrix. Beside a plain table go its target quantiles, and a note on how to use it."""
    import pandas as pd

    from cellbasis.api.inputs import as_basis
    from cellbasis.api.versions import export
    from cellbasis.core.basis import NamedBasis
    from cellbasis.output.files import save_table

    store = optional_store()
    named = as_basis(ref, store) if ref else NamedBasis(path.name, None, basis)
    losses: list[str] = export.export(named, path, store).attrs["notes"]
    if path.suffix.lower() == ".zip":
        return [f"Wrote {path}. Deconvolve with it using --basis."]
    needed = f"--protocol {basis.protocol}" + (f" --method {basis.method}" if basis.method else "")
    if basis.target:
        save_table(pd.DataFrame({"target": basis.target}), _target_file(path))
        needed += f" --target {_target_file(path)}"
    return [f"Wrote {path}. Deconvolve with it using {needed}.", *losses]

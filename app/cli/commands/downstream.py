"""`cellbasis compare`, `meta`, `differential` and `correct`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from cellbasis.api.options.design import CorrectionKeywords, DesignKeywords, DifferentialKeywords
from cellbasis.cli import options
from cellbasis.cli.context import optional_store, the_store
from cellbasis.cli.output import check_outputs, file_ending_in, save_figures, say, show_record, show_table
from cellbasis.core.errors import InputError, listing

if TYPE_CHECKING:
    from cellbasis.analysis.studies.result import Analysis

ESTIMATES = "A run's id, or a table that deconvolve wrote."
Data = Annotated[str, typer.Argument(metavar="COHORT-OR-FILE", help="A stored cohort, or a table of expression.")]
Group = Annotated[str, typer.Option(metavar="COLUMN", help="The sheet's column of groups, or of a number such as age.")]
Covariates = Annotated[
    list[str] | None, typer.Option("--covariate", metavar="COLUMN", help="A column to adjust for; repeatable.")
]
Table = Annotated[str | None, typer.Option(metavar="NAME", help="Give this table of the result, not the main one.")]
Methods = Annotated[
    Path | None,
    typer.Option(callback=file_ending_in(".txt", ".md", ""), help="Write the methods paragraph to this text file."),
]


def _names(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=f"{text} Repeat it where cohorts differ.")


@options.shared(DesignKeywords)
def compare(
    estimates: Annotated[str, typer.Argument(metavar="RUN", help=ESTIMATES)],
    group: Group,
    covariates: Covariates = None,
    table: Table = None,
    output: options.Output = None,
    plot: options.Plot = None,
    methods: Methods = None,
    as_json: options.Json = False,
    **design: Any,
) -> None:
    """Test whether cell proportions differ between groups.

    Donors who gave several samples are allowed for, and flagged samples are left out.
    """
    from cellbasis.api.studies import downstream

    check_outputs(output, plot, methods, inputs=(estimates, *design.values()))
    check_table(table, "differences", "samples", "proportions", "left_out", *["by_time"] * ("time" in design))
    found = downstream.comparison(_run_or_file(estimates), group, covariates or (), store=optional_store(), **design)
    show_analysis(found, table, as_json, output, plot, methods)


def meta(
    runs: Annotated[list[str], typer.Argument(metavar="RUN...", help="Run ids, or stored cohorts.")],
    group: Annotated[list[str], _names("COLUMN", "The sheets' column of groups.")],
    reference: Annotated[list[str] | None, _names("GROUP", "The group to compare with. Default: a control.")] = None,
    case: Annotated[list[str] | None, _names("GROUP", "The group to compare. Default: the one all have.")] = None,
    subject: Annotated[list[str] | None, _names("COLUMN", "The column of people. Default: the donors.")] = None,
    covariates: Covariates = None,
    categorical: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="A covariate whose numbers are names; repeatable.")
    ] = None,
    basis: Annotated[str | None, typer.Option(help="The matrix for all cohorts. Default: the runs' own.")] = None,
    samples: Annotated[
        list[Path] | None, typer.Option(metavar="PATH", help="A sheet for all the cohorts, or one for each in turn.")
    ] = None,
    level: options.RollUp = None,
    log_ratio: Annotated[bool, typer.Option("--log-ratio", help="Pool each type's ratio to the typical type.")] = False,
    keep_flagged: Annotated[bool, typer.Option("--keep-flagged", help="Use flagged samples too.")] = False,
    table: Table = None,
    output: options.Output = None,
    plot: options.Plot = None,
    methods: Methods = None,
    as_json: options.Json = False,
) -> None:
    """Pool a difference between groups over several cohorts.

    All cohorts are estimated with one matrix, and no sample counts twice. A value such as hoek=day or 3=day holds for
    that cohort or run alone.
    """
    from cellbasis.api.studies.meta import meta

    check_outputs(output, plot, methods, inputs=(basis, *(samples or ())))
    check_table(table, "pooled", "cohorts", "leave_one_out", "samples", "left_out")
    found = meta(
        [int(run) if run.isdecimal() else run for run in runs],
        group,
        covariates or (),
        store=the_store(),
        reference=reference,
        case=case or (),
        subject=subject or (),
        categorical=categorical or (),
        basis=basis,
        samples=samples or None,
        level=level,
        log_ratio=log_ratio,
        keep_flagged=keep_flagged,
    )
    show_analysis(found, table, as_json, output, plot, methods)


@options.shared(DifferentialKeywords)
def differential(
    data: Data,
    estimates: Annotated[str, typer.Option(metavar="RUN", help=ESTIMATES)],
    group: Group,
    covariates: Covariates = None,
    by_cell_type: Annotated[
        bool, typer.Option("--by-cell-type", help="Estimate and test expression within each broad cell type.")
    ] = False,
    table: Table = None,
    output: options.Output = None,
    plot: options.Plot = None,
    methods: Methods = None,
    as_json: options.Json = False,
    **given: Any,
) -> None:
    """Test genes between groups, allowing for the cells."""
    from cellbasis.api.studies import downstream

    check_outputs(output, plot, methods, inputs=(data, estimates, *given.values()))
    check_table(table, "genes", "samples", "left_out", *["cell_types"] * by_cell_type)
    source, store = _run_or_file(estimates), optional_store()
    found = downstream.differential(
        data, source, group, covariates or (), by_cell_type=by_cell_type, store=store, **given
    )
    show_analysis(found, table, as_json, output, plot, methods)


@options.shared(CorrectionKeywords)
def correct(
    data: Data,
    estimates: Annotated[str, typer.Option(metavar="RUN", help=ESTIMATES)],
    keep: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="A sheet column whose effect stays in; repeatable.")
    ] = None,
    output: options.Output = None,
    **given: Any,
) -> None:
    """Take the effect of cell proportions out of expression.

    The result is on a log2 scale. To test genes between groups, differential has more power.
    """
    from cellbasis.api.studies import downstream

    check_outputs(output, inputs=(data, estimates, *given.values()))
    table = downstream.correct(data, _run_or_file(estimates), keep=keep or (), store=optional_store(), **given)
    say(*table.attrs["notes"])
    show_table(table, output=output)


def check_table(table: str | None, *names: str) -> None:
    if table is not None and table not in names:
        raise InputError(f"There is no table {table!r}. Choose from {listing(names, 10)}.")


def show_analysis(
    found: "Analysis", table: str | None, as_json: bool, output: Path | None, plot: Path | None, methods: Path | None
) -> None:
    """One table, or with `--json` all of them; and the figures and the methods paragraph if asked for."""
    from cellbasis.output.files import save_bytes

    check_table(table, *found.tables)
    say(*found.notes)
    if as_json and not output:
        words = {"notes": found.notes, "methods": found.methods, "analysis_id": found.analysis_id}
        show_record({**found.tables, **words}, as_json=True)
    else:
        show_table(found.tables[table] if table else found.table, output=output)
    if plot:
        save_figures(found, plot)
    if methods:
        save_bytes(f"{found.methods}\n".encode(), methods)


def _run_or_file(text: str) -> int | Path:
    return int(text) if text.isdecimal() else Path(text)


COMMANDS = (compare, meta, differential, correct)

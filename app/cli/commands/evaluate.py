"""`cellbasis evaluate`."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from cellbasis.api.options.evaluation import GridKeywords
from cellbasis.cli import options
from cellbasis.cli.context import optional_store, the_store
from cellbasis.cli.output import check_outputs, save_figures, say, show_findings, show_table
from cellbasis.cli.progress import bars
from cellbasis.core.errors import InputError, listing
from cellbasis.core.options import Level

if TYPE_CHECKING:
    from cellbasis.core.records import Findings

app = options.group("Test matrices and methods against each other.")

Cohorts = Annotated[list[str], typer.Option("--cohort", help="A stored cohort or a file. Repeatable.")]
Matrices = Annotated[
    list[str] | None, typer.Option("--basis", help="A version or a file. Repeatable. Default: the built-in matrix.")
]
Table = Annotated[str | None, typer.Option(help="Give this table of the result instead of the main one.")]
Relative = Annotated[
    bool | None,
    typer.Option(
        "--relative/--absolute", help="Are measurements shares of the measured types only? Default: if they sum to 1."
    ),
]


def _evaluation(command: Callable[..., None]) -> Callable[..., None]:
    return app.command()(options.shared(GridKeywords)(command))


@_evaluation
def accuracy(
    cohorts: Cohorts,
    bases: Matrices = None,
    level: Annotated[Level | None, typer.Option(help="Score no type finer than this level.")] = None,
    relative: Relative = None,
    sizes: Annotated[
        list[int] | None, typer.Option("--size", help="Cut each matrix to this many markers a type. Repeatable.")
    ] = None,
    noise_filter: Annotated[
        bool, typer.Option("--noise-filter", help="Score each matrix with and without its noisy genes.")
    ] = False,
    table: Table = None,
    output: options.Output = None,
    plot: options.Plot = None,
    as_json: options.Json = False,
    **grid: Any,
) -> None:
    """Say which matrix comes closest to cytometry."""
    from cellbasis.api.evaluate import accuracy

    given = _prepared(grid, [cohorts, bases], output, plot)
    findings = accuracy(
        cohorts, bases, level=level, relative=relative, sizes=sizes or (), noise_filter=noise_filter, **given
    )
    present(findings, table, as_json, output, plot)


@_evaluation
def platform_bias(
    cohorts: Cohorts,
    bases: Matrices = None,
    table: Table = None,
    output: options.Output = None,
    plot: options.Plot = None,
    as_json: options.Json = False,
    **grid: Any,
) -> None:
    """Test whether a matrix favours some platforms."""
    from cellbasis.api.evaluate import platform_bias

    findings = platform_bias(cohorts, bases, **_prepared(grid, [cohorts, bases], output, plot))
    present(findings, table, as_json, output, plot)


@_evaluation
def disease_bias(
    cohorts: Cohorts,
    bases: Matrices = None,
    tissue_column: Annotated[str, typer.Option(help="The sheet's column of tissues.")] = "tissue",
    disease_column: Annotated[str, typer.Option(help="The sheet's column of diseases.")] = "disease",
    blood: Annotated[list[str] | None, typer.Option(help="A tissue that is blood. Repeatable.")] = None,
    healthy: Annotated[list[str] | None, typer.Option(help="A value that means no disease. Repeatable.")] = None,
    permutations: Annotated[int, typer.Option(help="How many shuffled samples each fit is tested against.")] = 199,
    table: Table = None,
    output: options.Output = None,
    plot: options.Plot = None,
    as_json: options.Json = False,
    **grid: Any,
) -> None:
    """Test whether a matrix works as well in disease.

    It is judged by how well its fit tells blood from solid tissue, in healthy and diseased samples apart.
    """
    from cellbasis.api.evaluate import disease_bias

    findings = disease_bias(
        cohorts,
        bases,
        tissue_column=tissue_column,
        disease_column=disease_column,
        blood=blood or (),
        healthy=healthy or (),
        permutations=permutations,
        **_prepared(grid, [cohorts, bases], output, plot),
    )
    present(findings, table, as_json, output, plot)


@_evaluation
def concordance(
    cohorts: Cohorts,
    bases: Matrices = None,
    table: Table = None,
    output: options.Output = None,
    plot: options.Plot = None,
    as_json: options.Json = False,
    **grid: Any,
) -> None:
    """Say whether the matrix or the method matters more.

    The methods are lm, nnls, rlm and svr, unless you name others.
    """
    from cellbasis.api.evaluate import concordance

    findings = concordance(cohorts, bases, **_prepared(grid, [cohorts, bases], output, plot))
    present(findings, table, as_json, output, plot)


@app.command("list")
def list_evaluations(as_json: options.Json = False) -> None:
    """List the recorded evaluations."""
    show_table(the_store().evaluations.list(), as_json)


@app.command()
def show(
    evaluation: Annotated[int, typer.Argument(help="Its id.")],
    table: Table = None,
    output: options.Output = None,
    plot: options.Plot = None,
    as_json: options.Json = False,
) -> None:
    """Give a recorded evaluation's tables and figures again."""
    check_outputs(output, plot)
    present(the_store().evaluations.get(evaluation), table, as_json, output, plot)


def present(findings: "Findings", table: str | None, as_json: bool, output: Path | None, plot: Path | None) -> None:
    """Like `show_findings`, with a choice of table. A terminal gets a short one, with errors in points."""
    from dataclasses import replace

    from cellbasis.analysis.evaluation.wording import headline, in_points, overview

    if table is not None and table not in findings.tables:
        raise InputError(f"There is no table {table!r}. Choose from {listing(findings.tables, 10)}.")
    first = {table: findings.tables[table]} if table else {}
    notes = tuple(filter(None, dict.fromkeys([headline(findings), *findings.notes])))
    shown = replace(findings, tables=first | findings.tables, notes=notes)
    if as_json or output or not sys.stdout.isatty():
        show_findings(shown, as_json, output, plot)
        return
    say(*notes)
    show_table(in_points(shown.table if table else overview(findings)))
    if not table and len(findings.tables) > 1:
        say(f"For more, give --table with one of: {', '.join(findings.tables)}.")
    if plot:
        save_figures(findings, plot)


def _prepared(grid: dict[str, Any], inputs: list[object], output: Path | None, plot: Path | None) -> dict[str, Any]:
    """The keywords for an evaluation, once its outputs are known to be safe."""
    check_outputs(output, plot, inputs=[*inputs, *grid.values()])
    parameters = options.assignments(grid.get("parameters"))
    return grid | {"parameters": parameters, "store": optional_store(), "progress": bars}

"""`cellbasis evaluate`."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from cellbasis.cli import options
from cellbasis.cli.context import optional_store, the_store
from cellbasis.cli.output import check_outputs, say, show_findings, show_table
from cellbasis.cli.progress import bars
from cellbasis.core.errors import InputError, listing
from cellbasis.core.options import Level
from cellbasis.deconv.protocols import PROTOCOLS
from cellbasis.deconv.solvers import METHODS
from cellbasis.registry.builders import BUILDERS

if TYPE_CHECKING:
    from cellbasis.core.records import Findings

app = options.group("Judge matrices and methods, over a grid of matrices × methods × cohorts.")

Table = Annotated[str | None, typer.Option(help="Give this table of the result instead of the main one.")]
Relative = Annotated[
    bool | None,
    typer.Option(
        "--relative/--absolute", help="Are measurements shares of the measured types only? Default: if they sum to 1."
    ),
]
SortedCells = Annotated[
    list[str] | None,
    typer.Option("--dataset", help="Sorted cells, stored or as a file; repeatable. Default: all stored."),
]
SortedSheets = Annotated[list[Path] | None, typer.Option(help="The sample sheet of each --dataset file.")]


def _grid_options(
    *,
    cohorts: Annotated[list[str], typer.Option("--cohort", help="A stored cohort or a file; repeatable.")],
    bases: Annotated[
        list[str] | None, typer.Option("--basis", help="A version or a file; repeatable. Default: the built-in matrix.")
    ] = None,
    methods: Annotated[
        list[str] | None, typer.Option("--method", metavar="|".join(METHODS), help="Repeatable.")
    ] = None,
    protocols: Annotated[
        list[str] | None,
        typer.Option(
            "--protocol",
            metavar="|".join(PROTOCOLS),
            help="Repeatable: standard and abis are with and without rescaling.",
        ),
    ] = None,
    measured: Annotated[list[Path] | None, typer.Option(help="Measured proportions, once or for each cohort.")] = None,
    samples: Annotated[list[Path] | None, typer.Option(help="A sample sheet, once or for each cohort.")] = None,
    platforms: Annotated[
        list[str] | None, typer.Option("--platform", help="The platform, once or for each cohort.")
    ] = None,
    labels: options.Labels = None,
    builder: Annotated[
        str | None, typer.Option(metavar="|".join(BUILDERS), help="Also evaluate a matrix built now from --dataset.")
    ] = None,
    by_platform: Annotated[
        bool, typer.Option("--by-platform", help="Build one matrix from all platforms and one from each alone.")
    ] = False,
    datasets: SortedCells = None,
    dataset_samples: SortedSheets = None,
    parameters: options.Parameters = None,
    target: Annotated[Path | None, typer.Option(help="Target quantiles for matrices that have none.")] = None,
    adapt: Annotated[bool, typer.Option("--adapt", help="Let the weighted method adapt to each cohort.")] = False,
    seed: Annotated[int, typer.Option(help="Seeds intervals and permutations.")] = 0,
    threads: Annotated[int | None, typer.Option(help="Default: every core.")] = None,
    table: Table = None,
    output: options.Output = None,
    plot: options.Plot = None,
    as_json: options.Json = False,
    **read: Any,
) -> None:
    """Only this signature is used: the options that every evaluation takes."""


def _evaluation(command: Callable[..., None]) -> Callable[..., None]:
    """Register a command with the grid's options and the read options after its own."""
    *own, _ = inspect.signature(command).parameters.values()
    *shared, rest = inspect.signature(_grid_options).parameters.values()
    mine = [parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY) for parameter in own]
    command.__signature__ = inspect.Signature([*shared, *mine, rest])  # type: ignore[attr-defined]
    return app.command()(options.read_options(command))


@_evaluation
def accuracy(
    level: Annotated[Level | None, typer.Option(help="Score no type finer than this level.")] = None,
    relative: Relative = None,
    sizes: Annotated[
        list[int] | None, typer.Option("--size", help="Cut each matrix to this many markers per type; repeatable.")
    ] = None,
    noise_filter: Annotated[
        bool, typer.Option("--noise-filter", help="Score each matrix with and without its noisy genes.")
    ] = False,
    **given: Any,
) -> None:
    """Compare estimates with measured proportions, beside a baseline that ignores expression."""
    _run("accuracy", level=level, relative=relative, sizes=sizes or (), noise_filter=noise_filter, **given)


@_evaluation
def platform_bias(**given: Any) -> None:
    """Test whether a matrix fits some platforms better than others."""
    _run("platform_bias", **given)


@_evaluation
def disease_bias(
    tissue_column: Annotated[str, typer.Option(help="The sheet's column of tissues.")] = "tissue",
    disease_column: Annotated[str, typer.Option(help="The sheet's column of diseases.")] = "disease",
    blood: Annotated[list[str] | None, typer.Option(help="A tissue that is blood; repeatable.")] = None,
    healthy: Annotated[list[str] | None, typer.Option(help="A value that means no disease; repeatable.")] = None,
    permutations: Annotated[int, typer.Option(help="Random mixtures behind each p-value.")] = 199,
    **given: Any,
) -> None:
    """Test whether a matrix tells blood from solid tissue as well in disease as in health."""
    given |= {"tissue_column": tissue_column, "disease_column": disease_column}
    _run("disease_bias", blood=blood, healthy=healthy, permutations=permutations, **given)


@_evaluation
def concordance(**given: Any) -> None:
    """Compare the effect of the matrix with that of the method (by default lm, nnls, rlm and svr)."""
    _run("concordance", **given)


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
    """Like `show_findings`, with a choice of table."""
    from dataclasses import replace

    if table is not None and table not in findings.tables:
        raise InputError(f"There is no table {table!r}. Choose from {listing(findings.tables, 10)}.")
    first = {table: findings.tables[table]} if table else {}
    findings = replace(findings, tables=first | findings.tables)
    say(*headlines(findings))
    show_findings(findings, as_json, output, plot)


def headlines(findings: "Findings") -> list[str]:
    """Pooled accuracy in words, where the main table does not give it."""
    main = next(iter(findings.tables))
    if main == "factors" and "accuracy" in findings.tables:
        return [f"{row.stage.capitalize()}: {_pooled(row)}" for row in findings.tables["accuracy"].itertuples()]
    if main == "types" and "pooled" in findings.tables:
        rows = findings.tables["pooled"].itertuples()
        return [f"{row.basis} ({row.protocol}, {row.method}) on {row.cohort}: {_pooled(row)}" for row in rows]
    return []


def _pooled(row: Any) -> str:
    return (
        f"mean r {row.mean_r:.2f}; pooled r {row.r:.2f}, concordance {row.concordance:.2f}, RMSE {row.rmse:.3f} "
        f"(with no expression: r {row.baseline_r:.2f}, RMSE {row.baseline_rmse:.3f})."
    )


def _run(name: str, *, table: str | None, output: Path | None, plot: Path | None, as_json: bool, **given: Any) -> None:
    from cellbasis.api import evaluate
    from cellbasis.api.candidates import several

    check_outputs(output, plot, inputs=[part for value in given.values() for part in several(value)])
    given["parameters"] = options.assignments(given["parameters"])
    present(getattr(evaluate, name)(store=optional_store(), progress=bars, **given), table, as_json, output, plot)

"""`cellbasis compare` and `cellbasis correct`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from cellbasis.cli import options
from cellbasis.cli.context import optional_store
from cellbasis.cli.output import check_outputs, say, show_findings, show_table

ESTIMATES = "A run's id, or a table that deconvolve wrote."


def compare(
    estimates: Annotated[str, typer.Argument(help=ESTIMATES)],
    group: Annotated[str, typer.Option(help="The sample sheet's column of groups.")],
    covariates: Annotated[
        list[str] | None, typer.Option("--covariate", help="A column to adjust for; repeatable.")
    ] = None,
    categorical: Annotated[
        list[str] | None, typer.Option(help="A covariate whose numbers are names, as a batch's are; repeatable.")
    ] = None,
    reference: Annotated[str | None, typer.Option(help="The group to compare with. Default: a control group.")] = None,
    samples: options.Samples = None,
    level: options.RollUp = None,
    labels: options.Labels = None,
    output: options.Output = None,
    plot: options.Plot = None,
    as_json: options.Json = False,
) -> None:
    """Compare cell proportions between groups, adjusting for covariates."""
    from cellbasis.api import downstream
    from cellbasis.core.records import Findings

    check_outputs(output, plot, inputs=(estimates, samples, labels))
    table = downstream.compare(
        _run_or_file(estimates),
        group,
        covariates or (),
        samples=samples,
        reference=reference,
        categorical=categorical or (),
        level=level,
        labels=labels,
        store=optional_store(),
    )
    show_findings(Findings("comparison", {"differences": table}, tuple(table.attrs["notes"])), as_json, output, plot)


@options.read_options
def correct(
    data: Annotated[str, typer.Argument(help="A table of expression, or a stored cohort.")],
    estimates: Annotated[str, typer.Option(help=ESTIMATES)],
    keep: Annotated[list[str] | None, typer.Option(help="A sheet column whose effect stays in; repeatable.")] = None,
    samples: options.Samples = None,
    level: options.RollUp = None,
    labels: options.Labels = None,
    output: options.Output = None,
    **read: Any,
) -> None:
    """Regress cell proportions out of expression, and give it on a log2 scale."""
    from cellbasis.api import downstream

    check_outputs(output, inputs=(data, estimates, samples, labels, *read.values()))
    table = downstream.correct(
        data,
        _run_or_file(estimates),
        keep=keep or (),
        samples=samples,
        level=level,
        labels=labels,
        store=optional_store(),
        **read,
    )
    say(*table.attrs["notes"])
    show_table(table, output=output)


def _run_or_file(text: str) -> int | Path:
    return int(text) if text.isdecimal() else Path(text)


COMMANDS = (compare, correct)

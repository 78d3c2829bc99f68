"""Commands that look at files or get them, and store nothing."""

from pathlib import Path
from typing import Annotated, Unpack

import typer

from cellbasis.cli import options
from cellbasis.cli.context import optional_store
from cellbasis.cli.output import show_outcome, show_record
from cellbasis.cli.progress import bars
from cellbasis.core.options import BUILT_IN
from cellbasis.ingest.options import ReadKeywords


@options.shared(ReadKeywords)
def inspect(
    file: Annotated[Path, typer.Argument(help="A table of expression, or a folder of quantifier output.")],
    basis: Annotated[str, typer.Option(help="The basis whose markers to look for.")] = BUILT_IN,
    as_json: options.Json = False,
    **read: Unpack[ReadKeywords],
) -> None:
    """Say what a file holds, without storing anything."""
    from cellbasis.api import files

    show_record(files.inspect(file, basis, store=optional_store(), **read), as_json)


def geo(
    accession: Annotated[str, typer.Argument(help="A series, such as GSE65133.")],
    platform: Annotated[
        str | None, typer.Option(metavar="GPL", help="Which platform, if the series has several.")
    ] = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="The folder. Default: the accession.")] = None,
    as_json: options.Json = False,
) -> None:
    """Download a GEO series, with a sample sheet to review."""
    from cellbasis.api import files

    series = files.geo(accession, output, platform=platform, store=optional_store(), progress=bars)
    show_outcome(series, as_json)

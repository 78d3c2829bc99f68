"""Options that several commands share."""

import inspect
from collections.abc import Callable, Sequence
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

from cellbasis.cli.help import Command, Group
from cellbasis.cli.output import table_file
from cellbasis.core.errors import InputError
from cellbasis.core.keywords import Meaning, declared
from cellbasis.core.options import FIGURE_FORMATS, Level
from cellbasis.ingest.options import ReadKeywords


def _figure_file(path: Path | None) -> Path | None:
    """Checked before the work, which may be long and may be recorded."""
    if path and path.suffix.lower()[1:] not in FIGURE_FORMATS:
        raise InputError(f"A figure cannot be saved as {path.name}. End its name in {' or '.join(FIGURE_FORMATS)}.")
    return path


Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Output = Annotated[
    Path | None,
    typer.Option(
        "--output", "-o", callback=table_file, help="Write to this .tsv, .csv, .xlsx, .json, .parquet or .rds file."
    ),
]
Plot = Annotated[
    Path | None, typer.Option(callback=_figure_file, help="Draw the figure into this .svg, .png or .pdf file.")
]
Ref = Annotated[str, typer.Argument(help="A version: name, name@3 or name@alias.")]
Name = Annotated[str, typer.Option(help="What the store calls it.")]
Samples = Annotated[Path | None, typer.Option(help="A sample sheet.")]
Labels = Annotated[Path | None, typer.Option(help="A map with the columns label and cell_type; - sets a label aside.")]
Platform = Annotated[str | None, typer.Option(help="The platform, if the file and the sheet do not name it.")]
Reason = Annotated[str, typer.Option(help="Why, for the log.")]
Datasets = Annotated[list[str] | None, typer.Option("--dataset", help="A stored dataset; repeatable. Default: all.")]
Parameters = Annotated[list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="A parameter; repeatable.")]
RollUp = Annotated[Level | None, typer.Option("--level", help="Sum cell types up to this level of the tree.")]


class Commands(typer.Typer):
    def command(self, name: str | None = None, **settings: Any) -> Any:
        return super().command(name, cls=Command, **settings)


def group(help: str) -> typer.Typer:
    """Plain help keeps `--help` fast, and errors free of boxes that scripts would have to parse."""
    return Commands(
        cls=Group,
        help=help,
        no_args_is_help=True,
        rich_markup_mode=None,
        add_completion=False,
        pretty_exceptions_enable=False,
    )


def shared(group: Any) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command a group of options from `core.keywords`, which it takes as `**options` and hands to the API."""
    added = [_parameter(name, kind, meaning) for name, (kind, meaning) in declared(group).items()]

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @wraps(command)
        def with_options(**given: Any) -> None:
            unset = [part.name for part in added if given[part.name] is None]
            command(**{name: value for name, value in given.items() if name not in unset})

        *named, _ = inspect.signature(command).parameters.values()
        with_options.__signature__ = inspect.Signature([*named, *added])  # type: ignore[attr-defined]
        with_options.__annotations__ = {parameter.name: parameter.annotation for parameter in (*named, *added)}
        return with_options

    return decorate


def _parameter(name: str, kind: Any, meaning: Meaning) -> inspect.Parameter:
    text, default = meaning.text, meaning.default
    kind = meaning.typed_as or kind
    if meaning.is_file:
        kind = Path | None
    elif kind == Sequence[str]:
        kind, text, default = list[str] | None, f"{text} Repeatable.", None
    flag = meaning.flag or "--" + name.replace("_", "-")
    option = typer.Option(flag, help=text, metavar="|".join(meaning.choices) or None, case_sensitive=False)
    annotation: Any = Annotated[kind, option]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


read_options = shared(ReadKeywords)


def assignments(given: Sequence[str] | None) -> dict[str, str]:
    """Repeated NAME=VALUE options. Only the last `=` splits, since a sample's name may hold one."""
    if loose := [text for text in given or () if "=" not in text]:
        raise InputError(f"Write {loose[0]!r} as NAME=VALUE.")
    return {name: value for name, _, value in (text.rpartition("=") for text in given or ())}

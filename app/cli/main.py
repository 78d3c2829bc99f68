"""The `cellbasis` command. It loads only the verb that was asked for, and none for `--help`."""

import gc
import io
import os
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from cellbasis.cli import help, terminal
from cellbasis.core.messages import CellbasisError, Message


class Group(TyperGroup):
    """The program, or one of its groups of commands."""

    words = ""

    def list_commands(self, ctx: Any) -> list[str]:
        return help.members(self.words)

    def get_command(self, ctx: Any, name: str) -> Any:
        words = f"{self.words} {name}".strip()
        if name not in self.list_commands(ctx):
            return None
        if help.members(words):
            group = Group(name=name, no_args_is_help=True, rich_markup_mode=None)
            group.words = words
            return group
        if ctx.obj == "--help":
            return Command(name, rich_markup_mode=None)
        from cellbasis.cli.commands import command_function

        return _command(command_function(help.index()[words]["path"]), name)

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        self.commands = dict.fromkeys(self.list_commands(ctx))  # type: ignore[assignment]  # for "Did you mean"
        ctx.obj = "--help" if "--help" in args else None
        return super().resolve_command(ctx, args)

    def format_help(self, ctx: Any, formatter: Any) -> None:
        help.write(self.words, formatter)


class Command(TyperCommand):
    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return [*help.index()[_words(ctx)]["usage"], "[OPTIONS]"]

    def format_help(self, ctx: Any, formatter: Any) -> None:
        help.write(_words(ctx), formatter)


def _words(ctx: Any) -> str:
    return str(ctx.command_path.partition(" ")[2])


def _typer(**settings: Any) -> typer.Typer:
    """Plain text keeps errors free of boxes that scripts would have to parse."""
    return typer.Typer(rich_markup_mode=None, add_completion=False, pretty_exceptions_enable=False, **settings)


def _command(function: Any, name: str) -> Any:
    single = _typer()
    single.command(name, cls=Command)(function)
    return typer.main.get_command(single)


app = _typer(cls=Group, no_args_is_help=True)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print("cellbasis", version("cellbasis"))
        raise typer.Exit


@app.callback()
def _before_any_command(
    store: Annotated[Path | None, typer.Option()] = None,
    verbose: Annotated[bool, typer.Option("--verbose")] = False,
    version: Annotated[bool, typer.Option("--version", callback=_print_version)] = False,
) -> None:
    terminal.invocation.store, terminal.invocation.is_verbose = store, verbose


def main(arguments: list[str] | None = None) -> None:
    try:
        app(arguments, prog_name="cellbasis")
    except (CellbasisError, OSError) as error:
        terminal.say(Message("Error: ", error.message if isinstance(error, CellbasisError) else str(error)))
        sys.exit(2)
    finally:
        terminal.bars.clear()


def tune_process() -> None:
    """Settings for a process of our own, which a library must not impose on its caller's."""
    # Imports make many long-lived objects, which the collector would scan again and again.
    gc.set_threshold(200_000)
    # OpenBLAS's idle threads would otherwise spin on the cores that ours need.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
    # Once glibc has freed a block this large it reuses memory, rather than asking the system for each array.
    bytes(31 * 2**20)


def run_program() -> None:
    """The console script."""
    tune_process()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper) and not stream.isatty():
            stream.reconfigure(encoding="utf-8", errors=stream.errors, newline="\n")
    try:
        main()
    finally:
        gc.freeze()  # spares the last collection, at exit

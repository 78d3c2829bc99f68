"""Help in plain words: no Python types, no cut-off summaries, and the commands grouped by job."""

import inspect
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

from typer.core import TyperCommand, TyperGroup

from cellbasis.cli import wording
from cellbasis.ingest.options import ReadKeywords

JOBS = {
    "Estimate cell proportions": ("demo", "deconvolve", "inspect", "serve"),
    "Compare groups and cohorts": ("compare", "meta", "differential", "correct"),
    "Ask about past results": ("runs", "report", "sql", "log"),
    "Update a matrix": ("basis", "geo"),
    "Keep the lab's store": (
        *("init", "dataset", "cohort", "types", "donor-column", "import", "erase"),
        *("verify", "backup", "upgrade", "token"),
    ),
    "The papers' research tools": ("evaluate", "atlas"),
}
PLACEHOLDERS = {Path: "FILE", int: "N", float: "NUMBER"}
PLACEHOLDER_WORDS = {"by": "COLUMN", "group": "COLUMN", "since": "DATE", "until": "DATE", "where": "COLUMN=VALUE"}
"""For text options whose last word is no name for their value."""


class Command(TyperCommand):
    def invoke(self, ctx: Any) -> Any:
        """Tells messages what the running command calls its options."""
        wording.flags.clear()
        wording.flags.update({str(part.name): part.opts[0] for part in self.params if part.opts[0].startswith("--")})
        return super().invoke(ctx)

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return [*usage(self), "[OPTIONS]"]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        _write_parameters(self, formatter)


class Group(TyperGroup):
    def format_options(self, ctx: Any, formatter: Any) -> None:
        for title, names in (jobs(self) if ctx.parent is None else {"Commands": list(self.commands)}).items():
            with formatter.section(title):
                formatter.write_dl([(name, summary(self.commands[name])) for name in names])
        _write_parameters(self, formatter)


def jobs(root: Any) -> dict[str, list[str]]:
    grouped = {title: [name for name in names if name in root.commands] for title, names in JOBS.items()}
    grouped["Other commands"] = [name for name in root.commands if not any(name in names for names in JOBS.values())]
    return {title: names for title, names in grouped.items() if names}


def summary(command: Any) -> str:
    return " ".join(inspect.cleandoc(command.help or "").partition("\n\n")[0].split())


def usage(command: Any) -> list[str]:
    arguments = [part for part in command.params if part.param_type_name == "argument"]
    return [label(part, command) if part.required else f"[{label(part, command)}]" for part in arguments]


def label(parameter: Any, command: Any) -> str:
    """How an argument or an option is typed."""
    if parameter.param_type_name == "argument":
        name = parameter.metavar or parameter.name.upper().replace("_", "-")
        return str(name if parameter.nargs == 1 else name.removesuffix("...") + "...")
    flags = ", ".join([*sorted(parameter.opts, key=len), *parameter.secondary_opts])
    if parameter.is_flag:
        return flags
    kinds = list(_kinds(inspect.signature(command.callback).parameters[parameter.name].annotation))
    choices = "|".join(kind for kind in kinds if isinstance(kind, str))
    placeholder = next((PLACEHOLDERS[kind] for kind in kinds if kind in PLACEHOLDERS), None)
    word = parameter.opts[0].rpartition("-")[2]
    return f"{flags} {parameter.metavar or choices or placeholder or PLACEHOLDER_WORDS.get(word, word.upper())}"


def meaning(parameter: Any) -> str:
    text, default = parameter.help or "", parameter.default
    if parameter.required and parameter.param_type_name == "option":
        return f"{text} Required."
    if default is None or isinstance(default, bool) or default in ("", (), []) or "Default:" in text:
        return text
    return f"{text} Default: {default:g}." if isinstance(default, float) else f"{text} Default: {default}."


def _kinds(hint: Any) -> Iterator[Any]:
    """The plain types and literal values within a type."""
    if get_origin(hint) is Literal:
        yield from map(str, get_args(hint))
    elif get_origin(hint) is Annotated:
        yield from _kinds(get_args(hint)[0])
    elif get_args(hint):
        for part in get_args(hint):
            yield from _kinds(part)
    else:
        yield hint


def _write_parameters(command: Any, formatter: Any) -> None:
    reading = ReadKeywords.__annotations__.keys()
    reads_expression = reading <= {part.name for part in command.params}
    sections: dict[str, list[tuple[str, str]]] = {"Arguments": [], "Options": [], "Reading expression": []}
    for part in command.params:
        title = "Arguments" if part.param_type_name == "argument" else "Options"
        if reads_expression and part.name in reading:
            title = "Reading expression"
        if not part.hidden:
            sections[title].append((label(part, command), meaning(part)))
    for title, rows in sections.items():
        if rows:
            with formatter.section(title):
                formatter.write_dl(rows, col_max=24)

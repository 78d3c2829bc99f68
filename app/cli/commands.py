"""A verb as a command: its parameters become arguments and flags, and a presenter shows what it gives."""

import inspect
from collections.abc import Callable, Sequence
from operator import attrgetter
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from cellbasis.api.verbs import TOPICS, Call, Declaration, Parameter, every_verb, find, parameters, verbs_of
from cellbasis.cli import matrices, special, standalone  # noqa: F401 (importing them registers their presenters)
from cellbasis.cli.presenters import presenter_of
from cellbasis.cli.terminal import invocation
from cellbasis.core.messages import InputError
from cellbasis.ingest.options import ReadKeywords
from cellbasis.output.files import check_destinations
from cellbasis.report.wording import FigureKeywords

SECTIONS = ("Arguments", "Options", "Reading expression", "The figure")
PLACEHOLDERS = {int: "N", float: "NUMBER"}
PLACEHOLDER_WORDS = dict.fromkeys(("by", "group", "covariate", "subject", "time", "categorical", "keep"), "COLUMN") | {
    "since": "DATE",
    "until": "DATE",
    "where": "COLUMN=VALUE",
    "set": "NAME=VALUE",
    "rename": "OLD=NEW",
    "ratio": "TYPE/TYPE",
    "show": "TYPE",
}
"""For text options whose last word is no name for their value."""


def command_function(path: str) -> Callable[..., None]:
    """What Typer needs: a function whose signature is the command's."""
    declared = find(path)
    present = presenter_of(declared)
    own, (every, arguments) = parameters(present), _parameters(declared)

    def command(**typed: Any) -> None:
        invocation.flags = {name: flag(part).partition("/")[0] for name, part in every.items() if name not in arguments}
        given = {name: _read(every[name], value) for name, value in typed.items() if value not in (None, [])}
        outputs = [given[name] for name in own.keys() & given if Path in own[name].kinds]
        check_destinations(outputs, [value for name, value in given.items() if PathLike in every[name].kinds])
        call: Call[Any] = Call(path, {name: value for name, value in given.items() if name not in own})
        present(call, **{name: value for name, value in given.items() if name in own})

    typed = [_typer_parameter(part, name in arguments) for name, part in every.items()]
    command.__signature__ = inspect.Signature(typed)  # type: ignore[attr-defined]
    command.__annotations__ = {part.name: part.annotation for part in typed}
    return command


def help_index() -> dict[str, dict[str, Any]]:
    """What `help.index` reads."""
    commands = [found for found in (*verbs_of(standalone, standalone.__name__), *every_verb()) if found.is_command]
    groups: dict[str, dict[str, Any]] = {name: {"about": topic.about} for name, topic in TOPICS.items()}
    return groups | {declared.words: _help_entry(declared) for declared in sorted(commands, key=attrgetter("words"))}


def _help_entry(declared: Declaration) -> dict[str, Any]:
    every, arguments = _parameters(declared)
    reading = ReadKeywords.__annotations__.keys() if ReadKeywords.__annotations__.keys() <= every.keys() else ()
    labels = {name: _label(part, name in arguments) for name, part in every.items()}
    sections: dict[str, list[tuple[str, str]]] = {title: [] for title in SECTIONS}
    for name, part in every.items():
        title = "Arguments" if name in arguments else "Reading expression" if name in reading else "Options"
        title = "The figure" if name in FigureKeywords.__annotations__ and "x_label" in every else title
        sections[title].append((labels[name], _meaning(part, name in arguments)))
    own_words = (inspect.getdoc(presenter_of(declared)) or "").partition("Args:")[0].strip()
    return {
        "path": declared.path,
        "about": "\n\n".join(filter(None, [declared.about, own_words])),
        "usage": [labels[name] if every[name].is_required else f"[{labels[name]}]" for name in arguments],
        "sections": {title: rows for title, rows in sections.items() if rows},
    }


def flag(part: Parameter) -> str:
    """A list's flag names one of its items, unless they are files: `--dataset`, but `--samples`."""
    name = part.name.removesuffix("s") if part.is_list and not part.is_file else part.name
    return part.meaning.flag or "--" + name.replace("_", "-")


def _parameters(declared: Declaration) -> tuple[dict[str, Parameter], list[str]]:
    """The verb's and its presenter's, and the names of those that go by position."""
    every = declared.parameters | parameters(presenter_of(declared))
    required = [name for name, part in declared.parameters.items() if part.is_required]
    return every, required if declared.arguments is None else declared.arguments.split()


def _is_assignments(part: Parameter) -> bool:
    return part.entries is not None and PathLike not in part.kinds


def _typer_parameter(part: Parameter, is_argument: bool) -> inspect.Parameter:
    kind: Any = Literal[part.literals] if part.literals else Path if Path in part.kinds else part.scalar
    if part.is_list or _is_assignments(part):
        kind = list[kind]
    flags = [flag(part), "-o"] if flag(part) == "--output" else [flag(part)]
    typed = typer.Argument(metavar=_label(part, True)) if is_argument else typer.Option(*flags, case_sensitive=False)
    default = part.default if part.is_required else None
    annotation = Annotated[kind | None, typed]
    return inspect.Parameter(part.name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def _read(part: Parameter, value: Any) -> Any:
    if _is_assignments(part):
        return _assignments(value)
    if isinstance(value, list):
        return [_read(part, item) for item in value]
    return int(value) if int in part.kinds and isinstance(value, str) and value.isdecimal() else value


def _assignments(given: Sequence[str]) -> dict[str, str]:
    """Only the last `=` splits, since a sample's name may hold one."""
    if loose := [text for text in given if "=" not in text]:
        raise InputError(f"Write {loose[0]!r} as NAME=VALUE.")
    return {name: value for name, _, value in (text.rpartition("=") for text in given)}


def _label(part: Parameter, is_argument: bool) -> str:
    """How it is typed."""
    if is_argument:
        return ("|".join(part.choices) or part.name.upper().replace("_", "-")) + "..." * part.is_list
    flags = "-o, " * (flag(part) == "--output") + flag(part).replace("/", ", ")
    if part.scalar is bool:
        return flags
    word = flag(part).rpartition("-")[2]
    value = "FILE" if part.is_file or Path in part.kinds else PLACEHOLDERS.get(part.scalar)
    return f"{flags} {'|'.join(part.choices) or value or PLACEHOLDER_WORDS.get(word, word.upper())}"


def _meaning(part: Parameter, is_argument: bool) -> str:
    text, default = part.meaning.text, part.default
    if not is_argument:
        text += " Repeatable." * (part.is_list or _is_assignments(part)) + " Required." * part.is_required
    if part.is_required or isinstance(default, bool) or default in (None, "", ()) or "Default:" in text:
        return text
    return f"{text} Default: {default:g}." if isinstance(default, float) else f"{text} Default: {default}."

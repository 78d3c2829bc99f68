"""Write docs/commands.md and docs/api.md from the code. A test fails when they are out of date."""

import inspect
import re
from pathlib import Path
from types import ModuleType
from typing import Literal, get_args, get_origin

import typer

import cellbasis
from cellbasis.api.handle import Section
from cellbasis.cli.main import app
from cellbasis.ingest.options import ReadKeywords

DOCS = Path(__file__).resolve().parent.parent / "docs"
NOTICE = "<!-- Written by `make reference`; change the code, not this page. -->\n"


def commands(command, words):
    if hasattr(command, "commands"):
        for name, member in command.commands.items():
            yield from commands(member, [*words, name])
    else:
        yield words, command


def cell(text):
    return text.replace("|", "\\|")


def choices(hint):
    return (
        get_args(hint)
        if get_origin(hint) is Literal
        else [choice for part in get_args(hint) for choice in choices(part)]
    )


def option_row(option, command):
    hint = inspect.signature(command.callback).parameters[option.name].annotation
    takes = "" if option.is_flag else f" {option.metavar or '|'.join(choices(hint)) or '…'}"
    default = "" if option.default in (None, False, "") else f" Default: `{option.default}`."
    meaning = (option.help or "") + " Required." * option.required + default
    return f"| `{cell(', '.join(option.opts) + takes)}` | {cell(meaning)} |"


def command_page():
    root = typer.main.get_command(app)
    head = ["| Option | Meaning |", "|---|---|"]
    lines = [NOTICE, "# Commands\n", "Before any command:\n", *head, *(option_row(part, root) for part in root.params)]
    for words, command in commands(root, ["cellbasis"]):
        arguments = [part for part in command.params if part.param_type_name == "argument"]
        names = [(part.metavar or part.name.upper()) for part in arguments]
        usage = [name if part.required else f"[{name}]" for name, part in zip(names, arguments, strict=True)]
        lines += [f"\n## {' '.join(words[1:])}\n", f"`{' '.join([*words, *usage])}`\n", inspect.cleandoc(command.help)]
        rows = [
            f"| `{cell(name)}` | {cell(part.help)} |" for name, part in zip(names, arguments, strict=True) if part.help
        ]
        options = [part for part in command.params if part not in arguments]
        shared = (
            ReadKeywords.__annotations__.keys()
            if ReadKeywords.__annotations__.keys() <= {part.name for part in options}
            else ()
        )
        rows += [option_row(part, command) for part in options if part.name not in shared]
        rows += ["| [Read options](inputs.md#read-options) | How to read expression. |"] * bool(shared)
        if rows:
            lines += ["", *head, *rows]
    return "\n".join(lines) + "\n"


def entry(name, function):
    signature = inspect.signature(function)
    parts = [part.replace(annotation=part.empty) for part in signature.parameters.values() if part.name != "self"]
    text = str(signature.replace(parameters=parts, return_annotation=signature.empty))
    text = re.sub(r"<function (\w+) at \w+>", r"\1", text)
    return f"\n`{name}{text}`\n\n{inspect.getdoc(function)}"


def public_functions(owner, module):
    members = vars(owner).items()
    functions = {name: getattr(owner, name) for name, _ in members if not name.startswith("_")}
    return {
        name: member
        for name, member in functions.items()
        if inspect.isroutine(member) and member.__module__ == module and member.__doc__
    }


def api_page():
    lines = [
        NOTICE,
        "# Python API\n",
        "Errors that name a cause are `cellbasis.CellbasisError`; bad input is its subclass `InputError`.",
    ]
    lines.append("\n## Functions")
    exported = {name: getattr(cellbasis, name) for name in cellbasis.__all__}
    lines += [entry(f"cellbasis.{name}", member) for name, member in exported.items() if inspect.isfunction(member)]
    store = cellbasis.Store
    lines += ["\n## The store", entry("cellbasis.Store", store)]
    lines += [entry(f"store.{name}", method) for name, method in public_functions(store, store.__module__).items()]
    for part, section in store.__annotations__.items():
        if issubclass(section, Section):
            lines.append(f"\n## store.{part}")
            lines += [
                entry(f"store.{part}.{name}", method)
                for name, method in public_functions(section, section.__module__).items()
            ]
    for part, module in exported.items():
        if isinstance(module, ModuleType):
            lines.append(f"\n## cellbasis.{part}")
            lines += [
                entry(f"{part}.{name}", function)
                for name, function in public_functions(module, module.__name__).items()
            ]
    return "\n".join(lines) + "\n"


PAGES = {"commands.md": command_page, "api.md": api_page}

if __name__ == "__main__":
    for page, write in PAGES.items():
        (DOCS / page).write_text(write(), encoding="utf-8")

"""Write docs/commands.md and docs/api.md from the code. A test fails when they are out of date."""

import dataclasses
import inspect
import re
from pathlib import Path
from types import ModuleType

import typer

import cellbasis
from cellbasis.cli import help as cli_help
from cellbasis.cli.main import app
from cellbasis.core.keywords import declared
from cellbasis.core.progress import silent
from cellbasis.ingest.options import ReadKeywords

DOCS = Path(__file__).resolve().parent.parent / "docs"
NOTICE = "<!-- Written by `make reference`; change the code, not this page. -->\n"
READ = declared(ReadKeywords).keys()
READ_LINK = "[read options](inputs.md#read-options)"
SAID_ONCE = {"as_json": "`--json`", "output": "`-o`"}

COMMANDS_PREFACE = f"""# Commands

`cellbasis COMMAND --help` says the same at the terminal. `--store FILE` stands before the command.
Where a command takes them, `-o FILE` writes its table and `--json` prints JSON.
The {READ_LINK} say how to read expression.
An option that a command only names means what it does further up.
"""
API_PREFACE = f"""# Python API

`help()` gives each function's parameters, result and an example, and type checkers know them all. `store` is a
[`Store`](#the-store), `progress` hears of long work, and `…` stands for the {READ_LINK}. A record's fields can be read
as `record.ref` or `record["ref"]`.
"""


def leaves(command, words):
    if not hasattr(command, "commands"):
        yield words, command
        return
    for name, member in command.commands.items():
        yield from leaves(member, [*words, name])


def cell(text):
    return text.replace("|", "\\|")


def command_entry(words, command, described):
    """`described` holds the options of the commands above, which are then only named."""
    names = {part.name for part in command.params}
    shared = READ if names >= READ else ()
    rows, repeated = [], []
    for part in command.params:
        label, meaning = cli_help.label(part, command), cli_help.meaning(part)
        if not meaning or part.name in (*shared, *SAID_ONCE) or part.hidden:
            continue
        if (label, meaning) in described and not part.required:
            repeated.append(f"`{label.split()[0]}`")
        else:
            rows.append(f"| `{cell(label)}` | {cell(meaning)} |")
        described.add((label, meaning))
    common = (
        repeated + [text for name, text in SAID_ONCE.items() if name in names] + ["the read options"] * bool(shared)
    )
    about = inspect.cleandoc(command.help) + (f" Takes {', '.join(common)}." if common else "")
    lines = [f"\n### {' '.join(words)}\n", f"`cellbasis {' '.join([*words, *cli_help.usage(command)])}`\n", about]
    return lines + (["", "| | |", "|---|---|", *rows] if rows else [])


def command_page():
    root, lines = typer.main.get_command(app), [NOTICE, COMMANDS_PREFACE.rstrip()]
    described = set()
    for title, names in cli_help.jobs(root).items():
        lines.append(f"\n## {title}")
        for name in names:
            for words, command in leaves(root.commands[name], [name]):
                lines += command_entry(words, command, described)
    return "\n".join(lines) + "\n"


def section(docstring, title):
    found = re.search(rf"^{title}:\n((?:    .*\n?)+)", docstring, re.MULTILINE)
    return " ".join(found[1].split()) if found else ""


def first_paragraph(member):
    return " ".join(inspect.getdoc(member).partition("\n\n")[0].split())


def function_entry(name, function):
    parameters = [part for part in inspect.signature(function).parameters.values() if part.name != "self"]
    reads = {part.name for part in parameters} >= READ
    shown = [part.replace(annotation=part.empty) for part in parameters if not (reads and part.name in READ)]
    text = str(inspect.Signature(shown)).replace(f"={silent!r}", "")
    text = text[:-1] + ", …)" if reads else text
    gives = section(inspect.getdoc(function), "Returns")
    return f"\n`{name}{text}`\n\n{first_paragraph(function)}" + (f" **Result:** {gives}" if gives else "")


def public_functions(owner):
    """Those of a class or its bases, or those that a module lists in `__all__`."""
    if isinstance(owner, ModuleType):
        names = owner.__all__
    else:
        names = dict.fromkeys(name for base in owner.__mro__ for name in vars(base) if not name.startswith("_"))
    return {name: getattr(owner, name) for name in names if inspect.isroutine(getattr(owner, name))}


def sections():
    return {name: kind for name, kind in cellbasis.Store.__annotations__.items() if inspect.isclass(kind)}


def exported():
    return {name: getattr(cellbasis, name) for name in cellbasis.__all__}


def verbs():
    """Every public function, by heading and by the name that a user types."""
    found = {"Functions": {f"cellbasis.{name}": part for name, part in exported().items() if inspect.isfunction(part)}}
    found["The store"] = {
        f"{'Store' if inspect.ismethod(method) else 'store'}.{name}": method
        for name, method in public_functions(cellbasis.Store).items()
    }
    owners = {f"store.{name}": kind for name, kind in sections().items()}
    owners |= {f"cellbasis.{name}": part for name, part in exported().items() if isinstance(part, ModuleType)}
    for title, owner in owners.items():
        found[title] = {f"{title}.{name}": function for name, function in public_functions(owner).items()}
    return found


def api_page():
    lines = [NOTICE, API_PREFACE.rstrip()]
    for title, functions in verbs().items():
        lines.append(f"\n## {title}")
        if title == "The store":
            lines.append(function_entry("cellbasis.Store", cellbasis.Store))
        lines += [function_entry(name, function) for name, function in functions.items()]
    classes = {name: part for name, part in exported().items() if inspect.isclass(part)}
    lines += ["\n## Results\n", "| Type | Is | Fields |", "|---|---|---|"]
    for name, kind in classes.items():
        if dataclasses.is_dataclass(kind):
            fields = ", ".join(f"`{field.name}`" for field in dataclasses.fields(kind) if field.name[0] != "_")
            lines.append(f"| `{name}` | {cell(first_paragraph(kind))} | {fields} |")
    lines += ["\n## Errors\n", "`error.cures` holds the options and verbs that an error's message suggests.\n"]
    lines += ["| Type | Means |", "|---|---|"]
    lines += [
        f"| `{name}` | {first_paragraph(kind)} |" for name, kind in classes.items() if issubclass(kind, Exception)
    ]
    return "\n".join(lines) + "\n"


PAGES = {"commands.md": command_page, "api.md": api_page}

if __name__ == "__main__":
    for page, write in PAGES.items():
        (DOCS / page).write_text(write(), encoding="utf-8")

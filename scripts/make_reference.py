"""Write the command's help, docs/commands.md and docs/api.md from the code. A test fails when they are out of date."""

import dataclasses
import inspect
import json
from pathlib import Path
from types import ModuleType

import cellbasis
from cellbasis.api.verbs import section
from cellbasis.cli import help as cli_help
from cellbasis.cli.commands import help_index
from cellbasis.core.keywords import declared
from cellbasis.core.progress import silent
from cellbasis.ingest.options import ReadKeywords

ROOT = Path(__file__).resolve().parent.parent
NOTICE = "<!-- Written by `make reference`; change the code, not this page. -->\n"
READ = declared(ReadKeywords).keys()
READ_LINK = "[read options](inputs.md#read-options)"
SAID_ONCE = {"--json": "`--json`", "-o, --output FILE": "`-o`"}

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


def help_file():
    """A line for each command, so that changes are easy to read."""
    lines = (f"{json.dumps(words)}: {json.dumps(entry, ensure_ascii=False)}" for words, entry in help_index().items())
    return "{\n" + ",\n".join(lines) + "\n}\n"


def cell(text):
    return text.replace("|", "\\|")


def command_entry(words, entry, described):
    """`described` holds the options of the commands above, which are then only named."""
    sections, rows, common = entry["sections"], [], []
    for label, meaning in (*sections.get("Arguments", ()), *sections.get("Options", ())):
        if label in SAID_ONCE or ((label, meaning) in described and label[0] == "-" and "Required" not in meaning):
            common.append(SAID_ONCE.get(label) or f"`{label.split()[0].rstrip(',')}`")
        else:
            rows.append(f"| `{cell(label)}` | {cell(meaning)} |")
        described.add((label, meaning))
    common += ["the read options"] * ("Reading expression" in sections)
    about = entry["about"] + (f" Takes {', '.join(common)}." if common else "")
    lines = [f"\n### {words}\n", f"`cellbasis {' '.join([words, *entry['usage']])}`\n", about]
    return lines + (["", "| | |", "|---|---|", *rows] if rows else [])


def command_page():
    lines, described = [NOTICE, COMMANDS_PREFACE.rstrip()], set()
    commands = {words: entry for words, entry in help_index().items() if "path" in entry}
    for title, names in cli_help.jobs().items():
        lines.append(f"\n## {title}")
        for words in (words for name in names for words in commands if words.split()[0] == name):
            lines += command_entry(words, commands[words], described)
    return "\n".join(lines) + "\n"


def first_paragraph(member):
    return " ".join(inspect.getdoc(member).partition("\n\n")[0].split())


def function_entry(name, function):
    parameters = [part for part in inspect.signature(function).parameters.values() if part.name != "self"]
    reads = {part.name for part in parameters} >= READ
    shown = [part.replace(annotation=part.empty) for part in parameters if not (reads and part.name in READ)]
    text = str(inspect.Signature(shown)).replace(f"={silent!r}", "")
    text = text[:-1] + ", …)" if reads else text
    gives = " ".join(section(function, "Returns").split())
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


PAGES = {"app/data/help.json": help_file, "docs/commands.md": command_page, "docs/api.md": api_page}

if __name__ == "__main__":
    for page, write in PAGES.items():
        (ROOT / page).write_text(write(), encoding="utf-8")

"""Tables and records on standard output: aligned for a terminal, and whole for a pipe or a file."""

import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from textwrap import indent
from typing import Any

import pandas as pd

from cellbasis.cli.terminal import bars, harmless, in_shell
from cellbasis.core.messages import Message, Weight, by_weight, worded
from cellbasis.core.records import Findings
from cellbasis.output.files import save_table
from cellbasis.output.table_formats import flat, plain, redirected_text, to_json

WIDEST_CELL = 60


def show_table(table: pd.DataFrame, as_json: bool = False, output: Path | None = None) -> None:
    """Aligned and rounded for a terminal; otherwise tab-separated, with every digit."""
    bars.clear()
    if output:
        with bars.during("Writing"):
            save_table(table, output)
    elif as_json:
        sys.stdout.write(to_json(table, in_shell))
    elif sys.stdout.isatty():
        print(harmless(table_text(table)))
    else:
        sys.stdout.write(redirected_text(table))


def show_record(record: Mapping[str, Any], as_json: bool = False) -> None:
    bars.clear()
    sys.stdout.write(to_json(record, in_shell) if as_json else harmless(record_text(record)) + "\n")


def table_text(table: pd.DataFrame) -> str:
    """Aligned and rounded."""
    if table.empty:
        return "(no rows)"
    table = flat(table)
    times = table.select_dtypes("datetime").columns
    table = table.assign(**{name: table[name].dt.floor("s") for name in times})
    return str(table.to_string(index=False, na_rep="", float_format="{:.4g}".format))


def record_text(record: Mapping[str, Any]) -> str:
    """A record in full: its answer and warnings, its values, its tables and its other notes. Nothing empty."""
    tables = {name: part for name, part in record.items() if isinstance(part, pd.DataFrame)}
    values = {name: part for name, part in record.items() if name not in (*tables, "notes")}
    notes = by_weight(record.get("notes", ()))
    blocks = ["\n".join(worded(note, in_shell) for note in notes if note.weight >= Weight.ANSWER)]
    blocks.append("\n".join(_field_lines(values)))
    blocks += [f"{name}:\n{table_text(table)}" for name, table in tables.items() if len(table)]
    blocks.append("\n".join(worded(note, in_shell) for note in notes if note.weight < Weight.ANSWER))
    return "\n\n".join(filter(None, blocks))


def _field_lines(record: Mapping[Any, Any]) -> Iterator[str]:
    for name, value in record.items():
        block = _block(value)
        if block:
            yield f"{name}:\n{indent(block, '  ')}"
        elif block is None and (text := _inline(value)):
            yield f"{name}: {text}"


def _block(value: Any) -> str | None:
    """The lines of a value that has parts, or None for one that fits beside its name."""
    match value:
        case pd.DataFrame():
            return table_text(value) if len(value) else ""
        case Findings():
            return record_text({**value.tables, "notes": value.notes})
        case Mapping():
            return "\n".join(_field_lines(value))
        case [Message(), *_]:
            return "\n".join(plain(value, in_shell))
        case [Mapping(), *_] if all(map(_is_row, value)):
            return table_text(pd.DataFrame(plain(value, in_shell)))
        case [Mapping(), *_]:
            return "\n".join(_field_lines(dict(enumerate(value, 1))))
    return None


def _is_row(record: Mapping[str, Any]) -> bool:
    """Whether each of its values fits a table's cell."""
    return all(_block(value) is None and len(_inline(value)) <= WIDEST_CELL for value in record.values())


def _inline(value: object) -> str:
    match plain(value, in_shell):
        case None:
            return ""
        case list(parts):
            return ", ".join(map(str, parts))
        case simple:
            return str(simple)

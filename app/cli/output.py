"""Results go to standard output or a file, and notes to standard error."""

import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cellbasis.cli.progress import bars
from cellbasis.cli.wording import in_shell
from cellbasis.core.errors import InputError
from cellbasis.core.messages import worded

if TYPE_CHECKING:
    import pandas as pd

    from cellbasis.core.records import Findings

CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def say(*notes: str) -> None:
    bars.clear()
    for note in notes:
        print(_harmless(worded(note, in_shell)), file=sys.stderr)


def check_outputs(*outputs: Path | None, inputs: Iterable[object] = ()) -> None:
    """Call before the work, so that nothing is stored for a command that then cannot write its result."""
    from cellbasis.output.files import check_destination

    for path in filter(None, outputs):
        check_destination(path, *inputs)


def show_table(table: "pd.DataFrame", as_json: bool = False, output: Path | None = None) -> None:
    """Aligned and rounded for a terminal; otherwise tab-separated, with every digit."""
    from cellbasis.output.files import save_table
    from cellbasis.output.json_values import to_json
    from cellbasis.output.table_formats import table_bytes

    bars.clear()
    if output:
        save_table(table, output)
    elif as_json:
        sys.stdout.write(to_json(table))
    elif sys.stdout.isatty():
        print(_aligned(table))
    else:
        sys.stdout.write(table_bytes(table).decode())


def show_record(record: Mapping[str, Any], as_json: bool = False) -> None:
    """A record in full: its values, then its tables, then its notes."""
    import pandas as pd

    from cellbasis.output.json_values import plain, to_json

    bars.clear()
    if as_json:
        sys.stdout.write(to_json(record, in_shell))
        return
    tables = {name: part for name, part in record.items() if isinstance(part, pd.DataFrame)}
    values = plain({name: part for name, part in record.items() if name not in (*tables, "notes")})
    blocks = ["\n".join(_lines(values))]
    blocks += [f"{name}:\n{_aligned(table)}" for name, table in tables.items() if len(table)]
    blocks.append("\n".join(worded(note, in_shell) for note in record.get("notes", ())))
    print(_harmless("\n\n".join(filter(None, blocks))))


def show_outcome(record: Mapping[str, Any], as_json: bool = False) -> None:
    """What a change did: its notes, and with `--json` its record."""
    say(*record["notes"])
    if as_json:
        show_record(record, as_json=True)


def show_findings(
    findings: "Findings", as_json: bool = False, output: Path | None = None, plot: Path | None = None
) -> None:
    """The main table, or with `--json` every table; and the figures if asked for."""
    say(*findings.notes)
    if as_json and not output:
        show_record({**findings.tables, "notes": findings.notes}, as_json=True)
    else:
        show_table(findings.table, output=output)
    if plot:
        save_figures(findings, plot)


def save_figures(findings: "Findings", plot: Path) -> None:
    from cellbasis.output.files import save_bytes
    from cellbasis.report.figures import figure_files

    for path, image in figure_files(findings, plot).items():
        save_bytes(image, path)


@contextmanager
def label_map_on_refusal(name: str) -> Iterator[None]:
    """If labels are not known, write the map to edit, without overwriting one that may have been edited already."""
    from cellbasis.ingest.sheets.labels import UnknownLabelsError
    from cellbasis.output.files import save_bytes
    from cellbasis.output.table_formats import table_bytes

    try:
        yield
    except UnknownLabelsError as error:
        content, stem = table_bytes(error.proposal), re.sub(r"[^\w.-]", "_", name)
        paths = (Path(f"{stem}.labels{f'.{n}' if n > 1 else ''}.tsv") for n in count(1))
        path = next(path for path in paths if not path.exists() or path.read_bytes() == content)
        say(error.message)
        save_bytes(content, path)
        raise InputError(f"Nothing was stored. Fill in {path}, then give it with --labels {path}") from error


def _aligned(table: "pd.DataFrame") -> str:
    if table.empty:
        return "(no rows)"
    table = table.reset_index() if any(table.index.names) else table
    times = table.select_dtypes("datetime").columns
    table = table.assign(**{name: table[name].dt.floor("s") for name in times})
    return _harmless(table.to_string(index=False, na_rep="", float_format="{:.4g}".format))


def _lines(values: Mapping[str, Any], indent: str = "") -> Iterator[str]:
    for name, value in values.items():
        if value is None or value in ([], {}, ""):
            continue
        if isinstance(value, list) and isinstance(value[0], dict):
            value = dict(enumerate(value, 1))
        if isinstance(value, dict):
            yield f"{indent}{name}:"
            yield from _lines(value, indent + "  ")
        else:
            yield f"{indent}{name}: {', '.join(map(str, value)) if isinstance(value, list) else value}"


def _harmless(text: str) -> str:
    """A name from a file must not be able to send commands to the terminal."""
    return CONTROL.sub("\N{REPLACEMENT CHARACTER}", text)

"""Results go to standard output or a file, and notes to standard error."""

import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cellbasis.cli.progress import bars
from cellbasis.cli.wording import in_shell
from cellbasis.core.errors import InputError
from cellbasis.core.messages import worded
from cellbasis.output.files import check_destinations, save_bytes, save_files, save_table
from cellbasis.output.suffixes import table_suffixes

if TYPE_CHECKING:
    import pandas as pd

    from cellbasis.core.records import Findings

CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def say(*notes: str) -> None:
    bars.clear()
    for note in notes:
        print(_harmless(worded(note, in_shell)), file=sys.stderr)


def table_file(path: Path | None) -> Path | None:
    """The `callback` of an option that names a table to write: it refuses a suffix that cannot be written."""
    if path:
        table_suffixes(path)
    return path


def table_or_zip_file(path: Path | None) -> Path | None:
    return path if path and path.suffix.lower() == ".zip" else table_file(path)


def file_ending_in(*suffixes: str) -> Callable[[Path | None], Path | None]:
    """The same kind of `callback`, for other formats. The empty suffix allows a name such as /dev/stdout."""

    def check(path: Path | None) -> Path | None:
        if path and path.suffix.lower() not in suffixes:
            *others, last = filter(None, suffixes)
            choices = f"{', '.join(others)} or {last}" if others else last
            raise InputError(f"This cannot be saved as {path.name}. End its name in {choices}.")
        return path

    return check


def check_outputs(*outputs: Path | None, inputs: Iterable[object] = ()) -> None:
    """Call before the work, with all of a command's files, so that nothing is stored for one that then cannot write."""
    check_destinations(filter(None, outputs), inputs)


def show_table(table: "pd.DataFrame", as_json: bool = False, output: Path | None = None) -> None:
    """Aligned and rounded for a terminal; otherwise tab-separated, with every digit."""
    from cellbasis.cli.record_text import table_text
    from cellbasis.output.json_values import to_json
    from cellbasis.output.table_formats import table_bytes

    bars.clear()
    if output:
        save_table(table, output)
    elif as_json:
        sys.stdout.write(to_json(table, in_shell))
    elif sys.stdout.isatty():
        print(_harmless(table_text(table)))
    else:
        sys.stdout.write(table_bytes(table).decode())


def show_record(record: Mapping[str, Any], as_json: bool = False) -> None:
    """A record in full: its values, then its tables, then its notes."""
    from cellbasis.cli.record_text import record_text
    from cellbasis.output.json_values import to_json

    bars.clear()
    if as_json:
        sys.stdout.write(to_json(record, in_shell))
    else:
        print(_harmless(record_text(record)))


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
    from cellbasis.report.figures import figure_files

    save_files(figure_files(findings, plot))


@contextmanager
def label_map_on_refusal(name: str) -> Iterator[None]:
    """If labels are not known, write the map to edit, without overwriting one that may have been edited already."""
    from cellbasis.ingest.sheets.labels import UnknownLabelsError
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


def _harmless(text: str) -> str:
    """A name from a file must not be able to send commands to the terminal."""
    return CONTROL.sub("\N{REPLACEMENT CHARACTER}", text)

"""How a command shows what its verb gives. The result's type decides, unless the command has a presenter of its own.

A presenter's parameters are options of the command, and take the place of the verb's of the same name.
"""

import re
import sys
from collections.abc import Callable, Mapping
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar, Unpack

import pandas as pd
import typer

from cellbasis.api.verbs import Call, Declaration, Function, find
from cellbasis.cli.output import show_record, show_table
from cellbasis.cli.terminal import bars, optional_store, say, say_notes, the_store
from cellbasis.core.keywords import Meaning, spelt_out
from cellbasis.core.messages import InputError, Option, listing
from cellbasis.core.options import FIGURE_FORMATS
from cellbasis.core.records import Findings
from cellbasis.output.files import save_bytes, save_files, table_suffixes
from cellbasis.output.table_formats import table_bytes
from cellbasis.report.wording import FigureKeywords

if TYPE_CHECKING:
    from cellbasis.analysis.studies.result import Analysis

Presenter = Callable[..., object]
Result = TypeVar("Result")

Json = Annotated[bool, Meaning("Print JSON.", flag="--json")]
Output = Annotated[Path | None, Meaning("Write to this .tsv, .csv, .xlsx, .json, .parquet or .rds file.")]
Plot = Annotated[Path | None, Meaning("Draw the figure into this .svg, .png or .pdf file.")]
Table = Annotated[str | None, Meaning("Give this table of the result, not the main one.")]
Methods = Annotated[Path | None, Meaning("Write the methods paragraph to this text file.")]
FIGURES = tuple(f".{name}" for name in FIGURE_FORMATS)

OWN_PRESENTERS: dict[str, Presenter] = {}


def presenter_of(declared: Declaration) -> Presenter:
    by_class: dict[str, Presenter] = {"Analysis": analysis, "Findings": findings, "DataFrame": table, "Report": report}
    by_result = next((by_class[kind.__name__] for kind in declared.gives.__mro__ if kind.__name__ in by_class), None)
    is_deed = declared.tell or (declared.doing and declared.page != "")
    return OWN_PRESENTERS.get(declared.words) or by_result or (outcome if is_deed else record)


def presents(*commands: str) -> Callable[[Function], Function]:
    def register(presenter: Function) -> Function:
        OWN_PRESENTERS.update(dict.fromkeys(commands, presenter))
        return presenter

    return register


def run(call: Call[Result], wanted_table: str | None = None, **changes: Any) -> Result:
    """Call the verb with the command's store. Findings that lack the wanted table are refused, and not recorded."""

    def require_table(found: Findings) -> None:
        if wanted_table not in (None, *found.tables):
            raise InputError(f"There is no table {wanted_table!r}. Choose from {listing(found.tables, 10)}.")

    store = the_store() if find(call.path).needs_store else optional_store()
    if store:
        store.before_recording = require_table
    with bars.during("Working"):
        result = call(store, bars, **changes)
    if isinstance(result, Findings):
        require_table(result)
    return result


def require_suffix(path: Path | None, *suffixes: str) -> None:
    """Before the work, which may be long and may be recorded. The empty suffix allows a name such as /dev/stdout."""
    if path and path.suffix.lower() not in suffixes:
        *others, last = filter(None, suffixes)
        raise InputError(f"This cannot be saved as {path.name}. End its name in {', '.join(others)} or {last}.")


def require_table_file(path: Path | None, *others: str) -> None:
    if path and path.suffix.lower() not in others:
        table_suffixes(path)


def table(call: Call[pd.DataFrame], output: Output = None, as_json: Json = False) -> None:
    require_table_file(output)
    found = run(call)
    say_notes(*found.attrs.get("notes", ()))
    show_table(found, as_json, output)


def record(call: Call[Mapping[str, Any]], as_json: Json = False) -> None:
    show_record(run(call), as_json)


@presents("geo", "basis compare")
def outcome(call: Call[Mapping[str, Any]], as_json: Json = False) -> None:
    from cellbasis.ingest.sheets.labels import UnknownLabelsError

    try:
        done = run(call)
    except UnknownLabelsError as error:
        say(error.message)
        path = write_to_complete(error.proposal, call.given.get("name", "cellbasis"), "labels")
        raise InputError(f"Nothing was stored. Fill in {path}, then give it with --labels {path}") from error
    show_outcome(done, as_json)
    if done.get("done") is False:
        say("To do it, give the same command with --yes.")
        raise typer.Exit(2)


def findings(
    call: Call[Findings], table: Table = None, output: Output = None, plot: Plot = None, as_json: Json = False
) -> Findings:
    require_table_file(output)
    require_suffix(plot, *FIGURES)
    _show_findings(found := run(call, table), table, output, as_json)
    draw(found, plot)
    return found


@spelt_out
def analysis(
    call: "Call[Analysis]",
    table: Table = None,
    output: Output = None,
    plot: Plot = None,
    methods: Methods = None,
    as_json: Json = False,
    **look: Unpack[FigureKeywords],
) -> None:
    require_table_file(output)
    require_suffix(plot, *FIGURES)
    require_suffix(methods, ".txt", ".md", "")
    if look and not plot:
        raise InputError(Option(next(iter(look))), " is for a figure. Name its file with ", Option("plot"), ".")
    found = run(call, table)
    shown = found.table.merge(found.tables["conclusions"], "left") if "conclusions" in found.tables else None
    words = {"methods": found.methods, "analysis_id": found.analysis_id}
    draw(found, plot, look)
    _show_findings(found, table, output, as_json, shown, words)
    if methods:
        save_bytes(f"{found.methods}\n".encode(), methods)


@spelt_out
def report(
    call: Call[Any],
    output: Annotated[Path | None, Meaning("A .html file; or .svg, .png or .pdf, for the figures alone.")] = None,
    **look: Unpack[FigureKeywords],
) -> None:
    require_suffix(output, ".html", ".htm", *FIGURES)
    if output:
        made = run(call)
        with bars.during("Drawing"):
            made.save(output, **look)
        say(f"Wrote {output}.")
    elif look or sys.stdout.isatty():
        raise InputError("Name the file to write with -o, such as report.html.")
    else:
        sys.stdout.buffer.write(run(call).html().encode())


def show_outcome(done: Mapping[str, Any], as_json: bool) -> None:
    """What a change did: its tables or, with `--json`, its record; and its notes."""
    if as_json:
        show_record(done, as_json)
    for part in () if as_json else done.values():
        if isinstance(part, pd.DataFrame) and len(part):
            from cellbasis.analysis.evaluation.wording import in_points

            show_table(in_points(part).round(3))
    say_notes(*done.get("notes", ()))


def _show_findings(
    found: Findings,
    name: str | None,
    output: Path | None,
    as_json: bool,
    main: pd.DataFrame | None = None,
    words: Mapping[str, object] | None = None,
) -> None:
    """One table, or with `--json` all. A terminal gets an evaluation's short table, with errors in points."""
    from cellbasis.analysis.evaluation.wording import OVERVIEWS, in_points, overview

    say_notes(*found.notes)
    shown = found.tables[name] if name else found.table if main is None else main
    if as_json and not output:
        show_record({**found.tables, "notes": found.notes, **(words or {})}, as_json)
    elif found.kind in OVERVIEWS and sys.stdout.isatty() and not output:
        show_table(in_points(shown if name else overview(found)))
        say(f"For more, give --table with one of: {', '.join(found.tables)}.")
    else:
        show_table(shown, output=output)


def draw(found: Findings, plot: Path | None, look: FigureKeywords | None = None) -> None:
    if plot:
        from cellbasis.report.figures import figure_files

        with bars.during("Drawing"):
            save_files(figure_files(found, plot, look))


def write_to_complete(table: pd.DataFrame, name: str, kind: str, folder: Path = Path()) -> Path:
    """Never over a file that may have been edited already."""
    content, stem = table_bytes(table), re.sub(r"[^\w.-]", "_", name)
    paths = (folder / f"{stem}.{kind}{f'.{n}' if n > 1 else ''}.tsv" for n in count(1))
    path = next(path for path in paths if not path.exists() or path.read_bytes() == content)
    save_bytes(content, path)
    return path

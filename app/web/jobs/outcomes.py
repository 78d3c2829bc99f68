"""What a job gave, as the JSON that the store keeps. Cures stay data there, to be worded when they are shown."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from cellbasis.api.reports import Report
from cellbasis.core.documents import Document, table_from_document, table_to_document
from cellbasis.core.messages import Message, Note, as_note, notes_to_document, restored
from cellbasis.core.records import Findings
from cellbasis.output.table_formats import plain
from cellbasis.web.errors import explain, without_folders

MESSAGE = "message with cures"


def of_result(made: object, private: Sequence[Path] = ()) -> Document:
    report = Report.of_result(made)
    tables = {name: table_to_document(table) for name, table in report.findings.tables.items()}
    record = {name: _kept(value, private) for name, value in report.record.items()}
    notes = notes_to_document(without_folders(note, private) for note in report.findings.notes)
    about = {"title": report.title, "kind": report.findings.kind, "error": None}
    return about | {"record": record, "notes": notes, "tables": plain(tables)}


def of_error(error: Exception, private: Sequence[Path]) -> Document:
    """A refusal may carry a table to act on, such as the labels to settle."""
    tables = {name: part for name, part in vars(error).items() if isinstance(part, pd.DataFrame)}
    return of_result(tables) | {"error": as_note(explain(error, private)[1]).to_document()}


def of_ending(reason: str) -> Document:
    """For a job that gave nothing."""
    return of_result(None) | {"error": reason}


def read(outcome: Document, title: str) -> tuple[Report, Message | None]:
    """The report, and any error."""
    tables = {name: table_from_document(table) for name, table in outcome["tables"].items()}
    findings = Findings(outcome["kind"], tables, tuple(map(_note, outcome["notes"])))
    error = _note(outcome["error"]) if outcome["error"] else None
    record = {name: _restored(value) for name, value in outcome["record"].items()}
    return Report(outcome["title"] or title, record, findings), error


def _kept(value: Any, private: Sequence[Path]) -> Any:
    if isinstance(value, list | tuple):
        return [_kept(item, private) for item in value]
    return {MESSAGE: without_folders(value, private).to_document()} if isinstance(value, Message) else plain(value)


def _restored(value: Any) -> Any:
    if isinstance(value, list):
        return [_restored(item) for item in value]
    return _note(value[MESSAGE]) if isinstance(value, dict) and MESSAGE in value else value


def _note(kept: Document | list[Any] | str) -> Note:
    """Before format 0005, an outcome kept only a message's text or its parts."""
    return as_note(restored({"parts": kept} if isinstance(kept, list) else kept))

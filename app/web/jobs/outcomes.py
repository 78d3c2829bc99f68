"""What a job gave, as the JSON that the store keeps. Cures stay data there, to be worded when they are shown."""

from collections.abc import Sequence
from dataclasses import asdict
from itertools import chain, repeat
from pathlib import Path
from typing import Any

import pandas as pd

from cellbasis.api.reports import Report
from cellbasis.core.documents import Document, table_from_document, table_to_document
from cellbasis.core.messages import Message
from cellbasis.core.notes import Weight, as_note, restored
from cellbasis.core.records import Findings
from cellbasis.output.table_formats import plain
from cellbasis.web.errors import explain, without_folders

MESSAGE = "message with cures"


def of_result(made: object, private: Sequence[Path] = ()) -> Document:
    report = Report.of_result(made)
    findings = report.findings
    notes = [_to_document(without_folders(note, private)) for note in findings.notes]
    tables = {name: table_to_document(table) for name, table in findings.tables.items()}
    record = {name: _kept(value, private) for name, value in report.record.items()}
    parts: Document = {"title": report.title, "record": record, "kind": findings.kind, "notes": notes}
    parts["weights"] = [int(as_note(note).weight) for note in findings.notes]
    return dict(plain(parts | {"tables": tables, "error": None}))


def of_error(error: Exception, private: Sequence[Path]) -> Document:
    """A refusal may carry a table to act on, such as the labels to settle."""
    tables = {name: part for name, part in vars(error).items() if isinstance(part, pd.DataFrame)}
    return of_result(tables) | {"error": _to_document(explain(error, private)[1])}


def of_ending(reason: str) -> Document:
    """For a job that gave nothing."""
    return of_result(None) | {"error": reason}


def read(outcome: Document, title: str) -> tuple[Report, Message | None]:
    """The report, and any error."""
    tables = {name: table_from_document(table) for name, table in outcome["tables"].items()}
    weights = chain(map(Weight, outcome.get("weights", ())), repeat(Weight.INFO))
    findings = Findings(outcome["kind"], tables, tuple(map(as_note, map(_from_document, outcome["notes"]), weights)))
    error = _from_document(outcome["error"]) if outcome["error"] else None
    record = {name: _restored(value) for name, value in outcome["record"].items()}
    return Report(outcome["title"] or title, record, findings), error


def _kept(value: Any, private: Sequence[Path]) -> Any:
    if isinstance(value, list | tuple):
        return [_kept(item, private) for item in value]
    return {MESSAGE: _to_document(without_folders(value, private))} if isinstance(value, Message) else value


def _restored(value: Any) -> Any:
    if isinstance(value, list):
        return [_restored(item) for item in value]
    return _from_document(value[MESSAGE]) if isinstance(value, dict) and MESSAGE in value else value


def _to_document(message: Message) -> str | list[Any]:
    if not message.cures:
        return "".join(map(str, message.parts))
    return [part if isinstance(part, str) else asdict(part) for part in message.parts]


def _from_document(document: str | list[Any]) -> Message:
    return Message(document) if isinstance(document, str) else Message(*map(restored, document))

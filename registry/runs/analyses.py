"""Analyses of studies on record. They are evaluations whose settings name the `runs` and `cohorts` that they read."""

import json
from collections.abc import Collection
from typing import Any

import pandas as pd
import sqlalchemy as sa

from cellbasis.analysis.studies.result import Analysis
from cellbasis.core.documents import table_from_document, table_to_document
from cellbasis.core.errors import NotFoundError
from cellbasis.core.messages import Verb
from cellbasis.core.notes import Weight, notes_from_document, notes_to_document
from cellbasis.registry.store.database import Transaction
from cellbasis.registry.store.schema import evaluation_records
from cellbasis.registry.store.software import software

TESTS = ("comparison", "meta", "differential")
KINDS = (*TESTS, "impact", "review")
WORDS = ("question", "estimation", "statistics")
LISTED = ["analysis_id", "kind", "runs", "basis", "question", "answer", "created_at", "created_by"]


def record(transaction: Transaction, analysis: Analysis, settings: dict[str, Any]) -> int:
    """Its id. An analysis that is already on record with the same result keeps the id that it has."""
    tables = {name: table_to_document(table) for name, table in analysis.tables.items()}
    words = {part: getattr(analysis, part) for part in WORDS}
    document = {"tables": tables, "notes": notes_to_document(analysis.notes), **words}
    same = sa.select(evaluation_records.c.id).filter_by(kind=analysis.kind, settings=settings, findings=document)
    if earlier := transaction.scalars(same):
        return int(earlier[0])
    number = transaction.next_number(evaluation_records.c.id)
    transaction.insert(
        evaluation_records, id=number, kind=analysis.kind, settings=settings, findings=document, software=software()
    )
    transaction.log("analyse", f"analysis {number}", f"{analysis.kind}: {analysis.question}")
    return number


def load(transaction: Transaction, number: int) -> Analysis:
    query = sa.select(evaluation_records).filter_by(id=number).where(evaluation_records.c.kind.in_(KINDS))
    row = transaction.first(query) if 0 < number < 2**31 else None
    if row is None:
        raise NotFoundError(f"There is no analysis {number}. See ", Verb("runs analyses"), ".")
    document = row["findings"]
    tables = {name: table_from_document(table) for name, table in document["tables"].items()}
    words = {part: document.get(part, "") for part in WORDS}
    return Analysis(row["kind"], tables, notes_from_document(document["notes"]), analysis_id=number, **words)


def summaries(transaction: Transaction, run: int | None = None, kinds: Collection[str] = KINDS) -> list[dict[str, Any]]:
    """Oldest first, with their settings and words but not their tables."""
    row = evaluation_records.c
    words = [
        sa.func.json_extract_string(row.findings, f"$.{name}").label(name)
        for name in ("notes", "question", "statistics")
    ]
    query = sa.select(row.id.label("analysis_id"), *row["kind", "settings", "created_at", "created_by"], *words)
    found = transaction.rows(query.where(row.kind.in_(kinds)).order_by(row.id))
    for summary in found:
        notes = notes_from_document(json.loads(summary.pop("notes")))
        summary["answer"] = min(notes, key=lambda note: note.weight != Weight.ANSWER, default="")
    return [summary for summary in found if run is None or run in summary["settings"].get("runs", ())]


def listed(transaction: Transaction, run: int | None = None) -> pd.DataFrame:
    rows = [
        summary | {"runs": ", ".join(map(str, settings.get("runs", ()))), "basis": settings.get("basis")}
        for summary in summaries(transaction, run)
        for settings in [summary["settings"]]
    ]
    return pd.DataFrame(rows, columns=LISTED)


def methods_of(transaction: Transaction, run: int) -> list[str]:
    """How a run's estimates have been analysed, for its methods paragraph: the latest account of each question."""
    latest = {(row["kind"], row["question"]): row["statistics"] for row in summaries(transaction, run, TESTS)}
    return list(dict.fromkeys(latest.values()))

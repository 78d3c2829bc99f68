"""Evaluations and analyses on record, in one table. Their settings name the `runs` and `cohorts` that they read."""

import json
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import pandas as pd
import sqlalchemy as sa

from cellbasis.analysis.studies.result import Analysis
from cellbasis.core.documents import table_from_document, table_to_document
from cellbasis.core.messages import (
    ConflictError,
    Note,
    NotFoundError,
    Verb,
    Weight,
    listing,
    notes_from_document,
    notes_to_document,
)
from cellbasis.core.records import Findings
from cellbasis.registry import software
from cellbasis.registry.data.dependants import sources_of
from cellbasis.registry.data.erasure import marks
from cellbasis.registry.runs.runs import retraction
from cellbasis.registry.store.database import Transaction
from cellbasis.registry.store.schema import MADE, REMARKS, evaluation_records, run_records

TESTS = ("comparison", "meta", "differential")
KINDS = (*TESTS, "impact", "review")
WORDS = ("question", "estimation", "statistics")
LISTED = ["analysis_id", "kind", "runs", "basis", "question", "answer", *MADE, "cohorts", *REMARKS]


def record(transaction: Transaction, findings: Findings, settings: dict[str, Any]) -> int:
    """Its id. An analysis that is already on record with the same result keeps the id that it has."""
    tables = {name: table_to_document(table) for name, table in findings.tables.items()}
    notes = marks.cleaned(transaction, findings.notes, *findings.tables.values())
    document = {"tables": tables, "notes": notes_to_document(notes)}
    stored = {"kind": findings.kind, "settings": settings, "findings": document}
    number = transaction.next_number(evaluation_records.c.id)
    if isinstance(findings, Analysis):
        document |= {part: getattr(findings, part) for part in WORDS}
        if earlier := transaction.scalars(sa.select(evaluation_records.c.id).filter_by(**stored)):
            return int(earlier[0])
        said = Note("analysed", "{test}: {question}", test=findings.kind, question=findings.question)
        transaction.log("analyse", f"analysis {number}", said)
    else:
        transaction.log("evaluate", f"evaluation {number}", Note("evaluated", "{test}", test=findings.kind))
    transaction.insert(evaluation_records, id=number, software=software(), **stored)
    return number


def refuse_erased(transaction: Transaction, findings: Findings, settings: dict[str, Any]) -> None:
    """For findings that were computed out of our sight, and so perhaps before an erasure."""
    tables = list(map(table_to_document, findings.tables.values()))
    if erased := marks.names_in(transaction, [tables, list(findings.notes)], sources_of(settings)):
        raise ConflictError(f"These findings name what has been erased: {listing(sorted(erased))}. Compute them again.")


def load(transaction: Transaction, number: int) -> Analysis:
    row = transaction.numbered(evaluation_records, number)
    if row is None or row["kind"] not in KINDS:
        raise NotFoundError(f"There is no analysis {number}. See ", Verb("runs analyses"), ".")
    found = Analysis(**_findings(row), analysis_id=number, **{part: row["findings"].get(part, "") for part in WORDS})
    return replace(found, notes=(*found.notes, *retraction(row, "analysis")))


def load_evaluation(transaction: Transaction, number: int) -> Findings:
    row = transaction.numbered(evaluation_records, number)
    if row is None:
        raise NotFoundError(f"There is no evaluation {number}. See ", Verb("evaluate list"), ".")
    return Findings(**_findings(row))


def _findings(row: dict[str, Any]) -> dict[str, Any]:
    tables = {name: table_from_document(table) for name, table in row["findings"]["tables"].items()}
    return {"kind": row["kind"], "tables": tables, "notes": notes_from_document(row["findings"]["notes"])}


def evaluations(transaction: Transaction) -> pd.DataFrame:
    columns = evaluation_records.c["id", "kind", "settings", "software", *MADE]
    return transaction.frame(sa.select(*columns).order_by(evaluation_records.c.id))


def summaries(
    transaction: Transaction, run: int | None = None, kinds: Collection[str] = KINDS, retracted: bool = False
) -> list[dict[str, Any]]:
    """Oldest first, with their settings and words but not their tables. One is retracted or labelled if its run is."""
    row = evaluation_records.c
    words = [sa.func.json_extract_string(row.findings, f"$.{name}").label(name) for name in ("notes", *WORDS)]
    query = sa.select(row.id.label("analysis_id"), *row["kind", "settings", *MADE, *REMARKS], *words)
    runs = {run["id"]: run for run in transaction.rows(sa.select(*run_records.c["id", "cohort", *REMARKS]))}
    found = transaction.rows(query.where(row.kind.in_(kinds)).order_by(row.id))
    for summary in found:
        notes = notes_from_document(json.loads(summary.pop("notes")))
        summary["answer"] = min(notes, key=lambda note: note.weight != Weight.ANSWER, default="")
        settings = summary["settings"]
        own = [runs[number] for number in settings.get("runs", ()) if number in runs and summary["kind"] != "review"]
        summary["cohorts"] = ", ".join(dict.fromkeys([*(run["cohort"] for run in own), *settings.get("cohorts", ())]))
        for part in REMARKS:
            summary[part] = next(filter(None, (record[part] for record in (summary, *own))), None)
    found = [summary for summary in found if retracted or not summary["retracted"]]
    return [summary for summary in found if run is None or run in summary["settings"].get("runs", ())]


def listed(transaction: Transaction, run: int | None, search: str = "", retracted: bool = False) -> pd.DataFrame:
    rows = []
    for summary in summaries(transaction, run, retracted=retracted):
        settings = summary["settings"]
        summary |= {"runs": ", ".join(map(str, settings.get("runs", ()))), "basis": settings.get("basis")}
        text = " ".join(summary[part] or "" for part in ("label", "cohorts", "basis", "question", "answer")).casefold()
        rows += [summary] * all(word in text for word in search.casefold().split())
    return pd.DataFrame(rows, columns=LISTED)


def methods_of(transaction: Transaction, run: int) -> list[str]:
    """How a run's estimates have been analysed, for its methods paragraph: the latest account of each question."""
    latest = {(row["kind"], row["question"]): row["statistics"] for row in summaries(transaction, run, TESTS)}
    return list(dict.fromkeys(latest.values()))

"""Evaluations on record."""

from typing import Any

import pandas as pd
import sqlalchemy as sa

from cellbasis.core.documents import table_from_document, table_to_document
from cellbasis.core.errors import NotFoundError
from cellbasis.core.messages import Verb
from cellbasis.core.notes import notes_from_document, notes_to_document
from cellbasis.core.records import Findings
from cellbasis.registry.store.database import Transaction
from cellbasis.registry.store.schema import evaluation_records
from cellbasis.registry.store.software import software


def record(transaction: Transaction, findings: Findings, settings: dict[str, Any]) -> int:
    number = transaction.next_number(evaluation_records.c.id)
    tables = {name: table_to_document(table) for name, table in findings.tables.items()}
    document = {"tables": tables, "notes": notes_to_document(findings.notes)}
    transaction.insert(
        evaluation_records, id=number, kind=findings.kind, settings=settings, findings=document, software=software()
    )
    transaction.log("evaluate", f"evaluation {number}", findings.kind)
    return number


def listed(transaction: Transaction) -> pd.DataFrame:
    columns = [column for column in evaluation_records.c if column.name not in ("findings", "seal")]
    return transaction.frame(sa.select(*columns).order_by(evaluation_records.c.id))


def load(transaction: Transaction, number: int) -> Findings:
    row = transaction.first(sa.select(evaluation_records).filter_by(id=number)) if 0 < number < 2**31 else None
    if row is None:
        raise NotFoundError(f"There is no evaluation {number}. See ", Verb("evaluate list"), ".")
    tables = {name: table_from_document(table) for name, table in row["findings"]["tables"].items()}
    return Findings(row["kind"], tables, notes_from_document(row["findings"]["notes"]))

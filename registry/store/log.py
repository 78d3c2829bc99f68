"""The log of who changed what. Each entry holds the seal of the one before it, so none can be lost unnoticed."""

import json
import re
from collections.abc import Mapping
from typing import Any

import pandas as pd
import pyarrow as pa
import sqlalchemy as sa

from cellbasis.core.hashing import seal_of
from cellbasis.registry.store.database import Transaction
from cellbasis.registry.store.schema import events, log_head

SHOWN = ("id", "created_at", "created_by", "action", "subject", "details")
NAMED_KINDS = ("dataset", "cohort", "basis")


def entries(transaction: Transaction, subject: str | None = None) -> pd.DataFrame:
    """Oldest first. A subject includes its earlier names and its versions."""
    query = sa.select(*events.c[SHOWN]).order_by(events.c.id)
    if subject is not None:
        query = query.where(events.c.id.in_(about(transaction, subject)))
    return transaction.frame(query)


def about(transaction: Transaction, subject: str) -> list[int]:
    """The ids of a subject's entries. Before a rename, those of its kind are under the old name."""
    name, _, version = subject.partition("@")
    earlier_names: dict[str, str] = {}
    found = []
    newest_first = sa.select(*events.c["id", "action", "subject", "formerly"]).order_by(events.c.id.desc())
    for entry in transaction.rows(newest_first):
        kind = entry["action"].partition(" ")[0]
        entry_name, _, entry_version = entry["subject"].partition("@")
        if entry_name == earlier_names.get(kind, name):
            if not version or entry_version in (version, ""):
                found.append(entry["id"])
            if entry["formerly"]:
                earlier_names[kind] = entry["formerly"]
        elif entry["formerly"] == name and kind not in earlier_names:
            found.append(entry["id"])  # says where a name has gone
    return found


def erasures(transaction: Transaction, kind: str, name: str) -> list[dict[str, Any]]:
    query = sa.select(events).filter_by(action=f"{kind} erase")
    return transaction.rows(query.where(events.c.id.in_(about(transaction, name))))


def recorded(transaction: Transaction) -> set[tuple[str, str]]:
    """What the log says that the store holds: the kind, with a name, a version or a number."""
    found: set[tuple[str, str]] = set()
    for entry in transaction.rows(sa.select(*events.c["action", "subject", "formerly"]).order_by(events.c.id)):
        kind, _, verb = entry["action"].partition(" ")
        subject = entry["subject"]
        if kind not in NAMED_KINDS:
            numbered = re.fullmatch(r"(run|evaluation|analysis) (\d+)", subject)
            if numbered and not verb:  # `token add` and `types add` have subjects that users choose
                found.add((numbered[1].replace("analysis", "evaluation"), numbered[2]))
        elif verb in ("add", "import"):
            found.add((kind, subject))
        elif verb in ("rename", "remove"):
            old = entry["formerly"] or subject
            gone = {name for other, name in found if other == kind and old in (name, name.partition("@")[0])}
            found -= {(kind, name) for name in gone}
            found |= {(kind, subject + name.removeprefix(old)) for name in gone if verb == "rename"}
    return found


def chain_fault(transaction: Transaction) -> str | None:
    previous: dict[str, Any] = {"id": 0, "seal": None}
    for entry in transaction.every(events):
        if entry["id"] != previous["id"] + 1:
            return f"entry {previous['id'] + 1} is missing"
        if entry["seal"] != seal_of(entry) or entry["previous_seal"] != previous["seal"]:
            return f"entry {entry['id']} has been edited"
        previous = entry
    if transaction.every(log_head) != [{"id": previous["id"], "entry_seal": previous["seal"]}]:
        return f"entries after {previous['id']} are missing"
    return None


def reword(transaction: Transaction, changes: Mapping[int, Mapping[str, Any]]) -> None:
    """Change the text of some entries, by id, and chain the log again."""
    rows, seal = [], None
    for entry in transaction.every(events):
        entry |= {**changes.get(entry["id"], {}), "previous_seal": seal}
        seal = seal_of(entry)
        notes = entry["notes"] is not None and json.dumps(entry["notes"], ensure_ascii=False)
        rows.append(entry | {"notes": notes or None, "seal": seal})
    transaction.update(log_head, {}, entry_seal=seal)
    transaction.delete(events)
    transaction.append(events, pa.Table.from_pylist(rows))

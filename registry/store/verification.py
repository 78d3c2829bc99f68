"""Proof that a store is whole: each block reads, every reference holds, and every hash and seal matches."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import sqlalchemy as sa

from cellbasis.core.basis import Basis
from cellbasis.core.expression import Expression
from cellbasis.core.hashing import seal_of
from cellbasis.core.messages import CellbasisError, StoreError, listing
from cellbasis.core.progress import Progress, silent
from cellbasis.registry.data import dependants, expression_values, revisions
from cellbasis.registry.runs import runs, type_sums
from cellbasis.registry.store import log, schema
from cellbasis.registry.store.database import Database, Transaction
from cellbasis.registry.versions import bases, lineage

Check = Callable[[Transaction], str | None]
SUBJECTS = {
    "run_records": "run {id}",
    "evaluation_records": "evaluation {id}",
    "version_records": "matrix {name}@{number}",
    "aliases": "alias {name}@{alias}",
    "sample_sets": "{kind} {name}",
    "type_sums": "the sums for the matrix {basis_hash:.12}",
}
SECONDS_PER_LOCK = 1.0


def verify(database: Database, progress: Progress = silent) -> list[str]:
    """What is wrong, if anything. The lock is given up between checks, so that others can work meanwhile."""
    checks: dict[str, Check] = {}
    for name, table in schema.metadata.tables.items():
        if table not in (schema.events, schema.single_rows, schema.double_rows):  # their own checks read them whole
            checks[f"table {name}"] = partial(_seals if "seal" in table.c else _blocks, table)
    checks |= {"references": _references, "inputs of versions": _lineage, "type sums": _type_sums}
    checks |= {"log": log.chain_fault, "records in the log": _logged_records}
    with database.read() as transaction, suppress(sa.exc.DBAPIError):  # the check of its table reports that
        for title, columns, check in (
            ("stored table {id}", [schema.matrices.c.id], table_fault),
            ("stored basis {id}", [schema.bases.c.id], basis_fault),
            ("run {id}", [schema.run_records.c.id], run_fault),
            ("{kind} {name}", list(schema.sample_sets.c["id", "kind", "name"]), _sheets),
        ):
            checks |= {title.format(**row): partial(check, row["id"]) for row in transaction.rows(sa.select(*columns))}
    return _run_checks(database, checks, progress)


def require(what: str, fault: str | None) -> None:
    if fault:
        raise StoreError(
            f"Nothing was changed, because the store is damaged ({what}: {fault}). Restore a backup first."
        )


def _run_checks(database: Database, checks: dict[str, Check], progress: Progress) -> list[str]:
    pending, problems = list(checks), []
    while pending:
        try:
            with database.read() as transaction:
                give_way = time.monotonic() + SECONDS_PER_LOCK
                while pending and time.monotonic() < give_way:
                    if problem := checks[pending[0]](transaction):
                        problems.append(f"{pending[0]}: {problem}")
                    del pending[0]
        except (CellbasisError, ValueError, LookupError, TypeError) as error:  # damaged rows can break any reader
            problems.append(f"{pending.pop(0) if pending else 'the store'}: cannot be read ({error})")
        progress("Verifying", len(checks) - len(pending), len(checks))
    return problems


def _blocks(table: sa.Table, transaction: Transaction) -> None:
    """DuckDB checks a block's checksum only when it reads it, and `count(*)` reads none."""
    transaction.rows(sa.text(f"SELECT bit_xor(hash(COLUMNS(*))) FROM {table.name}"))


def _seals(table: sa.Table, transaction: Transaction) -> str | None:
    subject = SUBJECTS.get(table.name, " ".join(f"{column.name} {{{column.name}}}" for column in table.primary_key))
    edited = [subject.format(**row) for row in transaction.rows(sa.select(table)) if row["seal"] != seal_of(row)]
    return f"edited outside cellbasis: {listing(edited, 20)}" if edited else None


def _references(transaction: Transaction) -> str | None:
    faults = []
    for child, columns, parent, keys in schema.REFERENCES:
        values = sa.select(*child.c[tuple(columns)]).where(*(child.c[name].is_not(None) for name in columns))
        if loose := transaction.first(values.except_(sa.select(*parent.c[tuple(keys)]))):
            faults.append(f"{child.name} has {loose}, which {parent.name} lacks")
    return "; ".join(faults)


def _lineage(transaction: Transaction) -> str | None:
    every = dependants.version_rows(transaction)
    refs = {None, *map(dependants.ref_of, every)}
    for version in every:
        ref = dependants.ref_of(version)
        if not {version["parent"], version["recipe"]["origin"]} <= refs:
            return f"the parent of {ref} is missing"
        if lost := lineage.missing_inputs(transaction, version["inputs"]):
            return f"{ref} was made from {lost[0]}, which the store no longer holds as it was"
    return None


def _type_sums(transaction: Transaction) -> str | None:
    runs = [run for layout in type_sums.layouts(transaction, unlisted=True) for run in layout.runs]
    return f"missing or repeated for run {listing(sorted(runs), 20)}" if runs else None


def _logged_records(transaction: Transaction) -> str | None:
    """A record that was deleted whole leaves no broken seal or reference, but the log still tells of it."""
    numbered = {"run": (schema.run_records, schema.erased_runs), "evaluation": (schema.evaluation_records,)}
    stored = {(row["kind"], row["name"]) for row in transaction.rows(sa.select(*schema.sample_sets.c["kind", "name"]))}
    for row in transaction.rows(sa.select(*schema.version_records.c["name", "number"])):
        stored.add(("basis", dependants.ref_of(row)))
    for kind, tables in numbered.items():
        stored |= {(kind, str(number)) for table in tables for number in transaction.scalars(sa.select(table.c.id))}
    lost = sorted(log.recorded(transaction) - stored)
    return f"deleted outside cellbasis: {listing(map(' '.join, lost), 20)}" if lost else None


def _mismatch(recorded: dict[str, Any], **found: str) -> str | None:
    return None if all(recorded[name] == digest for name, digest in found.items()) else "does not match its hash"


def table_fault(number: int, transaction: Transaction, loaded: Expression | None = None) -> str | None:
    recorded = transaction.first(sa.select(schema.matrices).filter_by(id=number))
    if recorded is None:  # removed since the checks were listed
        return None
    hashed = expression_values.HashedExpression.of(loaded or expression_values.load(transaction, number))
    return _mismatch(recorded, content_hash=hashed.content_hash, layout_hash=hashed.layout_hash)


def basis_fault(number: int, transaction: Transaction) -> str | None:
    recorded = transaction.first(sa.select(*schema.bases.c["content_hash", "document_hash"]).filter_by(id=number))
    if recorded is None:
        return None
    document = bases.stored_document(transaction, number)
    content = Basis.from_document(document).content_hash
    return _mismatch(recorded, content_hash=content, document_hash=bases.document_hash(content, document))


def run_fault(number: int, transaction: Transaction) -> str | None:
    recorded = transaction.first(sa.select(*schema.run_records.c["result_hash", "intervals_hash"]).filter_by(id=number))
    if recorded is None:
        return None
    return _mismatch(recorded, **runs.hashes(transaction, number))


def _sheets(set_id: int, transaction: Transaction) -> str | None:
    history = revisions.select(transaction, schema.sample_sets.c.id == set_id)
    for number, revision in enumerate(history, 1):
        if revision.number != number:
            return f"revision {number} is missing"
        if revision.sheet_hash != revision.stored["sheet_hash"]:
            return f"revision {number} does not match its hash"
    return None

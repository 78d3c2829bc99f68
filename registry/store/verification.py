"""Proof that a store is whole: each block reads, every reference holds, and every hash and seal matches."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import sqlalchemy as sa

from cellbasis.core.basis import Basis
from cellbasis.core.expression import Expression
from cellbasis.core.hashing import seal_of
from cellbasis.core.messages import CellbasisError, StoreError, listing
from cellbasis.core.progress import Progress, silent
from cellbasis.registry.data import dependants, expression_values, revisions
from cellbasis.registry.runs import runs
from cellbasis.registry.store import log, schema
from cellbasis.registry.store.database import Database, Transaction
from cellbasis.registry.versions import lineage, versions

Check = Callable[[Transaction], str | None]
SUBJECTS = {
    "run_records": "run {id}",
    "evaluation_records": "evaluation {id}",
    "version_records": "matrix {name}@{number}",
    "aliases": "alias {name}@{alias}",
    "sample_sets": "{kind} {name}",
    "type_sums": "the sums for the matrix {basis_hash:.12}",
}
HASHED = {schema.matrices: "stored table", schema.bases: "stored basis", schema.run_records: "run"}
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
        for table, noun in HASHED.items():
            numbers = transaction.scalars(sa.select(table.c.id))
            checks |= {f"{noun} {number}": partial(_hashes, table, number) for number in numbers}
        for row in transaction.rows(sa.select(*schema.sample_sets.c["id", "kind", "name"])):
            checks[f"{row['kind']} {row['name']}"] = partial(_sheets, row["id"])
    return _run_checks(database, checks, progress)


def require(what: str, fault: str | None) -> None:
    if fault:
        raise StoreError(
            f"Nothing was changed, because the store is damaged ({what}: {fault}). Restore a backup first."
        )


def require_hashes(transaction: Transaction, table: sa.Table, number: int, loaded: Expression | None = None) -> None:
    require(f"{HASHED[table]} {number}", _hashes(table, number, transaction, loaded))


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
    edited = [subject.format(**row) for row in transaction.every(table) if row["seal"] != seal_of(row)]
    return f"edited outside cellbasis: {listing(edited, 20)}" if edited else None


def _references(transaction: Transaction) -> str | None:
    faults = []
    for child, columns, parent, keys in schema.REFERENCES:
        values = sa.select(*child.c[tuple(columns)]).where(*(child.c[name].is_not(None) for name in columns))
        if loose := transaction.first(values.except_(sa.select(*parent.c[tuple(keys)]))):
            faults.append(f"{child.name} has {loose}, which {parent.name} lacks")
    return "; ".join(faults)


def _lineage(transaction: Transaction) -> str | None:
    every = transaction.every(schema.version_records)
    refs = {None, *map(dependants.ref_of, every)}
    for version in every:
        ref = dependants.ref_of(version)
        if not {version["parent"], version["recipe"]["origin"]} <= refs:
            return f"the parent of {ref} is missing"
        if lost := lineage.missing_inputs(transaction, version["inputs"]):
            return f"{ref} was made from {lost[0]}, which the store no longer holds as it was"
    return None


def _type_sums(transaction: Transaction) -> str | None:
    numbers = [run for layout in runs.layouts(transaction, unlisted=True) for run in layout.runs]
    return f"missing or repeated for run {listing(sorted(numbers), 20)}" if numbers else None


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


def _hashes(table: sa.Table, number: int, transaction: Transaction, loaded: Expression | None = None) -> str | None:
    """Whether a stored table, basis or run gives the hashes in its row. A table's values may be `loaded` already."""
    columns = [column for column in table.c if column.name.endswith("_hash")]
    if (recorded := transaction.first(sa.select(*columns).filter_by(id=number))) is None:
        return None  # removed since the checks were listed
    if table is schema.matrices:
        hashed = expression_values.HashedExpression.of(loaded or expression_values.load(transaction, number))
        found = {"content_hash": hashed.content_hash, "layout_hash": hashed.layout_hash}
    elif table is schema.bases:
        document = versions.stored_document(transaction, number)
        content = Basis.from_document(document).content_hash
        found = {"content_hash": content, "document_hash": versions.document_hash(content, document)}
    else:
        found = runs.hashes(transaction, number)
    return None if found == recorded else "does not match its hash"


def _sheets(set_id: int, transaction: Transaction) -> str | None:
    history = revisions.select(transaction, schema.sample_sets.c.id == set_id)
    for number, revision in enumerate(history, 1):
        if revision.number != number:
            return f"revision {number} is missing"
        if revision.sheet_hash != revision.stored["sheet_hash"]:
            return f"revision {number} does not match its hash"
    return None

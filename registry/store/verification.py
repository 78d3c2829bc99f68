"""Proof that a store is whole: every block reads, every reference holds, and every hash matches."""

from collections.abc import Callable
from functools import partial
from typing import Any

import sqlalchemy as sa

from cellbasis.core.documents import table_from_document
from cellbasis.core.errors import CellbasisError
from cellbasis.core.progress import Progress, silent
from cellbasis.registry.data import cohorts, datasets, expression_values
from cellbasis.registry.runs import runs
from cellbasis.registry.store import schema
from cellbasis.registry.store.database import Database
from cellbasis.registry.versions import bases, versions

Check = Callable[[], str | None]


def verify(database: Database, progress: Progress = silent) -> list[str]:
    """What is wrong, if anything. Each check takes the lock by itself, so that others can work meanwhile."""
    with database.read():
        pass
    checks: dict[str, Check] = {f"table {name}": partial(_blocks, database, name) for name in schema.metadata.tables}
    checks["references"] = partial(_references, database)
    checks["inputs of versions"] = partial(_lineage, database)
    problems = []
    for kind, table, check in (
        ("stored table", schema.matrices, _matrix),
        ("stored basis", schema.bases, _basis),
        ("run", schema.run_records, _run),
        ("dataset", schema.dataset_revisions, _labels),
        ("cohort", schema.cohort_records, _cohort),
    ):
        try:
            with database.read() as transaction:
                keys = [tuple(row.values()) for row in transaction.rows(sa.select(*table.primary_key))]
        except CellbasisError:
            continue  # the check of that table's blocks reports it
        checks |= {f"{kind} {' revision '.join(map(str, key))}": partial(check, database, *key) for key in keys}
    for done, (subject, run_check) in enumerate(checks.items(), 1):
        try:
            problem = run_check()
        except (CellbasisError, ValueError, LookupError) as error:  # damaged rows can break any reader
            problem = f"cannot be read ({error})"
        if problem:
            problems.append(f"{subject}: {problem}")
        progress("Verifying", done, len(checks))
    return problems


def _blocks(database: Database, table: str) -> None:
    """DuckDB checks a block's checksum only when it reads it, and `count(*)` reads none."""
    with database.read() as transaction:
        transaction.rows(sa.text(f"SELECT bit_xor(hash(COLUMNS(*))) FROM {table}"))


def _references(database: Database) -> str | None:
    faults = []
    with database.read() as transaction:
        for child, own, parent, theirs in schema.REFERENCES:
            held = sa.select(*(child.c[name] for name in own)).where(*(child.c[name].is_not(None) for name in own))
            if loose := transaction.first(held.except_(sa.select(*(parent.c[name] for name in theirs)))):
                faults.append(f"{child.name} has {loose}, which {parent.name} lacks")
    return "; ".join(faults)


def _lineage(database: Database) -> str | None:
    with database.read() as transaction:
        every, held = versions.history(transaction), datasets.records(transaction)
        sheets = {
            tuple(row.values())
            for row in transaction.rows(sa.select(*schema.dataset_revisions.c["dataset", "revision", "labels_hash"]))
        }
        measured = set(transaction.scalars(sa.select(schema.cohort_records.c.content_hash)))

    def is_held(used: dict[str, Any]) -> bool:
        if used["kind"] == "dataset":
            has_sheet = (used["name"], used["revision"], used["labels_hash"]) in sheets
            return has_sheet and held[used["name"]].content_hash == used["content_hash"]
        return used["kind"] != "cohort" or used["content_hash"] in measured

    refs = {None, *(version.ref for version in every)}
    for version in every:
        if not {version.parent, version.recipe.origin} <= refs:
            return f"the parent of {version.ref} is missing"
        if lost := [used["name"] for used in version.inputs if not is_held(used)]:
            return f"{version.ref} was made from {lost[0]}, which the store no longer holds as it was"
    return None


def _mismatch(recorded: dict[str, Any], **found: str) -> str | None:
    return None if all(recorded[name] == digest for name, digest in found.items()) else "does not match its hash"


def _matrix(database: Database, number: int) -> str | None:
    with database.read() as transaction:
        recorded = transaction.rows(sa.select(schema.matrices).filter_by(id=number))[0]
        expression = expression_values.load(transaction, number)
    hashed = expression_values.HashedExpression.of(expression)
    return _mismatch(recorded, content_hash=hashed.content_hash, layout_hash=hashed.layout_hash)


def _basis(database: Database, number: int) -> str | None:
    with database.read() as transaction:
        recorded = transaction.rows(sa.select(*schema.bases.c["content_hash", "document_hash"]).filter_by(id=number))[0]
        basis = bases.read(transaction, number)
    hashed = bases.HashedBasis.of(basis)
    return _mismatch(recorded, content_hash=hashed.content_hash, document_hash=hashed.document_hash)


def _run(database: Database, number: int) -> str | None:
    with database.read() as transaction:
        recorded, result = runs.row(transaction, number), runs.load_result(transaction, number)
    return _mismatch(recorded, result_hash=runs.result_hash(result))


def _labels(database: Database, name: str, revision: int) -> str | None:
    with database.read() as transaction:
        recorded = transaction.rows(sa.select(schema.dataset_revisions).filter_by(dataset=name, revision=revision))[0]
        samples = datasets.sheet(transaction, name, revision)
    return _mismatch(recorded, labels_hash=datasets.hash_labels(samples))


def _cohort(database: Database, name: str, revision: int) -> str | None:
    with database.read() as transaction:
        recorded = transaction.rows(sa.select(schema.cohort_records).filter_by(name=name, revision=revision))[0]
        values_hash = transaction.scalars(sa.select(schema.matrices.c.content_hash).filter_by(id=recorded["matrix_id"]))
    samples, measured = table_from_document(recorded["sheet"]), cohorts.measurements(recorded)
    return _mismatch(recorded, content_hash=cohorts.hash_cohort(values_hash[0], samples, measured))

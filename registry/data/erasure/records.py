"""Erasing from what only speaks of samples: evaluations, matrices' notes, jobs, names and the log."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any

import sqlalchemy as sa

from cellbasis.analysis.evaluation.fingerprints import fingerprint
from cellbasis.core.basis import Basis
from cellbasis.core.documents import table_from_document, table_to_document
from cellbasis.core.expression import Cohort
from cellbasis.core.hashing import hash_matrix
from cellbasis.core.notes import notes_from_document, notes_to_document
from cellbasis.ingest.sheets.merging import measurements_of
from cellbasis.registry.data import dependants, expression_values, life_cycle, revisions
from cellbasis.registry.data.erasure.mentions import ERASED
from cellbasis.registry.data.erasure.plan import Edit, Plan
from cellbasis.registry.data.erasure.samples import NAME_ONLY
from cellbasis.registry.data.renaming import rename_references
from cellbasis.registry.store import log, schema, seals
from cellbasis.registry.store.database import Transaction
from cellbasis.registry.store.names import LONGEST
from cellbasis.registry.store.schema import evaluation_records, events, jobs, sample_sets
from cellbasis.registry.versions import bases

SUMMARIES_STAY = "Samples have since been erased from these tables. Means, tests and scores still include them."


def of_evaluations(transaction: Transaction, plan: Plan) -> Iterator[Edit]:
    places = plan.targets.samples
    run_ids = {run["id"] for place in places for run in place.runs}
    names = {place.name for place in places}
    inputs = {table for found in places.values() for table, samples in found.items() if samples}
    hashes = {hash_matrix(expression_values.load(transaction, table).values) for table in inputs}
    for number in transaction.scalars(sa.select(evaluation_records.c.id).order_by(evaluation_records.c.id)):
        row = transaction.rows(sa.select(evaluation_records).filter_by(id=number))[0]
        read = [row["settings"].get(part) or () for part in ("runs", "cohorts", "datasets")]
        # A cohort that came as a file is known by the hash of its values.
        read += [part.values() for part in read if isinstance(part, dict)]
        related = any(item in run_ids | names | hashes for part in read for item in part if isinstance(item, str | int))
        old = row["findings"]
        tables = {name: plan.mentions.table(table, related) for name, table in old["tables"].items()}
        lost_rows = any(len(table["index"]) < len(old["tables"][name]["index"]) for name, table in tables.items())
        notes = plan.mentions.notes(notes_from_document(old["notes"]), related)
        if lost_rows and SUMMARIES_STAY not in notes:
            notes.append(SUMMARIES_STAY)
        words = {part: plan.mentions.text(text, False) for part, text in old.items() if isinstance(text, str)}
        changes = {
            "findings": old | words | {"tables": tables, "notes": notes_to_document(notes)},
            "settings": _scrubbed(plan, row["settings"]),
        }
        if changes != {part: row[part] for part in changes}:
            effect = "loses their rows, and keeps its summaries" if lost_rows else NAME_ONLY
            change = partial(seals.update, transaction, evaluation_records, {"id": number}, **changes)
            yield Edit("evaluation", str(number), 0, effect, change)


def of_bases(transaction: Transaction, plan: Plan) -> Iterator[Edit]:
    """A matrix keeps its values. Its notes, its evidence, and the fingerprints of what it was fitted on change."""
    affected = {(place.kind, place.name) for place in plan.targets.samples}
    every = dependants.version_rows(transaction)
    related = {v["basis_id"] for v in every if any((used["kind"], used["name"]) in affected for used in v["inputs"])}
    fingerprints = _fingerprints(transaction, plan)
    text = sa.func.lower(sa.cast(schema.bases.c.details, sa.String))
    mention = [sa.func.contains(text, word.lower()) for word in (*plan.mentions.distinctive, *fingerprints)]
    candidates = sa.select(schema.bases.c.id).where(sa.or_(schema.bases.c.id.in_(related), *mention))
    published = {version["basis_id"] for version in every if version["made_by"] in ("built-in", "fetch")}
    for number in sorted(set(transaction.scalars(candidates)) - published):
        old = bases.read(transaction, number)
        evidence = {name: table_to_document(table) for name, table in old.evidence.items()}
        kept = {name: plan.mentions.table(table, number in related) for name, table in evidence.items()}
        notes = tuple(plan.mentions.notes(old.notes, number in related))
        if notes != old.notes or kept != evidence or not fingerprints.isdisjoint(old.fitted_on):
            new = replace(
                old,
                notes=notes,
                fitted_on=tuple(mark for mark in old.fitted_on if mark not in fingerprints),
                evidence={name: table_from_document(table) for name, table in kept.items()},
            )
            refs = ", ".join(dependants.ref_of(version) for version in every if version["basis_id"] == number)
            effect = "loses its notes and fingerprints of them"
            yield Edit("matrix", refs or "from a file", 0, effect, partial(_rewrite_basis, transaction, number, new))


def of_jobs(transaction: Transaction, plan: Plan) -> Iterator[Edit]:
    for job in transaction.rows(sa.select(*jobs.c["id", "subject", "outcome"]).order_by(jobs.c.id)):
        if plan.mentions.occur_in([job["subject"], job["outcome"]]):
            blank = jobs.update().filter_by(id=job["id"])
            blank = blank.values(subject=plan.mentions.text(job["subject"], False), outcome=sa.null())
            yield Edit("job", str(job["id"]), 0, "loses its saved result", partial(_execute, transaction, blank))


def of_names_and_log(transaction: Transaction, plan: Plan) -> Iterator[Edit]:
    """These come last, since other edits find a dataset or cohort by its name."""
    entries = transaction.rows(sa.select(events).order_by(events.c.id))
    new_names = _new_names(transaction, plan, entries)
    for row in transaction.rows(sa.select(sample_sets)):
        texts = {part: row[part] and plan.mentions.data(row[part]) for part in ("description", "citation")}
        texts["name"] = new_names.get(row["name"], row["name"])
        if texts != {part: row[part] for part in texts}:
            effect = "is renamed" if row["name"] in new_names else NAME_ONLY
            yield Edit(row["kind"], row["name"], 0, effect, partial(_rewrite_set, transaction, row, texts))
    subjects = [place.name for place in plan.targets.samples if place.history]
    subjects += [f"run {run['id']}" for place in plan.targets.samples for run in place.runs]
    related = {entry["id"] for entry in entries if entry["subject"] in subjects}
    related.update(*(log.about(transaction, place.name) for place in plan.targets.samples if place.history))
    changes = {}
    for entry in entries:
        texts = {"details": plan.mentions.text(entry["details"], entry["id"] in related)}
        if entry["action"].startswith(("dataset ", "cohort ")):
            texts |= {part: new_names.get(entry[part], entry[part]) for part in ("subject", "formerly")}
        if texts != {part: entry[part] for part in texts}:
            changes[entry["id"]] = texts
    if changes:
        which = f"{len(changes):,} entr{'y' if len(changes) == 1 else 'ies'}"
        yield Edit("log", which, 0, "loses their names", partial(log.reword, transaction, changes))


def _new_names(transaction: Transaction, plan: Plan, entries: list[dict[str, Any]]) -> dict[str, str]:
    """For each dataset or cohort, past or present, that is named after a donor or sample."""
    named = [entry for entry in entries if entry["action"].startswith(("dataset ", "cohort "))]
    every = {entry[part] for entry in named for part in ("subject", "formerly") if entry[part]}
    every.update(life_cycle.names(transaction, "dataset"), life_cycle.names(transaction, "cohort"))
    new_names: dict[str, str] = {}
    for name in sorted(every):
        scrubbed = ERASED if name in plan.mentions.distinctive else plan.mentions.data(name)
        if scrubbed != name:
            stem = scrubbed.replace(ERASED, "erased")[: LONGEST - 10]
            free = (f"{stem}-{number}" for number in count(1))
            new_names[name] = next(other for other in free if other not in every and other not in new_names.values())
    return new_names


def _scrubbed(plan: Plan, value: Any) -> Any:
    """Settings name no sample, except through the name of a file. A stored name is left to be renamed."""
    if isinstance(value, dict):
        return {_scrubbed(plan, key): _scrubbed(plan, part) for key, part in value.items()}
    if isinstance(value, list):
        return [_scrubbed(plan, part) for part in value]
    if not isinstance(value, str) or any(place.history and place.name == value for place in plan.places):
        return value
    return plan.mentions.data(value)


def _fingerprints(transaction: Transaction, plan: Plan) -> set[str]:
    found: set[str] = set()
    for place in (place for place in plan.targets.samples if place.kind == "cohort"):
        for revision in (revision for revision in place.history if revision.measured):
            erased = sorted(plan.erased_from(place, revision.stored["matrix_id"]))
            if measured := measurements_of(revision.measured, erased):
                found.update(
                    fingerprint(Cohort(revisions.expression_of(transaction, revision).select(erased), measured))
                )
    return found


def _rewrite_basis(transaction: Transaction, number: int, basis: Basis) -> None:
    details = {part: value for part, value in basis.to_document().items() if part != "values"}
    changes = {"details": details, "document_hash": bases.HashedBasis.of(basis).document_hash}
    _execute(transaction, schema.bases.update().filter_by(id=number).values(changes))


def _rewrite_set(transaction: Transaction, row: dict[str, Any], texts: dict[str, str]) -> None:
    seals.update(transaction, sample_sets, {"id": row["id"]}, **texts)
    if texts["name"] != row["name"]:
        rename_references(transaction, row["kind"], row["name"], texts["name"])


def _execute(transaction: Transaction, statement: sa.Executable) -> None:
    transaction.connection.execute(statement)

"""Storing a new dataset or cohort, or the next revision of one. The work is done first, with no lock held."""

from dataclasses import dataclass, replace

import numpy as np
import sqlalchemy as sa

from cellbasis.core.errors import ConflictError, listing
from cellbasis.core.expression import Expression
from cellbasis.core.messages import Message, Option, Verb
from cellbasis.ingest.sheets.merging import by_cell_type
from cellbasis.registry.data import cohorts, datasets, differences, expression_values, life_cycle, revisions
from cellbasis.registry.data.copies import stored_copies
from cellbasis.registry.data.dependants import Dependants
from cellbasis.registry.data.expression_values import HashedExpression
from cellbasis.registry.data.revisions import Revision
from cellbasis.registry.store import lab, log
from cellbasis.registry.store.database import Database, Transaction
from cellbasis.registry.store.schema import matrices, sample_sets

CHANGE_BY_VERB = {"append": "appended to", "replace": "replaced"}


@dataclass(frozen=True)
class Written:
    """`affected` is None if nothing changed. `name` is that of the twin, if the store had the dataset already."""

    name: str
    affected: Dependants | None
    notes: tuple[str, ...] = ()


def with_values(revision: Revision, expression: Expression) -> tuple[Revision, HashedExpression]:
    """The revision with these values. Datasets are kept as float32, with one row for each gene."""
    tpm_factors = []
    if revision.kind == "dataset":
        expression = expression.by_gene()
        expression = replace(expression, values=expression.values.astype(np.float32))
        tpm_factors = expression.tpm_factors()[1].tolist()
    hashed = HashedExpression.of(expression_values.detached(expression))
    return replace(revision, values_hash=hashed.content_hash, tpm_factors=tpm_factors), hashed


def add(database: Database, revision: Revision, values: HashedExpression) -> Written:
    """Store it under a name that is free."""
    kind, name = revision.kind, revision.name
    with database.write() as transaction:
        if kind == "dataset" and (twin := _twin(transaction, revision)):
            return Written(twin, None, _about_twin(datasets.record(transaction, twin), revision))
        if name in revisions.names(transaction, kind):
            raise name_is_taken(revision)
        notes = _already_stored(transaction, revision, values)
        revisions.commit(transaction, revision, "added", expression_values.save(transaction, values))
        if kind == "cohort":
            cohorts.link_runs(transaction)
        size = f"{len(revision.sheet):,} samples."
        return Written(name, life_cycle.log_change(transaction, kind, "add", name, size), notes)


def revise(
    database: Database,
    before: Revision,
    after: Revision,
    verb: str,
    reason: str = "",
    values: HashedExpression | None = None,
) -> Written:
    """Store `after`, which was made from `before`, unless it says the same."""
    kind, name = after.kind, after.name
    if after.says_the_same_as(before):
        return Written(name, None)
    logged, notes = differences.for_the_log(before, after), differences.for_the_user(before, after)
    with database.write() as transaction:
        if values and verb == "append":
            notes += _already_stored(transaction, after, values)
        if values and log.has_erasure(transaction, kind, name) and not after.sheet.index.isin(before.sheet.index).all():
            notes.append(f"Samples were once erased from {name}. Check that this file has not brought them back.")
        change = CHANGE_BY_VERB[verb] if values else _sheet_change(transaction, before, after)
        matrix_id = expression_values.save(transaction, values) if values else None
        number = revisions.commit(transaction, after, change, matrix_id)
        if values and kind == "cohort":
            cohorts.link_runs(transaction)
        is_told = any(sentence.endswith(f"({reason}).") for sentence in logged)
        details = f"Revision {number}.", *logged, "" if is_told else life_cycle.as_reason(reason)
        return Written(name, life_cycle.log_change(transaction, kind, verb, name, *details), tuple(notes))


def name_is_taken(revision: Revision) -> ConflictError:
    return ConflictError(
        f"A {revision.kind} named {revision.name!r} holds other values. Choose another name, "
        "add new samples to it with ",
        Option("append"),
        ", or correct a wrong file or unit with ",
        Option("replace"),
        ".",
    )


def _sheet_change(transaction: Transaction, before: Revision, after: Revision) -> str:
    if after.kind == "dataset":
        return "relabelled"
    drawn_on = {"platform", *(lab.donor_column(transaction, side.sheet.columns) for side in (before, after))}
    is_only_described = (
        drawn_on.isdisjoint(differences.changed_columns(before, after))
        and before.set_aside.keys() == after.set_aside.keys()
        and by_cell_type(before.measured).equals(by_cell_type(after.measured))
    )
    return revisions.DESCRIBED if is_only_described else "changed"


def _twin(transaction: Transaction, revision: Revision) -> str | None:
    """The dataset that has these values and has had this sheet."""
    same_values = datasets.records(transaction, matrices.c.content_hash == revision.values_hash)
    in_use = [name for name, dataset in same_values.items() if not dataset.retired]
    twin = revision.name if revision.name in same_values else next(iter(in_use), None)
    if twin is None:
        return None
    history = revisions.select(transaction, revisions.named("dataset", twin))
    if revision.sheet_hash not in [earlier.stored["sheet_hash"] for earlier in history]:
        raise ConflictError(
            f"These values are stored as {twin!r} with another sample sheet. Change that with ",
            Verb("dataset relabel", (twin,)),
            ".",
        )
    return twin


def _about_twin(twin: datasets.DatasetRecord, offered: Revision) -> tuple[str, ...]:
    notes = []
    if twin.retired:
        notes.append(Message("It is retired. Bring it back with ", Verb("dataset reinstate", (twin.name,)), "."))
    if offered.platform not in (None, twin.platform):
        edit = Verb("dataset edit", (twin.name,), (Option("platform", offered.platform),))
        notes.append(Message(f"Its platform is {twin.platform or 'not given'}. Change that with ", edit, "."))
    return tuple(notes)


def _already_stored(transaction: Transaction, revision: Revision, values: HashedExpression) -> tuple[str, ...]:
    """Builds count a sorted sample once, but evaluations would count a cohort's samples under each of its names."""
    if revision.kind != "cohort":
        return ()
    query = sa.select(sample_sets.c.name, matrices.c.id).select_from(revisions.EVERY_REVISION)
    others = transaction.rows(query.where(cohorts.IS_COHORT, revisions.IS_LATEST, sample_sets.c.name != revision.name))
    copies = stored_copies(transaction, values.expression.values, {other["id"] for other in others})
    notes = []
    for other in (other for other in others if other["id"] in copies):
        samples = list(dict.fromkeys(sample for sample, _ in copies[other["id"]]))
        which = "all of its samples" if len(samples) == len(revision.sheet) else listing(samples)
        notes.append(f"The values of {which} are already stored in the cohort {other['name']}, and would count twice.")
    return tuple(notes)

"""Reading bulk cohorts from the store, and knowing a run's input for one of them."""

from dataclasses import dataclass, replace

import pandas as pd
import sqlalchemy as sa

from cellbasis.core.expression import Cohort
from cellbasis.core.messages import ConflictError, Note, Weight
from cellbasis.ingest.sheets.merging import measurements_of
from cellbasis.registry.data import revisions
from cellbasis.registry.store.database import Transaction
from cellbasis.registry.store.lab import unknown
from cellbasis.registry.store.schema import matrices, run_records, sample_set_revisions, sample_sets

IS_COHORT = sample_sets.c.kind == "cohort"


@dataclass(frozen=True, eq=False, repr=False)
class CohortRecord(revisions.SetRecord):
    """A cohort as it is today.

    Attributes:
        unit: None if the values do not show it and nobody has said.
        measured: Whether it has measured proportions.
        revision: Counts the changes of its values, sheet and measurements, from 1.
        content_hash: Identifies all three.
    """

    measured: bool


def listed(transaction: Transaction) -> pd.DataFrame:
    return transaction.frame(sa.text("SELECT * FROM cohorts ORDER BY name"))


def summaries(transaction: Transaction) -> dict[str, CohortRecord]:
    """Every cohort, by name."""
    revised = sample_set_revisions.c
    own = revised.measured.is_not(None).label("measured"), revised.sheet_hash.label("content_hash")
    query = revisions.today("cohort", *own).order_by(sample_sets.c.name)
    return {row["name"]: CohortRecord(**row) for row in transaction.rows(query)}


def measured(transaction: Transaction) -> list[CohortRecord]:
    """Those in use that have measured proportions."""
    return [cohort for cohort in summaries(transaction).values() if cohort.measured and not cohort.retired]


def record(transaction: Transaction, name: str) -> CohortRecord:
    every = summaries(transaction)
    if name not in every:
        raise unknown("cohort", name, every)
    return every[name]


def load(transaction: Transaction, name: str, revision: int | None = None) -> Cohort:
    """A cohort as it is today, or at an earlier revision, without the samples that are set aside."""
    chosen = revisions.read(transaction, "cohort", name, revision)
    kept = chosen.sheet.index.difference(list(chosen.set_aside), sort=False)
    if kept.empty:
        raise ConflictError(f"The cohort {name} has no samples left: all are set aside or erased.")
    expression, measured = revisions.expression_of(transaction, chosen), chosen.measured
    notes = [Note("retired", "The cohort {cohort} is retired.", Weight.WARNING, cohort=name)] if chosen.retired else []
    if chosen.set_aside:
        notes.append(Note("set_aside", "Left out the samples that are set aside: {samples}.", samples=chosen.set_aside))
        expression, measured = expression.select(kept), measurements_of(measured, kept)
    return Cohort(replace(expression, notes=tuple(notes)), measured)


def link_runs(transaction: Transaction) -> None:
    """Give each run that has no stored cohort the one with its values, if there is one now."""
    stored = sa.select(matrices.c.content_hash).select_from(revisions.EVERY_REVISION).where(IS_COHORT).correlate(None)
    unlinked = (
        sa.select(run_records.c.id, run_records.c.cohort, matrices.c.content_hash)
        .join_from(run_records, matrices, matrices.c.id == run_records.c.matrix_id)
        .where(run_records.c.stored_cohort.is_(None), matrices.c.content_hash.in_(stored))
    )
    for run in transaction.rows(unlinked):
        cohort = holding(transaction, [run["content_hash"]], run["cohort"])
        transaction.update(run_records, {"id": run["id"]}, stored_cohort=cohort)


def holding(transaction: Transaction, hashes: list[str], name: str) -> str | None:
    """The cohort that has or had values of such a hash. Of several: the one called `name`, else the oldest in use."""
    query = (
        sa.select(sample_sets.c.name)
        .select_from(revisions.EVERY_REVISION)
        .where(IS_COHORT, matrices.c.content_hash.in_(hashes))
        .order_by(sample_sets.c.name != name, ~revisions.IS_LATEST, sample_sets.c.retired, sample_sets.c.id)
    )
    return next(iter(transaction.scalars(query)), None)

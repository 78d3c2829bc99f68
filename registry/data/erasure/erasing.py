"""Carrying an erasure out, on a new file that takes the store's place only when it is whole."""

from dataclasses import dataclass

import pandas as pd
import sqlalchemy as sa

from cellbasis.core.errors import StoreError, listing
from cellbasis.core.progress import Progress
from cellbasis.registry.data import expression_values, life_cycle
from cellbasis.registry.data.erasure import records
from cellbasis.registry.data.erasure.plan import Edit, Plan, make_plan
from cellbasis.registry.data.erasure.samples import SampleEdits
from cellbasis.registry.data.erasure.targets import Request
from cellbasis.registry.store import store_file
from cellbasis.registry.store.database import Database, Transaction
from cellbasis.registry.store.schema import dataset_summaries, sample_sets
from cellbasis.registry.store.verification import verify

COLUMNS = ["kind", "name", "n_samples", "effect"]


@dataclass(frozen=True, eq=False)
class Reach:
    """`touched` has a row for each record. `notes` name the samples only while they are not yet erased."""

    touched: pd.DataFrame
    notes: list[str]


def preview(database: Database, request: Request) -> Reach:
    with database.read() as transaction:
        plan = make_plan(transaction, request)
        edits = _edits(transaction, plan)
    found = [(place, sorted(plan.targets.names_in(place))) for place in plan.places]
    notes = [f"From {place.title}: {listing(samples, 20)}." for place, samples in found if samples]
    return Reach(_table(edits), [*notes, *plan.cautions()])


def erase(database: Database, request: Request, reason: str, progress: Progress) -> Reach:
    with database.read() as transaction:
        make_plan(transaction, request)  # a wrong name is refused before the slow steps
    # Erasing hashes and seals records afresh, which would hide any damage to them.
    if problems := verify(database, progress):
        raise StoreError(f"Nothing was erased, because the store is damaged ({problems[0]}). Restore a backup first.")
    progress("Erasing", 0, 1)
    with store_file.rewriting(database) as transaction:
        plan = make_plan(transaction, request)
        edits = _edits(transaction, plan)
        for edit in edits:
            if edit.apply:
                edit.apply()
        expression_values.delete_unused(transaction)
        transaction.connection.execute(dataset_summaries.delete())
        touched = _table(edits)
        touched["name"] = [plan.mentions.text(name, False) for name in touched["name"]]
        _log(transaction, plan, touched, plan.mentions.text(reason, True))
    progress("Erasing", 1, 1)
    return Reach(touched, plan.mentions.notes(plan.cautions(), False))


def _edits(transaction: Transaction, plan: Plan) -> list[Edit]:
    edits = list(SampleEdits(transaction, plan))
    for others in (records.of_bases, records.of_evaluations, records.of_jobs, records.of_names_and_log):
        edits += others(transaction, plan)
    return edits


def _table(edits: list[Edit]) -> pd.DataFrame:
    rows = pd.DataFrame([[getattr(edit, column) for column in COLUMNS] for edit in edits], columns=COLUMNS)
    by_record = rows.groupby(["kind", "name"], sort=False, as_index=False)
    return by_record.agg({"n_samples": "max", "effect": "; ".join})


def _log(transaction: Transaction, plan: Plan, touched: pd.DataFrame, reason: str) -> None:
    for place in (place for place in plan.places if place.history and plan.targets.names_in(place)):
        name = transaction.scalars(sa.select(sample_sets.c.name).filter_by(id=place.history[0].stored["set_id"]))[0]
        count = len(plan.targets.names_in(place))
        transaction.log(f"{place.kind} erase", name, f"Erased {count:,} sample{'s' * (count != 1)}.")
    reach = "; ".join(f"{kind} {listing(names, 20)}" for kind, names in touched.groupby("kind", sort=False)["name"])
    transaction.log("erase", "store", f"Touched {reach}. {life_cycle.as_reason(reason)}".strip())

"""A run's sample sheet as it is today, with the corrections that its cohort has had since."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd
import sqlalchemy as sa

from cellbasis.core.messages import (
    Note,
    NotFoundError,
    Weight,
    listing,
)
from cellbasis.registry.data import cohorts, revisions
from cellbasis.registry.data.revisions import Revision, filled_cells
from cellbasis.registry.store.database import Transaction
from cellbasis.registry.store.schema import run_records, sample_sets

Cells = dict[str, dict[str, str]]


@dataclass(frozen=True, eq=False)
class RunSheet:
    """`notes` is empty unless the sheet contradicts the one that the run recorded, or the run is out of date."""

    samples: pd.DataFrame
    notes: tuple[str, ...] = ()


def sheet_today(transaction: Transaction, run: int) -> RunSheet:
    """A run's sample sheet with the corrections that its cohort has had since."""
    found = sheets_today(transaction, [run] if 0 < run < 2**31 else [])
    if not found:
        raise NotFoundError(f"There is no run {run}.")
    return found[run]


def sheets_today(transaction: Transaction, runs: Iterable[int]) -> dict[int, RunSheet]:
    """Runs that recorded the same sheet of the same revision share one result, which must not be changed."""
    columns = run_records.c["id", "stored_cohort", "created_at", "sheet"]
    rows = transaction.rows(sa.select(*columns).where(run_records.c.id.in_([int(run) for run in runs])))
    histories = defaultdict(list)
    linked = sample_sets.c.name.in_({row["stored_cohort"] for row in rows} - {None})
    for revision in revisions.select(transaction, cohorts.IS_COHORT, linked):
        histories[revision.name].append(revision)
    sheets: dict[tuple[object, ...], RunSheet] = {}
    found = {}
    for row in rows:
        history = histories.get(row["stored_cohort"], [])
        earlier = [revision for revision in history if revision.stored["created_at"] <= row["created_at"]]
        key = (row["stored_cohort"], len(earlier), str(row["sheet"]))
        if key not in sheets:
            sheets[key] = _corrected(row["sheet"], earlier[-1] if earlier else None, history)
        found[row["id"]] = sheets[key]
    return found


def _corrected(document: dict[str, Any], then: Revision | None, history: Sequence[Revision]) -> RunSheet:
    recorded = revisions.sheet_from_document(document)
    index = recorded.index
    if not history:
        return RunSheet(recorded)
    latest = history[-1]
    recorded_cells, cohort_now = filled_cells(recorded), filled_cells(latest.sheet)
    cohort_then = filled_cells(then.sheet) if then else {}
    cells = {
        sample: _newest(given, cohort_then.get(sample, {}), cohort_now[sample]) if sample in cohort_now else given
        for sample, given in recorded_cells.items()
    }
    notes, name = [], latest.name
    if where := _contradicted(recorded_cells, cells):
        template = "Today's sheet of {cohort} is used. It differs from the one that the run recorded in {where}."
        notes.append(Note("sheet_changed", template, cohort=name, where=where))
    if where := _contradicted({sample: cohort_now[sample] for sample in cells if sample in cohort_now}, cells):
        template = "The sheet that was given with the run is used. It differs from that of {cohort} in {where}."
        notes.append(Note("own_sheet", template, cohort=name, where=where))
    if set_aside := [sample for sample in index if sample in latest.set_aside]:
        cells |= {sample: {} for sample in set_aside}
        template = "{cohort} has set aside {samples}, so no analysis by its sheet uses them."
        notes.append(Note("set_aside", template, cohort=name, samples=set_aside))
    if _first_file(history, then or history[0]) != _first_file(history, latest):
        template = "The values of {cohort} have been replaced since this run. Estimate it again."
        notes.append(Note("values_replaced", template, Weight.WARNING, cohort=name))
    filled = {column for row in cells.values() for column in row}
    columns = [column for column in dict.fromkeys([*recorded, *latest.sheet]) if column in filled]
    rows = [[row.get(column) for column in columns] for row in cells.values()]
    return RunSheet(pd.DataFrame(rows, index, columns, dtype=str), tuple(notes))


def _newest(recorded: dict[str, str], then: dict[str, str], now: dict[str, str]) -> dict[str, str]:
    """The cohort's cells, except where the run was given another value and the cohort's has not changed since."""
    return now | {column: cell for column, cell in recorded.items() if then.get(column) == now.get(column)}


def _first_file(history: Sequence[Revision], revision: Revision) -> str:
    """The hash of the values that this revision's grew from by appending."""
    first = next(other for other in history if other.values_hash == revision.values_hash)
    is_appended = first.stored["change"] == "appended to"
    return _first_file(history, history[first.number - 2]) if is_appended else first.values_hash


def _contradicted(before: Cells, after: Cells) -> str:
    counts: dict[str, int] = defaultdict(int)
    for sample, cells in before.items():
        for column, cell in cells.items():
            counts[column] += after[sample].get(column) != cell
    return listing(f"{column} ({count:,} of {len(before):,} samples)" for column, count in counts.items() if count)

"""Runs and their estimates, across the whole history. A run that cannot answer is named, never just left out."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import sqlalchemy as sa

from cellbasis.core.celltypes import CellTypeTree
from cellbasis.core.errors import InputError, listing
from cellbasis.core.records import Record
from cellbasis.registry.data import run_sheets
from cellbasis.registry.runs.filters import DONOR, RunFilter, comparable, find_column
from cellbasis.registry.runs.type_sums import Positions, RunLayout, layouts
from cellbasis.registry.store import lab
from cellbasis.registry.store.database import Transaction
from cellbasis.registry.store.schema import run_records

LISTED = ("cohort", "basis", "version", "method", "protocol", "n_samples", "created_at", "created_by", "stored_cohort")
NAMED_RUNS = 20

Unanswered = dict[int, str]
"""Why each run cannot answer, as words that follow "because"."""

ESTIMATES = """
    SELECT r.id AS run_id, r.cohort, s.sample, r.basis, r.version, r.method, w.cell_type,
        list_sum(list_select(s.proportions, w.positions)) AS proportion, s.fit_flags
    FROM wanted w JOIN run_records r ON r.id = w.run_id JOIN run_samples s ON s.run_id = w.run_id
    WHERE $sample IS NULL OR lower(s.sample) = lower($sample)
    ORDER BY r.id, s.sample, w.cell_type"""
WANTED = pa.schema({"run_id": pa.int32(), "cell_type": pa.string(), "positions": pa.list_(pa.int64())})


@dataclass(frozen=True, eq=False, repr=False)
class SearchChoices(Record):
    """What the history can be searched by.

    Attributes:
        cohorts: The runs' names, and their stored cohorts'.
        bases: The matrices that runs used.
        methods: The methods that they used.
        cell_types: Every type that some run can answer for.
        donors: Those in the runs' sample sheets.
        columns: Each column of those sheets, with its values.
    """

    cohorts: list[str]
    bases: list[str]
    methods: list[str]
    cell_types: list[str]
    donors: list[str]
    columns: dict[str, list[str]]


def find(transaction: Transaction, wanted: RunFilter) -> pd.DataFrame:
    """Runs, oldest first. With `where`, those in which some sample matches."""
    query = sa.select(run_records.c.id.label("run_id"), *run_records.c[LISTED]).where(*wanted.conditions(transaction))
    found = transaction.frame(query.order_by(run_records.c.id)).astype({"version": "Int64"})
    if not wanted.where:
        return _explained(found, {})
    samples, unanswered = _matching_samples(transaction, found["run_id"].tolist(), wanted, ())
    return _explained(found[found["run_id"].isin(samples["run_id"])], unanswered)


def estimates(
    transaction: Transaction, wanted: RunFilter, cell_type: str | None, columns: Sequence[str]
) -> pd.DataFrame:
    """A row per run, sample and cell type, with these `columns` of the sheets."""
    runs = set(transaction.scalars(sa.select(run_records.c.id).where(*wanted.conditions(transaction))))
    unanswered: Unanswered = {}
    samples, notes = None, []
    if wanted.where or columns:
        samples, unanswered = _matching_samples(transaction, sorted(runs), wanted, columns)
        runs, notes = set(samples["run_id"]), samples.attrs.pop("notes")
    tree, rows = lab.tree(transaction), []
    for layout in layouts(transaction):
        chosen = runs.intersection(layout.runs)
        if not chosen:
            continue
        positions = layout.renamed(tree) if cell_type is None else _positions_of(cell_type, layout, tree)
        for run in chosen:
            rows += [(run, name, [position + 1 for position in summed]) for name, summed in positions.items()]
            if not positions:
                unanswered[run] = f"the cell types estimated there do not make up {cell_type}"
    wanted_rows = pa.Table.from_pylist([dict(zip(WANTED.names, row, strict=True)) for row in rows], WANTED)
    transaction.duckdb.register("wanted", wanted_rows)
    sample = wanted.sample and wanted.sample.strip()
    found = transaction.duckdb.sql(ESTIMATES, params={"sample": sample}).to_arrow_table().to_pandas()
    transaction.duckdb.unregister("wanted")
    if samples is not None:
        found = found.merge(samples, on=["run_id", "sample"], suffixes=("", " (sheet)"))
    return _explained(found.astype({"run_id": np.int64, "version": "Int64"}), unanswered, notes)


def has_column(transaction: Transaction, name: str) -> bool:
    """Whether some run has a column of that name."""
    columns = transaction.scalars(sa.select(sa.func.unnest(run_records.c.cell_types)).distinct())
    return name.casefold() in map(str.casefold, columns)


def choices(transaction: Transaction) -> SearchChoices:
    runs, tree = find(transaction, RunFilter()), lab.tree(transaction)
    answerable = {name for layout in layouts(transaction) for name in layout.totals(tree)}
    preferred = lab.preferred_donor_column(transaction)
    sheets = {id(sheet): sheet.samples for sheet in run_sheets.today_of(transaction, runs["run_id"]).values()}
    donors: set[str] = set()
    columns: dict[str, set[str]] = {}
    for sheet in sheets.values():
        for column in sheet:
            columns.setdefault(column, set()).update(sheet[column].dropna())
        if column := find_column(sheet, DONOR, preferred):
            donors.update(sheet[column].dropna())
    return SearchChoices(
        cohorts=sorted({*runs["cohort"], *runs["stored_cohort"].dropna()}),
        bases=sorted(set(runs["basis"])),
        methods=sorted(set(runs["method"])),
        cell_types=[name for name in tree.types if name in answerable] + sorted(answerable - tree.types.keys()),
        donors=sorted(donors),
        columns={column: sorted(values) for column, values in sorted(columns.items())},
    )


def _positions_of(cell_type: str, layout: RunLayout, tree: CellTypeTree) -> Positions:
    if summed := layout.totals(tree).get(cell_type):
        return {cell_type: summed}
    names = {position: name for name, summed in layout.renamed(tree).items() for position in summed}
    columns = enumerate(layout.columns)
    return {names[at]: [at] for at, column in columns if column.casefold() == cell_type.casefold()}


def _matching_samples(
    transaction: Transaction, runs: Sequence[int], wanted: RunFilter, shown: Sequence[str]
) -> tuple[pd.DataFrame, Unanswered]:
    """`run_id`, `sample` and the `shown` columns of the samples that pass `where`, by today's sheets."""
    preferred = lab.preferred_donor_column(transaction)
    allowed = {name: {comparable(value, name) for value in values} for name, values in wanted.where.items()}
    notes: list[str] = []
    rows, unanswered, seen = [], {}, set()
    for run, sheet in run_sheets.today_of(transaction, runs).items():
        columns = {name: find_column(sheet.samples, name, preferred) for name in (*allowed, *shown)}
        seen.update(sheet.samples.columns)
        if missing := [name for name in allowed if columns[name] is None]:
            unanswered[run] = f"the sample sheet there has no column {listing(missing)}"
            continue
        blank = [None] * len(sheet.samples)
        cells = {name: blank if column is None else sheet.samples[column].tolist() for name, column in columns.items()}
        matching = [
            (run, sample, *(cells[name][row] for name in shown))
            for row, sample in enumerate(sheet.samples.index.tolist())
            if all(comparable(cells[name][row], name) in values for name, values in allowed.items())
        ]
        rows += matching
        notes += sheet.notes
    if unanswered and len(unanswered) == len(runs) and allowed.keys() != {DONOR}:
        raise InputError(
            f"No sheet of these runs has {listing(allowed)}. Their columns: {listing(sorted(seen), 20) or 'none'}."
        )
    headers = [f"{name} (sheet)" if name in ("run_id", "sample") else name for name in shown]
    samples = pd.DataFrame(rows, columns=["run_id", "sample", *headers])
    samples = samples.astype({"run_id": np.int32, "sample": str})
    samples.attrs["notes"] = list(dict.fromkeys(notes))
    return samples, unanswered


def _explained(table: pd.DataFrame, unanswered: Unanswered, notes: Sequence[str] = ()) -> pd.DataFrame:
    by_reason: dict[str, list[int]] = {}
    for run, reason in sorted(unanswered.items()):
        by_reason.setdefault(reason, []).append(run)
    left_out = [
        f"{'Run' if len(runs) == 1 else 'Runs'} {listing(runs, NAMED_RUNS)} cannot answer, because {reason}."
        for reason, runs in by_reason.items()
    ]
    table = table.reset_index(drop=True)
    table.attrs = {"notes": [*left_out, *notes], "unanswered": dict(sorted(unanswered.items()))}
    return table

"""Runs and their estimates, across the whole history. A run that cannot answer is named, never just left out."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import sqlalchemy as sa

from cellbasis.analysis.studies.sheet import column_name, values_by_column
from cellbasis.core.celltypes import CellTypeTree
from cellbasis.core.donors import donor_by_name, donor_column, time_column
from cellbasis.core.keywords import as_texts
from cellbasis.core.messages import InputError, Note, NotFoundError, Verb, Weight, listing
from cellbasis.core.records import Record
from cellbasis.registry.data import datasets, expression_values, revisions
from cellbasis.registry.data.cohorts import IS_COHORT
from cellbasis.registry.data.copies import stored_copies
from cellbasis.registry.runs.runs import Positions, RunLayout, layouts
from cellbasis.registry.runs.sheets import RunSheet, sheets_today
from cellbasis.registry.store import lab
from cellbasis.registry.store.database import Transaction
from cellbasis.registry.store.schema import MADE, REMARKS, bases, run_records, run_samples
from cellbasis.registry.versions import versions

LISTED = ("cohort", "basis", "version", "method", "protocol", "n_samples", *MADE, "stored_cohort", *REMARKS)

RunFilter = Mapping[str, Any]
"""The keywords by which `store.runs` chooses runs."""
Unanswered = dict[int, str]
"""Why each run cannot answer, as words that follow "because"."""

ESTIMATES = """
    SELECT r.id AS run_id, r.cohort, s.sample, r.basis, r.version, r.method, w.cell_type,
        list_sum(list_select(s.proportions, w.positions)) AS proportion, s.fit_flags
    FROM wanted w JOIN run_records r ON r.id = w.run_id JOIN run_samples s ON s.run_id = w.run_id
    WHERE $sample IS NULL OR lower(s.sample) = lower($sample)
    ORDER BY r.id, s.sample, w.cell_type"""
WANTED = pa.schema({"run_id": pa.int32(), "cell_type": pa.string(), "positions": pa.list_(pa.int64())})


DONOR, TIME = "donor", "time"
"""Each stands for whichever column of a sheet names that."""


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
    query = sa.select(run_records.c.id.label("run_id"), *run_records.c[LISTED]).order_by(run_records.c.id)
    found = transaction.frame(query.where(*_conditions(transaction, wanted))).astype({"version": "Int64"})
    if not _sheet_values(wanted):
        return _explained(found, {})
    samples, unanswered = _matching_samples(transaction, found["run_id"].tolist(), wanted, ())
    return _explained(found[found["run_id"].isin(samples["run_id"])], unanswered)


def estimates(
    transaction: Transaction, wanted: RunFilter, cell_type: str | None, columns: Sequence[str]
) -> pd.DataFrame:
    """A row per run, sample and cell type, with these `columns` of the sheets. Identical runs count once."""
    query = sa.select(*run_records.c["id", "matrix_id", "basis_id", "result_hash"]).order_by(run_records.c.id)
    outcomes = {
        row.pop("id"): tuple(row.values()) for row in transaction.rows(query.where(*_conditions(transaction, wanted)))
    }
    runs = set(outcomes)
    unanswered: Unanswered = {}
    samples, notes = None, []
    if _sheet_values(wanted) or columns:
        samples, unanswered = _matching_samples(transaction, sorted(runs), wanted, columns)
        runs, notes = set(samples["run_id"]), samples.attrs.pop("notes")
    firsts = {outcomes[run]: run for run in sorted(runs, reverse=True)}
    if repeats := sorted(runs - set(firsts.values())):
        notes.append(Note("repeats", "Counted once, as the same as an earlier one: run {runs:20}.", runs=repeats))
    runs -= set(repeats)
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
    sample = wanted.get("sample") and wanted["sample"].strip()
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
    runs, tree = find(transaction, {}), lab.tree(transaction)
    answerable = {name for layout in layouts(transaction) for name in layout.totals(tree)}
    preferred = lab.preferred_donor_column(transaction)
    sheets = {id(sheet): sheet.samples for sheet in sheets_today(transaction, runs["run_id"]).values()}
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


def _conditions(transaction: Transaction, wanted: RunFilter) -> Iterator[sa.ColumnElement[bool]]:
    """All but those that need the sheets."""
    run = run_records.c
    names = [run.cohort, run.stored_cohort, sa.func.json_extract_string(run.details, "$.input")]
    if not wanted.get("retracted"):
        yield run.retracted.is_(None)
    if (since := wanted.get("since")) is not None:
        yield run.created_at >= _moment(since)
    if (until := wanted.get("until")) is not None:
        yield run.created_at < _moment(until, days_on=1)
    if (cohort := wanted.get("cohort")) is not None:
        files = [sa.func.split_part(name, "/", -1) for name in names]
        yield sa.or_(*(is_named(name, cohort) for name in (*names, *files)))
    if (sample := wanted.get("sample")) is not None:
        yield _has_sample(is_named(run_samples.c.sample, sample))
    if (basis := wanted.get("basis")) is not None:
        yield _used_basis(transaction, basis)
    if (method := wanted.get("method")) is not None:
        yield is_named(run.method, method)
    if (dataset := wanted.get("dataset")) is not None:
        yield _rests_on(transaction, dataset)
    ref = sa.func.concat(run.basis, "@", run.version)
    for word in (wanted.get("search") or "").split():
        mentions = [_contains(name, word) for name in (*names, ref, run.method, run.created_by, run.label)]
        yield sa.or_(*mentions, _has_sample(_contains(run_samples.c.sample, word)))


def _sheet_values(wanted: RunFilter) -> Mapping[str, Sequence[str]]:
    """A sample must have one of the values in each of these columns."""
    return values_by_column([*as_texts({DONOR: wanted.get("donor") or ()}), *as_texts(wanted.get("where"))])


def _moment(when: str | date, days_on: int = 0) -> datetime:
    """A time in UTC. A date stands for its start, moved on by `days_on`."""
    text = when if isinstance(when, str) else when.isoformat()
    try:
        if len(text) <= len("2026-12-31"):
            return datetime.combine(date.fromisoformat(text), time()) + timedelta(days_on)
        exact = datetime.fromisoformat(text)
        return exact.astimezone(UTC).replace(tzinfo=None) if exact.tzinfo else exact
    except (ValueError, OverflowError):
        raise InputError(f"{text!r} is not a date. Write it as 2026-03-31 or 2026-03-31T14:00.") from None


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
    allowed = {name: {comparable(value, name) for value in values} for name, values in _sheet_values(wanted).items()}
    notes: list[str] = []
    rows, unanswered, seen = [], {}, set()
    sheets = sheets_today(transaction, runs)
    if DONOR in allowed:
        sheets |= _borrowed_sheets(transaction, sheets, allowed[DONOR], preferred)
    for run, sheet in sheets.items():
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


def _borrowed_sheets(
    transaction: Transaction, sheets: Mapping[int, RunSheet], donors: set[str | float], preferred: str | None
) -> dict[int, RunSheet]:
    """For runs whose sheets name no donors: the rows of these donors' samples, which are known by their values."""
    unnamed = [run for run, sheet in sheets.items() if not find_column(sheet.samples, DONOR, preferred)]
    if not unnamed:
        return {}
    tables = {row["id"]: row["matrix_id"] for row in transaction.rows(sa.select(*run_records.c["id", "matrix_id"]))}
    sources = {
        tables[run]: sheet.samples for run, sheet in sheets_today(transaction, tables).items() if sheet.samples.shape[1]
    }
    sources |= {revision.stored["matrix_id"]: revision.sheet for revision in revisions.select(transaction, IS_COHORT)}
    rows: dict[int, dict[str, pd.Series]] = defaultdict(dict)
    for table, sheet in sources.items():
        if column := find_column(sheet, DONOR, preferred):
            theirs = sheet.rename(columns={column: DONOR})[
                [comparable(cell, DONOR) in donors for cell in sheet[column]]
            ]
            rows[table] |= dict(theirs.iterrows())
            if len(theirs) and (others := {tables[run] for run in unnamed} - {table}):
                values = expression_values.load(transaction, table).values[theirs.index]
                for other, pairs in stored_copies(transaction, values, others).items():
                    rows[other] |= {copy: theirs.loc[sample] for sample, copy, _ in pairs}
    return {
        run: RunSheet(sheets[run].samples.combine_first(pd.DataFrame(rows[tables[run]]).T))
        for run in unnamed
        if rows[tables[run]]
    }


def _explained(table: pd.DataFrame, unanswered: Unanswered, notes: Sequence[str] = ()) -> pd.DataFrame:
    by_reason = defaultdict(list)
    for run, reason in sorted(unanswered.items()):
        by_reason[reason].append(run)
    template = "{runs:Run|Runs} {runs:20} cannot answer, because {why}."
    left_out = [Note("unanswered", template, Weight.WARNING, runs=runs, why=why) for why, runs in by_reason.items()]
    table = table.reset_index(drop=True)
    table.attrs = {"notes": [*left_out, *notes], "unanswered": dict(sorted(unanswered.items()))}
    return table


def is_named(column: sa.ColumnElement[Any], name: str) -> sa.ColumnElement[bool]:
    return sa.func.lower(column) == sa.func.lower(name.strip())


def find_column(sheet: pd.DataFrame, name: str, preferred_donor: str | None) -> str | None:
    """The sheet's own spelling of a column's name."""
    if name.casefold() == DONOR:
        return donor_column(sheet.columns, preferred_donor) or donor_by_name(sheet.columns)
    return column_name(sheet, name) or (time_column(sheet.columns) if name == TIME else None)


def comparable(cell: object, column: str) -> str | float:
    """Day 7 is day 7.0, but donor 01 is not donor 1."""
    text = str(cell).strip().casefold()
    if column.casefold() != DONOR and any(map(str.isdigit, text)) and "_" not in text:
        with suppress(ValueError):
            return float(text)
    return text


def _contains(column: sa.ColumnElement[Any], word: str) -> sa.ColumnElement[bool]:
    return sa.func.strpos(sa.func.lower(column), sa.func.lower(word)) > 0


def _has_sample(condition: sa.ColumnElement[bool]) -> sa.ColumnElement[bool]:
    return run_records.c.id.in_(sa.select(run_samples.c.run_id).where(condition))


def _used_basis(transaction: Transaction, ref: str) -> sa.ColumnElement[bool]:
    name, at, pointer = ref.strip().partition("@")
    if not at:
        return is_named(run_records.c.basis, name)
    stored = _spelling(name, versions.names(transaction)) or name
    version = versions.resolve(transaction, f"{stored}@{pointer}")
    return sa.and_(run_records.c.basis == version.name, run_records.c.version == version.number)


def _rests_on(transaction: Transaction, dataset: str) -> sa.ColumnElement[bool]:
    """By the matrix's content, so that an exported copy counts too."""
    known = list(datasets.records(transaction))
    if (name := _spelling(dataset.strip(), known)) is None:
        raise NotFoundError(
            f"There is no dataset {dataset!r}. The store has {listing(known, 10) or 'none'}; see ",
            Verb("dataset list"),
            ".",
        )
    every = versions.history(transaction)
    hashes = {version.content_hash for version in every if ("dataset", name) in versions.drawn_on(transaction, version)}
    return run_records.c.basis_id.in_(sa.select(bases.c.id).where(bases.c.content_hash.in_(hashes)))


def _spelling(name: str, known: Sequence[str]) -> str | None:
    return name if name in known else next((other for other in known if other.casefold() == name.casefold()), None)

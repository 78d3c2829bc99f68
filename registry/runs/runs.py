"""Deconvolution runs on record: the input, the matrix, the settings and the result."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from datetime import datetime
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import sqlalchemy as sa

from cellbasis.core.basis import Basis
from cellbasis.core.documents import table_from_document, table_to_document
from cellbasis.core.errors import NotFoundError
from cellbasis.core.expression import Expression
from cellbasis.core.hashing import hash_document, hash_matrix
from cellbasis.core.results import Deconvolution, Settings
from cellbasis.registry.data import cohorts, expression_values
from cellbasis.registry.store import schema
from cellbasis.registry.store.database import Database, Transaction
from cellbasis.registry.store.schema import run_records, run_samples
from cellbasis.registry.store.software import software
from cellbasis.registry.versions import bases, versions

FIT_NUMBERS = ["fit_r", "fit_rmse", "fit_p"]
BOUNDS = ["low", "high"]
LISTED = ["run_id", "cohort", "basis", "version", "method", "protocol", "n_samples", "created_at", "created_by"]
RUNS_VIEW = sa.table("runs", *map(sa.column, LISTED))
ESTIMATED = ["run_id", "cohort", "sample", "basis", "version", "method", "cell_type", "proportion"]
ESTIMATES_VIEW = sa.table("estimates", *map(sa.column, ESTIMATED))


@dataclass(frozen=True)
class RunFilter:
    """Which runs to find. `until` is exclusive, and times are UTC."""

    cohort: str | None = None
    sample: str | None = None
    basis: str | None = None
    version: int | None = None
    method: str | None = None
    since: datetime | None = None
    until: datetime | None = None

    def conditions(self) -> list[sa.ColumnElement[bool]]:
        run = RUNS_VIEW.c
        equal = {name: getattr(self, name) for name in ("cohort", "basis", "version", "method")}
        conditions = [run[name] == value for name, value in equal.items() if value is not None]
        if self.sample is not None:
            conditions.append(run.run_id.in_(sa.select(run_samples.c.run_id).filter_by(sample=self.sample)))
        if self.since:
            conditions.append(run.created_at >= self.since)
        if self.until:
            conditions.append(run.created_at < self.until)
        return conditions


def result_hash(result: Deconvolution) -> str:
    numbers = [result.proportions, result.coefficients, result.fit[FIT_NUMBERS]]
    return hash_document([*map(hash_matrix, numbers), result.fit["fit_flags"].tolist()])


def record(
    database: Database, expression: Expression, basis: Basis, result: Deconvolution, *, named: bool = True
) -> Deconvolution:
    """Store a result under the cohort, basis and version that its provenance names, and give it back with its id.

    Unless the user `named` it, a run whose values are a stored cohort's takes that cohort's name.
    """
    stored_input, stored_basis = expression_values.HashedExpression.of(expression), bases.HashedBasis.of(basis)
    rows, digest = _sample_rows(result), result_hash(result)
    details = {
        "columns": result.coefficients.columns.tolist(),
        "coverage": table_to_document(result.coverage),
        "gene_factors": result.gene_factors,
        "notes": list(result.notes),
    }
    cohort, name, version = (result.provenance[part] for part in ("cohort", "basis", "version"))
    with database.write() as transaction:
        number = transaction.next_number(run_records.c.id)
        held = versions.pinned(transaction, result.basis_ref, stored_basis) if version else None
        transaction.insert(
            run_records,
            id=number,
            cohort=cohort,
            matrix_id=expression_values.save(transaction, stored_input),
            platform=expression.platform,
            sheet=table_to_document(expression.samples),
            basis=name,
            version=version,
            basis_id=held.basis_id if held else bases.save(transaction, stored_basis),
            method=result.settings.method,
            protocol=result.settings.protocol,
            settings=asdict(result.settings),
            n_samples=len(rows),
            cell_types=result.proportions.columns.tolist(),
            absolute=bool(result.absolute),
            details=details,
            result_hash=digest,
            software=software(),
        )
        transaction.append(run_samples, rows.append_column("run_id", pa.array(np.full(len(rows), number))))
        transaction.log("deconvolve", f"run {number}", f"{cohort} with {result.basis_ref}")
    return replace(result, provenance={"run_id": number, **result.provenance})


def find(transaction: Transaction, wanted: RunFilter) -> pd.DataFrame:
    query = sa.select(RUNS_VIEW).where(*wanted.conditions()).order_by(RUNS_VIEW.c.run_id)
    return transaction.frame(query).astype({"version": "Int64"})


def estimates(transaction: Transaction, wanted: RunFilter, cell_type: str | None, donor: str | None) -> pd.DataFrame:
    """Estimates across runs, one per row. A donor is a value of the sample sheet's `donor` column."""
    view = ESTIMATES_VIEW
    chosen = sa.select(RUNS_VIEW.c.run_id).where(*wanted.conditions())
    query = sa.select(view).where(view.c.run_id.in_(chosen)).order_by(view.c.run_id, view.c.sample, view.c.cell_type)
    for column, value in ((view.c.sample, wanted.sample), (view.c.cell_type, cell_type)):
        if value is not None:
            query = query.where(column == value)
    if donor is None:
        return transaction.frame(query).astype({"version": "Int64"})
    pairs = []
    for run in transaction.rows(
        sa.select(*run_records.c["id", "cohort", "matrix_id", "sheet"]).where(run_records.c.id.in_(chosen))
    ):
        if "donor" in (samples := _sheet(transaction, run)):
            pairs += [(run["id"], sample) for sample in samples.index[samples["donor"] == donor]]
    found = transaction.frame(query.where(view.c.sample.in_({sample for _, sample in pairs})))
    theirs = pd.MultiIndex.from_frame(found[["run_id", "sample"]]).isin(pairs) if pairs else []
    return found.loc[theirs].reset_index(drop=True).astype({"version": "Int64"})


def row(transaction: Transaction, number: int) -> dict[str, Any]:
    basis_hash = sa.select(schema.bases.c.content_hash).filter_by(id=run_records.c.basis_id).label("basis_hash")
    held = transaction.first(sa.select(run_records, basis_hash).filter_by(id=number)) if 0 < number < 2**31 else None
    if held is None:
        raise NotFoundError(f"There is no run {number}. See `cellbasis runs list`.")
    return held


def summary(transaction: Transaction, number: int) -> dict[str, Any]:
    """A run's row of the `runs` view, with its settings parsed."""
    held = row(transaction, number)
    listed = transaction.rows(sa.text("SELECT * FROM runs WHERE run_id = :id").bindparams(id=number))[0]
    return listed | {"settings": held["settings"], "result_hash": held["result_hash"]}


def load_result(transaction: Transaction, number: int) -> Deconvolution:
    held = row(transaction, number)
    details, cell_types = held["details"], held["cell_types"]
    query = f"SELECT * FROM run_samples WHERE run_id = {number:d} ORDER BY position"
    rows = transaction.duckdb.sql(query).to_arrow_table()
    samples = pd.Index(rows["sample"].to_pylist(), name="sample")

    def table(part: str, columns: Sequence[str]) -> pd.DataFrame:
        return pd.DataFrame(expression_values.stacked(rows[part].combine_chunks(), len(columns)), samples, columns)

    intervals = None
    if not rows["low"].null_count:
        bounds = {bound: table(bound, cell_types).rename_axis(columns="cell_type").stack() for bound in BOUNDS}
        intervals = pd.DataFrame(bounds).reset_index()
    return Deconvolution(
        coefficients=table("coefficients", details["columns"]),
        proportions=table("proportions", cell_types),
        absolute=held["absolute"],
        fit=rows.select([*FIT_NUMBERS, "fit_flags"]).to_pandas().set_axis(samples),
        coverage=table_from_document(details["coverage"]),
        settings=Settings(**held["settings"]),
        intervals=intervals,
        gene_factors=details["gene_factors"],
        notes=tuple(details["notes"]),
        provenance={"run_id": number} | {part: held[part] for part in ("cohort", "basis", "version", "basis_hash")},
    )


def load_input(transaction: Transaction, number: int) -> Expression:
    held = row(transaction, number)
    samples = table_from_document(held["sheet"])
    return expression_values.load(transaction, held["matrix_id"], samples=samples, platform=held["platform"])


def load_basis(transaction: Transaction, number: int) -> Basis:
    return bases.load(transaction, row(transaction, number)["basis_id"])


def sheet(transaction: Transaction, number: int) -> pd.DataFrame:
    """The sheet that the run had, filled out from today's sheet of the cohort that it ran on."""
    return _sheet(transaction, row(transaction, number))


def _sheet(transaction: Transaction, held: dict[str, Any]) -> pd.DataFrame:
    own, cohort = table_from_document(held["sheet"]), cohorts.latest(transaction, held["cohort"])
    if cohort is None or cohort["matrix_id"] != held["matrix_id"]:
        return own
    return own.combine_first(table_from_document(cohort["sheet"])).loc[own.index]


def _sample_rows(result: Deconvolution) -> pa.Table:
    tables = {"proportions": result.proportions, "coefficients": result.coefficients}
    if result.intervals is not None:
        for bound in BOUNDS:
            wide = result.intervals.pivot(index="sample", columns="cell_type", values=bound)
            tables[bound] = wide.reindex_like(result.proportions)
    return pa.table(
        {"position": np.arange(len(result.fit)), "sample": result.fit.index.tolist()}
        | {
            part: expression_values.list_column(table.to_numpy(float), nan_is_null=True)
            for part, table in tables.items()
        }
        | {part: pa.array(result.fit[part], from_pandas=True) for part in result.fit.columns}
    )

"""Deconvolution runs on record: the input with its sheet, the matrix, the settings and the result.

A run's layout says which of its columns add up to each cell type of the tree, so that one question suits every matrix.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import sqlalchemy as sa

from cellbasis.analysis.evaluation.matching import column_types, makes_up
from cellbasis.core.basis import Basis
from cellbasis.core.celltypes import CellTypeTree
from cellbasis.core.documents import table_from_document, table_to_document
from cellbasis.core.expression import Expression
from cellbasis.core.flags import UNMEASURED
from cellbasis.core.hashing import hash_document, hash_matrix
from cellbasis.core.messages import (
    Message,
    Note,
    NotFoundError,
    Verb,
    Weight,
    notes_from_document,
    notes_to_document,
)
from cellbasis.core.results import Deconvolution, Settings
from cellbasis.registry import software
from cellbasis.registry.data import cohorts, expression_values
from cellbasis.registry.data.erasure import marks
from cellbasis.registry.store import lab, schema
from cellbasis.registry.store.database import Database, Transaction
from cellbasis.registry.store.schema import run_records, run_samples
from cellbasis.registry.versions import versions

FIT_NUMBERS = ["fit_r", "fit_rmse", "fit_p"]
BOUNDS = ["low", "high"]
Positions = dict[str, list[int]]
"""The columns to add up for each cell type, counted from 0."""


def result_hash(result: Deconvolution) -> str:
    numbers = [result.proportions, result.coefficients, result.fit[FIT_NUMBERS]]
    return hash_document(
        [*map(hash_matrix, numbers), *(result.fit[name].tolist() for name in result.fit.columns.drop(FIT_NUMBERS))]
    )


def hashes(transaction: Transaction, number: int) -> dict[str, str]:
    """What a run's record must say of its stored rows."""
    query = "SELECT low, high FROM run_samples WHERE run_id = ? ORDER BY position"
    intervals = hash_document(transaction.duckdb.execute(query, [number]).fetchall())
    return {"result_hash": result_hash(load_result(transaction, number)), "intervals_hash": intervals}


def record(
    database: Database, expression: Expression, basis: Basis, result: Deconvolution, *, named: bool = True
) -> Deconvolution:
    """Store a result under the cohort, basis and version that its provenance names, and give it back with its id.

    Unless the user `named` it, a run whose values are a stored cohort's takes that cohort's name.
    """
    stored_input, stored_basis = expression_values.HashedExpression.of(expression), versions.HashedBasis.of(basis)
    rows, digest = _sample_rows(result), result_hash(result)
    bounds = [[row.get(bound) for bound in BOUNDS] for row in rows.to_pylist()]
    details: dict[str, Any] = {
        "columns": result.coefficients.columns.tolist(),
        "coverage": table_to_document(result.coverage),
        "gene_factors": result.gene_factors,
    }
    cohort, name, version = (result.provenance[part] for part in ("cohort", "basis", "version"))
    with database.write() as transaction:
        known_as = [stored_input.content_hash, expression.values.attrs.get(expression_values.READ_FROM, "")]
        stored_cohort = cohorts.holding(transaction, known_as, cohort)
        if stored_cohort is None:
            marks.refuse_return(
                transaction, expression.values, Message("Take them out of the table, and run it again.")
            )
        details["notes"] = notes_to_document(marks.cleaned(transaction, result.notes, expression.samples))
        if stored_cohort not in (None, cohort) and not named:
            details["input"], cohort = cohort, stored_cohort
        matrix_id = expression_values.save(transaction, stored_input)
        namesakes = sa.select(run_records.c.id).filter_by(cohort=cohort).where(run_records.c.matrix_id != matrix_id)
        if not (named or stored_cohort) and transaction.first(namesakes):
            details["input"], cohort = cohort, f"{cohort} ({len(rows):,} samples from {result.fit.index[0]})"
        pinned = versions.pinned(transaction, result.basis_ref, stored_basis) if version else None
        number = insert(
            transaction,
            rows,
            cohort=cohort,
            stored_cohort=stored_cohort,
            matrix_id=matrix_id,
            platform=expression.platform,
            sheet=table_to_document(expression.samples),
            basis=name,
            version=version,
            basis_id=pinned.basis_id if pinned else versions.save_basis(transaction, stored_basis),
            method=result.settings.method,
            protocol=result.settings.protocol,
            settings=asdict(result.settings),
            n_samples=len(rows),
            cell_types=result.proportions.columns.tolist(),
            absolute=bool(result.absolute),
            details=details,
            result_hash=digest,
            intervals_hash=hash_document(bounds),
            software=software(),
        )
        list_new_layouts(transaction)
        said = Note("run", "{input} with {basis}", input=cohort, basis=result.basis_ref)
        transaction.log("deconvolve", f"run {number}", said)
    return replace(result, provenance={"run_id": number, **result.provenance, "cohort": cohort})


def insert(transaction: Transaction, samples: pa.Table, **row: Any) -> int:
    """Add a run under the next number, which is never that of an erased one."""
    number = max(map(transaction.next_number, (run_records.c.id, schema.erased_runs.c.id)))
    transaction.insert(run_records, **row | {"id": number})
    transaction.append(run_samples, samples.append_column("run_id", pa.array(np.full(len(samples), number))))
    return number


def row(transaction: Transaction, number: int) -> dict[str, Any]:
    stored = transaction.numbered(run_records, number)
    if stored is None:
        if transaction.numbered(schema.erased_runs, number):
            raise NotFoundError(f"Run {number} is gone, because all of its samples were erased.")
        raise NotFoundError(f"There is no run {number}. See ", Verb("runs list"), ".")
    basis_hash = sa.select(schema.bases.c.content_hash.label("basis_hash")).filter_by(id=stored["basis_id"])
    return stored | transaction.rows(basis_hash)[0]


def retraction(record: Mapping[str, Any], noun: str = "run") -> list[Note]:
    """A warning, if this row is retracted."""
    note = Note("retracted", "This {noun} is retracted: {why}.", Weight.GRAVE, noun=noun, why=record["retracted"])
    return [note] if record["retracted"] else []


def summary(transaction: Transaction, number: int) -> dict[str, Any]:
    """A run's row of the `runs` view, with its settings parsed."""
    stored = row(transaction, number)
    listed = transaction.rows(sa.text("SELECT * FROM runs WHERE run_id = :id").bindparams(id=number))[0]
    return listed | {"settings": stored["settings"], "result_hash": stored["result_hash"]}


def load_result(transaction: Transaction, number: int) -> Deconvolution:
    stored = row(transaction, number)
    details, cell_types = stored["details"], stored["cell_types"]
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
        absolute=stored["absolute"],
        fit=rows.select([*FIT_NUMBERS, "fit_flags", *[UNMEASURED] * (not rows[UNMEASURED].null_count)])
        .to_pandas()
        .set_axis(samples),
        coverage=table_from_document(details["coverage"]),
        settings=Settings(**stored["settings"]),
        intervals=intervals,
        gene_factors=details["gene_factors"],
        notes=notes_from_document(details["notes"]),
        provenance={"run_id": number} | {part: stored[part] for part in ("cohort", "basis", "version", "basis_hash")},
    )


def load_input(transaction: Transaction, number: int) -> Expression:
    stored = row(transaction, number)
    samples = table_from_document(stored["sheet"])
    return expression_values.load(transaction, stored["matrix_id"], samples=samples, platform=stored["platform"])


def load_basis(transaction: Transaction, number: int) -> Basis:
    run = row(transaction, number)
    if run["version"]:  # with today's credits
        return versions.load(transaction, f"{run['basis']}@{run['version']}").basis
    return versions.load_basis(transaction, run["basis_id"])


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


@dataclass(frozen=True, eq=False)
class RunLayout:
    """The columns that some runs share, and the tree's names for them."""

    basis_hash: str
    columns: Sequence[str]
    cell_types: Mapping[str, str]
    runs: Sequence[int]

    def renamed(self, tree: CellTypeTree) -> Positions:
        """The columns themselves, under their names in the tree where they have one."""
        types = column_types(self.columns, self.cell_types, tree)
        positions: Positions = {}
        for position, column in enumerate(self.columns):
            positions.setdefault(types.get(column, column), []).append(position)
        return positions

    def totals(self, tree: CellTypeTree) -> Positions:
        """Every type that the columns make up, with all of its subsets. Tregs alone do not make up CD4 T cells."""
        renamed = self.renamed(tree)
        positions = {name: found for name, found in renamed.items() if name not in tree}
        for name in tree.types:
            parts = [part for part in renamed if part in tree and tree.covers(name, part)]
            if parts and makes_up(name, parts, tree):
                positions[name] = sorted(position for part in parts for position in renamed[part])
        return positions


def layouts(transaction: Transaction, *, unlisted: bool = False) -> list[RunLayout]:
    """The layouts of all runs, or only those that `type_sums` does not list once."""
    listed = "SELECT count(*) FROM type_sums t WHERE t.basis_hash = b.content_hash AND t.run_columns = r.cell_types"
    query = f"""
        SELECT b.content_hash, r.cell_types, any_value(b.id), list(r.id)
        FROM run_records r JOIN bases b ON b.id = r.basis_id
        WHERE {f"({listed}) != 1" if unlisted else "true"} GROUP BY ALL"""
    found = transaction.duckdb.execute(query).fetchall()
    if not found:
        return []
    query = "SELECT id, json_extract(details, '$.cell_types') FROM bases WHERE id IN (SELECT unnest(?))"
    cell_types = dict(transaction.duckdb.execute(query, [[row[2] for row in found]]).fetchall())
    return [RunLayout(digest, columns, json.loads(cell_types[basis]), runs) for digest, columns, basis, runs in found]


def list_new_layouts(transaction: Transaction) -> None:
    """Bring the table behind the view `cell_type_totals` up to date. Call it after adding runs."""
    if not (new := layouts(transaction, unlisted=True)):
        return
    tree = lab.tree(transaction)
    for layout in new:
        totals = layout.totals(tree)
        sums = {"cell_types": list(totals), "positions": list(totals.values())}
        transaction.insert(schema.type_sums, basis_hash=layout.basis_hash, run_columns=layout.columns, **sums)

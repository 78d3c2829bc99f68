"""The store's tables, as the newest migration leaves them.

There are no foreign keys and no secondary indexes, because in DuckDB they block later migrations. The registry keeps
references whole, and `verify` proves them from `REFERENCES`. A row with a `seal` carries its own hash, so
change one only through `Transaction.update`.
"""

import json
from collections.abc import Mapping
from typing import Any

import sqlalchemy as sa

MADE = ("created_at", "created_by")
"""When a row was made, in UTC, and by whom. No copying or renaming changes that."""
REMARKS = ("label", "retracted")
"""A user's label, and the reason if it is retracted."""

metadata = sa.MetaData()


class Json(sa.TypeDecorator[Any]):
    """JSON kept as text, so that floats and the order of keys come back as they went in."""

    impl = sa.String
    cache_ok = True

    def process_bind_param(self, value: Any, dialect: sa.Dialect) -> str | None:
        return None if value is None else json.dumps(value, ensure_ascii=False)

    def process_result_value(self, value: str | None, dialect: sa.Dialect) -> Any:
        return None if value is None else json.loads(value)


def required(name: str, kind: Any) -> sa.Column[Any]:
    return sa.Column(name, kind, nullable=False)


def key(name: str, kind: Any = sa.Integer) -> sa.Column[Any]:
    return sa.Column(name, kind, primary_key=True, autoincrement=False)


def made() -> list[sa.Column[Any]]:
    return [required("created_at", sa.DateTime), required("created_by", sa.String)]


def seal() -> sa.Column[Any]:
    return sa.Column("seal", sa.String)


def key_of(table: sa.Table, row: Mapping[str, Any]) -> dict[str, Any]:
    return {column.name: row[column.name] for column in table.primary_key}


def table(name: str, *columns: sa.Column[Any]) -> sa.Table:
    return sa.Table(name, metadata, *columns)


def _gene_rows(name: str, precision: Any) -> sa.Table:
    return table(
        name,
        required("matrix_id", sa.Integer),
        required("position", sa.Integer),
        required("gene", sa.String),
        sa.Column("length", sa.Double),
        required("amounts", sa.ARRAY(precision)),
    )


events = table(
    "events",
    key("id"),
    *made(),
    required("action", sa.String),
    required("subject", sa.String),
    required("details", sa.String),
    sa.Column("notes", Json),  # `details` as data; entries from before format 0005 have none
    sa.Column("formerly", sa.String),  # the subject's name before a rename
    sa.Column("previous_seal", sa.String),
    seal(),
)

# One row, naming the newest entry, without which the log could lose its end unnoticed.
log_head = table("log_head", required("id", sa.Integer), sa.Column("entry_seal", sa.String))

store_settings = table("store_settings", key("name", sa.String), required("value", Json), seal())

lab_types = table(
    "lab_types",
    key("id"),
    required("name", sa.String),
    required("parent", sa.String),
    required("synonyms", Json),
    seal(),
)

matrices = table(
    "matrices",
    key("id"),
    required("content_hash", sa.String),
    required("layout_hash", sa.String),
    sa.Column("unit", sa.String),
    required("n_genes", sa.Integer),
    required("samples", sa.ARRAY(sa.String)),
    required("is_double", sa.Boolean),
    sa.Column("species", sa.String),  # follows from the genes
)
single_rows = _gene_rows("single_rows", sa.REAL)
double_rows = _gene_rows("double_rows", sa.Double)

# Datasets and cohorts, told apart by `kind`.
sample_sets = table(
    "sample_sets",
    key("id"),
    required("kind", sa.String),
    required("name", sa.String),
    required("revision", sa.Integer),
    required("retired", sa.Boolean),
    sa.Column("description", sa.String),
    sa.Column("citation", sa.String),
    sa.Column("licence", sa.String),
    sa.Column("study", sa.String),
    *made(),
    seal(),
)

sample_set_revisions = table(
    "sample_set_revisions",
    key("set_id"),
    key("revision"),
    required("change", sa.String),
    required("matrix_id", sa.Integer),
    sa.Column("platform", sa.String),
    required("sheet", Json),
    required("set_aside", Json),
    sa.Column("measured", Json),
    required("sheet_hash", sa.String),
    required("type_counts", Json),
    required("tpm_factors", Json),
    required("gene_table_hash", sa.String),
    required("notes", Json),
    *made(),
    seal(),
)

# What builders have worked out from a dataset. Any row can be deleted.
dataset_summaries = table(
    "dataset_summaries",
    required("source", sa.String),
    required("key", sa.String),
    required("content", sa.LargeBinary),
)

bases = table(
    "bases",
    key("id"),
    required("content_hash", sa.String),
    required("document_hash", sa.String),
    required("genes", sa.ARRAY(sa.String)),
    required("cell_types", sa.ARRAY(sa.String)),
    required("amounts", sa.ARRAY(sa.Double, dimensions=2)),
    required("details", Json),
)

version_records = table(
    "version_records",
    key("name", sa.String),
    key("number"),
    sa.Column("parent", sa.String),
    required("basis_id", sa.Integer),
    required("made_by", sa.String),
    required("recipe", Json),
    required("inputs", Json),
    required("software", sa.String),
    *made(),
    sa.Column("retired", sa.Boolean),
    seal(),
)

aliases = table("aliases", key("name", sa.String), key("alias", sa.String), required("number", sa.Integer), seal())

retired_bases = table("retired_bases", key("name", sa.String), *made(), seal())

# Their numbers are never used again.
removed_versions = table("removed_versions", key("name", sa.String), key("number"), *made(), seal())

run_records = table(
    "run_records",
    key("id"),
    required("cohort", sa.String),
    required("matrix_id", sa.Integer),
    sa.Column("platform", sa.String),
    required("sheet", Json),
    required("basis", sa.String),
    sa.Column("version", sa.Integer),
    required("basis_id", sa.Integer),
    required("method", sa.String),
    required("protocol", sa.String),
    required("settings", Json),
    required("n_samples", sa.Integer),
    required("cell_types", sa.ARRAY(sa.String)),
    required("absolute", sa.Boolean),
    required("details", Json),
    required("result_hash", sa.String),
    required("software", sa.String),
    *made(),
    sa.Column("stored_cohort", sa.String),  # the cohort that has the same values
    sa.Column("n_erased", sa.Integer),
    sa.Column("intervals_hash", sa.String),
    *(sa.Column(name, sa.String) for name in REMARKS),
    seal(),
)

# Runs whose samples were all erased. Their numbers are never used again.
erased_runs = table("erased_runs", key("id"), *made(), seal())

# One-way hashes of what has been erased, by which it is known if it is offered again.
erased_marks = table("erased_marks", required("mark", sa.String))

run_samples = table(
    "run_samples",
    required("run_id", sa.Integer),
    required("position", sa.Integer),
    required("sample", sa.String),
    required("proportions", sa.ARRAY(sa.Double)),
    required("coefficients", sa.ARRAY(sa.Double)),
    sa.Column("low", sa.ARRAY(sa.Double)),
    sa.Column("high", sa.ARRAY(sa.Double)),
    sa.Column("fit_r", sa.Double),
    sa.Column("fit_rmse", sa.Double),
    sa.Column("fit_p", sa.Double),
    required("fit_flags", sa.String),
    sa.Column("fit_unmeasured", sa.String),
)

# Follows from the runs: which of a run's columns, counted from 0, add up to each cell type of the tree.
type_sums = table(
    "type_sums",
    required("basis_hash", sa.String),
    required("run_columns", sa.ARRAY(sa.String)),
    required("cell_types", sa.ARRAY(sa.String)),
    required("positions", sa.ARRAY(sa.Integer, dimensions=2)),
    seal(),
)

evaluation_records = table(
    "evaluation_records",
    key("id"),
    required("kind", sa.String),
    required("settings", Json),
    required("findings", Json),
    required("software", sa.String),
    *made(),
    *(sa.Column(name, sa.String) for name in REMARKS),
    seal(),
)

# A revoked token's row is deleted; `events` keeps its history.
tokens = table(
    "tokens",
    key("name", sa.String),
    required("secret_hash", sa.String),
    required("read_only", sa.Boolean),
    *made(),
)

# `state`, `outcome` and `finished_at` are updated once, when the job ends.
jobs = table(
    "jobs",
    key("id"),
    required("kind", sa.String),
    required("subject", sa.String),
    required("server", sa.String),
    required("state", sa.String),
    sa.Column("outcome", Json),
    sa.Column("finished_at", sa.DateTime),
    *made(),
)

REFERENCES: list[tuple[sa.Table, list[str], sa.Table, list[str]]] = [
    (single_rows, ["matrix_id"], matrices, ["id"]),
    (double_rows, ["matrix_id"], matrices, ["id"]),
    (sample_sets, ["id", "revision"], sample_set_revisions, ["set_id", "revision"]),
    (sample_set_revisions, ["set_id"], sample_sets, ["id"]),
    (sample_set_revisions, ["matrix_id"], matrices, ["id"]),
    (retired_bases, ["name"], version_records, ["name"]),
    (removed_versions, ["name"], version_records, ["name"]),
    (run_records, ["stored_cohort"], sample_sets, ["name"]),
    (version_records, ["basis_id"], bases, ["id"]),
    (version_records, ["name"], aliases, ["name"]),
    (aliases, ["name", "number"], version_records, ["name", "number"]),
    (run_records, ["matrix_id"], matrices, ["id"]),
    (run_records, ["basis_id"], bases, ["id"]),
    (run_records, ["basis", "version", "basis_id"], version_records, ["name", "number", "basis_id"]),
    (run_samples, ["run_id"], run_records, ["id"]),
]
"""Each row of the first table, unless one of those columns is null, matches a row of the second."""

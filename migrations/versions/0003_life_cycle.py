"""Datasets and cohorts as one kind of record whose values can be revised; sealed records; a chained log."""

import json
import re
from collections import defaultdict
from typing import Any

import pyarrow as pa
from alembic import op

from cellbasis.core.hashing import seal_of

revision = "0003"
down_revision = "0002"

Row = dict[str, Any]

MADE = "created_at TIMESTAMP NOT NULL, created_by VARCHAR NOT NULL"
TABLES = {
    "sample_sets": f"""id INTEGER PRIMARY KEY, kind VARCHAR NOT NULL, name VARCHAR NOT NULL, revision INTEGER NOT NULL,
        retired BOOLEAN NOT NULL, description VARCHAR, citation VARCHAR, licence VARCHAR, {MADE}, seal VARCHAR""",
    "sample_set_revisions": f"""set_id INTEGER, revision INTEGER, change VARCHAR NOT NULL, matrix_id INTEGER NOT NULL,
        platform VARCHAR, sheet VARCHAR NOT NULL, set_aside VARCHAR NOT NULL, measured VARCHAR,
        sheet_hash VARCHAR NOT NULL, type_counts VARCHAR NOT NULL, tpm_factors VARCHAR NOT NULL,
        gene_table_hash VARCHAR NOT NULL, notes VARCHAR NOT NULL, {MADE}, seal VARCHAR,
        PRIMARY KEY (set_id, revision)""",
    "retired_bases": f"name VARCHAR PRIMARY KEY, {MADE}, seal VARCHAR",
    "erased_runs": f"id INTEGER PRIMARY KEY, {MADE}, seal VARCHAR",
    "log_head": "id INTEGER NOT NULL, entry_seal VARCHAR",
    "dataset_summaries": "source VARCHAR NOT NULL, key VARCHAR NOT NULL, content BLOB NOT NULL",
}
REPLACED = ("dataset_records", "dataset_revisions", "dataset_samples", "cohort_records")
NEW_COLUMNS = {
    "events": ("formerly VARCHAR", "previous_seal VARCHAR"),
    "run_records": ("stored_cohort VARCHAR", "n_erased INTEGER"),
}
# Each table that gains a seal: its key, and its columns of JSON.
SEALED = {
    "store_settings": (("name",), ("value",)),
    "lab_types": (("id",), ("synonyms",)),
    "version_records": (("name", "number"), ("recipe", "inputs")),
    "aliases": (("name", "alias"), ()),
    "run_records": (("id",), ("sheet", "settings", "details")),
    "evaluation_records": (("id",), ("settings", "findings")),
}
REVISION_JSON = ("sheet", "set_aside", "measured", "type_counts", "tpm_factors", "notes")


def upgrade() -> None:
    for name, columns in TABLES.items():
        op.execute(f"CREATE TABLE {name} ({columns})")
    for name in ("events", *SEALED):
        for column in (*NEW_COLUMNS.get(name, ()), "seal VARCHAR"):
            op.execute(f"ALTER TABLE {name} ADD COLUMN {column}")
    _move_datasets()
    _move_cohorts()
    _link_runs()
    for name, (key, documents) in SEALED.items():
        rows = _read(f"SELECT * FROM {name}", documents)
        _fill(name, key, [{part: row[part] for part in key} | {"seal": seal_of(row)} for row in rows])
    _chain_log()
    for name in REPLACED:
        op.execute(f"DROP TABLE {name}")


def _move_datasets() -> None:
    sheets, revisions = defaultdict(list), defaultdict(list)
    for row in _read("SELECT * FROM dataset_samples ORDER BY position", ("attributes",)):
        sheets[row["dataset"], row["revision"]].append(row)
    for row in _read("SELECT * FROM dataset_revisions ORDER BY revision", ("type_counts",)):
        revisions[row["dataset"]].append(row)
    reasons = _relabelling_reasons()
    set_rows: list[Row] = []
    revision_rows: list[Row] = []
    for number, dataset in enumerate(_read("FROM dataset_records ORDER BY created_at", ("tpm_factors", "notes")), 1):
        name = dataset["name"]
        set_rows.append(
            {"id": number, "kind": "dataset"}
            | _parts(dataset, "name", "revision", "retired", "created_at", "created_by")
        )
        cell_types: dict[str, str] = {}
        set_aside: dict[str, str] = {}
        for old in revisions[name]:
            samples = sheets[name, old["revision"]]
            # A sample that had a type and lost it was set aside. It keeps that type, for the day it is restored.
            lost = [row["sample"] for row in samples if row["cell_type"] is None and row["sample"] in cell_types]
            set_aside = {sample: set_aside.get(sample, reasons.get((name, old["revision"]), "")) for sample in lost}
            cell_types |= {row["sample"]: row["cell_type"] for row in samples if row["cell_type"] is not None}
            revision_rows.append(
                {"set_id": number, "change": "added" if old["revision"] == 1 else "relabelled", "measured": None}
                | {"sheet": _sheet(samples, cell_types), "set_aside": set_aside, "sheet_hash": old["labels_hash"]}
                | _parts(dataset, "matrix_id", "platform", "tpm_factors", "gene_table_hash", "notes")
                | _parts(old, "revision", "type_counts", "created_at", "created_by")
            )
    _insert_sealed("sample_sets", set_rows)
    _insert_sealed("sample_set_revisions", revision_rows, REVISION_JSON)


def _relabelling_reasons() -> dict[tuple[str, int], str]:
    reasons = {}
    for event in _read("SELECT subject, details FROM events WHERE action = 'dataset relabel'"):
        if found := re.fullmatch(r"revision (\d+), .*? samples\. (.*)", event["details"], re.DOTALL):
            reasons[event["subject"], int(found[1])] = found[2]
    return reasons


def _sheet(samples: list[Row], cell_types: dict[str, str]) -> Row:
    cells = [{"label": row["label"], "cell_type": cell_types.get(row["sample"])} | row["attributes"] for row in samples]
    columns = list(dict.fromkeys(column for row in cells for column in row))
    return {
        "index_name": "sample",
        "index": [row["sample"] for row in samples],
        "columns": columns,
        "floats": [False] * len(columns),
        "data": [[row.get(column) for column in columns] for row in cells],
    }


def _move_cohorts() -> None:
    taken = len(_read("SELECT id FROM sample_sets"))
    set_rows: dict[str, Row] = {}
    revision_rows: list[Row] = []
    for old in _read("FROM cohort_records ORDER BY revision, created_at", ("sheet", "measured", "notes")):
        first = {"id": taken + len(set_rows) + 1, "kind": "cohort", "retired": False}
        cohort = set_rows.setdefault(old["name"], first | _parts(old, "name", "created_at", "created_by"))
        cohort["revision"] = old["revision"]
        revision_rows.append(
            {"set_id": cohort["id"], "change": "added" if old["revision"] == 1 else "changed"}
            | {"set_aside": {}, "type_counts": {}, "tpm_factors": [], "sheet_hash": old["content_hash"]}
            | _parts(old, "revision", "matrix_id", "platform", "sheet", "measured", "gene_table_hash", "notes")
            | _parts(old, "created_at", "created_by")
        )
    _insert_sealed("sample_sets", list(set_rows.values()))
    _insert_sealed("sample_set_revisions", revision_rows, REVISION_JSON)


def _link_runs() -> None:
    """Of several cohorts with a run's values, the one that it was named after, else the oldest."""
    op.execute("""
        UPDATE run_records SET stored_cohort = link.name FROM (
            SELECT run.id, first(c.name ORDER BY c.name != run.cohort, c.created_at) AS name
            FROM run_records run JOIN matrices input ON input.id = run.matrix_id
            JOIN matrices stored ON stored.content_hash = input.content_hash
            JOIN cohort_records c ON c.matrix_id = stored.id GROUP BY run.id
        ) link WHERE link.id = run_records.id""")


def _chain_log() -> None:
    links: list[Row] = []
    seal = None
    for event in _read("SELECT * FROM events ORDER BY id"):
        previous, seal = seal, seal_of(event | {"previous_seal": seal})
        links.append({"id": event["id"], "previous_seal": previous, "seal": seal})
    _fill("events", ("id",), links)
    _with_rows("INSERT INTO log_head FROM incoming", [{"id": links[-1]["id"] if links else 0, "entry_seal": seal}])


def _parts(row: Row, *names: str) -> Row:
    return {name: row[name] for name in names}


def _driver() -> Any:
    return op.get_bind().connection.driver_connection


def _read(query: str, documents: tuple[str, ...] = ()) -> list[Row]:
    rows = _driver().sql(query).to_arrow_table().to_pylist()
    return [row | {name: row[name] and json.loads(row[name]) for name in documents} for row in rows]


def _insert_sealed(table: str, rows: list[Row], documents: tuple[str, ...] = ()) -> None:
    stored = []
    for row in rows:
        texts = {name: json.dumps(row[name], ensure_ascii=False) for name in documents if row[name] is not None}
        stored.append(row | texts | {"seal": seal_of(row)})
    _with_rows(f"INSERT INTO {table} BY NAME FROM incoming", stored)


def _fill(table: str, key: tuple[str, ...], rows: list[Row]) -> None:
    changes = ", ".join(f"{name} = incoming.{name}" for row in rows[:1] for name in row if name not in key)
    same_key = " AND ".join(f"{table}.{name} = incoming.{name}" for name in key)
    _with_rows(f"UPDATE {table} SET {changes} FROM incoming WHERE {same_key}", rows)


def _with_rows(statement: str, rows: list[Row]) -> None:
    if rows:
        _driver().register("incoming", pa.Table.from_pylist(rows))
        _driver().execute(statement)
        _driver().unregister("incoming")

"""Notes as data; recipes in today's terms; hashed intervals and type sums; versions that retire; species; labels.

A row whose seal or hash was already wrong keeps it, so the upgrade's own check still finds the edit.
"""

import json
import re
import shlex
from collections.abc import Callable
from typing import Any

import pyarrow as pa
from alembic import op

from cellbasis.core.biology import recognise_species
from cellbasis.core.hashing import hash_document, seal_of

revision = "0005"
down_revision = "0004"

Row = dict[str, Any]

FIRST_RELEASE = "cellbasis 0.1.0"
OPEN_WITH_ANSWER = (
    *("comparison", "meta", "differential", "impact", "review"),
    *("accuracy", "platform-bias", "disease-bias", "concordance", "calibration", "merges"),
)
KINDS = (
    (re.compile(r"Flagged [\d,]+ of [\d,]+ samples as "), "flag", "warning"),
    (re.compile(r"Calibration (helped|did not help): "), "calibration_verdict", "answer"),
)
# The phrases in which release 0.1.0 stored a flag or a command. Any other text may be a user's, and stays as typed.
PHRASES = (
    r"Give it with --unit[.:]",
    r"Give --target for absolute fractions",
    r"in a label map, with --labels\.",
    r"Import the basis with --labels, or leave out --level\.",
    r"\(probe ids need --annotation\)",
    r"Use --method weighted, or leave those options out",
    r"Until `cellbasis basis calibrate` has scaled",
    r"--named-only keeps to those that `basis build` can make",
)
TYPED = re.compile(r"--([a-z][a-z-]+)(?: (weighted))?|`(?:cellbasis )?(basis [a-z]+)`")
BUILD_THESE = "To build these types, give `basis build`: "

# The registry fills `type_sums` again, which follows from the runs, once the migrations are done.
CHANGES = """
    ALTER TABLE events ADD COLUMN notes VARCHAR;
    ALTER TABLE sample_sets ADD COLUMN study VARCHAR;
    ALTER TABLE matrices ADD COLUMN species VARCHAR;
    ALTER TABLE version_records ADD COLUMN retired BOOLEAN;
    ALTER TABLE run_records ADD COLUMN intervals_hash VARCHAR;
    ALTER TABLE run_records ADD COLUMN label VARCHAR;
    ALTER TABLE run_records ADD COLUMN retracted VARCHAR;
    ALTER TABLE evaluation_records ADD COLUMN label VARCHAR;
    ALTER TABLE evaluation_records ADD COLUMN retracted VARCHAR;
    ALTER TABLE run_samples ADD COLUMN fit_unmeasured VARCHAR;
    CREATE TABLE erased_marks (mark VARCHAR NOT NULL);
    CREATE TABLE removed_versions (name VARCHAR, number INTEGER, created_at TIMESTAMP NOT NULL,
        created_by VARCHAR NOT NULL, seal VARCHAR, PRIMARY KEY (name, number));
    CREATE OR REPLACE TABLE type_sums (basis_hash VARCHAR NOT NULL, run_columns VARCHAR[] NOT NULL,
        cell_types VARCHAR[] NOT NULL, positions INTEGER[][] NOT NULL, seal VARCHAR)"""
IN_LOGS = "Its differences are not in points."
LEADING_GENES = "The record keeps the significant rows and the other leading ones."


def upgrade() -> None:
    for statement in CHANGES.split(";"):
        op.execute(statement)
    _convert("matrices", "", _matrix)
    _convert("sample_set_revisions", "sheet set_aside measured type_counts tpm_factors notes", _revision)
    _convert("run_records", "sheet settings details", _run)
    _convert("evaluation_records", "settings findings", _evaluation)
    _convert("version_records", "recipe inputs", _version)
    _convert("bases", "details", _basis)


def _matrix(row: Row) -> Row:
    table = "double_rows" if row["is_double"] else "single_rows"
    return {"species": _species(f"SELECT list(gene ORDER BY position) FROM {table} WHERE matrix_id = ?", row["id"])}


def _species(genes_query: str, number: int) -> str | None:
    found = _driver().execute(genes_query, [number]).fetchall()
    return recognise_species(found[0][0] or [])


def _revision(row: Row) -> Row:
    return {"notes": list(map(_note, row["notes"]))}


def _run(row: Row) -> Row:
    bounds = _driver().execute("SELECT low, high FROM run_samples WHERE run_id = ? ORDER BY position", [row["id"]])
    return {"details": _with_notes(row["details"]), "intervals_hash": hash_document(bounds.fetchall())}


def _evaluation(row: Row) -> Row:
    findings = _with_notes(row["findings"])
    if findings["notes"] and row["kind"] in OPEN_WITH_ANSWER and row["software"] != FIRST_RELEASE:
        findings["notes"][0]["weight"] = "answer"
    findings["notes"] += [_note(LEADING_GENES)] * (row["kind"] == "differential")
    settings = row["settings"]
    if settings.get("design"):  # as those releases tested
        settings = settings | {"design": settings["design"] | {"all_cells": True, "scale": "linear"}}
        findings["notes"] += [_note(IN_LOGS) | {"kind": "log_ratios"}] * bool(settings["design"].get("log_ratio"))
    return {"findings": findings, "settings": settings}


def _version(row: Row) -> Row:
    """Release 0.1.0 extended a plain matrix by a marker search of its own, and weighed it in samples, five a study."""
    steps, species = [], _species("SELECT genes FROM bases WHERE id = ?", row["basis_id"])
    for step in row["recipe"]["steps"]:
        old = step["parameters"]
        if step["action"] == "extend" and {"auroc_tolerance", "coverage", "prior_weight"} <= old.keys():
            step = step | {"parameters": {"prior_weight": min(max(old["prior_weight"] / 5, 0.01), 1e6)}}
        steps.append(step | {"species": species})
    return {"recipe": row["recipe"] | {"steps": steps}}


def _basis(row: Row) -> Row:
    def digest(details: Row) -> str:
        values = {"index_name": "gene", "index": row["genes"], "columns": row["cell_types"], "data": row["amounts"]}
        values["floats"] = [True] * len(row["cell_types"])
        return hash_document([row["content_hash"], details | {"values": values, "layers": {}}])

    details, recorded = _with_notes(row["details"]), row["document_hash"]
    return {"details": details, "document_hash": digest(details) if digest(row["details"]) == recorded else recorded}


def _with_notes(document: Row) -> Row:
    return document | {"notes": list(map(_note, document["notes"]))}


def _note(text: str) -> Row:
    kind, weight = next(((kind, weight) for start, kind, weight in KINDS if start.match(text)), ("text", "info"))
    parts = _parts(text)
    fields = {"text": {"parts": parts} if len(parts) > 1 else text}
    return {"kind": kind, "weight": weight, "template": "{text}", "fields": fields}


def _parts(text: str) -> list[str | Row]:
    """The text, with a cure in place of each flag or command in a known phrase."""
    if text.startswith(BUILD_THESE):
        types = [{"name": "cell_types", "value": name} for name in shlex.split(text.removeprefix(BUILD_THESE))[1::2]]
        return ["Build these types with ", {"words": "basis build", "arguments": [], "options": types}, "."]
    parts: list[str | Row] = []
    start = 0
    for phrase in re.finditer("|".join(PHRASES), text):
        for typed in TYPED.finditer(text, *phrase.span()):
            flag, value, words = typed.groups()
            verb: Row = {"words": words, "arguments": [], "options": []}
            parts += [text[start : typed.start()], {"name": flag.replace("-", "_"), "value": value} if flag else verb]
            start = typed.end()
    return [*parts, text[start:]]


def _driver() -> Any:
    return op.get_bind().connection.driver_connection


def _convert(table: str, json_columns: str, change: Callable[[Row], Row]) -> None:
    """Give each row the columns that `change` makes of it."""
    driver, documents, changed = _driver(), json_columns.split(), []
    for row in driver.sql(f"SELECT rowid AS place, * FROM {table}").to_arrow_table().to_pylist():
        place = row.pop("place")
        try:
            row |= {name: row[name] and json.loads(row[name]) for name in documents}
            new = change(row)
        except (ValueError, LookupError, TypeError):  # only an edit can cause these
            continue
        if "seal" in row:
            new["seal"] = seal_of(row | new) if row["seal"] == seal_of(row) else row["seal"]
        texts = {name: json.dumps(new[name], ensure_ascii=False) for name in documents if name in new}
        changed.append(new | texts | {"place": place})
    if changed:
        columns = ", ".join(f"{name} = incoming.{name}" for name in changed[0] if name != "place")
        driver.register("incoming", pa.Table.from_pylist(changed))
        driver.execute(f"UPDATE {table} SET {columns} FROM incoming WHERE {table}.rowid = incoming.place")
        driver.unregister("incoming")

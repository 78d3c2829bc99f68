import re
from pathlib import Path

import pytest

from cellbasis.core.messages import InputError
from support import ROOT

REFUSED = [
    "DELETE FROM run_samples",
    "CREATE TABLE mine AS SELECT 1",
    "SELECT 1; SELECT 2",
    "SET enable_external_access = true",
    "COPY (SELECT 1) TO 'out.csv'",
    "COPY (SELECT 1) TO '{store}'",
    "EXPLAIN ANALYZE COPY (SELECT 1) TO '{store}.wal'",
    "ATTACH 'other.duckdb'",
    "SELECT * FROM read_text('private.csv')",
    "SELECT * FROM 'private.csv'",
    "SELECT * FROM glob('*')",
    "SELECT * FROM read_blob('{store}')",
    "SELECT * FROM enable_logging(storage = 'file', storage_path = '{store}.tmp/log.csv')",
    "SELEC 1",
    "",
]


def test_sql_can_neither_write_nor_reach_a_file(lab, subtests):
    Path("private.csv").write_text("a\n1\n")
    lab.log()
    before = {path: path.read_bytes() for path in Path().iterdir()}
    for statement in REFUSED:
        with subtests.test(statement), pytest.raises(InputError):
            lab.sql(statement.format(store=lab.path))
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_runaway_query_is_stopped_and_frees_the_store(lab):
    with pytest.raises(InputError, match="stopped after"):
        lab.sql("SELECT sum(hash(range)) FROM range(1000000000000000)", timeout=1)
    assert lab.dataset.retire("first")["changed"]


def test_the_views_have_their_documented_columns(lab):
    query = """SELECT table_name, list(column_name ORDER BY column_index) FROM duckdb_columns
        WHERE table_name IN (SELECT view_name FROM duckdb_views) GROUP BY ALL"""
    views = {name: list(columns) for name, columns in lab.sql(query).to_numpy()}
    rows = [line.split("|") for line in (ROOT / "docs/store.md").read_text().splitlines() if line.startswith("| `")]
    documented = {row[1].strip(" `"): re.findall(r"`(\w+)`", row[-2]) for row in rows}
    assert views == {name: documented[name] for name in views}
    assert views["estimates"] == ["run_id", "cohort", "sample", "basis", "version", "method", "cell_type", "proportion"]

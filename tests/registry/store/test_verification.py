from contextlib import contextmanager, suppress
from types import SimpleNamespace

from cellbasis.registry.store.verification import verify
from open_stores import execute, kept_open

# Each edit, with the start of the problem that it must cause. Those of one list do not hide each other.
DAMAGE = [
    {
        "UPDATE single_rows SET amounts = list_reverse(amounts) WHERE position = 5": "stored table 1: does not",
        "DELETE FROM double_rows WHERE position = 5": "stored table 2: cannot be read",
        "UPDATE sample_set_revisions SET sheet = replace(sheet, 'B cell', 'NK cell')": "dataset first: revision 1",
        "UPDATE sample_set_revisions SET measured = NULL": "cohort bulk: revision 1",
        "UPDATE bases SET genes = list_reverse(genes)": "stored basis 1: does not",
        "DELETE FROM run_samples WHERE position = 3": "run 1: does not",
        "UPDATE aliases SET number = 4": "references: aliases",
        "UPDATE run_records SET method = 'svr'": "table run_records: edited outside cellbasis: run 1",
        "UPDATE version_records SET created_by = 'x'": "table version_records: edited outside cellbasis: matrix lab@1",
        "UPDATE sample_sets SET retired = kind = 'cohort'": "table sample_sets: edited outside cellbasis: cohort bulk",
        "DELETE FROM type_sums": "type sums: missing or repeated for run 1",
        "DELETE FROM events WHERE id = 2": "log: entry 2 is missing",
    },
    {
        "DELETE FROM events WHERE id = (SELECT max(id) FROM events)": "log: entries after",
        "UPDATE type_sums SET positions = list_reverse(positions)": "table type_sums: edited outside cellbasis",
        "UPDATE run_samples SET low = proportions, high = proportions": "run 1: does not",
        "INSERT INTO single_rows FROM single_rows LIMIT 1": "stored table 1: cannot be read",
        "DELETE FROM sample_sets WHERE kind = 'dataset'": "inputs of versions: lab@1 was made from first",
    },
    {
        "UPDATE events SET created_by = 'x' WHERE id = 3": "log: entry 3 has been edited",
        "DELETE FROM run_samples; DELETE FROM run_records": "records in the log: deleted outside cellbasis: run 1",
    },
]


class Undo(Exception):
    pass


def test_verify_finds_damage_and_edits(lab):
    with kept_open(lab):
        for edits in DAMAGE:
            with suppress(Undo), lab.database.write() as transaction:
                transaction.duckdb.execute("; ".join(edits))
                problems = verify(SimpleNamespace(read=contextmanager(lambda: (yield transaction))))
                raise Undo
            missed = [found for found in edits.values() if not any(problem.startswith(found) for problem in problems)]
            assert not missed, problems


def test_a_rename_does_not_hide_an_edit(lab):
    with kept_open(lab):
        with lab.database.write() as transaction:
            transaction.duckdb.execute("UPDATE run_records SET method = 'svr'")
        lab.cohort.rename("bulk", "trial")
        assert lab.verify() == ["table run_records: edited outside cellbasis: run 1"]


def test_an_edited_interval_is_found(lab):
    with kept_open(lab):
        assert lab.estimate("bulk", "lab", permutations=0).intervals is not None and lab.verify() == []
        execute(lab, "UPDATE run_samples SET low = proportions WHERE run_id = 2 AND position = 3")
        assert lab.verify() == ["run 2: does not match its hash"]

"""Notes keep their kind, weight and cures wherever they are stored, and old text is converted once."""

import json
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
import sqlalchemy as sa

import simulated
from cellbasis.analysis.studies.result import Analysis
from cellbasis.core.basis import Basis
from cellbasis.core.hashing import hash_document, seal_of
from cellbasis.core.messages import Note, Option, StoreError, Verb, Weight, of_kind
from cellbasis.core.recipe import Recipe
from cellbasis.core.records import Findings
from cellbasis.registry.data import changing, revisions
from cellbasis.registry.runs import analyses, bundle, runs
from cellbasis.registry.store import schema
from cellbasis.registry.versions import versions
from cellbasis.registry.versions.supplied import built_in
from old_stores import released
from open_stores import kept_open

NOTE = Note("odd", "{names} {names:is|are} odd. See {cure}.", Weight.GRAVE, names=["{a}"], cure=Verb("runs list"))


def test_a_note_comes_back_whole_from_every_place_that_stores_one(lab):
    table = {"table": pd.DataFrame({"p": [0.5]})}
    with kept_open(lab):
        basis = Basis(simulated.profiles(), "tpm", notes=(NOTE,))
        with lab.database.write() as transaction:
            versions.append(transaction, "noted", versions.HashedBasis.of(basis), "import", Recipe(), [])
        lab.basis.export("noted", "noted.zip")
        lab.basis.import_("noted.zip", "again")
        expression, result = lab.cohort.load("bulk").expression, lab.estimate("bulk", "noted", method="lm")
        runs.record(lab.database, expression, basis, replace(result, notes=(NOTE,)))
        Path("run.zip").write_bytes(lab.runs.bundle(3))
        evaluation = lab.evaluations.record(Findings("mine", table, (NOTE,)), {})
        with lab.database.read() as transaction:
            before = revisions.read(transaction, "dataset", "first")
        changing.store(lab.database, changing.Draft("edit", before, replace(before, platform="other", notes=(NOTE,))))
        with lab.database.write() as transaction:
            analysis = analyses.record(transaction, Analysis("comparison", table, (NOTE,)), {})
            found = [runs.load_result(transaction, 3), analyses.load(transaction, analysis)]
        found += [lab.evaluations.get(evaluation), lab.dataset.show("first"), lab.basis.load("again").basis]
        for record in (*found, bundle.unpack(Path("run.zip")).basis):
            assert [note.to_document() for note in of_kind(record.notes, "odd")] == [NOTE.to_document()]
        assert lab.verify() == []


def write_as_then(store, table, where, column, change):
    """Change a row of an old store as its own release would have, seal and all."""
    with store.database.connect(read_only=False) as transaction:
        names = transaction.duckdb.table(table.name).columns
        (row,) = transaction.rows(sa.select(*table.c[tuple(names)]).filter_by(**where))
        change(row[column])
        sealed = {"seal": seal_of(row)} if "seal" in names else {}
        transaction.connection.execute(table.update().filter_by(**where).values({column: row[column], **sealed}))


def test_old_text_becomes_notes_and_only_known_phrases_become_cures():
    old = released("0004", Path("old.duckdb"))
    said = [
        "The unit is not known: too few genes. Give it with --unit.",
        "Left out the samples that are set aside: pilot --old, `cellbasis basis add` {x}.",
        "To build these types, give `basis build`: --cell-type 'T cell' --cell-type monocyte",
    ]
    write_as_then(old, schema.run_records, {"id": 1}, "details", lambda details: details.update(notes=said))
    old.upgrade()
    with kept_open(old), old.database.read() as transaction:
        unit, typed, merged = runs.load_result(transaction, 1).notes
        assert unit.cures == (Option("unit"),) and typed == said[1] and not typed.cures
        assert [option.value for option in merged.cures[0].options] == ["T cell", "monocyte"]
        assert [note.kind for note in runs.load_result(transaction, 3).notes] == ["flag"]
        assert [note.weight for note in analyses.load(transaction, 2).notes][:2] == [Weight.ANSWER, Weight.INFO]
    assert old.evaluations.get(1).notes[0].weight == Weight.ANSWER
    assert old.runs.analyses()["answer"].item().startswith("No cell type differs")
    assert of_kind(old.basis.load("lab@2").basis.notes, "calibration_verdict")[0].startswith("Calibration helped")


def test_the_first_release_had_no_answers_and_other_recipes():
    old = released("0002", Path("old.duckdb"))
    parameters = {"coverage": 0.5, "min_samples": 2, "auroc_tolerance": 0.005, "prior_weight": 20.0}

    def extended(recipe):
        recipe["steps"][-1].update(action="extend", parameters=parameters)

    write_as_then(old, schema.version_records, {"name": "lab", "number": 2}, "recipe", extended)
    old.upgrade()
    assert old.basis.show("lab@2", accuracy=False).recipe["steps"][-1]["parameters"] == {"prior_weight": 4.0}
    assert [note.weight for note in old.evaluations.get(1).notes] == [Weight.INFO]


@pytest.mark.parametrize(
    "edit",
    [
        "UPDATE run_records SET details = replace(details, 'Flagged 1', 'Flagged 0')",
        "UPDATE bases SET details = replace(details, 'Calibration helped', 'Calibration did not help')",
        "UPDATE evaluation_records SET findings = 'x'",
    ],
)
def test_an_upgrade_blesses_no_edit(edit):
    old = released("0004", Path("old.duckdb"))
    with old.database.connect(read_only=False) as transaction:
        transaction.duckdb.execute(edit)
    with pytest.raises(StoreError, match="failed a check"):
        old.upgrade()


def test_a_built_in_matrix_that_was_stored_with_plain_notes_is_still_known():
    old, blood = released("0004", Path("old.duckdb")), built_in("blood")
    with old.database.connect(read_only=False) as transaction:
        number = versions.save_basis(transaction, versions.HashedBasis.of(blood))
        document = blood.to_document() | {"notes": list(map(str, blood.notes))}
        digest = hash_document([blood.content_hash, document | {"layers": {}}])
        details = json.loads(json.dumps({name: part for name, part in document.items() if name != "values"}))
        changed = schema.bases.update().filter_by(id=number).values(details=details, document_hash=digest)
        transaction.connection.execute(changed)
        made = {"made_by": "built-in", "recipe": {"origin": None, "steps": []}, "inputs": [], "software": "old"}
        transaction.insert(schema.version_records, name="blood", number=1, basis_id=number, **made)
        transaction.insert(schema.aliases, name="blood", alias="current", number=1)
    old.upgrade()
    assert not old.basis.status().set_index("name")["stale"]["blood"]
    assert not old.basis.rebuild("blood").changed

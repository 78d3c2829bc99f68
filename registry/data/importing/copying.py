"""Copying what a colleague's store has and ours lacks, in one transaction. Records keep their author and date."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import sqlalchemy as sa

from cellbasis.core.notes import Note
from cellbasis.core.options import BUILT_INS
from cellbasis.core.progress import Progress
from cellbasis.registry.data import cohorts, dependants, expression_values
from cellbasis.registry.data.expression_values import HashedExpression
from cellbasis.registry.data.importing import conflicts
from cellbasis.registry.runs import type_sums
from cellbasis.registry.store import foreign, lab, schema, seals
from cellbasis.registry.store.database import Database, Transaction
from cellbasis.registry.store.names import checked_name
from cellbasis.registry.store.schema import (
    aliases,
    evaluation_records,
    run_records,
    sample_set_revisions,
    sample_sets,
    version_records,
)
from cellbasis.registry.versions import bases

Row = dict[str, Any]


def import_store(database: Database, path: Path, prefix: str, progress: Progress) -> tuple[pd.DataFrame, list[str]]:
    """A row for each thing that came in, and notes."""
    with foreign.private_copy(path, progress) as copy, copy.write() as theirs, database.write() as ours:
        notes = conflicts.settle(ours, theirs, prefix)
        copier = _Copier(ours, theirs, path.name)
        steps = (copier.cell_types, copier.sample_sets, copier.versions, copier.runs, copier.evaluations)
        for done, step in enumerate(steps, 1):
            step()
            progress("Importing", done, len(steps))
        header = lab.preferred_donor_column(theirs)
        if header and header != lab.preferred_donor_column(ours):
            notes.append(f"Their store finds donors in the column {header}, and yours has not been told to.")
    return pd.DataFrame(copier.imported, columns=["kind", "name", "details"]), notes


@dataclass
class _Copier:
    """`tables`, `basis_ids` and `run_ids` give our number for each of theirs."""

    ours: Transaction
    theirs: Transaction
    source: str
    imported: list[tuple[str, str, str]] = field(default_factory=list)
    tables: dict[int, int] = field(default_factory=dict)
    basis_ids: dict[int, int] = field(default_factory=dict)
    run_ids: dict[int, int] = field(default_factory=dict)

    def cell_types(self) -> None:
        for row in self._their(schema.lab_types):
            if row["name"] not in lab.tree(self.ours):
                lab.add_type(self.ours, row["name"], row["parent"], row["synonyms"])
                self.imported.append(("cell type", row["name"], f"under {row['parent']}"))

    def sample_sets(self) -> None:
        known = {(row["kind"], row["name"]): row for row in self.ours.rows(sa.select(sample_sets))}
        for row in self._their(sample_sets):
            here = known.get((row["kind"], checked_name(row["name"], row["kind"])))
            if here is None:
                here = row | {"id": self.ours.next_number(sample_sets.c.id), "revision": 0}
                self.ours.insert(sample_sets, **here)
            if row["revision"] > here["revision"]:
                for revision in self._their(sample_set_revisions, set_id=row["id"])[here["revision"] :]:
                    place = {"set_id": here["id"], "matrix_id": self._table(revision["matrix_id"])}
                    self.ours.insert(sample_set_revisions, **revision | place)
                seals.update(self.ours, sample_sets, {"id": here["id"]}, revision=row["revision"])
                self._tell(row["kind"], row["name"], f"up to revision {row['revision']}")

    def versions(self) -> None:
        known = dependants.version_rows(self.ours)
        refs, names = set(map(dependants.ref_of, known)), {row["name"] for row in known}
        for row in self._their(version_records):
            checked_name(row["name"], "basis")
            if dependants.ref_of(row) not in refs:
                self.ours.insert(version_records, **row | {"basis_id": self._basis(row["basis_id"])})
                self._tell("basis", dependants.ref_of(row), f"made by {row['made_by']}")
        pointers = {(row["name"], row["alias"]) for row in self.ours.rows(sa.select(aliases))}
        for row in self._their(aliases):
            if (row["name"], row["alias"]) not in pointers:
                is_default = row["name"] in BUILT_INS and row["alias"] == "current"  # only our promotion moves that
                self.ours.insert(aliases, **row | ({"number": 1} if is_default else {}))
        for row in self._their(schema.retired_bases):
            if row["name"] not in names:
                self.ours.insert(schema.retired_bases, **row)

    def runs(self) -> None:
        known = self._by_origin(run_records) | self._by_origin(schema.erased_runs)
        basis_of = {(row["name"], row["number"]): row["basis_id"] for row in dependants.version_rows(self.ours)}
        for row in self._their(run_records):
            if _origin(row) in known:
                self.run_ids[row["id"]] = known[_origin(row)]
                continue
            number = max(self.ours.next_number(table.c.id) for table in (run_records, schema.erased_runs))
            basis_id = basis_of[row["basis"], row["version"]] if row["version"] else self._basis(row["basis_id"])
            place = {"id": number, "matrix_id": self._table(row["matrix_id"]), "basis_id": basis_id}
            self.ours.insert(run_records, **row | place)
            query = f"SELECT * EXCLUDE (run_id) FROM run_samples WHERE run_id = {row['id']:d}"
            samples = self.theirs.duckdb.sql(query).to_arrow_table()
            self.ours.append(
                schema.run_samples, samples.append_column("run_id", pa.array(np.full(len(samples), number)))
            )
            self.run_ids[row["id"]] = number
            self._tell("run", str(number), f"their run {row['id']}, on {row['cohort']}")
        cohorts.link_runs(self.ours)
        type_sums.list_new_layouts(self.ours)

    def evaluations(self) -> None:
        known = self._by_origin(evaluation_records)
        for row in self._their(evaluation_records):
            if _origin(row) not in known:
                number = self.ours.next_number(evaluation_records.c.id)
                self._renumber_runs(row["settings"], row["findings"])
                self.ours.insert(evaluation_records, **row | {"id": number})
                self._tell("evaluation", str(number), f"their evaluation {row['id']}, {row['kind']}")

    def _renumber_runs(self, settings: Row, findings: Row) -> None:
        theirs = settings.get("runs") or []
        if not theirs:
            return
        settings["runs"] = [self.run_ids[run] for run in theirs if run in self.run_ids]
        for table in (table for table in findings["tables"].values() if "run_id" in table["columns"]):
            place = table["columns"].index("run_id")
            for cells in table["data"]:
                cells[place] = self.run_ids.get(cells[place])
        if settings["runs"] != theirs:
            moves = ", ".join(f"run {run} is now {self.run_ids.get(run, 'erased')}" for run in theirs)
            note = Note(
                "renumbered", "Imported from {source}: in these notes, {moves}.", source=self.source, moves=moves
            )
            findings["notes"].append(note.to_document())

    def _their(self, table: sa.Table, **where: Any) -> list[Row]:
        return self.theirs.rows(sa.select(table).filter_by(**where).order_by(*table.primary_key))

    def _by_origin(self, table: sa.Table) -> dict[tuple[Any, Any], int]:
        return {
            _origin(row): row["id"] for row in self.ours.rows(sa.select(*table.c["id", "created_at", "created_by"]))
        }

    def _table(self, number: int) -> int:
        if number not in self.tables:
            values = expression_values.detached(expression_values.load(self.theirs, number))
            self.tables[number] = expression_values.save(self.ours, HashedExpression.of(values))
        return self.tables[number]

    def _basis(self, number: int) -> int:
        if number not in self.basis_ids:
            self.basis_ids[number] = bases.save(self.ours, bases.HashedBasis.of(bases.read(self.theirs, number)))
        return self.basis_ids[number]

    def _tell(self, kind: str, name: str, details: str) -> None:
        self.imported.append((kind, name, details))
        is_numbered = kind in ("run", "evaluation")
        action, subject = ("import", f"{kind} {name}") if is_numbered else (f"{kind} import", name)
        self.ours.log(action, subject, f"From {self.source}: {details}.")


def _origin(row: Row) -> tuple[Any, Any]:
    return row["created_at"], row["created_by"]

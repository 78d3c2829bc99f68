"""Importing a colleague's store: first settle the names that both have, then copy what ours lacks in one transaction.

Records keep their author and date.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import sqlalchemy as sa

from cellbasis.core.documents import change_column
from cellbasis.core.errors import ConflictError, listing
from cellbasis.core.messages import Message, Option
from cellbasis.core.notes import Note, Weight
from cellbasis.core.options import BUILT_INS, PUBLISHED
from cellbasis.core.progress import Progress
from cellbasis.core.records import Record
from cellbasis.registry.data import cohorts, dependants, expression_values, life_cycle, revisions
from cellbasis.registry.data.dependants import Kind
from cellbasis.registry.data.erasure import marks
from cellbasis.registry.data.expression_values import HashedExpression
from cellbasis.registry.runs import type_sums
from cellbasis.registry.store import lab, log, schema, store_file
from cellbasis.registry.store.database import Database, Transaction
from cellbasis.registry.store.lab import checked_name
from cellbasis.registry.store.schema import (
    aliases,
    evaluation_records,
    matrices,
    run_records,
    sample_set_revisions,
    sample_sets,
    version_records,
)
from cellbasis.registry.versions import bases, versions
from cellbasis.registry.versions.supplied import built_in

ERASED_HERE = "samples were erased from it here, which importing would bring back"
ERASE_THERE = Message("Erase the same samples from their store first.")
OTHER_PARENT = "it has another parent here"
DEFAULT_PREFIX = "imported-"


@dataclass(frozen=True)
class Stage:
    """A revision or a version. `origin` is when it was made and by whom, which no copying or renaming changes."""

    content: tuple[Any, ...]
    origin: tuple[Any, ...]


Row = dict[str, Any]
Stages = dict[int, Stage]
History = dict[tuple[Kind, str], Stages]


@dataclass(frozen=True, eq=False, repr=False)
class Imported(Record):
    """What came in from another store.

    Attributes:
        changed: False if this store had all of it already.
        imported: A row for each thing: `kind`, its `name` or number here, and `details`.
        notes: What was renamed on the way, and which matrices are now stale.
    """

    changed: bool
    imported: pd.DataFrame
    notes: list[str]


class ImportConflictError(ConflictError):
    """Some names mean different things in the two stores.

    Attributes:
        conflicts: A row for each: `kind`, `name` and `why`.
    """

    conflicts: pd.DataFrame


def histories(transaction: Transaction) -> History:
    found: History = defaultdict(dict)
    revised, version = sample_set_revisions.c, version_records.c
    content = [matrices.c.content_hash, *revised["sheet_hash", "platform"]]
    of_sets = sa.select(
        sample_sets.c.kind, sample_sets.c.name, *revised["revision", "created_at", "created_by"], *content
    )
    of_bases = sa.select(
        sa.literal("basis"), *version["name", "number", "created_at", "created_by"], schema.bases.c.content_hash
    )
    for query in (
        of_sets.select_from(revisions.EVERY_REVISION).order_by(sample_sets.c.id, revised.revision),
        of_bases.join_from(version_records, schema.bases, schema.bases.c.id == version.basis_id).order_by(
            version.number
        ),
    ):
        for kind, name, number, made_at, made_by, *hashes in (row.values() for row in transaction.rows(query)):
            found[kind, name][number] = Stage(tuple(hashes), (made_at, made_by))
    return dict(found)


def settle(ours: Transaction, theirs: Transaction, prefix: str) -> list[str]:
    """Rename things in `theirs`, which is a private copy, or refuse. Gives notes."""
    here, notes = histories(ours), list[str]()
    for row in ours.rows(sa.select(schema.removed_versions)):  # such a number must not come to mean anything again
        here["basis", row["name"]][row["number"]] = Stage(("removed",), ())
    for (kind, name), stages in histories(theirs).items():
        known_as = _known_as(here, kind, stages) or name
        is_same = known_as != name and _difference(kind, name, here[kind, known_as], stages) is None
        if is_same and known_as not in life_cycle.names(theirs, kind):
            _rename(theirs, kind, name, known_as)
    for kind, name, why in list(_conflicts(ours, theirs, here)):
        # Nobody chose the name of a built-in matrix, so nobody is asked about it.
        chosen = prefix or (DEFAULT_PREFIX if kind == "basis" and name in BUILT_INS else "")
        if chosen and why != ERASED_HERE:
            _rename(theirs, kind, name, chosen + name)
            template = "Their {kind} {name} is {new} here, because {why}."
            notes.append(Note("prefixed", template, kind=kind, name=name, new=chosen + name, why=why))
    left = [*_conflicts(ours, theirs, here), *_type_conflicts(ours, theirs)]
    if left:
        raise _refusal(pd.DataFrame(left, columns=["kind", "name", "why"]))
    return notes


def _known_as(here: History, kind: Kind, stages: Stages) -> str | None:
    """Our name for what shares a revision or a version with theirs."""
    origins = {stage.origin for stage in stages.values()}
    ours = ((name, known) for (other, name), known in here.items() if other == kind)
    return next((name for name, known in ours if any(stage.origin in origins for stage in known.values())), None)


def _rename(theirs: Transaction, kind: Kind, old: str, new: str) -> None:
    life_cycle.rename(theirs, kind, old, new)
    if kind == "basis":
        theirs.update(version_records, {"name": new, "made_by": "built-in"}, made_by="import")


def _conflicts(ours: Transaction, theirs: Transaction, here: History) -> Iterator[tuple[Kind, str, str]]:
    fetched = theirs.scalars(sa.select(version_records.c.name).filter_by(number=1, made_by="fetch"))
    for (kind, name), stages in histories(theirs).items():
        known_as = _known_as(here, kind, stages)
        if known_as and _difference(kind, name, here[kind, known_as], stages) and log.erasures(ours, kind, known_as):
            yield kind, name, ERASED_HERE
        elif (kind, name) in here:
            if why := _difference(kind, name, here[kind, name], stages):
                yield kind, name, why
        elif kind == "basis" and name in BUILT_INS and stages[min(stages)].content != (built_in(name).content_hash,):
            yield kind, name, "this release ships another matrix of that name"
        elif kind == "basis" and name in PUBLISHED and name not in fetched:
            yield kind, name, "that name means a published matrix"


def _difference(kind: Kind, name: str, ours: Stages, theirs: Stages) -> str | None:
    """None if one history carries the other on. Their changes are never applied to what we made ourselves."""
    both = [(ours[number], theirs[number]) for number in sorted(ours.keys() & theirs.keys())]
    if not both or both[0][0].content[0] != both[0][1].content[0]:
        return "that name holds other values"
    if any(one.content != other.content for one, other in both):
        return "each store has other versions of it" if kind == "basis" else "each store has another sheet or revision"
    is_shared = both[0][0].origin == both[0][1].origin or (kind == "basis" and name in (*BUILT_INS, *PUBLISHED))
    if theirs.keys() - ours.keys() and not is_shared:
        return "they have changed theirs since they made it"
    return None


def _type_conflicts(ours: Transaction, theirs: Transaction) -> Iterator[tuple[str, str, str]]:
    tree = lab.tree(ours)
    for row in theirs.rows(sa.select(schema.lab_types)):
        if row["name"] in tree and row["parent"] not in tree.path(row["name"]):
            yield "cell type", row["name"], OTHER_PARENT


def _refusal(conflicts: pd.DataFrame) -> ImportConflictError:
    described = listing((f"{row.kind} {row.name} ({row.why})" for row in conflicts.itertuples()), 20)
    cure: tuple[str | Option, ...] = (" Rename one side, or bring theirs in beside yours with ", Option("prefix"), ".")
    if conflicts["why"].eq(ERASED_HERE).any():
        cure = (" ", ERASE_THERE)
    elif conflicts["why"].eq(OTHER_PARENT).any():
        cure = (" Export the datasets that you want from their store, and add them with a label map.",)
    error = ImportConflictError(f"Nothing was imported, because these conflict: {described}.", *cure)
    error.conflicts = conflicts
    return error


def import_store(database: Database, path: Path, prefix: str, progress: Progress) -> Imported:
    with store_file.private_copy(path, progress) as copy, copy.write() as theirs, database.write() as ours:
        notes = settle(ours, theirs, prefix)
        copier = _Copier(ours, theirs, path.name)
        steps = (copier.cell_types, copier.sample_sets, copier.versions, copier.runs, copier.evaluations)
        for done, step in enumerate(steps, 1):
            step()
            progress("Importing", done, len(steps))
        header = lab.preferred_donor_column(theirs)
        if header and header != lab.preferred_donor_column(ours):
            template = "Their store finds donors in the column {column}, and yours has not been told to."
            notes.append(Note("donor_column", template, Weight.WARNING, column=header))
    imported = pd.DataFrame(copier.imported, columns=["kind", "name", "details"])
    if imported.empty:
        return Imported(
            False, imported, [Note("unchanged", "The store has everything in {file}; nothing changed.", file=path.name)]
        )
    total = Note("imported", "Imported {count:,} records from {file}.", count=len(imported), file=path.name)
    return Imported(True, imported, [*notes, total])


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
                self.ours.update(sample_sets, {"id": here["id"]}, revision=row["revision"])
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
                first = versions.history(self.ours, row["name"])[0]
                self.ours.insert(aliases, **row | ({"number": first.number} if is_default else {}))
        refs.update(map(dependants.ref_of, self.ours.rows(sa.select(schema.removed_versions))))
        for row in self._their(schema.removed_versions):
            if dependants.ref_of(row) not in refs:
                self.ours.insert(schema.removed_versions, **row)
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
        change_column(findings["tables"].values(), "run_id", self.run_ids.get)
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
            values = expression_values.load(self.theirs, number)
            marks.refuse_return(self.ours, values.values, ERASE_THERE)
            verified = self._their(matrices, id=number)[0]
            hashed = HashedExpression(values, verified["content_hash"], verified["layout_hash"])
            self.tables[number] = expression_values.save(self.ours, hashed)
        return self.tables[number]

    def _basis(self, number: int) -> int:
        if number not in self.basis_ids:
            self.basis_ids[number] = bases.save(self.ours, bases.HashedBasis.of(bases.read(self.theirs, number)))
        return self.basis_ids[number]

    def _tell(self, kind: str, name: str, details: str) -> None:
        self.imported.append((kind, name, details))
        is_numbered = kind in ("run", "evaluation")
        action, subject = ("import", f"{kind} {name}") if is_numbered else (f"{kind} import", name)
        self.ours.log(
            action, subject, Note("imported", "From {source}: {details}.", source=self.source, details=details)
        )


def _origin(row: Row) -> tuple[Any, Any]:
    return row["created_at"], row["created_by"]

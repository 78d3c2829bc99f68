"""Importing a colleague's store: first settle the names that both have, then copy what ours lacks in one transaction.

Records keep their author and date.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd
import sqlalchemy as sa

from cellbasis.core.documents import change_column
from cellbasis.core.messages import ConflictError, Message, Note, Option, Weight, listing
from cellbasis.core.options import BUILT_INS, PUBLISHED
from cellbasis.core.progress import Progress
from cellbasis.core.records import Record
from cellbasis.registry.data import cohorts, dependants, expression_values, life_cycle, revisions
from cellbasis.registry.data.dependants import Kind
from cellbasis.registry.data.erasure import marks
from cellbasis.registry.data.expression_values import HashedExpression
from cellbasis.registry.runs import runs
from cellbasis.registry.store import lab, log, schema, store_file
from cellbasis.registry.store.database import Database, Transaction
from cellbasis.registry.store.lab import checked_name
from cellbasis.registry.versions import versions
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
    for revision in revisions.select(transaction):
        content = revision.values_hash, revision.stored["sheet_hash"], revision.platform
        found[revision.kind, revision.name][revision.number] = Stage(content, _origin(revision.stored))
    for version in versions.history(transaction):
        found["basis", version.name][version.number] = Stage((version.content_hash,), _origin(vars(version)))
    return dict(found)


def settle(ours: Transaction, theirs: Transaction, prefix: str) -> list[str]:
    """Rename things in `theirs`, which is a private copy, or refuse. Gives notes."""
    here, notes = histories(ours), list[str]()
    for row in ours.every(schema.removed_versions):  # such a number must not come to mean anything again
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
        theirs.update(schema.version_records, {"name": new, "made_by": "built-in"}, made_by="import")


def _conflicts(ours: Transaction, theirs: Transaction, here: History) -> Iterator[tuple[Kind, str, str]]:
    fetched = theirs.scalars(sa.select(schema.version_records.c.name).filter_by(number=1, made_by="fetch"))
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
    for row in theirs.every(schema.lab_types):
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
        same = Note("unchanged", "The store has everything in {file}; nothing changed.", file=path.name)
        return Imported(False, imported, [same])
    total = Note("imported", "Imported {count:,} records from {file}.", count=len(imported), file=path.name)
    return Imported(True, imported, [*notes, total])


class _Copier:
    """`run_ids`, `_table` and `_basis` give our number for each of theirs. The last two copy it when first asked."""

    def __init__(self, ours: Transaction, theirs: Transaction, source: str) -> None:
        self.ours, self.theirs, self.source = ours, theirs, source
        self.imported: list[tuple[str, str, str]] = []
        self.run_ids: dict[int, int] = {}
        self._table, self._basis = cache(self._copy_table), cache(self._copy_basis)

    def cell_types(self) -> None:
        for row in self.theirs.every(schema.lab_types):
            if row["name"] not in lab.tree(self.ours):
                lab.add_type(self.ours, row["name"], row["parent"], row["synonyms"])
                self.imported.append(("cell type", row["name"], f"under {row['parent']}"))

    def sample_sets(self) -> None:
        known = {(row["kind"], row["name"]): row for row in self.ours.every(schema.sample_sets)}
        for row in self.theirs.every(schema.sample_sets):
            here = known.get((row["kind"], checked_name(row["name"], row["kind"])))
            if here is None:
                here = row | {"id": self.ours.next_number(schema.sample_sets.c.id), "revision": 0}
                self.ours.insert(schema.sample_sets, **here)
            if row["revision"] > here["revision"]:
                for revision in self.theirs.every(schema.sample_set_revisions, set_id=row["id"])[here["revision"] :]:
                    place = {"set_id": here["id"], "matrix_id": self._table(revision["matrix_id"])}
                    self.ours.insert(schema.sample_set_revisions, **revision | place)
                self.ours.update(schema.sample_sets, {"id": here["id"]}, revision=row["revision"])
                self._tell(row["kind"], row["name"], f"up to revision {row['revision']}")

    def versions(self) -> None:
        known = self.ours.every(schema.version_records)
        refs, names = set(map(dependants.ref_of, known)), {row["name"] for row in known}
        for row in self.theirs.every(schema.version_records):
            checked_name(row["name"], "basis")
            if dependants.ref_of(row) not in refs:
                self.ours.insert(schema.version_records, **row | {"basis_id": self._basis(row["basis_id"])})
                self._tell("basis", dependants.ref_of(row), f"made by {row['made_by']}")
        pointers = {(row["name"], row["alias"]) for row in self.ours.every(schema.aliases)}
        for row in self.theirs.every(schema.aliases):
            if (row["name"], row["alias"]) not in pointers:
                is_default = row["name"] in BUILT_INS and row["alias"] == "current"  # only our promotion moves that
                first = versions.history(self.ours, row["name"])[0]
                self.ours.insert(schema.aliases, **row | ({"number": first.number} if is_default else {}))
        refs.update(map(dependants.ref_of, self.ours.every(schema.removed_versions)))
        for row in self.theirs.every(schema.removed_versions):
            if dependants.ref_of(row) not in refs:
                self.ours.insert(schema.removed_versions, **row)
        for row in self.theirs.every(schema.retired_bases):
            if row["name"] not in names:
                self.ours.insert(schema.retired_bases, **row)

    def runs(self) -> None:
        known = self._by_origin(schema.run_records) | self._by_origin(schema.erased_runs)
        basis_of = {(row["name"], row["number"]): row["basis_id"] for row in self.ours.every(schema.version_records)}
        for row in self.theirs.every(schema.run_records):
            if _origin(row) in known:
                self.run_ids[row["id"]] = known[_origin(row)]
                continue
            basis_id = basis_of[row["basis"], row["version"]] if row["version"] else self._basis(row["basis_id"])
            place = {"matrix_id": self._table(row["matrix_id"]), "basis_id": basis_id}
            query = f"SELECT * EXCLUDE (run_id) FROM run_samples WHERE run_id = {row['id']:d}"
            samples = self.theirs.duckdb.sql(query).to_arrow_table()
            number = self.run_ids[row["id"]] = runs.insert(self.ours, samples, **row | place)
            self._tell("run", str(number), f"their run {row['id']}, on {row['cohort']}")
        cohorts.link_runs(self.ours)
        runs.list_new_layouts(self.ours)

    def evaluations(self) -> None:
        known = self._by_origin(schema.evaluation_records)
        for row in self.theirs.every(schema.evaluation_records):
            if _origin(row) not in known:
                number = self.ours.next_number(schema.evaluation_records.c.id)
                self._renumber_runs(row["settings"], row["findings"])
                self.ours.insert(schema.evaluation_records, **row | {"id": number})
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

    def _by_origin(self, table: sa.Table) -> dict[tuple[Any, Any], int]:
        return {_origin(row): row["id"] for row in self.ours.rows(sa.select(*table.c["id", *schema.MADE]))}

    def _copy_table(self, number: int) -> int:
        values = expression_values.load(self.theirs, number)
        marks.refuse_return(self.ours, values.values, ERASE_THERE)
        verified = self.theirs.every(schema.matrices, id=number)[0]
        hashed = HashedExpression(values, verified["content_hash"], verified["layout_hash"])
        return expression_values.save(self.ours, hashed)

    def _copy_basis(self, number: int) -> int:
        return versions.save_basis(self.ours, versions.HashedBasis.of(versions.read_basis(self.theirs, number)))

    def _tell(self, kind: str, name: str, details: str) -> None:
        self.imported.append((kind, name, details))
        is_numbered = kind in ("run", "evaluation")
        action, subject = ("import", f"{kind} {name}") if is_numbered else (f"{kind} import", name)
        said = Note("imported", "From {source}: {details}.", source=self.source, details=details)
        self.ours.log(action, subject, said)


def _origin(row: Row) -> tuple[Any, Any]:
    return row["created_at"], row["created_by"]

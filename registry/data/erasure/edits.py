"""What an erasure does to each record. Everything is worked out before anything is changed, so a preview is exact."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from itertools import count
from typing import Any

import pandas as pd
import sqlalchemy as sa

from cellbasis.analysis.evaluation.fingerprints import fingerprint
from cellbasis.core.basis import Basis
from cellbasis.core.documents import table_from_document, table_to_document
from cellbasis.core.donors import donor_column
from cellbasis.core.expression import Cohort, Expression
from cellbasis.core.hashing import hash_matrix
from cellbasis.core.messages import Note, Weight, notes_from_document, notes_to_document
from cellbasis.core.options import BUILT_INS
from cellbasis.ingest.sheets.merging import measurements_of
from cellbasis.registry.data import dependants, expression_values, life_cycle, revisions
from cellbasis.registry.data.erasure.mentions import ERASED, Mentions, Names, Subject
from cellbasis.registry.data.erasure.targets import Place, Targets
from cellbasis.registry.data.expression_values import HashedExpression
from cellbasis.registry.data.revisions import Revision
from cellbasis.registry.runs import runs
from cellbasis.registry.store import lab, log, schema, verification
from cellbasis.registry.store.database import Transaction
from cellbasis.registry.store.schema import evaluation_records, events, jobs, run_records, sample_sets, version_records
from cellbasis.registry.versions import lineage, versions

NAME_ONLY = "loses a mention of the name"
SUMMARIES_STAY = Note(
    "erased_rows",
    "Samples have since been erased from these tables. Means, tests and scores still include them.",
    Weight.WARNING,
)


@dataclass(frozen=True)
class Edit:
    """One record to change, in words, and the change itself if it is not part of another's."""

    kind: str
    name: str
    n_samples: int
    effect: str
    apply: Callable[[], None] | None = None


class Edits:
    """What gets a new hash is checked against its old one first, or the erasure would hide damage to it."""

    def __init__(self, transaction: Transaction, targets: Targets, mentions: Mentions) -> None:
        self.transaction, self.targets, self.mentions = transaction, targets, mentions
        self.in_titles = replace(mentions, titles=())
        self.affected = [place for place in targets.places if place.erased]
        self.versions = transaction.every(version_records)
        self.related_subjects = {f"run {run['id']}" for place in self.affected for run in place.runs}
        self.table_without = cache(self._table_without)

    def __iter__(self) -> Iterator[Edit]:
        for place in self.targets.places:
            yield from self._of_revisions(place)
        for version in self.versions:
            if any(map(self._drew_on_erased, version["inputs"])):
                yield Edit("matrix", dependants.ref_of(version), 0, "becomes stale, and keeps its values")
        every_run = {run["id"]: (place, run) for place in self.targets.places for run in place.runs}
        for number in sorted(every_run):
            yield from self._of_run(*every_run[number])
        # Names come last, since the other edits find a dataset or cohort by its name.
        for edits in (self._of_bases, self._of_evaluations, self._of_jobs, self._of_names_and_log):
            yield from edits()

    def _of_revisions(self, place: Place) -> Iterator[Edit]:
        pairs = [(revision, self._revision_without(place, revision)) for revision in place.history]
        changed = [(old, new) for old, new in pairs if not new.says_the_same_as(old) or new.notes != old.notes]
        if not changed:
            return
        erased = len(place.erased_samples)
        effect = "loses their values and sheet rows, in every revision" if erased else NAME_ONLY
        is_emptied = bool(erased) and pairs[-1][1].sheet.index.empty
        effect = "is left empty, and retired" if is_emptied else effect
        yield Edit(place.kind, place.name, erased, effect, partial(self._rewrite_revisions, changed, is_emptied))

    def _revision_without(self, place: Place, revision: Revision) -> Revision:
        subject, match = Subject(place.kind, place.name, bool(place.erased)), self.mentions.match
        erased = place.erased.get(revision.stored["matrix_id"], set())
        sheet = self._sheet_without(place, subject, revision.sheet, erased)
        reasons = {sample: reason for sample, reason in revision.set_aside.items() if sample not in erased}
        factors = zip(revision.sheet.index, revision.tpm_factors, strict=False)
        return replace(
            revision,
            sheet=sheet,
            platform=revision.platform and match(revision.platform, subject, "platform"),
            set_aside={sample: match(reason, subject, "set_aside") for sample, reason in reasons.items()},
            measured=measurements_of(revision.measured, sheet.index),
            tpm_factors=[factor for sample, factor in factors if sample not in erased],
            notes=self.mentions.notes(revision.notes, subject),
        )

    def _sheet_without(self, place: Place, subject: Subject, sheet: pd.DataFrame, erased: set[str]) -> pd.DataFrame:
        """Of the other samples' cells, only a donor who was put down by mistake is sure to be the person."""
        sheet = sheet.drop(index=list(erased))
        donors = donor_column(sheet.columns, self.mentions.donor_header)
        leaving = place.donors_leaving if place.erased else set()
        for column in sheet.columns.drop("cell_type", errors="ignore"):
            texts: dict[str, str | None] = {
                text: (None if text in leaving else text)
                if column == donors
                else self.mentions.match(text, subject, column)
                for text in sheet[column].dropna().unique()
                if isinstance(text, str)
            }
            if any(new != old for old, new in texts.items()):
                sheet[column] = sheet[column].map(texts).astype("str")
        headers = {column: self.mentions.match(column, subject, "columns") for column in sheet.columns}
        return sheet.rename(columns={old: f"{new} {at}" for at, (old, new) in enumerate(headers.items()) if new != old})

    def _rewrite_revisions(self, pairs: list[tuple[Revision, Revision]], is_emptied: bool) -> None:
        hashes = {}
        for old, new in pairs:
            table = old.stored["matrix_id"]
            if erased := frozenset(old.sheet.index.difference(new.sheet.index)):
                table, values_hash = self.table_without(table, erased)
                new = replace(new, values_hash=values_hash)
            key = {"set_id": old.stored["set_id"], "revision": old.number}
            self.transaction.update(schema.sample_set_revisions, key, matrix_id=table, **new.columns())
            found = {"kind": new.kind, "content_hash": new.values_hash, "sheet_hash": new.sheet_hash}
            hashes[new.kind, new.name, old.number] = lineage.hashes_for(found)
        if is_emptied:
            self.transaction.update(sample_sets, {"id": key["set_id"]}, retired=True)
        for version in self.transaction.every(version_records):
            inputs = [
                used
                | hashes.get((used["kind"], used["name"], used.get("revision")), {})
                | ({"erased": True} if self._drew_on_erased(used) else {})
                for used in version["inputs"]
            ]
            if inputs != version["inputs"]:
                self.transaction.update(version_records, schema.key_of(version_records, version), inputs=inputs)

    def _drew_on_erased(self, used: versions.Input) -> bool:
        """Whether a version's input had any of the samples in use."""
        for place in self.affected:
            if (place.kind, place.name) == (used["kind"], used["name"]):
                revision = place.history[used["revision"] - 1]
                erased = place.erased.get(revision.stored["matrix_id"], set()) - set(revision.set_aside)
                if place.kind == "dataset":
                    return bool(revision.sheet.loc[sorted(erased), "cell_type"].notna().any())
                return bool(erased)
        return False

    def _of_run(self, place: Place, run: dict[str, Any]) -> Iterator[Edit]:
        subject, match = Subject("run", str(run["id"]), bool(place.erased)), self.in_titles.match
        erased, details = place.erased.get(run["matrix_id"], set()), run["details"]
        if len(erased) == len(run["sheet"]):
            yield Edit("run", subject.name, len(erased), "is deleted", partial(self._delete_run, run))
            return
        notes = notes_to_document(self.mentions.notes(notes_from_document(details["notes"]), subject))
        texts = {part: match(text, subject, "name") for part, text in details.items() if isinstance(text, str)}
        changes = {
            "cohort": run["cohort"] if run["cohort"] == run["stored_cohort"] else match(run["cohort"], subject, "name"),
            "sheet": table_to_document(self._sheet_without(place, subject, run["sheet"], erased)),
            "details": details | texts | {"notes": notes},
            **self._remarks(run, subject),
        }
        if _differs(changes, run | {"sheet": table_to_document(run["sheet"])}):
            effect = "loses their input and estimates" if erased else NAME_ONLY
            yield Edit("run", subject.name, len(erased), effect, partial(self._rewrite_run, run, erased, changes))

    def _remarks(self, row: dict[str, Any], subject: Subject) -> dict[str, str | None]:
        return {part: row[part] and self.mentions.prose(row[part], subject, part) for part in schema.REMARKS}

    def _delete_run(self, run: dict[str, Any]) -> None:
        self.transaction.insert(schema.erased_runs, **{part: run[part] for part in ("id", *schema.MADE)})
        self.transaction.delete(schema.run_samples, run_id=run["id"])
        self.transaction.delete(run_records, id=run["id"])

    def _rewrite_run(self, run: dict[str, Any], erased: set[str], changes: dict[str, Any]) -> None:
        if erased:
            verification.require_hashes(self.transaction, run_records, run["id"])
            rows = schema.run_samples.delete().filter_by(run_id=run["id"])
            self.transaction.connection.execute(rows.where(schema.run_samples.c.sample.in_(erased)))
            changes = changes | {
                "matrix_id": self.table_without(run["matrix_id"], frozenset(erased))[0],
                "n_samples": len(run["sheet"]) - len(erased),
                "n_erased": (run["n_erased"] or 0) + len(erased),
                **runs.hashes(self.transaction, run["id"]),
            }
        self.transaction.update(run_records, {"id": run["id"]}, **changes)

    def _table_without(self, table: int, erased: frozenset[str]) -> tuple[int, str]:
        """Store the rest of a table, and give its number and hash."""
        rest = expression_values.load(self.transaction, table)
        verification.require_hashes(self.transaction, schema.matrices, table, rest)
        rest = rest.select(rest.values.columns.difference(list(erased), sort=False))
        hashed = HashedExpression.of(Expression(rest.values.iloc[:0], rest.unit) if rest.values.empty else rest)
        return expression_values.save(self.transaction, hashed), hashed.content_hash

    def _of_bases(self) -> Iterator[Edit]:
        """A matrix keeps its values. Its notes, its evidence, and the fingerprints of what it was fitted on change."""
        affected = {(place.kind, place.name) for place in self.affected}
        fingerprints = set(self._fingerprints())
        for number in self.transaction.scalars(sa.select(schema.bases.c.id).order_by(schema.bases.c.id)):
            made = [version for version in self.versions if version["basis_id"] == number]
            if any(version["made_by"] in ("built-in", "fetch") for version in made):
                continue
            read = {(used["kind"], used["name"]) for version in made for used in version["inputs"]}
            refs = ", ".join(map(dependants.ref_of, made)) or "from a file"
            subject, old = Subject("matrix", refs, bool(read & affected)), versions.read_basis(self.transaction, number)
            evidence = {name: table_to_document(table) for name, table in old.evidence.items()}
            kept = {name: self.mentions.table(table, subject) for name, table in evidence.items()}
            notes = self.mentions.notes(old.notes, subject)
            if notes != old.notes or kept != evidence or not fingerprints.isdisjoint(old.fitted_on):
                fitted_on = tuple(mark for mark in old.fitted_on if mark not in fingerprints)
                tables = {name: table_from_document(table) for name, table in kept.items()}
                new = replace(old, notes=notes, fitted_on=fitted_on, evidence=tables)
                effect = "loses its notes and fingerprints of them"
                yield Edit("matrix", refs, 0, effect, partial(self._rewrite_basis, number, new))

    def _fingerprints(self) -> Iterator[str]:
        for place in self.affected:
            for revision in (revision for revision in place.history if revision.measured):
                erased = sorted(place.erased.get(revision.stored["matrix_id"], ()))
                if measured := measurements_of(revision.measured, erased):
                    values = revisions.expression_of(self.transaction, revision).select(erased)
                    yield from fingerprint(Cohort(values, measured))

    def _rewrite_basis(self, number: int, basis: Basis) -> None:
        verification.require_hashes(self.transaction, schema.bases, number)
        details = {part: value for part, value in basis.to_document().items() if part != "values"}
        digest = versions.HashedBasis.of(basis).document_hash
        self.transaction.update(schema.bases, {"id": number}, details=details, document_hash=digest)

    def _of_evaluations(self) -> Iterator[Edit]:
        for number in self.transaction.scalars(sa.select(evaluation_records.c.id).order_by(evaluation_records.c.id)):
            row = self.transaction.every(evaluation_records, id=number)[0]
            subject, old = Subject("evaluation", str(number), self._is_about_them(row["settings"])), row["findings"]
            tables = {name: self.mentions.table(table, subject) for name, table in old["tables"].items()}
            lost_rows = any(len(table["index"]) < len(old["tables"][name]["index"]) for name, table in tables.items())
            # It may have been given a sheet of its own, in which a name also means something else.
            cells = (cell for table in tables.values() for cells in table["data"] for cell in cells)
            shared = self.mentions.names.intersection(cell for cell in cells if isinstance(cell, str))
            mentions = replace(self.mentions, shared=self.mentions.shared | shared) if shared else self.mentions
            if subject.related and not shared:
                self.related_subjects |= {f"analysis {number}", f"evaluation {number}"}
            notes = mentions.notes(notes_from_document(old["notes"]), subject)
            if lost_rows and SUMMARIES_STAY not in notes:
                notes += (SUMMARIES_STAY,)
            words = {part: mentions.prose(old[part], subject, "notes") for part in old if isinstance(old[part], str)}
            changes = {
                "findings": old | words | {"tables": tables, "notes": notes_to_document(notes)},
                "settings": mentions.value(row["settings"], subject, "settings"),
                **self._remarks(row, subject),
            }
            if _differs(changes, row):
                effect = "loses their rows, and keeps its summaries" if lost_rows else NAME_ONLY
                change = partial(self.transaction.update, evaluation_records, {"id": number}, **changes)
                yield Edit("evaluation", subject.name, 0, effect, change)

    def _is_about_them(self, settings: dict[str, Any]) -> bool:
        """Where nothing says whose samples an evaluation holds, a name that nobody else has is enough."""
        named = dependants.sources_of(settings)
        if not self.mentions.namesakes and (not named or self.targets.absent):
            return True
        if any(place.name in named or named & {run["id"] for run in place.runs} for place in self.affected):
            return True
        # A cohort that came as a file is known by the hash of its values.
        files = settings.get("cohorts")
        return isinstance(files, dict) and any(digest in self._input_hashes for digest in files.values())

    @cached_property
    def _input_hashes(self) -> list[str]:
        tables = {table for place in self.affected for table, samples in place.erased.items() if samples}
        return [hash_matrix(expression_values.load(self.transaction, table).values) for table in tables]

    def _of_jobs(self) -> Iterator[Edit]:
        """A job's outcome is only a copy of what it once said, so any match is enough."""
        for job in self.transaction.rows(sa.select(*jobs.c["id", "subject", "outcome"]).order_by(jobs.c.id)):
            subject = self.mentions.prose(job["subject"], Subject("job", str(job["id"]), True), "name")
            if subject != job["subject"] or self.mentions.occur_in(job["outcome"]):
                blank = partial(self.transaction.update, jobs, {"id": job["id"]}, subject=subject, outcome=None)
                yield Edit("job", str(job["id"]), 0, "loses its saved result", blank)

    def _of_names_and_log(self) -> Iterator[Edit]:
        entries = self.transaction.every(events)
        renamed = self._new_names(entries)
        emptied = {(place.kind, place.name) for place in self.affected if place.is_emptied}
        for row in self.transaction.every(sample_sets):
            subject = Subject(row["kind"], row["name"], (row["kind"], row["name"]) in emptied)
            texts = {part: row[part] and self.mentions.prose(row[part], subject, part) for part in life_cycle.DETAILS}
            if _differs(texts, row):
                change = partial(self.transaction.update, sample_sets, {"id": row["id"]}, **texts)
                yield Edit(row["kind"], row["name"], 0, NAME_ONLY, change)
        for kind in dependants.KINDS:
            for name in life_cycle.names(self.transaction, kind):
                if new := renamed.get((kind, name)):
                    yield Edit(kind, name, 0, "is renamed", partial(life_cycle.move, self.transaction, kind, name, new))
        related = {entry["id"] for entry in entries if entry["subject"] in self.related_subjects}
        related.update(*(log.about(self.transaction, place.name) for place in self.affected if place.history))
        changes = {}
        for entry in entries:
            old = [entry["details"]] if entry["notes"] is None else notes_from_document(entry["notes"])
            notes = self.mentions.notes(old, Subject("log", entry["subject"], entry["id"] in related), "log")
            texts = {part: _renamed(renamed, entry["action"], entry[part]) for part in ("subject", "formerly")}
            if list(notes) != list(old) or _differs(texts, entry):
                changes[entry["id"]] = texts | {"details": " ".join(notes), "notes": notes_to_document(notes)}
        if changes:
            which = f"{len(changes):,} entr{'y' if len(changes) == 1 else 'ies'}"
            yield Edit("log", which, 0, "loses their names", partial(self._reword_log, changes))

    def _new_names(self, entries: list[dict[str, Any]]) -> dict[tuple[str, str], str]:
        """A name is theirs if all its samples were, or if it holds their code and now names nothing."""
        live = {(kind, name) for kind in dependants.KINDS for name in life_cycle.names(self.transaction, kind)}
        logged = {
            (entry["action"].partition(" ")[0], name.partition("@")[0])
            for entry in entries
            for name in filter(None, (entry["subject"], entry["formerly"]))
        }
        every = live | {(kind, name) for kind, name in logged if kind in dependants.KINDS}
        emptied = {(place.kind, place.name) for place in self.affected if place.is_emptied}
        unshared = self.mentions.names - self.mentions.shared - self.mentions.namesakes
        codes = Names([name for name in unshared if any(map(str.isdigit, name)) and len(name) > 2])
        taken, renamed = {name for _, name in every}, {}
        for kind, name in sorted(every - {("basis", name) for name in BUILT_INS}):
            subject = Subject(kind if (kind, name) in live else "log", name, (kind, name) in emptied)
            cleaned = self.in_titles.prose(name if (kind, name) in live else codes.without(name), subject, "name")
            if cleaned != name:
                stem = cleaned.replace(ERASED, "erased")[: lab.LONGEST - 10]
                renamed[kind, name] = next(f"{stem}-{number}" for number in count(1) if f"{stem}-{number}" not in taken)
                taken.add(renamed[kind, name])
        return renamed

    def _reword_log(self, changes: dict[int, dict[str, Any]]) -> None:
        verification.require("log", log.chain_fault(self.transaction))
        log.reword(self.transaction, changes)


def _renamed(renamed: dict[tuple[str, str], str], action: str, subject: str | None) -> str | None:
    name, at, version = (subject or "").partition("@")
    return subject and renamed.get((action.partition(" ")[0], name), name) + at + version


def _differs(changes: dict[str, Any], row: dict[str, Any]) -> bool:
    """As JSON, in which a tuple is a list and NaN equals itself."""
    return any(json.dumps(new) != json.dumps(row[part]) for part, new in changes.items())

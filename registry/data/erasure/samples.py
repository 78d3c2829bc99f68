"""Erasing from what holds samples themselves: revisions and runs, and through them the versions' lineage."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial
from typing import Any

import pandas as pd
import sqlalchemy as sa

from cellbasis.core.documents import table_to_document
from cellbasis.core.donors import donor_column
from cellbasis.core.expression import Expression
from cellbasis.core.notes import notes_from_document, notes_to_document
from cellbasis.ingest.sheets.merging import measurements_of
from cellbasis.registry.data import dependants, expression_values
from cellbasis.registry.data.erasure.places import Place
from cellbasis.registry.data.erasure.plan import Edit, Plan
from cellbasis.registry.data.expression_values import HashedExpression
from cellbasis.registry.data.revisions import Revision
from cellbasis.registry.runs import runs
from cellbasis.registry.store import seals
from cellbasis.registry.store.database import Transaction
from cellbasis.registry.store.schema import (
    erased_runs,
    run_records,
    run_samples,
    sample_set_revisions,
    sample_sets,
    version_records,
)
from cellbasis.registry.versions import lineage

NAME_ONLY = "loses a mention of the name"


class SampleEdits:
    def __init__(self, transaction: Transaction, plan: Plan) -> None:
        self.transaction, self.plan = transaction, plan
        self.table_without = cache(self._table_without)

    def __iter__(self) -> Iterator[Edit]:
        for place in self.plan.places:
            yield from self._of_revisions(place)
        yield from self._of_versions()
        every_run = {run["id"]: (place, run) for place in self.plan.places for run in place.runs}
        for number in sorted(every_run):
            yield from self._of_run(*every_run[number])

    def drew_on_erased(self, used: lineage.Input) -> bool:
        """Whether a version's input had any of the samples in use."""
        for place in self.plan.targets.samples:
            if (place.kind, place.name) == (used["kind"], used["name"]):
                revision = place.history[used["revision"] - 1]
                erased = self.plan.erased_from(place, revision.stored["matrix_id"]) - set(revision.set_aside)
                if place.kind == "dataset":
                    return bool(revision.sheet.loc[sorted(erased), "cell_type"].notna().any())
                return bool(erased)
        return False

    def _of_revisions(self, place: Place) -> Iterator[Edit]:
        pairs = [(revision, self._revision_without(place, revision)) for revision in place.history]
        changed = [(old, new) for old, new in pairs if not new.says_the_same_as(old) or new.notes != old.notes]
        if not changed:
            return
        count = len(self.plan.targets.names_in(place))
        effect = "loses their values and sheet rows, in every revision" if count else NAME_ONLY
        is_emptied = bool(count) and pairs[-1][1].sheet.index.empty
        effect = "is left empty, and retired" if is_emptied else effect
        yield Edit(place.kind, place.name, count, effect, partial(self._rewrite_revisions, changed, is_emptied))

    def _revision_without(self, place: Place, revision: Revision) -> Revision:
        mentions, related = self.plan.mentions, place in self.plan.targets.samples
        erased = self.plan.erased_from(place, revision.stored["matrix_id"])
        sheet = self._sheet_without(place, revision.sheet, erased)
        reasons = {sample: reason for sample, reason in revision.set_aside.items() if sample not in erased}
        factors = zip(revision.sheet.index, revision.tpm_factors, strict=False)
        return replace(
            revision,
            sheet=sheet,
            set_aside={sample: mentions.text(reason, related) for sample, reason in reasons.items()},
            measured=measurements_of(revision.measured, sheet.index),
            tpm_factors=[factor for sample, factor in factors if sample not in erased],
            notes=tuple(mentions.notes(revision.notes, related)),
        )

    def _sheet_without(self, place: Place, sheet: pd.DataFrame, erased: set[str]) -> pd.DataFrame:
        """Another sample's cells may name them too: as a relative, or as its donor in a sheet since corrected."""
        plan = self.plan
        if place not in plan.targets.samples and not plan.request.allows(place):
            return sheet
        sheet = sheet.drop(index=list(erased))
        donors = donor_column(sheet.columns, plan.mentions.donor_header)
        for column in sheet.columns.drop("cell_type", errors="ignore"):
            distinct = sheet[column].dropna().unique()
            texts: dict[str, str | None] = {text: plan.mentions.data(text) for text in distinct}
            texts |= dict.fromkeys(plan.donors_leaving(place) if column == donors else ())
            if any(new != old for old, new in texts.items()):
                sheet[column] = sheet[column].map(texts).astype("str")
        return sheet

    def _rewrite_revisions(self, pairs: list[tuple[Revision, Revision]], is_emptied: bool) -> None:
        hashes = {}
        for old, new in pairs:
            table = old.stored["matrix_id"]
            if erased := frozenset(old.sheet.index.difference(new.sheet.index)):
                table, values_hash = self.table_without(table, erased)
                new = replace(new, values_hash=values_hash)
            key = {"set_id": old.stored["set_id"], "revision": old.number}
            seals.update(self.transaction, sample_set_revisions, key, matrix_id=table, **new.columns())
            found = {"kind": new.kind, "content_hash": new.values_hash, "sheet_hash": new.sheet_hash}
            hashes[new.kind, new.name, old.number] = lineage.hashes_for(found)
        if is_emptied:
            seals.update(self.transaction, sample_sets, {"id": key["set_id"]}, retired=True)
        for version in dependants.version_rows(self.transaction):
            inputs = [self._input_after(used, hashes) for used in version["inputs"]]
            if inputs != version["inputs"]:
                seals.update(self.transaction, version_records, seals.key_of(version_records, version), inputs=inputs)

    def _input_after(self, used: lineage.Input, hashes: dict[Any, dict[str, str]]) -> lineage.Input:
        new_hashes = hashes.get((used["kind"], used["name"], used.get("revision")))
        if new_hashes is None:
            return used
        return used | new_hashes | ({"erased": True} if self.drew_on_erased(used) else {})

    def _of_versions(self) -> Iterator[Edit]:
        for version in dependants.version_rows(self.transaction):
            if any(map(self.drew_on_erased, version["inputs"])):
                yield Edit("matrix", dependants.ref_of(version), 0, "becomes stale, and keeps its values")

    def _of_run(self, place: Place, run: dict[str, Any]) -> Iterator[Edit]:
        mentions, related = self.plan.mentions, place in self.plan.targets.samples
        erased, details = self.plan.erased_from(place, run["matrix_id"]), run["details"]
        if len(erased) == len(run["sheet"]):
            yield Edit("run", str(run["id"]), len(erased), "is deleted", partial(self._delete_run, run["id"]))
            return
        sheet = self._sheet_without(place, run["sheet"], erased)
        texts = {part: mentions.text(text, False) for part, text in details.items() if isinstance(text, str)}
        notes = mentions.notes(notes_from_document(details["notes"]), related)
        changes = {
            "cohort": run["cohort"] if run["cohort"] == run["stored_cohort"] else mentions.text(run["cohort"], False),
            "sheet": table_to_document(sheet),
            "details": details | texts | {"notes": notes_to_document(notes)},
        }
        if changes != {"cohort": run["cohort"], "sheet": table_to_document(run["sheet"]), "details": details}:
            effect = "loses their input and estimates" if erased else NAME_ONLY
            yield Edit("run", str(run["id"]), len(erased), effect, partial(self._rewrite_run, run, erased, changes))

    def _delete_run(self, number: int) -> None:
        made = self.transaction.rows(sa.select(*run_records.c["id", "created_at", "created_by"]).filter_by(id=number))
        self.transaction.insert(erased_runs, **made[0])
        self.transaction.connection.execute(run_samples.delete().filter_by(run_id=number))
        self.transaction.connection.execute(run_records.delete().filter_by(id=number))

    def _rewrite_run(self, run: dict[str, Any], erased: set[str], changes: dict[str, Any]) -> None:
        if erased:
            gone = run_samples.delete().filter_by(run_id=run["id"]).where(run_samples.c.sample.in_(erased))
            self.transaction.connection.execute(gone)
            changes = changes | {
                "matrix_id": self.table_without(run["matrix_id"], frozenset(erased))[0],
                "n_samples": len(run["sheet"]) - len(erased),
                "n_erased": (run["n_erased"] or 0) + len(erased),
                "result_hash": runs.result_hash(runs.load_result(self.transaction, run["id"])),
            }
        seals.update(self.transaction, run_records, {"id": run["id"]}, **changes)

    def _table_without(self, table: int, erased: frozenset[str]) -> tuple[int, str]:
        """Store the rest of a table, and give its number and hash."""
        whole = expression_values.load(self.transaction, table)
        rest = whole.select(whole.values.columns.difference(list(erased), sort=False))
        if rest.values.columns.empty:
            rest = Expression(rest.values.iloc[:0], rest.unit)
        hashed = HashedExpression.of(rest)
        return expression_values.save(self.transaction, hashed), hashed.content_hash

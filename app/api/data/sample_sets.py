"""The verbs that datasets and cohorts share: both are samples with a sheet."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import ClassVar

import pandas as pd

from cellbasis.api.data.exporting import save_export, zipped
from cellbasis.api.data.maintenance import Maintained, Result
from cellbasis.api.inputs import as_list, gene_table_hash, with_platform
from cellbasis.api.verbs import verb
from cellbasis.api.versions.basis import Bases
from cellbasis.core.errors import InputError, listing
from cellbasis.core.expression import Expression
from cellbasis.core.messages import Option
from cellbasis.ingest.options import ReadKeywords, ReadOptions, Source
from cellbasis.ingest.reading.expression import read_expression
from cellbasis.ingest.sheets.relabel import known_samples
from cellbasis.ingest.sheets.samples import attach_samples, split_reasons
from cellbasis.registry.data import changing, exports, joining, life_cycle, revisions
from cellbasis.registry.data.exports import Export
from cellbasis.registry.data.expression_values import HashedExpression
from cellbasis.registry.data.revisions import Revision, SetKind
from cellbasis.registry.store.names import checked_name

ADDITIONS = {"{topic} append": "Added samples to {}", "{topic} replace": "Replaced the file of {}"}


@dataclass(frozen=True, eq=False)
class Draft:
    """What `add` would store. `values` is None if they are those of `before`."""

    verb: str
    before: Revision | None
    after: Revision
    values: HashedExpression | None
    notes: tuple[str, ...]


class SampleSets(Maintained[Result]):
    _kind: ClassVar[SetKind]

    @verb("{topic} edit", doing="Changing {}", did="Edited {}")
    def edit(
        self,
        name: str,
        *,
        platform: str | None = None,
        description: str | None = None,
        citation: str | None = None,
        licence: str | None = None,
        reason: str = "",
    ) -> Result:
        """Correct its details. Empty text clears one, and those left out stay as they are.

        Args:
            name: The dataset or cohort.
            platform: The array or sequencer. Matrices built from a dataset become stale when this changes.
            description: What it is, in your own words.
            citation: Whom to credit.
            licence: How it may be used.
            reason: Why, for the log.

        Returns:
            Its record, and what changed.

        Example:
            >>> store.dataset.edit("linsley", platform="GPL15456", citation="Linsley et al. 2014")
        """
        offered = {"platform": platform, "description": description, "citation": citation, "licence": licence}
        details = {part: text for part, text in offered.items() if text is not None}
        if not details:
            raise InputError("Say what to change, for example with ", Option("platform"), ".")
        with self.database.write() as transaction:
            affected = life_cycle.edit(transaction, self._kind, name, details, reason)
        return self._result(self._change(name, affected, f"Edited {name}."))

    @verb("{topic} set-aside", doing="Changing {}", did="Set aside samples of {}", label="Set the ticked aside")
    def set_aside(self, name: str, samples: str | Sequence[str], reason: str = "") -> Result:
        """Leave samples out of later builds or runs, until they are restored. They keep their labels.

        Args:
            name: The dataset or cohort.
            samples: One name, or several.
            reason: Why. It is shown with the samples, and logged.

        Returns:
            Its record, and what changed.

        Example:
            >>> store.dataset.set_aside("haemopedia", "NK.3", "low purity")
        """
        before = self._latest(name)
        chosen = known_samples(as_list(samples), before.sheet.index).values()
        reasons = before.set_aside | {sample: reason or before.set_aside.get(sample, "") for sample in chosen}
        return self._revise(before, dataclasses.replace(before, set_aside=reasons), "set-aside")

    @verb("{topic} restore", doing="Changing {}", did="Restored samples of {}", label="Restore the ticked")
    def restore(self, name: str, samples: str | Sequence[str], reason: str = "") -> Result:
        """Bring back samples that were set aside.

        Args:
            name: The dataset or cohort.
            samples: One name, or several.
            reason: Why, for the log.

        Returns:
            Its record, and what changed.

        Example:
            >>> store.dataset.restore("haemopedia", "NK.3")
        """
        before = self._latest(name)
        chosen = list(known_samples(as_list(samples), before.sheet.index).values())
        untyped = [
            sample for sample in chosen if self._kind == "dataset" and pd.isna(before.sheet["cell_type"][sample])
        ]
        if untyped:
            raise InputError(f"No cell type is known for {listing(untyped)}. Relabel it with one to bring it in.")
        reasons = {sample: why for sample, why in before.set_aside.items() if sample not in chosen}
        return self._revise(before, dataclasses.replace(before, set_aside=reasons), "restore", reason)

    @verb("{topic} export", python_only="path")
    def export(self, name: str, path: str | PathLike[str] | None = None) -> pd.DataFrame:
        """Write it in a form that `add` takes back whole.

        Args:
            name: The dataset or cohort.
            path: A `.zip` holds everything. Beside a table, such as `blood.tsv`, go `blood.samples.tsv`,
                `blood.about.json` and any `blood.measured.tsv`, where `add` finds them.

        Returns:
            Genes × samples, on a linear scale in the stored unit.

        Example:
            >>> store.cohort.export("vaccine", "vaccine.zip")
        """
        with self.database.read() as transaction:
            tables = exports.tables(transaction, self._kind, name)
        if path is not None:
            save_export(tables, Path(path))
        return tables.values

    def archive(self, name: str) -> bytes:
        """The zip file that `export` writes.

        Args:
            name: The dataset or cohort.

        Returns:
            The file's content.

        Example:
            >>> content = store.cohort.archive("vaccine")
        """
        with self.database.read() as transaction:
            tables = exports.tables(transaction, self._kind, name)
        return zipped(tables)

    def _latest(self, name: str) -> Revision:
        with self.database.read() as transaction:
            return revisions.read(transaction, self._kind, name)

    def _start(self, name: str, append: bool, replace: bool) -> tuple[str, Revision | None]:
        """Which kind of `add` this is, and what the name holds so far."""
        checked_name(name, self._kind)
        if append and replace:
            raise InputError("Give either ", Option("append"), " or ", Option("replace"), ", not both.")
        if append or replace:
            return "append" if append else "replace", self._latest(name)
        with self.database.read() as transaction:
            return "add", revisions.find(transaction, self._kind, name)

    def _read(
        self, data: Source, export: Export | None, samples: "Source | None", platform: str | None, read: ReadKeywords
    ) -> tuple[Expression, str]:
        """The expression with its sheet, and the hash of what named its genes."""
        options = ReadOptions(**read)
        self.store.progress("Reading", 0, 1)
        if export and export.agrees_with(options):
            expression, genes = export.expression(), export.gene_table_hash
        else:
            expression, genes = read_expression(export.values if export else data, options), gene_table_hash({**read})
        self.store.progress("Reading", 1, 1)
        sheet = export.samples if export and samples is None else samples
        if sheet is not None:
            expression = attach_samples(expression, sheet)
        return with_platform(expression, platform), genes

    def _draft(self, verb: str, name: str, before: Revision | None, expression: Expression, genes: str) -> Draft:
        sheet, reasons = split_reasons(expression.samples, {})
        incoming = Revision(self._kind, name, "", sheet, genes, expression.platform, reasons, notes=expression.notes)
        after, notes = incoming, expression.notes
        if before and verb == "append":
            with self.database.read() as transaction:
                stored = revisions.expression_of(transaction, before)
            after, expression = joining.appended(before, stored, incoming, expression)
            notes = (*notes, *expression.notes)
        elif before and verb == "replace":
            after = joining.replaced(before, incoming)
        after, values = changing.with_values(after, expression)
        if before and after.values_hash == before.values_hash and (verb != "add" or self._kind == "cohort"):
            return Draft(
                "annotate" if verb == "add" else verb, before, joining.annotated(before, incoming), None, notes
            )
        return Draft(verb, before, after, values, notes)

    def _store(self, draft: Draft, export: Export | None, reason: str) -> Result:
        name = draft.after.name
        if draft.before and draft.verb != "add":
            stored = changing.revise(self.database, draft.before, draft.after, draft.verb, reason, draft.values)
        else:
            assert draft.values is not None
            stored = changing.add(self.database, draft.after, draft.values)
        if stored.affected is None:
            note = f"The store holds this already as {stored.name}; nothing changed."
            return self._result(dataclasses.replace(self._change(stored.name, None), notes=[note, *stored.notes]))
        if export and export.details and not draft.before:
            with self.database.write() as transaction:
                life_cycle.edit(transaction, self._kind, name, export.details, "")
        done = (
            f"Stored revision {draft.before.number + 1} of {name}."
            if draft.before
            else f"Stored the {self._kind} {name}."
        )
        return self._result(self._change(name, stored.affected, *draft.notes, *stored.notes, done))

    def _revise(
        self, before: Revision, after: Revision, verb: str, reason: str = "", notes: Sequence[str] = ()
    ) -> Result:
        stored = changing.revise(self.database, before, after, verb, reason)
        change = self._change(stored.name, stored.affected, *stored.notes)
        return self._result(dataclasses.replace(change, notes=[*notes, *change.notes]))

    def _follow_changes(self) -> Sequence[str]:
        return Bases(self.store).follow_changes()

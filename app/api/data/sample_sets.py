"""The verbs that datasets and cohorts share: both are samples with a sheet."""

import dataclasses
import io
import zipfile
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, ClassVar

import pandas as pd

from cellbasis.api.data.maintenance import Maintained, Result
from cellbasis.api.data.manifests import Row, add_rows
from cellbasis.api.inputs import Reason, as_list, gene_table_hash, label_map_of, tree_of, with_platform
from cellbasis.api.verbs import parameters, verb
from cellbasis.api.versions.basis import Bases
from cellbasis.core.expression import Expression
from cellbasis.core.keywords import Meaning, only, spelt_out
from cellbasis.core.messages import CellbasisError, InputError, Note, Option, Weight, by_weight, listing
from cellbasis.ingest.options import ReadKeywords, ReadOptions, Source
from cellbasis.ingest.reading.expression import read_expression
from cellbasis.ingest.sheets.labels import LabelMap
from cellbasis.ingest.sheets.merging import known_samples
from cellbasis.ingest.sheets.samples import attach_samples, split_reasons
from cellbasis.output.files import save_files, table_file_bytes
from cellbasis.registry.data import changing, exports, life_cycle, revisions
from cellbasis.registry.data.changing import Draft
from cellbasis.registry.data.exports import Export
from cellbasis.registry.data.revisions import Revision, SetKind
from cellbasis.registry.store.lab import checked_name

Name = Annotated[str, Meaning("The dataset or cohort.")]
NewName = Annotated[str, Meaning("What the store calls it.")]
Data = Annotated[Source, Meaning("A file, a table of genes × samples, or an export.")]
ADDING: Any = {
    "arguments": "data",
    "doing": "Adding {}",
    "post": "{routes}",
    "form": "add-{topic}",
    "logs": {
        "{topic} add": "Added {}",
        "{topic} append": "Added samples to {}",
        "{topic} replace": "Replaced the file of {}",
    },
}
"""How both kinds of `add` are declared."""


class AddKeywords(ReadKeywords, total=False):
    platform: Annotated[str | None, Meaning("Needed only if the file and the sheet do not name it.")]
    append: Annotated[bool, Meaning(default=False)]
    replace: Annotated[bool, Meaning(default=False)]
    force: Annotated[
        bool, Meaning("Replace it though no sample keeps its name, or store samples that were once erased.", "", False)
    ]
    reason: Annotated[str, Meaning("Why it is appended to or replaced, for the log.", default="")]


class SampleSets(Maintained[Result]):
    _kind: ClassVar[SetKind]

    @verb(
        "{topic} add-manifest",
        is_command=False,
        doing="Adding from {}",
        post="{routes}/manifest",
        page="jobs/{job}",
        form="add-{topic}#manifest",
    )
    def add_manifest(
        self, manifest: Source, *, labels: "Source | LabelMap | None" = None, files: Mapping[str, Path] | None = None
    ) -> pd.DataFrame:
        """Store many at once. Rows that are stored already stay as they are, so a second try adds what is missing.

        Args:
            manifest: A table with `name`, `file`, and any option of `add` or `edit`. Paths start at its folder.
            labels: A label map for all rows. A row's own comes first.
            files: The files by their paths, if they are not beside the manifest.

        Returns:
            Each row's `name`, `n_samples`, whether it was `added`, and its `notes`. If any row fails, the others are
            stored, and a `ManifestError` has every problem, with a `manifest` and a label map (`proposal`) to complete.

        Example:
            >>> store.dataset.add_manifest("sorted/manifest.tsv", labels="labels.tsv")
        """
        quiet: Any = dataclasses.replace(self, _follows=False)
        tree, every = tree_of(self.store), parameters(self.edit) | parameters(quiet.add)
        options, shared = {"file": every.pop("data")} | every, label_map_of(labels, tree) or {}

        def add(row: Row) -> Row | list[CellbasisError]:
            details = {part: row.pop(part) for part in life_cycle.DETAILS if part in row}
            try:
                row["labels"] = shared | (label_map_of(row.pop("labels", None), tree) or {})
                change = quiet.add(row["file"], **{name: row[name] for name in row.keys() - {"file"}})
            except CellbasisError as error:
                return [error, *self._hidden_problems(error, row)]
            if details:
                quiet.edit(change.name, **details)
            notes = " ".join(note for note in by_weight(change.notes) if note.weight > Weight.DETAIL)
            return {"name": row["name"], "n_samples": change.n_samples, "added": change.changed, "notes": notes}

        try:
            table = add_rows(manifest, files, options, add)
        finally:
            following = self._follow_changes()
        text = "Added {added} of the {rows} rows." + " The store held the others already." * (not table["added"].all())
        table.attrs["notes"] = [Note("added", text, added=table["added"].sum(), rows=len(table)), *following]
        return table

    @verb("{topic} edit", doing="Changing {}", did="Edited {}")
    def edit(
        self,
        name: Name,
        *,
        platform: str | None = None,
        description: str | None = None,
        citation: str | None = None,
        licence: str | None = None,
        study: str | None = None,
        reason: str = "",
    ) -> Result:
        """Correct its details. Empty text clears one, and those left out stay as they are.

        Args:
            platform: The array or sequencer. Matrices built from a dataset become stale when this changes.
            description: What it is, in your own words.
            citation: Whom to credit.
            licence: How it may be used.
            study: Its accession, or any name for its donors. A cohort is no test of sorts from the same study.

        Returns:
            Its record, and what changed.

        Example:
            >>> store.dataset.edit("linsley", platform="GPL15456", citation="Linsley et al. 2014")
        """
        offered = zip(("platform", *life_cycle.DETAILS), (platform, description, citation, licence, study), strict=True)
        details = {part: text for part, text in offered if text is not None}
        if not details:
            raise InputError("Say what to change, for example with ", Option("platform"), ".")
        with self.database.write() as transaction:
            change = life_cycle.edit(transaction, self._kind, name, details, reason)
        return self._followed(change)

    @verb("{topic} set-aside", doing="Changing {}", did="Set aside samples of {}", label="Set the ticked aside")
    def set_aside(self, name: Name, samples: str | Sequence[str], reason: str = "") -> Result:
        """Leave samples out of later builds or runs, until they are restored. They keep their labels.

        Args:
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
        return self._store(Draft("set-aside", before, dataclasses.replace(before, set_aside=reasons)))

    @verb("{topic} restore", doing="Changing {}", did="Restored samples of {}", label="Restore the ticked")
    def restore(self, name: Name, samples: str | Sequence[str], reason: str = "") -> Result:
        """Bring back samples that were set aside.

        Args:
            samples: One name, or several.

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
        return self._store(Draft("restore", before, dataclasses.replace(before, set_aside=reasons)), reason)

    @verb("{topic} clear", doing="Changing {}", did="Cleared cells of {}", label="Clear cells")
    def clear(
        self,
        name: Name,
        *,
        columns: str | Sequence[str] = (),
        measured: bool = False,
        samples: str | Sequence[str] = (),
        reason: Reason = "",
    ) -> Result:
        """Empty cells of its sheet or its measurements.

        Args:
            columns: Columns of the sheet, or measured cell types.
            measured: Clear a cohort's measured proportions of every cell type.
            samples: Only these samples' cells. Default: those of all.

        Returns:
            Its record, and what changed.

        Example:
            >>> store.cohort.clear("vaccine", columns="age", samples="D017_day0")
        """
        if not columns and not measured:
            raise InputError("Say what to clear, with ", Option("columns"), " or ", Option("measured"), ".")
        before = self._latest(name)
        chosen = known_samples(as_list(samples), before.sheet.index).values() if samples else before.sheet.index
        return self._store(changing.cleared(before, list(chosen), as_list(columns), measured), reason)

    @verb("{topic} revert", arguments="name revision", doing="Reverting {}", did="Reverted {}", label="Go back")
    def revert(self, name: Name, revision: int | None = None, reason: Reason = "") -> Result:
        """Go back to an earlier revision. That is stored as a new one, so it can be taken back too.

        Args:
            revision: The one whose values, sheet and measurements to bring back. Default: the one before today's.

        Returns:
            Its record, and what changed.

        Example:
            >>> store.cohort.revert("vaccine")
        """
        return self._store(changing.reverted(self.database, self._latest(name), revision), reason)

    @verb("{topic} revisions", get="{routes}/{name}/revisions")
    def revisions(self, name: Name) -> pd.DataFrame:
        """List its revisions, oldest first.

        Returns:
            Each one's number, `change`, author, date and count of samples.

        Example:
            >>> store.cohort.revisions("vaccine")
        """
        return self.database.look_up(revisions.history, self._kind, name)

    @verb("{topic} export", python_only="path")
    def export(self, name: Name, path: str | PathLike[str] | None = None) -> pd.DataFrame:
        """Write it in a form that `add` takes back whole.

        Args:
            path: A `.zip` holds everything. Beside a table, such as `blood.tsv`, go `blood.samples.tsv`,
                `blood.about.json` and any `blood.measured.tsv`, where `add` finds them.

        Returns:
            Genes × samples, on a linear scale in the stored unit.

        Example:
            >>> store.cohort.export("vaccine", "vaccine.zip")
        """
        tables = self.database.look_up(exports.tables, self._kind, name)
        if path is not None:
            save_files(_files(tables, Path(path)))
        return tables.values

    @spelt_out
    def archive(self, name: Name) -> bytes:
        """The zip file that `export` writes.

        Returns:
            The file's content.

        Example:
            >>> content = store.cohort.archive("vaccine")
        """
        return _zipped(self.database.look_up(exports.tables, self._kind, name))

    def _hidden_problems(self, error: CellbasisError, row: Row) -> Sequence[CellbasisError]:
        """What else is wrong with a manifest's row, since `add` stops at the first."""
        return []

    def _latest(self, name: str) -> Revision:
        return self.database.look_up(revisions.read, self._kind, name)

    def _start(self, name: str, options: AddKeywords) -> tuple[str, Revision | None]:
        """Which kind of `add` this is, and what the name holds so far."""
        checked_name(name, self._kind)
        if options.get("append") and options.get("replace"):
            raise InputError("Give either ", Option("append"), " or ", Option("replace"), ", not both.")
        if options.get("append") or options.get("replace"):
            return "append" if options.get("append") else "replace", self._latest(name)
        return "add", self.database.look_up(revisions.find, self._kind, name)

    def _read(
        self, data: Source, export: Export | None, samples: "Source | None", given: Mapping[str, Any]
    ) -> tuple[Expression, str]:
        """The expression with its sheet, and the hash of what named its genes."""
        sheet = export.samples if export and samples is None else samples
        options = ReadOptions(**only(ReadKeywords, given), samples=sheet)
        self.store.progress("Reading", 0, 1)
        if export and export.agrees_with(options):
            expression, genes = export.expression(), export.gene_table_hash
            expression = expression if sheet is None else attach_samples(expression, sheet)
        else:
            expression = read_expression(export.values if export else data, options)
            genes = gene_table_hash(expression, options)
        self.store.progress("Reading", 1, 1)
        return with_platform(expression, given.get("platform")), genes

    def _draft(self, verb: str, name: str, before: Revision | None, expression: Expression, genes: str) -> Draft:
        sheet, reasons = split_reasons(expression.samples, {})
        incoming = Revision(self._kind, name, "", sheet, genes, expression.platform, reasons, notes=expression.notes)
        return changing.with_file(self.database, verb, before, incoming, expression)

    def _store(self, draft: Draft, reason: str = "", *, export: Export | None = None, force: bool = False) -> Result:
        change = changing.store(self.database, draft, reason, force=force)
        if change.changed and export and export.details and not draft.before:
            with self.database.write() as transaction:
                life_cycle.edit(transaction, self._kind, change.name, export.details, "")
        return self._followed(change)

    def _follow_changes(self) -> Sequence[str]:
        return Bases(self.store).follow_changes()


def _files(tables: exports.Tables, path: Path) -> dict[Path, bytes]:
    if path.suffix.lower() == ".zip":
        return {path: _zipped(tables)}
    others = [exports.beside(path, part) for part in (exports.SAMPLES, exports.MEASURED, exports.ABOUT)]
    in_the_way = [other.name for other in others if other.exists()]
    if in_the_way and not exports.is_ours(exports.beside(path, exports.ABOUT)):
        raise InputError(f"{in_the_way[0]} exists, and would be lost or taken for part of it. Choose another name.")
    parts = _parts(tables, path)
    return {path if part == exports.VALUES else exports.beside(path, part): parts[part] for part in parts}


def _zipped(tables: exports.Tables) -> bytes:
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for part, content in _parts(tables, Path(exports.VALUES)).items():
            archive.writestr(part, content)
    return packed.getvalue()


def _parts(tables: exports.Tables, path: Path) -> dict[str, bytes]:
    values = table_file_bytes(tables.values, path)
    sheets = {part: table_file_bytes(sheet, Path(part)) for part, sheet in tables.sheets.items()}
    return {exports.VALUES: values, **sheets, exports.ABOUT: tables.about_for(values)}

"""`store.dataset`: sorted-cell datasets."""

import dataclasses
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Unpack

import pandas as pd

from cellbasis.api.data.manifests import Row
from cellbasis.api.data.sample_sets import ADDING, AddKeywords, Data, NewName, SampleSets
from cellbasis.api.inputs import as_list, label_map_of, tree_of
from cellbasis.api.verbs import verb
from cellbasis.core.celltypes import CellTypeTree
from cellbasis.core.expression import Expression, Reference
from cellbasis.core.keywords import Meaning, spelt_out
from cellbasis.core.messages import CellbasisError, InputError, Note, Option, Verb
from cellbasis.core.records import Findings
from cellbasis.ingest.options import Source
from cellbasis.ingest.sheets.labels import LabelMap, UnknownLabelsError, match_all
from cellbasis.ingest.sheets.merging import labelled, relabelled
from cellbasis.ingest.sheets.samples import read_sheet, sheet_for, with_reasons
from cellbasis.registry.data import datasets, dependants, exports, revisions
from cellbasis.registry.data.changing import Draft
from cellbasis.registry.data.datasets import DatasetRecord
from cellbasis.registry.data.life_cycle import Change
from cellbasis.registry.store import lab
from cellbasis.registry.store.schema import MADE

Name = Annotated[str, Meaning("The dataset.")]
LISTED = ["name", "platform", "unit", "species", "n_samples", "n_genes", "n_cell_types", "retired", *MADE]


@dataclass(frozen=True, eq=False, repr=False)
class DatasetChange(DatasetRecord, Change):
    """A dataset's record after a verb, with what the verb did.

    Attributes:
        added: The same as `changed`.
    """

    added: bool


@dataclass(frozen=True, eq=False, repr=False)
class DatasetDetails(DatasetRecord):
    """A dataset's record in full.

    Attributes:
        n_cell_types: Without mixtures such as whole blood.
        runs: The runs made with a matrix that drew on it.
        matrices: The promoted and latest versions that draw on it: `ref`, `promoted`, whether this dataset makes it
            `stale`, and by what `change`.
        samples: Its sheet. A sample that is left out has no `cell_type`, and the reason in `set_aside`.
    """

    n_cell_types: int
    runs: list[int]
    matrices: pd.DataFrame
    samples: pd.DataFrame


class Datasets(SampleSets[DatasetChange]):
    _kind = "dataset"

    @verb("dataset add", label="Add a dataset", **ADDING)
    def add(
        self,
        data: Data,
        name: NewName,
        *,
        samples: "Source | None" = None,
        labels: "Source | LabelMap | None" = None,
        **options: Unpack[AddKeywords],
    ) -> DatasetChange:
        """Store sorted cells. Adding the same content again changes nothing, whatever name it is given.

        Args:
            samples: A sheet with `sample` and `cell_type`.
            labels: The cell types of labels that are not known, as a table or a dict.
            append: Add these samples to the stored dataset.
            replace: Put this file in place of the stored one. Samples that keep their names keep their labels, and
                stay set aside if they were.

        Returns:
            The dataset's record, and what changed.

        Example:
            >>> store.dataset.add("sorted.tsv", "linsley", samples="samples.tsv")
        """
        verb, before = self._start(name, options)
        tree = tree_of(self.store)
        with exports.opened(data) as export:
            expression, genes = self._read(data, export, samples, options)
        earlier = before.sheet if before and verb != "add" else None
        sheet = labelled(expression, tree, label_map_of(labels, tree), earlier)
        draft = self._draft(verb, name, before, dataclasses.replace(expression, samples=sheet), genes)
        change = self._store(draft, options.get("reason", ""), export=export, force=options.get("force", False))
        if change.changed:
            change.notes.append(_uses(change.type_counts, tree))
        return change

    @verb("dataset show")
    def show(self, name: Name) -> DatasetDetails:
        """A dataset's record, its samples, and what rests on it.

        Returns:
            The record, with its sheet as `samples`.

        Example:
            >>> store.dataset.show("linsley").samples
        """
        with self.database.read() as transaction:
            record, latest = datasets.record(transaction, name), revisions.read(transaction, "dataset", name)
            return DatasetDetails(
                **record,
                n_cell_types=datasets.count_cell_types(record, lab.tree(transaction)),
                runs=dependants.of(transaction, "dataset", name).runs,
                matrices=dependants.matrices_of(transaction, "dataset", name),
                samples=with_reasons(latest.samples, latest.set_aside, is_sorted=True).reset_index(),
            )

    @spelt_out
    def load(self, name: Name, revision: int | None = None) -> Expression:
        """A dataset's values and sheet.

        Args:
            revision: An earlier one, such as an old version used. Default: today's.

        Returns:
            Every sample. Those that are set aside have no cell type.

        Example:
            >>> store.dataset.load("linsley").tpm()
        """
        return self.database.look_up(datasets.load, name, revision)

    @verb("dataset relabel", doing="Changing {}", did="Relabelled {}")
    def relabel(
        self,
        name: Name,
        *,
        labels: "Source | LabelMap | None" = None,
        samples: "Source | None" = None,
        cell_types: Annotated[Mapping[str, str] | None, Meaning(flag="--set")] = None,
        reason: str = "",
    ) -> DatasetChange:
        """Change cell types or other columns of the sheet. Whatever is not mentioned stays as it is.

        Args:
            labels: A new cell type for each of some labels. Samples that are set aside stay so.
            samples: A sheet of some or all samples. If it has a `set_aside` column, an empty cell restores a sample.
            cell_types: By sample. A type also restores the sample, and `-` sets it aside.

        Returns:
            The dataset's record, and what changed.

        Example:
            >>> store.dataset.relabel("dice", labels={"CD4+, memory": "regulatory T cell"})
        """
        if labels is None and samples is None and not cell_types:
            cures = Option("labels"), ", ", Option("samples"), " or ", Option("cell_types")
            raise InputError("Say what to change, with ", *cures, ".")
        tree, before = tree_of(self.store), self._latest(name)
        given, notes = (None, []) if samples is None else sheet_for(before.sheet.index, samples)
        sheet, reasons = relabelled(
            before.sheet,
            before.set_aside,
            tree,
            label_map=label_map_of(labels, tree),
            given=given,
            by_sample=cell_types or {},
            reason=reason,
        )
        retyped = sheet.index[sheet["cell_type"].fillna("") != before.sheet["cell_type"].fillna("")]
        if still_aside := [sample for sample in retyped if sample in reasons]:
            cure = Verb("dataset restore", (name, still_aside[0]))
            template = "Still set aside: {samples}. Bring one back with {cure}."
            notes.append(Note("still_aside", template, samples=still_aside, cure=cure))
        after = dataclasses.replace(before, sheet=sheet, set_aside=reasons)
        return self._store(Draft("relabel", before, after, notes=notes), reason)

    @verb(
        "dataset qc",
        arguments="names",
        doing="Quality check of {}",
        post="/datasets/{name}/qc",
        page="jobs/{job}",
        label="Check the samples",
    )
    def qc(self, names: str | Sequence[str] = ()) -> Findings:
        """Find samples that look like another type, impure sorts, and samples that are stored twice.

        Args:
            names: The datasets to check. Default: all in use.

        Returns:
            A row for each finding. Nothing is changed.

        Example:
            >>> store.dataset.qc("linsley").table
        """
        from cellbasis.analysis.qc.checks import check

        wanted = datasets.current_revisions(self.database, as_list(names))
        every = datasets.current_revisions(self.database) | wanted
        return check(datasets.snapshot(self.database, every, self.store.progress), tree_of(self.store), [*wanted])

    def reference(self, names: str | Sequence[str] = ()) -> Reference:
        """Datasets as builders see them, without the samples that are set aside or repeated.

        Args:
            names: The datasets. Default: all in use.

        Returns:
            Their values, and the cell-type tree.

        Example:
            >>> store.dataset.reference().datasets["linsley"]
        """
        wanted = datasets.current_revisions(self.database, as_list(names))
        loaded = datasets.snapshot(self.database, wanted, self.store.progress)
        return Reference(datasets.without_repeats(loaded)[0], tree_of(self.store))

    def samples(self) -> pd.DataFrame:
        """Every sample of the datasets in use.

        Returns:
            Each one's dataset, cell type, label, platform, donor, disease and study.

        Example:
            >>> store.dataset.samples()["cell_type"].value_counts()
        """
        return self.database.look_up(datasets.samples_in_use)

    @verb("dataset gene")
    def gene(self, identifier: str) -> pd.DataFrame:
        """One gene in every sample of the datasets in use.

        Args:
            identifier: A symbol, an alias, or an Ensembl or Entrez id. In a store of several species, letter case tells
                which. If it could mean several genes, the `UnknownGeneError` lists them as `candidates`.

        Returns:
            A row per sample, in TPM or array intensity. `attrs["gene"]` is the symbol.

        Example:
            >>> store.dataset.gene("MS4A1").groupby("cell_type")["value"].median()
        """
        return self.database.look_up(datasets.gene_everywhere, identifier.strip())

    @verb("dataset list", get="/datasets", label="Datasets")
    def list(self) -> pd.DataFrame:
        """Every dataset, oldest first.

        Returns:
            A row for each. `n_cell_types` leaves out mixtures such as whole blood.

        Example:
            >>> store.dataset.list()
        """
        with self.database.read() as transaction:
            tree, records = lab.tree(transaction), datasets.records(transaction).values()
        rows = [record | {"n_cell_types": datasets.count_cell_types(record, tree)} for record in records]
        return pd.DataFrame(rows, columns=LISTED)

    def _hidden_problems(self, error: CellbasisError, row: Row) -> Sequence[CellbasisError]:
        """Labels are read after the values, and the unit is needed only after that."""
        with suppress(CellbasisError, KeyError):
            if isinstance(error, UnknownLabelsError):
                with exports.opened(row["file"]) as export:
                    expression, _ = self._read(row["file"], export, row["samples"], row)
                return [] if expression.unit else [InputError("Its unit is not known. Give ", Option("unit"), ".")]
            try:
                match_all(filter(None, read_sheet(row["samples"])["cell_type"]), tree_of(self.store), row["labels"])
            except UnknownLabelsError as unknown:
                return [unknown]
        return []

    def _result(self, change: Change) -> DatasetChange:
        return DatasetChange(**self.database.look_up(datasets.record, change.name) | change, added=change.changed)


def _uses(type_counts: Mapping[str, int], tree: CellTypeTree) -> Note:
    types = [name for name in type_counts if tree.can_be_column(name)]
    text = "It holds no sorted cell type, so it cannot give a matrix a column."
    if len(types) > 1:
        text = "It compares {count} cell types, so it can build a matrix or extend one."
    elif types:
        text = "It holds only {types}, so it cannot make a matrix alone. Beside other data it shows which genes are on"
        text += ", and how they vary between its samples." if type_counts[types[0]] > 1 else "."
    return Note("uses", text, types=types, count=len(types))

"""`store.cohort`: bulk cohorts."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Unpack

import pandas as pd

from cellbasis.api.data.sample_sets import ADDING, AddKeywords, Data, NewName, SampleSets
from cellbasis.api.inputs import EXACT_GENES, label_map_of, tree_of
from cellbasis.api.verbs import verb
from cellbasis.core.expression import Cohort, Measured
from cellbasis.core.keywords import Meaning, spelt_out
from cellbasis.core.messages import InputError, Option
from cellbasis.ingest.options import Source
from cellbasis.ingest.sheets.labels import LabelMap
from cellbasis.ingest.sheets.measured import read_measured
from cellbasis.ingest.sheets.merging import by_cell_type, merged_measurements, merged_sheet
from cellbasis.ingest.sheets.samples import sheet_for, split_reasons, with_reasons
from cellbasis.registry.data import cohorts, dependants, exports, revisions
from cellbasis.registry.data.changing import Draft
from cellbasis.registry.data.cohorts import CohortRecord
from cellbasis.registry.data.life_cycle import Change
from cellbasis.registry.data.revisions import Revision

Name = Annotated[str, Meaning("The cohort.")]


@dataclass(frozen=True, eq=False, repr=False)
class CohortChange(CohortRecord, Change):
    """A cohort's record after a verb, with what the verb did.

    Attributes:
        added: The same as `changed`.
    """

    added: bool


@dataclass(frozen=True, eq=False, repr=False)
class CohortDetails(CohortRecord):
    """A cohort's record in full.

    Attributes:
        runs: The runs on its values, and those made with a matrix that was calibrated on it.
        matrices: The promoted and latest versions that were calibrated on it, and whether it makes them `stale`.
        samples: Its sheet. A sample that is left out has the reason in `set_aside`.
        measurements: Measured proportions: `sample`, then a column for each cell type.
        notes: What was inferred when it was read.
    """

    runs: list[int]
    matrices: pd.DataFrame
    samples: pd.DataFrame
    measurements: pd.DataFrame
    notes: list[str]


class Cohorts(SampleSets[CohortChange]):
    _kind = "cohort"

    @verb("cohort add", label="Add a cohort", **ADDING)
    def add(
        self,
        data: Data,
        name: NewName,
        *,
        samples: "Source | None" = None,
        measured: "Source | None" = None,
        labels: "Source | LabelMap | None" = None,
        **options: Unpack[AddKeywords],
    ) -> CohortChange:
        """Store bulk samples. Adding the same values again with a sheet or measurements is as `annotate`.

        Args:
            samples: A sample sheet.
            measured: Cell proportions measured by cytometry.
            labels: The cell types of measured columns that are not known, as a table or a dict.
            append: Add these samples to the stored cohort.
            replace: Put this file in place of the stored one. Samples that keep their names keep their sheet rows
                and measurements.

        Returns:
            The cohort's record, and what changed.

        Example:
            >>> store.cohort.add("expression.tsv", "vaccine", samples="samples.tsv", measured="flow.csv")
        """
        verb, before = self._start(name, options)
        with exports.opened(data) as export:
            draft = self._draft(verb, name, before, *self._read(data, export, samples, options))
            if export and measured is None:
                measured, labels = export.measured, export.measured_types
            after, notes = self._with_measurements(draft.after, measured, labels)
        draft = dataclasses.replace(draft, after=after, notes=(*draft.notes, *notes))
        return self._store(draft, options.get("reason", ""), export=export, force=options.get("force", False))

    @verb("cohort annotate", doing="Changing {}", did="Annotated {}", label="Correct or add to what is known")
    def annotate(
        self,
        name: Name,
        *,
        samples: "Source | None" = None,
        measured: "Source | None" = None,
        labels: "Source | LabelMap | None" = None,
        replace: bool = False,
        reason: str = "",
    ) -> CohortChange:
        """Add to or correct a cohort's sheet and measurements. Analyses of earlier runs use the result.

        Args:
            samples: A sheet of some or all samples. It is merged by sample and column.
            measured: Measured proportions. They are merged by sample and cell type.
            labels: The cell types of measured columns that are not known, as a table or a dict.
            replace: Discard the stored sheet or measurements, whichever is given, rather than merge.

        Returns:
            The cohort's record. Its notes name each value that changed.

        Example:
            >>> store.cohort.annotate("vaccine", measured="flow_batch2.csv")
        """
        if samples is None and measured is None:
            raise InputError("Say what to add, with ", Option("samples"), " or ", Option("measured"), ".")
        after = before = self._latest(name)
        notes: Sequence[str] = ()
        if samples is not None:
            given, notes = sheet_for(before.sheet.index, samples)
            given, reasons = split_reasons(given, before.set_aside)
            sheet = merged_sheet(before.sheet[[]] if replace else before.sheet, given)
            after = dataclasses.replace(after, sheet=sheet, set_aside=reasons)
        if measured is not None and replace:
            after = dataclasses.replace(after, measured=None)
        after, read_notes = self._with_measurements(after, measured, labels)
        return self._store(Draft("annotate", before, after, notes=[*notes, *read_notes]), reason)

    @verb("cohort show", get="/cohorts/{name}")
    def show(self, name: Name) -> CohortDetails:
        """A cohort's record, sheet and measurements, and what rests on it.

        Returns:
            The record, with the tables `samples` and `measurements`.

        Example:
            >>> store.cohort.show("vaccine").measurements
        """
        with self.database.read() as transaction:
            record, latest = cohorts.record(transaction, name), revisions.read(transaction, "cohort", name)
            shares = by_cell_type(latest.measured).unstack(sort=False).rename_axis(columns=None)
            return CohortDetails(
                **record,
                runs=dependants.of(transaction, "cohort", name).runs,
                matrices=dependants.matrices_of(transaction, "cohort", name),
                samples=with_reasons(latest.sheet, latest.set_aside, is_sorted=False).reset_index(),
                measurements=shares.reset_index(),
                notes=list(latest.notes),
            )

    @spelt_out
    def load(self, name: Name, revision: int | None = None) -> Cohort:
        """A cohort's expression, sheet and measured proportions.

        Args:
            revision: An earlier one. Default: today's.

        Returns:
            The samples that are not set aside.

        Example:
            >>> store.cohort.load("vaccine").expression.values
        """
        return self.database.look_up(cohorts.load, name, revision)

    def names(self) -> Sequence[str]:
        """The names of the cohorts in use.

        Returns:
            In alphabetical order, without those that are retired.

        Example:
            >>> [store.deconvolve(name) for name in store.cohort.names()]
        """
        return tuple(name for name, cohort in self.database.look_up(cohorts.summaries).items() if not cohort.retired)

    @spelt_out
    def has_exact_genes(self, name: Name) -> bool:
        """Whether a cohort was stored with its identifiers as typed.

        Returns:
            True if it was added with `exact_genes`. Runs then match its genes as typed too.

        Example:
            >>> store.cohort.has_exact_genes("vaccine")
        """
        return self._latest(name).gene_table_hash == EXACT_GENES

    @verb("cohort list", get="/cohorts", label="Cohorts")
    def list(self) -> pd.DataFrame:
        """Every cohort, by name.

        Returns:
            A row for each, retired or not.

        Example:
            >>> store.cohort.list()
        """
        return self.database.look_up(cohorts.listed)

    def _with_measurements(
        self, revision: Revision, measured: "Source | None", labels: "Source | LabelMap | None"
    ) -> tuple[Revision, Sequence[str]]:
        if measured is None:
            return revision, ()
        tree, samples = tree_of(self.store), revision.sheet.index
        earlier = revision.measured or Measured(pd.DataFrame(), {})
        label_map = {**earlier.cell_types, **(label_map_of(labels, tree) or {})}
        given = read_measured(measured, samples, tree, label_map, measured_before=earlier.values.index)
        merged = merged_measurements(revision.measured, given, samples)
        return dataclasses.replace(revision, measured=merged), given.notes

    def _result(self, change: Change) -> CohortChange:
        return CohortChange(**self.database.look_up(cohorts.record, change.name) | change, added=change.changed)

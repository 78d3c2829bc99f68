"""What the analyses of a study share: runs and tables as `Estimates`, keywords as a `Design`, and their record."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from typing import Any, TypeAlias

import pandas as pd

from cellbasis.analysis.studies.design import Design
from cellbasis.analysis.studies.estimates import Estimates, flags_of
from cellbasis.api.inputs import as_basis, label_map_of
from cellbasis.api.run_options import estimation_paragraph
from cellbasis.api.verbs import StoreHandle
from cellbasis.core.basis import Basis, NamedBasis
from cellbasis.core.celltypes import CellTypeTree
from cellbasis.core.donors import donor_by_name, donor_column
from cellbasis.core.expression import Expression
from cellbasis.core.keywords import as_texts, only
from cellbasis.core.messages import InputError, Option, of_kind
from cellbasis.core.options import BUILT_INS
from cellbasis.core.reliability import CAUTION, cautions_in
from cellbasis.core.results import Deconvolution
from cellbasis.deconv.resolution import resolution_of
from cellbasis.ingest.options import Source
from cellbasis.ingest.sheets.labels import match_columns, match_label
from cellbasis.ingest.sheets.merging import joined_sheet
from cellbasis.ingest.sheets.proportions import read_proportions

ENOUGH_FOR_CAUTIONS = 100
"""Samples of a measured cohort. More would slow every test, and hardly move an r."""
EstimateSource: TypeAlias = int | Source | Deconvolution
"""A recorded run's id, a table as `deconvolve` gives it, or the result of `estimate`."""


@dataclass(frozen=True, eq=False)
class RecordedRun:
    """`record` is the run's summary. `sheet` is today's, and `notes` say how that differs from the one recorded."""

    number: int
    result: Deconvolution
    basis: Basis
    record: dict[str, Any]
    sheet: pd.DataFrame
    notes: tuple[str, ...]

    @property
    def basis_hash(self) -> str:
        return str(self.result.provenance["basis_hash"])

    @property
    def estimation(self) -> str:
        return estimation_paragraph(self.result, self.basis, self.record["software"])


def load_run(run: int, store: StoreHandle | None) -> RecordedRun:
    if store is None:
        raise InputError(f"Run {run} would be in a store, and there is none. Name it with ", Option("store"), ".")
    from cellbasis.registry.runs import runs, sheets

    with store.database.read() as transaction:
        result, basis = runs.load_result(transaction, run), runs.load_basis(transaction, run)
        record, today = runs.summary(transaction, run), sheets.sheet_today(transaction, run)
    return RecordedRun(run, result, basis, record, today.samples, (*runs.retraction(record), *today.notes))


def run_input(run: int, store: StoreHandle) -> Expression:
    from cellbasis.registry.runs import runs

    return store.database.look_up(runs.load_input, run)


def load_estimates(
    source: EstimateSource, store: StoreHandle | None, assessed: bool = True
) -> tuple[Estimates, RecordedRun | None]:
    if isinstance(source, Integral | int):
        run = load_run(int(source), store)
        cautions = cautions_of(run.basis, store if assessed else None)
        return estimates_of(run.result, run.basis, run.sheet, run.notes, cautions), run
    source, sheet = (source.table(), source.samples) if isinstance(source, Deconvolution) else (source, None)
    table = read_proportions(source)
    sheet = table.sheet if sheet is None else sheet.reindex(table.sheet.index)
    notes = of_kind(getattr(source, "attrs", {}).get("notes", ()), CAUTION, "usual_shares")
    cautions = {name: note.fields["why"] for note in of_kind(notes, CAUTION) for name in note.fields["types"]}
    has_prior = bool(of_kind(notes, "usual_shares"))
    if not notes:  # a saved table has lost its notes, but a built-in matrix is known by its columns
        built_ins = (as_basis(name).basis for name in BUILT_INS)
        if basis := next((each for each in built_ins if set(each.values) == set(table.proportions)), None):
            cautions = cautions_of(basis)
    return Estimates(table.proportions, sheet, flags_of(table.fit), cautions=cautions, has_prior=has_prior), None


def cautions_of(basis: Basis, store: StoreHandle | None = None) -> dict[str, str]:
    """Why each type calls for care under this matrix, by its examination and by the store's measured cohorts."""
    if store is None:
        return cautions_in(resolution_of(basis))
    from cellbasis.registry.versions import promotion

    named = NamedBasis("matrix", None, basis)
    by_type, _ = promotion.assess(store.database, named, store.progress, ENOUGH_FOR_CAUTIONS)
    return cautions_in(resolution_of(basis, by_type))


def estimates_of(
    result: Deconvolution,
    basis: Basis,
    sheet: pd.DataFrame,
    notes: Sequence[str] = (),
    cautions: dict[str, str] | None = None,
) -> Estimates:
    rolled_up = {name: name for name in result.settings.groups.values()}
    cell_types = rolled_up if result.settings.groups else basis.cell_types
    cautions = cautions_of(basis) if cautions is None else cautions
    cautions = {basis.cell_types.get(name, name): why for name, why in cautions.items()} | cautions
    return Estimates(result.proportions, sheet, flags_of(result.fit), cell_types, cautions, notes=tuple(notes))


def prepared(estimates: Estimates, store: StoreHandle | None, options: Mapping[str, Any]) -> Estimates:
    """With the sheet, the labels and the level that were asked for, and the lab's donor column."""
    sheet, level, tree, preferred = estimates.sheet, options.get("level"), CellTypeTree.builtin(), None
    if store is not None:
        from cellbasis.registry.store import lab

        with store.database.read() as transaction:
            tree, preferred = lab.tree(transaction), lab.preferred_donor_column(transaction)
    if (samples := options.get("samples")) is not None:
        sheet = joined_sheet(sheet, samples)
    matched = match_columns(estimates.proportions.columns, tree, label_map_of(options.get("labels"), tree))
    estimates = replace(
        estimates,
        sheet=sheet,
        cell_types=matched | estimates.cell_types,
        donor_column=donor_column(sheet.columns, preferred) or donor_by_name(sheet.columns),
        tree=tree,
        match_label=partial(match_label, tree=tree),
    )
    return estimates.at_level(level, tree) if level else estimates


def design_of(options: Mapping[str, Any], **more: Any) -> Design:
    """From a verb's keywords, or from a design on record."""
    given = {name: value for name, value in only(Design, {**options, **more}).items() if value is not None}
    lists = {name: as_texts(value) for name, value in given.items() if getattr(Design, name, None) == ()}
    given |= lists | {name: str(given[name]) for name in ("reference", "case") if name in given}
    return Design(**given)


def added_cells(used: Estimates, stored: pd.DataFrame, columns: Sequence[str | None]) -> pd.DataFrame:
    """What a given sheet added to the stored one in these columns, which is needed to do an analysis again."""
    wanted = {name.casefold() for name in (*columns, used.donor_column) if name}
    sheet = used.sheet[[column for column in used.sheet if column.casefold() in wanted]]
    added = sheet.where(sheet.astype(object) != stored.reindex_like(sheet).astype(object))
    return added.dropna(how="all").dropna(axis=1, how="all").rename_axis("sample").reset_index()

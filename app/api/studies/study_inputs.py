"""What the analyses of a study share: runs and tables as `Estimates`, keywords as a `Design`, and their record."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, TypeAlias

import pandas as pd

from cellbasis.analysis.studies.design import Design
from cellbasis.analysis.studies.estimates import Estimates
from cellbasis.api.handle import StoreHandle
from cellbasis.api.inputs import as_basis, as_list, label_map_of
from cellbasis.api.options.design import EstimateKeywords
from cellbasis.api.run_options import estimation_paragraph
from cellbasis.core.basis import Basis
from cellbasis.core.celltypes import CellTypeTree
from cellbasis.core.donors import donor_column
from cellbasis.core.errors import InputError
from cellbasis.core.expression import Expression
from cellbasis.core.keywords import only
from cellbasis.core.messages import Option
from cellbasis.core.options import BUILT_IN
from cellbasis.core.reliability import unreliable_types
from cellbasis.core.results import Deconvolution
from cellbasis.ingest.options import Source
from cellbasis.ingest.sheets.labels import match_columns
from cellbasis.ingest.sheets.proportions import read_proportions
from cellbasis.ingest.sheets.relabel import joined_sheet

EstimateSource: TypeAlias = int | Source | Deconvolution
"""A recorded run's id, a table as `deconvolve` gives it, or the result of `estimate`."""

UNRELIABLE = "estimates did not follow cytometry where this matrix was checked"


@dataclass(frozen=True, eq=False)
class RecordedRun:
    """`sheet` is today's, and `notes` say how that differs from the one recorded."""

    number: int
    result: Deconvolution
    basis: Basis
    software: str
    sheet: pd.DataFrame
    notes: tuple[str, ...]

    @property
    def basis_hash(self) -> str:
        return str(self.result.provenance["basis_hash"])

    @property
    def estimation(self) -> str:
        return estimation_paragraph(self.result, self.basis, self.software)


def load_run(run: int, store: StoreHandle | None) -> RecordedRun:
    if store is None:
        raise InputError(f"Run {run} would be in a store, and there is none. Name it with ", Option("store"), ".")
    from cellbasis.registry.data import run_sheets
    from cellbasis.registry.runs import runs

    with store.database.read() as transaction:
        result, basis = runs.load_result(transaction, run), runs.load_basis(transaction, run)
        software, today = runs.summary(transaction, run)["software"], run_sheets.today(transaction, run)
    return RecordedRun(run, result, basis, software, today.samples, today.notes)


def run_input(run: int, store: StoreHandle) -> Expression:
    from cellbasis.registry.runs import runs

    with store.database.read() as transaction:
        return runs.load_input(transaction, run)


def load_estimates(source: EstimateSource, store: StoreHandle | None) -> tuple[Estimates, RecordedRun | None]:
    if isinstance(source, Integral | int):
        run = load_run(int(source), store)
        return estimates_of(run.result, run.basis, run.sheet, run.notes), run
    table = read_proportions(source.table() if isinstance(source, Deconvolution) else source)
    built_in = as_basis(BUILT_IN).basis
    is_built_in = set(table.proportions) == set(built_in.values)
    cautions = dict.fromkeys(unreliable_types(built_in), UNRELIABLE) if is_built_in else {}
    return Estimates(table.proportions, table.sheet, table.flags, cautions=cautions), None


def estimates_of(result: Deconvolution, basis: Basis, sheet: pd.DataFrame, notes: Sequence[str] = ()) -> Estimates:
    rolled_up = {name: name for name in result.settings.groups.values()}
    cell_types = rolled_up if result.settings.groups else basis.cell_types
    unreliable = unreliable_types(basis)
    cautions = dict.fromkeys([*unreliable, *(c for c, name in cell_types.items() if name in unreliable)], UNRELIABLE)
    return Estimates(result.proportions, sheet, result.fit["fit_flags"], cell_types, cautions, notes=tuple(notes))


def prepared(estimates: Estimates, store: StoreHandle | None, options: Mapping[str, Any]) -> Estimates:
    """With the sheet, the labels and the level that were asked for, and the lab's donor column."""
    chosen: EstimateKeywords = only(EstimateKeywords, options)
    sheet, level = estimates.sheet, chosen.get("level")
    tree, preferred = _vocabulary(store)
    if (samples := chosen.get("samples")) is not None:
        sheet = joined_sheet(sheet, samples)
    matched = match_columns(estimates.proportions.columns, tree, label_map_of(chosen.get("labels"), tree))
    donors = donor_column(sheet.columns, preferred)
    estimates = replace(estimates, sheet=sheet, cell_types=matched | estimates.cell_types, donor_column=donors)
    return estimates.at_level(level, tree) if level else estimates


def _vocabulary(store: StoreHandle | None) -> tuple[CellTypeTree, str | None]:
    """The lab's tree, and its header for donors."""
    if store is None:
        return CellTypeTree.builtin(), None
    from cellbasis.registry.store import lab

    with store.database.read() as transaction:
        return lab.tree(transaction), lab.preferred_donor_column(transaction)


def design_of(group: str, covariates: str | Sequence[str], options: Mapping[str, Any]) -> Design:
    """From a verb's keywords, or from a design on record."""
    reference = options.get("reference")
    given = only(Design, options) | {
        "group": group,
        "covariates": tuple(as_list(covariates)),
        "categorical": tuple(as_list(options.get("categorical", ()))),
        "reference": None if reference is None else str(reference),
    }
    return Design(**given)


def added_cells(used: Estimates, stored: pd.DataFrame, columns: Sequence[str | None]) -> pd.DataFrame:
    """What a given sheet added to the stored one in these columns, which is needed to do an analysis again."""
    wanted = {name.casefold() for name in (*columns, used.donor_column) if name}
    sheet = used.sheet[[column for column in used.sheet if column.casefold() in wanted]]
    added = sheet.where(sheet.astype(object) != stored.reindex_like(sheet).astype(object))
    return added.dropna(how="all").dropna(axis=1, how="all").rename_axis("sample").reset_index()

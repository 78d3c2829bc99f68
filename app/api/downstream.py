"""Comparing proportions between groups, and correcting expression for them."""

from collections.abc import Sequence
from numbers import Integral
from typing import TYPE_CHECKING, Any, TypeAlias

import pandas as pd

from cellbasis.analysis.studies.downstream import compare_groups, correct_expression
from cellbasis.api.inputs import as_cohort, as_list, label_map_of, tree_of
from cellbasis.core.errors import InputError, listing
from cellbasis.core.options import Level
from cellbasis.ingest.options import Source
from cellbasis.ingest.sheets.labels import match_columns
from cellbasis.ingest.sheets.relabel import joined_sheet
from cellbasis.ingest.text.files import source_name
from cellbasis.ingest.text.text_table import read_text_table, to_numbers

if TYPE_CHECKING:
    from cellbasis.api.store import Store

Estimates: TypeAlias = "int | Source"
"""A recorded run's id, or a table as `deconvolve` gives it."""


def compare(
    estimates: Estimates,
    group: str,
    covariates: str | Sequence[str] = (),
    *,
    samples: "Source | None" = None,
    reference: str | None = None,
    categorical: str | Sequence[str] = (),
    level: Level | None = None,
    labels: Any = None,
    store: "Store | None" = None,
) -> pd.DataFrame:
    """Each cell type's difference between the groups of a sample-sheet column, with effect size, p and q.

    A run brings its own sheet, which `samples` adds to. Covariates that look like numbers are taken as such, unless
    they are named in `categorical`.
    """
    proportions, sheet = _load(estimates, level, labels, store)
    sheet = sheet if samples is None else joined_sheet(sheet, samples)
    return compare_groups(
        proportions, sheet, group, as_list(covariates), reference=reference, categorical=as_list(categorical)
    )


def correct(
    data: Source,
    estimates: Estimates,
    *,
    keep: str | Sequence[str] = (),
    samples: "Source | None" = None,
    level: Level | None = None,
    labels: Any = None,
    store: "Store | None" = None,
    **read: Any,
) -> pd.DataFrame:
    """Expression on a log2 scale, genes × samples, with the effect of cell proportions regressed out.

    The effects of the sample-sheet columns in `keep` stay in the data.
    """
    proportions, _ = _load(estimates, level, labels, store)
    expression = as_cohort(data, store, samples=samples, **read).expression
    table = correct_expression(expression, proportions, as_list(keep))
    table.attrs["notes"] = [*expression.notes, *table.attrs["notes"]]
    return table


def _load(
    estimates: Estimates, level: Level | None, labels: Any, store: "Store | None"
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Samples × cell types, and what is known of those samples."""
    tree, cell_types = tree_of(store), {}
    if isinstance(estimates, Integral | int):
        if store is None:
            raise InputError(f"Run {estimates} would be in a store, and there is none. Name it with --store.")
        result, sheet = store.runs.result(int(estimates)), store.runs.samples(int(estimates))
        proportions, made = result.proportions, result.provenance
        if level and made["version"]:
            cell_types = store.basis.load(f"{made['basis']}@{made['version']}").basis.cell_types
    else:
        proportions = _read_proportions(estimates)
        sheet = pd.DataFrame(index=proportions.index)
    if level:
        cell_types = match_columns(proportions.columns, tree, label_map_of(labels, tree)) | cell_types
        groups = tree.groups(proportions.columns, cell_types, level)
        proportions = proportions.T.groupby(groups, sort=False).sum(min_count=1).T
    return proportions, sheet


def _read_proportions(source: Source) -> pd.DataFrame:
    name, table = source_name(source), read_text_table(source, expected=("sample",))
    key = "sample" if "sample" in table else table.columns[0]
    if len(repeated := table[key][table[key].duplicated()]):
        raise InputError(f"{name} has two rows for {listing(repeated)}. Keep one for each sample.")
    values = to_numbers(table[[own for own in table if own != key and not own.startswith("fit_")]], name)
    if values.isna().all(axis=None):
        raise InputError(f"{name} holds no proportions. Give a table that `cellbasis deconvolve` wrote.")
    return values.set_axis(pd.Index(table[key], name="sample"))

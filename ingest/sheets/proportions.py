"""Small tables of numbers by cell type: estimates as `deconvolve` writes them, and RNA yields."""

from collections.abc import Mapping
from dataclasses import dataclass

import pandas as pd

from cellbasis.core.celltypes import CellTypeTree
from cellbasis.core.flags import UNMEASURED
from cellbasis.core.messages import InputError, Verb, listing
from cellbasis.ingest.options import Source
from cellbasis.ingest.sheets.labels import LabelMap, match_all
from cellbasis.ingest.sheets.samples import SUMMARY_ROWS, read_sheet
from cellbasis.ingest.text.files import source_name
from cellbasis.ingest.text.rows import plain_name
from cellbasis.ingest.text.text_table import read_text_table, to_numbers

FIT_COLUMNS = {plain_name(column): column for column in ("fit_r", "fit_rmse", "fit_p", "fit_flags", UNMEASURED)}


@dataclass(frozen=True, eq=False)
class ProportionTable:
    """`sheet` holds any columns of text that were pasted in beside the estimates."""

    proportions: pd.DataFrame
    fit: pd.DataFrame
    sheet: pd.DataFrame


def read_proportions(source: Source) -> ProportionTable:
    name, table = source_name(source), read_text_table(source, expected=("sample",))
    key = "sample" if "sample" in table else table.columns[0]
    table = table[~table[key].map(plain_name).isin(SUMMARY_ROWS)]
    table = table.rename(columns=lambda column: FIT_COLUMNS.get(plain_name(column), column))
    if len(repeated := table[key][table[key].duplicated()]):
        raise InputError(f"{name} has two rows for {listing(repeated)}. Keep one for each sample.")
    samples = pd.Index(table[key], name="sample")
    columns = [column for column in table if column != key and not column.startswith("fit_")]
    words = [column for column in columns if table[column].str.match(r"[^\W\d]").mean() > 0.5]
    words = [column for column in words if not table[column].str.match(r"\d").any()]
    values = to_numbers(table[[column for column in columns if column not in words]], name)
    if values.isna().all(axis=None):
        raise InputError(f"{name} holds no proportions. Give a table from ", Verb("deconvolve"), ".")
    return ProportionTable(
        values.set_axis(samples), table.filter(FIT_COLUMNS.values()).set_axis(samples), table[words].set_axis(samples)
    )


def read_yields(
    source: "Source | Mapping[str, float]", tree: CellTypeTree, label_map: LabelMap | None
) -> dict[str, float]:
    """The median RNA per cell of each type, from one column of yields or from the columns `rna` and `cells`."""
    if isinstance(source, Mapping):
        source = pd.DataFrame({"cell_type": list(source), "yield": list(source.values())})
    name, table = source_name(source), read_sheet(source)
    table = table.drop(columns=["sample", "donor"], errors="ignore").rename(columns=str.casefold)
    counted = {"rna", "cells"} <= set(table.columns)
    if "cell_type" not in table or not (counted or len(table.columns) == 2):
        raise InputError(f"{name} needs the column cell_type, and either one column of RNA per cell or rna and cells.")
    numbers = to_numbers(table[["rna", "cells"]] if counted else table.drop(columns="cell_type"), name)
    per_cell = numbers["rna"] / numbers["cells"] if counted else numbers.iloc[:, 0]
    types = table["cell_type"].map(match_all(table["cell_type"], tree, label_map))
    return {str(cell_type): float(value) for cell_type, value in per_cell.groupby(types).median().dropna().items()}

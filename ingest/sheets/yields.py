"""RNA yield per cell, by cell type."""

from collections.abc import Mapping

import pandas as pd

from cellbasis.core.celltypes import CellTypeTree
from cellbasis.core.errors import InputError
from cellbasis.ingest.options import Source
from cellbasis.ingest.sheets.labels import match_all
from cellbasis.ingest.sheets.samples import read_sheet
from cellbasis.ingest.text.files import source_name
from cellbasis.ingest.text.text_table import to_numbers


def read_yields(
    source: "Source | Mapping[str, float]", tree: CellTypeTree, label_map: Mapping[str, str | None] | None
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

"""Tables of cell proportions measured by cytometry."""

import re
from collections.abc import Collection

import pandas as pd

from cellbasis.core.celltypes import REMAINDER, CellTypeTree
from cellbasis.core.errors import InputError, listing
from cellbasis.core.expression import Measured
from cellbasis.core.messages import Option
from cellbasis.ingest.options import Source
from cellbasis.ingest.sheets.labels import LabelMap, match_all, match_columns, match_label
from cellbasis.ingest.sheets.samples import STANDARD_COLUMNS, Join, join_samples, read_sheet
from cellbasis.ingest.text.files import source_name
from cellbasis.ingest.text.text_table import to_numbers

ROUNDING = 1.005
PERCENT_HEADER = re.compile(r"%|percent|(?<![a-z])pct(?![a-z])", re.IGNORECASE)
PARENT_GATE = re.compile(r"(?:%|percent\w*|freq\w*\.?|fraction)\s*(?:of|in)\s+([^()]+)", re.IGNORECASE)
NUMBER = r"[-+]?[\d.,]+(?:[eE][-+]?\d+)?\s*%?"


def read_measured(
    source: Source,
    samples: pd.Index,
    tree: CellTypeTree,
    label_map: LabelMap | None = None,
    *,
    measured_before: Collection[str] = (),
) -> Measured:
    """Fractions of 1 for those of `samples` that were measured, from percentages or fractions.

    Samples may be in rows or in columns, or the table may be long: `sample`, `cell_type` and one column of values.
    """
    name = source_name(source)
    table = read_sheet(source)
    join = join_samples(table, samples)
    across = join_samples(pd.DataFrame({"sample": table.columns[1:]}), samples)
    if join.key == "sample" and "cell_type" in table and len(table.columns) == 3:
        values = _from_long(join, name)
    elif len(across.names) > len(join.names):
        join, values = across, _from_samples_in_columns(table, across.names, name)
    else:
        values = _from_samples_in_rows(join, name, match_columns(table.columns, tree, label_map))
    values = values.loc[samples[samples.isin(values.index)]].rename_axis(index="sample", columns=None)
    if values.isna().all(axis=None):
        raise InputError(f"{name} holds no measured proportions. It needs numbers for each sample and cell type.")
    types = {label: found for label, found in match_all(values, tree, label_map).items() if found is not None}
    if not types:
        raise InputError(f"The label map sets aside every column of {name}. Give at least one a cell type.")
    if gated := [label for label in types if _is_share_of_gate(label, tree)]:
        raise InputError(
            f"In {name}, {listing(gated)} is a share of a parent gate. Give shares of all cells, or set it aside with "
            "a label map, given with ",
            Option("labels"),
            ".",
        )
    fractions = _as_fractions(values[list(types)], name)
    notes = list(dict.fromkeys([*table.attrs.get("notes", ()), *join.notes(name)]))
    absent = samples.difference([*fractions.dropna(how="all").index, *measured_before], sort=False)
    if len(absent):
        notes.append(f"{name} has no measurements for {listing(absent)}.")
    if not fractions.equals(values[list(types)]):
        notes.append(f"Read the values in {name} as percentages.")
    return Measured(fractions, {label: found for label, found in types.items() if found != REMAINDER}, tuple(notes))


def _from_samples_in_rows(join: Join, name: str, known: Collection[str]) -> pd.DataFrame:
    rows = join.rows(name)
    # Text beside the numbers, such as a donor or a date, is no measurement.
    labels = [
        label for label in rows if label != join.key and (label in known or rows[label].str.fullmatch(NUMBER).any())
    ]
    labels = [label for label in labels if label not in STANDARD_COLUMNS]
    return _numbers(rows[labels], name).set_axis(rows[join.key].map(join.names))


def _from_samples_in_columns(table: pd.DataFrame, names: dict[str, str], name: str) -> pd.DataFrame:
    table = table.drop_duplicates()
    labels = table.iloc[:, 0]
    if labels.duplicated().any():
        raise InputError(f"{name} has rows that disagree for {listing(labels[labels.duplicated()])}. Keep one of each.")
    return _numbers(table[list(names)], name).set_axis(labels.tolist()).T.rename(index=names)


def _from_long(join: Join, name: str) -> pd.DataFrame:
    rows = join.rows(name, within=["cell_type"])
    [column] = rows.columns.drop(["sample", "cell_type"])
    long = rows.assign(**{column: _numbers(rows[[column]], name)[column]})
    wide = long.pivot(index="sample", columns="cell_type", values=column)
    return wide[rows["cell_type"].unique()].rename(index=join.names)


def _is_share_of_gate(label: str, tree: CellTypeTree) -> bool:
    found = PARENT_GATE.search(label)
    if not found or not label[: found.start()].strip():  # in "% of B cells" alone, the type is what was counted
        return False
    gate = match_label(found[1].strip(), tree)
    return "parent" in found[1].lower() or (gate is not None and tree.is_sorted(gate))


def _numbers(cells: pd.DataFrame, name: str) -> pd.DataFrame:
    """A header that says percent counts as a % sign on each of its numbers."""
    values = to_numbers(cells, name)
    signed = any(cells[column].str.endswith("%").any() for column in cells)
    marked = [column for column in cells if PERCENT_HEADER.search(column) and not signed]
    if marked and (len(marked) == len(cells.columns) or values.drop(columns=marked).max(axis=None) <= ROUNDING):
        values[marked] /= 100
    return values


def _as_fractions(values: pd.DataFrame, name: str) -> pd.DataFrame:
    highest = values.max(axis=1).dropna()
    above = highest > ROUNDING
    # Rare types in percent hover around 1. One large value among fractions is a slip.
    if above.mean() < 0.5 and highest.max() > 5:
        raise InputError(
            f"{name} mixes fractions with percentages: most samples stay within 1, but {highest.idxmax()} has "
            f"{highest.max():g}. Give all values on one scale."
        )
    fractions = values / 100 if above.any() else values
    if len(outside := fractions.columns[((fractions < 0) | (fractions > ROUNDING)).any()]):
        raise InputError(
            f"In {name}, there are values below 0 or above 100% for {listing(outside)}. "
            "Give fractions or percentages, not cell counts."
        )
    return fractions

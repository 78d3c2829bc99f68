"""Finding the run behind a table of estimates that may have been rounded, reordered, transposed or cut down."""

import re
import unicodedata
from dataclasses import dataclass
from decimal import Decimal

import numpy as np
import pandas as pd
import sqlalchemy as sa

from cellbasis.core.errors import InputError, NotFoundError
from cellbasis.registry.runs import runs
from cellbasis.registry.store.database import Transaction
from cellbasis.registry.store.schema import run_records, run_samples

NUMBER = re.compile(r"([-+]?(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][-+]?\d{1,3})?)\s*%?")
SUMMARY_ROWS = ("total", "sum", "mean", "average", "median", "sd")
FLOAT_NOISE = 1e-9
"""A spreadsheet keeps 15 digits, and a replayed run may differ in the last few."""


@dataclass(frozen=True)
class Cells:
    """A table's numbers, samples × cell types, and how far rounding may have moved each."""

    values: pd.DataFrame
    tolerances: pd.DataFrame


def trace(transaction: Transaction, table: pd.DataFrame) -> pd.DataFrame:
    """The runs whose estimates round to every number in a table of text, best match first."""
    known = {_key(name) for name in transaction.scalars(sa.select(sa.func.unnest(run_records.c.cell_types)).distinct())}
    cells = _cells(_by_sample(table, known), known)
    found = []
    for number in _candidates(transaction, cells):
        estimates = runs.load_result(transaction, number).proportions.rename(columns=_key)
        if (difference := _difference(cells, estimates)) is not None:
            found.append(
                {"run_id": number, "values_matched": int(cells.values.count().sum()), "largest_difference": difference}
            )
    if not found:
        raise NotFoundError(
            "No recorded run gives these numbers. They may have been edited, or made with another store."
        )
    listed = runs.find(transaction, runs.RunFilter()).merge(pd.DataFrame(found))
    return listed.sort_values("largest_difference", kind="stable", ignore_index=True)


def _key(name: object) -> str:
    """R and spreadsheets change the spaces and punctuation in headers."""
    return re.sub(r"[\W_]+", "", str(name)).casefold()


def _by_sample(table: pd.DataFrame, known: set[str]) -> pd.DataFrame:
    headers = {_key(name): name for name in table.columns}
    if {"sample", "celltype", "proportion"} <= headers.keys():
        long = table.drop_duplicates([headers["sample"], headers["celltype"]])
        return long.pivot(index=headers["sample"], columns=headers["celltype"], values=headers["proportion"]).fillna("")
    if known.isdisjoint(headers):
        return table.set_index(table.columns[0]).T
    others = [name for key, name in headers.items() if key not in known and not key.startswith("fit")]
    if not others:
        raise InputError("The table has no column of sample names. Add one, called `sample`.")
    return table.set_index(headers.get("sample", others[0]))


def _cells(text: pd.DataFrame, known: set[str]) -> Cells:
    text = text.rename(columns=_key, index=lambda name: re.sub(r"^'(?=[-=+@])", "", name))
    is_sample = ~text.index.duplicated() & ~text.index.map(_key).isin(SUMMARY_ROWS)
    text = text.loc[is_sample, text.columns.isin(known) & ~text.columns.duplicated()]
    digits = text.map(_number)
    values = digits.astype(float)
    if not values.notna().any(axis=None):
        raise NotFoundError("The table holds no number under a cell type of any recorded run.")
    # Trailing zeros get dropped, so a cell is as precise as the table's decimals or its significant digits allow.
    written = [number for number in digits.to_numpy().ravel() if number is not None]
    decimals = min(int(number.as_tuple().exponent) for number in written)
    significant = max(len(number.as_tuple().digits) for number in written)
    last = digits.map(lambda number: max(decimals, number.adjusted() - significant + 1) if number else decimals)
    return Cells(values, 0.5 * 10.0 ** last.astype(float) + FLOAT_NOISE)


def _number(cell: str) -> Decimal | None:
    found = NUMBER.fullmatch(unicodedata.normalize("NFKC", cell).replace("−", "-"))
    return Decimal(found[1].replace(",", ".")) if found else None


def _candidates(transaction: Transaction, cells: Cells) -> list[int]:
    """The runs that match in one sample, which leaves few to read whole."""
    sample = cells.values.count(axis=1).idxmax()
    row = Cells(cells.values.loc[[sample]], cells.tolerances.loc[[sample]])
    query = (
        sa.select(run_records.c.id, run_records.c.cell_types, run_samples.c.proportions)
        .join_from(run_samples, run_records, run_records.c.id == run_samples.c.run_id)
        .where(run_samples.c.sample == sample)
    )
    return [
        held["id"]
        for held in transaction.rows(query)
        if _difference(row, pd.DataFrame([held["proportions"]], [sample], list(map(_key, held["cell_types"])), float))
        is not None
    ]


def _difference(cells: Cells, estimates: pd.DataFrame) -> float | None:
    """The largest gap, if the cells are these estimates as fractions or as percentages."""
    stored = estimates.loc[:, ~estimates.columns.duplicated()].reindex_like(cells.values).to_numpy()
    given = cells.values.notna().to_numpy()
    for scale in (1, 100):
        gaps = np.abs(cells.values.to_numpy() - scale * stored)[given]
        if (gaps <= cells.tolerances.to_numpy()[given]).all():
            return float(gaps.max() / scale)
    return None

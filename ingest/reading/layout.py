"""Where a table's genes are: which way round it lies, which column names them, and which columns are no samples."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
import pandas as pd
import pyarrow as pa

from cellbasis.core.biology import table_for
from cellbasis.core.genes import GeneTable, spread
from cellbasis.core.messages import InputError, Note, Weight, listing, of_kind
from cellbasis.ingest.reading.columns import ignored_note
from cellbasis.ingest.reading.identifiers import (
    FEATURE,
    NUMBERED,
    SUMMARY_ROW,
    are_serial_numbers,
    gene_share,
    share_like,
)
from cellbasis.ingest.text.matrix import Label, Matrix, Values, keep_rows
from cellbasis.ingest.text.numbers import classify
from cellbasis.ingest.text.rows import names_identifiers, plain_name

FRACTION = re.compile(r"-?\d*[.,]\d*[1-9]\d*")
SAMPLE_COLUMN = re.compile(r"(sample|celltype)s?(id|name)?")
EDGE_COLUMNS = 4
"""Columns about the genes lie at either end of a table, so only this many are examined there."""


@dataclass(frozen=True, eq=False)
class Layout:
    """A matrix with genes in rows and the one column of labels that names them."""

    matrix: Matrix
    ids: list[str]
    transposed: bool


def arrange(matrix: Matrix, genes: GeneTable | None, annotation: pd.Series | None, what: str = "sample") -> Layout:
    """`what` is the word for a column in messages."""
    labels = [label for label in matrix.labels if any(label[1])]
    if not labels:
        raise InputError(f"{matrix.name} has no column of gene identifiers. Put them in the first column.")
    known = set() if annotation is None else set(annotation.index.tolist())

    def score(names: list[str]) -> float:
        annotated = np.mean([name.upper() in known for name in spread(names)])
        return float(2 * annotated + max(gene_share(names, genes), share_like(names, FEATURE) / 4))

    # Positions and ranks could pass for Entrez ids.
    scores = [
        0.0 if at and not names_identifiers(name) and share_like(cells, NUMBERED) > 0.5 else score(cells)
        for at, (name, cells) in enumerate(labels)
    ]
    transposed = not matrix.genes_in_rows and _genes_in_columns(matrix, labels, max(scores), score(matrix.columns))
    _require_header(matrix, labels[0][0], score)
    if transposed:
        matrix = _transposed(matrix, labels)
        ids = matrix.labels[0][1]
    else:
        best = next(at for at, value in enumerate(scores) if value >= 0.9 * max(scores))
        best = best if scores[best] >= 0.2 else _first_names(labels)
        ids = labels[best][1]
        if share_like(ids, FRACTION) > 0.5:
            raise InputError(f"{matrix.name} has no column of gene identifiers. Put them in the first column.")
        others = [label for at, label in enumerate(labels) if at != best]
        _require_wide_form(matrix, ids, others)
        matrix = _without_gene_columns(matrix, ids, table_for(ids, genes), [name for name, _ in others])
    matrix, ids = _without_empty_rows(_without_totals(matrix), ids)
    if "" in matrix.columns:
        raise InputError(
            f"{matrix.name} has values with no {what} name. Name that {'row' if transposed else 'column'}."
        )
    if repeated := [name for name, uses in Counter(matrix.columns).items() if uses > 1]:
        raise InputError(f"{matrix.name} has duplicate {what} names: {listing(repeated)}. Give each its own name.")
    return Layout(matrix, ids, transposed)


def _first_names(labels: list[Label]) -> int:
    """The first column that does more than count rows."""
    counters = [
        are_serial_numbers(cells) and plain_name(name) in ("", "x", "index", "unnamed0") for name, cells in labels
    ]
    return next((at for at, counts in enumerate(counters) if not counts and len(set(labels[at][1])) > 1), 0)


def _genes_in_columns(matrix: Matrix, labels: list[Label], in_rows: float, in_columns: float) -> bool:
    rows, columns = matrix.values.shape
    numbered = all(name.isdigit() for name in spread(matrix.columns))
    clear = in_columns >= (0.2 if columns >= 50 else 0.6) and columns >= 8 and (columns > rows or not numbered)
    if clear and in_columns > in_rows:
        return True
    # With made-up gene names, only the header can tell.
    return (
        in_rows < 0.2
        and bool(SAMPLE_COLUMN.fullmatch(plain_name(labels[0][0])))
        and (columns > rows or in_columns > 0.5)
    )


def _require_header(matrix: Matrix, corner: str, score: Callable[[list[str]], float]) -> None:
    if matrix.genes_in_rows or not corner or names_identifiers(corner):
        return
    numbers, missing = classify(pa.array(matrix.columns, pa.string()))
    mostly_numbers = (numbers | missing).mean() > 0.5 and numbers.any()
    is_row = score([corner]) > 0 or SUMMARY_ROW.fullmatch(corner)
    has_fractions = any(re.search("[.,]", name) for name in matrix.columns)
    if (is_row and len(matrix.columns) == 1) or (mostly_numbers and (is_row or has_fractions)):
        raise InputError(f"{matrix.name} has no header: it starts with {corner}'s values. Add a row of sample names.")


def _transposed(matrix: Matrix, labels: list[Label]) -> Matrix:
    named = [at for at, (name, _) in enumerate(labels) if re.fullmatch(r"samples?(id|name)?", plain_name(name))]
    at = named[0] if named else _first_names(labels)
    names = labels[at][1]
    described = {name: cells for other, (name, cells) in enumerate(labels) if other != at and name}
    return replace(
        matrix,
        labels=[("gene", matrix.columns)],
        columns=names,
        values=matrix.values.T,
        samples=pd.DataFrame(described, index=names, dtype=str),
        notes=(*matrix.notes, Note("transposed", "The genes are in the columns, so each row was read as a sample.")),
    )


def _require_wide_form(matrix: Matrix, ids: list[str], others: list[Label]) -> None:
    """Summing the repeats of a gene would merge the samples of a long table."""
    if len(matrix.columns) > 5 or 2 * len(set(ids)) > 1.1 * len(ids):
        return
    for name, cells in others:
        if 1 < len(set(cells)) <= 0.1 * len(cells) and len(set(zip(ids, cells, strict=True))) > 0.9 * len(ids):
            raise InputError(
                f"{matrix.name} is in long form, with a row per gene and {name or 'sample'}. Pivot it to a row per "
                "gene and a column per sample."
            )


def _without_gene_columns(matrix: Matrix, ids: list[str], genes: GeneTable, ignored: list[str]) -> Matrix:
    """Drop unnamed empty columns, and numeric ones that hold row numbers, Entrez ids or lengths under any name."""
    count = len(matrix.columns)
    keep = np.array([bool(name) or not np.isnan(matrix.values[:, at]).all() for at, name in enumerate(matrix.columns)])
    for at in range(count):
        if count > 1 and min(at, count - 1 - at) < EDGE_COLUMNS and _describes_genes(matrix.values[:, at], ids, genes):
            keep[at] = False
    if not keep.any():
        raise InputError(f"{matrix.name} has no column of expression values.")
    ignored = list(filter(None, [*ignored, *compress(matrix.columns, ~keep)]))
    earlier = of_kind(matrix.notes, "ignored_columns")
    ignored += [column for note in earlier for column in note.fields["columns"]]
    notes = (*(note for note in matrix.notes if note not in earlier), *([ignored_note(ignored)] if ignored else []))
    values = keep_rows(matrix.values.T, keep).T
    return replace(matrix, columns=list(compress(matrix.columns, keep)), values=values, notes=notes)


def _without_totals(matrix: Matrix) -> Matrix:
    """A spreadsheet's sum over the samples is no sample."""
    *samples, last = matrix.columns
    if len(samples) < 2 or not SUMMARY_ROW.fullmatch(last):
        return matrix
    if not np.allclose(matrix.values[:, :-1].sum(axis=1), matrix.values[:, -1], rtol=1e-3, atol=0.01, equal_nan=True):
        return matrix
    notes = (*matrix.notes, Note("total_column", "Ignored {column}, the sum of the samples.", column=last))
    return replace(matrix, columns=samples, values=matrix.values[:, :-1], notes=notes)


def _describes_genes(column: Values, ids: list[str], genes: GeneTable) -> bool:
    rows = np.flatnonzero(~np.isnan(column))
    if len(rows) < 20:
        return False
    if len(rows) == len(column) and column[0] in (0, 1) and (np.diff(column) == 1).all():
        return True
    rows = rows[:: max(1, len(rows) // 300)]
    numbers = column[rows]
    if (numbers < 1).any() or (numbers != np.round(numbers)).any():
        return False
    symbols = genes.resolve(ids[row] for row in rows)
    as_entrez = genes.resolve(f"{number:.0f}" for number in numbers)
    same_gene = [symbol is not None and symbol == other for symbol, other in zip(symbols, as_entrez, strict=True)]
    if np.mean(same_gene) > 0.3:
        return True
    ratios = numbers / genes.lengths_of(symbols)
    return bool(((ratios > 0.8) & (ratios < 1.25)).mean() > 0.6)


def _without_empty_rows(matrix: Matrix, ids: list[str]) -> tuple[Matrix, list[str]]:
    """Drop rows with no name or no value, and a counter's summary rows, which would pass for genes."""
    has_values = ~np.isnan(matrix.values[:, 0])
    if not has_values.all():
        has_values = ~np.isnan(np.fmax.reduce(matrix.values, axis=1))
    named = np.fromiter(map(bool, ids), bool, len(ids))
    summary = np.fromiter(map(SUMMARY_ROW.fullmatch, ids), bool, len(ids))
    notes = []
    if summary.any():
        notes.append(
            Note("summary_rows", "Dropped the summary rows {rows}.", Weight.DETAIL, rows=compress(ids, summary))
        )
    if unnamed := (has_values & ~named).sum():
        template = "Dropped rows that have no identifier ({count:,})."
        notes.append(Note("unnamed_rows", template, Weight.DETAIL, count=unnamed))
    empty = named & ~has_values & ~summary
    if empty.any():
        template = "Dropped rows that have no values ({count:,}), such as {genes}."
        notes.append(
            Note("empty_rows", template, Weight.DETAIL, count=empty.sum(), genes=list(compress(ids, empty))[:3])
        )
    keep = has_values & named & ~summary
    if not keep.any():
        raise InputError(f"{matrix.name} has no row with both an identifier and values. The table is empty.")
    values = keep_rows(matrix.values, keep)
    return replace(matrix, values=values, notes=(*matrix.notes, *notes)), list(compress(ids, keep))

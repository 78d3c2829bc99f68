"""Finding the run behind a table of estimates that may have been rounded, reordered, transposed or cut down."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import Context, Decimal
from functools import cache
from itertools import product

import numpy as np
import pandas as pd
import sqlalchemy as sa

from cellbasis.core.celltypes import CellTypeTree
from cellbasis.core.messages import InputError, Note, NotFoundError, Weight, listing
from cellbasis.ingest.sheets.labels import match_label
from cellbasis.ingest.sheets.samples import SUMMARY_ROWS
from cellbasis.registry.runs import queries, runs
from cellbasis.registry.runs.runs import Positions, RunLayout, layouts
from cellbasis.registry.store import lab
from cellbasis.registry.store.database import Transaction
from cellbasis.registry.store.schema import erased_runs, run_records, run_samples

NUMBER = re.compile(r"([-+]?(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][-+]?\d{1,3})?)\s*%?")
PRINTED_UNIT = re.compile(r"[ ,]*[(\[]?%[)\]]?$")
TRUSTED_DIGITS = Context(prec=6)
FLOAT_NOISE = 2e-7
"""What single precision, the coarsest that a table passes through, keeps of a number."""


@dataclass(frozen=True)
class RoundedNumbers:
    """A table's numbers, samples × cell types, and how far rounding may have moved each."""

    values: pd.DataFrame
    tolerances: pd.DataFrame

    def rows(self, samples: Sequence[str]) -> "RoundedNumbers":
        return RoundedNumbers(self.values.loc[samples], self.tolerances.loc[samples])


def trace(transaction: Transaction, table: pd.DataFrame) -> pd.DataFrame:
    """The runs whose estimates round to every number in a table of text, best match first."""
    try:
        return _trace(transaction, table)
    except NotFoundError as error:
        if gone := transaction.scalars(sa.select(erased_runs.c.id)):
            also = f" Or it is from a run whose samples were all erased: {listing(sorted(gone))}."
            raise NotFoundError(error.message, also) from None
        raise


def _trace(transaction: Transaction, table: pd.DataFrame) -> pd.DataFrame:
    tree = lab.tree(transaction)
    readings = {layout: _readings(layout, tree) for layout in layouts(transaction)}
    types = {name for ways in readings.values() for way in ways for name in way}
    by_run = {run: ways for layout, ways in readings.items() for run in layout.runs}
    samples = set(transaction.scalars(sa.select(run_samples.c.sample).distinct()))
    erased = {row["id"]: row["n_erased"] for row in transaction.rows(sa.select(*run_records.c["id", "n_erased"]))}
    found, notes = [], []

    @cache
    def key(name: str) -> str:
        """A header as the runs have it, or else as the readers would take it."""
        return _key(name) if _key(name) in types else _key(match_label(PRINTED_UNIT.sub("", name), tree) or name)

    for text in _by_sample(table, key, types, samples):
        whole = _numbers(text.rename(columns=key), types)
        for run in _candidates(transaction, whole, by_run, max(filter(None, erased.values()), default=0)):
            estimates = runs.load_result(transaction, run).proportions
            unknown = whole.values.dropna(how="all").index.difference(estimates.index)
            numbers = whole.rows(whole.values.index.difference(unknown))
            difference = _difference(numbers, estimates, by_run[run])
            if difference is not None and len(unknown) <= (erased[run] or 0):
                found.append((run, int(numbers.values.count().sum()), difference))
                if len(unknown):
                    template = "Run {run} has had samples erased, so {count:,} of the rows could not be checked."
                    notes.append(Note("erased_rows", template, Weight.WARNING, run=run, count=len(unknown)))
    if not found:
        raise NotFoundError(
            "No recorded run gives these numbers. They may have been edited, or made with another store."
        )
    matches = pd.DataFrame(found, columns=["run_id", "values_matched", "largest_difference"]).drop_duplicates("run_id")
    listed = queries.find(transaction, {"retracted": True}).merge(matches)
    listed = listed.sort_values("largest_difference", kind="stable", ignore_index=True)
    best = runs.row(transaction, int(listed["run_id"][0]))
    ref = f"{best['basis']}@{best['version']}" if best["version"] else best["basis"]
    text = "This table is from run {run} ({name}), made with {basis}." + " Run {others:20} gives the same." * (
        len(listed) > 1
    )
    name = ", ".join(filter(None, [best["cohort"], best["label"]]))
    answer = Note("answer", text, Weight.ANSWER, run=best["id"], name=name, basis=ref, others=listed["run_id"][1:])
    listed.attrs["notes"] = list(dict.fromkeys([answer, *runs.retraction(best), *notes]))
    return listed


def _readings(layout: RunLayout, tree: CellTypeTree) -> list[Positions]:
    """What a header may mean: a column as the run names it or as the tree does, or a type with all of its subsets."""
    as_named = {column: [position] for position, column in enumerate(layout.columns)}
    totals = layout.totals(tree)
    ways = [totals | layout.renamed(tree) | as_named, as_named | totals]
    return [{_key(name): positions for name, positions in way.items()} for way in ways]


def _key(name: object) -> str:
    """R and spreadsheets change the spaces and punctuation in headers."""
    return re.sub(r"[\W_]+", "", str(name)).casefold()


def _by_sample(
    table: pd.DataFrame, key: Callable[[str], str], types: set[str], samples: set[str]
) -> list[pd.DataFrame]:
    """The table as samples × cell types. A long one may hold several runs, or several columns of numbers."""
    table = table.map(lambda cell: re.sub(r"^'(?=[-=+@])", "", cell))
    headers = {_key(name): name for name in table.columns}
    sample = _column_of(table, lambda cell: cell in samples, headers.get("sample"))
    if sample is not None and not types.isdisjoint(map(key, table.columns)):
        return [table.set_index(sample)]
    words = [name for name in table.columns if name != sample and table[name][:20].map(_number).isna().all()]
    cell_type = _column_of(table[words], lambda cell: key(cell) in types, headers.get("celltype"))
    if cell_type is not None and not samples.isdisjoint(table.columns):
        return [table.set_index(cell_type).T]
    if sample is not None and cell_type is not None:
        others = [name for name in table.columns if name not in (sample, cell_type, headers.get("runid"))]
        numeric = [name for name in others if table[name].map(_number).notna().any()]
        parts = [part for _, part in table.groupby(headers["runid"])] if "runid" in headers else [table]
        return [
            part.drop_duplicates([sample, cell_type]).pivot(index=sample, columns=cell_type, values=name).fillna("")
            for part in parts
            for name in ([headers["proportion"]] if "proportion" in headers else numeric)
        ]
    if sample is not None:
        raise NotFoundError("The table holds no number under a cell type of any recorded run.")
    if "sample" in headers or cell_type is not None:
        raise NotFoundError("No recorded run has these samples. The table may have been made with another store.")
    raise InputError("The table has no column of sample names that a run has. Add one, called `sample`.")


def _column_of(table: pd.DataFrame, is_known: Callable[[str], bool], likely: str | None) -> str | None:
    """The likely column if any of it is known, else the one with the most known values."""
    counts = {name: sum(map(is_known, table[name].unique())) for name in table.columns}
    if counts.get(likely):
        return likely
    return max(counts, key=counts.__getitem__) if any(counts.values()) else None


def _numbers(text: pd.DataFrame, types: set[str]) -> RoundedNumbers:
    is_sample = ~text.index.duplicated() & ~text.index.map(_key).isin(SUMMARY_ROWS) & (text.index != "")
    text = text.loc[is_sample, text.columns.isin(types) & ~text.columns.duplicated()]
    digits = text.map(_number)
    values = digits.astype(float)
    digits = digits.map(_without_float_noise)
    # Trailing zeros get dropped, so a cell is as precise as the table's decimals or its significant digits allow.
    written = [number.as_tuple() for number in digits.to_numpy().ravel() if number is not None]
    decimals = min((int(number.exponent) for number in written), default=0)
    significant = max((len(number.digits) for number in written), default=0)
    last = digits.map(lambda number: max(decimals, number.adjusted() - significant + 1) if number else decimals)
    return RoundedNumbers(values, 0.5 * 10.0 ** last.astype(float) + FLOAT_NOISE * (1 + values.abs()))


def _number(cell: str) -> Decimal | None:
    found = NUMBER.fullmatch(unicodedata.normalize("NFKC", cell).replace("−", "-"))
    return Decimal(found[1].replace(",", ".")) if found else None


def _without_float_noise(number: Decimal | None) -> Decimal | None:
    """7.399999999999999 is 7.4, rounded and then multiplied."""
    if number is None or len(number.as_tuple().digits) <= TRUSTED_DIGITS.prec:
        return number
    return number.normalize(TRUSTED_DIGITS)


def _candidates(
    transaction: Transaction, numbers: RoundedNumbers, by_run: dict[int, list[Positions]], most_erased: int
) -> list[int]:
    """The runs that match in one sample, which leaves few to read whole. Some of the samples may have been erased."""
    counts = numbers.values.count(axis=1)
    tried = counts[counts > 0].nlargest(most_erased + 1).index.tolist()
    query = sa.select(*run_samples.c["run_id", "sample", "proportions"]).where(run_samples.c.sample.in_(tried))
    one_each = {row["run_id"]: (row["sample"], row["proportions"]) for row in transaction.rows(query)}
    return [
        run
        for run, (sample, proportions) in one_each.items()
        if _difference(numbers.rows([sample]), pd.DataFrame([proportions], [sample], dtype=float), by_run[run])
        is not None
    ]


def _difference(numbers: RoundedNumbers, estimates: pd.DataFrame, readings: list[Positions]) -> float | None:
    """The largest gap, if the numbers are these estimates as fractions or as percentages."""
    rows = estimates.reindex(numbers.values.index).to_numpy()
    given, unknown = numbers.values.notna().to_numpy(), np.full(len(rows), np.nan)
    for reading, scale in product(readings, (1, 100)):
        sums = [rows[:, reading[name]].sum(axis=1) if name in reading else unknown for name in numbers.values]
        gaps = np.abs(numbers.values.to_numpy() - scale * np.column_stack(sums))[given]
        if (gaps <= numbers.tolerances.to_numpy()[given]).all():
            return float(gaps.max() / scale)
    return None

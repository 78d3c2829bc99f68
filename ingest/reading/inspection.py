"""What a table holds, as it would be read, without storing anything."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypedDict

import numpy as np
import pandas as pd

from cellbasis.core.basis import Basis
from cellbasis.core.biology import recognise_species
from cellbasis.core.expression import Expression
from cellbasis.core.messages import InputError, Message, of_kind
from cellbasis.core.options import Unit
from cellbasis.core.records import Record
from cellbasis.deconv.coverage import Markers
from cellbasis.deconv.origin import foreseen_warnings
from cellbasis.deconv.preparation import needs_unit
from cellbasis.deconv.settings import current_gene_names
from cellbasis.ingest.options import ReadOptions, Source
from cellbasis.ingest.reading.expression import examine
from cellbasis.ingest.reading.gene_tables import load_gene_table
from cellbasis.ingest.text.files import source_name
from cellbasis.ingest.text.matrix import row_blocks

EXAMPLES = 10
FAINT = 0.1
"""A sample with less than this share of the usual total, or of the usual number of detected genes, has failed."""


class BadSample(TypedDict):
    sample: str
    problem: str


class TypeCoverage(TypedDict):
    cell_type: str
    markers: int
    found: int
    too_few: bool


@dataclass(frozen=True, eq=False, repr=False)
class TableReport(Record):
    """What a table holds, and how it would fare with a matrix.

    Attributes:
        layout: `genes in rows` or `samples in rows`.
        rows, genes: How many rows the file has, and how many distinct genes they name.
        sample_fields: The columns of a sample sheet that was given, or came inside the file.
        identifiers: How many rows are named by each kind of identifier.
        species: Whose genes they are. None if that cannot be told.
        unit: None where the values leave doubt.
        scale: `linear`, `log2`, `natural log` or `log10`.
        offset: What had been added before taking logarithms.
        bad_samples: Each `sample` that is empty, faint, incomplete or a copy, with its `problem`.
        markers: How many of the matrix's genes the table has, and whether that is enough.
        coverage: For each `cell_type`: its `markers`, how many were `found`, and whether that is `too_few`.
        needs_unit: Whether the matrix's own method depends on the unit.
        warnings: What a run would say first, such as that the samples are not blood.
    """

    file: str
    format: str
    layout: str
    rows: int
    genes: int
    samples: int
    first_samples: list[str]
    sample_fields: list[str]
    platform: str | None
    species: str | None
    identifiers: dict[str, int]
    unit: Unit | None
    unit_inferred: bool
    scale: str
    scale_inferred: bool
    offset: float
    duplicate_genes: int
    first_duplicates: list[str]
    bad_samples: list[BadSample]
    notes: list[str]
    markers: str
    coverage: list[TypeCoverage]
    needs_unit: bool
    warnings: tuple[Message, ...]


def inspect(source: Source, options: ReadOptions, basis_for: Callable[[Expression], Basis]) -> TableReport:
    """Layout, identifiers, unit, scale, duplicates, bad samples, and the markers of the basis that is chosen for it."""
    expression, found = examine(source, options)
    duplicates, basis = found.pop("duplicates"), basis_for(expression)
    if not options.exact_genes:
        basis = basis.renamed(current_gene_names(basis, [expression], load_gene_table(options.gene_table)))
    markers = Markers.of(basis)
    present = markers.table.index.isin(expression.values.index)
    warnings: tuple[Message, ...]
    try:
        markers.require_in(expression)
    except InputError as refusal:
        verdict, warnings = refusal.message, (refusal.message,)
    else:
        verdict, warnings = Message("enough to deconvolve"), foreseen_warnings(expression, basis)
    return TableReport(
        file=source_name(source),
        **found,
        layout="samples in rows" if of_kind(expression.notes, "transposed") else "genes in rows",
        genes=expression.values.index.nunique(),
        samples=expression.values.shape[1],
        first_samples=expression.values.columns[:EXAMPLES].tolist(),
        sample_fields=expression.samples.columns.tolist(),
        platform=expression.platform,
        species=recognise_species(expression.values.index),
        unit=expression.unit,
        unit_inferred=options.unit is None,
        scale_inferred=options.log is None,
        duplicate_genes=len(duplicates),
        first_duplicates=duplicates[:EXAMPLES],
        bad_samples=_bad_samples(expression.values),
        notes=list(expression.notes),
        markers=Message(f"{present.sum():,} of {len(present):,}: ", verdict),
        coverage=markers.coverage(present).assign(too_few=markers.few(present)).to_dict("records"),
        needs_unit=needs_unit(expression, basis),
        warnings=warnings,
    )


def _bad_samples(table: pd.DataFrame) -> list[BadSample]:
    values, names = table.to_numpy(), table.columns.tolist()
    lowest, highest = np.fmin.reduce(values, axis=0), np.fmax.reduce(values, axis=0)
    totals, missing, detected = np.zeros((3, len(names)))
    for block in (values[rows] for rows in row_blocks(values)):
        is_missing = np.isnan(block)
        totals += block.sum(axis=0, where=~is_missing) if is_missing.any() else block.sum(axis=0)
        missing += is_missing.sum(axis=0, dtype=np.int32)
        detected += (block > 0).sum(axis=0, dtype=np.int32)
    varies, sizes = lowest < highest, np.array([totals, detected]).T
    usual = np.median(sizes[varies], axis=0) if varies.any() else 0
    problems, first_seen = [], dict[float, int]()
    for at, name in enumerate(names):
        if not varies[at]:
            problems.append((name, "no values" if np.isnan(lowest[at]) else "constant" if lowest[at] else "all zero"))
            continue
        if missing[at]:
            problems.append((name, f"missing values: {missing[at]:,.0f}"))
        twin = first_seen.setdefault(hash((totals[at], highest[at], values[::97, at].tobytes())), at)
        if twin != at and np.array_equal(values[:, at], values[:, twin], equal_nan=True):
            problems.append((name, f"identical to {names[twin]}"))
        if (sizes[at] < FAINT * usual).any():
            problems.append((name, "far less signal than the other samples"))
    return [{"sample": name, "problem": problem} for name, problem in problems]

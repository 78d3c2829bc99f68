"""What a table holds, as it would be read, without storing anything."""

import hashlib
from typing import Any

import numpy as np
import pandas as pd

from cellbasis.core.basis import Basis
from cellbasis.core.errors import InputError
from cellbasis.core.expression import Expression
from cellbasis.deconv.preparation.coverage import Markers
from cellbasis.ingest.options import ReadOptions, Source
from cellbasis.ingest.reading.expression import examine
from cellbasis.ingest.reading.gene_tables import load_gene_table
from cellbasis.ingest.reading.scale import LOG_NAMES
from cellbasis.ingest.text.files import source_name

EXAMPLES = 10
FAINT = 0.1
"""A sample with less than this share of the usual total, or of the usual number of detected genes, has failed."""


def inspect(source: Source, options: ReadOptions, basis: Basis | None = None) -> dict[str, Any]:
    """Layout, identifiers, unit, scale, duplicates, bad samples and, given a basis, its markers. As JSON values."""
    reading = examine(source, options)
    expression = reading.expression
    report = {
        "file": source_name(source),
        "format": reading.format,
        "layout": "samples in rows" if reading.transposed else "genes in rows",
        "rows": reading.rows,
        "genes": expression.values.index.nunique(),
        "samples": expression.values.shape[1],
        "first_samples": expression.values.columns[:EXAMPLES].tolist(),
        "sample_fields": expression.samples.columns.tolist(),
        "platform": expression.platform,
        "identifiers": reading.identifiers,
        "unit": expression.unit,
        "unit_inferred": options.unit is None,
        "scale": LOG_NAMES[reading.log],
        "scale_inferred": options.log is None,
        "offset": reading.offset,
        "duplicate_genes": len(reading.duplicates),
        "first_duplicates": reading.duplicates[:EXAMPLES],
        "bad_samples": _bad_samples(expression.values),
        "notes": list(expression.notes),
    }
    return report if basis is None else report | _coverage(expression, basis, options)


def _bad_samples(table: pd.DataFrame) -> list[dict[str, str]]:
    problems: list[tuple[str, str]] = []
    first_seen: dict[bytes, str] = {}
    sizes = {}
    for name, column in zip(table.columns, table.to_numpy().T, strict=True):
        values = column[~np.isnan(column)]
        if not len(values) or values.min() == values.max():
            problems.append((name, "no values" if not len(values) else "constant" if values[0] else "all zero"))
            continue
        sizes[name] = (values.sum(), np.count_nonzero(values))
        if missing := len(column) - len(values):
            problems.append((name, f"missing values: {missing:,}"))
        if (twin := first_seen.setdefault(hashlib.sha256(column.tobytes()).digest(), name)) != name:
            problems.append((name, f"identical to {twin}"))
    if sizes:
        usual = np.median(list(sizes.values()), axis=0)
        faint = [name for name, size in sizes.items() if (size < FAINT * usual).any()]
        problems += [(name, "far less signal than the other samples") for name in faint]
    return [{"sample": name, "problem": problem} for name, problem in problems]


def _coverage(expression: Expression, basis: Basis, options: ReadOptions) -> dict[str, Any]:
    if not options.exact_genes:
        basis = basis.renamed(load_gene_table(options.gene_table).current_names(basis.values.index))
    markers = Markers.of(basis)
    present = markers.table.index.isin(expression.values.index)
    try:
        markers.require_enough(present)
        verdict = "enough to deconvolve"
    except InputError as refusal:
        verdict = str(refusal)
    coverage = markers.coverage(present).assign(too_few=markers.few(present))
    return {
        "markers": f"{present.sum():,} of {len(present):,}: {verdict}",
        "coverage": coverage.to_dict("records"),
    }

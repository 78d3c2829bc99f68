"""Reading a basis matrix, and the target quantiles that may come with it."""

from itertools import compress
from os import PathLike

import numpy as np
import pandas as pd
import pyarrow as pa

from cellbasis.core.basis import Basis
from cellbasis.core.biology import species_of
from cellbasis.core.genes import GeneTable
from cellbasis.core.messages import InputError, Note, Option, Weight, listing
from cellbasis.core.options import Unit
from cellbasis.ingest import limits
from cellbasis.ingest.formats.detection import load_matrix
from cellbasis.ingest.options import ReadOptions, Source
from cellbasis.ingest.reading.evidence import Evidence
from cellbasis.ingest.reading.identifiers import PROBE, gene_share, repair_dates, share_like
from cellbasis.ingest.reading.layout import arrange, sample_columns
from cellbasis.ingest.reading.repairs import sum_duplicates, without_copies
from cellbasis.ingest.reading.scale import LINEAR_TAIL, LOG_CEILING
from cellbasis.ingest.text.files import source_name
from cellbasis.ingest.text.matrix import RawTable
from cellbasis.ingest.text.numbers import classify
from cellbasis.ingest.text.text_table import read_text_table, to_numbers


def read_basis(
    source: Source,
    *,
    unit: Unit | None = None,
    protocol: str = "standard",
    target: "Source | None" = None,
    table_name: str | None = None,
) -> Basis:
    """Genes and cell types stay as typed, but for padding and symbols that a spreadsheet made into dates."""
    options = ReadOptions(unit=unit, table_name=table_name)
    _, loaded = load_matrix(source, options)
    matrix = sample_columns(loaded, None, options.unit) if isinstance(loaded, RawTable) else loaded
    matrix, ids = arrange(matrix, None, None, what="cell type")
    limits.require_within(matrix.name, len(matrix.columns), limits.MAX_CELL_TYPES, "cell types")
    rows, ids, copies = without_copies(matrix.values, ids)
    table = species_of(ids).genes
    ids, notes = repair_dates(ids, table)
    named = np.array([bool(gene) for gene in ids])
    genes = pd.Index(list(compress(ids, named)), dtype=str)
    values = pd.DataFrame(rows[named], index=genes, columns=matrix.columns)
    _require_linear(matrix.name, values, table)
    if not genes.is_unique:
        repeated = genes[genes.duplicated()].unique()
        if options.unit is None:
            raise InputError(
                f"{matrix.name} has duplicate genes: {listing(repeated)}. Keep one row of each, or import it with ",
                Option("unit"),
                ", so that they can be summed (RNA-seq) or combined as probes (intensity).",
            )
        if options.unit == "intensity":
            how = "max" if protocol == "abis" else "mean"
            values = values.groupby(level=0, sort=False).agg(how)
        else:
            how = "sum"
            values = pd.DataFrame(*sum_duplicates(values.to_numpy(copy=True), genes), columns=matrix.columns)
        template = "Took the {how} of the rows of genes that have several: {genes}."
        notes.append(Note("duplicate_genes", template, Weight.DETAIL, how=how, genes=repeated))
    quantiles = () if target is None else read_target(target)
    return Basis(values, options.unit, protocol=protocol, target=quantiles, notes=(*matrix.notes, *copies, *notes))


def read_target(source: Source) -> tuple[float, ...]:
    """One column of quantiles, with or without a header and row names, in ascending order."""
    name = source_name(source)
    table = read_text_table(source, expected=("target", "x", "quantile", "value"))
    if isinstance(source, str | PathLike) and classify(pa.array(table.columns[-1:]))[0][0]:
        table.loc[table.index[0] - 1] = table.columns  # there was no header
    if table.shape[1] > 2 or (table.shape[1] == 2 and not table.iloc[:, 0].is_unique):
        raise InputError(f"{name} has several columns. Give target quantiles as one column, with decimal points.")
    quantiles = to_numbers(table.iloc[:, -1:], name).iloc[:, 0]
    if quantiles.isna().any() or quantiles.nunique() < 2:
        raise InputError(f"{name} needs a number on every line, and at least two that differ, to be target quantiles.")
    return tuple(sorted(quantiles.tolist()))


def _require_linear(name: str, values: pd.DataFrame, table: GeneTable) -> None:
    """Mixing is linear, so a basis of logarithms or z-scores gives wrong proportions with a good-looking fit."""
    genes = values.index.tolist()
    cure = "A basis must be linear: undo that step, such as with 2^x for log2, and save it again."
    if (values < 0).to_numpy().mean() > 0.05:
        raise InputError(f"{name} has many negative values, like logarithms or z-scores. {cure}")
    if len(genes) >= 20 and max(gene_share(genes, table), share_like(genes, PROBE)) > 0.5:
        evidence = Evidence.gather(values.to_numpy(), list(values.columns), [None] * len(genes), table, is_real=True)
        small = evidence.positive.size and evidence.positive[-1] > 2 and evidence.quantile(0.99) < LOG_CEILING
        if small and not evidence.is_whole and evidence.tail < LINEAR_TAIL / 2:
            raise InputError(f"The values in {name} reach only about {evidence.top:.3g}, like logarithms. {cure}")

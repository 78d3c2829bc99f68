"""Reading expression: any source in, linear values by gene symbol out, with a note of all that was inferred."""

from dataclasses import replace
from functools import partial
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from cellbasis.core.biology import SPECIES, Species, table_for
from cellbasis.core.expression import COUNTED_UNITS, Expression
from cellbasis.core.genes import GeneTable
from cellbasis.core.messages import InputError, Note, Option, Weight, of_kind
from cellbasis.core.options import Unit
from cellbasis.ingest.formats.cell_tables import read_table
from cellbasis.ingest.formats.detection import load_matrix
from cellbasis.ingest.options import ReadOptions, Source
from cellbasis.ingest.reading import identifiers
from cellbasis.ingest.reading.annotation import probe_genes, read_annotation
from cellbasis.ingest.reading.evidence import Evidence
from cellbasis.ingest.reading.gene_tables import has_only_lengths, load_gene_table
from cellbasis.ingest.reading.identifiers import NUMBERED, PROBE, Naming, share_like
from cellbasis.ingest.reading.layout import arrange
from cellbasis.ingest.reading.repairs import blank_filled_zeros, sum_duplicates, without_copies
from cellbasis.ingest.reading.scale import BASES, SCALE_NAMES, Reading, check_unit, infer_unit, settle_scale
from cellbasis.ingest.sheets.samples import attach_samples, read_sheet
from cellbasis.ingest.text.matrix import Matrix, RawTable, Values, keep_rows

DEFAULTS = ReadOptions()


def read_expression(source: Source, options: ReadOptions = DEFAULTS) -> Expression:
    """Read a file, a folder of quantifier output, a DataFrame or AnnData."""
    return examine(source, options)[0]


def read_as_written(source: Source, unit: Unit | None) -> Expression:
    """A table that cellbasis wrote from linear values that it had read before. Nothing is inferred or repaired."""
    _, raw = load_matrix(source, DEFAULTS)
    matrix = raw.parse(list(range(1, len(raw.names))), [0]) if isinstance(raw, RawTable) else raw
    return Expression(pd.DataFrame(matrix.values, pd.Index(matrix.labels[0][1], name="gene"), matrix.columns), unit)


def examine(source: Source, options: ReadOptions) -> tuple[Expression, dict[str, Any]]:
    """The expression, and what was found on the way to it, under the names that a `TableReport` has for that."""
    own = load_gene_table(options.gene_table)
    if options.samples is not None:
        options = replace(options, read_labels=partial(read_sheet, options.samples, ("barcode", "cell", "cell_type")))
    format_name, loaded = load_matrix(source, options)
    matrix = read_table(loaded, own, options) if isinstance(loaded, RawTable) else loaded
    if matrix.summed_cells:  # whatever the cells were, their sums are linear
        options = replace(options, log=None)
    if options.annotation is None:
        annotation = probe_genes(matrix.probes, own)
    else:
        annotation = read_annotation(options.annotation, own)
    matrix, rows = arrange(matrix, own, annotation)
    values, ids, copies = without_copies(matrix.values, rows)
    matrix = replace(matrix, values=values)
    naming, from_probes = _name_genes(matrix, ids, own, annotation, options)
    table = table_for(naming.genes, own)

    filled = blank_filled_zeros(values, matrix.columns, naming.symbols)
    is_real = from_probes or identifiers.gene_share(naming.genes, table) > 0.25
    # Rows that are about to be dropped are evidence too: without them, TPM would not sum to a million.
    evidence = Evidence.gather(values, matrix.columns, naming.symbols, table, is_real)
    if is_linear := matrix.summed_cells or matrix.unit not in (None, "intensity"):
        options.refuse(f"{matrix.name} gives linear {matrix.unit}", "log")
    reading = settle_scale(matrix, ids, evidence, options.log or ("none" if is_linear else None))
    unit, unit_notes = _settle_unit(matrix, reading, options.unit, from_probes)
    offset, log_notes = _made_linear(values, reading, unit, is_declared=options.log is not None)
    if unit != "intensity":
        _require_no_negatives(matrix, ids, unit)

    are_probes = unit == "intensity" or (unit is None and not reading.linear.has_zeros)
    frame, duplicates, gene_notes = _by_gene(matrix, naming.genes, are_probes)
    lengths, length_notes = _lengths(matrix.name, naming, table, unit, options)
    notes = (*matrix.notes, *copies, *filled, *naming.notes, *log_notes, *unit_notes, *gene_notes, *length_notes)
    expression = Expression(frame, unit, matrix.samples, matrix.platform, lengths, notes)
    if options.samples is not None and not of_kind(notes, "cells_labelled"):
        expression = attach_samples(expression, options.samples)
    if options.species:
        expression = as_species(expression, SPECIES[options.species])
    found = {"format": format_name, "rows": len(rows), "identifiers": naming.kinds, "duplicates": duplicates}
    return expression, found | {"scale": SCALE_NAMES[reading.scale], "offset": offset}


def as_species(expression: Expression, wanted: Species) -> Expression:
    """With the genes of another species renamed to their one-to-one orthologs. Each keeps its own length."""
    own = expression.species
    if own is wanted:
        return expression
    genes, orthologs = expression.values.index.unique(), own.orthologs(wanted)
    symbols = zip(genes, own.genes.resolve(genes), strict=True)
    names = {gene: orthologs[symbol] for gene, symbol in symbols if symbol in orthologs}
    if not names:
        raise InputError(
            f"No row is a {own.name} gene with a {wanted.name} ortholog. Leave out ", Option("species"), "."
        )
    values, lengths = (
        part if part is None else part[part.index.isin(names)].rename(index=names)
        for part in (expression.values, expression.lengths)
    )
    template = "Read {kept:,} of {genes:,} {own} genes as their one-to-one {wanted} orthologs, and dropped the rest."
    note = Note("orthologs", template, kept=len(names), genes=len(genes), own=own.name, wanted=wanted.name)
    return replace(expression, values=values, lengths=lengths, notes=(*expression.notes, note))


def _name_genes(
    matrix: Matrix, ids: list[str], own: GeneTable | None, annotation: pd.Series | None, options: ReadOptions
) -> tuple[Naming, bool]:
    """The rows' names, and whether the rows are an array's probes."""
    from_probes, notes = share_like(ids, PROBE) > 0.5, []
    if annotation is not None:
        are_genes = identifiers.gene_share(ids, own) > 0.6
        is_foreign = pd.Index(ids).str.upper().isin(annotation.index).mean() < 0.2
        if are_genes and is_foreign:
            options.refuse(f"The rows of {matrix.name} already name genes", "annotation")
        elif not (are_genes and options.annotation is None and share_like(ids, NUMBERED) < 0.5):
            from_probes |= share_like(ids, NUMBERED) > 0.9 and not are_genes
            ids, note = identifiers.annotate(matrix.name, ids, annotation)
            notes.append(note)
    table = table_for(ids, own)
    if options.exact_genes:
        naming = Naming(ids, table.resolve(ids), {"as typed": sum(map(bool, ids))}, ())
    else:
        naming = identifiers.resolve(matrix.name, ids, table, matrix.platform)
    return replace(naming, notes=(*notes, *naming.notes)), from_probes


def _settle_unit(
    matrix: Matrix, reading: Reading, declared: Unit | None, from_probes: bool
) -> tuple[Unit | None, list[Note]]:
    if declared:
        if matrix.unit == "counts" and declared not in ("counts", "umi"):
            raise InputError(f"{matrix.name} holds counts, not {declared}. Leave out ", Option("unit"), ".")
        return declared, check_unit(matrix.name, reading, declared)
    if matrix.unit or from_probes:
        unit: Unit | None = matrix.unit or "intensity"
        reason = "the file's format says so" if matrix.unit else "the rows are probes"
    else:
        unit, reason = infer_unit(reading, matrix.summed_cells)
    if unit:
        return unit, [Note("unit_inferred", "Inferred the unit {unit}: {reason}.", unit=unit, reason=reason)]
    template = "The unit is not known: {reason}. The weighted method does not need it."
    return None, [Note("unit_unknown", template, reason=reason)]


def _made_linear(values: Values, reading: Reading, unit: Unit | None, is_declared: bool) -> tuple[float, list[Note]]:
    """Undo any logarithm in place, and give the offset that was taken off."""
    if reading.scale not in BASES:
        return 0.0, []
    # Intensities are logged as they are, unless they had been scaled down to near the offset.
    offset = 0.0 if unit == "intensity" and not reading.linear.quantile(0.75) < 10 else reading.offset
    np.power(BASES[reading.scale], values, out=values)
    values -= offset
    np.maximum(values, 0, out=values)  # a rounded logarithm may fall just below the offset
    template = ("Read as " if is_declared else "Inferred ") + ("{scale}(x + {offset:g})" if offset else "{scale}")
    scale = SCALE_NAMES[reading.scale]
    return offset, [Note("logarithms", template + " values, and made them linear.", scale=scale, offset=offset)]


def _by_gene(matrix: Matrix, names: list[str], are_probes: bool) -> tuple[pd.DataFrame, list[str], list[Note]]:
    """The rows that name a gene, and the genes that had several. Those are summed, unless they are probes."""
    named = np.fromiter(map(bool, names), bool, len(names))
    if not named.any():
        raise InputError(f"{matrix.name} has no row that names a gene.")
    values, genes = keep_rows(matrix.values, named), pd.Index(list(compress(names, named)))
    duplicates = genes[genes.duplicated()].unique().tolist()
    template = "The protocol combines the rows of duplicate genes ({count:,}) as probes, such as {genes}."
    if duplicates and not are_probes:
        values, genes = sum_duplicates(values, genes)
        template = "Summed the rows of duplicate genes ({count:,}), such as {genes}."
    note = Note("duplicate_genes", template, Weight.DETAIL, count=len(duplicates), genes=duplicates[:3])
    frame = pd.DataFrame(values, index=genes.rename("gene"), columns=pd.Index(matrix.columns), copy=False)
    return frame, duplicates, [note] if duplicates else []


def _require_no_negatives(matrix: Matrix, ids: list[str], unit: Unit | None) -> None:
    lowest = np.fmin.reduce(matrix.values, axis=0)
    if unit is not None and (lowest < 0).any():
        column = int(np.nanargmin(lowest))
        gene = ids[int(np.nanargmin(matrix.values[:, column]))]
        raise InputError(
            f"In {matrix.name}, {gene} is {lowest[column]:.6g} in {matrix.columns[column]}, but {unit} cannot be "
            "negative. Correct the values, or give ",
            Option("log"),
            " or ",
            Option("unit", "intensity"),
            " if that is what they are.",
        )


def _lengths(
    name: str, naming: Naming, table: GeneTable, unit: Unit | None, options: ReadOptions
) -> tuple[pd.Series | None, list[Note]]:
    """By the rows' own names. None if the unit needs none, or so few have one that converting would lose the table."""
    if unit not in COUNTED_UNITS:
        if options.gene_table is not None and (options.exact_genes or has_only_lengths(table)):
            options.refuse(f"{name} is not known to hold counts or CPM, which alone need lengths", "gene_table")
        return None, []
    every = pd.Series(table.lengths_of(naming.symbols), index=pd.Index(naming.genes, name="gene"), name="length")
    every = every[~every.index.duplicated() & (every.index != "")]
    lengths, notes = every.dropna(), []
    if len(lengths) <= 0.25 * len(every):
        return None, []
    if len(lengths) < len(every):
        template = "Genes of unknown length ({count:,}) are left out wherever {unit} become TPM."
        notes.append(Note("unknown_lengths", template, Weight.DETAIL, count=len(every) - len(lengths), unit=unit))
    return lengths, notes

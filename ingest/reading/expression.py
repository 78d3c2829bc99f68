"""Reading expression: any source in, linear values by gene symbol out, with a note of all that was inferred."""

from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
import pandas as pd

from cellbasis.core.errors import InputError, listing
from cellbasis.core.expression import COUNTED_UNITS, Expression
from cellbasis.core.genes import GeneTable
from cellbasis.core.messages import Option
from cellbasis.core.options import Log, Unit
from cellbasis.ingest.formats.detection import load_matrix
from cellbasis.ingest.options import ReadOptions, Source
from cellbasis.ingest.reading import identifiers
from cellbasis.ingest.reading.annotation import read_annotation
from cellbasis.ingest.reading.duplicates import sum_duplicates
from cellbasis.ingest.reading.evidence import Evidence
from cellbasis.ingest.reading.gene_tables import load_gene_table
from cellbasis.ingest.reading.identifiers import NUMBERED, PROBE, Naming, share_like
from cellbasis.ingest.reading.logarithms import BASES, likely_offset, proven_base
from cellbasis.ingest.reading.scale import LOG_NAMES, settle_scale
from cellbasis.ingest.reading.species import are_human_genes
from cellbasis.ingest.reading.units import check_declared, infer_unit
from cellbasis.ingest.text.layout import Layout, arrange
from cellbasis.ingest.text.numeric_table import Matrix, keep_rows

DEFAULTS = ReadOptions()


@dataclass(frozen=True, eq=False)
class ReadTable:
    """Expression, with what was found on the way to it.

    Attributes:
        identifiers: How many rows were named by each kind of identifier.
        offset: What had been added before taking logarithms.
        duplicates: The genes that had several rows.
    """

    expression: Expression
    format: str
    transposed: bool
    rows: int
    identifiers: dict[str, int]
    log: Log
    offset: float
    duplicates: list[str]


def read_expression(source: Source, options: ReadOptions = DEFAULTS) -> Expression:
    """Read a file, a folder of quantifier output, a DataFrame or AnnData."""
    return examine(source, options).expression


def examine(source: Source, options: ReadOptions) -> ReadTable:
    table = load_gene_table(options.gene_table)
    format_name, matrix = load_matrix(source, options)
    annotation = matrix.annotation if options.annotation is None else read_annotation(options.annotation)
    layout = arrange(matrix, table, annotation)
    naming, from_probes = _name_genes(layout, table, annotation, options.exact_genes)
    matrix, notes = layout.matrix, [*layout.matrix.notes, *naming.notes]

    symbols = naming.symbols
    real = from_probes or identifiers.gene_share(naming.genes, table) > 0.25
    # Rows that are about to be dropped are evidence too: without them, TPM would not sum to a million.
    evidence = Evidence.gather(matrix.values, matrix.columns, symbols, table, real)
    stated = matrix.unit or ("intensity" if from_probes else None)
    linear_format = matrix.summed_cells or matrix.unit not in (None, "intensity")
    log = settle_scale(matrix, layout.ids, evidence, options.log or ("none" if linear_format else None))
    offset = _offset(evidence, log, options.unit or stated)
    if log != "none":
        evidence = evidence.unlogged(BASES[log], offset)
    unit, unit_note = _settle_unit(matrix, evidence, options.unit, stated)
    values = matrix.values
    if log != "none":
        np.power(BASES[log], values, out=values)
        if unit == "intensity":
            offset = 0.0
        values -= offset
        np.maximum(values, 0, out=values)  # a rounded logarithm may fall just below the offset
        given = "Read as" if options.log else "Inferred"
        notes.append(f"{given} {LOG_NAMES[log]}{f'(x + {offset:g})' if offset else ''} values, and made them linear.")
    notes += filter(None, [unit_note])
    if unit != "intensity":
        _require_no_negatives(matrix, layout.ids, unit)

    named = np.array([bool(gene) for gene in naming.genes])
    if not named.any():
        raise InputError(f"{matrix.name} has no row that names a gene.")
    values, genes = keep_rows(values, named), pd.Index(list(compress(naming.genes, named)), name="gene")
    duplicates = genes[genes.duplicated()].unique().tolist()
    if duplicates and (unit not in (None, "intensity") or (unit is None and evidence.has_zeros)):
        values, genes = sum_duplicates(values, genes)
        notes.append(f"Summed the rows of duplicate genes: {listing(duplicates, 3)}.")
    elif duplicates:
        notes.append(f"The protocol combines the rows of duplicate genes as probes: {listing(duplicates, 3)}.")
    lengths = _lengths(naming.genes, symbols, table) if unit in COUNTED_UNITS else None
    if lengths is not None and (lacking := len(genes) - len(lengths)):
        notes.append(f"Genes of unknown length ({lacking:,}) are left out wherever {unit} become TPM.")
    if lengths is not None and options.exact_genes and not options.gene_table and not are_human_genes(genes.tolist()):
        notes.append("Gene lengths are those of the human genes with the same symbols.")
    expression = Expression(
        pd.DataFrame(values, index=genes.rename("gene"), columns=pd.Index(matrix.columns), copy=False),
        unit,
        samples=matrix.samples,
        platform=matrix.platform,
        lengths=lengths,
        notes=tuple(notes),
    )
    return ReadTable(expression, format_name, layout.transposed, len(layout.ids), naming.kinds, log, offset, duplicates)


def _name_genes(layout: Layout, table: GeneTable, annotation: pd.Series | None, exact: bool) -> tuple[Naming, bool]:
    """The rows' names, and whether the rows are an array's probes."""
    name, ids, notes = layout.matrix.name, layout.ids, []
    from_probes = share_like(ids, PROBE) > 0.5
    if annotation is not None:
        are_genes = identifiers.gene_share(ids, table) > 0.6
        if are_genes and pd.Index(ids).str.upper().isin(annotation.index).mean() < 0.2:
            notes.append("The annotation was not needed, since the rows already name genes.")
        else:
            from_probes |= share_like(ids, NUMBERED) > 0.9 and not are_genes
            ids, note = identifiers.annotate(name, ids, annotation)
            notes.append(note)
    if exact:
        naming = Naming(ids, table.resolve(ids), {"as typed": sum(map(bool, ids))}, ())
    else:
        naming = identifiers.resolve(name, ids, table, layout.matrix.platform)
    return replace(naming, notes=(*notes, *naming.notes)), from_probes


def _offset(evidence: Evidence, log: Log, unit: Unit | None) -> float:
    """What was added before taking logarithms. Sequencing that shows no other offset is taken to have had 1."""
    if log == "none" or unit == "intensity" or not evidence.present.size:
        return 0.0
    if proven := proven_base(evidence):
        return proven[1]
    return likely_offset(evidence, BASES[log]) or float(unit is not None and evidence.present[0] >= 0)


def _settle_unit(
    matrix: Matrix, linear: Evidence, declared: Unit | None, stated: Unit | None
) -> tuple[Unit | None, str]:
    """The unit, and a note. `stated` is the unit that the format or the ids imply."""
    if declared:
        if stated == "counts" and declared not in ("counts", "umi"):
            raise InputError(f"{matrix.name} holds counts, not {declared}. Leave out ", Option("unit"), ".")
        return declared, check_declared(matrix.name, linear, declared)
    if stated:
        return stated, f"Inferred the unit {stated} from the {'file format' if matrix.unit else 'probe ids'}."
    unit, reason = infer_unit(linear, matrix.summed_cells)
    if unit:
        return unit, f"Inferred the unit {unit}: {reason}."
    return None, f"The unit is not known: {reason}. The weighted method does not need it."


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


def _lengths(genes: list[str], symbols: list[str | None], table: GeneTable) -> pd.Series | None:
    """By the rows' own names. None if so few have one that converting would discard the table."""
    lengths = pd.Series(table.lengths_of(symbols), index=pd.Index(genes, name="gene"), name="length")
    lengths = lengths[~lengths.index.duplicated()]
    return lengths.dropna() if lengths.count() > 0.25 * len(lengths) else None

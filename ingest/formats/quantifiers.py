"""What analysis tools write: quantifiers' files, each of a sample or a few, and GenePattern's GCT."""

import re
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import chain, islice

import numpy as np
import pandas as pd

from cellbasis.core.messages import InputError, Note, Option, Weight, listing
from cellbasis.core.options import Unit
from cellbasis.ingest.options import ReadOptions
from cellbasis.ingest.reading.identifiers import SUMMARY_ROW
from cellbasis.ingest.text.files import BYTE_ORDER_MARKS, File
from cellbasis.ingest.text.matrix import Matrix, parse_grid, raw_text
from cellbasis.ingest.text.rows import find_grid, grid_below, names_identifiers, plain_name, read_records

ASSEMBLED_ID = re.compile(r"(M?STRG|CUFF)\.\d+|XLOC_\d+")
STAR_COUNTS = ["unstranded", "forward-strand", "reverse-strand"]
STRANDED = 0.75
"""The share of reads on one strand above which a library is stranded. Unstranded ones give a half."""
DELIMITER = re.compile(r"[\t,;]")
PAIR = re.compile(r'"?[^\t,;"]+"?[\t,;](\d[\d.eE+-]*|"\d[\d.,]*")')
ENDS_IN_COUNT = re.compile(r'"?[^\t,;"]+"?[\t,;](.*[\t,;])?"?\d+(\.\d+)?"?')
CLOSING_ROW = re.compile(r"""["']?_*alignment_not_unique"?([\t,;](?:""|[\t,;])*)""")
"""htseq-count's last row, up to the first count. Each further attribute leaves an empty cell there."""


@dataclass(frozen=True)
class Quantifier:
    """
    Attributes:
        endings: How the tool ends the names of its files, the preferred kind of file first.
        omits_genes: Whether it leaves out genes with no reads, so that its files differ in length.
    """

    name: str
    recognises: Callable[[File], bool]
    read: Callable[[File, ReadOptions], Matrix]
    endings: tuple[str, ...]
    omits_genes: bool = False


def _with_measures(
    name: str, ids: tuple[str, ...], measures: dict[Unit, str], *endings: str, assembles: bool = False
) -> Quantifier:
    """A tool that writes one sample, with a column for each measure of it.

    Args:
        ids: The columns that may name the rows.
        measures: The column for each unit, the default first.
        assembles: Whether it makes up ids, each of which means another gene in each sample.
    """
    plain_ids = list(map(plain_name, ids))

    def recognises(file: File) -> bool:
        headers = ({plain_name(cell) for cell in DELIMITER.split(line, 20)} for line in file.first_lines[:8])
        return any(names >= set(map(plain_name, measures.values())) and plain_ids[0] in names for names in headers)

    def read(file: File, options: ReadOptions) -> Matrix:
        unit = options.unit or next(iter(measures))
        grid = find_grid(read_records(file), names_identifiers)
        names = [plain_name(name) for name in grid.names]
        column = measures.get("counts" if unit == "umi" else unit)
        if column is None or plain_name(column) not in names:
            raise InputError(f"{file.name} holds {listing(measures)}, not {unit}. Leave out ", Option("unit"), ".")
        textual = [at for at, name in enumerate(names) if name in plain_ids] or [0]
        matrix = parse_grid(grid, [names.index(plain_name(column))], textual)
        notes = (*file.notes, Note("measure", "Read the column {measure}.", Weight.DETAIL, measure=column))
        matrix = replace(matrix, columns=[""], unit=unit, genes_in_rows=True, notes=notes)
        return _by_gene_name(matrix) if assembles else matrix

    return Quantifier(name, recognises, read, endings, omits_genes=assembles)


def _by_gene_name(matrix: Matrix) -> Matrix:
    ids, names = matrix.labels[0][1], matrix.labels[-1][1]
    names = [gene if name in ("", "-", ".") else name for gene, name in zip(ids, names, strict=True)]
    ids = [name if ASSEMBLED_ID.fullmatch(gene) else gene for gene, name in zip(ids, names, strict=True)]
    return replace(matrix, labels=[("Gene ID", ids), ("Gene Name", names)])


def _is_star(file: File) -> bool:
    return bool(file.first_lines) and file.first_lines[0].lstrip('"').startswith("N_unmapped")


def _read_star(file: File, options: ReadOptions) -> Matrix:
    """One sample, counted as unstranded and for each strand."""
    matrix = parse_grid(grid_below(read_records(file), ["gene", *STAR_COUNTS]), [1, 2, 3], [0])
    genes = [not SUMMARY_ROW.fullmatch(name) for name in matrix.labels[0][1]]
    strands = np.nansum(matrix.values[genes, 1:], axis=0)
    column = int(strands.argmax()) + 1 if strands.max() > STRANDED * strands.sum() else 0
    template = "Read the {strand} counts, going by how the reads divide between the strands."
    notes = (*file.notes, Note("strand", template, strand=STAR_COUNTS[column]))
    values = matrix.values[:, [column]]
    return replace(matrix, columns=[""], values=values, unit="counts", genes_in_rows=True, notes=notes)


def _is_feature_counts(file: File) -> bool:
    return any(line.startswith("Geneid\tChr\tStart\tEnd\tStrand\tLength\t") for line in file.first_lines[:2])


def _read_feature_counts(file: File, options: ReadOptions) -> Matrix:
    """Six columns about each gene, any further attributes, then a column for each BAM file."""
    raw = raw_text(find_grid(read_records(file), names_identifiers))
    counts = [at for at, name in enumerate(raw.names) if at > 5 and raw.numbers[:, at].any()]
    matrix = raw.parse([at for at in counts if not names_identifiers(raw.names[at])], [0])
    return replace(matrix, unit="counts", genes_in_rows=True, notes=file.notes)


def _is_htseq(file: File) -> bool:
    """With its closing rows, or any bare list of genes and numbers."""
    lines = file.first_lines[:50]
    is_bare_list = len(lines) >= 10 and all(map(PAIR.fullmatch, lines)) and not _has_header(file)
    return is_bare_list or _attribute_count(file) is not None


def _read_htseq(file: File, options: ReadOptions) -> Matrix:
    """A gene, any further attributes of it, and a count for each BAM file, mostly with no header."""
    attributes = _attribute_count(file)
    records = read_records(file)
    first_row = next(records.rows)
    cells = first_row[1].rstrip().split("\t")
    labels = ["gene", *(f"attribute {at + 1}" for at in range(attributes or 0))]
    names = cells[len(labels) :]
    if not _has_header(file):
        names = [""] * len(names)
        records = replace(records, rows=chain([first_row], records.rows))
    if not names:
        raise InputError(f"{file.name} has no count on line {first_row[0]}. Correct the line.")
    grid = grid_below(records, [*labels, *(name or "count" for name in names)])
    matrix = parse_grid(grid, list(range(len(labels), len(grid.names))), list(range(len(labels))))
    return replace(matrix, columns=names, unit=None if attributes is None else "counts", genes_in_rows=True)


def _has_header(file: File) -> bool:
    corner = DELIMITER.split(file.first_lines[0])[0].strip('"')
    start = file.head.lstrip(BYTE_ORDER_MARKS + b'\0"\r\n')
    return start.startswith((b"\t", b",", b";")) or names_identifiers(corner)


def _attribute_count(file: File) -> int | None:
    """None unless the file starts as htseq's do and ends with its closing rows."""
    lines = file.first_lines[:10]
    if len(lines) < 2 or not all(map(ENDS_IN_COUNT.fullmatch, lines[1:])):
        return None
    if _has_header(file):
        # A header over many samples makes an ordinary table, which needs no look at its end.
        if len(DELIMITER.split(lines[0])) > 1 and not file.head.startswith((b"\t\t", b",,")):
            return None
    elif not ENDS_IN_COUNT.fullmatch(lines[0]) or len({len(DELIMITER.split(line)) for line in lines[:2]}) > 1:
        return None
    last_lines = deque((line for _, line in file.lines() if line.strip("\t,; ")), maxlen=10)
    closing = next(filter(None, map(CLOSING_ROW.match, last_lines)), None)
    return None if closing is None else len(DELIMITER.findall(closing[1])) - 1


def is_gct(file: File) -> bool:
    return bool(file.first_lines and re.fullmatch(r'"?#1\.[23]"?[\s,;]*', file.first_lines[0]))


def read_gct(file: File, options: ReadOptions) -> Matrix:
    """Versions 1.2 and 1.3."""
    records = read_records(file)
    top = [text for _, text in islice(records.rows, 3)]
    sizes = [int(size) for size in re.findall(r"\d{1,9}", top[1])] if len(top) == 3 else []
    if len(sizes) not in (2, 4):
        raise InputError(f"{file.name} lacks the sizes and header that follow a GCT file's version. It is truncated.")
    rows, columns, row_fields, column_fields = sizes if len(sizes) == 4 else (*sizes, 1, 0)
    names = [cell.strip() for cell in top[2].rstrip().split("\t")]
    described = [text.split("\t") for _, text in islice(records.rows, column_fields)]
    first = 1 + row_fields
    matrix = parse_grid(grid_below(records, names), list(range(first, len(names))), list(range(min(first, len(names)))))
    if matrix.values.shape != (rows, columns):
        raise InputError(
            f"{file.name} declares {rows:,} rows and {columns:,} samples, but holds {len(matrix.values):,} and "
            f"{len(matrix.columns):,}. It is truncated, or its second line needs correcting."
        )
    fields = {cells[0]: list(islice(chain(cells[first:], [""] * columns), columns)) for cells in described}
    return replace(matrix, samples=pd.DataFrame(fields, index=matrix.columns), genes_in_rows=True)


HTSEQ = Quantifier(
    "htseq-count", _is_htseq, _read_htseq, ("htseq-counts.txt", "htseq.counts", "htseq.txt", "counts.txt", ".counts")
)
QUANTIFIERS = [
    _with_measures("kallisto", ("target_id",), {"tpm": "tpm", "counts": "est_counts"}, "abundance.tsv"),
    _with_measures("salmon", ("Name",), {"tpm": "TPM", "counts": "NumReads"}, "quant.genes.sf", "quant.sf", ".sf"),
    _with_measures(
        "RSEM",
        ("gene_id", "transcript_id"),
        {"tpm": "TPM", "counts": "expected_count", "fpkm": "FPKM"},
        *("genes.results", "isoforms.results"),
    ),
    _with_measures(
        "GDC gene counts",
        ("gene_id",),
        {"tpm": "tpm_unstranded", "counts": "unstranded", "fpkm": "fpkm_unstranded"},
        "rna_seq.augmented_star_gene_counts.tsv",
    ),
    _with_measures(
        "StringTie",
        ("Gene ID", "Gene Name"),
        {"tpm": "TPM", "fpkm": "FPKM"},
        *("gene_abund.tab", "gene.abundance.txt", "gene_abundances.tsv"),
        assembles=True,
    ),
    _with_measures(
        "Cufflinks",
        ("tracking_id", "gene_short_name"),
        {"fpkm": "FPKM"},
        *("genes.fpkm_tracking", "isoforms.fpkm_tracking"),
        assembles=True,
    ),
    Quantifier("STAR", _is_star, _read_star, ("ReadsPerGene.out.tab",)),
    Quantifier("featureCounts", _is_feature_counts, _read_feature_counts, ("featureCounts.txt",)),
    HTSEQ,
]

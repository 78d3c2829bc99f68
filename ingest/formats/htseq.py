"""htseq-count's output: a gene and its count on each line, with no header."""

import re
from dataclasses import replace

from cellbasis.ingest.formats.format import ExpressionFormat
from cellbasis.ingest.options import ReadOptions
from cellbasis.ingest.text.files import File
from cellbasis.ingest.text.header import grid_below, names_identifiers
from cellbasis.ingest.text.numeric_table import Matrix, matrix_from_grid
from cellbasis.ingest.text.rows import read_records

ROW = re.compile(r'"?[^\t,;"]+"?[\t,;](\d[\d.eE+-]*|"\d[\d.,]*")')


def recognises(file: File) -> bool:
    lines = file.first_lines[:50]
    rows = [ROW.fullmatch(line) for line in lines]
    return len(rows) >= 10 and all(rows) and not names_identifiers(re.split(r"[\t,;]", lines[0])[0])


def read(file: File, options: ReadOptions) -> Matrix:
    records = read_records(file)
    matrix = matrix_from_grid(records, grid_below(records, ["gene", "count"]), [1])
    # Without htseq's closing rows, this is any list of genes and numbers.
    is_htseq = matrix.labels[0][1][-1].endswith("alignment_not_unique")
    return replace(matrix, columns=[""], unit="counts" if is_htseq else None, genes_in_rows=True)


FORMAT = ExpressionFormat(
    "htseq-count", recognises, read, ("htseq-counts.txt", "htseq.counts", "htseq.txt", "counts.txt", ".counts")
)

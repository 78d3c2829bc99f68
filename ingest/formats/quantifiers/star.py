"""STAR's ReadsPerGene.out.tab: one sample, counted as unstranded and for each strand."""

from dataclasses import replace

import numpy as np

from cellbasis.ingest.formats.format import ExpressionFormat
from cellbasis.ingest.options import ReadOptions
from cellbasis.ingest.reading.identifiers import SUMMARY_ROW
from cellbasis.ingest.text.files import File
from cellbasis.ingest.text.header import grid_below
from cellbasis.ingest.text.numeric_table import Matrix, matrix_from_grid
from cellbasis.ingest.text.rows import read_records

COUNTS = ["unstranded", "forward-strand", "reverse-strand"]
STRANDED = 0.75
"""The share of reads on one strand above which a library is stranded. Unstranded ones give a half."""


def recognises(file: File) -> bool:
    return bool(file.first_lines) and file.first_lines[0].lstrip('"').startswith("N_unmapped")


def read(file: File, options: ReadOptions) -> Matrix:
    records = read_records(file)
    matrix = matrix_from_grid(records, grid_below(records, ["gene", *COUNTS]), [1, 2, 3])
    genes = [not SUMMARY_ROW.fullmatch(name) for name in matrix.labels[0][1]]
    strands = np.nansum(matrix.values[genes, 1:], axis=0)
    column = int(strands.argmax()) + 1 if strands.max() > STRANDED * strands.sum() else 0
    notes = (
        *file.notes,
        f"Read the {COUNTS[column]} counts, going by how the reads divide between the strands.",
    )
    values = matrix.values[:, [column]]
    return replace(matrix, columns=[""], values=values, unit="counts", genes_in_rows=True, notes=notes)


FORMAT = ExpressionFormat("STAR", recognises, read, ("ReadsPerGene.out.tab",))

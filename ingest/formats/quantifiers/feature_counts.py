"""featureCounts' output: five columns about each gene, then a column per BAM file."""

from dataclasses import replace

from cellbasis.ingest.formats.format import ExpressionFormat
from cellbasis.ingest.options import ReadOptions
from cellbasis.ingest.text.files import File
from cellbasis.ingest.text.numeric_table import Matrix, matrix_from_records
from cellbasis.ingest.text.rows import read_records


def recognises(file: File) -> bool:
    return any(line.startswith("Geneid\tChr\tStart\tEnd\tStrand\tLength\t") for line in file.first_lines[:2]) or (
        file.head.startswith(b"# Program:featureCounts")
    )


def read(file: File, options: ReadOptions) -> Matrix:
    return replace(matrix_from_records(read_records(file)), unit="counts", genes_in_rows=True, notes=file.notes)


FORMAT = ExpressionFormat("featureCounts", recognises, read, ("featureCounts.txt",))

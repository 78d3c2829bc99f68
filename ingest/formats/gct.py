"""GCT 1.2 and 1.3, as GenePattern and GTEx write them."""

import re
from dataclasses import replace
from itertools import chain, islice

import pandas as pd

from cellbasis.core.errors import InputError
from cellbasis.ingest.options import ReadOptions
from cellbasis.ingest.text.files import File
from cellbasis.ingest.text.header import grid_below
from cellbasis.ingest.text.matrix import Matrix, parse_grid
from cellbasis.ingest.text.rows import read_records


def recognises(file: File) -> bool:
    return bool(file.first_lines and re.fullmatch(r'"?#1\.[23]"?[\s,;]*', file.first_lines[0]))


def read(file: File, options: ReadOptions) -> Matrix:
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

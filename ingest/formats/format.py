"""What a file format provides."""

from collections.abc import Callable
from dataclasses import dataclass

import pandas as pd

from cellbasis.ingest.options import ReadOptions
from cellbasis.ingest.text.files import File
from cellbasis.ingest.text.numeric_table import Matrix
from cellbasis.ingest.text.rows import Records


@dataclass(frozen=True)
class TableFormat:
    """A format that can hold any table: expression, a sample sheet or an annotation."""

    name: str
    recognises: Callable[[File], bool]
    read: Callable[[File], Records | pd.DataFrame]


@dataclass(frozen=True)
class ExpressionFormat:
    """A format that holds only expression.

    Attributes:
        endings: For a tool that writes a file per sample, how it ends their names. A folder of them can be read.
        omits_genes: Whether that tool leaves out genes with no reads, so that its files differ in length.
    """

    name: str
    recognises: Callable[[File], bool]
    read: Callable[[File, ReadOptions], Matrix]
    endings: tuple[str, ...] = ()
    omits_genes: bool = False

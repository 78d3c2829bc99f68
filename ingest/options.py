"""What a user can declare about a table."""

from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Annotated, TypeAlias, TypedDict, get_args

import pandas as pd

from cellbasis.core.errors import InputError, listing
from cellbasis.core.keywords import Meaning
from cellbasis.core.options import Log, Unit

Source: TypeAlias = str | PathLike[str] | pd.DataFrame
"""A file, a folder or a DataFrame. Expression can also come as AnnData."""


class ReadKeywords(TypedDict, total=False):
    """How to read expression. A unit or scale that is left out is inferred where the data leaves no doubt."""

    unit: Annotated[Unit | None, Meaning("What the values are. Default: inferred.", "Unit")]
    log: Annotated[Log | None, Meaning("The base of log values. Default: inferred.", "Log scale")]
    annotation: Annotated[
        Source | None,
        Meaning("Genes of probes or transcripts: a table or a GEO platform file.", "Probe annotation", is_file=True),
    ]
    exact_genes: Annotated[
        bool, Meaning("Match genes as typed, with no case or alias mapping.", "Match genes as typed", False)
    ]
    gene_table: Annotated[Source | None, Meaning("Your own gene names or lengths.", "Gene table", is_file=True)]
    sum_by: Annotated[
        Sequence[str],
        Meaning("Columns of an h5ad file; cells that share their values become one sample.", "Sum by", ()),
    ]


@dataclass(frozen=True)
class ReadOptions:
    """`ReadKeywords`, checked and with their defaults."""

    unit: Unit | None = None
    log: Log | None = None
    annotation: Source | None = None
    exact_genes: bool = False
    gene_table: Source | None = None
    sum_by: Sequence[str] = ()

    def __post_init__(self) -> None:
        for option, choices in (("unit", get_args(Unit)), ("log", get_args(Log))):
            if (given := getattr(self, option)) is not None:
                if (choice := str(given).lower()) not in choices:
                    raise InputError(f"There is no {option} {given!r}. Choose from {listing(choices, len(choices))}.")
                object.__setattr__(self, option, choice)

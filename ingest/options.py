"""What a user can declare about a table."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Annotated, TypeAlias, TypedDict, get_args

import pandas as pd

from cellbasis.core.keywords import Meaning
from cellbasis.core.messages import InputError, Message, Option, listing
from cellbasis.core.options import Log, SpeciesName, Unit

Source: TypeAlias = str | PathLike[str] | pd.DataFrame
"""A file, a folder or a DataFrame. Expression can also come as AnnData."""

OTHER_SPECIES_CURE = Message("To match them as typed, with a basis of that species, give ", Option("exact_genes"), ".")


class ReadKeywords(TypedDict, total=False):
    """How to read expression. A unit or scale that is left out is inferred where the data leaves no doubt."""

    unit: Annotated[Unit | None, Meaning("What the values are. Default: inferred.", "Unit")]
    log: Annotated[Log | None, Meaning("The base of log values. Default: inferred.", "Log scale")]
    annotation: Annotated[
        Source | None,
        Meaning("Genes of probes or transcripts: a table or a GEO platform file.", "Probe annotation"),
    ]
    exact_genes: Annotated[
        bool, Meaning("Match genes as typed, with no case or alias mapping.", "Match genes as typed", False)
    ]
    species: Annotated[
        SpeciesName | None,
        Meaning("Turn another species' genes into this one's, by orthologs. Default: keep the table's own.", "Species"),
    ]
    gene_table: Annotated[Source | None, Meaning("Your own gene names or lengths.", "Gene table")]
    sum_by: Annotated[
        Sequence[str],
        Meaning("Columns that describe single cells; those that share their values become one sample.", "Sum by", ()),
    ]
    table_name: Annotated[
        str | None, Meaning("Which of a file's tables: an R object or assay, a sheet or a layer.", "Table in the file")
    ]


@dataclass(frozen=True)
class ReadOptions:
    """`ReadKeywords`, checked and with their defaults.

    Attributes:
        samples: A sheet of the samples, or of single cells.
        read_labels: Gives that sheet to the formats, which cannot import what reads sheets through them.
    """

    unit: Unit | None = None
    log: Log | None = None
    annotation: Source | None = None
    exact_genes: bool = False
    gene_table: Source | None = None
    sum_by: Sequence[str] = ()
    table_name: str | None = None
    species: SpeciesName | None = None
    samples: Source | None = None
    read_labels: Callable[[], pd.DataFrame] = pd.DataFrame

    def __post_init__(self) -> None:
        for option, choices in (("unit", get_args(Unit)), ("log", get_args(Log)), ("species", get_args(SpeciesName))):
            if (given := getattr(self, option)) is not None:
                if (choice := str(given).lower()) not in choices:
                    raise InputError(f"There is no {option} {given!r}. Choose from {listing(choices, len(choices))}.")
                object.__setattr__(self, option, choice)

    def refuse(self, reason: str, *names: str) -> None:
        """Raise if any of these options was given. `reason` says why it has nothing to act on."""
        if given := next(filter(self._asks_for, names), None):
            raise InputError(f"{reason}, so ", Option(given), " does not apply. Leave it out.")

    def refuse_reading(self, name: str) -> None:
        """For values that have been read before, such as a stored cohort's."""
        self.refuse(f"{name} has been read already", "log", "annotation", "sum_by", "table_name")

    def _asks_for(self, option: str) -> bool:
        """A DataFrame has no truth value, and to call values linear asks for nothing."""
        value = None if option == "log" and self.log == "none" else getattr(self, option)
        return bool(value) if isinstance(value, bool | Sequence) else value is not None

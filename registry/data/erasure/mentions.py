"""Taking erased names out of text and tables, without harm to others who happen to share them."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import or_
from typing import Any

from cellbasis.core.documents import Document
from cellbasis.core.donors import donor_column
from cellbasis.core.messages import Message
from cellbasis.core.notes import Note, as_note

ERASED = "[erased]"
SHORTEST_DISTINCTIVE = 4
SCOPE_COLUMNS = ("run_id", "run", "cohort", "dataset")
VOCABULARY_COLUMNS = ("gene", "cell_type", "basis", "method", "protocol")


@dataclass(frozen=True)
class ErasedNames:
    """Kept apart, because the sample 2 need not be from the donor 2."""

    samples: frozenset[str] = frozenset()
    donors: frozenset[str] = frozenset()

    def __or__(self, other: "ErasedNames") -> "ErasedNames":
        return ErasedNames(self.samples | other.samples, self.donors | other.donors)


@dataclass(frozen=True, eq=False)
class Mentions:
    """
    Attributes:
        names: Every erased sample, donor and accession.
        distinctive: Those that can mean nothing else anywhere in the store. The others are only looked for in records
            that are `related` to the erasure.
        by_scope: The names erased from each dataset, cohort and run that a table's row may say it is about.
        survivors: Names that stay. One that contains an erased name is left whole.
    """

    names: Collection[str]
    distinctive: Collection[str]
    by_scope: Mapping[object, ErasedNames]
    survivors: Collection[str]
    donor_header: str | None

    def text(self, text: str, related: bool) -> str:
        pattern = self._related if related else self._anywhere
        return pattern.sub(lambda found: found["survivor"] or ERASED, text)

    def data(self, text: str) -> str:
        """For cells, names and settings, which a chance match would corrupt: `2021` or `Control` is left alone."""
        return self._in_data.sub(lambda found: found["survivor"] or ERASED, text)

    def notes(self, notes: Iterable[str], related: bool) -> list[str]:
        return [self._field(as_note(note), related) for note in notes]

    def _field(self, value: Any, related: bool) -> Any:
        match value:
            case Note():
                return value.replace_fields(**{name: self._field(part, related) for name, part in value.fields.items()})
            case Message():
                return Message(*(self._field(part, related) for part in value.parts))
            case list():
                return [self._field(part, related) for part in value]
            case str():
                return self.text(value, related)
        return value

    def occur_in(self, value: Any) -> bool:
        """Whether any text, however deep in a JSON value, could be about an erased sample."""
        if isinstance(value, dict):
            return self.occur_in([*value, *value.values()])
        if isinstance(value, list):
            return any(map(self.occur_in, value))
        return isinstance(value, str) and (value in self.names or self.text(value, True) != value)

    def table(self, table: Document, related: bool) -> Document:
        """Without the rows and columns that are about an erased sample or donor."""
        header = [table["index_name"], *table["columns"]]
        donors = donor_column(map(str, header), self.donor_header)
        kept = [place for place, column in enumerate(header) if not place or column not in self.distinctive]
        rows = []
        for index, cells in zip(table["index"], table["data"], strict=True):
            row = dict(zip(header, [index, *cells], strict=True))
            erased = self._erased_in(row) if related else ErasedNames()
            is_donors = donors is not None and (row[donors] in erased.donors or row[donors] in self.distinctive)
            if "sample" not in row:
                is_theirs = is_donors
            else:
                is_theirs = row["sample"] in erased.samples or row["sample"] in self.distinctive
            if is_donors:  # if the row stays, a sheet that has since been corrected gave it this donor
                row[donors] = ERASED
            if not is_theirs:
                rows.append([self._cell(header[place], row[header[place]]) for place in kept])
        return table | {
            "index": [row[0] for row in rows],
            "columns": [header[place] for place in kept[1:]],
            "floats": [table["floats"][place - 1] for place in kept[1:]],
            "data": [row[1:] for row in rows],
        }

    def _erased_in(self, row: Mapping[Any, Any]) -> ErasedNames:
        scopes = [row[column] for column in SCOPE_COLUMNS if row.get(column) in self.by_scope]
        return self.by_scope[scopes[0]] if scopes else self._erased_anywhere

    @cached_property
    def _erased_anywhere(self) -> ErasedNames:
        return reduce(or_, self.by_scope.values(), ErasedNames())

    def _cell(self, column: object, cell: Any) -> Any:
        return self.data(cell) if isinstance(cell, str) and column not in VOCABULARY_COLUMNS else cell

    @cached_property
    def _anywhere(self) -> re.Pattern[str]:
        return self._pattern(self.distinctive)

    @cached_property
    def _in_data(self) -> re.Pattern[str]:
        worded = [name for name in self.distinctive if any(map(str.isalpha, name))]
        donors = self._erased_anywhere.donors
        return self._pattern([name for name in worded if name in donors or any(map(str.isdigit, name))])

    @cached_property
    def _related(self) -> re.Pattern[str]:
        return self._pattern(self.names)

    def _pattern(self, names: Collection[str]) -> re.Pattern[str]:
        longer = [other for other in self.survivors if any(name in other and name != other for name in names)]
        survivors = "|".join(map(re.escape, sorted(longer, key=len, reverse=True))) or "(?!)"
        erased = "|".join(map(self._spellings, sorted(names, key=len, reverse=True))) or "(?!)"
        return re.compile(rf"(?<![^\W_])(?:(?P<survivor>{survivors})|{erased})(?![^\W_])")

    def _spellings(self, name: str) -> str:
        """Notes quote a sheet's spelling, as R's `X17.002` for `17-002`. A short number is a name only in quotes."""
        if name in self.distinctive and name.isdecimal():
            return rf"(?<!\d[.,])[Xx]?{name}(?![.,]\d)"
        if name in self.distinctive:
            return "(?i:x?" + r"[\W_]".join(map(re.escape, re.split(r"[\W_]", name))) + ")"
        return f"(?<='){name}(?=')" if name.isdecimal() else re.escape(name)

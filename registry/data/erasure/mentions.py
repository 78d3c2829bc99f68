"""Taking erased names out of notes, tables and text. A name is a person's only where it identifies them."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from cellbasis.core.documents import Document
from cellbasis.core.donors import donor_column
from cellbasis.core.messages import Message, Note, Option, Verb, as_note

ERASED = "[erased]"
ALL = "all"
SHORTEST_CODE = 4
PERSON_FIELDS = ("sample", "samples", "donor", "donors")
SCOPE_COLUMNS = ("run_id", "run", "cohort", "dataset")
VOCABULARY_COLUMNS = ("gene", "cell_type", "basis", "method", "protocol")


def is_word(name: str) -> bool:
    """Whether it can be told apart in running text, as `3` and `A` cannot."""
    return len(name) >= (SHORTEST_CODE if name.isdecimal() else 2)


def texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for part in value.items() if isinstance(value, dict) else value:
            yield from texts_in(part)


class Names:
    """Finds some names in text. A longer name that holds one of them, and is `staying`, is left whole."""

    def __init__(self, names: Collection[str], staying: Iterable[str] = (), *, any_case: bool = False) -> None:
        spellings = "|".join(_spellings(name, any_case) for name in sorted(names, key=len, reverse=True)) or "(?!)"
        found = re.compile(spellings)
        longer = [other for other in staying if found.search(other) and other not in names]
        kept = "|".join(map(re.escape, sorted(longer, key=len, reverse=True))) or "(?!)"
        self._pattern = re.compile(rf"(?<![^\W_])(?:(?P<kept>{re.escape(ERASED)}|{kept})|{spellings})(?![^\W_])")

    def without(self, text: str) -> str:
        return self._pattern.sub(lambda found: found["kept"] or ERASED, text)


def _spellings(name: str, any_case: bool) -> str:
    """A sheet may spell `17-002` as R does, `X17.002`."""
    if not is_word(name):
        return rf"\A{re.escape(name)}\Z"
    if name.isdecimal():
        return rf"(?<!\d[.,])[Xx]?{name}(?![.,]\d)"
    if len(name) >= SHORTEST_CODE and any(map(str.isdigit, name)):
        return "(?i:x?" + r"[\W_]".join(map(re.escape, re.split(r"[\W_]", name))) + ")"
    return f"(?i:{re.escape(name)})" if any_case else re.escape(name)


@dataclass
class People:
    """Kept apart, because the sample 2 need not be from the donor 2."""

    samples: set[str] = field(default_factory=set)
    donors: set[str] = field(default_factory=set)


@dataclass(frozen=True)
class Subject:
    """The record that some text is in. It is `related` if it is about a dataset, cohort or run that loses samples."""

    kind: str
    name: str
    related: bool = False


@dataclass(eq=False)
class Mentions:
    """
    Attributes:
        names: Every erased sample, donor and accession.
        shared: Those that also mean something else where they are erased, such as a plate, a group or a cell type.
        namesakes: Those that somebody who stays also has.
        staying, titles: The names of the people, and of the records, that stay.
        by_scope: Who is erased from each dataset, cohort and run that a table's row may say it is about. None is any.
        also: Where the user wants the other matches erased too: values of `where`, or `all`.
        left: The matches that stay, in order: the record's kind, its name, and `where` in it they are.
    """

    names: set[str]
    shared: set[str] = field(default_factory=set)
    namesakes: set[str] = field(default_factory=set)
    staying: Collection[str] = ()
    titles: Collection[str] = ()
    by_scope: Mapping[object, People] = field(default_factory=dict)
    donor_header: str | None = None
    also: Collection[str] = ()
    left: dict[tuple[str, str, str], None] = field(default_factory=dict)

    def match(self, text: str, subject: Subject, where: str) -> str:
        """Text that is somebody else's, or nobody's. A name in it is listed, and stays unless the user says not."""
        cleaned = (self._near if subject.related else self._far).without(text)
        return cleaned if cleaned != text and self._takes(subject, where) else text

    def prose(self, text: str, subject: Subject, where: str) -> str:
        """Text about the subject, where a name that means nothing else there is the person's."""
        return self.match(self.sure.without(text) if subject.related else text, subject, where)

    def notes(self, notes: Iterable[str], subject: Subject, where: str = "notes") -> tuple[Note, ...]:
        return tuple(self.value(as_note(note), subject, where) for note in notes)

    def value(self, value: Any, subject: Subject, where: str, field_name: str = "") -> Any:
        """A note, a cure or a JSON value. A note's template is our own, and stays as it is."""

        def each(part: Any, name: str = field_name) -> Any:
            return self.value(part, subject, where, name)

        theirs = self.names if subject.related else self._only_theirs
        match value:
            case Note():
                return value.replace_fields(**{name: each(part, name) for name, part in value.fields.items()})
            case Message():
                return Message(*map(each, value.parts))
            case Verb():
                return replace(value, arguments=each(value.arguments), options=each(value.options))
            case Option():
                return replace(value, value=each(value.value))
            case dict():
                return {each(name): each(part) for name, part in value.items()}
            case list() | tuple():
                return type(value)(map(each, value))
            case str() if field_name in PERSON_FIELDS:
                return ERASED if value in theirs else value
            case str():
                if field_name == "text":  # before format 0005, the log put samples in quotes
                    value = re.sub(r"(?<=')[^']+(?=')", lambda found: ERASED if found[0] in theirs else found[0], value)
                return self.prose(value, subject, where)
        return value

    def table(self, table: Document, subject: Subject) -> Document:
        """Without the rows and columns that are about an erased sample or donor."""
        header = [table["index_name"], *table["columns"]]
        donors = donor_column(map(str, header), self.donor_header)
        kept = [0, *(place for place in range(1, len(header)) if not self._is_their_column(header[place], subject))]
        rows = []
        for index, cells in zip(table["index"], table["data"], strict=True):
            row = dict(zip(header, [index, *cells], strict=True))
            scopes = [row[column] for column in SCOPE_COLUMNS if row.get(column) and row[column] in self.by_scope]
            erased = self.by_scope[scopes[0] if scopes else None]
            is_donors = donors is not None and row[donors] in erased.donors
            is_theirs = row["sample"] in erased.samples if "sample" in row else is_donors
            if is_theirs and (subject.related or self._takes(subject, "rows")):
                continue
            cleaned = []
            for column, cell in zip(header, [index, *cells], strict=True):
                if column == donors and is_donors and subject.related:  # by a sheet that has since been corrected
                    cell = ERASED
                elif isinstance(cell, str) and column not in ("sample", donors or "sample", *VOCABULARY_COLUMNS):
                    clean = self.prose if any(word in str(column) for word in PERSON_FIELDS) else self.match
                    cell = clean(cell, subject, str(column or "rows"))
                cleaned.append(cell)
            rows.append([cleaned[place] for place in kept])
        return table | {
            "index": [row[0] for row in rows],
            "columns": [header[place] for place in kept[1:]],
            "floats": [table["floats"][place - 1] for place in kept[1:]],
            "data": [row[1:] for row in rows],
        }

    def occur_in(self, value: Any) -> bool:
        """Whether any text, however deep in a JSON value, could be about an erased sample."""
        return any(self._near.without(text) != text for text in set(texts_in(value)))

    @cached_property
    def sure(self) -> Names:
        return Names(self.names - self.shared, [*self.staying, *self.titles])

    @cached_property
    def _near(self) -> Names:
        return Names(self.names, [*self.staying, *self.titles], any_case=True)

    @cached_property
    def _far(self) -> Names:
        return Names(set(filter(is_word, self.names)), [*self.staying, *self.titles], any_case=True)

    @cached_property
    def _only_theirs(self) -> set[str]:
        return self.names - self.namesakes

    def _is_their_column(self, column: object, subject: Subject) -> bool:
        is_named = column in self.by_scope[None].samples - self.shared
        return is_named and (subject.related or self._takes(subject, "columns"))

    def _takes(self, subject: Subject, where: str) -> bool:
        if ALL in self.also or where in self.also:
            return True
        self.left[subject.kind, subject.name, where] = None
        return False

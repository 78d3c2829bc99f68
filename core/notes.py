"""Notes are data: a kind, a weight and fields. Code asks for those, and never looks inside the sentence."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict
from enum import IntEnum
from string import Formatter
from typing import Any, Self

from cellbasis.core.errors import listing
from cellbasis.core.messages import Cure, Message, Option, Verb


class Weight(IntEnum):
    """How much a note matters. Front ends show the heaviest first, and fold details away."""

    DETAIL = 0
    """Housekeeping, such as which genes were renamed."""
    INFO = 1
    ANSWER = 2
    """The sentence that a result opens with."""
    WARNING = 3
    """To be read before any number."""
    GRAVE = 4
    """A warning that puts some of the numbers in question."""


class Note(Message):
    """Something noticed, assumed or found. As a string it is the sentence, with its cures worded for Python.

    The template is ours and the fields hold the data, so users' text belongs in a field. A field may be a JSON value,
    a cure or another message. `{names}` lists the first five of a list, `{names:12}` the first twelve, and
    `{count:is|are}` picks a word by a number or by a list's length.

    Example:
        >>> Note("set_aside", "{count:,} {count:sample was|samples were} set aside: {names}.", count=1, names=["a"])
    """

    kind: str
    template: str
    weight: Weight
    fields: dict[str, Any]

    def __new__(cls, kind: str, template: str, weight: Weight = Weight.INFO, /, **fields: Any) -> Self:
        fields = {name: _plain(value) for name, value in fields.items()}
        note = super().__new__(cls, *_filled(template, fields))
        note.kind, note.template, note.weight, note.fields = kind, template, weight, fields
        return note

    def __getnewargs_ex__(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return (self.kind, self.template, self.weight), self.fields

    def replace_fields(self, **fields: Any) -> "Note":
        return Note(self.kind, self.template, self.weight, **self.fields | fields)

    def to_document(self) -> dict[str, Any]:
        fields = {name: _stored(value) for name, value in self.fields.items()}
        return {"kind": self.kind, "weight": self.weight.name.lower(), "template": self.template, "fields": fields}


def as_note(text: str, weight: Weight = Weight.INFO) -> Note:
    """Text that has no kind of its own, such as an error's message or a note in a matrix file from elsewhere."""
    return text if isinstance(text, Note) else Note("text", "{text}", weight, text=text)


def by_weight(notes: Iterable[str]) -> list[Note]:
    """Each once, the heaviest first, and otherwise in the order given."""
    return sorted(map(as_note, dict.fromkeys(notes)), key=lambda note: -note.weight)


def of_kind(notes: Iterable[str], *kinds: str) -> list[Note]:
    return [note for note in notes if isinstance(note, Note) and note.kind in kinds]


def notes_to_document(notes: Iterable[str]) -> list[dict[str, Any]]:
    return [as_note(note).to_document() for note in notes]


def notes_from_document(documents: Iterable[dict[str, Any] | str]) -> tuple[Note, ...]:
    return tuple(as_note(restored(document)) for document in documents)


def _filled(template: str, fields: dict[str, Any]) -> Iterator[str | Cure]:
    for text, name, form, _ in Formatter().parse(template):
        yield text
        if name is None:
            continue
        value, form = fields[name], form or ""
        if "|" in form:
            yield form.split("|")[(len(value) if isinstance(value, list) else value) != 1]
        elif isinstance(value, list):
            yield listing(value, int(form or 5))
        else:
            yield value if isinstance(value, Message | Cure) else format(value, form)


def _plain(value: Any) -> Any:
    """NumPy's numbers and pandas' indexes as Python's."""
    if hasattr(value, "tolist"):
        return value.tolist()
    return [_plain(part) for part in value] if isinstance(value, Iterable) and not isinstance(value, str) else value


def _stored(value: Any) -> Any:
    match value:
        case Note():
            return value.to_document()
        case Message():
            return {"parts": [_stored(part) for part in value.parts]}
        case Option() | Verb():
            return asdict(value)
    return value


def restored(value: Any) -> Any:
    """A note, a message or a cure from its document."""
    match value:
        case {"kind": kind, "template": template, "weight": weight, "fields": fields}:
            fields = {name: restored(part) for name, part in fields.items()}
            return Note(kind, template, Weight[weight.upper()], **fields)
        case {"parts": parts}:
            return Message(*map(restored, parts))
        case {"words": words, "arguments": arguments, "options": options}:
            return Verb(words, tuple(arguments), tuple(map(restored, options)))
        case {"name": name, "value": given}:
            return Option(name, given)
    return value

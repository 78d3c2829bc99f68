"""What users are told: errors and notes. A cure is data, which each front end words in its own terms."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass, field
from enum import IntEnum
from string import Formatter
from typing import Any, Self


@dataclass(frozen=True)
class Option:
    """An option to give or change, by its keyword in Python, and the value to give it if that is known."""

    name: str
    value: str | None = None


@dataclass(frozen=True)
class Verb:
    """Something to do next, such as `Verb("basis rebuild", ("lab",))`. It is worded as a noun: "Update it with …"."""

    words: str
    arguments: tuple[str, ...] = ()
    options: tuple[Option, ...] = field(default=())


Cure = Option | Verb
Wording = Callable[[Cure], str]

FUNCTIONS = ("deconvolve", "inspect", "geo", "compare", "meta", "differential", "correct", "atlas", "evaluate")
"""Verbs that Python offers as `cellbasis.NAME`. The others belong to a store."""


def in_python(cure: Cure) -> str:
    if isinstance(cure, Option):
        return f"`{_keyword(cure)}`"
    words = [word.replace("-", "_") + "_" * (word == "import") for word in cure.words.split()]
    words[0] = "evaluations" if cure.words in ("evaluate list", "evaluate show") else words[0]
    owner = "cellbasis" if words[0] in FUNCTIONS else "Store" if words == ["init"] else "store"
    arguments = [*map(repr, cure.arguments), *map(_keyword, cure.options)]
    return f"`{owner}.{'.'.join(words)}({', '.join(arguments)})`"


def _keyword(option: Option) -> str:
    return option.name if option.value is None else f"{option.name}={option.value!r}"


class Message(str):
    """Text with cures among its parts. As a string it is worded for Python.

    Formatting it into another string, or storing it, fixes that wording. So join messages with `Message(a, b)`, and
    keep cures out of notes that are stored.
    """

    parts: tuple[str | Cure, ...]

    def __new__(cls, *parts: str | Cure) -> Self:
        flat = tuple(piece for part in parts for piece in (part.parts if isinstance(part, Message) else (part,)))
        message = super().__new__(cls, _joined(flat, in_python))
        message.parts = flat
        return message

    def __deepcopy__(self, memo: object) -> Self:
        """It never changes, and pandas copies a table's notes at every step."""
        return self

    @property
    def cures(self) -> tuple[Cure, ...]:
        return tuple(part for part in self.parts if not isinstance(part, str))


def worded(text: str, wording: Wording) -> str:
    """Any text as one front end says it."""
    return _joined(text.parts, wording) if isinstance(text, Message) else text


def _joined(parts: tuple[str | Cure, ...], wording: Wording) -> str:
    return "".join(part if isinstance(part, str) else wording(part) for part in parts)


class CellbasisError(Exception):
    """Base of every error that cellbasis raises on purpose. The command line exits 2 on them.

    Attributes:
        message: The cause and the cure. `str(error)` is the same text.
        cures: The options to give, or the verbs to call, that the message names.
    """

    def __init__(self, *parts: str | Cure) -> None:
        self.message = Message(*parts)
        self.cures = self.message.cures
        super().__init__(self.message)

    def __str__(self) -> str:
        return str.__str__(self.message)


class InputError(CellbasisError, ValueError):
    """A file, table or option cannot be used as given."""


class NotFoundError(CellbasisError, LookupError):
    """A name, version or id that the store does not hold."""


class ConflictError(CellbasisError):
    """The request is well formed, but what the store already holds forbids it."""


class StoreError(CellbasisError):
    """The store cannot be opened, read or written."""


class DownloadError(CellbasisError):
    """A download failed, or what arrived is not what was asked for."""


def listing(names: Iterable[object], most: int = 5) -> str:
    """The first few names, for a message."""
    every = [str(name) for name in names]
    rest = f" and {len(every) - most:,} more" if len(every) > most else ""
    return ", ".join(every[:most]) + rest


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
    """Something noticed, assumed or found. Code asks for its kind and fields, and never looks inside the sentence.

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

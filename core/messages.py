"""Messages whose cure is data, so that Python, the command line and the web app can each word it in their own terms."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Self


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

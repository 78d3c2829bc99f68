"""A typed function's parameters, as the command line, the HTTP API and the forms all need to know them."""

import inspect
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from types import SimpleNamespace, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

from cellbasis.api.inputs import Stored
from cellbasis.core.keywords import Meaning

SUPPLIED = ("self", "cls", "call", "store", "progress", "record")
"""Parameters that a front end fills in, and does not ask for."""


@dataclass(frozen=True)
class Parameter:
    """
    Attributes:
        kinds: The classes that one value may have.
        entries: The type of a mapping's values, if it takes a mapping.
        literals: The only values that its type allows. `meaning.choices` are those that the verb checks itself.
    """

    name: str
    meaning: Meaning
    default: Any
    kinds: frozenset[Any]
    is_list: bool
    entries: Any
    literals: tuple[str, ...]

    @property
    def is_required(self) -> bool:
        return self.default is inspect.Parameter.empty

    @property
    def is_file(self) -> bool:
        """Whether it takes a file, and no name of something in the store."""
        return PathLike in self.kinds and Stored not in self.kinds

    @property
    def scalar(self) -> type:
        """What is typed for one value."""
        is_text = bool(self.literals) or not self.kinds.isdisjoint({str, Stored, PathLike})
        return str if is_text else next((kind for kind in (bool, float, int) if kind in self.kinds), str)

    @property
    def is_switch(self) -> bool:
        return self.scalar is bool

    @property
    def is_text(self) -> bool:
        return self.scalar is str

    @property
    def choices(self) -> tuple[str, ...]:
        return self.literals or self.meaning.choices

    @property
    def label(self) -> str:
        return self.meaning.label or self.name.replace("_", " ").capitalize()


def parameters(function: Callable[..., Any]) -> dict[str, Parameter]:
    """Those that a user gives. Each is described by a `Meaning` in its type, or else under `Args` in the docstring."""
    given = {name: part for name, part in inspect.signature(function).parameters.items() if name not in SUPPLIED}
    # The result's type is left out, since it may be imported only when the function runs.
    annotated = SimpleNamespace(__annotations__={name: part.annotation for name, part in given.items()})
    hints = get_type_hints(annotated, inspect.unwrap(function).__globals__, include_extras=True)
    entries = re.findall(r"^    (\w[\w, ]*): (.*(?:\n {8}.*)*)", section(function, "Args"), re.MULTILINE)
    texts = {name: " ".join(text.split()) for names, text in entries for name in names.split(", ")}
    return {name: _parameter(name, hints[name], part.default, texts.get(name, "")) for name, part in given.items()}


def section(function: Callable[..., Any], title: str) -> str:
    """What stands under a heading of a docstring."""
    found = re.search(rf"^{title}:\n((?:    .*\n?)+)", inspect.getdoc(function) or "", re.MULTILINE)
    return found[1] if found else ""


def _parameter(name: str, hint: Any, default: Any, text: str) -> Parameter:
    meaning = get_args(hint)[-1] if get_origin(hint) is Annotated else Meaning("")
    members = list(_members(hint))
    items = [
        item for member in members if get_origin(member) in (Sequence, list) for item in _members(*get_args(member))
    ]
    mappings = [get_args(member)[1] for member in members if get_origin(member) in (Mapping, dict)]
    return Parameter(
        name,
        meaning if meaning.text else meaning.with_text(text),
        default,
        kinds=frozenset(get_origin(member) or member for member in (*members, *items)),
        is_list=bool(items),
        entries=mappings[0] if mappings and not items else None,
        literals=tuple(value for member in members if get_origin(member) is Literal for value in get_args(member)),
    )


def _members(hint: Any) -> Iterator[Any]:
    """The types that a union joins."""
    if get_origin(hint) is Annotated:
        yield from _members(get_args(hint)[0])
    elif get_origin(hint) in (Union, UnionType):
        for member in get_args(hint):
            yield from _members(member)
    else:
        yield hint

"""A form's fields, made from a group of options in `core.keywords`."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Literal, get_args, get_origin

from cellbasis.core.keywords import Meaning, declared
from cellbasis.report.wording import CHOICES, choice
from cellbasis.web.api.bodies import is_list


@dataclass(frozen=True)
class FormField:
    """`choices` pairs each value of a `select` with its words."""

    name: str
    label: str
    hint: str
    kind: Literal["file", "checkbox", "select", "list", "number", "text"]
    choices: tuple[tuple[str, str], ...] = ()


def form_fields(group: Any) -> dict[str, FormField]:
    return {name: _field(name, kind, meaning) for name, (kind, meaning) in declared(group).items()}


def worded_choices(option: str, values: Collection[str]) -> tuple[tuple[str, str], ...]:
    """In the order of their wordings, which puts the usual one first."""
    ordered = [*(value for value in CHOICES.get(option, {}) if value in values), *values]
    return tuple((value, choice(value, option)) for value in dict.fromkeys(ordered))


def _field(name: str, kind: Any, meaning: Meaning) -> FormField:
    kind = meaning.typed_as or kind
    kinds = {kind, *get_args(kind)}
    literals = [value for part in kinds if get_origin(part) is Literal for value in get_args(part)]
    choices = worded_choices(name, meaning.choices or literals)
    shown: Any = "text"
    if meaning.is_file:
        shown = "file"
    elif choices:
        shown = "select"
    elif bool in kinds:
        shown = "checkbox"
    elif is_list(kind, meaning):
        shown = "list"
    elif int in kinds:
        shown = "number"
    return FormField(name, meaning.label, meaning.text, shown, choices)

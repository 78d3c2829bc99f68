"""Options that several verbs share, declared once.

A group of options is a `TypedDict` whose types are annotated with a `Meaning`. A verb takes it as
`**options: Unpack[Group]`, which type checkers and editors understand. `spelt_out` gives `help()` and the front ends
the same names.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import wraps
from typing import Annotated, Any, ParamSpec, Self, TypeVar, get_args, get_origin

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

Conditions = Mapping[str, object] | Sequence[str]
"""`{"day": [0, 7]}`, or `["day=0", "day=7"]`."""

USUAL_TEXTS = {
    "store": "The lab's store.",
    "progress": "Hears of long work.",
    "record": "Whether to record it.",
    "reason": "Why, for the log.",
    "covariates": "Columns to adjust for.",
}
"""What a parameter of this name means, unless its verb says otherwise."""


@dataclass(frozen=True)
class Meaning:
    """
    Attributes:
        text: One or two plain sentences, true of every front end. Default: what the verb's docstring says.
        label: What a form calls it.
        default: Its value when a group's option is left out.
        choices: The allowed values, if the type is `str`.
        flag, query: What the command line and a GET call it, if that is not its keyword.
    """

    text: str = ""
    label: str = ""
    default: Any = None
    choices: tuple[str, ...] = ()
    flag: str | None = None
    query: str | None = None

    def with_text(self, text: str) -> Self:
        return replace(self, text=text)


def declared(group: Any) -> dict[str, Meaning]:
    """The meaning of each option in a group."""
    return {name: get_args(hint)[-1] for name, hint in group.__annotations__.items()}


def only(group: Any, options: Mapping[str, Any]) -> Any:
    """Those of the options that belong to a group, or are fields of a dataclass."""
    names = getattr(group, "__dataclass_fields__", group.__annotations__)
    return {name: value for name, value in options.items() if name in names}


def as_texts(given: Conditions | None) -> tuple[str, ...]:
    """One text, several, or a mapping as `NAME=VALUE` for each of its values."""
    if not isinstance(given, Mapping):
        return tuple(
            dict.fromkeys(map(str, given if isinstance(given, list | tuple) else [given] * (given is not None)))
        )
    several = {name: part if isinstance(part, list | tuple | set) else [part] for name, part in given.items()}
    return tuple(f"{name}={value}" for name, values in several.items() for value in values)


def spelt_out(verb: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Put shared options in a verb's signature and docstring, and refuse any other name at once."""
    signature = inspect.signature(verb)
    named = [part for part in signature.parameters.values() if part.kind is not part.VAR_KEYWORD]
    for rest in signature.parameters.keys() - {part.name for part in named}:
        (group,) = get_args(signature.parameters[rest].annotation)
        named += [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=get_args(hint)[-1].default, annotation=hint)
            for name, hint in group.__annotations__.items()
            if name not in signature.parameters
        ]
    whole = signature.replace(parameters=named)

    @wraps(verb)
    def checked(*arguments: Parameters.args, **options: Parameters.kwargs) -> Result:
        for name in options:
            if name not in whole.parameters:
                hint = "".join(f". Did you mean {close!r}?" for close in get_close_matches(name, whole.parameters, 1))
                raise TypeError(f"{verb.__name__}() got an unexpected keyword argument {name!r}{hint}")
        return verb(*arguments, **options)

    checked.__signature__ = whole  # type: ignore[attr-defined]
    checked.__doc__ = _with_shared_texts(inspect.getdoc(verb) or "", named)
    return checked


def _with_shared_texts(docstring: str, named: list[inspect.Parameter]) -> str:
    shared = {
        part.name: get_args(part.annotation)[-1].text
        if get_origin(part.annotation) is Annotated
        else USUAL_TEXTS.get(part.name)
        for part in named
    }
    lines = "".join(f"\n    {name}: {text}" for name, text in shared.items() if text and f"  {name}:" not in docstring)
    paragraphs = docstring.split("\n\n")
    at = next((at for at, text in enumerate(paragraphs) if text.startswith(("Args:", "Returns:", "Example:"))), None)
    if lines and at is not None:
        has_args = paragraphs[at].startswith("Args:")
        paragraphs[at] = paragraphs[at] + lines if has_args else f"Args:{lines}\n\n{paragraphs[at]}"
    return "\n\n".join(paragraphs)

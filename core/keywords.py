"""Options that several verbs share, declared once. This module imports nothing heavy, so that the command line can.

A group of options is a `TypedDict` whose types are annotated with a `Meaning`. A verb takes it as
`**options: Unpack[Group]`, which type checkers and editors understand. `spelt_out` gives `help()` the same names, and
the command line and the web app make their options and fields from `declared`.
"""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from functools import wraps
from typing import Any, ParamSpec, TypeVar, get_args

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Meaning:
    """
    Attributes:
        text: One or two plain sentences, true of every front end.
        label: What a form calls it.
        is_file: Python takes a path or a table, the command line a path and the web app an upload.
        choices: The allowed values, if the type is `str`.
        typed_as: The type that is typed or sent, if Python takes more kinds of value than that.
        flag: What the command line calls it, if that is not its keyword.
    """

    text: str
    label: str
    default: Any = None
    is_file: bool = False
    choices: tuple[str, ...] = ()
    typed_as: Any = None
    flag: str | None = None


def declared(group: Any) -> dict[str, tuple[Any, Meaning]]:
    """The type and meaning of each option in a group."""
    return {name: (get_args(hint)[0], get_args(hint)[1]) for name, hint in group.__annotations__.items()}


def only(group: Any, options: Mapping[str, Any]) -> Any:
    """Those of the options that belong to a group."""
    return {name: value for name, value in options.items() if name in group.__annotations__}


def spelt_out(verb: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Put the names of a verb's `**options: Unpack[Group]` in its signature, and refuse any other name at once."""
    signature = inspect.signature(verb)
    *named, rest = signature.parameters.values()
    (group,) = get_args(rest.annotation)
    shared = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=meaning.default, annotation=kind)
        for name, (kind, meaning) in declared(group).items()
    ]
    whole = signature.replace(parameters=[*named, *shared])

    @wraps(verb)
    def checked(*arguments: Parameters.args, **options: Parameters.kwargs) -> Result:
        for name in options:
            if name not in whole.parameters:
                hint = "".join(f". Did you mean {close!r}?" for close in get_close_matches(name, whole.parameters, 1))
                raise TypeError(f"{verb.__name__}() got an unexpected keyword argument {name!r}{hint}")
        return verb(*arguments, **options)

    checked.__signature__ = whole  # type: ignore[attr-defined]
    checked.shared_options = group  # type: ignore[attr-defined]
    return checked

"""A group of options from `core.keywords` as the query of a GET."""

import inspect
from collections.abc import Callable, Coroutine, Mapping
from typing import Annotated, Any
from urllib.parse import urlencode

from fastapi import Query

from cellbasis.api.inputs import Stored
from cellbasis.core.keywords import Meaning, declared
from cellbasis.web.api.bodies import Text, is_list


def query_of(group: Any) -> Callable[..., Coroutine[Any, Any, dict[str, Any]]]:
    """A dependency that gives the options that were filled in, as hashable values. A query can name no file."""

    async def filled_in(**given: Any) -> dict[str, Any]:
        return {name: value for name, sent in given.items() if (value := _cleaned(sent))}

    parameters = []
    for name, (kind, meaning) in declared(group).items():
        if not meaning.is_file:
            sent, blank = _sent_as(kind, meaning)
            annotation: Any = Annotated[sent, Query(description=meaning.text)]
            parameters.append(
                inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=blank, annotation=annotation)
            )
    filled_in.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return filled_in


def _sent_as(kind: Any, meaning: Meaning) -> tuple[Any, Any]:
    """The type in a query, and its value when it is left out."""
    if kind is bool:
        return bool, False
    return (list[Text], []) if is_list(kind, meaning) else (Text, "")


def _cleaned(sent: bool | str | list[str]) -> bool | str | tuple[str, ...]:
    """A form sends its blank fields too."""
    if isinstance(sent, list):
        return tuple(text.strip() for text in sent if text.strip())
    return Stored(sent.strip()) if isinstance(sent, str) else sent


def as_query(options: Mapping[str, Any]) -> str:
    """The end of an address that asks for these options again."""
    return f"?{urlencode(options, doseq=True)}" if options else ""

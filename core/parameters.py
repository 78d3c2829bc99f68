"""Settings given by name, checked against the dataclass that declares them."""

import json
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from pydantic import TypeAdapter, ValidationError

from cellbasis.core.messages import InputError, listing


def parse_parameters(kind: type, given: Mapping[str, Any]) -> Any:
    """An instance of the dataclass `kind`. Text such as "5", "true" or '{"a": 1}' is read as the field's type."""
    known = [field.name for field in fields(kind)]
    if unknown := [name for name in given if name not in known]:
        raise InputError(f"Unknown parameter {listing(unknown)}. Choose from: {listing(known, len(known))}.")
    try:
        return TypeAdapter(kind).validate_python({name: _parsed(name, value) for name, value in given.items()})
    except ValidationError as error:
        first = error.errors()[0]
        cause = first.get("ctx", {}).get("error")
        raise InputError(str(cause or f"Parameter {listing(first['loc'][:1])}: {first['msg']}.")) from None


def _parsed(name: str, value: Any) -> Any:
    if not (isinstance(value, str) and value.startswith(("{", "["))):
        return value
    try:
        return json.loads(value)
    except ValueError as error:
        raise InputError(f"Parameter {name} is not valid JSON: {error}.") from None


def parameters_document(parameters: Any) -> dict[str, Any]:
    """Every setting, defaults included, as JSON values."""
    return dict(TypeAdapter(type(parameters)).dump_python(parameters, mode="json"))

"""The hash that a stored record carries of itself, so that a later edit shows."""

import json
from collections.abc import Mapping
from typing import Any

from cellbasis.core.hashing import hash_document


def seal_of(row: Mapping[str, Any]) -> str:
    """The same for a row on its way in and read back. Empty columns do not count, so a migration can add one."""
    filled = {name: value for name, value in row.items() if value is not None and name != "seal"}
    return hash_document(json.loads(json.dumps(filled, default=_plain)))


def _plain(value: Any) -> Any:
    return value.isoformat() if hasattr(value, "isoformat") else value.item()

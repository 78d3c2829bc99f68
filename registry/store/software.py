"""Which release wrote a record."""

from functools import cache
from importlib.metadata import version


@cache
def software() -> str:
    return f"cellbasis {version('cellbasis')}"

"""The store: datasets, versions, recipes and runs."""

from functools import cache
from importlib.metadata import version


@cache
def software() -> str:
    """Which release writes a record."""
    return f"cellbasis {version('cellbasis')}"

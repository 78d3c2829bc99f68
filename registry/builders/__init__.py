"""The builders by name. Each is imported when first used, since some need slow libraries."""

from importlib import import_module
from typing import TYPE_CHECKING

from cellbasis.core.errors import InputError

if TYPE_CHECKING:
    from cellbasis.registry.builders.builder import Builder

BUILDERS = ("weighted", "immunostates", "abis")
DEFAULT_BUILDER = "weighted"


def load_builder(name: str) -> "Builder":
    if name not in BUILDERS:
        raise InputError(f"There is no builder {name!r}. Choose from {', '.join(BUILDERS)}.")
    builder: Builder = import_module(f"{__name__}.{name}.builder").BUILDER
    return builder

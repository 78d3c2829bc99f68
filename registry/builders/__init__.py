"""The builders by name. Each is imported when first used, since some need slow libraries."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from cellbasis.core.errors import InputError

if TYPE_CHECKING:
    from cellbasis.registry.builders.builder import Builder


def _weighted() -> "Builder":
    from cellbasis.registry.builders.weighted.builder import BUILDER

    return BUILDER


def _immunostates() -> "Builder":
    from cellbasis.registry.builders.immunostates.builder import BUILDER

    return BUILDER


def _abis() -> "Builder":
    from cellbasis.registry.builders.abis.builder import BUILDER

    return BUILDER


BUILDERS: dict[str, Callable[[], "Builder"]] = {"weighted": _weighted, "immunostates": _immunostates, "abis": _abis}
DEFAULT_BUILDER = "weighted"


def load_builder(name: str) -> "Builder":
    if name not in BUILDERS:
        raise InputError(f"There is no builder {name!r}. Choose from {', '.join(BUILDERS)}.")
    return BUILDERS[name]()

"""What every builder has in common."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from cellbasis.core.basis import Basis
from cellbasis.core.reference import Reference
from cellbasis.registry.builders.weighted.summaries import Summaries


@dataclass(frozen=True)
class Builder:
    """A way to make a matrix from sorted cells.

    Attributes:
        parameters: A frozen dataclass of the builder's settings, each a JSON value with a default.
        build: Takes the reference, the cell types wanted (empty for the default) and the parameters.
        build_summarised: The same from each dataset's summary, if that is all that the builder needs.
    """

    name: str
    parameters: type
    build: Callable[[Reference, Sequence[str], Any], Basis]
    build_summarised: Callable[[Summaries, Sequence[str], Any], Basis] | None = None

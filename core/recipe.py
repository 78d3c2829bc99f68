"""How a matrix is made, as plain data that can be stored and run again."""

from dataclasses import asdict, dataclass, field
from typing import Any, Self


@dataclass(frozen=True)
class Step:
    """One action on a selection of datasets.

    Attributes:
        action: A builder's name, `reestimate`, `extend` or `calibrate`.
        datasets: Empty selects every dataset with sorted samples, later ones included.
        exclude, platforms: Narrow the selection.
        cell_types: The columns wanted; for `extend`, the types to add.
        batch: The sample-sheet column to correct with ComBat, or `dataset`.
        cohort, matched: The cohort that a calibration is fitted to, and RNA-seq of its samples if they are arrays.
        species: Datasets of any other are never selected.
    """

    action: str
    datasets: list[str] = field(default_factory=list)
    exclude: list[str] = field(default_factory=list)
    platforms: list[str] = field(default_factory=list)
    cell_types: list[str] = field(default_factory=list)
    parameters: dict[str, Any] = field(default_factory=dict)
    batch: str | None = None
    cohort: str | None = None
    matched: str | None = None
    species: str | None = None


@dataclass(frozen=True)
class Recipe:
    """Steps run in order, starting from the version `origin` unless the first is a builder.

    A child's recipe is its parent's with one more step, so a rebuild redoes the whole chain. An imported matrix has
    neither origin nor steps.
    """

    origin: str | None = None
    steps: tuple[Step, ...] = ()

    def has(self, action: str) -> bool:
        return any(step.action == action for step in self.steps)

    def to_document(self) -> dict[str, Any]:
        return {"origin": self.origin, "steps": [asdict(step) for step in self.steps]}

    @classmethod
    def from_document(cls, document: dict[str, Any]) -> Self:
        return cls(document["origin"], tuple(Step(**step) for step in document["steps"]))

"""The settings of the weighted builder, and of extending a matrix."""

from dataclasses import dataclass, field

from cellbasis.core.errors import InputError, listing

LEAST_PRIOR_WEIGHT, MOST_PRIOR_WEIGHT = 0.01, 1e6


@dataclass(frozen=True)
class MarkerParameters:
    """
    Attributes:
        markers_per_type: The most genes taken for each type, and for each branch of the tree above the types.
        mrna_factors: mRNA per cell relative to a resting T cell, by type or ancestor, in place of the built-in figures.
        add_markers: Genes that the matrix must hold.
        ban_markers: Genes that it must not hold, even if its parent does.
    """

    markers_per_type: int = 200
    mrna_factors: dict[str, float] = field(default_factory=dict)
    add_markers: list[str] = field(default_factory=list)
    ban_markers: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        if self.markers_per_type < 1:
            raise InputError("markers_per_type must be at least 1.")
        if both := sorted(set(self.add_markers) & set(self.ban_markers)):
            raise InputError(f"{listing(both)} cannot be both added and banned as markers. Choose one.")


@dataclass(frozen=True)
class WeightedParameters(MarkerParameters):
    """
    Attributes:
        study_effects: Whether each study has its own factor for each gene.
        impurities: Whether a sort may hold a few cells of other types.
        platform_axes: How many patterns of disagreement between studies to keep.
        usual_shares: Whether the usual shares in adults set the level of subsets and rare types near zero.
    """

    study_effects: bool = True
    impurities: bool = True
    platform_axes: int = 16
    usual_shares: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.platform_axes < 0:
            raise InputError("platform_axes must be at least 0.")


@dataclass(frozen=True)
class ExtendParameters(MarkerParameters):
    """
    Attributes:
        prior_weight: How many studies the parent counts as. Each dataset counts as one at most.
    """

    prior_weight: float = 4.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if not LEAST_PRIOR_WEIGHT <= self.prior_weight <= MOST_PRIOR_WEIGHT:
            raise InputError(f"prior_weight is a number of studies, from 0.01 to a million, not {self.prior_weight}.")

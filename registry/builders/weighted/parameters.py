"""The constants of the weighted builder's model, and the settings that users may give it."""

from dataclasses import dataclass, field

from cellbasis.core.messages import InputError, listing

LEAST_PRIOR_WEIGHT, MOST_PRIOR_WEIGHT = 0.01, 1e6


@dataclass(frozen=True)
class Model:
    """Levels are in about transcripts per million, variances and SDs of natural logs, and weights in studies."""

    # Platforms
    sequencing_floor: float = 1.0  # below its floor, a value says little
    array_floor: float = 8.0
    array_weight: float = 0.3  # beside sequencing
    gain_variance: float = 0.2  # of the factor that a study puts on a gene
    largest_gain: float = 2.0  # a log ratio that no platform explains: the gene is on in one sort and off in the other
    dead_gain: float = -2.5  # a gene at under a twelfth of its level, as with a dead probe, was not measured
    least_coverage: float = 0.4  # the share of the studies that must list a gene

    # Weights
    lone_weight: float = 0.2  # of a study of one cell type, and at first of the smaller of two that share a type
    mixture_weight: float = 0.3  # of unsorted blood
    weight_power: float = 1.5  # on a ratio of variances. Above 1, since a spoilt sort errs most in its markers
    usual_disagreement: tuple[float, float] = (0.12, 0.3)  # bounds, lest copies or bad sorts set the standard
    parent_disagreement: float = 0.15  # the lower bound beside a parent, from which a sound sort may differ more
    discordant: float = 0.25  # below this agreement a profile is not used, if its type has a sound one
    least_clarity: float = 0.05  # a study may be the only source of a type
    well_counted: float = 30.0  # lower genes differ by how deeply they were sequenced
    least_compared_genes: int = 200
    least_checked_genes: int = 20
    least_difference: float = 0.05  # no two real sorts are closer, and a copy must not set the standard
    least_freedom: float = 0.15  # the part of a value's evidence that other studies must give, to check a profile

    # What a sort is made of. Ridges are relative to a column's own curvature
    subset_ridge: float = 0.003
    impurity_ridge: float = 0.3
    largest_penalty: float = 10.0  # or one type of T cell could never be found in another

    # Priors on variation, which hold where there are few data
    type_variance: float = 0.15
    donor_variance: float = 0.1
    type_studies: float = 2.0  # the weight of those two
    platform_variance: float = 0.6
    platform_studies: float = 5.0
    least_studies: float = 0.3  # keeps the variance of a value with no evidence finite
    error_freedom: float = 0.7  # about what share of an error's variance is left after the fit
    axis_length: float = 2.0  # in SDs between studies: a new platform may lie outside the few that were seen
    compression_sd: float = 0.1  # of the power to which a platform raises all levels
    noise_floor: float = 10.0  # below it, sampling, genomic DNA and the pipeline move a value most

    # Values that no study measured, as shares of the gene's highest
    gap_sd: float = 0.3
    gap_ceiling: float = 0.8

    # Markers
    offset: float = 3.0  # added before logs, so that a ratio of two low values makes no marker
    least_measured: float = 0.7  # the share of the columns, or of a usual sample's RNA, that measured a marker
    highest_level: float = 3000.0  # arrays saturate on genes that are higher in a sample
    usual_log2_fold: float = 2.0
    least_log2_fold: float = 0.3
    enough_markers: int = 20
    few_markers: int = 5
    rare_percent: float = 2.6  # of mononuclear cells
    minor_subset: float = 0.15  # of its class
    least_rest: float = 0.1  # what subsets must leave of their class, for its label to mean the rest

    # A signature for other tools
    signature_genes: int = 50  # for each column
    signature_quantile: float = 0.98  # genes that peak above it are left out

    # Parents
    well_studied: float = 4.0  # a value with this many studies behind it has the parent's whole weight
    unstated_studies: float = 3.0  # taken to lie behind a matrix that does not say
    loose_scale: float = 0.3  # the parent's weight in how its columns compare, unless mRNA factors rest on that
    least_shared_genes: float = 0.1  # the share of the parent's genes that a study needs


MODEL = Model()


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

"""From sorted cells to a weighted matrix."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import pandas as pd

from cellbasis.core.basis import Basis
from cellbasis.core.errors import InputError
from cellbasis.core.reference import Reference
from cellbasis.deconv.solvers.weighted import layers
from cellbasis.registry.builders.builder import Builder
from cellbasis.registry.builders.weighted import priors
from cellbasis.registry.builders.weighted.estimate import Estimate, scaled_tables, with_mixtures
from cellbasis.registry.builders.weighted.panel import common_genes
from cellbasis.registry.builders.weighted.studies import summarise
from cellbasis.registry.builders.weighted.variation import leading_axes


@dataclass(frozen=True)
class WeightedParameters:
    """
    Attributes:
        markers_per_type: The most genes taken for each type, and for each branch of the tree above the types.
        mrna_factors: mRNA per cell relative to a resting T cell, by type or ancestor, in place of the built-in figures.
        study_effects: Whether each study has its own factor for each gene.
        impurities: Whether a sort may hold a few cells of other types.
        platform_axes: How many patterns of disagreement between studies to keep.
        usual_shares: Whether subsets and rare types lean on their usual share in adults where genes cannot decide.
    """

    markers_per_type: int = 100
    mrna_factors: dict[str, float] = field(default_factory=dict)
    study_effects: bool = True
    impurities: bool = True
    platform_axes: int = 16
    usual_shares: bool = True

    def __post_init__(self) -> None:
        if self.markers_per_type < 1 or self.platform_axes < 0:
            raise InputError("markers_per_type must be at least 1, and platform_axes at least 0.")


def build(reference: Reference, cell_types: Sequence[str], parameters: WeightedParameters) -> Basis:
    tree = reference.tree
    homes = reference.columns(cell_types)
    columns = [name for name in tree.types if name in homes.values()]
    factors, notes = priors.mrna_factors(columns, tree, parameters.mrna_factors)
    studies = summarise(reference, with_mixtures(homes, columns, reference))
    estimate = Estimate.of(
        studies,
        common_genes(studies),
        columns,
        tree,
        study_effects=parameters.study_effects,
        impurities=parameters.impurities,
    )
    markers = estimate.markers(parameters.markers_per_type)
    if (found := markers["gene"].nunique()) < len(columns):
        raise InputError(
            f"Only {found} genes tell these {len(columns)} cell types apart. Check the labels, or ask for broader ones."
        )
    chosen = estimate.values.index.isin(markers["gene"])
    genes = estimate.values.index[chosen]
    values, tables = scaled_tables(estimate.values, estimate.type_cv(), estimate.by_gene(markers), genes, factors)
    if parameters.study_effects:
        axes = leading_axes(estimate.consensus.effects[chosen], parameters.platform_axes)
        tables[layers.AXES] = pd.DataFrame(axes, genes, [f"axis {place + 1}" for place in range(axes.shape[1])])
    if parameters.usual_shares:
        tables[layers.USUAL_SHARES] = priors.usual_shares(columns, tree)
    return Basis(
        values,
        unit="intensity" if all(study.on_arrays for study in studies) else "tpm",
        cell_types={column: column for column in columns},
        tissue="blood",
        method="weighted",
        markers=markers,
        mrna_factors=factors.to_dict(),
        layers=tables,
        notes=(*notes, *estimate.notes(markers, columns)),
    )


BUILDER = Builder("weighted", WeightedParameters, build)

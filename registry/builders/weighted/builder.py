"""From sorted cells to a weighted matrix."""

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from cellbasis.core.basis import Basis
from cellbasis.core.errors import InputError
from cellbasis.core.reference import Reference
from cellbasis.core.reliability import RESOLUTION
from cellbasis.deconv.resolution import examine
from cellbasis.deconv.solvers.weighted import layers
from cellbasis.registry.builders.builder import Builder
from cellbasis.registry.builders.weighted import priors, tissue
from cellbasis.registry.builders.weighted.columns import Selection
from cellbasis.registry.builders.weighted.estimate import STUDY_COUNTS, Estimate, axes_layer, scaled_tables
from cellbasis.registry.builders.weighted.influence import influence, weaknesses
from cellbasis.registry.builders.weighted.markers import with_added, with_bans
from cellbasis.registry.builders.weighted.panel import common_genes
from cellbasis.registry.builders.weighted.parameters import WeightedParameters
from cellbasis.registry.builders.weighted.summaries import Summaries

__all__ = ["BUILDER", "WeightedParameters", "build", "build_summarised"]


def build(reference: Reference, cell_types: Sequence[str], parameters: WeightedParameters) -> Basis:
    return build_summarised(Summaries.of(reference), cell_types, parameters)


def build_summarised(summaries: Summaries, cell_types: Sequence[str], parameters: WeightedParameters) -> Basis:
    tree = summaries.tree
    is_tissue = tissue.is_for_tissue(summaries, cell_types)
    selection = Selection.of(summaries, tissue.without_remainder(cell_types), non_blood=is_tissue)
    columns, studies = selection.columns, selection.studies
    factors, assumptions = priors.mrna_factors(columns, tree, parameters.mrna_factors)
    estimate = Estimate.of(
        studies,
        common_genes(studies, parameters.add_markers),
        columns,
        tree,
        study_effects=parameters.study_effects,
        impurities=parameters.impurities,
    )
    candidates = estimate.values.drop(parameters.ban_markers, errors="ignore")
    unknown = tissue.UnknownPart.learn(summaries, selection.homes, estimate, parameters) if is_tissue else None
    if unknown is None:
        markers = estimate.markers(parameters.markers_per_type, candidates)
    else:
        markers = unknown.markers(estimate, candidates, parameters.markers_per_type)
    markers = with_added(markers, parameters.add_markers, estimate.values)
    if (found := markers["gene"].nunique()) < len(columns):
        raise InputError(
            f"Only {found} genes tell these {len(columns)} cell types apart. Check the labels, or ask for broader ones."
        )
    genes = pd.Index(sorted(set(markers["gene"].tolist())), name="gene")
    by_gene = estimate.by_gene(genes, markers)
    values, tables = scaled_tables(candidates, estimate.type_cv(genes), by_gene, factors)
    tables[STUDY_COUNTS] = estimate.evidence.loc[genes].round(2)
    if parameters.study_effects:
        tables[layers.AXES] = axes_layer(estimate.axes(genes), genes, parameters.platform_axes)
    if parameters.usual_shares:
        tables[layers.USUAL_SHARES] = priors.usual_shares(columns, tree)
    basis = Basis(
        values,
        unit="intensity" if all(study.on_arrays for study in studies) else "tpm",
        cell_types={column: column for column in columns},
        tissue="blood",
        method="weighted",
        markers=markers,
        mrna_factors=factors.to_dict(),
        layers=tables,
        notes=(*selection.notes, *assumptions, *weaknesses(estimate, markers, columns)),
        evidence={"influence": influence(estimate, genes, summaries.datasets)},
    )
    basis = with_bans(basis, parameters.ban_markers, estimate.values.index)
    basis = tissue.for_tissue(basis, unknown) if is_tissue else basis
    return replace(basis, evidence=basis.evidence | {RESOLUTION: examine(basis, estimate.left_out(genes))})


BUILDER = Builder("weighted", WeightedParameters, build, build_summarised)

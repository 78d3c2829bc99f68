"""Any matrix updated with new sorted cells. The parent joins them as one more study in the weighted model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from types import MappingProxyType

import numpy as np
import pandas as pd

from cellbasis.core.basis import Basis
from cellbasis.core.celltypes import REMAINDER
from cellbasis.core.errors import InputError, listing
from cellbasis.core.messages import Option
from cellbasis.core.options import BUILT_IN_TISSUE
from cellbasis.core.reliability import AGREEMENT
from cellbasis.deconv.solvers.weighted import layers
from cellbasis.registry.builders.weighted import priors, tissue
from cellbasis.registry.builders.weighted.columns import Selection
from cellbasis.registry.builders.weighted.estimate import STUDY_COUNTS, Estimate, axes_layer, scaled_tables
from cellbasis.registry.builders.weighted.influence import influence, weaknesses
from cellbasis.registry.builders.weighted.markers import with_added
from cellbasis.registry.builders.weighted.panel import common_genes
from cellbasis.registry.builders.weighted.parameters import ExtendParameters, WeightedParameters
from cellbasis.registry.builders.weighted.parent import Parent
from cellbasis.registry.builders.weighted.summaries import Summaries

LEAST_SHARED_GENES = 0.1
KEPT_LAYERS = (layers.INTERVALS, layers.STATES, AGREEMENT)
"""The others are made again, or were fitted to values that have changed, as a calibration's were."""
FIXED_SCALE, LOOSE_SCALE = 1e4, 0.3
"""The parent's say in how its columns compare: all of it if its mRNA factors rest on that, and else little."""


def extend(
    basis: Basis,
    summaries: Summaries,
    cell_types: Sequence[str],
    parameters: ExtendParameters,
    *,
    gene_names: Mapping[str, str] = MappingProxyType({}),
) -> Basis:
    """A weighted matrix with all the parent's columns and genes, moved towards the datasets, and with their markers.

    `cell_types` are added as columns; with none named, those of any class that the parent lacks are. With no dataset,
    the child has only the weighted method and mRNA factors. `gene_names` gives the datasets' name for genes that the
    parent calls otherwise. The child keeps the parent's.
    """
    described, unknown = tissue.UnknownPart.split(_without_genes(basis.renamed(gene_names), parameters.ban_markers))
    parent = Parent.of(described, summaries.tree)
    _check_types(parent, summaries, cell_types)
    is_tissue = unknown is not None or basis.tissue == tissue.TISSUE
    selection = Selection.of(replace(summaries, tree=parent.tree), cell_types, parent.columns, non_blood=is_tissue)
    selection = _comparable(parent, selection, cell_types)
    if unknown is not None:
        unknown = unknown.updated(described, summaries, selection.homes, parameters)
    if selection.studies:
        child, unknown = _updated(parent, selection, summaries, parameters, unknown)
    else:
        child = _under_weighted_method(parent, parameters)
    if is_tissue:
        child = tissue.for_tissue(child, unknown)
    notes = [*child.notes, *selection.notes]
    if basis.protocol != "standard":
        notes.append(f"The child gives shares that sum to 1, under the standard protocol and not {basis.protocol}.")
    child = replace(child, method="weighted", protocol="standard", target=(), notes=tuple(notes))
    return child.renamed({today: former for former, today in gene_names.items()})


def _check_types(parent: Parent, summaries: Summaries, named: Sequence[str]) -> None:
    tree = parent.tree
    known = [column for column in parent.columns if column in tree]
    if summaries.datasets and not known:
        raise InputError(
            "None of the matrix's columns is a known cell type. Import it again with ", Option("labels"), "."
        )
    if REMAINDER in named:
        raise InputError(f"{REMAINDER} cannot be added to a matrix. The built-in {BUILT_IN_TISSUE} has it already.")
    if broad := [name for name in named if name in tree and any(tree.covers(name, column) for column in known)]:
        raise InputError(
            f"The matrix already has {listing(broad)}. Name only the cell types to add; the others are updated anyway."
        )


def _comparable(parent: Parent, selection: Selection, named: Sequence[str]) -> Selection:
    """Less the studies that lack too many of the parent's genes to be put on its scale."""
    genes = parent.basis.values.index
    apart = [
        study
        for study in selection.studies
        if (study.profiles.index.get_indexer(genes) >= 0).mean() < LEAST_SHARED_GENES
    ]
    if not apart:
        return selection
    cause = f"under {LEAST_SHARED_GENES:.0%} of the matrix's genes, too few to be put on its scale"
    names = listing([study.name for study in apart])
    studies = [study for study in selection.studies if study not in apart]
    sampled = {name for study in studies for name in study.profiles.columns} | set(parent.columns)
    if set(named) - sampled:
        raise InputError(f"{names} has {cause}. Add it again with all of its genes, or leave its types out.")
    columns = [column for column in selection.columns if column in sampled]
    notes = [*selection.notes, f"Left out as having {cause}: {names}."]
    return replace(selection, columns=columns, studies=studies, notes=notes)


def _under_weighted_method(parent: Parent, parameters: ExtendParameters) -> Basis:
    basis = parent.basis
    if absent := [gene for gene in parameters.add_markers if gene not in basis.values.index]:
        raise InputError(f"The matrix has no values for {listing(absent)}. Extend it with a dataset that has them.")
    factors, notes = parent.child_factors(parent.columns, parameters.mrna_factors)
    change = (factors / parent.factors).set_axis(basis.values.columns)
    tables = dict(basis.layers)
    if layers.TYPE_SD in tables:
        tables[layers.TYPE_SD] = tables[layers.TYPE_SD] * change
    if not parent.is_weighted:
        tables[layers.USUAL_SHARES] = _as_in_parent(priors.usual_shares(parent.columns, parent.tree), parent)
    return replace(
        basis,
        values=basis.values * change,
        mrna_factors=factors.set_axis(basis.values.columns).to_dict(),
        layers=tables,
        notes=("No dataset changed the parent's profiles.", *notes),
    )


def _updated(
    parent: Parent,
    selection: Selection,
    summaries: Summaries,
    parameters: ExtendParameters,
    unknown: tissue.UnknownPart | None,
) -> tuple[Basis, tissue.UnknownPart | None]:
    basis, columns, studies = parent.basis, selection.columns, selection.studies
    new = columns[len(parent.columns) :]
    factors, assumptions = parent.child_factors(columns, parameters.mrna_factors)
    every_gene = common_genes(studies, parameters.add_markers).drop(parameters.ban_markers, errors="ignore")
    estimate = Estimate.of(
        [parent.as_study(parameters.prior_weight, studies), *studies],
        every_gene.union(basis.values.index).rename("gene"),
        columns,
        parent.tree,
        parent_vote=FIXED_SCALE if basis.mrna_factors else LOOSE_SCALE,
    )
    values, at_most = _within_what_the_parent_saw(estimate, parent)
    # A new type needs markers however few of the others were sorted beside it.
    of_new_types = values.columns[values.to_numpy().argmax(axis=1)].isin(new)
    ceiling = None
    if unknown is not None:
        unknown = unknown.beside(values[new], parent.tree)
        ceiling = unknown.ceiling
    found = estimate.markers(parameters.markers_per_type, at_most, ceiling=ceiling, despite_gaps=of_new_types)
    found = with_added(found, parameters.add_markers, values)
    gained = pd.Index(found["gene"]).difference(basis.values.index).rename("gene")
    genes = basis.values.index.append(gained)

    type_cv = np.maximum(estimate.type_cv(genes), ((at_most - values) / (values + 1) / 2).loc[genes])
    matrix, tables = scaled_tables(values, type_cv, estimate.by_gene(genes, found), factors)
    tables[layers.OTHER_GENES]["highest"] = at_most.drop(genes).max(axis=1)
    tables[STUDY_COUNTS] = estimate.evidence.loc[genes].round(2)
    tables[layers.AXES] = axes_layer(estimate.axes(genes), genes, WeightedParameters.platform_axes)
    if layers.USUAL_SHARES in basis.layers or not parent.is_weighted:
        tables[layers.USUAL_SHARES] = priors.usual_shares(columns, parent.tree)
    if parent.is_weighted:
        tables |= _inherited_variation(parent, estimate, tables, matrix, factors, found[found["cell_type"].isin(new)])

    added = found[found["gene"].isin(gained) | found["cell_type"].isin(new)] if parent.is_weighted else found
    in_parent = {name: column for column, name in parent.names.items()}
    added = added.replace({"cell_type": in_parent, "closest_rival": in_parent})
    markers = pd.concat([basis.markers, added], ignore_index=True).drop_duplicates(["gene", "cell_type"])
    summary = (
        f"The parent counts as up to {parameters.prior_weight:g} studies, beside {len(studies)} new. "
        f"Gained {len(gained):,} markers. Added: {', '.join(new) or 'no cell type'}."
    )
    kept = {name: layer for name, layer in basis.layers.items() if name in KEPT_LAYERS}
    child = replace(
        basis,
        values=_as_in_parent(matrix, parent),
        unit="intensity" if all(study.on_arrays for study in estimate.panel.studies) else "tpm",
        cell_types=basis.cell_types | {name: name for name in new},
        markers=markers.reset_index(drop=True),
        mrna_factors=factors.rename(in_parent).to_dict(),
        layers=kept | {name: _as_in_parent(table, parent) for name, table in tables.items()},
        notes=(summary, *assumptions, *weaknesses(estimate, found, new)),
        evidence={"influence": influence(estimate, genes, summaries.datasets)},
    )
    return child, unknown


def _within_what_the_parent_saw(estimate: Estimate, parent: Parent) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The values, and how high each may be.

    Of a gene that is not among its markers, a weighted parent knows the typical and the highest level. They stand in
    for the types that it had measured and the new data has not, so a new marker must beat that highest level.
    """
    values = estimate.values
    if not parent.is_weighted:
        return values, values
    seen = parent.basis.layers[layers.OTHER_GENES].reindex(values.index)
    searched = (parent.study_counts > 0).mean().reindex(values.columns, fill_value=0) > 0.5
    stands_in = (estimate.evidence == 0) & np.outer(seen["highest"].notna(), searched)
    return values.mask(stands_in, seen["typical"], axis=0), values.mask(stands_in, seen["highest"], axis=0)


def _inherited_variation(
    parent: Parent,
    estimate: Estimate,
    tables: Mapping[str, pd.DataFrame],
    matrix: pd.DataFrame,
    factors: pd.Series,
    of_new_types: pd.DataFrame,
) -> dict[str, pd.DataFrame]:
    """The layers of variation, each a mean of the parent's and the new data's, by the studies behind them."""
    inherited, genes = parent.basis.layers, matrix.index
    weights = pd.DataFrame(estimate.panel.weights[estimate.panel.of_parent].T, estimate.values.index, parent.columns)
    shares = (weights / estimate.evidence).loc[genes, matrix.columns].fillna(0.0).clip(upper=1)
    type_cv = inherited[layers.TYPE_SD].rename(columns=parent.names) / ((parent.profiles + 1) * parent.factors)
    type_sd = _blend(type_cv * (matrix + factors), tables[layers.TYPE_SD], shares)

    by_gene = inherited[layers.GENES].reindex(genes)
    by_gene.loc[of_new_types["gene"], "discount"] = np.nan
    by_gene = by_gene.combine_first(tables[layers.GENES])

    old_axes = inherited.get(layers.AXES, pd.DataFrame()).reindex(genes, fill_value=0.0).to_numpy(float).T
    old_studies, new_studies = weights.to_numpy().max(), len(estimate.panel.studies) - 1
    new_share = new_studies / (old_studies + new_studies)
    axes = np.vstack([old_axes, np.sqrt(new_share) * estimate.axes(genes)])
    count = max(len(old_axes), WeightedParameters.platform_axes)
    return {layers.TYPE_SD: type_sd, layers.GENES: by_gene, layers.AXES: axes_layer(axes, genes, count)}


def _blend(old_sd: pd.DataFrame, new_sd: pd.DataFrame, old_share: pd.DataFrame) -> pd.DataFrame:
    old_sd = old_sd.reindex_like(new_sd).fillna(new_sd)
    return (old_share * old_sd**2 + (1 - old_share) * new_sd**2) ** 0.5


def _without_genes(basis: Basis, banned: Sequence[str]) -> Basis:
    if not banned:
        return basis
    return replace(
        basis,
        values=basis.values.drop(banned, errors="ignore"),
        markers=None if basis.markers is None else basis.markers[~basis.markers["gene"].isin(banned)],
        layers={
            name: layer.drop(banned, errors="ignore") if layer.index.name == "gene" else layer
            for name, layer in basis.layers.items()
        },
    )


def _as_in_parent(table: pd.DataFrame, parent: Parent) -> pd.DataFrame:
    """With the parent's own names for its columns."""
    names = {name: column for column, name in parent.names.items()}
    return table.rename(columns=names, index=names if table.index.name == "cell_type" else {})

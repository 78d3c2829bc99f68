"""From sorted cells to a weighted matrix, afresh or with a parent that joins them as one more study."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from types import MappingProxyType

import pandas as pd

from cellbasis.core.basis import Basis
from cellbasis.core.celltypes import REMAINDER
from cellbasis.core.correction import LAYERS as CORRECTION_LAYERS
from cellbasis.core.messages import InputError, Note, listing
from cellbasis.core.options import BUILT_IN_TISSUE
from cellbasis.core.reliability import RESOLUTION
from cellbasis.deconv.origin import is_for_tissue
from cellbasis.deconv.resolution import examine
from cellbasis.deconv.solvers.weighted import layers
from cellbasis.registry.builders import NO_KNOWN_COLUMN
from cellbasis.registry.builders.weighted import tissue
from cellbasis.registry.builders.weighted.columns import Selection, mrna_factors, usual_shares
from cellbasis.registry.builders.weighted.estimate import Estimate, axes_layer
from cellbasis.registry.builders.weighted.markers import BANNED, choose_markers, with_added, with_bans
from cellbasis.registry.builders.weighted.panel import common_genes
from cellbasis.registry.builders.weighted.parameters import MODEL, ExtendParameters, WeightedParameters
from cellbasis.registry.builders.weighted.summaries import Summaries
from cellbasis.registry.builders.weighted.updating import Parent, updated


def build_summarised(summaries: Summaries, cell_types: Sequence[str], parameters: WeightedParameters) -> Basis:
    tree = summaries.tree
    is_tissue = tissue.is_for_tissue(summaries, cell_types)
    # Naming `other cell` asks for a tissue matrix, and for no column of sorted cells.
    selection = Selection.of(summaries, [name for name in cell_types if name != REMAINDER], for_tissue=is_tissue)
    columns = selection.columns
    factors, assumptions = mrna_factors(columns, tree, parameters.mrna_factors)
    estimate = Estimate(selection, common_genes(selection.studies, parameters.add_markers), parameters)
    candidates = estimate.values.drop(parameters.ban_markers, errors="ignore")
    unknown = tissue.UnknownPart.learn(summaries, selection.homes, estimate, parameters) if is_tissue else None
    if unknown is None:
        markers = choose_markers(estimate, candidates, parameters.markers_per_type)
    else:
        markers = unknown.markers(estimate, candidates, parameters.markers_per_type)
    markers = with_added(markers, parameters.add_markers, estimate.values)
    if (found := markers["gene"].nunique()) < len(columns):
        raise InputError(
            f"Only {found} genes tell these {len(columns)} cell types apart. Check the labels, or ask for broader ones."
        )
    genes = pd.Index(sorted(set(markers["gene"].tolist())), name="gene")
    values, tables = estimate.scaled(candidates, estimate.type_cv(genes), markers, factors)
    if parameters.study_effects:
        tables[layers.AXES] = axes_layer(estimate.axes(genes), genes, parameters.platform_axes)
    if parameters.usual_shares:
        tables[layers.USUAL_SHARES] = usual_shares(columns, tree)
    basis = Basis(
        values,
        unit=estimate.unit,
        cell_types={column: column for column in columns},
        tissue="blood",
        method="weighted",
        markers=markers,
        mrna_factors=factors.to_dict(),
        layers=tables,
        notes=(*assumptions, *selection.notes, *estimate.weaknesses(markers, columns)),
        evidence={"influence": estimate.influence(genes, summaries.datasets)},
    )
    basis = with_bans(basis, parameters.ban_markers, estimate.values.index)
    basis = tissue.for_tissue(basis, unknown) if is_tissue else basis
    return replace(basis, evidence=basis.evidence | {RESOLUTION: examine(basis, estimate.left_out(genes))})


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
    basis = basis.renamed(gene_names)
    banned_before = basis.layers.get(BANNED, pd.DataFrame()).index.difference(parameters.add_markers).tolist()
    parameters = replace(parameters, ban_markers=sorted({*parameters.ban_markers, *banned_before}))
    described, unknown = tissue.UnknownPart.split(_without_genes(basis, parameters.ban_markers))
    parent = Parent(described, summaries.tree)
    _check_types(parent, summaries, cell_types)
    is_tissue = is_for_tissue(basis)
    selection = Selection.of(replace(summaries, tree=parent.tree), cell_types, parent.columns, for_tissue=is_tissue)
    selection = _comparable(parent, selection, cell_types)
    if unknown is not None:
        unknown = unknown.updated(described, summaries, selection.homes, parameters)
    left_out: dict[str, pd.DataFrame] = {}
    if selection.studies:
        child, unknown, left_out = updated(parent, selection, summaries, parameters, unknown)
    else:
        child = _under_weighted_method(parent, parameters)
    if unknown is not None or basis.tissue == tissue.TISSUE:
        child = tissue.for_tissue(child, unknown)
    tables = [basis.values, *basis.layers.values(), *(study.profiles for study in selection.studies)]
    known = [gene for gene in parameters.ban_markers if any(gene in table.index for table in tables)]
    child = with_bans(child, parameters.ban_markers, known)
    notes = [*child.notes, *selection.notes]
    if set(CORRECTION_LAYERS) & basis.layers.keys() - child.layers.keys():
        text = "What the parent had learnt from cytometry does not fit the new values, and was dropped."
        notes.append(Note("calibration_dropped", text))
    if basis.protocol != "standard":
        text = "The child gives shares that sum to 1, under the standard protocol and not {protocol}."
        notes.append(Note("protocol_changed", text, protocol=basis.protocol))
    child = replace(child, method="weighted", protocol="standard", target=(), notes=tuple(notes))
    child = replace(child, evidence=child.evidence | {RESOLUTION: examine(child, left_out)})
    return child.renamed({today: former for former, today in gene_names.items()})


def _check_types(parent: Parent, summaries: Summaries, named: Sequence[str]) -> None:
    tree = parent.tree
    known = [column for column in parent.columns if column in tree]
    if summaries.datasets and not known:
        raise InputError(NO_KNOWN_COLUMN)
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
        if (study.profiles.index.get_indexer(genes) >= 0).mean() < MODEL.least_shared_genes
    ]
    if not apart:
        return selection
    cause = f"under {MODEL.least_shared_genes:.0%} of the matrix's genes, too few to be put on its scale"
    names = listing([study.name for study in apart])
    studies = [study for study in selection.studies if study not in apart]
    sampled = {name for study in studies for name in study.profiles.columns} | set(parent.columns)
    if set(named) - sampled:
        raise InputError(f"{names} has {cause}. Add it again with all of its genes, or leave its types out.")
    columns = [column for column in selection.columns if column in sampled]
    note = Note("datasets_left_out", "Left out as having {cause}: {names}.", cause=cause, names=names)
    return replace(selection, columns=columns, studies=studies, notes=[*selection.notes, note])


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
        tables[layers.USUAL_SHARES] = parent.with_own_names(usual_shares(parent.columns, parent.tree))
    return replace(
        basis,
        values=basis.values * change,
        mrna_factors=factors.set_axis(basis.values.columns).to_dict(),
        layers=tables,
        notes=(Note("no_new_data", "No dataset changed the parent's profiles."), *notes),
    )


def _without_genes(basis: Basis, banned: Sequence[str]) -> Basis:
    return replace(
        basis,
        values=basis.values.drop(banned, errors="ignore"),
        markers=None if basis.markers is None else basis.markers[~basis.markers["gene"].isin(banned)],
        layers={
            name: layer.drop(banned, errors="ignore") if layer.index.name == "gene" else layer
            for name, layer in basis.layers.items()
        },
    )

"""From sorted cells to a weighted matrix, afresh or with a parent that joins them as one more study."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from types import MappingProxyType

import numpy as np
import pandas as pd

from cellbasis.core.basis import Basis
from cellbasis.core.celltypes import REMAINDER, CellType, CellTypeTree
from cellbasis.core.correction import LAYERS as CORRECTION_LAYERS
from cellbasis.core.messages import InputError, Note, listing
from cellbasis.core.options import BUILT_IN_TISSUE
from cellbasis.core.reliability import AGREEMENT, RESOLUTION
from cellbasis.deconv.origin import is_for_tissue
from cellbasis.deconv.resolution import examine
from cellbasis.deconv.solvers.weighted import layers
from cellbasis.registry.builders import NO_KNOWN_COLUMN
from cellbasis.registry.builders.weighted import tissue
from cellbasis.registry.builders.weighted.columns import Selection, mrna_factors, usual_shares
from cellbasis.registry.builders.weighted.estimate import PARENT, STUDY_COUNTS, Estimate, axes_layer
from cellbasis.registry.builders.weighted.markers import BANNED, choose_markers, with_added, with_bans
from cellbasis.registry.builders.weighted.panel import common_genes
from cellbasis.registry.builders.weighted.parameters import MODEL, ExtendParameters, WeightedParameters
from cellbasis.registry.builders.weighted.summaries import Study, Summaries

AS_BUILT = WeightedParameters()
"""What an extension cannot set is as a build has it by default."""
KEPT_LAYERS = (layers.INTERVALS, layers.CELL_SIZE, layers.STATES, AGREEMENT)
"""The others are made again, or were fitted to values that have changed, as a calibration's were."""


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
        child, unknown, left_out = _updated(parent, selection, summaries, parameters, unknown)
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


class Parent:
    """
    Attributes:
        names: What each column is called while the child is made: its cell type, if it has one.
        tree: With a subset for each column that shares its cell type with another.
        factors: The mRNA factors that the values carry, by those names.
        profiles: Per transcript, and not per cell.
        is_weighted: Whether the weighted builder made it, so that it is on the studies' scale and has seen other genes.
    """

    def __init__(self, basis: Basis, tree: CellTypeTree) -> None:
        types = {column: basis.cell_types.get(column, column) for column in basis.values}
        repeats = Counter(types.values())
        names = {column: name if repeats[name] == 1 else f"{name}: {column}" for column, name in types.items()}
        shared = {column: name for column, name in types.items() if repeats[name] > 1 and name in tree}
        self.basis, self.names, self.columns = basis, names, list(names.values())
        self.own_names = {name: column for column, name in names.items()}
        self.tree = tree.extended(CellType(names[column], name) for column, name in shared.items())
        self.factors = pd.Series([basis.mrna_factors.get(column, 1.0) for column in names], self.columns, dtype=float)
        if basis.protocol == "abis" and not basis.mrna_factors:  # it is scaled, though it does not say by how much
            self.factors = mrna_factors(self.columns, self.tree, {})[0]
        self.profiles = basis.values.rename(columns=names).clip(lower=0) / self.factors
        counts = basis.layers.get(STUDY_COUNTS, pd.DataFrame()).reindex_like(basis.values)
        self.study_counts = counts.astype(float).fillna(MODEL.unstated_studies).rename(columns=names)
        self.is_weighted = {layers.TYPE_SD, layers.GENES, layers.OTHER_GENES} <= basis.layers.keys()

    def child_factors(self, columns: Sequence[str], given: Mapping[str, float]) -> tuple[pd.Series, list[Note]]:
        """mRNA per cell: as given, else the parent's or its nearest relative's there, else the built-in figure."""
        inherited = {self.names[column]: factor for column, factor in self.basis.mrna_factors.items()}
        return mrna_factors(columns, self.tree, given, inherited)

    def with_own_names(self, table: pd.DataFrame) -> pd.DataFrame:
        """A table by cell type, with the parent's names for its columns."""
        return table.rename(columns=self.own_names, index=self.own_names if table.index.name == "cell_type" else None)

    def as_study(self, weight: float, studies: Sequence[Study]) -> Study:
        profiles = self.profiles
        if not self.is_weighted:  # its unit may be any, so it is put on about the studies' scale
            theirs = [np.sqrt(study.profiles.reindex(profiles.index)).mean(axis=None) for study in studies]
            profiles = profiles * float(np.median(theirs) / np.sqrt(profiles.to_numpy()).mean()) ** 2
        weights = weight * np.minimum(self.study_counts.to_numpy(np.float32).T / MODEL.well_studied, 1)
        return Study(PARENT, PARENT, self.basis.unit == "intensity", profiles, weights, is_parent=True)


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


def _updated(
    parent: Parent,
    selection: Selection,
    summaries: Summaries,
    parameters: ExtendParameters,
    unknown: tissue.UnknownPart | None,
) -> tuple[Basis, tissue.UnknownPart | None, dict[str, pd.DataFrame]]:
    """The child, its unknown part, and the sorts with which to examine it."""
    basis, columns, studies = parent.basis, selection.columns, selection.studies
    new = columns[len(parent.columns) :]
    factors, assumptions = parent.child_factors(columns, parameters.mrna_factors)
    every_gene = common_genes(studies, parameters.add_markers).drop(parameters.ban_markers, errors="ignore")
    with_parent = replace(selection, studies=[parent.as_study(parameters.prior_weight, studies), *studies])
    scale_weight = 1e4 if basis.mrna_factors else MODEL.loose_scale
    estimate = Estimate(with_parent, every_gene.union(basis.values.index).rename("gene"), AS_BUILT, scale_weight)
    values, at_most = _within_what_the_parent_saw(estimate, parent)
    # A new type needs markers however few of the others were sorted beside it.
    of_new_types = values.columns[values.to_numpy().argmax(axis=1)].isin(new)
    ceiling = None
    if unknown is not None:
        unknown = unknown.beside(values[new], parent.tree)
        ceiling = unknown.ceiling
    found = choose_markers(estimate, at_most, parameters.markers_per_type, ceiling=ceiling, despite_gaps=of_new_types)
    found = with_added(found, parameters.add_markers, values)
    gained = pd.Index(found["gene"]).difference(basis.values.index).rename("gene")
    genes = basis.values.index.append(gained)

    type_cv = np.maximum(estimate.type_cv(genes), ((at_most - values) / (values + 1) / 2).loc[genes])
    matrix, tables = estimate.scaled(values, type_cv, found, factors)
    tables[layers.OTHER_GENES]["highest"] = at_most.drop(genes).max(axis=1)
    tables[layers.AXES] = axes_layer(estimate.axes(genes), genes, AS_BUILT.platform_axes)
    if layers.USUAL_SHARES in basis.layers or not parent.is_weighted:
        tables[layers.USUAL_SHARES] = usual_shares(columns, parent.tree)
    if parent.is_weighted:
        tables |= _inherited_variation(parent, estimate, tables, matrix, factors, found[found["cell_type"].isin(new)])

    added = found[found["gene"].isin(gained) | found["cell_type"].isin(new)] if parent.is_weighted else found
    added = added.replace({"cell_type": parent.own_names, "closest_rival": parent.own_names})
    markers = pd.concat([basis.markers, added], ignore_index=True).drop_duplicates(["gene", "cell_type"])
    text = "The parent counts as up to {weight:g} studies, beside {studies} new. Gained {markers:,} markers. "
    text += "Added: {types:20}." if new else "Added: no cell type."
    summary = Note(
        "extended", text, weight=parameters.prior_weight, studies=len(studies), markers=len(gained), types=new
    )
    kept = {name: layer for name, layer in basis.layers.items() if name in KEPT_LAYERS}
    child = replace(
        basis,
        values=parent.with_own_names(matrix),
        unit=estimate.unit,
        cell_types=basis.cell_types | {name: name for name in new},
        markers=markers.reset_index(drop=True),
        mrna_factors=factors.rename(parent.own_names).to_dict(),
        layers=kept | {name: parent.with_own_names(table) for name, table in tables.items()},
        notes=(summary, *assumptions, *estimate.weaknesses(found, new)),
        evidence={"influence": estimate.influence(genes, summaries.datasets)},
    )
    return child, unknown, {parent.own_names.get(name, name): sorts for name, sorts in estimate.left_out(genes).items()}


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
    # Single cells of every type hold the ambient RNA of their tissue's own cells, so their word on its genes is no use.
    of_tissue = [name for name in values if name not in parent.columns and parent.tree.is_non_blood(name)]
    is_ambient = values.columns.isin(of_tissue)[values.to_numpy().argmax(axis=1), None]
    stands_in = ((estimate.evidence == 0) | is_ambient) & np.outer(seen["highest"].notna(), searched)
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
    own = estimate.panel.of_parent
    weights = pd.DataFrame(
        estimate.panel.weights[own].T * estimate.consensus.weights[own], estimate.values.index, parent.columns
    )
    shares = (weights / estimate.evidence).loc[genes, matrix.columns].fillna(0.0).clip(upper=1)
    type_cv = inherited[layers.TYPE_SD].rename(columns=parent.names) / ((parent.profiles + 1) * parent.factors)
    new_sd = tables[layers.TYPE_SD]
    old_sd = (type_cv * (matrix + factors)).reindex_like(new_sd).fillna(new_sd)
    type_sd = (shares * old_sd**2 + (1 - shares) * new_sd**2) ** 0.5

    by_gene = inherited[layers.GENES].reindex(genes)
    by_gene.loc[of_new_types["gene"], "discount"] = np.nan
    by_gene = by_gene.combine_first(tables[layers.GENES])

    old_axes = inherited.get(layers.AXES, pd.DataFrame()).reindex(genes, fill_value=0.0).to_numpy(float).T
    old_studies, new_studies = weights.to_numpy().max(), sum(not study.is_lone for study in estimate.panel.studies) - 1
    new_share = new_studies / (old_studies + new_studies)
    axes = np.vstack([old_axes, np.sqrt(new_share) * estimate.axes(genes)])
    count = max(len(old_axes), AS_BUILT.platform_axes)
    return {layers.TYPE_SD: type_sd, layers.GENES: by_gene, layers.AXES: axes_layer(axes, genes, count)}

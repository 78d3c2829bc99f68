"""A parent and new studies in one model, and the child that comes of it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from cellbasis.core.basis import Basis
from cellbasis.core.celltypes import CellType, CellTypeTree
from cellbasis.core.messages import Note
from cellbasis.core.reliability import AGREEMENT
from cellbasis.deconv.solvers.weighted import layers
from cellbasis.registry.builders.weighted import tissue
from cellbasis.registry.builders.weighted.columns import Selection, mrna_factors, usual_shares
from cellbasis.registry.builders.weighted.estimate import PARENT, STUDY_COUNTS, Estimate, axes_layer
from cellbasis.registry.builders.weighted.markers import choose_markers, with_added
from cellbasis.registry.builders.weighted.panel import common_genes
from cellbasis.registry.builders.weighted.parameters import MODEL, ExtendParameters, WeightedParameters
from cellbasis.registry.builders.weighted.summaries import Study, Summaries

AS_BUILT = WeightedParameters()
"""What an extension cannot set is as a build has it by default."""
KEPT_LAYERS = (layers.INTERVALS, layers.CELL_SIZE, layers.STATES, AGREEMENT)
"""The others are made again, or were fitted to values that have changed, as a calibration's were."""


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


def updated(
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

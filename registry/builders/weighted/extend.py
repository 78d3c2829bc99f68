"""A weighted matrix updated with a lab's own sorted cells. The parent joins them as one more study."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from types import MappingProxyType

import numpy as np
import pandas as pd

from cellbasis.core.basis import Basis
from cellbasis.core.errors import InputError, listing
from cellbasis.core.reference import Reference
from cellbasis.deconv.solvers.weighted import layers
from cellbasis.registry.builders.weighted import priors
from cellbasis.registry.builders.weighted.estimate import Estimate, held_types, scaled_tables, with_mixtures
from cellbasis.registry.builders.weighted.studies import Study, summarise

LEAST_SHARED_MARKERS = 0.1


@dataclass(frozen=True)
class ExtendParameters:
    """
    Attributes:
        prior_weight: How many studies the parent counts as. Each of the lab's datasets counts as one.
        markers_per_type: The most genes taken for each new type.
        mrna_factors: mRNA per cell of new types, relative to a resting T cell.
    """

    prior_weight: float = 4.0
    markers_per_type: int = 100
    mrna_factors: dict[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not 0.01 <= self.prior_weight <= 1e6:
            raise InputError(f"prior_weight is a number of studies, from 0.01 to a million, not {self.prior_weight}.")
        if self.markers_per_type < 1:
            raise InputError("markers_per_type must be at least 1.")


def extend(
    parent: Basis,
    reference: Reference,
    cell_types: Sequence[str],
    parameters: ExtendParameters,
    *,
    gene_names: Mapping[str, str] = MappingProxyType({}),
) -> Basis:
    """Move the parent's profiles towards the datasets', and add `cell_types` with markers of their own.

    With none named, the types that overlap no column are added. `gene_names` gives the datasets' name for genes that
    the parent calls otherwise. The child keeps the parent's.
    """
    if absent := {layers.TYPE_SD, layers.GENES, layers.OTHER_GENES} - set(parent.layers):
        raise InputError(f"This matrix lacks the layers {listing(sorted(absent))}. Build it with --builder weighted.")
    parent, tree = parent.renamed(gene_names), reference.tree
    old = list(parent.values.columns)
    homes = _homes(reference, old, cell_types)
    new = [name for name in tree.types if name in homes.values() and name not in old]
    columns = [*old, *new]
    studies = summarise(reference, with_mixtures(homes, columns, reference))
    _require_overlap(parent, studies)
    inherited = pd.Series(parent.mrna_factors, dtype=float).reindex(old, fill_value=1.0)
    own, notes = priors.mrna_factors(new, tree, parent.mrna_factors | parameters.mrna_factors)
    factors = pd.concat([inherited, own])
    known = _as_study(parent, inherited, parameters.prior_weight)
    estimate = Estimate.of([known, *studies], known.profiles.index, columns, tree)
    # Old columns keep their totals, so that their mRNA factors still hold.
    totals = known.profiles.sum()
    values = estimate.values * totals.reindex(columns, fill_value=totals.mean()) / estimate.values.sum()

    # Outside its markers, the parent knows only how high its highest type goes. A new marker must beat that.
    highest = parent.layers[layers.OTHER_GENES]["highest"].reindex(values.index, fill_value=0.0)
    at_most = values.assign(**{name: np.maximum(values[name], highest) for name in old})
    found = estimate.markers(parameters.markers_per_type, at_most)
    found = found[found["cell_type"].isin(new)]
    genes = values.index[values.index.isin(parent.values.index) | values.index.isin(found["gene"])]
    type_cv = np.maximum(estimate.type_cv(), (at_most - values) / (values + 1) / 2)
    type_cv.update(parent.layers[layers.TYPE_SD] / (parent.values + inherited))
    by_gene = estimate.by_gene(found)
    by_gene.update(parent.layers[layers.GENES].drop(found["gene"], errors="ignore"))
    matrix, tables = scaled_tables(values, type_cv, by_gene, genes, factors)
    tables[layers.OTHER_GENES]["highest"] = at_most.drop(genes).max(axis=1)
    if layers.AXES in parent.layers:
        tables[layers.AXES] = parent.layers[layers.AXES].reindex(genes, fill_value=0.0)
    if layers.USUAL_SHARES in parent.layers:
        tables[layers.USUAL_SHARES] = priors.usual_shares(columns, tree)
    kept = None if parent.markers is None else parent.markers[~parent.markers["gene"].isin(found["gene"])]
    measured = sorted({name for study in studies for name in study.profiles.columns} - set(new))
    summary = (
        f"The parent counts as {parameters.prior_weight:g} studies, beside {len(studies)} new. "
        f"Updated with: {listing(measured, len(measured)) or 'no old type'}. Added: {listing(new, len(new)) or 'none'}."
    )
    child = replace(
        parent,
        values=matrix,
        unit=parent.unit if all(study.on_arrays for study in studies) else "tpm",
        cell_types={column: column for column in columns},
        markers=pd.concat([kept, found], ignore_index=True),
        mrna_factors=factors.to_dict(),
        layers=parent.layers | tables,
        notes=(summary, *notes, *estimate.notes(found, new)),
    )
    return child.renamed({today: former for former, today in gene_names.items()})


def _homes(reference: Reference, old: list[str], named: Sequence[str]) -> dict[str, str]:
    """The column of each sorted type. A subset of a column is added only by name, since the column then loses it."""
    tree, present = reference.tree, held_types(reference)
    if unknown := [name for name in old if name not in tree]:
        raise InputError(
            f"The matrix's types {listing(unknown)} are not known here. Add them with `cellbasis types add`."
        )
    homes = tree.partition(present, [*old, *named])
    if broad := [name for name in named if any(tree.covers(name, column) for column in old)]:
        raise InputError(
            f"The matrix already has {listing(broad)}. Name only the cell types to add; the others are updated anyway."
        )
    if missing := [name for name in named if name not in homes.values()]:
        raise InputError(f"No dataset holds samples of {listing(missing)}. Add one, or leave the type out.")
    if named:
        return homes
    outside = [name for name in present - set(homes) if not any(tree.covers(name, column) for column in old)]
    return homes | tree.partition(outside)


def _require_overlap(parent: Basis, studies: Sequence[Study]) -> None:
    if not studies:
        raise InputError("The datasets hold no sorted cells. Name a dataset of sorted cell types with --dataset.")
    for study in studies:
        shared = parent.values.index.isin(study.profiles.index)
        if shared.mean() < LEAST_SHARED_MARKERS:
            raise InputError(
                f"{study.name} holds only {shared.sum():,} of the matrix's {len(shared):,} genes, too few to put it on "
                "the same scale. Add it again with all of its genes, or leave it out."
            )


def _as_study(parent: Basis, factors: pd.Series, weight: float) -> Study:
    typical = parent.layers[layers.OTHER_GENES]["typical"]
    others = pd.DataFrame(dict.fromkeys(parent.values.columns, typical))
    profiles = pd.concat([parent.values / factors, others]).sort_index()
    return Study("parent", parent.unit == "intensity", profiles, profiles * np.nan, weight)

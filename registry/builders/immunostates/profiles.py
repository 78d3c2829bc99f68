"""Another matrix's genes with values from new data, as Vallania et al. (2018) did for LM22."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from types import MappingProxyType

from cellbasis.core.basis import Basis
from cellbasis.core.celltypes import CellTypeTree
from cellbasis.core.expression import Reference
from cellbasis.core.messages import InputError, listing
from cellbasis.registry.builders import NO_KNOWN_COLUMN
from cellbasis.registry.builders.immunostates.pooling import NormalisedPool, PoolParameters, assign_columns, survey

MIN_SHARE_OF_GENES = 0.5


@dataclass(frozen=True)
class ProfileParameters(PoolParameters):
    """A mean needs no replicates, so tables of one profile per type will do."""

    min_samples: int = 1


def reestimate(
    reference: Reference,
    basis: Basis,
    parameters: ProfileParameters,
    gene_names: Mapping[str, str] = MappingProxyType({}),
) -> Basis:
    """The mean of each of the matrix's genes in each of its cell types, over the quantile-normalised pool.

    No value of the matrix is kept, so its genes and columns that the data lacks are left out.
    `gene_names` gives the datasets' name for genes that the matrix calls otherwise.
    """
    tree = reference.tree
    types = {column: basis.cell_types.get(column, "") for column in basis.values}
    types = {column: kind for column, kind in types.items() if kind in tree and tree.can_be_column(kind)}
    if not types:
        raise InputError(NO_KNOWN_COLUMN)
    sources, notes = survey(reference, types.values())
    columns, left_out = assign_columns(
        sources, lambda present: _partition(present, set(types.values()), tree), parameters.min_samples
    )
    pool = NormalisedPool(sources, columns, parameters.coverage)
    genes = basis.values.index
    values = pool.means.reindex([gene_names.get(gene, gene) for gene in genes]).set_axis(genes).dropna()
    if len(values) < MIN_SHARE_OF_GENES * len(genes):
        raise InputError(
            f"The datasets cover only {len(values):,} of the matrix's {len(genes):,} genes, and half are needed. "
            "Use datasets of all genes, or lower coverage."
        )
    notes = [*pool.notes, *notes, *left_out]
    if len(lost := genes.difference(values.index)):
        notes.append(f"Left out {len(lost):,} of the matrix's genes, which are not in the pool: {listing(lost, 10)}.")

    names, successors = _names(types, pool.names, tree)
    for name in names.values():
        if replaced := [column for column, successor in successors.items() if successor == name != column]:
            notes.append(f"{name} stands for {', '.join(replaced)}, which the datasets do not tell apart.")
    if absent := [column for column in basis.values if column not in successors]:
        notes.append(f"Left out the columns that have no samples: {', '.join(absent)}.")
    if basis.mrna_factors or basis.target or basis.protocol == "abis":
        notes.append("The values are on a new scale, so the matrix's mRNA scaling and target quantiles do not apply.")
    markers = basis.markers
    if markers is not None:
        markers = markers.assign(cell_type=markers["cell_type"].map(successors)).dropna(subset="cell_type")
        markers = markers[markers["gene"].isin(values.index)].drop_duplicates(["gene", "cell_type"], ignore_index=True)
    return Basis(
        values[list(names)].rename(columns=names),
        unit=pool.unit,
        cell_types={name: kind for kind, name in names.items()},
        tissue=basis.tissue,
        markers=markers,
        fitted_on=basis.fitted_on,
        licence=basis.licence,
        citation=basis.citation,
        notes=tuple(notes),
    )


def _partition(present: Collection[str], wanted: set[str], tree: CellTypeTree) -> dict[str, str]:
    """The wanted types that have samples. Where none of a broader label's subsets has any, that label stands in."""
    columns = tree.partition(present, sorted(wanted))
    filled = set(columns.values())
    stand_ins = [
        kind
        for kind in set(present) - columns.keys()
        if any(tree.covers(kind, column) for column in wanted)
        and not any(tree.covers(kind, column) for column in filled)
    ]
    return columns | tree.partition(stand_ins)


def _names(
    types: Mapping[str, str], estimated: Collection[str], tree: CellTypeTree
) -> tuple[dict[str, str], dict[str, str]]:
    """The column name of each estimated type, in the matrix's order, and the name that each old column goes to."""
    names, successors = {}, {}
    for column, kind in types.items():
        if kind in estimated:
            names[kind] = successors[column] = column if list(types.values()).count(kind) == 1 else kind
        elif broader := [other for other in estimated if other not in types.values() and tree.covers(other, kind)]:
            names[broader[0]] = successors[column] = broader[0]
    return names, successors

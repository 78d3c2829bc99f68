"""Turning what a user asked for into settings that need no vocabulary, so that they mean the same in any release."""

from collections.abc import Sequence
from dataclasses import replace

from cellbasis.core.basis import Basis
from cellbasis.core.celltypes import CellTypeTree
from cellbasis.core.expression import Expression
from cellbasis.core.genes import GeneTable
from cellbasis.core.results import Settings


def bind(
    settings: Settings, basis: Basis, expression: Expression, tree: CellTypeTree, genes: GeneTable | None = None
) -> Settings:
    """Fill in `gene_names`, `groups` and `left_out` for this basis and this input."""
    gene_names = {} if settings.exact_genes else current_gene_names(basis, [expression], genes)
    groups = tree.groups(basis.values.columns, basis.cell_types, settings.level) if settings.level else {}
    left_out = []
    if settings.immune_only:
        left_out = [column for column, name in basis.cell_types.items() if not tree.is_immune(name)]
    return replace(settings, gene_names=gene_names, groups=groups, left_out=left_out)


def current_gene_names(
    basis: Basis, tables: Sequence[Expression] = (), genes: GeneTable | None = None
) -> dict[str, str]:
    """Today's symbol for each gene of the basis that has been renamed, to give to `Basis.renamed`.

    If all of `tables` still have the old name, they were read with other gene names, and it matches as it stands.
    """
    renamed = (genes or GeneTable.builtin()).current_names(basis.values.index)
    if not tables:
        return renamed
    return {old: new for old, new in renamed.items() if any(old not in table.values.index for table in tables)}

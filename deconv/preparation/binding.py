"""Turning what a user asked for into settings that need no vocabulary, so that they mean the same in any release."""

from dataclasses import replace

from cellbasis.core.basis import Basis
from cellbasis.core.celltypes import CellTypeTree
from cellbasis.core.expression import Expression
from cellbasis.core.genes import GeneTable
from cellbasis.core.results import Settings


def bind(
    settings: Settings, basis: Basis, expression: Expression, tree: CellTypeTree, genes: GeneTable | None = None
) -> Settings:
    """Fill in `gene_names` and `groups` for this basis and this input."""
    gene_names = {}
    if not settings.exact_genes:
        renamed = (genes or GeneTable.builtin()).current_names(basis.values.index)
        # A table that still has the old name was read with other gene names, so it matches as it stands.
        gene_names = {old: new for old, new in renamed.items() if old not in expression.values.index}
    groups = tree.groups(basis.values.columns, basis.cell_types, settings.level) if settings.level else {}
    return replace(settings, gene_names=gene_names, groups=groups)

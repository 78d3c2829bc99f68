"""From what a user asked for to checked, complete settings, which mean the same in any release."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Literal

from cellbasis.core.basis import Basis
from cellbasis.core.celltypes import CellTypeTree
from cellbasis.core.expression import Expression
from cellbasis.core.genes import GeneTable
from cellbasis.core.messages import InputError, Option, listing
from cellbasis.core.results import Settings
from cellbasis.deconv.solvers import load_method
from cellbasis.deconv.solvers.interface import Model


@dataclass(frozen=True)
class Protocol:
    """What happens before and after a solver.

    Attributes:
        method: The default solver.
        probes: How the probes of a gene are combined.
        normalise_cohort: Whether the whole cohort is first quantile normalised over all its genes.
        standardise: Whether the basis, as one block, and each sample are centred and scaled.
        absolute: Whether coefficients are reported as they are, with arrays first mapped to target quantiles.
    """

    method: str
    probes: Literal["mean", "max"] = "mean"
    normalise_cohort: bool = False
    standardise: bool = False
    intercept: bool = False
    absolute: bool = False


PROTOCOLS = {
    "standard": Protocol("svr", standardise=True, intercept=True),
    "vallania": Protocol("svr", normalise_cohort=True, standardise=True),
    "abis": Protocol("rlm", probes="max", absolute=True),
}


DEFAULT_PERMUTATIONS = 100
MAX_PERMUTATIONS = 100_000
MAX_SEED = 2**63 - 1
MAX_THREADS = 1024


def completed(settings: Settings, basis: Basis) -> Settings:
    """The settings with their defaults filled in, or an InputError."""
    protocol = basis.protocol if settings.protocol is None else settings.protocol
    if protocol not in PROTOCOLS:
        raise InputError(f"There is no protocol {protocol!r}. Choose from {listing(PROTOCOLS)}.")
    own_method = basis.method if protocol == basis.protocol else None
    name = (own_method or PROTOCOLS[protocol].method) if settings.method is None else settings.method
    method = load_method(name)
    if (settings.adapt or settings.gene_factors) and not (isinstance(method, Model) and method.adapts):
        raise InputError(
            f"The method {name} cannot adapt to a cohort or reuse gene factors. Use ",
            Option("method", "weighted"),
            ", or leave those options out.",
        )
    if bad := [gene for gene, factor in settings.gene_factors.items() if not 0 < factor < math.inf]:
        raise InputError(f"Gene factors must be positive numbers, and those of {listing(bad)} are not.")
    if settings.target and not PROTOCOLS[protocol].absolute:
        raise InputError(
            f"The {protocol} protocol uses no target quantiles. Add ",
            Option("protocol", "abis"),
            ", or leave out ",
            Option("target"),
            ".",
        )
    if settings.target and not (all(map(math.isfinite, settings.target)) and len(set(settings.target)) > 1):
        raise InputError(
            "Target quantiles must be finite numbers that are not all the same. Check ", Option("target"), "."
        )
    ungrouped = [name for name in basis.values.columns if name not in settings.groups]
    if settings.groups and ungrouped:
        raise InputError(f"The roll-up gives no group for {listing(ungrouped)}. Name one for every column.")
    if set(settings.left_out) >= set(basis.values.columns):
        raise InputError("The basis has no immune cells. Leave out ", Option("immune_only"), ".")
    permutations = DEFAULT_PERMUTATIONS if settings.permutations is None else settings.permutations
    return replace(
        settings,
        method=name,
        protocol=protocol,
        permutations=whole_number("permutations", permutations, 0, MAX_PERMUTATIONS),
        seed=whole_number("seed", settings.seed, 0, MAX_SEED),
    )


def carried_over(settings: Settings, old: Basis, new: Basis) -> Settings:
    """What a user chose for a run under `old`, to run it again under `new`. What was the old matrix's own gives way."""
    own = completed(Settings(), old)
    return replace(
        settings,
        method=None if settings.method == own.method and not settings.adapt else settings.method,
        protocol=None if settings.protocol == own.protocol else settings.protocol,
        gene_factors=settings.gene_factors if new.content_hash == old.content_hash else {},
    )


def whole_number(option: str, value: object, low: int, high: int) -> int:
    if not isinstance(value, Integral) or not low <= int(value) <= high:
        raise InputError(Option(option), f" must be a whole number from {low} to {high:,}, not {value!r}.")
    return int(value)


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
    renamed = (genes or basis.species.genes).current_names(basis.values.index)
    if not tables:
        return renamed
    return {old: new for old, new in renamed.items() if any(old not in table.values.index for table in tables)}

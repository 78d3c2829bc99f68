"""Estimating cell proportions, with or without a store."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Unpack, cast

import pandas as pd

from cellbasis.api.inputs import (
    BasisSource,
    CohortInput,
    as_basis,
    as_cohort,
    basis_warnings,
    default_basis,
    is_stored_cohort,
    matches_as_typed,
    name_of,
    tree_of,
    unique_names,
)
from cellbasis.api.run_options import RunKeywords
from cellbasis.api.verbs import StoreHandle, guarded, verb
from cellbasis.core.basis import NamedBasis
from cellbasis.core.expression import Expression
from cellbasis.core.keywords import only, spelt_out
from cellbasis.core.messages import InputError, Note, Option, Weight
from cellbasis.core.options import BUILT_IN
from cellbasis.core.progress import Progress, silent
from cellbasis.core.reliability import caution_notes, cautions_in
from cellbasis.core.results import Deconvolution, Settings
from cellbasis.deconv.resolution import resolution_of
from cellbasis.deconv.runner import DEFAULTS, run
from cellbasis.deconv.settings import bind
from cellbasis.ingest.options import ReadKeywords, Source
from cellbasis.ingest.reading.basis import read_target
from cellbasis.ingest.reading.gene_tables import load_gene_table


@spelt_out
def deconvolve(
    data: CohortInput | Sequence[CohortInput],
    basis: BasisSource | None = None,
    *,
    store: StoreHandle | None = None,
    progress: Progress = silent,
    **options: Unpack[RunKeywords],
) -> pd.DataFrame:
    """The table of `estimate`: the cell proportions of bulk samples.

    Args:
        data: A table of genes × samples, a folder of quantifier output, or a stored cohort's name. Each of a
            list is a run of its own.
        basis: The matrix: name, name@3 or name@alias; or a table of genes × cell types.
            Default: blood, or mouse for a mouse table.
        store: Records the run.

    Returns:
        A row per sample: proportions, then fit statistics. Its `attrs` name the matrix, its version and the run,
        and hold the notes. For a list, rows are by `cohort` and sample, and `attrs["runs"]` has those of each.

    Example:
        >>> cellbasis.deconvolve("expression.tsv", level="broad")
    """
    if isinstance(data, list | tuple):
        inputs = several(data, options).items()
        return stacked(
            {name: deconvolve(each, basis, store=store, progress=progress, **options) for name, each in inputs}
        )
    return estimate(cast(CohortInput, data), basis, store=store, progress=progress, **options).table()


def several(inputs: Sequence[CohortInput], options: Mapping[str, object]) -> dict[str, CohortInput]:
    """The inputs by name. Files that share one go by their paths."""
    if not inputs or (len(inputs) > 1 and options.get("name")):
        raise InputError("Give at least one input, and ", Option("name"), " only with just one.")
    return dict(zip(unique_names(inputs, [name_of(each) for each in inputs]), inputs, strict=True))


def stacked(tables: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    table = pd.concat(tables, names=["cohort"])
    table.attrs = {"runs": {name: each.attrs for name, each in tables.items()}}
    return table.droplevel(1) if table.index.names[1] is None else table


@verb("deconvolve", doing="Estimating {}", post="/runs", page="runs/{run_id}", form="./")
def estimate(
    data: CohortInput,
    basis: BasisSource | None = None,
    *,
    store: StoreHandle | None = None,
    progress: Progress = silent,
    **options: Unpack[RunKeywords],
) -> Deconvolution:
    """Estimate the cell proportions of bulk samples. With a store, the run is recorded.

    Args:
        data: A table of genes × samples, a folder of quantifier output, or a stored cohort's name.
        basis: The matrix: name, name@3 or name@alias; or a table of genes × cell types.
            Default: blood, or mouse for a mouse table.
        store: Records the run.

    Returns:
        Proportions, intervals, coefficients, fit and marker coverage, with the settings and the matrix that gave them.

    Example:
        >>> cellbasis.estimate("expression.tsv").intervals
    """
    store = store and guarded(store)
    named = None if basis is None else as_basis(basis, store)
    if matches_as_typed(named) or _stored_as_typed(data, store):
        options["exact_genes"] = True
    progress("Reading", 0, 1)
    expression = as_cohort(data, store, samples=options.get("samples"), **only(ReadKeywords, options)).expression
    progress("Reading", 1, 1)
    if named is None:
        named = default_basis(expression, store)
        if named.name != BUILT_IN:
            template = "The genes are {species} genes, so the matrix is {basis}."
            chosen = Note("species", template, species=expression.species.name, basis=named.ref)
            expression = replace(expression, notes=(chosen, *expression.notes))
    return estimate_expression(expression, named, store, progress, options, input_name=name_of(data))


def estimate_expression(
    expression: Expression,
    named: NamedBasis,
    store: StoreHandle | None,
    progress: Progress,
    options: RunKeywords,
    *,
    input_name: str,
    earlier: Settings = DEFAULTS,
) -> Deconvolution:
    """`estimate`, for a table that has been read. Options that are left out are as in `earlier`."""
    target, factors_from, basis_hash = options.get("target"), options.get("factors_from"), named.basis.content_hash
    settings = replace(earlier, **only(Settings, options))
    if "target" in options:
        settings = replace(settings, target=[] if target is None else list(read_target(target)))
    if factors_from is not None:
        settings = replace(settings, gene_factors=_learnt_factors(factors_from, basis_hash, store))
    genes = None if settings.exact_genes else load_gene_table(options.get("gene_table"))
    settings = bind(settings, named.basis, expression, tree_of(store), genes)
    result = run(expression, named.basis, settings, threads=options.get("threads"), progress=progress)
    cautions = caution_notes(cautions_in(resolution_of(named.basis)), Weight.DETAIL)
    run_name = options.get("name")
    result = replace(
        result,
        notes=(*basis_warnings(named, store), *expression.notes, *result.notes, *cautions),
        samples=expression.samples,
        provenance={
            "cohort": run_name or input_name,
            "basis": named.name,
            "version": named.version,
            "basis_hash": basis_hash,
        },
    )
    if store is None:
        return result
    from cellbasis.registry.runs import runs

    return runs.record(store.database, expression, named.basis, result, named=bool(run_name))


def _stored_as_typed(data: Source, store: StoreHandle | None) -> bool:
    if store is None or not is_stored_cohort(data, store):
        return False
    from cellbasis.api.data.cohorts import Cohorts

    return Cohorts(store).has_exact_genes(str(data))


def _learnt_factors(source: "int | Deconvolution", basis_hash: str, store: StoreHandle | None) -> dict[str, float]:
    if not isinstance(source, Deconvolution):
        if store is None:
            raise InputError(
                "A run's platform factors are kept in the store, and there is none. Name it with ", Option("store"), "."
            )
        from cellbasis.registry.runs import runs

        source = store.database.look_up(runs.load_result, source)
    if not source.gene_factors:
        raise InputError("That run learnt no platform factors. Give one that was made with ", Option("adapt"), ".")
    if source.provenance["basis_hash"] != basis_hash:
        raise InputError("Platform factors belong to the matrix that they were learnt with. Use that run's basis.")
    return source.gene_factors

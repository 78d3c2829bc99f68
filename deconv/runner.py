"""The one runner: aligns a table with a basis, follows a protocol, calls a solver and labels the result."""

from dataclasses import replace

import numpy as np
import pandas as pd

from cellbasis.core.basis import Basis
from cellbasis.core.correction import corrected
from cellbasis.core.expression import WHOLE_TRANSCRIPTOME, Expression
from cellbasis.core.flags import UNMEASURED, summaries
from cellbasis.core.messages import InputError, Note, listing
from cellbasis.core.progress import Progress, silent
from cellbasis.core.quantiles import map_to_target
from cellbasis.core.results import Deconvolution, Settings
from cellbasis.deconv import flags, origin, preparation
from cellbasis.deconv.batches import estimate
from cellbasis.deconv.coverage import Markers
from cellbasis.deconv.parallel import available_cores, one_blas_thread
from cellbasis.deconv.settings import MAX_THREADS, PROTOCOLS, completed, whole_number
from cellbasis.deconv.solvers import load_method
from cellbasis.deconv.solvers.interface import Floats, Mask, Model, Problem, Regression
from cellbasis.deconv.solvers.linalg import row_products, shares

DEFAULTS = Settings()


def run(
    expression: Expression,
    basis: Basis,
    settings: Settings = DEFAULTS,
    *,
    threads: int | None = None,
    progress: Progress = silent,
) -> Deconvolution:
    """Estimate each sample's cell proportions. Safe to call from several threads at once.

    Genes and samples are sorted before any arithmetic, so that their order in the table changes nothing.
    """
    settings = completed(settings, basis)
    threads = available_cores() if threads is None else whole_number("threads", threads, 1, MAX_THREADS)
    method, protocol = load_method(str(settings.method)), PROTOCOLS[str(settings.protocol)]
    any_platform = isinstance(method, Model) and method.any_platform
    names = _sample_names(expression)
    basis = basis.renamed(settings.gene_names)
    markers = Markers.of(basis)
    genes, columns = markers.table.index, basis.values.columns
    gene_of_row = genes.get_indexer(expression.values.index)
    markers.require_in(expression)
    conversion = preparation.choose_conversion(expression, basis, genes, settings)

    values = preparation.gene_values(expression, genes, protocol, conversion)
    present = np.isfinite(values)
    shared = present.sum(axis=0) > 0
    markers.require_enough(shared)
    sparse = markers.too_few(present)
    constant = ~sparse & (preparation.is_flat(expression, gene_of_row >= 0) | ~preparation.varies(values))
    by_name = np.argsort(names.to_numpy(dtype=str))
    rows = by_name[~(sparse | constant)[by_name]]
    values = values[rows]
    origins = origin.Origin.of(expression, genes, rows)
    if protocol.normalise_cohort and len(rows):
        values[:, shared] = preparation.cohort_normalised(
            expression, rows, genes[shared], protocol, conversion, progress
        )
    elif conversion.target:
        values[:, shared] = map_to_target(values[:, shared].T, conversion.target).T

    on_shared = _on_genes(basis, genes[shared])
    outputs, groups = _roll_up(columns, settings)
    problem = Problem(
        basis=_on_genes(basis, genes) if any_platform else on_shared,
        samples=values if any_platform else values.compress(shared, axis=1),
        unit=expression.unit,
        settings=settings,
        groups=groups,
        threads=threads,
        progress=progress,
        lengths=conversion.lengths,
        is_foreign=origins.is_foreign & origin.is_for_blood(basis),
        has_all_genes=len(expression.values) >= WHOLE_TRANSCRIPTOME,
    )
    with one_blas_thread(str(settings.method)):
        solution, statistics = estimate(problem, method, protocol, conversion.absolute)

    finished = solution.coefficients if conversion.absolute else shares(solution.coefficients)
    proportions = row_products(finished, groups)
    inseparable = flags.inseparable(on_shared.values.to_numpy(), protocol.intercept and isinstance(method, Regression))
    is_far = np.zeros(len(rows), bool) if solution.is_far is None else solution.is_far
    raised = flags.merged(
        {"missing_values": (present[rows] != shared).any(axis=1)},
        flags.by_type("few_markers", columns, markers.few(present[rows])),
        flags.by_type("inseparable", columns, np.tile(inseparable, (len(rows), 1))),
        {"platform": np.full(len(rows), conversion.crosses_platform and not any_platform)},
        origins.flags(basis, solution.misfit, is_far),
        flags.implausible_fractions(proportions, outputs) if conversion.absolute else {},
        solution.flags,
    )
    if settings.left_out:
        raised["few_immune_cells"] = proportions.sum(axis=1) < flags.LEAST_IMMUNE_SHARE
        proportions = shares(proportions)
    unmeasured = {name.partition(":")[2]: raised.pop(name) for name in [*raised] if name.startswith("unmeasured:")}
    flags_by_sample = flags.joined(
        {"constant": constant, "too_few_markers": sparse} | flags.placed(raised, rows, len(names)), len(names)
    )
    is_given = ~raised["not_blood"] if origin.withholds(basis) else np.ones(len(rows), bool)

    def by_sample(table: Floats, header: pd.Index | list[str], kept: Mask | slice = is_given) -> pd.DataFrame:
        return pd.DataFrame(table[kept], names[rows[kept]], header).reindex(names)

    fit = by_sample(statistics, ["fit_r", "fit_rmse", "fit_p"], slice(None)).assign(fit_flags=flags_by_sample)
    unmeasured = {name: samples & is_given for name, samples in unmeasured.items() if (samples & is_given).any()}
    notes = [*conversion.notes, *solution.notes, *summaries(flags_by_sample, int((~is_given).sum()))]
    if unmeasured:
        fit[UNMEASURED] = flags.joined(flags.placed(unmeasured, rows, len(names)), len(names))
        text = "In {count:,} of {samples:,} samples the genes say too little to measure some of these: {types:12}."
        count = fit[UNMEASURED].ne("").sum()
        notes.append(Note("unmeasured", text, count=count, samples=len(names), types=unmeasured))
    intervals = None
    if solution.intervals is not None:
        low, high = (by_sample(bound, outputs).to_numpy().ravel() for bound in solution.intervals)
        pairs = pd.MultiIndex.from_product([names, outputs], names=["sample", "cell_type"])
        intervals = pd.DataFrame({"low": low, "high": high}, pairs).reset_index()
    result = Deconvolution(
        coefficients=by_sample(solution.coefficients, columns),
        proportions=by_sample(proportions, outputs),
        absolute=conversion.absolute and not settings.left_out,
        fit=fit,
        coverage=markers.coverage(shared),
        settings=settings,
        intervals=intervals,
        gene_factors=solution.gene_factors if isinstance(method, Model) and method.adapts else {},
        notes=tuple(notes),
    )
    return corrected(result, expression, basis)


def _sample_names(expression: Expression) -> pd.Index:
    names = expression.values.columns.rename("sample")
    if names.empty:
        raise InputError("The table holds no samples. Give one column of values for each.")
    if not names.is_unique:
        raise InputError(f"The table repeats the samples {listing(names[names.duplicated()])}. Give each its own name.")
    return names


def _on_genes(basis: Basis, genes: pd.Index) -> Basis:
    by_gene = {name: layer.reindex(genes) for name, layer in basis.layers.items() if layer.index.name == "gene"}
    try:
        return replace(basis, values=basis.values.loc[genes], layers=basis.layers | by_gene)
    except InputError as error:
        raise InputError("Too few markers are in the table. On those that are: ", error.message) from None


def _roll_up(columns: pd.Index, settings: Settings) -> tuple[pd.Index, Floats]:
    """The output columns, and columns × outputs with a 1 where the first goes into the second."""
    homes = [None if column in settings.left_out else settings.groups.get(column, column) for column in columns]
    positions, outputs = pd.factorize(pd.Index(homes))
    return outputs, np.equal.outer(positions, np.arange(len(outputs))).astype(float)

"""The one runner: aligns a table with a basis, follows a protocol, calls a solver and labels the result."""

from dataclasses import replace

import numpy as np
import pandas as pd

from cellbasis.core.basis import Basis
from cellbasis.core.errors import InputError, listing
from cellbasis.core.expression import Expression
from cellbasis.core.progress import Progress, silent
from cellbasis.core.quantiles import map_to_target
from cellbasis.core.results import Deconvolution, Settings
from cellbasis.deconv.batches import estimate
from cellbasis.deconv.diagnostics import flags, tissue
from cellbasis.deconv.parallel import available_cores, one_blas_thread
from cellbasis.deconv.preparation import prepare
from cellbasis.deconv.preparation.conversion import plan_conversion
from cellbasis.deconv.preparation.coverage import Markers
from cellbasis.deconv.protocols import PROTOCOLS
from cellbasis.deconv.settings import MAX_THREADS, completed, whole_number
from cellbasis.deconv.solvers import load_method
from cellbasis.deconv.solvers.interface import Floats, Model, Problem, Regression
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
    threads = available_cores() if threads is None else whole_number("--threads", threads, 1, MAX_THREADS)
    method, protocol = load_method(str(settings.method)), PROTOCOLS[str(settings.protocol)]
    names = _sample_names(expression)
    basis = basis.renamed(settings.gene_names)
    markers = Markers.of(basis)
    genes = markers.table.index
    gene_of_row = genes.get_indexer(expression.values.index)
    markers.require_enough(np.isin(np.arange(len(genes)), gene_of_row))
    conversion = plan_conversion(
        expression,
        basis,
        absolute=protocol.absolute and isinstance(method, Regression),
        target=tuple(settings.target or basis.target) if protocol.absolute else (),
    )

    values = prepare.gene_values(expression, genes, protocol, conversion)
    present = np.isfinite(values)
    shared = present.sum(axis=0) > 0
    markers.require_enough(shared)
    sparse = markers.too_few(present)
    constant = ~sparse & (prepare.is_flat(expression, gene_of_row >= 0) | ~prepare.varies(values))
    by_name = np.argsort(names.to_numpy(dtype=str))
    rows = by_name[~(sparse | constant)[by_name]]
    values = values[np.ix_(rows, shared)]
    if protocol.normalise_cohort and len(rows):
        values = prepare.cohort_normalised(expression, rows, genes[shared], protocol, conversion, progress)
    elif conversion.target:
        values = map_to_target(values.T, conversion.target).T

    aligned = _on_genes(basis, genes[shared])
    columns = basis.values.columns
    outputs, groups = _roll_up(columns, settings.groups)
    problem = Problem(aligned, values, expression.unit, settings, groups, threads, progress)
    with one_blas_thread(str(settings.method)):
        solution, statistics = estimate(problem, method, protocol, conversion.absolute)

    def labelled(table: Floats, header: pd.Index | list[str]) -> pd.DataFrame:
        return pd.DataFrame(table, names[rows], header)

    finished = solution.coefficients if conversion.absolute else shares(solution.coefficients)
    proportions = labelled(row_products(finished, groups), outputs)
    inseparable = flags.inseparable(aligned.values.to_numpy(), protocol.intercept and isinstance(method, Regression))
    wrong_platform = conversion.crosses_platform and not (isinstance(method, Model) and method.any_platform)
    on_fitted = {
        "missing_values": (present[rows] != shared).any(axis=1),
        **flags.by_type("few_markers", columns, markers.few(present[rows])),
        **flags.by_type("inseparable", columns, np.tile(inseparable, (len(rows), 1))),
        "platform": np.full(len(rows), wrong_platform),
        **tissue.wrong_tissue(prepare.gene_values(expression, tissue.PANEL, protocol, conversion)[rows], basis),
        **(flags.implausible_fractions(proportions) if conversion.absolute else {}),
    }
    for name, raised in solution.flags.items():
        on_fitted[name] = raised | on_fitted.get(name, False)
    flagged = flags.as_table({"constant": constant, "too_few_markers": sparse}, names).join(
        flags.as_table(on_fitted, names[rows]).reindex(names, fill_value=False)
    )
    intervals = None
    if solution.intervals is not None:
        low, high = (labelled(bound, outputs).reindex(names).to_numpy().ravel() for bound in solution.intervals)
        pairs = pd.MultiIndex.from_product([names, outputs], names=["sample", "cell_type"])
        intervals = pd.DataFrame({"low": low, "high": high}, pairs).reset_index()
    fit = labelled(statistics, ["fit_r", "fit_rmse", "fit_p"]).reindex(names)
    return Deconvolution(
        coefficients=labelled(solution.coefficients, columns).reindex(names),
        proportions=proportions.reindex(names),
        absolute=conversion.absolute,
        fit=fit.assign(fit_flags=flags.joined(flagged)),
        coverage=markers.coverage(shared),
        settings=settings,
        intervals=intervals,
        gene_factors=solution.gene_factors if isinstance(method, Model) and method.adapts else {},
        notes=(*conversion.notes, *solution.notes, *flags.summary(flagged)),
    )


def _sample_names(expression: Expression) -> pd.Index:
    names = expression.values.columns.rename("sample")
    if names.empty:
        raise InputError("The table holds no samples. Give one column of values for each.")
    if not names.is_unique:
        raise InputError(f"The table repeats the samples {listing(names[names.duplicated()])}. Give each its own name.")
    return names


def _on_genes(basis: Basis, genes: pd.Index) -> Basis:
    layers = {
        name: layer.reindex(genes) if layer.index.name == "gene" else layer for name, layer in basis.layers.items()
    }
    try:
        return replace(basis, values=basis.values.loc[genes], layers=layers)
    except InputError as error:
        raise InputError(f"Too few markers are in the table. On those that are: {error}") from None


def _roll_up(columns: pd.Index, groups: dict[str, str]) -> tuple[pd.Index, Floats]:
    """The output columns, and columns × outputs with a 1 where the first goes into the second."""
    homes, outputs = pd.factorize(pd.Index([groups.get(column, column) for column in columns]))
    return outputs, np.eye(len(outputs))[homes]

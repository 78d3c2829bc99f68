"""A robust fit on relative error that trusts each gene as far as the reference's own variation allows.

For gene g of a sample y, with basis X and coefficients θ ≥ 0,

    log(y_g + f_g) = log(L_g^λ exp(U_g z) a_g X_g θ + b + f_g) + error_g.

f is a floor below which values are noise, and b ≥ 0 is the sample's background. L is the gene's length, and λ is
fitted, so the unit does not matter. U holds the patterns in which platforms are known to shift many genes together,
and z ~ N(0, 1) is the sample's position on them. a_g is 1, unless it was learnt from a cohort. Errors follow Student's
t (Lange, Little and Taylor 1989). Their variance is that of X_g θ between the reference's studies and donors, relative
to the fitted value, times a scale that each sample sets, plus the noise of counting reads.

Nothing is assumed of θ. A second fit, with a lower floor, divides the broad types into subsets. Usual shares enter
only after both, in `levels`.
"""

from dataclasses import replace

import pandas as pd

from cellbasis.core.celltypes import REMAINDER
from cellbasis.core.messages import Note, Weight
from cellbasis.deconv.parallel import chunks, in_threads
from cellbasis.deconv.solvers.interface import NO_CONVERGENCE, Model, Problem, Solution
from cellbasis.deconv.solvers.linalg import row_products
from cellbasis.deconv.solvers.weighted import layers
from cellbasis.deconv.solvers.weighted.adaptation import NO_SUBSETS, adapt
from cellbasis.deconv.solvers.weighted.fitting import BATCH_SAMPLES, fit_samples
from cellbasis.deconv.solvers.weighted.levels import UsualShares, in_tissue
from cellbasis.deconv.solvers.weighted.model import GeneModel, with_states
from cellbasis.deconv.solvers.weighted.observations import Observations
from cellbasis.deconv.solvers.weighted.uncertainty import Uncertainty


def solve(problem: Problem) -> Solution:
    basis, columns = problem.basis, problem.basis.values.columns
    problem, into_columns = with_states(problem)
    genes = problem.basis.values.index
    model = GeneModel.of(problem.basis, problem.lengths, problem.unit)
    factors = pd.Series(problem.settings.gene_factors, dtype=float).reindex(genes).fillna(1.0).to_numpy()
    usual = UsualShares.of(problem.basis)
    uncertainty = Uncertainty.of(problem, usual)
    is_refined = usual.shares.any() and model.excess is None and layers.GENES in problem.basis.layers
    learnt, notes = {}, [uncertainty.note]
    if len(with_prior := columns[usual.shares @ into_columns > 0]):
        text = "Usual shares in adults set the level of {types:3} where it is low, by one curve for all samples."
        notes.append(Note("usual_shares", text, Weight.DETAIL, types=with_prior))
    if layers.CELL_SIZE in basis.layers and not problem.settings.left_out:
        text = "In a tumour, `{column}` is the purity. It also counts any normal epithelium, which genes cannot tell."
        notes.append(Note("purity", text, column=REMAINDER))
    if problem.settings.adapt:
        adapted, note = adapt(problem, model, factors, usual, uncertainty) if is_refined else (None, NO_SUBSETS)
        notes.append(note)
        if adapted is not None:
            factors, learnt = adapted, dict(zip(genes, adapted.tolist(), strict=True))
    for_subsets = model.for_subsets().on_platform(factors)
    model = model if is_refined else model.on_platform(factors)

    def fit(part: slice) -> Solution:
        observed = Observations.of(problem.samples[part], model)
        refined = fit_samples(for_subsets, observed) if is_refined else None
        fits = fit_samples(model, observed, start=refined)
        refined = refined or fits
        fits = replace(fits, coefficients=usual.reported(fits, refined))
        reported = in_tissue(fits, basis, into_columns) if uncertainty.is_tissue else fits
        return Solution(
            row_products(reported.coefficients, into_columns),
            {NO_CONVERGENCE: ~fits.converged, **uncertainty.flags(fits, refined)},
            uncertainty.intervals(reported),
            misfit=fits.scale,
            is_far=uncertainty.is_far(fits),
            length_exponents=fits.length_exponent,
        )

    batches = chunks(len(problem.samples), BATCH_SAMPLES)
    whole = Solution.joined(in_threads(fit, batches, problem.threads, problem.progress, "Fitting samples"))
    if problem.lengths is None:
        whole = replace(whole, length_exponents=None)
    return replace(whole, gene_factors=learnt, notes=tuple(notes))


METHOD = Model(solve, adapts=True, any_platform=True)

"""One profile per cell type, from studies that each hold some of the types and some of the genes.

For gene g in profile p of study s,

    log(x_pg + floor) = log(a_sg Σ_k c_pk m_kg + floor) + error.

m is the consensus. a is what the study's platform does to the gene in every cell type alike, so only contrasts within
a study tell types apart. c is what the profile is made of: a broad sort is a mixture of its subsets, and any sort may
hold a few other cells. The three are updated in turn, with Cauchy weights on the errors and on log a. Given c, genes
are independent, so c is learnt on the most informative genes, and all genes are then fitted in blocks.
"""

from collections.abc import Sequence

import numpy as np

from cellbasis.core.celltypes import CellTypeTree
from cellbasis.deconv.parallel import available_cores, in_threads
from cellbasis.registry.builders.weighted.panel import Panel, agreement, first_weights, prior_weights
from cellbasis.registry.builders.weighted.parameters import MODEL, WeightedParameters

ROUNDS, ROUNDS_PER_GENE = 18, 14
SETTLED_STEP, SETTLED_EFFECT = 0.03, 0.4
INFORMATIVE_GENES, INFORMATIVE_CELLS = 1200, 400_000
"""The most genes, and genes × profiles, on which compositions are learnt. Half as many plain genes set the scales."""
LEAST_VALUE = 0.02
LEAST_ERROR_VARIANCE = 0.005
ROUND_OF_WEIGHTS = 6
"""Impurities come in only after the weights, or they would hide a wrong label."""
EXCHANGES = 8
FITTED_GENES, LEAST_FITTED_GENES, GAP_ROUNDS = 1000, 20, 5


class Consensus:
    """
    Attributes:
        values: m, columns × genes.
        effects: log a, studies × genes. NaN where the study lacks the gene.
        composition: c, profiles × columns.
        shares: The composition as shares of 1.
        errors: Profiles × genes.
        agreement: For each profile, from 0 to 1: how much of its prior weight it keeps.
        weights: For each profile, how many studies it counts as.
        evidence: Columns × genes: about how many studies measured each value.
    """

    def __init__(self, panel: Panel, parameters: WeightedParameters) -> None:
        sorted_shares = panel.labelled * ~panel.mixtures[:, None]
        priors = prior_weights(panel)
        guess = _first_guess(panel, sorted_shares * first_weights(panel, priors)[:, None])
        composition, agreed, variance = _learn_profiles(panel, guess, priors, parameters)
        weights = priors * agreed
        if not weights.all():
            guess = _first_guess(panel, sorted_shares * weights[:, None])
        values, errors = np.empty_like(guess), np.empty_like(panel.values)
        effects = np.empty((len(panel.studies), guess.shape[1]), np.float32)

        def fit(block: slice) -> None:
            genes = _Genes(panel, np.arange(block.start, block.stop), guess, weights)
            for _ in range(ROUNDS_PER_GENE):
                moving = genes.improve(composition, variance)
                values[:, genes.places] = genes.values
                effects[:, genes.places] = np.where(genes.study_weights > 0, genes.effects, np.nan)
                if not moving.any():
                    break
                genes.keep(moving)
            gain = np.exp(np.nan_to_num(effects[:, block]))[panel.study]
            fitted = gain * (composition @ values[:, block]) + panel.floors
            errors[:, block] = np.log((panel.values[:, block] + panel.floors) / fitted)

        in_threads(fit, panel.blocks, available_cores())
        measured = panel.weights * (effects > MODEL.dead_gain)[panel.study]
        self.values, self.effects, self.errors = values, effects, errors
        self.composition, self.shares = composition, composition / composition.sum(axis=1, keepdims=True)
        self.agreement, self.weights, self.evidence = agreed, weights, (sorted_shares.T * weights) @ measured

    def column_scales(self, panel: Panel, parent_weight: float) -> np.ndarray:
        """A factor for each column, so that all stand for the same number of transcripts.

        A study's profiles have equal totals, so the amounts of each column that they were found to hold say how the
        columns compare. Least squares joins the studies' figures. Totals over a few chosen genes hardly count.
        """
        weights = panel.weights.max(axis=1) * self.weights * ~panel.mixtures
        weights = weights * np.where(panel.of_parent, parent_weight, np.where(panel.narrow, 0.01, 1)) + 1e-9
        amounts = np.log(self.composition.sum(axis=1))
        table = np.column_stack([self.shares, amounts])
        sums = np.add.reduceat(weights[:, None] * table, panel.starts)
        study_means = sums / np.add.reduceat(weights, panel.starts)[:, None]
        # Comparisons across studies decide only for columns that no study compares with the rest.
        centred = np.vstack([table - study_means[panel.study], table - np.average(table, axis=0, weights=weights)])
        roots = np.sqrt(np.concatenate([weights, 1e-3 * np.minimum(weights, 1)]))
        logs = np.linalg.lstsq(centred[:, :-1] * roots[:, None], centred[:, -1] * roots, rcond=1e-7)[0]
        level = np.average(amounts - self.shares @ logs, weights=weights)
        scales: np.ndarray = np.exp(logs + level)
        return scales


def _first_guess(panel: Panel, shares: np.ndarray) -> np.ndarray:
    """Geometric means. Where no study of a type has a gene, the mean of the other types stands in, never zero."""
    evidence = shares.T @ panel.weights
    sums = [shares.T @ (panel.weights[:, part] * np.log(panel.values[:, part] + LEAST_VALUE)) for part in panel.blocks]
    means = np.hstack(sums) / np.where(evidence > 0, evidence, 1)
    typical = means.sum(axis=0) / np.maximum((evidence > 0).sum(axis=0), 1)
    guess: np.ndarray = np.exp(np.where(evidence > 0, means, typical)).astype(np.float32)
    return guess


def _learn_profiles(
    panel: Panel, guess: np.ndarray, priors: np.ndarray, parameters: WeightedParameters
) -> tuple[np.ndarray, np.ndarray, float | None]:
    """Each profile's composition and agreement, and the variance of the errors if there are to be study effects."""
    composition, weights, agreed = panel.labelled.copy(), first_weights(panel, priors), np.ones_like(priors)
    count = min(INFORMATIVE_GENES, max(INFORMATIVE_CELLS // len(panel.study), 20 * len(guess)))
    plain = np.arange(0, guess.shape[1], max(1, 2 * guess.shape[1] // count))
    # A parent's genes are few, and are all that ties it to the other studies.
    in_parent = np.flatnonzero(panel.weights[panel.of_parent].any(axis=0))
    informative = np.argsort(-np.log1p(guess).std(axis=0), kind="stable")[:count]
    inherited = in_parent[:: 1 + len(in_parent) // count]
    first = _Genes(panel, np.union1d(plain, inherited), guess, weights)
    for _ in range(2):
        composition *= first.scales(composition)
    genes, variance = _Genes(panel, np.unique(np.concatenate([informative, plain, inherited])), guess, weights), None
    for done in range(ROUNDS):
        if parameters.study_effects and done % 3 != 2:
            variance = genes.error_variance(composition)
        genes.improve(composition, variance)
        if done % 3 == 1:
            composition = genes.recomposed(composition, parameters.impurities and done > ROUND_OF_WEIGHTS)
        if done == ROUND_OF_WEIGHTS:
            errors, _, sensitivity, _ = genes.compare(composition)
            expressed = np.maximum(sensitivity, 1 - panel.floors / np.exp(genes.logs))
            agreed = agreement(panel, errors, expressed, genes.weights, priors)
            genes.weigh(priors * agreed)
    return composition, agreed, variance


class _Genes:
    """The consensus and the study effects of some genes, while they are being fitted."""

    def __init__(self, panel: Panel, places: np.ndarray, guess: np.ndarray, weights: np.ndarray) -> None:
        self.panel, self.places = panel, places
        self.logs = np.log(panel.values.take(places, axis=1) + panel.floors)
        self.values = guess.take(places, axis=1)
        self.weigh(weights)
        self.effects = np.zeros_like(self.study_weights)

    def weigh(self, weights: np.ndarray) -> None:
        self.weights = self.panel.weights.take(self.places, axis=1) * weights[:, None]
        self.study_weights = np.maximum.reduceat(self.weights, self.panel.starts)
        self.sorted_alone = (self.panel.labelled == 1).T.astype(np.float32) @ self.weights > 0

    def keep(self, wanted: np.ndarray) -> None:
        if not wanted.all():
            self.places = self.places[wanted]
            for part in ("logs", "values", "weights", "study_weights", "effects", "sorted_alone"):
                setattr(self, part, getattr(self, part).compress(wanted, axis=1))

    def compare(self, composition: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Errors, their weights, the part of the fit that is signal, and the fitted log's slope against the signal."""
        gain = np.exp(self.effects).take(self.panel.study, axis=0)
        signal = composition @ self.values
        fitted = gain * signal + self.panel.floors
        errors = self.logs - np.log(fitted)
        slope = gain / fitted
        return errors, self.weights / (1 + errors * errors), signal * slope, slope

    def scales(self, composition: np.ndarray) -> np.ndarray:
        """How far each profile is off as a whole, judged on genes that are well above the floor."""
        errors, weights, sensitivity, _ = self.compare(composition)
        weights *= np.square(np.square(sensitivity))
        scales: np.ndarray = np.exp((weights * errors).sum(axis=1) / ((weights * sensitivity).sum(axis=1) + 1e-9))
        return scales[:, None]

    def error_variance(self, composition: np.ndarray) -> float:
        errors, weights, _, _ = self.compare(composition)
        return float((weights * errors * errors).sum() / weights.sum()) + LEAST_ERROR_VARIANCE

    def improve(self, composition: np.ndarray, error_variance: float | None) -> np.ndarray:
        """One step in the study effects, if there is an `error_variance`, then one in the consensus.

        Returns whether each gene is still moving.
        """
        panel = self.panel
        errors, weights, sensitivity, slope = self.compare(composition)
        shared, unsettled = np.zeros(len(self.places), np.float32), np.zeros(len(self.places), bool)
        if error_variance is not None:
            # Values near the floor are mostly background, and say little of a platform's gain.
            leverage = weights * sensitivity * sensitivity
            ridge = self.study_weights * (error_variance / MODEL.gain_variance) / (1 + self.effects**2)
            pull = np.add.reduceat(leverage * errors, panel.starts) - ridge * self.effects
            stiffness = np.add.reduceat(leverage * sensitivity, panel.starts) + ridge + 1e-6
            step = np.clip(pull / stiffness, -1, 1)
            # In a study of one type, a gene that is on beyond any platform's gain is on in that type.
            lone = panel.alone[panel.starts]
            step[lone] = np.minimum(step[lone], MODEL.largest_gain - self.effects[lone])
            errors -= sensitivity * step.take(panel.study, axis=0)
            self.effects += step
            unsettled = np.square(step).mean(axis=0) > SETTLED_EFFECT**2
            # What all studies share belongs to the consensus.
            shared = (ridge * self.effects).sum(axis=0) / (ridge.sum(axis=0) + 1e-9)
            self.effects -= shared * (self.study_weights > 0)
        weights *= slope
        pulls, stiffnesses = weights * errors, weights * sensitivity
        shares = (
            composition.T
            * (panel.labelled.T > 0)
            * np.where(panel.mixtures, MODEL.mixture_weight, 1).astype(np.float32)
        )
        pull, stiffness = shares @ pulls, shares @ stiffnesses
        if not self.sorted_alone.all():
            # Subsets that were only ever sorted together move together: their small differences would fit noise.
            shares = panel.labelled.T * ~panel.mixtures
            pull = np.where(self.sorted_alone, pull, shares @ pulls)
            stiffness = np.where(self.sorted_alone, stiffness, shares @ stiffnesses)
        pull, stiffness = pull * self.values, stiffness * self.values
        step = np.clip(pull / (stiffness + 1e-3), -1, 1) + shared
        self.values = np.maximum(self.values * np.exp(step), LEAST_VALUE)
        moving: np.ndarray = unsettled | (np.abs(step * self.values / (self.values + 1)).max(axis=0) > SETTLED_STEP)
        return moving

    def recomposed(self, composition: np.ndarray, impurities: bool) -> np.ndarray:
        """Each profile's make-up by non-negative least squares, drawn towards what its label implies."""
        panel = self.panel
        errors, weights, sensitivity, slope = self.compare(composition)
        by_label = panel.labelled > 0
        impure = impurities & ~(panel.on_arrays | panel.of_parent)[:, None]
        return remixed(
            self.values,
            weights * slope * slope,
            weights * slope * (errors + sensitivity),
            expected=panel.labelled * composition.sum(axis=1, keepdims=True),
            ridge=np.where(by_label, MODEL.subset_ridge, MODEL.impurity_ridge),
            allowed=by_label | impure,
        )


def remixed(
    values: np.ndarray,
    curvatures: np.ndarray,
    pulls: np.ndarray,
    *,
    expected: np.ndarray,
    ridge: np.ndarray,
    allowed: np.ndarray,
) -> np.ndarray:
    """For each profile, the c ≥ 0 that minimises Σ_g ½ curvature_g (c·m_g)² − pull_g c·m_g, drawn towards `expected`.

    `values` is m, columns × genes. `curvatures` and `pulls` are profiles × genes, and the rest profiles × columns.
    `ridge` is relative to each column's own curvature. Solved by block principal pivoting (Júdice and Pires 1994).
    """
    size = len(values)
    first, second = np.triu_indices(size)
    hessians = np.empty((len(pulls), size, size))
    hessians[:, first, second] = hessians[:, second, first] = curvatures @ (values[first] * values[second]).T
    diagonal = np.arange(size)
    penalty = np.minimum(ridge * hessians[:, diagonal, diagonal], MODEL.largest_penalty) + 1e-6
    hessians[:, diagonal, diagonal] += penalty
    gradients = pulls @ values.T + penalty * expected
    solution, free = np.zeros(gradients.shape), expected > 0
    open_rows = np.arange(len(pulls))
    for _ in range(EXCHANGES):
        hessian, gradient, used = hessians[open_rows], gradients[open_rows], free[open_rows]
        system = np.where(used[:, :, None] & used[:, None, :], hessian, np.eye(size))
        found = np.linalg.solve(system, (gradient * used)[:, :, None])
        slack = gradient - (hessian @ found)[:, :, 0]
        solution[open_rows] = found[:, :, 0]
        free[open_rows] = allowed[open_rows] & np.where(used, found[:, :, 0] > 0, slack > 0)
        open_rows = open_rows[(free[open_rows] != used).any(axis=1)]
        if not len(open_rows):
            break
    solution = np.maximum(solution, 0)
    return np.where(solution.any(axis=1, keepdims=True), solution, expected).astype(np.float32)


def with_gaps_filled(
    values: np.ndarray, measured: np.ndarray, columns: Sequence[str], tree: CellTypeTree
) -> np.ndarray:
    """Columns × genes, in which a value that no study measured is predicted from the fuller columns.

    Over the genes that it has, a column is fitted as a mixture of those columns and of what its relatives among them
    all express. So macrophages take as much of a new monocyte marker as they show of the known ones.
    """
    values = values.copy()
    counts = measured.sum(axis=1)
    paths = [tree.path(column) if column in tree else [] for column in columns]
    for column in np.argsort(-counts, kind="stable"):
        gaps = ~measured[column]
        others = np.flatnonzero((measured & gaps).sum(axis=1) > gaps.sum() / 2)
        if not len(others) or counts[column] < LEAST_FITTED_GENES:
            continue
        families = {tuple(others)}
        for ancestor in paths[column]:
            families.add(tuple(other for other in others if ancestor in paths[other]))
        common = [values[list(family)].min(axis=0) for family in sorted(families) if len(family) > 1]
        predictors = np.vstack([values[others], *common])
        known = np.flatnonzero(measured[column])
        spread = np.log(predictors[:, known] + MODEL.offset).std(axis=0)
        known = known[np.argsort(-spread, kind="stable")[:FITTED_GENES]]
        values[column, gaps] = _mixture(values[column, known], predictors[:, known]) @ predictors[:, gaps]
    return values


def _mixture(target: np.ndarray, predictors: np.ndarray) -> np.ndarray:
    """Robust on the log scale, so that the column's own markers, which nothing predicts, have little weight."""
    amounts = np.full((1, len(predictors)), 1 / len(predictors), np.float32)
    for _ in range(GAP_ROUNDS):
        signal = amounts @ predictors
        errors = np.log((target + MODEL.offset) / (signal + MODEL.offset))
        slope = 1 / (signal + MODEL.offset)
        weights = slope / (1 + errors * errors)
        found = remixed(
            predictors,
            weights * slope,
            weights * (errors + signal * slope),
            expected=amounts,
            ridge=np.full(amounts.shape, 0.05),
            allowed=np.ones(amounts.shape, bool),
        )
        amounts = np.maximum(found, amounts / 5)
    mixture: np.ndarray = amounts[0]
    return mixture

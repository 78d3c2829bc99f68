"""Linear models with a random intercept for each subject, fitted by REML to many responses at once.

y = Xβ + Zu + e, with var y = σ²(I + γZZᵀ). The design is the same for every response, so it is rotated once into
independent residuals r whose variances are σ²(1 + γλ). After that, a response costs a few sums over r.
"""

from collections import Counter
from dataclasses import dataclass

import numpy as np
from scipy.linalg import null_space

from cellbasis.analysis.stats.limma import TTests

NEGLIGIBLE = 1e-9
RATIOS = np.concatenate([[0.0], np.logspace(-3, 9, 49)])
"""The values of γ among which the highest peak of the likelihood is first looked for."""
HALVINGS = 30


@dataclass(frozen=True, eq=False)
class ContrastFit(TTests):
    """
    Attributes:
        error, df: After Kenward and Roger (1997). With no subjects, those of ordinary least squares.
        sd, sd_df: For each response, the SD of a sample (between and within subjects together) and its df.
    """

    sd: np.ndarray
    sd_df: np.ndarray

    @property
    def hedges_g(self) -> np.ndarray:
        # On one degree of freedom the correction would take any effect to zero.
        return np.asarray(self.estimate / self.sd * (1 - 3 / (4 * self.sd_df.clip(2) - 1)))

    @property
    def hedges_variance(self) -> np.ndarray:
        """For two independent groups this is the usual 1/n₁ + 1/n₂ + g² / 2(n₁ + n₂)."""
        return np.asarray((self.error / self.sd) ** 2 + self.hedges_g**2 / (2 * (self.sd_df + 2)))


def is_estimable(design: np.ndarray, contrasts: np.ndarray) -> np.ndarray:
    """Which columns of terms × contrasts the rows of the design determine."""
    undetermined = null_space(design.T @ design, rcond=1e-11)
    return np.asarray(np.linalg.norm(undetermined.T @ contrasts, axis=0) < 1e-6)


def fit_contrasts(
    design: np.ndarray, responses: np.ndarray, contrasts: np.ndarray, subjects: np.ndarray | None = None
) -> ContrastFit:
    """Estimate cᵀβ. A response with no residual variation has no error or SD.

    Args:
        design: Samples × terms, with fewer independent terms than samples.
        responses: Samples × responses, with no gaps.
        contrasts: Terms × contrasts, each estimable.
        subjects: A code for each sample. Without them, this is ordinary least squares.
    """
    rotated = _Rotated(design, responses, contrasts, np.arange(len(design)) if subjects is None else subjects)
    loadings, counts, total_df = rotated.loadings[:, None], rotated.counts, rotated.counts.sum()
    repeated = np.ptp(loadings) > 1e-6
    ratio = _reml_ratio(rotated) if repeated else np.zeros(responses.shape[1])
    weights = 1 / (1 + loadings * ratio)
    variance = (rotated.squares * weights).sum(axis=0) / total_df
    variance[variance <= 1e-24 * (responses**2).mean(axis=0)] = np.nan

    # Generalised least squares is ordinary least squares, less the part of its error that the residuals predict.
    links, kept = rotated.links, slice(len(rotated.residuals))
    estimate = rotated.estimate - ratio * (links @ (weights[kept] * rotated.residuals))
    unscaled = rotated.within + ratio * rotated.between - ratio**2 * (links**2 @ weights[kept])
    slope = rotated.between - ratio * (links**2 @ (weights[kept] + weights[kept] ** 2))

    sensitivity = loadings * weights
    typical = counts @ sensitivity / total_df
    information = counts @ (sensitivity - typical) ** 2 if repeated else np.inf

    def satterthwaite(relative_slope: np.ndarray) -> np.ndarray:
        """The df of a variance σ²φ(γ), given φ′/φ."""
        return np.asarray(np.maximum(1 / (1 / total_df + (relative_slope - typical) ** 2 / information), 1))

    # γ is itself estimated, which both adds to the error and makes it look smaller.
    inflation = 4 * (links**2 @ weights[kept] ** 3) / information
    error, sd = np.sqrt(variance * (unscaled + inflation)), np.sqrt(variance * (1 + ratio))
    return ContrastFit(estimate, error, satterthwaite(slope / unscaled), sd, satterthwaite(1 / (1 + ratio)))


class _Rotated:
    """
    Attributes:
        loadings, counts, squares: Each set of residuals' λ, its size, and its sum of squares for each response.
        residuals: The first sets hold one residual each, and only these tell of the contrasts.
        estimate: By ordinary least squares. Its variance is σ²(`within` + γ `between`).
        links: Its covariance with each of `residuals`, over σ²γ.
    """

    def __init__(self, design: np.ndarray, responses: np.ndarray, contrasts: np.ndarray, subjects: np.ndarray) -> None:
        terms = design.shape[1]
        tolerance = NEGLIGIBLE * np.linalg.norm(design)
        rows, row_loadings, spare = [], [], []
        for loading, size, stratum in _strata(np.hstack([design, responses]), subjects):
            directions, lengths, _ = np.linalg.svd(stratum[:, :terms], full_matrices=False)
            directions = directions[:, lengths > tolerance]
            rows.append(directions.T @ stratum)
            row_loadings += [loading] * directions.shape[1]
            if size > directions.shape[1]:
                rest = stratum[:, terms:] - directions @ rows[-1][:, terms:]
                spare.append((loading, size - directions.shape[1], (rest**2).sum(axis=0)))
        small_design, small_responses = np.hsplit(np.vstack(rows), [terms])
        scales = np.array(row_loadings, dtype=float)
        basis = null_space(small_design.T, rcond=NEGLIGIBLE)
        loadings, rotation = np.linalg.eigh(basis.T * scales @ basis)
        basis = basis @ rotation
        least_squares = contrasts.T @ np.linalg.pinv(small_design, rcond=NEGLIGIBLE)
        self.residuals = basis.T @ small_responses
        self.loadings = np.array([*np.where(loadings > NEGLIGIBLE, loadings, 0), *(part[0] for part in spare)])
        self.counts = np.array([*np.ones(len(loadings)), *(part[1] for part in spare)])
        self.squares = np.vstack([self.residuals**2, *(part[2] for part in spare)])
        self.estimate = least_squares @ small_responses
        self.within = (least_squares**2).sum(axis=1, keepdims=True)
        self.between = (least_squares**2 @ scales)[:, None]
        self.links = least_squares * scales @ basis


def _strata(table: np.ndarray, subjects: np.ndarray) -> list[tuple[int, int, np.ndarray]]:
    """λ, dimension and rows: of the deviations within subjects, then of the means of subjects with λ samples each."""
    _, codes, sizes = np.unique(subjects, return_inverse=True, return_counts=True)
    means = np.add.reduceat(table[np.argsort(codes, kind="stable")], np.cumsum(sizes) - sizes) / sizes[:, None]
    strata = [(size, count, means[sizes == size] * np.sqrt(size)) for size, count in sorted(Counter(sizes).items())]
    return strata if len(sizes) == len(table) else [(0, len(table) - len(sizes), table - means[codes]), *strata]


def _reml_ratio(rotated: _Rotated) -> np.ndarray:
    """The γ that minimises Σ log(1 + γλ) + n log Σ r² / (1 + γλ), for each response."""
    loadings, counts, squares = rotated.loadings, rotated.counts, rotated.squares + np.finfo(float).tiny ** 0.5
    inflation = 1 + np.outer(RATIOS, loadings)
    deviance = (np.log(inflation) @ counts)[:, None] + counts.sum() * np.log((1 / inflation) @ squares)
    best = deviance.argmin(axis=0)
    low, high = RATIOS[(best - 1).clip(0)], RATIOS[(best + 1).clip(max=len(RATIOS) - 1)]
    for _ in range(HALVINGS):
        middle = (low + high) / 2
        weights = 1 / (1 + np.outer(loadings, middle))
        shares = squares * weights / (squares * weights).sum(axis=0)
        rising = loadings @ (weights * (counts[:, None] - counts.sum() * shares)) > 0
        low, high = np.where(rising, low, middle), np.where(rising, middle, high)
    return np.asarray(low)

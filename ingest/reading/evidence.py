"""What a table's values show once they are read on some scale: proofs, and how like real tables they look.

The likeness rests on a fit to the typical levels of genes that every cell expresses, human or by orthologs:

    log value = constant + power × log(typical TPM) + length_exponent × log(length)

Linear RNA-seq has a power near 1, whatever its unit, tissue or filter. Arrays compress it. A wrong log base multiplies
it by 0.3, 0.69, 1.44 or more. The length exponent is near 0 for TPM and near 1 for read counts.
"""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.resources import files
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cellbasis.core.biology import HUMAN, species_of
from cellbasis.core.expression import WHOLE_TRANSCRIPTOME
from cellbasis.core.genes import GeneTable
from cellbasis.ingest.text.matrix import Values

Floats = NDArray[np.float64]

SAMPLES_EXAMINED = 12
LEAST_TYPICAL_GENES, LEAST_ROWS, LEAST_SILENT = 200, 100, 40
SHAPE = ("power", "length_exponent", "scatter", "faintest_length", "floor", "tail", "genes")
BY_LENGTH = ("length_exponent", "faintest_length")
"""These are judged apart from the others, so that a table which is odd in another way still shows its unit."""
SIZE = ("level", "total")
DEGREES_OF_FREEDOM = 6
RESCALED, RARELY_RESCALED = 0.15, 0.001
"""The second is for logs of intensities, which a scanner bounds, and of more reads than `LARGEST_LIBRARY`."""
LARGEST_LIBRARY = 2e8
DECADES = 5.0
"""Values that were rescaled are equally likely to be of any size within so many powers of ten."""


@dataclass(frozen=True, eq=False)
class Reference:
    """What real tables are like. `scripts/make_scale_reference.py` makes it.

    Attributes:
        levels: The typical TPM of genes that all cells express.
        classes: For each extent, kind of values, usual size and choice of genes: its prior `weight`, and the `mean`
            and `covariance` of `SHAPE` and `SIZE`.
    """

    levels: Mapping[str, float]
    classes: list[dict[str, Any]]

    @staticmethod
    @cache
    def builtin() -> "Reference":
        folder = files("cellbasis.ingest.reading") / "data"
        levels = map(str.split, (folder / "typical_levels.tsv").read_text("ascii").splitlines())
        classes = json.loads((folder / "table_classes.json").read_bytes())
        return Reference({symbol: float(level) for symbol, level in levels}, classes)

    def log_likelihoods(self, features: Floats, extent: str, is_logged: bool) -> dict[str, float]:
        """For each kind of values, by Student's t. Some tables were rescaled, so that their size means nothing."""
        found: dict[str, float] = {}
        for about in (about for about in self.classes if about["extent"] == extent):
            departures, covariance = features - np.array(about["mean"], float), np.array(about["covariance"])
            by_length = np.isin((*SHAPE, *SIZE), BY_LENGTH)
            known = np.isfinite(departures) & ~by_length
            shape = known & (np.arange(len(features)) < len(SHAPE))
            is_bounded = is_logged and (about["kind"] == "array" or features[-1] > math.log10(LARGEST_LIBRARY))
            rescaled = RARELY_RESCALED if is_bounded else RESCALED
            usual = _log_t(departures, covariance, known) + math.log(1 - rescaled)
            any_size = _log_t(departures, covariance, shape) + math.log(rescaled / DECADES)
            either = np.logaddexp(usual, any_size) + math.log(about["weight"])
            either += _log_t(departures, covariance, np.isfinite(departures) & by_length)
            found[about["kind"]] = float(np.logaddexp(found.get(about["kind"], -np.inf), either))
        return found


@dataclass(frozen=True, eq=False)
class Evidence:
    """
    Attributes:
        values: Genes × a few samples that are not constant.
        levels, lengths: The typical TPM and the length of each row's gene, or NaN.
        is_silent: Which rows are genes that blood never expresses.
        is_real: Whether the rows are enough real genes or probes to judge. Simulated values may have any shape.
    """

    values: Floats
    levels: Floats
    lengths: Floats
    is_silent: NDArray[np.bool_]
    is_real: bool
    reference: Reference

    @classmethod
    def gather(
        cls, values: Values, columns: list[str], symbols: list[str | None], table: GeneTable, is_real: bool
    ) -> Self:
        # Chosen by name, so that the order of the columns cannot change a conclusion.
        by_name = sorted(range(len(columns)), key=columns.__getitem__)
        step, chosen = -(-len(by_name) // SAMPLES_EXAMINED), list[Values]()
        for start in range(0, len(by_name), step):
            samples = (values[:, column] for column in by_name[start : start + step])
            varied = next((sample for sample in samples if np.fmax.reduce(sample) > np.fmin.reduce(sample)), None)
            chosen += [] if varied is None else [varied]
        reference, names = Reference.builtin(), [symbol or "" for symbol in symbols]
        species = species_of(names)
        in_human = names if species is HUMAN else map(species.orthologs(HUMAN).get, names)
        return cls(
            np.array(chosen, float).reshape(len(chosen), len(values)).T,
            np.array([reference.levels.get(name or "", np.nan) for name in in_human]),
            table.lengths_of(symbols),
            species.is_of_kind(pd.Index(names), "silent"),
            is_real and len(values) >= LEAST_ROWS,
            reference,
        )

    @cached_property
    def ascending(self) -> Floats:
        """Every value that is present."""
        return np.sort(self.values[~np.isnan(self.values)])

    @cached_property
    def positive(self) -> Floats:
        return self.ascending[self.ascending > 0]

    @cached_property
    def totals(self) -> Floats:
        return np.asarray(np.nansum(self.values, axis=0))

    @property
    def top(self) -> float:
        """A typical sample's highest value."""
        return float(np.median(np.fmax.reduce(self.values, axis=0)))

    def quantile(self, share: float) -> float:
        """Of the positive values."""
        return float(self.positive[int(share * (len(self.positive) - 1))]) if len(self.positive) else np.nan

    def share_below(self, limit: float) -> float:
        return float(np.searchsorted(self.ascending, limit) / len(self.ascending))

    @property
    def tail(self) -> float:
        """The 99th percentile over the 75th: below 3 for whole tables of logs, and above 6 for linear ones."""
        return self.quantile(0.99) / self.quantile(0.75)

    @property
    def has_zeros(self) -> bool:
        """Whether some genes have next to no signal. Arrays always report a background."""
        faint = 1.5 if self.is_whole else min(0.1, self.quantile(0.75) / 300)
        return bool(self.positive.size) and self.share_below(faint) > 0.01

    @property
    def has_background(self) -> bool:
        """Whether genes that no cell expresses have a signal. A table that was filtered by level lacks those genes."""
        silent = self.values[self.is_silent & ~np.isnan(self.values).any(axis=1)]
        return bool(
            len(silent) >= LEAST_SILENT and not self.has_zeros and np.median(silent) > self.quantile(0.75) / 300
        )

    @cached_property
    def is_whole(self) -> bool:
        """Whether the values are whole numbers, but for a few. Rounded logs blur the upper half."""
        low = self.positive[: len(self.positive) // 2 + 1]
        is_near = np.abs(low - np.round(low)) < np.minimum(1e-3 * low, 0.05)
        return bool(len(low) and is_near.mean() > 0.95)

    @cached_property
    def step(self) -> float | None:
        """Where each sample's lowest values are 1, 2, 3 … times a step of its own, the usual step."""
        steps = []
        for sample in self.values.T:
            positive = sample[sample > 0]
            low = positive[positive < 30.5 * positive.min(initial=np.inf)]
            multiples = np.unique(low) / low.min(initial=np.inf)
            if len(multiples) >= 10 and (np.abs(multiples - np.round(multiples)) < 0.1).mean() > 0.9:
                steps.append(low.min())
        return float(np.median(steps)) if 2 * len(steps) > self.values.shape[1] else None

    @property
    def has_round_sum(self) -> bool:
        """Whether every sample sums to the same power of ten. One sample could by chance, so it must be closer."""
        nearest = 10 ** np.round(np.log10(max(self.totals[0], 1e-9)))
        return np.allclose(self.totals, nearest, rtol=1e-3 if len(self.totals) > 1 else 2e-4, atol=0)

    @property
    def has_constant_sum(self) -> bool:
        """Whether the samples sum far more alike than their differences would by chance.

        Those are taken rank by rank, since samples that were quantile normalised sum alike on every scale.
        """
        by_chance = np.sort(np.nan_to_num(self.values), axis=0).std(axis=1).sum()
        share = min(0.01, 1e-4 ** (1 / max(1, len(self.totals) - 1)))
        return bool(by_chance > 1e-4 * self.totals.max() and self.totals.std() < share * by_chance)

    @property
    def can_be_fitted(self) -> bool:
        return self.is_real and bool(self.positive.size) and bool(np.isfinite(self.features).any())

    @property
    def extent(self) -> str:
        """How much of the transcriptome the table holds. A choice of genes blurs every feature."""
        if np.isnan(self.features[SHAPE.index("power")]):
            return "markers"
        return "whole" if len(self.values) >= WHOLE_TRANSCRIPTOME else "part"

    @cached_property
    def features(self) -> Floats:
        """`SHAPE` and `SIZE`, each the median over samples, or NaN where the table lacks the genes for it."""
        table = np.array([self._features(sample) for sample in self.values.T])
        return np.array([np.median(part[np.isfinite(part)]) if np.isfinite(part).any() else np.nan for part in table.T])

    def _features(self, sample: Floats) -> list[float]:
        detected = sample > 0
        found = dict.fromkeys((*SHAPE, *SIZE), np.nan)
        if detected.sum() < LEAST_ROWS / 2:
            return list(found.values())
        ordered = np.sort(sample[detected])
        faint, upper, high = ordered[(np.array([0.03, 0.75, 0.99]) * len(ordered)).astype(int)]
        level, sized = upper, detected & np.isfinite(self.lengths)
        typical = sized & np.isfinite(self.levels)
        if typical.sum() >= LEAST_TYPICAL_GENES:
            logs = np.log(sample[typical])
            design = np.column_stack([np.ones(len(logs)), np.log(self.levels[typical]), np.log(self.lengths[typical])])
            slopes = np.linalg.lstsq(design, logs)[0]
            level, power = np.exp(np.median(logs)), max(slopes[1], 0.01)
            found["power"], found["length_exponent"] = np.log(power), slopes[2] / max(power, 0.5)
            found["scatter"] = np.log(np.std(logs - design @ slopes) / power + 0.1)
        if (faintest := sized & (sample <= faint)).any():
            # Short genes get the fewest reads, while division by length puts the one read of a long gene lowest.
            found["faintest_length"] = np.log(self.lengths[faintest]).mean() - np.log(self.lengths[sized]).mean()
        found["floor"] = np.log10(max(np.nanquantile(sample, 0.02) / level, 1e-3))
        found["genes"] = np.log10(len(ordered))
        found["tail"] = np.log(np.log10(high / upper) + 0.01)  # a wrong base multiplies the span, so shifts its log
        found["level"], found["total"] = np.log10([level, ordered.sum()])
        return list(found.values())


def _log_t(departures: Floats, covariance: Floats, wanted: NDArray[np.bool_]) -> float:
    """The log density of a multivariate t, on the wanted features alone."""
    part, departures = covariance[np.ix_(wanted, wanted)], departures[wanted]
    size, df = wanted.sum(), DEGREES_OF_FREEDOM
    constant = math.lgamma((df + size) / 2) - math.lgamma(df / 2) - size / 2 * math.log(df * math.pi)
    distance = departures @ np.linalg.solve(part, departures)
    return float(constant - np.linalg.slogdet(part)[1] / 2 - (df + size) / 2 * np.log1p(distance / df))

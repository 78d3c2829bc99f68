"""The scale and unit of a table, by one comparison of hypotheses. Each is a scale and a kind of values.

A hypothesis scores the log of its prior, a bonus for each proof that it meets (whole reads, a constant sum), and the
log likelihood of the linear values that it gives. The best one is taken only if it leads by a clear margin.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from cellbasis.core.expression import COUNTED_UNITS, WHOLE_TRANSCRIPTOME
from cellbasis.core.messages import InputError, Message, Note, Option, Weight, listing
from cellbasis.core.options import Log, Unit
from cellbasis.ingest.reading.evidence import Evidence
from cellbasis.ingest.text.matrix import Matrix

Scale = Log | Literal["root"]

BASES: dict[Scale, float] = {"2": 2.0, "e": math.e, "10": 10.0}
SCALE_NAMES: dict[Scale, str] = {
    "none": "linear",
    "2": "log2",
    "e": "natural log",
    "10": "log10",
    "root": "square roots",
}
PRIORS: dict[Scale, float] = {"none": 0.5, "2": 0.3, "e": 0.1, "10": 0.1, "root": 0.003}
LARGE_OFFSET = 0.05
"""The prior that more than 1 was added before taking logarithms."""
KINDS = ("array", "divided", "reads", "tags")
"""Intensities; reads divided by gene length; reads, which grow with it; and UMIs or 3′ tags, which do not."""
LOW_ENDS = {
    "background": (1.0, 0.005, 0.005, 0.005),
    "whole": (0.02, 0.01, 1.0, 0.08),
    "steps": (5e-4, 5e-4, 1.0, 0.15),
    "smooth": (0.2, 1.0, 0.2, 0.2),
}
"""Rough odds among `KINDS` where the lowest values are a background, whole, multiples of one read, or none of these."""
PROOF = math.log(1e6)
SCALE_MARGIN, UNIT_MARGIN = math.log(100), math.log(20)
CONTRADICTION = math.log(2e4)
"""The odds against a declared scale at which it is refused."""
LARGEST_VALUE = 2.0**32
"""No platform reports more, so a logarithm that means more is a stray value or no logarithm."""
LOG_CEILING, LOG_TAIL, LINEAR_TAIL = 25, 3.5, 10
"""Real log2 values stay below the first, with an `Evidence.tail` below the second. The third is surely linear."""


@dataclass(frozen=True, eq=False)
class Reading:
    """The table on one scale.

    Attributes:
        offset: What had been added before taking logarithms.
        scores: For each of `KINDS` that the values allow.
    """

    scale: Scale
    offset: float
    linear: Evidence
    scores: dict[str, float]

    @property
    def score(self) -> float:
        return self.score_of(self.scores)

    def score_of(self, kinds: Iterable[str]) -> float:
        return float(np.logaddexp.reduce([-np.inf, *(self.scores.get(kind, -np.inf) for kind in kinds)]))

    def odds_of(self, *kinds: str) -> float:
        """The log odds of these kinds against the others."""
        return self.score_of(kinds) - self.score_of(set(KINDS) - set(kinds))


def settle_scale(matrix: Matrix, ids: list[str], evidence: Evidence, declared: Log | None) -> Reading:
    """The declared scale unless the values contradict it, or else the one that leaves no doubt."""
    if not evidence.positive.size:
        reading = Reading(declared or "none", 0.0, evidence, {})
    else:
        _require_abundances(matrix.name, evidence, declared)
        reading = _checked(matrix.name, evidence, declared) if declared else _best(matrix.name, evidence)
    if reading.scale in BASES:
        _require_no_stray(matrix, ids, evidence, reading.scale)
    elif evidence.is_real:
        _require_one_scale(matrix, evidence)
    return reading


def readings(evidence: Evidence) -> list[Reading]:
    """One for each scale that the values are small enough for, the best first. Whole numbers are linear."""
    high = evidence.quantile(0.99)
    scales = [scale for scale, base in BASES.items() if high * math.log2(base) < LOG_CEILING]
    if high**2 < 2**LOG_CEILING and evidence.is_real and evidence.extent != "markers" and evidence.ascending[0] >= 0:
        scales.append("root")
    found = [_reading(evidence, "none"), *(_reading(evidence, scale) for scale in scales if not evidence.is_whole)]
    return sorted(found, key=lambda reading: -reading.score)


def _reading(evidence: Evidence, scale: Scale) -> Reading:
    """The offset of logarithms is the level at which undetected genes tie or, with no tie, 1 unless some are negative.

    A tie above 1 may also be an array's floor, so both are tried.
    """
    if scale not in BASES:
        return _scored(evidence, replace(evidence, values=evidence.values**2) if scale == "root" else evidence, scale)
    base, lowest = BASES[scale], evidence.ascending[0]
    uses = np.unique(evidence.ascending, return_counts=True)[1]
    # The lowest of filtered counts is tied too, but no more than the next.
    is_tied = uses[0] > max(0.001 * uses.sum(), 2 * uses[1:2].sum() * (lowest > 0))
    is_shared = np.median(np.fmin.reduce(evidence.values, axis=0)) == lowest
    floor = float(f"{base**lowest:.3g}") if is_tied and is_shared and -100 < lowest < math.log(100, base) else None
    # A stray value is named later, and must not decide the base.
    powers = base ** np.where(evidence.values < math.log(LARGEST_VALUE, base), evidence.values, np.nan)
    found = []
    for offset in [float(lowest >= 0)] if floor is None else dict.fromkeys([min(floor, 1), floor]):
        values = np.where((evidence.values == lowest) & (offset == floor), 0, powers - offset)
        found.append(_scored(evidence, replace(evidence, values=values), scale, offset))
    return max(found, key=lambda reading: reading.score)


def _scored(evidence: Evidence, linear: Evidence, scale: Scale, offset: float = 0.0) -> Reading:
    if not linear.can_be_fitted:
        # Of made-up or very few genes, all that can be said is that logarithms have no long tail.
        is_proven = scale == "none" and evidence.tail >= LINEAR_TAIL and not evidence.is_real
        return Reading(scale, offset, linear, dict.fromkeys(KINDS, PROOF * is_proven))
    # Near zero a logarithm is a straight line, so steps prove a base only if they reach past that.
    has_reads = linear.is_whole or (scale != "none" and not evidence.step and (linear.step or 0) > 0.015 * offset)
    # Logarithms that were centred sum alike as they stand, though not to a round number.
    has_sum = linear.has_round_sum or (scale in BASES and linear.has_constant_sum)
    prior = PRIORS[scale] * (LARGE_OFFSET if offset > 1 else 1) * np.array(LOW_ENDS[_low_end(linear)])
    is_logged = scale != "none" and evidence.ascending[0] >= 0  # centred logs have lost their size
    likelihoods = evidence.reference.log_likelihoods(linear.features, linear.extent, is_logged)
    scores = np.log(prior) + PROOF * (has_reads + has_sum) + [likelihoods.get(kind, -np.inf) for kind in KINDS]
    return Reading(scale, offset, linear, dict(zip(KINDS, scores.tolist(), strict=True)))


def _low_end(linear: Evidence) -> str:
    """A step that is a power of ten is that of rounding, and so is one that would mean too many reads."""
    step = linear.step
    is_read = (
        step and not np.isclose(step, 10 ** np.round(np.log10(step)), rtol=1e-9) and linear.totals.min() < 8e7 * step
    )
    return "background" if linear.has_background else "whole" if linear.is_whole else "steps" if is_read else "smooth"


def _best(name: str, evidence: Evidence) -> Reading:
    ranked = readings(evidence)
    best, *close = (reading for reading in ranked if reading.score > ranked[0].score - SCALE_MARGIN)
    if best.scale == "root" or (best.scale == "none" and [reading.scale for reading in close] == ["root"]):
        raise InputError(
            f"In {name}, high and low genes differ far less than in expression, as if the values were square roots or "
            "scaled gene by gene. Give the values from before that step. Otherwise give their scale, such as ",
            Option("log", "none"),
            ".",
        )
    if close:
        could_be = " or ".join(SCALE_NAMES[reading.scale] for reading in (best, *close))
        raise InputError(
            f"The values in {name} reach only about {evidence.top:.3g}. They could be {could_be}, and nothing proves "
            "which. Give it with ",
            Option("log"),
            ": 2, e or 10, or none if they are linear.",
        )
    return best


def _checked(name: str, evidence: Evidence, declared: Log) -> Reading:
    """Roots contradict nothing, so that a compressed array can be declared linear."""
    ranked = readings(evidence)
    reading = next((reading for reading in ranked if reading.scale == declared), None) or _reading(evidence, declared)
    best = next(reading for reading in ranked if reading.scale != "root")
    is_too_large = declared != "none" and np.isnan(reading.linear.values).sum() > np.isnan(evidence.values).sum()
    if not reading.linear.can_be_fitted or is_too_large or best.score - reading.score < CONTRADICTION:
        return reading
    if declared == "none":
        problem = f"reach only about {evidence.top:.3g} and look like logarithms, not linear values"
    else:
        problem = f"look like {SCALE_NAMES[best.scale]} values, not {SCALE_NAMES[declared]}"
    raise InputError(
        f"The values in {name} {problem}. Check ", Option("log"), ", or give ", Option("log", best.scale), "."
    )


def _require_abundances(name: str, evidence: Evidence, declared: Log | None) -> None:
    """Refuse values that are centred on zero: they have lost how much of each gene there is."""
    values = evidence.values
    if evidence.share_below(0) < 0.2 or evidence.share_below(np.nextafter(evidence.ascending[0], 0)) > 0.05:
        # Logarithms with a small offset are often negative too, but their undetected genes tie.
        return
    low, middle, high = np.quantile(evidence.ascending, [0.25, 0.5, 0.75]) * np.log2(BASES.get(declared or "2", 2))
    narrow = high - low < 2.5 and abs(middle) < 0.75
    filled = np.nan_to_num(values)
    genes_alike = values.shape[1] >= 3 and filled.mean(axis=1).var() < 0.4 * filled.var()
    standardised = np.allclose(filled.mean(axis=0), 0, atol=0.05) and np.allclose(filled.std(axis=0), 1, atol=0.05)
    if narrow or genes_alike or standardised:
        raise InputError(
            f"The values in {name} are centred on zero, like z-scores or two-channel ratios, which no longer say how "
            "much of each gene there is. Give the expression values from before that step."
        )


def _require_no_stray(matrix: Matrix, ids: list[str], evidence: Evidence, scale: Scale) -> None:
    limit, peaks = math.log(LARGEST_VALUE, BASES[scale]), np.fmax.reduce(matrix.values, axis=0)
    if (peaks > limit).any():
        column = int(np.nanargmax(peaks))
        row = int(np.nanargmax(matrix.values[:, column]))
        is_stray = evidence.quantile(0.98) < 0.7 * limit
        raise InputError(
            f"In {matrix.name}, {ids[row]} is {peaks[column]:.6g} in {matrix.columns[column]}, too large for "
            f"{SCALE_NAMES[scale]} values. ",
            "Correct that value." if is_stray else Message("Linear values take ", Option("log", "none"), "."),
        )


def _require_one_scale(matrix: Matrix, evidence: Evidence) -> None:
    peaks, logged = np.fmax.reduce(matrix.values, axis=0), []
    for column in np.flatnonzero((peaks < LOG_CEILING) & (peaks > 2) & (np.fmax.reduce(peaks) > 10 * LOG_CEILING)):
        sample = replace(evidence, values=matrix.values[:, [column]].astype(float))
        if len(np.unique(sample.positive)) > 50 and not sample.is_whole and sample.tail < LOG_TAIL:
            logged.append(matrix.columns[column])
    if logged:
        raise InputError(
            f"In {matrix.name}, {listing(logged)} look like logarithms while other samples are linear. Put all on one "
            "scale."
        )


def infer_unit(reading: Reading, summed_cells: bool = False) -> tuple[Unit | None, str]:
    """The unit, or None where the values leave doubt, and the reason."""
    linear = reading.linear
    if not linear.can_be_fitted:
        return None, "too few of the genes are known ones" if linear.positive.size else "no sample varies"
    if linear.share_below(0) > 0.01:
        return "intensity", "some values are negative, as after subtracting background"
    if summed_cells:
        is_counts = reading.score_of(["reads"]) - reading.score_of(["tags"]) > UNIT_MARGIN
        return ("counts", "they grow with gene length") if is_counts else ("umi", "they are sums of cells")
    # Markers that were filtered by level have no zeros either.
    if reading.odds_of("array") > UNIT_MARGIN and (linear.extent != "markers" or linear.has_background):
        return "intensity", "they have an array's background and range"
    if linear.extent == "markers" and not linear.is_whole:
        return None, "the table holds too few genes to tell"
    total = np.median(linear.totals)
    if reading.odds_of("reads") > UNIT_MARGIN:
        if linear.is_whole or total > 2e6:
            return "counts", "they grow with gene length as read counts do"
        return "cpm", "they grow with gene length, and were scaled"
    if reading.odds_of("divided", "tags") <= UNIT_MARGIN:
        return None, "it is unclear whether they are intensities, or were divided by gene length"
    if linear.is_whole and not 0.85e6 < total < 1.005e6:
        return None, "they are whole numbers, but do not grow with gene length as read counts do"
    if 0.75e6 < total < 1.1e6:
        return "tpm", "they sum to about a million and do not grow with gene length"
    if len(linear.values) >= WHOLE_TRANSCRIPTOME and linear.has_zeros:
        return "fpkm", "they do not grow with gene length, and do not sum to a million, so they are only rescaled"
    return None, "they could be TPM or FPKM of some of the genes"


def check_unit(name: str, reading: Reading, declared: Unit) -> list[Note]:
    """Refuse a unit that the values contradict, and caution against one that they only make unlikely.

    A table of markers may have any scale, so it is not judged. TPM, CPM and intensities can all sum to a million, so
    a table that does is never refused.
    """
    linear = reading.linear
    if not linear.can_be_fitted or linear.extent == "markers":
        return []
    inferred, reason = infer_unit(reading)
    if inferred in (None, declared) or declared == "umi":
        return []
    total, is_alike = np.median(linear.totals), (inferred in COUNTED_UNITS) == (declared in COUNTED_UNITS)
    if linear.is_whole and inferred == "counts":
        is_ruled_out = total > 1.2e6 or declared == "intensity"
    else:
        is_array = inferred == "intensity" and not linear.is_whole and linear.quantile(0.01) > 5
        is_ruled_out = total > 3e6 and (is_array or (inferred == "counts" and not is_alike))
    if is_ruled_out:
        raise InputError(
            f"The values in {name} are not {declared}: {reason}, and sum to about {total:,.0f}. Give ",
            Option("unit", inferred),
            ", or leave it out.",
        )
    if is_alike:
        return []
    template = "Read the values as {declared}, as declared, though they look like {inferred}: {reason}."
    return [Note("unit_doubted", template, Weight.WARNING, declared=declared, inferred=inferred, reason=reason)]

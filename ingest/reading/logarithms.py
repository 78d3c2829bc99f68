"""The base and offset of logarithms: by proof where there is one, and otherwise by the fit to typical levels."""

import numpy as np

from cellbasis.core.options import Log
from cellbasis.ingest.reading.evidence import Evidence
from cellbasis.ingest.reading.units import FLAT

BASES: dict[Log, float] = {"2": 2.0, "e": float(np.e), "10": 10.0}
LARGEST_VALUE = 2.0**32
"""No platform reports more, so a logarithm that means more is a stray value or no logarithm."""
LARGEST_INTENSITY = 2.0**17
"""Twice what a 16-bit scanner reports. Beyond it, values are taken for natural logs only of counts, TPM or CPM."""
SMALLEST_LIBRARY, LARGEST_LIBRARY = 1e5, 1e9
"""What a sample's values may sum to, for a base other than the usual 2."""
POSSIBLE_POWERS = 0.5, 1.35
SURE_POWERS = 0.87, 1.2
"""Too narrow to hold the powers of two bases, which differ by a factor of 1.44 or more."""
LEAST_USUAL_POWER, LEAST_SEQUENCING_POWER = 0.8, 0.7
LEAST_LINEAR_POWER = 0.6
"""Below this, RNA-seq has surely been through a root or a logarithm."""


def proven_base(evidence: Evidence) -> tuple[Log, float] | None:
    """The only base, with its offset, that turns the values into 1, 2, 3 … reads or into a million per sample."""
    if not evidence.is_broad:
        return None
    proofs: dict[Log, float] = {}
    for log, base in _within_range(evidence).items():
        for offset in dict.fromkeys([_tied_floor(evidence, base), likely_offset(evidence, base)]):
            if _is_in_steps(evidence, base, offset) or _sums_to_a_million(evidence, base, offset):
                proofs.setdefault(log, offset)
    return next(iter(proofs.items())) if len(proofs) == 1 else None


def fitted_base(evidence: Evidence) -> Log | None:
    """The one base under which the table looks like expression. None if none does, or several may."""
    if not evidence.real:
        return None
    readings = {
        log: evidence.unlogged(base, likely_offset(evidence, base)) for log, base in _within_range(evidence).items()
    }
    possible = {log: linear for log, linear in readings.items() if _is_possible(log, linear)}
    per_million = [log for log, linear in possible.items() if _is_near_a_million(linear)]
    sure = [log for log, linear in possible.items() if _has_sure_power(log, linear)]
    chosen = next((logs[0] for logs in (list(possible), per_million, sure) if len(logs) == 1), None)
    if chosen in (None, "2"):
        return chosen
    # Another base than the usual one needs the usual one ruled out, and values that have kept their scale.
    has_scale = evidence.present[0] >= 0 and np.median(readings[chosen].totals) > SMALLEST_LIBRARY
    return chosen if has_scale and readings["2"].fit.power < LEAST_USUAL_POWER else None


def likely_offset(evidence: Evidence, base: float) -> float:
    """What was added before taking logs: the level at which undetected genes tie, or else 1 if values start near 0."""
    floor = _tied_floor(evidence, base)
    return floor if 0 < floor <= 1 else float(0 <= evidence.present[0] < 0.1)


def _tied_floor(evidence: Evidence, base: float) -> float:
    lowest = evidence.present[0]
    is_tied = np.searchsorted(evidence.present, lowest, side="right") > 0.01 * len(evidence.present)
    is_shared = np.median(np.nanmin(evidence.values, axis=0)) == lowest
    return float(f"{base**lowest:.3g}") if is_tied and is_shared else 0.0


def _within_range(evidence: Evidence) -> dict[Log, float]:
    return {
        log: base for log, base in BASES.items() if evidence.quantile(0.9999) * np.log(base) < np.log(LARGEST_VALUE)
    }


def _is_in_steps(evidence: Evidence, base: float, offset: float) -> bool:
    """Whether each sample's lowest distinct values are 0, 1, 2 … times the same step."""
    steps = np.arange(11)
    agree = []
    for sample in evidence.values.T:
        levels = base ** np.unique(sample[~np.isnan(sample)])[: len(steps)] - offset
        is_even = len(levels) == len(steps) and np.allclose(levels, steps * levels[-1] / 10, atol=0.005 * levels[-1])
        agree.append(is_even)
    return bool(np.mean(agree) > 0.5)


def _sums_to_a_million(evidence: Evidence, base: float, offset: float) -> bool:
    """Normalised samples all sum alike, so they could do so by chance. The fit rules that out."""
    linear = evidence.unlogged(base, offset)
    tolerance = 0.02 if len(linear.totals) > 1 else 0.002
    return np.allclose(linear.totals, 1e6, rtol=tolerance) and not linear.fit.power < LEAST_LINEAR_POWER


def _is_possible(log: Log, linear: Evidence) -> bool:
    power = linear.fit.power
    if np.isnan(power):
        # With no fit, only the usual base is taken, and only where natural logs could be no intensities.
        return log == "2" and linear.top ** np.log2(np.e) > LARGEST_INTENSITY
    is_unfiltered_sequencing = linear.has_zeros and linear.is_whole_transcriptome
    if not (LEAST_SEQUENCING_POWER if is_unfiltered_sequencing else POSSIBLE_POWERS[0]) < power < POSSIBLE_POWERS[1]:
        return False
    total = np.median(linear.totals)
    if log != "2" and total > LARGEST_LIBRARY:
        return False
    return log != "e" or linear.top < LARGEST_INTENSITY or bool(total < 1.02e6) or linear.fit.length_exponent > FLAT


def _is_near_a_million(linear: Evidence) -> bool:
    """As TPM and CPM are after a filter, or after TMM."""
    return bool(0.7e6 < np.median(linear.totals) < 1.4e6 and linear.fit.power > LEAST_SEQUENCING_POWER)


def _has_sure_power(log: Log, linear: Evidence) -> bool:
    """An array's compression in log2 looks like a natural log, so that base needs a sign of sequencing as well."""
    return SURE_POWERS[0] < linear.fit.power < SURE_POWERS[1] and (log != "e" or linear.has_zeros)

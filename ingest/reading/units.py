"""The unit of linear values: inferred where the values leave no doubt, or checked against what was declared."""

import numpy as np

from cellbasis.core.errors import InputError
from cellbasis.core.expression import COUNTED_UNITS
from cellbasis.core.messages import Option
from cellbasis.core.options import Unit
from cellbasis.ingest.reading.evidence import Evidence

FLAT, GROWING = 0.3, 0.5
"""Bounds on the fitted length exponent. Between them, a unit is left unknown."""
CLEAR_LENGTH = 0.15
"""`Evidence.faintest_length` above this shows division by length, and below three times its negative shows none."""
ARRAY_SCATTER = 1.15
"""Each probe has a gain of its own, so the fit's scatter passes this on many arrays, and not on RNA-seq."""


def infer_unit(evidence: Evidence, summed_cells: bool) -> tuple[Unit | None, str]:
    """The unit, or None where the values leave doubt, and the reason."""
    if not evidence.positive.size or not evidence.real:
        return None, "the genes are not known ones" if evidence.positive.size else "no sample varies"
    if evidence.share_below(0) > 0.01:
        return "intensity", "some values are negative, as after subtracting background"
    exponent = evidence.fit.length_exponent
    may_be_rounded = bool(((evidence.totals > 0.85e6) & (evidence.totals < 1.005e6)).all())
    if evidence.whole and not may_be_rounded:
        if summed_cells:
            return ("counts", "they grow with gene length") if exponent > GROWING else ("umi", "they are sums of cells")
        if exponent > GROWING or (evidence.has_zeros and not exponent <= FLAT):
            return "counts", "they are whole numbers"
        if evidence.has_zeros:
            return None, "they are whole numbers, but do not grow with gene length as read counts do"
    if exponent > GROWING and np.median(evidence.totals) > 2e6:
        return "counts", "they grow with gene length, and sum to far more than a million"
    if _is_array(evidence):
        return "intensity", "no gene is at zero, as with an array's background"
    if np.isnan(exponent):
        return None, "the table holds too few genes to tell"
    if not evidence.has_zeros:
        if evidence.is_per_million and exponent <= FLAT:
            return "tpm", "they sum to nearly a million and do not grow with gene length, as filtered TPM"
        return None, "the table was filtered, and no longer shows how it was scaled"
    return _unit_of_fractions(evidence)


def _unit_of_fractions(evidence: Evidence) -> tuple[Unit | None, str]:
    """Some libraries' TPM grow with length as others' CPM do, so the faintest genes have a say as well."""
    exponent, faintest = evidence.fit.length_exponent, evidence.faintest_length
    looks_counted = faintest < -3 * CLEAR_LENGTH
    if evidence.is_per_million and exponent > GROWING and (evidence.counted or looks_counted):
        return "cpm", "they sum to about a million and grow with gene length"
    was_divided = faintest > CLEAR_LENGTH or (exponent <= FLAT and not looks_counted)
    if was_divided and evidence.is_per_million:
        return "tpm", "they sum to about a million and were divided by gene length"
    if was_divided and evidence.is_whole_transcriptome:
        return "fpkm", "they do not grow with gene length, and do not sum to a million, so they are only rescaled"
    if was_divided:
        return None, "they could be TPM or FPKM of some of the genes"
    return None, "it is unclear whether they were divided by gene length"


def _is_array(evidence: Evidence) -> bool:
    fit = evidence.fit
    if evidence.has_zeros or fit.length_exponent > FLAT or evidence.counted:
        return False
    return evidence.has_silent_genes or fit.scatter > ARRAY_SCATTER


def check_declared(name: str, evidence: Evidence, unit: Unit) -> str:
    """Refuse a unit that the values contradict, and return a caution about one that they only make unlikely.

    A table of markers, or a simulated one, may have any scale, so neither is judged.
    """
    if not evidence.real or not evidence.positive.size or not evidence.is_broad:
        return ""
    if found := _contradiction(evidence, unit):
        reason, likely = found
        raise InputError(
            f"The values in {name} are not {unit}: they {reason}. Give ", Option("unit", likely), ", or leave it out."
        )
    inferred, reason = infer_unit(evidence, summed_cells=False)
    if inferred and unit != "umi" and (inferred in COUNTED_UNITS) != (unit in COUNTED_UNITS):
        return f"Read the values as {unit}, as declared, though they look like {inferred}: {reason}."
    return ""


def _contradiction(evidence: Evidence, unit: Unit) -> tuple[str, Unit] | None:
    """Why the values cannot be in this unit, and the one that they are likely in. A sum alone is never enough."""
    largest, usual = evidence.totals.max(), np.median(evidence.totals)
    if unit == "intensity":
        sparse = evidence.whole and evidence.share_below(0.5) > 0.1 and evidence.present[0] >= 0
        return ("are whole numbers with many zeros", "counts") if sparse else None
    grows = evidence.fit.length_exponent > GROWING
    if unit in ("tpm", "cpm", "fpkm") and evidence.whole and largest > 1.2e6 and (evidence.has_zeros or grows):
        return f"are whole numbers that sum to as much as {largest:,.0f}", "counts"
    if unit in ("tpm", "fpkm") and usual > 3e6 and grows:
        return f"grow with gene length and sum to about {usual:,.0f}", "counts"
    if not evidence.whole and usual > 2e6 and evidence.quantile(0.01) > 5 and _is_array(evidence):
        return "never come near zero, as with an array's background", "intensity"
    return None

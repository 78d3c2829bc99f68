"""The unit of linear values: inferred, or checked against what was declared."""

import numpy as np

from cellbasis.core.errors import InputError
from cellbasis.core.expression import COUNTED_UNITS
from cellbasis.core.options import Unit
from cellbasis.ingest.reading.evidence import Evidence

SHORT_LEADERS, LONG_LEADERS = 12.2, 12.5
"""Bounds on the first of `Evidence.length_at_ends`. Real tables in TPM and in read counts overlap between them."""
ARRAY_LEADERS = 12.35
WHOLE_TRANSCRIPTOME = 10_000


def infer_unit(evidence: Evidence, summed_cells: bool) -> tuple[Unit | None, str]:
    """The unit, or None where the values leave doubt, and the reason."""
    if not evidence.positive.size or not evidence.real:
        return None, "the genes are not known ones" if evidence.positive.size else "no sample varies"
    sequenced = looks_sequenced(evidence)
    if evidence.share_below(0) > 0.01:
        return "intensity", "some values are negative, as after subtracting background"
    if not evidence.genome_wide:
        if evidence.whole and summed_cells:
            return "umi", "they are sums of single cells"
        if evidence.whole and sequenced:
            return "counts", "they are whole numbers"
        return None, "the table holds too few genes to tell"
    totals, by_length = evidence.totals, grows_with_length(evidence)
    per_million = bool((np.median(totals) > 0.75e6 and totals.max() < 1.02e6) or np.allclose(totals, 1e6, rtol=0.1))
    if evidence.whole and not np.allclose(totals, 1e6, rtol=0.01) and (sequenced or by_length):
        if by_length is not False or evidence.length_at_ends[0] > 12.1:
            return "counts", "they are whole numbers"
        if summed_cells:
            return "umi", "they are sums of single cells, and do not grow with gene length"
        return None, "they are whole numbers, but do not grow with gene length as read counts do"
    if not sequenced and not (per_million and evidence.quantile(0.01) < 0.5):
        leaders = evidence.length_at_ends[0]
        if leaders > LONG_LEADERS or (by_length and evidence.counted):
            return "cpm" if per_million else "counts", "they grow with gene length"
        if not leaders > ARRAY_LEADERS and (_has_background(evidence) or np.median(totals) > 1.5e6):
            return "intensity", "no gene is at zero, as with an array's background"
        return None, "they could be array intensities or filtered RNA-seq"
    if by_length is None:
        return None, "it is unclear whether they were divided by gene length"
    if by_length:
        return "cpm" if per_million else "counts", "they grow with gene length"
    if per_million:
        return "tpm", "they sum to about a million and do not grow with gene length"
    if len(evidence.values) >= WHOLE_TRANSCRIPTOME:
        return "fpkm", "they do not grow with gene length, and do not sum to a million, so they are only rescaled"
    return None, "they could be TPM or FPKM of some of the genes"


def looks_sequenced(evidence: Evidence) -> bool:
    """Whether some genes have no signal, or a single read. Arrays always report a background."""
    return bool(evidence.present.size) and evidence.share_below(1.5 if evidence.whole else 0.1) > 0.01


def grows_with_length(evidence: Evidence) -> bool | None:
    """Whether long genes have higher values, as with read counts. None if that is unclear."""
    highest, lowest = evidence.length_at_ends
    if np.isnan(highest):
        return None
    if highest < SHORT_LEADERS:
        return False
    lead = highest - lowest
    if evidence.counted:
        return True if lead > 0.1 else None
    if lead > (0.15 if highest > LONG_LEADERS else 0.4):
        return True
    return False if highest < LONG_LEADERS else None


def check_declared(name: str, evidence: Evidence, unit: Unit) -> str:
    """Refuse a unit that the values contradict, and return a caution about one that they only make unlikely.

    Part of a table, or a simulated one, may have any scale, so neither is judged.
    """
    if not evidence.genome_wide or not evidence.positive.size:
        return ""
    if found := _contradiction(evidence, unit):
        reason, likely = found
        raise InputError(f"The values in {name} are not {unit}: they {reason}. Give --unit {likely}, or no --unit.")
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
    if looks_sequenced(evidence):
        if unit in ("tpm", "cpm", "fpkm") and evidence.whole and largest > 1.2e6:
            return f"are whole numbers that sum to as much as {largest:,.0f}", "counts"
        if unit in ("tpm", "fpkm") and usual > 3e6 and grows_with_length(evidence):
            return f"grow with gene length and sum to about {usual:,.0f}", "counts"
    elif evidence.whole:
        if unit in ("tpm", "cpm", "fpkm") and usual > 3e6 and grows_with_length(evidence):
            return f"are whole numbers that sum to about {usual:,.0f}", "counts"
    elif _has_background(evidence) and evidence.quantile(0.01) > 5 and usual > 2e6 and not grows_with_length(evidence):
        return "never come near zero, as with an array's background", "intensity"
    return None


def _has_background(evidence: Evidence) -> bool:
    """Whether the lower half of the genes is bunched above zero."""
    floor = evidence.quantile(0.01)
    return evidence.share_below(0.1) < 0.001 and floor >= 1 and evidence.quantile(0.5) < 12 * floor

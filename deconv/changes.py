"""The fixes that changed results, so that a replay can say why an old run no longer comes out the same."""

import re
from dataclasses import dataclass

from cellbasis.deconv.solvers import METHODS


@dataclass(frozen=True)
class Fix:
    release: str
    methods: tuple[str, ...]
    sentence: str


FIXES = (
    Fix("0.2.0", ("weighted",), "The weighted method now fits gene-length bias, and no longer relies on the unit."),
    Fix("0.2.0", ("weighted",), "The weighted method now allows for counting noise and for genes filtered out as low."),
    Fix("0.2.0", ("weighted",), "The weighted method now gives low genes less weight, and rare cell types more room."),
    Fix("0.2.0", ("weighted",), "Adapting now keeps a cohort's mean composition, and declines where it does not help."),
    Fix("0.2.0", METHODS, "More samples that are not blood are flagged, and `blood` gives them no proportions."),
    Fix("0.3.0", ("weighted",), "Usual shares now set only a subset's level, and no longer pull on the fit."),
    Fix("0.3.0", ("weighted",), "The weighted method now allows for each gene's gain, so dead probes count for less."),
    Fix("0.3.0", ("weighted",), "Adapting now sets the level of subsets, and leaves broad types alone."),
    Fix("0.3.0", METHODS, "Samples are now flagged for types that the matrix lacks, or that the genes cannot tell."),
    Fix("0.3.0", ("weighted",), "In tissue, a type too rare to show now gets half its standard error, and not zero."),
    Fix("0.3.0", METHODS, "`tissue` now has the mRNA per cell of measured tumours, and finds far more leukocytes."),
    Fix("0.3.0", ("weighted",), "Under the weighted method, `fit_p` now tests logs and refits no shuffle."),
    Fix("0.3.0", METHODS, "Under a matrix for blood, cells from lymph nodes are now flagged as `solid_tissue`."),
    Fix("0.3.0", METHODS, "Mouse genes now have their own lengths, and their own panels for flagging samples."),
)


def fixes_since(release: str, method: str) -> list[str]:
    """A sentence for each fix after `release` ("0.1.0", or "cellbasis 0.1.0") that can change this method's results."""
    return [fix.sentence for fix in FIXES if method in fix.methods and _numbers(fix.release) > _numbers(release)]


def _numbers(release: str) -> tuple[int, ...]:
    found = re.search(r"\d+(\.\d+)+", release)
    return tuple(map(int, found[0].split("."))) if found else ()

"""The flags that a sample can carry, `name` or `name:cell type`, and how to tell a user about them."""

from collections import Counter
from collections.abc import Sequence

from cellbasis.core.messages import Note, Option, Weight
from cellbasis.core.options import BUILT_IN_TISSUE

MEANINGS = {
    "not_blood": "the sample is mostly cells that the basis does not model",
    "constant": "all zero or constant, so not fitted",
    "too_few_markers": "too many markers are missing, so not fitted",
    "solid_tissue": "it holds solid or lymphoid tissue, whose cells the basis does not model",
    "poor_fit": "the basis explains little of the sample",
    "no_convergence": "the solver stopped at its limit of steps",
    "implausible_total": "absolute fractions sum to far from 1, so check the unit and the tissue",
    "few_immune_cells": "under 2% of its cells are immune, so their shares are mostly noise",
    "too_few_reads": "counting noise alone can move a cell type by 10 points or more",
    "few_reads": "counting noise alone can move a cell type by 3 points or more",
    "dividing_cells": "many of its cells are dividing, as in cell lines, marrow and cultures",
    "whole_blood": "neutrophil genes show whole blood, which the basis was not made for",
    "missing_type": "the genes show many cells that are counted as other types, since the basis has no column",
    "platform": "the basis was made for another platform (arrays against sequencing)",
    "few_genes": "the genes that the table lacks could move a cell type by 3 points or more",
    "few_markers": "most markers are missing",
    "inseparable": "the shared genes give no unique estimate",
    "negative": "the fraction is below -0.05",
    "missing_values": "fitted on the markers that have values",
}
"""The gravest first."""

UNRELIABLE = frozenset(list(MEANINGS)[: list(MEANINGS).index("few_reads")])
"""Flags that put a sample's own estimates in question. The others describe the table, or leave comparisons valid."""

UNMEASURED = "fit_unmeasured"
"""A column beside `fit_flags`, in results that need it: the types that a sample's genes say too little of, joined by
`;`. That is usual on arrays and in whole blood, and says nothing against the sample, so it is no flag."""

SUMMARY = "flag"
"""The kind of note that sums up one flag. Its field `flag` says which."""
_WEIGHTS = dict.fromkeys([*UNRELIABLE, "whole_blood", "missing_type"], Weight.GRAVE)
_USE_TISSUE = " For tissues and tumours, use {tissue}."
_CURES = {"not_blood": _USE_TISSUE, "solid_tissue": _USE_TISSUE, "few_genes": " Give the unfiltered table if you can."}
_FLAGGED = "Flagged {count:,} of {samples:,} samples as {flag}: {meaning}"
_WITHHELD = (
    "{count:,} of {samples:,} samples {count:is|are} mostly not blood, so {count:it has|they have} no proportions "
    "(flag {flag})"
)


def summaries(flags_by_sample: Sequence[str], withheld: int = 0) -> tuple[Note, ...]:
    """A note for each kind of flag that is raised, with its cure, the gravest first.

    `withheld` samples were not blood, and were given no proportions.
    """
    counts: Counter[str] = Counter()
    cell_types: dict[str, dict[str, None]] = {}
    for joined, samples in Counter(flags_by_sample).items():
        parts = [flag.partition(":") for flag in joined.split(";")]
        counts.update({kind: samples for kind, _, _ in parts})
        for kind, _, cell_type in parts:
            if cell_type:
                cell_types.setdefault(kind, {})[cell_type] = None

    def summary(kind: str) -> Note:
        text = _WITHHELD if withheld and kind == "not_blood" else _FLAGGED + " for {types:8}" * (kind in cell_types)
        return Note(
            SUMMARY,
            f"{text}.{_CURES.get(kind, '')}",
            _WEIGHTS.get(kind, Weight.WARNING),
            flag=kind,
            meaning=MEANINGS[kind],
            count=counts[kind],
            samples=len(flags_by_sample),
            types=list(cell_types.get(kind, ())),
            tissue=Option("basis", BUILT_IN_TISSUE),
        )

    return tuple(summary(kind) for kind in MEANINGS if counts[kind])

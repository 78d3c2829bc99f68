"""The flags that a sample can carry, `name` or `name:cell type`, and how to tell a user about them."""

from collections import Counter
from collections.abc import Sequence

from cellbasis.core.errors import listing
from cellbasis.core.messages import Message, Option
from cellbasis.core.options import BUILT_IN_TISSUE

MEANINGS = {
    "not_blood": "the sample is mostly cells that the basis does not model",
    "constant": "all zero or constant, so not fitted",
    "too_few_markers": "too many markers are missing, so not fitted",
    "solid_tissue": "it holds solid tissue, whose other cells the basis does not model",
    "poor_fit": "the basis explains little of the sample",
    "no_convergence": "the solver stopped at its limit of steps",
    "implausible_total": "absolute fractions sum to far from 1, so check the unit and the tissue",
    "few_immune_cells": "under 2% of its cells are immune, so their shares are mostly noise",
    "too_few_reads": "counting noise alone can move a cell type by 10 points or more",
    "few_reads": "counting noise alone can move a cell type by 3 points or more",
    "dividing_cells": "many of its cells are dividing, as in cell lines, marrow and cultures",
    "whole_blood": "neutrophil genes show whole blood, and the basis was made for PBMC",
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

SUMMARY_START = "Flagged "
_USE_TISSUE = Message(" For tissues and tumours, use ", Option("basis", BUILT_IN_TISSUE), ".")
_CURES = {"not_blood": _USE_TISSUE, "solid_tissue": _USE_TISSUE, "few_genes": " Give the unfiltered table if you can."}


def summaries(flags_by_sample: Sequence[str]) -> dict[str, str]:
    """A sentence for each kind of flag that is raised, so that none goes unseen in a wide table."""
    counts: Counter[str] = Counter()
    cell_types: dict[str, dict[str, None]] = {}
    for joined, samples in Counter(flags_by_sample).items():
        parts = [flag.partition(":") for flag in joined.split(";")]
        counts.update({kind: samples for kind, _, _ in parts})
        for kind, _, cell_type in parts:
            if cell_type:
                cell_types.setdefault(kind, {})[cell_type] = None
    sentences = {}
    for kind, meaning in MEANINGS.items():
        if counts[kind]:
            types = f" for {listing(cell_types[kind])}" if kind in cell_types else ""
            share = f"{counts[kind]:,} of {len(flags_by_sample):,} samples"
            sentences[kind] = f"{SUMMARY_START}{share} as {kind}: {meaning}{types}."
    return sentences


def warnings(flags_by_sample: Sequence[str], withheld: int) -> tuple[Message, ...]:
    """The summaries with their cures. `withheld` samples were not blood, and were given no proportions."""
    sentences = summaries(flags_by_sample)
    if withheld:
        verb, pronoun = ("is", "it has") if withheld == 1 else ("are", "they have")
        share = f"{withheld:,} of {len(flags_by_sample):,} samples"
        sentences["not_blood"] = f"{share} {verb} mostly not blood, so {pronoun} no proportions (flag not_blood)."
    return tuple(Message(sentence, _CURES.get(kind, "")) for kind, sentence in sentences.items())

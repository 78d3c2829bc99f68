"""Messages and codes in words, for readers who type no commands; and a figure's own words."""

from collections.abc import Sequence
from typing import Annotated, TypedDict

from cellbasis.core.keywords import Conditions, Meaning
from cellbasis.core.messages import Cure, Verb, worded

OPTIONS = {
    "alias": "Name to move",
    "basis": "Matrix",
    "data": "Expression",
    "force": "Do it anyway",
    "group": "Groups",
    "labels": "Cell type of each label",
    "level": "Level of detail",
    "measured": "Measured proportions",
    "covariates": "Adjust for",
    "samples": "Sample sheet",
    "source": "Matrix file",
    "within": "Only in",
}
"""What forms call an option, where that is not its keyword."""

NOUNS = {"basis": "matrices", "types": "cell types"}

CHOICES = {
    "method": {
        "weighted": "Weighted fit, with intervals",
        "svr": "Support vector regression",
        "rlm": "Robust regression",
        "nnls": "Non-negative least squares",
        "qp": "Least squares that sum to one",
        "lm": "Ordinary least squares",
        "pert": "PERT, for perturbed cells",
    },
    "protocol": {
        "standard": "Standard",
        "vallania": "As for immunoStates: quantile normalised",
        "abis": "As for ABIS: absolute fractions",
    },
    "builder": {
        "weighted": "Weighted (recommended)",
        "immunostates": "As in the immunoStates paper",
        "abis": "As in the ABIS paper",
    },
    "level": {
        "lineage": "Lineages, like T cells",
        "broad": "Broad types, like CD4 T cells",
        "fine": "Subsets, like naive B cells",
    },
    "unit": {
        "tpm": "TPM",
        "cpm": "Counts per million",
        "fpkm": "FPKM or RPKM",
        "counts": "Read counts",
        "umi": "UMI or 3′ tag counts",
        "intensity": "Array intensity",
    },
    "scale": {"logit": "Log odds, which suit shares", "linear": "The shares as they are"},
    "log": {"none": "Not logged", "2": "log2", "e": "Natural log", "10": "log10"},
    "made_by": {
        "supplied": "Built in",
        "built-in": "Built in",
        "import": "Imported from a file",
        "fetch": "Published",
        "extend": "Extended",
        "calibrate": "Calibrated",
        "reestimate": "Re-estimated",
        "weighted": "Built from datasets",
        "immunostates": "Built as in the immunoStates paper",
        "abis": "Built as in the ABIS paper",
    },
}


class FigureKeywords(TypedDict, total=False):
    show: Annotated[Sequence[str], Meaning("Draw only these cell types, in this order.", "Types, in order", ())]
    title: Annotated[str | None, Meaning("The figure's title.", "Title")]
    x_label: Annotated[str | None, Meaning("The label below it.", "Label below")]
    y_label: Annotated[str | None, Meaning("The label at its side.", "Label at the side")]
    rename: Annotated[Conditions, Meaning("What to call a group, visit or type, such as d7=Day 7.", "Other names", ())]
    width: Annotated[float | None, Meaning("Its width in mm. A journal's column is about 85.", "Width in mm")]


def choice(code: object, option: str) -> str:
    """A value of an option in words. One that has no wording, such as a name, stays as it is."""
    return "" if code is None else CHOICES.get(option, {}).get(str(code), str(code))


def option_label(name: str) -> str:
    return OPTIONS.get(name) or name.replace("_", " ").capitalize()


def task_label(verb: Verb) -> str:
    """Such as "Rebuild lab" or "Add dataset"."""
    *topic, action = verb.words.split()
    subject = verb.arguments[:1] or [NOUNS.get(word, word) for word in topic]
    return " ".join([action.replace("-", " ").capitalize(), *subject])


def in_words(cure: Cure, label: str | None = None) -> str:
    """`label` is what the page at hand calls it."""
    if isinstance(cure, Verb):
        return f"“{label or task_label(cure)}”"
    setting = "" if cure.value is None else f": {choice(cure.value, cure.name)}"
    return f"“{label or option_label(cure.name)}{setting}”"


def spoken(text: str) -> str:
    """Any note, as a report says it."""
    return worded(text, in_words)

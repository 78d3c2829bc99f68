"""Messages and codes in words, for readers who type no commands."""

import re
from collections.abc import Iterator

from cellbasis.core.flags import MEANINGS
from cellbasis.core.messages import Cure, Message, Option, Verb, worded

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

TASKS = {
    "basis compare": "Is it better?",
    "basis fetch": "Use a published matrix",
    "basis list": "Matrices",
    "basis status": "Matrices",
    "cohort add": "Add a cohort",
    "cohort annotate": "Correct or add to what is known",
    "cohort list": "Cohorts",
    "dataset add": "Add a dataset",
    "dataset list": "Datasets",
    "evaluate accuracy": "Evaluations",
    "evaluate list": "Evaluations",
    "dataset restore": "Restore the ticked",
    "dataset set-aside": "Set the ticked aside",
    "dataset qc": "Check the samples",
    "init": "A new store, from whoever runs the service",
    "donor-column": "Donor column",
    "runs analyses": "Findings",
    "runs list": "History",
    "types add": "Add a cell type",
    "types list": "Cell types",
    "upgrade": "An upgrade, from whoever runs the service",
}
"""What the pages call a verb, where that is not its last word."""

NOUNS = {"basis": "matrix", "types": "cell type"}
DEEDS = {
    "add": "Added",
    "analyse": "Analysed",
    "annotate": "Annotated",
    "append": "Added samples to",
    "deconvolve": "Deconvolved",
    "edit": "Edited",
    "erase": "Erased samples",
    "evaluate": "Evaluated",
    "import": "Imported",
    "init": "Made the store",
    "promote": "Promoted",
    "reinstate": "Reinstated",
    "relabel": "Relabelled",
    "remove": "Removed",
    "rename": "Renamed",
    "replace": "Replaced the file of",
    "restore": "Restored samples of",
    "retire": "Retired",
    "revoke": "Revoked",
    "set-aside": "Set aside samples of",
    "setting": "Changed a setting",
    "upgrade": "Upgraded the store",
}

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

_TYPED = re.compile(
    r"`cellbasis (?P<quoted>[^`]+)`|cellbasis (?P<bare>basis promote .+)|(?<![^ (])--(?P<flag>[a-z][a-z-]+)"
)
_FLAG_CODES = re.compile(rf"\b({'|'.join(MEANINGS)})\b")
_GROUPS = ("basis", "cohort", "dataset", "evaluate", "runs", "types")


class Caution(Message):
    """A note that must be read before any number."""


class GraveCaution(Caution):
    """One that puts some samples' estimates in question."""


def choice(code: object, option: str) -> str:
    """A value of an option in words. One that has no wording, such as a name, stays as it is."""
    return "" if code is None else CHOICES.get(option, {}).get(str(code), str(code))


def option_label(name: str) -> str:
    return OPTIONS.get(name) or name.replace("_", " ").capitalize()


def task_label(verb: Verb) -> str:
    """As on its button or its page, such as "Rebuild lab"."""
    action = verb.words.split()[-1].replace("-", " ").capitalize()
    return TASKS.get(verb.words) or " ".join([action, *verb.arguments[:1]])


def in_words(cure: Cure, label: str | None = None) -> str:
    """`label` is what the form at hand calls an option."""
    if isinstance(cure, Verb):
        return f"“{task_label(cure)}”"
    setting = "" if cure.value is None else f": {choice(cure.value, cure.name)}"
    return f"“{label or option_label(cure.name)}{setting}”"


def as_message(text: str) -> Message:
    """Release 0.1.0 stored some notes with flags and commands written out. Here those become cures again."""
    return text if isinstance(text, Message) else Message(*_parts(text))


def without_codes(note: str) -> Message:
    """A note with its flags as words: a table has to say `not_blood`, but a page does not."""

    def plain(text: str) -> str:
        text = re.sub(r" \(flag \w+\)", "", text).replace("the basis ", "the matrix ")
        return _FLAG_CODES.sub(lambda code: code[0].replace("_", " "), text)

    return Message(*(plain(part) if isinstance(part, str) else part for part in as_message(note).parts))


def deed(action: str) -> str:
    """An action of the log in words, such as "Renamed dataset"."""
    if action in DEEDS:
        return DEEDS[action]
    group, _, verb = action.partition(" ")
    return f"{DEEDS.get(verb, verb.capitalize())} {NOUNS.get(group, group)}".strip()


def spoken(text: str) -> str:
    """Any note, as a report says it."""
    return worded(as_message(text), in_words)


def _parts(text: str) -> Iterator[str | Cure]:
    start = 0
    for typed in _TYPED.finditer(text):
        yield text[start : typed.start()]
        start = typed.end()
        if typed["flag"]:
            yield Option(typed["flag"].replace("-", "_"))
            continue
        words = (typed["quoted"] or typed["bare"]).partition(" --")[0].split()
        length = 2 if words[0] in _GROUPS else 1
        yield Verb(" ".join(words[:length]), tuple(words[length:]))
    yield text[start:]

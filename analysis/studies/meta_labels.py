"""Finding one contrast in sheets that name their columns and groups differently."""

import re
from collections.abc import Collection, Mapping, Sequence

import pandas as pd

from cellbasis.analysis.studies.sheet import column_name, find_label, in_order, is_baseline, label_key, sheet_column
from cellbasis.core.errors import InputError, listing
from cellbasis.core.messages import Option

DIGITS = re.compile(r"\d+")


def choices_for(cohort: str, given: Sequence[str], cohorts: Collection[str]) -> list[str]:
    """Those of `given` that apply to a cohort. `NAME=value` is for that cohort alone, and overrides the others."""
    scoped = [
        (name, value) for name, sign, value in (text.partition("=") for text in given) if sign and name in cohorts
    ]
    general = [text for text in given if "=" not in text or text.partition("=")[0] not in cohorts]
    return [value for name, value in scoped if name == cohort] or general


def find_column(cohort: str, sheet: pd.DataFrame, names: Sequence[str], option: str = "group") -> str:
    """The first of `names` that the sheet has."""
    for name in names:
        if found := column_name(sheet, name):
            return found
    raise InputError(
        f"The sheet of {cohort} has no column {' or '.join(map(repr, names))}. "
        f"It has: {listing(sheet.columns, 12) or 'none'}. Name its column with another ",
        Option(option),
        ".",
    )


def contrast_labels(
    sheets: Mapping[str, pd.DataFrame], columns: Mapping[str, str], reference: Sequence[str], case: Sequence[str]
) -> dict[str, tuple[list[str], list[str]]]:
    """Each cohort's labels for the reference and for the case.

    The reference defaults to a control or baseline, else the first label that all cohorts share. The case defaults to
    the only other label that they share, or that each has.
    """
    labels = {name: in_order(sheet_column(sheet, columns[name]).dropna()) for name, sheet in sheets.items()}
    references, cases = {}, {}
    for name, present in labels.items():
        wanted = choices_for(name, case, sheets)
        cases[name] = _matching(name, present, wanted, "case") if wanted else []
        wanted = choices_for(name, reference, sheets)
        rest = [label for label in present if label not in cases[name]]
        references[name] = _matching(name, rest, wanted, "reference") if wanted else _usual_reference(rest, labels)
        if not references[name]:
            raise _unclear("The reference group", labels, "reference")
    others = {name: [label for label in labels[name] if label not in references[name]] for name in labels}
    undecided = {name: rest for name, rest in others.items() if not cases[name]}
    for name, rest in undecided.items():
        cases[name] = _shared(rest, undecided) or (rest if _one_contrast(undecided) else [])
        if len(cases[name]) != 1:
            raise _unclear("The group to compare with the reference", others, "case")
    return {name: (references[name], cases[name]) for name in labels}


def _matching(cohort: str, present: list[str], wanted: Sequence[str], option: str) -> list[str]:
    found = [label for label in present if find_label(label, wanted)]
    if not found and option == "reference" and any(map(_is_start, wanted)):
        found = [label for label in present if _is_start(label)][:1]
    if not found:
        raise InputError(
            f"{cohort} has no group {' or '.join(map(repr, wanted))}. It has: {listing(present, 12) or 'none'}. "
            "Give its label with another ",
            Option(option),
            ".",
        )
    return found


def _usual_reference(present: list[str], labels: Mapping[str, list[str]]) -> list[str]:
    return [*filter(_is_start, present), *_shared(present, labels)][:1]


def _is_start(label: str) -> bool:
    return is_baseline(label) or label_key(label) == "0"


def _one_contrast(others: Mapping[str, list[str]]) -> bool:
    """Each cohort has one group besides its reference. Their names may differ, but day 7 is not day 28."""
    numbers = {tuple(DIGITS.findall(label_key(label))) for rest in others.values() for label in rest} - {()}
    return all(len(rest) == 1 for rest in others.values()) and len(numbers) <= 1


def _shared(present: list[str], labels: Mapping[str, list[str]]) -> list[str]:
    return [label for label in present if all(find_label(label, theirs) for theirs in labels.values())]


def _unclear(what: str, labels: Mapping[str, list[str]], option: str) -> InputError:
    described = "; ".join(f"{name} has {listing(present, 8) or 'none'}" for name, present in labels.items())
    return InputError(f"{what} is not clear: {described}. Give each cohort's label with ", Option(option), ".")

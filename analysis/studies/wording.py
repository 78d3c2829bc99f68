"""Designs and findings in plain words."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from cellbasis.analysis.studies.design import Design, StudySamples, Testing
from cellbasis.analysis.studies.gates import ALL_CELLS, LEAST_FOR_RATIOS, LEAST_SHARE, RATIO, is_subset
from cellbasis.analysis.studies.model import EVERYONE, INTERACTION, TIME
from cellbasis.analysis.studies.result import SIGNIFICANCE
from cellbasis.analysis.studies.sheet import plain_column
from cellbasis.core.messages import Note, Weight
from cellbasis.core.reliability import caution_notes

FDR = "P values were adjusted by the method of Benjamini and Hochberg (1995)"
IN_LOGS = Note("log_ratios", "Differences are log2 ratios, to the typical type or the rest of the parent.")
BARE_LABELS = ("yes", "no", "y", "n", "true", "false", "high", "low")
FEW_TESTS = 3
"""When no more than these were asked for, the answer gives each, whatever its q."""


def answer_note(text: str) -> Note:
    return Note("answer", "{text}", Weight.ANSWER, text=text)


def and_list(names: Iterable[object], most: int | None = 6) -> str:
    words = [str(name) for name in names]
    if most and len(words) > most:
        words = [*words[: most - 1], f"{len(words) - most + 1:,} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def counted(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def named(label: str, column: str) -> str:
    """A label that says nothing by itself gets its column's name, as "day 7" does."""
    is_bare = label.lstrip("-").replace(".", "").isdecimal() or label.casefold() in BARE_LABELS
    return f"{plain_column(column)} {label}".strip() if is_bare else label


def span(when: str, column: str) -> str:
    """Two times, as "day 0 to 7"."""
    first, to, last = when.partition(" to ")
    return named(first, column) + to + last


def direction(row: Mapping[str, Any], size: float, column: str = "", time: str = "") -> str:
    """What the sign of an effect means, such as "higher in sepsis than in control". Numbers get their `column`."""
    higher = "higher" if size > 0 else "lower"
    if row.get("term") == TIME:
        return f"{'rising' if size > 0 else 'falling'} in {EVERYONE} together ({span(row['time'], time)})"
    continuous = pd.isna(row["reference"])
    where = f"with higher {plain_column(row['group'])}"
    if not continuous:
        where = f"in {named(row['group'], column)} than in {named(row['reference'], column)}"
    if row.get("term") != INTERACTION:
        return f"{higher} {where}"
    change = "rising more (or falling less)" if size > 0 else "falling more (or rising less)"
    return f"{change} {where} ({span(row['time'], time)})"


def gated(row: Mapping[str, Any]) -> str:
    """A row's cell type, with its parent if it was tested as a share of that."""
    parent = row.get("share_of", ALL_CELLS)
    return str(row["cell_type"]) if parent in (ALL_CELLS, RATIO) else f"{row['cell_type']} (of {parent})"


def findings_sentences(table: pd.DataFrame, effect: str, design: Testing, column: str, time: str = "") -> str:
    """Every row with q below 0.05, the surest first; then, of few tests the others, and of many the closest."""
    tested = table.dropna(subset="q").assign(marked=table["caution"] != "").sort_values(["marked", "p"])
    hits, others = tested[tested["q"] < SIGNIFICANCE], tested[tested["q"] >= SIGNIFICANCE].sort_values("p")

    def sentence(rows: pd.DataFrame) -> str:
        ways: dict[str, list[str]] = {}
        for row in rows.to_dict("records"):
            described = f"{gated(row)}{'*' * row['marked']} [{_size(row, effect, design)}]"
            ways.setdefault(direction(row, row[effect], column, time), []).append(described)
        return "; ".join(f"{and_list(who, None)} {'is' if len(who) == 1 else 'are'} {how}" for how, who in ways.items())

    if tested.empty:
        return "No cell type could be tested."
    found = f"At q < {SIGNIFICANCE}, {sentence(hits)}." if len(hits) else f"Nothing differs at q < {SIGNIFICANCE}."
    if (design.cell_types or design.ratios) and (untested := sorted({*table["cell_type"]} - {*tested["cell_type"]})):
        found += f" These samples allow no test of {and_list(untested, None)}."
    if len(others) and len(tested) <= FEW_TESTS:
        return f"{found} Within chance, {sentence(others)}."
    return found if len(hits) else f"{found} The closest: {sentence(others[:1])}."


def _size(row: Mapping[str, Any], effect: str, design: Testing) -> str:
    numbers = np.array([row[part] for part in (effect, "low", "high")])
    is_fold = effect == "difference" and (design.log_ratio or row["share_of"] == RATIO)
    unit = "-fold" if is_fold else " points" if effect == "difference" else " SD"
    size, low, high = 2**numbers if is_fold else numbers * (100 if effect == "difference" else 1)
    digits = next((digits for digits in (1, 2, 3) if high - low >= 10 ** (1 - digits) * 2), 4)
    per_unit = " per unit" * (pd.isna(row["reference"]) and row.get("term") != TIME)
    size, low, high = (f"{number:z.{digits}f}" for number in (size, low, high))
    sign = "+" * (row[effect] > 0 and not is_fold)
    return f"{sign}{size}{unit}{per_unit}, 95% CI {low} to {high}, q = {row['q']:.2g}"


def comparison_answer(table: pd.DataFrame, study: StudySamples) -> str:
    """Who was compared, and what was found."""
    design, units = study.design, "subjects" if study.design.subject else "samples"
    if study.group.dtype == float:
        who = f"by {plain_column(design.group)}, in {study.subject.nunique():,} {units}"
    else:
        reference, *others = (f"{named(label, design.group)} (n = {size:,})" for label, size in study.sizes.items())
        who = f"{and_list(others, None)} against {reference}, {'paired' if study.is_paired else 'unpaired'}"
    if design.subject:
        who += f", {len(study.samples):,} samples of {study.subject.nunique():,} subjects"
    who += f", where {conditions(design)}" * bool(design.where)
    return f"Compared: {who}. {findings_sentences(table, 'difference', design, design.group, design.time or '')}"


def conditions(design: Testing) -> str:
    return and_list(f"{plain_column(name)} is {' or '.join(values)}" for name, values in design.conditions.items())


def type_notes(table: pd.DataFrame) -> list[Note]:
    """One line on the types that got no p-value, and one for each reason for care with the others."""
    cautions = table.groupby("cell_type", sort=False)["caution"].first()
    is_tested = table.groupby("cell_type", sort=False)["p"].count() > 0
    untested = cautions.index[~is_tested & (cautions != "")]
    text = "Not tested, since these samples' genes cannot tell them well enough: {types:20}."
    return [Note("untested", text, types=untested)] * bool(len(untested)) + caution_notes(cautions[is_tested].to_dict())


def gates_sentence(table: pd.DataFrame, design: Testing) -> str:
    """What was tested as a share of what, from the rows of a result."""
    types = table.groupby("cell_type").agg(share_of=("share_of", "first"), tests=("p", "count"))
    subsets, untested = is_subset(types) & (types["tests"] > 0), int((types["tests"] == 0).sum())
    sentences = [
        "Broad cell types were analysed as shares of all cells, and subsets as shares of their parent, with standard "
        "errors widened for the shift that a change in the parent's abundance can make by itself."
        if subsets.any()
        else "Cell types were analysed as shares of all cells.",
        untested and f"{counted(untested, 'type was', 'types were')} not tested, as the data could not measure them.",
        (types["share_of"] == RATIO).any() and f"Ratios were tested as logs, with each share at least {LEAST_SHARE}.",
        design.scale == "logit"
        and not design.log_ratio
        and f"Shares were tested as log odds, after adding {LEAST_SHARE}, and each effect is given "
        "as the mean change that it makes in the samples' shares.",
        design.log_ratio
        and "Shares of all cells were divided by the sample's median ratio to the cohort's geometric mean, over the "
        f"measured types of at least {LEAST_FOR_RATIOS:.0%} in each group, and subsets by the rest of their parent, "
        f"all as log2(x + {LEAST_SHARE}).",
    ]
    return " ".join(str(sentence) for sentence in sentences if sentence)


def fdr_sentence(table: pd.DataFrame) -> str:
    """What each q is across."""
    tested = table.dropna(subset="p")
    if len(tested) < 2:
        return "There was one test, so q is its p."
    types = counted(tested["cell_type"].nunique(), "cell type")
    by_term = tested.groupby("term").size() if "term" in tested else pd.Series([len(tested)])
    if by_term.max() > tested["cell_type"].nunique():
        types += " and all of their contrasts together"
    halves = tested[is_subset(tested)].groupby("share_of")["cell_type"].nunique().eq(2).any()
    counting = ", with the two halves of a parent as one test" * bool(halves)
    return f"{FDR} across the {types}{', apart for each term' * (len(by_term) > 1)}{counting}."


def question(design: Design) -> str:
    asked = " × ".join(plain_column(column) for column in (design.group, design.time) if column)
    parts = [
        design.case and f"{named(design.case, design.group)} against {named(str(design.reference), design.group)}",
        (design.time or not design.case) and asked,
        design.where and f"where {conditions(design)}",
        and_list([*design.cell_types, *design.ratios]),
        design.covariates and f"adjusted for {and_list(map(plain_column, design.covariates))}",
        design.subject and f"repeated by {plain_column(design.subject)}",
        design.log_ratio and "as log ratios",
        design.all_cells and "as shares of all cells",
        design.scale == "linear" and "on a linear scale",
    ]
    return ", ".join(str(part) for part in parts if part)


def model_sentence(study: StudySamples, response: str, *also: str) -> str:
    design = study.design
    terms = [design.group, *([design.time, "their interaction"] if design.time else []), *design.covariates, *also]
    fitted = f"{response} was modelled on {and_list(map(plain_column, terms), None)}"
    if not design.subject:
        return f"{fitted} by least squares."
    return (
        f"{fitted} in a linear mixed model with a random intercept for each subject, fitted by REML, "
        "with standard errors and degrees of freedom after Kenward and Roger (1997)."
    )


def samples_sentence(study: StudySamples) -> str:
    """Counts alone, so that a methods paragraph names no sample."""
    subjects = f" from {study.subject.nunique():,} subjects" if study.design.subject else ""
    reasons = and_list(f"{count:,} ({why})" for why, count in study.left_out.value_counts().items())
    left_out = f", after leaving out {reasons}" if reasons else ""
    where = f" in which {conditions(study.design)}" * bool(study.design.where)
    return f"The analysis used {len(study.samples):,} samples{subjects}{where}{left_out}."

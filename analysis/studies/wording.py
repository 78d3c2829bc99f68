"""Designs and findings in plain words."""

from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from cellbasis.analysis.studies.design import Design, StudySamples
from cellbasis.analysis.studies.gates import ALL_CELLS, LEAST_FOR_RATIOS, LEAST_SHARE
from cellbasis.analysis.studies.model import INTERACTION
from cellbasis.analysis.studies.result import SIGNIFICANCE
from cellbasis.core.notes import Note
from cellbasis.core.reliability import caution_notes

FDR = "P values were adjusted by the method of Benjamini and Hochberg (1995)"


def and_list(names: Iterable[object], most: int = 6) -> str:
    words = [str(name) for name in names]
    if len(words) > most:
        words = [*words[: most - 1], f"{len(words) - most + 1:,} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def counted(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def named(label: str, column: str) -> str:
    """A group that is only a number, as "day 7"."""
    return f"{column} {label}".strip() if label.lstrip("-").replace(".", "").isdecimal() else label


def direction(row: Mapping[str, Any], size: float, column: str = "") -> str:
    """What the sign of an effect means, such as "higher in sepsis than in control". Numbers get their `column`."""
    higher = "higher" if size > 0 else "lower"
    continuous = pd.isna(row["reference"])
    where = f"with higher {row['group']}"
    if not continuous:
        where = f"in {named(row['group'], column)} than in {named(row['reference'], column)}"
    if row.get("term") != INTERACTION:
        return f"{higher} {where}"
    return f"{'rising more (or falling less)' if size > 0 else 'falling more (or rising less)'} {where} ({row['time']})"


def gated(row: Mapping[str, Any]) -> str:
    """A row's cell type, with its parent if it was tested as a share of that."""
    parent = row.get("share_of", ALL_CELLS)
    return str(row["cell_type"]) if parent == ALL_CELLS else f"{row['cell_type']} (of {parent})"


def significant_types(table: pd.DataFrame, effect: str, column: str, opening: str = "At") -> str:
    """The rows with q below 0.05 as a sentence, or nothing. Types with a caution come last, and are marked."""
    hits = table[table["q"] < SIGNIFICANCE]
    hits = hits.assign(marked=hits["caution"] != "", smallness=-hits[effect].abs())
    types: dict[str, list[str]] = {}
    for row in hits.sort_values(["marked", "smallness"]).to_dict("records"):
        types.setdefault(direction(row, row[effect], column), []).append(gated(row) + "*" * row["marked"])
    clauses = [f"{and_list(names)} {'is' if len(names) == 1 else 'are'} {how}" for how, names in types.items()]
    if len(clauses) > 4:
        clauses = [*clauses[:4], "the table has more"]
    return f"{opening} q < {SIGNIFICANCE}, {'; '.join(clauses)}." if clauses else ""


def type_notes(table: pd.DataFrame) -> list[Note]:
    """One line on the types that got no p-value, and one for each reason for care with the others."""
    cautions = table.groupby("cell_type", sort=False)["caution"].first()
    is_tested = table.groupby("cell_type", sort=False)["p"].count() > 0
    untested = cautions.index[~is_tested & (cautions != "")]
    text = "Not tested, since these samples' genes cannot tell them well enough: {types:20}."
    return [Note("untested", text, types=untested)] * bool(len(untested)) + caution_notes(cautions[is_tested].to_dict())


def gates_sentence(table: pd.DataFrame, log_ratio: bool) -> str:
    """What was tested as a share of what, from the rows of a result."""
    types = table.groupby("cell_type").agg(share_of=("share_of", "first"), tests=("p", "count"))
    subsets, untested = (types["share_of"] != ALL_CELLS) & (types["tests"] > 0), int((types["tests"] == 0).sum())
    sentences = [
        "Broad cell types were analysed as shares of all cells, and subsets as shares of their parent, with standard "
        "errors widened for the shift that a change in the parent's abundance can make by itself."
        if subsets.any()
        else "Cell types were analysed as shares of all cells.",
        untested and f"{counted(untested, 'type was', 'types were')} not tested, as the data could not measure them.",
        log_ratio
        and "Shares of all cells were divided by the sample's median ratio to the cohort's geometric mean, over the "
        f"measured types of at least {LEAST_FOR_RATIOS:.0%} in each group, and subsets by the rest of their parent, "
        f"all as log2(x + {LEAST_SHARE}).",
    ]
    return " ".join(str(sentence) for sentence in sentences if sentence)


def fdr_sentence(table: pd.DataFrame) -> str:
    """What each q is across."""
    tested = table.dropna(subset="p")
    types = counted(tested["cell_type"].nunique(), "cell type")
    by_term = tested.groupby("term").size() if "term" in tested else pd.Series([len(tested)])
    if by_term.max() > tested["cell_type"].nunique():
        types += " and all of their contrasts together"
    halves = tested[tested["share_of"] != ALL_CELLS].groupby("share_of")["cell_type"].nunique().eq(2).any()
    counting = ", with the two halves of a parent as one test" * bool(halves)
    return f"{FDR} across the {types}{', apart for each term' * (len(by_term) > 1)}{counting}."


def question(design: Design) -> str:
    asked = f"{design.group} × {design.time}" if design.time else design.group
    parts = [
        asked,
        design.covariates and f"adjusted for {and_list(design.covariates)}",
        design.subject and f"repeated by {design.subject}",
        design.log_ratio and "as log ratios",
        design.all_cells and "as shares of all cells",
    ]
    return ", ".join(str(part) for part in parts if part)


def model_sentence(study: StudySamples, response: str, also: Iterable[str] = ()) -> str:
    design = study.design
    terms = [design.group, *([design.time, "their interaction"] if design.time else []), *design.covariates, *also]
    fitted = f"{response} was modelled on {and_list(terms, 20)}"
    if not design.subject:
        return f"{fitted} by least squares."
    return (
        f"{fitted} in a linear mixed model with a random intercept for each {design.subject}, fitted by REML, "
        "with standard errors and degrees of freedom after Kenward and Roger (1997)."
    )


def samples_sentence(study: StudySamples) -> str:
    """Counts alone, so that a methods paragraph names no sample."""
    subjects = f" from {study.subject.nunique():,} subjects" if study.design.subject else ""
    reasons = and_list(f"{count:,} ({why})" for why, count in study.left_out.value_counts().items())
    left_out = f", after leaving out {reasons}" if reasons else ""
    return f"The analysis used {len(study.samples):,} samples{subjects}{left_out}."

"""Designs and findings in plain words."""

from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from cellbasis.analysis.studies.design import Design, StudySamples
from cellbasis.analysis.studies.model import INTERACTION
from cellbasis.analysis.studies.result import SIGNIFICANCE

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
    span = row["time"] if row["time"].startswith("per unit") else f"from {row['time']}"
    return f"{'rising more (or falling less)' if size > 0 else 'falling more (or rising less)'} {span} {where}"


def significant_types(table: pd.DataFrame, effect: str, column: str) -> str:
    """The rows with q below 0.05 as a sentence, or nothing. Types with a caution come last, and are marked."""
    hits = table[table["q"] < SIGNIFICANCE]
    hits = hits.assign(marked=hits["caution"] != "", smallness=-hits[effect].abs())
    types: dict[str, list[str]] = {}
    for row in hits.sort_values(["marked", "smallness"]).to_dict("records"):
        types.setdefault(direction(row, row[effect], column), []).append(row["cell_type"] + "*" * row["marked"])
    clauses = [f"{and_list(names)} {'is' if len(names) == 1 else 'are'} {how}" for how, names in types.items()]
    if len(clauses) > 4:
        clauses = [*clauses[:4], "the table has more"]
    return f"At q < {SIGNIFICANCE}, {'; '.join(clauses)}." if clauses else ""


def caution_notes(cautions: Mapping[str, str]) -> list[str]:
    types: dict[str, list[str]] = {}
    for name, why in cautions.items():
        if why:
            types.setdefault(why, []).append(name)
    return [f"* Take care with {and_list(names, 12)}: {why}." for why, names in types.items()]


def question(design: Design) -> str:
    asked = f"{design.group} × {design.time}" if design.time else design.group
    parts = [
        asked,
        design.covariates and f"adjusted for {and_list(design.covariates)}",
        design.subject and f"repeated by {design.subject}",
        design.log_ratio and "as log ratios",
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

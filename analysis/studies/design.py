"""A study's design: which samples count, who gave them, and what the sheet says of each."""

from dataclasses import dataclass, replace
from typing import get_args

import numpy as np
import pandas as pd

from cellbasis.analysis.studies.estimates import FLAGGED, Estimates
from cellbasis.analysis.studies.sheet import (
    as_numbers,
    column_name,
    covariate,
    find_label,
    in_order,
    sheet_column,
    values_by_column,
)
from cellbasis.core.donors import likely_donor, people
from cellbasis.core.messages import InputError, Message, Note, Option, Weight, listing
from cellbasis.core.options import Scale

MOST_NUMBERED_GROUPS = 12
INDEPENDENT = "sample"
"""As the subject: every sample is its own."""


@dataclass(frozen=True, kw_only=True)
class Testing:
    """The part of a design that is the same whatever a sheet calls its groups: which shares are tested, and how."""

    where: tuple[str, ...] = ()
    cell_types: tuple[str, ...] = ()
    ratios: tuple[str, ...] = ()
    scale: Scale = "logit"
    log_ratio: bool = False
    all_cells: bool = False
    keep_flagged: bool = False

    def __post_init__(self) -> None:
        if self.scale not in get_args(Scale):
            raise InputError(f"There is no scale {self.scale!r}. Choose {' or '.join(get_args(Scale))}.")

    @property
    def conditions(self) -> dict[str, list[str]]:
        return values_by_column(self.where)


@dataclass(frozen=True)
class Design(Testing):
    """The question, in the sheet's column names. Plain data, so that an analysis can be done again."""

    group: str
    covariates: tuple[str, ...] = ()
    subject: str | None = None
    time: str | None = None
    reference: str | None = None
    case: str | None = None
    continuous: bool = False
    categorical: tuple[str, ...] = ()

    @property
    def columns(self) -> list[str]:
        named = (self.group, self.subject, self.time, *self.covariates, *self.categorical, *self.conditions)
        return [name for name in named if name]


@dataclass(frozen=True, eq=False)
class StudySamples:
    """The samples that answer a design.

    Attributes:
        design: With the subject that was found, and the sheet's own spelling of each column.
        group, time: Floats, or categories with the reference first.
        subject: Who gave each sample. Without repeated measures, the sample's own name.
        left_out: The reason for each sample that is not here.
    """

    design: Design
    group: pd.Series
    time: pd.Series | None
    subject: pd.Series
    covariates: tuple[pd.Series, ...]
    left_out: pd.Series
    notes: tuple[str, ...]

    @property
    def samples(self) -> pd.Index:
        return self.group.index

    @property
    def sizes(self) -> pd.Series:
        """The number of subjects in each group."""
        return self.subject.groupby(self.group, observed=True).nunique()

    @property
    def is_paired(self) -> bool:
        return bool(self.group.groupby(self.subject).nunique().max() > 1)

    def select(self, kept: np.ndarray) -> "StudySamples":
        """Some of the samples, under the same design."""
        time = None if self.time is None else self.time[kept]
        covariates = tuple(column[kept] for column in self.covariates)
        return replace(self, group=self.group[kept], time=time, subject=self.subject[kept], covariates=covariates)

    def tables(self) -> dict[str, pd.DataFrame]:
        """`samples`, in the order of their groups and times, and `left_out`."""
        columns = {"subject": self.subject if self.design.subject else None, "group": self.group, "time": self.time}
        samples = pd.DataFrame({name: column for name, column in columns.items() if column is not None})
        samples = samples.sort_values([name for name in ("group", "time") if name in samples], kind="stable")
        samples = samples.astype(dict.fromkeys(samples.select_dtypes("category"), "str"))
        return {
            "samples": samples.rename_axis("sample").reset_index(),
            "left_out": self.left_out.rename("reason").rename_axis("sample").reset_index(),
        }


def select_study(estimates: Estimates, design: Design) -> StudySamples:
    sheet = estimates.sheet.reindex(estimates.proportions.index)
    offered = None if design.subject or estimates.donor_column else likely_donor(sheet)
    design = _resolved(design, sheet, estimates.donor_column)
    sheet = sheet[_are_asked_about(sheet, design)]
    estimates = replace(estimates, proportions=estimates.proportions.loc[sheet.index])
    names_only, when = {*design.categorical, estimates.donor_column}, design.time
    covariates = [covariate(sheet, name, name in names_only) for name in design.covariates]
    factors = [sheet_column(sheet, name) for name in (design.group, design.time) if name]

    left_out, notes = estimates.exclusions(design.keep_flagged)
    for column in (*factors, *covariates):
        left_out = left_out.combine_first(pd.Series(f"no {column.name}", column.index[column.isna()], dtype="str"))
    samples = sheet.index.difference(left_out.index, sort=False)
    left_out = left_out.reindex(sheet.index.difference(samples, sort=False))
    notes = [*left_out_notes(left_out), *notes]

    subject = samples.to_series()
    if design.subject:
        named = people(sheet_column(sheet, design.subject)[samples])
        if named.dropna().is_unique:
            design = replace(design, subject=None)
        else:
            subject = named.fillna("unknown " + subject)
            text = "The {n:,} samples are repeated measures of {subjects:,} subjects ({column}), in a mixed model."
            notes.append(Note("repeated", text, n=len(samples), subjects=subject.nunique(), column=design.subject))
            if named.isna().any():
                text = "With no {column}, each its own subject: {samples}."
                notes.append(Note("no_subject", text, column=design.subject, samples=samples[named.isna()]))
    elif offered and offered not in design.columns:
        text = "The samples were taken as independent. If {column} names people who gave several, give {cure}."
        notes.append(Note("likely_donor", text, Weight.WARNING, column=offered, cure=Option("subject", offered)))
    try:
        group = _factor(factors[0][samples], subject, design, design.group in names_only)
        _require_replicates(group, subject, "subjects" if design.subject else "samples")
        time = _factor(factors[1][samples], subject, Design(when), when in names_only) if when else None
    except InputError as error:
        raise with_exclusions(error, left_out) from None
    if design.case is not None:
        design = replace(design, reference=group.cat.categories[0], case=group.cat.categories[-1])
    numeric = [column for column in (group, time) if column is not None and column.dtype == float]
    kept = tuple(column[samples] for column in covariates)
    for column in (*numeric, *kept):
        meaning = "a number" if column.dtype == float else f"{column.nunique()} categories"
        notes.append(Note("read_as", "{column} was read as {meaning}.", column=column.name, meaning=meaning))
    return StudySamples(design, group, time, subject, kept, left_out, (*notes, *estimates.notes))


def _are_asked_about(sheet: pd.DataFrame, design: Design) -> pd.Series:
    """The samples that pass `where` and, if a case is named, are in it or in the reference."""
    asked = pd.Series(True, sheet.index)
    for name, values in design.conditions.items():
        column = sheet_column(sheet, name)
        asked &= column.isin([label for value in values for label in _spellings(value, column)])
    if design.case is not None:
        groups = sheet_column(sheet, design.group)[asked]
        cases = _spellings(design.case, groups)
        others = groups[~groups.isin(cases)].dropna()
        if others.empty or (design.reference is not None and find_label(design.reference, cases)):
            raise InputError("The case needs another group as its reference. Name that with ", Option("reference"), ".")
        references = _spellings(in_order(others)[0] if design.reference is None else design.reference, others)
        asked &= sheet.index.isin(groups.index[groups.isin([*cases, *references])])
    return asked


def _spellings(wanted: str, column: pd.Series) -> list[str]:
    labels = in_order(column.dropna())
    if found := [label for label in labels if find_label(wanted, [label])]:
        return found
    raise InputError(f"There is no group {wanted!r} in {column.name!r}. Choose from {listing(labels, 12) or 'none'}.")


def left_out_notes(left_out: pd.Series) -> list[Note]:
    by_reason = left_out.groupby(left_out).groups.items()
    return [Note("left_out", "Left out, {why}: {samples:20}.", why=why, samples=names) for why, names in by_reason]


def with_exclusions(error: InputError, left_out: pd.Series) -> InputError:
    """Too few samples may be the doing of their flags, which the user must then hear of."""
    flagged = left_out[left_out.isin(FLAGGED.values())]
    if flagged.empty:
        return error
    cure = Message(" Those that have estimates can be kept with ", Option("keep_flagged"), ".")
    return InputError(error.message, " ", " ".join(left_out_notes(flagged)), cure)


def _resolved(design: Design, sheet: pd.DataFrame, donors: str | None) -> Design:
    """Donors who gave several samples are subjects unless the design gives their column another part."""

    def spelt(name: str) -> str:
        return column_name(sheet, name) or str(sheet_column(sheet, name).name)

    group, time = spelt(design.group), design.time and spelt(design.time)
    categorical = tuple(map(spelt, design.categorical))
    adjusters = [*map(spelt, design.covariates), *(name for name in categorical if name != group)]
    covariates = [name for name in dict.fromkeys(adjusters) if name != time]
    if design.subject is not None:
        subject = None if design.subject.casefold() == INDEPENDENT else spelt(design.subject)
    elif donors in (None, group, time):
        subject = None
    elif donors in covariates:
        groups_of_donors = sheet_column(sheet, group).groupby(sheet_column(sheet, str(donors))).nunique()
        subject = donors if (groups_of_donors <= 1).all() else None
    else:
        subject = donors
    parts = [name for name in (group, time, subject) if name]
    if len(set(parts)) < len(parts):
        raise InputError("The group, the time and the subject must be different columns. Name each column once.")
    if design.continuous and ((design.reference, design.case) != (None, None) or group in categorical):
        raise InputError("A continuous outcome has no groups and no reference. Leave out ", Option("continuous"), ".")
    kept = tuple(name for name in covariates if name != subject)
    return replace(design, group=group, time=time, subject=subject, covariates=kept, categorical=categorical)


def _factor(text: pd.Series, subject: pd.Series, design: Design, names_only: bool) -> pd.Series:
    """Numbers are groups, as days are, unless they are too many or too thinly spread for that."""
    name, numbers, reference, case = text.name, as_numbers(text), design.reference, design.case
    as_groups = names_only or (reference, case) != (None, None)
    if text.nunique() < 2:
        found = listing(text.unique()) or "empty"
        raise InputError(f"Comparing takes two groups, but the usable samples' {name} is {found}.")
    givers = subject.groupby(text).nunique()
    scattered = len(givers) > MOST_NUMBERED_GROUPS or (len(givers) > 2 and givers.min() == 1)
    if design.continuous or (scattered and not as_groups and numbers.notna().mean() > 0.5):
        if numbers.isna().any():
            strays = listing(map(repr, text[numbers.isna()].unique()))
            raise InputError(f"The column {name!r} should hold numbers, but has {strays}. Empty or mend those cells.")
        if numbers.nunique() > 1:
            return numbers
    if numbers.notna().all():
        text = text.groupby(numbers).transform("first")  # 7 and 7.0 are one group
    levels = in_order(text)
    others = [level for level in levels if case is None or not find_label(case, [level])]
    first = [*others, *levels][0] if reference is None else find_label(reference, _spellings(reference, text))
    return text.astype(pd.CategoricalDtype([first, *(level for level in levels if level != first)]))


def _require_replicates(group: pd.Series, subject: pd.Series, units: str) -> None:
    if group.dtype == float:
        if len(set(zip(subject, group, strict=True))) < 3:
            raise InputError(f"A trend with {group.name} needs at least three {units}. Add more.")
        return
    sizes = subject.groupby(group, observed=True).nunique()
    if len(sizes) < 2:
        raise InputError(f"Comparing takes two groups, but the usable samples' {group.name} is {sizes.index[0]}.")
    if np.any(sizes < 2):
        raise InputError(
            f"Each group of {group.name!r} needs at least two {units}, but {listing(sizes.index[sizes < 2])} have one. "
            "Name a column of groups, or empty those cells."
        )

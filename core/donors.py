"""Which column of a sample sheet names the donor, and which the visit."""

import re
from collections.abc import Iterable

import pandas as pd

DONOR_HEADERS = tuple(word + ending for word in ("donor", "subject", "patient", "participant") for ending in ("", "id"))
"""In order of precedence. The store's SQL views apply the same rule."""
LIKE_A_DONOR = re.compile(
    r"p(t|at)?id|u?subjid|(individual|person|volunteer|animal|mouse|patient|subject)(id|no|number)?"
)
LIKE_A_TIME = re.compile(r".*(day|week|month|hour|visit|time).*")
NOBODY = ("unknown", "not known", "not recorded", "not available", "missing", "none", "n.a.", "unk")
FEWEST_CODES = 6


def donor_column(columns: Iterable[str], preferred: str | None = None) -> str | None:
    """The lab's own header if the sheet has it, else a usual one. Letter case and punctuation do not matter."""
    by_letters: dict[str, str] = {}
    for column in columns:
        by_letters.setdefault(_letters(column), column)
    wanted = DONOR_HEADERS if preferred is None else (_letters(preferred), *DONOR_HEADERS)
    return next((by_letters[header] for header in wanted if header in by_letters), None)


def likely_donor(sheet: pd.DataFrame) -> str | None:
    """A column to offer as the donor: one with a name such as `PID`, or many codes that each have a few samples."""
    repeating = [column for column in sheet if sheet[column].dropna().duplicated().any()]
    coded = (
        column
        for column in repeating
        if sheet[column].nunique() >= max(FEWEST_CODES, sheet[column].value_counts().max())
        and people(sheet[column]).dropna().str.fullmatch(r"\D+\d+\w*|\d{3,}").all()
        and not time_column([column])
    )
    return donor_by_name(repeating) or next(coded, None)


def donor_by_name(columns: Iterable[str]) -> str | None:
    return next((column for column in columns if LIKE_A_DONOR.fullmatch(_letters(column))), None)


def time_column(columns: Iterable[str]) -> str | None:
    return next((column for column in columns if LIKE_A_TIME.fullmatch(_letters(column))), None)


def people(donors: pd.Series) -> pd.Series:
    """Without words such as "unknown", which would make one person of many."""
    donors = donors.astype("str")
    return donors.mask(donors.str.strip().str.casefold().isin(NOBODY))


def _letters(header: str) -> str:
    return re.sub(r"[\W_]", "", str(header).lower())

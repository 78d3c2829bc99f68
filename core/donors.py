"""Which column of a sample sheet names the donor."""

import re
from collections.abc import Iterable

DONOR_HEADERS = tuple(word + ending for word in ("donor", "subject", "patient", "participant") for ending in ("", "id"))
"""In order of precedence. The store's SQL views apply the same rule."""


def donor_column(columns: Iterable[str], preferred: str | None = None) -> str | None:
    """The lab's own header if the sheet has it, else a usual one. Letter case and punctuation do not matter."""
    by_letters: dict[str, str] = {}
    for column in columns:
        by_letters.setdefault(_letters(column), column)
    wanted = DONOR_HEADERS if preferred is None else (_letters(preferred), *DONOR_HEADERS)
    return next((by_letters[header] for header in wanted if header in by_letters), None)


def _letters(header: str) -> str:
    return re.sub(r"[\W_]", "", str(header).lower())

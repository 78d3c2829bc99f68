"""What runs can be chosen by."""

from datetime import UTC, date, datetime, time, timedelta
from typing import Annotated, Any

from cellbasis.analysis.studies.sheet import values_by_column
from cellbasis.api.design import WhereKeywords
from cellbasis.core.keywords import Meaning, as_texts, only
from cellbasis.core.messages import InputError
from cellbasis.registry.runs.queries import RunFilter

When = str | date | None


class RunFilterKeywords(WhereKeywords, total=False):
    cohort: Annotated[str | None, Meaning("A stored cohort's name, a run's, or an input file's.", "Cohort")]
    sample: Annotated[str | None, Meaning("A sample's name.", "Sample")]
    donor: Annotated[str | None, Meaning("A donor, as the sample sheets name them.", "Donor")]
    basis: Annotated[str | None, Meaning("A matrix's name, or one version of it.", "Matrix")]
    dataset: Annotated[str | None, Meaning("Runs whose matrix drew on this sorted dataset.", "Dataset")]
    method: Annotated[str | None, Meaning("A method.", "Method")]
    search: Annotated[
        str | None, Meaning("Part of a label, or of the name of a cohort, sample, matrix, method or user.", "Search")
    ]
    retracted: Annotated[bool, Meaning("Retracted runs too.", "Retracted runs too", False)]
    since: Annotated[When, Meaning("From this day or time, in UTC, such as 2026-03-31.", "From")]
    until: Annotated[When, Meaning("Up to and including this day.", "Until")]


def moment(when: When, days_on: int = 0) -> datetime | None:
    """A time in UTC. A date stands for its start, moved on by `days_on`."""
    if when is None:
        return None
    text = when if isinstance(when, str) else when.isoformat()
    try:
        if len(text) <= len("2026-12-31"):
            return datetime.combine(date.fromisoformat(text), time()) + timedelta(days_on)
        exact = datetime.fromisoformat(text)
        return exact.astimezone(UTC).replace(tzinfo=None) if exact.tzinfo else exact
    except (ValueError, OverflowError):
        raise InputError(f"{text!r} is not a date. Write it as 2026-03-31 or 2026-03-31T14:00.") from None


def run_filter(filters: RunFilterKeywords) -> RunFilter:
    given: dict[str, Any] = only(RunFilter, filters)
    given |= {"since": moment(filters.get("since")), "until": moment(filters.get("until"), days_on=1)}
    given["where"] = values_by_column(
        [*as_texts({"donor": filters.get("donor") or ()}), *as_texts(filters.get("where"))]
    )
    return RunFilter(**given)

"""What each kind of job is called, and which page shows its result."""

from urllib.parse import quote

from cellbasis.core.messages import Verb
from cellbasis.report.wording import as_message
from cellbasis.web.jobs.queue import Job

IN_ITS_FORM = None
KINDS: dict[str, tuple[str, str | None]] = {
    "inspect": ("A look at {}", IN_ITS_FORM),
    "deconvolve": ("Estimating {}", "runs/{run_id}"),
    "repeat": ("Running {} again", "runs/{run_id}"),
    "which": ("Finding the run behind {}", IN_ITS_FORM),
    "replay": ("Replaying {}", IN_ITS_FORM),
    "comparison": ("Comparing the groups of {}", "analyses/{analysis_id}"),
    "differential": ("Testing the genes of {}", "analyses/{analysis_id}?done={job}"),
    "impact": ("Trying another matrix on {}", "analyses/{analysis_id}"),
    "meta": ("Pooling {}", "analyses/{analysis_id}"),
    "evaluate": ("Scoring {}", "evaluations/{evaluation_id}"),
    "dataset add": ("Adding {}", "datasets/{name}?done={job}"),
    "dataset qc": ("Quality check of {}", "jobs/{job}"),
    "dataset remove": ("Removing {}", "datasets?done={job}"),
    "dataset rename": ("Renaming {}", "datasets/{name}?done={job}"),
    "dataset": ("Changing {}", "datasets/{subject}?done={job}"),
    "cohort add": ("Adding {}", "cohorts/{name}?done={job}"),
    "cohort remove": ("Removing {}", "cohorts?done={job}"),
    "cohort rename": ("Renaming {}", "cohorts/{name}?done={job}"),
    "cohort": ("Changing {}", "cohorts/{subject}?done={job}"),
    "basis build": ("Building {}", "matrices/{ref}?done={job}"),
    "basis calibrate": ("Calibrating {}", "matrices/{ref}?done={job}"),
    "basis extend": ("Extending {}", "matrices/{ref}?done={job}"),
    "basis fetch": ("Downloading {}", "matrices/{ref}?done={job}"),
    "basis import": ("Importing {}", "matrices/{ref}?done={job}"),
    "basis promote": ("Promoting {}", "matrices/{subject}?done={job}"),
    "basis rebuild": ("Rebuilding {}", "matrices/{ref}?done={job}"),
    "basis remove": ("Removing {}", "matrices?done={job}"),
    "basis rename": ("Renaming {}", "matrices/{name}?done={job}"),
    "basis": ("Changing {}", "matrices/{subject}?done={job}"),
    "types add": ("Adding the cell type {}", "cell-types?done={job}"),
    "settings": ("Changing the store's settings", "maintenance?done={job}"),
    "erase preview": ("Looking for what to erase", IN_ITS_FORM),
    "erase": ("Erasing samples", "maintenance?done={job}"),
    "import": ("Importing the store {}", "jobs/{job}"),
    "verify": ("Checking the store", IN_ITS_FORM),
}
"""By a job's kind, or else by its first word. A page's address takes values from the job's record."""

HAS_A_BUTTON = ("basis compare", "basis promote", "basis rebuild")


def title(kind: str, subject: str) -> str:
    return _kind(kind)[0].format(subject)


def result_page(job: Job) -> str | None:
    """None for a job whose outcome belongs in the form that started it."""
    address = _kind(job.kind)[1]
    if job.state != "done" or address is None:
        return None
    values = {name: value for name, value in job.report.record.items() if value is not None}
    values |= {"job": job.id, "subject": job.subject}
    try:
        return address.format_map({name: quote(str(value), safe="@") for name, value in values.items()})
    except KeyError:  # nothing was recorded
        return f"jobs/{job.id}"


def offers_a_button(note: str) -> bool:
    """Whether a note only asks for what a button on the page does."""
    return any(isinstance(cure, Verb) and cure.words in HAS_A_BUTTON for cure in as_message(note).cures)


def _kind(kind: str) -> tuple[str, str | None]:
    return KINDS.get(kind) or KINDS.get(kind.partition(" ")[0]) or (f"{kind} {{}}", IN_ITS_FORM)

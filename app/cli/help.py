"""Help in plain words, with the commands grouped by job.

It comes from `help.json`, which `make reference` writes from the verbs, because loading them takes a second.
"""

import json
from functools import cache
from importlib.resources import files
from typing import Any

ABOUT = "Estimate immune-cell proportions from bulk expression, with versioned matrices and every run on record."
JOBS = {
    "Estimate cell proportions": ("demo", "deconvolve", "inspect", "serve"),
    "Compare groups and cohorts": ("compare", "meta", "differential", "correct"),
    "Ask about past results": ("runs", "analysis", "report", "sql", "log"),
    "Update a matrix": ("basis", "geo"),
    "Keep the lab's store": (
        *("init", "dataset", "cohort", "types", "donor-column", "import", "erase"),
        *("verify", "backup", "upgrade", "token"),
    ),
    "The papers' research tools": ("evaluate", "atlas"),
}
OPTIONS = [
    ("--store FILE", "The store's file. Default: $CELLBASIS_STORE, then ./cellbasis.duckdb."),
    ("--verbose", "At a terminal, also show the notes on small details."),
    ("--version", "Print the release."),
]


@cache
def index() -> dict[str, dict[str, Any]]:
    """By a command's words: what it is `about` and, unless it is a group, its verb's `path`, `usage` and `sections`."""
    return dict(json.loads(files("cellbasis").joinpath("data", "help.json").read_bytes()))


def members(group: str) -> list[str]:
    return [name for words in index() for parent, _, name in [words.rpartition(" ")] if parent == group]


def jobs() -> dict[str, list[str]]:
    others = [name for name in members("") if not any(name in names for names in JOBS.values())]
    return {title: list(names) for title, names in {**JOBS, "Other commands": others}.items() if names}


def summary(words: str) -> str:
    """The first sentence."""
    first, stop, _ = " ".join(index()[words]["about"].split()).partition(". ")
    return str(first + stop.strip())


def write(words: str, formatter: Any) -> None:
    entry = index().get(words, {"about": ABOUT})
    groups = {} if "path" in entry else {"Commands": members(words)} if words else jobs()
    sections = {
        title: [(name, summary(f"{words} {name}".strip())) for name in names] for title, names in groups.items()
    }
    sections |= entry.get("sections", {}) if words else {"Options": OPTIONS}
    usage = "[OPTIONS] COMMAND [ARGS]..." if groups else " ".join([*entry["usage"], "[OPTIONS]"])
    formatter.write_usage(f"cellbasis {words}".strip(), usage)
    formatter.write_paragraph()
    with formatter.indentation():
        formatter.write_text(entry["about"])
    for title, rows in sections.items():
        with formatter.section(title):
            formatter.write_dl([tuple(row) for row in rows], col_max=24)

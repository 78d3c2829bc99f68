"""Where samples are kept: in datasets, in cohorts, and in runs on files that no cohort holds."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import pandas as pd
import sqlalchemy as sa

from cellbasis.core.documents import table_from_document
from cellbasis.core.donors import donor_column
from cellbasis.registry.data import revisions
from cellbasis.registry.data.revisions import Revision
from cellbasis.registry.store import lab
from cellbasis.registry.store.database import Transaction
from cellbasis.registry.store.schema import run_records

ACCESSION_COLUMNS = ("gsm", "sheet_sample")


@dataclass(eq=False)
class Place:
    """A dataset, a cohort with the runs on it, or a run on a file.

    Attributes:
        tables: The samples of each stored table that it has or had, oldest first.
        donor_of: Each sample's donor, by the newest sheet that gives one.
        donors: Every donor that any of its sheets has named.
        accessions: Each sample's other names.
    """

    kind: str
    name: str
    history: list[Revision] = field(default_factory=list)
    runs: list[dict[str, Any]] = field(default_factory=list)
    tables: dict[int, list[str]] = field(default_factory=dict)
    donor_of: dict[str, str] = field(default_factory=dict)
    donors: set[str] = field(default_factory=set)
    accessions: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))

    @property
    def samples(self) -> set[str]:
        return {sample for samples in self.tables.values() for sample in samples}

    @property
    def title(self) -> str:
        return f"run {self.runs[0]['id']} ({self.name})" if self.kind == "run" else f"{self.kind} {self.name}"

    def is_called(self, text: str) -> bool:
        """By its name, or as `cohort flu` or `run 3` where names are shared."""
        identity = str(self.runs[0]["id"]) if self.kind == "run" else self.name
        return text in (self.name, identity, f"{self.kind} {identity}")

    def newest_tables(self, samples: Iterable[str]) -> dict[int, list[str]]:
        """Where each sample's present values are. An older table may have been a wrong file."""
        newest = {sample: table for table, in_table in self.tables.items() for sample in in_table}
        by_table = defaultdict(list)
        for sample in sorted(samples):
            by_table[newest[sample]].append(sample)
        return by_table

    def learn(self, table: int, sheet: pd.DataFrame, preferred: str | None) -> None:
        self.tables.pop(table, None)
        self.tables[table] = sheet.index.tolist()
        if column := donor_column(sheet.columns, preferred):
            donors = sheet[column].dropna().astype(str)
            self.donor_of |= donors.to_dict()
            self.donors |= set(donors)
        for column in sheet.columns.intersection(ACCESSION_COLUMNS):
            for sample, accession in sheet[column].dropna().items():
                self.accessions[sample].add(accession)


def read_places(transaction: Transaction) -> list[Place]:
    preferred = lab.preferred_donor_column(transaction)
    stored: dict[tuple[str, str], Place] = {}
    for revision in revisions.select(transaction):
        stored.setdefault((revision.kind, revision.name), Place(revision.kind, revision.name)).history.append(revision)
    places = list(stored.values())
    columns = run_records.c["id", "cohort", "stored_cohort", "matrix_id", "sheet", "details", "n_erased"]
    for run in transaction.rows(sa.select(*columns).order_by(run_records.c.id)):
        place = stored.get(("cohort", run["stored_cohort"]))
        if place is None:
            place = Place("run", run["cohort"])
            places.append(place)
        run["sheet"] = table_from_document(run["sheet"])
        place.runs.append(run)
        place.learn(run["matrix_id"], run["sheet"], preferred)
    for place in places:  # last, so that a cohort's own sheet outranks those of its runs
        for revision in place.history:
            place.learn(revision.stored["matrix_id"], revision.sheet, preferred)
    return places

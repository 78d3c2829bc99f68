"""Which samples an erasure means. Names repeat between studies, so only values can show two samples to be one."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any

import pandas as pd

from cellbasis.core.documents import table_from_document
from cellbasis.core.donors import donor_column
from cellbasis.core.messages import ConflictError, InputError, NotFoundError, Option, Verb, listing
from cellbasis.ingest.sheets.samples import folded
from cellbasis.registry.data import copies, expression_values, revisions
from cellbasis.registry.data.erasure import marks
from cellbasis.registry.data.revisions import Revision
from cellbasis.registry.store import lab
from cellbasis.registry.store.database import Transaction
from cellbasis.registry.store.schema import run_records

ACCESSION_COLUMNS = ("gsm", "sheet_sample")


@dataclass(eq=False)
class Place:
    """Where samples are kept: a dataset, a cohort with the runs on it, or a run on a file.

    Attributes:
        tables: The samples of each stored table that it has or had, oldest first.
        donor_of: Each sample's donor, by the newest sheet that gives one.
        donors: Every donor that any of its sheets has named.
        accessions: Each sample's other names.
        erased: The samples that go, by table. A place that only ever named the donor by mistake has empty sets.
        erased_donors: The donors asked for, as this place spells them.
        copies: The samples that stay, though they have an erased sample's values (True) or nearly those (False).
    """

    kind: str
    name: str
    history: list[Revision] = field(default_factory=list)
    runs: list[dict[str, Any]] = field(default_factory=list)
    tables: dict[int, list[str]] = field(default_factory=dict)
    donor_of: dict[str, str] = field(default_factory=dict)
    donors: set[str] = field(default_factory=set)
    accessions: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    erased: dict[int, set[str]] = field(default_factory=dict)
    erased_donors: set[str] = field(default_factory=set)
    copies: dict[str, bool] = field(default_factory=dict)

    @property
    def samples(self) -> set[str]:
        return set().union(*self.tables.values())

    @property
    def erased_samples(self) -> set[str]:
        return set().union(*self.erased.values())

    @property
    def is_emptied(self) -> bool:
        return bool(self.erased_samples) and self.samples <= self.erased_samples

    @property
    def donors_leaving(self) -> set[str]:
        """Those asked for, and those whose last sample here is erased."""
        erased = self.erased_samples
        staying = {donor for sample, donor in self.donor_of.items() if sample not in erased}
        return self.erased_donors | (set(self.donor_of.values()) - staying)

    @property
    def sheets(self) -> list[pd.DataFrame]:
        return [*(revision.sheet for revision in self.history), *(run["sheet"] for run in self.runs)]

    @property
    def title(self) -> str:
        return f"run {self.runs[0]['id']} ({self.name})" if self.kind == "run" else f"{self.kind} {self.name}"

    def is_called(self, text: str) -> bool:
        """By its name, or as `cohort flu` or `run 3` where names are shared."""
        identity = str(self.runs[0]["id"]) if self.kind == "run" else self.name
        return text in (self.name, identity, f"{self.kind} {identity}", self.title)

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
    for run in transaction.every(run_records):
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


def spelt_alike(names: Iterable[str], others: Iterable[str]) -> list[str]:
    """The names that are one of the others, but for letter case, punctuation, or the X that R puts before a digit."""

    def letters(name: str) -> str:
        return re.sub(r"^x(?=\d)|[\W_]", "", folded(name))

    wanted = set(map(letters, others))
    return sorted(name for name in names if letters(name) in wanted)


@dataclass(frozen=True)
class Request:
    """`within` names datasets, cohorts or runs. If it is empty, each name must mean one person in the whole store."""

    samples: Sequence[str]
    donors: Sequence[str]
    within: Sequence[str] = ()
    also: Sequence[str] = ()

    def allows(self, place: Place) -> bool:
        return not self.within or any(map(place.is_called, self.within))


class Targets:
    """Marks, in every place, what a request erases there.

    Attributes:
        absent: The error for each name that no place has. The log, a job or a cell may still hold it.
        marks: Those of the erased values that have no copy left.
    """

    def __init__(self, transaction: Transaction, request: Request) -> None:
        if not request.samples and not request.donors:
            raise InputError("Say whom to erase, with ", Option("samples"), " or ", Option("donors"), ".")
        self.transaction, self.request, self.places = transaction, request, read_places(transaction)
        self.absent: dict[str, NotFoundError] = {}
        self.marks: set[str] = set()
        self._found_copies: list[tuple[str | None, Place, str]] = []
        for name in request.within:
            if not any(place.is_called(name) for place in self.places):
                raise NotFoundError(
                    f"There is no dataset, cohort or run on a file named {name!r}. A cohort's runs go with it."
                )
        # The latest table is kept, since a request often names many samples of one.
        self._load = lru_cache(maxsize=1)(partial(expression_values.load, transaction))
        for sample in request.samples:
            self._follow("sample", sample, {place: {sample} for place in self.places if sample in place.samples})
        for donor in request.donors:
            spelt = {place: {name for name in place.donors if folded(name) == folded(donor)} for place in self.places}
            holders = {
                place: {sample for sample, name in place.donor_of.items() if name in names}
                for place, names in spelt.items()
                if names
            }
            for place in self._follow("donor", donor, holders):
                place.erased_donors |= spelt[place]
        self._load.cache_clear()
        self.marks -= {mark for mark, place, copy in self._found_copies if copy not in place.erased_samples}

    def _follow(self, what: str, name: str, holders: dict[Place, set[str]]) -> set[Place]:
        """Erase one sample or donor, with every copy of their values. Gives the places that it is in."""
        within = self.request.within
        allowed = [place for place in holders if self.request.allows(place)]
        if not allowed:
            self._note_absence(what, name, holders)
            return set()
        pending, chosen, searched = allowed if within else allowed[:1], set(), []
        others = set(holders)
        while pending:
            source = pending.pop()
            chosen.add(source)
            samples = holders.get(source, set())
            for table, names in source.tables.items():
                source.erased.setdefault(table, set()).update(samples.intersection(names))
            if source.newest_tables(samples) in searched:  # many runs share one table
                continue
            searched.append(source.newest_tables(samples))
            for place, table, copy in self._copies(source, samples, holders):
                if place is source or place.kind == "run" or (within and self.request.allows(place)):
                    place.erased.setdefault(table, set()).add(copy)
                    if place not in chosen and place not in pending:
                        pending.append(place)
                else:
                    others.add(place)
        if not within and others - chosen:
            titles = [place.title for place in self.places if place in others - chosen or place is allowed[0]]
            raise ConflictError(
                f"The {what} {name} is in {listing(titles, 20)}. Names repeat between studies, so say where to erase "
                "with ",
                Option("within"),
                ", once for each.",
            )
        return chosen

    def _copies(self, source: Place, samples: set[str], holders: dict[Place, set[str]]) -> list[tuple[Place, int, str]]:
        """The place, table and name of each sure copy. Near ones are only noted."""
        found = []
        every_table = {table for place in self.places for table in place.tables}
        for table, names in source.newest_tables(samples).items():
            values = self._load(table).values
            alike = copies.stored_copies(self.transaction, values[names], every_table, copies.NEAR_WITHIN)
            mark_of = marks.of_values(values[names])
            self.marks.update(mark_of.values())
            for place, other in [(each, other) for each in self.places for other in each.tables]:
                matches = alike.get(other, [])
                same = [(sample, copy) for sample, copy, distance in matches if distance < copies.SAME_WITHIN]
                if other == table:
                    same = [(sample, sample) for sample in names]
                elif place.kind == "run" and not same and holders.get(place, set()) & set(names):
                    stored = expression_values.load(self.transaction, other).values
                    same = [(sample, sample) for sample in copies.requantified(values, stored) if sample in names]
                # Where a sample is there under its own name, its equals are replicates and not copies.
                kept_name = {sample for sample, copy in same if copy == sample}
                found += [(place, other, copy) for sample, copy in same if copy == sample or sample not in kept_name]
                for sample, copy, distance in matches:
                    place.copies[copy] = place.copies.get(copy, False) or distance < copies.SAME_WITHIN
                    self._found_copies.append((mark_of.get(sample), place, copy))
        return found

    def _note_absence(self, what: str, name: str, holders: Iterable[Place]) -> None:
        """Refuse a name that is somebody's in another way than the request says."""
        if elsewhere := listing(place.title for place in holders):
            raise NotFoundError(f"The {what} {name} is not in {listing(self.request.within)}, but in {elsewhere}.")
        for place in sorted(self.places, key=lambda place: not self.request.allows(place)):
            for kind, known in (("sample", place.samples), ("donor", place.donors)):
                for near in spelt_alike(known, [name]):
                    said = f"There is no {what} {name}, but {place.title} has the {kind} {near}. Erase that with "
                    raise NotFoundError(said, Option(f"{kind}s", near), ".")
        unusual = " If donors are in a column with an unusual name, say which with ", Verb("donor-column"), "."
        self.absent[name] = (
            NotFoundError(f"No dataset, cohort or run has a sample named {name!r}. Nothing was erased.")
            if what == "sample"
            else NotFoundError(f"No sheet names the donor {name!r}.", *unusual)
        )

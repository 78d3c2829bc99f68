"""Which samples an erasure means. Names repeat between studies, so only values can show two samples to be one."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import sqlalchemy as sa

from cellbasis.core.errors import ConflictError, InputError, NotFoundError, listing
from cellbasis.core.messages import Option, Verb
from cellbasis.ingest.sheets.samples import folded
from cellbasis.registry.data import copies, expression_values
from cellbasis.registry.data.erasure.places import Place
from cellbasis.registry.store.database import Transaction
from cellbasis.registry.store.schema import evaluation_records, events, jobs

Tables = dict[int, set[str]]
"""Samples, by stored table."""


@dataclass(frozen=True)
class Request:
    """`within` names datasets, cohorts or runs. If it is empty, each name must mean one person in the whole store."""

    samples: Sequence[str]
    donors: Sequence[str]
    within: Sequence[str]

    def allows(self, place: Place) -> bool:
        return not self.within or any(map(place.is_called, self.within))


@dataclass
class Targets:
    """
    Attributes:
        samples: What goes from each place. A place that only ever named the donor by mistake has none.
        donors: The donors asked for, as each place spells them.
        loose_names: Names that no place has any more, but that the log, an evaluation or a job still holds.
        spared: Places outside `within` that have the very same values.
        namesakes: Places outside `within` that have one of the names.
    """

    samples: dict[Place, Tables] = field(default_factory=dict)
    donors: dict[Place, set[str]] = field(default_factory=dict)
    loose_names: set[str] = field(default_factory=set)
    spared: set[Place] = field(default_factory=set)
    namesakes: set[Place] = field(default_factory=set)

    def add(self, place: Place, tables: Tables) -> None:
        found = self.samples.setdefault(place, {})
        for table, samples in tables.items():
            found[table] = found.get(table, set()) | samples

    def names_in(self, place: Place) -> set[str]:
        return set().union(*self.samples.get(place, {}).values())


def find_targets(transaction: Transaction, places: list[Place], request: Request) -> Targets:
    if not request.samples and not request.donors:
        raise InputError("Say whom to erase, with ", Option("samples"), " or ", Option("donors"), ".")
    for name in request.within:
        if not any(place.is_called(name) for place in places):
            raise NotFoundError(
                f"There is no dataset, cohort or run on a file named {name!r}. A cohort's runs go with it."
            )
    targets = Targets()
    for sample in request.samples:
        holders = {place: {sample} for place in places if sample in place.samples}
        _follow(transaction, places, request, targets, "sample", sample, holders)
    for donor in request.donors:
        spellings = {place: {name for name in place.donors if folded(name) == folded(donor)} for place in places}
        holders = {
            place: {sample for sample, name in place.donor_of.items() if name in names}
            for place, names in spellings.items()
            if names
        }
        for place in _follow(transaction, places, request, targets, "donor", donor, holders):
            targets.donors[place] = targets.donors.get(place, set()) | spellings[place]
    return targets


def _follow(
    transaction: Transaction,
    places: list[Place],
    request: Request,
    targets: Targets,
    what: str,
    name: str,
    holders: dict[Place, set[str]],
) -> set[Place]:
    """Add one sample or donor to the targets, with every copy of their values. Gives the places that it is in."""
    if not holders and not request.within and _is_mentioned(transaction, name):
        targets.loose_names.add(name)
        return set()
    allowed = [place for place in holders if request.allows(place)]
    if not allowed:
        raise _not_found(what, name, request, list(holders))
    pending, chosen = allowed if request.within else allowed[:1], set()
    others = set(holders) - set(pending)
    searched = []
    while pending:
        source = pending.pop()
        chosen.add(source)
        samples = holders.get(source, set())
        targets.add(source, {table: samples.intersection(names) for table, names in source.tables.items()})
        if source.newest_tables(samples) in searched:  # many runs share one table
            continue
        searched.append(source.newest_tables(samples))
        for place, tables in _copies(transaction, places, source, samples, holders).items():
            if place is source or place.kind == "run" or (request.within and request.allows(place)):
                targets.add(place, tables)
                if place not in chosen and place not in pending:
                    pending.append(place)
            elif request.within:
                targets.spared.add(place)
            else:
                others.add(place)
    if not request.within and others - chosen:
        titles = [place.title for place in places if place in others - chosen or place is allowed[0]]
        raise ConflictError(
            f"The {what} {name} is in {listing(titles, 20)}. Names repeat between studies, so say where to erase with ",
            Option("within"),
            ", once for each.",
        )
    targets.namesakes |= others - chosen
    return chosen


def _copies(
    transaction: Transaction, places: list[Place], source: Place, samples: set[str], holders: dict[Place, set[str]]
) -> dict[Place, Tables]:
    found: dict[Place, Tables] = {}
    every_table = {table for place in places for table in place.tables}
    for table, names in source.newest_tables(samples).items():
        values = expression_values.load(transaction, table).values
        pairs = copies.stored_copies(transaction, values[names], every_table - {table})
        pairs[table] = [(sample, sample) for sample in names]
        for place in places:
            for other in place.tables:
                matches = pairs.get(other, [])
                if place.kind == "run" and not matches and holders.get(place, set()) & set(names):
                    stored = expression_values.load(transaction, other).values
                    matches = [
                        (sample, sample) for sample in np.intersect1d(names, copies.requantified(values, stored))
                    ]
                # Where a sample is there under its own name, its equals are replicates and not copies.
                kept_name = {sample for sample, copy in matches if copy == sample}
                same = {str(copy) for sample, copy in matches if copy == sample or sample not in kept_name}
                if same:
                    found.setdefault(place, {}).setdefault(other, set()).update(same)
    return found


def _is_mentioned(transaction: Transaction, name: str) -> bool:
    quoted = (
        (events.c.details, f"'{name}'"),
        (evaluation_records.c.findings, f'"{name}"'),
        (jobs.c.outcome, f'"{name}"'),
    )
    return any(
        transaction.first(sa.select(column.table.c.id).where(sa.func.contains(column, sa.literal(text))))
        for column, text in quoted
    )


def _not_found(what: str, name: str, request: Request, holders: list[Place]) -> NotFoundError:
    if holders:
        elsewhere = listing(place.title for place in holders)
        return NotFoundError(f"The {what} {name} is not in {listing(request.within)}, but in {elsewhere}.")
    if what == "sample":
        return NotFoundError(f"No dataset, cohort or run has a sample named {name!r}. Nothing was erased.")
    return NotFoundError(
        f"No sheet names the donor {name!r}. If donors are in a column with an unusual name, say which with ",
        Verb("donor-column"),
        ".",
    )

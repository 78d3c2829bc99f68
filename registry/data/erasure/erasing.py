"""Previewing an erasure, and carrying it out on a new file that takes the store's place only when it is whole."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd
import sqlalchemy as sa

from cellbasis.core.biology import SPECIES
from cellbasis.core.donors import donor_column
from cellbasis.core.messages import Message, Note, NotFoundError, Option, Weight, listing
from cellbasis.core.options import BUILT_INS
from cellbasis.core.progress import Progress
from cellbasis.core.records import Record
from cellbasis.ingest.sheets.labels import match_label
from cellbasis.ingest.sheets.samples import folded
from cellbasis.registry.data import dependants, expression_values, life_cycle
from cellbasis.registry.data.erasure import marks
from cellbasis.registry.data.erasure.edits import Edit, Edits
from cellbasis.registry.data.erasure.mentions import ALL, Mentions, Names, People
from cellbasis.registry.data.erasure.targets import Request, Targets, spelt_alike
from cellbasis.registry.store import lab, store_file
from cellbasis.registry.store.database import Database, Transaction
from cellbasis.registry.store.schema import dataset_summaries, sample_sets

TOUCHED, LEFT = ["kind", "name", "n_samples", "effect"], ["kind", "name", "where"]
BEYOND_REACH = Note(
    "beyond_reach",
    "Backups, exported files and your own copies of the data are beyond its reach: delete those yourself.",
)


@dataclass(frozen=True, eq=False, repr=False)
class Erasure(Record):
    """What an erasure touched, or would touch.

    Attributes:
        done: False for a preview, which changes nothing.
        touched: A row per dataset, cohort, matrix, run, evaluation and job: `kind`, `name`, `n_samples` and `effect`.
        left: Text that matches a name but may mean something else, and so stays: the record's `kind` and `name`, and
            `where` in it the text is.
        notes: Near misses and what else stays, and what to do next. Only a preview names the erased samples.
    """

    done: bool
    touched: pd.DataFrame
    left: pd.DataFrame
    notes: list[str]


def preview(database: Database, request: Request) -> Erasure:
    targets, mentions, edits = database.look_up(_plan, request)
    found = [
        Note("erasing", "From {place}: {samples:20}.", place=place.title, samples=sorted(place.erased_samples))
        for place in targets.places
        if place.erased_samples
    ]
    waiting = Note("preview", "Nothing has been erased yet.", Weight.ANSWER)
    return Erasure(False, _table(edits), _left(mentions), [*found, *_cautions(targets, mentions), waiting])


def erase(database: Database, request: Request, reason: str, progress: Progress) -> Erasure:
    database.look_up(Targets, request)  # an ambiguous name is refused before anybody is kept waiting
    progress("Erasing", 0, 1)
    with store_file.rewriting(database, progress) as transaction:
        targets, mentions, edits = _plan(transaction, request)
        for edit in edits:
            if edit.apply:
                edit.apply()
        expression_values.delete_unused(transaction)
        transaction.delete(dataset_summaries)
        personal = mentions.names - _vocabulary(transaction, mentions.names)
        marks.remember(transaction, {*targets.marks, *map(marks.of_name, personal)})
        kept = [name for kind in dependants.KINDS for name in life_cycle.names(transaction, kind)]
        names, touched = Names(mentions.names, kept, any_case=True), _table(edits)
        touched["name"] = [
            names.without(row.name) if row.kind in dependants.KINDS else row.name for row in touched.itertuples()
        ]
        _log(transaction, targets, touched, names.without(reason))
        progress("Erasing", 1, 1)
    erased = Note("erased", "Erased.", Weight.ANSWER)
    return Erasure(True, touched, _left(mentions), [erased, *_cautions(targets, mentions)])


def _plan(transaction: Transaction, request: Request) -> tuple[Targets, Mentions, list[Edit]]:
    targets = Targets(transaction, request)
    for name, error in targets.absent.items():  # such a name is a mistake, unless there is something of it to erase
        alone = Targets(transaction, Request([name], (), (), request.also))
        mentions = _mentions(transaction, alone)
        if not list(Edits(transaction, alone, mentions)) or request.within:
            raise NotFoundError(error.message, *(Message(" ", note) for note in _matches(mentions)))
    mentions = _mentions(transaction, targets)
    return targets, mentions, list(Edits(transaction, targets, mentions))


def _mentions(transaction: Transaction, targets: Targets) -> Mentions:
    by_scope: dict[object, People] = {None: People(set(targets.absent), set(targets.absent))}
    names, people, cells = set(targets.absent), set[str](), set[str]()
    titles = {*BUILT_INS, *life_cycle.names(transaction, "basis")}
    preferred = lab.preferred_donor_column(transaction)
    for place in targets.places:
        samples, donors = place.erased_samples, place.donors_leaving if place.erased else set()
        for scope in (None, place.name, *(run[part] for run in place.runs for part in ("id", "cohort"))):
            erased = by_scope.setdefault(scope, People())
            erased.samples |= samples
            erased.donors |= donors
        names.update(samples, donors, *(place.accessions[sample] for sample in samples))
        others = place.samples - samples
        people.update(others, place.donors - donors, *(place.accessions[sample] for sample in others))
        if not place.is_emptied:
            titles.add(place.name)
            titles.update(run["cohort"] for run in place.runs if not samples.issuperset(run["sheet"].index))
        for sheet in place.sheets if place.erased or targets.absent else ():
            rest = sheet.drop(index=list(samples), columns=[donor_column(sheet.columns, preferred)], errors="ignore")
            cells.update(rest.columns, *(rest[column].dropna().astype(str) for column in rest))
    meanings = set(map(folded, cells | titles))
    shared = {name for name in names if folded(name) in meanings} | _vocabulary(transaction, names)
    also = targets.request.also
    kept = () if {ALL, "name"}.intersection(also) else titles
    return Mentions(names, shared, names & people, people, kept, by_scope, preferred, also)


def _vocabulary(transaction: Transaction, names: set[str]) -> set[str]:
    """Sorted samples are often named for their cell type or its marker."""
    tree = lab.tree(transaction)
    genes = [symbol for species in SPECIES.values() for symbol in species.genes.table["symbol"].to_pylist()]
    types = {name for name in names if not any(map(str.isdigit, name)) and match_label(name, tree)}
    return types | names.intersection(genes)


def _cautions(targets: Targets, mentions: Mentions) -> Iterator[Note]:
    """What stays, though the user may expect it to go."""
    spared, namesakes = [], []
    donors = Names({donor for place in targets.places for donor in place.erased_donors})
    for place in targets.places:
        staying = place.samples - place.erased_samples
        copies = sorted(staying.intersection(place.copies))
        alike = spelt_alike(staying, mentions.by_scope[None].samples | set(targets.request.donors))
        alike += spelt_alike(place.donors - place.donors_leaving, [*targets.request.samples, *targets.request.donors])
        if not place.erased and any(place.copies[sample] for sample in copies):
            spared.append(place.title)
            continue
        if not place.erased and mentions.names.intersection(alike):
            namesakes.append(place.title)
            alike = [name for name in alike if name not in mentions.names]
        unassigned = [name for name in sorted(staying - set(place.donor_of)) if donors.without(name) != name]
        for found, why in (
            (copies, "nearly the same values, as a rounded copy would have"),
            (alike, "nearly the same name"),
            (unassigned if place.erased else [], "the donor's name in the sample's, but no donor in the sheet"),
        ):
            if found:
                template = "In {place}, {names:20} {names:stays|stay}, with {why}. Erase {names:it|them} too if it is "
                yield Note(
                    "near_miss", template + "the same person.", Weight.WARNING, place=place.title, names=found, why=why
                )
    if spared:
        yield Note("spared", "The same values are also in {places:20}, and stay there.", Weight.WARNING, places=spared)
    if namesakes:
        yield Note("namesake", "The name is also in {places:20}, and stays there.", Weight.WARNING, places=namesakes)
    yield from _matches(mentions)
    yield BEYOND_REACH


def _matches(mentions: Mentions) -> Iterator[Note]:
    by_where = defaultdict(list)
    for kind, name, where in mentions.left:
        by_where[where].append(f"{kind} {name}" if kind != "log" else f"the log of {name}")
    for where, records in by_where.items():
        yield Note(
            "match",
            "The same text is under “{where}” in {records:10}. It may mean something else there, so it stays. To erase "
            "it too, give {cure}.",
            Weight.WARNING,
            where=where,
            records=records,
            cure=Option("also", where),
        )


def _table(edits: list[Edit]) -> pd.DataFrame:
    rows = pd.DataFrame([[getattr(edit, column) for column in TOUCHED] for edit in edits], columns=TOUCHED)
    by_record = rows.groupby(["kind", "name"], sort=False, as_index=False)
    return by_record.agg({"n_samples": "max", "effect": "; ".join})


def _left(mentions: Mentions) -> pd.DataFrame:
    return pd.DataFrame(list(mentions.left), columns=LEFT)


def _log(transaction: Transaction, targets: Targets, touched: pd.DataFrame, reason: str) -> None:
    for place in (place for place in targets.places if place.history and place.erased_samples):
        name = transaction.scalars(sa.select(sample_sets.c.name).filter_by(id=place.history[0].stored["set_id"]))[0]
        said = Note("erased", "Erased {count:,} {count:sample|samples}.", count=len(place.erased_samples))
        transaction.log(f"{place.kind} erase", name, said)
    reach = "; ".join(f"{kind} {listing(names, 20)}" for kind, names in touched.groupby("kind", sort=False)["name"])
    transaction.log("erase", "store", Note("touched", "Touched {reach}.", reach=reach), life_cycle.as_reason(reason))

"""Moving an alias. The bare name moves only once the new version has been compared with the old."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pandas as pd

from cellbasis.analysis.evaluation.fingerprints import known_study
from cellbasis.analysis.evaluation.matching import measured_samples
from cellbasis.analysis.evaluation.versions import (
    Benchmark,
    VersionComparison,
    accuracy_note,
    by_cohort,
    compare_versions,
    mean_r,
)
from cellbasis.core.basis import NamedBasis
from cellbasis.core.biology import one_species, recognise_species
from cellbasis.core.correction import uncorrected
from cellbasis.core.donors import donor_column
from cellbasis.core.messages import ConflictError, Cure, InputError, Note, Option, Weight
from cellbasis.core.progress import Progress
from cellbasis.core.records import Record
from cellbasis.registry.data import cohorts, datasets, revisions
from cellbasis.registry.data.life_cycle import as_reason
from cellbasis.registry.store import lab
from cellbasis.registry.store.database import Database
from cellbasis.registry.store.schema import aliases
from cellbasis.registry.versions import staleness, steps, versions
from cellbasis.registry.versions.versions import CURRENT

ACCESSION = re.compile(r"(?<![a-z])(?:GSE|SDY|[SED]RP|PRJ[A-Z]{2}|E-[A-Z]{4}-)\d+", re.IGNORECASE)
DISTINCTIVE = re.compile(r"[A-Za-z][-_]?0*[1-9]\d\d")
"""Every study has a donor 1 and a sample S01, but hardly two have a lib221."""


class RegressionError(ConflictError):
    """The candidate is less accurate than the version that it would replace. `comparison` has a row per cohort."""

    def __init__(self, *parts: str | Cure, comparison: pd.DataFrame) -> None:
        super().__init__(*parts)
        self.comparison = comparison


@dataclass(frozen=True, eq=False, repr=False)
class Promotion(Record):
    """
    Attributes:
        changed: Whether the alias moved.
        comparison: Both versions' accuracy by cohort, as in `VersionComparison`. Empty for any alias but `current`.
    """

    name: str
    version: int
    alias: str
    changed: bool
    comparison: pd.DataFrame
    notes: list[str]


def compare(
    database: Database, ref: str, against: str | None, progress: Progress
) -> tuple[VersionComparison, pd.DataFrame]:
    """What `compare_versions` gives. `against` defaults to the promoted version or, if that is `ref`, to its parent."""
    with database.read() as transaction:
        after, record = versions.with_record(transaction, ref)
        before, tree = versions.load(transaction, against or after.name), lab.tree(transaction)
        if against is None and before.ref == after.ref:
            if record is None or record.parent is None:
                raise ConflictError(
                    f"{after.ref} is the promoted version and has no parent. Name another with ", Option("against"), "."
                )
            before = versions.load(transaction, record.parent)
    was_extended = record is not None and record.recipe.has("extend")
    has_new_method = was_extended and before.basis.method != after.basis.method
    method_only = steps.without_new_data(uncorrected(before.basis), tree) if has_new_method else None
    measured = benchmarks(database, [before, after], progress)
    found, resolution = compare_versions(before, after, measured, tree, method_only)
    if was_extended and not has_new_method and found.is_tested:
        found.notes.append(Note("same_method", "Both use the same method, so the change is all from the data."))
    elif has_new_method and not found.is_tested:
        template = (
            "{basis} has both new data and the {method} method. How much each gains is not known until a cohort with "
            "measured proportions is stored."
        )
        found.notes.append(Note("untested_method", template, basis=after.ref, method=after.basis.method))
    found.notes.extend(
        staleness.lost_columns(before.ref, before.basis.values.columns, after.ref, after.basis.values.columns)
    )
    return found, resolution


def assess(database: Database, named: NamedBasis, progress: Progress, most: int = 0) -> tuple[pd.DataFrame, Note]:
    """One version on the cohorts that are a fair test of it: each type's `mean_r`, and its accuracy in a sentence.

    With `most`, only so many samples of each cohort count, evenly spread.
    """
    tree = database.look_up(lab.tree)
    fair = (benchmark for benchmark in benchmarks(database, [named], progress) if not benchmark.flatters(named))
    tables = by_cohort(named.basis, (benchmark.thinned(most) for benchmark in fair) if most else fair, tree)
    return mean_r(tables.values()), accuracy_note(named.ref, tables, tree)


def promote(
    database: Database, ref: str, alias: str, reason: str, *, force: bool, dry_run: bool, progress: Progress
) -> Promotion:
    """Only the alias behind the bare name is guarded: any other is a bookmark, which no run follows unasked."""
    if alias.isdigit() or alias == versions.LATEST:
        raise InputError(f"{alias!r} already means a version, so it cannot be an alias. Choose another word.")
    lab.checked_name(alias, "alias")
    with database.read() as transaction:
        candidate = versions.resolve(transaction, ref)
        previous = versions.aliases_of(transaction, candidate.name).get(alias)
    if candidate.retired:
        raise versions.retired("basis", candidate.ref)
    pointer = candidate.name if alias == CURRENT else f"{candidate.name}@{alias}"
    table = pd.DataFrame()
    notes: list[str] = []

    def outcome(changed: bool, template: str) -> Promotion:
        last = Note("promotion", template, pointer=pointer, basis=candidate.ref)
        return Promotion(candidate.name, candidate.number, alias, changed, table, [*notes, last])

    if previous == candidate.number:
        return outcome(False, "{pointer} already means {basis}.")
    if alias == CURRENT:
        found, _ = compare(database, candidate.ref, f"{candidate.name}@{previous}", progress)
        table, notes = found.comparison, found.notes
        if found.is_worse and not (force or dry_run):
            raise RegressionError(notes[0], " Promote it anyway with ", Option("force"), ".", comparison=table)
        if found.is_worse and not dry_run:
            notes[0] = Note("overridden", "Regression overridden. {verdict}", Weight.WARNING, verdict=notes[0])
    if dry_run:
        return outcome(False, "Nothing was promoted.")
    template = "Named {alias}." if previous is None else "{alias} moved from version {previous}."
    with database.write() as transaction:
        if versions.aliases_of(transaction, candidate.name).get(alias) != previous:
            raise ConflictError(f"Somebody else has just moved {candidate.name}@{alias}. Look at it, then try again.")
        if versions.resolve(transaction, candidate.ref) != candidate:
            raise ConflictError(f"Somebody else has just changed {candidate.ref}. Look at it, then try again.")
        moved = Note("moved", template, alias=alias, previous=previous)
        transaction.delete(aliases, name=candidate.name, alias=alias)
        transaction.insert(aliases, name=candidate.name, alias=alias, number=candidate.number)
        transaction.log("basis promote", candidate.ref, moved, *notes, as_reason(reason))
    return outcome(True, "{pointer} now means {basis}.")


def benchmarks(database: Database, matrices: Sequence[NamedBasis], progress: Progress) -> Iterator[Benchmark]:
    """The measured samples of each cohort in use that may be of these matrices' species, read one cohort at a time."""
    species = one_species({each.ref: recognise_species(each.basis.values.index) for each in matrices})
    with database.read() as transaction:
        records = [each for each in cohorts.measured(transaction) if not species or each.species in (None, species)]
        if not records:
            return
        copies = {version.content_hash: version.ref for version in reversed(versions.history(transaction))}
        refs = {each.ref: each.ref if each.version else copies.get(each.basis.content_hash, "") for each in matrices}
        read = {name: versions.drawn_on(transaction, versions.find(transaction, ref)) for name, ref in refs.items()}
        every, drawn_on = datasets.records(transaction), set().union(*read.values())
        used = [revisions.read(transaction, "dataset", name) for kind, name in sorted(drawn_on) if kind == "dataset"]
        header = lab.preferred_donor_column(transaction)
    sorts = {each.name: _origins(every[each.name], each.sheet, header) for each in used}
    for done, record in enumerate(records):
        progress("Comparing accuracy", done, len(records))
        with database.read() as transaction:
            cohort = measured_samples(cohorts.load(transaction, record.name))
        origins = _origins(record, cohort.expression.samples, header) | {known_study(cohort).casefold()} - {""}
        unfair = {}
        for ref, inputs in read.items():
            if ("cohort", record.name) in inputs:
                unfair[ref] = f"used to fit {ref}"
            elif related := [name for name in sorts if ("dataset", name) in inputs and sorts[name] & origins]:
                shared = min(sorts[related[0]] & origins).upper()
                unfair[ref] = f"shares {shared} with {related[0]}, whose sorts are in {ref}"
        yield Benchmark(record.name, cohort, unfair)
    progress("Comparing accuracy", len(records), len(records))


def _origins(record: Record, sheet: pd.DataFrame, donor_header: str | None) -> set[str]:
    """The studies, donors and samples that a dataset's or cohort's records name, where those tell it from others."""
    studies = [*(record["study"] or "").split(","), *sheet.get("study", pd.Series()).dropna().unique()]
    texts = [record["name"], record["description"], record["citation"], *studies]
    donors = sheet.get(donor_column(sheet.columns, donor_header), pd.Series()).dropna()
    people = [name for name in map(str, {*donors, *sheet.index}) if DISTINCTIVE.search(name)]
    found = [*studies, *ACCESSION.findall(" ".join(filter(None, texts))), *people]
    return {name.strip().casefold() for name in found} - {""}

"""Moving an alias. The bare name moves only once the new version has been compared with the old."""

from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd

from cellbasis.analysis.evaluation.matching import measured_samples
from cellbasis.analysis.evaluation.versions import VersionComparison, compare_versions
from cellbasis.core.biology import one_species, recognise_species
from cellbasis.core.correction import uncorrected
from cellbasis.core.errors import ConflictError
from cellbasis.core.expression import Cohort
from cellbasis.core.messages import Cure, Option
from cellbasis.core.notes import Note, Weight, of_kind
from cellbasis.core.progress import Progress
from cellbasis.core.records import Record
from cellbasis.registry.data import cohorts
from cellbasis.registry.data.life_cycle import as_reason
from cellbasis.registry.store import lab
from cellbasis.registry.store.database import Database
from cellbasis.registry.versions import staleness, steps, versions
from cellbasis.registry.versions.versions import CURRENT, BasisVersion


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


def compare(database: Database, ref: str, against: str | None, progress: Progress) -> VersionComparison:
    """`against` defaults to the promoted version or, for the promoted one itself, to the one that it came from."""
    with database.read() as transaction:
        after = versions.load(transaction, ref)
        before = versions.load(transaction, against or after.name)
        record, tree = versions.find(transaction, after.ref), lab.tree(transaction)
        if against is None and before.ref == after.ref:
            if record is None or record.parent is None:
                raise ConflictError(
                    f"{after.ref} is the promoted version and has no parent. Name another with ", Option("against"), "."
                )
            before = versions.load(transaction, record.parent)
        taught_by = _cohorts_of(record) - _cohorts_of(versions.find(transaction, before.ref))
    was_extended = record is not None and record.recipe.has("extend")
    has_new_method = was_extended and before.basis.method != after.basis.method
    method_only = steps.without_new_data(uncorrected(before.basis), tree) if has_new_method else None
    species = one_species({each.ref: recognise_species(each.basis.values.index) for each in (before, after)})
    found = compare_versions(before, after, measured_cohorts(database, progress, species), tree, method_only, taught_by)
    if was_extended and not has_new_method and found.is_tested:
        found.notes.append(Note("same_method", "Both use the same method, so the change is all from the data."))
    elif has_new_method and not found.is_tested:
        template = (
            "{basis} has both new data and the {method} method. How much each gains is not known until a cohort with "
            "measured proportions is stored."
        )
        found.notes.append(Note("untested_method", template, basis=after.ref, method=after.basis.method))
    if taught_by and not found.is_tested:
        found.notes.extend(of_kind(after.basis.notes, "calibration_verdict")[-1:])
    found.notes.extend(
        staleness.lost_columns(before.ref, before.basis.values.columns, after.ref, after.basis.values.columns)
    )
    return found


def promote(
    database: Database, ref: str, alias: str, reason: str, *, force: bool, dry_run: bool, progress: Progress
) -> Promotion:
    """Only the alias behind the bare name is guarded: any other is a bookmark, which no run follows unasked."""
    versions.checked_alias(alias)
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
        found = compare(database, candidate.ref, f"{candidate.name}@{previous}", progress)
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
        versions.move_alias(transaction, candidate, alias, moved, *notes, as_reason(reason))
    return outcome(True, "{pointer} now means {basis}.")


def _cohorts_of(version: BasisVersion | None) -> set[str]:
    return {used["name"] for used in version.inputs if used["kind"] == "cohort"} if version else set()


def measured_cohorts(
    database: Database, progress: Progress, species: str | None = None
) -> Iterator[tuple[str, Cohort]]:
    """The measured samples of each cohort in use that may be of that species, read one cohort at a time."""
    with database.read() as transaction:
        summaries = cohorts.summaries(transaction)
    names = [name for name, cohort in summaries.items() if cohort.measured and not cohort.retired]
    names = [name for name in names if not species or summaries[name].species in (None, species)]
    for done, name in enumerate(names):
        progress("Comparing accuracy", done, len(names))
        with database.read() as transaction:
            cohort = cohorts.load(transaction, name)
        yield name, measured_samples(cohort)
    progress("Comparing accuracy", len(names), len(names))

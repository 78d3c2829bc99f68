"""Making versions from recipes: read a snapshot, compute with no lock held, then commit version and lineage at once."""

from dataclasses import asdict, dataclass, replace

from cellbasis.core.basis import Basis, NamedBasis
from cellbasis.core.errors import ConflictError, InputError, listing
from cellbasis.core.genes import GeneTable
from cellbasis.core.hashing import hash_document
from cellbasis.core.progress import Progress
from cellbasis.core.recipe import Recipe, Step
from cellbasis.core.records import Findings
from cellbasis.registry.data import cohorts, snapshots
from cellbasis.registry.store.database import Database, Transaction
from cellbasis.registry.store.names import checked_name
from cellbasis.registry.versions import bases, steps, versions
from cellbasis.registry.versions.lineage import Holdings
from cellbasis.registry.versions.supplied import built_in
from cellbasis.registry.versions.versions import BasisVersion, Inputs


@dataclass(frozen=True)
class Outcome:
    """The version asked for. `is_new` is False if the latest one already had this recipe and these inputs."""

    version: BasisVersion
    is_new: bool
    findings: Findings | None = None


def build(database: Database, name: str, step: Step, template: str | None, progress: Progress) -> Outcome:
    """A version from sorted cells alone, or with the genes of the version `template`."""
    checked_name(name, "basis")
    with database.read() as transaction:
        holdings = Holdings.read(transaction)
        origin = versions.load(transaction, template) if template else None
    _refuse_retired(step, holdings)
    recipe = Recipe(origin.ref if origin else None, (steps.with_defaults(step, origin.basis if origin else None),))
    return _make(database, name, recipe, holdings.inputs(recipe), holdings, origin, 0, progress)


def derive(database: Database, ref: str, step: Step, progress: Progress) -> Outcome:
    """A child of `ref` by one more step. The parent's matrix is used as it is, even if it is stale."""
    with database.read() as transaction:
        holdings, parent = Holdings.read(transaction), versions.load(transaction, ref)
        held = next((v for v in versions.history(transaction, parent.name) if v.number == parent.version), None)
    _refuse_retired(step, holdings)
    earlier, inputs = (held.recipe, held.inputs) if held and held.recipe.steps else (Recipe(parent.ref), [])
    step = steps.with_defaults(step, parent.basis)
    if step.action == "extend":
        step = _for_unused_datasets(step, parent.ref, earlier, inputs, holdings)
    recipe, first = Recipe(earlier.origin, (*earlier.steps, step)), len(earlier.steps)
    inputs = inputs + [used for used in holdings.inputs(recipe) if used["step"] == first]
    return _make(database, parent.name, recipe, inputs, holdings, parent, first, progress)


def rebuild(database: Database, name: str, progress: Progress) -> Outcome:
    """Run the latest version's recipe on today's data."""
    if "@" in name:
        raise InputError("A rebuild follows the latest version's recipe. Give the matrix's name alone.")
    with database.read() as transaction:
        holdings, latest = Holdings.read(transaction), versions.resolve(transaction, f"{name}@{versions.LATEST}")
        origin = versions.load(transaction, latest.recipe.origin) if latest.recipe.origin else None
    if not reasons_stale(latest, holdings):
        return Outcome(latest, False)
    if latest.made_by == "built-in":
        shipped = bases.HashedBasis.of(built_in())
        with database.write() as transaction:
            return Outcome(*versions.add_given(transaction, name, shipped, "built-in"))
    inputs = holdings.inputs(latest.recipe)
    return _make(database, name, latest.recipe, inputs, holdings, origin, 0, progress, follows=latest.ref)


def reasons_stale(version: BasisVersion, holdings: Holdings) -> list[str]:
    """Decided from inputs, since a builder's floats vary with the machine."""
    if version.made_by == "built-in" and version.content_hash != built_in().content_hash:
        return ["this release ships another built-in matrix"]
    changes = holdings.changes(version.inputs, holdings.inputs(version.recipe))
    return [f"{change['kind']} {change['name']} was {change['change']}" for change in changes]


def _make(
    database: Database,
    name: str,
    recipe: Recipe,
    inputs: Inputs,
    holdings: Holdings,
    start: NamedBasis | None,
    first_step: int,
    progress: Progress,
    follows: str | None = None,
) -> Outcome:
    with database.read() as transaction:
        if same := _latest_if_same(transaction, name, recipe, inputs, holdings):
            return Outcome(same, False)
    basis, findings = start.basis if start else None, None
    for number, step in list(enumerate(recipe.steps))[first_step:]:
        basis, findings = _run(database, step, number, basis, inputs, holdings, follows is not None, progress)
    assert basis is not None
    vocabularies = {
        "gene table": GeneTable.builtin().content_hash,
        "cell-type tree": hash_document([asdict(node) for node in holdings.tree.types.values()]),
    }
    inputs = inputs + [
        {"step": first_step, "kind": "vocabulary", "name": part, "content_hash": digest}
        for part, digest in vocabularies.items()
    ]
    hashed, hashed_start = bases.HashedBasis.of(basis), bases.HashedBasis.of(start.basis) if start else None
    with database.write() as transaction:
        if same := _latest_if_same(transaction, name, recipe, inputs, holdings):
            return Outcome(same, False, findings)
        if start and hashed_start:
            versions.pinned(transaction, start.ref, hashed_start)
        parent, made_by = follows or (start.ref if start else None), recipe.steps[-1].action
        return Outcome(versions.append(transaction, name, hashed, made_by, recipe, inputs, parent), True, findings)


def _run(
    database: Database,
    step: Step,
    number: int,
    parent: Basis | None,
    inputs: Inputs,
    holdings: Holdings,
    is_rebuild: bool,
    progress: Progress,
) -> tuple[Basis, Findings | None]:
    used = [held for held in inputs if held["kind"] == "dataset"]
    own = [held["name"] for held in used if held["step"] == number]
    if parent and is_rebuild and step.action == "extend" and not own:
        return parent, None  # its datasets have been retired
    # Earlier steps' datasets are read too, so that a sample which the parent already holds is not counted again.
    wanted = [held for held in used if held["step"] == number or (step.action == "extend" and held["step"] < number)]
    loaded, notes = snapshots.without_repeats(
        snapshots.load(database, {held["name"]: held["revision"] for held in wanted}, progress)
    )
    with database.read() as transaction:
        bulk = {
            held["name"]: cohorts.load(transaction, held["name"], held["revision"])
            for held in inputs
            if held["kind"] == "cohort" and held["step"] == number
        }
    task = f"Running {step.action}"
    progress(task, 0, 1)
    basis, findings = steps.run_step(step, parent, {n: loaded[n] for n in own if n in loaded}, bulk, holdings.tree)
    progress(task, 1, 1)
    return replace(basis, notes=(*basis.notes, *notes)), findings


def _latest_if_same(
    transaction: Transaction, name: str, recipe: Recipe, inputs: Inputs, holdings: Holdings
) -> BasisVersion | None:
    latest = next(reversed(versions.history(transaction, name)), None)
    return latest if latest and latest.recipe == recipe and not holdings.changes(latest.inputs, inputs) else None


def _refuse_retired(step: Step, holdings: Holdings) -> None:
    if retired := [name for name in step.datasets if name in holdings.datasets and holdings.datasets[name].retired]:
        raise ConflictError(f"{listing(retired)} has been retired. Bring it back with `cellbasis dataset reinstate`.")


def _for_unused_datasets(step: Step, ref: str, earlier: Recipe, inputs: Inputs, holdings: Holdings) -> Step:
    """Refuse datasets that the parent holds. If an earlier step takes every later dataset, name today's instead."""
    pooled = {number for number, done in enumerate(earlier.steps) if done.action != "calibrate"}
    used = {held["name"] for held in inputs if held["kind"] == "dataset" and held["step"] in pooled}
    if again := sorted(used.intersection(step.datasets)):
        raise ConflictError(
            f"{ref} already holds {listing(again)}. Extend it with other datasets, or an earlier version."
        )
    if step.datasets or all(earlier.steps[number].datasets for number in pooled):
        return step
    unused = [held["name"] for held in holdings.inputs(Recipe(steps=(step,))) if held["name"] not in used]
    if not unused:
        raise ConflictError(f"{ref} already holds every dataset. Add another with `cellbasis dataset add`.")
    return replace(step, datasets=unused)

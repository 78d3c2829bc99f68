"""Making versions from recipes: read a snapshot, compute with no lock held, then commit version and lineage at once."""

from dataclasses import asdict, dataclass, replace

from cellbasis.core.basis import Basis, NamedBasis
from cellbasis.core.biology import one_species, recognise_species, species_named
from cellbasis.core.correction import Correction, uncorrected
from cellbasis.core.expression import Cohort
from cellbasis.core.hashing import hash_document
from cellbasis.core.messages import ConflictError, Note, Option, Verb, listing
from cellbasis.core.options import BUILT_INS, PUBLISHED
from cellbasis.core.parameters import parameters_document
from cellbasis.core.progress import Progress, silent
from cellbasis.core.recipe import Recipe, Step
from cellbasis.core.records import Findings, Record
from cellbasis.deconv.resolution import examined
from cellbasis.registry.data import cohorts
from cellbasis.registry.data.datasets import snapshot, without_repeats
from cellbasis.registry.store import lab
from cellbasis.registry.store.database import Database, Transaction
from cellbasis.registry.store.lab import checked_name
from cellbasis.registry.versions import lineage, staleness, steps, summarising, versions
from cellbasis.registry.versions.lineage import Inventory
from cellbasis.registry.versions.supplied import built_in
from cellbasis.registry.versions.versions import BasisVersion, Inputs, names_read, retired


@dataclass(frozen=True)
class Built:
    """The version asked for.

    Attributes:
        is_new: False if the latest version already had this recipe and these inputs.
        losses: What it lacks that the version before it had.
    """

    version: BasisVersion
    is_new: bool
    findings: Findings | None = None
    losses: tuple[str, ...] = ()


@dataclass(frozen=True)
class _Plan:
    """
    Attributes:
        start: The matrix that `first_step` works on, if it is not the recipe's origin.
        replaces: The version that this one is to take the place of.
        is_rebuild: Whether the recipe is that of `replaces`, which is then the parent.
    """

    name: str
    recipe: Recipe
    inputs: Inputs
    now: Inventory
    start: NamedBasis | None = None
    first_step: int = 0
    replaces: BasisVersion | None = None
    is_rebuild: bool = False


def build(database: Database, name: str, step: Step, template: str | None, force: bool, progress: Progress) -> Built:
    """A version from sorted cells alone, or with the genes of the version `template`."""
    checked_name(name, "basis")
    with database.read() as transaction:
        versions.require_in_use(transaction, name)
        now, earlier = Inventory.read(transaction), versions.history(transaction, name)
        origin = versions.load(transaction, template) if template else None
    recipe = Recipe(origin.ref if origin else None, (_settled(step, now, origin),))
    inputs = now.inputs(recipe)
    if not force:
        is_free = not earlier and name not in (*BUILT_INS, *PUBLISHED)
        require_related(name, recipe, inputs, None if is_free else earlier)
    return _make(database, _Plan(name, recipe, inputs, now, replaces=earlier[-1] if earlier else None), progress)


def derive(database: Database, ref: str, step: Step, progress: Progress) -> Built:
    """A child of `ref` by one more step. The parent's matrix is used as it is, even if it is stale."""
    with database.read() as transaction:
        now, (parent, record) = Inventory.read(transaction), versions.with_record(transaction, ref)
        versions.require_in_use(transaction, parent.name)
    earlier, inputs = (record.recipe, record.inputs) if record and record.recipe.steps else (Recipe(parent.ref), [])
    step = _settled(step, now, parent)
    if step.action == "extend":
        step = for_unused_datasets(step, parent.ref, earlier, inputs, now)
    recipe, first = Recipe(earlier.origin, (*earlier.steps, step)), len(earlier.steps)
    inputs = inputs + [used for used in now.inputs(recipe) if used["step"] == first]
    return _make(database, _Plan(parent.name, recipe, inputs, now, parent, first), progress)


def rebuild(database: Database, ref: str, progress: Progress) -> Built:
    """Run a version's recipe on today's data and today's built-in matrix. A bare name means the one in use."""
    with database.read() as transaction:
        version, now = versions.resolve(transaction, ref), Inventory.read(transaction)
        versions.require_in_use(transaction, version.name)
        if successor := staleness.successor(transaction, version, now):
            return Built(successor, False)
        is_stale = bool(staleness.reasons(transaction, version, now))
        has_old_start = staleness.is_from_older_built_in(transaction, version)
    built, recipe = Built(version, False), version.recipe
    if has_old_start:
        built = add_given(database, version.name, built_in(version.name), "built-in")
        recipe = replace(recipe, origin=built.version.ref)
    if not (is_stale and recipe.steps):
        return built
    plan = _Plan(version.name, recipe, now.inputs(recipe), now, replaces=version, is_rebuild=True)
    return _make(database, plan, progress)


def sorted_inputs(version: BasisVersion) -> Inputs:
    """The datasets that gave a version its values."""
    actions = [step.action for step in version.recipe.steps]
    return [used for used in version.inputs if used["kind"] == "dataset" and actions[used["step"]] != "calibrate"]


def without(database: Database, version: BasisVersion, now: Inventory, dataset: str | None) -> Basis:
    """What a version's recipe makes of the data that it read but for one dataset, with no calibration."""
    basis = database.look_up(versions.load, version.recipe.origin).basis if version.recipe.origin else None
    inputs = [used for used in sorted_inputs(version) if used["name"] != dataset]
    left = []
    for number, step in enumerate(version.recipe.steps):
        held = {name for used in inputs if used["step"] == number for name in now.datasets[used["name"]].type_counts}
        left.append(replace(step, cell_types=[t for t in step.cell_types if any(now.tree.covers(t, n) for n in held)]))
    plan = _Plan(version.name, replace(version.recipe, steps=tuple(left)), inputs, now)
    for number in (number for number, step in enumerate(left) if step.action != "calibrate"):
        basis, _ = _run(database, plan, number, basis, silent)
    assert basis is not None
    return basis


def add_given(database: Database, name: str, basis: Basis, made_by: str) -> Built:
    """Add a matrix that was made elsewhere, unless the name has it already."""
    hashed = versions.HashedBasis.of(basis)
    with database.write() as transaction:
        versions.require_in_use(transaction, name)
        for version in versions.history(transaction, name):
            if version.content_hash == basis.content_hash:
                return Built(version, False)
        return Built(versions.append(transaction, name, hashed, made_by, Recipe(), []), True)


def _make(database: Database, plan: _Plan, progress: Progress) -> Built:
    with database.read() as transaction:
        if same := _latest_if_same(transaction, plan):
            return Built(same, False)
        origin = versions.load(transaction, plan.recipe.origin) if plan.recipe.origin else None
    start = plan.start or origin
    basis, findings = start.basis if start else None, None
    for number in range(plan.first_step, len(plan.recipe.steps)):
        basis, findings = _run(database, plan, number, basis, progress)
    assert basis is not None
    licence, citation = (origin.basis.licence, origin.basis.citation) if origin else (None, None)
    basis = replace(examined(basis), licence=licence, citation=citation)
    hashed = versions.HashedBasis.of(basis)
    hashed_start = versions.HashedBasis.of(start.basis) if start else None
    inputs, made_by = plan.inputs + _vocabularies(plan), plan.recipe.steps[-1].action
    source = plan.replaces if plan.is_rebuild else start
    parent = source.ref if source else None
    with database.write() as transaction:
        if same := _latest_if_same(transaction, plan):
            return Built(same, False, findings)
        lineage.require_unchanged(transaction, plan.inputs)
        if start and hashed_start:
            versions.pinned(transaction, start.ref, hashed_start)
        version = versions.append(transaction, plan.name, hashed, made_by, plan.recipe, inputs, parent)
        losses = []
        if before := plan.replaces:
            columns = versions.columns_of(transaction, before.basis_id)
            losses += staleness.lost_columns(before.ref, columns, version.ref, basis.values.columns)
            losses += staleness.lost_inputs(transaction, before, version.ref, plan.inputs, plan.now)
        return Built(version, True, findings, tuple(losses))


def _run(
    database: Database, plan: _Plan, number: int, parent: Basis | None, progress: Progress
) -> tuple[Basis, Findings | None]:
    step = plan.recipe.steps[number]
    if parent and plan.is_rebuild and _has_lost_its_inputs(plan, number):
        return parent, None
    notes = []
    if parent and step.action != "calibrate" and Correction.of(parent):
        parent = uncorrected(parent)
        text = "What the parent had learnt from cytometry no longer holds, but for its mRNA factors."
        notes.append(Note("calibration_dropped", text))
    datasets = [used for used in plan.inputs if used["kind"] == "dataset"]
    names = [used["name"] for used in datasets if used["step"] == number]
    # Earlier steps' datasets are read too, so that a sample which the parent already holds is not counted again.
    earliest = 0 if step.action == "extend" else number
    wanted = list({used["name"]: used for used in datasets if earliest <= used["step"] <= number}.values())
    task, tree, findings = f"Running {step.action}", plan.now.tree.of(species_named(step.species)), None
    if steps.takes_summaries(step):
        with summarising.summaries(database, wanted, progress) as (kept, repeats):
            progress(task, 0, 1)
            basis = steps.run_summarised(step, parent, {name: kept[name] for name in names if name in kept}, tree)
    else:
        revisions = {used["name"]: used["revision"] for used in wanted}
        loaded, repeats = without_repeats(snapshot(database, revisions, progress))
        progress(task, 0, 1)
        selected = {name: loaded[name] for name in names if name in loaded}
        basis, findings = steps.run_step(step, parent, selected, _cohorts(database, plan, number), tree)
    progress(task, 1, 1)
    return replace(basis, notes=(*basis.notes, *notes, *repeats)), findings


def _has_lost_its_inputs(plan: _Plan, number: int) -> bool:
    """Whether what a step would add to its parent has all been retired, so that a rebuild passes over it."""
    step = plan.recipe.steps[number]
    read = {(used["kind"], used["name"]) for used in plan.inputs if used["step"] == number}
    if step.action == "extend":
        return not read and not changes_markers(step)
    needs_cohorts = step.parameters.get("factor") == "fitted" or step.parameters.get("microarray")
    return bool(needs_cohorts) and any(("cohort", name) not in read for name in (step.cohort, step.matched) if name)


def _cohorts(database: Database, plan: _Plan, number: int) -> dict[str, Cohort]:
    """A step's cohorts, with the lab's own donor column under the usual header."""
    loaded = {}
    for used in plan.inputs:
        if used["kind"] == "cohort" and used["step"] == number:
            with database.read() as transaction:
                cohort = cohorts.load(transaction, used["name"], used["revision"])
                sheet = cohort.expression.samples
                column = lab.donor_column(transaction, sheet.columns)
            donors = sheet[[column]].set_axis(["donor"], axis=1) if column else sheet
            loaded[used["name"]] = replace(cohort, expression=replace(cohort.expression, samples=donors))
    return loaded


def _vocabularies(plan: _Plan) -> Inputs:
    hashes = {
        "gene table": species_named(plan.recipe.steps[-1].species).genes.content_hash,
        "cell-type tree": hash_document([asdict(node) for node in plan.now.tree.types.values()]),
    }
    return [
        {"step": plan.first_step, "kind": "vocabulary", "name": name, "content_hash": digest}
        for name, digest in hashes.items()
    ]


def _latest_if_same(transaction: Transaction, plan: _Plan) -> BasisVersion | None:
    for latest in versions.history(transaction, plan.name)[-1:]:
        if latest.recipe == plan.recipe and not plan.now.changes(latest.inputs, plan.inputs):
            return latest
    return None


def changes_markers(step: Step) -> bool:
    return bool(step.parameters.get("add_markers") or step.parameters.get("ban_markers"))


def _settled(step: Step, now: Inventory, start: NamedBasis | None) -> Step:
    """The step as it is recorded. One that names a retired dataset or cohort is refused.

    Every parameter is spelt out, so that the record does not depend on a release's defaults. The species is that of
    all that the step names, or else of all it would select, and markers go by that species' symbols.
    """
    records: list[tuple[str, Record]] = [
        ("dataset", now.datasets[name]) for name in step.datasets if name in now.datasets
    ]
    records += [("cohort", now.cohorts[name]) for name in (step.cohort, step.matched) if name in now.cohorts]
    for kind, record in records:
        if record["retired"]:
            raise retired(kind, record["name"])
    parameters = parameters_document(steps.parameters_of(step))
    named = {record["name"]: record["species"] for _, record in records}
    named |= {start.ref: recognise_species(start.basis.values.index)} if start else {}
    species = one_species(named | {"the one asked for": step.species})
    if not (species or named):
        held = {now.datasets[name].species for name in names_read(now.inputs(Recipe(steps=(step,))))} - {None}
        if len(held) > 1:
            raise ConflictError("The datasets are of several species. Choose one with ", Option("species"), ".")
        species = next(iter(held), None)
    genes = species_named(species).genes
    for name in ("add_markers", "ban_markers"):
        if given := parameters.get(name):
            parameters[name] = sorted({new or old for old, new in zip(given, genes.resolve(given), strict=True)})
    return replace(step, species=species, parameters=parameters)


def require_related(name: str, recipe: Recipe, inputs: Inputs, earlier: list[BasisVersion] | None) -> None:
    """A name stands for one matrix, so a new recipe must share its start and a dataset with an earlier version.

    `earlier` is None for a name that is free, and empty for a supplied matrix that the store has not taken in.
    """
    if earlier is None or (recipe.origin or "").partition("@")[0] == name:
        return
    builder = recipe.steps[0].action
    alike = [version for version in earlier if version.recipe.steps and version.recipe.steps[0].action == builder]
    if any(version.recipe.steps[0].datasets == recipe.steps[0].datasets for version in alike):
        return
    if any(set(names_read(version.inputs)).intersection(names_read(inputs)) for version in alike):
        return
    difference = "was built from other datasets" if alike else f"was not made by the {builder} builder"
    raise ConflictError(
        f"{name} {difference}, so this would be another matrix under its name. Choose a new name, or add data to it "
        "with ",
        Verb("basis extend", (name,)),
        ". To make this its next version anyway, give ",
        Option("force"),
        ".",
    )


def for_unused_datasets(step: Step, ref: str, earlier: Recipe, inputs: Inputs, now: Inventory) -> Step:
    """Refuse datasets that the parent holds. If an earlier step takes every later dataset, name today's instead."""
    pooled = {number for number, done in enumerate(earlier.steps) if done.action != "calibrate"}
    used = set(names_read([read for read in inputs if read["step"] in pooled]))
    if again := sorted(used.intersection(step.datasets)):
        raise ConflictError(
            f"{ref} already holds {listing(again)}. Name other datasets, or none to add a cell type from these."
        )
    if step.datasets:
        return step
    unused = sorted(set(names_read(now.inputs(Recipe(steps=(step,))))) - used)
    if used and not (unused or step.cell_types or changes_markers(step)):
        cures = Verb("dataset add"), ", or name a type to add from them with ", Option("cell_types")
        raise ConflictError(f"{ref} already holds every dataset. Add another with ", *cures, ".")
    return step if all(earlier.steps[number].datasets for number in pooled) else replace(step, datasets=unused)

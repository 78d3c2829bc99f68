"""Checks on a step before it becomes part of a matrix's recipe."""

from dataclasses import replace

from cellbasis.core.basis import NamedBasis
from cellbasis.core.biology import one_species, recognise_species, species_named
from cellbasis.core.errors import ConflictError, listing
from cellbasis.core.messages import Option, Verb
from cellbasis.core.recipe import Recipe, Step
from cellbasis.registry.versions.lineage import Inventory
from cellbasis.registry.versions.versions import BasisVersion, Inputs, retired


def changes_markers(step: Step) -> bool:
    return bool(step.parameters.get("add_markers") or step.parameters.get("ban_markers"))


def require_in_use(step: Step, now: Inventory) -> None:
    """Refuse a step that names a retired dataset or cohort."""
    for name in step.datasets:
        if name in now.datasets and now.datasets[name].retired:
            raise retired("dataset", name)
    for name in filter(None, (step.cohort, step.matched)):
        if name in now.cohorts and now.cohorts[name].retired:
            raise retired("cohort", name)


def with_species(step: Step, now: Inventory, start: NamedBasis | None) -> Step:
    """The step with the species of all that it names, or else of all it would select, and that species' symbols."""
    named = {name: now.datasets[name].species for name in step.datasets if name in now.datasets}
    named |= {
        name: now.cohorts[name].species for name in filter(None, (step.cohort, step.matched)) if name in now.cohorts
    }
    named |= {start.ref: recognise_species(start.basis.values.index)} if start else {}
    species = one_species(named | {"the one asked for": step.species})
    if not (species or named):
        held = {now.datasets[name].species for name in _datasets(now.inputs(Recipe(steps=(step,))))} - {None}
        if len(held) > 1:
            raise ConflictError("The datasets are of several species. Choose one with ", Option("species"), ".")
        species = next(iter(held), None)
    genes, parameters = species_named(species).genes, dict(step.parameters)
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
    if any(_datasets(version.inputs) & _datasets(inputs) for version in alike):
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
    used = _datasets([read for read in inputs if read["step"] in pooled])
    if again := sorted(used.intersection(step.datasets)):
        raise ConflictError(
            f"{ref} already holds {listing(again)}. Name other datasets, or none to add a cell type from these."
        )
    if step.datasets:
        return step
    unused = sorted(_datasets(now.inputs(Recipe(steps=(step,)))) - used)
    if used and not (unused or step.cell_types or changes_markers(step)):
        cures = Verb("dataset add"), ", or name a type to add from them with ", Option("cell_types")
        raise ConflictError(f"{ref} already holds every dataset. Add another with ", *cures, ".")
    return step if all(earlier.steps[number].datasets for number in pooled) else replace(step, datasets=unused)


def _datasets(inputs: Inputs) -> set[str]:
    return {used["name"] for used in inputs if used["kind"] == "dataset"}

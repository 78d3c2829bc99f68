"""Running one step of a recipe on data that is already in memory.

An action is a function that gives a matrix, or a matrix and findings. It is given the inputs that its signature names:

- `parameters`: its settings, as the frozen dataclass that it is annotated with. Each is a JSON value with a default.
- `reference`, the sorted samples, or `summaries`, if each dataset's summary is all that it reads of them.
- The step's `cell_types`, `cohort` and `matched`, and the `tree`.
- The parent as `basis`, and as `gene_names` today's symbol for each of its genes that has been renamed.
"""

from collections.abc import Mapping
from dataclasses import replace
from inspect import signature
from pkgutil import resolve_name
from typing import Any

from cellbasis.core.basis import Basis
from cellbasis.core.celltypes import CellTypeTree
from cellbasis.core.expression import Cohort, Expression, Reference
from cellbasis.core.messages import InputError, Verb, of_kind
from cellbasis.core.parameters import parse_parameters
from cellbasis.core.recipe import Step
from cellbasis.core.records import Findings
from cellbasis.deconv.settings import current_gene_names
from cellbasis.registry.builders import BUILDERS, checked_builder
from cellbasis.registry.builders.weighted.summaries import Summaries, Summary

ACTIONS = BUILDERS | {
    "extend": "cellbasis.registry.builders.weighted.builder:extend",
    "reestimate": "cellbasis.registry.builders.immunostates.builder:reestimate",
    "calibrate": "cellbasis.analysis.calibration.calibrate:calibrate",
}
"""Each is imported when first used, since some need slow libraries."""
NEED_NO_DATASETS = ("extend", "calibrate")


def parameters_of(step: Step) -> Any:
    """The step's parameters as the dataclass that its action takes."""
    return parse_parameters(signature(_action(step)).parameters["parameters"].annotation, step.parameters)


def takes_summaries(step: Step) -> bool:
    """Whether `run_summarised` can run the step. Correcting batches needs every sample."""
    return "summaries" in signature(_action(step)).parameters and not step.batch


def run_step(
    step: Step, parent: Basis | None, datasets: dict[str, Expression], cohorts: dict[str, Cohort], tree: CellTypeTree
) -> tuple[Basis, Findings | None]:
    reference, corrections = Reference(datasets, tree), []
    if step.batch and datasets:
        from cellbasis.analysis.stats.combat import correct_batches

        reference = correct_batches(reference, step.batch)
        corrections = [
            note for data in reference.datasets.values() for note in of_kind(data.notes, "batches_corrected")
        ]
    basis, findings = _run(step, parent, reference, cohorts)
    return replace(basis, notes=(*dict.fromkeys(corrections), *basis.notes)), findings


def run_summarised(step: Step, parent: Basis | None, summaries: Mapping[str, Summary], tree: CellTypeTree) -> Basis:
    """What `run_step` gives for the datasets that these summarise."""
    return _run(step, parent, Summaries(summaries, tree), {})[0]


def without_new_data(parent: Basis, tree: CellTypeTree) -> Basis:
    """The parent as extending leaves it with no dataset: under the weighted method, and scaled for mRNA per cell."""
    return run_summarised(Step("extend"), parent, {}, tree.of(parent.species))


def _run(
    step: Step, parent: Basis | None, sorts: Reference | Summaries, cohorts: Mapping[str, Cohort]
) -> tuple[Basis, Findings | None]:
    action = _action(step)
    if not sorts.datasets and step.action not in NEED_NO_DATASETS:
        raise InputError("The recipe selects no sorted samples. Add some with ", Verb("dataset add"), ".")
    wanted = signature(action).parameters
    inputs = {
        "parameters": parameters_of(step),
        "reference": sorts,
        "summaries": Summaries.of(sorts) if "summaries" in wanted and isinstance(sorts, Reference) else sorts,
        "cell_types": step.cell_types,
        "cohort": cohorts.get(step.cohort or ""),
        "matched": cohorts.get(step.matched or ""),
        "tree": sorts.tree,
        "basis": parent,
        "gene_names": parent and current_gene_names(parent),
    }
    made = action(**{name: inputs[name] for name in wanted})
    return (made, None) if isinstance(made, Basis) else made


def _action(step: Step) -> Any:
    return resolve_name(ACTIONS.get(step.action) or BUILDERS[checked_builder(step.action)])

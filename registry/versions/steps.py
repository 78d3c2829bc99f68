"""Running one step of a recipe on data that is already in memory.

Each action is a row of `ACTIONS`, and is imported when first used, since some need slow libraries.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from cellbasis.core.basis import Basis
from cellbasis.core.celltypes import CellTypeTree
from cellbasis.core.errors import InputError
from cellbasis.core.expression import Cohort, Expression
from cellbasis.core.messages import Verb
from cellbasis.core.notes import of_kind
from cellbasis.core.parameters import parameters_document, parse_parameters
from cellbasis.core.recipe import Step
from cellbasis.core.records import Findings
from cellbasis.core.reference import Reference
from cellbasis.deconv.settings import current_gene_names
from cellbasis.registry.builders import BUILDERS, load_builder
from cellbasis.registry.builders.weighted.summaries import SUMMARY_FORMAT, Summaries, Summary, summarise

__all__ = [
    "SUMMARY_FORMAT",
    "Summary",
    "parameters_of",
    "run_step",
    "run_summarised",
    "summarise",
    "takes_summaries",
    "with_defaults",
    "without_new_data",
]


@dataclass(frozen=True, eq=False)
class StepInputs:
    """What an action works on. One that takes summaries may find `reference` empty."""

    step: Step
    parameters: Any
    reference: Reference
    summaries: Callable[[], Summaries]
    given_parent: Basis | None
    cohorts: Mapping[str, Cohort] = field(default_factory=dict)

    @property
    def parent(self) -> Basis:
        assert self.given_parent is not None
        return self.given_parent


@dataclass(frozen=True)
class Action:
    """
    Attributes:
        parameters: A frozen dataclass of the action's settings.
        takes_summaries: Whether the datasets' summaries are all that it reads of them.
        needs_datasets: Whether a recipe that selects no sorted samples is a mistake.
    """

    parameters: type
    run: Callable[[StepInputs], tuple[Basis, Findings | None]]
    takes_summaries: bool = False
    needs_datasets: bool = True


def _build(name: str) -> Action:
    builder = load_builder(name)

    def run(inputs: StepInputs) -> tuple[Basis, None]:
        if builder.build_summarised:
            return builder.build_summarised(inputs.summaries(), inputs.step.cell_types, inputs.parameters), None
        return builder.build(inputs.reference, inputs.step.cell_types, inputs.parameters), None

    return Action(builder.parameters, run, takes_summaries=builder.build_summarised is not None)


def _extend() -> Action:
    from cellbasis.registry.builders.weighted.builder import extend
    from cellbasis.registry.builders.weighted.parameters import ExtendParameters

    def run(inputs: StepInputs) -> tuple[Basis, None]:
        names = current_gene_names(inputs.parent)
        child = extend(inputs.parent, inputs.summaries(), inputs.step.cell_types, inputs.parameters, gene_names=names)
        return child, None

    return Action(ExtendParameters, run, takes_summaries=True, needs_datasets=False)


def _reestimate() -> Action:
    from cellbasis.registry.builders.immunostates.profiles import ProfileParameters, reestimate

    def run(inputs: StepInputs) -> tuple[Basis, None]:
        names = current_gene_names(inputs.parent)
        child = reestimate(inputs.reference, inputs.parent, inputs.parameters, gene_names=names)
        return replace(child, evidence={}), None

    return Action(ProfileParameters, run)


def _calibrate() -> Action:
    from cellbasis.analysis.calibration.calibrate import calibrate
    from cellbasis.analysis.calibration.parameters import CalibrationParameters

    def run(inputs: StepInputs) -> tuple[Basis, Findings]:
        return calibrate(
            inputs.parent,
            inputs.parameters,
            cohort=inputs.cohorts.get(inputs.step.cohort or ""),
            matched=inputs.cohorts.get(inputs.step.matched or ""),
            reference=inputs.reference if inputs.reference.datasets else None,
            tree=inputs.reference.tree,
            gene_names=current_gene_names(inputs.parent),
        )

    return Action(CalibrationParameters, run, needs_datasets=False)


ACTIONS: dict[str, Callable[[], Action]] = {
    **{name: partial(_build, name) for name in BUILDERS},
    "extend": _extend,
    "reestimate": _reestimate,
    "calibrate": _calibrate,
}


def parameters_of(step: Step) -> Any:
    """The step's parameters as the dataclass that its action takes."""
    return parse_parameters(_action(step).parameters, step.parameters)


def with_defaults(step: Step) -> Step:
    """The step with every parameter spelt out, so that its record does not depend on a release's defaults."""
    return replace(step, parameters=parameters_document(parameters_of(step)))


def takes_summaries(step: Step) -> bool:
    """Whether `run_summarised` can run the step. Correcting batches needs every sample."""
    return _action(step).takes_summaries and not step.batch


def run_step(
    step: Step, parent: Basis | None, datasets: dict[str, Expression], cohorts: dict[str, Cohort], tree: CellTypeTree
) -> tuple[Basis, Findings | None]:
    action, reference = _action(step), Reference(datasets, tree)
    _require_datasets(action, datasets)
    corrections: dict[str, None] = {}
    if step.batch:
        from cellbasis.analysis.stats.combat import correct_batches

        reference = correct_batches(reference, step.batch)
        corrections = dict.fromkeys(
            note for data in reference.datasets.values() for note in of_kind(data.notes, "batches_corrected")
        )
    inputs = StepInputs(step, parameters_of(step), reference, partial(Summaries.of, reference), parent, cohorts)
    basis, findings = action.run(inputs)
    return replace(basis, notes=(*corrections, *basis.notes)), findings


def run_summarised(step: Step, parent: Basis | None, summaries: Mapping[str, Summary], tree: CellTypeTree) -> Basis:
    """What `run_step` gives for the datasets that these summarise."""
    action = _action(step)
    _require_datasets(action, summaries)
    inputs = StepInputs(step, parameters_of(step), Reference({}, tree), partial(Summaries, summaries, tree), parent)
    return action.run(inputs)[0]


def without_new_data(parent: Basis, tree: CellTypeTree) -> Basis:
    """The parent as extending leaves it with no dataset: under the weighted method, and scaled for mRNA per cell."""
    return run_summarised(Step("extend"), parent, {}, tree.of(parent.species))


def _action(step: Step) -> Action:
    return ACTIONS.get(step.action, partial(_build, step.action))()


def _require_datasets(action: Action, datasets: Mapping[str, object]) -> None:
    if action.needs_datasets and not datasets:
        raise InputError("The recipe selects no sorted samples. Add some with ", Verb("dataset add"), ".")

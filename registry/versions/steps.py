"""Running one step of a recipe on data that is already in memory."""

from dataclasses import replace
from importlib import import_module
from types import ModuleType
from typing import Any

from cellbasis.core.basis import Basis
from cellbasis.core.celltypes import CellTypeTree
from cellbasis.core.errors import InputError
from cellbasis.core.expression import Cohort, Expression
from cellbasis.core.genes import GeneTable
from cellbasis.core.parameters import parameters_document, parse_parameters
from cellbasis.core.recipe import Step
from cellbasis.core.records import Findings
from cellbasis.core.reference import Reference
from cellbasis.registry.builders import load_builder


def parameters_of(step: Step, parent: Basis | None) -> Any:
    """The step's parameters as the dataclass that its action takes."""
    kind: type
    if step.action == "calibrate":
        from cellbasis.analysis.calibration.parameters import CalibrationParameters as kind
    elif step.action == "extend":
        kind = _extender(parent).ExtendParameters
    elif step.action == "reestimate":
        from cellbasis.registry.builders.immunostates.profiles import ProfileParameters as kind
    else:
        kind = load_builder(step.action).parameters
    return parse_parameters(kind, step.parameters)


def with_defaults(step: Step, parent: Basis | None) -> Step:
    """The step with every parameter spelt out, so that its record does not depend on a release's defaults."""
    return replace(step, parameters=parameters_document(parameters_of(step, parent)))


def run_step(
    step: Step, parent: Basis | None, datasets: dict[str, Expression], cohorts: dict[str, Cohort], tree: CellTypeTree
) -> tuple[Basis, Findings | None]:
    parameters, reference = parameters_of(step, parent), Reference(datasets, tree)
    if not datasets and step.action != "calibrate":
        raise InputError("The recipe selects no sorted samples. Add some with `cellbasis dataset add`.")
    if step.batch:
        from cellbasis.analysis.stats.combat import correct_batches

        reference = correct_batches(reference, step.batch)
        corrected = dict.fromkeys(data.notes[-1] for data in reference.datasets.values() if data.notes)
        basis, findings = run_step(replace(step, batch=None), parent, reference.datasets, cohorts, tree)
        return replace(basis, notes=(*corrected, *basis.notes)), findings
    if parent is None:
        return load_builder(step.action).build(reference, step.cell_types, parameters), None
    gene_names = GeneTable.builtin().current_names(parent.values.index)
    if step.action == "extend":
        return _extender(parent).extend(parent, reference, step.cell_types, parameters, gene_names=gene_names), None
    if step.action == "reestimate":
        from cellbasis.registry.builders.immunostates.profiles import reestimate

        return reestimate(reference, parent, parameters, gene_names=gene_names), None
    from cellbasis.analysis.calibration.calibrate import calibrate

    return calibrate(
        parent,
        parameters,
        cohort=cohorts.get(step.cohort or ""),
        matched=cohorts.get(step.matched or ""),
        reference=reference if datasets else None,
        tree=tree,
        gene_names=gene_names,
    )


def _extender(parent: Basis | None) -> ModuleType:
    """A weighted matrix carries each marker's variation, which only its own builder can update."""
    package = "weighted" if parent and parent.method == "weighted" else "immunostates"
    return import_module(f"cellbasis.registry.builders.{package}.extend")

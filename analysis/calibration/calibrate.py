"""A child matrix fitted to cytometry or scaled for mRNA per cell, with the evidence on whether that helped."""

from collections.abc import Mapping
from dataclasses import replace

import pandas as pd

from cellbasis.analysis.calibration.learning import CytometryModel
from cellbasis.analysis.calibration.microarray import for_arrays
from cellbasis.analysis.calibration.mrna_fit import SETTINGS
from cellbasis.analysis.calibration.parameters import CalibrationParameters
from cellbasis.analysis.calibration.scaling import scaled
from cellbasis.analysis.evaluation.accuracy import score
from cellbasis.analysis.evaluation.fingerprints import fingerprint, fitted_on, was_fitted_on
from cellbasis.analysis.evaluation.matching import broad_types, main_types, match
from cellbasis.analysis.evaluation.wording import headline
from cellbasis.core.basis import Basis
from cellbasis.core.celltypes import CellTypeTree
from cellbasis.core.correction import Correction, uncorrected
from cellbasis.core.expression import Cohort, Measured, Reference
from cellbasis.core.messages import InputError, Note, Option, Weight, listing
from cellbasis.core.records import Findings
from cellbasis.core.results import Settings
from cellbasis.deconv.runner import run
from cellbasis.deconv.settings import completed

BEFORE, AFTER = "before", "after"
SHOWN_GENES = 20


def calibrate(
    basis: Basis,
    parameters: CalibrationParameters,
    *,
    cohort: Cohort | None = None,
    reference: Reference | None = None,
    matched: Cohort | None = None,
    tree: CellTypeTree,
    gene_names: Mapping[str, str],
) -> tuple[Basis, Findings]:
    """The child, under its parent's gene names, and its `factors`, with `accuracy` wherever there are measurements.

    Args:
        cohort: Needed for fitted factors and for the microarray variant. With other factors it only scores them.
        reference: Sorted cells, for TMM and housekeeping factors.
        matched: RNA-seq of the same samples as an array cohort.
        gene_names: Today's symbol for each gene of the matrix that has been renamed.
    """
    parent = replace(basis.renamed(gene_names), fitted_on=fitted_on(basis))
    if parameters.method is not None or parameters.protocol is not None:
        settings = completed(Settings(parameters.method, parameters.protocol), basis)
        parent = replace(parent, method=settings.method, protocol=str(settings.protocol))
    start = uncorrected(parent)
    measured = None if cohort is None else cohort.measured
    notes = []
    if parameters.microarray or matched is not None:
        if cohort is None:
            raise InputError("The microarray variant needs the array samples. Name them with ", Option("cohort"), ".")
        start, note = for_arrays(start, cohort.expression, None if matched is None else matched.expression)
        notes.append(note)
    elif parameters.protocol is None and parameters.factor == "fitted" and _awaits_factors(start, cohort):
        start = replace(start, protocol="abis")
        notes.append("The child follows the abis protocol, and so gives absolute fractions.")

    known, held_out, correction = {}, {}, None
    if parameters.factor == "fitted":
        if cohort is None or measured is None:
            raise InputError(
                "Fitted factors need a cohort with measured proportions. Give ",
                Option("cohort"),
                " (with ",
                Option("measured"),
                ", if it is a file), or choose another ",
                Option("factor"),
                ".",
            )
        model = CytometryModel(start, cohort, tree, parameters)
        fit, held_out = model.fit(model.donors.index), model.held_out()
        factors, correction, sources = fit.factors, fit.correction, model.mrna.sources()
        notes += model.notes(fit)
        if model.is_scaled:  # the solver has already been run with the child, and with a parent that has no correction
            known = {AFTER: fit.estimates} | ({} if Correction.of(parent) else {BEFORE: model.mrna.estimated})
        child = replace(model.child(fit), fitted_on=tuple(sorted({*start.fitted_on, *fingerprint(cohort)})))
    else:
        from cellbasis.analysis.calibration.sorted_factors import from_sorted_cells

        factors, sources = from_sorted_cells(start, parameters, reference, tree, notes)
        child = scaled(start, factors)
    if unknown := [column for column in factors.index if column not in sources]:
        notes.append(
            f"Nothing was measured for {listing(unknown, 8)}, so they keep their place beside the typical cell."
        )

    table = pd.DataFrame({"factor": factors, "mrna_factor": pd.Series(child.mrna_factors), "from": pd.Series(sources)})
    tables = {"factors": table.reindex(factors.index).rename_axis("cell_type").reset_index()}
    if correction is not None:
        tables["factors"]["subset_factor"] = correction.subset_factors[factors.index].to_numpy()
    if cohort is not None and measured is not None:
        stages = {
            stage: known[stage] if stage in known else run(cohort.expression, matrix, SETTINGS).proportions
            for stage, matrix in {BEFORE: parent, AFTER: child}.items()
        }
        tables |= _accuracy(stages | held_out, child, measured, tree, parameters.relative)
        if correction is not None and len(correction.genes):
            tables["genes"] = _leading_genes(correction)
        if was_fitted_on(basis, cohort):
            notes.append("These samples also shaped the parent, so its figures and the child's may be flattered.")
    kind = "calibration_verdict" if "accuracy" in tables else "text"
    notes.insert(0, Note(kind, "{text}", Weight.ANSWER, text=headline(Findings("calibration", tables))))
    made = f"Scaled for mRNA per cell ({parameters.factor} factors)."
    child = replace(child, notes=(*child.notes, made, *notes)).renamed({new: old for old, new in gene_names.items()})
    return child, Findings("calibration", tables, tuple(notes))


def _awaits_factors(basis: Basis, cohort: Cohort | None) -> bool:
    """The ABIS builder's matrices, known by their trace of sizes, give shares only until they are calibrated."""
    sequenced = cohort is not None and cohort.expression.unit != "intensity" and basis.unit == "tpm"
    return sequenced and "condition_numbers" in basis.layers and basis.protocol != "abis"


def _leading_genes(correction: Correction) -> pd.DataFrame:
    """For each class, the genes whose `weight` is largest: its change in fraction for one SD more of the gene."""
    weights = correction.genes[correction.members.columns].rename_axis(index="gene", columns="cell_type")
    table = weights.unstack().rename("weight").sort_values(key=abs, ascending=False).reset_index()
    return table.groupby("cell_type").head(SHOWN_GENES).sort_values("cell_type", kind="stable", ignore_index=True)


def _accuracy(
    stages: dict[str, pd.DataFrame], basis: Basis, measured: Measured, tree: CellTypeTree, relative: bool | None
) -> dict[str, pd.DataFrame]:
    """A correction works on broad classes, so those are what is pooled for a matrix that has one."""
    scored_types = broad_types if Correction.of(basis) else main_types
    scores = []
    for stage, proportions in stages.items():
        matched = match(proportions, basis.cell_types, measured, tree, relative)
        main = scored_types(matched.columns, tree)
        if not main:
            raise InputError(
                "No measured cell type matches the matrix's columns. Name them with ", Option("labels"), "."
            )
        scores.append(score({"stage": stage}, matched, main, 0))
    pooled, *tables = zip(*scores, strict=True)
    types, points = (pd.concat(parts, ignore_index=True) for parts in tables)
    return {"accuracy": pd.DataFrame(pooled), "types": types, "points": points}

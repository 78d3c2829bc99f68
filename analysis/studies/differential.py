"""Which genes differ between groups once the cells are allowed for, and within which cell type?"""

from dataclasses import replace

import numpy as np
import pandas as pd

from cellbasis.analysis.studies import genes, wording
from cellbasis.analysis.studies.design import Design, StudySamples, left_out_notes, select_study
from cellbasis.analysis.studies.estimates import Estimates
from cellbasis.analysis.studies.model import GROUP_TERMS, StudyContrast, StudyModel, build_model
from cellbasis.analysis.studies.result import SIGNIFICANCE, Analysis
from cellbasis.analysis.studies.within_types import within_types
from cellbasis.core.celltypes import CellTypeTree
from cellbasis.core.errors import InputError
from cellbasis.core.expression import Expression
from cellbasis.core.notes import Note, Weight
from cellbasis.core.options import Level

MOST_OVERLAP = 2 / 3
"""Beyond this, allowing for the proportions more than triples the variance of a gene's difference."""
CONFOUNDED = (
    "{column} and the cell proportions cannot be told apart here: the proportions account for {overlap:.0%} of what "
    "sets the groups apart, and are themselves read from the genes. A difference that goes once they are allowed for "
    "may still be a change within cells. {answer}"
)
BENT = "As the proportions differed between groups, their effect was a cubic along that difference."


def differential_expression(
    expression: Expression,
    estimates: Estimates,
    design: Design,
    tree: CellTypeTree,
    level: Level | None = None,
    by_cell_type: bool = False,
) -> Analysis:
    """`genes` has a row per gene and contrast, the smallest p first. The cohort's size sets the default level."""
    samples = estimates.proportions.index.intersection(expression.values.columns, sort=False)
    if samples.empty:
        raise InputError("No sample of the expression table has proportions. Check that the estimates are its own.")
    absent = expression.values.columns.difference(samples, sort=False)
    estimates = replace(estimates, proportions=estimates.proportions.loc[samples].dropna(axis=1, how="all"))
    study = select_study(estimates, design)
    linear = genes.linear_values(expression, study.samples)
    measured = _is_measured(linear, study)
    notes = left_out_notes(pd.Series("no estimate", absent, dtype="str"))
    if not measured.any():
        raise InputError("No gene varies in enough samples to be tested. Check the table.")
    if not measured.all():
        text = "Not tested: {count:,} {count:gene|genes} that hardly any sample shows."
        notes.append(Note("silent_genes", text, Weight.DETAIL, count=(~measured).sum()))
    if level:
        estimates = estimates.at_level(level, tree)
    elif by_cell_type and estimates.can_be_summed:
        estimates = estimates.at_level("broad", tree)
    elif not by_cell_type:
        estimates, summed = genes.affordable_level(estimates, len(study.samples), tree)
        notes += summed
    cells = estimates.proportions.loc[study.samples]
    if by_cell_type:
        found = within_types(linear[measured], cells, study)
    else:
        found = _adjusted(genes.log2_values(linear, expression.unit)[measured], cells, study)
    answer = found.answer
    if (overlap := _overlap(cells, study)) > MOST_OVERLAP:
        answer = Note(
            "confounded", CONFOUNDED, Weight.ANSWER, column=study.design.group, overlap=overlap, answer=answer
        )
    return Analysis(
        "differential",
        found.tables | study.tables(),
        (answer, *(note for note in found.notes if note != found.answer), *notes, *study.notes),
        f"genes{' within cell types' * by_cell_type} by {wording.question(study.design)}",
        statistics=f"{wording.samples_sentence(study)} {found.statistics}",
    )


def _overlap(cells: pd.DataFrame, study: StudySamples) -> float:
    """The largest share of a contrast that the proportions explain, beyond what as many random covariates would."""
    model, mixing = _main(build_model(study)), genes.mixing(cells)
    designs = model.matrix, np.hstack([model.matrix, mixing])
    alone, beside = (
        ((model.weights.T @ np.linalg.pinv(each, rcond=1e-9)[: len(model.weights)]) ** 2).sum(axis=1)
        for each in designs
    )
    free = len(cells) - np.linalg.matrix_rank(model.matrix)
    return float(1 - (alone / beside).min() * free / max(free - mixing.shape[1], 1))


def _is_measured(linear: pd.DataFrame, study: StudySamples) -> pd.Series:
    """Genes that rise above their lowest value, be it zero or an array's floor, in half of the smallest group."""
    smallest = len(study.samples) // 2 if study.group.dtype == float else study.group.value_counts().min()
    return linear.gt(linear.min(axis=1), axis=0).sum(axis=1) >= max(2, smallest // 2)


def _main(model: StudyModel) -> StudyModel:
    return replace(model, contrasts=tuple(contrast for contrast in model.contrasts if contrast.term in GROUP_TERMS))


def _described(contrast: StudyContrast, study: StudySamples) -> dict[str, str | None]:
    parts = ("term", "time", "group", "reference") if study.design.time else ("group", "reference")
    return {part: getattr(contrast, part) for part in parts}


def _adjusted(logs: pd.DataFrame, cells: pd.DataFrame, study: StudySamples) -> Analysis:
    """log2 expression = group + covariates + proportions, and the same without the proportions beside it."""
    plain, mixing = _main(build_model(study)), genes.mixing(cells)
    used = np.linalg.matrix_rank(plain.matrix) + mixing.shape[1]
    genes.require_spare_samples(len(cells), used, cells.shape[1])
    bends = genes.bends(cells, genes.shifts(cells, plain.matrix, plain.weights, plain.subjects), used)
    model = _main(build_model(study, np.hstack([mixing, bends])))
    tests = genes.moderated_gene_tests(model.matrix, logs.to_numpy(), model.weights, model.subjects)
    terms = plain.matrix.shape[1]
    unadjusted = genes.moderated_gene_tests(plain.matrix, logs.to_numpy(), model.weights[:terms], plain.subjects)
    parts = []
    for place, contrast in enumerate(model.contrasts):
        columns = {
            "gene": logs.index,
            **_described(contrast, study),
            "log2_fold_change": tests.estimate[place] * contrast.per_unit,
            "low": (tests.estimate[place] - tests.margin[place]) * contrast.per_unit,
            "high": (tests.estimate[place] + tests.margin[place]) * contrast.per_unit,
            "p": tests.p[place],
            "q": tests.q[place],
            "mean_log2": logs.mean(axis=1).to_numpy(),
            "unadjusted_log2_fold_change": unadjusted.estimate[place] * contrast.per_unit,
            "unadjusted_q": unadjusted.q[place],
        }
        parts.append(pd.DataFrame(columns))
    table = genes.by_p(parts)
    hits, before = (table.loc[table[q] < SIGNIFICANCE] for q in ("q", "unadjusted_q"))
    ways = pd.Series(
        [wording.direction(row, row["log2_fold_change"], study.design.group) for row in hits.to_dict("records")],
        dtype="str",
    )
    found = "; ".join(f"{count:,} {way}" for way, count in ways.value_counts().items())
    answer = (
        f"With cell proportions allowed for, {hits['gene'].nunique():,} of {table['gene'].nunique():,} genes differ "
        f"with {study.design.group} at q < {SIGNIFICANCE}{f' ({found})' if found else ''}, "
        f"against {before['gene'].nunique():,} without."
    )
    methods = [
        wording.model_sentence(
            study, "Each gene's log2 expression", [f"the proportions of {cells.shape[1]} cell types"]
        ),
        *[BENT] * bool(bends.size),
        genes.MODERATION,
        f"{wording.FDR} across genes{', for each contrast' * (len(model.contrasts) > 1)}.",
    ]
    notes = Note("answer", "{text}", Weight.ANSWER, text=answer), *model.notes
    return Analysis("differential", {"genes": table}, notes, statistics=" ".join(methods))

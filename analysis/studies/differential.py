"""Which genes differ between groups once the cells are allowed for, and within which cell type?"""

from collections import Counter
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
from scipy.special import ndtri, stdtrit

from cellbasis.analysis.stats.limma import TTests
from cellbasis.analysis.stats.mixed import is_estimable
from cellbasis.analysis.studies import genes, wording
from cellbasis.analysis.studies.design import Design, StudySamples, left_out_notes, select_study
from cellbasis.analysis.studies.estimates import Estimates
from cellbasis.analysis.studies.model import GROUP_TERMS, StudyModel, build_model
from cellbasis.analysis.studies.result import SIGNIFICANCE, Analysis
from cellbasis.analysis.studies.sheet import encoded
from cellbasis.core.celltypes import REMAINDER, CellTypeTree
from cellbasis.core.correction import UNGATED
from cellbasis.core.expression import Expression
from cellbasis.core.messages import InputError, Note, Option, Weight, listing
from cellbasis.core.options import Level

MOST_OVERLAP = 2 / 3
"""Beyond this, allowing for the proportions more than triples the variance of a gene's difference."""
CONFOUNDED = (
    "{column} and the cell proportions cannot be told apart here: the proportions account for {overlap:.0%} of what "
    "sets the groups apart, and are themselves read from the genes. A difference that goes once they are allowed for "
    "may still be a change within cells. {answer}"
)
BENT = "As the proportions differed between groups, their effect was a cubic along that difference."
LEAST_SHARE = 0.02
"""A type that is rarer on average adds too little to a sample for its expression to be estimated."""
DOUBLING = 2.0
GENES_FOR_WEIGHTS = 50
TOO_SMALL = "the cohort is too small to tell"
UNEQUAL = (
    "As the proportions differed between groups, they were scaled by a fitted mRNA content for each type, and "
    "standard errors allowed for noise that grows with expression."
)
SUMMARY = ["cell_type", "group", "reference", "mean_proportion", "genes_found", "detectable_fold", "caution"]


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
        found = _within_types(linear[measured], cells, study)
    else:
        found = _adjusted(genes.log2_values(linear, expression.unit)[measured], cells, study)
    answer, column = found.answer, study.design.group
    if (overlap := _overlap(cells, study)) > MOST_OVERLAP:
        answer = Note("confounded", CONFOUNDED, Weight.ANSWER, column=column, overlap=overlap, answer=answer)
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
    alone, beside = (genes.unscaled_variances(each, model.weights) for each in designs)
    free = len(cells) - np.linalg.matrix_rank(model.matrix)
    return float(1 - (alone / beside).min() * free / max(free - mixing.shape[1], 1))


def _is_measured(linear: pd.DataFrame, study: StudySamples) -> pd.Series:
    """Genes that rise above their lowest value, be it zero or an array's floor, in half of the smallest group."""
    smallest = len(study.samples) // 2 if study.group.dtype == float else study.group.value_counts().min()
    return linear.gt(linear.min(axis=1), axis=0).sum(axis=1) >= max(2, smallest // 2)


def _main(model: StudyModel) -> StudyModel:
    return replace(model, contrasts=tuple(contrast for contrast in model.contrasts if contrast.term in GROUP_TERMS))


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
    parts, described = [], ("term", "time", "group", "reference") if study.design.time else ("group", "reference")
    for place, contrast in enumerate(model.contrasts):
        columns = {
            "gene": logs.index,
            **{part: getattr(contrast, part) for part in described},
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
    rows = hits.to_dict("records")
    ways = Counter(wording.direction(row, row["log2_fold_change"], study.design.group) for row in rows)
    found = "; ".join(f"{count:,} {way}" for way, count in ways.most_common())
    answer = (
        f"With cell proportions allowed for, {hits['gene'].nunique():,} of {table['gene'].nunique():,} genes differ "
        f"with {study.design.group} at q < {SIGNIFICANCE}{f' ({found})' if found else ''}, "
        f"against {before['gene'].nunique():,} without."
    )
    methods = [
        wording.model_sentence(study, "Each gene's log2 expression", f"the proportions of {cells.shape[1]} cell types"),
        *[BENT] * bool(bends.size),
        genes.MODERATION,
        f"{wording.FDR} across genes{', for each contrast' * (len(model.contrasts) > 1)}.",
    ]
    notes = wording.answer_note(answer), *model.notes
    return Analysis("differential", {"genes": table}, notes, statistics=" ".join(methods))


def _within_types(linear: pd.DataFrame, cells: pd.DataFrame, study: StudySamples) -> Analysis:
    """`genes` has a row for each gene in each type that could be tested, and `cell_types` a row for every type.

    Expression = Σ over types of proportion × that type's expression in the sample's group, plus covariates.
    """
    if study.time is not None or study.group.dtype == float:
        raise InputError(
            "Expression within cell types is compared between groups, with no time and no continuous outcome. "
            "Name a column of groups, or leave out ",
            Option("by_cell_type"),
            ".",
        )
    model = build_model(study)
    tested, shares = _affordable_types(cells, study, model)
    groups = list(study.group.cat.categories)
    covariates = [columns - columns.mean(axis=0) for columns in map(encoded, study.covariates)]
    # On this scale a gene's noise is a share of its mean, which is alike enough between genes to be moderated.
    means = linear.mean(axis=1).to_numpy()
    relative = linear.to_numpy().T / means
    if unequal := bool(len(genes.shifts(shares, model.matrix, model.weights, model.subjects))):
        shares = genes.shares_of_rna(shares, relative, covariates)
    blocks = [shares.to_numpy() * (study.group == group).to_numpy()[:, None] for group in groups]

    # The model is linear, so it holds for the mean of a subject's samples too, and those are independent.
    units = pd.DataFrame({"subject": study.subject, "group": study.group})
    codes = units.groupby(list(units), observed=True, sort=False).ngroup().to_numpy()
    matrix, ungrouped, relative = (
        pd.DataFrame(table).groupby(codes).mean().to_numpy()
        for table in (np.hstack([*blocks, *covariates]), np.hstack([shares, *covariates]), relative)
    )
    subjects = pd.factorize(units.drop_duplicates()["subject"])[0]
    if subjects.max() + 1 == len(subjects):
        scales = _sample_noise(ungrouped, relative)[:, None] ** -0.5
        matrix, relative = matrix * scales, relative * scales

    level_of = dict(zip(product(groups, shares), np.eye(matrix.shape[1]), strict=False))
    # For each type and group: its difference from the reference, then the reference's level.
    contrasts = {
        (name, group): np.column_stack([level_of[group, name] - level_of[groups[0], name], level_of[groups[0], name]])
        for name, group in product(tested, groups[1:])
    }
    contrasts = {key: pair for key, pair in contrasts.items() if is_estimable(matrix, pair).all()}
    if not contrasts:
        raise InputError("No cell type's proportion varies enough to estimate its expression. Use a larger cohort.")
    weights = np.hstack(list(contrasts.values()))
    every = genes.moderated_gene_tests(matrix, relative.T, weights, subjects)
    error = every.error * genes.widening(matrix, relative, weights) if unequal else every.error
    pairs = (np.split(part, len(contrasts)) for part in (every.estimate, error, every.df))
    tests_of = dict(zip(contrasts, map(TTests, *pairs), strict=True))

    parts, summary = [], []
    for name, group in product(cells, groups[1:]):
        described = {"cell_type": name, "group": group, "reference": groups[0]}
        row = described | {"mean_proportion": cells[name].mean(), "caution": TOO_SMALL}
        if tests := tests_of.get((name, group)):
            fold = _detectable_fold(tests, shares[name].mean())
            row |= {"detectable_fold": fold, "genes_found": int((tests.q[0] < SIGNIFICANCE).sum())}
            row["caution"] = "" if fold <= DOUBLING else TOO_SMALL
            columns = {"gene": linear.index, **described, **_levels(tests, means), "caution": row["caution"]}
            parts.append(pd.DataFrame(columns))
        summary.append(row)
    types = pd.DataFrame(summary, columns=SUMMARY)
    tables = {"genes": genes.by_p(parts), "cell_types": types.astype({"genes_found": "Int64"})}
    return Analysis(
        "differential", tables, _type_notes(types, study), statistics=_type_methods(study, len(tested), unequal)
    )


def _affordable_types(cells: pd.DataFrame, study: StudySamples, model: StudyModel) -> tuple[list[str], pd.DataFrame]:
    """The commonest types that the groups have subjects for, and their proportions with all the others as one."""
    sizes = study.sizes
    covariate_terms = np.linalg.matrix_rank(model.matrix) - len(sizes)
    most = min(sizes.min() - 1, (sizes.sum() - genes.SPARE_SAMPLES - covariate_terms) // len(sizes)) - 1
    if most < 1:
        raise InputError(
            f"The cohort is too small to tell: groups of {listing(sizes)} cannot show any cell type's own expression. "
            "Leave out ",
            Option("by_cell_type"),
            ".",
        )
    means = cells.mean().drop([REMAINDER, UNGATED], errors="ignore")
    tested = list(means[means >= LEAST_SHARE * cells.mean().sum()].nlargest(most).index)
    return tested, cells[tested].assign(**{REMAINDER: cells.drop(columns=tested).sum(axis=1)})


def _sample_noise(design: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Each sample's mean squared standardised residual, in a model that knows nothing of the groups.

    Samples of extreme composition both fit worst and sway the estimates most, so unweighted tests find too much.
    """
    complete = values[:, np.isfinite(values).all(axis=0)]
    residual_maker = np.eye(len(design)) - design @ np.linalg.pinv(design, rcond=1e-9)
    squares, freedom = (residual_maker @ complete) ** 2, np.diag(residual_maker)
    squares = squares[:, squares.sum(axis=0) > 1e-20]
    if squares.shape[1] < GENES_FOR_WEIGHTS:
        return np.ones(len(design))
    noise = (squares / squares.sum(axis=0)).mean(axis=1) * freedom.sum() / freedom.clip(1e-6)
    return np.where(freedom > 1e-6, noise, 1.0)


def _levels(tests: TTests, means: np.ndarray) -> dict[str, np.ndarray]:
    """A type's expression cannot be negative, and a ratio to what may be nothing needs a floor to stay finite."""
    difference, reference = tests.estimate * means

    def log2_fold(change: np.ndarray) -> np.ndarray:
        lower = np.minimum(reference, reference + change).clip(0) + 0.1 * means
        return np.asarray(np.sign(change) * np.log2(1 + np.abs(change) / lower))

    return {
        "log2_fold_change": log2_fold(difference),
        "low": log2_fold(difference - tests.margin[0] * means),
        "high": log2_fold(difference + tests.margin[0] * means),
        "p": tests.p[0],
        "q": tests.q[0],
        "expression_group": (reference + difference).clip(0),
        "expression_reference": reference.clip(0),
        "difference": difference,
    }


def _detectable_fold(tests: TTests, share: float) -> float:
    """The rise that is found four times in five, among all the genes, in a typical gene that only this type has."""
    known = np.isfinite(tests.p[0])
    if not known.any():
        return np.nan
    needed = -stdtrit(np.median(tests.df[0, known]), SIGNIFICANCE / 2 / known.sum()) + ndtri(0.8)
    return float(1 + needed * np.median(tests.error[0, known]) * share)


def _type_notes(types: pd.DataFrame, study: StudySamples) -> tuple[Note, ...]:
    found = types[types["genes_found"] > 0].groupby("cell_type")["genes_found"].max().sort_values(ascending=False)
    where = wording.and_list(f"{name} ({wording.counted(int(count), 'gene')})" for name, count in found.items())
    answer = f"Genes differ with {study.design.group} within {where}" if where else "No gene differs within a cell type"
    answer += f" at q < {SIGNIFICANCE}"
    small = types.loc[(types["caution"] != "") & ~types["cell_type"].isin(found.index), "cell_type"].unique()
    if not len(small):
        return (wording.answer_note(f"{answer}."),)
    which = "any type" if len(small) == types["cell_type"].nunique() else wording.and_list(small, 12)
    text = (
        "Where the cohort is too small, even the doubling of a gene that only that type expresses would usually be "
        "missed, so finding nothing there means nothing. The rarest types are not tested."
    )
    return wording.answer_note(f"{answer}; {TOO_SMALL} for {which}."), Note("too_small", text)


def _type_methods(study: StudySamples, types: int, unequal: bool) -> str:
    covariates, paired = study.design.covariates, study.is_paired
    sentences = [
        f"Each gene's linear expression was modelled as the sum over {types} cell types and the rest of proportion × "
        f"the type's expression, which could differ with {study.design.group} (Shen-Orr et al. 2010; Li et al. 2019)"
        f"{', adjusting for ' + wording.and_list(covariates) if covariates else ''}.",
        UNEQUAL if unequal else None,
        study.design.subject and f"Each {study.design.subject}'s samples in a group were averaged.",
        "Each subject had a random intercept." if paired else "Samples were weighted by their noise across genes.",
        genes.MODERATION,
        f"{wording.FDR} across genes, within each type.",
    ]
    return " ".join(filter(None, sentences))

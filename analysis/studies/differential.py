"""Which genes differ between groups once the cells are allowed for, and within which cell type?"""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import ndtri, stdtrit

from cellbasis.analysis.stats.mixed import is_estimable
from cellbasis.analysis.studies import genes, wording
from cellbasis.analysis.studies.design import Design, Study, select_study
from cellbasis.analysis.studies.estimates import Estimates
from cellbasis.analysis.studies.model import MAIN_TERMS, Contrast, Model, build_model
from cellbasis.analysis.studies.result import SIGNIFICANCE, Analysis
from cellbasis.analysis.studies.sheet import encoded
from cellbasis.core.celltypes import REMAINDER, CellTypeTree
from cellbasis.core.errors import InputError, listing
from cellbasis.core.expression import Expression
from cellbasis.core.messages import Option
from cellbasis.core.options import Level

LEAST_SHARE = 0.02
"""A type that is rarer on average adds too little to a sample for its expression to be estimated."""
DOUBLING = 2.0
TOO_SMALL = "the cohort is too small to tell"
MODERATION = "Variances were moderated across genes as in limma (Smyth 2004)."


def differential_expression(
    expression: Expression,
    estimates: Estimates,
    design: Design,
    tree: CellTypeTree,
    level: Level | None = None,
    by_cell_type: bool = False,
) -> Analysis:
    """`genes` has a row for each gene and contrast, the smallest p first. With no `level`, the cohort's size sets it."""
    samples = estimates.proportions.index.intersection(expression.values.columns, sort=False)
    if samples.empty:
        raise InputError("No sample of the expression table has proportions. Check that the estimates are its own.")
    absent = expression.values.columns.difference(samples, sort=False)
    estimates = replace(estimates, proportions=estimates.proportions.loc[samples].dropna(axis=1, how="all"))
    study = select_study(estimates, design)
    linear = genes.linear_values(expression, study.samples)
    measured = _is_measured(linear, study)
    notes = [f"Left out, no estimate: {listing(absent, 20)}."] if len(absent) else []
    if not measured.any():
        raise InputError("No gene varies in enough samples to be tested. Check the table.")
    if not measured.all():
        notes.append(f"Not tested: {wording.counted((~measured).sum(), 'gene')} that hardly any sample shows.")
    if level:
        estimates = estimates.at_level(level, tree)
    elif by_cell_type and set(estimates.proportions) <= set(estimates.cell_types):
        estimates = estimates.at_level("broad", tree)
    elif not by_cell_type:
        estimates, summed = genes.affordable_level(estimates, len(study.samples), tree)
        notes += summed
    cells = estimates.proportions.loc[study.samples]
    if by_cell_type:
        found = _within_types(linear[measured], cells, study)
    else:
        found = _adjusted(genes.log2_values(linear, expression.unit)[measured], cells, study)
    return Analysis(
        "differential",
        found.tables | study.tables(),
        (*found.notes, *notes, *study.notes),
        f"genes{' within cell types' * by_cell_type} by {wording.question(study.design)}",
        statistics=f"{wording.samples_sentence(study)} {found.statistics}",
    )


def _is_measured(linear: pd.DataFrame, study: Study) -> pd.Series:
    """Genes that rise above their lowest value, be it zero or an array's floor, in half of the smallest group."""
    smallest = len(study.samples) // 2 if study.group.dtype == float else study.group.value_counts().min()
    return linear.gt(linear.min(axis=1), axis=0).sum(axis=1) >= max(2, smallest // 2)


def _main(model: Model) -> Model:
    return replace(model, contrasts=tuple(contrast for contrast in model.contrasts if contrast.term in MAIN_TERMS))


def _described(contrast: Contrast, study: Study) -> dict[str, str | None]:
    parts = ("term", "time", "group", "reference") if study.design.time else ("group", "reference")
    return {part: getattr(contrast, part) for part in parts}


def _by_p(parts: list[pd.DataFrame]) -> pd.DataFrame:
    return pd.concat(parts).dropna(subset="p").sort_values("p", kind="stable", ignore_index=True)


def _adjusted(logs: pd.DataFrame, cells: pd.DataFrame, study: Study) -> Analysis:
    """log2 expression = group + covariates + proportions, and the same without the proportions beside it."""
    plain, mixing = _main(build_model(study)), genes.mixing(cells)
    genes.require_spare_samples(len(cells), np.linalg.matrix_rank(plain.matrix) + mixing.shape[1], cells.shape[1])
    model = _main(build_model(study, mixing))
    tests = genes.moderated_gene_tests(model.matrix, logs.to_numpy(), model.weights, model.subjects)
    terms = plain.matrix.shape[1]
    unadjusted = genes.moderated_gene_tests(plain.matrix, logs.to_numpy(), model.weights[:terms], plain.subjects)
    parts = []
    for place, contrast in enumerate(model.contrasts):
        columns = {
            "gene": logs.index,
            **_described(contrast, study),
            "log2_fold_change": tests.estimate[place] * contrast.per_unit,
            "p": tests.p[place],
            "q": tests.q[place],
            "mean_log2": logs.mean(axis=1).to_numpy(),
            "unadjusted_log2_fold_change": unadjusted.estimate[place] * contrast.per_unit,
            "unadjusted_q": unadjusted.q[place],
        }
        parts.append(pd.DataFrame(columns))
    table = _by_p(parts)
    hits, before = (table.loc[table[q] < SIGNIFICANCE] for q in ("q", "unadjusted_q"))
    ways = pd.Series([wording.direction(row, row["log2_fold_change"]) for row in hits.to_dict("records")], dtype="str")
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
        MODERATION,
        f"{wording.FDR} across genes.",
    ]
    return Analysis("differential", {"genes": table}, (answer, *model.notes), statistics=" ".join(methods))


def _within_types(linear: pd.DataFrame, cells: pd.DataFrame, study: Study) -> Analysis:
    """Expression = Σ over types of proportion × that type's expression in the sample's group, plus covariates."""
    if study.time is not None or study.group.dtype == float:
        raise InputError(
            "Expression within cell types is compared between groups, with no time and no continuous outcome. "
            "Name a column of groups, or leave out ",
            Option("by_cell_type"),
            ".",
        )
    plain = build_model(study)
    tested, shares = _affordable_types(cells, study, np.linalg.matrix_rank(plain.matrix))
    groups = list(study.group.cat.categories)
    blocks = [shares.to_numpy() * (study.group == group).to_numpy()[:, None] for group in groups]
    covariates = [columns - columns.mean(axis=0) for columns in map(encoded, study.covariates)]
    matrix = np.hstack([*blocks, *covariates])
    level_of = dict(zip(pd.MultiIndex.from_product([groups, shares]), np.eye(matrix.shape[1]), strict=False))
    # On this scale a gene's noise is a share of its mean, which is alike enough between genes to be moderated.
    means = linear.mean(axis=1).to_numpy()
    relative = linear.to_numpy() / means[:, None]

    parts, summary = [], []
    for name in cells:
        for group in groups[1:]:
            described = {"cell_type": name, "group": group, "reference": groups[0]}
            row = described | {"mean_proportion": cells[name].mean(), "caution": TOO_SMALL}
            levels = np.column_stack([level_of[side, name] for side in (group, groups[0])]) if name in tested else None
            if levels is not None and is_estimable(matrix, levels).all():
                contrasts = np.column_stack([levels @ [1, -1], levels[:, 1]])
                tests = genes.moderated_gene_tests(matrix, relative, contrasts, plain.subjects)
                row["detectable_fold"] = fold = _detectable_fold(tests, cells[name].mean())
                row["genes_found"] = int((tests.q[0] < SIGNIFICANCE).sum())
                row["caution"] = "" if fold <= DOUBLING else TOO_SMALL
                columns = {"gene": linear.index, **described, **_levels(tests, means), "caution": row["caution"]}
                parts.append(pd.DataFrame(columns))
            summary.append(row)
    if not parts:
        raise InputError("No cell type's proportion varies enough to estimate its expression. Use a larger cohort.")
    types = pd.DataFrame(summary).reindex(
        columns=[*described, "mean_proportion", "genes_found", "detectable_fold", "caution"]
    )
    methods = [
        wording.model_sentence(
            study, "Each gene's linear expression", [f"the proportions of {shares.shape[1]} cell types"]
        ),
        "Each type had its own expression in each group (Shen-Orr et al. 2010; Li et al. 2019).",
        MODERATION,
        f"{wording.FDR} across genes, within each type.",
    ]
    tables = {"genes": _by_p(parts), "cell_types": types.astype({"genes_found": "Int64"})}
    return Analysis("differential", tables, _within_notes(types, study), statistics=" ".join(methods))


def _affordable_types(cells: pd.DataFrame, study: Study, plain_terms: int) -> tuple[list[str], pd.DataFrame]:
    """The commonest types that the groups have samples for, and their proportions with all the others as one."""
    sizes, means = study.group.value_counts(), cells.mean().drop(REMAINDER, errors="ignore")
    spare = len(cells) - genes.SPARE_SAMPLES - (plain_terms - len(sizes))
    most = min(sizes.min() - 1, spare // len(sizes)) - 1
    if most < 1:
        raise InputError(
            f"The cohort is too small to tell: groups of {listing(sizes)} samples cannot show any cell type's own "
            "expression. Leave out ",
            Option("by_cell_type"),
            ".",
        )
    tested = list(means[means >= LEAST_SHARE].nlargest(most).index)
    return tested, cells[tested].assign(**{REMAINDER: cells.drop(columns=tested).sum(axis=1)})


def _levels(tests: genes.GeneTests, means: np.ndarray) -> dict[str, np.ndarray]:
    """A type's expression cannot be negative, and a ratio to what may be nothing needs a floor to stay finite."""
    difference, reference = tests.estimate * means
    floor = 0.1 * means
    in_reference, in_group = reference.clip(0), (reference + difference).clip(0)
    return {
        "log2_fold_change": np.log2((in_group + floor) / (in_reference + floor)),
        "p": tests.p[0],
        "q": tests.q[0],
        "expression_group": in_group,
        "expression_reference": in_reference,
        "difference": difference,
    }


def _detectable_fold(tests: genes.GeneTests, share: float) -> float:
    """The rise that is found four times in five, among all the genes, in a typical gene that only this type has."""
    known = np.isfinite(tests.p[0])
    if not known.any():
        return np.nan
    needed = -stdtrit(np.median(tests.df[0, known]), SIGNIFICANCE / 2 / known.sum()) + ndtri(0.8)
    return float(1 + needed * np.median(tests.error[0, known]) * share)


def _within_notes(types: pd.DataFrame, study: Study) -> tuple[str, ...]:
    found = types[types["genes_found"] > 0].groupby("cell_type")["genes_found"].max().sort_values(ascending=False)
    where = wording.and_list(f"{name} ({wording.counted(int(count), 'gene')})" for name, count in found.items())
    answer = f"Genes differ with {study.design.group} within {where}" if where else "No gene differs within a cell type"
    answer += f" at q < {SIGNIFICANCE}"
    small = types.loc[types["caution"] != "", "cell_type"].unique()
    if not len(small):
        return (f"{answer}.",)
    which = "any type" if len(small) == types["cell_type"].nunique() else wording.and_list(small, 12)
    return (
        f"{answer}; {TOO_SMALL} for {which}.",
        "Where the cohort is too small, even the doubling of a gene that only that type expresses would usually be "
        "missed, so finding nothing there means nothing. The rarest types are not tested.",
    )

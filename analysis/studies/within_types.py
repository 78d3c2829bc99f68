"""Each cell type's own expression in each group, from how bulk expression follows the type's proportion.

Expression = Σ over types of proportion × that type's expression in the sample's group, plus covariates.
"""

from itertools import product

import numpy as np
import pandas as pd
from scipy.special import ndtri, stdtrit

from cellbasis.analysis.stats.limma import TTests
from cellbasis.analysis.stats.mixed import is_estimable
from cellbasis.analysis.studies import genes, wording
from cellbasis.analysis.studies.design import StudySamples
from cellbasis.analysis.studies.model import StudyModel, build_model
from cellbasis.analysis.studies.result import SIGNIFICANCE, Analysis
from cellbasis.analysis.studies.sheet import encoded
from cellbasis.core.celltypes import REMAINDER
from cellbasis.core.correction import UNGATED
from cellbasis.core.errors import InputError, listing
from cellbasis.core.messages import Option
from cellbasis.core.notes import Note, Weight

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


def within_types(linear: pd.DataFrame, cells: pd.DataFrame, study: StudySamples) -> Analysis:
    """`genes` has a row for each gene in each type that could be tested, and `cell_types` a row for every type."""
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
    return Analysis("differential", tables, _notes(types, study), statistics=_methods(study, len(tested), unequal))


def _affordable_types(cells: pd.DataFrame, study: StudySamples, model: StudyModel) -> tuple[list[str], pd.DataFrame]:
    """The commonest types that the groups have subjects for, and their proportions with all the others as one."""
    sizes = study.subject.groupby(study.group, observed=True).nunique()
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


def _notes(types: pd.DataFrame, study: StudySamples) -> tuple[Note, ...]:
    found = types[types["genes_found"] > 0].groupby("cell_type")["genes_found"].max().sort_values(ascending=False)
    where = wording.and_list(f"{name} ({wording.counted(int(count), 'gene')})" for name, count in found.items())
    answer = f"Genes differ with {study.design.group} within {where}" if where else "No gene differs within a cell type"
    answer += f" at q < {SIGNIFICANCE}"
    small = types.loc[(types["caution"] != "") & ~types["cell_type"].isin(found.index), "cell_type"].unique()
    if not len(small):
        return (Note("answer", "{text}.", Weight.ANSWER, text=answer),)
    which = "any type" if len(small) == types["cell_type"].nunique() else wording.and_list(small, 12)
    text = (
        "Where the cohort is too small, even the doubling of a gene that only that type expresses would usually be "
        "missed, so finding nothing there means nothing. The rarest types are not tested."
    )
    return Note("answer", "{text}.", Weight.ANSWER, text=f"{answer}; {TOO_SMALL} for {which}"), Note("too_small", text)


def _methods(study: StudySamples, types: int, unequal: bool) -> str:
    covariates = study.design.covariates
    paired = study.group.groupby(study.subject).nunique().max() > 1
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

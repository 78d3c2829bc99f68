"""What findings, columns, options and codes are called, for readers who type no commands."""

from collections.abc import Sequence
from typing import Annotated, TypedDict

from cellbasis.core.keywords import Conditions, Meaning
from cellbasis.core.messages import Cure, Verb, worded
from cellbasis.core.records import Findings

COLUMNS = {
    "analysis_id": "Analysis",
    "baseline_rmse": "RMSE of a guess",
    "basis": "Matrix",
    "created_at": "When (UTC)",
    "created_by": "By",
    "fit_flags": "Flags",
    "fit_p": "Fit p",
    "fit_r": "Fit r",
    "fit_rmse": "Fit RMSE",
    "fitted_on": "Fitted on it",
    "unadjusted_log2_fold_change": "log2 fold change, cells ignored",
    "unadjusted_q": "q, cells ignored",
    "hedges_g": "Hedges'\N{NO-BREAK SPACE}g",
    "i2": "I²",
    "log2_change": "log2 change",
    "log2_fold_change": "log2 fold change",
    "made_by": "Origin",
    "max_log2_change": "Largest log2 change",
    "mean_group": "Mean in group",
    "mean_reference": "Mean in reference",
    "n": "Samples",
    "n_cell_types": "Cell types",
    "n_cohorts": "Cohorts",
    "n_genes": "Genes",
    "n_group": "Size of group",
    "n_reference": "Size of reference",
    "n_samples": "Samples",
    "p_heterogeneity": "p, cohorts differ",
    "p_leave_one_out": "Worst p without one",
    "r_method": "r, new method only",
    "ref": "Version",
    "rmse_method": "RMSE, new method only",
    "run_id": "Run",
    "share_of": "As a share of",
    "stored_cohort": "Stored cohort",
    "tau2": "τ²",
    "thin": "Thin because of",
}
CAPITALS = {word.lower(): word for word in ("AUROC", "MAD", "mRNA", "QC", "RMSE", "SD", "TMM", "TPM")}
SYMBOLS = ("n", "p", "q", "r", "t")

MEANINGS = {
    "auroc": "how well two kinds of sample are told apart; 0.5 is chance and 1 is perfect.",
    "baseline_rmse": "the error of guessing each type's average, with no expression; a useful matrix is well below it.",
    "bias": "how far estimates lie above the measurements, on average.",
    "concordance": "agreement in both order and level; 1 is perfect.",
    "effect_size": "the difference in standard deviations (Hedges' g).",
    "fit_r": "the correlation of a sample with the mixture estimated for it.",
    "i2": "the share of the spread between cohorts that chance does not explain.",
    "mad": "how much the fit varies between platforms.",
    "mean_r": "how well estimates rank the samples, averaged over cell types; 1 is perfect.",
    "q": "the p-value, adjusted for testing many at once; below 0.05 counts as a finding.",
    "r_before": "how well estimates rank the samples; 1 is perfect.",
    "rmse": "the typical distance from the measured share; lower is better.",
    "rmse_before": "the typical distance from the measured share; lower is better.",
}

KINDS = {
    "accuracy": "Accuracy against measured proportions",
    "atlas-coexpression": "Co-expression modules",
    "atlas-compare": "Two datasets compared",
    "atlas-composition": "Composition",
    "atlas-enrich": "Enrichment",
    "atlas-housekeeping": "Housekeeping genes",
    "atlas-map": "Map of the samples",
    "atlas-markers": "Markers",
    "atlas-modules": "Modules of marker genes",
    "atlas-tree": "Tree of the cell types",
    "basis": "Profiles and markers",
    "comparison": "Group comparison",
    "concordance": "Agreement between matrices and methods",
    "diff": "Differences",
    "differential": "Gene expression",
    "disease-bias": "Bias by disease",
    "impact": "Impact of another matrix",
    "meta": "Meta-analysis",
    "platform-bias": "Bias by platform",
    "review": "Findings under another matrix",
    "run": "Estimates",
    "worth": "What each dataset adds",
}
TABLES = {
    "accuracy.pooled": "Every score, by cohort",
    "accuracy.points": "Every estimate beside its measurement",
    "accuracy.types": "By cell type",
    "basis.markers": "Markers and their evidence",
    "comparison.differences": "The test for each cell type",
    "diff.genes": "Genes that came or went",
    "diff.inputs": "Datasets responsible",
    "diff.values": "Values, largest change first",
    "gene.medians": "By cell type and dataset",
    "impact.conclusions": "What becomes of each finding",
    "impact.samples": "Every estimate, before and after",
    "impact.shifts": "How far each cell type moves",
    "meta.cohorts": "In each cohort",
    "meta.leave_one_out": "With each cohort left out in turn",
    "meta.pooled": "Pooled over the cohorts",
    "run.cell_types": "By cell type",
    "run.estimates": "Every sample",
    "run.marker_coverage": "Markers found",
}
FIGURES = {
    "accuracy.points": "Estimates against cytometry",
    "accuracy.pooled": "Accuracy in each cohort",
    "accuracy.types": "Accuracy for each cell type",
    "basis.heatmap": "Each gene in each cell type",
    "comparison.differences": "The differences, with their confidence intervals",
    "comparison.groups": "Each cell type in each group",
    "differential.volcano": "Each gene's change and p-value",
    "meta.forest": "Each cohort's effect, and the pooled one",
    "meta.pooled": "The pooled effect of each cell type",
    "review.findings": "Findings, before and after",
    "diff.changes": "How far the values moved",
    "estimates.donors": "Each donor over time",
    "estimates.runs": "Estimates in every run",
    "gene.expression": "Expression in sorted cells",
    "impact.conclusions": "Findings, before and after",
    "impact.shifts": "Estimates, before and after",
    "run.composition": "Composition of each sample",
    "run.fit": "How well the matrix fits",
    "run.types": "Each cell type's share",
}
CAPTIONS = {
    "atlas-map": (
        "Samples of one type should lie together. One that lies among another type may be mislabelled or impure."
    ),
    "atlas-tree": "Neighbour joining on rank correlation. Close sisters will be hard to tell apart in a mixture.",
    "atlas-markers": (
        "Genes at least four times as high in a type as in the other sorted samples, by limma-voom at q < 0.05."
    ),
    "atlas-housekeeping": (
        "Genes that are high and steady in every type. Some that are commonly taken for such are named."
    ),
    "atlas-composition": "Where a few genes make most of a type's mRNA, all its other genes look low in TPM.",
    "atlas-modules": (
        "The strongest markers, clustered by their expression. Each band is a module, named by its top markers."
    ),
    "atlas-coexpression": (
        "Genes that rise and fall together, or against each other. Each band is named by its best-connected genes."
    ),
    "atlas-enrich": "The gene sets that each module overlaps more than chance would have it.",
    "atlas-compare": "A type should match its namesake in the other dataset best.",
}

OPTIONS = {
    "alias": "Name to move",
    "basis": "Matrix",
    "data": "Expression",
    "force": "Do it anyway",
    "group": "Groups",
    "labels": "Cell type of each label",
    "level": "Level of detail",
    "measured": "Measured proportions",
    "covariates": "Adjust for",
    "samples": "Sample sheet",
    "source": "Matrix file",
    "within": "Only in",
}
"""What forms call an option, where that is not its keyword."""

NOUNS = {"basis": "matrices", "types": "cell types"}

CHOICES = {
    "method": {
        "weighted": "Weighted fit, with intervals",
        "svr": "Support vector regression",
        "rlm": "Robust regression",
        "nnls": "Non-negative least squares",
        "qp": "Least squares that sum to one",
        "lm": "Ordinary least squares",
        "pert": "PERT, for perturbed cells",
    },
    "protocol": {
        "standard": "Standard",
        "vallania": "As for immunoStates: quantile normalised",
        "abis": "As for ABIS: absolute fractions",
    },
    "builder": {
        "weighted": "Weighted (recommended)",
        "immunostates": "As in the immunoStates paper",
        "abis": "As in the ABIS paper",
    },
    "level": {
        "lineage": "Lineages, like T cells",
        "broad": "Broad types, like CD4 T cells",
        "fine": "Subsets, like naive B cells",
    },
    "unit": {
        "tpm": "TPM",
        "cpm": "Counts per million",
        "fpkm": "FPKM or RPKM",
        "counts": "Read counts",
        "umi": "UMI or 3′ tag counts",
        "intensity": "Array intensity",
    },
    "scale": {"logit": "Log odds, which suit shares", "linear": "The shares as they are"},
    "log": {"none": "Not logged", "2": "log2", "e": "Natural log", "10": "log10"},
    "made_by": {
        "supplied": "Built in",
        "built-in": "Built in",
        "import": "Imported from a file",
        "fetch": "Published",
        "extend": "Extended",
        "calibrate": "Calibrated",
        "reestimate": "Re-estimated",
        "weighted": "Built from datasets",
        "immunostates": "Built as in the immunoStates paper",
        "abis": "Built as in the ABIS paper",
    },
}


def heading(name: str) -> str:
    """One of our own snake_case names as a heading. Any other name, such as a cell type's, stays as it is."""
    if name in COLUMNS or not is_snake_case(name):
        return COLUMNS.get(name, name)
    first, *rest = [CAPITALS.get(word, word) for word in name.split("_")]
    return " ".join([first.capitalize() if first.islower() and first not in SYMBOLS else first, *rest])


def is_snake_case(name: str) -> bool:
    return name.isidentifier() and name.islower()


def kind_title(subject: Findings | str) -> str:
    kind = subject if isinstance(subject, str) else subject.kind
    return KINDS.get(kind) or heading(kind.replace("-", "_"))


def table_title(findings: Findings, name: str) -> str:
    return TABLES.get(f"{findings.kind}.{name}") or heading(name)


def figure_title(findings: Findings, name: str) -> str:
    return FIGURES.get(f"{findings.kind}.{name}") or heading(name.replace("-", "_"))


class FigureKeywords(TypedDict, total=False):
    show: Annotated[Sequence[str], Meaning("Draw only these cell types, in this order.", "Types, in order", ())]
    title: Annotated[str | None, Meaning("The figure's title.", "Title")]
    x_label: Annotated[str | None, Meaning("The label below it.", "Label below")]
    y_label: Annotated[str | None, Meaning("The label at its side.", "Label at the side")]
    rename: Annotated[Conditions, Meaning("What to call a group, visit or type, such as d7=Day 7.", "Other names", ())]
    width: Annotated[float | None, Meaning("Its width in mm. A journal's column is about 85.", "Width in mm")]


def choice(code: object, option: str) -> str:
    """A value of an option in words. One that has no wording, such as a name, stays as it is."""
    return "" if code is None else CHOICES.get(option, {}).get(str(code), str(code))


def option_label(name: str) -> str:
    return OPTIONS.get(name) or name.replace("_", " ").capitalize()


def in_words(cure: Cure, label: str | None = None) -> str:
    """Such as “Rebuild lab” or “Add dataset”. `label` is what the page at hand calls it."""
    if isinstance(cure, Verb):
        *topic, action = cure.words.split()
        subject = cure.arguments[:1] or [NOUNS.get(word, word) for word in topic]
        return f"“{label or ' '.join([action.replace('-', ' ').capitalize(), *subject])}”"
    setting = "" if cure.value is None else f": {choice(cure.value, cure.name)}"
    return f"“{label or option_label(cure.name)}{setting}”"


def spoken(text: str) -> str:
    """Any note, as a report says it."""
    return worded(text, in_words)

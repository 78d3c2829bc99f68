"""The evidence for choosing a matrix. Each function runs a grid of matrices × methods × cohorts."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Any, Unpack

from cellbasis.analysis.evaluation.grid import Grid, facts
from cellbasis.api.inputs import to_list, tree_of
from cellbasis.api.recording import Recorder
from cellbasis.api.verbs import StoreHandle, verb
from cellbasis.api.versions import candidates
from cellbasis.api.versions.candidates import BasisSources, CohortSources, GridKeywords, Relative
from cellbasis.core.hashing import hash_matrix
from cellbasis.core.messages import InputError, Option
from cellbasis.core.options import Level
from cellbasis.core.progress import Progress, silent
from cellbasis.core.records import Findings
from cellbasis.deconv.settings import DEFAULT_PERMUTATIONS
from cellbasis.ingest.reading.basis import read_target
from cellbasis.registry.builders import DEFAULT_BUILDER

__all__ = ["accuracy", "concordance", "disease_bias", "platform_bias"]

COMPARED_METHODS = ("lm", "nnls", "rlm", "svr")


@verb(
    "evaluate accuracy",
    arguments="",
    doing="Scoring {}",
    post="/evaluations",
    page="evaluations/{evaluation_id}",
    label="Evaluations",
    form="evaluations#score",
)
def accuracy(
    cohorts: CohortSources,
    bases: BasisSources = None,
    *,
    level: Level | None = None,
    relative: Relative = None,
    sizes: int | Sequence[int] = (),
    noise_filter: bool = False,
    store: StoreHandle | None = None,
    progress: Progress = silent,
    **options: Unpack[GridKeywords],
) -> Findings:
    """Say which matrix comes closest to cytometry. Each is scored beside a baseline that ignores expression.

    Args:
        level: Score no type finer than this.
        sizes: Cut each matrix to so many markers a type.
        noise_filter: Score each matrix with and without Monaco's noisy genes.
        store: Records the evaluation.

    Returns:
        r, concordance, RMSE and bias, as fractions of 1: by type (`types`) and `pooled`, with the `points` behind
        them. The first note says which matrix did better.

    Example:
        >>> cellbasis.evaluate.accuracy("counted", ["blood", "lab"], store=store).notes[0]
    """
    from cellbasis.analysis.evaluation.accuracy import evaluate_accuracy, evaluate_sizes

    sizes = sorted(set(to_list(sizes)))
    if sizes and sizes[0] < 1:
        raise InputError(Option("sizes"), f" is a number of markers per cell type, at least 1, not {sizes[0]}.")
    if sizes and options.get("builder") == "abis":  # so that it can grow past the size that the builder would choose
        options["parameters"] = {"markers_per_type": 3 * sizes[-1], **(options.get("parameters") or {})}
    scores = partial(evaluate_accuracy, level=level, relative=relative)
    if sizes or noise_filter:
        from cellbasis.registry.builders.abis import noisy_genes

        scores = partial(evaluate_sizes, sizes=sizes, noise_filter=noisy_genes if noise_filter else None, scores=scores)
    chosen = {"level": level, "relative": relative, "sizes": sizes, "noise_filter": noise_filter}
    return _evaluate(scores, cohorts, bases, store, progress, options, **chosen)


@verb("evaluate platform-bias", arguments="")
def platform_bias(
    cohorts: CohortSources,
    bases: BasisSources = None,
    *,
    store: StoreHandle | None = None,
    progress: Progress = silent,
    **options: Unpack[GridKeywords],
) -> Findings:
    """Test whether a matrix favours some platforms. It takes cohorts from two or more.

    Args:
        store: Records the evaluation.

    Returns:
        For each matrix, the median absolute deviation of its fit between platforms, and its test (`mad`).

    Example:
        >>> cellbasis.evaluate.platform_bias(["a.tsv", "b.tsv"], platforms=["GPL570", "GPL10558"]).table
    """
    from cellbasis.analysis.evaluation.bias import evaluate_platform_bias

    return _evaluate(evaluate_platform_bias, cohorts, bases, store, progress, options)


@verb("evaluate disease-bias", arguments="")
def disease_bias(
    cohorts: CohortSources,
    bases: BasisSources = None,
    *,
    tissue_column: str = "tissue",
    disease_column: str = "disease",
    blood: str | Sequence[str] = (),
    healthy: str | Sequence[str] = (),
    permutations: int = DEFAULT_PERMUTATIONS,
    store: StoreHandle | None = None,
    progress: Progress = silent,
    **options: Unpack[GridKeywords],
) -> Findings:
    """Test whether a matrix works as well in disease. It is judged by how well its fit tells blood from solid tissue.

    Args:
        tissue_column: The sheets' column of tissues.
        disease_column: The sheets' column of diseases.
        blood: The tissues that are blood, if they are not the usual words.
        healthy: The values that mean no disease, if they are not the usual words.
        permutations: How many shuffled samples each fit is tested against.
        store: Records the evaluation.

    Returns:
        The `auroc` with which the fit's p-value finds blood, for healthy and diseased samples apart.

    Example:
        >>> cellbasis.evaluate.disease_bias(["sepsis", "skin"], store=store).table
    """
    from cellbasis.analysis.evaluation.bias import SheetMeaning, evaluate_disease_bias

    meaning = SheetMeaning(tissue_column, disease_column, to_list(blood), to_list(healthy))
    scores = partial(evaluate_disease_bias, meaning=meaning, permutations=permutations)
    return _evaluate(scores, cohorts, bases, store, progress, options, permutations=permutations, **asdict(meaning))


@verb("evaluate concordance", arguments="")
def concordance(
    cohorts: CohortSources,
    bases: BasisSources = None,
    *,
    store: StoreHandle | None = None,
    progress: Progress = silent,
    **options: Unpack[GridKeywords],
) -> Findings:
    """Say whether the matrix or the method matters more. Methods default to lm, nnls, rlm and svr.

    Args:
        store: Records the evaluation.

    Returns:
        The r between estimates that share a matrix, a method or neither: a `summary`, and all `pairs`.

    Example:
        >>> cellbasis.evaluate.concordance("bulk.tsv", ["blood", "immunostates"]).notes[0]
    """
    from cellbasis.analysis.evaluation.concordance import evaluate_concordance

    options["methods"] = options.get("methods") or COMPARED_METHODS
    return _evaluate(evaluate_concordance, cohorts, bases, store, progress, options)


def _evaluate(
    scores: Callable[[Grid], Findings],
    cohorts: CohortSources,
    bases: BasisSources,
    store: StoreHandle | None,
    progress: Progress,
    options: GridKeywords,
    **chosen: object,
) -> Findings:
    """Load the grid's inputs, score it, and record the findings with all that gave them."""
    recorder, builder = Recorder(store), options.get("builder")
    if builder is None and (options.get("by_platform") or to_list(options.get("datasets"))):
        builder = DEFAULT_BUILDER
    loaded = candidates.load_cohorts(cohorts, store, options)
    defaults = sorted({cohort.expression.species.matrix for cohort in loaded.values()})
    matrices = candidates.load_matrices(bases if to_list(bases) or builder else defaults, store, options.get("labels"))
    if (target := options.get("target")) is not None:
        quantiles = read_target(target)
        matrices = {name: replace(basis, target=basis.target or quantiles) for name, basis in matrices.items()}
    notes = [f"{name}: {facts(note)}" for name, cohort in loaded.items() for note in cohort.expression.notes]
    datasets = []
    if builder is not None:
        reference, parameters = candidates.load_reference(store, options), options.get("parameters") or {}
        datasets = list(reference.datasets)
        matrices[f"{builder}, all platforms"] = candidates.built(reference, builder, parameters)
        if options.get("by_platform"):
            alone, failures = candidates.built_by_platform(reference, builder, parameters)
            matrices, notes = matrices | alone, notes + failures
    tables = list(loaded.values())
    renamed = {name: basis.renamed(candidates.gene_names(basis, tables, options)) for name, basis in matrices.items()}
    runs: dict[str, Any] = {name: to_list(options.get(name)) for name in ("methods", "protocols")}
    runs |= {"adapt": options.get("adapt", False), "seed": options.get("seed", 0)}
    findings = scores(
        Grid(renamed, loaded, tree=tree_of(store), threads=options.get("threads"), progress=progress, **runs)
    )
    read = {
        "bases": {name: basis.content_hash for name, basis in matrices.items()},
        "cohorts": {name: hash_matrix(cohort.expression.values) for name, cohort in loaded.items() if store},
        "datasets": datasets,
    }
    return recorder.evaluation(replace(findings, notes=(*findings.notes, *notes)), read | runs | chosen)

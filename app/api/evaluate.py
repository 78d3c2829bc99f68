"""The evidence for choosing a matrix. Each function runs a grid of matrices × methods × cohorts.

`cohorts` and `bases` are each one input, a list, or a mapping by name; an input is a stored name, a file or a table.
Every function also takes these keywords:

- `methods`, `protocols`: one or several. By default, each matrix's own.
- `measured`, `samples`, `platforms`: one for all cohorts, or one for each in their order.
- `labels`: a label map for measured types and for columns that the tree does not know.
- `builder`: also build a matrix now, from `datasets` (files, if `dataset_samples` gives their sheets) with
  `parameters`. `by_platform` adds one from each platform alone.
- `target`: quantiles for matrices that have none. `adapt`: the weighted method adapts to each cohort.
- `seed`, `threads`, `progress`, the read options for files, and `store`, in which the evaluation is then recorded.
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import product
from typing import TYPE_CHECKING, Any

import pandas as pd

from cellbasis.analysis.evaluation.grid import Grid
from cellbasis.api import candidates
from cellbasis.api.candidates import several
from cellbasis.api.inputs import tree_of
from cellbasis.core.errors import InputError
from cellbasis.core.hashing import hash_matrix
from cellbasis.core.options import BUILT_IN, Level
from cellbasis.core.progress import Progress, silent
from cellbasis.core.records import Findings
from cellbasis.deconv.settings import DEFAULT_PERMUTATIONS
from cellbasis.ingest.options import Source
from cellbasis.ingest.reading.basis import read_target

if TYPE_CHECKING:
    from cellbasis.api.store import Store

COMPARED_METHODS = ("lm", "nnls", "rlm", "svr")


def accuracy(
    cohorts: Any,
    bases: Any = None,
    *,
    level: Level | None = None,
    relative: bool | None = None,
    sizes: int | Sequence[int] = (),
    noise_filter: bool = False,
    **options: Any,
) -> Findings:
    """r, concordance, RMSE and bias against measured proportions: by type (`types`) and `pooled`, beside a baseline.

    `sizes` cuts each matrix to so many markers per type, and `noise_filter` scores it with and without Monaco's
    filters. Several `protocols` compare estimates with and without rescaling. `relative` says whether measurements
    are shares of the measured types only, which by default they are if they sum to 1.
    """
    from cellbasis.analysis.evaluation.accuracy import evaluate_accuracy

    sizes = sorted(set(several(sizes)))
    if sizes and sizes[0] < 1:
        raise InputError(f"--size is a number of markers per cell type, at least 1, not {sizes[0]}.")
    if sizes and options.get("builder") == "abis":  # so that it can grow past the size that the builder would choose
        options["parameters"] = {"markers_per_type": 3 * sizes[-1], **(options.get("parameters") or {})}
    job = _Job.of(cohorts, bases, **options)
    grid = job.grid
    variants: dict[str, dict[str, object]] = {}
    if sizes or noise_filter:
        matrices = {}
        for (name, basis), size, filtered in product(grid.bases.items(), sizes or (None,), {False, noise_filter}):
            label = name + (f", {size} per type" if size else "") + (", filtered" if filtered else "")
            try:
                matrices[label] = own = candidates.trimmed(basis, size, filtered)
                variants[label] = {"matrix": name, "markers_per_type": size, "noise_filter": filtered}
                variants[label] |= {"genes": len(own.values), "condition_number": own.condition_number}
            except InputError as error:
                job.notes.append(f"Skipped {label}: {error}")
        if not matrices:
            raise InputError(f"{job.notes[-1]} Give a larger --size.")
        grid = replace(grid, bases=matrices)
    findings = evaluate_accuracy(grid, level=level, relative=relative)
    if variants:
        pooled = findings.tables["pooled"]
        traits = pd.DataFrame([variants[label] for label in pooled["basis"]])
        findings = replace(findings, tables={"sizes": traits.join(pooled.drop(columns="basis"))} | findings.tables)
    return job.finish(findings, level=level, relative=relative, sizes=sizes, noise_filter=noise_filter)


def platform_bias(cohorts: Any, bases: Any = None, **options: Any) -> Findings:
    """For each matrix, how much its goodness of fit differs between platforms: the MAD, and its test."""
    from cellbasis.analysis.evaluation.platform_bias import evaluate_platform_bias

    job = _Job.of(cohorts, bases, **options)
    return job.finish(evaluate_platform_bias(job.grid))


def disease_bias(
    cohorts: Any,
    bases: Any = None,
    *,
    tissue_column: str = "tissue",
    disease_column: str = "disease",
    blood: str | Sequence[str] = (),
    healthy: str | Sequence[str] = (),
    permutations: int = DEFAULT_PERMUTATIONS,
    **options: Any,
) -> Findings:
    """How well the fit's p-value tells blood from solid tissue, in healthy and in diseased samples.

    `blood` and `healthy` are the values of the two sheet columns that mean so, if they are not the usual words.
    """
    from cellbasis.analysis.evaluation.disease_bias import Annotation, evaluate_disease_bias

    annotation = Annotation(tissue_column, disease_column, several(blood), several(healthy))
    job = _Job.of(cohorts, bases, **options)
    findings = evaluate_disease_bias(job.grid, annotation, permutations)
    return job.finish(findings, permutations=permutations, **asdict(annotation))


def concordance(cohorts: Any, bases: Any = None, **options: Any) -> Findings:
    """How alike estimates are when they share a matrix, a method, or neither. Methods default to lm, nnls, rlm, svr."""
    from cellbasis.analysis.evaluation.concordance import evaluate_concordance

    options["methods"] = options.get("methods") or COMPARED_METHODS
    job = _Job.of(cohorts, bases, **options)
    return job.finish(evaluate_concordance(job.grid))


def recorded(findings: Findings, settings: dict[str, Any], store: "Store | None") -> Findings:
    """The findings, put on record if there is a store. Their main table's `attrs` then hold the `evaluation_id`."""
    if store is None:
        return replace(findings, notes=(*findings.notes, "The evaluation was not recorded: there is no store."))
    findings.table.attrs["evaluation_id"] = number = store.evaluations.record(findings, settings)
    return replace(findings, notes=(*findings.notes, f"Recorded as evaluation {number}."))


@dataclass(frozen=True)
class _Job:
    grid: Grid
    store: "Store | None"
    matrix_hashes: dict[str, str]
    notes: list[str]

    @staticmethod
    def of(
        cohorts: Any,
        bases: Any,
        *,
        methods: str | Sequence[str] = (),
        protocols: str | Sequence[str] = (),
        measured: Any = None,
        samples: Any = None,
        platforms: Any = None,
        labels: Any = None,
        builder: str | None = None,
        by_platform: bool = False,
        datasets: Any = None,
        dataset_samples: Any = None,
        parameters: Mapping[str, Any] | None = None,
        target: "Source | None" = None,
        adapt: bool = False,
        seed: int = 0,
        threads: int | None = None,
        store: "Store | None" = None,
        progress: Progress = silent,
        **read: Any,
    ) -> "_Job":
        if builder is None and (by_platform or several(datasets)):
            builder = "immunostates"
        matrices = candidates.load_matrices(bases if several(bases) or builder else BUILT_IN, store, labels)
        if target is not None:
            quantiles = read_target(target)
            matrices = {name: replace(own, target=own.target or quantiles) for name, own in matrices.items()}
        attached = {"measured": measured, "samples": samples, "platforms": platforms}
        loaded = candidates.load_cohorts(cohorts, store, labels=labels, read=read, **attached)
        notes = [f"{name}: {note}" for name, cohort in loaded.items() for note in cohort.expression.notes]
        if builder is not None:
            reference = candidates.load_reference(datasets, dataset_samples, store, labels, {})
            matrices[f"{builder}, all platforms"] = candidates.built(reference, builder, parameters or {})
            if by_platform:
                alone, failures = candidates.built_by_platform(reference, builder, parameters or {})
                matrices, notes = matrices | alone, notes + failures
        hashes = {name: basis.content_hash for name, basis in matrices.items()}
        everyone = list(loaded.values())
        matrices = {name: own.renamed(candidates.gene_names(own, everyone, read)) for name, own in matrices.items()}
        grid = Grid(
            matrices, loaded, several(methods), several(protocols), tree_of(store), seed, threads, progress, adapt
        )
        return _Job(grid, store, hashes, notes)

    def finish(self, findings: Findings, **own: Any) -> Findings:
        grid = self.grid
        settings = {
            "bases": self.matrix_hashes,
            "cohorts": {name: self.store and hash_matrix(own.expression.values) for name, own in grid.cohorts.items()},
            "methods": grid.methods,
            "protocols": grid.protocols,
            "adapt": grid.adapt,
            "seed": grid.seed,
        }
        return recorded(replace(findings, notes=(*self.notes, *findings.notes)), settings | own, self.store)

"""Fitting a matrix to cytometry, and searching for the cell types to merge, on files or on the store."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Annotated, Any, Unpack

from cellbasis.analysis.calibration.parameters import DEFAULT_LIMIT, DEFAULT_MIN_R, CalibrationParameters, Factor
from cellbasis.api.inputs import (
    BasisSource,
    CohortInput,
    basis_names,
    is_stored_cohort,
    label_map_of,
    name_of,
    to_list,
    tree_of,
)
from cellbasis.api.recording import Recorder
from cellbasis.api.verbs import StoreHandle, verb
from cellbasis.api.versions import candidates
from cellbasis.api.versions.basis import Bases
from cellbasis.api.versions.candidates import CohortSource, Relative, SortedKeywords
from cellbasis.api.versions.making import CalibratedVersion, Parameters, Protocol
from cellbasis.core.basis import Basis
from cellbasis.core.keywords import Meaning, only
from cellbasis.core.messages import InputError, Option
from cellbasis.core.progress import Progress, silent
from cellbasis.core.records import Findings, Record
from cellbasis.deconv.solvers import METHODS
from cellbasis.ingest.options import ReadKeywords, Source
from cellbasis.registry.versions import versions
from cellbasis.registry.versions.lineage import FACTORS_FROM_SORTED_CELLS

SEARCH_BUILD = {"markers_per_type": 50, "min_log2_fold_change": 1.0, "max_q": 1.0}
"""Lenient, since the types worth merging are those that the builder's own thresholds leave with no markers."""


@dataclass(frozen=True, eq=False, repr=False)
class CalibratedMatrix(Record):
    """A calibration that made no version, since some input was not in a store.

    Attributes:
        ref: Always None.
        basis: The calibrated matrix, to give to `deconvolve`.
        findings: Its `factors`, and its `accuracy` before, after and on left-out donors.
    """

    ref: None
    basis: Basis
    findings: Findings
    notes: list[str]


@verb("basis calibrate")
def calibrate(
    basis: BasisSource,
    cohort: CohortSource | None = None,
    *,
    factor: Factor = "fitted",
    measured: Source | None = None,
    samples: Source | None = None,
    yields: Source | Mapping[str, float] | None = None,
    microarray: bool = False,
    matched: CohortInput | None = None,
    method: Annotated[str | None, Meaning(choices=METHODS)] = None,
    protocol: Protocol = None,
    relative: Relative = None,
    limit: float = DEFAULT_LIMIT,
    levels_only: bool = False,
    store: StoreHandle | None = None,
    **options: Unpack[SortedKeywords],
) -> CalibratedVersion | CalibratedMatrix:
    """Fit a matrix to your own cytometry, or scale it for mRNA per cell.

    Args:
        basis: The parent: a REF, a file or a table.
        cohort: A stored cohort with measured proportions, a file or a table.
        factor: Where mRNA per cell comes from. `tmm` and `housekeeping` take it from `datasets`.
        measured: Measured proportions, if the cohort is not stored.
        samples: Its sample sheet, which names the donors.
        yields: RNA per cell by cell type, for `rna-yield`.
        microarray: Carry the matrix over to the cohort's array first, with target quantiles.
        matched: RNA-seq of the same samples as an array cohort. It implies `microarray`.
        method: What to fit with, which becomes the child's default. Default: the parent's.
        protocol: The protocol to fit under, likewise.
        limit: How far a fitted factor may be from the typical one.
        levels_only: Fit one factor for each cell type, and learn nothing about genes.
        store: If it holds the matrix and every other input, the child becomes the next version.

    Returns:
        The child as `basis`, its `findings`, and its `ref` if it was stored.

    Example:
        >>> child = cellbasis.calibrate("blood", "bulk.tsv", measured="flow.csv").basis
    """
    from cellbasis.analysis.calibration import calibrate as pure
    from cellbasis.ingest.sheets.proportions import read_yields

    tree, datasets = tree_of(store), to_list(options.get("datasets"))
    per_cell = {} if yields is None else read_yields(yields, tree, label_map_of(options.get("labels"), tree))
    on_arrays = microarray or matched is not None
    chosen = CalibrationParameters(factor, per_cell, on_arrays, method, protocol, relative, limit, levels_only)
    from_sorted = factor in FACTORS_FROM_SORTED_CELLS
    if datasets and not from_sorted:
        raise InputError(
            "Sorted datasets give the tmm and housekeeping factors only. Choose one with ", Option("factor"), "."
        )
    inputs = {"basis": basis, "cohort": cohort, "matched": matched, "measured": measured, "samples": samples}
    if store and makes_version(inputs | dict(options), store):
        names = [None if source is None else str(source) for source in (cohort, matched)]
        recorder = Recorder(store)
        made = Bases(store).calibrate(
            str(basis), names[0], datasets=datasets, matched=names[1], parameters=asdict(chosen)
        )
        if made.findings is None:
            return made
        step = store.database.look_up(versions.resolve, made.ref).recipe.steps[-1]
        settings = {"basis": made.ref, "cohorts": list(filter(None, (step.cohort, step.matched))), **asdict(chosen)}
        findings = recorder.evaluation(made.findings, settings)
        return replace(made, findings=findings, notes=list(dict.fromkeys([*findings.notes, *made.notes])))

    parent = candidates.load_matrix(basis, store, options.get("labels")).basis
    bulk = None if cohort is None else candidates.load_cohort(cohort, store, options, measured, samples)
    # The read options describe the cohort. Other files are in other units, which are inferred.
    genes = only(ReadKeywords, {name: value for name, value in options.items() if "gene" in name})
    sequenced = None if matched is None else candidates.load_cohort(matched, store, genes)
    reference = None
    if from_sorted:
        reference = candidates.load_reference(store, options, genes if bulk else only(ReadKeywords, options))
    renames = candidates.gene_names(parent, to_list(bulk), options)
    child, findings = pure.calibrate(
        parent, chosen, cohort=bulk, reference=reference, matched=sequenced, tree=tree, gene_names=renames
    )
    return CalibratedMatrix(None, child, findings, [*findings.notes, *(bulk.expression.notes if bulk else ())])


def makes_version(given: Mapping[str, Any], store: StoreHandle | None) -> bool:
    """Whether every input of `calibrate` is in the store, so that the child's lineage can be recorded and rebuilt."""
    is_ref = isinstance(given["basis"], str) and given["basis"].partition("@")[0] in basis_names(store)
    cohorts = [given[name] for name in ("cohort", "matched") if given.get(name) is not None]
    has_sheets = any(to_list(given.get(name)) for name in ("measured", "samples", "dataset_samples"))
    return bool(store) and is_ref and not has_sheets and all(is_stored_cohort(source, store) for source in cohorts)


@verb("basis merges", arguments="basis")
def merges(
    cohort: CohortSource,
    basis: BasisSource | None = None,
    *,
    measured: Source | None = None,
    parameters: Parameters = None,
    min_r: float = DEFAULT_MIN_R,
    named_only: bool = False,
    store: StoreHandle | None = None,
    progress: Progress = silent,
    **options: Unpack[SortedKeywords],
) -> Findings:
    """Search for the cell types that cannot be estimated apart.

    Args:
        cohort: A stored cohort with measured proportions, a file or a table.
        basis: The matrix whose columns are searched. Default: one that the abis builder makes from `datasets`.
        measured: Measured proportions, if the cohort is not stored.
        parameters: That builder's settings, by name.
        min_r: A type stays apart if that earns it an r above this.
        named_only: Try only merges that are types of the tree.
        store: Records the search.

    Returns:
        The best `merges`, and the `candidates` that were tried.

    Example:
        >>> cellbasis.merges("counted", "blood", store=store).table
    """
    from cellbasis.analysis.calibration.merges import search_merges

    if basis is not None and to_list(options.get("datasets")):
        raise InputError("Search either a matrix's columns or the types of ", Option("datasets"), ", not both.")
    recorder = Recorder(store)
    bulk = candidates.load_cohort(cohort, store, options, measured)
    if basis is None:
        reference = candidates.load_reference(store, options)
        name, matrix = "abis", candidates.built(reference, "abis", {**SEARCH_BUILD, **(parameters or {})})
        if matrix.unit == bulk.expression.unit == "tpm":  # raw coefficients are scored, as in the paper
            matrix = replace(matrix, protocol="abis")
    else:
        named = candidates.load_matrix(basis, store, options.get("labels"))
        name, matrix = named.ref, named.basis
    settings = {
        "bases": {name: matrix.content_hash},
        "cohort": name_of(cohort),
        "cohorts": [name_of(cohort)],
        "min_r": min_r,
        "named_only": named_only,
    }
    matrix = matrix.renamed(candidates.gene_names(matrix, [bulk], options))
    findings = search_merges(matrix, bulk, tree_of(store), min_r=min_r, named_only=named_only, progress=progress)
    return recorder.evaluation(findings, settings)

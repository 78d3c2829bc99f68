"""Scaling a matrix for mRNA per cell, and searching for the cell types to merge, on files or on the store."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

import pandas as pd

from cellbasis.analysis.calibration.parameters import DEFAULT_LIMIT, DEFAULT_MIN_R, CalibrationParameters, Factor
from cellbasis.api import candidates
from cellbasis.api.candidates import several
from cellbasis.api.evaluate import recorded
from cellbasis.api.inputs import BasisSource, is_stored_cohort, label_map_of, name_of, tree_of
from cellbasis.core.basis import Basis
from cellbasis.core.celltypes import CellTypeTree
from cellbasis.core.errors import InputError
from cellbasis.core.expression import Cohort
from cellbasis.core.progress import Progress, silent
from cellbasis.core.records import Findings
from cellbasis.core.reference import Reference
from cellbasis.ingest.options import Source
from cellbasis.ingest.sheets.labels import match_all
from cellbasis.ingest.sheets.samples import read_sheet
from cellbasis.ingest.text.files import source_name
from cellbasis.ingest.text.text_table import to_numbers

if TYPE_CHECKING:
    from cellbasis.api.store import Store

SEARCH_BUILD = {"markers_per_type": 50, "min_log2_fold_change": 1.0, "max_q": 1.0}
"""Lenient, since the types worth merging are those that the builder's own thresholds leave with no markers."""


def calibrate(
    basis: BasisSource,
    cohort: "Source | None" = None,
    *,
    factor: Factor = "fitted",
    measured: "Source | None" = None,
    yields: "Source | Mapping[str, float] | None" = None,
    datasets: Any = None,
    dataset_samples: Any = None,
    microarray: bool = False,
    matched: "Source | None" = None,
    method: str | None = None,
    protocol: str | None = None,
    relative: bool | None = None,
    limit: float = DEFAULT_LIMIT,
    labels: Any = None,
    store: "Store | None" = None,
    **read: Any,
) -> dict[str, Any]:
    """A matrix scaled for mRNA per cell. The record holds it as `basis`, and its factors and accuracy as `findings`.

    If the matrix and every other input are in the `store`, the child becomes the next version, and the record has
    its `ref`. Otherwise nothing is stored. `yields` is for the `rna-yield` factor, `datasets` for `tmm` and
    `housekeeping`, and `matched` is RNA-seq of the same samples as an array cohort.
    """
    from cellbasis.analysis.calibration import calibrate as pure

    tree = tree_of(store)
    per_cell = {} if yields is None else _read_yields(yields, tree, labels)
    chosen = CalibrationParameters(
        factor, per_cell, microarray or matched is not None, method, protocol, relative, limit
    )
    from_sorted = factor in ("tmm", "housekeeping")
    if several(datasets) and not from_sorted:
        raise InputError("Sorted datasets give the tmm and housekeeping factors only. Add --factor, or drop --dataset.")
    if store and makes_version(basis, cohort, matched, measured, dataset_samples, store):
        names = [None if source is None else str(source) for source in (cohort, matched)]
        record = store.basis.calibrate(
            str(basis), names[0], datasets=several(datasets), matched=names[1], parameters=asdict(chosen)
        )
        if record["findings"]:
            settings = {"basis": record["ref"], "cohort": names[0], "matched": names[1], **asdict(chosen)}
            record["findings"] = recorded(record["findings"], settings, store)
        return record | {"basis": store.basis.load(record["ref"]).basis}

    parent = candidates.load_matrix(basis, store, labels).basis
    bulk = None if cohort is None else candidates.load_cohort(cohort, store, read, measured=measured, labels=labels)
    # The read options describe the cohort. Other files are in other units, which are inferred.
    genes: dict[str, Any] = {name: read[name] for name in ("exact_genes", "gene_table") if name in read}
    sequenced = None if matched is None else candidates.load_cohort(matched, store, genes)
    reference = None
    if from_sorted:
        reference = candidates.load_reference(datasets, dataset_samples, store, labels, genes if bulk else read)
    renames = candidates.gene_names(parent, several(bulk), read)
    child, findings = pure.calibrate(
        parent, chosen, cohort=bulk, reference=reference, matched=sequenced, tree=tree, gene_names=renames
    )
    return {"ref": None, "basis": child, "findings": findings, "notes": list(bulk.expression.notes if bulk else ())}


def makes_version(basis: BasisSource, cohort: Any, matched: Any, measured: Any, sheets: Any, store: "Store") -> bool:
    """Whether every input is in the store, so that the child's lineage can be recorded and rebuilt."""
    is_ref = isinstance(basis, str) and basis.partition("@")[0] in store.basis.names()
    are_stored = all(source is None or is_stored_cohort(source, store) for source in (cohort, matched))
    return is_ref and are_stored and measured is None and not several(sheets)


def merges(
    cohort: Source,
    basis: "BasisSource | None" = None,
    *,
    measured: "Source | None" = None,
    datasets: Any = None,
    dataset_samples: Any = None,
    parameters: Mapping[str, Any] | None = None,
    min_r: float = DEFAULT_MIN_R,
    named_only: bool = False,
    labels: Any = None,
    store: "Store | None" = None,
    progress: Progress = silent,
    **read: Any,
) -> Findings:
    """Which cell types to merge, among the columns of `basis` or else among the sorted types of `datasets`.

    A type stays apart if that earns it an r above `min_r`. `named_only` tries only merges that are types of the tree.
    """
    from cellbasis.analysis.calibration.merges import search_merges

    if basis is not None and several(datasets):
        raise InputError("Search either a matrix's columns or the types of --dataset, not both.")
    bulk = candidates.load_cohort(cohort, store, read, measured=measured, labels=labels)
    if basis is None:
        reference = candidates.load_reference(datasets, dataset_samples, store, labels, {})
        name, matrix = "abis", _unmerged(reference, bulk, parameters or {})
    else:
        found = candidates.load_matrix(basis, store, labels)
        name, matrix = found.ref, found.basis
    settings = {
        "bases": {name: matrix.content_hash},
        "cohort": name_of(cohort),
        "min_r": min_r,
        "named_only": named_only,
    }
    matrix = matrix.renamed(candidates.gene_names(matrix, [bulk], read))
    findings = search_merges(matrix, bulk, tree_of(store), min_r=min_r, named_only=named_only, progress=progress)
    return recorded(findings, settings, store)


def _unmerged(reference: Reference, cohort: Cohort, parameters: Mapping[str, Any]) -> Basis:
    """The ABIS builder's matrix of the sorted types. Its raw coefficients are scored, as in the paper."""
    matrix = candidates.built(reference, "abis", SEARCH_BUILD | dict(parameters))
    return replace(matrix, protocol="abis") if matrix.unit == "tpm" and cohort.expression.unit == "tpm" else matrix


def _read_yields(source: "Source | Mapping[str, float]", tree: CellTypeTree, labels: Any) -> dict[str, float]:
    """The median RNA per cell of each type, from one column of yields or from the columns `rna` and `cells`."""
    if isinstance(source, Mapping):
        source = pd.DataFrame({"cell_type": list(source), "yield": list(source.values())})
    name, table = source_name(source), read_sheet(source)
    table = table.drop(columns=["sample", "donor"], errors="ignore").rename(columns=str.casefold)
    counted = {"rna", "cells"} <= set(table.columns)
    if "cell_type" not in table or not (counted or len(table.columns) == 2):
        raise InputError(f"{name} needs the column cell_type, and either one column of RNA per cell or rna and cells.")
    numbers = to_numbers(table[["rna", "cells"]] if counted else table.drop(columns="cell_type"), name)
    per_cell = numbers["rna"] / numbers["cells"] if counted else numbers.iloc[:, 0]
    types = table["cell_type"].map(match_all(table["cell_type"], tree, label_map_of(labels, tree)))
    return {str(cell_type): float(value) for cell_type, value in per_cell.groupby(types).median().dropna().items()}

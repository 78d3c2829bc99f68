"""The matrices, cohorts and sorted cells that an evaluation or a calibration works on."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from cellbasis.api.inputs import (
    BasisSource,
    as_basis,
    as_cohort,
    is_stored_cohort,
    label_map_of,
    name_of,
    tree_of,
    with_platform,
)
from cellbasis.core.basis import Basis, NamedBasis
from cellbasis.core.errors import InputError
from cellbasis.core.expression import Cohort
from cellbasis.core.recipe import Step
from cellbasis.core.reference import Reference
from cellbasis.ingest.options import Source
from cellbasis.ingest.reading.gene_tables import load_gene_table
from cellbasis.ingest.sheets.labels import label_samples, match_columns

if TYPE_CHECKING:
    from cellbasis.api.store import Store


def several(given: Any) -> list[Any]:
    """None, one input or a list of them, as a list."""
    return [] if given is None else list(given) if isinstance(given, list | tuple) else [given]


def one_each(given: Any, count: int, option: str, of: str) -> list[Any]:
    """An option that is given once for all inputs, or once for each in their order."""
    values = several(given) or [None]
    if len(values) not in (1, count):
        raise InputError(f"{option} is given {len(values)} times for {count} {of}. Give it once, or once for each.")
    return values if len(values) == count else values * count


def named(sources: Any, names: Sequence[str]) -> list[str]:
    """A mapping's keys, or else the usual names. Files that share one go by their paths, and tables are numbered."""
    if isinstance(sources, Mapping):
        return [str(name) for name in sources]
    return [
        name if names.count(name) == 1 else str(source) if isinstance(source, str | PathLike) else f"{name} {number}"
        for number, (source, name) in enumerate(zip(several(sources), names, strict=True), start=1)
    ]


def load_matrix(source: BasisSource, store: "Store | None", labels: Any) -> NamedBasis:
    """The label map also places columns that the tree did not know."""
    found, tree = as_basis(source, store), tree_of(store)
    mapped = match_columns(found.basis.values.columns, tree, label_map_of(labels, tree))
    cell_types = found.basis.cell_types | mapped if found.version is None and labels is not None else None
    return replace(found, basis=replace(found.basis, cell_types=cell_types or mapped | found.basis.cell_types))


def load_matrices(sources: Any, store: "Store | None", labels: Any) -> dict[str, Basis]:
    given = list(sources.values()) if isinstance(sources, Mapping) else several(sources)
    loaded = [load_matrix(source, store, labels) for source in given]
    return {name: own.basis for name, own in zip(named(sources, [own.ref for own in loaded]), loaded, strict=True)}


def load_cohort(source: "Source | Cohort", store: "Store | None", read: dict[str, Any], **attached: Any) -> Cohort:
    """Read options are for files, so that files and stored cohorts in other units can stand side by side."""
    if isinstance(source, Cohort):
        return source
    return as_cohort(source, store, **attached, **({} if is_stored_cohort(source, store) else read))


def load_cohorts(
    sources: Any,
    store: "Store | None",
    *,
    measured: Any,
    samples: Any,
    platforms: Any,
    labels: Any,
    read: dict[str, Any],
) -> dict[str, Cohort]:
    given = list(sources.values()) if isinstance(sources, Mapping) else several(sources)
    options = {"--measured": measured, "--samples": samples, "--platform": platforms}
    each = [one_each(values, len(given), option, "cohorts") for option, values in options.items()]
    names = named(sources, [name_of(source) for source in given])
    cohorts = {}
    for name, source, truth, sheet, platform in zip(names, given, *each, strict=True):
        cohort = load_cohort(source, store, read, measured=truth, samples=sheet, labels=labels)
        cohorts[name] = replace(cohort, expression=with_platform(cohort.expression, platform))
    return cohorts


def load_reference(datasets: Any, sheets: Any, store: "Store | None", labels: Any, read: dict[str, Any]) -> Reference:
    """Stored datasets by name (all of them by default), or files where each has a sample sheet."""
    datasets, tree = several(datasets), tree_of(store)
    if not several(sheets):
        if store is None:
            raise InputError("Sorted cells come from a store, or from --dataset FILE with --dataset-samples SHEET.")
        return store.dataset.reference([str(name) for name in datasets])
    names = named(datasets, [name_of(source) for source in datasets])
    loaded = {}
    for name, source, sheet in zip(
        names, datasets, one_each(sheets, len(names), "--dataset-samples", "datasets"), strict=True
    ):
        expression = as_cohort(source, samples=sheet, **read).expression
        loaded[name] = with_platform(label_samples(expression, tree, label_map_of(labels, tree)), None).by_gene()
    return Reference(loaded, tree)


def gene_names(basis: Basis, cohorts: Sequence[Cohort], read: dict[str, Any]) -> dict[str, str]:
    """Today's names for the matrix's genes, but for those that every cohort still has under the old one."""
    if read.get("exact_genes"):
        return {}
    renamed = load_gene_table(read.get("gene_table")).current_names(basis.values.index)
    indexes = [cohort.expression.values.index for cohort in cohorts]
    return {old: new for old, new in renamed.items() if not (indexes and all(old in index for index in indexes))}


def built(reference: Reference, builder: str, parameters: Mapping[str, Any], cell_types: Sequence[str] = ()) -> Basis:
    """A matrix for this evaluation only. Nothing is stored."""
    from cellbasis.registry.versions.steps import run_step

    step = Step(builder, cell_types=list(cell_types), parameters=dict(parameters))
    return run_step(step, None, reference.datasets, {}, reference.tree)[0]


def built_by_platform(
    reference: Reference, builder: str, parameters: Mapping[str, Any]
) -> tuple[dict[str, Basis], list[str]]:
    """A matrix from each platform's datasets alone, with notes on the platforms that give none."""
    platforms: dict[str, list[str]] = {}
    for name, data in reference.datasets.items():
        platforms.setdefault(data.platform or f"{name} (platform not known)", []).append(name)
    if len(platforms) < 2:
        raise InputError("--by-platform needs sorted datasets from two platforms or more. Add one with its --platform.")
    matrices, notes = {}, []
    for platform, names in platforms.items():
        own = replace(reference, datasets={name: reference.datasets[name] for name in names})
        try:
            matrices[f"{builder}, {platform}"] = built(own, builder, parameters)
        except InputError as error:
            notes.append(f"No matrix could be built from {platform} alone: {error}")
    return matrices, notes


def trimmed(basis: Basis, per_type: int | None, noise_filter: bool) -> Basis:
    """The matrix without its noisy genes, or with only each type's best markers, or both.

    Markers are in the builder's order where it left one. Otherwise a gene marks the type where it is highest, and
    ranks by its ratio to the next.
    """
    from cellbasis.registry.builders.abis.ranking import noisy_genes

    values, markers = basis.values, basis.markers
    if markers is None or not set(values.index) <= set(markers["gene"]):
        second, first = np.sort(values.to_numpy().clip(min=0) + 1, axis=1)[:, -2:].T
        order = np.argsort(second / first, kind="stable")
        markers = pd.DataFrame({"gene": values.index, "cell_type": values.idxmax(axis=1).to_numpy()}).iloc[order]
    if noise_filter:
        markers = markers[~markers["gene"].isin(noisy_genes(values))]
    if per_type is not None:
        markers = markers.groupby("cell_type").head(per_type)
    return replace(basis, values=values.loc[markers["gene"].unique()], markers=markers)

"""Turning what callers pass (paths, tables and stored names) into core types."""

import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, TypeAlias, Unpack

import pandas as pd

from cellbasis.api.verbs import Stored, StoreHandle
from cellbasis.core.basis import Basis, NamedBasis
from cellbasis.core.biology import SPECIES
from cellbasis.core.celltypes import CellTypeTree
from cellbasis.core.expression import Cohort, Expression
from cellbasis.core.keywords import Meaning
from cellbasis.core.messages import InputError, Note, NotFoundError, Option
from cellbasis.core.options import BUILT_INS, PUBLISHED, Unit
from cellbasis.ingest.options import ReadKeywords, ReadOptions, Source
from cellbasis.ingest.reading.expression import as_species, read_expression
from cellbasis.ingest.reading.gene_tables import load_gene_table
from cellbasis.ingest.reading.identifiers import are_features
from cellbasis.ingest.sheets.samples import attach_samples
from cellbasis.registry.versions.supplied import built_in_original, bulk_warning, original_among, supplied

Names: TypeAlias = str | Sequence[str]
CohortInput: TypeAlias = Stored | Source
"""A stored cohort's name, a file or a DataFrame."""
BasisSource: TypeAlias = Stored | Source | Basis
"""A REF such as `name`, `name@3` or `name@alias`, a file, a DataFrame of genes × cell types, or a `Basis`."""
LabelSource: TypeAlias = Source | Mapping[str, str | None]
"""A label map: a file or table with the columns `label` and `cell_type`, or a mapping. `-` sets a label aside."""
Reason: TypeAlias = Annotated[str, Meaning("Why, for the log.", "Reason, for the log")]
Ref: TypeAlias = Annotated[str, Meaning("A version: name, name@3 or name@alias.")]
RunId: TypeAlias = Annotated[int, Meaning("A run's id.")]

ANY_STUDY = re.compile(r"(?i)((gene|raw)[_-]?)?(expr|expression|counts?|tpm)\.")
UPLOAD_FOLDER = re.compile(r"[0-9a-f]{32}")
EXACT_GENES = "as typed"


def as_list(given: str | Iterable[str]) -> list[str]:
    """One name or several, each once."""
    return [given] if isinstance(given, str) else list(dict.fromkeys(given))


def to_list(given: object) -> list[Any]:
    """None, one input or a list of them, as a list."""
    if isinstance(given, list | tuple):
        return list(given)
    return [] if given is None else [given]


def unique_names(sources: Any, names: Sequence[str]) -> list[str]:
    """A mapping's keys, or else the usual names. Files that share one go by their paths, and tables are numbered."""
    if isinstance(sources, Mapping):
        return [str(name) for name in sources]
    unique = []
    for number, (source, name) in enumerate(zip(to_list(sources), names, strict=True), start=1):
        longer = str(source) if isinstance(source, str | os.PathLike) else f"{name} {number}"
        unique.append(name if names.count(name) == 1 else longer)
    return unique


def tree_of(store: StoreHandle | None) -> CellTypeTree:
    if store is None:
        return CellTypeTree.builtin()
    from cellbasis.registry.store import lab

    return store.database.look_up(lab.tree)


def label_map_of(labels: LabelSource | None, tree: CellTypeTree) -> dict[str, str | None] | None:
    from cellbasis.ingest.sheets.labels import read_label_map

    return None if labels is None else read_label_map(labels, tree)


def as_basis(source: BasisSource, store: StoreHandle | None = None) -> NamedBasis:
    if isinstance(source, Basis):
        return NamedBasis("matrix", None, source)
    if isinstance(source, str):
        name, at, _ = source.partition("@")
        if _is_name(source, name, basis_names(store)):
            if store:
                return stored_basis(source, store, in_use=True)
            if not at and (basis := supplied(name, CellTypeTree.builtin())):
                return NamedBasis(name, None, basis)
            raise NotFoundError(f"There is no basis file {source!r}, and no store to look that name up in.")
    return read_named_matrix(source, store)


def default_basis(expression: Expression, store: StoreHandle | None) -> NamedBasis:
    """The matrix for a table's species, which in a store is the promoted version of that name."""
    return as_basis(Stored(expression.species.matrix), store)


def matches_as_typed(named: NamedBasis | None) -> bool:
    """Whether a matrix's rows are probes or the like, which a table's rows can only match as they stand."""
    return named is not None and are_features(named.basis.values.index.astype(str).tolist())


def basis_warnings(named: NamedBasis, store: StoreHandle | None) -> tuple[str, ...]:
    """What a run should say of its matrix, such as that it is stale. These are facts with no cures, fit to store."""
    if store is None or named.version is None:
        return named.notes
    from cellbasis.registry.versions import staleness

    return store.database.look_up(staleness.warnings, named.ref)


def basis_names(store: StoreHandle | None) -> list[str]:
    """The names that a REF can start with: the built-in ones, those stored, and those that can be fetched."""
    if store is None:
        return [*BUILT_INS, *PUBLISHED]
    from cellbasis.registry.versions import versions

    return as_list([*BUILT_INS, *store.database.look_up(versions.names), *PUBLISHED])


def stored_basis(ref: str, store: StoreHandle, *, in_use: bool = False) -> NamedBasis:
    """With `in_use`, a retired matrix's bare name is refused. Its versions can still be named, as to repeat a paper."""
    from cellbasis.registry.versions import versions

    with store.database.read() as transaction:
        if in_use:
            versions.require_in_use(transaction, ref)
        return versions.load(transaction, ref)


def read_named_matrix(
    source: Source,
    store: StoreHandle | None,
    *,
    unit: Unit | None = None,
    protocol: str | None = None,
    target: Source | None = None,
    labels: LabelSource | None = None,
) -> NamedBasis:
    """A matrix from a zip file or a table. A table that is a copy of a matrix known here gets that matrix's weights."""
    name, tree = name_of(source), tree_of(store)
    is_described = protocol is not None or target is not None or labels is not None
    if isinstance(source, str | os.PathLike) and name.lower().endswith(".zip"):
        from cellbasis.registry.versions import matrix_file

        basis = matrix_file.read(Path(source))
        if is_described or unit not in (None, basis.unit):
            raise InputError(f"{name} states its own unit, protocol and cell types. Leave those options out.")
        return NamedBasis(name, None, basis)
    from cellbasis.ingest.fetch.published import recognise
    from cellbasis.ingest.reading.basis import read_basis
    from cellbasis.ingest.sheets.labels import match_columns

    basis = recognise(read_basis(source, unit=unit, protocol=protocol or "standard", target=target))
    basis = replace(basis, cell_types=match_columns(basis.values.columns, tree, label_map_of(labels, tree)))
    original = None if is_described else _original_of(basis.values, tree, store)
    if original is None or unit not in (None, original.basis.unit):
        return NamedBasis(name, None, basis, tuple(bulk_warning(name, basis)))
    template = "{file} has the values of {ref}, so it was given that matrix's weights, method and credits."
    return NamedBasis(name, None, original.basis, (Note("known_matrix", template, file=name, ref=original.ref),))


def _original_of(values: pd.DataFrame, tree: CellTypeTree, store: StoreHandle | None) -> NamedBasis | None:
    if store:
        from cellbasis.registry.versions import versions

        if original := original_among(store.database.look_up(versions.shaped_like, values), values):
            return original
    return built_in_original(values, tree)


def as_cohort(
    source: Source,
    store: StoreHandle | None = None,
    *,
    samples: Source | None = None,
    measured: Source | None = None,
    labels: LabelSource | None = None,
    **read: Unpack[ReadKeywords],
) -> Cohort:
    """A stored cohort, or one read now. A sheet or measurements given here join either kind."""
    options = ReadOptions(**read, samples=samples)
    if store and is_stored_cohort(source, store):
        cohort = _stored_cohort(str(source), store, options)
    elif isinstance(source, Stored):
        raise NotFoundError(f"{source!r} can only be a name in the store, and here a file is needed.")
    else:
        cohort = Cohort(read_expression(source, options))
    if measured is not None:
        from cellbasis.ingest.sheets.measured import read_measured

        tree, names = tree_of(store), cohort.expression.samples.index
        counts = read_measured(measured, names, tree, label_map_of(labels, tree))
        cohort = Cohort(replace(cohort.expression, notes=(*cohort.expression.notes, *counts.notes)), counts)
    return cohort


def is_stored_cohort(source: Source, store: StoreHandle | None) -> bool:
    if store is None or not isinstance(source, str):
        return False
    from cellbasis.registry.data import cohorts

    return _is_name(source, source, list(store.database.look_up(cohorts.listed)["name"]))


def _stored_cohort(name: str, store: StoreHandle, options: ReadOptions) -> Cohort:
    from cellbasis.registry.data import cohorts

    cohort = store.database.look_up(cohorts.load, name)
    options.refuse_reading(f"The cohort {name}")
    unit = cohort.expression.unit or options.unit
    if options.unit not in (None, unit):
        raise InputError(f"The cohort {name} is stored in {unit}. Leave out ", Option("unit"), ".")
    expression = replace(cohort.expression, unit=unit)
    if options.species:
        expression = as_species(expression, SPECIES[options.species])
    if options.samples is not None:
        expression = attach_samples(expression, options.samples)
    return replace(cohort, expression=expression)


def with_platform(expression: Expression, platform: str | None) -> Expression:
    """The platform as declared, else as the file names it, else as the sample sheet does."""
    in_sheet = "; ".join(sorted(expression.samples.get("platform", pd.Series()).dropna().unique()))
    return replace(expression, platform=platform or expression.platform or in_sheet or None)


def gene_table_hash(expression: Expression, options: ReadOptions) -> str:
    """What named the genes of a table that was read with these options."""
    if options.exact_genes:
        return EXACT_GENES
    return (load_gene_table(options.gene_table) or expression.species.genes).content_hash


def name_of(source: Source) -> str:
    """What to call an input in results and records. A name that any study's file might have gets its folder's too."""
    if not isinstance(source, str | os.PathLike):
        return "table"
    path = Path(source)
    is_named_folder = path.parent.name.strip(".") and not UPLOAD_FOLDER.fullmatch(path.parent.name)
    return f"{path.parent.name}/{path.name}" if is_named_folder and ANY_STUDY.match(path.name) else path.name


def _is_name(text: str, name: str, known: Collection[str]) -> bool:
    """Whether text means something in the store rather than a file. Text that is neither gets the likelier error."""
    if isinstance(text, Stored):
        return True
    if name not in known:
        return not (os.path.exists(text) or Path(text).suffix or os.sep in text)  # noqa: PTH110 (never raises)
    if Path(text).is_file():
        raise InputError(f"{text!r} is both a file and a name. Write ./{text} for the file, or move it away.")
    return True

"""The matrices, cohorts and sorted cells that an evaluation or a calibration works on."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any, TypeAlias

from cellbasis.api.inputs import (
    BasisSource,
    CohortInput,
    LabelSource,
    Names,
    as_basis,
    as_cohort,
    is_stored_cohort,
    label_map_of,
    name_of,
    to_list,
    tree_of,
    unique_names,
    with_platform,
)
from cellbasis.api.run_options import Threads
from cellbasis.api.verbs import Stored, StoreHandle
from cellbasis.core.basis import Basis, NamedBasis
from cellbasis.core.expression import Cohort, Reference
from cellbasis.core.keywords import Meaning, only
from cellbasis.core.messages import InputError, Message, Option
from cellbasis.core.recipe import Step
from cellbasis.deconv.settings import PROTOCOLS, current_gene_names
from cellbasis.deconv.solvers import METHODS
from cellbasis.ingest.options import ReadKeywords, Source
from cellbasis.ingest.reading.gene_tables import load_gene_table
from cellbasis.ingest.sheets.labels import label_samples, match_columns
from cellbasis.registry.builders import BUILDERS

CohortSource: TypeAlias = CohortInput | Cohort
CohortSources: TypeAlias = Annotated[
    CohortSource | Sequence[CohortSource] | Mapping[str, CohortSource], Meaning("Stored cohorts, or tables.")
]
BasisSources: TypeAlias = Annotated[
    BasisSource | Sequence[BasisSource] | Mapping[str, BasisSource] | None,
    Meaning("Versions, or matrices as tables. Default: the built-in matrix.", flag="--basis"),
]
Sources: TypeAlias = Source | Sequence[Source] | None
Relative: TypeAlias = Annotated[
    bool | None,
    Meaning(
        "Whether measurements are shares of the measured types only. Default: if they sum to 1.",
        flag="--relative/--absolute",
    ),
]


class SortedKeywords(ReadKeywords, total=False):
    """Where sorted cells come from, and what labels mean. The read options are for cohorts that are files."""

    datasets: Annotated[Stored | Sources, Meaning("Sorted cells, stored or as files. Default: all stored.")]
    dataset_samples: Annotated[Sources, Meaning("The sample sheet of each dataset that is a file.")]
    labels: Annotated[LabelSource | None, Meaning("A label map, for measured types and columns that are not known.")]


class GridKeywords(SortedKeywords, total=False):
    """An evaluation runs every matrix with every method and protocol on every cohort."""

    methods: Annotated[Names | None, Meaning("Default: each matrix's own.", choices=METHODS)]
    protocols: Annotated[
        Names | None, Meaning("standard and abis are with and without rescaling.", choices=tuple(PROTOCOLS))
    ]
    measured: Annotated[Sources, Meaning("Measured proportions, once or for each cohort.")]
    samples: Annotated[Sources, Meaning("A sample sheet, once or for each cohort.")]
    platforms: Annotated[Names | None, Meaning("The platform, once or for each cohort.")]
    builder: Annotated[
        str | None, Meaning("Also evaluate a matrix built now from the datasets.", choices=tuple(BUILDERS))
    ]
    by_platform: Annotated[bool, Meaning("Build one matrix from all platforms and one from each alone.", default=False)]
    parameters: Annotated[Mapping[str, object] | None, Meaning("The builder's settings.", flag="--set")]
    target: Annotated[Source | None, Meaning("Target quantiles for matrices that have none.")]
    adapt: Annotated[bool, Meaning("Let the weighted method adapt to each cohort.", default=False)]
    seed: Annotated[int, Meaning("The same seed gives the same intervals and p-values.", default=0)]
    threads: Threads


def load_matrix(source: BasisSource, store: StoreHandle | None, labels: LabelSource | None) -> NamedBasis:
    """The label map also places columns that the tree did not know, and for a file it overrules the tree."""
    named, tree = as_basis(source, store), tree_of(store)
    known = named.basis.cell_types
    mapped = match_columns(named.basis.values.columns, tree, label_map_of(labels, tree))
    map_wins = named.version is None and labels is not None
    return replace(named, basis=replace(named.basis, cell_types=known | mapped if map_wins else mapped | known))


def load_matrices(sources: BasisSources, store: StoreHandle | None, labels: LabelSource | None) -> dict[str, Basis]:
    loaded = [load_matrix(source, store, labels) for source in _inputs(sources)]
    names = unique_names(sources, [named.ref for named in loaded])
    return {name: named.basis for name, named in zip(names, loaded, strict=True)}


def load_cohort(
    source: CohortSource,
    store: StoreHandle | None,
    options: SortedKeywords,
    measured: Source | None = None,
    samples: Source | None = None,
) -> Cohort:
    """Read options are for files, so that files and stored cohorts in other units can stand side by side."""
    if isinstance(source, Cohort):
        return source
    read = {} if is_stored_cohort(source, store) else only(ReadKeywords, options)
    return as_cohort(source, store, measured=measured, samples=samples, labels=options.get("labels"), **read)


def load_cohorts(sources: CohortSources, store: StoreHandle | None, options: GridKeywords) -> dict[str, Cohort]:
    given = _inputs(sources)
    names = unique_names(sources, [name_of(source) for source in given])
    attached = [_one_each(options, option, len(given), "cohorts") for option in ("measured", "samples", "platforms")]
    cohorts = {}
    for name, source, measured, sheet, platform in zip(names, given, *attached, strict=True):
        cohort = load_cohort(source, store, options, measured, sheet)
        cohorts[name] = replace(cohort, expression=with_platform(cohort.expression, platform))
    return cohorts


def load_reference(store: StoreHandle | None, options: SortedKeywords, read: ReadKeywords | None = None) -> Reference:
    """Stored datasets by name (all of them by default), or files where each has a sample sheet."""
    datasets, tree = to_list(options.get("datasets")), tree_of(store)
    if not to_list(options.get("dataset_samples")):
        if store is None:
            raise InputError(
                "There is no store to take sorted cells from. Give their files with ",
                Option("datasets"),
                " and their sheets with ",
                Option("dataset_samples"),
                ".",
            )
        from cellbasis.api.data.datasets import Datasets

        return Datasets(store).reference([str(name) for name in datasets])
    names = unique_names(datasets, [name_of(source) for source in datasets])
    sheets = _one_each(options, "dataset_samples", len(names), "datasets")
    label_map, loaded = label_map_of(options.get("labels"), tree), {}
    for name, source, sheet in zip(names, datasets, sheets, strict=True):
        expression = as_cohort(source, samples=sheet, **(read or {})).expression
        loaded[name] = with_platform(label_samples(expression, tree, label_map), None).by_gene()
    return Reference(loaded, tree)


def gene_names(basis: Basis, cohorts: Sequence[Cohort], read: ReadKeywords) -> dict[str, str]:
    if read.get("exact_genes"):
        return {}
    return current_gene_names(basis, [cohort.expression for cohort in cohorts], load_gene_table(read.get("gene_table")))


def built(reference: Reference, builder: str, parameters: Mapping[str, object]) -> Basis:
    """A matrix for this evaluation only. Nothing is stored."""
    from cellbasis.registry.versions.steps import run_step

    return run_step(Step(builder, parameters=dict(parameters)), None, reference.datasets, {}, reference.tree)[0]


def built_by_platform(
    reference: Reference, builder: str, parameters: Mapping[str, object]
) -> tuple[dict[str, Basis], list[str]]:
    """A matrix from each platform's datasets alone, with notes on the platforms that give none."""
    platforms: dict[str, list[str]] = {}
    for name, data in reference.datasets.items():
        platforms.setdefault(data.platform or f"{name} (platform not known)", []).append(name)
    if len(platforms) < 2:
        raise InputError(Option("by_platform"), " needs sorted datasets from two platforms or more. Add another.")
    matrices: dict[str, Basis] = {}
    notes: list[str] = []
    for platform, names in platforms.items():
        alone = replace(reference, datasets={name: reference.datasets[name] for name in names})
        try:
            matrices[f"{builder}, {platform}"] = built(alone, builder, parameters)
        except InputError as error:
            notes.append(Message(f"No matrix could be built from {platform} alone. ", error.message))
    return matrices, notes


def _inputs(sources: object) -> list[Any]:
    return list(sources.values()) if isinstance(sources, Mapping) else to_list(sources)


def _one_each(options: Mapping[str, object], option: str, count: int, of: str) -> list[Any]:
    """An option that is given once for all inputs, or once for each in their order."""
    values = to_list(options.get(option)) or [None]
    if len(values) not in (1, count):
        raise InputError(
            Option(option), f" is given {len(values)} times for {count} {of}. Give it once, or once for each."
        )
    return values if len(values) == count else values * count

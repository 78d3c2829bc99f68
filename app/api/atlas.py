"""`cellbasis.atlas`: Monaco's transcriptome analyses on stored sorted datasets.

Each function takes the store and the datasets (all, if none is named), and gives `Findings`, whose `table` is the main
one. `level` reports broader groups of the tree, and `cell_types` keeps only those types, merging their subsets.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, get_args

from cellbasis.analysis.atlas import changes, enrichment
from cellbasis.analysis.atlas.compare import compare_pools
from cellbasis.analysis.atlas.composition import mrna_composition
from cellbasis.analysis.atlas.housekeeping import find_housekeeping
from cellbasis.analysis.atlas.markers import find_markers
from cellbasis.analysis.atlas.modules import coexpression_modules, marker_modules
from cellbasis.analysis.atlas.options import OwnSets
from cellbasis.analysis.atlas.pool import Pool, pool_samples
from cellbasis.analysis.atlas.samplemap import sample_map
from cellbasis.analysis.atlas.tree import cell_type_tree
from cellbasis.analysis.atlas.tree import newick as newick
from cellbasis.api.inputs import as_cohort, as_list
from cellbasis.api.vocabulary import known_types
from cellbasis.core.errors import InputError, listing
from cellbasis.core.options import Level
from cellbasis.core.records import Findings
from cellbasis.core.reference import Reference
from cellbasis.ingest.options import Source
from cellbasis.ingest.reading.gene_sets import GeneListSource, GeneSetSource, read_gene_lists, read_gmt

if TYPE_CHECKING:
    from cellbasis.api.store import Store

Names = str | Sequence[str]

MOST_COMPARISONS = 4


def markers(
    store: "Store", datasets: Names = (), *, level: Level | None = None, cell_types: Names = (), **options: Any
) -> Findings:
    """Each type's markers by limma-voom. Options: `scale` (`tpm` or `tpm_tmm`), `min_log2_fold_change`, `max_q`."""
    return find_markers(_load(store, datasets, level, cell_types), **options)


def modules(
    store: "Store", datasets: Names = (), *, level: Level | None = None, cell_types: Names = (), **options: Any
) -> Findings:
    """Modules of marker genes. Options: `min_log2_fold_change`, `max_q`, `min_size`, `deep_split`."""
    return marker_modules(_load(store, datasets, level, cell_types), **options)


def coexpression(
    store: "Store", datasets: Names = (), *, level: Level | None = None, cell_types: Names = (), **options: Any
) -> Findings:
    """Modules of co-expressed genes, with each gene's connectivity. Options: `power`, `min_size`, `deep_split`."""
    return coexpression_modules(_load(store, datasets, level, cell_types), progress=store.progress, **options)


def housekeeping(store: "Store", datasets: Names = (), *, cell_types: Names = (), **options: Any) -> Findings:
    """Genes that are high and steady in every type. Options: `min_mean`, `max_sd`."""
    return find_housekeeping(_load(store, datasets, None, cell_types), **options)


def composition(
    store: "Store", datasets: Names = (), *, level: Level | None = None, cell_types: Names = (), **options: Any
) -> Findings:
    """How many genes make 80% of each type's mRNA. Option: `share`."""
    return mrna_composition(_load(store, datasets, level, cell_types), **options)


def map(
    store: "Store", datasets: Names = (), *, level: Level | None = None, cell_types: Names = (), **options: Any
) -> Findings:
    """The samples by PCA, t-SNE and hierarchical clustering. Options: `perplexity`, `seed`."""
    return sample_map(_load(store, datasets, level, cell_types), **options)


def tree(
    store: "Store",
    datasets: Names = (),
    *,
    level: Level | None = None,
    cell_types: Names = (),
    root: str | None = None,
    **options: Any,
) -> Findings:
    """The neighbour-joining tree of the types; `newick(findings.table)` exports it. Options: `bootstraps`, `seed`."""
    pool = _load(store, datasets, level, cell_types)
    root = known_types([root], pool.tree)[0] if root else None
    return cell_type_tree(pool, root=root, progress=store.progress, **options)


def compare(store: "Store", datasets: Names = (), *, level: Level | None = None, **options: Any) -> Findings:
    """Two datasets' types against each other, by correlation and by shared markers. Option: `genes`."""
    names = as_list(datasets) or list(store.dataset.samples()["dataset"].unique())
    if len(names) != 2:
        raise InputError(f"Name two datasets to compare, each with --dataset. Given: {listing(names) or 'none'}.")
    # One at a time, so that samples which both hold stay in both.
    first, second = (_load(store, name, level, ()) for name in names)
    return compare_pools(first, second, **options)


def enrich(
    store: "Store | None",
    datasets: Names = (),
    *,
    gmt: GeneSetSource | None = None,
    genes: GeneListSource | None = None,
    cohort: "Source | None" = None,
    group: str | None = None,
    baseline: str | None = None,
    paired_by: str | None = None,
    sets: OwnSets = "modules",
    background: GeneListSource | None = None,
    level: Level | None = None,
    cell_types: Names = (),
    min_set_size: int = 5,
    max_q: float = 0.05,
    **read: Any,
) -> Findings:
    """Hypergeometric tests of lists against sets. The atlas's own `sets` stand in for whichever side is not given.

    Args:
        store: May be None when both sides are given.
        gmt: The sets: a GMT file, or genes by name.
        genes: The lists: a file, a table with a `gene` column, or genes by name.
        cohort: Or take the lists from a bulk cohort: its genes that differ between each value of the sample column
            `group` and `baseline`, within each value of `paired_by`. `samples` and the read options apply to it.
        background: Only these genes could have been listed.
    """
    if genes is not None and cohort is not None:
        raise InputError("Give --genes or --cohort, not both.")
    if gmt is None and genes is None and cohort is None:
        raise InputError(
            "Say what to test: --gmt for the modules' functions, or --genes or --cohort to test against them."
        )
    if (cohort is None) != (group is None):
        raise InputError("--cohort and --group go together: the samples, and the sheet's column that divides them.")
    known = None if gmt is None else read_gmt(gmt)
    lists = None if genes is None else read_gene_lists(genes)
    bounds = [_members(found) for found in (known, background is not None and read_gene_lists(background)) if found]
    tables, notes = {}, []
    if cohort is not None and group is not None:
        tests = changes.changed_genes(as_cohort(cohort, store, **read).expression, group, baseline, paired_by)
        tables["changed_genes"] = changed = tests[tests["q"] < changes.MAX_Q].reset_index(drop=True)
        lists = changes.changed_sets(changed)
        bounds.append(set(tests["gene"]))
        notes.append(f"{changed['gene'].nunique():,} of {len(bounds[-1]):,} genes changed at q < {changes.MAX_Q}.")
    if lists is None or known is None or datasets:
        if store is None:
            raise InputError(
                "Modules come from stored datasets, and there is no store. Make one with `cellbasis init`."
            )
        pool = _load(store, datasets, level, cell_types)
        bounds.append(set(pool.genes))
        notes += pool.notes
        lists = _own_sets(store, pool, sets) if lists is None else lists
        known = _own_sets(store, pool, sets) if known is None else known
    universe = set.intersection(*bounds)
    if cohort is not None:  # that nothing relevant changed is a finding, not a fault
        lists = {name: own for name, own in lists.items() if universe.intersection(own)}
    found = enrichment.enrichment(lists, known, universe, min_set_size=min_set_size, max_q=max_q)
    return Findings(found.kind, found.tables | tables, (*notes, *found.notes))


def survey(
    store: "Store",
    datasets: Names = (),
    *,
    level: Level | None = None,
    cell_types: Names = (),
    gmt: GeneSetSource | None = None,
) -> list[Findings]:
    """Every analysis under its defaults. One that the data cannot support has no tables, and the reason as its note."""
    known = None if gmt is None else read_gmt(gmt)
    reference = store.dataset.reference(datasets)
    pool = _pool(reference, level, cell_types)
    found = [
        _attempt("map", partial(sample_map, pool)),
        _attempt("tree", partial(cell_type_tree, pool, progress=store.progress)),
        _attempt("markers", partial(find_markers, pool)),
        _attempt("housekeeping", partial(find_housekeeping, pool)),
        _attempt("composition", partial(mrna_composition, pool)),
        of_markers := _attempt("modules", partial(marker_modules, pool)),
        of_network := _attempt("coexpression", partial(coexpression_modules, pool, progress=store.progress)),
    ]

    def enriched() -> Findings:
        if known is None:
            raise InputError("Give gene sets with --gmt.")
        lists = {
            name: genes
            for own in (of_markers, of_network)
            if own.tables
            for name, genes in enrichment.module_sets(own).items()
        }
        if not lists:
            raise InputError("There are no modules to test.")
        return enrichment.enrichment(lists, known, _members(known) & set(pool.genes))

    def compared(*names: str) -> Findings:
        if len(names) < 2:
            raise InputError("There is only one dataset.")
        first, second = (_pool(replace(reference, datasets={n: reference.datasets[n]}), level, ()) for n in names)
        return compare_pools(first, second)

    found.append(_attempt("enrich", enriched))
    broadest, *others = sorted(reference.datasets, key=lambda n: -reference.datasets[n].samples["cell_type"].nunique())
    pairs = [[broadest, other] for other in others[:MOST_COMPARISONS]]
    found += [_attempt("compare", partial(compared, *pair)) for pair in pairs or [[broadest]]]
    # What holds for the whole pool is said once.
    return [
        found[0],
        *(replace(own, notes=tuple(n for n in own.notes if n not in found[0].notes)) for own in found[1:]),
    ]


def report(store: "Store", datasets: Names = (), **options: Any) -> str:
    """`survey` as one self-contained HTML page."""
    from cellbasis.report.atlas_captions import CAPTIONS, FIGURE_DATA
    from cellbasis.report.html import findings_report

    named = listing(as_list(datasets), 4) or "all sorted datasets"
    found = survey(store, datasets, **options)
    return findings_report(f"Atlas of {named}", found, captions=CAPTIONS, hidden=FIGURE_DATA)


def _load(store: "Store", datasets: Names, level: Level | None, cell_types: Names) -> Pool:
    return _pool(store.dataset.reference(datasets), level, cell_types)


def _pool(reference: Reference, level: Level | None, cell_types: Names) -> Pool:
    return pool_samples(reference, known_types(as_list(cell_types), reference.tree)).at_level(level)


def _own_sets(store: "Store", pool: Pool, sets: OwnSets) -> dict[str, list[str]]:
    if sets not in get_args(OwnSets):
        raise InputError(f"There are no sets {sets!r}. Choose from {listing(get_args(OwnSets))}.")
    if sets == "markers":
        found = enrichment.gene_sets(find_markers(pool, scale="tpm_tmm").table, "cell_type")
    else:
        own = marker_modules(pool) if sets == "modules" else coexpression_modules(pool, progress=store.progress)
        found = enrichment.module_sets(own)
    if not found:
        raise InputError(f"These datasets give no {sets} to test. Add samples, or choose other --sets.")
    return found


def _members(sets: dict[str, list[str]]) -> set[str]:
    return set[str]().union(*sets.values())


def _attempt(name: str, analysis: Callable[[], Findings]) -> Findings:
    try:
        return analysis()
    except InputError as error:
        return Findings(f"atlas-{name}", {}, (f"Not run. {error}",))

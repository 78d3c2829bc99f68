"""`cellbasis.atlas`: Monaco's transcriptome analyses on stored sorted datasets."""

from collections.abc import Callable
from typing import Annotated, Any, TypedDict, Unpack

from cellbasis.analysis.atlas import enrichment
from cellbasis.analysis.atlas.abundant import find_housekeeping, mrna_composition
from cellbasis.analysis.atlas.compare import compare_pools
from cellbasis.analysis.atlas.differential import MAX_Q, Scale, changed_genes, find_markers
from cellbasis.analysis.atlas.modules import coexpression_modules, marker_modules
from cellbasis.analysis.atlas.pool import Pool, pool_samples
from cellbasis.analysis.atlas.samplemap import sample_map
from cellbasis.analysis.atlas.survey import AtlasSets, atlas_sets, members, survey_reference
from cellbasis.analysis.atlas.tree import cell_type_tree, newick
from cellbasis.api.inputs import CohortInput, Names, as_cohort, as_list, tree_of
from cellbasis.api.store import Store
from cellbasis.api.verbs import verb
from cellbasis.core.keywords import Meaning, spelt_out
from cellbasis.core.messages import InputError, Message, Note, Option, Verb, listing
from cellbasis.core.options import Level
from cellbasis.core.records import Findings
from cellbasis.deconv.settings import whole_number
from cellbasis.ingest.options import ReadKeywords, Source
from cellbasis.ingest.reading.gene_sets import GeneListSource, GeneSetSource, read_gene_lists, read_gmt
from cellbasis.ingest.sheets.labels import known_types

__all__ = [
    "coexpression",
    "compare",
    "composition",
    "enrich",
    "housekeeping",
    "map",
    "markers",
    "modules",
    "newick",
    "report",
    "survey",
    "tree",
]

Datasets = Annotated[Names, Meaning("Stored datasets. Default: all.")]
Grouping = Annotated[Level | None, Meaning("Group cell types at this level of the tree. Default: as labelled.")]
CellTypes = Annotated[Names, Meaning("Only these types, with their subsets merged.", default=())]
Seed = Annotated[int, Meaning("The same seed gives the same result.", default=0)]
MAX_SEED = 2**32 - 1
FOLD_CHANGE = "A marker's log2 fold change is above this."
HIGHEST_Q = "The highest false discovery rate."


class PoolKeywords(TypedDict, total=False):
    level: Grouping
    cell_types: CellTypes


class MarkerKeywords(PoolKeywords, total=False):
    scale: Annotated[Scale, Meaning("Test TPM, or TPM scaled by TMM.", "Scale", "tpm")]
    min_log2_fold_change: Annotated[float, Meaning(FOLD_CHANGE, "Fold change", 2.0)]
    max_q: Annotated[float, Meaning(HIGHEST_Q, "False discovery rate", 0.05)]


class CutKeywords(PoolKeywords, total=False):
    min_size: Annotated[int, Meaning("The fewest genes in a module.", "Smallest module", 20)]
    deep_split: Annotated[int, Meaning("From 0 to 4; higher gives more and smaller modules.", "Splitting", 1)]


class ModuleKeywords(CutKeywords, total=False):
    min_log2_fold_change: Annotated[float, Meaning(FOLD_CHANGE, "Fold change", 4.0)]
    max_q: Annotated[float, Meaning(HIGHEST_Q, "False discovery rate", 0.005)]


class NetworkKeywords(CutKeywords, total=False):
    power: Annotated[int, Meaning("Correlations are raised to this power.", "Power", 6)]


class HousekeepingKeywords(TypedDict, total=False):
    cell_types: CellTypes
    min_mean: Annotated[float, Meaning("The mean of log2(TPM_TMM + 1) is above this.", "Lowest mean", 5.0)]
    max_sd: Annotated[float, Meaning("Its standard deviation is below this.", "Highest spread", 1.0)]


class CompositionKeywords(PoolKeywords, total=False):
    share: Annotated[float, Meaning("The fraction of mRNA to account for.", default=0.8)]


class MapKeywords(PoolKeywords, total=False):
    perplexity: Annotated[float | None, Meaning("For t-SNE. Default: 30, or less for few samples.")]
    seed: Seed


class TreeKeywords(PoolKeywords, total=False):
    root: Annotated[str | None, Meaning("A cell type. Default: a progenitor, else the midpoint.")]
    bootstraps: Annotated[int, Meaning("How many trees of resampled genes give the support.", default=100)]
    seed: Seed


class SurveyKeywords(PoolKeywords, total=False):
    gmt: Annotated[
        GeneSetSource | None, Meaning("Gene sets to test the modules against: a GMT file, or genes by name.")
    ]


@verb("atlas markers")
def markers(store: Store, datasets: Datasets = (), **options: Unpack[MarkerKeywords]) -> Findings:
    """Find each cell type's markers by limma-voom.

    Returns:
        Findings whose table has `gene`, `cell_type`, `log2_fold_change` and `q`.

    Example:
        >>> cellbasis.atlas.markers(store, "linsley", max_q=0.01)
    """
    return _analysed(find_markers, store, datasets, **options)


@verb("atlas modules")
def modules(store: Store, datasets: Datasets = (), **options: Unpack[ModuleKeywords]) -> Findings:
    """Cluster the strongest markers into modules.

    Returns:
        Findings whose table has each marker's `module`.

    Example:
        >>> cellbasis.atlas.modules(store, "linsley")
    """
    return _analysed(marker_modules, store, datasets, **options)


@verb("atlas coexpression")
def coexpression(store: Store, datasets: Datasets = (), **options: Unpack[NetworkKeywords]) -> Findings:
    """Find modules of co-expressed genes.

    Returns:
        Findings whose table has each gene's `module`, `connectivity` and `module_connectivity`.

    Example:
        >>> cellbasis.atlas.coexpression(store, "linsley")
    """
    return _analysed(coexpression_modules, store, datasets, progress=store.progress, **options)


@verb("atlas housekeeping")
def housekeeping(store: Store, datasets: Datasets = (), **options: Unpack[HousekeepingKeywords]) -> Findings:
    """List the genes that are high and steady in every cell type.

    Returns:
        Findings whose table has `gene`, `mean` and `sd`.

    Example:
        >>> cellbasis.atlas.housekeeping(store, "linsley")
    """
    return _analysed(find_housekeeping, store, datasets, **options)


@verb("atlas composition")
def composition(store: Store, datasets: Datasets = (), **options: Unpack[CompositionKeywords]) -> Findings:
    """Count the genes that make most of each cell type's mRNA.

    Returns:
        Findings whose table has each type's number of `genes`.

    Example:
        >>> cellbasis.atlas.composition(store, "linsley")
    """
    return _analysed(mrna_composition, store, datasets, **options)


@verb("atlas map")
def map(store: Store, datasets: Datasets = (), **options: Unpack[MapKeywords]) -> Findings:
    """Place the samples by PCA, t-SNE and hierarchical clustering.

    Returns:
        Findings whose table has each sample's components, t-SNE position and place in the dendrogram.

    Example:
        >>> cellbasis.atlas.map(store, "linsley")
    """
    return _analysed(sample_map, store, datasets, progress=store.progress, **options)


@verb("atlas tree")
def tree(store: Store, datasets: Datasets = (), **options: Unpack[TreeKeywords]) -> Findings:
    """Join the cell types into a neighbour-joining tree.

    Returns:
        Findings with a row per branch. `cellbasis.atlas.newick(findings.table)` exports them.

    Example:
        >>> cellbasis.atlas.tree(store, "linsley")
    """
    options["root"] = known_types([root], tree_of(store))[0] if (root := options.get("root")) else None
    return _analysed(cell_type_tree, store, datasets, progress=store.progress, **options)


@verb("atlas compare")
def compare(store: Store, datasets: Datasets = (), *, level: Grouping = None, genes: int = 1000) -> Findings:
    """Compare two datasets' cell types, by correlation and by shared markers.

    Args:
        genes: How many of the most variable genes to correlate.

    Returns:
        Findings whose table has `spearman` for each pair of types.

    Example:
        >>> cellbasis.atlas.compare(store, ["linsley", "corces"])
    """
    names = as_list(datasets) or list(store.dataset.samples()["dataset"].unique())
    if len(names) != 2:
        raise InputError(
            "Name two datasets to compare, with ", Option("datasets"), f". Given: {listing(names) or 'none'}."
        )
    # One at a time, so that samples which both hold stay in both.
    first, second = (_pool(store, name, level, ()) for name in names)
    return compare_pools(first, second, genes=genes)


@verb("atlas enrich")
def enrich(
    store: Store | None,
    datasets: Datasets = (),
    *,
    gmt: GeneSetSource | None = None,
    genes: GeneListSource | None = None,
    cohort: CohortInput | None = None,
    samples: Source | None = None,
    group: str | None = None,
    baseline: str | None = None,
    paired_by: str | None = None,
    sets: AtlasSets = "modules",
    background: GeneListSource | None = None,
    level: Grouping = None,
    cell_types: CellTypes = (),
    min_set_size: int = 5,
    max_q: float = 0.05,
    **read: Unpack[ReadKeywords],
) -> Findings:
    """Test gene lists or modules for enrichment. The atlas's own `sets` stand in for whichever side is not given.

    Args:
        store: May be None when both sides are given.
        datasets: Stored datasets that give the atlas's sets and the background. Default: all.
        gmt: The sets, as a GMT file or by name.
        genes: The lists: a file, a table with a `gene` column, or genes by name.
        cohort: Or take the lists from a bulk cohort: its genes that differ between groups.
        samples: The cohort's sample sheet.
        group: The sheet's column that divides the cohort.
        baseline: The group to compare with. Default: the first.
        paired_by: Compare within each value of this column.
        sets: Which of the atlas's gene sets to use.
        background: Only these genes could have been listed.
        min_set_size: Smaller sets are not tested.
        max_q: The highest false discovery rate.

    Returns:
        Findings whose table has each list's enriched sets (hypergeometric), with `overlap`, `p`, `q` and `genes`.

    Example:
        >>> cellbasis.atlas.enrich(None, genes="markers.tsv", gmt="reactome.gmt")
    """
    either = Message(Option("genes"), " or ", Option("cohort"))
    if genes is not None and cohort is not None:
        raise InputError("Give ", either, ", not both.")
    if gmt is None and genes is None and cohort is None:
        raise InputError(
            "Say what to test: ", Option("gmt"), " for the modules' functions, or ", either, " to test against them."
        )
    if (cohort is None) != (group is None):
        raise InputError(
            Option("cohort"),
            " and ",
            Option("group"),
            " go together: the samples, and the sheet's column that divides them.",
        )
    known = None if gmt is None else read_gmt(gmt)
    lists = None if genes is None else read_gene_lists(genes)
    candidates = None if background is None else read_gene_lists(background)
    bounds = [members(found) for found in (known, candidates) if found]
    tables, notes = {}, list[str]()
    if cohort is not None and group is not None:
        tests = changed_genes(as_cohort(cohort, store, samples=samples, **read).expression, group, baseline, paired_by)
        tables["changed_genes"] = changed = tests[tests["q"] < MAX_Q].reset_index(drop=True)
        lists = enrichment.changed_sets(changed)
        bounds.append(set(tests["gene"]))
        text = "{changed:,} of {genes:,} genes changed at q < {q}."
        notes.append(Note("changed_genes", text, changed=changed["gene"].nunique(), genes=len(bounds[-1]), q=MAX_Q))
    if lists is None or known is None or datasets:
        if store is None:
            raise InputError(
                "Modules come from stored datasets, and there is no store. Make one with ", Verb("init"), "."
            )
        pool = _pool(store, datasets, level, cell_types)
        bounds.append(set(pool.genes))
        notes += pool.notes
        lists = atlas_sets(pool, sets, store.progress) if lists is None else lists
        known = atlas_sets(pool, sets, store.progress) if known is None else known
    universe = set.intersection(*bounds)
    if cohort is not None:  # that nothing relevant changed is a finding, not a fault
        lists = {name: listed for name, listed in lists.items() if universe.intersection(listed)}
    found = enrichment.enrichment(lists, known, universe, min_set_size=min_set_size, max_q=max_q)
    return Findings(found.kind, found.tables | tables, (*notes, *found.notes))


@spelt_out
def survey(store: Store, datasets: Datasets = (), **options: Unpack[SurveyKeywords]) -> list[Findings]:
    """Run every analysis under its defaults.

    Returns:
        The findings of each. One that the data cannot support has no tables, and the reason as its note.

    Example:
        >>> cellbasis.atlas.survey(store, "linsley")
    """
    known = None if (gmt := options.get("gmt")) is None else read_gmt(gmt)
    reference = store.dataset.reference(datasets)
    wanted = known_types(as_list(options.get("cell_types", ())), reference.tree)
    return survey_reference(reference, options.get("level"), wanted, known, store.progress)


@verb("atlas report")
def report(store: Store, datasets: Datasets = (), **options: Unpack[SurveyKeywords]) -> str:
    """Join every analysis in one page.

    Returns:
        HTML that needs no other file.

    Example:
        >>> cellbasis.atlas.report(store, "linsley")
    """
    from cellbasis.report.html import findings_report

    named = listing(as_list(datasets), 4) or "all sorted datasets"
    return findings_report(f"Atlas of {named}", survey(store, datasets, **options))


def _analysed(analysis: Callable[..., Findings], store: Store, datasets: Names, **options: Any) -> Findings:
    if "seed" in options:
        options["seed"] = whole_number("seed", options["seed"], 0, MAX_SEED)
    return analysis(_pool(store, datasets, options.pop("level", None), options.pop("cell_types", ())), **options)


def _pool(store: Store, datasets: Names, level: Level | None, cell_types: Names) -> Pool:
    reference = store.dataset.reference(datasets)
    return pool_samples(reference, known_types(as_list(cell_types), reference.tree)).at_level(level)

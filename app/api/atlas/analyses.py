"""The verbs that each run one analysis of sorted datasets."""

from typing import Unpack

from cellbasis.analysis.atlas.compare import compare_pools
from cellbasis.analysis.atlas.composition import mrna_composition
from cellbasis.analysis.atlas.housekeeping import find_housekeeping
from cellbasis.analysis.atlas.markers import find_markers
from cellbasis.analysis.atlas.modules import coexpression_modules, marker_modules
from cellbasis.analysis.atlas.options import (
    HousekeepingKeywords,
    MarkerKeywords,
    ModuleKeywords,
    NetworkKeywords,
)
from cellbasis.analysis.atlas.samplemap import sample_map
from cellbasis.analysis.atlas.tree import cell_type_tree
from cellbasis.api.atlas.pools import Names, load_pool
from cellbasis.api.inputs import as_list
from cellbasis.api.store import Store
from cellbasis.api.vocabulary import known_types
from cellbasis.core.errors import InputError, listing
from cellbasis.core.keywords import spelt_out
from cellbasis.core.messages import Option
from cellbasis.core.options import Level
from cellbasis.core.records import Findings


@spelt_out
def markers(
    store: Store,
    datasets: Names = (),
    *,
    level: Level | None = None,
    cell_types: Names = (),
    **options: Unpack[MarkerKeywords],
) -> Findings:
    """Find each cell type's markers by limma-voom.

    Args:
        store: The lab's store.
        datasets: Stored datasets. Default: all.
        level: Group cell types at this level of the tree. Default: as labelled.
        cell_types: Only these types, with their subsets merged.

    Returns:
        Findings whose table has `gene`, `cell_type`, `log2_fold_change` and `q`.

    Example:
        >>> cellbasis.atlas.markers(store, "linsley", max_q=0.01)
    """
    return find_markers(load_pool(store, datasets, level, cell_types), **options)


@spelt_out
def modules(
    store: Store,
    datasets: Names = (),
    *,
    level: Level | None = None,
    cell_types: Names = (),
    **options: Unpack[ModuleKeywords],
) -> Findings:
    """Cluster the strongest markers into modules.

    Args:
        store: The lab's store.
        datasets: Stored datasets. Default: all.
        level: Group cell types at this level of the tree. Default: as labelled.
        cell_types: Only these types, with their subsets merged.

    Returns:
        Findings whose table has each marker's `module`.

    Example:
        >>> cellbasis.atlas.modules(store, "linsley")
    """
    return marker_modules(load_pool(store, datasets, level, cell_types), **options)


@spelt_out
def coexpression(
    store: Store,
    datasets: Names = (),
    *,
    level: Level | None = None,
    cell_types: Names = (),
    **options: Unpack[NetworkKeywords],
) -> Findings:
    """Find modules of co-expressed genes.

    Args:
        store: The lab's store.
        datasets: Stored datasets. Default: all.
        level: Group cell types at this level of the tree. Default: as labelled.
        cell_types: Only these types, with their subsets merged.

    Returns:
        Findings whose table has each gene's `module`, `connectivity` and `module_connectivity`.

    Example:
        >>> cellbasis.atlas.coexpression(store, "linsley")
    """
    return coexpression_modules(load_pool(store, datasets, level, cell_types), progress=store.progress, **options)


@spelt_out
def housekeeping(
    store: Store, datasets: Names = (), *, cell_types: Names = (), **options: Unpack[HousekeepingKeywords]
) -> Findings:
    """List the genes that are high and steady in every cell type.

    Args:
        store: The lab's store.
        datasets: Stored datasets. Default: all.
        cell_types: Only these types, with their subsets merged.

    Returns:
        Findings whose table has `gene`, `mean` and `sd`.

    Example:
        >>> cellbasis.atlas.housekeeping(store, "linsley")
    """
    return find_housekeeping(load_pool(store, datasets, None, cell_types), **options)


def composition(
    store: Store, datasets: Names = (), *, level: Level | None = None, cell_types: Names = (), share: float = 0.8
) -> Findings:
    """Count the genes that make most of each cell type's mRNA.

    Args:
        store: The lab's store.
        datasets: Stored datasets. Default: all.
        level: Group cell types at this level of the tree. Default: as labelled.
        cell_types: Only these types, with their subsets merged.
        share: The fraction of mRNA to account for.

    Returns:
        Findings whose table has each type's number of `genes`.

    Example:
        >>> cellbasis.atlas.composition(store, "linsley")
    """
    return mrna_composition(load_pool(store, datasets, level, cell_types), share=share)


def map(
    store: Store,
    datasets: Names = (),
    *,
    level: Level | None = None,
    cell_types: Names = (),
    perplexity: float | None = None,
    seed: int = 0,
) -> Findings:
    """Place the samples by PCA, t-SNE and hierarchical clustering.

    Args:
        store: The lab's store.
        datasets: Stored datasets. Default: all.
        level: Group cell types at this level of the tree. Default: as labelled.
        cell_types: Only these types, with their subsets merged.
        perplexity: For t-SNE. Default: 30, or less for few samples.
        seed: The same seed gives the same result.

    Returns:
        Findings whose table has each sample's components, t-SNE position and place in the dendrogram.

    Example:
        >>> cellbasis.atlas.map(store, "linsley")
    """
    return sample_map(load_pool(store, datasets, level, cell_types), perplexity=perplexity, seed=seed)


def tree(
    store: Store,
    datasets: Names = (),
    *,
    level: Level | None = None,
    cell_types: Names = (),
    root: str | None = None,
    bootstraps: int = 100,
    seed: int = 0,
) -> Findings:
    """Join the cell types into a neighbour-joining tree.

    Args:
        store: The lab's store.
        datasets: Stored datasets. Default: all.
        level: Group cell types at this level of the tree. Default: as labelled.
        cell_types: Only these types, with their subsets merged.
        root: A cell type. Default: a progenitor, else the midpoint.
        bootstraps: How many trees of resampled genes give the support.
        seed: The same seed gives the same result.

    Returns:
        Findings with a row per branch. `cellbasis.atlas.newick(findings.table)` exports them.

    Example:
        >>> cellbasis.atlas.tree(store, "linsley")
    """
    pool = load_pool(store, datasets, level, cell_types)
    root = known_types([root], pool.tree)[0] if root else None
    return cell_type_tree(pool, root=root, bootstraps=bootstraps, seed=seed, progress=store.progress)


def compare(store: Store, datasets: Names = (), *, level: Level | None = None, genes: int = 1000) -> Findings:
    """Compare two datasets' cell types, by correlation and by shared markers.

    Args:
        store: The lab's store.
        datasets: Stored datasets. Default: all.
        level: Group cell types at this level of the tree. Default: as labelled.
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
    first, second = (load_pool(store, name, level, ()) for name in names)
    return compare_pools(first, second, genes=genes)

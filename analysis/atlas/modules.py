"""Modules of marker genes, and of co-expressed genes.

Co-expression is an unsigned network (Zhang and Horvath 2005, Stat Appl Genet Mol Biol 4:17).
"""

import numpy as np
import pandas as pd
from scipy.cluster.hierarchy import leaves_list, linkage
from scipy.spatial.distance import pdist, squareform

from cellbasis.analysis.atlas.differential import against_the_rest, passing
from cellbasis.analysis.atlas.pool import Pool, unit_ranks
from cellbasis.analysis.atlas.treecut import cut_tree
from cellbasis.core.messages import InputError, Note, Option
from cellbasis.core.progress import Progress, silent
from cellbasis.core.records import Findings

MOST_GENES = 15_000
"""Clustering holds 8 bytes for each ordered pair of genes: 1.8 GB at this limit."""

LEAST_SAMPLES = 12
LEAST_SUM = 50
HIGH, HIGH_IN = 3.5, 5
NAMED_PER_MODULE = 5
ROWS_AT_ONCE = 512
MOST_IN_DOUBLE = 4000
"""A larger network is held in single precision, which halves its time and memory."""
WEAKEST_LINK = 1e-18
"""Products of weaker ones would be subnormal numbers, on which processors are slow."""


def marker_modules(
    pool: Pool, *, min_log2_fold_change: float = 4.0, max_q: float = 0.005, min_size: int = 20, deep_split: int = 1
) -> Findings:
    """Strong markers of any type, clustered by Euclidean distance and complete linkage, then cut dynamically."""
    tests, untested = against_the_rest(pool, nested=True)
    pool = pool.sorted_only().complete()
    notes = [*pool.notes, *untested]
    best = passing(tests, min_log2_fold_change, max_q).sort_values("t", ascending=False).drop_duplicates("gene")
    best = best[best["gene"].isin(pool.genes)].set_index("gene")
    if len(best) < max(min_size, 2):
        raise InputError(
            f"Only {len(best)} genes have a log2 fold change above {min_log2_fold_change:g} and q below {max_q:g}, "
            f"fewer than one module of {min_size}. Lower ",
            Option("min_log2_fold_change"),
            " or ",
            Option("min_size"),
            ".",
        )
    logs = _within_limit(pool.logs.loc[best.index.sort_values()], notes)
    distances = pdist(logs)
    merges = linkage(distances, "complete")
    genes = pd.DataFrame({"module": cut_tree(merges, squareform(distances), min_size, deep_split)}, index=logs.index)
    genes = genes.join(best[["cell_type", "log2_fold_change", "t", "q"]])
    return _findings("atlas-modules", pool.mean_logs(), genes, "t", merges, notes)


def coexpression_modules(
    pool: Pool, *, power: int = 6, min_size: int = 20, deep_split: int = 1, progress: Progress = silent
) -> Findings:
    """Modules among the genes whose log2(TPM + 1) sums to at least 50 and exceeds 3.5 in five samples."""
    pool = pool.sorted_only().complete()
    if len(pool.samples) < LEAST_SAMPLES:
        raise InputError(
            f"Too few samples: correlations between genes need at least {LEAST_SAMPLES} sorted samples, and there "
            f"are {len(pool.samples)}. Add replicates or datasets."
        )
    if not 1 <= power <= 30:
        raise InputError(Option("power"), " must be from 1 to 30.")
    logs = pool.logs
    is_high = (logs.sum(axis=1) >= LEAST_SUM) & ((logs > HIGH).sum(axis=1) >= HIGH_IN)
    logs = logs[is_high & (np.ptp(logs.to_numpy(), axis=1) > 0)]
    if len(logs) < max(min_size, 2):
        raise InputError(f"Only {len(logs)} genes are expressed well enough, fewer than one module of {min_size}.")
    means, notes = pool.mean_logs(), list(pool.notes)
    logs = _within_limit(logs, notes)
    del pool  # the network needs the room
    genes, merges = network_modules(logs, power, min_size, deep_split, progress)
    return _findings("atlas-coexpression", means, genes, "module_connectivity", merges, notes)


def network_modules(
    logs: pd.DataFrame, power: int = 6, min_size: int = 20, deep_split: int = 1, progress: Progress = silent
) -> tuple[pd.DataFrame, np.ndarray]:
    """Each gene's `module`, `connectivity` (Σ_j a_ij) and `module_connectivity` (within its module), and the linkage.

    Genes are clustered on their topological overlap by average linkage.
    """
    ranks = unit_ranks(logs.to_numpy())
    links = adjacency(ranks, power)
    connectivity, distances = links.sum(axis=1, dtype=float), overlap_distances(links, progress)
    precision = links.dtype
    del links  # only one square matrix is ever held
    merges = linkage(distances, "average")
    distances = distances.astype(precision, copy=False)
    labels = cut_tree(merges, squareform(distances), min_size, deep_split)
    within = np.full(len(logs), np.nan)
    for module in range(1, labels.max() + 1):
        within[labels == module] = adjacency(ranks[labels == module], power).sum(axis=1)
    genes = pd.DataFrame({"module": labels, "connectivity": connectivity, "module_connectivity": within}, logs.index)
    return genes, merges


def z_scores(means: pd.DataFrame) -> pd.DataFrame:
    """Each row centred and scaled. A constant row is 0."""
    spread = means.std(axis=1)
    return means.sub(means.mean(axis=1), axis=0).div(spread.where(spread > 0, 1.0), axis=0)


def _within_limit(logs: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    if len(logs) <= MOST_GENES:
        return logs
    text = "Of {genes:,} eligible genes, the {most:,} that vary most were clustered."
    notes.append(Note("gene_limit", text, genes=len(logs), most=MOST_GENES))
    return logs[logs.index.isin(logs.var(axis=1).nlargest(MOST_GENES).index)]


def _findings(
    kind: str, means: pd.DataFrame, genes: pd.DataFrame, merit: str, merges: np.ndarray, notes: list[str]
) -> Findings:
    """`genes` best first in each module, a summary of the modules, and `profiles` in the dendrogram's order."""
    scores = z_scores(means)
    ranked = genes.sort_values(["module", merit], ascending=[True, False])
    ranked = pd.concat([ranked[ranked["module"] > 0], ranked[ranked["module"] == 0]])
    summary = [
        (module, len(rows), scores.loc[rows.index].mean().idxmax(), ", ".join(rows.index[:NAMED_PER_MODULE]))
        for module, rows in ranked[ranked["module"] > 0].groupby("module")
    ]
    if loose := (genes["module"] == 0).sum():
        text = "{loose:,} of {genes:,} genes belong to no module, and have the number 0."
        notes.append(Note("no_module", text, loose=loose, genes=len(genes)))
    tables = {
        "genes": ranked.reset_index(),
        "modules": pd.DataFrame(summary, columns=["module", "genes", "highest_in", "top_genes"]),
        "profiles": genes[["module"]].join(means).iloc[leaves_list(merges)].reset_index(),
    }
    return Findings(kind, tables, tuple(notes))


def adjacency(ranks: np.ndarray, power: int) -> np.ndarray:
    """a_ij = |ρ_ij| ^ power between rows of `unit_ranks`, and 0 on the diagonal."""
    ranks = ranks.astype(np.float32) if len(ranks) > MOST_IN_DOUBLE else ranks
    links: np.ndarray = ranks @ ranks.T
    for start in range(0, len(ranks), ROWS_AT_ONCE):
        rows = links[start : start + ROWS_AT_ONCE]
        rows[:] = np.abs(rows).clip(WEAKEST_LINK ** (1 / power)) ** power
    np.fill_diagonal(links, 0)
    return links


def overlap_distances(links: np.ndarray, progress: Progress = silent) -> np.ndarray:
    """1 − (Σ_u a_iu a_uj + a_ij) / (min(k_i, k_j) + 1 − a_ij), where k_i = Σ_u a_iu, in SciPy's condensed form.

    Only the upper triangle is multiplied out, a band at a time, which halves both the work and the memory.
    """
    count, degree = len(links), links.sum(axis=1, dtype=float)
    distances, filled = np.empty(count * (count - 1) // 2), 0
    for start in range(0, count, ROWS_AT_ONCE):
        rows = slice(start, start + ROWS_AT_ONCE)
        shared = links[rows] @ links[start:].T + links[rows, start:]
        for gene, row in enumerate(shared, start):
            most = np.minimum(degree[gene], degree[gene + 1 :]) + 1 - links[gene, gene + 1 :]
            distances[filled : filled + len(most)] = 1 - row[gene + 1 - start :] / most
            filled += len(most)
        progress("Topological overlap", filled, len(distances))
    return distances

"""The tree of cell types, by neighbour joining (Saitou and Nei 1987; Studier and Keppler 1988), with bootstraps."""

from collections import Counter
from typing import Any

import numpy as np
import pandas as pd

from cellbasis.analysis.atlas.pool import Pool, unit_ranks
from cellbasis.core.messages import InputError, Note, Option, listing
from cellbasis.core.progress import Progress, silent
from cellbasis.core.records import Findings

PROGENITOR = "hematopoietic progenitor"
MOST_BOOTSTRAPS = 10_000
Neighbours = dict[int, dict[int, float]]
"""An unrooted tree: each node's neighbours, with the length of the branch to them. The leaves come first."""


def cell_type_tree(
    pool: Pool, *, bootstraps: int = 100, root: str | None = None, seed: int = 0, progress: Progress = silent
) -> Findings:
    """Neighbour joining on 1 − Spearman's ρ between the types' mean log2(TPM + 1).

    A branch's support is the share of trees, each from genes drawn with replacement, that have it too. The root is
    on the branch to `root`, else to a progenitor, else in the middle of the longest path.
    """
    pool = pool.sorted_only().complete()
    names = pool.groups
    if len(names) < 3:
        raise InputError(f"A tree needs at least three cell types, and these samples hold only {listing(names)}.")
    if not 0 <= bootstraps <= MOST_BOOTSTRAPS:
        raise InputError(Option("bootstraps"), f" must be from 0 to {MOST_BOOTSTRAPS:,}.")
    if root is not None and root not in names:
        raise InputError(f"The root {root!r} is not among the tree's cell types: {listing(names, 40)}.")
    root = root or next((name for name in names if pool.tree.covers(PROGENITOR, name)), None)

    profiles = pool.mean_logs().to_numpy().T
    distances = spearman_distances(profiles)
    tree = neighbour_joining(distances)
    generator, seen = np.random.default_rng(seed), Counter[frozenset[int]]()
    for done in range(bootstraps):
        drawn = generator.integers(len(pool.genes), size=len(pool.genes))
        resampled = neighbour_joining(spearman_distances(profiles[:, drawn]))
        seen.update({leaves_beyond(resampled, node, behind) for behind in resampled for node in resampled[behind]})
        progress("Bootstrap", done + 1, bootstraps)

    rows: list[dict[str, Any]] = []

    def descend(node: int, behind: int, parent: int, length: float) -> None:
        leaves, number = leaves_beyond(tree, node, behind), len(rows) + 1
        support = seen[leaves] / bootstraps if bootstraps and 1 < len(leaves) < len(names) - 1 else np.nan
        rows.append(
            {"node": number, "parent": parent, "cell_type": names[node] if node < len(names) else None}
            | {"length": length, "support": support, "members": "; ".join(names[leaf] for leaf in sorted(leaves))}
        )
        for child in sorted(tree[node].keys() - {behind}, key=lambda child: min(leaves_beyond(tree, child, node))):
            descend(child, node, number, tree[node][child])

    if root is None:
        near, far, along = _midpoint(tree, len(names))
    else:
        [(far, length)] = tree[near := names.index(root)].items()
        along = length / 2
    descend(near, far, 0, along)
    descend(far, near, 0, tree[near][far] - along)
    table = pd.DataFrame(distances, index=pd.Index(names, name="cell_type"), columns=names).reset_index()
    text = ("Rooted on {root}" if root else "Rooted at its midpoint") + "; {trees} bootstrap trees."
    note = Note("rooted", text, root=root, trees=bootstraps)
    return Findings("atlas-tree", {"branches": pd.DataFrame(rows), "distances": table}, (*pool.notes, note))


def spearman_distances(profiles: np.ndarray) -> np.ndarray:
    """1 − ρ between rows."""
    ranks = unit_ranks(profiles)
    distances = 1 - ranks @ ranks.T
    np.fill_diagonal(distances, 0)
    return np.asarray(distances)


def newick(branches: pd.DataFrame) -> str:
    """Write a tree in Newick format.

    Args:
        branches: The table of `cellbasis.atlas.tree`.

    Returns:
        The text, with support in percent as the inner nodes' labels.

    Example:
        >>> cellbasis.atlas.newick(cellbasis.atlas.tree(store).table)
    """

    def below(parent: int) -> str:
        parts = []
        for branch in branches[branches["parent"] == parent].itertuples():
            if pd.notna(branch.cell_type):
                text = "'" + branch.cell_type.replace("'", "''") + "'"
            else:
                text = below(branch.node) + ("" if pd.isna(branch.support) else f"{100 * branch.support:.0f}")
            parts.append(f"{text}:{branch.length:.10g}")
        return f"({','.join(parts)})"

    return below(0) + ";\n"


def _midpoint(tree: Neighbours, leaves: int) -> tuple[int, int, float]:
    """The branch that holds the middle of the longest path, and how far along it that lies."""

    def farthest(node: int, behind: int) -> tuple[float, list[int]]:
        onward = [(length, *farthest(other, node)) for other, length in tree[node].items() if other != behind]
        total, path = max(((length + rest, path) for length, rest, path in onward), default=(0.0, []))
        return total, [node, *path]

    total, path = max(farthest(leaf, -1) for leaf in range(leaves))
    left = total / 2
    while len(path) > 2 and left > tree[path[0]][path[1]]:
        left -= tree[path.pop(0)][path[0]]
    return path[0], path[1], left


def neighbour_joining(distances: np.ndarray) -> Neighbours:
    """Join the pair with the lowest (n − 2) d_ij − r_i − r_j, where r_i = Σ_k d_ik, until two nodes are left.

    The new node u lies d_ij / 2 + (r_i − r_j) / (2 (n − 2)) from i, and (d_ik + d_jk − d_ij) / 2 from any other k.
    """
    d, nodes = distances.astype(float), list(range(len(distances)))
    tree: Neighbours = {node: {} for node in nodes}
    while (n := len(nodes)) > 2:
        r = d.sum(axis=1)
        criterion = (n - 2) * d - np.add.outer(r, r)
        np.fill_diagonal(criterion, np.inf)
        i, j = divmod(int(criterion.argmin()), n)
        to_i, new = d[i, j] / 2 + (r[i] - r[j]) / (2 * (n - 2)), len(tree)
        tree[new] = {nodes[i]: to_i, nodes[j]: d[i, j] - to_i}
        tree[nodes[i]][new], tree[nodes[j]][new] = to_i, d[i, j] - to_i
        d[i] = d[:, i] = (d[i] + d[j] - d[i, j]) / 2
        d[i, i], nodes[i] = 0, new
        d = np.delete(np.delete(d, j, 0), j, 1)
        del nodes[j]
    tree[nodes[0]][nodes[1]] = tree[nodes[1]][nodes[0]] = d[0, 1]
    return tree


def leaves_beyond(tree: Neighbours, node: int, behind: int) -> frozenset[int]:
    """The leaves that are reached from `behind` through `node`."""
    onward = [leaves_beyond(tree, other, node) for other in tree[node] if other != behind]
    return frozenset().union(*onward) if onward else frozenset([node])

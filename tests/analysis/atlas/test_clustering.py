"""Networks, tree cuts, neighbour joining and the map, against R's results on simulated data in tests/r/clustering."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.cluster.hierarchy import linkage
from scipy.sparse.csgraph import shortest_path
from scipy.spatial.distance import pdist, squareform
from sklearn.metrics import adjusted_rand_score

from atlas_support import TREE, from_r, reference
from cellbasis.analysis.atlas import modules
from cellbasis.analysis.atlas.modules import network_modules
from cellbasis.analysis.atlas.pool import pool_samples, unit_ranks
from cellbasis.analysis.atlas.samplemap import sample_map
from cellbasis.analysis.atlas.tree import cell_type_tree, neighbour_joining, newick, spearman_distances
from cellbasis.analysis.atlas.treecut import cut_tree
from cellbasis.core.expression import Expression

INPUTS = ["clean", "noisy", "nested", "fragments"]
NAMES = [name for name in TREE.types if TREE.is_sorted(name)]


def path_lengths(tree, leaves):
    lengths = np.full((len(tree), len(tree)), np.inf)
    for node, neighbours in tree.items():
        lengths[node, list(neighbours)] = list(neighbours.values())
    return shortest_path(lengths)[:leaves, :leaves]


def pool_of(logs):
    """A sample of another type for each column, whose log2(TPM + 1) is that column plus 5."""
    tpm = (2 ** (logs + 5) - 1).rename(index=str)
    sheet = pd.DataFrame({"cell_type": NAMES[: tpm.shape[1]]}, tpm.columns)
    return pool_samples(reference(simulated=Expression(tpm, "tpm", sheet)))


@pytest.mark.parametrize("name", INPUTS)
def test_topological_overlap_and_connectivity_match_wgcna(name, monkeypatch):
    monkeypatch.setattr(modules, "ROWS_AT_ONCE", 100)
    values, expected = from_r(f"clustering/{name}_input"), from_r(f"clustering/{name}")
    distances = squareform(modules.overlap_distances(modules.adjacency(unit_ranks(values.to_numpy()), 6)))
    assert_allclose(distances[0], expected["overlap_with_first"], atol=1e-11)
    assert_allclose(distances.sum(axis=1), expected["overlap_sum"], rtol=1e-11)
    genes, _ = network_modules(values)
    assert_allclose(genes["connectivity"], expected["connectivity"], rtol=1e-10)
    assert_allclose(
        genes["module_connectivity"], expected["module_connectivity"].where(genes["module"] > 0), rtol=1e-10
    )


@pytest.mark.parametrize("deep_split", range(5))
@pytest.mark.parametrize("name", INPUTS)
def test_modules_agree_with_dynamic_tree_cut(name, deep_split):
    values, expected = from_r(f"clustering/{name}_input"), from_r(f"clustering/{name}")
    distances = pdist(values)
    found = {
        "network": network_modules(values, deep_split=deep_split)[0]["module"],
        "euclidean": cut_tree(linkage(distances, "complete"), squareform(distances), 20, deep_split),
    }
    for kind, labels in found.items():
        theirs = expected[f"{kind}_{deep_split}"]
        assert adjusted_rand_score(labels, theirs) >= 0.97
        assert ((labels == 0) == (theirs == 0)).all()
        assert (np.diff(np.bincount(labels)[1:]) <= 0).all()


def test_too_few_objects_form_no_cluster():
    distances = pdist(np.arange(10.0)[:, None] ** 2)
    assert not cut_tree(linkage(distances, "complete"), squareform(distances)).any()


def test_the_tree_matches_ape():
    tree = neighbour_joining(spearman_distances(from_r("clustering/noisy_input").to_numpy().T))
    expected = from_r("clustering/tree_paths")
    order = expected.columns.astype(int) - 1
    assert_allclose(path_lengths(tree, 24)[np.ix_(order, order)], expected, atol=1e-11)


def test_bootstrap_support_matches_apes_within_sampling_error():
    branches = cell_type_tree(
        pool_of(from_r("clustering/noisy_input").iloc[:, :8]), bootstraps=400, root=NAMES[0]
    ).table
    found = {frozenset(row.members.split("; ")): row.support for row in branches.dropna(subset="support").itertuples()}
    expected = from_r("clustering/tree_support")
    assert len(found) == len(expected) == 5
    for leaves, support in expected.itertuples(index=False):
        side = frozenset(NAMES[int(leaf) - 1] for leaf in leaves.split(","))
        assert found[frozenset(NAMES[:8]) - side if NAMES[0] in side else side] == pytest.approx(support, abs=0.08)


@given(st.integers(3, 12), st.integers(0, 10_000))
def test_neighbour_joining_recovers_any_additive_tree(leaves, seed):
    generator = np.random.default_rng(seed)
    tree, tops = {leaf: {} for leaf in range(leaves)}, list(range(leaves))
    while len(tops) > 1:
        node = len(tree)
        tree[node] = {tops.pop(generator.integers(len(tops))): generator.uniform(0.1, 2) for _ in range(2)}
        for child, length in tree[node].items():
            tree[child][node] = length
        tops.append(node)
    distances = path_lengths(tree, leaves)
    assert_allclose(path_lengths(neighbour_joining(distances), leaves), distances, atol=1e-10)


def test_the_default_root_halves_the_longest_path():
    branches = cell_type_tree(pool_of(from_r("clustering/nested_input").iloc[:, :9]), bootstraps=0).table
    heights = {}
    for branch in branches[::-1].itertuples():
        heights.setdefault(branch.parent, []).append(branch.length + max(heights.get(branch.node, [0])))
    assert heights[0][0] == pytest.approx(heights[0][1])


def test_newick_quotes_names_and_gives_support_in_percent():
    rows = [(1, 0, "B cell", 0.5, None), (2, 0, None, 0.25, 0.97), (3, 2, "Zoë's (T)", 1, None), (4, 2, "NK", 2, None)]
    branches = pd.DataFrame(rows, columns=["node", "parent", "cell_type", "length", "support"])
    assert newick(branches) == "('B cell':0.5,('Zoë''s (T)':1,'NK':2)97:0.25);\n"


def test_the_map_matches_prcomp_and_hclust():
    found, expected = sample_map(pool_of(from_r("clustering/noisy_input"))), from_r("clustering/map")
    assert_allclose(found.table[["pc1", "pc2", "pc3"]].abs(), expected[["PC1", "PC2", "PC3"]].abs(), atol=1e-9)
    assert_allclose(found.tables["components"]["variance_share"], expected["share"][:-1], atol=1e-11)
    assert_allclose(found.tables["merges"]["height"], expected["height"][:-1], atol=1e-9)
